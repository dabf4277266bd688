/* A record says what a box is made of, in the fields of message.h. A machine's is kept in the
 * store, so these numbers are a stored format. */
#pragma once

#include <hutch/sandbox.h>

#include "base/size.h"
#include "protocol/message.h"

enum record_tag {
    RECORD_ID = TAG_FIRST_FREE, /* written last, so that a record that has one is whole */
    RECORD_NAME,
    RECORD_KEY,
    RECORD_CREATED_AT, /* in milliseconds since the epoch */
    RECORD_LABEL,      /* KEY=VALUE */
    RECORD_VARIABLE,   /* NAME=VALUE */
    RECORD_SECRET,     /* NAME=VALUE */
    RECORD_USER,
    RECORD_NESTED,
    RECORD_MOUNT, /* HOST, PATH, WRITABLE */
    RECORD_HOST,
    RECORD_PATH,
    RECORD_WRITABLE,
    /* The limits that were asked for, or 0. */
    RECORD_MILLICPUS,
    RECORD_MEMORY,
    RECORD_PIDS,
    RECORD_IMPLICIT, /* in a MOUNT that the user did not name */
    RECORD_COW,      /* in a MOUNT whose writes stay in the box */

    /* Of the image. The `host` image has none of these. */
    RECORD_IMAGE, /* its name when the box was made */
    RECORD_IMAGE_DIGEST,
    RECORD_IMAGE_LAYER,    /* top first */
    RECORD_IMAGE_VARIABLE, /* NAME=VALUE */
    RECORD_WORKING_DIR,    /* or the one that was asked for, with any image */

    RECORD_LAYER,      /* of a snapshot, top first; these lie on the image's */
    RECORD_WHOLE,      /* the last LAYER holds a copy of the image too */
    RECORD_FLAT,       /* the upper starts as a copy of all layers, and then stands alone */
    RECORD_GENERATION, /* names the folder of its files; a restore moves on to the next */

    RECORD_DISK_SIZE, /* the most that its own files may take, in bytes */
    RECORD_VOLUME,    /* an attached disk: its ID, NAME and DISK_SIZE, and PATH, WRITABLE */

    RECORD_NETWORK, /* a hutch_network; a box that has no such field has no network */
    RECORD_ALLOW,   /* an entry of its allow list */

    RECORD_DISCARD, /* its unapplied changes go with it */
    RECORD_RUNTIME, /* the provider's own settings for running it, as text that is only compared */
    RECORD_SCRATCH, /* in a MOUNT that is a new, small tmpfs */

    /* The words of the image's Entrypoint, and of its Cmd. */
    RECORD_IMAGE_ENTRYPOINT,
    RECORD_IMAGE_CMD,
    RECORD_SUDO,
    RECORD_INHERITS_SECRETS, /* some of its secrets may be those of its snapshot */
    RECORD_HOST_SIZE,        /* its default CPUs and memory follow the host's */
    RECORD_CREDENTIAL,       /* policy/credential.h; no snapshot has one */

    RECORD_IMAGE_CONFIG,  /* the settings that have no tag: protocol/image_config.h */
    RECORD_IMAGE_ON_HOST, /* it was built on the `host` image, which lies beneath its layers */
    /* In a MOUNT whose HOST is in the store, and whose files carry the box's own ids. */
    RECORD_STORED,
    RECORD_SHARED,      /* in a VOLUME that other boxes may have too */
    RECORD_PLAIN_FILES, /* its files are in no disk image, so only a watch holds it to DISK_SIZE */
    RECORD_BUILD_VARIABLE, /* of an image: a NAME=VALUE that only builds on it get */
};

/* Sets of tags, for message_put_fields. */
#define RECORD_IMAGE_TAGS                                                                          \
    (TAG_BIT(RECORD_IMAGE) | TAG_BIT(RECORD_IMAGE_DIGEST) | TAG_BIT(RECORD_IMAGE_LAYER) |          \
     TAG_BIT(RECORD_IMAGE_VARIABLE) | TAG_BIT(RECORD_WORKING_DIR) | TAG_BIT(RECORD_USER) |         \
     TAG_BIT(RECORD_IMAGE_ENTRYPOINT) | TAG_BIT(RECORD_IMAGE_CMD) | TAG_BIT(RECORD_IMAGE_CONFIG) | \
     TAG_BIT(RECORD_IMAGE_ON_HOST))
#define RECORD_LAYER_TAGS (TAG_BIT(RECORD_LAYER) | TAG_BIT(RECORD_WHOLE))
#define RECORD_NETWORK_TAGS (TAG_BIT(RECORD_NETWORK) | TAG_BIT(RECORD_ALLOW))

static inline const char *record_image(struct message record)
{
    const char *image = message_string(record, RECORD_IMAGE);
    return image ? image : "host";
}

/* Whether its box has the host's system folders. */
static inline bool record_is_on_host(struct message record)
{
    return !message_has(record, RECORD_IMAGE) || message_has(record, RECORD_IMAGE_ON_HOST);
}

static inline hutch_network record_network(struct message record)
{
    uint64_t network = message_number(record, RECORD_NETWORK);
    return network == HUTCH_NETWORK_ALL || network == HUTCH_NETWORK_LIST ? (hutch_network)network
                                                                         : HUTCH_NETWORK_NONE;
}

/* Of a RECORD_MOUNT, as --mount spells it. */
static inline const char *record_mount_mode(struct message mount)
{
    return message_has(mount, RECORD_COW)           ? "cow"
           : message_number(mount, RECORD_WRITABLE) ? "rw"
                                                    : "ro";
}

/* Whether a RECORD_MOUNT is one of those that hutch_sandbox_work replaces at each call. */
static inline bool record_mount_is_toolchain(struct message mount)
{
    return message_number(mount, RECORD_IMPLICIT) && !message_has(mount, RECORD_COW);
}

/* Whether unapplied changes to its copy-on-write mounts must be saved before its files go. */
static inline bool record_needs_rescue(struct message record)
{
    MESSAGE_FOREACH (mount, record, RECORD_MOUNT)
        if (message_has(mount, RECORD_COW))
            return !message_has(record, RECORD_DISCARD);
    return false;
}

/* Adds the names of the layers that a box, a snapshot or an image needs. */
static inline void record_layers(struct message record, struct strv *out)
{
    message_list(record, RECORD_LAYER, out);
    message_list(record, RECORD_IMAGE_LAYER, out);
}

/* The limit that was asked for, or else the default that every provider has, or else 0. */
static inline uint64_t record_limit(struct message record, enum record_tag tag)
{
    uint64_t asked = message_number(record, tag);
    if (asked)
        return asked;
    struct size_preset size =
        message_number(record, RECORD_HOST_SIZE) ? size_of_host() : size_preset(0);
    return tag == RECORD_MILLICPUS ? size.cpus * UINT64_C(1000)
           : tag == RECORD_MEMORY  ? size.memory_bytes
           : tag == RECORD_PIDS    ? 4096
                                   : 0;
}

/* For qsort: the oldest first, of structs that start with a record in a `struct buffer`. */
static inline int record_compare_ages(const void *a, const void *b)
{
    uint64_t left = message_number(message_of(a), RECORD_CREATED_AT);
    uint64_t right = message_number(message_of(b), RECORD_CREATED_AT);
    return (left > right) - (left < right);
}

static inline uint64_t record_millicpus(double cpus)
{
    return (uint64_t)(cpus * 1000 + 0.5);
}

/* For a local box's own files. The keeper enforces it by measuring, even for root, because making a
 * filesystem image for every box would be too slow. */
#define RECORD_DEFAULT_DISK_SIZE (UINT64_C(100) << 30)
