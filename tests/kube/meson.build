test_support += files('issuer.c')
unit_tests += [
  'kube/endpoints_test.c',
  'kube/http_test.c',
  'kube/kubeconfig_test.c',
  'kube/metrics_test.c',
  'kube/readyz_test.c',
  'kube/tunnel_test.c',
]
fuzz_targets += ['kube/kubeconfig_fuzz.c', 'kube/metrics_fuzz.c', 'kube/watch_fuzz.c']
