/* Snapshots, which clients use as templates. They hold a sandbox's files, and not its memory.
 *
 * Each is one of the core's (server/resources.h), named ID.TAG, with these `notes`. This is a
 * stored format.
 *
 *   template    the ID, which all tags of a name share
 *   alias       the name, if it was given one
 *   tag
 *   sandbox     the id of the one that it was taken of
 *
 * A `name` below is an ID or [OWNER/]NAME, either with an optional :TAG. Each call fails with
 * HUTCH_ERR_NOT_FOUND if the caller has no such snapshot. */
#pragma once

#include "server/e2b/sandboxes/plan.h"

/* As e2b_template_plan. */
hutch_status e2b_snapshot_plan(struct e2b_call *call, const char *name, struct e2b_plan *plan,
                               hutch_error **err);
/* With no TAG, these three mean all tags. */
hutch_status e2b_snapshot_delete(struct e2b_call *call, const char *name, hutch_error **err);
/* Replies as for a template's alias. */
hutch_status e2b_snapshot_describe(struct e2b_call *call, const char *name, hutch_error **err);
bool e2b_snapshot_exists(struct e2b_call *call, const char *name);

/* Both snapshots and forks need this of the provider. */
hutch_status e2b_check_can_snapshot(hutch_error **err);
