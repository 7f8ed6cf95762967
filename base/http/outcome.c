/* From libcurl's many codes to what they say of a server. */
#include "base/http/transfer.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

PRINTF_LIKE(3, 4)
static void conclude(struct http_result *result, enum http_outcome outcome, const char *format, ...)
{
    va_list arguments;

    result->outcome = outcome;
    va_start(arguments, format);
    vsnprintf(result->cause, sizeof(result->cause), format, arguments);
    va_end(arguments);
}

static long info_number(const struct http_transfer *transfer, CURLINFO what)
{
    long number = 0;

    curl_easy_getinfo(transfer->easy, what, &number);
    return number;
}

static curl_off_t info_offset(const struct http_transfer *transfer, CURLINFO what)
{
    curl_off_t number = 0;

    curl_easy_getinfo(transfer->easy, what, &number);
    return number;
}

/*
 * libcurl 7.88 records the time of connecting only once TLS is up as well, so of a transfer that
 * is still under way the socket is asked. It is open then, or the transfer would have ended.
 */
static bool had_connected(const struct http_transfer *transfer, CURLcode code)
{
    union socket_address peer;
    socklen_t size = sizeof(peer);

    if (transfer->sent || code == CURLE_OK)
        return true;
    if (transfer->tunnelled == TUNNEL_HTTP_CONNECT)
        return info_number(transfer, CURLINFO_HTTP_CONNECTCODE) / 100 == 2;
    if (code == CURLE_OPERATION_TIMEDOUT)
        return getpeername(transfer->fd, &peer.any, &size) == 0;
    return code != CURLE_COULDNT_CONNECT && code != CURLE_PROXY;
}

static void judge_dial(const struct http_transfer *transfer, const char *detail,
                       struct http_result *result)
{
    long refusal = info_number(transfer, CURLINFO_HTTP_CONNECTCODE);
    int cause = info_number(transfer, CURLINFO_OS_ERRNO);

    if (refusal)
        conclude(result, HTTP_UNREACHABLE, "the proxy answered %ld", refusal);
    else if (transfer->tunnelled)
        conclude(result, HTTP_UNREACHABLE, "through the proxy: %s",
                 cause ? strerror(cause) : detail);
    else if (cause == ECONNREFUSED)
        conclude(result, HTTP_REFUSED, "connection refused");
    else if (cause == ENOMEM || cause == ENOBUFS)
        conclude(result, HTTP_LOCAL_ERROR, "%s", strerror(cause));
    else
        conclude(result, HTTP_UNREACHABLE, "%s", cause ? strerror(cause) : detail);
}

static void judge_timeout(const struct http_transfer *transfer, struct http_result *result)
{
    if (result->status)
        conclude(result, HTTP_TIMED_OUT, "the answer stalled");
    else
        conclude(result, HTTP_TIMED_OUT, "no %s in %s", result->connected ? "answer" : "connection",
                 DURATION_TEXT(transfer->request.timeout));
}

/*
 * OpenSSL's own errors mean that the server said something, be it an alert. In TLS 1.3 it refuses
 * a client's certificate only after the handshake, so that alert arrives as a failed read.
 */
static bool is_tls_failure(CURLcode code, const char *detail)
{
    if (code == CURLE_PEER_FAILED_VERIFICATION)
        return true;
    if (code == CURLE_SSL_CONNECT_ERROR)
        return strstr(detail, "SSL routines") && !strstr(detail, "unexpected eof");
    return strstr(detail, "SSL routines") && strstr(detail, " alert ");
}

void transfer_judge(const struct http_transfer *transfer, CURLcode code, struct http_result *result)
{
    const char *detail = *transfer->detail ? transfer->detail : curl_easy_strerror(code);

    *result = (struct http_result){
        .status = info_number(transfer, CURLINFO_RESPONSE_CODE),
        .connected = had_connected(transfer, code),
        .elapsed = clock_now() - transfer->started_at,
        .retry_after = SECONDS(MIN(MAX(info_offset(transfer, CURLINFO_RETRY_AFTER), 0), INT32_MAX)),
        .certificate = transfer->certificate,
    };
    if (code == CURLE_OK && transfer->request.connect_only)
        conclude(result, HTTP_ANSWERED, "connected");
    else if (code == CURLE_OK)
        conclude(result, HTTP_ANSWERED, "HTTP %d", result->status);
    else if (transfer->stopped)
        conclude(result, HTTP_STOPPED, "the answer was not read to its end");
    else if (transfer->wrong_name)
        conclude(result, HTTP_TLS_FAILED, "its certificate does not name %s%s%s",
                 IP_TEXT(&transfer->request.address.ip), *transfer->server_name ? " or " : "",
                 transfer->server_name);
    else if (transfer->socket_error)
        conclude(result,
                 transfer->socket_error == EAFNOSUPPORT ? HTTP_UNREACHABLE : HTTP_LOCAL_ERROR,
                 "no socket: %s", strerror(transfer->socket_error));
    else if (code == CURLE_OPERATION_TIMEDOUT)
        judge_timeout(transfer, result);
    else if (code == CURLE_OUT_OF_MEMORY || code == CURLE_FAILED_INIT ||
             code == CURLE_URL_MALFORMAT || code == CURLE_SSL_CERTPROBLEM ||
             code == CURLE_SSL_CACERT_BADFILE || code == CURLE_BAD_FUNCTION_ARGUMENT)
        conclude(result, HTTP_LOCAL_ERROR, "%s", detail);
    else if (!result->connected)
        judge_dial(transfer, detail, result);
    else
        conclude(result, is_tls_failure(code, detail) ? HTTP_TLS_FAILED : HTTP_BROKEN, "%s",
                 detail);
}
