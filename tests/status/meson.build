unit_tests += ['status/report_test.c']
