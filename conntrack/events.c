#include "conntrack/events.h"

#include "base/util.h"

#include <errno.h>
#include <libmnl/libmnl.h>
#include <linux/filter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_conntrack_tcp.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter/nfnetlink_conntrack.h>
#include <stdalign.h>

enum {
    RECEIVE_BUFFER = 16 << 20, /* for the events that come during a dump */
    EVENT_SIZE = 1024,
    EVENTS_PER_CALL = 64,
    CALLS_PER_READ = 64,
    MAX_FILTERED_VIPS = 128, /* a jump spans 255 instructions at most */
    MAX_INSTRUCTIONS = 512,
};

static const uint32_t DROP = 0, PASS = UINT32_MAX;

/* Classic BPF. Its loads read network order, and two of its extensions find attributes. */
struct event_filter {
    struct sock_filter code[MAX_INSTRUCTIONS];
    unsigned short size;
};

static void emit(struct event_filter *filter, uint16_t code, uint32_t operand)
{
    filter->code[filter->size++] = (struct sock_filter)BPF_STMT(code, operand);
}

static void skip_if(struct event_filter *filter, uint32_t value, uint8_t equal, uint8_t other)
{
    filter->code[filter->size++] =
        (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, equal, other);
}

static void return_if(struct event_filter *filter, uint32_t value, uint32_t verdict)
{
    skip_if(filter, value, 0, 1);
    emit(filter, BPF_RET | BPF_K, verdict);
}

static void require_one_of(struct event_filter *filter, const uint32_t *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        skip_if(filter, values[i], count - i, 0);
    emit(filter, BPF_RET | BPF_K, DROP);
}

#define REQUIRE(filter, value) require_one_of(filter, &(uint32_t){value}, 1)
#define PATH(...) ((const uint16_t[]){__VA_ARGS__, 0})

/* Loads from the payload of a nested attribute, or returns `missing`. */
static void load_attribute(struct event_filter *filter, const uint16_t *path, uint16_t width,
                           uint32_t offset, uint32_t missing)
{
    emit(filter, BPF_LD | BPF_IMM, NLMSG_HDRLEN + sizeof(struct nfgenmsg));
    for (const uint16_t *type = path; *type; type++) {
        emit(filter, BPF_LDX | BPF_IMM, *type);
        emit(filter, BPF_LD | BPF_B | BPF_ABS,
             SKF_AD_OFF + (type == path ? SKF_AD_NLATTR : SKF_AD_NLATTR_NEST));
        return_if(filter, 0, missing);
    }
    emit(filter, BPF_MISC | BPF_TAX, 0);
    emit(filter, BPF_LD | width | BPF_IND, NLA_HDRLEN + offset);
}

/* What follows, up to end_if, runs only if that value is loaded. */
static size_t begin_if(struct event_filter *filter, uint32_t value)
{
    skip_if(filter, value, 0, 0);
    return filter->size;
}

static void end_if(struct event_filter *filter, size_t begun)
{
    filter->code[begun - 1].jf = filter->size - begun;
}

static void require_port(struct event_filter *filter, const struct conntrack_ports *ports)
{
    uint32_t values[ARRAY_SIZE(ports->items)];
    for (size_t i = 0; i < ports->count; i++)
        values[i] = ports->items[i];
    load_attribute(filter, PATH(CTA_TUPLE_ORIG, CTA_TUPLE_PROTO, CTA_PROTO_DST_PORT), BPF_H, 0,
                   DROP);
    require_one_of(filter, values, ports->count);
}

/* By the last 32 bits, which is enough to thin the events out. */
static void require_vip(struct event_filter *filter, const struct conntrack_scope *scope,
                        int family)
{
    uint32_t values[MAX_FILTERED_VIPS], offset = family == AF_INET ? 0 : 12;
    size_t count = 0;
    for (size_t i = 0; i < scope->vip_count; i++) {
        if (scope->vips[i].address.family != family)
            continue;
        memcpy(&values[count], scope->vips[i].address.bytes + offset, sizeof(*values));
        values[count] = ntohl(values[count]);
        count++;
    }
    uint16_t type = family == AF_INET ? CTA_IP_V4_DST : CTA_IP_V6_DST;
    emit(filter, BPF_LD | BPF_B | BPF_ABS, NLMSG_HDRLEN + offsetof(struct nfgenmsg, nfgen_family));
    size_t begun = begin_if(filter, family);
    load_attribute(filter, PATH(CTA_TUPLE_ORIG, CTA_TUPLE_IP, type), BPF_W, offset, DROP);
    require_one_of(filter, values, count);
    end_if(filter, begun);
}

static void pass_beginnings_and_ends(struct event_filter *filter)
{
    const uint16_t *state = PATH(CTA_PROTOINFO, CTA_PROTOINFO_TCP, CTA_PROTOINFO_TCP_STATE);

    /* An entry in TIME_WAIT has had its event. One in CLOSE has not, if its SYN was refused. */
    emit(filter, BPF_LD | BPF_H | BPF_ABS, offsetof(struct nlmsghdr, nlmsg_type));
    size_t begun = begin_if(filter, htons(NFNL_SUBSYS_CTNETLINK << 8 | IPCTNL_MSG_CT_DELETE));
    load_attribute(filter, state, BPF_B, 0, PASS);
    return_if(filter, TCP_CONNTRACK_TIME_WAIT, DROP);
    emit(filter, BPF_RET | BPF_K, PASS);
    end_if(filter, begun);

    load_attribute(filter, state, BPF_B, 0, DROP);
    return_if(filter, TCP_CONNTRACK_SYN_SENT, PASS);
    return_if(filter, TCP_CONNTRACK_TIME_WAIT, PASS);
    return_if(filter, TCP_CONNTRACK_CLOSE, PASS);

    /* A client that uses its port again after a server's reset revives the old entry. */
    REQUIRE(filter, TCP_CONNTRACK_SYN_RECV);
    load_attribute(filter, PATH(CTA_STATUS), BPF_W, 0, DROP);
    emit(filter, BPF_ALU | BPF_AND | BPF_K, IPS_ASSURED);
    return_if(filter, 0, DROP);
    emit(filter, BPF_RET | BPF_K, PASS);
}

static int attach_filter(int fd, const struct conntrack_scope *scope,
                         const struct conntrack_ports *ports)
{
    struct event_filter filter = {0};
    require_port(&filter, ports);
    if (scope->vip_count <= MAX_FILTERED_VIPS) {
        require_vip(&filter, scope, AF_INET);
        require_vip(&filter, scope, AF_INET6);
    }
    pass_beginnings_and_ends(&filter);
    const struct sock_fprog program = {filter.size, filter.code};
    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) < 0 ? -errno : 0;
}

static int subscribe(int fd)
{
    const struct sockaddr_nl address = {AF_NETLINK, .nl_groups = NF_NETLINK_CONNTRACK_NEW |
                                                                 NF_NETLINK_CONNTRACK_UPDATE |
                                                                 NF_NETLINK_CONNTRACK_DESTROY};
    const int size = RECEIVE_BUFFER;
    /* In a user namespace, net.core.rmem_max is the limit. */
    if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &size, sizeof(size)) < 0)
        setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &size, sizeof(size));
    return bind(fd, (const struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : 0;
}

int conntrack_events_listen(int *fd, const struct conntrack_scope *scope,
                            const struct conntrack_ports *ports)
{
    if (*fd >= 0)
        return attach_filter(*fd, scope, ports);
    *fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_NETFILTER);
    int result = *fd < 0 ? -errno : attach_filter(*fd, scope, ports);
    if (result == 0)
        result = subscribe(*fd);
    if (result < 0)
        fd_close(fd);
    return result;
}

int conntrack_events_read(int fd, conntrack_visit_fn visit, void *context)
{
    alignas(struct nlmsghdr) char buffers[EVENTS_PER_CALL][EVENT_SIZE];
    struct iovec parts[EVENTS_PER_CALL];
    struct mmsghdr events[EVENTS_PER_CALL];
    for (size_t i = 0; i < EVENTS_PER_CALL; i++) {
        parts[i] = (struct iovec){buffers[i], EVENT_SIZE};
        events[i] = (struct mmsghdr){{.msg_iov = &parts[i], .msg_iovlen = 1}};
    }

    int total = 0, count = EVENTS_PER_CALL;
    for (int calls = 0; calls < CALLS_PER_READ && count == EVENTS_PER_CALL; calls++) {
        count = recvmmsg(fd, events, EVENTS_PER_CALL, 0, NULL);
        if (count < 0)
            return errno == EAGAIN ? total : -ENOBUFS;
        for (int i = 0; i < count; i++) {
            const struct nlmsghdr *message = parts[i].iov_base;
            struct conntrack_entry entry;
            if (mnl_nlmsg_ok(message, (int)events[i].msg_len) && conntrack_parse(&entry, message))
                visit(context, &entry);
        }
        total += count;
    }
    return total;
}
