sources += files(
  'accept_queue.c',
  'backend_watch.c',
  'child.c',
  'configuration.c',
  'external.c',
  'haproxy.c',
  'nginx.c',
  'port_watch.c',
  'render.c',
  'update.c',
)
