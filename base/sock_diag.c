#include "base/sock_diag.h"

#include "base/cleanup.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>

struct diag_request {
    struct nlmsghdr header;
    struct inet_diag_req_v2 query;
};

static int open_socket(void)
{
    return socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
}

/*
 * Where no socket has both ends, the kernel takes the one that listens on the port instead. So the
 * request is left with the cookie of the socket that was found, and can then mean no other.
 */
static enum sock_presence find(int fd, struct diag_request *request, const struct endpoint *local,
                               const struct endpoint *remote)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg found;
    } answer;
    struct inet_diag_sockid *id = &request->query.id;
    *request = (struct diag_request){
        {sizeof(*request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST},
        {local->ip.family, IPPROTO_TCP,
         .id = {htons(local->port), htons(remote->port),
                .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}},
    };
    memcpy(id->idiag_src, local->ip.bytes, ip_size(&local->ip));
    memcpy(id->idiag_dst, remote->ip.bytes, ip_size(&remote->ip));

    if (fd < 0 || send(fd, request, sizeof(*request), 0) < 0 ||
        recv(fd, &answer, sizeof(answer), 0) != sizeof(answer) ||
        answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY)
        return SOCKET_UNKNOWN;
    if (answer.found.idiag_state == TCP_LISTEN)
        return SOCKET_GONE;
    memcpy(id->idiag_cookie, answer.found.id.idiag_cookie, sizeof(id->idiag_cookie));
    return SOCKET_EXISTS;
}

enum sock_presence sock_diag_find(const struct endpoint *local, const struct endpoint *remote)
{
    struct diag_request request;
    AUTO_CLOSE int fd = open_socket();
    return find(fd, &request, local, remote);
}

void sock_diag_destroy(const struct endpoint *local, const struct endpoint *remote)
{
    struct diag_request request;
    AUTO_CLOSE int fd = open_socket();
    if (find(fd, &request, local, remote) != SOCKET_EXISTS)
        return;
    request.header.nlmsg_type = SOCK_DESTROY;
    send(fd, &request, sizeof(request), 0);
}
