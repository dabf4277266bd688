/* A disk as every provider describes it, and an attached disk as it appears in a box's record. */
#pragma once

#include <string.h>

#include "protocol/record.h"

struct disk {
    const char *id, *name;
    uint64_t created_at; /* in milliseconds since the epoch */
    uint64_t bytes;
    const char *box;       /* the id of a box that it is attached to, or NULL */
    struct message record; /* that box's; empty for an ephemeral one */
    bool is_shared;
};

typedef hutch_status disk_visit_fn(const struct disk *disk, void *payload, hutch_error **err);

/* The fields of a RECORD_VOLUME. No string is NULL. */
struct record_volume {
    const char *id, *name, *path;
    uint64_t bytes;
    bool writable, is_shared;
};

static inline struct record_volume record_volume_read(struct message fields)
{
    const char *id = message_string(fields, RECORD_ID), *name = message_string(fields, RECORD_NAME);
    const char *path = message_string(fields, RECORD_PATH);
    return (struct record_volume){id ? id : "",
                                  name ? name : "",
                                  path ? path : "",
                                  message_number(fields, RECORD_DISK_SIZE),
                                  message_number(fields, RECORD_WRITABLE),
                                  message_has(fields, RECORD_SHARED)};
}

static inline void record_put_volume(struct buffer *record, struct record_volume volume)
{
    struct buffer fields = {0};
    message_put_string(&fields, RECORD_ID, volume.id);
    message_put_string(&fields, RECORD_NAME, volume.name);
    message_put_number(&fields, RECORD_DISK_SIZE, volume.bytes);
    message_put_string(&fields, RECORD_PATH, volume.path);
    message_put_number(&fields, RECORD_WRITABLE, volume.writable);
    message_put_nested(record, RECORD_VOLUME, &fields);
}

/* The fields of the volume whose disk has that id or name; empty if there is none. */
static inline struct message record_find_volume(struct message record, const char *disk)
{
    MESSAGE_FOREACH (fields, record, RECORD_VOLUME) {
        struct record_volume volume = record_volume_read(fields);
        if (strcmp(volume.id, disk) == 0 || strcmp(volume.name, disk) == 0)
            return fields;
    }
    return (struct message){"", 0};
}
