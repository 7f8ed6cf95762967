unit_tests += ['paths/report_test.c', 'paths/table_test.c']
