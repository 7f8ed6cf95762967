sources += files('channel.c', 'message.c', 'outbox.c', 'peer.c', 'session.c', 'table.c')
