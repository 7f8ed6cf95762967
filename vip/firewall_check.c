#include "vip/firewall_check.h"

#include "base/events.h"
#include "base/text.h"
#include "nft/filter/filter.h"

#include <stdlib.h>

enum { CHECK_INTERVAL = SECONDS(10), MAX_CHECKED_VIPS = 16 };

#define WARNING_KEY "vip/firewall"

/* From the ranges for benchmarks, which no firewall is likely to name. */
static const struct ip STRANGER4 = {AF_INET, {198, 18, 0, 1}};
static const struct ip STRANGER6 = {AF_INET6, {0x20, 0x01, 0, 0x02, [15] = 1}};

/* The job's own memory. */
struct firewall_reading {
    struct firewall_check *check;
    struct test_packet packets[MAX_CHECKED_VIPS];
    size_t count;
    int result; /* 1 if one of them gets in only when it is translated */
};

static void read_firewall(void *context)
{
    struct firewall_reading *reading = context;
    for (size_t i = 0; i < reading->count && reading->result == 0; i++) {
        struct filter_block block;
        struct test_packet untranslated = reading->packets[i];
        untranslated.translated = (struct endpoint){0};
        reading->result = filter_find_block(&block, &untranslated);
        if (reading->result > 0) {
            int blocked = filter_find_block(&block, &reading->packets[i]);
            reading->result = blocked < 0 ? blocked : !blocked;
        }
    }
}

static void set_verdict(struct firewall_check *check, bool opens)
{
    check->parts->redirect_opens_firewall = opens;
    if (opens)
        warning_advise(WARNING_KEY, NEVER,
                       "connections cannot be handed over: translated to this node's address, they "
                       "would pass a firewall that keeps some clients from the VIP; filter those "
                       "in a prerouting chain, or on the network");
    else
        warning_clear(WARNING_KEY);
}

/* Rules that cannot be read leave the last verdict. */
static void on_read(void *context)
{
    struct firewall_reading *reading = context;
    struct firewall_check *check = reading->check;
    check->job = NULL;
    if (reading->result >= 0)
        set_verdict(check, reading->result > 0);
    async_send(check->parts->wakeup);
    free(reading);
}

static void add_packets(struct firewall_reading *reading, const struct vip_instance *instance)
{
    const struct address_report *report = &instance->report;
    uint16_t port = instance->config->vip_port;
    for (size_t i = 0;
         i < instance->settings->virtual_ip_count && reading->count < MAX_CHECKED_VIPS; i++) {
        const struct ip *vip = &instance->settings->virtual_ips[i].ip;
        struct test_packet *packet = &reading->packets[reading->count++];
        *packet = (struct test_packet){
            .family = vip->family,
            .protocol = IPPROTO_TCP,
            .source.ip = vip->family == AF_INET ? STRANGER4 : STRANGER6,
            .destination = {*vip, port},
            .translated = {report->vips[i].target, port},
        };
        /* In a VRF some hooks see the interface and others the VRF. */
        if (report->has_link && !report->vrf) {
            packet->ifindex = report->vip_link.ifindex;
            text_copy(packet->interface, sizeof(packet->interface), report->vip_link.name);
        }
    }
}

msec_t firewall_check_run(struct firewall_check *check, msec_t now)
{
    const struct vip_config *config = check->parts->config;
    if (!config->redirect.optional || !nft_redirects(check->parts->nft)) {
        if (check->due)
            firewall_check_stop(check);
        return NEVER;
    }
    if (check->job || now < check->due)
        return check->job ? NEVER : check->due;

    check->due = now + CHECK_INTERVAL;
    struct firewall_reading *reading = calloc(1, sizeof(*reading));
    if (!reading)
        return check->due;
    reading->check = check;
    for (size_t i = 0; i < config->instances.count; i++)
        add_packets(reading, &config->items[i]);
    if (job_start(&check->job, check->loop, read_firewall, on_read, free, reading) < 0)
        free(reading);
    return check->due;
}

void firewall_check_stop(struct firewall_check *check)
{
    job_abandon(check->job);
    check->job = NULL;
    check->due = 0;
    set_verdict(check, false);
}
