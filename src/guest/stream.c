#include "guest/stream.h"

#include <utlist.h>

#include "guest/guest.h"
#include "protocol/keeper.h"

struct connection {
    struct peer peer; /* first, so that a peer is its connection */
    struct stream *streams;
    bool greeted;
};

static operation_fn *const operations[] = {
    [GUEST_EXEC] = exec_start,         [GUEST_LISTEN] = listen_start,
    [GUEST_FILES] = files_start,       [GUEST_CHANGES] = changes_start,
    [GUEST_PROCESS] = process_start,   [GUEST_TEND] = maintain_start,
    [GUEST_DIAL] = dial_start,         [GUEST_EVAL] = eval_start,
    [GUEST_DETACHED] = detached_start,
};

static size_t stream_count;

size_t streams_count(void)
{
    return stream_count;
}

/* Tells the keeper whether any stream is open, so that it can wake a paused machine or time an idle
 * one. The frame is sent on the next loop iteration, or sooner along with a scope request. */
static void report_activity(void)
{
    peer_send_soon(&guest.keeper, &(struct frame){KEEPER_ACTIVITY, .channel = stream_count > 0});
}

static void stream_free(struct stream *stream)
{
    DL_DELETE(((struct connection *)stream->peer)->streams, stream);
    guest_release();
    free(stream);
    if (--stream_count == 0)
        report_activity();
}

static void stream_reset(struct stream *stream)
{
    stream->handlers->on_reset(stream);
    stream_free(stream);
}

void stream_end(struct stream *stream, struct buffer *fields, int fd)
{
    struct frame frame = {GUEST_END, .stream = stream->id, .fds = &fd, .fd_count = fd >= 0};
    peer_send_fields(stream->peer, frame, fields);
    stream_free(stream);
}

void stream_fail(struct stream *stream, hutch_error *err)
{
    struct buffer fields = {0};
    message_put_error(&fields, err);
    hutch_error_free(err);
    stream_end(stream, &fields, -1);
}

void stream_send(struct stream *stream, unsigned channel, struct message data)
{
    stream->credit -= data.size;
    peer_send(stream->peer, &(struct frame){GUEST_DATA, channel, stream->id, data});
}

ssize_t stream_send_from(struct stream *stream, unsigned channel, int fd, bool is_busy_pipe,
                         size_t limit)
{
    limit = limit < stream->credit ? limit : stream->credit;
    limit = limit < GUEST_MAX_DATA ? limit : GUEST_MAX_DATA;
    struct frame frame = {GUEST_DATA, .channel = channel, .stream = stream->id};
    struct link *link = &stream->peer->link;
    ssize_t size = is_busy_pipe ? link_splice_from(link, &frame, fd, limit)
                                : link_queue_from(link, &frame, fd, limit);
    if (size > 0) {
        stream->credit -= (size_t)size;
        peer_flush(stream->peer);
    }
    return size;
}

void stream_give_credit(struct stream *stream, size_t count)
{
    struct buffer fields = {0};
    message_put_number(&fields, GUEST_TAG_COUNT, count);
    peer_send_fields(stream->peer, (struct frame){GUEST_CREDIT, .stream = stream->id}, &fields);
    stream->received -= count;
}

static hutch_status start_operation(struct connection *connection, const struct frame *frame,
                                    hutch_error **err)
{
    if (frame->channel >= ARRAY_SIZE(operations) || !operations[frame->channel])
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "start the box again",
                             "the box's guest is older than this call");
    AUTO_FREE struct stream *made = calloc(1, sizeof(*made));
    if (!made)
        return error_no_memory(err);
    TRY(guest_claim(err));

    struct stream *stream = TAKE_PTR(made);
    *stream =
        (struct stream){.peer = &connection->peer, .id = frame->stream, .credit = GUEST_WINDOW};
    stream->pipe = frame->fd_count ? frame->fds[0] : -1;
    DL_PREPEND(connection->streams, stream);
    stream_count++;
    report_activity();
    hutch_status status = operations[frame->channel](stream, frame->body, err);
    if (status != HUTCH_OK)
        stream_free(stream);
    return status;
}

static void open_stream(struct connection *connection, const struct frame *frame)
{
    hutch_error *err = NULL;
    if (start_operation(connection, frame, &err) == HUTCH_OK)
        return;
    struct buffer fields = {0};
    message_put_error(&fields, err);
    hutch_error_free(err);
    peer_send_fields(&connection->peer, (struct frame){GUEST_END, .stream = frame->stream},
                     &fields);
}

static hutch_status account(struct stream *stream, const struct frame *frame)
{
    if (frame->type == GUEST_DATA) {
        stream->received += frame->body.size;
        return stream->received > GUEST_WINDOW ? HUTCH_ERR_PROTOCOL : HUTCH_OK;
    }
    if (frame->type == GUEST_CREDIT) {
        uint64_t count = message_number(frame->body, GUEST_TAG_COUNT);
        if (count > GUEST_WINDOW - stream->credit)
            return HUTCH_ERR_PROTOCOL;
        stream->credit += count;
    }
    return HUTCH_OK;
}

static hutch_status on_frame(struct peer *peer, struct frame *frame)
{
    struct connection *connection = (struct connection *)peer;
    if (!connection->greeted) {
        connection->greeted = true;
        return frame->type == GUEST_HELLO ? HUTCH_OK : HUTCH_ERR_PROTOCOL;
    }

    struct stream *stream;
    DL_SEARCH_SCALAR(connection->streams, stream, id, frame->stream);
    if (frame->type == GUEST_OPEN && stream)
        return HUTCH_ERR_PROTOCOL;
    if (frame->type == GUEST_OPEN) {
        open_stream(connection, frame);
    } else if (stream && frame->type == GUEST_RESET) {
        stream_reset(stream);
    } else if (stream) {
        TRY(account(stream, frame));
        if (frame->type == GUEST_SIGNAL || frame->type == GUEST_KILL)
            report_activity();
        stream->handlers->on_frame(stream, frame);
    }
    return HUTCH_OK;
}

static void on_lost(struct peer *peer)
{
    struct connection *connection = (struct connection *)peer;
    while (connection->streams)
        stream_reset(connection->streams);
    peer_done(peer);
    guest_release();
    free(connection);
}

static hutch_status accept_link(struct link *link, hutch_error **err)
{
    static const struct peer_handlers handlers = {on_frame, on_lost};
    struct connection *connection = calloc(1, sizeof(*connection));
    if (!connection)
        return error_no_memory(err);
    hutch_status status = guest_claim(err);
    if (status == HUTCH_OK &&
        (status = peer_init(&connection->peer, guest.loop, link, &handlers, err)) != HUTCH_OK)
        guest_release();
    if (status != HUTCH_OK)
        free(connection);
    return status;
}

void connection_start(int fd)
{
    AUTO(link_done) struct link link;
    link_init(&link, fd);

    /* Only queued: it is sent with the first reply, which saves the client a wake-up. */
    AUTO(buffer_done) struct buffer fields = {0};
    message_put_number(&fields, GUEST_TAG_VERSION, GUEST_VERSION);
    link_queue(&link, &(struct frame){GUEST_HELLO, .body = message_of(&fields)}, NULL);

    hutch_error *err = NULL;
    if (accept_link(&link, &err) == HUTCH_OK || link.fd < 0) {
        hutch_error_free(err);
        return;
    }
    message_put_error(&fields, err);
    hutch_error_free(err);
    buffer_truncate(&link.output, 0);
    link_send(&link, &(struct frame){GUEST_HELLO, .body = message_of(&fields)}, NULL);
}
