#include "nft/tables.h"

#include "base/json.h"
#include "nft/socket.h"

#include <linux/netfilter.h>

enum { FORWARDS_PER_TRANSACTION = 1024 }; /* fits the default socket buffer */
enum { UNSURE_FOR = SECONDS(1) };         /* for the peers to report their newest flows */

const uint8_t TABLE_FAMILIES[TABLE_COUNT] = {NFPROTO_INET, NFPROTO_IPV4, NFPROTO_IPV6};

static int address_family(uint8_t family)
{
    return family == NFPROTO_IPV4 ? AF_INET : AF_INET6;
}

bool table_is_wanted(const struct nft_table *table, const struct nft_plan *plan)
{
    return plan->settings.port_count > 0 &&
           (table->family == NFPROTO_INET || table->forwards.wanted_count > 0 ||
            ruleset_needs_handover(plan, address_family(table->family)));
}

bool table_is_current(const struct nft_table *table, const struct nft_plan *plan)
{
    if (!table_is_wanted(table, plan))
        return table->state == ABSENT;
    return table->state == PRESENT && !table->stale && list_is_empty(&table->forwards.changed);
}

static void build_handover(struct nft_table *table, const struct nft_plan *plan,
                           struct batch *batch, bool anew)
{
    if (anew)
        ruleset_add_handover(batch, plan, address_family(table->family));
    forwards_take_changes(&table->forwards, batch, FORWARDS_PER_TRANSACTION);
    bool loading = plan->loading || table->forwards.missing_count > 0;
    if (anew || table->stale || loading != table->loading)
        ruleset_fill_handover(batch, plan, address_family(table->family),
                              loading ? NEVER : table->unsure_until - clock_now());
    table->loading = loading;
}

/* Old and new chains overlap within the transaction, so open connections stay translated. */
void table_build(struct nft_table *table, const struct nft_plan *plan, bool owned,
                 struct batch *batch)
{
    bool wanted = table_is_wanted(table, plan), anew = !wanted || table->state != PRESENT;
    batch_begin(batch, table->family);
    if (anew) {
        batch_discard_table(batch);
        forwards_forget_kernel(&table->forwards);
        if (table->steers || plan->settings.spread)
            table->unsure_until = clock_now() + UNSURE_FOR;
        table->steers = wanted && plan->settings.spread && table->family != NFPROTO_INET;
        table->steering_stale = table->steers;
        table->steering.count = 0;
    }
    if (wanted && anew)
        batch_add_table(batch, owned);

    if (wanted && table->family == NFPROTO_INET) {
        if (anew)
            ruleset_add_redirect(batch, plan);
        ruleset_fill_redirect(batch, plan, clock_now());
    } else if (wanted) {
        build_handover(table, plan, batch, anew);
    }
    table->state = wanted ? PRESENT : ABSENT;
    table->stale = false;
}

int table_steer(struct nft_table *table, const struct nft_steering *steering,
                struct mnl_socket *socket)
{
    table->steering_stale &= table->steers && table->state == PRESENT && steering;
    if (!table->steering_stale)
        return 0;

    struct steering_state next = table->steering;
    struct batch batch;
    batch_begin(&batch, table->family);
    steering_write(&batch, steering, address_family(table->family), &next);
    int result = batch_commit(&batch, socket);
    table->steering_stale = result < 0;
    table->steering_failures = result < 0 ? table->steering_failures + 1 : 0;
    if (result >= 0)
        table->steering = next;
    return result;
}

int table_dry_run(uint8_t family, struct mnl_socket *socket)
{
    struct batch batch;
    batch_begin(&batch, family);
    batch_discard_table(&batch);
    batch_add_table(&batch, false);
    if (family == NFPROTO_INET)
        ruleset_add_redirect(&batch, &(struct nft_plan){0});
    else
        ruleset_add_handover(&batch, &(struct nft_plan){0}, address_family(family));
    return batch_dry_run(&batch, socket);
}

int tables_delete(struct mnl_socket *socket, json_t **deleted)
{
    static const char *const families[TABLE_COUNT] = {"inet", "ip", "ip6"};
    int count = 0, failure = 0;
    for (int i = 0; i < TABLE_COUNT; i++) {
        struct batch batch;
        batch_begin(&batch, TABLE_FAMILIES[i]);
        batch_delete_table(&batch);
        int result = batch_commit(&batch, socket);
        count += result >= 0;
        if (result >= 0 && deleted)
            json_list_add(deleted, json_sprintf("the nftables table %s " TABLE_NAME, families[i]));
        if (result < 0 && !nft_is_missing(result))
            failure = result;
    }
    return failure ? failure : count;
}
