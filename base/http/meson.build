sources += files('client.c', 'outcome.c', 'request.c', 'tunnel.c')
