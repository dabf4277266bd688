/* The disks that are mounted in a running box, at its start or later. When hutch runs as root, a
 * disk is an image (loop_device.h). Otherwise it is a folder, and the monitor enforces its size. */
#pragma once

#include "jail/jail.h"
#include "protocol/disk.h"

struct volume {
    struct volume *next;
    struct buffer fields;
    struct record_volume disk; /* points into `fields` */
    int folder;                /* the disk's, locked; -1 for an image */
    int parent;                /* of its mount point; stays valid if the box moves that folder */
    uint64_t mount_id;
};

/* `fields` are those of a RECORD_VOLUME. */
struct volume *volumes_find(struct volume *volume, struct message fields);

/* The jail must be running. Both succeed if there is nothing to do. */
hutch_status volumes_mount(struct volume **all, const struct jail *jail,
                           const struct jail_plan *plan, struct message fields, hutch_error **err);
hutch_status volumes_unmount(struct volume **all, const struct jail *jail,
                             const struct jail_plan *plan, struct message fields,
                             hutch_error **err);
/* Call this after the jail has ended. */
void volumes_done(struct volume **all);

/* Makes the files of a new disk, inside the id map. */
hutch_status volume_make(const char *id, uint64_t bytes, bool is_shared, const struct ids *ids,
                         hutch_error **err);
