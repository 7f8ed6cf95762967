unit_tests += [
  'spread/members_test.c',
  'spread/offer_test.c',
  'spread/simulation_test.c',
  'spread/table_test.c',
  'spread/turns_test.c',
]
test_support += files('model.c')
fuzz_targets += ['spread/offer_fuzz.c']
