/* Addresses, lists of them and texts in a packet, each after its length. */
#pragma once

#include "base/packet.h"

static inline void write_ip(struct writer *writer, const struct ip *ip)
{
    write_number(writer, ip_size(ip), 1);
    write_bytes(writer, ip->bytes, ip_size(ip));
}

static inline struct ip read_ip(struct reader *reader)
{
    size_t size = read_number(reader, 1);
    struct ip ip = {0};

    if (size == 4 || size == 16) {
        ip.family = size == 4 ? AF_INET : AF_INET6;
        read_bytes(reader, ip.bytes, size);
    } else if (size != 0) {
        reader->failed = true;
    }
    return ip;
}

static inline void write_ips(struct writer *writer, const struct ip *ips, size_t count)
{
    write_number(writer, count, 1);
    for (size_t i = 0; i < count; i++)
        write_ip(writer, &ips[i]);
}

/* Skips what does not fit, since a later release may allow more. */
static inline size_t read_ips(struct reader *reader, struct ip *ips, size_t capacity)
{
    size_t kept = 0;

    for (size_t left = read_number(reader, 1); left > 0; left--) {
        struct ip ip = read_ip(reader);

        if (kept < capacity && ip_is_set(&ip))
            ips[kept++] = ip;
    }
    return kept;
}

static inline void write_text(struct writer *writer, const char *text)
{
    write_number(writer, strlen(text), 1);
    write_bytes(writer, text, strlen(text));
}

static inline void read_text(struct reader *reader, char *text, size_t capacity)
{
    size_t size = read_number(reader, 1);

    if (size >= capacity) {
        reader->failed = true;
        size = 0;
    }
    read_bytes(reader, text, size);
    text[size] = '\0';
}
