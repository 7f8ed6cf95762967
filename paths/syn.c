#include "paths/syn.h"

#include "base/checksum.h"
#include "base/datagram.h"
#include "base/ip_header.h"
#include "base/path_check.h"
#include "base/util.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <net/ethernet.h>
#include <netinet/tcp.h>

enum { WINDOW = 64240, MSS = 1220, HEADERS_MAX = 80 };

struct syn_segment {
    struct tcphdr header;
    uint8_t mss_option[TCPOLEN_MAXSEG]; /* some firewalls drop a SYN without it */
};

/* TCP that acknowledges a check. It runs on each packet that the host receives, so it is short. */
static int filter_answers(int fd)
{
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, SKF_AD_OFF + SKF_AD_PROTOCOL),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IP, 0, 3),
        BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct iphdr, protocol)),
        BPF_STMT(BPF_JMP | BPF_JA, 3),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IPV6, 0, 6),
        BPF_STMT(BPF_LDX | BPF_IMM, sizeof(struct ip6_hdr)),
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct ip6_hdr, ip6_nxt)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_TCP, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_IND, offsetof(struct tcphdr, th_ack)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PATH_CHECK_SEQUENCE + 1, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, HEADERS_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog program = {ARRAY_SIZE(code), code};

    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program));
}

/* A socket for IP alone would come after a bridge's netfilter hooks, where answers are dropped. */
int syn_open(void)
{
    const struct sockaddr_ll all = {.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_ALL)};
    int fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    if (filter_answers(fd) < 0 ||
        setsockopt(fd, SOL_PACKET, PACKET_IGNORE_OUTGOING, &(int){1}, sizeof(int)) < 0 ||
        bind(fd, (const struct sockaddr *)&all, sizeof(all)) < 0)
        return close_with_errno(fd);
    return fd;
}

static void write_ip_header(struct writer *writer, const struct flow *flow, size_t payload_size)
{
    const struct ip *from = &flow->client.ip, *to = &flow->service.ip;
    if (to->family == AF_INET6) {
        struct ip6_hdr ip = ipv6_header_for_tcp(from, to, payload_size);
        write_bytes(writer, &ip, sizeof(ip));
        return;
    }
    struct iphdr ip = ipv4_header_for_tcp(from, to, payload_size);
    ip.check = htons(ip_checksum(&ip, sizeof(ip), 0, NULL, NULL));
    write_bytes(writer, &ip, sizeof(ip));
}

static size_t write_packet(uint8_t bytes[HEADERS_MAX], const struct flow *flow, uint8_t flags)
{
    bool opening = flags == TH_SYN;
    struct syn_segment segment = {
        .mss_option = {TCPOPT_MAXSEG, TCPOLEN_MAXSEG, MSS >> 8, MSS & 0xff}};
    size_t size = opening ? sizeof(segment) : sizeof(segment.header);
    segment.header.th_sport = htons(flow->client.port);
    segment.header.th_dport = htons(flow->service.port);
    segment.header.th_seq = htonl(PATH_CHECK_SEQUENCE + !opening);
    segment.header.th_ack = htonl(flags == TH_ACK ? PATH_CHECK_SEQUENCE + 1 : 0);
    segment.header.th_off = size / 4;
    segment.header.th_flags = flags;
    segment.header.th_win = htons(opening ? WINDOW : flags == TH_ACK ? OWN_SEGMENT_WINDOW : 0);
    segment.header.th_sum =
        htons(ip_checksum(&segment, size, IPPROTO_TCP, &flow->client.ip, &flow->service.ip));

    struct writer writer = {bytes, 0, HEADERS_MAX};
    write_ip_header(&writer, flow, size);
    write_bytes(&writer, &segment, size);
    return writer.size;
}

static int send_segment(int fd, const struct syn_route *route, uint8_t flags)
{
    const struct flow *flow = &route->flow;
    uint8_t bytes[HEADERS_MAX];
    size_t size = write_packet(bytes, flow, flags);
    struct sockaddr_ll to = {
        .sll_family = AF_PACKET,
        .sll_protocol = htons(flow->service.ip.family == AF_INET ? ETH_P_IP : ETH_P_IPV6),
        .sll_ifindex = route->ifindex,
        .sll_halen = ETH_ALEN,
    };
    memcpy(to.sll_addr, &route->mac, ETH_ALEN);
    return sendto(fd, bytes, size, 0, (struct sockaddr *)&to, sizeof(to)) < 0 ? -errno : 0;
}

int syn_send(int fd, const struct syn_route *route)
{
    return send_segment(fd, route, TH_SYN);
}

int syn_reset(int fd, const struct syn_route *route)
{
    return send_segment(fd, route, TH_RST);
}

/* The dummy addresses of RFC 7600 and RFC 9780, so that no switch learns a real one wrongly. */
static const struct ip *dummy_address(int family)
{
    static const struct ip ipv4 = {AF_INET, {192, 0, 0, 8}},
                           ipv6 = {AF_INET6, {0x01, [7] = 1, [15] = 1}};
    return family == AF_INET ? &ipv4 : &ipv6;
}

int syn_probe(int fd, int ifindex, const struct ip *next_hop, const struct endpoint *service)
{
    const struct flow flow = {{*dummy_address(service->ip.family), PATH_CHECK_FIRST_PORT},
                              *service};
    uint8_t bytes[HEADERS_MAX];
    size_t size = write_packet(bytes, &flow, TH_ACK);

    return datagram_send(fd, &(struct packet_info){.destination = *next_hop, .ifindex = ifindex}, 0,
                         bytes, size);
}

static void read_ip_header(struct reader *reader, int protocol, struct flow *flow)
{
    if (protocol == ETH_P_IPV6) {
        struct ip6_hdr ip;
        read_bytes(reader, &ip, sizeof(ip));
        flow->service.ip = ip_from_bytes(AF_INET6, &ip.ip6_src);
        flow->client.ip = ip_from_bytes(AF_INET6, &ip.ip6_dst);
        return;
    }
    struct iphdr ip;
    read_bytes(reader, &ip, sizeof(ip));
    flow->service.ip = ip_from_bytes(AF_INET, &ip.saddr);
    flow->client.ip = ip_from_bytes(AF_INET, &ip.daddr);
    for (unsigned word = sizeof(ip) / 4; word < ip.ihl; word++)
        read_number(reader, 4);
}

int syn_receive(int fd, struct syn_answer *answer)
{
    uint8_t bytes[HEADERS_MAX];
    struct sockaddr_ll from = {0};
    socklen_t from_size = sizeof(from);
    ssize_t size = recvfrom(fd, bytes, sizeof(bytes), 0, (struct sockaddr *)&from, &from_size);
    if (size < 0)
        return -errno;

    struct reader reader = {bytes, size};
    struct tcphdr tcp;
    read_ip_header(&reader, ntohs(from.sll_protocol), &answer->flow);
    read_bytes(&reader, &tcp, sizeof(tcp));
    answer->flow.service.port = ntohs(tcp.th_sport);
    answer->flow.client.port = ntohs(tcp.th_dport);
    answer->accepted = tcp.syn;
    const struct ip *source = &answer->flow.service.ip;
    answer->is_probe = ip_equal(source, dummy_address(source->family)) && !tcp.syn && !tcp.rst &&
                       from.sll_pkttype == PACKET_HOST;
    memcpy(&answer->sender, from.sll_addr, sizeof(answer->sender));
    return !reader.failed && tcp.ack && (tcp.syn != tcp.rst || answer->is_probe);
}
