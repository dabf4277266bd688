/* Snapshots, checkpoints and disks. Each owner names its own, so each is an item of the ledger that
 * points to the provider's snapshot or disk:
 *
 *   id          the provider's name for it, which is random
 *   name        the owner's
 *   createdAt
 *   bytes       of a disk
 *   version, vcpu, memoryBytes, labels     of a snapshot
 *   notes       what its dialect keeps with a snapshot
 *   vm          the id of a checkpoint's machine
 *
 * The item is added first and removed last, so a crash leaves nothing that its owner cannot delete.
 * A call sees only its owner's items. */
#pragma once

#include "server/api_call.h"
#include "server/server.h"

enum resource_kind {
    RESOURCE_SNAPSHOT,
    RESOURCE_CHECKPOINT,
    RESOURCE_DISK,
};

/* An array of items, in the order of their paths. `group` is a snapshot's name, the id of a
 * checkpoint's machine, or NULL for all. Each item also has its `path` and, once it is ready, the
 * provider's JSON as `details`. */
hutch_status resources_list(const struct api_call *call, enum resource_kind kind, const char *group,
                            json_t **out, hutch_error **err);
/* The last of `items` with that id or name; borrowed, or NULL. */
json_t *resource_pick(const json_t *items, const char *id_or_name);
/* "ready", "pending" or "failed". */
char *resource_status(const json_t *item);

/* By id or name. */
hutch_status resource_find_disk(const struct api_call *call, const char *disk, json_t **out,
                                hutch_error **err);
/* By id, by name or as NAME@VERSION. `version` is 0 for the latest that is ready. */
hutch_status resource_find_snapshot(const struct api_call *call, const char *snapshot,
                                    uint64_t version, json_t **out, hutch_error **err);

/* These keep to the quota, and give the new item. A snapshot whose name is taken becomes its next
 * version. For the others that is HUTCH_ERR_EXISTS. `notes` may be NULL. A disk that `may_share` is
 * HUTCH_DISK_SHARED if the provider has such disks. */
hutch_status resource_add_snapshot(struct api_call *call, const char *machine, const char *name,
                                   json_t *notes, json_t **item, hutch_error **err);
hutch_status resource_add_checkpoint(struct api_call *call, const char *machine, const char *name,
                                     json_t **item, hutch_error **err);
hutch_status resource_add_disk(struct api_call *call, const char *name, uint64_t bytes,
                               bool may_share, json_t **item, hutch_error **err);

/* `item` is one that was listed or found. */
hutch_status resource_remove(enum resource_kind kind, const json_t *item, hutch_error **err);
/* Removes the checkpoints whose machines have gone. A NULL `owner` or `machine` is any. */
hutch_status resources_remove_orphans(const char *owner, const char *machine, hutch_error **err);
