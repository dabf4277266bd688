#include "server/e2b/envd/processes.h"

#include <signal.h>

#include "base/clock.h"
#include "base/handles.h"
#include "base/text.h"
#include "server/e2b/users.h"
#include "wire/encoding.h"

#define DEFAULT_HOME "/home/user"

/* Reads the selector that is `message`'s "process". A tag is borrowed from it. */
static hutch_status read_selector(struct e2b_call *call, const json_t *message, hutch_detached *out,
                                  hutch_error **err)
{
    json_t *selector = NULL;
    uint64_t pid = UINT64_MAX;
    *out = (hutch_detached){call->sandbox.handle};
    TRY(e2b_get_object(message, "process", &selector, err));
    TRY(e2b_get_count(selector, "pid", &pid, err));
    TRY(e2b_get_text(selector, "tag", &out->tag, err));
    if ((pid != UINT64_MAX) == (out->tag != NULL))
        return error_set(err, HUTCH_ERR_INVALID, "'process' must have either a pid or a tag");
    out->pid = (uint32_t)pid;
    return HUTCH_OK;
}

/* Both are 0 if the request has no "pty". */
static hutch_status read_window(const json_t *body, uint32_t *columns, uint32_t *rows,
                                hutch_error **err)
{
    json_t *pty = NULL, *size = NULL;
    uint64_t width = 0, height = 0;
    TRY(e2b_get_object(body, "pty", &pty, err));
    TRY(e2b_get_object(pty, "size", &size, err));
    TRY(e2b_get_count(size, "cols", &width, err));
    TRY(e2b_get_count(size, "rows", &height, err));
    *columns = pty ? (uint32_t)width ?: 80 : 0;
    *rows = pty ? (uint32_t)height ?: 24 : 0;
    return HUTCH_OK;
}

/* A relative path starts at the user's home. So does no path, unless the template has a working
 * directory of its own. */
static hutch_status read_cwd(struct e2b_call *call, const json_t *config,
                             hutch_detached_options *options, hutch_error **err)
{
    const char *cwd = "";
    TRY(e2b_get_text(config, "cwd", &cwd, err));
    if (*cwd == '~' && cwd[1] && cwd[1] != '/')
        return error_set(err, HUTCH_ERR_INVALID, "'cwd' cannot start at another user's home");
    if (*cwd == '/' || *cwd == '~' || (*cwd && !options->user && e2b_stand_in_home(&call->sandbox)))
        options->cwd = cwd;
    else if (*cwd || (options->user &&
                      strcmp(json_member_text(call->sandbox.info, "cwd"), DEFAULT_HOME) == 0))
        options->cwd = arena_printf(&call->api.arena, "~/%s", cwd);
    return arena_check(&call->api.arena, err);
}

static hutch_status read_options(struct e2b_call *call, const json_t *config,
                                 hutch_detached_options *options, hutch_error **err)
{
    bool has_stdin = true;
    uint64_t now = clock_now();
    TRY(e2b_get_text(call->body, "tag", &options->tag, err));
    TRY(e2b_get_flag(call->body, "stdin", &has_stdin, err));
    TRY(read_window(call->body, &options->columns, &options->rows, err));
    TRY(e2b_user_of(call, &options->user, err));
    options->flags = has_stdin ? HUTCH_DETACHED_STDIN : 0;
    if (call->deadline != HUTCH_FOREVER)
        options->timeout_ms = call->deadline > now ? call->deadline - now : 1;
    return read_cwd(call, config, options, err);
}

static hutch_status start(struct e2b_call *call, hutch_error **err)
{
    AUTO(strv_done) struct strv argv = {0}, env = {0};
    hutch_detached_options options = HUTCH_DETACHED_OPTIONS(.cancel = call->api.cancel);
    json_t *config = NULL;
    const char *program = "";
    TRY(e2b_get_object(call->body, "process", &config, err));
    TRY(e2b_get_text(config, "cmd", &program, err));
    strv_add(&argv, program);
    TRY(e2b_get_texts(config, "args", &argv, err));
    TRY(e2b_get_env(config, "envs", &env, err));
    TRY(read_options(call, config, &options, err));

    AUTO_FREE char *note = json_dumps(config, JSON_COMPACT);
    if (config && !note)
        return error_no_memory(err);
    options.note = note;
    options.env = strv_list(&env);
    AUTO(hutch_listener_freep) hutch_listener *listener = NULL;
    hutch_status status =
        hutch_detached_start(call->sandbox.handle, strv_list(&argv), &options, &listener, err);
    if (status == HUTCH_ERR_INVALID &&
        text_starts_with(hutch_error_message(*err), "the box has no user")) {
        error_clear(err);
        return error_set(err, HUTCH_ERR_AUTH, "invalid username: '%.80s'", options.user ?: "");
    }
    TRY(status);
    return e2b_stream_process(call, listener, true, err);
}

static hutch_status connect_to(struct e2b_call *call, hutch_error **err)
{
    hutch_detached process;
    AUTO(hutch_listener_freep) hutch_listener *listener = NULL;
    TRY(read_selector(call, call->body, &process, err));
    TRY(hutch_detached_listen(&process, call->api.cancel, &listener, err));
    return e2b_stream_process(call, listener, false, err);
}

/* A command that another client of the library started has a note of its own kind, and is left
 * out. */
static hutch_status list(struct e2b_call *call, hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    TRY(hutch_detached_list(call->sandbox.handle, call->api.cancel, &text, err));
    json_auto_t *commands = json_loads(text, 0, NULL), *processes = json_array();
    json_t *command;
    size_t index;
    json_array_foreach (commands, index, command) {
        json_auto_t *config = json_loads(json_member_text(command, "note"), 0, NULL);
        const char *tag = json_string_value(json_object_get(command, "tag"));
        if (json_is_object(config) &&
            json_array_append_new(processes,
                                  json_pack("{sO ss* sO}", "pid", json_object_get(command, "pid"),
                                            "tag", tag, "config", config)) < 0)
            return error_no_memory(err);
    }
    return e2b_reply(call, 200, commands ? json_pack("{sO}", "processes", processes) : NULL, err);
}

/* Writes `message`'s "input". */
static hutch_status write_input(struct e2b_call *call, const hutch_detached *process,
                                const json_t *message, hutch_error **err)
{
    AUTO(buffer_done) struct buffer bytes = {0};
    json_t *input = NULL;
    const char *piped = NULL, *typed = NULL;
    TRY(e2b_get_object(message, "input", &input, err));
    TRY(e2b_get_text(input, "stdin", &piped, err));
    TRY(e2b_get_text(input, "pty", &typed, err));
    if (!piped == !typed)
        return error_set(err, HUTCH_ERR_INVALID, "'input' must have either stdin or pty");
    TRY(decode_base64(slice_of(piped ?: typed), "the input", HUTCH_ERR_INVALID, &bytes, err));
    return hutch_detached_write(process, typed, bytes.data, bytes.size, call->api.cancel, err);
}

static hutch_status send_input(struct e2b_call *call, hutch_error **err)
{
    hutch_detached process;
    TRY(read_selector(call, call->body, &process, err));
    return write_input(call, &process, call->body, err);
}

/* `start` holds the message that selected `process`, which may borrow from it. */
static hutch_status take_input_event(struct e2b_call *call, json_t *message, json_t **start,
                                     hutch_detached *process, hutch_error **err)
{
    json_t *selection = NULL, *data = NULL, *keepalive = NULL;
    TRY(e2b_get_object(message, "start", &selection, err));
    TRY(e2b_get_object(message, "data", &data, err));
    TRY(e2b_get_object(message, "keepalive", &keepalive, err));
    if (selection) {
        json_decref(*start);
        *start = json_incref(selection);
        TRY(read_selector(call, selection, process, err));
        return hutch_detached_signal(process, 0, call->api.cancel, err);
    }
    if (data && *start)
        return write_input(call, process, data, err);
    if (keepalive)
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_INVALID,
                     "the messages must be a start, and then data or keepalives");
}

static hutch_status stream_input(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *message = json_incref(call->body), *start = NULL;
    hutch_detached process;
    while (message) {
        TRY(take_input_event(call, message, &start, &process, err));
        json_decref(TAKE_PTR(message));
        TRY(e2b_read_message(call, &message, err));
    }
    AUTO(buffer_done) struct buffer frames = {0};
    json_auto_t *empty = json_object();
    connect_put(&frames, empty);
    return e2b_stream_end(call, &frames, err);
}

static hutch_status close_stdin(struct e2b_call *call, hutch_error **err)
{
    hutch_detached process;
    TRY(read_selector(call, call->body, &process, err));
    return hutch_detached_close_stdin(&process, call->api.cancel, err);
}

/* An enum's value is its name or its number, and these two have Linux's numbers. */
static hutch_status send_signal(struct e2b_call *call, hutch_error **err)
{
    hutch_detached process;
    TRY(read_selector(call, call->body, &process, err));
    const char *name = json_member_text(call->body, "signal");
    uint64_t number = strcmp(name, "SIGNAL_SIGKILL") == 0 ? SIGKILL
                      : strcmp(name, "SIGNAL_SIGTERM") == 0
                          ? SIGTERM
                          : json_member_count(call->body, "signal");
    if (number != SIGKILL && number != SIGTERM)
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "'signal' must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
    return hutch_detached_signal(&process, (int)number, call->api.cancel, err);
}

static hutch_status update(struct e2b_call *call, hutch_error **err)
{
    hutch_detached process;
    uint32_t columns, rows;
    TRY(read_selector(call, call->body, &process, err));
    TRY(read_window(call->body, &columns, &rows, err));
    return columns ? hutch_detached_resize(&process, columns, rows, call->api.cancel, err)
                   : hutch_detached_signal(&process, 0, call->api.cancel, err);
}

const struct e2b_route e2b_process_routes[] = {
    {"process.Start", "POST", "/process.Process/Start", start, ROUTE_STREAM},
    {"process.Connect", "POST", "/process.Process/Connect", connect_to, ROUTE_STREAM},
    {"process.List", "POST", "/process.Process/List", list, ROUTE_UNARY},
    {"process.SendInput", "POST", "/process.Process/SendInput", send_input, ROUTE_UNARY},
    {"process.StreamInput", "POST", "/process.Process/StreamInput", stream_input,
     ROUTE_CLIENT_STREAM},
    {"process.CloseStdin", "POST", "/process.Process/CloseStdin", close_stdin, ROUTE_UNARY},
    {"process.SendSignal", "POST", "/process.Process/SendSignal", send_signal, ROUTE_UNARY},
    {"process.Update", "POST", "/process.Process/Update", update, ROUTE_UNARY},
    {0},
};
