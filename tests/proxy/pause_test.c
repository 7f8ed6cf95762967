/* That a worker pauses, and that nothing is left waiting for it. policy/pace_test.c has when. */
#include "proxy/stream.h"
#include "tests/proxy/pattern.h"
#include "tests/proxy/rig.h"

#include <sys/resource.h>
#include <time.h>

enum { CROWD = 80, PIECE = 4 * COPY_SIZE };

static struct rig rig;
static atomic_int pauses, pauses_while_gathering, whole_peeks, pauses_after_whole_peeks;
static _Thread_local ssize_t last_sent;

static int count_gathering(void)
{
    return count_sockets_with(SOL_SOCKET, SO_RCVLOWAT, GATHERING_SIZE);
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
int __real_nanosleep(const struct timespec *duration, struct timespec *rest);
int __wrap_nanosleep(const struct timespec *duration, struct timespec *rest);
int __wrap_nanosleep(const struct timespec *duration, struct timespec *rest)
{
    pauses++;
    pauses_after_whole_peeks += last_sent == PEEK_SIZE;
    pauses_while_gathering += count_gathering() > 0;
    return __real_nanosleep(duration, rest);
}

ssize_t __real_send(int fd, const void *bytes, size_t size, int flags);
ssize_t __wrap_send(int fd, const void *bytes, size_t size, int flags);
ssize_t __wrap_send(int fd, const void *bytes, size_t size, int flags)
{
    last_sent = __real_send(fd, bytes, size, flags);
    whole_peeks += last_sent == PEEK_SIZE;
    return last_sent;
}
// NOLINTEND(bugprone-reserved-identifier)

START_TEST(a_crowd_meets_pauses_and_a_server_may_still_speak_first)
{
    struct server server = rig_start_with_server(&rig);
    struct pair pairs[CROWD];
    for (int i = 0; i < CROWD; i++)
        pairs[i] = pair_open(&rig, &server);

    int client = -1;
    pauses = 0;
    msec_t began = clock_now();
    while (!is_readable(server.fd, 0)) {
        ck_assert_int_lt(clock_now() - began, PATIENCE);
        for (int i = 0; i < CROWD; i++)
            put_text(pairs[i].client, "busy");
        if (client < 0 && pauses > 0)
            client = client_connect(&rig);
        for (int i = 0; i < CROWD; i++)
            expect_text(pairs[i].server, "busy");
    }
    put_text(server_accept(&server), "greeting");
    expect_text(client, "greeting");
    rig_stop(&rig);
}

START_TEST(a_stream_gathers_only_for_the_length_of_a_pause)
{
    static uint8_t bytes[PIECE];
    struct server server = rig_start_with_server(&rig);
    struct pair pair = pair_open(&rig, &server);
    int sender = _i ? pair.client : pair.server, receiver = _i ? pair.server : pair.client;
    msec_t began = clock_now();
    while (pauses_while_gathering < 10) {
        ck_assert_int_lt(clock_now() - began, PATIENCE);
        ck_assert_int_eq(send(sender, bytes, PIECE, 0), PIECE);
        ck_assert_int_eq(recv(receiver, bytes, PIECE, MSG_WAITALL), PIECE);
    }
    rig_pause(&rig);
    ck_assert_int_eq(count_gathering(), 0);
    proxy_resume(rig.proxy);
    pair_check(pair);
    rig_stop(&rig);
}

START_TEST(a_stream_without_a_pipe_is_not_paused_while_more_waits)
{
    enum { NO_ROOM_FOR_PIPES = 127 };
    ck_assert_int_eq(
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){NO_ROOM_FOR_PIPES, NO_ROOM_FOR_PIPES}), 0);
    struct server server = rig_start_with_server(&rig);
    struct pair pair = pair_open(&rig, &server);
    msec_t began = clock_now();
    while (whole_peeks < 20) {
        ck_assert_int_lt(clock_now() - began, PATIENCE);
        expect_pattern(pair.client, 0, fill_with_pattern(pair.server, 0));
    }
    ck_assert_int_eq(pauses_after_whole_peeks, 0);
    rig_stop(&rig);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_crowd_meets_pauses_and_a_server_may_still_speak_first);
    tcase_add_loop_test(tests, a_stream_gathers_only_for_the_length_of_a_pause, 0, 2);
    tcase_add_test(tests, a_stream_without_a_pipe_is_not_paused_while_more_waits);
}
