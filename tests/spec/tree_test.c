#include "base/yaml/tree.h"
#include "tests/suite.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct tree *tree;

static const struct tree_node *parse(const char *text)
{
    struct error error = {""};
    tree_free(tree);
    ck_assert_msg(tree_parse(&tree, "f", text, strlen(text), &error) == 0, "%s", error.message);
    return tree_item(tree_documents(tree), 0);
}

static void assert_refused(const char *text, const char *expected)
{
    struct tree *refused;
    struct error error;
    ck_assert_int_lt(tree_parse(&refused, "f", text, strlen(text), &error), 0);
    ck_assert_ptr_null(refused);
    ck_assert_msg(strstr(error.message, expected), "%s", error.message);
}

static char *repeat(const char *opening, size_t count, const char *closing)
{
    char *text = calloc(1, count * (strlen(opening) + strlen(closing)) + 1), *end = text;
    ck_assert_ptr_nonnull(text);
    for (size_t i = 0; i < 2 * count; i++)
        end = stpcpy(end, i < count ? opening : closing);
    return text;
}

START_TEST(scalars_stay_text_and_know_their_place)
{
    const struct tree_node *root = parse("a:\n  b: [0070, 'null', null]\n");
    const struct tree_node *list = tree_find(root, "a.b");
    ck_assert_uint_eq(tree_length(list), 3);
    ck_assert_str_eq(tree_text(tree_item(list, 0)), "0070");
    ck_assert_str_eq(tree_text(tree_item(list, 1)), "null");
    ck_assert_ptr_null(tree_item(list, 2));
    ck_assert_uint_eq(tree_item(list, 1)->position.line, 2);
    ck_assert_uint_eq(tree_item(list, 1)->position.column, 13);
    ck_assert_ptr_null(tree_find(root, "a.b.c.d"));
}

START_TEST(own_keys_beat_merged_ones_and_earlier_merges_beat_later)
{
    const struct tree_node *root =
        parse("x: &x {a: 1, b: 1}\ny: &y {b: 2, c: 2}\nz: {<<: [*x, *y], a: 3, '<<': 4}");
    ck_assert_str_eq(tree_text(tree_find(root, "z.a")), "3");
    ck_assert_str_eq(tree_text(tree_find(root, "z.b")), "1");
    ck_assert_str_eq(tree_text(tree_find(root, "z.c")), "2");
    ck_assert_str_eq(tree_text(tree_find(root, "z.<<")), "4");
}

START_TEST(documents_are_counted)
{
    parse("");
    ck_assert_uint_eq(tree_length(tree_documents(tree)), 0);
    parse("---\na: 1\n---\n---\nb: 2");
    ck_assert_uint_eq(tree_length(tree_documents(tree)), 3);
}

START_TEST(depth_is_bounded_also_through_aliases)
{
    char *deepest = repeat("[", TREE_MAX_DEPTH, "]"), *beyond = repeat("[", 1000000, "]");
    parse(deepest);
    assert_refused(beyond, "f:1:65: yaml: nested deeper");

    char text[256];
    deepest[2 * TREE_MAX_DEPTH - 1] = 0;
    snprintf(text, sizeof text, "a: &a %s\nb: [*a]", deepest + 1);
    assert_refused(text, "f:2:5: yaml: nested deeper");
    free(deepest);
    free(beyond);
}

START_TEST(expansion_is_bounded)
{
    char lists[2048] = "- &a [x]\n", merges[2048] = "- &a {x: y}\n";
    for (int i = 0; i < 30; i++) {
        size_t used = strlen(lists);
        snprintf(lists + used, sizeof lists - used, "- &a [*a, *a, *a]\n");
        used = strlen(merges);
        snprintf(merges + used, sizeof merges - used, "- &a {<<: [*a, *a, *a]}\n");
    }
    assert_refused(lists, "alias expanded");
    assert_refused(merges, "alias expanded");

    char *word = repeat("x", 1 << 20, ""), *aliases = repeat("- *a\n", 100, ""), *text;
    ck_assert_int_gt(asprintf(&text, "- &a %s\n%s", word, aliases), 0);
    assert_refused(text, "alias expanded");
    free(word);
    free(aliases);
    free(text);
}

START_TEST(size_and_directives_are_bounded)
{
    char *large = repeat("#", TREE_MAX_BYTES + 1, ""), *tags = repeat("%TAG !a! b\n", 100, "");
    assert_refused(large, "4 MiB");
    assert_refused(tags, "%TAG");
    large[TREE_MAX_BYTES] = 0;
    ck_assert_ptr_null(parse(large));
    free(large);
    free(tags);
}

START_TEST(faults_name_their_place)
{
    assert_refused("a: &a [*a]", "f:1:8: yaml: this alias has no finished anchor");
    assert_refused("a: {<<: 1}", "f:1:9: yaml: << takes a mapping");
    assert_refused("a: {{ vip }}", "f:1:5: yaml: a key must be text");
    assert_refused("a: \"x\\0y\"", "f:1:4: yaml: this text holds a NUL");
    assert_refused("a: 1\nb: \xff", "f:2:4: yaml: invalid leading UTF-8");
    assert_refused("a:\n\tb: 1", "indent with spaces, not tabs");
    assert_refused("a:\xc2\xa0x\nb: 1", "no-break space");
    assert_refused("```yaml\na: 1", "Markdown fence");
}

void add_tests(TCase *tests)
{
    tcase_add_test(tests, scalars_stay_text_and_know_their_place);
    tcase_add_test(tests, own_keys_beat_merged_ones_and_earlier_merges_beat_later);
    tcase_add_test(tests, documents_are_counted);
    tcase_add_test(tests, depth_is_bounded_also_through_aliases);
    tcase_add_test(tests, expansion_is_bounded);
    tcase_add_test(tests, size_and_directives_are_bounded);
    tcase_add_test(tests, faults_name_their_place);
}
