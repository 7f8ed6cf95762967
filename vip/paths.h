/*
 * The checks of the clients' path, for all instances: joins paths/ to the sockets, the election and
 * the status. All of it runs on the election's thread, and none of it waits.
 */
#pragma once

#include "base/readiness.h"
#include "vip/instance.h"

int paths_new(struct paths **paths, uv_loop_t *loop, const struct vip_parts *parts,
              struct error *error);
void paths_free(struct paths *paths);
/* Once `parts` are running. It may be called again. */
void paths_start(struct paths *paths);

/* False, with nothing changed, unless the payload is a report. */
bool paths_receive(struct paths *paths, const struct instance_settings *settings,
                   const struct ip *peer, const uint8_t *payload, size_t size);
/* Whether clients would reach that peer, by checks made from `since` on. -EINPROGRESS at first. */
int paths_confirm(const struct vip_instance *instance, const struct ip *peer, msec_t since,
                  struct error *why);
void paths_check_readiness(const struct vip_instance *instance, struct readiness *readiness);
/* Adds to the "instances" that vrrp_describe has put in the status. */
int paths_describe(const struct paths *paths, json_t *status);
