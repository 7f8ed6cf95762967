/* Which of a daemon's warnings the doctor shows. */
#include "cmd/doctor/findings.h"
#include "tests/kube/issuer.h"
#include "tests/suite.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static struct spec *spec;
static struct doctor doctor;

static void set_up(void)
{
    ck_assert_int_eq(spec_new(&spec, SPEC_CONTROLLER), 0);
    doctor = (struct doctor){
        .spec = spec,
        .status = json_pack("{ss s[] s[]}", "specDigest", TEXT("%016" PRIx64, spec->digest),
                            "waiting", "warningDetails"),
    };
}

static void tear_down(void)
{
    doctor_clear_findings(&doctor);
    json_decref(doctor.status);
    spec_free(spec);
}

static void daemon_warns(const char *kind, const char *node, const char *cause, const char *fix)
{
    json_array_append_new(
        json_object_get(doctor.status, "warningDetails"),
        json_pack("{ss ss? ss ss?}", "kind", kind, "node", node, "cause", cause, "fix", fix));
}

static void daemon_waits(const char *setting, const char *cause)
{
    json_array_append_new(json_object_get(doctor.status, "waiting"),
                          json_pack("{ss ss}", "setting", setting, "cause", cause));
    daemon_warns("waiting", NULL, TEXT("%s waits: %s", setting, cause), NULL);
}

/* Each ends with a semicolon. */
static struct long_text causes(void)
{
    struct long_text all = {""};
    size_t problems;

    doctor_check_daemon(&doctor);
    json_auto_t *list = doctor_list_causes(&doctor, &problems);
    for (size_t i = 0; i < json_array_size(list); i++)
        all = text_format("%s%s;", all.text, json_text_at(json_array_get(list, i), "cause"));
    return all;
}

START_TEST(each_setting_that_waits_is_shown)
{
    daemon_waits("backends", "none answers");
    daemon_waits("authPass", "a peer lacks it");
    const struct long_text shown = causes();
    ck_assert_str_eq(shown.text, "backends waits: none answers;authPass waits: a peer lacks it;");
}

START_TEST(a_bad_link_explains_only_the_wait_for_it)
{
    doctor_report_as(&doctor, PROBLEM, "interface", "no eht0",
                     (struct fault){_i ? FAULT_INTERFACE : FAULT_LINK_DOWN, .fix = "mend it"});
    daemon_waits("interface", "eht0 is missing");
    daemon_waits("authPass", "a peer lacks it");
    const struct long_text shown = causes();
    ck_assert_str_eq(shown.text, "no eht0;authPass waits: a peer lacks it;");
}

START_TEST(warnings_of_one_kind_merge_only_if_they_have_one_cause)
{
    daemon_warns("mismatch", NULL, "password 1", "set the password");
    daemon_warns("mismatch", NULL, "password 2", "set the password");
    daemon_warns("mismatch", NULL, "interval 3", "set the interval");
    daemon_warns("noHolder", NULL, "no holder 4", NULL);
    daemon_warns("noHolder", NULL, "no holder 5", NULL);
    daemon_warns("backend", "192.0.2.12", "port 8132", NULL);
    daemon_warns("backend", "192.0.2.12", "port 9443", NULL);
    const struct long_text shown = causes();
    ck_assert_str_eq(shown.text,
                     "password 1;interval 3;no holder 4;no holder 5;port 8132;port 9443;");
}

static struct long_text base64(const char *text)
{
    struct long_text encoded;

    ck_assert_uint_lt(strlen(text) * 4 / 3 + 4, sizeof(encoded.text));
    EVP_EncodeBlock((uint8_t *)encoded.text, (const uint8_t *)text, (int)strlen(text));
    return encoded;
}

START_TEST(only_a_certificate_that_has_expired_explains_failing_discovery)
{
    static const long days_left[] = {20, 3, -1};
    struct issued user = issue("DNS:admin", days_left[_i] * 24 * 3600);
    int file = memfd_create("kubeconfig", 0);

    dprintf(file,
            "current-context: a\n"
            "contexts: [{name: a, context: {cluster: a, user: a}}]\n"
            "clusters: [{name: a, cluster: {server: 'https://192.0.2.11:6443',\n"
            "  certificate-authority-data: %1$s}}]\n"
            "users: [{name: a, user: {client-certificate-data: %1$s, client-key-data: %2$s}}]\n",
            base64(user.certificate_pem).text, base64(user.key_pem).text);
    spec->kubeconfig = strdup(TEXT("/proc/self/fd/%d", file));
    spec->role = SPEC_AGENT;
    spec->agent.use_proxy = true; /* so the doctor dials no server */
    doctor_check_servers(&doctor);
    daemon_warns("discovery", NULL, "discovery fails", NULL);

    const struct long_text shown = causes();
    ck_assert_msg(strstr(shown.text, days_left[_i] > 0 ? "expires in" : "expired"), "%s",
                  shown.text);
    ck_assert_int_eq(strstr(shown.text, "discovery fails") != NULL, days_left[_i] > 0);
    close(file);
    issued_clear(&user);
}

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, each_setting_that_waits_is_shown);
    tcase_add_loop_test(tests, a_bad_link_explains_only_the_wait_for_it, 0, 2);
    tcase_add_test(tests, warnings_of_one_kind_merge_only_if_they_have_one_cause);
    tcase_add_loop_test(tests, only_a_certificate_that_has_expired_explains_failing_discovery, 0,
                        3);
}
