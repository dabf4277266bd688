/* One request and its response, over either version of HTTP. Headers are as in wire/http2.h. */
#pragma once

#include "base/buffer.h"
#include "wire/httpd.h"
#include "wire/proxy.h"
#include "wire/slice.h"

struct caller {
    const struct caller_calls *calls;
    const char *method, *path;
    /* Whether one thread may read while another writes. If not, read all before writing any. */
    bool is_duplex;
};

struct caller_calls {
    /* "" if there is none. */
    const char *(*header)(struct caller *caller, const char *name);
    /* Moves on from a field that starts as {0}. Names may be in any case. */
    bool (*next_header)(struct caller *caller, struct http_field *field);
    /* Marks the caller as authenticated, so that its connection is not evicted for a new one. *gone
     * is triggered when the client leaves, and triggering it ends a blocked write. */
    hutch_status (*trust)(struct caller *caller, hutch_cancel **gone, hutch_error **err);
    /* Appends some of the body, or nothing at its end. */
    hutch_status (*read)(struct caller *caller, struct buffer *out, uint64_t deadline,
                         const hutch_cancel *cancel, hutch_error **err);
    /* After the end of the body: fails if the client ended it only on its way to cancelling. */
    hutch_status (*confirm)(struct caller *caller, hutch_error **err);
    /* `type` is constant, and `headers` may be NULL. */
    hutch_status (*begin)(struct caller *caller, unsigned status, const char *type,
                          const char *const *headers, hutch_error **err);
    hutch_status (*write)(struct caller *caller, const struct buffer *data, hutch_error **err);
    /* Only HTTP/2 has `trailers`. */
    void (*end)(struct caller *caller, const struct buffer *data, const char *const *trailers);
    /* Only for HTTP/2, and in place of those three: a response that is one frame of headers. */
    void (*answer_bare)(struct caller *caller, unsigned status, const char *type,
                        const char *const *headers);
    /* In place of reading and answering it: has another server do both. */
    hutch_status (*proxy)(struct caller *caller, struct proxy *proxy, hutch_error **err);
};

#define HEADERS(...) ((const char *const[]){__VA_ARGS__, NULL})
/* API keys travel in a header and never in a cookie, so any page may call. */
#define ANY_ORIGIN "access-control-allow-origin", "*"

/* Serves the API's port, over both versions of HTTP, until `cancel` is triggered. */
hutch_status callers_serve(struct httpd_listener *listener, const hutch_cancel *cancel,
                           hutch_error **err);

/* Serves one request over HTTP/1.1, as the API's port would. */
void caller_handle(struct request *request, void *unused);

/* The rest is in dispatch.c. */

/* Passes the request to the dialect that claims it, or else answers it. */
void caller_dispatch(struct caller *caller);
/* Whether the request has this method and path, with any query. */
bool caller_is(const struct caller *caller, const char *method, const char *path);
/* What follows "Bearer ", or "". */
const char *caller_bearer(struct caller *caller);
/* Sends a whole response. */
void caller_answer(struct caller *caller, unsigned status, const char *type, const char *text);
/* Logs `err`, sends it as {"error": MESSAGE}, and frees it. */
void caller_refuse(struct caller *caller, hutch_error *err);
