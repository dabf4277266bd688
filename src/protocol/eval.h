/* GUEST_EVAL: cells, and the contexts that the guest keeps for them. Numbers are append only. */
#pragma once

#include "protocol/guest.h"

enum {
    EVAL_MAX_CONTEXTS = 64,
    EVAL_MAX_NAME = 64,
    EVAL_MAX_CODE = 2 << 20,
};

/* The value of ACTION. Each but LIST takes a NAME. A description is NAME, LANGUAGE, CWD, STATE and
 * GUEST_TAG_COUNT. */
enum eval_action {
    /* GUEST_EXEC's fields, for an interpreter if one must be started, those of seal_put_secrets,
     * LANGUAGE, CODE, CELL_CWD, CELL_VARIABLE..., GRACE, EXISTING -> a description, INTERRUPTED,
     * STATUS and, if the interpreter died, DEATH and GUEST_EXEC's result. KILL and RESET interrupt
     * the cell. */
    EVAL_RUN = 1,
    /* As RUN with no CODE, and with OWN_VARIABLE... for all the context's interpreters. */
    EVAL_CREATE,
    EVAL_LIST, /* -> RECORD... */
    EVAL_RESTART,
    EVAL_REMOVE,
};

/* Beside stdout and stderr, a cell's stream has these. */
enum eval_channel {
    EVAL_CHANNEL_START = 3, /* a description, and the SECRET... that its interpreter was given */
    /* Pieces of a report from the interpreter, and then an empty frame. A report is FORMAT... and
     * IS_VALUE, or ERROR_NAME, ERROR_VALUE and TRACEBACK. Its text has no NUL at the end. */
    EVAL_CHANNEL_REPORT,
};

enum eval_language {
    EVAL_PYTHON = 1,
    EVAL_JAVASCRIPT,
    EVAL_BASH,
    EVAL_TYPESCRIPT,
};

enum eval_state {
    EVAL_STOPPED,
    EVAL_IDLE,
    EVAL_BUSY,
};

enum eval_interruption {
    EVAL_TIMED_OUT = 1,
    EVAL_CANCELLED,
};

enum eval_death {
    EVAL_ENDED = 1, /* by itself, or by a limit */
    EVAL_UNRESPONSIVE,
    EVAL_RESTARTED,
    EVAL_MACHINE_STOPPED,
};

/* The drivers in guest/eval know the first five by number. */
enum eval_tag {
    EVAL_TAG_FORMAT = 128, /* a MIME type, a NUL, and the content */
    EVAL_TAG_IS_VALUE,
    EVAL_TAG_ERROR_NAME,
    EVAL_TAG_ERROR_VALUE,
    EVAL_TAG_TRACEBACK,
    EVAL_TAG_ACTION,
    EVAL_TAG_NAME,
    EVAL_TAG_LANGUAGE,
    EVAL_TAG_CODE,
    EVAL_TAG_CELL_CWD,
    EVAL_TAG_CELL_VARIABLE,
    EVAL_TAG_OWN_VARIABLE,
    EVAL_TAG_SECRET,
    EVAL_TAG_GRACE, /* in milliseconds */
    EVAL_TAG_EXISTING,
    EVAL_TAG_RECORD,
    EVAL_TAG_STATE,
    EVAL_TAG_INTERRUPTED,
    EVAL_TAG_STATUS, /* bash's */
    EVAL_TAG_DEATH,
};

/* NULL for a number that is no language. */
static inline const char *eval_language_name(uint64_t language)
{
    static const char *const names[] = {NULL, "python", "javascript", "bash", "typescript"};
    return language < ARRAY_SIZE(names) ? names[language] : NULL;
}
