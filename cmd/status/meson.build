sources += files('commands.c', 'report.c', 'table.c')
