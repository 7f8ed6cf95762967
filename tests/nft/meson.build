unit_tests += ['nft/nft_test.c', 'nft/steering_test.c']
test_extras += {'nft/nft_test.c': declare_dependency(link_args: '-Wl,--wrap=mnl_socket_sendto')}
