/* Sandboxes: the machines that E2B's API made. A sandbox's id is its machine's name.
 *
 * Any call into a paused box would resume it. So traffic, which is all that goes into a box, first
 * enters the sandbox, and a pause first cuts the traffic that has. */
#pragma once

#include "server/e2b/e2b.h"

/* Whether `text` has the form of an id. */
bool e2b_is_id(const char *text);
bool e2b_is_running(const json_t *info);
/* When it will be killed or paused, or when it was paused. */
uint64_t e2b_end_of(const json_t *info, const json_t *record);
/* Whether the provider can never extend a lifetime, so that the server must keep the time. */
bool e2b_lifetimes_are_fixed(void);
/* Whether it is past its "killsAt". It is then not found, though it may not yet be destroyed. */
bool e2b_has_expired(const json_t *record);
uint64_t e2b_start_of(const json_t *info, const json_t *record);
uint64_t e2b_disk_size(const json_t *info);
/* The info of the sandboxes of `owner`, or for NULL of all, each with its "record". */
hutch_status e2b_sandboxes_list(const char *owner, bool has_stats, json_t **out, hutch_error **err);

/* Anyone's, in any state. What it shows may be a second old. Fails with HUTCH_ERR_NOT_FOUND. */
hutch_status e2b_sandbox_find(const char *id, const hutch_cancel *cancel, struct e2b_sandbox *out,
                              hutch_error **err);
/* The same for a machine that was just made, whose `info` saves looking. */
hutch_status e2b_sandbox_adopt(json_t *info, struct e2b_sandbox *out, hutch_error **err);
/* Sets `call->sandbox` to the caller's own, as it is now. */
hutch_status e2b_sandbox_open(struct e2b_call *call, const char *id, hutch_error **err);
/* Reads its `info` and `record` again. */
hutch_status e2b_sandbox_refresh(struct e2b_sandbox *sandbox, hutch_error **err);
/* For one that was destroyed: its handle goes once it is let go. */
void e2b_sandbox_forget(struct e2b_sandbox *sandbox);
void e2b_sandbox_unlock(struct e2b_sandbox *sandbox);
void e2b_sandbox_done(struct e2b_sandbox *sandbox);

/* Holds off other changes, and new traffic, until it is let go. It is read again. */
hutch_status e2b_sandbox_lock(struct e2b_sandbox *sandbox, hutch_error **err);
/* The same, but HUTCH_ERR_CONFLICT if it would have to wait. */
hutch_status e2b_sandbox_try_lock(struct e2b_sandbox *sandbox, hutch_error **err);
/* e2b_sandbox_open, and then e2b_sandbox_lock. */
hutch_status e2b_sandbox_open_locked(struct e2b_call *call, const char *id, hutch_error **err);
/* For one that is locked: sets members of its record, and takes the reference to `changes`. Null
 * removes a member. `update` is what else to change in the same step, less labels; or NULL. */
hutch_status e2b_sandbox_save(struct e2b_sandbox *sandbox, json_t *changes,
                              const hutch_update_options *update, hutch_error **err);
/* For one that is locked: cancels its traffic, and waits for that to leave. */
void e2b_sandbox_cut(struct e2b_sandbox *sandbox);

/* Lets traffic in until the sandbox is let go, and triggers `cancel` to cut it. One that is paused
 * is resumed if it has autoResume, and is otherwise HUTCH_ERR_NOT_FOUND. */
hutch_status e2b_sandbox_enter(struct e2b_sandbox *sandbox, hutch_cancel *cancel,
                               hutch_error **err);
/* Whether traffic failed with `status` because the sandbox has gone, or was paused. */
bool e2b_sandbox_is_lost(struct e2b_sandbox *sandbox, hutch_status status);

/* Frees the handles that have been unused for `idle_ms`, and returns whether any is left. */
bool e2b_sandboxes_trim(uint64_t idle_ms);

/* lifecycle.c. Each takes one that is locked. */

hutch_status e2b_sandbox_pause(struct e2b_sandbox *sandbox, bool keeps_memory, hutch_error **err);
hutch_status e2b_sandbox_resume(struct e2b_sandbox *sandbox, uint64_t timeout_ms,
                                hutch_cancel *cancel, hutch_error **err);
/* For one that has just passed its first ready command. */
hutch_status e2b_sandbox_begin_timeout(struct e2b_sandbox *sandbox, hutch_error **err);

/* timers.c */

/* Has the sandboxes looked at no later than that time, since the epoch. */
void e2b_timers_expect(uint64_t at);
hutch_status e2b_timers_start(hutch_error **err);
void e2b_timers_stop(void);

/* metrics.c */

enum {
    SAMPLE_MS = 5000
};

/* Samples each that is running, from a list of all with their stats, and forgets all others. */
void e2b_metrics_sample(const json_t *sandboxes);
