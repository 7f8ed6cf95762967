#include "proxy/conntrack.h"

#include "base/log.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <pthread.h>
#include <stdalign.h>
#include <string.h>

enum { CONNTRACK_MESSAGE_SIZE = 2048 };

/* The workers share one socket. The kernel answers within the call that asks. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int netlink_fd = -1;
static bool unavailable; /* each further try would have the kernel look for the module */

static void write_request(void *buffer, const struct endpoint *local, const struct endpoint *client)
{
    bool ipv4 = client->ip.family == AF_INET;
    struct nlmsghdr *request = mnl_nlmsg_put_header(buffer);
    request->nlmsg_type = NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_GET;
    request->nlmsg_flags = NLM_F_REQUEST;
    struct nfgenmsg *header = mnl_nlmsg_put_extra_header(request, sizeof(*header));
    header->nfgen_family = client->ip.family;

    struct nlattr *tuple = mnl_attr_nest_start(request, CTA_TUPLE_REPLY);
    struct nlattr *part = mnl_attr_nest_start(request, CTA_TUPLE_IP);
    size_t size = ip_size(&client->ip);
    mnl_attr_put(request, ipv4 ? CTA_IP_V4_SRC : CTA_IP_V6_SRC, size, local->ip.bytes);
    mnl_attr_put(request, ipv4 ? CTA_IP_V4_DST : CTA_IP_V6_DST, size, client->ip.bytes);
    mnl_attr_nest_end(request, part);
    part = mnl_attr_nest_start(request, CTA_TUPLE_PROTO);
    mnl_attr_put_u8(request, CTA_PROTO_NUM, IPPROTO_TCP);
    mnl_attr_put_u16(request, CTA_PROTO_SRC_PORT, htons(local->port));
    mnl_attr_put_u16(request, CTA_PROTO_DST_PORT, htons(client->port));
    mnl_attr_nest_end(request, part);
    mnl_attr_nest_end(request, tuple);
}

/* Under the lock. The answer takes the request's place. */
static int exchange(struct nlmsghdr *message)
{
    if (netlink_fd < 0)
        netlink_fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_NETFILTER);
    if (netlink_fd < 0 || send(netlink_fd, message, message->nlmsg_len, 0) < 0)
        return -errno;
    ssize_t size = recv(netlink_fd, message, CONNTRACK_MESSAGE_SIZE, 0);
    if (size < 0 || !mnl_nlmsg_ok(message, (int)size))
        return -EIO;
    if (message->nlmsg_type == NLMSG_ERROR)
        return ((const struct nlmsgerr *)mnl_nlmsg_get_payload(message))->error;
    return 0;
}

static int ask(struct nlmsghdr *message)
{
    pthread_mutex_lock(&lock);
    int result = unavailable ? -ENOENT : exchange(message);
    if (result == -EINVAL || result == -EOPNOTSUPP) {
        unavailable = true;
        log_warning("without the kernel module nf_conntrack_netlink, a client that uses one port "
                    "for two VIPs is neither forwarded nor woken");
    }
    pthread_mutex_unlock(&lock);
    return result;
}

/* NULL if there is none, or no `outer`. */
static const struct nlattr *nested(const struct nlattr *outer, int type)
{
    const struct nlattr *attribute;
    if (!outer)
        return NULL;
    mnl_attr_for_each_nested (attribute, outer)
        if (mnl_attr_get_type(attribute) == type)
            return attribute;
    return NULL;
}

uint16_t conntrack_client_port(int fd, const struct endpoint *client)
{
    alignas(struct nlmsghdr) char buffer[CONNTRACK_MESSAGE_SIZE] = {0};
    struct nlmsghdr *message = (struct nlmsghdr *)buffer;
    union socket_address address = {0};
    if (getsockname(fd, &address.any, &(socklen_t){sizeof(address)}) < 0)
        return client->port;
    const struct endpoint local = endpoint_from_socket(&address.any);
    write_request(buffer, &local, client);
    if (ask(message) < 0)
        return client->port;

    const struct nlattr *tuple;
    mnl_attr_for_each (tuple, message, sizeof(struct nfgenmsg)) {
        if (mnl_attr_get_type(tuple) != CTA_TUPLE_ORIG)
            continue;
        const struct nlattr *port = nested(nested(tuple, CTA_TUPLE_PROTO), CTA_PROTO_SRC_PORT);
        return port ? ntohs(mnl_attr_get_u16(port)) : client->port;
    }
    return client->port;
}
