#include "base/handoff.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

struct handoff {
    json_t *kept, *given;
};

int handoff_new(struct handoff **handoff)
{
    struct handoff *made = malloc(sizeof(*made));
    if (!made)
        return -ENOMEM;
    *made = (struct handoff){json_array(), json_array()};
    if (!made->kept || !made->given) {
        handoff_free(made);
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
    json_decref(handoff->given);
    free(handoff);
}

static json_t *add(json_t *list, int fd)
{
    json_t *number = json_integer(fd);
    if (json_array_append(list, number) < 0) {
        json_decref(number);
        return NULL;
    }
    return number;
}

json_t *handoff_keep(struct handoff *handoff, int fd)
{
    return add(handoff->kept, fd);
}

json_t *handoff_give(struct handoff *handoff, int fd)
{
    return add(handoff->given, fd);
}

static void set_flags(const json_t *list, int flags)
{
    size_t index;
    json_t *fd;
    json_array_foreach (list, index, fd)
        fcntl((int)json_integer_value(fd), F_SETFD, flags);
}

void handoff_set_inheritable(const struct handoff *handoff, int inheritable)
{
    set_flags(handoff->kept, inheritable ? 0 : FD_CLOEXEC);
    set_flags(handoff->given, inheritable ? 0 : FD_CLOEXEC);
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

int handoff_adopt(const json_t *saved)
{
    int fd = (int)json_integer_value(saved);
    return json_is_integer(saved) && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0 ? fd : -EBADF;
}

void handoff_close_all(const json_t *kept)
{
    size_t index;
    json_t *fd;
    json_array_foreach (kept, index, fd)
        close((int)json_integer_value(fd));
}
