#include "spec/change.h"
#include "spec/kept.h"
#include "tests/spec/texts.h"
#include "tests/suite.h"

#include "base/cleanup.h"
#include "base/json.h"

#include <stdlib.h>

#define ITEM(last_byte, keys) "{virtualIPs: [192.0.2." #last_byte "/24], authPass: hunter2" keys "}"
#define LIST(items) KEEPALIVED("vrrpInstances: [" items "]")

static struct spec *old, *new;

static void load_pair(const char *before, const char *after)
{
    ck_assert_int_eq(spec_copy(&old, load_text(before)), 0);
    ck_assert_int_eq(spec_copy(&new, load_text(after)), 0);
    spec_match_instances(new, old);
}

static void free_pair(void)
{
    spec_free(old);
    spec_free(new);
}

static void assert_differences(const struct spec *from, const struct spec *to, const char *expected)
{
    json_auto_t *list = spec_differences(from, to);
    char names[256] = "";
    size_t index;
    json_t *item;

    ck_assert_ptr_nonnull(list);
    json_array_foreach (list, index, item)
        snprintf(names + strlen(names), sizeof names - strlen(names), "%s%s", index ? " " : "",
                 json_text_at(item, "setting"));
    ck_assert_str_eq(names, expected);
    AUTO_FREE char *text = json_dumps(list, 0);
    ck_assert_ptr_null(strstr(text, "hunter"));
}

static const struct {
    const char *before, *after, *differences;
    bool agreed;
} changes[] = {
    {MINIMAL, MINIMAL "# a comment\n", "", true},
    {MINIMAL, OWN("health: {rise: 5}, workers: 2"), "health.rise workers", true},
    {MINIMAL, OWN("vrrp: {priority: 9}"), "priority", true},
    {MINIMAL, INSTANCE("virtualIPs: [192.0.2.200/24], authPass: hunter3"), "authPass"},
    {MINIMAL, OWN("vrrp: {version: 3, advertInterval: 100ms}"), "advertInterval version"},
    {MINIMAL, OWN("vrrp: {authPass: off}"), "authPass"},
    {MINIMAL, OWN("failover: {peerPort: 7445}"), "failover.peerPort"},
    {LIST(ITEM(1, "")), LIST(ITEM(2, "")), "virtualIPs", true},
    {LIST(ITEM(1, "") "," ITEM(2, "")), LIST(ITEM(1, "")), "vrrpInstances", true},
    {LIST(ITEM(1, "") "," ITEM(2, "")), LIST(ITEM(2, "")), "virtualRouterID vrrpInstances"},
    {LIST(ITEM(1, "") "," ITEM(2, "")), LIST(ITEM(2, "") "," ITEM(1, "")),
     "virtualRouterID virtualRouterID"},
};

START_TEST(differences_are_named_and_secrets_are_not)
{
    load_pair(changes[_i].before, changes[_i].after);
    assert_differences(old, new, changes[_i].differences);
    ck_assert_int_eq(spec_agreed_equal(new, old), changes[_i].agreed);
    spec_keep_agreed(new, old, true);
    ck_assert(spec_agreed_equal(new, old));
}
END_TEST

START_TEST(a_new_instance_waits_for_a_vrid_that_is_still_taken)
{
    load_pair(LIST(ITEM(1, "")), LIST(ITEM(2, "") "," ITEM(1, "") "," ITEM(3, "")));
    ck_assert(!spec_find_instance(old, &new->instances[0]));
    spec_keep_agreed(new, old, true);

    ck_assert_uint_eq(new->instance_count, 2);
    ck_assert(settings_same_instance(&new->instances[0], &old->instances[0]));
    ck_assert_int_eq(new->instances[0].vrid, 51);
    ck_assert_int_eq(new->instances[0].staged.vrid, 52);
    ck_assert_int_eq(new->instances[1].vrid, 53);
}
END_TEST

#define UNUSUAL                                                                                    \
    INSTANCE(REQUIRED ", virtualRouterID: 7, interface: '02:00:00:00:00:01', "                     \
                      "unicastSourceIP: 192.0.2.11, unicastPeers: [192.0.2.12]")                   \
    "cplb: {port: 8443, backends: [a.example, '[2001:db8::1]:7443'], failover: {peerPort: 7445}, " \
    "health: {type: http, path: /x, timeout: 5s}, vrrp: {version: 3, advertInterval: 50ms}, "      \
    "external: {type: nginx, path: /x.conf, reload: [a, b]}}"

START_TEST(kept_settings_come_back_as_they_were)
{
    struct spec *loaded;

    load_pair(UNUSUAL, MINIMAL);
    old->auth = (struct auth_settings){AUTH_ENFORCE, 2, {{2, 32, {7}}}, 1};
    json_auto_t *saved = spec_save_kept(old);
    ck_assert_int_eq(spec_load_kept(&loaded, new, saved, NULL), 0);
    /* What never waits is not stored. */
    loaded->instances[0].priority = old->instances[0].priority;
    loaded->instances[0].address_label = old->instances[0].address_label;
    assert_differences(old, loaded, "");
    spec_free(loaded);

    json_object_set_new(saved, "peerPort", json_integer(65536));
    ck_assert_int_eq(spec_load_kept(&loaded, new, saved, NULL), -EINVAL);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, free_pair);
    tcase_add_loop_test(tests, differences_are_named_and_secrets_are_not, 0, ARRAY_SIZE(changes));
    tcase_add_test(tests, a_new_instance_waits_for_a_vrid_that_is_still_taken);
    tcase_add_test(tests, kept_settings_come_back_as_they_were);
}
