/*
 * The checks of section 7.1, in RFC 9568 and RFC 3768, that depend on this node's settings.
 *
 * A sender with no VIP in common belongs to another cluster. One in common is enough, where the
 * RFCs compare the whole list, so that a VIP can be added node by node.
 */
#include "vrrp/validate.h"

#include "vrrp/authentication.h"

bool advert_shares_vip(const struct instance_settings *settings, const struct advert *advert)
{
    struct ip ip = {.family = settings->family};
    size_t size = ip_size(&ip);

    for (size_t i = 0; i < advert->address_count; i++) {
        memcpy(ip.bytes, advert->addresses + i * size, size);
        if (settings_have_vip(settings, &ip))
            return true;
    }
    return false;
}

enum drop advert_validate(const struct advert *advert, const struct packet *packet,
                          const struct instance_settings *settings,
                          const struct auth_settings *auth, struct sequences *sequences,
                          msec_t wall)
{
    const struct packet_info *packet_info = &packet->packet_info;
    bool multicast = ip_is_multicast(&packet_info->destination);

    /* The RFCs know only multicast. Unicast peers may be routed, and keepalived's IPv6 unicast has
     * the default hop limit. */
    if (multicast && packet_info->ttl != LINK_TTL)
        return DROP_TTL;
    if (!advert_shares_vip(settings, advert))
        return DROP_FOREIGN;
    if (multicast != (settings->unicast_peer_count == 0))
        return DROP_MODE;
    if (!multicast &&
        !ip_among(&packet_info->source, settings->unicast_peers, settings->unicast_peer_count))
        return DROP_STRANGER;
    if (advert->version != settings->version)
        return DROP_VERSION;
    if (!authentication_matches(advert, settings, auth))
        return DROP_PASSWORD;
    if (advert->version == 2 && advert->interval != settings->advert_interval)
        return DROP_INTERVAL;
    return signature_check(auth, sequences, advert, packet, wall);
}
