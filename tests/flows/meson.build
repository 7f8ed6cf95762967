test_support += files('network.c')
unit_tests += [
  'flows/exchange_test.c',
  'flows/intake_threads_test.c',
  'flows/simulation_test.c',
  'flows/waker_test.c',
  'flows/wire_test.c',
]
fuzz_targets += ['flows/flow_fuzz.c']
