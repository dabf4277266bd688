/* envd's process service. Its processes are the sandbox's detached commands, so the guest has all
 * of their state. A command's note is its `config`, as List gives it. */
#pragma once

#include <hutch/detached.h>

#include "server/e2b/e2b.h"

/* process_events.c: streams a process's events, from its start event to its end event. With
 * `owns_timeout`, a process that its timeout killed is a failure of the call. */
hutch_status e2b_stream_process(struct e2b_call *call, hutch_listener *listener, bool owns_timeout,
                                hutch_error **err);
