/* The table of detached commands. Each has a job, its ends of the job's stdio, and clients. */
#pragma once

#include "guest/job.h"
#include "guest/relay.h"
#include "protocol/detached.h"

/* Its stdout or stderr, or the PTY's master. */
struct tap {
    struct detached *command;
    int fd; /* -1 once closed */
    struct event *event;
    size_t left; /* SIZE_MAX until taps_finish */
};

/* A stream that waits on a command. */
struct client {
    struct client *prev, *next;
    struct detached *command;
    struct stream *stream;
    enum client_role {
        CLIENT_LISTENS,
        CLIENT_WRITES,
        CLIENT_AWAITS_KILL,
    } role;
    struct inlet input;
    uint64_t unsent; /* of a writer's bytes */
};

struct detached {
    struct detached *prev, *next;
    uint64_t serial;
    pid_t pid; /* 0 until its program runs */
    char *tag, *note;
    struct job *job; /* NULL once its first process has gone */
    bool is_terminal, was_signalled, has_timed_out;
    int input; /* -1 if it has none */
    struct tap taps[2];
    struct client *clients;
    struct event *deadline, *stall;
    struct ending ending;
    uint64_t ended_at; /* 0 until its listeners have been told */
};

/* table.c */

/* The table, in the order of starting. */
struct detached *detached_first(void);
/* Removes those that ended too long ago. */
void detached_forget_old(void);
/* Starts one from DETACHED_START's fields, with `stream` as its listener. */
hutch_status detached_launch(struct stream *stream, struct message request, hutch_error **err);
/* It runs, or something that it started still has its output. */
bool detached_is_live(const struct detached *command);
void detached_signal(struct detached *command, int signal_number);
/* Ends the command, and its clients, if its job has ended and its taps are closed. */
void detached_settle(struct detached *command);
/* Tells a listener the command's pid. */
void detached_announce(const struct detached *command, struct stream *stream);
/* Ends a listener's stream with how the command ended. */
void detached_report(const struct detached *command, struct stream *stream);

/* client.c */

hutch_status client_add(struct detached *command, struct stream *stream, enum client_role role,
                        hutch_error **err);
/* Frees it, and gives its stream, for the caller to end. */
struct stream *client_remove(struct client *client);
/* Ends a writer whose input has closed, with an error unless it was all written. */
void client_end_write(struct stream *stream);

/* taps.c: copies a command's output to its listeners, at the pace of the slowest. */

/* `stdio` gets the command's ends, some even on failure. */
hutch_status taps_open(struct detached *command, struct message request, int stdio[3],
                       hutch_error **err);
/* Call once it has a pid, and when credit or a listener has come, or a listener has left. */
void taps_resume(struct detached *command);
/* As outlet_finish. The caller then calls detached_settle. */
void taps_finish(struct detached *command);
bool taps_are_open(const struct detached *command);
void taps_close(struct detached *command);
