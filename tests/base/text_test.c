#include "base/clock.h"
#include "base/json.h"
#include "base/random.h"
#include "base/text.h"
#include "base/util.h"
#include "tests/suite.h"

#include <stdlib.h>
#include <string.h>

START_TEST(escaping_keeps_text_and_disarms_the_rest)
{
    char out[64];
    text_escape(out, sizeof(out), "né\n\x1b[2J\xff\xc2\x9b€");
    ck_assert_str_eq(out, "né\\x0a\\x1b[2J\\xff\\xc2\\x9b€");
    text_escape(out, 4, "a€");
    ck_assert_str_eq(out, "a");
}
END_TEST

START_TEST(any_bytes_survive_json)
{
    struct rng rng = {1};
    for (int round = 0; round < 2000; round++) {
        char bytes[17] = {0};
        size_t size = rng_below(&rng, sizeof(bytes));
        for (size_t i = 0; i < size; i++)
            bytes[i] = (char)rng_next(&rng);

        json_t *as_text = text_to_json(bytes);
        ck_assert_ptr_nonnull(as_text);
        json_decref(as_text);

        json_t *encoded = json_from_bytes(bytes, size);
        void *decoded;
        size_t decoded_size;
        ck_assert_int_eq(json_to_bytes(&decoded, &decoded_size, encoded), 0);
        ck_assert_uint_eq(decoded_size, size);
        ck_assert_mem_eq(decoded, bytes, size + 1);
        free(decoded);
        json_decref(encoded);
    }
}
END_TEST

START_TEST(the_nearest_word_is_near)
{
    const char *const words[] = {"run", "status", "routes", "handover", "drain", "undrain"};
    ck_assert_str_eq(text_nearest("stauts", words, ARRAY_SIZE(words)), "status");
    ck_assert_str_eq(text_nearest("route", words, ARRAY_SIZE(words)), "routes");
    ck_assert_str_eq(text_nearest("hand", words, ARRAY_SIZE(words)), "handover");
    ck_assert_ptr_null(text_nearest("frobnicate", words, ARRAY_SIZE(words)));
    ck_assert_ptr_null(text_nearest("", words, ARRAY_SIZE(words)));
}
END_TEST

START_TEST(times_read_well)
{
    ck_assert_str_eq(DURATION_TEXT(300), "300ms");
    ck_assert_str_eq(DURATION_TEXT(1500), "1.5s");
    ck_assert_str_eq(DURATION_TEXT(SECONDS(250)), "4m10s");
    ck_assert_str_eq(DURATION_TEXT(MINUTES(180)), "3h");
    ck_assert_str_eq(DURATION_TEXT(MINUTES(52 * 60)), "2d4h");
    ck_assert_str_eq(TIMESTAMP_TEXT(86400007), "1970-01-02T00:00:00.007Z");
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, escaping_keeps_text_and_disarms_the_rest);
    tcase_add_test(tests, any_bytes_survive_json);
    tcase_add_test(tests, the_nearest_word_is_near);
    tcase_add_test(tests, times_read_well);
}
