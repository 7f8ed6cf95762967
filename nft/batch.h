/*
 * One nftables transaction. Building it cannot fail: a lack of memory is remembered, and
 * batch_commit reports it.
 */
#pragma once

#include "base/address.h"
#include "base/clock.h"

#include <libmnl/libmnl.h>
#include <stdalign.h>

#define TABLE_NAME "cplb"
#define FENCE_NAME "cplb_fence"

static inline bool is_own_table(const char *name)
{
    return strcmp(name, TABLE_NAME) == 0 || strcmp(name, FENCE_NAME) == 0;
}

enum {
    ELEMENTS_PER_MESSAGE = 128,
    MESSAGE_ROOM = 16384, /* for that many of the largest element, or any other message */
    MAX_NESTS = 5,        /* a verdict lies that deep in its rule */
};

struct batch {
    char *bytes; /* the messages that have ended */
    size_t size, capacity;
    uint32_t sequence;
    uint8_t family; /* NFPROTO_* and name of the table that all steps apply to */
    const char *table;
    int error;
    int refused; /* after a failed commit, the NFT_MSG_* that the kernel refused, or -1 */

    /* The open message. It ends, with its open nests, when the next begins. */
    struct nlmsghdr *message;
    struct nlattr *nests[MAX_NESTS];
    size_t depth;
    int rule_family;      /* if it is a rule: AF_INET, AF_INET6, or AF_UNSPEC for either */
    const char *set;      /* if it is a list of elements: their set; else NULL */
    size_t element_count; /* in that list */
    alignas(struct nlmsghdr) char room[MESSAGE_ROOM];
};

/* nft(8)'s data types, which the kernel only stores, so that a listing is readable. */
enum data_type {
    TYPE_NONE,
    TYPE_VERDICT,
    TYPE_NUMBER = 4, /* from `numgen` or `jhash`, as the key of a verdict */
    TYPE_IPV4 = 7,
    TYPE_IPV6 = 8,
    TYPE_MAC = 9,
    TYPE_PORT = 13,
    TYPE_IFNAME = 41,
};
enum { TYPE_BITS = 6 };
#define TYPE_JOIN(first, second) ((first) << TYPE_BITS | (second))

static inline uint32_t address_type(int family)
{
    return family == AF_INET ? TYPE_IPV4 : TYPE_IPV6;
}

/* A client's address and port, and then a VIP's. */
static inline uint32_t flow_type(int family)
{
    uint32_t endpoint = TYPE_JOIN(address_type(family), TYPE_PORT);
    return endpoint << 2 * TYPE_BITS | endpoint;
}

struct set_element {
    const void *key;
    size_t key_size;
    const void *value; /* NULL: none */
    size_t value_size;
    msec_t timeout;    /* 0: none */
    const char *chain; /* in a map of verdicts, where to go */
};

void batch_begin(struct batch *batch, uint8_t family, const char *table);
/* Sends it and frees it. The kernel applies all or nothing. */
int batch_commit(struct batch *batch, struct mnl_socket *socket);
/* The same, but the kernel only checks it. */
int batch_dry_run(struct batch *batch, struct mnl_socket *socket);

/* An NFT_MSG_*, with the table's name in it. The next five add to it. */
void batch_begin_message(struct batch *batch, uint16_t type, uint16_t flags);
void batch_put_number(struct batch *batch, uint16_t type, uint32_t number);
/* Bytes as a register holds them. */
void batch_put_data(struct batch *batch, uint16_t type, const void *bytes, size_t size);
/* Ends all open nests but the outer `depth`, and opens one there. */
void batch_nest(struct batch *batch, size_t depth, uint16_t type);
/* Within the outer `depth` nests. `chain` is NULL but for NFT_JUMP and NFT_GOTO. */
void batch_put_verdict(struct batch *batch, size_t depth, uint16_t type, uint32_t verdict,
                       const char *chain);
/* One NFTNL_UDATA_* item, which the kernel stores for nft(8). */
void batch_put_user_data(struct batch *batch, uint16_t type, uint8_t item, const void *bytes,
                         uint8_t size);

/* An owned table can be changed by the committing socket alone, and goes when that closes. */
void batch_add_table(struct batch *batch, bool owned);
/* Fails with -ENOENT if there is none. */
void batch_delete_table(struct batch *batch);
/* The same, whether or not there is one. */
void batch_discard_table(struct batch *batch);

void batch_add_chain(struct batch *batch, const char *name, const char *type, unsigned hook,
                     int priority);
/* One that has no hook. */
void batch_add_plain_chain(struct batch *batch, const char *name);
void batch_empty_chain(struct batch *batch, const char *name);
void batch_delete_chain(struct batch *batch, const char *name);
/* With a `value_type` it is a map. `flags` are further NFT_SET_*. */
void batch_add_set(struct batch *batch, const char *name, uint32_t key_type, uint32_t value_type,
                   uint32_t flags);
/* For the set that was just added. With a limit, the kernel chooses a faster kind of table. */
void batch_limit_set(struct batch *batch, uint32_t size);
/* One that rules fill, with up to `size` elements that expire. */
void batch_add_dynamic_set(struct batch *batch, const char *name, uint32_t key_type, uint32_t size);
void batch_delete_set(struct batch *batch, const char *name);
void batch_empty_set(struct batch *batch, const char *set);
void batch_add_element(struct batch *batch, const char *set, const struct set_element *element);
void batch_delete_element(struct batch *batch, const char *set, const struct set_element *element);
