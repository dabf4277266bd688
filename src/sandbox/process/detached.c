#include <hutch/detached.h>
#include <string.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/handles.h"
#include "base/json.h"
#include "base/options.h"
#include "protocol/detached.h"
#include "sandbox/output.h"
#include "sandbox/request.h"

struct hutch_listener {
    struct call call;
    uint32_t pid;
    struct output output;
    bool has_ended;
};

static hutch_status check_tag(const char *tag, hutch_error **err)
{
    if (tag && strlen(tag) > DETACHED_MAX_TAG)
        return error_set(err, HUTCH_ERR_INVALID, "a tag may have at most %d bytes",
                         DETACHED_MAX_TAG);
    return HUTCH_OK;
}

/* Adds the action and the command to `fields`, and opens the call. */
static hutch_status open_call(struct call *call, const hutch_detached *command,
                              enum detached_action action, struct buffer *fields,
                              const struct client_input *input, const hutch_cancel *cancel,
                              hutch_error **err)
{
    TRY(cancel_check(cancel, err));
    TRY(check_tag(command->tag, err));
    message_put_number(fields, DETACHED_TAG_ACTION, action);
    message_put_number(fields, DETACHED_TAG_PID, command->pid);
    message_put_string(fields, DETACHED_TAG_TAG, command->tag);
    return call_open(call, command->sandbox, GUEST_DETACHED, fields, input, cancel, err);
}

/* Sends an action that has one answer, and replaces `fields` with the answer. A write waits for as
 * long as the command takes to read it. */
static hutch_status ask(const hutch_detached *command, enum detached_action action,
                        struct buffer *fields, const struct client_input *input,
                        const hutch_cancel *cancel, hutch_error **err)
{
    AUTO(call_done) struct call call = {0};
    struct frame end;
    TRY(open_call(&call, command, action, fields, input, cancel, err));
    uint64_t patience = input ? HUTCH_FOREVER : call.sandbox->provider->patience_ms;
    TRY(call_next(&call, clock_deadline(patience), cancel, &end, err));
    if (end.type != GUEST_END)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the guest sent data that was not asked for");
    buffer_truncate(fields, 0);
    buffer_append(fields, end.body.data, end.body.size);
    return buffer_check(fields, err);
}

static hutch_status open_listener(const hutch_detached *command, enum detached_action action,
                                  struct buffer *fields, const hutch_cancel *cancel,
                                  hutch_listener **out, hutch_error **err)
{
    hutch_sandbox *sandbox = command->sandbox;
    AUTO(hutch_listener_freep) hutch_listener *listener = calloc(1, sizeof(*listener));
    if (!listener)
        return error_no_memory(err);
    listener->output.wants_bytes = true;
    strv_extend(&listener->output.secrets, strv_list(&sandbox->secrets));
    TRY(strv_check(&listener->output.secrets, err));
    if (action == DETACHED_START)
        TRY(call_take_turn(&listener->call, sandbox, GUEST_EXEC, cancel, err));
    TRY(open_call(&listener->call, command, action, fields, NULL, cancel, err));

    struct frame first;
    TRY(call_next(&listener->call, clock_deadline(sandbox->provider->patience_ms), cancel, &first,
                  err));
    if (first.type == GUEST_END)
        return error_set(err, HUTCH_ERR_TIMEOUT, "the command was killed before it had started");
    listener->pid = (uint32_t)message_number(first.body, DETACHED_TAG_PID);
    listener->output.is_terminal = message_number(first.body, DETACHED_TAG_TERMINAL);
    if (first.channel != 0 || !listener->pid)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the guest did not give the command's pid");
    *out = TAKE_PTR(listener);
    return HUTCH_OK;
}

hutch_status hutch_detached_start(hutch_sandbox *sandbox, const char *const *argv,
                                  const hutch_detached_options *given, hutch_listener **out,
                                  hutch_error **err)
{
    hutch_detached_options options;
    TRY(OPTIONS_COPY(&options, given, err));
    TRY(options_check_flags(options.flags, HUTCH_DETACHED_STDIN, err));
    if (options.note && strlen(options.note) > DETACHED_MAX_NOTE)
        return error_set(err, HUTCH_ERR_INVALID, "the command's note is over the limit of 2 MiB");

    AUTO(buffer_done) struct buffer fields = {0};
    const char *cwd = options.cwd ?: "";
    bool is_in_home = *cwd == '~' && (!cwd[1] || cwd[1] == '/');
    hutch_run_options run = {.flags = HUTCH_RUN_PLAIN_ENV,
                             .input = "",
                             .input_size = options.flags & HUTCH_DETACHED_STDIN, /* it has some */
                             .cwd = is_in_home ? NULL : options.cwd,
                             .env = options.env,
                             .user = options.user,
                             .timeout_ms = HUTCH_FOREVER,
                             .columns = options.columns,
                             .rows = options.rows};
    TRY(request_put(&fields, sandbox, argv, &run, err));
    message_put_number(&fields, GUEST_TAG_LOGIN, true);
    message_put_string(&fields, GUEST_TAG_HOME_CWD, is_in_home ? cwd + 1 : NULL);
    message_put_string(&fields, DETACHED_TAG_NOTE, options.note);
    if (options.timeout_ms != HUTCH_FOREVER)
        message_put_number(&fields, DETACHED_TAG_LIFETIME, options.timeout_ms);
    TRY(open_listener(&(hutch_detached){sandbox, options.tag}, DETACHED_START, &fields,
                      options.cancel, out, err));
    sandbox->commands++;
    return HUTCH_OK;
}

hutch_status hutch_detached_listen(const hutch_detached *command, hutch_cancel *cancel,
                                   hutch_listener **out, hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    return open_listener(command, DETACHED_LISTEN, &fields, cancel, out, err);
}

static json_t *describe(struct message record)
{
    const char *tag = message_string(record, DETACHED_TAG_TAG);
    return json_pack("{sI so so}", "pid",
                     (json_int_t)(uint32_t)message_number(record, DETACHED_TAG_PID), "tag",
                     tag ? json_text(tag) : json_null(), "note",
                     json_text(message_string(record, DETACHED_TAG_NOTE) ?: ""));
}

hutch_status hutch_detached_list(hutch_sandbox *sandbox, hutch_cancel *cancel, char **json,
                                 hutch_error **err)
{
    enum {
        MAX_PAGES = 64,
        MAX_RECORDS = 1 << 16
    };
    json_auto_t *list = json_array();
    uint64_t after = 0;
    for (int pages = 0; pages < MAX_PAGES; pages++) {
        AUTO(buffer_done) struct buffer fields = {0};
        message_put_number(&fields, DETACHED_TAG_AFTER, after);
        TRY(ask(&(hutch_detached){sandbox}, DETACHED_LIST, &fields, NULL, cancel, err));
        MESSAGE_FOREACH (record, message_of(&fields), DETACHED_TAG_RECORD)
            if (json_array_size(list) < MAX_RECORDS &&
                json_array_append_new(list, describe(record)) < 0)
                return error_no_memory(err);
        if (!(after = message_number(message_of(&fields), DETACHED_TAG_AFTER)))
            return (*json = json_dumps(list, JSON_COMPACT)) ? HUTCH_OK : error_no_memory(err);
    }
    return error_set(err, HUTCH_ERR_PROTOCOL, "the guest's list of commands does not end");
}

hutch_status hutch_detached_write(const hutch_detached *command, bool is_typed, const void *data,
                                  size_t size, hutch_cancel *cancel, hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    message_put_number(&fields, DETACHED_TAG_TERMINAL, is_typed);
    message_put_number(&fields, GUEST_TAG_COUNT, size);
    struct client_input input = {data, size, -1, .more = true};
    return ask(command, DETACHED_WRITE, &fields, &input, cancel, err);
}

hutch_status hutch_detached_close_stdin(const hutch_detached *command, hutch_cancel *cancel,
                                        hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    return ask(command, DETACHED_CLOSE_STDIN, &fields, NULL, cancel, err);
}

hutch_status hutch_detached_resize(const hutch_detached *command, uint32_t columns, uint32_t rows,
                                   hutch_cancel *cancel, hutch_error **err)
{
    TRY(request_check_window(columns, rows, err));
    AUTO(buffer_done) struct buffer fields = {0};
    message_put_number(&fields, GUEST_TAG_COLUMNS, columns);
    message_put_number(&fields, GUEST_TAG_ROWS, rows);
    return ask(command, DETACHED_RESIZE, &fields, NULL, cancel, err);
}

hutch_status hutch_detached_signal(const hutch_detached *command, int signal_number,
                                   hutch_cancel *cancel, hutch_error **err)
{
    if (signal_number < 0 || signal_number > 64)
        return error_set(err, HUTCH_ERR_INVALID, "there is no signal %d", signal_number);
    AUTO(buffer_done) struct buffer fields = {0};
    message_put_number(&fields, GUEST_TAG_SIGNAL, (uint64_t)signal_number);
    return ask(command, DETACHED_SIGNAL, &fields, NULL, cancel, err);
}

uint32_t hutch_listener_pid(const hutch_listener *listener)
{
    return listener->pid;
}

bool hutch_listener_has_terminal(const hutch_listener *listener)
{
    return listener->output.is_terminal;
}

static hutch_status check_wanted(const struct output *output, hutch_error **err)
{
    if (output->closed[HUTCH_STREAM_STDOUT] || output->closed[HUTCH_STREAM_STDERR])
        return error_set(err, HUTCH_ERR_CANCELLED, "the listener has stopped listening");
    return HUTCH_OK;
}

hutch_status hutch_listener_wait(hutch_listener *listener, hutch_output_fn on_output, void *payload,
                                 uint64_t silence_ms, hutch_cancel *cancel, hutch_result **out,
                                 hutch_error **err)
{
    struct output *output = &listener->output;
    struct frame frame = {0};
    if (listener->has_ended)
        return error_set(err, HUTCH_ERR_PRECONDITION, "the command was already waited for");
    output->callback = on_output;
    output->payload = payload;
    for (;;) {
        TRY(check_wanted(output, err));
        hutch_status status =
            call_next(&listener->call, clock_deadline(silence_ms), cancel, &frame, err);
        listener->has_ended = frame.type == GUEST_END;
        TRY(status);
        if (listener->has_ended)
            break;
        if (frame.channel != HUTCH_STREAM_STDOUT && frame.channel != HUTCH_STREAM_STDERR)
            return error_set(err, HUTCH_ERR_PROTOCOL, "the guest wrote on an unknown channel");
        listener->call.sandbox->bytes_out += frame.body.size;
        TRY(output_take(output, frame.channel, frame.body.data, frame.body.size, false, err));
    }

    AUTO(hutch_result_freep) hutch_result *result = calloc(1, sizeof(*result));
    if (!result)
        return error_no_memory(err);
    result_limit_output(result, 0);
    TRY(result_read_ending(result, frame.body, err));
    TRY(output_finish(output, result, err));
    TRY(check_wanted(output, err));
    *out = TAKE_PTR(result);
    return HUTCH_OK;
}

void hutch_listener_free(hutch_listener *listener)
{
    if (!listener)
        return;
    call_done(&listener->call);
    output_done(&listener->output);
    free(listener);
}
