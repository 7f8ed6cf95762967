unit_tests += ['cmd/causes_test.c', 'cmd/report_test.c']
