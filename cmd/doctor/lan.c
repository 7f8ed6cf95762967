/*
 * Asks the LAN who has each VIP, and listens to who advertises it. The holder does both, so a host
 * that only answers is an address conflict, whether or not a daemon runs here.
 *
 * The holder may do the two from different MACs. A MAC is an advertiser's if it sends the adverts,
 * or answers for their source; failing that, if there is an advertiser left who has no other.
 */
#include "cmd/doctor/findings.h"

#include "base/datagram.h"
#include "base/neighbour.h"
#include "peers/link.h"
#include "vrrp/authentication.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/ip.h>
#include <net/ethernet.h>
#include <netinet/ip6.h>
#include <netpacket/packet.h>
#include <poll.h>

/* An advert as it arrives on the wire: with the sender's MAC, and before any firewall. */
struct captured_advert {
    struct packet_info packet_info;
    struct mac mac;
    struct advert advert; /* points into `frame` */
    uint8_t frame[2048];
};

/* One socket serves all interfaces. */
static int capture_open(int family)
{
    bool v4 = family == AF_INET;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_B | BPF_ABS,
                 v4 ? offsetof(struct iphdr, protocol) : offsetof(struct ip6_hdr, ip6_nxt)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, VRRP_PROTOCOL, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT16_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    const struct sock_fprog program = {ARRAY_SIZE(code), code};
    /* It gets its protocol last, so that nothing unfiltered is queued. */
    const struct sockaddr_ll address = {AF_PACKET, htons(v4 ? ETH_P_IP : ETH_P_IPV6)};
    int fd = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) < 0 ||
        bind(fd, (const struct sockaddr *)&address, sizeof address) < 0) {
        int failure = -errno;
        fd_close(&fd);
        return failure;
    }
    return fd;
}

/* The IP header gives the length, since Ethernet pads short frames. */
static bool read_ip_header(struct packet *packet, int family, const uint8_t *frame, size_t size)
{
    size_t start, end;
    struct packet_info *packet_info = &packet->packet_info;
    if (family == AF_INET) {
        struct iphdr header;
        memcpy(&header, frame, sizeof header);
        *packet_info =
            (struct packet_info){ip_from_bytes(family, &header.saddr),
                                 ip_from_bytes(family, &header.daddr), .ttl = header.ttl};
        start = header.ihl * sizeof(uint32_t);
        end = ntohs(header.tot_len);
    } else {
        struct ip6_hdr header;
        memcpy(&header, frame, sizeof header);
        *packet_info =
            (struct packet_info){ip_from_bytes(family, &header.ip6_src),
                                 ip_from_bytes(family, &header.ip6_dst), .ttl = header.ip6_hlim};
        start = sizeof header;
        end = start + ntohs(header.ip6_plen);
    }
    packet->bytes = frame + start;
    packet->size = end - start;
    return start <= end && end <= size;
}

/* 1 for an advert, 0 for any other packet, -EAGAIN when none is left. */
static int capture_receive(int fd, int family, struct captured_advert *captured)
{
    struct sockaddr_ll from = {0};
    *captured = (struct captured_advert){0};
    ssize_t size = recvfrom(fd, captured->frame, sizeof captured->frame, 0,
                            (struct sockaddr *)&from, &(socklen_t){sizeof from});
    if (size < 0)
        return -errno;

    struct packet packet;
    if (from.sll_pkttype == PACKET_OTHERHOST ||
        !read_ip_header(&packet, family, captured->frame, size))
        return 0;
    captured->packet_info = packet.packet_info;
    captured->packet_info.ifindex = from.sll_ifindex;
    memcpy(captured->mac.bytes, from.sll_addr, sizeof captured->mac.bytes);
    return advert_decode(&captured->advert, &packet) == DROP_NONE;
}

enum {
    PROBE_INTERVAL = 400,
    /* Another cluster most likely advertises once a second. */
    SHORTEST_WAIT = 1400,
    LONGEST_WAIT = 10000,
    MAX_HOSTS = 16,
    READS_PER_WAKEUP = 64,
};

/* A NIC of another host, which answers for or advertises an instance's VIPs. */
struct other_host {
    struct mac mac;
    struct ip answered_for; /* a VIP */
    struct ip advertised_from;
    msec_t appeared_at, answered_at;
    bool password_agrees; /* in any of the forms that it sends */
};

struct link_scan {
    const struct instance_link *link;
    int membership;
    bool held_at_first;
    struct other_host hosts[MAX_HOSTS];
    size_t host_count;
};

enum { ADVERTS, NEIGHBOURS, SOCKETS_PER_FAMILY };

struct lan_scan {
    struct doctor *doctor;
    msec_t recent;                                 /* when the last probe but one was sent */
    struct pollfd sockets[2 * SOCKETS_PER_FAMILY]; /* IPv4's, then IPv6's */
    size_t count;
    struct link_scan scans[MAX_INSTANCES];
};

static struct pollfd *sockets_of(struct lan_scan *lan, int family)
{
    return &lan->sockets[family == AF_INET ? 0 : SOCKETS_PER_FAMILY];
}

/* NULL for one of this host's own interfaces, and past the limit. */
static struct other_host *host_of(const struct doctor *doctor, struct link_scan *scan,
                                  const struct mac *mac)
{
    for (size_t i = 0; i < doctor->network->link_count; i++)
        if (memcmp(&doctor->network->links[i].mac, mac, sizeof *mac) == 0)
            return NULL;
    for (size_t i = 0; i < scan->host_count; i++)
        if (memcmp(&scan->hosts[i].mac, mac, sizeof *mac) == 0)
            return &scan->hosts[i];
    if (scan->host_count == MAX_HOSTS)
        return NULL;
    scan->hosts[scan->host_count] = (struct other_host){*mac, .appeared_at = clock_now()};
    return &scan->hosts[scan->host_count++];
}

/* The setting that keeps this node from accepting an advert for its own VIPs, or NULL. */
static const char *mismatched_setting(const struct instance_settings *instance,
                                      const struct captured_advert *captured, bool password_agrees)
{
    const struct advert *advert = &captured->advert;
    if (advert->vrid != instance->vrid)
        return "virtualRouterID";
    if (advert->version != instance->version)
        return "cplb.vrrp.version";
    if (ip_is_multicast(&captured->packet_info.destination) != (instance->unicast_peer_count == 0))
        return "unicastPeers";
    if (!password_agrees)
        return instance->omit_password || advert->auth_type == ADVERT_AUTH_NONE
                   ? "`cplb.vrrp.authPass: off`"
                   : "authPass";
    if (advert->version == 2 && advert->interval != instance->advert_interval)
        return "advertIntervalSeconds";
    return NULL;
}

/* The files then differ from what is in force, by design, and the daemon knows of any mismatch. */
static bool awaits_peers(const struct doctor *doctor)
{
    const json_t *waiting = json_object_get(doctor->status, "waiting");
    for (size_t i = 0; i < json_array_size(waiting); i++)
        if (strcmp(json_text_at(json_array_get(waiting, i), "for"), "peers") == 0)
            return true;
    return false;
}

static void note_advert(struct doctor *doctor, struct link_scan *scan,
                        const struct captured_advert *captured)
{
    const struct instance_settings *instance = scan->link->instance;
    const struct ip *sender = &captured->packet_info.source;
    struct ip address = {0};
    bool ours = false;
    for (size_t i = 0; i < captured->advert.address_count && !ours; i++) {
        address = ip_from_bytes(instance->family, captured->advert.addresses + i * ip_size(sender));
        ours = settings_have_vip(instance, &address);
    }
    if (!ours && captured->advert.vrid == instance->vrid)
        doctor_report(doctor, PROBLEM, "vrid",
                      TEXT("VRID %u is in use by another cluster: %s advertises it for %s",
                           instance->vrid, IP_TEXT(sender), IP_TEXT(&address)),
                      "set virtualRouterID to a number that is free on this network, on all nodes");

    struct other_host *host = ours ? host_of(doctor, scan, &captured->mac) : NULL;
    if (!host)
        return;
    host->advertised_from = *sender;
    host->password_agrees |=
        authentication_matches(&captured->advert, instance, &doctor->spec->auth);
    const char *setting = mismatched_setting(instance, captured, host->password_agrees);
    if (setting && !awaits_peers(doctor))
        doctor_report_as(
            doctor, PROBLEM, "peer",
            TEXT("%s advertises the VIP %s with other settings, so each side would hold it: "
                 "%s differs",
                 IP_TEXT(sender), IP_TEXT(&address), setting),
            (struct fault){
                FAULT_DROPPED, *sender,
                TEXT("make %s agree on all nodes; if that host is of another cluster, choose "
                     "another VIP",
                     setting)});
}

static bool is_advertiser(const struct link_scan *scan, const struct ip *address)
{
    for (size_t i = 0; i < scan->host_count; i++)
        if (ip_equal(&scan->hosts[i].advertised_from, address))
            return true;
    return false;
}

static void note_answer(const struct doctor *doctor, struct link_scan *scan,
                        const struct neighbour_event *event)
{
    bool for_vip = settings_have_vip(scan->link->instance, &event->address);
    struct other_host *host =
        for_vip || is_advertiser(scan, &event->address) ? host_of(doctor, scan, &event->mac) : NULL;
    if (host && for_vip) {
        host->answered_for = event->address;
        host->answered_at = clock_now();
    } else if (host) {
        host->advertised_from = event->address;
    }
}

static int receive(struct lan_scan *lan, int family, int kind)
{
    struct captured_advert captured;
    struct neighbour_event event;
    int fd = sockets_of(lan, family)[kind].fd;
    int result = kind == ADVERTS ? capture_receive(fd, family, &captured)
                                 : neighbour_receive(fd, family, &event);
    for (size_t i = 0; result > 0 && i < lan->count; i++) {
        struct link_scan *scan = &lan->scans[i];
        const struct instance_link *link = scan->link;
        if (link->instance->family != family)
            continue;
        if (kind == ADVERTS && peer_link_receives(&link->interface, &captured.packet_info))
            note_advert(lan->doctor, scan, &captured);
        else if (kind == NEIGHBOURS && event.ifindex == link->vip_link.ifindex)
            note_answer(lan->doctor, scan, &event);
    }
    return result;
}

static void listen_until(struct lan_scan *lan, msec_t deadline)
{
    for (msec_t left; (left = deadline - clock_now()) > 0;) {
        poll(lan->sockets, ARRAY_SIZE(lan->sockets), (int)left);
        for (size_t i = 0; i < ARRAY_SIZE(lan->sockets); i++) {
            int family = i < SOCKETS_PER_FAMILY ? AF_INET : AF_INET6;
            for (int reads = 0; lan->sockets[i].revents && reads < READS_PER_WAKEUP; reads++)
                if (receive(lan, family, (int)(i % SOCKETS_PER_FAMILY)) < 0)
                    break;
        }
    }
}

static void probe(struct lan_scan *lan, const struct link_scan *scan)
{
    const struct instance_link *link = scan->link;
    const struct instance_settings *instance = link->instance;
    const struct link *device = &link->vip_link;
    int fd = sockets_of(lan, instance->family)[NEIGHBOURS].fd;
    /* Unset, it makes the ARP probe of RFC 5227, and in IPv6 leaves the choice to the kernel. */
    struct ip source = {0};
    if (network_address(lan->doctor->network, device->ifindex, &link->interface.source))
        source = link->interface.source;

    for (size_t i = 0; i < instance->virtual_ip_count; i++)
        neighbour_probe(fd, device->ifindex, &device->mac, &source, &instance->virtual_ips[i].ip);
    for (const struct other_host *host = scan->hosts; host < scan->hosts + scan->host_count; host++)
        if (ip_is_set(&host->advertised_from))
            neighbour_probe(fd, device->ifindex, &device->mac, &source, &host->advertised_from);
}

/* One that no longer answers has passed the VIP on, perhaps to this host at the last moment. */
static bool answers(const struct other_host *host, msec_t recent)
{
    return ip_is_set(&host->answered_for) && host->answered_at >= recent;
}

static size_t count_strangers(const struct link_scan *scan, msec_t recent)
{
    size_t count = 0;
    for (size_t i = 0; i < scan->host_count; i++)
        count += answers(&scan->hosts[i], recent) && !ip_is_set(&scan->hosts[i].advertised_from);
    return count;
}

/* The advertisers of which no known MAC has answered for a VIP, the newest last. */
static size_t list_unmatched(const struct link_scan *scan, struct ip unmatched[MAX_HOSTS])
{
    const struct other_host *end = scan->hosts + scan->host_count;
    size_t count = 0;
    for (const struct other_host *host = scan->hosts; host < end; host++) {
        const struct ip *address = &host->advertised_from;
        bool skip = !ip_is_set(address) || ip_among(address, unmatched, count);
        for (const struct other_host *nic = scan->hosts; nic < end && !skip; nic++)
            skip = ip_equal(&nic->advertised_from, address) && ip_is_set(&nic->answered_for);
        if (!skip)
            unmatched[count++] = *address;
    }
    return count;
}

/*
 * A host that has answered gets as long to advertise as VRRP itself would give it. After any
 * newcomer, the probes go on until one from which it took the VIP has been seen to fall silent.
 */
static msec_t end_needed(const struct link_scan *scan)
{
    struct ip unmatched[MAX_HOSTS];
    bool explained = count_strangers(scan, 0) <= list_unmatched(scan, unmatched);
    msec_t end = 0;
    for (size_t i = 0; i < scan->host_count; i++) {
        const struct other_host *host = &scan->hosts[i];
        bool awaited = !explained && !ip_is_set(&host->advertised_from);
        end = MAX(end, host->appeared_at + SHORTEST_WAIT +
                           (awaited ? 3 * scan->link->instance->advert_interval : 0));
    }
    return end;
}

static void run_scan(struct lan_scan *lan)
{
    msec_t start = clock_now(), end = start + SHORTEST_WAIT;
    for (msec_t last = start; clock_now() < MIN(end, start + LONGEST_WAIT);) {
        lan->recent = last;
        last = clock_now();
        for (size_t i = 0; i < lan->count; i++)
            probe(lan, &lan->scans[i]);
        listen_until(lan, clock_now() + PROBE_INTERVAL);
        end = start + SHORTEST_WAIT;
        for (size_t i = 0; i < lan->count; i++)
            end = MAX(end, end_needed(&lan->scans[i]));
    }
}

static bool holds_here(const struct doctor *doctor, const struct instance_link *link)
{
    return network_address(doctor->network, link->vip_link.ifindex,
                           &link->instance->virtual_ips[0].ip);
}

/* `advertiser` is one that any of the strangers may be, or NULL. */
static void report_stranger(struct doctor *doctor, const struct link_scan *scan,
                            const struct other_host *host, const struct ip *advertiser)
{
    doctor_report_as(
        doctor, scan->link->instance->advert_interval < LONGEST_WAIT ? PROBLEM : WARNING, "address",
        TEXT("the VIP %s is answered by another host (%s), from which no adverts arrive%s",
             IP_TEXT(&host->answered_for), MAC_TEXT(&host->mac),
             advertiser ? TEXT(", unless that is a NIC of %s", IP_TEXT(advertiser)) : ""),
        (struct fault){
            FAULT_ADDRESS_IN_USE,
            .fix = "remove the address there, or choose another VIP; if it is a controller, let "
                   "protocol 112 pass from it and check its unicastPeers"});
}

static void evaluate(struct doctor *doctor, const struct link_scan *scan, msec_t recent)
{
    const struct ip *holder = scan->held_at_first && holds_here(doctor, scan->link)
                                  ? &scan->link->interface.source
                                  : NULL;
    struct ip unmatched[MAX_HOSTS];
    size_t left = list_unmatched(scan, unmatched);
    bool explained = count_strangers(scan, recent) <= left;

    for (const struct other_host *host = scan->hosts; host < scan->hosts + scan->host_count;
         host++) {
        if (!answers(host, recent))
            continue;
        const struct ip *advertiser = &host->advertised_from;
        if (!ip_is_set(advertiser) && explained && left > 0)
            advertiser = &unmatched[--left];

        if (!ip_is_set(advertiser))
            report_stranger(doctor, scan, host, left > 0 ? &unmatched[left - 1] : NULL);
        else if (!holder)
            holder = advertiser;
        else if (!ip_equal(holder, advertiser))
            doctor_report_as(
                doctor, PROBLEM, "address",
                TEXT("split brain: both %s and %s hold the VIP %s", IP_TEXT(holder),
                     IP_TEXT(advertiser), IP_TEXT(&host->answered_for)),
                (struct fault){FAULT_TWO_HOLDERS, .fix = "run the doctor on both: one of them does "
                                                         "not hear or accept the other's adverts"});
    }
}

static int start_link_scan(struct lan_scan *lan, const struct instance_link *link)
{
    int family = link->instance->family;
    struct pollfd *sockets = sockets_of(lan, family);
    if (sockets[ADVERTS].fd < 0) {
        sockets[ADVERTS].fd = capture_open(family);
        sockets[NEIGHBOURS].fd = neighbour_open(family);
    }
    struct link_scan *scan = &lan->scans[lan->count++];
    struct ip group = advert_group(family);
    /* The interface and its switch pass VRRP's multicast until this socket is closed. */
    int fd = datagram_open(family, SOCK_DGRAM, 0);
    int joined = fd < 0 ? fd : datagram_set_membership(fd, &group, link->interface.ifindex, true);
    *scan = (struct link_scan){link, fd, holds_here(lan->doctor, link)};
    return MIN(joined, MIN(sockets[ADVERTS].fd, sockets[NEIGHBOURS].fd));
}

void doctor_check_lan(struct doctor *doctor, const struct instance_link *links, size_t count)
{
    if (count == 0)
        return;
    struct lan_scan lan = {doctor};
    for (size_t i = 0; i < ARRAY_SIZE(lan.sockets); i++)
        lan.sockets[i] = (struct pollfd){.fd = -1, .events = POLLIN};
    int result = 0;
    for (size_t i = 0; i < count && result >= 0; i++)
        result = start_link_scan(&lan, &links[i]);
    if (result >= 0)
        run_scan(&lan);
    else
        doctor_report(doctor, SKIPPED, "network",
                      TEXT("cannot listen to the network: %s", strerror(-result)),
                      "allow the doctor AF_PACKET and raw sockets");
    /* This host may have lost or gained a VIP meanwhile. */
    netlink_invalidate(doctor->netlink);
    netlink_update(doctor->netlink);
    doctor->network = netlink_network(doctor->netlink);

    for (size_t i = 0; i < lan.count; i++) {
        evaluate(doctor, &lan.scans[i], lan.recent);
        fd_close(&lan.scans[i].membership);
    }
    for (size_t i = 0; i < ARRAY_SIZE(lan.sockets); i++)
        fd_close(&lan.sockets[i].fd);
}
