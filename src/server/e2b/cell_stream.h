/* The reply to /execute: a line of JSON for each thing that a cell does.
 *
 * Programs expect a print to arrive whole, as Jupyter sends it, so output is gathered for a moment.
 * A thread sends what has waited long enough, and keepalives. */
#pragma once

#include "base/thread.h"
#include "server/e2b/e2b.h"

/* Start one as {0}. */
struct cell_stream {
    struct e2b_call *call;
    struct thread timer;
    pthread_mutex_t lock;
    pthread_cond_t has_changed;

    /* Under the lock, as is the call's reply. */
    struct buffer lines, output;
    hutch_stream source;          /* of the output */
    uint64_t output_at, wrote_at; /* when the first of it came, and when a line was last sent */
    bool is_over, is_broken;
};

/* Sets the callbacks in `options`. Until cell_stream_done, only the stream may use the reply. */
hutch_status cell_stream_start(struct cell_stream *stream, struct e2b_call *call,
                               hutch_eval_options *options, hutch_error **err);
/* Ends the reply with how the cell did. */
hutch_status cell_stream_end(struct cell_stream *stream, const hutch_cell *cell, hutch_error **err);
void cell_stream_done(struct cell_stream *stream);
