unit_tests += ['external/configuration_test.c', 'external/external_test.c']
