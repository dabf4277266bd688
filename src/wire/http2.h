/* HTTP/2 for clients and servers, with blocking calls. Each connection has one I/O thread, its
 * pump. One thread may read a stream while another writes it, and an unread stream blocks no other.
 *
 * Headers are a NULL-terminated list of alternating lower-case names and values. */
#pragma once

#include "base/buffer.h"
#include "wire/stream.h"

struct http2;
struct http2_stream;

enum {
    HTTP2_MAX_OWN_HEADERS = 16
};

struct http2_service {
    /* Runs on a thread of its own once a request's headers have come. The stream is then closed. */
    void (*handle)(struct http2_stream *stream, void *payload);
    void *payload;
    /* Once triggered, the client is sent GOAWAY, and its open streams may finish. */
    const hutch_cancel *draining;
    const hutch_cancel *cancel; /* once triggered, open streams are ended too */
};

/* Returns once the connection and all of its handlers have ended. */
void http2_serve(struct stream *socket, const struct http2_service *service);

/* Takes `socket`, even on failure. */
hutch_status http2_connect(struct stream *socket, struct http2 **out, hutch_error **err);
/* Whether it could take another request now. */
bool http2_has_room(struct http2 *connection);
/* Stops the stream's connection from taking new requests, because it may be dead. */
void http2_retire(struct http2_stream *stream);
/* Whether it is retired or has ended, and all of its streams are closed. */
bool http2_is_spent(struct http2 *connection);
/* Its streams must all be closed. */
void http2_free(struct http2 *connection);

/* Headers leave with the first write, or with the end. */
hutch_status http2_request(struct http2 *connection, const char *const *headers,
                           struct http2_stream **out, hutch_error **err);
/* For a client's stream. It is reset, unless both sides have ended it. */
void http2_close(struct http2_stream *stream);
DEFINE_AUTO(struct http2_stream *, http2_close)

/* Without `has_body`, these headers end the stream. */
hutch_status http2_respond(struct http2_stream *stream, const char *const *headers, bool has_body,
                           hutch_error **err);

/* The peer's last header or trailer of that name, or "". A client may ask once a read has returned.
 */
const char *http2_header(struct http2_stream *stream, const char *name);
/* Moves on to the peer's next header, from a `*name` that starts as NULL. */
bool http2_next_header(struct http2_stream *stream, const char **name, const char **value);
/* For a client: whether the server turned the request away unread, by REFUSED_STREAM or GOAWAY. */
bool http2_was_refused(struct http2_stream *stream);
/* For a server: triggered once the client has reset the stream, or the connection has ended. */
hutch_cancel *http2_gone(struct http2_stream *stream);

/* Waits for some of the body and appends it, or nothing at its end. For these two, a stream that
 * was reset is HUTCH_ERR_CANCELLED, and a connection that was lost HUTCH_ERR_UNAVAILABLE. */
hutch_status http2_read(struct http2_stream *stream, struct buffer *out, uint64_t deadline,
                        const hutch_cancel *cancel, hutch_error **err);
/* Waits until earlier data has nearly all left, and then queues all of this. */
hutch_status http2_write(struct http2_stream *stream, struct slice data, uint64_t deadline,
                         const hutch_cancel *cancel, hutch_error **err);
/* Queues the last of the body, and `trailers` unless that is NULL. Never waits. */
void http2_end(struct http2_stream *stream, struct slice data, const char *const *trailers);
/* Waits for the peer to answer a ping. Any reset that it sent earlier has then arrived too. */
hutch_status http2_sync(struct http2_stream *stream, uint64_t deadline, const hutch_cancel *cancel,
                        hutch_error **err);
