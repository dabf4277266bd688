/* Volumes: the owner's disks (server/resources.h), whose ids and names they have. Those that this
 * API makes are shared, where the provider can do that. */
#pragma once

#include "server/e2b/sandboxes/plan.h"

/* The purpose of a grant, for a volume's id. */
#define GRANT_VOLUME "volume"

/* volumes.c */

/* The caller's own, by id, for a box to be given. It waits for another replica's volume_box to end.
 */
hutch_status e2b_volume_find(struct e2b_call *call, const char *id, json_t **item,
                             hutch_error **err);
/* Plans `mounts`, an array of {name, path}, or NULL. */
hutch_status e2b_volumes_mount(struct e2b_call *call, json_t *mounts, struct e2b_plan *plan,
                               hutch_error **err);

/* volume_box.c */

/* Where such a box has its volume. */
#define VOLUME_BOX_PATH "/volume"

/* An ephemeral box of the server's own, with one volume, which never runs a command.
 * Calls on a volume's content go through it, and never through a sandbox. They share it, and it
 * ends soon after the last. */
struct volume_box {
    hutch_sandbox *handle;
    bool is_shared; /* sandboxes may be changing the volume meanwhile */
    bool has_ids;   /* files can have different owners */

    /* Private. */
    char *id;
    size_t users;
    uint64_t used_at;
    bool is_changing;
    struct volume_box *prev, *next;
};

/* The call must have a grant for that volume. */
hutch_status volume_box_enter(struct e2b_call *call, const char *id, struct volume_box **out,
                              hutch_error **err);
/* `status` is how the call went, from which it learns of a box that has died. */
void volume_box_leave(struct volume_box *box, hutch_status status);
/* Ends that volume's, if it has one. Fails with HUTCH_ERR_CONFLICT if calls keep using it. */
hutch_status volume_box_close(const char *id, hutch_error **err);
/* Ends those that have been unused for a while, or `all` that are unused. */
void volume_boxes_trim(bool all);
