/* The guest protocol, between a client and hutch-guest, in the frames of link.h.
 *
 * Each side starts with HELLO, and need not wait for the other's. The client opens any number of
 * streams, each for one operation and with an id that it chooses. A stream ends when the guest
 * sends END or the client sends RESET. Frames that were already in flight are ignored.
 *
 * Flow control is per stream. Each side may have GUEST_WINDOW bytes of DATA outstanding, and the
 * other returns them with CREDIT as it consumes them. So a stalled stream blocks neither its own
 * signals nor any other stream.
 *
 * If the link can carry descriptors, the OPEN for a worker (guest/exec.h) may pass one end of a
 * pipe. That becomes the worker's stdin or stdout, in place of DATA on channel 0 or 1.
 *
 * Numbers here are append only: a guest can outlive the client that started it. */
#pragma once

#include <hutch/changes.h>

#include "protocol/link.h"

enum {
    GUEST_VERSION = 1,
    GUEST_WINDOW = 2 << 20,
    GUEST_MAX_DATA = 512 << 10, /* in one frame */
};

#define GUEST_ROOT_IS_VOLATILE "its files last only as long as it runs" /* guest/subcommands.h */
#define GUEST_NOT_OWNER "the engine could not idmap it for user " /* UID:GID; guest/writable.h */
/* Ends the error for a user that the box cannot map. The client knows why, and adds that. */
#define GUEST_ONE_ID "this box has only one id"

enum guest_frame {
    GUEST_HELLO = 1, /* VERSION */
    GUEST_OPEN,      /* client: the channel is a guest_operation, the body its fields */
    GUEST_DATA,      /* bytes on a channel: 0 stdin, 1 stdout, 2 stderr */
    GUEST_CREDIT,    /* COUNT */
    GUEST_CLOSE,     /* client: it will write, or read, no more of a channel */
    GUEST_SIGNAL,    /* client: SIGNAL, for the command's process group */
    GUEST_KILL,      /* client: kill all that it started, after SIGTERM and TIMEOUT if given */
    GUEST_RESET,     /* client: as KILL, but with no END */
    GUEST_END,       /* guest: the operation's result, or an error */
    GUEST_RESIZE,    /* client: COLUMNS, ROWS */
};

enum guest_operation {
    /* ARGUMENT..., VARIABLE..., CWD, USER, TIMEOUT, COLUMNS, ROWS -> OUTCOME, EXIT_CODE or SIGNAL
     */
    GUEST_EXEC = 1,
    /* -> PORT, and the listening socket as a descriptor. With SOCKET, it is that Unix socket. */
    GUEST_LISTEN,
    /* Each of these has a header of its own here. */
    GUEST_FILES,
    GUEST_CHANGES,
    GUEST_PROCESS,
    /* Maintenance that a keeper would otherwise do, so only for a standalone guest. If CWD is
     * given, creates that directory for USER. If TIMEOUT is given, the guest exits after that long,
     * or never for 0.
     * -> COUNT, the number of other calls and commands in progress */
    GUEST_TEND,
    /* PORT -> a socket that is connecting to that port of the loopback, as a descriptor */
    GUEST_DIAL,
    GUEST_EVAL,     /* see eval.h */
    GUEST_DETACHED, /* see detached.h */
};

enum guest_tag {
    GUEST_TAG_VERSION = TAG_FIRST_FREE,
    GUEST_TAG_COUNT,
    GUEST_TAG_ARGUMENT,
    GUEST_TAG_VARIABLE,
    GUEST_TAG_CWD,
    GUEST_TAG_USER,
    GUEST_TAG_TIMEOUT, /* in milliseconds; 0 for none */
    GUEST_TAG_OUTCOME, /* a hutch_outcome */
    GUEST_TAG_EXIT_CODE,
    GUEST_TAG_SIGNAL,
    GUEST_TAG_PORT,
    GUEST_TAG_COLUMNS, /* with ROWS, asks for a PTY */
    GUEST_TAG_ROWS,
    GUEST_TAG_HOST_FULL, /* with an OUTCOME of out of disk: the host was full */
    GUEST_TAG_SOCKET,    /* an abstract one, as wire/unix.h writes it */
    /* For any job: the box's working directory, to make first if it is missing, and for whom. */
    GUEST_TAG_WORKDIR,
    GUEST_TAG_WORKDIR_OWNER,
    GUEST_TAG_NO_INPUT,   /* for a command: its stdin should be /dev/null */
    GUEST_TAG_CONTROL_FD, /* for a command: a number at which it also gets the stdin it was given */
    GUEST_TAG_BUILD_STEP, /* its files become an image, so no account is added to them */
    /* For a command: it gets LOGNAME, and a directory that it cannot enter is an error. */
    GUEST_TAG_LOGIN,
    GUEST_TAG_HOME_CWD, /* in place of CWD: what to append to the user's home */
    /* Tags from here on mean what their operation's header says. */
    GUEST_TAG_FIRST_OWN = 64,
};
