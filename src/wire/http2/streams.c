/* A stream, as its user sees it. It is freed once both nghttp2 and its user have done with it. */
#include <poll.h>
#include <utlist.h>

#include "base/cancel.h"
#include "base/io.h"
#include "wire/http2/state.h"

enum {
    MAX_BACKLOG = 64 << 10 /* a write waits while more than this is queued */
};

struct http2_stream *streams_add(struct http2 *connection)
{
    struct http2_stream *stream = malloc(sizeof(*stream));
    if (stream) {
        *stream =
            (struct http2_stream){connection, .for_reader = WAKEUP_INIT, .for_writer = WAKEUP_INIT};
        DL_APPEND(connection->streams, stream);
    }
    return stream;
}

static void free_if_unused(struct http2_stream *stream)
{
    if (stream->is_held || !stream->is_closed)
        return;
    DL_DELETE(stream->connection->streams, stream);
    strv_done(&stream->fields);
    strv_done(&stream->trailers);
    buffer_done(&stream->inbox);
    buffer_done(&stream->outbox);
    free(stream);
}

void streams_retire(struct http2_stream *stream, hutch_status failure)
{
    stream->is_closed = true;
    stream->failure = failure;
    hutch_cancel_trigger(stream->gone);
    wakeup_set(&stream->for_reader, true);
    wakeup_set(&stream->for_writer, true);
    free_if_unused(stream);
}

static hutch_status check_open(const struct http2_stream *stream, hutch_error **err)
{
    if (!stream->is_closed)
        return HUTCH_OK;
    return error_set(err, stream->failure, "%s",
                     stream->was_refused                      ? "the server refused the call"
                     : stream->failure == HUTCH_ERR_CANCELLED ? "the peer reset the call"
                                                              : "the connection was lost");
}

/* Releases the lock while it waits. */
static hutch_status await(struct http2_stream *stream, struct wakeup *wakeup, uint64_t deadline,
                          const hutch_cancel *cancel, hutch_error **err)
{
    TRY(check_open(stream, err));
    TRY(wakeup_open(wakeup, err));
    wakeup_set(wakeup, false);
    pthread_mutex_unlock(&stream->connection->lock);
    hutch_status status = io_wait(wakeup->fd, POLLIN, deadline, cancel, err);
    pthread_mutex_lock(&stream->connection->lock);
    return status;
}

hutch_status http2_request(struct http2 *connection, const char *const *headers,
                           struct http2_stream **out, hutch_error **err)
{
    LOCKED(&connection->lock);
    if (connection->is_over)
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the connection was lost");
    struct http2_stream *stream = streams_add(connection);
    if (!stream)
        return error_no_memory(err);
    int result = session_submit(stream, headers);
    if (result < 0) {
        streams_retire(stream, HUTCH_ERR_UNAVAILABLE);
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "cannot start a call: %s",
                         nghttp2_strerror(result));
    }
    stream->is_held = true;
    connection->held++;
    *out = stream;
    return HUTCH_OK;
}

hutch_status http2_respond(struct http2_stream *stream, const char *const *headers, bool has_body,
                           hutch_error **err)
{
    LOCKED(&stream->connection->lock);
    TRY(check_open(stream, err));
    stream->has_written_all = !has_body;
    if (session_submit(stream, headers) < 0) {
        stream->has_written_all = false;
        return error_no_memory(err);
    }
    if (!has_body)
        session_flush(stream->connection);
    return HUTCH_OK;
}

void http2_close(struct http2_stream *stream)
{
    struct http2 *connection = stream->connection;
    LOCKED(&connection->lock);
    if (!stream->is_closed && !(connection->service && stream->has_written_all)) {
        nghttp2_submit_rst_stream(connection->session, 0, stream->id, NGHTTP2_CANCEL);
        session_flush(connection);
    }
    hutch_cancel_free(TAKE_PTR(stream->gone));
    wakeup_done(&stream->for_reader);
    wakeup_done(&stream->for_writer);
    stream->is_held = false;
    free_if_unused(stream);
    if (--connection->held == 0)
        pthread_cond_signal(&connection->emptied);
}

const char *http2_header(struct http2_stream *stream, const char *name)
{
    LOCKED(&stream->connection->lock);
    for (size_t i = stream->fields.count / 2; i-- > 0;)
        if (strcmp(stream->fields.items[2 * i], name) == 0)
            return stream->fields.items[2 * i + 1];
    return "";
}

bool http2_next_header(struct http2_stream *stream, const char **name, const char **value)
{
    LOCKED(&stream->connection->lock);
    char *const *items = stream->fields.items;
    for (size_t i = 0; i + 1 < stream->fields.count; i += 2) {
        if (!*name || (i > 0 && items[i - 2] == *name)) {
            *name = items[i];
            *value = items[i + 1];
            return true;
        }
    }
    return false;
}

bool http2_was_refused(struct http2_stream *stream)
{
    LOCKED(&stream->connection->lock);
    return stream->was_refused;
}

hutch_cancel *http2_gone(struct http2_stream *stream)
{
    return stream->gone;
}

hutch_status http2_read(struct http2_stream *stream, struct buffer *out, uint64_t deadline,
                        const hutch_cancel *cancel, hutch_error **err)
{
    struct http2 *connection = stream->connection;
    struct buffer *inbox = &stream->inbox;
    LOCKED(&connection->lock);
    if (connection->service) /* a server must not act on a cancelled request */
        TRY(check_open(stream, err));
    while (inbox->size == 0 && !stream->has_read_all)
        TRY(await(stream, &stream->for_reader, deadline, cancel, err));
    TRY(buffer_check(inbox, err));

    buffer_append(out, buffer_text(inbox), inbox->size);
    if (!stream->is_closed && !stream->has_read_all) {
        nghttp2_session_consume_stream(connection->session, stream->id, inbox->size);
        session_flush(connection);
    }
    buffer_done(inbox);
    return buffer_check(out, err);
}

static void queue(struct http2_stream *stream, struct slice data)
{
    buffer_consume(&stream->outbox, stream->sent);
    stream->sent = 0;
    buffer_append(&stream->outbox, data.data, data.size);
    nghttp2_session_resume_data(stream->connection->session, stream->id);
    session_flush(stream->connection);
}

hutch_status http2_write(struct http2_stream *stream, struct slice data, uint64_t deadline,
                         const hutch_cancel *cancel, hutch_error **err)
{
    LOCKED(&stream->connection->lock);
    while (stream->outbox.size - stream->sent > MAX_BACKLOG)
        TRY(await(stream, &stream->for_writer, deadline, cancel, err));
    TRY(check_open(stream, err));
    queue(stream, data);
    return buffer_check(&stream->outbox, err);
}

void http2_end(struct http2_stream *stream, struct slice data, const char *const *trailers)
{
    LOCKED(&stream->connection->lock);
    if (stream->is_closed || stream->has_written_all)
        return;
    stream->has_written_all = true;
    strv_extend(&stream->trailers, trailers);
    queue(stream, data);
}

hutch_status http2_sync(struct http2_stream *stream, uint64_t deadline, const hutch_cancel *cancel,
                        hutch_error **err)
{
    struct http2 *connection = stream->connection;
    LOCKED(&connection->lock);
    TRY(check_open(stream, err));
    if (nghttp2_submit_ping(connection->session, 0, NULL) < 0)
        return error_no_memory(err);
    uint64_t ping = ++connection->pings_sent;
    session_flush(connection);
    while (connection->pings_answered < ping)
        TRY(await(stream, &stream->for_reader, deadline, cancel, err));
    return check_open(stream, err);
}
