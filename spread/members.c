#include "spread/members.h"

size_t members_find(const struct members *members, const struct ip *via)
{
    size_t index = 0;
    while (index < members->count && !ip_equal(&members->items[index].via, via))
        index++;
    return index;
}

void members_list(struct members *members, const struct ip *via, bool spreads)
{
    size_t index = members_find(members, via);
    if (index == MAX_MEMBER_HOSTS)
        return;
    if (index == members->count)
        members->items[members->count++] = (struct member){*via, ++members->last_id};
    members->items[index].listed = true;
    members->items[index].spreads = spreads;
}

void members_sweep(struct members *members, msec_t now)
{
    size_t kept = 0;
    for (size_t i = 0; i < members->count; i++) {
        struct member member = members->items[i];
        if (!member.listed && now >= member.kept_until)
            continue;
        member.listed = false;
        members->items[kept++] = member;
    }
    members->count = kept;
}

void members_release(struct members *members, const struct ip *via, msec_t until)
{
    size_t index = members_find(members, via);
    if (index == members->count)
        return;
    members->items[index].kept_until = until;
    if (until == 0)
        members->items[index].id = ++members->last_id;
}
