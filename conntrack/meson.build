sources += files('events.c', 'table.c', 'watch.c')
