/* nftables' register machine, with a second bit beside each that says whether it is known. */
#include "cmd/doctor/filter/rule.h"

#include "base/text.h"

#include <errno.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <linux/ip.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/nf_tables.h>
#include <netinet/ip6.h>
#include <netinet/tcp.h>
#include <string.h>

/* Room for any load that begins in the last register. */
enum { SPACE = 5 * NFT_REG_SIZE + 256 };

struct bits {
    uint8_t value[SPACE], known[SPACE];
};

struct machine {
    const struct table *table;
    const struct view *view;
    struct bits registers;
    struct verdict *verdict;
};

static size_t register_offset(const struct nftnl_expr *expression, uint16_t attribute)
{
    uint32_t number = nftnl_expr_get_u32(expression, attribute);
    return number <= NFT_REG_4 ? number * NFT_REG_SIZE
                               : NFT_REG_SIZE + (number - NFT_REG32_00) * NFT_REG32_SIZE;
}

static void put(struct bits *bits, size_t offset, const void *value, size_t size)
{
    memcpy(bits->value + offset, value, size);
    memset(bits->known + offset, 0xff, size);
}

/* A load clears the rest of its last word. */
static void load(struct machine *machine, size_t offset, const void *value, size_t size)
{
    put(&machine->registers, offset + size / 4 * 4, &(uint32_t){0}, size % 4 ? 4 : 0);
    put(&machine->registers, offset, value, size);
}

static bool is_known(const struct machine *machine, size_t offset, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if (machine->registers.known[offset + i] != 0xff)
            return false;
    return true;
}

static void forget(struct machine *machine, size_t offset)
{
    memset(machine->registers.known + offset, 0, NFT_REG_SIZE);
}

static enum match match_if(bool condition)
{
    return condition ? MATCH_YES : MATCH_NO;
}

static void fill_network_header(struct bits *header, const struct view *view)
{
    const struct test_packet *packet = view->packet;
    bool v4 = packet->family == AF_INET;
    put(header, v4 ? offsetof(struct iphdr, protocol) : offsetof(struct ip6_hdr, ip6_nxt),
        &packet->protocol, 1);
    put(header, v4 ? offsetof(struct iphdr, saddr) : offsetof(struct ip6_hdr, ip6_src),
        packet->source.ip.bytes, ip_size(&packet->source.ip));
    put(header, v4 ? offsetof(struct iphdr, daddr) : offsetof(struct ip6_hdr, ip6_dst),
        view->destination.ip.bytes, ip_size(&view->destination.ip));
}

static void fill_transport_header(struct bits *header, const struct view *view)
{
    uint16_t ports[] = {htons(view->packet->source.port), htons(view->destination.port)};
    for (size_t i = 0; i < ARRAY_SIZE(ports); i++)
        put(header, i * sizeof ports[i], &ports[i], ports[i] ? sizeof ports[i] : 0);
    if (view->packet->protocol == IPPROTO_TCP)
        put(header, offsetof(struct tcphdr, th_flags), &(uint8_t){TH_SYN}, 1);
}

static enum match run_payload(struct machine *machine, const struct nftnl_expr *expression)
{
    if (!nftnl_expr_is_set(expression, NFTNL_EXPR_PAYLOAD_DREG))
        return MATCH_YES;
    struct bits header = {0};
    uint32_t base = nftnl_expr_get_u32(expression, NFTNL_EXPR_PAYLOAD_BASE);
    if (base == NFT_PAYLOAD_NETWORK_HEADER)
        fill_network_header(&header, machine->view);
    else if (base == NFT_PAYLOAD_TRANSPORT_HEADER)
        fill_transport_header(&header, machine->view);

    size_t to = register_offset(expression, NFTNL_EXPR_PAYLOAD_DREG);
    size_t size = nftnl_expr_get_u32(expression, NFTNL_EXPR_PAYLOAD_LEN);
    size_t from = MIN(nftnl_expr_get_u32(expression, NFTNL_EXPR_PAYLOAD_OFFSET), SPACE - size);
    load(machine, to, header.value + from, size);
    memcpy(machine->registers.known + to, header.known + from, size);
    return MATCH_YES;
}

static enum match run_meta(struct machine *machine, const struct nftnl_expr *expression)
{
    if (!nftnl_expr_is_set(expression, NFTNL_EXPR_META_DREG))
        return MATCH_YES;
    const struct test_packet *packet = machine->view->packet;
    size_t to = register_offset(expression, NFTNL_EXPR_META_DREG);
    uint32_t key = nftnl_expr_get_u32(expression, NFTNL_EXPR_META_KEY);
    bool v4 = packet->family == AF_INET, out = packet->outgoing;
    if (key == NFT_META_L4PROTO)
        load(machine, to, &packet->protocol, 1);
    else if (key == NFT_META_NFPROTO)
        load(machine, to, &(uint8_t){v4 ? NFPROTO_IPV4 : NFPROTO_IPV6}, 1);
    else if (key == NFT_META_PROTOCOL)
        load(machine, to, &(uint16_t){htons(v4 ? ETH_P_IP : ETH_P_IPV6)}, 2);
    else if (key == (out ? NFT_META_OIF : NFT_META_IIF))
        load(machine, to, &packet->ifindex, sizeof packet->ifindex);
    else if (key == (out ? NFT_META_OIFNAME : NFT_META_IIFNAME))
        load(machine, to, packet->interface, sizeof packet->interface);
    else if (key == NFT_META_PKTTYPE && !out)
        load(machine, to,
             &(uint8_t){ip_is_multicast(&packet->destination.ip) ? PACKET_MULTICAST : PACKET_HOST},
             1);
    else
        forget(machine, to);
    return MATCH_YES;
}

static enum match run_ct(struct machine *machine, const struct nftnl_expr *expression)
{
    if (!nftnl_expr_is_set(expression, NFTNL_EXPR_CT_DREG))
        return MATCH_YES;
    size_t to = register_offset(expression, NFTNL_EXPR_CT_DREG);
    uint32_t key = nftnl_expr_get_u32(expression, NFTNL_EXPR_CT_KEY);
    if (key == NFT_CT_STATE && machine->view->tracked)
        load(machine, to, &(uint32_t){NF_CT_STATE_BIT(IP_CT_NEW)}, 4);
    else if (key == NFT_CT_STATUS && machine->view->tracked)
        load(machine, to, &(uint32_t){machine->view->translated ? IPS_DST_NAT : 0}, 4);
    else
        forget(machine, to);
    return MATCH_YES;
}

static enum match run_bitwise(struct machine *machine, const struct nftnl_expr *expression)
{
    struct bits *registers = &machine->registers;
    size_t from = register_offset(expression, NFTNL_EXPR_BITWISE_SREG);
    size_t to = register_offset(expression, NFTNL_EXPR_BITWISE_DREG);
    uint32_t size;
    const uint8_t *mask = nftnl_expr_get(expression, NFTNL_EXPR_BITWISE_MASK, &size);
    const uint8_t *flip = nftnl_expr_get(expression, NFTNL_EXPR_BITWISE_XOR, &size);
    if (!mask || !flip)
        forget(machine, to);
    for (size_t i = 0; mask && flip && i < size; i++) {
        registers->value[to + i] = (registers->value[from + i] & mask[i]) ^ flip[i];
        registers->known[to + i] = registers->known[from + i] | (uint8_t)~mask[i];
    }
    return MATCH_YES;
}

static enum match run_cmp(struct machine *machine, const struct nftnl_expr *expression)
{
    size_t from = register_offset(expression, NFTNL_EXPR_CMP_SREG);
    uint32_t size;
    const void *data = nftnl_expr_get(expression, NFTNL_EXPR_CMP_DATA, &size);
    if (!is_known(machine, from, size))
        return MATCH_MAYBE;
    int order = memcmp(machine->registers.value + from, data, size);
    const bool holds[] = {
        [NFT_CMP_EQ] = order == 0,  [NFT_CMP_NEQ] = order != 0, [NFT_CMP_LT] = (order < 0),
        [NFT_CMP_LTE] = order <= 0, [NFT_CMP_GT] = (order > 0), [NFT_CMP_GTE] = order >= 0,
    };
    uint32_t operation = nftnl_expr_get_u32(expression, NFTNL_EXPR_CMP_OP);
    return operation < ARRAY_SIZE(holds) ? match_if(holds[operation]) : MATCH_MAYBE;
}

static enum match run_range(struct machine *machine, const struct nftnl_expr *expression)
{
    size_t from = register_offset(expression, NFTNL_EXPR_RANGE_SREG);
    uint32_t size;
    const void *least = nftnl_expr_get(expression, NFTNL_EXPR_RANGE_FROM_DATA, &size);
    const void *most = nftnl_expr_get(expression, NFTNL_EXPR_RANGE_TO_DATA, &size);
    if (!is_known(machine, from, size))
        return MATCH_MAYBE;
    const uint8_t *value = machine->registers.value + from;
    bool within = memcmp(value, least, size) >= 0 && memcmp(value, most, size) <= 0;
    return match_if(within ==
                    (nftnl_expr_get_u32(expression, NFTNL_EXPR_RANGE_OP) == NFT_RANGE_EQ));
}

static enum match run_lookup(struct machine *machine, const struct nftnl_expr *expression)
{
    const char *set = nftnl_expr_get_str(expression, NFTNL_EXPR_LOOKUP_SET);
    size_t from = register_offset(expression, NFTNL_EXPR_LOOKUP_SREG);
    int result = query_key_size(machine->table, set);
    if (result > 0 && is_known(machine, from, result))
        result = query_element(machine->table, set, machine->registers.value + from, result,
                               machine->verdict);
    else
        result = -ENODATA;

    bool found = result == 0, decided = found || result == -ENOENT;
    if (nftnl_expr_is_set(expression, NFTNL_EXPR_LOOKUP_DREG)) {
        size_t to = register_offset(expression, NFTNL_EXPR_LOOKUP_DREG);
        forget(machine, to);
        if (to == NFT_REG_VERDICT && !decided)
            machine->verdict->code = NF_ACCEPT;
    }
    bool inverted = nftnl_expr_get_u32(expression, NFTNL_EXPR_LOOKUP_FLAGS) & NFT_LOOKUP_F_INV;
    return decided ? match_if(found != inverted) : MATCH_MAYBE;
}

static enum match run_immediate(struct machine *machine, const struct nftnl_expr *expression)
{
    struct verdict *verdict = machine->verdict;
    if (!nftnl_expr_is_set(expression, NFTNL_EXPR_IMM_VERDICT)) {
        forget(machine, register_offset(expression, NFTNL_EXPR_IMM_DREG));
        return MATCH_YES;
    }
    verdict->code = (int)nftnl_expr_get_u32(expression, NFTNL_EXPR_IMM_VERDICT);
    if (nftnl_expr_is_set(expression, NFTNL_EXPR_IMM_CHAIN))
        text_copy(verdict->chain, sizeof verdict->chain,
                  nftnl_expr_get_str(expression, NFTNL_EXPR_IMM_CHAIN));
    return MATCH_YES;
}

static enum match run_match(struct machine *machine, const struct nftnl_expr *expression)
{
    uint32_t size = 0;
    const void *info = nftnl_expr_get(expression, NFTNL_EXPR_MT_INFO, &size);
    return xtables_judge(nftnl_expr_get_str(expression, NFTNL_EXPR_MT_NAME),
                         nftnl_expr_get_u32(expression, NFTNL_EXPR_MT_REV), info, size,
                         machine->view);
}

/* Statements and iptables' targets. Those that are not named leave the packet's fate alone. */
static bool run_action(struct machine *machine, const char *name)
{
    if (strcasecmp(name, "reject") == 0)
        machine->verdict->code = NF_DROP;
    else if (strcmp(name, "queue") == 0 || strcmp(name, "NFQUEUE") == 0)
        machine->verdict->code = NF_ACCEPT;
    else
        return strcmp(name, "counter") == 0 || strcmp(name, "log") == 0;
    return true;
}

static enum match run_target(struct machine *machine, const struct nftnl_expr *expression)
{
    run_action(machine, nftnl_expr_get_str(expression, NFTNL_EXPR_TG_NAME));
    return MATCH_YES;
}

static enum match run(struct machine *machine, const struct nftnl_expr *expression)
{
    static const struct {
        const char *name;
        enum match (*run)(struct machine *machine, const struct nftnl_expr *expression);
    } kinds[] = {
        {"payload", run_payload}, {"meta", run_meta},
        {"ct", run_ct},           {"bitwise", run_bitwise},
        {"cmp", run_cmp},         {"range", run_range},
        {"lookup", run_lookup},   {"immediate", run_immediate},
        {"match", run_match},     {"target", run_target},
    };
    const char *name = nftnl_expr_get_str(expression, NFTNL_EXPR_NAME);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (strcmp(name, kinds[i].name) == 0)
            return kinds[i].run(machine, expression);
    if (run_action(machine, name))
        return MATCH_YES;
    memset(machine->registers.known, 0, sizeof machine->registers.known);
    return MATCH_MAYBE;
}

struct progress {
    struct machine machine;
    enum match match;
};

static int step(struct nftnl_expr *expression, void *context)
{
    struct progress *progress = context;
    enum match match = run(&progress->machine, expression);
    progress->match = MIN(progress->match, match);
    return match == MATCH_NO || progress->machine.verdict->code != NFT_CONTINUE ? -1 : 0;
}

enum match rule_judge(struct verdict *verdict, struct nftnl_rule *rule, const struct table *table,
                      const struct view *view)
{
    *verdict = (struct verdict){NFT_CONTINUE};
    struct progress progress = {{table, view, .verdict = verdict}, MATCH_YES};
    nftnl_expr_foreach(rule, step, &progress);
    return verdict->code == NFT_CONTINUE ? MATCH_NO : progress.match;
}
