sources += files('query.c', 'tree.c')
