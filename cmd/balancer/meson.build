sources += files(
  'addresses.c',
  'balancer.c',
  'cluster.c',
  'outlet.c',
  'record.c',
  'resolver.c',
  'routing.c',
  'store.c',
)
