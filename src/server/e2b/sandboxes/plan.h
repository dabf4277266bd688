/* A sandbox that is about to be made. Each part of the API reads its own members of the request
 * into the plan, or refuses them. */
#pragma once

#include "server/e2b/e2b.h"

enum {
    READY_MS = 10 * 60 * 1000 /* for a ready command to pass. It is no part of the timeout */
};

/* Start one as {0}. Text that it points to must last as long as the call. */
struct e2b_plan {
    char id[E2B_ID_SIZE]; /* default: a random one */
    struct machine_request machine;
    struct strv env, allow, credentials; /* for the machine's options */
    json_t *record;                      /* see record.h */
};

/* create.c */

void e2b_plan_done(struct e2b_plan *plan);
/* An id that follows from a list of strings. */
void e2b_digest(const char *const *parts, char out[E2B_ID_SIZE]);
/* Makes the sandbox, to run for `timeout_ms`, and waits until it is ready. */
hutch_status e2b_plan_make(struct e2b_call *call, struct e2b_plan *plan, uint64_t timeout_ms,
                           struct e2b_sandbox *out, hutch_error **err);
/* The two halves of that. One that never gets ready is destroyed. */
hutch_status e2b_plan_start(struct e2b_call *call, struct e2b_plan *plan, uint64_t timeout_ms,
                            struct e2b_sandbox *out, hutch_error **err);
hutch_status e2b_plan_await(struct e2b_call *call, struct e2b_sandbox *sandbox, hutch_error **err);
/* An id that follows from `parts`. */
void e2b_digest(const char *const *parts, char out[E2B_ID_SIZE]);

/* lifecycle.c */

hutch_status e2b_check_can_pause(bool keeps_memory, hutch_error **err);

/* templates.c */

/* What it starts from: its image or snapshot, user, folder, variables, size and start command. */
hutch_status e2b_template_plan(struct e2b_call *call, const char *name, struct e2b_plan *plan,
                               hutch_error **err);

/* Whether `name` now leads to another build than that of `image`, which may then have been removed.
 * `image` may be NULL. */
bool e2b_template_has_moved(const char *owner, const char *name, const char *image);

/* startup.c */

/* Whether that is a built or a built-in one, and not a snapshot. */
bool e2b_template_exists(const struct e2b_call *call, const char *name);
/* Waits until a sandbox that has just booted passes its template's ready command. */
hutch_status e2b_template_await(struct e2b_sandbox *sandbox, hutch_cancel *cancel,
                                hutch_error **err);

/* network.c */

/* Reads "allow_internet_access", and what "network" says of traffic out of the sandbox. */
hutch_status e2b_network_plan(struct e2b_call *call, struct e2b_plan *plan, hutch_error **err);
/* For a sandbox that was just made, and is not locked: a secret may have changed meanwhile. */
hutch_status e2b_network_settle(const struct e2b_sandbox *sandbox, hutch_error **err);

/* ports.c */

/* Reads what "network" says of traffic to the sandbox's ports. */
hutch_status e2b_ports_plan(struct e2b_call *call, struct e2b_plan *plan, hutch_error **err);

/* volumes.c */

/* Reads "volumeMounts". */
hutch_status e2b_volumes_plan(struct e2b_call *call, struct e2b_plan *plan, hutch_error **err);
