/* One rule against one packet. */
#pragma once

#include "cmd/doctor/filter/filter.h"
#include "cmd/doctor/filter/query.h"

#include <libnftnl/expr.h>

/* In this order, so that the lesser of two is their conjunction. */
enum match { MATCH_NO, MATCH_MAYBE, MATCH_YES };

/* A packet as a chain sees it, which depends on where the chain is hooked. */
struct view {
    const struct test_packet *packet;
    struct endpoint destination;
    bool tracked, translated;
};

/* Whether the rule gives a verdict, and which. */
enum match rule_judge(struct verdict *verdict, struct nftnl_rule *rule, const struct table *table,
                      const struct view *view);

/* A match that iptables-nft hands to the kernel in its old form. */
enum match xtables_judge(const struct nftnl_expr *match, const struct view *view);
