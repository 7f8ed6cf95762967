sources += files('caller.c', 'flows.c', 'intake.c')
