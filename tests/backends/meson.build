test_support += files('world.c')
unit_tests += [
  'backends/choice_test.c',
  'backends/failover_test.c',
  'backends/health_test.c',
  'backends/host_probe_test.c',
  'backends/prober_test.c',
  'backends/rebalance_test.c',
  'backends/spread_test.c',
  'backends/state_record_test.c',
  'backends/threads_test.c',
  'backends/transitions_test.c',
]
fuzz_targets += ['backends/state_fuzz.c']
