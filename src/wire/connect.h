/* The streams and errors of the Connect protocol, with messages in JSON. */
#pragma once

#include "base/json.h"
#include "wire/slice.h"

#define CONNECT_STREAM_TYPE "application/connect+json"

enum {
    CONNECT_MAX_MESSAGE = 16 << 20
};

/* Append a body to `bytes` as it comes. Start one as `struct connect_reader r = {0}`. */
struct connect_reader {
    struct buffer bytes;
    size_t taken;
};

/* Gives the next message, which lasts until the next call. It is absent until it has all come. One
 * that is over the limit is refused on sight of its length. */
hutch_status connect_take(struct connect_reader *reader, struct slice *out, hutch_error **err);
/* For the end of the body, which must not be inside a message. */
hutch_status connect_check_end(const struct connect_reader *reader, hutch_error **err);
void connect_reader_done(struct connect_reader *reader);

/* Starts a message, whose text the caller then appends. Pass the result to connect_finish. */
size_t connect_start(struct buffer *out);
void connect_finish(struct buffer *out, size_t start);
/* A whole message. NULL means that memory ran out. */
void connect_put(struct buffer *out, const json_t *message);
/* The frame that ends a stream. `error` is NULL after a success. */
void connect_put_end(struct buffer *out, json_t *error);

/* {code, message}, and the HTTP status of a unary call that fails so. */
json_t *connect_error(hutch_status status, const char *message);
unsigned connect_http_status(hutch_status status);
