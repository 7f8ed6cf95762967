/* How one spec differs from another, and how the settings of the old are kept in the new. Pure. */
#pragma once

#include "spec/spec.h"

/*
 * Gives each instance of `spec` the id of the one in `old` that it continues: by a VIP in common,
 * and failing that by VRID. It comes before all the rest, which go by these ids.
 */
void spec_match_instances(struct spec *spec, const struct spec *old);
/* NULL if there is none. */
const struct instance_settings *spec_find_instance(const struct spec *spec,
                                                   const struct instance_settings *like);

bool spec_backends_equal(const struct spec *a, const struct spec *b);
bool spec_interfaces_equal(const struct instance_settings *a, const struct instance_settings *b);
/* The interface, and the addresses that adverts go from and to. */
bool spec_links_equal(const struct instance_settings *a, const struct instance_settings *b);
void spec_keep_link(struct instance_settings *instance, const struct instance_settings *old);

/* What nodes must agree on: the instances' agreed settings, the peer port, and how they sign. */
bool spec_agreed_equal(const struct spec *spec, const struct spec *old);
/* Leaves out a new instance whose VRID is thus still taken. With `stage` the new values are kept
 * as the staged ones. */
void spec_keep_agreed(struct spec *spec, const struct spec *old, bool stage);

/*
 * [{"setting", "vip", "from", "to"}], by the names and values of spec_describe. `vip` is the first
 * of an instance, or null. A secret that differs is listed, and stays hidden. NULL without memory.
 */
json_t *spec_differences(const struct spec *from, const struct spec *to);
