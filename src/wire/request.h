/* One request to httpd, and its reply.
 *
 * If a reply cannot be sent, the connection ends, which triggers the request's cancel token. So
 * only a streaming handler needs to check results. */
#pragma once

#include "wire/http.h"
#include "wire/stream.h"

#define JSON_TYPE "application/json"
#define TEXT_TYPE "text/plain; charset=utf-8"

struct request {
    struct http_head *head;
    struct slice path;    /* still escaped */
    hutch_cancel *cancel; /* once request_watch has been called */
    bool replying;        /* the reply's head has been sent */

    /* The rest is httpd's. */
    struct client *client;
    struct stream *stream;
    const hutch_cancel *stopping;
    struct buffer headers;
    bool was_invited, was_read, is_last, is_broken, has_length;
};

/* Whether the query has `name=value`, or `name` with any value for NULL. */
bool request_has_parameter(const struct request *request, const char *name, const char *value);

/* Reads the body. One that is over `limit`, a number of whole MiB, fails with HUTCH_ERR_QUOTA. */
hutch_status request_read(struct request *request, size_t limit, struct buffer *out,
                          hutch_error **err);

/* Appends some of the body, or nothing at its end. `cancel` may be NULL. */
hutch_status request_read_some(struct request *request, struct buffer *out, uint64_t deadline,
                               const hutch_cancel *cancel, hutch_error **err);

/* Marks the request as in progress, so that its connection is not evicted. The token lasts as long
 * as the request, and is triggered if the client disconnects or the server stops. */
hutch_status request_watch(struct request *request, hutch_cancel **out, hutch_error **err);

/* For a handler that has a whole connection. A pinned connection is never evicted. The others are
 * evicted in order of their last request_touch. */
void request_pin(struct request *connection);
void request_unpin(struct request *connection);
void request_touch(struct request *connection);

/* Adds a header to a reply that has not begun. `value` must not come from a client. With a
 * Content-Length, the pieces of the body must add up to it. */
void reply_header(struct request *request, const char *name, const char *value);
/* Sends the head now, and the body in pieces. */
void reply_begin(struct request *request, unsigned status, const char *type);
bool reply_send(struct request *request, const struct buffer *piece);
/* Sends the last piece of a reply that has begun, or else a whole reply. */
void reply_end(struct request *request, unsigned status, const char *type,
               const struct buffer *body);
void reply_text(struct request *request, unsigned status, const char *type, const char *body);
