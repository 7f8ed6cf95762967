sources += files(
  'cluster.c',
  'command.c',
  'drains.c',
  'policy.c',
  'progress.c',
  'record.c',
  'status.c',
  'sync.c',
  'table.c',
  'wire.c',
)
