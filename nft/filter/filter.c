/* Follows a packet through the chains, gathering every verdict that it may get. */
#include "nft/filter/filter.h"

#include "base/text.h"
#include "nft/batch.h"
#include "nft/filter/evaluate.h"
#include "nft/filter/legacy.h"
#include "nft/socket.h"

#include <errno.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <string.h>

enum { PRIORITY_TRACKING = -200, PRIORITY_TRANSLATION = -101 };

struct chain_walk {
    struct filter_table table;
    struct packet_view view;
    struct filter_block *block;
    unsigned visits;
    int result; /* a negative errno, or 1 once a chain is found to block the packet */
};

/* One chain's part of a walk. */
struct chain_pass {
    struct chain_walk *walk;
    const char *chain;
    unsigned verdicts;
};

static unsigned walk_chain(struct chain_walk *walk, const char *chain);

static void set_origin(struct filter_block *block, const char *chain, uint64_t handle)
{
    text_copy(block->chain, sizeof block->chain, chain);
    block->handle = handle;
}

/* Gives -1 where no packet gets past the rule, which ends the loop over them. */
static int follow_rule(struct nftnl_rule *rule, void *context)
{
    struct chain_pass *pass = context;
    struct chain_walk *walk = pass->walk;
    struct filter_verdict verdict;
    enum match match = evaluate_rule(&verdict, rule, &walk->table, &walk->view);
    if (match == MATCH_NO)
        return 0;

    bool goes_on = match == MATCH_MAYBE;
    if (verdict.code == NFT_JUMP || verdict.code == NFT_GOTO) {
        unsigned verdicts = walk_chain(walk, verdict.chain);
        if (verdict.code == NFT_JUMP) {
            goes_on |= (verdicts & MAY_RETURN) != 0;
            verdicts &= ~MAY_RETURN;
        }
        pass->verdicts |= verdicts;
    } else if (verdict.code == NF_DROP) {
        pass->verdicts |= MAY_DROP;
        if (match == MATCH_YES)
            set_origin(walk->block, pass->chain, nftnl_rule_get_u64(rule, NFTNL_RULE_HANDLE));
    } else {
        pass->verdicts |= verdict.code == NFT_RETURN ? MAY_RETURN : MAY_ACCEPT;
    }
    return goes_on && !(pass->verdicts & MAY_ACCEPT) ? 0 : -1;
}

static unsigned walk_chain(struct chain_walk *walk, const char *chain)
{
    if (walk->result || ++walk->visits > MAX_CHAIN_VISITS)
        return MAY_ACCEPT;
    struct nftnl_rule_list *rules;
    struct chain_pass pass = {walk, chain};
    walk->result = query_rules(&rules, &walk->table, chain);
    if (walk->result || nftnl_rule_list_foreach(rules, follow_rule, &pass) == 0)
        pass.verdicts |= MAY_RETURN;
    if (rules)
        nftnl_rule_list_free(rules);
    return pass.verdicts;
}

static bool is_traversed(const struct nftnl_chain *chain, const struct test_packet *packet)
{
    uint32_t family = nftnl_chain_get_u32(chain, NFTNL_CHAIN_FAMILY);
    uint32_t hook = nftnl_chain_get_u32(chain, NFTNL_CHAIN_HOOKNUM);
    if (family != NFPROTO_INET &&
        family != (packet->family == AF_INET ? NFPROTO_IPV4 : NFPROTO_IPV6))
        return false;
    if (is_own_table(nftnl_chain_get_str(chain, NFTNL_CHAIN_TABLE)))
        return false;
    return packet->outgoing ? hook == NF_INET_LOCAL_OUT || hook == NF_INET_POST_ROUTING
                            : hook == NF_INET_PRE_ROUTING || hook == NF_INET_LOCAL_IN;
}

static struct packet_view view_at(const struct nftnl_chain *chain, const struct test_packet *packet)
{
    uint32_t hook = nftnl_chain_get_u32(chain, NFTNL_CHAIN_HOOKNUM);
    int priority = nftnl_chain_get_s32(chain, NFTNL_CHAIN_PRIO);
    bool second_hook = hook == NF_INET_LOCAL_IN || hook == NF_INET_POST_ROUTING;
    bool translated = packet->translated.port && (second_hook || priority > PRIORITY_TRANSLATION);
    return (struct packet_view){packet, translated ? packet->translated : packet->destination,
                                .tracked = second_hook || priority > PRIORITY_TRACKING, translated};
}

/* Is negative once the search is over, which ends the loop over the chains. */
static int try_base_chain(struct nftnl_chain *chain, void *context)
{
    struct chain_walk *walk = context;
    struct filter_block *block = walk->block;
    if (!is_traversed(chain, walk->view.packet))
        return 0;
    const char *name = nftnl_chain_get_str(chain, NFTNL_CHAIN_NAME);
    walk->table.family = nftnl_chain_get_u32(chain, NFTNL_CHAIN_FAMILY);
    walk->table.name = nftnl_chain_get_str(chain, NFTNL_CHAIN_TABLE);
    walk->view = view_at(chain, walk->view.packet);
    walk->visits = 0;
    unsigned verdicts = walk_chain(walk, name);
    if (verdicts & MAY_RETURN) {
        verdicts |=
            nftnl_chain_get_u32(chain, NFTNL_CHAIN_POLICY) == NF_DROP ? MAY_DROP : MAY_ACCEPT;
        set_origin(block, name, 0);
    }
    if (walk->result || verdicts & MAY_ACCEPT || query_dormant(&walk->table) != 0)
        return walk->result;

    block->family = walk->table.family == NFPROTO_INET   ? "inet"
                    : walk->table.family == NFPROTO_IPV4 ? "ip"
                                                         : "ip6";
    text_copy(block->table, sizeof block->table, walk->table.name);
    text_copy(block->base_chain, sizeof block->base_chain, name);
    block->port = walk->view.destination.port;
    walk->result = 1;
    return -1;
}

int filter_find_block(struct filter_block *block, const struct test_packet *packet)
{
    int legacy = legacy_find_block(block, packet);
    if (legacy > 0)
        return legacy;
    *block = (struct filter_block){0};

    struct chain_walk walk = {.view.packet = packet, .block = block};
    struct nftnl_chain_list *chains = NULL;
    walk.result = nft_socket_open(&walk.table.socket, -1);
    if (walk.result == 0)
        walk.result = query_base_chains(&chains, walk.table.socket);
    if (walk.result == 0)
        nftnl_chain_list_foreach(chains, try_base_chain, &walk);
    if (chains)
        nftnl_chain_list_free(chains);
    nft_socket_close(walk.table.socket);
    return walk.result ? walk.result : legacy;
}
