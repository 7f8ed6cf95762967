sources += files(
  'discovery.c',
  'endpoints.c',
  'identity.c',
  'kubeconfig.c',
  'load.c',
  'metrics.c',
  'query.c',
)
