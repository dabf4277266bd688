/* Moves bytes between a stream and non-blocking descriptors, within the stream's credit. */
#pragma once

#include "guest/stream.h"

/* From a descriptor to one of the stream's channels. */
struct outlet {
    struct stream *stream;
    unsigned channel;
    int fd; /* -1 once closed */
    struct event *event;
    size_t left; /* SIZE_MAX until outlet_finish */
    bool widened;
    bool is_terminal;
    void (*on_done)(struct stream *stream); /* called last, so it may free the outlet */
};

/* Takes `fd`, even on failure. */
hutch_status outlet_start(struct outlet *outlet, struct stream *stream, unsigned channel, int fd,
                          void (*on_done)(struct stream *stream), hutch_error **err);
/* Call when credit has come. */
void outlet_resume(struct outlet *outlet);
/* Sends what the pipe holds now and no more. Later output is read and discarded, so that a
 * remaining writer neither blocks nor gets SIGPIPE. Does not call on_done if it finishes at
 * once. */
void outlet_finish(struct outlet *outlet);
void outlet_close(struct outlet *outlet);

/* The most that a pipe, or a PTY's master, has to be read now. */
size_t relay_count_held(int fd, bool is_terminal);
/* Takes *fd, and reads and drops all that is written to it from now on. */
void relay_discard(int *fd);

/* From the stream's channel 0 to a descriptor. Once its reader has gone, bytes are dropped and no
 * credit is given, which stops the client. */
struct inlet {
    struct stream *stream;
    int fd; /* -1 once closed */
    struct event *event;
    struct buffer pending;
    size_t written;    /* of `pending` */
    size_t uncredited; /* bytes written, but too few yet to send credit for */
    bool ending;
    bool is_terminal; /* end of input is sent as ^D */
    bool mid_line;    /* ending the input then takes two ^D */
    bool is_broken;   /* its reader has gone */
    /* If set, called last when it closes by itself, from the event loop. */
    void (*on_closed)(struct stream *stream);
};

/* Takes `fd`, even on failure. */
hutch_status inlet_start(struct inlet *inlet, struct stream *stream, int fd, hutch_error **err);
hutch_status inlet_write(struct inlet *inlet, struct message data, hutch_error **err);
/* Closes once all is written. */
void inlet_end(struct inlet *inlet);
void inlet_close(struct inlet *inlet);
