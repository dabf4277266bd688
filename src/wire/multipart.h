/* Reads multipart/form-data (RFC 7578) as it comes, in constant memory. */
#pragma once

#include "base/buffer.h"
#include "wire/slice.h"

enum {
    MULTIPART_MAX_BOUNDARY = 70,
    MULTIPART_MAX_HEAD = 32 << 10, /* of one part */
};

enum multipart_event {
    MULTIPART_HUNGRY, /* feed it more; if there is none, the body was cut short */
    MULTIPART_PART,   /* `name` and `filename` are set */
    MULTIPART_DATA,   /* some of that part, and never nothing */
    MULTIPART_PART_END,
    MULTIPART_END,
};

/* Start one as {0}, and then call multipart_begin. */
struct multipart {
    struct buffer name, filename; /* empty if the part has none */

    /* Private. */
    struct buffer delimiter, bytes;
    size_t taken;
    enum {
        IN_PREAMBLE,
        IN_HEAD,
        IN_PART,
        IN_EPILOGUE
    } place;
};

/* `type` is the body's Content-Type. */
hutch_status multipart_begin(struct multipart *self, const char *type, hutch_error **err);
/* Only when it is hungry. */
void multipart_feed(struct multipart *self, struct slice bytes);
/* `data` lasts until the next feed. */
hutch_status multipart_next(struct multipart *self, enum multipart_event *event, struct slice *data,
                            hutch_error **err);
void multipart_done(struct multipart *self);
