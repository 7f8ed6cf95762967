#include "base/loop.h"
#include "tests/suite.h"

#include <semaphore.h>

static struct {
    uv_loop_t loop;
    struct timer *timer;
    struct watch *watch;
    int fd;
    sem_t may_finish, discarded;
    int done;
    msec_t fired_at;
} scene;

static void set_up(void)
{
    ck_assert_int_eq(uv_loop_init(&scene.loop), 0);
    sem_init(&scene.may_finish, 0, 0);
    sem_init(&scene.discarded, 0, 0);
}

static void note_time_and_go(UNUSED void *context)
{
    scene.fired_at = clock_now();
    timer_free(scene.timer);
}

START_TEST(a_timer_is_never_early_though_the_loops_time_is_old)
{
    ck_assert_int_eq(timer_new(&scene.timer, &scene.loop, note_time_and_go, NULL), 0);
    while (clock_now() < (msec_t)uv_now(&scene.loop) + 10)
        continue;
    msec_t deadline = clock_now() + 20;
    timer_at(scene.timer, deadline);
    loop_finish(&scene.loop);
    ck_assert_int_ge(scene.fired_at, deadline);
}
END_TEST

static void fire_again(UNUSED void *context)
{
    timer_at(scene.timer, 0);
}

static void count_error(UNUSED void *context, int events)
{
    ck_assert_int_eq(events, UV_READABLE);
    char byte;
    ck_assert_int_lt(recv(scene.fd, &byte, 1, 0), 0);
    if (++scene.done < 3) {
        ck_assert_int_eq(send(scene.fd, "x", 1, 0), 1);
        return;
    }
    watch_free(scene.watch);
    timer_free(scene.timer);
}

START_TEST(a_watch_outlives_errors_and_a_restless_timer)
{
    /* A socket connected to a port that it has just left gets an error for each datagram. */
    struct sockaddr_in closed = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(closed);
    int other = socket(AF_INET, SOCK_DGRAM, 0);
    ck_assert_int_eq(bind(other, (void *)&closed, size), 0);
    ck_assert_int_eq(getsockname(other, (void *)&closed, &size), 0);
    scene.fd = socket(AF_INET, SOCK_DGRAM, 0);
    ck_assert_int_eq(connect(scene.fd, (void *)&closed, size), 0);
    close(other);

    ck_assert_int_eq(timer_new(&scene.timer, &scene.loop, fire_again, NULL), 0);
    fire_again(NULL);
    ck_assert_int_eq(watch_new(&scene.watch, &scene.loop, scene.fd, count_error, NULL), 0);
    ck_assert_int_eq(send(scene.fd, "x", 1, 0), 1);
    loop_finish(&scene.loop);
    ck_assert_int_eq(scene.done, 3);
}
END_TEST

static void block(UNUSED void *context)
{
    sem_wait(&scene.may_finish);
}

static void count(UNUSED void *context)
{
    scene.done++;
}

static void discard(UNUSED void *context)
{
    sem_post(&scene.discarded);
}

START_TEST(a_job_is_either_done_or_discarded)
{
    struct job *kept, *stuck;
    sem_post(&scene.may_finish);
    ck_assert_int_eq(job_start(&kept, &scene.loop, block, count, discard, NULL), 0);
    uv_run(&scene.loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(scene.done, 1);

    ck_assert_int_eq(job_start(&stuck, &scene.loop, block, count, discard, NULL), 0);
    job_abandon(stuck);
    loop_finish(&scene.loop);
    sem_post(&scene.may_finish);
    sem_wait(&scene.discarded);
    ck_assert_int_eq(scene.done, 1);
}
END_TEST

START_TEST(calls_to_a_thread_return_when_they_have_run)
{
    struct loop_thread *thread;
    ck_assert_int_eq(loop_thread_start(&thread, "test", NULL), 0);
    for (int i = 1; i <= 500; i++) {
        loop_thread_call(thread, count, NULL);
        ck_assert_int_eq(scene.done, i);
    }
    loop_thread_stop(thread);
    loop_finish(&scene.loop);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, NULL);
    tcase_add_test(tests, a_timer_is_never_early_though_the_loops_time_is_old);
    tcase_add_test(tests, a_watch_outlives_errors_and_a_restless_timer);
    tcase_add_test(tests, a_job_is_either_done_or_discarded);
    tcase_add_test(tests, calls_to_a_thread_return_when_they_have_run);
}
