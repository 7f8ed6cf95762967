#include "base/handoff.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct handoff {
    json_t *kept;
};

int handoff_new(struct handoff **handoff)
{
    struct handoff *made = malloc(sizeof(*made));
    if (!made)
        return -ENOMEM;
    made->kept = json_array();
    if (!made->kept) {
        free(made);
        return -ENOMEM;
    }
    *handoff = made;
    return 0;
}

void handoff_free(struct handoff *handoff)
{
    if (!handoff)
        return;
    json_decref(handoff->kept);
    free(handoff);
}

json_t *handoff_keep(struct handoff *handoff, int fd)
{
    json_t *number = json_integer(fd);
    if (json_array_append(handoff->kept, number) < 0) {
        json_decref(number);
        return NULL;
    }
    return number;
}

void handoff_set_inheritable(const struct handoff *handoff, int inheritable)
{
    size_t index;
    json_t *fd;
    json_array_foreach (handoff->kept, index, fd)
        fcntl((int)json_integer_value(fd), F_SETFD, inheritable ? 0 : FD_CLOEXEC);
}

json_t *handoff_describe(const struct handoff *handoff)
{
    return json_incref(handoff->kept);
}

int handoff_take(const json_t *saved)
{
    if (!json_is_integer(saved))
        return -EBADF;
    int fd = fcntl((int)json_integer_value(saved), F_DUPFD_CLOEXEC, 0);
    return fd < 0 ? -errno : fd;
}

void handoff_close_all(const json_t *kept)
{
    size_t index;
    json_t *fd;
    json_array_foreach (kept, index, fd)
        close((int)json_integer_value(fd));
}
