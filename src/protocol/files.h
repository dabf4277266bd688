/* GUEST_FILES: one call on the box's files, run by a worker (guest/exec.h). Every request has CALL,
 * USER and an absolute PATH. Numbers here are append only. */
#pragma once

#include "protocol/guest.h"

/* What else each request holds -> what the worker writes. A pack is the stream of tree/pack.h. */
enum files_call {
    FILES_READ = 1, /* OFFSET, LENGTH -> the bytes */
    FILES_UNPACK,   /* MANNER, and a pack with no HOLE as its input */
    FILES_PACK,     /* MANNER, IGNORE... -> a pack */
    FILES_STAT,     /* MANNER -> ENTRY */
    FILES_LIST,     /* FLAGS, MANNER, GLOB, IGNORE... -> ENTRY..., LEFT_OUT... */
    FILES_MKDIR,    /* FLAGS, MANNER, MODE */
    FILES_RENAME,   /* MANNER, TARGET */
    FILES_REMOVE,   /* FLAGS, MANNER */
    FILES_EDIT,     /* QUERY, TEXT */
    FILES_SEARCH,   /* QUERY, FLAGS, GLOB, IGNORE..., LIMIT -> MATCH..., LEFT_OUT... */
    FILES_COPY,     /* TARGET */
    FILES_RESOLVE,  /* -> ENTRY, with only a PATH: one with no link, "." or ".." in it */
    /* As UNPACK, for a pack that may have a HOLE. An older guest, which would ignore a HOLE,
     * refuses this call. */
    FILES_UNPACK_HOLES,
    FILES_HOME,   /* OWNER -> ENTRY, with only a PATH */
    FILES_UPDATE, /* FLAGS, MODE, OWNER */
    /* FLAGS, MANNER, INTERVAL -> QUIET, then EVENT or QUIET for ever */
    FILES_EVENTS,
    /* A recorder is a worker that outlasts its call, and keeps the events until they are read. */
    FILES_RECORDER_START, /* RECORDER, FLAGS, MANNER -> QUIET */
    FILES_RECORDER_READ,  /* RECORDER -> EVENT..., QUIET */
    FILES_RECORDER_STOP,  /* RECORDER */

    /* Added to a call that has OWNER, ATTRIBUTE, DEPTH, HUTCH_FILE_DETAILS or FILES_ENTRY_FIRST.
     * An older guest, which would ignore those, then refuses it. */
    FILES_EXTENDED = 1 << 8,
};

enum files_manner {
    /* A symlink's ENTRY has the mode, size, owner and times of its target, whose type is in
     * LED_TYPE. */
    FILES_FOLLOW = 1 << 0,
    /* Behave as mkdir(2), rename(2) or unlink(2) would: create no parents, and ignore no error. */
    FILES_BARE = 1 << 1,
    FILES_NO_REPLACE = 1 << 2,
    FILES_DURABLE = 1 << 3,     /* sync the unpacked files and their names before returning */
    FILES_HOLES = 1 << 4,       /* the pack may have a HOLE */
    FILES_ENTRY_FIRST = 1 << 5, /* a READ writes the file's ENTRY before its bytes */
    FILES_NO_SYNC = 1 << 6,
};

enum files_tag {
    FILES_TAG_CALL = GUEST_TAG_FIRST_OWN,
    FILES_TAG_PATH,
    FILES_TAG_FLAGS, /* HUTCH_FILE_* */
    FILES_TAG_MODE,
    FILES_TAG_OFFSET,
    FILES_TAG_LENGTH, /* 0 for all */
    FILES_TAG_GLOB,
    FILES_TAG_IGNORE,
    FILES_TAG_QUERY,
    FILES_TAG_TEXT,
    FILES_TAG_LIMIT,
    FILES_TAG_TARGET,
    FILES_TAG_ENTRY,    /* PATH, TYPE, MODE, LENGTH, MODIFIED, and a link's TARGET */
    FILES_TAG_TYPE,     /* a hutch_file_type */
    FILES_TAG_MODIFIED, /* in milliseconds since the epoch, signed */
    FILES_TAG_MATCH,    /* PATH, LINE, TEXT */
    FILES_TAG_LINE,
    FILES_TAG_MANNER,
    /* More of an ENTRY. */
    FILES_TAG_LED_TYPE,    /* missing for a dangling symlink */
    FILES_TAG_NANOSECONDS, /* that MODIFIED leaves out */
    FILES_TAG_CHANGED,     /* in seconds since the epoch, signed */
    FILES_TAG_UID,
    FILES_TAG_GID,
    FILES_TAG_LEFT_OUT, /* a PATH that git ignores, from the top */
    FILES_TAG_ACCESSED, /* of an ENTRY, as MODIFIED */
    /* With HUTCH_FILE_DETAILS, an ENTRY has these five too. */
    FILES_TAG_OWNER, /* also for UNPACK, MKDIR and RENAME, as in hutch_file_options */
    FILES_TAG_GROUP,
    FILES_TAG_ATTRIBUTE, /* repeated; also for UNPACK, likewise */
    FILES_TAG_LED_PATH,
    FILES_TAG_LED_MODE,
    FILES_TAG_DEPTH,    /* for LIST; 0 for all */
    FILES_TAG_INTERVAL, /* in milliseconds; 0 for never */
    FILES_TAG_RECORDER, /* its id */
    FILES_TAG_EVENT,    /* a PATH from the top, a hutch_file_event_type as TYPE, perhaps an ENTRY */
    FILES_TAG_QUIET, /* there are no more events for now; from a recorder, it may hold an error */
};

static inline uint64_t files_call_of(struct message request)
{
    return message_number(request, FILES_TAG_CALL) & ~(uint64_t)FILES_EXTENDED;
}
