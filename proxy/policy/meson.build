sources += files(
  'affinity.c',
  'agenda.c',
  'choice.c',
  'describe.c',
  'evidence.c',
  'health.c',
  'hello.c',
  'pool.c',
  'rank.c',
  'rebalance.c',
  'routes.c',
  'save.c',
)
