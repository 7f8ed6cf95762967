/* The prober against a server on loopback, which the test plays itself. */
#include "backends/prober.h"
#include "base/text.h"
#include "tests/suite.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

static uv_loop_t loop;
static char cause[512];

static void ended(UNUSED void *context, UNUSED const struct check *check,
                  UNUSED enum check_result result, const char *text)
{
    text_copy(cause, sizeof(cause), text);
}

static int listen_on_loopback(struct endpoint *endpoint)
{
    union socket_address address = {.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    socklen_t size = sizeof(address.v4);
    int listener = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

    ck_assert_int_eq(bind(listener, &address.any, size), 0);
    ck_assert_int_eq(listen(listener, CHECK_REPEATS + 1), 0);
    getsockname(listener, &address.any, &size);
    *endpoint = endpoint_from_socket(&address.any);
    return listener;
}

static void run_briefly(void)
{
    uv_run(&loop, UV_RUN_NOWAIT);
    usleep(1000);
}

/* Returns the bytes read, or 0 once the prober has closed it. */
static ssize_t receive(int connection)
{
    char data[1024];
    ssize_t size;

    while ((size = recv(connection, data, sizeof(data), MSG_DONTWAIT)) < 0)
        run_briefly();
    return size;
}

static int take_request(int listener)
{
    int connection;

    while ((connection = accept(listener, NULL, NULL)) < 0)
        run_briefly();
    ck_assert_int_gt(receive(connection), 0);
    return connection;
}

static void answer_500(int connection, const char *body)
{
    dprintf(connection, "HTTP/1.1 500 No\r\nContent-Length: %zu\r\n\r\n%s", strlen(body), body);
    ck_assert_int_eq(receive(connection), 0);
    close(connection);
}

START_TEST(the_body_of_a_repeat_goes_nowhere)
{
    struct check check = {.how = {HEALTH_HTTP, "/readyz", SECONDS(1), SECONDS(3)}, .repeat = true};
    int listener = listen_on_loopback(&check.address);
    struct prober *prober;

    uv_loop_init(&loop);
    ck_assert_int_eq(prober_new(&prober, &(struct prober_options){&loop, ended}, NULL), 0);
    prober_send(prober, &check, clock_now());
    int late = take_request(listener);
    answer_500(take_request(listener), "[-]shutdown failed\n");
    answer_500(late, "[-]etcd failed\n");
    ck_assert_str_eq(cause, "/readyz answered 500, failing etcd");

    prober_free(prober);
    loop_finish(&loop);
    close(listener);
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, the_body_of_a_repeat_goes_nowhere);
}
