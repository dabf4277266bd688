/* The calls that run cells and manage their contexts. */
#include <string.h>
#include <strings.h>
#include <sys/param.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/env.h"
#include "base/handles.h"
#include "base/io.h"
#include "base/options.h"
#include "protocol/seal.h"
#include "sandbox/eval/cell.h"
#include "sandbox/patience.h"
#include "sandbox/request.h"

enum {
    DEFAULT_GRACE_MS = 5000,
};

/* 0 if it names none. */
static enum eval_language find_language(const char *name)
{
    static const struct {
        const char *name;
        enum eval_language language;
    } names[] = {
        {"python", EVAL_PYTHON}, {"python3", EVAL_PYTHON},
        {"py", EVAL_PYTHON},     {"javascript", EVAL_JAVASCRIPT},
        {"js", EVAL_JAVASCRIPT}, {"node", EVAL_JAVASCRIPT},
        {"bash", EVAL_BASH},     {"sh", EVAL_BASH},
        {"shell", EVAL_BASH},    {"typescript", EVAL_TYPESCRIPT},
        {"ts", EVAL_TYPESCRIPT},
    };
    for (size_t i = 0; name && i < ARRAY_SIZE(names); i++)
        if (strcasecmp(name, names[i].name) == 0)
            return names[i].language;
    return 0;
}

const char *hutch_eval_language(const char *language)
{
    return eval_language_name(language ? find_language(language) : EVAL_PYTHON);
}

static hutch_status put_name(struct buffer *fields, enum eval_action action, const char *name,
                             hutch_error **err)
{
    if (!context_is_name(name))
        return error_explain(err, HUTCH_ERR_INVALID, "use 1 to 64 letters, digits, _ and -",
                             "'%.200s' cannot name a context", name ?: "");
    message_put_number(fields, EVAL_TAG_ACTION, action);
    message_put_string(fields, EVAL_TAG_NAME, name);
    return HUTCH_OK;
}

/* A context that bears a language's name is that language's default, and can have no other. */
static hutch_status put_context(struct buffer *fields, enum eval_action action, const char *name,
                                const char *language_name, hutch_error **err)
{
    enum eval_language language = find_language(language_name), implied = find_language(name);
    if (language_name && !language)
        return error_explain(err, HUTCH_ERR_INVALID, "use python, javascript, typescript or bash",
                             "there is no interpreter for '%.200s'", language_name);
    if (!name) {
        language = language ?: EVAL_PYTHON;
        name = eval_language_name(language);
    } else if (implied && strcmp(name, eval_language_name(implied)) == 0) {
        if (language && language != implied)
            return error_explain(err, HUTCH_ERR_INVALID, "pick another name",
                                 "the context '%s' is kept for that language", name);
        language = implied;
    }
    message_put_number(fields, EVAL_TAG_LANGUAGE, language);
    return put_name(fields, action, name, err);
}

/* Any cell may be the one that starts an interpreter. The guest chooses the program. */
static hutch_status put_interpreter(struct buffer *fields, const hutch_sandbox *sandbox,
                                    const hutch_run_options *options, hutch_error **err)
{
    seal_put_secrets(fields, strv_list(&sandbox->named_secrets));
    return request_put(fields, sandbox, ARGS("interpreter"), options, err);
}

static hutch_status await_end(struct call *call, hutch_cell *cell, struct frame *end,
                              hutch_error **err)
{
    const hutch_eval_options *options = &cell->options;
    const hutch_cancel *cancel = options->cancel;
    uint64_t last_ms = patience_add(options->grace_ms, call->sandbox->provider->patience_ms);
    struct patience patience = patience_for(patience_add(options->timeout_ms, last_ms));
    for (bool is_cancelled = false;;) {
        hutch_status status = HUTCH_ERR_CANCELLED;
        const bool *closed = cell->output.closed;
        if (is_cancelled || !(closed[HUTCH_STREAM_STDOUT] || closed[HUTCH_STREAM_STDERR]))
            status = call_next(call, patience.give_up, is_cancelled ? NULL : cancel, end, err);
        if (status == HUTCH_ERR_CANCELLED && !is_cancelled && options->grace_ms != HUTCH_FOREVER) {
            error_clear(err);
            client_send(call->client, GUEST_KILL, 0, NULL);
            is_cancelled = true;
            patience = patience_for(last_ms);
            continue;
        }
        if (status == HUTCH_ERR_TIMEOUT && clock_now() >= patience.give_up) {
            error_clear(err);
            return error_explain(err, HUTCH_ERR_OUTCOME_UNKNOWN, "restart the context, to be sure",
                                 "box %s did not confirm that the cell was interrupted",
                                 call->sandbox->box->id);
        }
        TRY(status);
        if (end->type == GUEST_END)
            return HUTCH_OK;
        uint64_t before = clock_now();
        call->sandbox->bytes_out += end->body.size;
        TRY(cell_take(cell, end->channel, end->body, err));
        patience_extend(&patience, before, end->body.size);
    }
}

static hutch_status refuse_start(const hutch_cell *cell, hutch_error **err)
{
    const char *said = hutch_cell_output(cell, HUTCH_STREAM_STDERR, NULL);
    said += strncmp(said, "hutch: ", strlen("hutch: ")) == 0 ? strlen("hutch: ") : 0;
    const char *language = json_member_text(cell->context, "language");
    error_set(err, HUTCH_ERR_UNSUPPORTED, "the box cannot start its %s interpreter%s%.*s", language,
              *said ? ": " : "", (int)MIN(strcspn(said, "\n"), 1024), said);
    return error_fixed_hint(err, HUTCH_ERR_UNSUPPORTED,
                            "it needs python3, node or bash on its PATH, and a cwd that exists");
}

/* The END that the guest would send for a cell that was cancelled before its turn. */
static hutch_status finish_unsent(hutch_cell *cell, struct buffer *fields, hutch_error **err)
{
    AUTO(buffer_done) struct buffer end = {0};
    message_put_number(&end, EVAL_TAG_INTERRUPTED, EVAL_CANCELLED);
    message_put_number(&end, EVAL_TAG_LANGUAGE,
                       message_number(message_of(fields), EVAL_TAG_LANGUAGE) ?: EVAL_PYTHON);
    message_put_string(&end, EVAL_TAG_NAME, message_string(message_of(fields), EVAL_TAG_NAME));
    message_put_string(&end, GUEST_TAG_CWD, "");
    TRY(buffer_check(&end, err));
    return cell_finish(cell, message_of(&end), err);
}

static hutch_status run(hutch_sandbox *sandbox, struct buffer *fields, hutch_eval_options *options,
                        hutch_cell **out, hutch_error **err)
{
    uint64_t started = clock_now();
    options->grace_ms = options->grace_ms ?: DEFAULT_GRACE_MS;
    message_put_number(fields, EVAL_TAG_GRACE, options->grace_ms);
    AUTO(hutch_cell_freep) hutch_cell *cell = NULL;
    TRY(cell_new(options, strv_list(&sandbox->secrets), &cell, err));

    AUTO(call_done) struct call call = {0};
    hutch_status status = cancel_check(options->cancel, err);
    if (status == HUTCH_OK)
        status = call_open(&call, sandbox, GUEST_EVAL, fields, NULL, options->cancel, err);
    if (status == HUTCH_ERR_CANCELLED) {
        error_clear(err);
        TRY(finish_unsent(cell, fields, err));
    } else {
        TRY(status);
        sandbox->commands++;
        struct frame end;
        TRY(await_end(&call, cell, &end, err));
        TRY(cell_finish(cell, end.body, err));
    }
    if (cell->result.outcome == HUTCH_OUTCOME_NOT_STARTED)
        return refuse_start(cell, err);
    cell->result.duration_ms = clock_now() - started;
    *out = TAKE_PTR(cell);
    return HUTCH_OK;
}

hutch_status hutch_sandbox_eval(hutch_sandbox *sandbox, const char *code,
                                const hutch_eval_options *given, hutch_cell **out,
                                hutch_error **err)
{
    hutch_eval_options options;
    TRY(OPTIONS_COPY(&options, given, err));
    TRY(options_check_flags(options.flags, HUTCH_EVAL_EXISTING | HUTCH_EVAL_NO_CAPTURE, err));
    TRY(env_validate(options.env, err));
    if (!code)
        return error_set(err, HUTCH_ERR_INVALID, "there is no code to run");
    if (strlen(code) > EVAL_MAX_CODE)
        return error_explain(err, HUTCH_ERR_OUT_OF_RANGE, "put its data in a file",
                             "the cell is over the limit of %d MiB", EVAL_MAX_CODE >> 20);
    options.timeout_ms = options.timeout_ms ?: REQUEST_TIMEOUT_MS;

    AUTO(buffer_done) struct buffer fields = {0};
    TRY(put_context(&fields, EVAL_RUN, options.context, options.language, err));
    TRY(put_interpreter(&fields, sandbox, &(hutch_run_options){.timeout_ms = options.timeout_ms},
                        err));
    message_put_string(&fields, EVAL_TAG_CODE, code);
    if (options.cwd)
        sandbox_put_path(&fields, EVAL_TAG_CELL_CWD, sandbox->cwd, options.cwd);
    message_put_list(&fields, EVAL_TAG_CELL_VARIABLE, options.env);
    message_put_number(&fields, EVAL_TAG_EXISTING, options.flags & HUTCH_EVAL_EXISTING);
    return run(sandbox, &fields, &options, out, err);
}

hutch_status hutch_context_create(hutch_sandbox *sandbox, const hutch_context_options *given,
                                  char **json, hutch_error **err)
{
    hutch_context_options options;
    char random[13];
    TRY(OPTIONS_COPY(&options, given, err));
    TRY(env_validate(options.env, err));
    TRY(io_random_hex(random, sizeof(random), err));

    AUTO(buffer_done) struct buffer fields = {0};
    hutch_run_options command = {
        .cwd = options.cwd, .user = options.user, .timeout_ms = REQUEST_TIMEOUT_MS};
    TRY(put_context(&fields, EVAL_CREATE, options.name ?: random, options.language, err));
    TRY(put_interpreter(&fields, sandbox, &command, err));
    message_put_list(&fields, EVAL_TAG_OWN_VARIABLE, options.env);

    AUTO(hutch_cell_freep) hutch_cell *cell = NULL;
    hutch_eval_options start = {.timeout_ms = command.timeout_ms, .cancel = options.cancel};
    TRY(run(sandbox, &fields, &start, &cell, err));
    bool is_left = strcmp(json_member_text(cell->context, "state"), "stopped") != 0;
    if (cell->outcome != HUTCH_CELL_OK && is_left)
        hutch_context_remove(sandbox, options.name ?: random, NULL);
    if (cell->outcome == HUTCH_CELL_CANCELLED)
        return error_set(err, HUTCH_ERR_CANCELLED, "the call was cancelled");
    if (cell->outcome != HUTCH_CELL_OK)
        return refuse_start(cell, err);
    return json ? json_finish(json_incref(cell->context), json, err) : HUTCH_OK;
}

/* `answer` lasts as long as the call. */
static hutch_status ask(struct call *call, hutch_sandbox *sandbox, const struct buffer *fields,
                        struct message *answer, hutch_error **err)
{
    struct frame end;
    TRY(call_open(call, sandbox, GUEST_EVAL, fields, NULL, NULL, err));
    TRY(call_next(call, clock_deadline(sandbox->provider->patience_ms), NULL, &end, err));
    if (end.type != GUEST_END)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the guest sent data that was not asked for");
    *answer = end.body;
    return HUTCH_OK;
}

hutch_status hutch_context_list(hutch_sandbox *sandbox, char **json, hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    AUTO(call_done) struct call call = {0};
    struct message answer;
    message_put_number(&fields, EVAL_TAG_ACTION, EVAL_LIST);
    TRY(ask(&call, sandbox, &fields, &answer, err));

    json_auto_t *list = json_array();
    MESSAGE_FOREACH (record, answer, EVAL_TAG_RECORD) {
        if (json_array_size(list) == EVAL_MAX_CONTEXTS)
            return error_set(err, HUTCH_ERR_PROTOCOL, "the guest listed too many contexts");
        json_t *context;
        TRY(context_describe(record, &sandbox->secrets, &context, err));
        if (json_array_append_new(list, context) < 0)
            return error_no_memory(err);
    }
    return json_finish(json_incref(list), json, err);
}

static hutch_status end_context(hutch_sandbox *sandbox, enum eval_action action, const char *name,
                                hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    AUTO(call_done) struct call call = {0};
    struct message answer;
    TRY(put_name(&fields, action, name, err));
    return ask(&call, sandbox, &fields, &answer, err);
}

hutch_status hutch_context_restart(hutch_sandbox *sandbox, const char *name, hutch_error **err)
{
    return end_context(sandbox, EVAL_RESTART, name, err);
}

hutch_status hutch_context_remove(hutch_sandbox *sandbox, const char *name, hutch_error **err)
{
    return end_context(sandbox, EVAL_REMOVE, name, err);
}
