/* What passes through an open connection: bytes, backpressure, half-closes and resets. */
#include "base/file.h"
#include "base/random.h"
#include "proxy/stream.h"
#include "tests/proxy/pattern.h"
#include "tests/proxy/rig.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>

enum { MEGABYTE = 1 << 20 };

/* Many tests run twice: from the client to the server, and the other way. */
static struct pair oriented(struct pair pair, int direction)
{
    return direction == 0 ? pair : (struct pair){.client = pair.server, .server = pair.client};
}

/* Where the proxy is to be left with bytes: in its sockets alone, or in a pipe as well. */
static size_t fill(int sender, int receiver, bool with_pipe)
{
    return with_pipe ? fill_a_pipe(sender, receiver, 0, NULL) : fill_with_pattern(sender, 0);
}

START_TEST(the_server_may_speak_first)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    int client = client_connect(&rig);
    put_text(server_accept(&server), "220 ready");
    expect_text(client, "220 ready");
    rig_stop(&rig);
}

START_TEST(messages_of_every_awkward_size_arrive_whole)
{
    static const size_t sizes[] = {
        1, 1501,          COPY_SIZE - 1, COPY_SIZE, 1, COPY_SIZE + 1, 2 * COPY_SIZE,
        7, 3 * COPY_SIZE, 100,           0};
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = oriented(pair_open(&rig, &server), _i);
    size_t total = 0;
    for (const size_t *size = sizes; *size; total += *size++) {
        put_pattern(pair.client, total, *size);
        expect_pattern(pair.server, total, *size);
    }
    ck_assert_int_eq(rig_figure(&rig, _i ? "bytesToClients" : "bytesFromClients"), total + 4);
    ck_assert_int_eq(rig_figure(&rig, _i ? "bytesFromClients" : "bytesToClients"), 4);
    rig_stop(&rig);
}

START_TEST(a_half_close_passes_and_the_other_way_goes_on)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = oriented(pair_open(&rig, &server), _i % 2);
    put_text(pair.client, "last");
    shutdown(pair.client, SHUT_WR);
    expect_text(pair.server, "last");
    expect_end(pair.server);

    size_t size = fill(pair.server, pair.client, _i >= 2);
    close(pair.server);
    expect_pattern(pair.client, 0, size);
    expect_end(pair.client);
    rig_await(&rig, rig_figure(&rig, "connections") == 0);
    rig_stop(&rig);
}

START_TEST(a_request_and_its_end_that_come_before_the_dial_both_arrive)
{
    static const size_t sizes[] = {0, 100, COPY_SIZE, 3 * COPY_SIZE};
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    rig_pause(&rig);
    int client = client_connect(&rig);
    put_pattern(client, 0, sizes[_i]);
    shutdown(client, SHUT_WR);
    proxy_resume(rig.proxy);

    int accepted = server_accept(&server);
    expect_pattern(accepted, 0, sizes[_i]);
    expect_end(accepted);
    put_text(accepted, "answer");
    close(accepted);
    expect_text(client, "answer");
    expect_end(client);
    ck_assert_int_eq(rig_figure(&rig, "bytesFromClients"), sizes[_i]);
    rig_stop(&rig);
}

START_TEST(a_reset_passes_as_a_reset_after_the_bytes_before_it)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = oriented(pair_open(&rig, &server), _i);
    put_text(pair.client, "goodbye");
    reset_socket(pair.client);
    expect_text(pair.server, "goodbye");
    expect_reset(pair.server);
    ck_assert_int_eq(rig_figure(&rig, "connections"), 0);
    rig_stop(&rig);
}

START_TEST(a_reset_passes_while_the_buffers_are_full)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = oriented(pair_open(&rig, &server), _i % 2);
    fill(pair.client, pair.server, _i & 4);
    reset_socket(_i & 2 ? pair.server : pair.client);
    rig_await(&rig, rig_figure(&rig, "connections") == 0);
    expect_reset(_i & 2 ? pair.client : pair.server);
    rig_await(&rig, rig_figure(&rig, "pipes") == 0);
    rig_stop(&rig);
}

START_TEST(a_reset_after_a_half_close_ends_the_connection)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = oriented(pair_open(&rig, &server), _i);
    shutdown(pair.client, SHUT_WR);
    expect_end(pair.server);
    reset_socket(pair.client);
    rig_await(&rig, rig_figure(&rig, "connections") == 0);
    rig_stop(&rig);
}

static int unacknowledged(int fd)
{
    int size = 0;
    ioctl(fd, TIOCOUTQ, &size);
    return size;
}

/* As when the sender's kernel has forgotten a closed connection, and answers a keepalive. */
START_TEST(a_reset_long_after_a_close_costs_a_slow_reader_no_byte)
{
    enum { PIECE = 16 << 10 };
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = pair_open(&rig, &server);
    size_t size = MEGABYTE, read = 0;
    if (_i) {
        size = fill(pair.server, pair.client, _i >= 3);
    } else {
        /* Once the reader has warmed up, the proxy takes the whole answer. */
        expect_pattern(pair.client, 0, fill_a_pipe(pair.server, pair.client, 0, NULL));
        put_pattern(pair.server, 0, size);
    }
    shutdown(pair.server, SHUT_WR);
    for (; _i && unacknowledged(pair.server) > 0 && read + PIECE <= size; read += PIECE) {
        expect_pattern(pair.client, read, PIECE);
        rig_figure(&rig, "connections"); /* keeps pace with the worker */
    }
    rig_await(&rig, unacknowledged(pair.server) == 0);
    pair_open(&rig, &server); /* by now the worker has seen the FIN */
    reset_socket(pair.server);
    if (_i == 2 || _i == 4)
        rig_upgrade(&rig);
    pair_open(&rig, &server);

    expect_pattern(pair.client, read, size - read);
    rig_await(&rig, rig_figure(&rig, "connections") == 2);
    rig_stop(&rig);
}

START_TEST(a_slow_reader_holds_back_its_sender_and_nobody_else)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair slow = oriented(pair_open(&rig, &server), _i % 2);
    size_t size = fill(slow.client, slow.server, _i >= 2);
    ck_assert_uint_lt(size, 64 * MEGABYTE);
    pair_check(pair_open(&rig, &server));

    shutdown(slow.client, SHUT_WR);
    expect_pattern(slow.server, 0, size);
    expect_end(slow.server);
    rig_await(&rig, rig_figure(&rig, "pipes") == 0);
    rig_stop(&rig);
}

/* The sockets in any epoll of this process that are watched for a FIN, but not for input. */
static int count_read_paused(void)
{
    int count = 0;
    for (int fd = 0; fd < 64; fd++) {
        char path[64], *text;
        size_t size;
        snprintf(path, sizeof(path), "/proc/self/fdinfo/%d", fd);
        if (file_read(&text, &size, path, MEGABYTE, NULL) < 0)
            continue;
        for (const char *at = text; (at = strstr(at, "events:")); at++) {
            unsigned long events = strtoul(at + strlen("events:"), NULL, 16);
            count += (events & (EPOLLRDHUP | EPOLLIN | EPOLLPRI)) == EPOLLRDHUP;
        }
        free(text);
    }
    return count;
}

START_TEST(a_sender_that_is_held_back_does_not_wake_the_worker)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = pair_open(&rig, &server);
    size_t size = 0;
    /* In small steps, so that some arrive after the client's socket has filled up. */
    for (msec_t began = clock_now(); count_read_paused() == 0; size += COPY_SIZE / 2) {
        put_pattern(pair.server, size, COPY_SIZE / 2);
        rig_figure(&rig, "connections"); /* keeps pace with the worker */
        ck_assert_int_lt(clock_now() - began, TEST_TIMEOUT);
    }
    expect_pattern(pair.client, 0, size);
    pair_check(pair);
    rig_await(&rig, count_read_paused() == 0);
    rig_stop(&rig);
}

START_TEST(urgent_data_neither_stalls_nor_ends_a_stream)
{
    size_t before = _i ? 3 * COPY_SIZE : 10;
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = pair_open(&rig, &server);
    rig_pause(&rig);
    put_pattern(pair.client, 0, before);
    ck_assert_int_eq(send(pair.client, "!", 1, MSG_OOB), 1);
    put_text(pair.client, "after");
    shutdown(pair.client, SHUT_WR);
    proxy_resume(rig.proxy);

    expect_pattern(pair.server, 0, before);
    expect_text(pair.server, "after");
    expect_end(pair.server);
    rig_stop(&rig);
}

START_TEST(urgent_data_behind_stalled_bulk_costs_no_byte)
{
    enum { UNREAD = 400000, AFTER = 50000 };
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = pair_open(&rig, &server);
    size_t size = fill(pair.server, pair.client, _i & 1), read = size - UNREAD;
    expect_pattern(pair.client, 0, read);
    ck_assert_int_eq(send(pair.server, "!", 1, MSG_OOB), 1);
    put_pattern(pair.server, size, AFTER);
    shutdown(pair.server, SHUT_WR);
    if (_i & 2)
        rig_upgrade(&rig);
    expect_pattern(pair.client, read, UNREAD + AFTER);
    expect_end(pair.client);
    rig_stop(&rig);
}

struct party {
    int fd;
    size_t size;
    struct rng rng;
};

/* Pieces from one byte to a megabyte, so that a stream keeps changing between copy and splice. */
static void transfer_in_pieces(struct party *party, void (*move)(int, size_t, size_t))
{
    for (size_t at = 0; at < party->size;) {
        size_t piece = 1 + rng_below(&party->rng, 1U << rng_below(&party->rng, 21));
        piece = MIN(piece, party->size - at);
        move(party->fd, at, piece);
        at += piece;
        if (rng_below(&party->rng, 8) == 0)
            usleep(500);
    }
}

static void *write_all(void *party)
{
    transfer_in_pieces(party, put_pattern);
    shutdown(((struct party *)party)->fd, SHUT_WR);
    return NULL;
}

static void *read_all(void *party)
{
    transfer_in_pieces(party, expect_pattern);
    expect_end(((struct party *)party)->fd);
    return NULL;
}

START_TEST(both_ways_at_once_at_random_paces_are_byte_exact)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = pair_open(&rig, &server);
    struct party parties[4];
    pthread_t threads[4];
    for (int i = 0; i < 4; i++) {
        parties[i] = (struct party){
            i < 2 ? pair.client : pair.server, 24 * MEGABYTE + _i, {.state = 4 * _i + i}};
        pthread_create(&threads[i], NULL, i % 2 ? read_all : write_all, &parties[i]);
    }
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    rig_await(&rig, rig_figure(&rig, "connections") == 0);
    rig_stop(&rig);
}

START_TEST(both_sides_have_keepalive_and_no_delay_also_in_a_burst)
{
    int count = _i ? 150 : 1;
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    for (int i = 0; i < count; i++)
        pair_check(pair_open(&rig, &server));
    ck_assert_int_eq(count_sockets_with(SOL_TCP, TCP_NODELAY, 1), 2 * count);
    ck_assert_int_eq(count_sockets_with(SOL_SOCKET, SO_KEEPALIVE, 1), 2 * count);
    ck_assert_int_eq(count_sockets_with(SOL_TCP, TCP_KEEPIDLE, 30), 2 * count);
    ck_assert_int_eq(count_sockets_with(SOL_TCP, TCP_KEEPCNT, 30), 2 * count);
    rig_stop(&rig);
}

/* As the events of a watch come: too small for bulk. Returns how much it sent. */
static size_t trickle_until_stalled(struct rig *rig, int sender, const char *delivered)
{
    enum { EVENT = 8 << 10, STALLED = 200 };
    size_t size = 0;
    for (msec_t sent_at = 0; size < 2 * MEGABYTE;) {
        if ((size_t)rig_figure(rig, delivered) >= size) {
            put_pattern(sender, size, EVENT);
            size += EVENT;
            sent_at = clock_now();
        } else if (clock_now() - sent_at > STALLED) {
            break;
        }
    }
    return size;
}

START_TEST(a_receiver_has_a_short_queue_and_no_pipe_before_a_megabyte)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = oriented(pair_open(&rig, &server), _i % 2);
    const char *delivered = _i % 2 ? "bytesToClients" : "bytesFromClients";
    setsockopt(pair.server, SOL_SOCKET, SO_RCVBUF, &(int){2 * COPY_SIZE}, sizeof(int));
    size_t size = _i < 2 ? 0 : trickle_until_stalled(&rig, pair.client, delivered);
    size += fill_with_pattern(pair.client, size);
    ck_assert_int_lt(rig_figure(&rig, delivered), MEGABYTE);
    ck_assert_int_eq(count_sockets_with(SOL_TCP, TCP_NOTSENT_LOWAT, SHORT_QUEUE_SIZE), 1);
    ck_assert_int_eq(rig_figure(&rig, "pipes"), 0);

    for (size_t at = 0; at < 4 * MEGABYTE; at = size, size += fill_with_pattern(pair.client, at))
        expect_pattern(pair.server, at, size - at);
    ck_assert_int_eq(count_sockets_with(SOL_TCP, TCP_NOTSENT_LOWAT, SHORT_QUEUE_SIZE), 0);
    rig_stop(&rig);
}

START_TEST(answers_that_come_in_lesser_reads_take_no_pipe)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = pair_open(&rig, &server);
    for (size_t at = 0; at < 4 * WARM_UP_BYTES; at += LARGE_READ) {
        put_pattern(pair.server, at, LARGE_READ);
        expect_pattern(pair.client, at, LARGE_READ);
        ck_assert_int_eq(rig_figure(&rig, "pipes"), 0);
    }
    rig_stop(&rig);
}

START_TEST(a_socket_that_a_child_still_holds_is_not_heard_from)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair old = pair_open(&rig, &server);
    int copies[2], count = 0;
    for (int fd = 0; fd < 256 && count < 2; fd++) {
        if (option_of(fd, SOL_SOCKET, SO_KEEPALIVE) && !option_of(fd, SOL_SOCKET, SO_ACCEPTCONN))
            copies[count++] = fcntl(fd, F_DUPFD_CLOEXEC, 512);
    }
    ck_assert_int_eq(count, 2);
    reset_socket(old.client);
    rig_await(&rig, rig_figure(&rig, "connections") == 0);

    /* It gets the same descriptor numbers, while the old sockets are still in the epoll. */
    struct pair pair = pair_open(&rig, &server);
    reset_socket(old.server);
    pair_check(pair);
    pair_check(pair);
    close(copies[0]);
    close(copies[1]);
    rig_stop(&rig);
}

START_TEST(connections_are_described_with_their_bytes)
{
    struct rig rig;
    struct server server = rig_start_with_server(&rig);
    struct pair pair = pair_open(&rig, &server);
    put_text(pair.server, "more");
    expect_text(pair.client, "more");

    json_t *list = proxy_describe_connections(rig.proxy);
    const char *client, *service, *backend;
    int age, idle, from_client, to_client;
    ck_assert_int_eq(json_unpack(list, "[{ss ss ss si si si si}!]", "client", &client, "service",
                                 &service, "backend", &backend, "ageMs", &age, "idleMs", &idle,
                                 "bytesFromClient", &from_client, "bytesToClient", &to_client),
                     0);
    struct endpoint source = local_endpoint(pair.client);
    ck_assert(strcmp(client, ENDPOINT_TEXT(&source)) == 0);
    ck_assert(strcmp(backend, ENDPOINT_TEXT(&server.address)) == 0);
    ck_assert_str_eq(service, "127.0.0.1:6444");
    ck_assert(idle >= 0 && idle <= age);
    ck_assert_int_eq(from_client, 4);
    ck_assert_int_eq(to_client, 8);
    json_decref(list);
    rig_stop(&rig);
}

enum { PAIRS = 49 };

static void start_with_pairs(struct rig *rig, struct pair pairs[PAIRS])
{
    struct server server = rig_start_with_server(rig);
    for (int i = 0; i < PAIRS; i++)
        pairs[i] = pair_open(rig, &server);
}

static size_t awkward_size(struct rng *rng)
{
    if (rng_below(rng, 4) == 0)
        return COPY_SIZE - 1 + rng_below(rng, 3);
    return rng_below(rng, 1U << rng_below(rng, 16));
}

START_TEST(each_message_reaches_its_own_receiver_whole_and_is_counted)
{
    struct rig rig;
    struct pair pairs[PAIRS];
    start_with_pairs(&rig, pairs);
    long before = rig_figure(&rig, "bytesFromClients") + rig_figure(&rig, "bytesToClients");
    struct rng rng = {.state = 1};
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
    rig_stop(&rig);
}

enum ending { STAYS, HALF_CLOSES, RESETS, IS_RESET, SENDS_URGENT_DATA, ENDINGS };

START_TEST(ends_and_failures_in_one_iteration_touch_only_their_own_connection)
{
    struct rig rig;
    struct pair pairs[PAIRS];
    start_with_pairs(&rig, pairs);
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
    rig_stop(&rig);
}

/* Small messages keep them out of the pipes, so that it is a copy that finds each reader full. */
START_TEST(readers_that_fill_up_with_small_messages_lose_nothing)
{
    enum { READERS = 8, PIECE = COPY_SIZE / 4 };
    struct rig rig;
    struct pair pairs[PAIRS];
    start_with_pairs(&rig, pairs);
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
    rig_stop(&rig);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_server_may_speak_first);
    tcase_add_loop_test(tests, messages_of_every_awkward_size_arrive_whole, 0, 2);
    tcase_add_loop_test(tests, a_half_close_passes_and_the_other_way_goes_on, 0, 4);
    tcase_add_loop_test(tests, a_request_and_its_end_that_come_before_the_dial_both_arrive, 0, 4);
    tcase_add_loop_test(tests, a_reset_passes_as_a_reset_after_the_bytes_before_it, 0, 2);
    tcase_add_loop_test(tests, a_reset_passes_while_the_buffers_are_full, 0, 8);
    tcase_add_loop_test(tests, a_reset_after_a_half_close_ends_the_connection, 0, 2);
    tcase_add_loop_test(tests, a_reset_long_after_a_close_costs_a_slow_reader_no_byte, 0, 5);
    tcase_add_loop_test(tests, a_slow_reader_holds_back_its_sender_and_nobody_else, 0, 4);
    tcase_add_test(tests, a_sender_that_is_held_back_does_not_wake_the_worker);
    tcase_add_loop_test(tests, urgent_data_neither_stalls_nor_ends_a_stream, 0, 2);
    tcase_add_loop_test(tests, urgent_data_behind_stalled_bulk_costs_no_byte, 0, 4);
    tcase_add_loop_test(tests, both_ways_at_once_at_random_paces_are_byte_exact, 0, 3);
    tcase_add_loop_test(tests, both_sides_have_keepalive_and_no_delay_also_in_a_burst, 0, 2);
    tcase_add_loop_test(tests, a_receiver_has_a_short_queue_and_no_pipe_before_a_megabyte, 0, 4);
    tcase_add_test(tests, answers_that_come_in_lesser_reads_take_no_pipe);
    tcase_add_test(tests, a_socket_that_a_child_still_holds_is_not_heard_from);
    tcase_add_test(tests, connections_are_described_with_their_bytes);
    tcase_add_test(tests, each_message_reaches_its_own_receiver_whole_and_is_counted);
    tcase_add_test(tests, ends_and_failures_in_one_iteration_touch_only_their_own_connection);
    tcase_add_test(tests, readers_that_fill_up_with_small_messages_lose_nothing);
}
