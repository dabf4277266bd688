/* A fork has its parent's files, settings and volumes, and boots as a new sandbox does. */
#include "server/e2b/sandboxes/handlers.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "server/e2b/sandboxes/snapshots.h"
#include "server/e2b/volumes/volumes.h"
#include "server/report.h"

enum {
    MAX_FORKS = 100,
    DEFAULT_TIMEOUT = 15,
};

struct fork {
    struct e2b_sandbox sandbox;
    hutch_status status;
    hutch_error *err;
};

struct forks {
    hutch_sandbox *still;
    struct fork each[MAX_FORKS];
    uint64_t count;
};

static void drop_still(struct forks *forks)
{
    if (forks->still)
        hutch_sandbox_destroy(forks->still, NULL);
    hutch_sandbox_free(TAKE_PTR(forks->still));
}

static void forks_done(struct forks *forks)
{
    drop_still(forks);
    for (size_t i = 0; i < MAX_FORKS; i++) {
        e2b_sandbox_done(&forks->each[i].sandbox);
        hutch_error_free(forks->each[i].err);
    }
}

static hutch_status start_fork(struct e2b_call *call, hutch_sandbox *still, uint64_t timeout_ms,
                               struct e2b_sandbox *out, hutch_error **err)
{
    AUTO(e2b_plan_done)
    struct e2b_plan plan = {
        .machine = {.parent = hutch_sandbox_id(call->sandbox.handle), .still = still},
        .record = json_copy(call->sandbox.record)};
    if (!plan.record)
        return error_no_memory(err);
    for (const char *const *key = ARGS("request", "startedAt", "pausesAt", "wasStopped"); *key;
         key++)
        json_object_del(plan.record, *key);
    TRY(e2b_volumes_mount(call, json_object_get(call->sandbox.record, "volumeMounts"), &plan, err));
    return e2b_plan_start(call, &plan, timeout_ms, out, err);
}

static hutch_status put_result(struct e2b_call *call, const struct fork *fork, json_t *results,
                               hutch_error **err)
{
    json_t *handle = NULL, *failure = NULL;
    if (fork->status == HUTCH_OK)
        TRY(e2b_handle_json(call, fork->sandbox.info, fork->sandbox.record, &handle, err));
    else if (!(failure = e2b_failure_json(call, fork->status, fork->err)))
        return error_no_memory(err);
    return json_array_append_new(results,
                                 json_pack("{so* so*}", "sandbox", handle, "error", failure)) < 0
               ? error_no_memory(err)
               : HUTCH_OK;
}

static hutch_status read_count(const json_t *body, uint64_t *count, hutch_error **err)
{
    TRY(e2b_get_count(body, "count", count, err));
    if (*count < 1 || *count > MAX_FORKS)
        return error_set(err, HUTCH_ERR_INVALID, "'count' must be from 1 to %d", MAX_FORKS);
    return HUTCH_OK;
}

hutch_status e2b_fork(struct e2b_call *call, hutch_error **err)
{
    AUTO(forks_done) struct forks forks = {.count = 1};
    json_auto_t *results = json_array();
    uint64_t timeout = DEFAULT_TIMEOUT;
    TRY(e2b_check_members(call->body, ARGS("count", "timeout"), err));
    TRY(e2b_get_count(call->body, "timeout", &timeout, err));
    TRY(read_count(call->body, &forks.count, err));
    TRY(e2b_sandbox_open(call, call->parts[0], err));
    TRY(e2b_check_can_snapshot(err));
    if (!e2b_is_running(call->sandbox.info))
        return error_set(err, HUTCH_ERR_CONFLICT, "sandbox '%s' is paused; resume it to fork it",
                         call->sandbox.id);
    if (forks.count > 1)
        TRY(server_machine_still(call->sandbox.handle, call->api.cancel, &forks.still, err));

    /* All start before any is awaited, so that their start commands run side by side. */
    struct fork *end = forks.each + forks.count;
    for (struct fork *fork = forks.each; fork < end; fork++)
        fork->status = start_fork(call, forks.still, timeout * 1000, &fork->sandbox, &fork->err);
    drop_still(&forks);
    for (struct fork *fork = forks.each; fork < end; fork++) {
        if (fork->status == HUTCH_OK)
            fork->status = e2b_plan_await(call, &fork->sandbox, &fork->err);
        TRY(put_result(call, fork, results, err));
        if (fork->status != HUTCH_OK)
            report_failure("fork", &fork->err);
    }
    return e2b_reply(call, 201, TAKE_PTR(results), err);
}
