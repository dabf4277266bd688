#include "wire/request.h"

#include <strings.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "wire/stream.h"
#include "wire/url.h"

enum {
    /* A client has this long to send or to take each STRIDE bytes. */
    PATIENCE_MS = 30000,
    STRIDE = 64 << 10,
};

bool request_has_parameter(const struct request *request, const char *name, const char *value)
{
    size_t name_size = strlen(name);
    for (const char *at = request->path.data + request->path.size; *at;) {
        struct slice pair = {at + 1, strcspn(at + 1, "&")};
        at = pair.data + pair.size;
        if (strncmp(pair.data, name, name_size) != 0 || pair.data[name_size] != '=')
            continue;
        AUTO(buffer_done) struct buffer text = {0};
        struct slice given = {pair.data + name_size + 1, pair.size - name_size - 1};
        return !value || (url_unescape(given, &text) && strcmp(buffer_text(&text), value) == 0);
    }
    return false;
}

static void abandon(struct request *request)
{
    request->is_broken = true;
    shutdown(stream_fd(request->stream), SHUT_RDWR);
}

static bool put(struct request *request, struct slice data)
{
    while (data.size > 0 && !request->is_broken) {
        struct slice stride = {data.data, data.size < STRIDE ? data.size : STRIDE};
        if (stream_write(request->stream, stride, clock_deadline(PATIENCE_MS), request->stopping,
                         NULL) != HUTCH_OK)
            abandon(request);
        data = (struct slice){data.data + stride.size, data.size - stride.size};
    }
    return !request->is_broken;
}

/* Sends `opening`, `body` and `closing`, in one packet if they are small. */
static bool put_around(struct request *request, struct buffer *opening, struct slice body,
                       const char *closing)
{
    if (body.size < STRIDE) {
        buffer_append(opening, body.data, body.size);
        buffer_printf(opening, "%s", closing);
        body.size = 0;
        closing = "";
    }
    if (opening->failed)
        abandon(request);
    return put(request, (struct slice){opening->data, opening->size}) && put(request, body) &&
           put(request, slice_of(closing));
}

static hutch_status too_large(size_t limit, hutch_error **err)
{
    return error_set(err, HUTCH_ERR_QUOTA, "the request is over the limit of %zu MiB", limit >> 20);
}

hutch_status request_read_some(struct request *request, struct buffer *out, uint64_t deadline,
                               const hutch_cancel *cancel, hutch_error **err)
{
    if (!request->was_invited &&
        strcasecmp(http_head_get(request->head, "Expect"), "100-continue") == 0)
        put(request, slice_of("HTTP/1.1 100 Continue\r\n\r\n"));
    request->was_invited = true;
    for (size_t before = out->size; out->size == before && !request->was_read;)
        TRY(receive_body(request->stream, request->head, deadline,
                         cancel ? cancel : request->stopping, out, &request->was_read, err));
    return HUTCH_OK;
}

hutch_status request_read(struct request *request, size_t limit, struct buffer *out,
                          hutch_error **err)
{
    if (strtoull(http_head_get(request->head, "Content-Length"), NULL, 10) > limit)
        return too_large(limit, err);

    uint64_t deadline = 0;
    for (size_t goal = 0; !request->was_read;) {
        if (out->size >= goal) {
            goal = out->size + STRIDE;
            deadline = clock_deadline(PATIENCE_MS);
        }
        TRY(request_read_some(request, out, deadline, NULL, err));
        if (out->size > limit)
            return too_large(limit, err);
    }
    return HUTCH_OK;
}

void reply_header(struct request *request, const char *name, const char *value)
{
    buffer_printf(&request->headers, "%s: %s\r\n", name, value);
    request->has_length |= strcasecmp(name, "Content-Length") == 0;
}

static bool is_chunked(const struct request *request)
{
    return !request->has_length && http_head_takes_chunks(request->head);
}

static void append_head(struct buffer *out, struct request *request, unsigned status,
                        const char *type)
{
    size_t used;
    if (request->head && !request->was_read)
        http_head_skip_body(request->head, "", 0, &used, &request->was_read, NULL);
    request->is_last |= !request->was_read || !http_head_keeps_alive(request->head) ||
                        !http_head_takes_chunks(request->head);
    request->replying = true;
    buffer_printf(out,
                  "HTTP/1.1 %u %s\r\nContent-Type: %s\r\nCache-Control: no-store\r\n"
                  "X-Content-Type-Options: nosniff\r\n%s%s",
                  status, status < 300 ? "OK" : "Error", type, buffer_text(&request->headers),
                  request->is_last ? "Connection: close\r\n" : "");
}

void reply_begin(struct request *request, unsigned status, const char *type)
{
    AUTO(buffer_done) struct buffer head = {0};
    append_head(&head, request, status, type);
    put_around(request, &head, slice_of(""),
               is_chunked(request) ? "Transfer-Encoding: chunked\r\n\r\n" : "\r\n");
}

static bool put_piece(struct request *request, struct slice piece, bool is_last)
{
    if (!is_chunked(request))
        return put(request, piece);
    AUTO(buffer_done) struct buffer size = {0};
    if (piece.size == 0)
        return put(request, slice_of(is_last ? "0\r\n\r\n" : ""));
    buffer_printf(&size, "%zx\r\n", piece.size);
    return put_around(request, &size, piece, is_last ? "\r\n0\r\n\r\n" : "\r\n");
}

static struct slice checked(struct request *request, const struct buffer *text)
{
    if (text->failed)
        abandon(request);
    return (struct slice){buffer_text(text), text->size};
}

bool reply_send(struct request *request, const struct buffer *piece)
{
    return put_piece(request, checked(request, piece), false);
}

static void finish(struct request *request, unsigned status, const char *type, struct slice body)
{
    if (request->replying) {
        put_piece(request, body, true);
        return;
    }
    AUTO(buffer_done) struct buffer head = {0};
    append_head(&head, request, status, type);
    if (!request->has_length)
        buffer_printf(&head, "Content-Length: %zu\r\n", body.size);
    buffer_printf(&head, "\r\n");
    bool is_head = request->head && strcmp(http_head_method(request->head), "HEAD") == 0;
    put_around(request, &head, is_head ? slice_of("") : body, "");
}

void reply_end(struct request *request, unsigned status, const char *type,
               const struct buffer *body)
{
    finish(request, status, type, checked(request, body));
}

void reply_text(struct request *request, unsigned status, const char *type, const char *body)
{
    finish(request, status, type, slice_of(body));
}
