#include "nft/batch.h"

#include <endian.h>
#include <errno.h>
#include <libnftnl/common.h>
#include <libnftnl/udata.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>

enum { BYTE_ORDER_HOST = 1, BYTE_ORDER_NETWORK = 2 }; /* as nft(8) numbers them */

static void end_nests(struct batch *batch, size_t depth)
{
    while (batch->depth > depth)
        mnl_attr_nest_end(batch->message, batch->nests[--batch->depth]);
}

static void end_message(struct batch *batch)
{
    end_nests(batch, 0);
    size_t size = batch->message->nlmsg_len;
    if (!batch->error && batch->capacity - batch->size < size) {
        batch->capacity = 2 * (batch->size + MESSAGE_ROOM);
        char *bytes = realloc(batch->bytes, batch->capacity);
        if (bytes)
            batch->bytes = bytes;
        else
            batch->error = -ENOMEM;
    }
    if (!batch->error)
        memcpy(batch->bytes + batch->size, batch->room, size);
    batch->size += size;
    batch->set = NULL;
    memset(batch->room, 0, size); /* libmnl leaves the padding of attributes as it finds it */
}

void batch_begin(struct batch *batch, uint8_t family, const char *table)
{
    *batch = (struct batch){.family = family, .table = table, .sequence = 1, .refused = -1};
    batch->message = nftnl_batch_begin(batch->room, batch->sequence++);
}

/* Every kind of object names its table in the attribute that has NFTA_TABLE_NAME's number. */
void batch_begin_message(struct batch *batch, uint16_t type, uint16_t flags)
{
    end_message(batch);
    nftnl_nlmsg_build_hdr(batch->room, type, batch->family, flags, batch->sequence++);
    mnl_attr_put_strz(batch->message, NFTA_TABLE_NAME, batch->table);
}

void batch_put_number(struct batch *batch, uint16_t type, uint32_t number)
{
    mnl_attr_put_u32(batch->message, type, htonl(number));
}

void batch_put_data(struct batch *batch, uint16_t type, const void *bytes, size_t size)
{
    struct nlattr *nest = mnl_attr_nest_start(batch->message, type);
    mnl_attr_put(batch->message, NFTA_DATA_VALUE, size, bytes);
    mnl_attr_nest_end(batch->message, nest);
}

void batch_nest(struct batch *batch, size_t depth, uint16_t type)
{
    end_nests(batch, depth);
    batch->nests[batch->depth++] = mnl_attr_nest_start(batch->message, type);
}

void batch_put_verdict(struct batch *batch, size_t depth, uint16_t type, uint32_t verdict,
                       const char *chain)
{
    batch_nest(batch, depth, type);
    batch_nest(batch, depth + 1, NFTA_DATA_VERDICT);
    batch_put_number(batch, NFTA_VERDICT_CODE, verdict);
    if (chain)
        mnl_attr_put_strz(batch->message, NFTA_VERDICT_CHAIN, chain);
}

void batch_put_user_data(struct batch *batch, uint16_t type, uint8_t item, const void *bytes,
                         uint8_t size)
{
    uint8_t data[2 + UINT8_MAX] = {item, size};
    memcpy(data + 2, bytes, size);
    mnl_attr_put(batch->message, type, 2 + size, data);
}

/*
 * The kernel handles a batch within the send and, as no acknowledgement is asked for, answers only
 * with errors. So whatever is queued afterwards is the whole answer.
 */
static int read_errors(struct batch *batch, int fd)
{
    int first = 0;
    for (;;) {
        struct {
            struct nlmsghdr header;
            struct nlmsgerr body;
        } answer;
        ssize_t size = recv(fd, &answer, sizeof(answer), MSG_DONTWAIT);
        if (size < 0 && errno == EAGAIN)
            return first;
        if (size < 0 && errno != ENOBUFS)
            return -errno;
        if (size < 0 && !first)
            first = -ENOBUFS;
        if (size == sizeof(answer) && answer.header.nlmsg_type == NLMSG_ERROR &&
            (!first || first == -ENOBUFS)) {
            first = answer.body.error;
            if (NFNL_SUBSYS_ID(answer.body.msg.nlmsg_type) == NFNL_SUBSYS_NFTABLES)
                batch->refused = NFNL_MSG_TYPE(answer.body.msg.nlmsg_type);
        }
    }
}

static int send_batch(struct batch *batch, struct mnl_socket *socket)
{
    int fd = mnl_socket_get_fd(socket);
    ssize_t sent = mnl_socket_sendto(socket, batch->bytes, batch->size);
    if (sent < 0 && errno == EMSGSIZE) {
        /* A transaction is one datagram. Forcing the limit is refused in a user namespace. */
        int size = (int)batch->size;
        if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &size, sizeof(size)) < 0 &&
            setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof(size)) < 0)
            return -errno;
        sent = mnl_socket_sendto(socket, batch->bytes, batch->size);
    }
    return sent < 0 ? -errno : read_errors(batch, fd);
}

/* The kernel rolls back a batch that lacks its end. */
int batch_dry_run(struct batch *batch, struct mnl_socket *socket)
{
    end_message(batch);
    if (!batch->error)
        batch->error = send_batch(batch, socket);
    free(batch->bytes);
    batch->bytes = NULL;
    return batch->error;
}

int batch_commit(struct batch *batch, struct mnl_socket *socket)
{
    end_message(batch);
    nftnl_batch_end(batch->room, batch->sequence++);
    return batch_dry_run(batch, socket);
}

void batch_add_table(struct batch *batch, bool owned)
{
    batch_begin_message(batch, NFT_MSG_NEWTABLE, 0);
    /* Without the attribute, adding a table that exists succeeds whatever its flags are. */
    if (owned)
        batch_put_number(batch, NFTA_TABLE_FLAGS, NFT_TABLE_F_OWNER);
}

void batch_delete_table(struct batch *batch)
{
    batch_begin_message(batch, NFT_MSG_DELTABLE, 0);
}

void batch_discard_table(struct batch *batch)
{
    batch_add_table(batch, false);
    batch_delete_table(batch);
}

void batch_add_plain_chain(struct batch *batch, const char *name)
{
    batch_begin_message(batch, NFT_MSG_NEWCHAIN, NLM_F_CREATE);
    mnl_attr_put_strz(batch->message, NFTA_CHAIN_NAME, name);
}

/* A deletion that names no rule deletes them all. */
void batch_empty_chain(struct batch *batch, const char *name)
{
    batch_begin_message(batch, NFT_MSG_DELRULE, 0);
    mnl_attr_put_strz(batch->message, NFTA_RULE_CHAIN, name);
}

void batch_delete_chain(struct batch *batch, const char *name)
{
    batch_begin_message(batch, NFT_MSG_DELCHAIN, 0);
    mnl_attr_put_strz(batch->message, NFTA_CHAIN_NAME, name);
}

void batch_add_chain(struct batch *batch, const char *name, const char *type, unsigned hook,
                     int priority)
{
    batch_add_plain_chain(batch, name);
    mnl_attr_put_strz(batch->message, NFTA_CHAIN_TYPE, type);
    batch_nest(batch, 0, NFTA_CHAIN_HOOK);
    batch_put_number(batch, NFTA_HOOK_HOOKNUM, hook);
    batch_put_number(batch, NFTA_HOOK_PRIORITY, priority);
}

/* Each part of a joined type fills whole registers. */
static uint32_t size_of(uint32_t type)
{
    static const uint8_t sizes[] = {
        [TYPE_IPV4] = 4, [TYPE_IPV6] = 16,  [TYPE_MAC] = 6,
        [TYPE_PORT] = 2, [TYPE_NUMBER] = 4, [TYPE_IFNAME] = IF_NAMESIZE};
    if (type >> TYPE_BITS == 0)
        return sizes[type];
    uint32_t size = 0;
    for (; type; type >>= TYPE_BITS)
        size += MAX(sizes[type % (1 << TYPE_BITS)], NFT_REG32_SIZE);
    return size;
}

/* nft(8) has no name for the type, and loads the map back only if both its sides have a `typeof`.
 */
static void describe_number_map(struct batch *batch)
{
    enum { EXPRESSION_VERDICT = 1, EXPRESSION_NUMGEN = 23 };
    enum { NUMGEN_TYPE, NUMGEN_MODULUS, NUMGEN_OFFSET };
    struct nftnl_udata_buf *data = nftnl_udata_buf_alloc(NFT_USERDATA_MAXLEN);
    if (!data) {
        batch->error = -ENOMEM;
        return;
    }
    nftnl_udata_put_u32(data, NFTNL_UDATA_SET_KEYBYTEORDER, BYTE_ORDER_HOST);
    struct nftnl_udata *key = nftnl_udata_nest_start(data, NFTNL_UDATA_SET_KEY_TYPEOF);
    nftnl_udata_put_u32(data, NFTNL_UDATA_SET_TYPEOF_EXPR, EXPRESSION_NUMGEN);
    struct nftnl_udata *numgen = nftnl_udata_nest_start(data, NFTNL_UDATA_SET_TYPEOF_DATA);
    nftnl_udata_put_u32(data, NUMGEN_TYPE, NFT_NG_INCREMENTAL);
    nftnl_udata_put_u32(data, NUMGEN_MODULUS, 1);
    nftnl_udata_put_u32(data, NUMGEN_OFFSET, 0);
    nftnl_udata_nest_end(data, numgen);
    nftnl_udata_nest_end(data, key);

    struct nftnl_udata *value = nftnl_udata_nest_start(data, NFTNL_UDATA_SET_DATA_TYPEOF);
    nftnl_udata_put_u32(data, NFTNL_UDATA_SET_TYPEOF_EXPR, EXPRESSION_VERDICT);
    nftnl_udata_nest_end(data, nftnl_udata_nest_start(data, NFTNL_UDATA_SET_TYPEOF_DATA));
    nftnl_udata_nest_end(data, value);
    mnl_attr_put(batch->message, NFTA_SET_USERDATA, nftnl_udata_buf_len(data),
                 nftnl_udata_buf_data(data));
    nftnl_udata_buf_free(data);
}

void batch_add_set(struct batch *batch, const char *name, uint32_t key_type, uint32_t value_type,
                   uint32_t flags)
{
    batch_begin_message(batch, NFT_MSG_NEWSET, NLM_F_CREATE);
    mnl_attr_put_strz(batch->message, NFTA_SET_NAME, name);
    batch_put_number(batch, NFTA_SET_ID, batch->sequence);
    batch_put_number(batch, NFTA_SET_FLAGS, flags | (value_type ? NFT_SET_MAP : 0));
    batch_put_number(batch, NFTA_SET_KEY_TYPE, key_type);
    batch_put_number(batch, NFTA_SET_KEY_LEN, size_of(key_type));
    if (value_type == TYPE_VERDICT) {
        batch_put_number(batch, NFTA_SET_DATA_TYPE, NFT_DATA_VERDICT);
    } else if (value_type) {
        batch_put_number(batch, NFTA_SET_DATA_TYPE, value_type);
        batch_put_number(batch, NFTA_SET_DATA_LEN, size_of(value_type));
    }
    /* nft(8) needs the byte order to print the keys. */
    uint32_t order = key_type == TYPE_IFNAME ? BYTE_ORDER_HOST : BYTE_ORDER_NETWORK;
    if (key_type == TYPE_NUMBER)
        describe_number_map(batch);
    else
        batch_put_user_data(batch, NFTA_SET_USERDATA, NFTNL_UDATA_SET_KEYBYTEORDER, &order,
                            sizeof(order));
}

void batch_limit_set(struct batch *batch, uint32_t size)
{
    batch_nest(batch, 0, NFTA_SET_DESC);
    batch_put_number(batch, NFTA_SET_DESC_SIZE, size);
}

void batch_add_dynamic_set(struct batch *batch, const char *name, uint32_t key_type, uint32_t size)
{
    batch_add_set(batch, name, key_type, TYPE_NONE, NFT_SET_EVAL | NFT_SET_TIMEOUT);
    batch_limit_set(batch, size);
}

void batch_delete_set(struct batch *batch, const char *name)
{
    batch_begin_message(batch, NFT_MSG_DELSET, 0);
    mnl_attr_put_strz(batch->message, NFTA_SET_NAME, name);
}

/* A deletion that names no element deletes them all. */
void batch_empty_set(struct batch *batch, const char *set)
{
    batch_begin_message(batch, NFT_MSG_DELSETELEM, 0);
    mnl_attr_put_strz(batch->message, NFTA_SET_ELEM_LIST_SET, set);
}

/* Elements gather in one message for as long as they are for the same set and purpose. */
static void put_element(struct batch *batch, const char *set, uint16_t type,
                        const struct set_element *element)
{
    if (batch->set != set || NFNL_MSG_TYPE(batch->message->nlmsg_type) != type ||
        batch->element_count == ELEMENTS_PER_MESSAGE) {
        batch_begin_message(batch, type, 0);
        mnl_attr_put_strz(batch->message, NFTA_SET_ELEM_LIST_SET, set);
        batch_nest(batch, 0, NFTA_SET_ELEM_LIST_ELEMENTS);
        batch->set = set;
        batch->element_count = 0;
    }
    batch->element_count++;
    batch_nest(batch, 1, NFTA_LIST_ELEM);
    batch_put_data(batch, NFTA_SET_ELEM_KEY, element->key, element->key_size);
    if (element->value)
        batch_put_data(batch, NFTA_SET_ELEM_DATA, element->value, element->value_size);
    if (element->timeout)
        mnl_attr_put_u64(batch->message, NFTA_SET_ELEM_TIMEOUT, htobe64(element->timeout));
    if (element->chain)
        batch_put_verdict(batch, 2, NFTA_SET_ELEM_DATA, NFT_GOTO, element->chain);
}

void batch_add_element(struct batch *batch, const char *set, const struct set_element *element)
{
    put_element(batch, set, NFT_MSG_NEWSETELEM, element);
}

void batch_delete_element(struct batch *batch, const char *set, const struct set_element *element)
{
    put_element(batch, set, NFT_MSG_DELSETELEM, element);
}
