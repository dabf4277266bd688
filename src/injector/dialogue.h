/* The HTTP/1.1 of one decrypted connection. It does no I/O.
 *
 *   requests.c    checks each request, and puts values in place of placeholders, and applies
 *                 its host's header rule
 *   responses.c   masks what the server echoes of them
 *
 * Every message is parsed and written anew, and one request is in flight at a time. So the server
 * cannot disagree with hutch on where a request ends, or which one a value belongs to. */
#pragma once

#include <zlib.h>

#include "injector/frames.h"
#include "policy/credential.h"
#include "wire/http.h"
#include "wire/slice.h"

struct dialogue;

/* `name` is a credential's, and `request` a method and a path. `name` or `denial` may be NULL. */
typedef void dialogue_report_fn(struct dialogue *dialogue, const char *name, const char *request,
                                const char *denial);

enum request_stage {
    REQUEST_HEAD,
    REQUEST_BODY,
    REQUEST_SENT,
};

struct request {
    enum request_stage stage;
    struct http_head *head;
    bool is_chunked, has_body, asks_websocket;
};

struct response {
    struct http_head *head;
    bool in_body, is_chunked, is_done;
    z_stream *inflater;
    struct buffer compressed;
    struct buffer held; /* of its body */
    struct frames frames;
};

struct dialogue {
    const struct buffer *credentials; /* RECORD_CREDENTIAL fields, which may change */
    char host[HOST_NAME_SIZE];
    uint16_t port;
    bool is_open; /* a request that no credential is for may go too */
    dialogue_report_fn *report;
    const char *server_fault; /* why the server cannot be trusted; or NULL */

    struct buffer from_client; /* what has not been taken yet */
    struct buffer to_client, to_server;
    struct strv echoes; /* echoes.h */
    struct strv used;   /* the names of the credentials that it has sent */
    struct strv ruled;  /* the names of the headers that a rule has set */
    struct request request;
    struct response response;
    bool is_websocket;
    bool is_last; /* no request may follow this one */
    bool is_over; /* close once `to_client` is sent */
};

/* After a failure of either, send `to_client` and nothing else, and close. */

/* Takes as much of `from_client` as it can for now. */
hutch_status dialogue_take_requests(struct dialogue *dialogue);
/* `data` is empty at the end of the stream. */
hutch_status dialogue_take_response(struct dialogue *dialogue, struct slice data);

/* Whether it has sent a credential that is no longer for its host, or a header that its host's
 * rule no longer sets. */
bool dialogue_is_revoked(const struct dialogue *dialogue);
void dialogue_done(struct dialogue *dialogue);

/* For the two halves. */

bool dialogue_may_use(const struct dialogue *dialogue, struct message credential);
/* Reports the denial, answers with a page that gives it, and fails. */
hutch_status dialogue_refuse(struct dialogue *dialogue, const char *status, const char *name,
                             const char *denial);
void dialogue_report_request(struct dialogue *dialogue, const char *name, const char *denial);
/* Goes on to the next request, if both the request and its response have ended. */
void dialogue_turn(struct dialogue *dialogue);
void response_done(struct response *response);

/* Appends `text` with `to` in place of each `from`. */
void put_replaced(struct buffer *out, const char *text, const char *from, const char *to);
/* Appends a piece of a body. An empty one appends nothing. */
void put_piece(struct buffer *out, struct slice piece, bool is_chunked);
#define LAST_CHUNK "0\r\n\r\n"
