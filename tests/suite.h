#pragma once

#include <check.h>

/* Each test file adds its tests to the one case that tests/main.c runs. */
void add_tests(TCase *tests);
