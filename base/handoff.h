/*
 * Descriptors across an upgrade.
 *
 * The daemon replaces itself with execve. Each part saves its state as JSON, in which a descriptor
 * is its number. Saving changes nothing, so a failed exec costs nothing. The next release must
 * read what this one saves: add fields, and never change the meaning of one.
 */
#pragma once

#include <jansson.h>

struct handoff;

int handoff_new(struct handoff **handoff);
void handoff_free(struct handoff *handoff);

/* Marks `fd` to survive the exec, and returns it as JSON; NULL without memory. */
json_t *handoff_keep(struct handoff *handoff, int fd);
/* The same for a connection's descriptors, which are too many to copy: see handoff_adopt. */
json_t *handoff_give(struct handoff *handoff, int fd);
/* Clears close-on-exec on all that are kept or given, or sets it again. */
void handoff_set_inheritable(const struct handoff *handoff, int inheritable);
/* Every kept descriptor, as an array. */
json_t *handoff_describe(const struct handoff *handoff);

/*
 * A close-on-exec copy of a saved descriptor, or a negative errno. The original stays open until
 * the whole daemon has started, so that a failed start can go back to the old binary.
 */
int handoff_take(const json_t *saved);
/* The very descriptor that was given, now the caller's. There is no going back after this. */
int handoff_adopt(const json_t *saved);
/* Closes the originals in a list from handoff_describe. */
void handoff_close_all(const json_t *kept);
