unit_tests += [
  'daemon/metrics_test.c',
]
fuzz_targets += ['daemon/control_fuzz.c']
