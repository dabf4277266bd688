/* Handles are kept between calls, since one holds the connections to its guest. Nothing here is
 * needed after a restart, or by another replica. */
#include "server/e2b/sandboxes/sandbox.h"

#include <stdio.h>
#include <sys/param.h>
#define HASH_NONFATAL_OOM 1
#include <uthash.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/thread.h"
#include "server/e2b/sandboxes/record.h"

enum {
    FRESH_MS = 1000, /* how long a change that another process makes can go unseen by traffic */
    CUT_PATIENCE_MS = 2000,
};

#define DEFAULT_DISK_BYTES (100ULL << 30)

struct open_sandbox {
    char id[E2B_ID_SIZE];
    hutch_sandbox *handle;
    pthread_mutex_t changing;

    /* Under `lock`. */
    json_t *info, *record;
    uint64_t read_at, used_at;
    size_t holders;
    bool is_listed;
    struct e2b_sandbox *traffic;
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t traffic_left = PTHREAD_COND_INITIALIZER;
static struct open_sandbox *table;

bool e2b_is_id(const char *text)
{
    return strlen(text) == E2B_ID_SIZE - 1 && !text[strspn(text, "0123456789abcdef")];
}

bool e2b_is_running(const json_t *info)
{
    return strcmp(json_member_text(info, "state"), "running") == 0;
}

uint64_t e2b_start_of(const json_t *info, const json_t *record)
{
    return json_member_count(record, "startedAt") ?: json_member_count(info, "createdAt");
}

uint64_t e2b_end_of(const json_t *info, const json_t *record)
{
    return json_member_count(record, "pausesAt") ?: json_member_count(record, "killsAt") ?: json_member_count(info, "expiresAt");
}

bool e2b_lifetimes_are_fixed(void)
{
    return strcmp(hutch_provider_name(server.provider), "kubernetes") == 0;
}

bool e2b_has_expired(const json_t *record)
{
    uint64_t at = json_member_count(record, "killsAt");
    return at && at <= clock_wall();
}

uint64_t e2b_disk_size(const json_t *info)
{
    return json_member_count(info, "diskBytes") ?: DEFAULT_DISK_BYTES;
}

hutch_status e2b_sandboxes_list(const char *owner, bool has_stats, json_t **out, hutch_error **err)
{
    TRY(server_machines_select(owner, E2B_API_LABEL, has_stats, out, err));
    for (size_t i = json_array_size(*out); i-- > 0;) {
        json_t *info = json_array_get(*out, i);
        if (json_object_set_new(info, "record", e2b_record_of(info)) < 0)
            json_array_remove(*out, i);
    }
    return HUTCH_OK;
}

static hutch_status not_found(const char *id, hutch_error **err)
{
    error_clear(err);
    return error_set(err, HUTCH_ERR_NOT_FOUND, "sandbox '%.80s' was not found", id);
}

static void open_sandbox_free(struct open_sandbox *open)
{
    hutch_sandbox_free(open->handle);
    json_decref(open->info);
    json_decref(open->record);
    free(open);
}
DEFINE_AUTO(struct open_sandbox *, open_sandbox_free)

/* The next four are called under the lock. */

static void unlist(struct open_sandbox *open)
{
    if (open->is_listed)
        HASH_DEL(table, open);
    open->is_listed = false;
}

/* Copies both or neither. Threads share no JSON, since jansson's counts are not safe for that. */
static bool copy_view(const json_t *info, const json_t *record, json_t **info_out,
                      json_t **record_out)
{
    json_auto_t *info_copy = json_deep_copy(info), *record_copy = json_deep_copy(record);
    if (!info_copy || !record_copy)
        return false;
    json_decref(*info_out);
    json_decref(*record_out);
    *info_out = TAKE_PTR(info_copy);
    *record_out = TAKE_PTR(record_copy);
    return true;
}

static bool show(struct e2b_sandbox *sandbox)
{
    const struct open_sandbox *open = sandbox->open;
    if (sandbox->read_at != open->read_at &&
        copy_view(open->info, open->record, &sandbox->info, &sandbox->record))
        sandbox->read_at = open->read_at;
    return sandbox->read_at == open->read_at;
}

static void hold(struct open_sandbox *open, struct e2b_sandbox *out)
{
    open->holders++;
    *out = (struct e2b_sandbox){open->id, open->handle, .open = open};
    show(out);
}

/* `read_at` is when the reading began, so that a slow one does not replace a later one. */
static hutch_status take_info(struct e2b_sandbox *sandbox, json_t *info, uint64_t read_at,
                              hutch_error **err)
{
    struct open_sandbox *open = sandbox->open;
    json_auto_t *record = e2b_record_read(open->id, json_object_get(info, "labels"));
    LOCKED(&lock);
    if (!record || e2b_has_expired(record) ||
        strcmp(json_member_text(info, "name"), open->id) != 0) {
        unlist(open);
        return not_found(open->id, err);
    }
    if (read_at >= open->read_at) {
        if (!copy_view(info, record, &open->info, &open->record))
            return error_no_memory(err);
        open->read_at = MAX(read_at, open->read_at + 1);
    }
    return show(sandbox) ? HUTCH_OK : error_no_memory(err);
}

hutch_status e2b_sandbox_refresh(struct e2b_sandbox *sandbox, hutch_error **err)
{
    json_auto_t *info = NULL;
    uint64_t now = clock_micros();
    TRY(error_pass(HUTCH_ERR_NOT_FOUND, server_machine_inspect(sandbox->handle, &info, err), err));
    return take_info(sandbox, info, now, err);
}

/* Returns how long ago it was read, or HUTCH_FOREVER if it is not in the table. */
static uint64_t hold_listed(const char *id, struct e2b_sandbox *out)
{
    struct open_sandbox *open;
    LOCKED(&lock);
    HASH_FIND_STR(table, id, open);
    if (!open)
        return HUTCH_FOREVER;
    hold(open, out);
    return (clock_micros() - open->read_at) / 1000;
}

/* Another call may have listed the same machine meanwhile, or an earlier one of that name. */
static void list(struct open_sandbox **fresh, struct e2b_sandbox *out)
{
    struct open_sandbox *open;
    LOCKED(&lock);
    HASH_FIND_STR(table, (*fresh)->id, open);
    if (open && strcmp(hutch_sandbox_id(open->handle), hutch_sandbox_id((*fresh)->handle)) == 0) {
        hold(open, out);
        return;
    }
    if (open) {
        unlist(open);
        if (open->holders == 0)
            open_sandbox_free(open);
    }
    open = TAKE_PTR(*fresh);
    HASH_ADD_STR(table, id, open);
    open->is_listed = open->hh.tbl;
    hold(open, out);
}

static hutch_status open_machine(const char *id, const hutch_cancel *cancel,
                                 struct e2b_sandbox *out, hutch_error **err)
{
    AUTO(open_sandbox_freep) struct open_sandbox *open = calloc(1, sizeof(*open));
    if (!open)
        return error_no_memory(err);
    snprintf(open->id, sizeof(open->id), "%s", id);
    pthread_mutex_init(&open->changing, NULL);
    hutch_status status = server_machine_find(id, cancel, &open->handle, err);
    if (status != HUTCH_OK)
        return status == HUTCH_ERR_NOT_FOUND ? not_found(id, err) : status;
    list(&open, out);
    e2b_timers_expect(clock_wall() + SAMPLE_MS);
    return HUTCH_OK;
}

static hutch_status find(const char *id, uint64_t fresh_ms, const hutch_cancel *cancel,
                         struct e2b_sandbox *out, hutch_error **err)
{
    if (!e2b_is_id(id))
        return not_found(id, err);
    uint64_t age = hold_listed(id, out);
    if (age < fresh_ms && out->info)
        return HUTCH_OK;
    if (age == HUTCH_FOREVER)
        TRY(open_machine(id, cancel, out, err));
    return e2b_sandbox_refresh(out, err);
}

hutch_status e2b_sandbox_find(const char *id, const hutch_cancel *cancel, struct e2b_sandbox *out,
                              hutch_error **err)
{
    return find(id, FRESH_MS, cancel, out, err);
}

hutch_status e2b_sandbox_adopt(json_t *info, struct e2b_sandbox *out, hutch_error **err)
{
    uint64_t now = clock_micros();
    TRY(open_machine(json_member_text(info, "name"), NULL, out, err));
    return take_info(out, info, now, err);
}

static hutch_status open_own(struct e2b_call *call, const char *id, uint64_t fresh_ms,
                             hutch_error **err)
{
    TRY(find(id, fresh_ms, call->api.cancel, &call->sandbox, err));
    return server_machine_claim(&call->api, call->sandbox.handle, err) ? not_found(id, err)
                                                                       : HUTCH_OK;
}

hutch_status e2b_sandbox_open(struct e2b_call *call, const char *id, hutch_error **err)
{
    return open_own(call, id, 0, err);
}

void e2b_sandbox_unlock(struct e2b_sandbox *sandbox)
{
    if (sandbox->is_locked)
        pthread_mutex_unlock(&sandbox->open->changing);
    sandbox->is_locked = false;
}

hutch_status e2b_sandbox_lock(struct e2b_sandbox *sandbox, hutch_error **err)
{
    pthread_mutex_lock(&sandbox->open->changing);
    sandbox->is_locked = true;
    return e2b_sandbox_refresh(sandbox, err);
}

hutch_status e2b_sandbox_try_lock(struct e2b_sandbox *sandbox, hutch_error **err)
{
    if (pthread_mutex_trylock(&sandbox->open->changing) != 0)
        return error_set(err, HUTCH_ERR_CONFLICT, "sandbox '%s' is being changed", sandbox->id);
    sandbox->is_locked = true;
    return e2b_sandbox_refresh(sandbox, err);
}

hutch_status e2b_sandbox_open_locked(struct e2b_call *call, const char *id, hutch_error **err)
{
    TRY(open_own(call, id, HUTCH_FOREVER, err));
    return e2b_sandbox_lock(&call->sandbox, err);
}

void e2b_sandbox_forget(struct e2b_sandbox *sandbox)
{
    LOCKED(&lock);
    unlist(sandbox->open);
}

void e2b_sandbox_done(struct e2b_sandbox *sandbox)
{
    struct open_sandbox *open = sandbox->open;
    if (!open)
        return;
    e2b_sandbox_unlock(sandbox);
    json_decref(TAKE_PTR(sandbox->info));
    json_decref(TAKE_PTR(sandbox->record));

    pthread_mutex_lock(&lock);
    if (sandbox->prev) {
        DL_DELETE(open->traffic, sandbox);
        pthread_cond_broadcast(&traffic_left);
    }
    open->used_at = clock_now();
    bool is_last = --open->holders == 0 && !open->is_listed;
    pthread_mutex_unlock(&lock);
    if (is_last)
        open_sandbox_free(open);
    *sandbox = (struct e2b_sandbox){0};
}

hutch_status e2b_sandbox_save(struct e2b_sandbox *sandbox, json_t *changes,
                              const hutch_update_options *update, hutch_error **err)
{
    json_auto_t *taken = changes, *record = json_copy(sandbox->record);
    AUTO(strv_done) struct strv labels = {0};
    const char *key;
    json_t *value;
    if (json_object_update(record, taken) < 0)
        return error_no_memory(err);
    json_object_foreach (taken, key, value)
        if (json_is_null(value))
            json_object_del(record, key);

    /* A key alone removes its label, and the record may now have fewer pieces. */
    json_object_foreach (json_object_get(sandbox->info, "labels"), key, value)
        if (strncmp(key, E2B_LABEL ".", strlen(E2B_LABEL ".")) == 0)
            strv_add(&labels, key);
    TRY(e2b_record_write(sandbox->id, record, &labels, err));
    hutch_update_options options = update ? *update : (hutch_update_options)HUTCH_UPDATE_OPTIONS();
    options.labels = strv_list(&labels);
    TRY(hutch_sandbox_update(sandbox->handle, &options, err));
    return e2b_sandbox_refresh(sandbox, err);
}

/* Traffic that outlasts the wait is stuck on its client, and will make no more calls to the box. */
void e2b_sandbox_cut(struct e2b_sandbox *sandbox)
{
    struct timespec until = thread_deadline(CUT_PATIENCE_MS);
    struct e2b_sandbox *other;
    LOCKED(&lock);
    DL_FOREACH (sandbox->open->traffic, other) {
        other->was_cut = true;
        hutch_cancel_trigger(other->cancel);
    }
    while (sandbox->open->traffic && pthread_cond_timedwait(&traffic_left, &lock, &until) == 0)
        continue;
}

static hutch_status wake(struct e2b_sandbox *sandbox, hutch_cancel *cancel, hutch_error **err)
{
    const uint64_t least_ms = 5 * 60 * 1000;
    TRY(e2b_sandbox_refresh(sandbox, err));
    if (e2b_is_running(sandbox->info))
        return HUTCH_OK;
    if (!json_is_true(json_object_get(sandbox->record, "autoResume")) ||
        json_is_true(json_object_get(sandbox->record, "wasStopped")))
        return not_found(sandbox->id, err);
    uint64_t timeout = json_member_count(sandbox->record, "timeout");
    return e2b_sandbox_resume(sandbox, timeout > least_ms ? timeout : least_ms, cancel, err);
}

static bool join_traffic(struct e2b_sandbox *sandbox, hutch_cancel *cancel)
{
    LOCKED(&lock);
    if (!show(sandbox) || !sandbox->open->is_listed || !e2b_is_running(sandbox->info))
        return false;
    sandbox->cancel = cancel;
    DL_APPEND(sandbox->open->traffic, sandbox);
    return true;
}

hutch_status e2b_sandbox_enter(struct e2b_sandbox *sandbox, hutch_cancel *cancel, hutch_error **err)
{
    LOCKED(&sandbox->open->changing);
    if (join_traffic(sandbox, cancel))
        return HUTCH_OK;
    TRY(wake(sandbox, cancel, err));
    return join_traffic(sandbox, cancel) ? HUTCH_OK : not_found(sandbox->id, err);
}

bool e2b_sandbox_is_lost(struct e2b_sandbox *sandbox, hutch_status status)
{
    if (!sandbox->cancel)
        return status == HUTCH_ERR_NOT_FOUND;
    if (sandbox->was_cut)
        return true;
    if (status != HUTCH_ERR_NOT_FOUND && status != HUTCH_ERR_PRECONDITION &&
        status != HUTCH_ERR_UNAVAILABLE && status != HUTCH_ERR_OUTCOME_UNKNOWN)
        return false;
    status = e2b_sandbox_refresh(sandbox, NULL);
    return status == HUTCH_ERR_NOT_FOUND || (status == HUTCH_OK && !e2b_is_running(sandbox->info));
}

static struct open_sandbox *take_idle(uint64_t idle_ms, bool *has_more)
{
    struct open_sandbox *open, *next;
    LOCKED(&lock);
    HASH_ITER (hh, table, open, next) {
        if (open->holders == 0 && clock_now() - open->used_at >= idle_ms) {
            unlist(open);
            return open;
        }
    }
    *has_more = table;
    return NULL;
}

bool e2b_sandboxes_trim(uint64_t idle_ms)
{
    bool has_more = false;
    for (struct open_sandbox *open; (open = take_idle(idle_ms, &has_more));)
        open_sandbox_free(open);
    return has_more;
}
