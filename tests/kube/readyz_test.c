#include "kube/readyz.h"
#include "tests/suite.h"

#include <string.h>

static struct long_text read_in_pieces(const char *body, size_t piece)
{
    struct readyz_reader reader = {0};
    for (size_t at = 0, size = strlen(body); at < size; at += piece)
        readyz_read(&reader, body + at, MIN(piece, size - at));
    return readyz_describe(&reader);
}

START_TEST(failed_checks_are_named_however_the_body_is_cut)
{
    const struct long_text found = read_in_pieces(
        "[+]ping ok\n[-]etcd failed: reason withheld\r\n[+]log [-]ok\n[-]\n[-]shutdown", _i);
    ck_assert_str_eq(found.text, ", failing etcd, shutdown");
}

START_TEST(another_body_names_none)
{
    const struct long_text found = read_in_pieces("<html>Bad Gateway</html>\n", 100);
    ck_assert_str_eq(found.text, "");
}

START_TEST(a_long_list_is_counted)
{
    struct long_text body = {""};
    for (int i = 0; i < 10; i++)
        body = text_format("%s[-]%070d failed\n", body.text, 0);
    const struct long_text found = read_in_pieces(body.text, 100);
    ck_assert_str_eq(strrchr(found.text, '0'), "0 and 9 more");
}

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, failed_checks_are_named_however_the_body_is_cut, 1, 9);
    tcase_add_test(tests, another_body_names_none);
    tcase_add_test(tests, a_long_list_is_counted);
}
