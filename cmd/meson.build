sources += files(
  'command.c',
  'commands.c',
  'flags.c',
)
