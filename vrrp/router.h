/*
 * This node as a VRRP router in one instance: the RFC's state machine, and above it all that the
 * peer channel adds. It is pure. Validated packets and the time come in, here or to `peers`; what
 * is to be done goes out through `router_actions`; router_run returns the next deadline.
 *
 * Report everything that is waiting, then call router_run: timers fire there and nowhere else. From
 * an action, only peer_table_send, router_await_address and router_note_client may be called.
 */
#pragma once

#include "vrrp/router_state.h"

/* Starts in fault. */
void router_init(struct router *router, const struct router_actions *actions, struct rng rng,
                 msec_t now);
void router_configure(struct router *router, const struct instance_settings *settings,
                      msec_t detect_after, msec_t now);
void router_set_link(struct router *router, const struct peer_link *link, msec_t now);
/* In place of the first router_set_link after an upgrade: no transition, and `cause` stays. */
void router_resume(struct router *router, const struct peer_link *link, enum role role, msec_t now);
/* Goes to fault, resigns and leaves the peers. */
void router_stop(struct router *router, enum vrrp_reason reason, const char *cause, msec_t now);
/* router_run then gives the VIPs away, and never claims them again. */
void router_shut_down(struct router *router, msec_t now);

/* See vrrp_await_address. */
void router_await_address(struct router *router);
void router_address_ready(struct router *router, msec_t now);

void router_set_can_serve(struct router *router, bool can_serve, const char *cause, msec_t now);
void router_set_reach(struct router *router, const struct vrrp_reach *reach, msec_t now);
void router_note_client(struct router *router, msec_t now);
void router_send_garp(struct router *router, bool urgent, msec_t now);
/* A master sends priority 0, and yields to whoever advertises within the next interval. */
void router_offer(struct router *router, msec_t now);
/* Advertises, and asks the peers not to presume this node dead for a while. */
void router_extend_hold_time(struct router *router, msec_t now);

void router_on_advert(struct router *router, const struct ip *source, uint8_t priority,
                      msec_t interval, msec_t now);
/* Whether the last advert that was due from `source` has been taken. */
bool router_hears(const struct router *router, const struct ip *source, msec_t now);
/* Another host has said by ARP or neighbour discovery that it has one of the VIPs. */
void router_on_conflict(struct router *router, msec_t now);
msec_t router_run(struct router *router, msec_t now);
