/* Moves a file's bytes between a call's body and any box, in constant memory. */
#pragma once

#include <hutch/files.h>
#include <zlib.h>

#include "server/e2b/e2b.h"

/* A request's body, less its Content-Encoding. Start one as {call}. */
struct e2b_upload {
    struct e2b_call *call;

    /* Private. */
    struct buffer received, inflated;
    z_stream gzip;
    bool has_ended, is_gzip, is_inside_member;
};

hutch_status e2b_upload_begin(struct e2b_upload *upload, hutch_error **err);
/* A hutch_file_source_fn, whose payload is the upload. */
hutch_status e2b_upload_next(const void **data, size_t *size, void *payload, hutch_error **err);
void e2b_upload_done(struct e2b_upload *upload);

/* Writes the whole body to `path`, or changes nothing. It does not reply. */
hutch_status e2b_receive_file(struct e2b_call *call, hutch_sandbox *box, const char *path,
                              const hutch_file_options *options, hutch_error **err);
/* Replies with the file, or with the part of it that a Range header asks for. */
hutch_status e2b_send_file(struct e2b_call *call, hutch_sandbox *box, const char *path,
                           hutch_file_options options, hutch_error **err);
