/* Specs as short strings, and the ways that the tests load them. */
#pragma once

#include "spec/spec.h"

#define BALANCING(keys) "spec: {network: {controlPlaneLoadBalancing: {" keys "}}}\n"
#define KEEPALIVED(keys) BALANCING("enabled: true, keepalived: {" keys "}")
#define INSTANCE(keys) KEEPALIVED("vrrpInstances: [{" keys "}]")
#define REQUIRED "virtualIPs: [192.0.2.200/24], authPass: hunter2"
#define MINIMAL INSTANCE(REQUIRED)
#define BESIDE(keys) KEEPALIVED("vrrpInstances: [{" REQUIRED "}], " keys)
#define OWN(keys) MINIMAL "cplb: {" keys "}\n"
#define K0SCTL(hosts, instance)                                                                    \
    "spec: {hosts: [" hosts "], k0s: {config: {" INSTANCE(instance) "}}}\n"

/* Each asserts its outcome. What it returns lives until the next call. The files are a and b. */
const struct spec *load_texts(enum spec_role role, const char *first, const char *second);
const struct spec *load_text(const char *text);
const char *refuse_texts(enum spec_role role, const char *first, const char *second);
