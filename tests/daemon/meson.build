unit_tests += ['daemon/failure_test.c', 'daemon/metrics_test.c']
unit_tests += ['daemon/balancer_test.c', 'daemon/candidate_test.c', 'daemon/trial_test.c']
unit_tests += ['daemon/notify_test.c', 'daemon/verdict_test.c']
unit_tests += ['daemon/cluster_policy_test.c', 'daemon/cluster_sync_test.c']
fuzz_targets += ['daemon/cluster_fuzz.c', 'daemon/control_fuzz.c']

wraps = []
foreach name : '''
  malloc calloc realloc reallocarray strdup vasprintf open_memstream open64 openat64 mkdir fchmod
  flock fsync rename read pipe2 eventfd signalfd epoll_create1 epoll_ctl socket bind listen
  connect setsockopt getifaddrs pthread_create cap_get_proc cap_set_proc uv_loop_init
  uv_poll_init yaml_parser_initialize curl_easy_init curl_multi_init curl_share_init
  nl_socket_alloc nl_connect nl_send_auto nlmsg_alloc_simple mnl_socket_fdopen mnl_socket_sendto
  nftnl_chain_alloc nftnl_rule_alloc nftnl_set_alloc
  json_loadb
'''.split()
  wraps += '-Wl,--wrap=' + name
endforeach
# A link of its own, or a static build would wrap the libraries' calls too, and libuv would abort.
failing = static_library(
  'failing',
  'failing.c',
  dependencies: libraries,
  include_directories: root,
  build_by_default: false,
)
failing_core = custom_target(
  input: [core, failing],
  output: 'failing_core.o',
  command: [cc.cmd_array(), '-r', wraps, '-Wl,--whole-archive', '@INPUT@', '-o', '@OUTPUT@'],
)
test_extras += {'daemon/failure_test.c': declare_dependency(sources: failing_core)}
