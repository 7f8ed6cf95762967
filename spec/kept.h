/*
 * While a setting of the files waits, the files do not say what is in force. This is that record,
 * for an upgrade or a restart. It holds passwords and keys. docs/reload.md has the format.
 */
#pragma once

#include "spec/spec.h"

/* All the settings that can be kept. NULL without memory. */
json_t *spec_save_kept(const struct spec *in_force);
/* `*old` is `spec` with those settings. -EPROTONOSUPPORT if a later release wrote them. */
int spec_load_kept(struct spec **old, const struct spec *spec, const json_t *saved,
                   struct error *error);
