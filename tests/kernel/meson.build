test_support += files('sandbox.c')
unit_tests += ['kernel/address_test.c', 'kernel/nft_test.c', 'kernel/queue_test.c']
