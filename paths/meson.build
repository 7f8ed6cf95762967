sources += files('report.c', 'syn.c', 'table.c')
