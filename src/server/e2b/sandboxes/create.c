#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/env.h"
#include "base/io.h"
#include "base/text.h"
#include "server/e2b/sandboxes/handlers.h"
#include "server/e2b/sandboxes/plan.h"
#include "server/e2b/sandboxes/record.h"
#include "server/e2b/sandboxes/sandbox.h"

enum {
    DEFAULT_TIMEOUT = 300,
    OLD_DEFAULT_TIMEOUT = 15,             /* of the route with no version */
    FIXED_LIFETIME_MS = 24 * 3600 * 1000, /* as long as E2B lets one run */
};

void e2b_plan_done(struct e2b_plan *plan)
{
    strv_done(&plan->env);
    strv_done(&plan->allow);
    strv_done(&plan->credentials);
    json_decref(plan->record);
}

/* A provider may have no sudo, and a box with one id has none. Its user can still work. */
static hutch_status create_machine(struct e2b_call *call, struct machine_request *request,
                                   json_t **info, hutch_error **err)
{
    static atomic_bool lacks_sudo;
    if (request->parent || lacks_sudo)
        return server_machine_create(&call->api, request, info, err);
    struct machine_request with_sudo = *request;
    with_sudo.options.flags |= HUTCH_SANDBOX_SUDO;
    hutch_status status = server_machine_create(&call->api, &with_sudo, info, err);
    if (status != HUTCH_ERR_UNSUPPORTED || !strstr(hutch_error_message(*err), "sudo"))
        return status;
    error_clear(err);
    lacks_sudo = true;
    return server_machine_create(&call->api, request, info, err);
}

static hutch_status destroy_if_failed(struct e2b_sandbox *sandbox, hutch_status status)
{
    if (status != HUTCH_OK && sandbox->handle) {
        hutch_sandbox_destroy(sandbox->handle, NULL);
        e2b_sandbox_forget(sandbox);
    }
    return status;
}

hutch_status e2b_plan_start(struct e2b_call *call, struct e2b_plan *plan, uint64_t timeout_ms,
                            struct e2b_sandbox *out, hutch_error **err)
{
    hutch_sandbox_options *options = &plan->machine.options;
    bool pauses = json_is_true(json_object_get(plan->record, "autoPause"));
    const char *deadline = pauses ? "pausesAt" : e2b_lifetimes_are_fixed() ? "killsAt" : NULL;
    bool is_starting = json_object_get(plan->record, "ready");
    uint64_t life_ms = timeout_ms + (is_starting ? READY_MS : 0), end = clock_wall() + life_ms;
    AUTO(strv_done) struct strv labels = {0}, env = {0};
    if (!*plan->id)
        TRY(io_random_hex(plan->id, sizeof(plan->id), err));
    if (json_object_set_new(plan->record, "timeout", json_integer((json_int_t)timeout_ms)) < 0 ||
        (is_starting && json_object_set_new(plan->record, "isStarting", json_true()) < 0) ||
        (deadline && json_object_set_new(plan->record, deadline, json_number_or_null(end)) < 0))
        return error_no_memory(err);
    TRY(e2b_record_write(plan->id, plan->record, &labels, err));
    strv_add(&plan->env, "E2B_SANDBOX=true");
    strv_addf(&plan->env, "E2B_SANDBOX_ID=%s", plan->id);
    strv_addf(&plan->env, "E2B_TEMPLATE_ID=%s", json_member_text(plan->record, "template"));
    env_put_all(&env, strv_list(&plan->env));
    if (env.failed || plan->env.failed || plan->allow.failed || plan->credentials.failed)
        return error_no_memory(err);

    options->size = sizeof(*options);
    options->name = plan->id;
    options->lifetime_ms = pauses ? HUTCH_FOREVER : MAX(life_ms, deadline ? FIXED_LIFETIME_MS : 1);
    options->env = strv_list(&env);
    options->allow = plan->allow.count ? strv_list(&plan->allow) : NULL;
    options->credentials = plan->credentials.count ? strv_list(&plan->credentials) : NULL;
    plan->machine.own_labels = strv_list(&labels);
    json_auto_t *info = NULL;
    hutch_status status = create_machine(call, &plan->machine, &info, err);
    if (status == HUTCH_ERR_CONFLICT && options->volume_count)
        return error_wrap(err, status, "a volume is in use, and cannot be shared");
    TRY(status);

    e2b_timers_expect(deadline ? end : HUTCH_FOREVER);
    TRY(destroy_if_failed(out, e2b_sandbox_adopt(info, out, err)));
    return destroy_if_failed(out, e2b_network_settle(out, err));
}

/* A client that gave up may ask again with its Idempotency-Key, or may have done so already. */
hutch_status e2b_plan_await(struct e2b_call *call, struct e2b_sandbox *sandbox, hutch_error **err)
{
    if (!json_object_get(sandbox->record, "isStarting") || !e2b_is_running(sandbox->info))
        return HUTCH_OK;
    hutch_status status = e2b_template_await(sandbox, call->api.cancel, err);
    if (status == HUTCH_ERR_CANCELLED && json_object_get(sandbox->record, "request"))
        return status;
    TRY(destroy_if_failed(sandbox, status));
    status = e2b_sandbox_lock(sandbox, err);
    if (status == HUTCH_OK)
        status = e2b_sandbox_begin_timeout(sandbox, err);
    e2b_sandbox_unlock(sandbox);
    return status;
}

hutch_status e2b_plan_make(struct e2b_call *call, struct e2b_plan *plan, uint64_t timeout_ms,
                           struct e2b_sandbox *out, hutch_error **err)
{
    TRY(e2b_plan_start(call, plan, timeout_ms, out, err));
    return e2b_plan_await(call, out, err);
}

static hutch_status plan_lifecycle(const json_t *body, json_t *record, hutch_error **err)
{
    bool pauses = false, keeps_memory = true, resumes = false;
    json_t *resume = NULL, *metadata = NULL;
    json_auto_t *retention = NULL;
    TRY(e2b_get_flag(body, "autoPause", &pauses, err));
    TRY(e2b_get_flag(body, "autoPauseMemory", &keeps_memory, err));
    TRY(e2b_get_object(body, "autoResume", &resume, err));
    TRY(e2b_get_flag(resume, "enabled", &resumes, err));
    TRY(e2b_get_retention(body, &retention, err));
    TRY(e2b_get_map(body, "metadata", &metadata, err));
    if (resumes && !keeps_memory)
        return error_set(err, HUTCH_ERR_INVALID,
                         "a sandbox whose pause keeps only its files cannot resume by itself");
    if (pauses)
        TRY(e2b_check_can_pause(keeps_memory, err));
    json_t *more =
        json_pack("{so* so* so* sO* sO*}", "autoPause", pauses ? json_true() : NULL, "autoResume",
                  resumes ? json_true() : NULL, "stopsOnTimeout", keeps_memory ? NULL : json_true(),
                  "retention", json_is_null(retention) ? NULL : retention, "metadata",
                  json_object_size(metadata) ? metadata : NULL);
    return json_object_update_new(record, more) < 0 ? error_no_memory(err) : HUTCH_OK;
}

static hutch_status plan_size(const json_t *body, hutch_sandbox_options *options, hutch_error **err)
{
    uint64_t cpus = 0, megabytes = 0;
    TRY(e2b_get_count(body, "cpuCount", &cpus, err));
    TRY(e2b_get_count(body, "memoryMB", &megabytes, err));
    options->cpus = cpus ? (double)cpus : options->cpus;
    options->memory_bytes = megabytes << 20 ?: options->memory_bytes;
    return HUTCH_OK;
}

void e2b_digest(const char *const *parts, char out[E2B_ID_SIZE])
{
    struct sha256_ctx hash;
    uint8_t digest[E2B_ID_SIZE / 2];
    sha256_init(&hash);
    for (; *parts; parts++)
        sha256_update(&hash, strlen(*parts) + 1, (const uint8_t *)*parts);
    sha256_digest(&hash, sizeof(digest), digest);
    base16_encode_update(out, sizeof(digest), digest);
    out[E2B_ID_SIZE - 1] = '\0';
}

/* The id follows from the Idempotency-Key, so the provider refuses a second sandbox, whichever
 * replica asks. A grant keeps others from guessing it. */
static hutch_status plan_once(struct e2b_call *call, const char *key, struct e2b_plan *plan,
                              hutch_error **err)
{
    char grant[GRANT_SIZE], request[E2B_ID_SIZE];
    AUTO_FREE char *text = json_dumps(call->body, JSON_COMPACT | JSON_SORT_KEYS);
    if (!text)
        return error_no_memory(err);
    TRY(grant_make(&call->api.key, "create", key, grant, err));
    e2b_digest(ARGS(grant), plan->id);
    e2b_digest(ARGS(grant, text), request);
    return json_object_set_new(plan->record, "request", json_string(request)) < 0
               ? error_no_memory(err)
               : HUTCH_OK;
}

static hutch_status replay(struct e2b_call *call, const struct e2b_plan *plan, hutch_error **err)
{
    e2b_sandbox_done(&call->sandbox);
    TRY(e2b_sandbox_open(call, plan->id, err));
    if (!json_equal(json_object_get(plan->record, "request"),
                    json_object_get(call->sandbox.record, "request")))
        return error_set(err, HUTCH_ERR_CONFLICT,
                         "that Idempotency-Key was used with other parameters");
    return e2b_plan_await(call, &call->sandbox, err);
}

static hutch_status create_once(struct e2b_call *call, struct e2b_plan *plan, uint64_t timeout_ms,
                                hutch_error **err)
{
    const char *key = e2b_header(call, "idempotency-key");
    if (!*key)
        return e2b_plan_make(call, plan, timeout_ms, &call->sandbox, err);
    TRY(plan_once(call, key, plan, err));
    hutch_status status = replay(call, plan, err);
    if (status != HUTCH_ERR_NOT_FOUND)
        return status;
    error_clear(err);
    e2b_sandbox_done(&call->sandbox);
    status = e2b_plan_make(call, plan, timeout_ms, &call->sandbox, err);
    if (status != HUTCH_ERR_EXISTS)
        return status;
    error_clear(err);
    return replay(call, plan, err);
}

/* *image is the one that it planned to start from, if any. */
static hutch_status create(struct e2b_call *call, const char **image, hutch_error **err)
{
    AUTO(e2b_plan_done) struct e2b_plan plan = {.record = json_object()};
    const json_t *body = call->body;
    const char *template = "";
    json_t *network = NULL;
    uint64_t timeout =
        text_starts_with(call->caller->path, "/v2/") ? DEFAULT_TIMEOUT : OLD_DEFAULT_TIMEOUT;
    TRY(e2b_check_members(body,
                          ARGS("templateID", "timeout", "cpuCount", "memoryMB", "autoPause",
                               "autoPauseMemory", "autoResume", "pausedRetentionSeconds", "secure",
                               "allow_internet_access", "network", "metadata", "envVars",
                               "volumeMounts"),
                          err));
    TRY(e2b_get_text(body, "templateID", &template, err));
    TRY(e2b_get_count(body, "timeout", &timeout, err));
    TRY(e2b_get_object(body, "network", &network, err));
    TRY(e2b_check_members(network,
                          ARGS("allowOut", "denyOut", "rules", "egressProxy", "dnsServers",
                               "allowPublicTraffic", "maskRequestHost", "httpsPorts"),
                          err));
    if (!*template)
        return error_set(err, HUTCH_ERR_INVALID, "'templateID' is required");

    TRY(e2b_template_plan(call, template, &plan, err));
    *image = plan.machine.own_image;
    TRY(e2b_get_env(body, "envVars", &plan.env, err));
    TRY(plan_size(body, &plan.machine.options, err));
    TRY(plan_lifecycle(body, plan.record, err));
    TRY(e2b_network_plan(call, &plan, err));
    TRY(e2b_ports_plan(call, &plan, err));
    TRY(e2b_volumes_plan(call, &plan, err));
    TRY(create_once(call, &plan, timeout * 1000, err));

    json_t *handle;
    TRY(e2b_handle_json(call, call->sandbox.info, call->sandbox.record, &handle, err));
    return e2b_reply(call, 201, handle, err);
}

hutch_status e2b_create(struct e2b_call *call, hutch_error **err)
{
    for (;; error_clear(err), e2b_sandbox_done(&call->sandbox)) {
        const char *image = NULL, *template = json_member_text(call->body, "templateID");
        hutch_status status = create(call, &image, err);
        if (status != HUTCH_ERR_NOT_FOUND ||
            !e2b_template_has_moved(call->api.key.owner, template, image))
            return status;
    }
}
