#include "server/api_call.h"

#include <utlist.h>

#include "base/clock.h"
#include "base/thread.h"
#include "server/report.h"
#include "server/server.h"

enum {
    ENDING_TIMEOUT_MS = 10 * 1000,
    MAX_CALLS = 512, /* of one owner at once: half of the connections that there is room for */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t left = PTHREAD_COND_INITIALIZER;
static struct api_call *running;

static bool has_room(const char *owner, bool *may_have_soon)
{
    size_t count = 0, ending = 0;
    const struct api_call *other;
    DL_FOREACH (running, other) {
        bool is_own = strcmp(other->key.owner, owner) == 0;
        count += is_own;
        ending += is_own && other->is_ending;
    }
    *may_have_soon = count - ending < MAX_CALLS;
    return count < MAX_CALLS;
}

/* A client may start its next call before the last one has left the list, so wait for calls that
 * are ending. */
static hutch_status enter(struct api_call *call, hutch_error **err)
{
    struct timespec until = {(time_t)(clock_deadline(ENDING_TIMEOUT_MS) / 1000)};
    LOCKED(&lock);
    for (bool may_have_soon; !has_room(call->key.owner, &may_have_soon);)
        if (!may_have_soon || pthread_cond_clockwait(&left, &lock, CLOCK_MONOTONIC, &until) != 0)
            return error_set(err, HUTCH_ERR_QUOTA,
                             "%s has the most calls in progress that it may, %d", call->key.owner,
                             MAX_CALLS);
    DL_APPEND(running, call);
    return HUTCH_OK;
}

static void leave(struct api_call *call)
{
    LOCKED(&lock);
    if (call->prev)
        DL_DELETE(running, call);
    pthread_cond_broadcast(&left);
}

/* Appends each API key that a call in progress has, once. */
static void list_keys(struct buffer *keys)
{
    json_auto_t *seen = json_object();
    LOCKED(&lock);
    const struct api_call *call;
    DL_FOREACH (running, call) {
        if (call->is_revoked || json_object_get(seen, call->key.path))
            continue;
        buffer_append(keys, &call->key, sizeof(call->key));
        json_object_set_new(seen, call->key.path, json_true());
    }
}

static void revoke_calls(const struct key *key)
{
    LOCKED(&lock);
    struct api_call *call;
    DL_FOREACH (running, call) {
        if (strcmp(call->key.path, key->path) == 0) {
            call->is_revoked = true;
            hutch_cancel_trigger(call->cancel);
        }
    }
}

/* The ledger may be slow, so it is read with no lock held. */
void api_calls_check_keys(void)
{
    AUTO(buffer_done) struct buffer keys = {0};
    list_keys(&keys);
    for (size_t at = 0; at < keys.size; at += sizeof(struct key))
        if (!key_is_good((struct key *)(keys.data + at)))
            revoke_calls((struct key *)(keys.data + at));
}

size_t api_calls_count(void)
{
    LOCKED(&lock);
    size_t count;
    const struct api_call *call;
    DL_COUNT(running, call, count);
    return count;
}

void api_call_begin(struct api_call *call, const struct dialect *dialect, struct caller *caller)
{
    *call = (struct api_call){dialect, caller, .started_micros = clock_micros()};
}

hutch_status api_call_authenticate(struct api_call *call, const char *secret, hutch_error **err)
{
    if (hutch_cancel_triggered(server.draining))
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the server is stopping");
    return key_check(secret, &call->key, err);
}

hutch_status api_call_admit(struct api_call *call, const char *method, uint64_t deadline,
                            hutch_error **err)
{
    call->method = method;
    hutch_cancel *gone;
    TRY(call->caller->calls->trust(call->caller, &gone, err));
    call->cancel = call->cancel ?: gone;
    TRY(enter(call, err));
    deadline_set(&call->deadline, deadline, call->cancel);
    return HUTCH_OK;
}

hutch_status api_call_explain(struct api_call *call, hutch_status status, hutch_error **err)
{
    if (status == HUTCH_OK || !call->is_revoked)
        return status;
    error_clear(err);
    return error_set(err, HUTCH_ERR_AUTH, "the API key was revoked, or has expired");
}

void api_call_end(struct api_call *call, const char *name, hutch_status status,
                  const hutch_error *err)
{
    deadline_clear(&call->deadline);
    leave(call);
    report_call(call, name, status, err, clock_micros() - call->started_micros);
    arena_done(&call->arena);
}
