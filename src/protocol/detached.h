/* GUEST_DETACHED: the commands of hutch/detached.h. Numbers here are append only. */
#pragma once

#include "protocol/guest.h"

enum {
    DETACHED_MAX_TAG = 1 << 10,
    DETACHED_MAX_NOTE = 2 << 20,
    DETACHED_MAX_ALL_NOTES = 32 << 20, /* the guest is outside the box's memory limit */
};

/* The value of ACTION. Each but START and LIST takes a TAG or a PID. */
enum detached_action {
    /* GUEST_EXEC's fields, TAG, NOTE, LIFETIME -> as LISTEN */
    DETACHED_START = 1,
    /* -> GUEST_EXEC's result. DATA on channel 0 holds PID and TERMINAL, and its output follows. */
    DETACHED_LISTEN,
    /* AFTER -> RECORD..., each of PID, TAG and NOTE; and if there are more, the next AFTER */
    DETACHED_LIST,
    /* TERMINAL, COUNT, and that much DATA. It ends once all is written, with no wait for a CLOSE:
     * the last byte may make the command end. */
    DETACHED_WRITE,
    DETACHED_CLOSE_STDIN,
    DETACHED_RESIZE, /* COLUMNS, ROWS */
    DETACHED_SIGNAL, /* SIGNAL */
};

enum detached_tag {
    DETACHED_TAG_ACTION = GUEST_TAG_FIRST_OWN,
    DETACHED_TAG_PID,
    DETACHED_TAG_TAG,
    DETACHED_TAG_NOTE,
    /* In milliseconds. TIMEOUT would kill all that it started, and wake a paused box to do so. */
    DETACHED_TAG_LIFETIME,
    DETACHED_TAG_AFTER,
    DETACHED_TAG_RECORD,
    DETACHED_TAG_TERMINAL,
};
