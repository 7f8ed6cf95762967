sources += files('check.c', 'init.c')
