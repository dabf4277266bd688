/* Turning a request into a process. */
#pragma once

#include <sys/types.h>

#include "guest/job.h"
#include "protocol/guest.h"

struct child {
    pid_t pid;
    bool has_subreaper; /* `pid` is the command's subreaper, and not the command */
    int report;         /* a pipe on which the child reports why it could not start */
    pid_t command;      /* see spawn_command_pid */
};

struct task {
    struct message request;
    worker_fn *worker;
    const int *stdio;
    const struct frame *scope; /* the keeper's answer to KEEPER_SCOPE_OPEN */
};

hutch_status spawn_child(const struct task *task, struct child *out, hutch_error **err);

/* Forks the first command's process before there is a command. Takes a KEEPER_FIRST_SCOPE. */
void spawn_early(const struct frame *scope);
/* Gives that process the task, which needs no `scope`. Returns false if there is none that can take
 * it. Either way, there is none afterwards. */
bool spawn_give_early(const struct task *task, struct child *out);

/* The command's own pid, or 0 if its subreaper has yet to fork it. */
pid_t spawn_command_pid(struct child *child);

/* Call once the child has ended. Returns whether its program started, and sets *failure if hutch
 * was at fault. */
bool spawn_read_report(struct child *child, hutch_error **failure);

/* Closes every descriptor from `first` up. */
bool spawn_close_from(int first);

/* Signals a command's process group, or the command itself if it has yet to make one. */
void spawn_signal_group(pid_t pid, int signal_number);

/* pty.c: pseudo-terminals. `size` holds COLUMNS and ROWS. */

/* The master does not block. `stdio` gets three copies of the other end, some even on failure. */
hutch_status pty_open(struct message size, int *master, int stdio[3], hutch_error **err);
void pty_resize(int master, struct message size);
