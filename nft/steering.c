#include "nft/steering.h"

#include "nft/rule.h"

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /* Ample for the member to report the flow, and for its forward to reach this kernel. */
    RECENT_FOR = SECONDS(10),
    MAX_RECENT = 1 << 18, /* for each member; past it, this node serves the connection */
    MAX_CLIENTS = 1 << 16,
};

static const char STEER[] = "steer", OPENING[] = "opening", EVERY_PEER[] = "every_peer",
                  UNKNOWN[] = "unknown", SEARCH[] = "search", TURNS[] = "turns",
                  STEERED[] = "steered", PEER_MACS[] = "peer_macs";

struct member_names {
    char chain[32], recent[32], clients[32];
};

static struct member_names names_of(uint32_t id)
{
    struct member_names names;
    snprintf(names.chain, sizeof(names.chain), "to_member_%u", id);
    snprintf(names.recent, sizeof(names.recent), "recent_%u", id);
    snprintf(names.clients, sizeof(names.clients), "clients_%u", id);
    return names;
}

struct nft_steering *steering_new(size_t room)
{
    struct nft_steering *steering =
        calloc(1, sizeof(*steering) + room * sizeof(struct nft_service));
    if (steering)
        steering->member_count = 1;
    return steering;
}

bool steering_equal(const struct nft_steering *a, const struct nft_steering *b)
{
    return a && b && a->service_count == b->service_count &&
           memcmp(a, b, sizeof(*a) + a->service_count * sizeof(*a->services)) == 0;
}

/* Never what a peer has passed on, so that nothing is steered twice, even between two holders. */
static void match_steerable(struct batch *batch)
{
    match_address(batch, DESTINATION, STEERED);
    match_hops_left(batch);
    match_other_sender(batch, PEER_MACS);
}

/* Ahead of conntrack, which has no use for what only passes through. */
void steering_add_frame(struct batch *batch, int family)
{
    batch_add_set(batch, STEERED, address_type(family), TYPE_NONE, 0);
    batch_limit_set(batch, MAX_INSTANCES * MAX_VIRTUAL_IPS);
    batch_add_set(batch, PEER_MACS, TYPE_MAC, TYPE_NONE, 0);
    batch_limit_set(batch, NFT_MAX_MEMBERS);
    batch_add_set(batch, TURNS, TYPE_NUMBER, TYPE_VERDICT, 0);
    batch_add_plain_chain(batch, STEER);
    batch_add_plain_chain(batch, OPENING);
    batch_add_plain_chain(batch, EVERY_PEER);
    batch_add_plain_chain(batch, UNKNOWN);
    batch_add_plain_chain(batch, SEARCH);
    batch_add_chain(batch, "steering", "filter", NF_INET_PRE_ROUTING, PRIORITY_BEFORE_TRACKING);

    rule_begin_any(batch, "steering", family, "for a VIP that this node holds");
    match_steerable(batch);
    do_call(batch, NFT_GOTO, STEER);
}

static void begin_unknown(struct batch *batch, const char *chain, int family, const char *comment)
{
    rule_begin(batch, chain, family, comment);
    match_port(batch, DESTINATION, SET_PORTS);
    match_opening(batch, false);
    match_unknown_stream(batch);
    match_arrival(batch, SET_PEER_INTERFACES);
}

void steering_add_search(struct batch *batch, const char *chain, int family, const char *vips)
{
    begin_unknown(batch, chain, family, "this node may have steered it");
    do_call(batch, NFT_JUMP, UNKNOWN);

    begin_unknown(batch, chain, family, "some peer may have answered its SYN");
    match_address(batch, DESTINATION, vips);
    match_steerable(batch);
    do_call(batch, NFT_JUMP, SEARCH);
}

/* Members */

static bool is_of_family(const struct nft_member *member, int family)
{
    return !ip_is_set(&member->via) || member->via.family == family;
}

static bool state_has(const struct steering_state *state, uint32_t id)
{
    for (size_t i = 0; i < state->count; i++)
        if (state->ids[i] == id)
            return true;
    return false;
}

static void replace_members(struct batch *batch, const struct nft_steering *steering, int family,
                            struct steering_state *state)
{
    struct steering_state next = {.count = 0};

    for (size_t i = 0; i < steering->member_count; i++) {
        const struct nft_member *member = &steering->members[i];
        const struct member_names names = names_of(member->id);
        if (!is_of_family(member, family))
            continue;
        next.ids[next.count++] = member->id;
        if (state_has(state, member->id))
            continue;
        batch_add_dynamic_set(batch, names.recent, flow_type(family), MAX_RECENT);
        batch_add_dynamic_set(batch, names.clients, address_type(family), MAX_CLIENTS);
        batch_add_plain_chain(batch, names.chain);
    }
    for (size_t i = 0; i < state->count; i++) {
        const struct member_names names = names_of(state->ids[i]);
        batch_empty_chain(batch, names.chain);
        if (state_has(&next, state->ids[i]))
            continue;
        batch_delete_chain(batch, names.chain);
        batch_delete_set(batch, names.recent);
        batch_delete_set(batch, names.clients);
    }
    *state = next;
}

static void do_pass_to(struct batch *batch, const struct nft_member *member)
{
    if (ip_is_set(&member->via))
        do_copy_to(batch, &member->via);
    do_verdict(batch, ip_is_set(&member->via) ? NF_DROP : NF_ACCEPT);
}

/* 0 if no service has affinity. */
static uint16_t affinity_port(const struct nft_steering *steering)
{
    for (size_t i = 0; i < steering->service_count; i++)
        if (steering->services[i].affinity)
            return steering->services[i].address.port;
    return 0;
}

static void add_peer_rules(struct batch *batch, int family, const struct nft_member *peer,
                           const char *recent)
{
    rule_begin_any(batch, EVERY_PEER, family, "it drops what is not its own");
    do_copy_to(batch, &peer->via);

    /* A new holder's search also reaches the old one, whose VIP may not be gone yet. */
    rule_begin(batch, UNKNOWN, family, "a peer's: no reset");
    match_key(batch, KEY_FLOW, recent);
    do_verdict(batch, NF_DROP);

    /* Any other might route it back, to be taken for the client's and copied again. */
    if (peer->spreads) {
        rule_begin_any(batch, SEARCH, family, "it drops what is not its own");
        do_copy_to(batch, &peer->via);
    }
}

static void add_member_rules(struct batch *batch, const struct nft_steering *steering, int family,
                             const struct nft_member *member)
{
    const struct member_names names = names_of(member->id);

    if (affinity_port(steering)) {
        rule_begin(batch, names.chain, family, "affinity");
        match_service(batch, &(struct endpoint){.port = affinity_port(steering)});
        do_remember(batch, KEY_CLIENT, names.clients, steering->affinity_ttl);
    }
    rule_begin(batch, names.chain, family, "a new connection");
    do_remember(batch, KEY_FLOW, names.recent, RECENT_FOR);
    do_pass_to(batch, member);

    rule_begin(batch, STEER, family, "where its SYN went");
    match_key(batch, KEY_FLOW, names.recent);
    do_pass_to(batch, member);

    if (ip_is_set(&member->via))
        add_peer_rules(batch, family, member, names.recent);
}

/* Services */

/* Sends it to the taker that remembers it. The others forget it, lest two claim it. */
static void add_return_rules(struct batch *batch, const struct nft_steering *steering,
                             const struct nft_service *service, enum set_key key)
{
    int family = service->address.ip.family;

    for (int takes = false; takes <= true; takes++) {
        for (size_t i = 0; i < steering->member_count; i++) {
            const struct member_names names = names_of(steering->members[i].id);
            const char *set = key == KEY_FLOW ? names.recent : names.clients;
            if (!is_of_family(&steering->members[i], family) ||
                (int)(service->takers >> i & 1) != takes)
                continue;
            rule_begin(batch, OPENING, family, takes ? "as before" : "it takes no more");
            match_service(batch, &service->address);
            if (takes) {
                match_key(batch, key, set);
                do_call(batch, NFT_GOTO, names.chain);
            } else {
                do_forget(batch, key, set);
            }
        }
    }
}

static void add_service(struct batch *batch, const struct nft_steering *steering,
                        const struct nft_service *service, uint32_t first_turn)
{
    add_return_rules(batch, steering, service, KEY_FLOW);
    if (service->affinity)
        add_return_rules(batch, steering, service, KEY_CLIENT);

    for (uint32_t i = 0; i < service->turn_count; i++) {
        const struct member_names names = names_of(steering->members[service->turns[i]].id);
        batch_add_element(batch, TURNS,
                          &(struct set_element){&(uint32_t){first_turn + i}, sizeof(uint32_t),
                                                .chain = names.chain});
    }
    batch_add_element(
        batch, STEERED,
        &(struct set_element){service->address.ip.bytes, ip_size(&service->address.ip)});
    rule_begin(batch, OPENING, service->address.ip.family, "to the member whose turn it is");
    match_service(batch, &service->address);
    do_take_turn(batch, TURNS, first_turn, service->turn_count, service->affinity);
}

void steering_write(struct batch *batch, const struct nft_steering *steering, int family,
                    struct steering_state *state)
{
    batch_empty_chain(batch, STEER);
    batch_empty_chain(batch, OPENING);
    batch_empty_chain(batch, EVERY_PEER);
    batch_empty_chain(batch, UNKNOWN);
    batch_empty_chain(batch, SEARCH);
    batch_empty_set(batch, TURNS);
    batch_empty_set(batch, STEERED);
    batch_empty_set(batch, PEER_MACS);
    replace_members(batch, steering, family, state);
    for (size_t i = 0; i < steering->peer_count; i++)
        batch_add_element(batch, PEER_MACS,
                          &(struct set_element){&steering->peers[i], sizeof(struct mac)});

    rule_begin(batch, STEER, family, "a new connection");
    match_opening(batch, true);
    match_arrival(batch, SET_PEER_INTERFACES);
    do_call(batch, NFT_GOTO, OPENING);
    for (size_t i = 0; i < steering->member_count; i++)
        if (is_of_family(&steering->members[i], family))
            add_member_rules(batch, steering, family, &steering->members[i]);
    rule_begin(batch, STEER, family, "to the peer that serves it");
    match_opening(batch, false);
    match_arrival(batch, SET_PEER_INTERFACES);
    do_copy_by_flow(batch, MAP_FLOWS, AS_IT_CAME);
    do_verdict(batch, NF_DROP);
    rule_begin_too_big(batch, STEER, family, "the path MTU of whichever peer replied");
    match_arrival(batch, SET_PEER_INTERFACES);
    do_call(batch, NFT_GOTO, EVERY_PEER);

    rule_begin(batch, OPENING, family, "a check, or a client that a peer would take for one");
    match_check_port(batch, SOURCE);
    do_verdict(batch, NF_ACCEPT);
    uint32_t first_turn = 0;
    for (size_t i = 0; i < steering->service_count; i++) {
        const struct nft_service *service = &steering->services[i];
        if (service->address.ip.family == family)
            add_service(batch, steering, service, first_turn);
        first_turn += service->turn_count;
    }
}
