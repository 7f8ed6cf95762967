/*
 * Routers drop each other's packets if they differ in VRID, version, interval, password or key. So
 * around a change a node has two forms: the one in force, and an alternate. It takes both, and
 * answers each peer in the peer's own.
 *
 *   STABLE    no alternate
 *   STAGED    the alternate is the new form. The daemon puts it in force once agreement_check finds
 *             that every living peer has it too
 *   SWITCHED  the alternate is the old form, until every known peer has switched. One that is
 *             absent is given ABSENCE_TIMEOUT to return with the old
 *
 * Heartbeats carry digests of what the sender's files ask for. The first release and keepalived
 * send none, and are judged by the form of their packets.
 *
 * Invariant: a node switches only when all living peers take the new form, and goes on taking the
 * old. So they need not switch at one instant, and no message has to be acknowledged.
 */
#include "vrrp/agreement.h"

#include "base/events.h"
#include "base/json.h"
#include "base/text.h"
#include "vrrp/validate.h"

#include <inttypes.h>
#include <openssl/crypto.h>

enum {
    DISCOVERY_TIME = 2 * IDLE_PERIOD + 500, /* for a router that starts to meet its peers */
    ABSENCE_TIMEOUT = MINUTES(60),
    WARNING_DELAY = SECONDS(3),
};

/* Digests */

static uint64_t digest(const struct auth_key *key, const char *text)
{
    uint8_t tag[HMAC_TAG_SIZE] = {0};

    hmac_compute(tag, key, (const uint8_t *)text, strlen(text));
    return read_number(&(struct reader){tag, sizeof tag}, 8);
}

static uint64_t digest_settings(const struct agreed_settings *agreed, uint16_t peer_port)
{
    struct auth_key password = {.size = sizeof agreed->password};

    memcpy(password.bytes, agreed->password, sizeof agreed->password);
    return digest(&password,
                  TEXT("cplb settings %u %u %" PRId64 " %d %u", agreed->vrid, agreed->version,
                       agreed->advert_interval, agreed->omit_password, peer_port));
}

static uint64_t digest_signing(const struct auth_settings *auth)
{
    const struct auth_key *key = auth_signing_key(auth);

    return key ? digest(key, TEXT("cplb signing %u %d", key->id, auth->mode == AUTH_ENFORCE)) : 0;
}

static struct agreement_info describe_node(const struct vrrp_settings *settings)
{
    const struct staged_settings *staged = &settings->staged;
    const struct auth_settings *wanted = staged->present ? &staged->auth : &settings->auth;
    const struct auth_key *key = auth_signing_key(&settings->auth);
    struct agreement_info info = {
        .present = true,
        .staged = staged->present,
        .signing_digest = digest_signing(wanted),
        .auth_mode = settings->auth.mode,
        .signing_key = key ? key->id : 0,
        .key_count = wanted->key_count,
    };

    for (size_t i = 0; i < wanted->key_count; i++)
        info.keys[i] = (struct key_info){wanted->keys[i].id, digest(&wanted->keys[i], "cplb key")};
    return info;
}

static const struct key_info *find_key(const struct agreement_info *info, uint8_t id)
{
    for (size_t i = 0; i < info->key_count; i++)
        if (info->keys[i].id == id)
            return &info->keys[i];
    return NULL;
}

/* The id of a key that both have with other bytes, or 0. */
static uint8_t differing_key(const struct agreement_info *ours, const struct agreement_info *theirs)
{
    for (size_t i = 0; i < ours->key_count; i++) {
        const struct key_info *key = find_key(theirs, ours->keys[i].id);

        if (key && key->digest != ours->keys[i].digest)
            return key->id;
    }
    return 0;
}

bool agreement_keys_equal(const struct agreement_info *ours, const struct agreement_info *theirs)
{
    for (size_t i = 0; i < ours->key_count; i++)
        if (!find_key(theirs, ours->keys[i].id))
            return false;
    return ours->key_count == theirs->key_count && !differing_key(ours, theirs);
}

/* The two forms */

static void set_alternate(struct vrrp_instance *instance, const struct agreed_settings *alternate)
{
    struct peer_table *table = &instance->router.peers;

    instance->alternate = *alternate;
    instance->absent_peer = (struct ip){0};
    table->alternate.id = alternate->vrid;
    memcpy(table->alternate.password, alternate->password, sizeof alternate->password);
    for_each_peer (peer, table)
        peer->fits_current = peer->fits_alternate = false;
}

static void become_stable(struct vrrp *vrrp)
{
    vrrp->agreement.state = AGREEMENT_STABLE;
    OPENSSL_cleanse(&vrrp->channel.alternate_auth, sizeof vrrp->channel.alternate_auth);
    for_each_instance (instance, vrrp)
        set_alternate(instance, &(struct agreed_settings){0});
}

static bool is_switch(const struct vrrp *vrrp, const struct vrrp_settings *settings)
{
    bool signs_anew = digest_signing(&settings->auth) != digest_signing(&vrrp->channel.auth);

    for (size_t i = 0; i < vrrp->instance_count; i++) {
        struct agreed_settings old = settings_get_agreed(&vrrp->instances[i]->router.settings);
        struct agreed_settings new = settings_get_agreed(&settings->instances[i]);

        /* A new instance has no settings yet. */
        if (old.vrid && (signs_anew || !agreed_settings_equal(&old, &new)))
            return true;
    }
    return false;
}

/* After a switch the operator takes the old key out of the files, and means it. */
static bool retires_key(const struct vrrp *vrrp, const struct vrrp_settings *settings)
{
    const struct auth_key *old = auth_signing_key(&vrrp->channel.alternate_auth);

    return old && auth_find_key(&vrrp->channel.auth, old->id) &&
           !auth_find_key(&settings->auth, old->id);
}

void agreement_configure(struct vrrp *vrrp, const struct vrrp_settings *settings, msec_t now)
{
    const struct staged_settings *staged = &settings->staged;

    if (staged->present) {
        vrrp->agreement.state = AGREEMENT_STAGED;
        vrrp->channel.alternate_auth = staged->auth;
        for (size_t i = 0; i < vrrp->instance_count; i++)
            set_alternate(vrrp->instances[i], &settings->instances[i].staged);
    } else if (is_switch(vrrp, settings)) {
        vrrp->agreement.state = AGREEMENT_SWITCHED;
        vrrp->agreement.switched_at = now;
        vrrp->channel.alternate_auth = vrrp->channel.auth;
        for_each_instance (instance, vrrp) {
            struct agreed_settings old = settings_get_agreed(&instance->router.settings);

            set_alternate(instance, &old);
        }
    } else if (vrrp->agreement.state == AGREEMENT_STAGED || retires_key(vrrp, settings)) {
        become_stable(vrrp);
    }

    vrrp->channel.auth = settings->auth;
    vrrp->node.agreement = describe_node(settings);
    for (size_t i = 0; i < vrrp->instance_count; i++) {
        const struct instance_settings *instance = &settings->instances[i];
        struct agreed_settings wanted =
            instance->staged.vrid ? instance->staged : settings_get_agreed(instance);

        vrrp->instances[i]->settings_digest = digest_settings(
            &wanted, staged->present ? staged->peer_port : settings->failover.peer_port);
    }
}

static bool is_signed_as(const struct advert *advert, const struct packet *packet,
                         const struct auth_settings *auth)
{
    const struct auth_key *key = auth_signing_key(auth);

    return key ? advert->has_trailer && packet->bytes[advert->size + 1] == key->id
               : !advert->has_trailer;
}

/* `fits` is set if the advert is also what a router with just these settings would send. */
static bool is_valid_as(const struct advert *advert, const struct packet *packet,
                        const struct instance_settings *settings, const struct auth_settings *auth,
                        struct sequences *sequences, bool *fits)
{
    bool valid =
        advert->vrid == settings->vrid &&
        advert_validate(advert, packet, settings, auth, sequences, clock_wall()) == DROP_NONE;

    *fits = valid && advert->interval == settings->advert_interval &&
            is_signed_as(advert, packet, auth);
    return valid;
}

bool agreement_takes_advert(struct vrrp_instance *instance, const struct advert *advert,
                            const struct packet *packet, msec_t now)
{
    const struct peer_channel *channel = &instance->vrrp->channel;
    struct router *router = &instance->router;

    if (!instance->alternate.vrid || router->fsm.role == ROLE_FAULT ||
        (advert->vrid != router->settings.vrid && advert->vrid != instance->alternate.vrid) ||
        !peer_link_receives(&router->peers.link, &packet->packet_info))
        return false;

    /* A signature's number is used up once, though it may be good in both forms. */
    struct sequences before = instance->sequences;
    struct instance_settings settings = router->settings;
    bool fits_current, fits_alternate;

    settings_set_agreed(&settings, &instance->alternate);
    bool valid = is_valid_as(advert, packet, &router->settings, &channel->auth,
                             &instance->sequences, &fits_current);
    valid |= is_valid_as(advert, packet, &settings, &channel->alternate_auth,
                         valid ? &before : &instance->sequences, &fits_alternate);

    struct peer *peer =
        valid ? peer_table_add(&router->peers, &packet->packet_info.source, now) : NULL;
    if (peer && peer->state != SESSION_UP) {
        peer->fits_current = fits_current;
        peer->fits_alternate = fits_alternate;
    }
    return valid;
}

static bool has_digests(const struct peer *peer)
{
    return peer->state == SESSION_UP && peer->info.agreement.present;
}

static bool wants_the_same(const struct vrrp_instance *instance, const struct peer *peer)
{
    const struct agreement_info *theirs = &peer->info.agreement;

    return has_digests(peer) && theirs->settings_digest == instance->settings_digest &&
           theirs->signing_digest == instance->vrrp->node.agreement.signing_digest;
}

/* Two nodes that have both switched must not keep each other in the old form. */
bool agreement_needs_alternate(const struct vrrp_instance *instance, const struct peer *peer)
{
    return peer->fits_alternate && !peer->fits_current &&
           !(instance->vrrp->agreement.state == AGREEMENT_SWITCHED &&
             wants_the_same(instance, peer));
}

/* Who has what */

static bool advertises(const struct peer *peer, msec_t now)
{
    return peer->advert_priority != PRIORITY_RESIGN && peer_advertises(peer, now);
}

static bool is_living(const struct peer *peer, msec_t now)
{
    return peer->state == SESSION_UP || advertises(peer, now) || peer_is_blocked(peer, now);
}

/* A keepalived holder may advertise seldom, and this router may only just have started. */
static bool hears_holder(const struct router *router, msec_t now)
{
    const struct peer *holder = peer_table_find(&router->peers, &router->holder);

    return router_is_master(router) || (holder && is_living(holder, now));
}

static bool is_discovering(const struct vrrp_instance *instance, msec_t now)
{
    return now - MAX(instance->router.running_since, instance->vrrp->agreement.started_at) <
           DISCOVERY_TIME;
}

/* For a peer without digests. Its heartbeats show no version or interval, but its spec's do. */
static bool shows_form(const struct peer *peer, bool fits_it, bool fits_other,
                       const char *spec_digest)
{
    return fits_it && (!fits_other || peer->state != SESSION_UP ||
                       strcmp(peer->info.spec_digest, spec_digest) == 0);
}

static int refuse_for(const struct vrrp_instance *instance, const struct peer *peer, msec_t now,
                      struct error *error)
{
    const struct address_text who = ip_format(&peer->address);
    uint8_t key = differing_key(&instance->vrrp->node.agreement, &peer->info.agreement);

    if (peer->state != SESSION_UP && !advertises(peer, now))
        return error_set(error, -EAGAIN, "%s runs cplb, but is not on the peer channel", who.text);
    if (peer->state != SESSION_UP)
        return error_set(error, -EAGAIN,
                         "%s is not on the peer channel, and advertises the old; change it last",
                         who.text);
    if (!has_digests(peer))
        return error_set(error, -EAGAIN,
                         "%s runs a release that cannot wait; upgrade it, or reload it last",
                         who.text);
    if (key)
        return error_set(error, -EAGAIN, "key %u has other bytes on %s", key, who.text);
    return error_set(error, -EAGAIN, "%s %s", who.text,
                     peer->info.agreement.staged ? "was reloaded with other settings"
                                                 : "has not been reloaded with it");
}

int agreement_check(const struct vrrp_instance *instance, const struct instance_settings *wanted,
                    const struct vrrp_settings *all, msec_t now, struct error *error)
{
    const struct vrrp *vrrp = instance->vrrp;
    struct agreed_settings old = settings_get_agreed(&instance->router.settings);
    struct agreed_settings new = settings_get_agreed(wanted);
    uint64_t settings = digest_settings(&new, all->failover.peer_port);
    uint64_t signing = digest_signing(&all->auth);
    bool settings_change = settings != digest_settings(&old, vrrp->channel.port);
    bool signing_changes = signing != digest_signing(&vrrp->channel.auth);
    bool is_staged = vrrp->agreement.state == AGREEMENT_STAGED &&
                     settings == instance->settings_digest &&
                     signing == vrrp->node.agreement.signing_digest;

    if (!settings_change && !signing_changes)
        return 0;
    if (instance->router.fsm.role == ROLE_FAULT)
        return error_set(error, -EAGAIN, "vrid %u is in fault, and hears no peer", old.vrid);
    for_each_peer (peer, &instance->router.peers) {
        const struct agreement_info *theirs = &peer->info.agreement;
        bool follows = has_digests(peer)
                           ? (!settings_change || theirs->settings_digest == settings) &&
                                 (!signing_changes || theirs->signing_digest == signing)
                           : is_staged && shows_form(peer, peer->fits_alternate, peer->fits_current,
                                                     all->spec_digest);

        if (is_living(peer, now) && !follows)
            return refuse_for(instance, peer, now, error);
    }
    if (is_discovering(instance, now))
        return error_set(error, -EINPROGRESS, "this node is still looking for its peers");
    return hears_holder(&instance->router, now)
               ? 0
               : error_set(error, -EAGAIN, "no holder of vrid %u is heard yet", old.vrid);
}

/* There is room for two forms. A change back to the old one needs no third. */
int agreement_check_room(const struct vrrp_instance *instance,
                         const struct instance_settings *wanted, const struct vrrp_settings *all,
                         msec_t now, struct error *error)
{
    const struct vrrp *vrrp = instance->vrrp;
    const struct agreed_settings new = settings_get_agreed(wanted);

    if (vrrp->agreement.state != AGREEMENT_SWITCHED ||
        (agreed_settings_equal(&new, &instance->alternate) &&
         digest_signing(&all->auth) == digest_signing(&vrrp->channel.alternate_auth)))
        return 0;
    for_each_peer (peer, &instance->router.peers)
        if (is_living(peer, now) && agreement_needs_alternate(instance, peer))
            return error_set(error, -EBUSY,
                             "%s has not made the last change; make that there first",
                             IP_TEXT(&peer->address));
    return 0;
}

static bool has_switched(const struct vrrp_instance *instance, const struct peer *peer)
{
    if (has_digests(peer))
        return peer->fits_current && (!peer->fits_alternate || !peer->info.agreement.staged);
    return shows_form(peer, peer->fits_current, peer->fits_alternate,
                      instance->vrrp->node.spec_digest);
}

static bool needs_old_form(struct vrrp_instance *instance, msec_t now)
{
    msec_t elapsed = now - instance->vrrp->agreement.switched_at;
    const struct peer *returned = peer_table_find(&instance->router.peers, &instance->absent_peer);
    bool needed = elapsed < DISCOVERY_TIME || is_discovering(instance, now);

    if (returned && is_living(returned, now))
        instance->absent_peer = (struct ip){0};
    for_each_peer (peer, &instance->router.peers) {
        if (has_switched(instance, peer))
            continue;
        if (!is_living(peer, now) || (!peer->fits_alternate && !peer->fits_current)) {
            if (peer->listed || peer->remembered || peer_last_seen(peer) != LONG_AGO)
                instance->absent_peer = peer->address;
        } else if (peer->fits_alternate) {
            needed = true;
            if (elapsed >= WARNING_DELAY && !peer->fits_current)
                warning_raise_for(TEXT(WARNING_PREFIX "old/%s", IP_TEXT(&peer->address)),
                                  WARNING_DELAY,
                                  "%s still has the password, key or VRRP settings that this node "
                                  "had before, so those are still accepted; reload it with the new",
                                  IP_TEXT(&peer->address));
        }
    }
    bool may_return = ip_is_set(&instance->absent_peer) || instance->router.fsm.role == ROLE_FAULT;
    return needed || (may_return && elapsed < ABSENCE_TIMEOUT);
}

static void warn_of_keys(const struct vrrp_instance *instance)
{
    for_each_peer (peer, &instance->router.peers) {
        uint8_t key = differing_key(&instance->vrrp->node.agreement, &peer->info.agreement);

        if (key && has_digests(peer))
            warning_raise_for(TEXT(WARNING_PREFIX "key/%s", IP_TEXT(&peer->address)), WARNING_DELAY,
                              "signing key %u has other bytes on %s than here; copy one file to "
                              "every node, and reload",
                              key, IP_TEXT(&peer->address));
    }
}

void agreement_run(struct vrrp *vrrp, msec_t now)
{
    bool needed = vrrp->agreement.state != AGREEMENT_SWITCHED;

    for_each_instance (instance, vrrp) {
        warn_of_keys(instance);
        if (vrrp->agreement.state == AGREEMENT_SWITCHED && instance->alternate.vrid)
            needed |= needs_old_form(instance, now);
    }
    if (!needed)
        become_stable(vrrp);
}

/* Upgrade. What is staged comes with the spec. */

json_t *agreement_save(const struct vrrp_instance *instance)
{
    const struct vrrp *vrrp = instance->vrrp;

    if (vrrp->agreement.state != AGREEMENT_SWITCHED || !instance->alternate.vrid)
        return json_null();
    return json_pack("{so so sI ss}", "agreed", agreed_settings_to_json(&instance->alternate),
                     "auth", auth_settings_to_json(&vrrp->channel.alternate_auth), "switchedAt",
                     (json_int_t)vrrp->agreement.switched_at, "absentPeer",
                     IP_TEXT(&instance->absent_peer));
}

void agreement_restore(struct vrrp_instance *instance, const json_t *saved)
{
    struct vrrp *vrrp = instance->vrrp;
    struct agreed_settings old;

    if (agreed_settings_from_json(&old, json_object_get(saved, "agreed")) < 0 ||
        auth_settings_from_json(&vrrp->channel.alternate_auth, json_object_get(saved, "auth")) < 0)
        return;
    vrrp->agreement.state = AGREEMENT_SWITCHED;
    vrrp->agreement.switched_at = json_number_at(saved, "switchedAt");
    set_alternate(instance, &old);
    ip_parse(&instance->absent_peer, json_text_at(saved, "absentPeer")); /* it may be unset */
}
