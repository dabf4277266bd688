/* One authenticated call, in any dialect. The core limits how many an owner has in progress,
 * cancels a call whose deadline passes or whose API key is revoked, and logs and counts it.
 *
 * A dialect calls begin, authenticate, admit, then explain on its handler's status, and always end.
 */
#pragma once

#include <stdatomic.h>

#include "base/arena.h"
#include "server/api_keys.h"
#include "server/deadlines.h"

struct api_call {
    const struct dialect *dialect;
    struct caller *caller;
    struct key key;
    hutch_cancel *cancel;
    struct arena arena;    /* freed when the call ends */
    char machine[64];      /* the id of the machine that it last opened or created */
    atomic_bool is_ending; /* set this before sending the last of the reply */

    /* Private. */
    const char *method;
    uint64_t started_micros;
    atomic_bool is_revoked;
    struct deadline deadline;
    struct api_call *prev, *next;
};

void api_call_begin(struct api_call *call, const struct dialect *dialect, struct caller *caller);
/* `secret` is an API key or a token. Fails with HUTCH_ERR_AUTH, or with HUTCH_ERR_UNAVAILABLE if
 * the server is stopping. */
hutch_status api_call_authenticate(struct api_call *call, const char *secret, hutch_error **err);
/* Counts it against its owner's limit, and sets `cancel` unless it has one. `method` is a constant,
 * which labels the metrics. `deadline` may be HUTCH_FOREVER. */
hutch_status api_call_admit(struct api_call *call, const char *method, uint64_t deadline,
                            hutch_error **err);
/* Returns `status`, or HUTCH_ERR_AUTH in place of a failure that a revoked API key caused. */
hutch_status api_call_explain(struct api_call *call, hutch_status status, hutch_error **err);
/* `name` is the method as the client spelled it, for the log. It may be NULL. */
void api_call_end(struct api_call *call, const char *name, hutch_status status,
                  const hutch_error *err);

/* Cancels the calls in progress whose API keys have expired or been revoked. */
void api_calls_check_keys(void);
size_t api_calls_count(void);
