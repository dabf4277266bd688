/* What is done to a folder's files, step by step, as inotify tells it. For only what differs, on
 * any filesystem, see hutch_watch_open.
 *
 * These calls take HUTCH_FILE_RECURSIVE and HUTCH_FILE_DETAILS. With HUTCH_FILE_STRICT they refuse
 * a folder on a network or FUSE mount, where events may be missing. A file that hutch_files_write
 * replaces is reported as if it had been written in place. What is made in a folder that is itself
 * new may be reported twice. If events are lost, the call fails with HUTCH_ERR_OUT_OF_RANGE. */
#ifndef HUTCH_FILE_EVENTS_H
#define HUTCH_FILE_EVENTS_H

#include <hutch/files.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hutch_file_event_type {
    HUTCH_FILE_EVENT_CREATED, /* or moved to this name */
    HUTCH_FILE_EVENT_WRITTEN,
    HUTCH_FILE_EVENT_REMOVED,
    HUTCH_FILE_EVENT_MOVED_AWAY,
    HUTCH_FILE_EVENT_ATTRIBUTES, /* its mode, owner, times or attributes were set */
} hutch_file_event_type;

/* Only the library makes these, so a later version may add to the end. */
typedef struct hutch_file_event {
    hutch_file_event_type type;
    const char *name; /* from the folder, which is itself "." */
    /* With HUTCH_FILE_DETAILS, the file just afterwards, if it is still there; otherwise NULL. */
    const hutch_file_entry *entry;
} hutch_file_event;

/* Returning false ends the call early, with success. */
typedef bool (*hutch_file_event_fn)(const hutch_file_event *event, void *payload);

/* Reports events until it is cancelled. The event is NULL once the watch is in place, and again
 * after each `interval_ms` that has none, if that is given. */
HUTCH_API hutch_status hutch_files_events(hutch_sandbox *sandbox, const char *path,
                                          const hutch_file_options *options,
                                          hutch_file_event_fn on_event, void *payload,
                                          hutch_error **err);

/* A recorder keeps up to 4 MiB of events in the box until any client reads them. It ends with the
 * box's processes. A box may have 64; at that limit, one that is ten minutes unread makes way. Free
 * `*id` with hutch_free. */
HUTCH_API hutch_status hutch_file_recorder_start(hutch_sandbox *sandbox, const char *path,
                                                 const hutch_file_options *options, char **id,
                                                 hutch_error **err);
/* Takes all that happened before the call. These two fail with HUTCH_ERR_NOT_FOUND. */
HUTCH_API hutch_status hutch_file_recorder_read(hutch_sandbox *sandbox, const char *id,
                                                const hutch_file_options *options,
                                                hutch_file_event_fn on_event, void *payload,
                                                hutch_error **err);
HUTCH_API hutch_status hutch_file_recorder_stop(hutch_sandbox *sandbox, const char *id,
                                                const hutch_file_options *options,
                                                hutch_error **err);

#ifdef __cplusplus
}
#endif

#endif
