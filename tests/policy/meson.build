unit_tests += [
  'policy/choice_test.c',
  'policy/failover_test.c',
  'policy/health_test.c',
  'policy/hello_test.c',
  'policy/pace_test.c',
  'policy/rebalance_test.c',
  'policy/threads_test.c',
  'policy/transitions_test.c',
]
fuzz_targets += ['policy/hello_fuzz.c']
test_support += files('world.c')
