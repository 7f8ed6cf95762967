sources += files(
  'discovery.c',
  'endpoints.c',
  'kubeconfig.c',
  'kubeconfig_watch.c',
  'metrics.c',
  'overload_reader.c',
  'query.c',
  'readyz.c',
)
