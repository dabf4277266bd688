/* What nghttp2 calls back, and the bytes that it wants sent. */
#include <utlist.h>

#include "wire/http.h"
#include "wire/http2/state.h"

enum {
    /* Below the server's quota of calls for one owner, so that a burst waits in the client's own
     * queue. */
    OFFERED_STREAMS = 384,
    MAX_STREAMS = 1024,
    WINDOW = 1 << 20, /* per stream; the connection's window never runs out */
    MAX_FRAME = 64 << 10,
    BATCH = 256 << 10,
    FIELD_OVERHEAD = 32, /* as RFC 9113 counts */
};

static struct http2_stream *find(nghttp2_session *session, int32_t id)
{
    return nghttp2_session_get_stream_user_data(session, id);
}

static size_t to_fields(const char *const *headers, nghttp2_nv *fields, size_t room)
{
    size_t count = 0;
    for (; *headers && count < room; headers += 2)
        fields[count++] = (nghttp2_nv){(uint8_t *)headers[0], (uint8_t *)headers[1],
                                       strlen(headers[0]), strlen(headers[1])};
    return count;
}

static ssize_t read_outbox(nghttp2_session *session, int32_t id, uint8_t *into, size_t room,
                           uint32_t *flags, nghttp2_data_source *source, void *connection)
{
    struct http2_stream *stream = source->ptr;
    if (stream->outbox.failed || stream->trailers.failed)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    size_t left = stream->outbox.size - stream->sent, size = left < room ? left : room;
    memcpy(into, buffer_text(&stream->outbox) + stream->sent, size);
    stream->sent += size;
    wakeup_set(&stream->for_writer, true);
    if (size < left || !stream->has_written_all)
        return size ? (ssize_t)size : NGHTTP2_ERR_DEFERRED;

    nghttp2_nv fields[HTTP2_MAX_OWN_HEADERS];
    size_t count = to_fields(strv_list(&stream->trailers), fields, ARRAY_SIZE(fields));
    *flags |= NGHTTP2_DATA_FLAG_EOF | (count ? NGHTTP2_DATA_FLAG_NO_END_STREAM : 0);
    if (count && nghttp2_submit_trailer(session, id, fields, count) < 0)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    return (ssize_t)size;
}

int session_submit(struct http2_stream *stream, const char *const *headers)
{
    size_t count = 0;
    while (headers[2 * count])
        count++;
    AUTO_FREE nghttp2_nv *fields = calloc(count + 1, sizeof(*fields));
    if (!fields)
        return NGHTTP2_ERR_NOMEM;
    to_fields(headers, fields, count);
    nghttp2_session *session = stream->connection->session;
    nghttp2_data_provider body = {{.ptr = stream}, read_outbox};
    if (stream->connection->service)
        return nghttp2_submit_response(session, stream->id, fields, count,
                                       stream->has_written_all ? NULL : &body);
    return stream->id = nghttp2_submit_request(session, NULL, fields, count, &body, stream);
}

static bool is_request(const nghttp2_frame *frame)
{
    return frame->hd.type == NGHTTP2_HEADERS && frame->headers.cat == NGHTTP2_HCAT_REQUEST;
}

static int on_begin_headers(nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    if (!is_request(frame))
        return 0;
    struct http2_stream *stream = streams_add(connection);
    if (!stream)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    stream->id = frame->hd.stream_id;
    return nghttp2_session_set_stream_user_data(session, stream->id, stream);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *connection)
{
    struct http2_stream *stream = find(session, frame->hd.stream_id);
    if (!stream)
        return 0;
    stream->fields_size += name_size + value_size + FIELD_OVERHEAD;
    strv_add(&stream->fields, (const char *)name);
    strv_add(&stream->fields, (const char *)value);
    bool is_kept = stream->fields_size <= HTTP_MAX_HEAD && !stream->fields.failed;
    return is_kept ? 0 : NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
}

static int on_data(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                   size_t size, void *connection)
{
    struct http2_stream *stream = find(session, id);
    if (stream && stream->is_held)
        buffer_append(&stream->inbox, data, size);
    return nghttp2_session_consume_connection(session, size);
}

static void *handle(void *payload)
{
    struct http2_stream *stream = payload;
    const struct http2_service *service = stream->connection->service;
    service->handle(stream, service->payload);
    http2_close(stream);
    return NULL;
}

/* Limits running handlers, not open streams, which a client can reset as fast as it opens them (the
 * Rapid Reset attack). */
static int start_handler(struct http2 *connection, struct http2_stream *stream)
{
    struct thread thread = {0};
    if (connection->held >= MAX_STREAMS || hutch_cancel_new(&stream->gone, NULL) != HUTCH_OK ||
        thread_start(&thread, handle, stream, NULL) != HUTCH_OK)
        return nghttp2_submit_rst_stream(connection->session, 0, stream->id,
                                         NGHTTP2_REFUSED_STREAM);
    stream->is_held = true;
    connection->held++;
    return pthread_detach(thread.id);
}

static bool ends_stream(const nghttp2_frame *frame)
{
    return (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) &&
           (frame->hd.flags & NGHTTP2_FLAG_END_STREAM);
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *payload)
{
    struct http2 *connection = payload;
    struct http2_stream *stream = find(session, frame->hd.stream_id);
    if (frame->hd.type == NGHTTP2_PING && (frame->hd.flags & NGHTTP2_FLAG_ACK)) {
        connection->pings_answered++;
        DL_FOREACH (connection->streams, stream)
            wakeup_set(&stream->for_reader, true);
    }
    if (!stream)
        return 0;
    stream->has_read_all |= ends_stream(frame);
    wakeup_set(&stream->for_reader, true);
    return is_request(frame) ? start_handler(connection, stream) : 0;
}

/* Once the whole response is sent, tell a client that is still sending to stop. */
static int on_frame_sent(nghttp2_session *session, const nghttp2_frame *frame, void *payload)
{
    const struct http2 *connection = payload;
    int32_t id = frame->hd.stream_id;
    if (connection->service && ends_stream(frame) &&
        !nghttp2_session_get_stream_remote_close(session, id))
        return nghttp2_submit_rst_stream(session, 0, id, NGHTTP2_NO_ERROR);
    return 0;
}

static int on_close(nghttp2_session *session, int32_t id, uint32_t code, void *connection)
{
    struct http2_stream *stream = find(session, id);
    if (!stream)
        return 0;
    bool is_refusal = code == NGHTTP2_REFUSED_STREAM;
    stream->was_refused = is_refusal && stream->fields.count == 0;
    streams_retire(stream, is_refusal ? HUTCH_ERR_UNAVAILABLE : HUTCH_ERR_CANCELLED);
    return 0;
}

DEFINE_AUTO(nghttp2_session_callbacks *, nghttp2_session_callbacks_del)
DEFINE_AUTO(nghttp2_option *, nghttp2_option_del)

hutch_status session_open(struct http2 *connection, hutch_error **err)
{
    AUTO(nghttp2_session_callbacks_delp) nghttp2_session_callbacks *callbacks = NULL;
    AUTO(nghttp2_option_delp) nghttp2_option *option = NULL;
    if (nghttp2_session_callbacks_new(&callbacks) < 0 || nghttp2_option_new(&option) < 0)
        return error_no_memory(err);
    nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, on_begin_headers);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_data);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_frame_send_callback(callbacks, on_frame_sent);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_option_set_no_auto_window_update(option, 1);
    nghttp2_option_set_no_closed_streams(option, 1);

    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, OFFERED_STREAMS},
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW},
        {NGHTTP2_SETTINGS_MAX_FRAME_SIZE, MAX_FRAME},
        {NGHTTP2_SETTINGS_MAX_HEADER_LIST_SIZE, HTTP_MAX_HEAD},
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
    };
    nghttp2_session **session = &connection->session;
    if ((connection->service ? nghttp2_session_server_new2 : nghttp2_session_client_new2)(
            session, callbacks, connection, option) < 0 ||
        nghttp2_submit_settings(*session, 0, settings, ARRAY_SIZE(settings)) < 0 ||
        nghttp2_session_set_local_window_size(*session, 0, 0, 64 * WINDOW) < 0)
        return error_no_memory(err);
    return wakeup_open(&connection->wakeup, err);
}

void session_end(struct http2 *connection)
{
    struct http2_stream *stream, *next;
    connection->is_over = true;
    DL_FOREACH_SAFE (connection->streams, stream, next)
        if (!stream->is_closed)
            streams_retire(stream, HUTCH_ERR_UNAVAILABLE);
    wakeup_set(&connection->wakeup, true);
}

static bool fill_outbox(struct http2 *connection)
{
    const uint8_t *frame;
    ssize_t size = 0;
    while (connection->outbox.size < BATCH &&
           (size = nghttp2_session_mem_send(connection->session, &frame)) > 0)
        buffer_append(&connection->outbox, frame, (size_t)size);
    return size >= 0 && !connection->outbox.failed;
}

void session_flush(struct http2 *connection)
{
    struct buffer *outbox = &connection->outbox;
    short was_awaited = connection->awaited;
    for (connection->awaited = 0; !connection->is_over && !connection->awaited;) {
        size_t taken = 0;
        if (!fill_outbox(connection) ||
            (outbox->size &&
             stream_try_write(connection->socket, (struct slice){outbox->data, outbox->size},
                              &taken, &connection->awaited, NULL) != HUTCH_OK))
            session_end(connection);
        if (outbox->size == 0)
            break;
        buffer_consume(outbox, taken);
    }
    if (connection->awaited && !was_awaited)
        wakeup_set(&connection->wakeup, true);
}
