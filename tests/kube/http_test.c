/* The client against a scripted server on loopback, which runs in a child process. */
#include "base/http/client.h"
#include "tests/kube/issuer.h"
#include "tests/suite.h"

#include <openssl/ssl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define OK "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"

struct script {
    const char *answer; /* NULL: it never accepts */
    bool tls, wants_certificate, hangs_up;
};

/* Written by the server. */
static struct seen {
    int connections, resumed;
    char request[1024];
} * seen;

static uv_loop_t loop;
static struct http_client *client;
static struct issued serving;
static pid_t server;
static int listener;
static struct http_request request;
static struct http_result result;
static bool done, covers_vip;
static char body[64];

static void converse(BIO *connection, const struct script *script)
{
    char line[sizeof(seen->request)];
    int size;

    while ((size = BIO_read(connection, line, sizeof(line) - 1)) > 0) {
        memcpy(seen->request, line, size);
        seen->request[size] = '\0';
        BIO_puts(connection, script->answer);
        if (script->hangs_up)
            return;
    }
}

static void serve(const struct script *script)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());

    SSL_CTX_use_certificate(context, serving.certificate);
    SSL_CTX_use_PrivateKey(context, serving.key);
    if (script->wants_certificate)
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    for (;;) {
        int fd = accept(listener, NULL, NULL);
        BIO *connection = BIO_new_socket(fd, BIO_NOCLOSE);
        SSL *session;

        seen->connections++;
        if (script->tls) {
            connection = BIO_push(BIO_new_ssl(context, 0), connection);
            BIO_get_ssl(connection, &session);
            if (BIO_do_handshake(connection) != 1)
                continue; /* left open, so that no reset overtakes the alert */
            seen->resumed += SSL_session_reused(session);
        }
        converse(connection, script);
        close(fd);
    }
}

static void start_server(struct script script)
{
    ck_assert_int_eq(listen(listener, 8), 0);
    if (!script.answer)
        return;
    request.tls = script.tls;
    server = fork();
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        serve(&script);
    }
}

static bool on_body(void *context UNUSED, int status UNUSED, const char *data, size_t size)
{
    if (strlen(body) + size >= sizeof(body))
        return false;
    strncat(body, data, size);
    return true;
}

static void on_done(void *context UNUSED, const struct http_result *outcome)
{
    struct ip vip;

    ip_parse(&vip, "192.0.2.100");
    covers_vip = http_certificate_covers(outcome, &vip);
    result = *outcome;
    done = true;
}

static enum http_outcome get(void)
{
    struct http_transfer *transfer;

    done = false;
    *body = '\0';
    ck_assert_int_eq(http_get(&transfer, client, &request, NULL), 0);
    ck_assert(!done);
    while (!done)
        uv_run(&loop, UV_RUN_ONCE);
    return result.outcome;
}

static void set_up(void)
{
    union socket_address address = {.v4 = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}}};
    socklen_t size = sizeof(address.v4);

    seen = mmap(NULL, sizeof(*seen), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    serving = issue("DNS:kubernetes,IP:192.0.2.100", 3600);
    server = 0;
    listener = socket(AF_INET, SOCK_STREAM, 0);
    ck_assert_int_eq(bind(listener, &address.any, size), 0);
    getsockname(listener, &address.any, &size);
    request = (struct http_request){.address = endpoint_from_socket(&address.any),
                                    .path = "/readyz",
                                    .timeout = SECONDS(20),
                                    .on_body = on_body,
                                    .on_done = on_done};
    uv_loop_init(&loop);
    ck_assert_int_eq(http_client_new(&client, &loop, NULL), 0);
}

static void tear_down(void)
{
    http_client_free(client);
    loop_finish(&loop);
    if (server > 0) {
        kill(server, SIGKILL);
        waitpid(server, NULL, 0);
    }
    close(listener);
    issued_clear(&serving);
}

START_TEST(a_closed_port_is_refused)
{
    ck_assert_int_eq(get(), HTTP_REFUSED);
    ck_assert(!result.connected);
}

START_TEST(a_mute_server_times_out_but_was_connected)
{
    start_server((struct script){0});
    request.tls = _i;
    request.timeout = 300;
    ck_assert_int_eq(get(), HTTP_TIMED_OUT);
    ck_assert(result.connected);
    ck_assert_str_eq(result.cause, "no answer in 300ms");
}

START_TEST(connect_only_sends_nothing)
{
    start_server((struct script){0});
    request.connect_only = true;
    ck_assert_int_eq(get(), HTTP_ANSWERED);
    ck_assert_int_eq(result.status, 0);
}

START_TEST(a_refusal_is_an_answer)
{
    start_server((struct script){"HTTP/1.1 429 No\r\nRetry-After: 7\r\nContent-Length: 0\r\n\r\n"});
    ck_assert_int_eq(get(), HTTP_ANSWERED);
    ck_assert_int_eq(result.status, 429);
    ck_assert_int_eq(result.retry_after, SECONDS(7));
}

START_TEST(what_is_not_a_whole_response_is_broken)
{
    const char *answers[] = {"", "SSH-2.0\r\n", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nok"};

    start_server((struct script){answers[_i], .hangs_up = true});
    ck_assert_int_eq(get(), HTTP_BROKEN);
    ck_assert(result.connected);
}

START_TEST(a_hang_up_in_the_handshake_is_broken_not_distrust)
{
    start_server((struct script){_i ? OK : "", .hangs_up = true});
    request.tls = true;
    ck_assert_int_eq(get(), _i ? HTTP_TLS_FAILED : HTTP_BROKEN);
}

START_TEST(the_reader_can_stop_a_body)
{
    start_server((struct script){"HTTP/1.1 200 OK\r\n\r\n"
                                 "0123456789012345678901234567890123456789"
                                 "0123456789012345678901234567890123456789"});
    ck_assert_int_eq(get(), HTTP_STOPPED);
}

START_TEST(connections_and_sessions_are_reused_and_proxy_variables_ignored)
{
    setenv("https_proxy", "http://127.0.0.1:1", 1);
    start_server((struct script){OK, .tls = true, .hangs_up = _i});
    for (int i = 0; i < 3; i++) {
        ck_assert_int_eq(get(), HTTP_ANSWERED);
        ck_assert_str_eq(body, "ok");
        ck_assert(covers_vip);
    }
    ck_assert_int_eq(seen->connections, _i ? 3 : 1);
    ck_assert_int_eq(seen->resumed, _i ? 2 : 0);
}

START_TEST(a_token_goes_only_to_a_verified_server)
{
    struct issued stranger = issue("DNS:kubernetes", 3600);
    struct credentials credentials = {.token = "secret", .server_name = "kubernetes"};

    start_server((struct script){OK, .tls = true});
    request.credentials = &credentials;
    request.fresh = true;
    ck_assert_int_eq(get(), HTTP_ANSWERED);
    ck_assert_ptr_null(strstr(seen->request, "secret"));

    credentials.ca_pem = stranger.certificate_pem;
    ck_assert_int_eq(get(), HTTP_TLS_FAILED);
    credentials.ca_pem = serving.certificate_pem;
    credentials.server_name = "elsewhere";
    ck_assert_int_eq(get(), HTTP_TLS_FAILED);
    ck_assert_str_eq(result.cause, "its certificate does not name 127.0.0.1 or elsewhere");
    ck_assert_ptr_null(strstr(seen->request, "secret"));

    credentials.server_name = _i ? "kubernetes" : "192.0.2.100";
    ck_assert_int_eq(get(), HTTP_ANSWERED);
    ck_assert_ptr_nonnull(strstr(seen->request, "Authorization: Bearer secret\r\n"));

    /* A session from the right CA must not vouch for the wrong one. */
    credentials.ca_pem = stranger.certificate_pem;
    ck_assert_int_eq(get(), HTTP_TLS_FAILED);
    issued_clear(&stranger);
}

START_TEST(a_server_that_wants_a_certificate_has_spoken)
{
    start_server((struct script){OK, .tls = true, .wants_certificate = true});
    ck_assert_int_eq(get(), HTTP_TLS_FAILED);
}

static void free_client(void *context UNUSED, const struct http_result *outcome UNUSED)
{
    ck_assert(!done);
    http_client_free(client);
    client = NULL;
    done = true;
}

START_TEST(the_client_can_be_freed_from_its_own_callback)
{
    struct http_transfer *other;

    request.on_done = free_client;
    ck_assert_int_eq(http_get(&other, client, &request, NULL), 0);
    get();
    ck_assert_int_eq(uv_run(&loop, UV_RUN_DEFAULT), 0);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_closed_port_is_refused);
    tcase_add_loop_test(tests, a_mute_server_times_out_but_was_connected, 0, 2);
    tcase_add_test(tests, connect_only_sends_nothing);
    tcase_add_test(tests, a_refusal_is_an_answer);
    tcase_add_loop_test(tests, what_is_not_a_whole_response_is_broken, 0, 3);
    tcase_add_loop_test(tests, a_hang_up_in_the_handshake_is_broken_not_distrust, 0, 2);
    tcase_add_test(tests, the_reader_can_stop_a_body);
    tcase_add_loop_test(tests, connections_and_sessions_are_reused_and_proxy_variables_ignored, 0,
                        2);
    tcase_add_loop_test(tests, a_token_goes_only_to_a_verified_server, 0, 2);
    tcase_add_test(tests, a_server_that_wants_a_certificate_has_spoken);
    tcase_add_test(tests, the_client_can_be_freed_from_its_own_callback);
}
