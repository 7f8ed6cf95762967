#include "base/events.h"
#include "base/log.h"
#include "base/text.h"
#include "tests/suite.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

static char logged[256 * 1024];

static void capture(enum log_format format)
{
    ck_assert_int_eq(dup2(memfd_create("log", 0), STDERR_FILENO), STDERR_FILENO);
    ck_assert_int_eq(log_start(LEVEL_INFO, format, NULL), 0);
}

/* Ends the log, and counts its lines. */
static size_t collect(void)
{
    log_stop();
    ck_assert_int_gt(pread(STDERR_FILENO, logged, sizeof(logged) - 1, 0), 0);
    size_t lines = 0;
    for (const char *at = logged; *at; at++)
        lines += *at == '\n';
    return lines;
}

START_TEST(an_event_is_one_line_of_json)
{
    capture(LOG_FORMAT_JSON);
    log_debug("not shown");
    log_warning("%s", "a \"b\"\nc");
    ck_assert_uint_eq(collect(), 1);
    json_t *line = json_loads(logged, 0, NULL);
    ck_assert_str_eq(json_string_value(json_object_get(line, "level")), "warning");
    ck_assert_str_eq(json_string_value(json_object_get(line, "message")), "a \"b\"\\x0ac");
    json_decref(line);
}
END_TEST

START_TEST(the_journal_gets_levels_and_no_time)
{
    capture(LOG_FORMAT_TEXT);
    struct stat status;
    char identity[48];
    ck_assert_int_eq(fstat(STDERR_FILENO, &status), 0);
    snprintf(identity, sizeof(identity), "%ju:%ju", (uintmax_t)status.st_dev,
             (uintmax_t)status.st_ino);
    setenv("JOURNAL_STREAM", identity, 1);
    ck_assert_int_eq(log_start(LEVEL_INFO, LOG_FORMAT_TEXT, NULL), 0);

    log_error("bad");
    transition_record("vrid 51", "backup", "master", "%s", "why");
    collect();
    ck_assert_str_eq(logged, "<3>bad\n<6>vrid 51: backup -> master: why\n");
}
END_TEST

START_TEST(a_flood_is_limited_and_silences_nobody_else)
{
    capture(LOG_FORMAT_TEXT);
    for (int i = 0; i < 10000; i++)
        log_info("flood %d", i);
    log_info("another matter");
    ck_assert_uint_lt(collect(), 500);
    ck_assert_ptr_nonnull(strstr(logged, "another matter"));
}
END_TEST

START_TEST(a_flapping_backend_hides_no_other_transition_or_warning)
{
    capture(LOG_FORMAT_TEXT);
    for (int i = 0; i < 200; i++) {
        transition_record("backend", "up", "down", "%s", "a probe failed");
        warning_raise_for("backend", 0, "flap %d", i);
    }
    transition_record("vrid 51", "backup", "master", "%s", "a peer resigned");
    warning_raise("rival", "%s holds the VIP too", "a peer");
    ck_assert_uint_lt(collect(), 400);
    ck_assert_ptr_nonnull(strstr(logged, "a peer resigned"));
    ck_assert_ptr_nonnull(strstr(logged, "a peer holds the VIP too"));
}
END_TEST

START_TEST(a_stuck_reader_blocks_nobody)
{
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    ck_assert_int_gt(fcntl(ends[1], F_SETPIPE_SZ, 4096), 0);
    ck_assert_int_eq(dup2(ends[1], STDERR_FILENO), STDERR_FILENO);
    ck_assert_int_eq(log_start(LEVEL_INFO, LOG_FORMAT_TEXT, NULL), 0);
    for (int i = 0; i < 100; i++)
        log_info("%1000d", i);

    /* Once the reader is back, it learns what it missed. */
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    for (size_t used = 0; !strstr(logged, "log lines were lost");) {
        ssize_t count = read(ends[0], logged + used, sizeof(logged) - 1 - used);
        used += MAX(count, 0);
        if (count < 0)
            log_info("awake");
    }
}
END_TEST

START_TEST(warnings_stand_until_cleared_and_are_logged_once)
{
    capture(LOG_FORMAT_TEXT);
    warning_raise("a", "first");
    warning_raise("a", "second");
    warning_raise("ab", "other");
    warning_raise("c/1", "gone");
    warning_raise_for("d", 0, "expired");
    warning_clear("ab");
    warning_clear_prefix("c/");
    warning_raise("c/1", "gone");
    warning_clear_prefix("c/");
    ck_assert_uint_eq(collect(), 4);

    json_t *warnings = warnings_describe();
    ck_assert_uint_eq(json_array_size(warnings), 1);
    ck_assert_str_eq(json_string_value(json_array_get(warnings, 0)), "second");
    json_decref(warnings);
}
END_TEST

START_TEST(a_grave_warning_comes_first_however_many_there_are)
{
    capture(LOG_FORMAT_TEXT);
    for (int i = 0; i < 200; i++)
        warning_raise(TEXT("lesser/%d", i), "lesser");
    warning_raise_as((struct fault){FAULT_NO_HOLDER, .fix = "mend it"}, "grave", NEVER, "a; b");
    collect();

    json_auto_t *details = warnings_describe_details();
    json_auto_t *expected =
        json_pack("{ss sn ss ss}", "kind", "noHolder", "node", "cause", "a; b", "fix", "mend it");
    ck_assert(json_equal(json_array_get(details, 0), expected));
}
END_TEST

START_TEST(the_latest_transitions_are_kept_in_order)
{
    capture(LOG_FORMAT_TEXT);
    for (int i = 1; i <= 70; i++)
        transition_record("x", "a", "b", "%d", i);
    collect();
    json_t *list = transitions_describe();
    ck_assert_uint_eq(json_array_size(list), 64);
    ck_assert_str_eq(json_string_value(json_object_get(json_array_get(list, 0), "cause")), "7");
    ck_assert_str_eq(json_string_value(json_object_get(json_array_get(list, 63), "cause")), "70");
    json_decref(list);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, an_event_is_one_line_of_json);
    tcase_add_test(tests, the_journal_gets_levels_and_no_time);
    tcase_add_test(tests, a_flood_is_limited_and_silences_nobody_else);
    tcase_add_test(tests, a_flapping_backend_hides_no_other_transition_or_warning);
    tcase_add_test(tests, a_stuck_reader_blocks_nobody);
    tcase_add_test(tests, warnings_stand_until_cleared_and_are_logged_once);
    tcase_add_test(tests, a_grave_warning_comes_first_however_many_there_are);
    tcase_add_test(tests, the_latest_transitions_are_kept_in_order);
}
