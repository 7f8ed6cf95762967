/* The IP headers of the TCP segments that cplb makes itself. IPv4's checksum is left zero. */
#pragma once

#include "base/address.h"

#include <linux/ip.h>
#include <netinet/ip6.h>

/* That of tickle ACKs and probes, by which nft/ tells at a glance that a segment is neither. */
enum { OWN_SEGMENT_WINDOW = 1024 };

struct iphdr ipv4_header_for_tcp(const struct ip *from, const struct ip *to, size_t segment_size);
struct ip6_hdr ipv6_header_for_tcp(const struct ip *from, const struct ip *to, size_t segment_size);
