#include "proxy/poller.h"

#include "base/util.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

enum { TABLE_STEP = 512 };

int poller_init(struct poller *poller)
{
    *poller = (struct poller){.fd = epoll_create1(EPOLL_CLOEXEC)};
    return poller->fd < 0 ? -errno : 0;
}

void poller_deinit(struct poller *poller)
{
    fd_close(&poller->fd);
    free(poller->sides);
}

static int make_room(struct poller *poller, size_t fd)
{
    if (fd < poller->capacity)
        return 0;
    size_t capacity = fd + fd / 8 + TABLE_STEP;
    struct side **sides = reallocarray(poller->sides, capacity, sizeof(*sides));
    if (!sides)
        return -ENOMEM;
    memset(sides + poller->capacity, 0, (capacity - poller->capacity) * sizeof(*sides));
    poller->sides = sides;
    poller->capacity = capacity;
    return 0;
}

static int control(struct poller *poller, int operation, const struct side *side)
{
    struct epoll_event event = {
        .events = EPOLLET | EPOLLRDHUP | (side->muted ? 0 : EPOLLIN | EPOLLPRI) |
                  (side->output_watched ? EPOLLOUT : 0),
        .data.u64 = (uint64_t)side->serial << 32 | (uint32_t)side->fd,
    };
    return epoll_ctl(poller->fd, operation, side->fd, &event) < 0 ? -errno : 0;
}

int poller_add(struct poller *poller, struct side *side)
{
    int result = side->fd < 0 ? -EBADF : make_room(poller, side->fd);
    if (result < 0)
        return result;
    poller->last_serial = poller->last_serial % UINT32_MAX + 1;
    side->serial = poller->last_serial;
    side->output_watched = !side->writable;
    poller->sides[side->fd] = side;
    return control(poller, EPOLL_CTL_ADD, side);
}

int poller_update(struct poller *poller, struct side *side, bool held_back)
{
    bool output_watched = side->output_watched || !side->writable;
    bool muted = side->readable && (side->muted || (held_back && side->pestering));
    side->pestering = false;
    if (output_watched == side->output_watched && muted == side->muted)
        return 0;
    side->output_watched = output_watched;
    side->muted = muted;
    return control(poller, EPOLL_CTL_MOD, side);
}

void poller_relocate(struct poller *poller, struct side *side)
{
    poller->sides[side->fd] = side;
}

static void forget(struct poller *poller, struct side *side)
{
    if (side->serial)
        poller->sides[side->fd] = NULL;
    side->serial = 0;
}

void poller_remove(struct poller *poller, struct side *side)
{
    if (side->serial)
        control(poller, EPOLL_CTL_DEL, side);
    forget(poller, side);
}

void poller_close(struct poller *poller, struct side *side)
{
    forget(poller, side);
    fd_close(&side->fd);
}

static void note_events(struct side *side, uint32_t events)
{
    side->pestering |= side->readable && (events & EPOLLIN);
    side->readable |= (events & (EPOLLIN | EPOLLRDHUP | EPOLLERR)) != 0;
    side->writable |= (events & EPOLLOUT) != 0;
    side->gone |= (events & EPOLLERR) && side->hung_up;
    side->failed |= (events & EPOLLERR) && !side->hung_up;
    side->hung_up |= (events & EPOLLRDHUP) != 0;
    side->urgent |= (events & EPOLLPRI) != 0;
}

struct side *poller_deliver(struct poller *poller, const struct epoll_event *event)
{
    if (event->data.u64 == POLLER_LISTENER)
        return NULL;
    struct side *side = poller->sides[(uint32_t)event->data.u64];
    if (!side || side->serial != event->data.u64 >> 32)
        return NULL;
    note_events(side, event->events);
    return side;
}

void side_refresh(struct side *side)
{
    /* poll and epoll give their events the same bits. */
    struct pollfd query = {.fd = side->fd, .events = POLLIN | POLLOUT | POLLRDHUP | POLLPRI};
    if (poll(&query, 1, 0) > 0)
        note_events(side, query.revents);
}
