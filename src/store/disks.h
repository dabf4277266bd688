/* The table of disks. A disk with no name is being created or removed, and lookups skip it. It gets
 * its name last and loses it first, so a crash cannot leave half a disk. */
#pragma once

#include "protocol/disk.h"
#include "store/store.h"

/* These two fail with HUTCH_ERR_EXISTS if `name` is taken. The first adds a row with no name. */
hutch_status disks_begin(struct db *db, const struct disk *disk, hutch_error **err);
hutch_status disks_finish(struct db *db, const struct disk *disk, hutch_error **err);

/* Visits the one with that id or name, or fails with HUTCH_ERR_NOT_FOUND. */
hutch_status disks_find(struct db *db, const char *disk, disk_visit_fn *visit, void *payload,
                        hutch_error **err);
/* Visits each, oldest first. */
hutch_status disks_each(struct db *db, disk_visit_fn *visit, void *payload, hutch_error **err);

/* Attaches the disks in a box's record to that box. The same transaction must have found them
 * free, or shared. */
hutch_status disks_claim(struct db *db, struct message record, hutch_error **err);
hutch_status disks_release(struct db *db, const char *box, hutch_error **err);
/* An ephemeral box keeps its disks while its client holds its LOCK_CHANGING. This frees the disks
 * whose client has released that lock. */
hutch_status disks_release_lapsed(struct store *store, hutch_error **err);

hutch_status disks_unname(struct db *db, const char *id, hutch_error **err);
/* Adds the ids of those with no name: all of them, or just `id` unless that is NULL. */
hutch_status disks_nameless(struct db *db, const char *id, struct strv *ids, hutch_error **err);
hutch_status disks_delete(struct db *db, const char *id, hutch_error **err);
