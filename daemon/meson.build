sources += files(
  'balancer.c',
  'control.c',
  'daemon.c',
  'drain.c',
  'history.c',
  'message.c',
  'outcome.c',
  'privileges.c',
  'reload.c',
  'run_dir.c',
  'trial.c',
  'upgrade.c',
)
