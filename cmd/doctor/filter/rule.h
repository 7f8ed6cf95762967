/* One rule against one packet. */
#pragma once

#include "cmd/doctor/filter/filter.h"
#include "cmd/doctor/filter/query.h"

#include <libnftnl/expr.h>

/* In this order, so that the lesser of two is their conjunction. */
enum match { MATCH_NO, MATCH_MAYBE, MATCH_YES };

enum fate { MAY_ACCEPT = 1, MAY_DROP = 2, MAY_RETURN = 4 };
enum { MAX_CHAIN_VISITS = 5000 };

/* A packet as a chain sees it, which depends on where the chain is hooked. */
struct view {
    const struct test_packet *packet;
    struct endpoint destination;
    bool tracked, translated;
};

/* Whether the rule gives a verdict, and which. */
enum match rule_judge(struct verdict *verdict, struct nftnl_rule *rule, const struct table *table,
                      const struct view *view);

/* One of iptables' matches, which iptables-nft too hands to the kernel in this form. */
enum match xtables_judge(const char *name, unsigned revision, const void *info, size_t size,
                         const struct view *view);

/* As filter_find_block, for iptables-legacy's filter table. */
int legacy_find_block(struct block *block, const struct test_packet *packet);
