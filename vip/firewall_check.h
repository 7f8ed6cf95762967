/*
 * Finds a firewall that an optional redirect would open. firewalld admits whatever was translated,
 * and a rule that names the VIP no longer matches. So a job reads the rules now and then, and asks
 * whether a stranger who is kept from the VIP would get in translated. It runs on the election's
 * thread, and sets the parts' `redirect_opens_firewall`.
 */
#pragma once

#include "vip/instance.h"

struct firewall_check {
    uv_loop_t *loop;
    struct vip_parts *parts;
    struct job *job;
    msec_t due;
};

/* Returns when to come back. */
msec_t firewall_check_run(struct firewall_check *check, msec_t now);
void firewall_check_stop(struct firewall_check *check);
