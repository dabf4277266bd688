/* A call to one of the guest's workers (guest/exec.h). All input is sent first, and then the output
 * is read.
 *
 * Where possible the call shares a pipe with the worker: for input if there is any, and otherwise
 * for output. A file is then spliced from end to end, and its bytes are copied once. */
#pragma once

#include <hutch/files.h>

#include "sandbox/sandbox.h"
#include "tree/unpack.h"

/* Start one as {0}. */
struct work {
    struct call call;
    const hutch_cancel *cancel; /* these two may be changed between calls */
    struct pace pace;
    bool ended;
    enum {
        WORK_NO_PIPE,
        WORK_PIPE_IN,
        WORK_PIPE_OUT
    } piped;
    int pipe;             /* our end, which never blocks */
    struct buffer piece;  /* last read from the pipe */
    struct buffer fields; /* output that work_next_field has not returned yet */
    size_t given;
};

/* Adds USER to `request`. With `has_input`, input follows. */
hutch_status work_open(struct work *work, hutch_sandbox *sandbox, enum guest_operation operation,
                       struct buffer *request, const hutch_file_options *options, bool has_input,
                       hutch_error **err);

/* Send input: bytes, or exactly the next `size` bytes of a regular file. The worker must write
 * nothing until it has read everything. Its failure is reported here too. `payload` is the `struct
 * work`, so that these can be callbacks of tree/pack.h. */
hutch_status work_write(void *payload, const char *data, size_t size, hutch_error **err);
hutch_status work_send_file(void *payload, int fd, size_t size, hutch_error **err);

/* Reads the next piece of output, which is valid until the next call. It is empty once the worker
 * has succeeded. */
hutch_status work_read(struct work *work, struct message *out, hutch_error **err);
/* The same, for output that is, or starts with, a run of fields. The tag is 0 at the end. */
hutch_status work_next_field(struct work *work, unsigned *tag, struct message *value,
                             hutch_error **err);
/* Feeds all of the output to `unpack`. */
hutch_status work_unpack(struct work *work, struct unpack *unpack, hutch_error **err);
/* Waits for a worker that writes nothing. */
hutch_status work_finish(struct work *work, hutch_error **err);

/* Abandons a worker that has not ended. */
void work_done(struct work *work);
