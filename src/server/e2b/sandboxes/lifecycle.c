/* A change takes several steps. They are ordered so that a crash between two loses no files: a
 * machine has its lifetime only while its owner has asked for it to be killed. */
#include "base/clock.h"
#include "server/e2b/sandboxes/handlers.h"
#include "server/e2b/sandboxes/plan.h"
#include "server/e2b/sandboxes/sandbox.h"

enum {
    DEFAULT_TIMEOUT = 300,
    LEAST_RETENTION = 3600,
    PAUSE_RETRY_MS = 5000,
};
#define MOST_RETENTION (100ULL * 365 * 24 * 3600)

static bool has(const struct e2b_sandbox *sandbox, const char *flag)
{
    return json_is_true(json_object_get(sandbox->record, flag));
}

static hutch_status set_end_within_lifetime(struct e2b_sandbox *sandbox, uint64_t end,
                                            hutch_error **err)
{
    if (end > json_member_count(sandbox->info, "expiresAt"))
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "the provider %s cannot extend a sandbox past a day, or its first timeout",
                         hutch_provider_name(server.provider));
    hutch_status status =
        e2b_sandbox_save(sandbox, json_pack("{sI}", "killsAt", (json_int_t)end), NULL, err);
    e2b_timers_expect(end);
    return end <= clock_wall() ? error_pass(HUTCH_ERR_NOT_FOUND, status, err) : status;
}

/* `changes` are more for the record, whose reference it takes. */
static hutch_status set_end(struct e2b_sandbox *sandbox, uint64_t timeout_ms, json_t *changes,
                            hutch_error **err)
{
    json_auto_t *all = changes;
    if (json_object_get(sandbox->record, "killsAt"))
        return set_end_within_lifetime(sandbox, clock_wall() + timeout_ms, err);
    uint64_t pauses_at = has(sandbox, "autoPause") ? clock_wall() + timeout_ms : 0;
    if (pauses_at != json_member_count(sandbox->record, "pausesAt") &&
        json_object_set_new(all, "pausesAt", json_number_or_null(pauses_at)) < 0)
        return error_no_memory(err);
    if (json_object_size(all) > 0)
        TRY(e2b_sandbox_save(sandbox, TAKE_PTR(all), NULL, err));
    e2b_timers_expect(pauses_at ?: HUTCH_FOREVER);
    return pauses_at ? HUTCH_OK : hutch_sandbox_renew(sandbox->handle, timeout_ms ?: 1, 0, err);
}

static hutch_status keep_for_retention(struct e2b_sandbox *sandbox, hutch_error **err)
{
    uint64_t retention = json_member_count(sandbox->record, "retention");
    return hutch_sandbox_renew(sandbox->handle, retention ?: HUTCH_FOREVER, 0, err);
}

/* The record comes first, since on some providers a change of labels wakes the machine. If the
 * server then dies, the next one finds the sandbox overdue, and pauses it. */
static hutch_status try_pause(struct e2b_sandbox *sandbox, bool keeps_memory, hutch_error **err)
{
    TRY(keep_for_retention(sandbox, err));
    TRY(e2b_sandbox_save(sandbox,
                         json_pack("{sI so}", "pausesAt", (json_int_t)clock_wall(), "wasStopped",
                                   keeps_memory ? json_null() : json_true()),
                         NULL, err));
    e2b_sandbox_cut(sandbox);
    return keeps_memory ? hutch_sandbox_pause(sandbox->handle, err)
                        : hutch_sandbox_stop(sandbox->handle, err);
}

hutch_status e2b_sandbox_pause(struct e2b_sandbox *sandbox, bool keeps_memory, hutch_error **err)
{
    uint64_t end = e2b_end_of(sandbox->info, sandbox->record);
    TRY(e2b_check_can_pause(keeps_memory, err));
    hutch_status status = try_pause(sandbox, keeps_memory, err);
    if (status == HUTCH_OK)
        return e2b_sandbox_refresh(sandbox, err);
    uint64_t now = clock_wall();
    hutch_sandbox_renew(sandbox->handle, HUTCH_FOREVER, 0, NULL);
    set_end(sandbox, end > now ? end - now : PAUSE_RETRY_MS, json_pack("{sn}", "wasStopped"), NULL);
    return status;
}

static hutch_status boot(struct e2b_sandbox *sandbox, hutch_cancel *cancel, hutch_error **err)
{
    json_auto_t *info = NULL;
    TRY(hutch_sandbox_start(sandbox->handle, err));
    hutch_status status = server_machine_start_main(sandbox->handle, &info, err);
    if (status == HUTCH_OK)
        status = e2b_template_await(sandbox, cancel, err);
    if (status != HUTCH_OK)
        hutch_sandbox_stop(sandbox->handle, NULL);
    return status;
}

/* One that does not get ready stays paused, and so is not killed at the timeout. */
hutch_status e2b_sandbox_resume(struct e2b_sandbox *sandbox, uint64_t timeout_ms,
                                hutch_cancel *cancel, hutch_error **err)
{
    bool boots = strcmp(json_member_text(sandbox->info, "state"), "stopped") == 0;
    if (json_member_count(sandbox->info, "expiresAt"))
        TRY(hutch_sandbox_renew(sandbox->handle, HUTCH_FOREVER, 0, err));
    hutch_status status =
        boots ? boot(sandbox, cancel, err) : hutch_sandbox_resume(sandbox->handle, err);
    if (status != HUTCH_OK) {
        keep_for_retention(sandbox, NULL);
        return status;
    }
    return set_end(
        sandbox, timeout_ms,
        json_pack("{sI sn sn}", "startedAt", (json_int_t)clock_wall(), "wasStopped", "isStarting"),
        err);
}

hutch_status e2b_sandbox_begin_timeout(struct e2b_sandbox *sandbox, hutch_error **err)
{
    if (!has(sandbox, "isStarting") || !e2b_is_running(sandbox->info))
        return HUTCH_OK;
    return set_end(sandbox, json_member_count(sandbox->record, "timeout"),
                   json_pack("{sn}", "isStarting"), err);
}

static hutch_status resize(struct e2b_call *call, bool reboots, hutch_error **err)
{
    uint64_t cpus = 0, megabytes = 0;
    TRY(e2b_get_count(call->body, "cpuCount", &cpus, err));
    TRY(e2b_get_count(call->body, "memoryMB", &megabytes, err));
    TRY(server_check_size((double)cpus, megabytes << 20, err));
    if (reboots)
        TRY(hutch_sandbox_stop(call->sandbox.handle, err));
    hutch_update_options size =
        HUTCH_UPDATE_OPTIONS(.cpus = (double)cpus, .memory_bytes = megabytes << 20);
    if (cpus || megabytes)
        TRY(server_machine_update(call->sandbox.handle, &size, err));
    return e2b_sandbox_refresh(&call->sandbox, err);
}

hutch_status e2b_connect(struct e2b_call *call, hutch_error **err)
{
    struct e2b_sandbox *sandbox = &call->sandbox;
    uint64_t timeout = DEFAULT_TIMEOUT;
    bool keeps_memory = true;
    TRY(e2b_get_count(call->body, "timeout", &timeout, err));
    TRY(e2b_get_flag(call->body, "memory", &keeps_memory, err));
    TRY(e2b_sandbox_open_locked(call, call->parts[0], err));

    bool resumes = !e2b_is_running(sandbox->info);
    if (resumes) {
        TRY(resize(call, !keeps_memory, err));
        TRY(e2b_sandbox_resume(sandbox, timeout * 1000, call->api.cancel, err));
    } else if (clock_wall() + timeout * 1000 > e2b_end_of(sandbox->info, sandbox->record)) {
        TRY(set_end(sandbox, timeout * 1000, json_object(), err));
    }
    json_t *handle;
    TRY(e2b_handle_json(call, sandbox->info, sandbox->record, &handle, err));
    return e2b_reply(call, resumes ? 201 : 200, handle, err);
}

hutch_status e2b_kill(struct e2b_call *call, hutch_error **err)
{
    TRY(e2b_sandbox_open_locked(call, call->parts[0], err));
    e2b_sandbox_cut(&call->sandbox);
    TRY(server_machine_destroy(&call->api, hutch_sandbox_id(call->sandbox.handle), err));
    e2b_sandbox_forget(&call->sandbox);
    return HUTCH_OK;
}

hutch_status e2b_set_timeout(struct e2b_call *call, hutch_error **err)
{
    uint64_t timeout = HUTCH_FOREVER;
    TRY(e2b_get_count(call->body, "timeout", &timeout, err));
    if (timeout == HUTCH_FOREVER)
        return error_set(err, HUTCH_ERR_INVALID, "'timeout' is required");
    TRY(e2b_sandbox_open_locked(call, call->parts[0], err));
    if (!e2b_is_running(call->sandbox.info))
        return error_set(err, HUTCH_ERR_NOT_FOUND, "sandbox '%s' is paused", call->sandbox.id);
    return set_end(&call->sandbox, timeout * 1000, json_object(), err);
}

hutch_status e2b_pause(struct e2b_call *call, hutch_error **err)
{
    bool keeps_memory = true;
    TRY(e2b_get_flag(call->body, "memory", &keeps_memory, err));
    TRY(e2b_sandbox_open_locked(call, call->parts[0], err));
    if (!e2b_is_running(call->sandbox.info))
        return error_set(err, HUTCH_ERR_CONFLICT, "sandbox '%s' is already paused",
                         call->sandbox.id);
    hutch_status status = e2b_sandbox_pause(&call->sandbox, keeps_memory, err);
    if (status == HUTCH_ERR_CONFLICT || status == HUTCH_ERR_PRECONDITION)
        call->failure_status = 500; /* clients take a 409 to mean that it is paused */
    return status;
}

hutch_status e2b_get_retention(const json_t *object, json_t **out, hutch_error **err)
{
    uint64_t seconds = HUTCH_FOREVER;
    TRY(e2b_get_count(object, "pausedRetentionSeconds", &seconds, err));
    if (seconds != HUTCH_FOREVER && (seconds < LEAST_RETENTION || seconds > MOST_RETENTION))
        return error_set(err, HUTCH_ERR_INVALID,
                         "'pausedRetentionSeconds' must be from an hour to 100 years");
    *out = json_number_or_null(seconds == HUTCH_FOREVER ? 0 : seconds * 1000);
    return HUTCH_OK;
}

hutch_status e2b_set_retention(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *retention = NULL;
    TRY(e2b_get_retention(call->body, &retention, err));
    TRY(e2b_sandbox_open_locked(call, call->parts[0], err));
    TRY(e2b_sandbox_save(&call->sandbox, json_pack("{sO}", "retention", retention), NULL, err));
    return e2b_is_running(call->sandbox.info) ? HUTCH_OK : keep_for_retention(&call->sandbox, err);
}

hutch_status e2b_check_can_pause(bool keeps_memory, hutch_error **err)
{
    if (hutch_provider_capabilities(server.provider) &
        (keeps_memory ? HUTCH_CAN_PAUSE : HUTCH_CAN_STOP))
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_UNSUPPORTED, "the provider %s cannot pause a sandbox",
                     hutch_provider_name(server.provider));
}
