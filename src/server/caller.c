#include "server/caller.h"

#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/io.h"
#include "server/server.h"
#include "wire/http2.h"

enum {
    TIMEOUT_MS = 30 * 1000, /* to answer a ping, or to take the last of a reply */
    MAX_KEYLESS = 8, /* unauthenticated requests of one connection that may wait for a body */
};

struct caller1 {
    struct caller caller;
    struct request *request;
    unsigned status;
    const char *type;
};
#define ONE(caller) ((struct caller1 *)(caller))

static const char *header1(struct caller *caller, const char *name)
{
    return http_head_get(ONE(caller)->request->head, name);
}

static bool next_header1(struct caller *caller, struct http_field *field)
{
    return http_head_next(ONE(caller)->request->head, field);
}

static hutch_status trust1(struct caller *caller, hutch_cancel **gone, hutch_error **err)
{
    return request_watch(ONE(caller)->request, gone, err);
}

static hutch_status read1(struct caller *caller, struct buffer *out, uint64_t deadline,
                          const hutch_cancel *cancel, hutch_error **err)
{
    return request_read_some(ONE(caller)->request, out, deadline, cancel, err);
}

/* Over HTTP/1.1 a cancelled body has no end, so it cannot be taken for a complete one. */
static hutch_status confirm1(struct caller *caller, hutch_error **err)
{
    return cancel_check(ONE(caller)->request->cancel, err);
}

static hutch_status begin1(struct caller *caller, unsigned status, const char *type,
                           const char *const *headers, hutch_error **err)
{
    ONE(caller)->status = status;
    ONE(caller)->type = type;
    for (; headers && *headers; headers += 2)
        reply_header(ONE(caller)->request, headers[0], headers[1]);
    return buffer_check(&ONE(caller)->request->headers, err);
}

static hutch_status write1(struct caller *caller, const struct buffer *data, hutch_error **err)
{
    struct caller1 *self = ONE(caller);
    if (!self->request->replying)
        reply_begin(self->request, self->status, self->type);
    return reply_send(self->request, data)
               ? HUTCH_OK
               : error_set(err, HUTCH_ERR_CANCELLED, "the client has left, or stopped reading");
}

static void end1(struct caller *caller, const struct buffer *data, const char *const *trailers)
{
    reply_end(ONE(caller)->request, ONE(caller)->status, ONE(caller)->type, data);
}

static hutch_status proxy1(struct caller *caller, struct proxy *proxy, hutch_error **err)
{
    return proxy_http1(proxy, ONE(caller)->request, err);
}

void caller_handle(struct request *request, void *unused)
{
    static const struct caller_calls calls = {
        header1, next_header1, trust1, read1, confirm1, begin1, write1, end1, .proxy = proxy1};
    const struct http_head *head = request->head;
    struct caller1 self = {{&calls, http_head_method(head), http_head_target(head)}, request};
    caller_dispatch(&self.caller);
}

struct connection2 {
    struct request *whole;
    atomic_int keyless;
};

struct caller2 {
    struct caller caller;
    struct http2_stream *stream;
    struct connection2 *connection;
    bool is_trusted;
};
#define TWO(caller) ((struct caller2 *)(caller))

static const char *header2(struct caller *caller, const char *name)
{
    return http2_header(TWO(caller)->stream, name);
}

static bool next_header2(struct caller *caller, struct http_field *field)
{
    return http2_next_header(TWO(caller)->stream, &field->name, &field->value);
}

static hutch_status trust2(struct caller *caller, hutch_cancel **gone, hutch_error **err)
{
    request_pin(TWO(caller)->connection->whole);
    TWO(caller)->is_trusted = true;
    *gone = http2_gone(TWO(caller)->stream);
    return HUTCH_OK;
}

static hutch_status read2(struct caller *caller, struct buffer *out, uint64_t deadline,
                          const hutch_cancel *cancel, hutch_error **err)
{
    struct caller2 *self = TWO(caller);
    if (self->is_trusted)
        return http2_read(self->stream, out, deadline, cancel, err);
    hutch_status status =
        ++self->connection->keyless > MAX_KEYLESS
            ? error_set(err, HUTCH_ERR_QUOTA, "this connection has too many requests with no key")
            : http2_read(self->stream, out, deadline, cancel, err);
    self->connection->keyless--;
    return status;
}

/* grpc-js ends a stream that it cancels, and only then resets it. */
static hutch_status confirm2(struct caller *caller, hutch_error **err)
{
    return http2_sync(TWO(caller)->stream, clock_deadline(TIMEOUT_MS), NULL, err);
}

static hutch_status respond2(struct caller *caller, unsigned status, const char *type,
                             const char *const *headers, bool has_body, hutch_error **err)
{
    char code[8];
    const char *all[2 * HTTP2_MAX_OWN_HEADERS + 1] = {":status", code, "content-type", type};
    snprintf(code, sizeof(code), "%u", status);
    for (size_t i = 0; headers && headers[i]; i++)
        all[4 + i] = headers[i];
    return http2_respond(TWO(caller)->stream, all, has_body, err);
}

static hutch_status begin2(struct caller *caller, unsigned status, const char *type,
                           const char *const *headers, hutch_error **err)
{
    return respond2(caller, status, type, headers, true, err);
}

static hutch_status write2(struct caller *caller, const struct buffer *data, hutch_error **err)
{
    struct http2_stream *stream = TWO(caller)->stream;
    return http2_write(stream, (struct slice){data->data, data->size}, HUTCH_FOREVER,
                       http2_gone(stream), err);
}

/* A stopping server waits only for calls, so a call must last until its reply has been sent. */
static void wait_until_sent(struct caller2 *self)
{
    if (self->is_trusted)
        io_wait(cancel_fd(http2_gone(self->stream)), POLLIN, clock_deadline(TIMEOUT_MS), NULL,
                NULL);
}

static void end2(struct caller *caller, const struct buffer *data, const char *const *trailers)
{
    if (data->failed)
        return;
    size_t size = strcmp(caller->method, "HEAD") == 0 ? 0 : data->size;
    http2_end(TWO(caller)->stream, (struct slice){buffer_text(data), size}, trailers);
    wait_until_sent(TWO(caller));
}

static void answer_bare2(struct caller *caller, unsigned status, const char *type,
                         const char *const *headers)
{
    if (respond2(caller, status, type, headers, false, NULL) == HUTCH_OK)
        wait_until_sent(TWO(caller));
}

static hutch_status proxy2(struct caller *caller, struct proxy *proxy, hutch_error **err)
{
    TRY(proxy_http2(proxy, TWO(caller)->connection->whole, TWO(caller)->stream, err));
    wait_until_sent(TWO(caller));
    return HUTCH_OK;
}

static void handle2(struct http2_stream *stream, void *connection)
{
    static const struct caller_calls calls = {header2, next_header2, trust2, read2,        confirm2,
                                              begin2,  write2,       end2,   answer_bare2, proxy2};
    struct caller2 self = {
        {&calls, http2_header(stream, ":method"), http2_header(stream, ":path"), true},
        stream,
        connection};
    caller_dispatch(&self.caller);
    if (self.is_trusted)
        request_unpin(self.connection->whole);
}

static void serve2(struct request *whole, void *unused)
{
    struct connection2 connection = {whole};
    struct http2_service service = {handle2, &connection, server.draining, whole->stopping};
    http2_serve(whole->stream, &service);
}

hutch_status callers_serve(struct httpd_listener *listener, const hutch_cancel *cancel,
                           hutch_error **err)
{
    listener->take_http2 = serve2;
    return httpd_serve(listener, caller_handle, NULL, cancel, err);
}
