unit_tests += ['conntrack/table_test.c']
