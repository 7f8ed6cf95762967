test_support += files('rig.c')
unit_tests += [
  'proxy/change_test.c',
  'proxy/cull_test.c',
  'proxy/dial_test.c',
  'proxy/limits_test.c',
  'proxy/relay_test.c',
  'proxy/threads_test.c',
  'proxy/tunnel_test.c',
]
fuzz_targets += ['proxy/handshake_fuzz.c']
