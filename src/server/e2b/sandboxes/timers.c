/* One thread pauses the sandboxes whose time is up, samples the running ones, and frees unused
 * handles. It sleeps while there are none. A sandbox that is to be killed needs no timer here: it
 * has a lifetime, which holds with no server. But where lifetimes are fixed, this thread kills. */
#include "server/e2b/sandboxes/sandbox.h"

#include "base/clock.h"
#include "base/thread.h"
#include "server/e2b/sandboxes/record.h"
#include "server/e2b/volumes/volumes.h"
#include "server/report.h"

enum {
    HANDLE_IDLE_MS = 10 * 1000,
    RETRY_MS = 250,
    ORPHAN_MS = 60 * 1000, /* how soon it finds the sandboxes of a replica that has gone */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct thread thread;
static uint64_t due;
static bool is_stopping;

void e2b_timers_expect(uint64_t at)
{
    LOCKED(&lock);
    if (at < due) {
        due = at;
        pthread_cond_signal(&changed);
    }
}

static bool await_round(void)
{
    LOCKED(&lock);
    while (!is_stopping && clock_wall() < due) {
        struct timeval at = clock_timeval(due);
        if (due == HUTCH_FOREVER)
            pthread_cond_wait(&changed, &lock);
        else
            pthread_cond_timedwait(&changed, &lock,
                                   &(struct timespec){at.tv_sec, at.tv_usec * 1000});
    }
    due = HUTCH_FOREVER;
    return !is_stopping;
}

static bool is_overdue(const json_t *info, const json_t *record)
{
    uint64_t at = json_member_count(record, "pausesAt");
    return e2b_is_running(info) && at && at <= clock_wall();
}

static hutch_status pause_if_overdue(const char *id, hutch_error **err)
{
    AUTO(e2b_sandbox_done) struct e2b_sandbox sandbox = {0};
    TRY(e2b_sandbox_find(id, server.draining, &sandbox, err));
    /* Its lock may be held for as long as a ready command takes, and others must not wait. */
    hutch_status status = e2b_sandbox_try_lock(&sandbox, err);
    if (status == HUTCH_ERR_CONFLICT)
        e2b_timers_expect(clock_wall() + RETRY_MS);
    if (status != HUTCH_OK)
        return error_pass(HUTCH_ERR_CONFLICT, status, err);
    if (!is_overdue(sandbox.info, sandbox.record))
        return HUTCH_OK;
    bool stops = json_is_true(json_object_get(sandbox.record, "stopsOnTimeout"));
    return e2b_sandbox_pause(&sandbox, !stops, err);
}

static hutch_status look(bool samples, hutch_error **err)
{
    json_auto_t *sandboxes = NULL;
    TRY(e2b_sandboxes_list(NULL, samples, &sandboxes, err));
    if (samples)
        e2b_metrics_sample(sandboxes);
    size_t index;
    json_t *info;
    json_array_foreach (sandboxes, index, info) {
        const json_t *record = json_object_get(info, "record");
        if (!e2b_is_running(info))
            continue;
        e2b_timers_expect(clock_wall() + SAMPLE_MS);
        if (!is_overdue(info, record))
            e2b_timers_expect(json_member_count(record, "pausesAt") ?: HUTCH_FOREVER);
        else if (error_pass(HUTCH_ERR_NOT_FOUND,
                            pause_if_overdue(json_member_text(info, "name"), err), err))
            report_failure("pause", err);
    }
    return HUTCH_OK;
}

static hutch_status kill_if_expired(const char *machine, hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *handle = NULL;
    json_auto_t *info = NULL;
    TRY(server_machine_find(machine, server.draining, &handle, err));
    TRY(server_machine_inspect(handle, &info, err));
    json_auto_t *record = e2b_record_of(info);
    return e2b_has_expired(record) ? hutch_sandbox_destroy(handle, err) : HUTCH_OK;
}

static hutch_status kill_expired(hutch_error **err)
{
    json_auto_t *sandboxes = NULL;
    e2b_timers_expect(clock_wall() + ORPHAN_MS);
    TRY(e2b_sandboxes_list(NULL, false, &sandboxes, err));
    size_t index;
    json_t *info;
    json_array_foreach (sandboxes, index, info) {
        const json_t *record = json_object_get(info, "record");
        if (!e2b_has_expired(record))
            e2b_timers_expect(json_member_count(record, "killsAt") ?: HUTCH_FOREVER);
        else if (error_pass(HUTCH_ERR_NOT_FOUND, kill_if_expired(json_member_text(info, "id"), err),
                            err))
            report_failure("sweep", err);
    }
    return HUTCH_OK;
}

static void *keep_time(void *unused)
{
    for (uint64_t sample_at = 0; await_round();) {
        hutch_error *err = NULL;
        bool samples = clock_wall() >= sample_at;
        if (samples)
            sample_at = clock_wall() + SAMPLE_MS;
        bool failed =
            (e2b_lifetimes_are_fixed() ? kill_expired(&err) : look(samples, &err)) != HUTCH_OK;
        if (failed)
            report_failure("sweep", &err);
        volume_boxes_trim(false);
        if (e2b_sandboxes_trim(HANDLE_IDLE_MS) || failed)
            e2b_timers_expect(clock_wall() + SAMPLE_MS);
    }
    return NULL;
}

hutch_status e2b_timers_start(hutch_error **err)
{
    return thread_start(&thread, keep_time, NULL, err);
}

void e2b_timers_stop(void)
{
    pthread_mutex_lock(&lock);
    is_stopping = true;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&lock);
    thread_join(&thread);
    volume_boxes_trim(true);
    e2b_sandboxes_trim(0);
    e2b_metrics_sample(NULL);
}
