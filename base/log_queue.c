#include "base/log_queue.h"
#include "base/thread.h"
#include "base/util.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <time.h>

enum { QUEUE_SIZE = 64 * 1024, PATIENCE_NS = 250 * 1000 * 1000, NS_PER_SECOND = 1000000000 };

static struct {
    pthread_t writer;
    bool running;
    size_t used; /* the writer reads bytes below it unlocked, and only it lowers it */
    char bytes[QUEUE_SIZE];
} queue;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void write_out(const char *bytes, size_t size)
{
    while (size > 0) {
        ssize_t count = write(STDERR_FILENO, bytes, size);
        if (count < 0 && errno == EAGAIN)
            poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, -1);
        else if (count < 0 && errno != EINTR)
            return; /* there is nowhere left to report it */
        bytes += MAX(count, 0);
        size -= MAX(count, 0);
    }
}

static void *run_writer(UNUSED void *context)
{
    pthread_mutex_lock(&lock);
    while (queue.running || queue.used > 0) {
        size_t size = queue.used;
        if (size == 0) {
            pthread_cond_wait(&changed, &lock);
            continue;
        }
        pthread_mutex_unlock(&lock);
        write_out(queue.bytes, size);
        pthread_mutex_lock(&lock);
        queue.used -= size;
        memmove(queue.bytes, queue.bytes + size, queue.used);
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    return NULL;
}

int log_queue_start(void)
{
    pthread_mutex_lock(&lock);
    int result = queue.running ? 0 : thread_start(&queue.writer, "log", run_writer, NULL);
    queue.running = result == 0;
    pthread_mutex_unlock(&lock);
    return result;
}

bool log_queue_push(const char *line, size_t length)
{
    pthread_mutex_lock(&lock);
    bool running = queue.running;
    bool fits = length <= sizeof(queue.bytes) - queue.used;
    if (running && fits) {
        memcpy(queue.bytes + queue.used, line, length);
        queue.used += length;
        pthread_cond_broadcast(&changed);
    }
    pthread_mutex_unlock(&lock);
    if (!running)
        write_out(line, length);
    return fits || !running;
}

void log_queue_flush(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_MONOTONIC, &deadline);
    deadline.tv_nsec += PATIENCE_NS;
    deadline.tv_sec += deadline.tv_nsec / NS_PER_SECOND;
    deadline.tv_nsec %= NS_PER_SECOND;

    pthread_mutex_lock(&lock);
    while (queue.used > 0)
        if (pthread_cond_clockwait(&changed, &lock, CLOCK_MONOTONIC, &deadline) != 0)
            break;
    pthread_mutex_unlock(&lock);
}

void log_queue_stop(void)
{
    log_queue_flush();
    pthread_mutex_lock(&lock);
    /* A stuck writer is left to die with the process, and goes on shielding whoever logs. */
    bool stopping = queue.running && queue.used == 0;
    if (stopping)
        queue.running = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    if (stopping)
        pthread_join(queue.writer, NULL);
}
