#include "peers/outbox.h"

#include "base/datagram.h"
#include "base/util.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_SEGMENTS = 64, /* as many as Linux 5.10 takes */
    BATCH_SIZE = 32768,
    BATCHES = 8, /* one for each peer, and for the multicast group */
};

struct outbox_batch {
    int fd;
    struct packet_info packet_info;
    uint16_t port;
    size_t segment, count;
    uint8_t bytes[BATCH_SIZE];
};

struct outbox {
    struct async *next_turn;
    size_t used;
    struct outbox_batch batches[BATCHES];
};

static void send_batch(struct outbox_batch *batch)
{
    size_t count = batch->count, segment = batch->segment;

    batch->count = 0;
    if (count > 1 && datagram_send_segments(batch->fd, &batch->packet_info, batch->port,
                                            batch->bytes, count * segment, segment) == 0)
        return;
    /* The kernel refuses a batch for IPsec, a small MTU, or a NIC that makes no checksums. */
    for (size_t i = 0; i < count; i++)
        datagram_send(batch->fd, &batch->packet_info, batch->port, batch->bytes + i * segment,
                      segment);
}

void outbox_flush(struct outbox *outbox)
{
    if (!outbox)
        return;
    for (size_t i = 0; i < outbox->used; i++)
        send_batch(&outbox->batches[i]);
    outbox->used = 0;
}

static struct outbox_batch *batch_for(struct outbox *outbox, int fd,
                                      const struct packet_info *packet_info, uint16_t port)
{
    struct outbox_batch *batch = outbox->batches;

    for (; batch < outbox->batches + outbox->used; batch++)
        if (ip_equal(&batch->packet_info.destination, &packet_info->destination) &&
            ip_equal(&batch->packet_info.source, &packet_info->source) &&
            batch->packet_info.ifindex == packet_info->ifindex && batch->port == port &&
            batch->fd == fd)
            return batch;
    if (outbox->used == BATCHES)
        outbox_flush(outbox);
    batch = &outbox->batches[outbox->used++];
    batch->fd = fd;
    batch->packet_info = *packet_info;
    batch->port = port;
    return batch;
}

void outbox_send(struct outbox *outbox, int fd, const struct packet_info *packet_info,
                 uint16_t port, const void *bytes, size_t size)
{
    struct outbox_batch *batch = batch_for(outbox, fd, packet_info, port);

    if (size != batch->segment || batch->count == MAX_SEGMENTS ||
        (batch->count + 1) * size > BATCH_SIZE)
        send_batch(batch);
    batch->segment = size;
    memcpy(batch->bytes + batch->count++ * size, bytes, size);
    async_send(outbox->next_turn);
}

static void on_next_turn(void *context)
{
    outbox_flush(context);
}

int outbox_new(struct outbox **outbox, uv_loop_t *loop)
{
    struct outbox *made = calloc(1, sizeof(*made));
    int result = made ? async_new(&made->next_turn, loop, on_next_turn, made) : -ENOMEM;

    if (result < 0)
        free(made);
    else
        *outbox = made;
    return result;
}

void outbox_free(struct outbox *outbox)
{
    if (!outbox)
        return;
    outbox_flush(outbox);
    async_free(outbox->next_turn);
    free(outbox);
}
