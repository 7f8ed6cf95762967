#include "cmd/doctor/filter/rule.h"

#include <linux/netfilter/nf_conntrack_common.h>
#include <linux/netfilter/xt_conntrack.h>
#include <linux/netfilter/xt_multiport.h>
#include <linux/netfilter/xt_tcpudp.h>
#include <netinet/tcp.h>
#include <string.h>

static enum match judge_range(const uint16_t range[2], bool inverted, uint16_t port)
{
    bool all = range[0] == 0 && range[1] == UINT16_MAX;
    /* An unknown port is a client's ephemeral one. */
    if (!port && !all && range[1] >= IPPORT_RESERVED)
        return MATCH_MAYBE;
    bool within = all || (port && port >= range[0] && port <= range[1]);
    return within != inverted ? MATCH_YES : MATCH_NO;
}

/* TCP's flags for inverted ports are the same as UDP's. */
static enum match judge_ports(const uint16_t sources[2], const uint16_t destinations[2],
                              uint8_t inversions, const struct view *view)
{
    enum match source =
        judge_range(sources, inversions & XT_UDP_INV_SRCPT, view->packet->source.port);
    enum match destination =
        judge_range(destinations, inversions & XT_UDP_INV_DSTPT, view->destination.port);
    return MIN(source, destination);
}

static enum match judge_udp(const struct xt_udp *info, const struct view *view)
{
    return judge_ports(info->spts, info->dpts, info->invflags, view);
}

static enum match judge_tcp(const struct xt_tcp *info, const struct view *view)
{
    bool flags_fit = (TH_SYN & info->flg_mask) == info->flg_cmp;
    if (flags_fit == !!(info->invflags & XT_TCP_INV_FLAGS))
        return MATCH_NO;
    enum match ports = judge_ports(info->spts, info->dpts, info->invflags, view);
    return MIN(ports, info->option ? MATCH_MAYBE : MATCH_YES);
}

static enum match judge_multiport(const struct xt_multiport_v1 *info, const struct view *view)
{
    if (info->flags != XT_MULTIPORT_DESTINATION)
        return MATCH_MAYBE;
    uint16_t port = view->destination.port;
    bool listed = false;
    for (size_t i = 0; i < MIN(info->count, XT_MULTI_PORTS); i++) {
        uint16_t least = info->ports[i];
        i += info->pflags[i] && i + 1 < XT_MULTI_PORTS;
        listed |= port >= least && port <= info->ports[i];
    }
    return listed != !!info->invert ? MATCH_YES : MATCH_NO;
}

static enum match judge_conntrack(const struct xt_conntrack_mtinfo2 *info, const struct view *view)
{
    if (!view->tracked || !(info->match_flags & XT_CONNTRACK_STATE))
        return MATCH_MAYBE;
    unsigned state =
        XT_CONNTRACK_STATE_BIT(IP_CT_NEW) | (view->translated ? XT_CONNTRACK_STATE_DNAT : 0);
    if (!!(info->state_mask & state) == !!(info->invert_flags & XT_CONNTRACK_STATE))
        return MATCH_NO;
    return info->match_flags & ~(XT_CONNTRACK_STATE | XT_CONNTRACK_STATE_ALIAS) ? MATCH_MAYBE
                                                                                : MATCH_YES;
}

enum match xtables_judge(const char *name, unsigned revision, const void *info, size_t size,
                         const struct view *view)
{
    if (strcmp(name, "comment") == 0)
        return MATCH_YES;
    if (strcmp(name, "tcp") == 0 && size >= sizeof(struct xt_tcp))
        return judge_tcp(info, view);
    if (strcmp(name, "udp") == 0 && size >= sizeof(struct xt_udp))
        return judge_udp(info, view);
    if (strcmp(name, "multiport") == 0 && revision == 1 && size >= sizeof(struct xt_multiport_v1))
        return judge_multiport(info, view);
    /* Revision 3 only adds fields at the end. */
    if (strcmp(name, "conntrack") == 0 && (revision == 2 || revision == 3) &&
        size >= sizeof(struct xt_conntrack_mtinfo2))
        return judge_conntrack(info, view);
    return MATCH_MAYBE;
}
