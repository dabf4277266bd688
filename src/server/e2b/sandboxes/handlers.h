/* The handlers of the routes under /sandboxes. */
#pragma once

#include "server/e2b/e2b.h"

/* create.c */
hutch_status e2b_create(struct e2b_call *call, hutch_error **err);

/* fork.c */
hutch_status e2b_fork(struct e2b_call *call, hutch_error **err);

/* lifecycle.c */
hutch_status e2b_connect(struct e2b_call *call, hutch_error **err);
hutch_status e2b_kill(struct e2b_call *call, hutch_error **err);
hutch_status e2b_set_timeout(struct e2b_call *call, hutch_error **err);
hutch_status e2b_pause(struct e2b_call *call, hutch_error **err);
hutch_status e2b_set_retention(struct e2b_call *call, hutch_error **err);
/* Reads "pausedRetentionSeconds" of `object`, as JSON for the record. */
hutch_status e2b_get_retention(const json_t *object, json_t **out, hutch_error **err);

/* list.c */
hutch_status e2b_list(struct e2b_call *call, hutch_error **err);
hutch_status e2b_describe(struct e2b_call *call, hutch_error **err);
hutch_status e2b_show_logs(struct e2b_call *call, hutch_error **err);
/* What a client needs to reach a sandbox: its id, its domain and the caller's tokens. */
hutch_status e2b_handle_json(struct e2b_call *call, const json_t *info, const json_t *record,
                             json_t **out, hutch_error **err);

/* metrics.c */
hutch_status e2b_show_metrics(struct e2b_call *call, hutch_error **err);
