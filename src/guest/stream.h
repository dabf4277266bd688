/* The guest's end of the guest protocol: connections, and the streams on them. */
#pragma once

#include "protocol/guest.h"
#include "protocol/peer.h"

struct stream;

struct stream_handlers {
    /* DATA, CREDIT (already counted), CLOSE, SIGNAL, KILL or RESIZE. */
    void (*on_frame)(struct stream *stream, const struct frame *frame);
    /* The client has gone. The stream is freed after this, and cannot be sent on. */
    void (*on_reset)(struct stream *stream);
};

struct stream {
    struct stream *prev, *next;
    struct peer *peer;
    uint32_t id;
    size_t credit;   /* what we may still send */
    size_t received; /* what the client has sent and not been given credit for */
    int pipe;        /* the descriptor sent with OPEN, or -1; valid until operation_fn returns */
    const struct stream_handlers *handlers;
    void *state; /* the operation's */
};

/* Starts an operation. On success it either ends the stream or sets its handlers. On failure the
 * stream is ended for it, with the error. */
typedef hutch_status operation_fn(struct stream *stream, struct message request, hutch_error **err);

operation_fn exec_start, listen_start, dial_start, files_start, changes_start, process_start,
    maintain_start, eval_start, detached_start;

/* Serves a client on `fd`, which it takes. */
void connection_start(int fd);

/* How many are open, on all connections. */
size_t streams_count(void);

/* `data` must be within the stream's credit, and GUEST_MAX_DATA. */
void stream_send(struct stream *stream, unsigned channel, struct message data);
/* Sends up to `limit` bytes from `fd`, as credit allows. Returns as read(2) does. */
ssize_t stream_send_from(struct stream *stream, unsigned channel, int fd, bool is_busy_pipe,
                         size_t limit);
/* Lets the client send `count` more bytes. */
void stream_give_credit(struct stream *stream, size_t count);

/* Sends END with `fields`, which it empties, and a copy of `fd` unless that is -1. Frees the
 * stream. */
void stream_end(struct stream *stream, struct buffer *fields, int fd);
/* The same with an error, which it frees. */
void stream_fail(struct stream *stream, hutch_error *err);
