/* The proxy for a client of HTTP/2. Its calls block, so a request's body has a thread of its own.
 */
#include "wire/proxy.h"

#include <stdatomic.h>
#include <strings.h>

#include "base/cancel.h"
#include "base/io.h"
#include "base/strv.h"
#include "base/thread.h"

enum {
    /* In this process. A connection has many streams, so the limit on those does not bound them. */
    MAX_PASSAGES = 1024
};

struct passage {
    struct proxy *proxy;
    struct request *connection;
    struct http2_stream *client;
    pthread_mutex_t lock; /* of the server's stream; never held while waiting */
    struct buffer upload; /* read from the client, and not yet sent */
    bool adds_chunks;
    struct thread uploader;
    struct http_head *response;
};

static hutch_status try_write(struct passage *self, struct slice data, size_t *taken, short *events,
                              hutch_error **err)
{
    LOCKED(&self->lock);
    return stream_try_write(self->proxy->server, data, taken, events, err);
}

static hutch_status try_peek(struct passage *self, struct slice *data, short *events,
                             hutch_error **err)
{
    LOCKED(&self->lock);
    return stream_try_peek(self->proxy->server, data, events, err);
}

static hutch_status await(struct passage *self, short events, hutch_error **err)
{
    if (events)
        return io_wait(stream_fd(self->proxy->server), events, HUTCH_FOREVER, self->proxy->cancel,
                       err);
    request_touch(self->connection);
    return cancel_check(self->proxy->cancel, err);
}

static hutch_status send_all(struct passage *self, struct buffer *data, hutch_error **err)
{
    TRY(buffer_check(data, err));
    for (size_t sent = 0, taken; sent < data->size; sent += taken) {
        short events;
        TRY(try_write(self, (struct slice){data->data + sent, data->size - sent}, &taken, &events,
                      err));
        TRY(await(self, events, err));
    }
    buffer_truncate(data, 0);
    return HUTCH_OK;
}

static hutch_status peek(struct passage *self, struct slice *data, hutch_error **err)
{
    for (short events = 1; events;) {
        TRY(try_peek(self, data, &events, err));
        TRY(await(self, events, err));
    }
    return HUTCH_OK;
}

/* If this fails, the response tells why: the server has closed, or the client has left. */
static hutch_status send_body(struct passage *self)
{
    AUTO(buffer_done) struct buffer chunk = {0};
    struct buffer *piece = &self->upload;
    for (bool has_ended = false; !has_ended;) {
        if (piece->size == 0)
            TRY(http2_read(self->client, piece, HUTCH_FOREVER, self->proxy->cancel, NULL));
        has_ended = piece->size == 0;
        if (self->adds_chunks) {
            buffer_printf(&chunk, "%zx\r\n", piece->size);
            buffer_append(&chunk, buffer_text(piece), piece->size);
            buffer_printf(&chunk, "\r\n");
            buffer_truncate(piece, 0);
        }
        TRY(send_all(self, self->adds_chunks ? &chunk : piece, NULL));
    }
    return HUTCH_OK;
}

static void *run_uploader(void *self)
{
    send_body(self);
    return NULL;
}

/* HTTP/2 may split the cookies, and HTTP/1.1 must have them in one header. */
static void put_fields(struct passage *self, struct buffer *out)
{
    AUTO(buffer_done) struct buffer cookies = {0};
    for (struct http_field field = {0};
         http2_next_header(self->client, &field.name, &field.value);) {
        if (strcmp(field.name, "cookie") == 0)
            buffer_printf(&cookies, "%s%s", cookies.size ? "; " : "", field.value);
        else if (*field.name != ':')
            proxy_put_field(self->proxy, field, out);
    }
    if (cookies.size)
        proxy_put_field(self->proxy, (struct http_field){"cookie", cookies.data}, out);
    out->failed |= cookies.failed;
}

static hutch_status send_request(struct passage *self, hutch_error **err)
{
    const char *method = http2_header(self->client, ":method");
    const char *path = http2_header(self->client, ":path");
    if (!*path || strpbrk(path, " \t") || strpbrk(method, " \t"))
        return error_set(err, HUTCH_ERR_INVALID, "the request has no valid path and method");
    bool has_body =
        http2_read(self->client, &self->upload, 0, NULL, NULL) != HUTCH_OK || self->upload.size > 0;
    self->adds_chunks = has_body && !*http2_header(self->client, "content-length");

    AUTO(buffer_done) struct buffer head = {0};
    buffer_printf(&head, "%s %s HTTP/1.1\r\n", method, path);
    proxy_put_origin(self->proxy, self->connection->stream,
                     http2_header(self->client, ":authority"), &head);
    put_fields(self, &head);
    buffer_printf(&head, "%sConnection: close\r\n\r\n",
                  self->adds_chunks ? "Transfer-Encoding: chunked\r\n" : "");
    TRY(send_all(self, &head, err));
    return has_body ? thread_start(&self->uploader, run_uploader, self, err) : HUTCH_OK;
}

static hutch_status closed_early(hutch_error **err)
{
    return error_set(err, HUTCH_ERR_UNAVAILABLE, "the server closed the connection");
}

static hutch_status read_head(struct passage *self, hutch_error **err)
{
    http_head_free(TAKE_PTR(self->response));
    TRY(http_head_new(false, &self->response, err));
    while (!http_head_is_whole(self->response)) {
        struct slice data;
        size_t used;
        TRY(peek(self, &data, err));
        if (data.size == 0)
            return closed_early(err);
        TRY(http_head_feed(self->response, data.data, data.size, &used, err));
        stream_skip(self->proxy->server, used);
    }
    return HUTCH_OK;
}

static hutch_status pass_head(struct passage *self, bool has_body, hutch_error **err)
{
    AUTO(strv_done) struct strv fields = {0};
    strv_add(&fields, ":status");
    strv_addf(&fields, "%u", http_head_status(self->response));
    HTTP_FOREACH (field, self->response) {
        if (proxy_is_hop(field) || strcasecmp(field.name, "Transfer-Encoding") == 0)
            continue;
        strv_add(&fields, field.name); /* nghttp2 puts it in lower case */
        strv_add(&fields, field.value);
    }
    TRY(strv_check(&fields, err));
    self->proxy->has_replied = true;
    return http2_respond(self->client, strv_list(&fields), has_body, err);
}

/* The first piece is empty, and sends the headers. */
static hutch_status pass_body(struct passage *self, hutch_error **err)
{
    AUTO(buffer_done) struct buffer piece = {0};
    for (struct slice data = slice_of("");;) {
        size_t used;
        bool has_ended;
        buffer_truncate(&piece, 0);
        TRY(http_head_take_body(self->response, data.data, data.size, &piece, &used, &has_ended,
                                err));
        stream_skip(self->proxy->server, used);
        TRY(http2_write(self->client, (struct slice){buffer_text(&piece), piece.size},
                        HUTCH_FOREVER, self->proxy->cancel, err));
        if (has_ended)
            return HUTCH_OK;
        TRY(peek(self, &data, err));
        if (data.size == 0)
            return http_head_finish(self->response) ? HUTCH_OK : closed_early(err);
    }
}

static hutch_status pass(struct passage *self, hutch_error **err)
{
    TRY(send_request(self, err));
    while (!self->response || http_head_status(self->response) < 200)
        TRY(read_head(self, err));
    bool has_body = proxy_has_body(http2_header(self->client, ":method"), self->response);
    TRY(pass_head(self, has_body, err));
    if (has_body) {
        TRY(pass_body(self, err));
        http2_end(self->client, slice_of(""), NULL);
    }
    return HUTCH_OK;
}

hutch_status proxy_http2(struct proxy *proxy, struct request *connection,
                         struct http2_stream *stream, hutch_error **err)
{
    static atomic_int count;
    struct passage self = {proxy, connection, stream, PTHREAD_MUTEX_INITIALIZER};
    struct cancel_link link = {0};
    cancel_link(&link, http2_gone(stream), proxy->cancel);
    hutch_status status =
        ++count > MAX_PASSAGES
            ? error_set(err, HUTCH_ERR_QUOTA, "too many requests over HTTP/2 are in progress")
            : pass(&self, err);
    count--;
    cancel_unlink(&link);
    hutch_cancel_trigger(proxy->cancel);
    thread_join(&self.uploader);
    buffer_done(&self.upload);
    http_head_free(self.response);
    return status;
}
