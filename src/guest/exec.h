#pragma once

#include "guest/job.h"
#include "guest/stream.h"

/* For an operation_fn: starts a job that runs `worker`. Its stdin is the stream's channel 0, and
 * its stdout is channel 1, unless the client sent a pipe. The client side is sandbox/work.h. */
hutch_status exec_start_worker(struct stream *stream, struct message request, worker_fn *worker,
                               hutch_error **err);

/* The same for a call that any idle worker may run (worker.h). It has either input or output. */
hutch_status exec_start_call(struct stream *stream, struct message request, worker_fn *serve,
                             bool has_input, hutch_error **err);

/* The same for a call whose output another process writes. `delegate` passes on a copy of the pipe,
 * and the call succeeds once that is closed. */
hutch_status exec_start_delegated(struct stream *stream,
                                  hutch_status (*delegate)(int pipe, void *payload,
                                                           hutch_error **err),
                                  void *payload, hutch_error **err);
