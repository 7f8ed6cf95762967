#include "peers/message.h"

#include "base/packet_fields.h"

/* Keeps a tag from passing for that of an advert, which is made with the same keys. */
static const char tag_label[] = "cplb peer";

enum { TAGGED_MAX_SIZE = sizeof tag_label + 2 * 16 + MESSAGE_MAX_SIZE };

static void write_duration(struct writer *writer, msec_t duration)
{
    write_number(writer, duration == NEVER ? UINT32_MAX : MIN(duration, UINT32_MAX - 1), 4);
}

static msec_t read_duration(struct reader *reader)
{
    msec_t duration = (msec_t)read_number(reader, 4);

    return duration == UINT32_MAX ? NEVER : duration;
}

static void write_agreement(struct writer *writer, const struct agreement_info *info)
{
    write_number(writer, info->staged, 1);
    write_number(writer, info->settings_digest, 8);
    write_number(writer, info->signing_digest, 8);
    write_number(writer, info->auth_mode, 1);
    write_number(writer, info->signing_key, 1);
    write_number(writer, info->key_count, 1);
    for (size_t i = 0; i < info->key_count; i++) {
        write_number(writer, info->keys[i].id, 1);
        write_number(writer, info->keys[i].digest, 4);
    }
}

/* It reads a copy: a heartbeat is whole without these fields. */
static struct agreement_info read_agreement(struct reader reader)
{
    struct agreement_info info = {.present = true};

    if (reader.left == 0)
        return (struct agreement_info){0};
    info.staged = read_number(&reader, 1) & 1;
    info.settings_digest = read_number(&reader, 8);
    info.signing_digest = read_number(&reader, 8);
    info.auth_mode = read_number(&reader, 1);
    info.signing_key = read_number(&reader, 1);
    for (size_t left = read_number(&reader, 1); left > 0; left--) {
        struct key_info key = {.id = read_number(&reader, 1)};

        key.digest = read_number(&reader, 4);
        if (info.key_count < MAX_AUTH_KEYS)
            info.keys[info.key_count++] = key;
    }
    return reader.failed ? (struct agreement_info){0} : info;
}

static void write_heartbeat(struct writer *writer, const struct heartbeat *heartbeat,
                            const struct node_info *info)
{
    write_number(writer, heartbeat->role, 1);
    write_number(writer, heartbeat->priority, 1);
    write_number(writer, heartbeat->stable_peers, 1);
    write_number(writer, heartbeat->flags, 2);
    write_number(writer, heartbeat->period, 2);
    write_duration(writer, heartbeat->hold_time);
    write_duration(writer, heartbeat->master_time);
    write_duration(writer, heartbeat->client_age);
    write_number(writer, info->advert_sequence, 8);
    write_ip(writer, &heartbeat->holder);
    write_ip(writer, &heartbeat->successor);
    write_ips(writer, info->virtual_ips, info->virtual_ip_count);
    write_ips(writer, info->addresses, info->address_count);
    write_text(writer, info->name);
    write_text(writer, info->version);
    write_text(writer, info->spec_digest);
    write_text(writer, info->cause);
    if (info->agreement.present)
        write_agreement(writer, &info->agreement);
}

/* Whatever follows the known fields belongs to a later release. */
static bool read_heartbeat(struct reader *reader, struct heartbeat *heartbeat,
                           struct node_info *info)
{
    uint64_t role = read_number(reader, 1);

    if (role > HEARTBEAT_MAX_ROLE)
        return false;
    heartbeat->role = role;
    heartbeat->priority = read_number(reader, 1);
    heartbeat->stable_peers = read_number(reader, 1);
    heartbeat->flags = read_number(reader, 2);
    heartbeat->period = (msec_t)read_number(reader, 2);
    heartbeat->hold_time = read_duration(reader);
    heartbeat->master_time = read_duration(reader);
    heartbeat->client_age = read_duration(reader);
    info->advert_sequence = read_number(reader, 8);
    heartbeat->holder = read_ip(reader);
    heartbeat->successor = read_ip(reader);
    info->virtual_ip_count = read_ips(reader, info->virtual_ips, MAX_VIRTUAL_IPS);
    info->address_count = read_ips(reader, info->addresses, PEER_MAX_HOST_ADDRESSES);
    read_text(reader, info->name, sizeof info->name);
    read_text(reader, info->version, sizeof info->version);
    read_text(reader, info->spec_digest, sizeof info->spec_digest);
    read_text(reader, info->cause, sizeof info->cause);
    info->agreement = read_agreement(*reader);
    return !reader->failed && heartbeat->period > 0 && heartbeat->priority > 0 &&
           heartbeat->master_time != NEVER;
}

void message_encode(struct writer *writer, const struct message *message,
                    const struct node_info *info, const struct auth_key *key)
{
    write_number(writer, MESSAGE_VERSION, 1);
    write_number(writer, message->type, 1);
    write_number(writer, message->group, 1);
    write_number(writer, key != NULL, 1);
    write_number(writer, key ? key->id : 0, 1);
    write_number(writer, 0, 3);
    write_number(writer, message->session, 8);
    write_number(writer, message->sequence, 8);
    write_number(writer, message->challenge, 8);
    write_number(writer, message->echo, 8);
    if (message->type == MESSAGE_HEARTBEAT)
        write_heartbeat(writer, &message->heartbeat, info);
    else
        write_bytes(writer, message->payload, message->payload_size);
}

enum drop message_decode(struct message *message, struct node_info *info,
                         const struct packet *packet)
{
    if (packet->size < MESSAGE_HEADER_SIZE + HMAC_TAG_SIZE || packet->size > MESSAGE_MAX_SIZE)
        return DROP_LENGTH;

    struct reader reader = {packet->bytes, packet->size - HMAC_TAG_SIZE};
    if (read_number(&reader, 1) != MESSAGE_VERSION)
        return DROP_VERSION;
    uint64_t type = read_number(&reader, 1);
    if (type < MESSAGE_HEARTBEAT || type >= MESSAGE_TYPES)
        return DROP_TYPE;

    *message = (struct message){.type = type};
    message->group = read_number(&reader, 1);
    message->keyed = read_number(&reader, 1) != 0;
    message->key_id = read_number(&reader, 1);
    read_number(&reader, 3);
    message->session = read_number(&reader, 8);
    message->sequence = read_number(&reader, 8);
    message->challenge = read_number(&reader, 8);
    message->echo = read_number(&reader, 8);
    if (message->session == 0)
        return DROP_MALFORMED;
    if (type == MESSAGE_HEARTBEAT)
        return read_heartbeat(&reader, &message->heartbeat, info) ? DROP_NONE : DROP_MALFORMED;
    message->payload = reader.next;
    message->payload_size = reader.left;
    return DROP_NONE;
}

static int compute_tag(uint8_t tag[HMAC_TAG_SIZE], const struct packet_info *packet_info,
                       const uint8_t *bytes, size_t size, const struct peer_group *group,
                       const struct auth_key *key)
{
    uint8_t buffer[TAGGED_MAX_SIZE];
    struct writer text = {buffer, 0, sizeof buffer};
    struct auth_key password = {.size = sizeof group->password};

    memcpy(password.bytes, group->password, sizeof group->password);
    write_bytes(&text, tag_label, sizeof tag_label);
    write_bytes(&text, packet_info->source.bytes, sizeof packet_info->source.bytes);
    write_bytes(&text, packet_info->destination.bytes, sizeof packet_info->destination.bytes);
    write_bytes(&text, bytes, size);
    return hmac_compute(tag, key ? key : &password, text.bytes, text.size);
}

int message_append_tag(struct writer *writer, const struct packet_info *packet_info,
                       const struct peer_group *group, const struct auth_key *key)
{
    uint8_t tag[HMAC_TAG_SIZE];

    int result = compute_tag(tag, packet_info, writer->bytes, writer->size, group, key);
    if (result == 0)
        write_bytes(writer, tag, HMAC_TAG_SIZE);
    return result;
}

static bool shares_vip(const struct peer_group *group, const struct node_info *info)
{
    for (size_t i = 0; i < info->virtual_ip_count; i++)
        if (ip_among(&info->virtual_ips[i], group->virtual_ips, group->virtual_ip_count))
            return true;
    return false;
}

enum drop message_validate(const struct message *message, const struct node_info *info,
                           const struct packet *packet, const struct peer_group *group,
                           const struct peer_link *link, const struct auth_settings *auth)
{
    const struct packet_info *packet_info = &packet->packet_info;

    if (!ip_among(&packet_info->source, group->listed, group->listed_count)) {
        if (packet_info->ttl != LINK_TTL)
            return DROP_TTL;
        if (!peer_link_carried(link, packet_info))
            return DROP_STRANGER;
    }
    if (message->type == MESSAGE_HEARTBEAT && !shares_vip(group, info))
        return DROP_FOREIGN;

    const struct auth_key *key = message->keyed ? auth_find_key(auth, message->key_id) : NULL;
    if (message->keyed && !key)
        return DROP_KEY;
    if (!key && auth->mode == AUTH_ENFORCE)
        return DROP_UNSIGNED;

    uint8_t tag[HMAC_TAG_SIZE];
    size_t size = packet->size - HMAC_TAG_SIZE;
    if (compute_tag(tag, packet_info, packet->bytes, size, group, key) < 0 ||
        !hmac_equal(tag, packet->bytes + size))
        return key ? DROP_SIGNATURE : DROP_PASSWORD;
    return DROP_NONE;
}
