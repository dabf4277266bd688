/* An image as every provider describes it, and the protocol of hutch-image on its KEEPER_FD. */
#pragma once

#include <string.h>

#include "protocol/keeper.h"

struct image {
    const char *name;
    uint64_t created_at;   /* when it was imported, in milliseconds since the epoch */
    uint64_t bytes;        /* of its layers, shared or not */
    struct message record; /* RECORD_IMAGE_TAGS */
};

typedef hutch_status image_visit_fn(const struct image *image, void *payload, hutch_error **err);

/* The length of `name` without a final ":latest". */
static inline size_t image_name_length(const char *name)
{
    const char *tag = strrchr(name, ':');
    return tag && strcmp(tag, ":latest") == 0 ? (size_t)(tag - name) : strlen(name);
}

#define IMAGE_ONE_ID_NOTE                                                 \
    "note: you have no subordinate ids, so one user owns every file and " \
    "no program can run as another; 'hutch doctor' has the remedy"

enum image_frame {
    /* Client to hutch-image: the keeper's tags VERSION, HOME and NAME, and the ID of a draft to
     * work in; plus either a REFERENCE or a descriptor of the file or directory. Alternatively the
     * RECORD of an image, to flatten it into one layer with one owner. */
    IMAGE_IMPORT = 128,
    IMAGE_PROGRESS, /* STEP, DONE, TOTAL */
    /* The keeper's tags RECORD and BYTES, or an error. The layers are held until the client
     * disconnects. Disconnecting earlier cancels the import. */
    IMAGE_READY,
    /* Client to hutch-image: VERSION, HOME and NAME, the RECORD of an image or a snapshot, whose
     * layers the client holds, and a descriptor to write its archive to. */
    IMAGE_EXPORT,
};

enum image_tag {
    IMAGE_TAG_REFERENCE = 256, /* above the keeper's tags */
    IMAGE_TAG_INSECURE,
    IMAGE_TAG_STEP,
    IMAGE_TAG_DONE,
    IMAGE_TAG_TOTAL,
    IMAGE_TAG_UNTRUSTED,
};
