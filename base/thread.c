#include "base/thread.h"
#include "base/text.h"

#include <signal.h>

int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int result = -pthread_create(thread, NULL, run, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (result < 0)
        return result;

    char short_name[16]; /* the kernel's limit */
    text_copy(short_name, sizeof(short_name), name);
    pthread_setname_np(*thread, short_name);
    return 0;
}
