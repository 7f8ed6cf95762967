/* Many connections in one round: through io_uring, and in each of the ways of doing without. */
#include "base/random.h"
#include "proxy/stream.h"
#include "tests/proxy/pattern.h"
#include "tests/proxy/rig.h"

#include <errno.h>
#include <liburing.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

enum { PAIRS = 3 * BATCH_SIZE + 1 };

enum mode { WITH_RING, TURNED_OFF, FORBIDDEN, OLD_KERNEL, FAILING_LATER, TAKING_A_PART, MODES };

static const char *const causes[MODES] = {
    [TURNED_OFF] = "CPLB_NO_IO_URING is set",
    [FORBIDDEN] = "the kernel or a sandbox does not allow it",
    [OLD_KERNEL] = "it needs Linux 6.1",
    [FAILING_LATER] = "Cannot allocate memory",
    [TAKING_A_PART] = "Resource temporarily unavailable",
};

static struct rig rig;
static struct server server;
static struct pair pairs[PAIRS];

static atomic_bool takes_a_part;

/* A kernel that is short of memory stops partway, which the real one cannot be made to show. */
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
int __real_io_uring_submit(struct io_uring *ring);
int __wrap_io_uring_submit(struct io_uring *ring);
int __wrap_io_uring_submit(struct io_uring *ring)
{
    if (takes_a_part)
        ring->sq.sqe_tail -= 2;
    return __real_io_uring_submit(ring);
}
// NOLINTEND(bugprone-reserved-identifier)

/* In all threads, and for good: each test is a process of its own. */
static void fail_system_call(unsigned number, unsigned error)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {.len = ARRAY_SIZE(steps), .filter = steps};
    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ck_assert_int_eq(
        syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter), 0);
}

static void expect_cause(const char *expected)
{
    json_t *status = json_object();
    ck_assert_int_eq(proxy_describe(rig.proxy, status), 0);
    int in_use;
    const char *cause = NULL;
    ck_assert_int_eq(
        json_unpack(status, "{s{sb s?s}}", "proxy", "ioUring", &in_use, "ioUringCause", &cause), 0);
    ck_assert_pstr_eq(cause, expected);
    ck_assert_int_eq(in_use, !expected);
    json_decref(status);
}

static void start(enum mode mode)
{
    if (mode == TURNED_OFF)
        setenv("CPLB_NO_IO_URING", "1", 1);
    if (mode == FORBIDDEN || mode == OLD_KERNEL)
        fail_system_call(SYS_io_uring_setup, mode == FORBIDDEN ? EPERM : EINVAL);
    server = rig_start_with_server(&rig);
    for (int i = 0; i < PAIRS; i++)
        pairs[i] = pair_open(&rig, &server);
    takes_a_part = mode == TAKING_A_PART;
    if (mode == FAILING_LATER) {
        expect_cause(NULL);
        fail_system_call(SYS_io_uring_enter, ENOMEM);
    }
}

static void stop(enum mode mode)
{
    expect_cause(causes[mode]);
    rig_stop(&rig);
}

static size_t awkward_size(struct rng *rng)
{
    if (rng_below(rng, 4) == 0)
        return COPY_SIZE - 1 + rng_below(rng, 3);
    return rng_below(rng, 1U << rng_below(rng, 16));
}

START_TEST(each_message_reaches_its_own_receiver_whole_and_is_counted)
{
    start(_i);
    long before = rig_figure(&rig, "bytesFromClients") + rig_figure(&rig, "bytesToClients");
    struct rng rng = {.state = _i};
    long total = 0;
    for (size_t round = 0; round < 10; round++) {
        size_t up[PAIRS], down[PAIRS];
        rig_pause(&rig);
        for (size_t i = 0; i < PAIRS; i++) {
            put_pattern(pairs[i].client, round + 1000 * i, up[i] = awkward_size(&rng));
            put_pattern(pairs[i].server, round + 1001 * i, down[i] = awkward_size(&rng));
            total += up[i] + down[i];
        }
        proxy_resume(rig.proxy);
        for (size_t i = 0; i < PAIRS; i++) {
            expect_pattern(pairs[i].server, round + 1000 * i, up[i]);
            expect_pattern(pairs[i].client, round + 1001 * i, down[i]);
        }
    }
    ck_assert_int_eq(rig_figure(&rig, "bytesFromClients") + rig_figure(&rig, "bytesToClients"),
                     before + total);
    stop(_i);
}

enum ending { STAYS, HALF_CLOSES, RESETS, IS_RESET, SENDS_URGENT_DATA, ENDINGS };

START_TEST(ends_and_failures_in_a_batch_touch_only_their_own_connection)
{
    start(_i);
    rig_pause(&rig);
    for (int i = 0; i < PAIRS; i++) {
        put_pattern(pairs[i].client, i, 100);
        if (i % ENDINGS == HALF_CLOSES)
            shutdown(pairs[i].client, SHUT_WR);
        if (i % ENDINGS == RESETS || i % ENDINGS == IS_RESET)
            reset_socket(i % ENDINGS == RESETS ? pairs[i].client : pairs[i].server);
        if (i % ENDINGS == SENDS_URGENT_DATA)
            ck_assert_int_eq(send(pairs[i].client, "!", 1, MSG_OOB), 1);
    }
    proxy_resume(rig.proxy);

    for (int i = 0; i < PAIRS; i++) {
        if (i % ENDINGS != IS_RESET)
            expect_pattern(pairs[i].server, i, 100);
        if (i % ENDINGS == RESETS || i % ENDINGS == IS_RESET)
            expect_reset(i % ENDINGS == RESETS ? pairs[i].server : pairs[i].client);
        else if (i % ENDINGS == HALF_CLOSES)
            expect_end(pairs[i].server);
        else
            pair_check(pairs[i]);
    }
    stop(_i);
}

/* Small messages keep them out of the pipes, so that it is a batch that finds each reader full. */
START_TEST(readers_that_fill_up_in_a_batch_lose_nothing)
{
    enum { READERS = 8, PIECE = COPY_SIZE / 4 };
    start(_i);
    long before = rig_figure(&rig, "bytesToClients");
    size_t size = 0;
    for (long waiting = 0; waiting < 4 * READERS * PIECE;) {
        rig_pause(&rig);
        for (size_t i = 0; i < READERS; i++)
            put_pattern(pairs[i].server, size + i, PIECE);
        size += PIECE;
        proxy_resume(rig.proxy);
        pair_check(pairs[READERS]);
        before += strlen("pong");
        waiting = READERS * size - (rig_figure(&rig, "bytesToClients") - before);
    }
    for (size_t i = 0; i < READERS; i++)
        expect_pattern(pairs[i].client, i, size);
    stop(_i);
}

START_TEST(a_ring_waits_for_no_socket_and_gives_the_results_of_plain_calls)
{
    enum { READY, EMPTY, CLOSED, INVALID, COUNT };
    int ends[COUNT][2];
    uint8_t bytes[COUNT][8] = {0};
    struct transfer transfers[COUNT];
    for (int i = 0; i < COUNT; i++) {
        ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends[i]), 0);
        transfers[i] = (struct transfer){i == INVALID ? -1 : ends[i][0], MSG_NOSIGNAL, bytes[i], 8};
    }
    put_text(ends[READY][1], "abc");
    close(ends[CLOSED][1]);
    while (send(ends[EMPTY][0], bytes, sizeof(bytes), 0) > 0)
        continue;

    struct batch batch = {0};
    if (_i)
        batch_open(&batch);
    const int results[][COUNT] = {
        [RECEIVE] = {3, -EAGAIN, 0, -EBADF},
        [SEND] = {8, -EAGAIN, -EPIPE, -EBADF},
    };
    for (enum direction direction = RECEIVE; direction <= SEND; direction++) {
        batch_run(&batch, direction, transfers, COUNT);
        for (int i = 0; i < COUNT; i++)
            ck_assert_int_eq(transfers[i].result, results[direction][i]);
    }
    expect_bytes(ends[READY][1], "abc\0\0\0\0\0", 8);
    ck_assert_int_eq(batch.ring != NULL, _i);
    batch_close(&batch);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, each_message_reaches_its_own_receiver_whole_and_is_counted, 0,
                        MODES);
    tcase_add_loop_test(tests, ends_and_failures_in_a_batch_touch_only_their_own_connection, 0,
                        MODES);
    tcase_add_loop_test(tests, readers_that_fill_up_in_a_batch_lose_nothing, 0, MODES);
    tcase_add_loop_test(tests, a_ring_waits_for_no_socket_and_gives_the_results_of_plain_calls, 0,
                        2);
}
