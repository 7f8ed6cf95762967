sources += files(
  'child.c',
  'configuration.c',
  'external.c',
  'haproxy.c',
  'nginx.c',
  'port_watch.c',
  'render.c',
  'update.c',
)
