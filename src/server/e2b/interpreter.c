/* The code interpreter. Its contexts are hutch's, and so are kept in the box. A context's id is its
 * name, and a language's default one bears the name of the language. */
#include "server/e2b/cell_stream.h"
#include "server/e2b/users.h"

/* E2B starts these with the sandbox. Here each starts on first use, and is listed meanwhile. */
#define STANDING ARGS("python", "javascript")

static bool is_standing(const char *id)
{
    for (const char *const *name = STANDING; *name; name++)
        if (strcmp(id, *name) == 0)
            return true;
    return false;
}

static const char *home_of(const struct e2b_call *call)
{
    return e2b_stand_in_home(&call->sandbox) ?: "/home/user";
}

static const char *name_of(const char *id)
{
    return strcmp(id, "default") == 0 ? "python" : id;
}

static hutch_status no_context(const char *id, hutch_error **err)
{
    error_clear(err);
    return error_set(err, HUTCH_ERR_FILE_NOT_FOUND, "Context %.80s not found", id);
}

static hutch_status find_language(const char *given, const char **out, hutch_error **err)
{
    if (!(*out = hutch_eval_language(*given ? given : NULL)))
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "hutch has no interpreter for '%.80s': use python, javascript, typescript "
                         "or bash, or run a command",
                         given);
    return HUTCH_OK;
}

static json_t *context_json(const json_t *context)
{
    return json_pack("{sO sO sO}", "id", json_object_get(context, "name"), "language",
                     json_object_get(context, "language"), "cwd", json_object_get(context, "cwd"));
}

static hutch_status read_contexts(struct e2b_call *call, json_t **out, hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    TRY(hutch_context_list(call->sandbox.handle, &text, err));
    *out = json_loads(text, 0, NULL);
    return *out ? HUTCH_OK : error_no_memory(err);
}

static bool has_context(const json_t *contexts, const char *name)
{
    for (size_t i = 0; i < json_array_size(contexts); i++)
        if (strcmp(json_member_text(json_array_get(contexts, i), "name"), name) == 0)
            return true;
    return false;
}

static hutch_status make_context(struct e2b_call *call, const char *name, const char *language,
                                 const char *cwd, char **json, hutch_error **err)
{
    hutch_context_options options =
        HUTCH_CONTEXT_OPTIONS(.name = name, .language = language, .cwd = cwd,
                              .env = ARGS("HUTCH_SHOW_SAVED_IMAGES=1"),
                              .user = e2b_root(&call->sandbox), .cancel = call->api.cancel);
    return hutch_context_create(call->sandbox.handle, &options, json, err);
}

/* This comes before the reply begins, so that a failure has its status. */
static hutch_status choose_context(struct e2b_call *call, const char **out, hutch_error **err)
{
    const char *id = "", *language = "";
    json_auto_t *contexts = NULL;
    TRY(e2b_get_text(call->body, "context_id", &id, err));
    TRY(e2b_get_text(call->body, "language", &language, err));
    if (*id && *language)
        return error_set(err, HUTCH_ERR_INVALID, "give 'context_id' or 'language', not both");
    *out = name_of(id);
    if (!*id)
        TRY(find_language(language, out, err));
    TRY(read_contexts(call, &contexts, err));
    if (has_context(contexts, *out))
        return HUTCH_OK;
    if (*id && !is_standing(*out))
        return no_context(id, err);
    return error_pass(HUTCH_ERR_EXISTS, make_context(call, *out, *out, home_of(call), NULL, err),
                      err);
}

static bool was_stopped(const hutch_cell *cell)
{
    const hutch_cell_death *death = hutch_cell_get_death(cell);
    return death && strcmp(death->cause, "machine_stopped") == 0;
}

/* A client that paused without memory knows that the state is lost, and its next cell just runs. */
static hutch_status run_cell(struct e2b_call *call, const char *code,
                             const hutch_eval_options *options, hutch_cell **out, hutch_error **err)
{
    TRY(hutch_sandbox_eval(call->sandbox.handle, code, options, out, err));
    if (was_stopped(*out) && hutch_cell_execution_count(*out) == 0) {
        hutch_cell_free(TAKE_PTR(*out));
        TRY(hutch_sandbox_eval(call->sandbox.handle, code, options, out, err));
    }
    if (was_stopped(*out))
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the sandbox stopped while the cell ran");
    if (hutch_cell_get_outcome(*out) == HUTCH_CELL_CANCELLED)
        return error_set(err, HUTCH_ERR_CANCELLED, "the cell was interrupted");
    return HUTCH_OK;
}

/* The client has the timeout: when that passes, it disconnects. As on E2B, the interpreter is not
 * killed for being slow to stop: it may be in a long call of a library's, or be paused. */
static hutch_status execute(struct e2b_call *call, hutch_error **err)
{
    AUTO(strv_done) struct strv env = {0};
    AUTO(cell_stream_done) struct cell_stream stream = {0};
    AUTO(hutch_cell_freep) hutch_cell *cell = NULL;
    hutch_eval_options options =
        HUTCH_EVAL_OPTIONS(.flags = HUTCH_EVAL_EXISTING | HUTCH_EVAL_NO_CAPTURE,
                           .timeout_ms = HUTCH_FOREVER, .grace_ms = HUTCH_FOREVER,
                           .cancel = call->api.cancel);
    const char *code = NULL;
    TRY(e2b_get_text(call->body, "code", &code, err));
    TRY(e2b_get_env(call->body, "env_vars", &env, err));
    if (!code)
        return error_set(err, HUTCH_ERR_INVALID, "'code' is required");
    options.env = strv_list(&env);
    TRY(choose_context(call, &options.context, err));
    TRY(cell_stream_start(&stream, call, &options, err));
    TRY(run_cell(call, code, &options, &cell, err));
    return cell_stream_end(&stream, cell, err);
}

/* Clients send the access token only to run a cell. */
static hutch_status admit(struct e2b_call *call, hutch_error **err)
{
    if (grant_check(e2b_header(call, "x-access-token"), GRANT_ACCESS, call->target, &call->api.key,
                    NULL) != HUTCH_OK)
        TRY(e2b_check_traffic(call, err));
    return e2b_admit(call, err);
}

static hutch_status create_context(struct e2b_call *call, hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    const char *language = "", *cwd = "";
    TRY(admit(call, err));
    TRY(e2b_get_text(call->body, "language", &language, err));
    TRY(e2b_get_text(call->body, "cwd", &cwd, err));
    TRY(find_language(language, &language, err));
    TRY(make_context(call, NULL, language, *cwd ? cwd : home_of(call), &text, err));
    json_auto_t *context = json_loads(text, 0, NULL);
    return e2b_reply(call, 200, context_json(context), err);
}

static hutch_status list_contexts(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *contexts = NULL, *list = json_array();
    int failed = 0;
    TRY(admit(call, err));
    TRY(read_contexts(call, &contexts, err));
    for (const char *const *name = STANDING; *name; name++)
        if (!has_context(contexts, *name))
            failed |= json_array_append_new(list, json_pack("{ss ss ss}", "id", *name, "language",
                                                            *name, "cwd", home_of(call)));
    for (size_t i = 0; i < json_array_size(contexts); i++)
        failed |= json_array_append_new(list, context_json(json_array_get(contexts, i)));
    return e2b_reply(call, 200, failed ? NULL : TAKE_PTR(list), err);
}

static hutch_status end_context(struct e2b_call *call, typeof(hutch_context_remove) *end,
                                hutch_error **err)
{
    const char *name = name_of(call->parts[0]);
    TRY(admit(call, err));
    hutch_status status = end(call->sandbox.handle, name, err);
    bool is_missing = status == HUTCH_ERR_FILE_NOT_FOUND || status == HUTCH_ERR_INVALID;
    if (is_missing && !is_standing(name))
        return no_context(name, err);
    TRY(error_pass(HUTCH_ERR_FILE_NOT_FOUND, status, err));
    return e2b_reply(call, 200, json_null(), err);
}

static hutch_status restart_context(struct e2b_call *call, hutch_error **err)
{
    return end_context(call, hutch_context_restart, err);
}

static hutch_status remove_context(struct e2b_call *call, hutch_error **err)
{
    return end_context(call, hutch_context_remove, err);
}

#define CONTEXTS (ROUTE_OWN_KEY | ROUTE_TEXT_ERRORS)

const struct e2b_route e2b_interpreter_routes[] = {
    {"interpreter.Execute", "POST", "/execute", execute, ROUTE_JSON | ROUTE_TEXT_ERRORS},
    {"contexts.Create", "POST", "/contexts", create_context, ROUTE_JSON | CONTEXTS},
    {"contexts.List", "GET", "/contexts", list_contexts, CONTEXTS},
    {"contexts.Restart", "POST", "/contexts/*/restart", restart_context, CONTEXTS},
    {"contexts.Remove", "DELETE", "/contexts/*", remove_context, CONTEXTS},
    {0},
};
