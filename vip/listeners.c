#include "vip/listeners.h"

enum { LOOK_INTERVAL = SECONDS(1) };

void listeners_look(struct listeners *listeners, uint16_t port)
{
    struct listening found;
    if (port == 0)
        return;
    listening_find(&found, port);

    pthread_mutex_lock(&listeners->lock);
    bool changed =
        port != listeners->found_port || found.count != listeners->found.count ||
        memcmp(found.sockets, listeners->found.sockets, found.count * sizeof(*found.sockets)) != 0;
    listeners->found_port = port;
    listeners->found = found;
    pthread_mutex_unlock(&listeners->lock);
    if (changed)
        async_send(listeners->changed);
}

static void look_again(void *context)
{
    struct listeners *listeners = context;
    pthread_mutex_lock(&listeners->lock);
    uint16_t port = listeners->port;
    pthread_mutex_unlock(&listeners->lock);
    listeners_look(listeners, port);
    timer_after(listeners->timer, LOOK_INTERVAL);
}

int listeners_open(struct listeners *listeners, uv_loop_t *loop, struct async *changed)
{
    *listeners = (struct listeners){.changed = changed, .lock = PTHREAD_MUTEX_INITIALIZER};
    int result = timer_new(&listeners->timer, loop, look_again, listeners);
    if (result >= 0)
        timer_after(listeners->timer, LOOK_INTERVAL);
    return result;
}

void listeners_close(struct listeners *listeners)
{
    timer_free(listeners->timer);
}

void listeners_set_port(struct listeners *listeners, uint16_t port)
{
    pthread_mutex_lock(&listeners->lock);
    listeners->port = port;
    pthread_mutex_unlock(&listeners->lock);
}

bool listeners_have(struct listeners *listeners, const struct ip *address)
{
    bool found = false;
    pthread_mutex_lock(&listeners->lock);
    for (size_t i = 0; i < listeners->found.count && listeners->found_port == listeners->port; i++)
        found |= ip_equal(&listeners->found.sockets[i].address, address);
    pthread_mutex_unlock(&listeners->lock);
    return found;
}
