#include "base/address.h"

#include <ifaddrs.h>
#include <string.h>

enum { V4_MAPPED_OFFSET = 12 };

struct ip ip_from_bytes(int family, const void *bytes)
{
    struct ip ip = {.family = family};
    memcpy(ip.bytes, bytes, ip_size(&ip));
    return ip;
}

size_t ip_size(const struct ip *ip)
{
    if (ip->family == AF_INET)
        return sizeof(struct in_addr);
    return ip->family == AF_INET6 ? sizeof(struct in6_addr) : 0;
}

int ip_compare(const struct ip *a, const struct ip *b)
{
    if (a->family != b->family)
        return a->family - b->family;
    return memcmp(a->bytes, b->bytes, ip_size(a));
}

bool ip_equal(const struct ip *a, const struct ip *b)
{
    return ip_compare(a, b) == 0;
}

bool ip_is_set(const struct ip *ip)
{
    return ip->family != AF_UNSPEC;
}

bool ip_is_any(const struct ip *ip)
{
    return memcmp(ip->bytes, &in6addr_any, ip_size(ip)) == 0;
}

bool ip_is_loopback(const struct ip *ip)
{
    if (ip->family == AF_INET)
        return ip->bytes[0] == 127;
    return ip->family == AF_INET6 && memcmp(ip->bytes, &in6addr_loopback, sizeof(ip->bytes)) == 0;
}

bool ip_is_link_local(const struct ip *ip)
{
    if (ip->family == AF_INET)
        return ip->bytes[0] == 169 && ip->bytes[1] == 254;
    return ip->family == AF_INET6 && ip->bytes[0] == 0xfe && (ip->bytes[1] & 0xc0) == 0x80;
}

bool ip_is_multicast(const struct ip *ip)
{
    if (ip->family == AF_INET)
        return (ip->bytes[0] & 0xf0) == 0xe0;
    return ip->family == AF_INET6 && ip->bytes[0] == 0xff;
}

bool ip_is_local(const struct ip *ip)
{
    if (ip_is_loopback(ip))
        return true;
    struct ifaddrs *addresses;
    if (getifaddrs(&addresses) < 0)
        return false;

    bool found = false;
    for (const struct ifaddrs *each = addresses; each && !found; each = each->ifa_next) {
        if (!each->ifa_addr || each->ifa_addr->sa_family != ip->family)
            continue;
        struct endpoint local = endpoint_from_socket(each->ifa_addr);
        found = ip_equal(&local.ip, ip);
    }
    freeifaddrs(addresses);
    return found;
}

bool prefix_contains(const struct prefix *prefix, const struct ip *ip)
{
    if (prefix->ip.family != ip->family || prefix->length > 8 * ip_size(ip))
        return false;
    size_t whole = prefix->length / 8;
    unsigned rest = prefix->length % 8;
    if (memcmp(prefix->ip.bytes, ip->bytes, whole) != 0)
        return false;
    return rest == 0 || (prefix->ip.bytes[whole] ^ ip->bytes[whole]) >> (8 - rest) == 0;
}

int endpoint_compare(const struct endpoint *a, const struct endpoint *b)
{
    int order = ip_compare(&a->ip, &b->ip);
    return order != 0 ? order : a->port - b->port;
}

bool endpoint_equal(const struct endpoint *a, const struct endpoint *b)
{
    return endpoint_compare(a, b) == 0;
}

struct endpoint endpoint_from_socket(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET) {
        const struct sockaddr_in *v4 = (const void *)address;
        return (struct endpoint){ip_from_bytes(AF_INET, &v4->sin_addr), ntohs(v4->sin_port)};
    }
    if (address->sa_family != AF_INET6)
        return (struct endpoint){0};

    const struct sockaddr_in6 *v6 = (const void *)address;
    const uint8_t *bytes = v6->sin6_addr.s6_addr;
    struct ip ip = IN6_IS_ADDR_V4MAPPED(&v6->sin6_addr)
                       ? ip_from_bytes(AF_INET, bytes + V4_MAPPED_OFFSET)
                       : ip_from_bytes(AF_INET6, bytes);
    return (struct endpoint){ip, ntohs(v6->sin6_port)};
}

socklen_t endpoint_to_socket(const struct endpoint *endpoint, union socket_address *address)
{
    memset(address, 0, sizeof(*address));
    if (endpoint->ip.family == AF_INET) {
        address->v4.sin_family = AF_INET;
        address->v4.sin_port = htons(endpoint->port);
        memcpy(&address->v4.sin_addr, endpoint->ip.bytes, sizeof(address->v4.sin_addr));
        return sizeof(address->v4);
    }
    address->v6.sin6_family = AF_INET6;
    address->v6.sin6_port = htons(endpoint->port);
    memcpy(&address->v6.sin6_addr, endpoint->ip.bytes, ip_size(&endpoint->ip));
    return sizeof(address->v6);
}
