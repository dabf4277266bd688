/* A job is one command and all its descendants: a child of the guest, in a scope
 * (protocol/keeper.h). */
#pragma once

#include <hutch/command.h>
#include <sys/types.h>

#include "protocol/link.h"

struct job;

struct ending {
    hutch_outcome outcome;
    int exit_code; /* -1 if it did not exit */
    int signal;
    const hutch_error *failure; /* if hutch itself failed; the other members are then unset */
    bool is_host_full;          /* it ran out of disk because the host did */
    bool outlasted_grace;       /* it, or another in its group, was killed by job_stop */
    pid_t pid;                  /* of its first process, or 0 if it had none */
};

/* Called once, from the event loop, when the command has ended. If it was killed, all its
 * descendants have ended too. */
typedef void job_end_fn(const struct ending *ending, void *payload);

/* A function that a job runs instead of a program, in a fork of the guest that has switched to the
 * request's user. It may block. Its failure becomes the job's. An abandoned worker gets SIGTERM, so
 * that it can clean up. */
typedef hutch_status worker_fn(struct message request, hutch_error **err);

/* `request` holds GUEST_EXEC's fields, and `worker` is NULL for a command. On success it takes
 * `stdio`, and leaves -1 there. If that is a PTY, it becomes the command's controlling terminal. */
hutch_status job_start(struct message request, worker_fn *worker, int stdio[3], job_end_fn *on_end,
                       void *payload, struct job **out, hutch_error **err);

/* The same for a worker that may be idle between calls, and so does not itself make the box busy.
 * The start of any other job kills those that are idle. */
hutch_status job_start_reusable(struct message request, worker_fn *worker, int stdio[3],
                                job_end_fn *on_end, void *payload, struct job **out,
                                hutch_error **err);
void job_set_idle(struct job *job);
/* False unless it was idle. */
bool job_claim_idle(struct job *job);

/* Sets a callback, with the job's payload, for when its program starts running. It may not be
 * called if the program ends at once. */
void job_on_running(struct job *job, void (*on_running)(void *payload));

/* For AUTO() on an `int stdio[3]`. */
void job_close_stdio(int (*stdio)[3]);

/* Its first process, or 0 until it has one. */
pid_t job_pid(struct job *job);
/* How many are running, and not idle. */
size_t jobs_count(void);
/* Puts OUTCOME, and EXIT_CODE or SIGNAL, or the failure. */
void ending_put(struct buffer *out, const struct ending *ending);

void job_signal(struct job *job, int signal_number);
void job_kill(struct job *job);
/* Sends SIGTERM to its process group. Once the group is empty, or after `grace_ms`, kills all its
 * descendants. The reported ending is the command's own. */
void job_stop(struct job *job, uint64_t grace_ms);
/* Kills it, and never calls back. */
void job_abandon(struct job *job);

/* A KEEPER_SCOPE_* frame has come. */
void jobs_handle(const struct frame *frame);
/* Kills them all. */
void jobs_kill(void);
/* Reaps every child that has ended, orphans too. */
void jobs_reap(void);
