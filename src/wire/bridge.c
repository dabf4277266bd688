#include "wire/bridge.h"

#include <poll.h>

#include "base/cancel.h"
#include "base/clock.h"

enum {
    HALF_CLOSED_PATIENCE_MS = 10 * 60 * 1000,
};

static hutch_status receive(struct bridge *bridge, enum side from, short *events, hutch_error **err)
{
    struct slice data;
    TRY(stream_try_peek(bridge->sides[from], &data, events, err));
    if (*events)
        return HUTCH_OK;
    size_t used = data.size;
    if (bridge->filter)
        TRY(bridge->filter(bridge, from, data, &used, err));
    else
        buffer_append(&bridge->backlog[from], data.data, data.size);
    stream_skip(bridge->sides[from], used);
    bridge->ended[from] = data.size == 0 && !bridge->is_held[from];
    return HUTCH_OK;
}

/* A side that accepts no more data may still have a reply to send, so the other direction
 * continues. */
static void send_backlog(struct bridge *bridge, enum side from, short *events)
{
    struct buffer *backlog = &bridge->backlog[from];
    struct stream *to = bridge->sides[!from];
    size_t taken = backlog->size;
    if (taken && stream_try_write(to, (struct slice){backlog->data, taken}, &taken, events, NULL)) {
        bridge->ended[from] = true;
        taken = backlog->size;
    }
    buffer_consume(backlog, taken);
    bridge->closed[from] = bridge->ended[from] && backlog->size == 0;
    if (bridge->closed[from])
        stream_shutdown(to);
}

/* Sets *is_busy, unless it has added to `fds` what it must wait for. */
static hutch_status move(struct bridge *bridge, enum side from, struct pollfd *fds, bool *is_busy,
                         hutch_error **err)
{
    short to_read = 0, to_write = 0;
    if (bridge->closed[from] || (bridge->is_held[from] && bridge->backlog[from].size == 0))
        return HUTCH_OK;
    if (!bridge->ended[from] && bridge->backlog[from].size == 0)
        TRY(receive(bridge, from, &to_read, err));
    TRY(buffer_check(&bridge->backlog[from], err));
    send_backlog(bridge, from, &to_write);
    fds[from].events = (short)(fds[from].events | to_read);
    fds[!from].events = (short)(fds[!from].events | to_write);
    *is_busy |= !to_read && !to_write;
    return HUTCH_OK;
}

static uint64_t deadline_of(const struct bridge *bridge)
{
    bool is_half_closed = bridge->ended[SIDE_CLIENT] || bridge->ended[SIDE_SERVER];
    return is_half_closed ? clock_deadline(HALF_CLOSED_PATIENCE_MS) : HUTCH_FOREVER;
}

static bool is_over(const struct bridge *bridge)
{
    if (bridge->is_held[SIDE_SERVER])
        return bridge->backlog[SIDE_SERVER].size == 0;
    return bridge->closed[SIDE_SERVER] && (bridge->closed[SIDE_CLIENT] || bridge->filter);
}

hutch_status bridge_run(struct bridge *bridge, struct request *connection, hutch_error **err)
{
    while (!is_over(bridge)) {
        struct pollfd fds[4] = {[2] = {cancel_fd(connection->stopping), POLLIN},
                                [3] = {cancel_fd(bridge->cancel), POLLIN}};
        bool is_busy = false;
        TRY(cancel_check(connection->stopping, err));
        TRY(cancel_check(bridge->cancel, err));
        TRY(move(bridge, SIDE_CLIENT, fds, &is_busy, err));
        TRY(move(bridge, SIDE_SERVER, fds, &is_busy, err));

        uint64_t deadline = deadline_of(bridge);
        for (size_t i = 0; i < 2; i++)
            fds[i].fd = fds[i].events ? stream_fd(bridge->sides[i]) : -1;
        /* Poll the client for a hang-up even while it is not being read, or a server that never
         * reads would hold the connection forever. But stop once the client has been sent EOF,
         * since it may then close normally. */
        if (!bridge->closed[SIDE_SERVER])
            fds[SIDE_CLIENT].fd = stream_fd(connection->stream);
        if (is_busy)
            request_touch(connection);
        else
            poll(fds, ARRAY_SIZE(fds), clock_poll_timeout(deadline));
        if (fds[SIDE_CLIENT].revents && !fds[SIDE_CLIENT].events)
            return error_set(err, HUTCH_ERR_CANCELLED, "the client has left");
        if (clock_now() >= deadline)
            return error_set(err, HUTCH_ERR_TIMEOUT, "the connection fell silent");
    }
    return HUTCH_OK;
}

void bridge_done(struct bridge *bridge)
{
    buffer_done(&bridge->backlog[SIDE_CLIENT]);
    buffer_done(&bridge->backlog[SIDE_SERVER]);
}
