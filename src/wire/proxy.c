#include "wire/proxy.h"

#include <netdb.h>
#include <strings.h>

#include "base/strv.h"
#include "wire/bridge.h"

struct passage {
    struct bridge bridge; /* first, so that a bridge is its passage */
    struct proxy *proxy;
    struct request *request;
    struct http_head *response;
    bool asks_upgrade;
    bool adds_chunks; /* the response ends with the server's connection, and the client's goes on */
};

static bool is_named(struct http_field field, const char *const *names)
{
    while (*names && strcasecmp(field.name, *names) != 0)
        names++;
    return *names;
}

bool proxy_is_hop(struct http_field field)
{
    return is_named(field, ARGS("Connection", "Keep-Alive", "Proxy-Connection", "Upgrade",
                                "HTTP2-Settings", "TE"));
}

void proxy_put_origin(const struct proxy *proxy, const struct stream *client, const char *host,
                      struct buffer *out)
{
    struct sockaddr_storage peer;
    socklen_t size = sizeof(peer);
    char address[INET6_ADDRSTRLEN];
    buffer_printf(out, "Host: %s\r\nX-Forwarded-Host: %s\r\nX-Forwarded-Proto: http%s\r\n",
                  proxy->host ?: host, host, stream_is_secure(client) ? "s" : "");
    if (getpeername(stream_fd(client), (struct sockaddr *)&peer, &size) == 0 &&
        getnameinfo((struct sockaddr *)&peer, size, address, sizeof(address), NULL, 0,
                    NI_NUMERICHOST) == 0)
        buffer_printf(out, "X-Forwarded-For: %s\r\n", address);
}

void proxy_put_field(const struct proxy *proxy, struct http_field field, struct buffer *out)
{
    if (!proxy_is_hop(field) && !is_named(field, ARGS("Host", "Forwarded")) &&
        strncasecmp(field.name, "X-Forwarded-", strlen("X-Forwarded-")) != 0 &&
        !(proxy->withholds && proxy->withholds(field, proxy->payload)))
        buffer_printf(out, "%s: %s\r\n", field.name, field.value);
}

bool proxy_has_body(const char *method, const struct http_head *response)
{
    unsigned status = http_head_status(response);
    return strcmp(method, "HEAD") != 0 && status != 204 && status != 304;
}

static void put_upgrade(const struct http_head *head, struct buffer *out)
{
    if (*http_head_get(head, "Upgrade"))
        buffer_printf(out, "Connection: Upgrade\r\nUpgrade: %s\r\n",
                      http_head_get(head, "Upgrade"));
}

static void put_request(struct passage *self)
{
    const struct http_head *head = self->request->head;
    struct buffer *out = &self->bridge.backlog[SIDE_CLIENT];
    buffer_printf(out, "%s %s HTTP/1.%d\r\n", http_head_method(head), http_head_target(head),
                  http_head_takes_chunks(head));
    proxy_put_origin(self->proxy, self->request->stream, http_head_get(head, "Host"), out);
    HTTP_FOREACH (field, head)
        proxy_put_field(self->proxy, field, out);
    if (self->asks_upgrade)
        put_upgrade(head, out);
    else if (!self->proxy->is_kept)
        buffer_printf(out, "Connection: close\r\n");
    buffer_printf(out, "\r\n");
}

/* What follows the request is held, and not read, as it is the next one. */
static hutch_status pass_request_body(struct passage *self, struct slice data, size_t *used,
                                      hutch_error **err)
{
    struct request *request = self->request;
    *used = 0;
    self->bridge.is_held[SIDE_CLIENT] = request->was_read && data.size > 0;
    if (!request->was_read && http_head_skip_body(request->head, data.data, data.size, used,
                                                  &request->was_read, NULL) != HUTCH_OK)
        return error_set(err, HUTCH_ERR_INVALID, "the request's body is malformed");
    buffer_append(&self->bridge.backlog[SIDE_CLIENT], data.data, *used);
    return HUTCH_OK;
}

/* Leaves the head open for more headers. */
static struct buffer *begin_head(struct passage *self)
{
    struct buffer *out = &self->bridge.backlog[SIDE_SERVER];
    buffer_printf(out, "HTTP/1.1 %03u %s\r\n", http_head_status(self->response),
                  http_head_reason(self->response));
    HTTP_FOREACH (field, self->response)
        if (!proxy_is_hop(field))
            buffer_printf(out, "%s: %s\r\n", field.name, field.value);
    return out;
}

static hutch_status begin_tunnel(struct passage *self, hutch_error **err)
{
    if (!self->asks_upgrade || !self->request->was_read)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the server switched protocols unasked");
    struct buffer *out = begin_head(self);
    put_upgrade(self->response, out);
    buffer_printf(out, "\r\n");
    self->request->replying = self->request->is_last = true;
    self->bridge.filter = NULL;
    self->bridge.is_held[SIDE_CLIENT] = false;
    return HUTCH_OK;
}

static void begin_response(struct passage *self)
{
    struct request *request = self->request;
    const char *coding = http_head_get(self->response, "Transfer-Encoding");
    bool has_body = proxy_has_body(http_head_method(request->head), self->response);
    bool has_end = !has_body || strcasecmp(coding, "chunked") == 0 ||
                   *http_head_get(self->response, "Content-Length");
    self->adds_chunks = !has_end && !*coding && http_head_takes_chunks(request->head);
    request->is_last |= !(has_end || self->adds_chunks) || !http_head_keeps_alive(request->head) ||
                        !http_head_takes_chunks(request->head);
    request->replying = true;
    self->bridge.is_held[SIDE_SERVER] = !has_body;
    buffer_printf(begin_head(self), "%s%s\r\n",
                  self->adds_chunks ? "Transfer-Encoding: chunked\r\n" : "",
                  request->is_last ? "Connection: close\r\n" : "");
}

static hutch_status pass_response_head(struct passage *self, struct slice data, size_t *used,
                                       hutch_error **err)
{
    if (!self->response)
        TRY(http_head_new(false, &self->response, err));
    TRY(http_head_feed(self->response, data.data, data.size, used, err));
    if (!http_head_is_whole(self->response))
        return HUTCH_OK;

    unsigned status = http_head_status(self->response);
    if (http_head_is_connect(self->request->head) ? status / 100 == 2 : status == 101)
        return begin_tunnel(self, err);
    if (status >= 200) {
        begin_response(self);
        return HUTCH_OK;
    }
    if (status != 101 && http_head_takes_chunks(self->request->head))
        buffer_printf(begin_head(self), "\r\n");
    http_head_free(TAKE_PTR(self->response));
    return HUTCH_OK;
}

static hutch_status pass_response(struct passage *self, struct slice data, size_t *used,
                                  hutch_error **err)
{
    struct buffer *out = &self->bridge.backlog[SIDE_SERVER];
    bool *has_ended = &self->bridge.is_held[SIDE_SERVER];
    size_t size;
    *used = 0;
    if (!self->request->replying)
        TRY(pass_response_head(self, data, used, err));
    if (!self->request->replying || !self->bridge.filter || *has_ended)
        return HUTCH_OK;

    TRY(http_head_skip_body(self->response, data.data + *used, data.size - *used, &size, has_ended,
                            err));
    if (self->adds_chunks && size)
        buffer_printf(out, "%zx\r\n", size);
    buffer_append(out, data.data + *used, size);
    if (self->adds_chunks && size)
        buffer_printf(out, "\r\n");
    *used += size;
    return HUTCH_OK;
}

static hutch_status end_response(struct passage *self, hutch_error **err)
{
    if (!self->request->replying || !http_head_finish(self->response))
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the server closed the connection");
    if (self->adds_chunks)
        buffer_printf(&self->bridge.backlog[SIDE_SERVER], "0\r\n\r\n");
    self->bridge.is_held[SIDE_SERVER] = true;
    return HUTCH_OK;
}

static hutch_status filter(struct bridge *bridge, enum side from, struct slice data, size_t *used,
                           hutch_error **err)
{
    struct passage *self = (struct passage *)bridge;
    if (from == SIDE_CLIENT)
        return pass_request_body(self, data, used, err);
    return data.size ? pass_response(self, data, used, err) : end_response(self, err);
}

hutch_status proxy_http1(struct proxy *proxy, struct request *request, hutch_error **err)
{
    struct passage self = {
        {{request->stream, proxy->server}, proxy->cancel, filter}, proxy, request};
    /* An upgrade to HTTP/2 would give the server all of the client's later requests. */
    self.asks_upgrade = http_head_upgrades(request->head) &&
                        !strcasestr(http_head_get(request->head, "Upgrade"), "h2");
    size_t used;
    put_request(&self);
    hutch_status status = pass_request_body(&self, slice_of(""), &used, err);
    if (status == HUTCH_OK)
        status = bridge_run(&self.bridge, request, err);
    if (status == HUTCH_OK && !request->replying)
        status = error_set(err, HUTCH_ERR_CANCELLED, "the client has left");

    /* A server may close a kept connection at any time. A client that loses its own tries again. */
    bool was_stale = status == HUTCH_ERR_UNAVAILABLE && proxy->is_reused && !self.response;
    proxy->has_replied = request->replying || was_stale || self.bridge.backlog[SIDE_SERVER].size;
    proxy->is_reusable = status == HUTCH_OK && proxy->is_kept && request->was_read &&
                         !request->is_last && !self.bridge.backlog[SIDE_CLIENT].size &&
                         !self.bridge.ended[SIDE_CLIENT] && !self.adds_chunks &&
                         http_head_keeps_alive(self.response);
    request->is_broken |= proxy->has_replied && status != HUTCH_OK;
    request->is_last |= !request->was_read || self.bridge.ended[SIDE_SERVER];
    http_head_free(self.response);
    bridge_done(&self.bridge);
    return status;
}
