/* Turns inotify's events for a folder into the EVENT fields of protocol/files.h, in a worker. */
#pragma once

#include "guest/files/calls.h"
#include "guest/stream.h"

/* Start one as {.inotify = -1}, and set the first two members. */
struct events {
    /* Takes one EVENT's fields, and empties the buffer. */
    hutch_status (*emit)(struct buffer *fields, void *payload, hutch_error **err);
    void *payload;
    int inotify; /* readable when events_read has work */

    /* Private. */
    struct message request;
    const char *top;
    struct folder *folders;
    int top_id;
    uint32_t draft_cookie; /* of the last move from a draft's name (tree/stage.h) */
    bool draft_is_new;
};

/* It borrows `request`. */
hutch_status events_begin(struct events *self, struct message request, hutch_error **err);
/* Emits all that has happened so far. */
hutch_status events_read(struct events *self, hutch_error **err);
void events_done(struct events *self);

/* recorder.c: the FILES_RECORDER_* calls, in the guest itself. */
operation_fn recorder_call;
