/* Passes one request to an HTTP/1.1 server, and its response back. Both bodies stream at once.
 *
 * Both heads are serialized again, and both messages are framed. So the server cannot parse a
 * request differently, nor see or answer the next one on the client's connection, which may be for
 * someone else. The client's own forwarding headers are replaced. */
#pragma once

#include "wire/http2.h"
#include "wire/request.h"

struct proxy {
    struct stream *server; /* the caller's */
    bool is_kept;          /* the caller would send it another request */
    bool is_reused;        /* and has done so before */
    const char *host;      /* if set, in place of the client's Host */
    /* Optional. Whether the server must not see a header of the request. */
    bool (*withholds)(struct http_field field, void *payload);
    void *payload;
    /* Optional but for proxy_http2, which may also trigger it. */
    hutch_cancel *cancel;

    /* Set by the call. */
    bool has_replied; /* if not, the caller must answer a failure */
    bool is_reusable; /* the server can take another request */
};

/* Both fail with HUTCH_ERR_INVALID for a fault of the client's. */

/* If the server agrees to an upgrade, this lasts as long as the connection. */
hutch_status proxy_http1(struct proxy *proxy, struct request *request, hutch_error **err);
/* `connection` is the stream's. */
hutch_status proxy_http2(struct proxy *proxy, struct request *connection,
                         struct http2_stream *stream, hutch_error **err);

/* What those two share. */

/* Whether a header is about one connection, and so is not passed on. */
bool proxy_is_hop(struct http_field field);
/* Appends Host, and the headers that tell who asked. */
void proxy_put_origin(const struct proxy *proxy, const struct stream *client, const char *host,
                      struct buffer *out);
/* Appends any other header of the request, if the server is to see it. */
void proxy_put_field(const struct proxy *proxy, struct http_field field, struct buffer *out);
bool proxy_has_body(const char *method, const struct http_head *response);
