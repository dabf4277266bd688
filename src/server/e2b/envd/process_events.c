#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>

#include "base/handles.h"
#include "server/e2b/envd/processes.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "wire/encoding.h"

struct events {
    struct e2b_call *call;
    bool is_terminal;
    struct buffer frames;
};

static void events_done(struct events *events)
{
    buffer_done(&events->frames);
}

/* Takes the reference to `content`. */
static void put_event(struct buffer *frames, const char *kind, json_t *content)
{
    json_auto_t *message = json_pack("{s{so}}", "event", kind, content);
    connect_put(frames, message);
}

/* Written by hand, so that bulk output is copied once. */
static bool send_output(hutch_stream stream, const char *data, size_t size, void *payload)
{
    struct events *events = payload;
    const char *name = stream == HUTCH_STREAM_STDERR ? "stderr" : "stdout";
    size_t start = connect_start(&events->frames);
    buffer_printf(&events->frames, "{\"event\":{\"data\":{\"%s\":\"",
                  events->is_terminal ? "pty" : name);
    encode_base64((struct slice){data, size}, &events->frames);
    buffer_append(&events->frames, "\"}}}", 4);
    connect_finish(&events->frames, start);
    return e2b_stream(events->call, &events->frames, NULL) == HUTCH_OK;
}

/* `status` is worded as Go does it. */
static json_t *describe_end(const hutch_result *result)
{
    char status[80], error[200];
    int code = hutch_result_exit_code(result);
    if (code >= 0) {
        snprintf(status, sizeof(status), "exit status %d", code);
    } else {
        const char *name = sigdescr_np(hutch_result_signal(result)) ?: "unknown";
        snprintf(status, sizeof(status), "signal: %c%s", tolower(*name), name + 1);
    }
    hutch_outcome outcome = hutch_result_outcome(result);
    const char *cause = outcome == HUTCH_OUTCOME_OUT_OF_MEMORY ? "the box ran out of memory"
                        : outcome == HUTCH_OUTCOME_OUT_OF_DISK ? hutch_result_disk_cause(result)
                                                               : NULL;
    snprintf(error, sizeof(error), "%s%s%s", status, cause ? ": " : "", cause ?: "");
    return json_pack("{si sb ss ss*}", "exitCode", code, "exited", code >= 0, "status", status,
                     "error", code ? error : NULL);
}

hutch_status e2b_stream_process(struct e2b_call *call, hutch_listener *listener, bool owns_timeout,
                                hutch_error **err)
{
    AUTO(events_done) struct events events = {call, hutch_listener_has_terminal(listener)};
    AUTO(hutch_result_freep) hutch_result *result = NULL;
    put_event(&events.frames, "start",
              json_pack("{sI}", "pid", (json_int_t)hutch_listener_pid(listener)));
    for (;;) {
        TRY(e2b_stream(call, &events.frames, err));
        TRY(error_pass(HUTCH_ERR_TIMEOUT,
                       hutch_listener_wait(listener, send_output, &events, e2b_keepalive_ms(call),
                                           call->api.cancel, &result, err),
                       err));
        if (result)
            break;
        put_event(&events.frames, "keepalive", json_object());
    }

    if (owns_timeout && hutch_result_outcome(result) == HUTCH_OUTCOME_TIMED_OUT)
        return error_set(err, HUTCH_ERR_TIMEOUT, "the call's timeout has passed");
    /* A sandbox's processes may be seen to die just before it does. */
    if (hutch_result_signal(result) && e2b_sandbox_is_lost(&call->sandbox, HUTCH_ERR_UNAVAILABLE))
        return error_set(err, HUTCH_ERR_UNAVAILABLE, E2B_GONE);
    put_event(&events.frames, "end", describe_end(result));
    return e2b_stream_end(call, &events.frames, err);
}
