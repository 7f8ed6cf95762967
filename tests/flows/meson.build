test_support += files('network.c')
unit_tests += [
  'flows/flow_queue_threads_test.c',
  'flows/flows_test.c',
  'flows/simulation_test.c',
  'flows/spread_test.c',
  'flows/sync_test.c',
  'flows/tickle_test.c',
  'flows/wire_test.c',
]
fuzz_targets += ['flows/flow_fuzz.c']
