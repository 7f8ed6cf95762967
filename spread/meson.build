sources += files('members.c', 'offer.c', 'table.c', 'turns.c')
