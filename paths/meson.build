sources += files('report.c', 'syn.c', 'table.c')
sources += files('../vrrp/reach.c')
