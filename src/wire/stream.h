/* Bytes over a socket, plain or in TLS, for one thread at a time. It raises no SIGPIPE.
 *
 * A broken connection fails with HUTCH_ERR_UNAVAILABLE, a certificate that is not trusted with
 * HUTCH_ERR_AUTH, and any other fault of TLS with HUTCH_ERR_PROTOCOL. */
#pragma once

#include "wire/http.h"
#include "wire/slice.h"
#include "wire/tls.h"

struct stream;

/* Takes *fd, a connected, non-blocking socket. */
hutch_status stream_new(int *fd, struct stream **out, hutch_error **err);
void stream_free(struct stream *stream);
DEFINE_AUTO(struct stream *, stream_free)

/* Performs the TLS handshake. A client checks the certificate against `host`, a name or an
 * address. */
hutch_status stream_secure(struct stream *stream, struct tls *tls, const char *host,
                           uint64_t deadline, const hutch_cancel *cancel, hutch_error **err);
/* What ALPN chose; absent if nothing. */
struct slice stream_protocol(const struct stream *stream);
bool stream_is_secure(const struct stream *stream);
int stream_fd(const struct stream *stream);

/* Waits for bytes, and returns the same ones again until they are skipped. *data is empty at
 * EOF. */
hutch_status stream_peek(struct stream *stream, struct slice *data, uint64_t deadline,
                         const hutch_cancel *cancel, hutch_error **err);
void stream_skip(struct stream *stream, size_t size);
/* Writes all of `data`. After a failure, even a timeout, some of it may have been sent. */
hutch_status stream_write(struct stream *stream, struct slice data, uint64_t deadline,
                          const hutch_cancel *cancel, hutch_error **err);
/* Tells the peer that no more will be written. */
void stream_shutdown(struct stream *stream);

/* Non-blocking peek and write, for a caller that does both at once. *events is 0 if the call made
 * progress, or else the events to poll(2) for. The next write must start with the bytes that were
 * not accepted. */
hutch_status stream_try_peek(struct stream *stream, struct slice *data, short *events,
                             hutch_error **err);
hutch_status stream_try_write(struct stream *stream, struct slice data, size_t *taken,
                              short *events, hutch_error **err);

/* receive.c: reads an HTTP/1.1 message from a stream, as a client or a server. Both calls honour
 * their deadline and cancel token even if the peer never stops sending. */

hutch_status receive_head(struct stream *stream, bool is_request, uint64_t deadline,
                          const hutch_cancel *cancel, struct http_head **out, hutch_error **err);

/* Appends the next piece of the body, which may be empty. */
hutch_status receive_body(struct stream *stream, struct http_head *head, uint64_t deadline,
                          const hutch_cancel *cancel, struct buffer *out, bool *ended,
                          hutch_error **err);
