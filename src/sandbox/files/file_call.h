/* A file call: one request of protocol/files.h, which a worker in the guest carries out. */
#pragma once

#include <hutch/files.h>

#include "base/cancel.h"
#include "protocol/files.h"
#include "sandbox/work.h"

struct file_call {
    hutch_sandbox *sandbox;
    hutch_file_options options;
    struct buffer request; /* add to it between file_call_prepare and file_call_start */
    struct work work;
    hutch_cancel *either; /* cancelled by the caller's token or by the provider's */
    struct cancel_link links[2];
};

/* Checks the options and `path`, and puts them in the request. */
hutch_status file_call_prepare(struct file_call *file_call, hutch_sandbox *sandbox,
                               enum files_call call, const char *path,
                               const hutch_file_options *given, hutch_error **err);
hutch_status file_call_start(struct file_call *file_call, hutch_error **err);
/* Starts a worker that writes nothing, and waits for it. */
hutch_status file_call_run(struct file_call *file_call, hutch_error **err);
/* Reads the next answer that has `tag`, and checks that it has a PATH. `out->data` is NULL once the
 * worker has succeeded. */
hutch_status file_call_next(struct file_call *file_call, unsigned tag, struct message *out,
                            hutch_error **err);
/* query.c. The entry borrows from `fields`, and from `attributes`, which must be empty. */
hutch_status file_call_read_entry(struct message fields, struct strv *attributes,
                                  hutch_file_entry *out, hutch_error **err);
hutch_status file_call_malformed(hutch_error **err);
void file_call_done(struct file_call *file_call);

/* Copies and checks a caller's options. */
hutch_status file_call_copy_options(hutch_file_options *copy, const hutch_file_options *given,
                                    hutch_error **err);

/* Refuses an empty path. It would mean /workspace, but usually comes from an unset variable. */
hutch_status file_call_check_path(const char *path, hutch_error **err);
/* Also refuses the root and paths such as "a/..", as rm does. */
hutch_status file_call_check_own_name(const char *verb, const char *path, hutch_error **err);

/* Removes the sandbox's secrets from the error. Every public call returns through this. */
hutch_status file_call_result(const hutch_sandbox *sandbox, hutch_status status, hutch_error **err);
