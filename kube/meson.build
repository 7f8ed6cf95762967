sources += files('kubeconfig.c')
