sources += files(
  'exchange.c',
  'forwarder.c',
  'ledger.c',
  'mirror.c',
  'publisher.c',
  'set.c',
  'waker.c',
  'wire.c',
)
