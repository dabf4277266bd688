/* Detached commands. One goes on when its client has left, with its stdin still open, and any
 * client can find it, listen to it and write to it. Unlike a background process it has no log:
 * output waits for its listeners, and is dropped while it has none. It ends when its box stops. */
#ifndef HUTCH_DETACHED_H
#define HUTCH_DETACHED_H

#include <hutch/command.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hutch_listener hutch_listener;

enum {
    /* Its stdin is a pipe that stays open for hutch_detached_write, and not empty. */
    HUTCH_DETACHED_STDIN = 1 << 0,
};

typedef struct hutch_detached_options {
    size_t size;
    const char *tag;        /* another way to find it, of up to 1 KiB; need not be unique */
    const char *note;       /* any text of up to 2 MiB, for hutch_detached_list */
    const char *cwd;        /* as a command's, but "~" and "~/PATH" start at the user's home */
    const char *const *env; /* as with HUTCH_RUN_PLAIN_ENV; LOGNAME is set too */
    const char *user;
    uint64_t timeout_ms; /* after which it gets SIGKILL, as from hutch_detached_signal; 0: never */
    hutch_cancel *cancel;
    uint32_t columns, rows; /* with both set, it runs on a PTY */
    uint64_t flags;         /* HUTCH_DETACHED_* */
} hutch_detached_options;
#define HUTCH_DETACHED_OPTIONS(...)                         \
    {                                                       \
        .size = sizeof(hutch_detached_options), __VA_ARGS__ \
    }

/* Returns once the program runs, with a listener that misses none of its output. A `cwd` that it
 * cannot enter is HUTCH_ERR_INVALID. */
HUTCH_API hutch_status hutch_detached_start(hutch_sandbox *sandbox, const char *const *argv,
                                            const hutch_detached_options *options,
                                            hutch_listener **out, hutch_error **err);

/* Those that have not ended, oldest first, as a JSON array of {pid, tag, note}. */
HUTCH_API hutch_status hutch_detached_list(hutch_sandbox *sandbox, hutch_cancel *cancel,
                                           char **json, hutch_error **err);

/* Which one a call is for: the newest with `tag`, or for NULL with `pid`. If there is none that has
 * not ended, the call fails with HUTCH_ERR_FILE_NOT_FOUND. */
typedef struct hutch_detached {
    hutch_sandbox *sandbox;
    const char *tag;
    uint32_t pid; /* in the box */
} hutch_detached;

/* Listens from now on. It also finds one that ended in the last 30 seconds. */
HUTCH_API hutch_status hutch_detached_listen(const hutch_detached *command, hutch_cancel *cancel,
                                             hutch_listener **out, hutch_error **err);

/* Each of these three is HUTCH_ERR_PRECONDITION if the command has no such input. A write returns
 * once its stdin, or with `is_typed` its PTY, has taken all of the bytes. */
HUTCH_API hutch_status hutch_detached_write(const hutch_detached *command, bool is_typed,
                                            const void *data, size_t size, hutch_cancel *cancel,
                                            hutch_error **err);
HUTCH_API hutch_status hutch_detached_close_stdin(const hutch_detached *command,
                                                  hutch_cancel *cancel, hutch_error **err);
HUTCH_API hutch_status hutch_detached_resize(const hutch_detached *command, uint32_t columns,
                                             uint32_t rows, hutch_cancel *cancel,
                                             hutch_error **err);

/* Signals its first process alone, and after SIGKILL waits for that to go. 0 sends nothing. */
HUTCH_API hutch_status hutch_detached_signal(const hutch_detached *command, int signal_number,
                                             hutch_cancel *cancel, hutch_error **err);

HUTCH_API uint32_t hutch_listener_pid(const hutch_listener *listener);
/* If so, all of the output is stdout, and is not redacted. */
HUTCH_API bool hutch_listener_has_terminal(const hutch_listener *listener);

/* Passes on bytes until the command ends, which is when its first process has gone and its stdout
 * and stderr have closed. On a PTY, or once it has been signalled, they need not close. The result
 * holds no output.
 *
 * It may be called again after HUTCH_ERR_TIMEOUT, which is for `silence_ms` with no output. If
 * `on_output` returns false, that is HUTCH_ERR_CANCELLED. A listener that keeps another waiting for
 * three seconds is dropped, with HUTCH_ERR_CONFLICT. */
HUTCH_API hutch_status hutch_listener_wait(hutch_listener *listener, hutch_output_fn on_output,
                                           void *payload, uint64_t silence_ms, hutch_cancel *cancel,
                                           hutch_result **out, hutch_error **err);
/* Frees it, before its sandbox's handle. The command is not touched. */
HUTCH_API void hutch_listener_free(hutch_listener *listener);

#ifdef __cplusplus
}
#endif

#endif
