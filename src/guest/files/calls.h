/* The calls of protocol/files.h. Each runs in a worker, so it may block. */
#pragma once

#include <hutch/files.h>

#include "protocol/files.h"
#include "tree/file.h"
#include "tree/walk.h"

typedef hutch_status files_call_fn(const char *path, struct message request, hutch_error **err);

files_call_fn files_read, files_unpack, files_pack, files_edit;
files_call_fn files_stat, files_list, files_search;
files_call_fn files_mkdir, files_rename, files_remove, files_copy, files_resolve;
files_call_fn files_home, files_update;

static inline bool files_asks(struct message request, enum files_manner manner)
{
    return message_number(request, FILES_TAG_MANNER) & manner;
}

/* Adds `fields`, which it empties, to the worker's output as one field. */
hutch_status files_answer(unsigned tag, struct buffer *fields, hutch_error **err);
/* Puts the PATH field: `top` without "." components or repeated slashes, then `below` unless that
 * is NULL. */
void files_put_path(struct buffer *fields, const char *top, const char *below);

/* entry.c. Start one as {request}. It remembers the last names, since a folder has few owners. */
struct files_describer {
    struct message request;
    uid_t uid;
    gid_t gid;
    char owner[64], group[64];
};

/* Puts the fields of an ENTRY, as the request's FLAGS and MANNER ask. */
void files_put_entry(struct files_describer *describer, struct buffer *fields, const char *top,
                     const struct walk_entry *entry);
/* Adds that ENTRY to the worker's output. */
hutch_status files_describe(struct files_describer *describer, const char *top,
                            const struct walk_entry *entry, hutch_error **err);

/* owners.c. Points *out at `room`, which it fills from the request's OWNER; or at NULL. */
hutch_status files_owner(struct message request, struct file_owner *room,
                         const struct file_owner **out, hutch_error **err);

/* Walks the folder `path`, less the request's IGNORE globs and, if its FLAGS say so, what git
 * ignores. `walk` gives the visitor. */
hutch_status files_walk(const char *path, struct message request, struct walk walk,
                        hutch_error **err);

/* After this, SIGTERM only interrupts a read and makes files_check_stop fail, so that a call can
 * clean up its partial work. */
void files_defer_stop(void);
hutch_status files_check_stop(hutch_error **err);
/* unpack_feed, after files_check_stop. */
hutch_status files_feed(void *unpack, const char *data, size_t size, hutch_error **err);
