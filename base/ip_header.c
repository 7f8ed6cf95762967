#include "base/ip_header.h"

#include <string.h>

enum { DONT_FRAGMENT = 0x4000, HOP_LIMIT = 64 };

struct iphdr ipv4_header_for_tcp(const struct ip *from, const struct ip *to, size_t segment_size)
{
    struct iphdr ip = {.version = 4, .ihl = 5, .ttl = HOP_LIMIT, .protocol = IPPROTO_TCP};

    ip.tot_len = htons(sizeof(ip) + segment_size);
    ip.frag_off = htons(DONT_FRAGMENT);
    memcpy(&ip.saddr, from->bytes, sizeof(ip.saddr));
    memcpy(&ip.daddr, to->bytes, sizeof(ip.daddr));
    return ip;
}

struct ip6_hdr ipv6_header_for_tcp(const struct ip *from, const struct ip *to, size_t segment_size)
{
    struct ip6_hdr ip = {0};

    ip.ip6_flow = htonl(6U << 28);
    ip.ip6_plen = htons(segment_size);
    ip.ip6_nxt = IPPROTO_TCP;
    ip.ip6_hlim = HOP_LIMIT;
    memcpy(&ip.ip6_src, from->bytes, sizeof(ip.ip6_src));
    memcpy(&ip.ip6_dst, to->bytes, sizeof(ip.ip6_dst));
    return ip;
}
