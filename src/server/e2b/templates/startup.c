/* A template's start and ready commands. E2B runs them once, and keeps the memory. Here the start
 * command is the machine's main command, which runs at each boot. */
#include <poll.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "server/e2b/sandboxes/plan.h"
#include "server/e2b/templates/recipe.h"
#include "server/e2b/templates/templates.h"

/* What the clients' waitForPort writes. */
#define PORT_TEST "[ -n \"$(ss -Htuln sport = :"
#define PORT_TEST_END ")\" ]"

enum {
    FIRST_PAUSE_MS = 10,
    LONGEST_PAUSE_MS = 500,
    MAX_PORTS = 64,
    FIRST_PICKED_PORT = 32768,
    QUOTED_BYTES = 400,
};

/* A start command that was inherited keeps the user that it had, where the box has more than one.
 */
static const char as_user[] = "sudo -n true 2>/dev/null || exec \"$@\"\n"
                              "exec sudo -nEH -u \"$0\" \"PATH=$PATH\" \"$@\"";

static const char with_variables[] = "[ ! -r \"$0\" ] || . \"$0\"; exec \"$@\"";

/* In hexadecimal. */
static const char print_ports[] = "for table in /proc/net/tcp /proc/net/tcp6; do\n"
                                  "    while read -r _ address _ state _; do\n"
                                  "        [ \"$state\" != 0A ] || echo \"${address##*:}\"\n"
                                  "    done <$table\n"
                                  "done";

/* For a command that does nothing but sleep, how many milliseconds; or else -1. */
static int64_t sleep_of(const char *command)
{
    const char *number = text_after(command + strspn(command, " "), "sleep ");
    size_t digits = number ? strspn(number, "0123456789.") : 0;
    if (digits == 0 || number[digits + strspn(number + digits, "s \n")])
        return -1;
    return (int64_t)MIN(strtod(number, NULL) * 1000, READY_MS);
}

/* E2B installs ss in every image, and few have it otherwise. */
static const char *without_ss(const char *command, char out[160])
{
    char *end = (char *)text_after(command, PORT_TEST);
    unsigned long port = end ? strtoul(end, &end, 10) : 0;
    if (!port || port > UINT16_MAX || strcmp(end, PORT_TEST_END) != 0)
        return command;
    snprintf(out, 160, "cd /proc/net && grep -qsE ':%04lX 0+:0000 (0A|07) ' tcp tcp6 udp udp6",
             port);
    return out;
}

static json_t *words_of(const json_t *build, const char *which)
{
    char test[160];
    AUTO(strv_done) struct strv argv = {0};
    const json_t *start = json_object_get(build, "start");
    const char *command = json_member_text(start, which), *user = json_member_text(start, "user");
    bool is_ready = strcmp(which, "ready") == 0;
    if (!*command || (is_ready && sleep_of(command) >= 0))
        return json_null();
    if (strcmp(user, json_member_text(build, "user")) != 0)
        strv_extend(&argv, ARGS("/bin/sh", "-c", as_user, user));
    strv_extend(&argv, ARGS("/bin/sh", "-c", with_variables, RECIPE_VARIABLES));
    recipe_put_command(&argv, is_ready ? without_ss(command, test) : command,
                       json_member_text(start, "cwd"));
    return argv.failed ? NULL : json_texts(strv_list(&argv));
}

/* How long its start command is given by a ready command that is a bare sleep; or 0. */
static uint64_t start_sleep(const json_t *build)
{
    int64_t sleep = sleep_of(JSON_TEXT_AT(build, "start", "ready"));
    return *JSON_TEXT_AT(build, "start", "command") && sleep > 0 ? (uint64_t)sleep : 0;
}

json_t *startup_command(const json_t *build)
{
    return words_of(build, "command");
}

json_t *startup_ready(const json_t *build)
{
    json_t *ports = json_object_get(build, "ports");
    if (json_array_size(ports) == 0)
        return words_of(build, "ready");
    return json_pack("{sO sI}", "ports", ports, "within", (json_int_t)start_sleep(build));
}

static hutch_status read_words(const json_t *words, struct strv *out, hutch_error **err)
{
    for (size_t i = 0; i < json_array_size(words); i++)
        strv_add(out, json_string_value(json_array_get(words, i)) ?: "");
    return strv_check(out, err);
}

/* Fails if the start command has. */
static hutch_status check_start(hutch_sandbox *box, hutch_error **err)
{
    AUTO(hutch_process_freep) hutch_process *process = NULL;
    AUTO_FREE char *text = NULL;
    hutch_status status = hutch_process_open(box, VM_PROCESS, &process, err);
    if (status != HUTCH_OK)
        return error_pass(HUTCH_ERR_FILE_NOT_FOUND, status, err);
    TRY(hutch_process_inspect(process, &text, err));
    json_auto_t *about = json_loads(text, 0, NULL);
    int code = (int)json_member_count(about, "exitCode");
    int signal_number = (int)json_member_count(about, "signal");
    if (!code && !signal_number)
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_PROCESS_EXITED, "start command failed: %s %d",
                     code ? "exit status" : "signal", code ?: signal_number);
}

static hutch_status rest(uint64_t *pause, uint64_t end, hutch_cancel *cancel, hutch_error **err)
{
    io_wait(cancel_fd(cancel), POLLIN, MIN(clock_deadline(*pause), end), NULL, NULL);
    *pause = MIN(*pause + *pause / 4, LONGEST_PAUSE_MS);
    return cancel_check(cancel, err);
}

static hutch_status await_ready(hutch_sandbox *box, const json_t *words, hutch_cancel *cancel,
                                hutch_error **err)
{
    AUTO(strv_done) struct strv argv = {0};
    TRY(read_words(words, &argv, err));
    for (uint64_t end = clock_deadline(READY_MS), pause = FIRST_PAUSE_MS; argv.count;) {
        AUTO(hutch_result_freep) hutch_result *result = NULL;
        hutch_run_options options =
            HUTCH_RUN_OPTIONS(.timeout_ms = (uint64_t)clock_poll_timeout(end) + 1,
                              .max_output_bytes = 512, .cancel = cancel);
        TRY(hutch_sandbox_exec(box, strv_list(&argv), &options, &result, err));
        if (hutch_result_exit_code(result) == 0)
            break;
        TRY(check_start(box, err));
        if (clock_now() >= end)
            return error_set(err, HUTCH_ERR_TIMEOUT, "ready command failed for %d minutes: %s",
                             READY_MS / 60000,
                             hutch_result_output(result, HUTCH_STREAM_BOTH, NULL));
        TRY(rest(&pause, end, cancel, err));
    }
    return HUTCH_OK;
}

static bool has_port(const json_t *ports, json_int_t port)
{
    for (size_t i = 0; i < json_array_size(ports); i++)
        if (json_integer_value(json_array_get(ports, i)) == port)
            return true;
    return false;
}

/* An array of the TCP ports that listen, less those in `known`. */
static hutch_status list_ports(hutch_sandbox *box, const json_t *known, hutch_cancel *cancel,
                               json_t **out, hutch_error **err)
{
    AUTO(hutch_result_freep) hutch_result *result = NULL;
    hutch_run_options options = HUTCH_RUN_OPTIONS(.cwd = "/", .cancel = cancel);
    TRY(hutch_sandbox_exec(box, ARGS("/bin/sh", "-c", print_ports), &options, &result, err));
    char *rest = (char *)hutch_result_output(result, HUTCH_STREAM_STDOUT, NULL);
    *out = json_array();
    for (long port; json_array_size(*out) < MAX_PORTS && (port = strtol(rest, &rest, 16)) > 0;)
        if (!has_port(known, port) && !has_port(*out, port) &&
            json_array_append_new(*out, json_integer(port)) < 0)
            return error_no_memory(err);
    return *out ? HUTCH_OK : error_no_memory(err);
}

/* One that the kernel may have picked differs at each boot, so any other such will do for it. */
static bool has_ports(const json_t *open, const json_t *wanted)
{
    long picked = 0;
    for (size_t i = 0; i < json_array_size(open); i++)
        picked += json_integer_value(json_array_get(open, i)) >= FIRST_PICKED_PORT;
    for (size_t i = 0; i < json_array_size(wanted); i++) {
        json_int_t port = json_integer_value(json_array_get(wanted, i));
        if (port >= FIRST_PICKED_PORT ? --picked < 0 : !has_port(open, port))
            return false;
    }
    return true;
}

/* With no ports, it waits the whole time. */
static hutch_status await_ports(hutch_sandbox *box, const json_t *ports, uint64_t within_ms,
                                hutch_cancel *cancel, hutch_error **err)
{
    for (uint64_t end = clock_deadline(within_ms), pause = FIRST_PAUSE_MS; clock_now() < end;) {
        json_auto_t *open = NULL;
        if (ports)
            TRY(list_ports(box, NULL, cancel, &open, err));
        if (ports && has_ports(open, ports))
            break;
        TRY(check_start(box, err));
        TRY(rest(&pause, end, cancel, err));
    }
    return HUTCH_OK;
}

/* NULL if it cannot be read. */
static hutch_log *read_output(hutch_sandbox *box, uint64_t max_bytes)
{
    AUTO(hutch_process_freep) hutch_process *process = NULL;
    hutch_log *page = NULL;
    if (hutch_process_open(box, VM_PROCESS, &process, NULL) == HUTCH_OK)
        hutch_process_logs(process, NULL, max_bytes, &page, NULL);
    return page;
}

static hutch_status explain_boot(hutch_sandbox *box, hutch_error **err)
{
    AUTO(buffer_done) struct buffer text = {0};
    hutch_log *page = read_output(box, UINT64_MAX);
    buffer_printf(&text, "%s; hutch runs it again at each boot, on the files that the sandbox has",
                  hutch_error_message(*err));
    if (page && page->size)
        buffer_printf(&text, "; its output ends: %s",
                      page->text + page->size - MIN(page->size, QUOTED_BYTES));
    hutch_free(page);
    error_clear(err);
    return error_set(err, HUTCH_ERR_PROCESS_EXITED, "%s", buffer_text(&text));
}

hutch_status e2b_template_await(struct e2b_sandbox *sandbox, hutch_cancel *cancel,
                                hutch_error **err)
{
    const json_t *ready = json_object_get(sandbox->record, "ready");
    hutch_status status = json_is_object(ready)
                              ? await_ports(sandbox->handle, json_object_get(ready, "ports"),
                                            json_member_count(ready, "within"), cancel, err)
                              : await_ready(sandbox->handle, ready, cancel, err);
    return status == HUTCH_ERR_PROCESS_EXITED && err ? explain_boot(sandbox->handle, err) : status;
}

/* Only a build waits out a sleep. It sees whether the start command lasts that long, and which
 * ports it opens beside those that were open `before`. */
static hutch_status watch(struct build *build, hutch_sandbox *box, const json_t *before,
                          hutch_error **err)
{
    json_auto_t *words = words_of(build->record, "ready"), *ports = NULL;
    TRY(words ? await_ready(box, words, build->cancel, err) : error_no_memory(err));
    if (before) {
        TRY(await_ports(box, NULL, start_sleep(build->record), build->cancel, err));
        TRY(list_ports(box, before, build->cancel, &ports, err));
        if (json_object_set(build->record, "ports", ports) < 0)
            return error_no_memory(err);
    }
    for (size_t i = 0; i < json_array_size(ports); i++)
        build_log_say(&build->log, "info", "Each boot will wait for port %d",
                      (int)json_integer_value(json_array_get(ports, i)));
    return check_start(box, err);
}

static void log_start(struct build *build, hutch_sandbox *box)
{
    hutch_log *page = read_output(box, 64 << 10);
    if (page)
        build_log_output(HUTCH_STREAM_BOTH, page->text, page->size, &build->log);
    hutch_free(page);
}

hutch_status startup_try(struct build *build, hutch_sandbox *box, hutch_error **err)
{
    const json_t *start = json_object_get(build->record, "start");
    json_auto_t *words = startup_command(build->record), *ports = NULL;
    AUTO(strv_done) struct strv argv = {0};
    AUTO(hutch_process_freep) hutch_process *process = NULL;
    TRY(words ? read_words(words, &argv, err) : error_no_memory(err));
    if (start_sleep(build->record))
        TRY(list_ports(box, NULL, build->cancel, &ports, err));
    if (argv.count) {
        hutch_process_options options =
            HUTCH_PROCESS_OPTIONS(.name = VM_PROCESS, .cancel = build->cancel);
        build_log_say(&build->log, "info", "Running start command: %s",
                      json_member_text(start, "command"));
        TRY(error_pass(HUTCH_ERR_PROCESS_EXITED,
                       hutch_process_exec(box, strv_list(&argv), &options, &process, err), err));
    }
    if (*json_member_text(start, "ready"))
        build_log_say(&build->log, "info", "Waiting for ready command: %s",
                      json_member_text(start, "ready"));
    hutch_status status = watch(build, box, ports, err);
    log_start(build, box);
    return status;
}
