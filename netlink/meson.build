sources += files('dump.c', 'kernel.c', 'lease.c', 'network.c', 'request.c', 'route.c')
