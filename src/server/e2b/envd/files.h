/* envd's files. A call acts as root, as envd does. The user that it names gives only the home that
 * paths start from, and the owner of what it makes. In a box with no root it acts as that user. */
#pragma once

#include <hutch/files.h>

#include "server/e2b/e2b.h"

/* A file's metadata are its extended attributes that start so. This is a stored format. */
#define E2B_METADATA_PREFIX "user.e2b."

/* paths.c */

struct e2b_files {
    struct e2b_call *call;
    hutch_sandbox *box;
    hutch_file_options options;
    const char *owner; /* for the options of a call that makes files */

    /* Private. */
    const char *user, *home;
};

/* Fails with HUTCH_ERR_AUTH if the box has no such user. */
hutch_status e2b_files_begin(struct e2b_call *call, struct e2b_files *out, hutch_error **err);
/* The absolute path that `given`, which may be NULL, stands for. It lasts as long as the call. */
hutch_status e2b_files_path(struct e2b_files *files, const char *given, const char **out,
                            hutch_error **err);
/* The same for a member of the call's body. */
hutch_status e2b_files_get_path(struct e2b_files *files, const char *key, const char **out,
                                hutch_error **err);

/* Follows `steps` from `path`, which is "" for the root. It takes "." and ".." by their spelling,
 * whatever links there are. */
void e2b_path_append(struct buffer *path, const char *steps);

/* entries.c. NULL means that memory ran out. */

/* `entry` was read with HUTCH_FILE_DETAILS. */
json_t *e2b_entry_json(const hutch_file_entry *entry);
/* What an upload says of a file. */
json_t *e2b_written_json(const char *path, const char *const *attributes);

/* signatures.c */

/* Admits a call for /files by its token, or else by its signature for `operation`. A signature may
 * also tell which sandbox the call is for. */
hutch_status e2b_admit_signed(struct e2b_call *call, const char *operation, hutch_error **err);

/* upload.c */

hutch_status e2b_upload_files(struct e2b_call *call, hutch_error **err);

/* watches.c */

hutch_status e2b_watch_dir(struct e2b_call *call, hutch_error **err);
hutch_status e2b_create_watcher(struct e2b_call *call, hutch_error **err);
hutch_status e2b_get_watcher_events(struct e2b_call *call, hutch_error **err);
hutch_status e2b_remove_watcher(struct e2b_call *call, hutch_error **err);

/* list_reply.c: a reply of {KEY: [...]}, or for a NULL key of [...], which is sent as it grows.
 * Start one as {call, key}. */

struct e2b_list_reply {
    struct e2b_call *call;
    const char *key;

    /* Private. */
    struct buffer text;
    size_t count;
    hutch_error *failure;
};

/* Takes the reference to `item`. After false, e2b_list_reply_end tells why. */
bool e2b_list_reply_add(struct e2b_list_reply *reply, json_t *item);
hutch_status e2b_list_reply_end(struct e2b_list_reply *reply, hutch_error **err);
void e2b_list_reply_done(struct e2b_list_reply *reply);
