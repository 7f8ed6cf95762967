/* What is said of the files of k0s, k0sctl and MKE, and of which nothing is. */
#include "base/util.h"
#include "tests/spec/texts.h"
#include "tests/suite.h"

#include <string.h>

#define INSTANCES "keepalived: {vrrpInstances: [{" REQUIRED "}]}"
#define SANS "sans: [192.0.2.200]"
#define EXTERNAL "externalAddress: 192.0.2.200"
#define NODE_LOCAL "nodeLocalLoadBalancing: {enabled: true}"
/* With k0s's own balancer off. */
#define CONFIG(keys, network)                                                                      \
    "spec: {network: {controlPlaneLoadBalancing: {" INSTANCES "}, " network "}, " keys "}"
#define ON(keys) "cplb: {enabled: true, " keys "}"
#define BALANCED ON("extraPorts: [8132]")

#define FLAGS "installFlags: [--disable-components, 'helm,endpoint-reconciler']"
#define HOST(number, keys) "{role: controller, ssh: {address: 192.0.2." #number "}, " keys "}, "
#define PRIVATE(number, keys) HOST(number, "privateAddress: 192.0.2." #number ", " keys)
#define TWO(keys) PRIVATE(11, keys) PRIVATE(12, keys)
#define CLUSTER(hosts, config) "spec: {hosts: [" hosts "], k0s: {config: {" config "}}}\n"
#define GOOD CONFIG("api: {" EXTERNAL "}", "")

#define RECONCILER "--disable-components=endpoint-reconciler"
#define ONE_CONTROLLER "spec.api.externalAddress: without it, konnectivity's agents all dial one"

static const struct {
    const char *file, *own_file, *warnings[3];
} cases[] = {
    {CLUSTER(TWO(FLAGS), GOOD), BALANCED},
    {CLUSTER(TWO(FLAGS), GOOD), NULL},
    {CLUSTER(PRIVATE(11, FLAGS) PRIVATE(12, ""), GOOD), BALANCED, {RECONCILER}},
    {CLUSTER(HOST(11, FLAGS) PRIVATE(12, FLAGS) HOST(13, FLAGS)
                 HOST(14, "reset: true") "{role: worker}",
             GOOD),
     BALANCED,
     {"spec.hosts[0].privateAddress: missing", "spec.hosts[2].privateAddress: missing"}},
    {CLUSTER(TWO(FLAGS), GOOD) "---\n" BALANCED, NULL, {"a:3:7: cplb: k0sctl refuses"}},
    {BALANCED "\n---\n" CLUSTER(TWO(FLAGS), GOOD), NULL, {"k0sctl refuses"}},
    {CLUSTER(TWO(FLAGS), GOOD) BALANCED, NULL, {"k0sctl refuses"}},
    {CLUSTER(TWO(FLAGS), GOOD ", " BALANCED), NULL, {"k0sctl refuses"}},

    {CONFIG("api: {" SANS "}", ""), BALANCED, {ONE_CONTROLLER}},
    {CLUSTER(TWO(""), CONFIG("api: {" SANS "}", "")), ON(""), {ONE_CONTROLLER}},
    {CLUSTER(PRIVATE(11, ""), CONFIG("api: {" SANS "}", "")), ON("")},
    {CLUSTER(TWO("installFlags: [--disable-components=konnectivity-server]"),
             CONFIG("api: {" SANS "}", "")),
     ON("")},
    {CLUSTER(TWO("installFlags: [--logging=konnectivity-server=1]"), CONFIG("api: {" SANS "}", "")),
     ON(""),
     {ONE_CONTROLLER}},
    {CONFIG("api: {" SANS "}", NODE_LOCAL), BALANCED},
    {CONFIG("", ""), BALANCED},
    {CLUSTER(TWO(FLAGS), GOOD), ON(""), {"dial 192.0.2.200:8132, which leads to the holder"}},
    {CLUSTER(TWO(FLAGS), CONFIG("api: {" EXTERNAL "}", NODE_LOCAL)), ON(""), {"k0s refuses it"}},
    {CLUSTER(TWO(FLAGS), GOOD), ON(""), {"or replace spec.api.externalAddress with"}},
    {CLUSTER(TWO(FLAGS), CONFIG("api: {" EXTERNAL "}, konnectivity: {agentPort: 8200}", "")),
     BALANCED,
     {"list 8200 in cplb.extraPorts"}},
    {CLUSTER(TWO(FLAGS), GOOD),
     BALANCED "\n" BALANCING("keepalived: {disableLoadBalancer: true}"),
     {"drop disableLoadBalancer"}},
    {CLUSTER(TWO(FLAGS), GOOD), ON("spread: true, extraPorts: [8132]") "\n" BALANCING(
                                    "keepalived: {disableLoadBalancer: true}")},
    {CONFIG("api: {" SANS "}, konnectivity: {" EXTERNAL "}", ""), BALANCED},
    {CONFIG("konnectivity: {" EXTERNAL ":8200}", NODE_LOCAL), BALANCED, {"list 8200"}},

    {CLUSTER(TWO(""), CONFIG("", NODE_LOCAL)), ON(""), {"list 192.0.2.200 in spec.api.sans"}},
    {CONFIG("api: {sans: [192.0.2.11, {}]}", ""), ON(""), {"list 192.0.2.200 in spec.api.sans"}},

    {CONFIG("api: {" EXTERNAL ":7443}", ""), BALANCED, {"set cplb.port to 7443", RECONCILER}},
    {CONFIG("api: {" EXTERNAL ":7443}", ""), ON("port: 7443, extraPorts: [8132]"), {RECONCILER}},
    {CONFIG("api: {" EXTERNAL "}", ""),
     ON("port: 443, extraPorts: [8132]"),
     {"write port 443", RECONCILER}},
    {CONFIG("api: {externalAddress: '198.51.100.1:7443'}", ""), ON(""), {RECONCILER}},
};

START_TEST(exactly_these_warnings_come)
{
    const struct spec *spec = load_texts(SPEC_ANY, cases[_i].file, cases[_i].own_file);
    size_t count = 0;
    for (const char *const *expected = cases[_i].warnings; *expected; expected++, count++) {
        ck_assert_msg(count < spec->warning_count, "no '%s'", *expected);
        ck_assert_msg(strstr(spec->warnings[count], *expected), "%s", spec->warnings[count]);
    }
    ck_assert_msg(spec->warning_count == count, "%s", spec->warnings[count]);
}

#define MKE(network) "kind: MkeConfig\nspec: {hosts: [" HOST(11, "") "], network: {" network "}}\n"
#define BLOCK "controlPlaneLoadBalancing: {enabled: true, " INSTANCES "}"
#define WRAPPED(disabled) MKE("cplb: {disabled: " disabled ", " BLOCK "}")

START_TEST(mkes_block_is_read)
{
    const struct spec *spec = load_text(WRAPPED("false"));
    ck_assert(spec->enabled && spec->k0s.balancer_enabled && spec->warning_count == 0);
    ck_assert_str_eq(PREFIX_TEXT(&spec->instances[0].virtual_ips[0]), "192.0.2.200/24");
    ck_assert_str_eq(HOST_PORT_TEXT(&spec->backends[0]), "192.0.2.11:6443");
    ck_assert(!load_text(WRAPPED("true"))->enabled);

    spec = load_texts(SPEC_ANY, WRAPPED("true"),
                      BALANCING("keepalived: {userSpaceProxyBindPort: 7000}") ON(""));
    ck_assert(spec->enabled && spec->instance_count == 1 && spec->proxy_port == 7000);
    ck_assert(!spec->k0s.balancer_enabled && spec->warning_count == 0);

    spec = load_texts(SPEC_ANY, MKE("cplb: {disabled: true}"), MINIMAL);
    ck_assert(spec->enabled && spec->warning_count == 0);
}

START_TEST(what_cannot_be_read_of_mkes_is_shown_its_place)
{
    static const char *const texts[] = {
        MKE("cplb: {disabled: true}"),
        MKE("cplb: {" INSTANCES "}"),
        MKE("controlPlaneLoadBalancing: {enabled: true, virtualIPs: [192.0.2.200/24]}"),
        "network: {cplb: {controlPlaneLoadBalancing: {" INSTANCES "}}}",
    };
    const char *report = refuse_texts(SPEC_ANY, texts[_i], NULL);
    ck_assert_msg(strstr(report, "spec.network.controlPlaneLoadBalancing"), "%s", report);
    ck_assert_msg(!strstr(report, "spelt cplb"), "%s", report);
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, exactly_these_warnings_come, 0, ARRAY_SIZE(cases));
    tcase_add_test(tests, mkes_block_is_read);
    tcase_add_loop_test(tests, what_cannot_be_read_of_mkes_is_shown_its_place, 0, 4);
}
