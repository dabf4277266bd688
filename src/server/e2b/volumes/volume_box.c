/* Nothing here is needed after a restart, or by another replica. */
#include <utlist.h>

#include "base/clock.h"
#include "base/thread.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "server/e2b/volumes/volumes.h"

enum {
    IDLE_MS = 2000,
    PATIENCE_MS = 5000, /* for calls whose clients have only just left */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static struct volume_box *boxes;

/* Under the lock. Waits while it is starting or ending. */
static struct volume_box *find_settled(const char *id)
{
    for (;; pthread_cond_wait(&changed, &lock)) {
        struct volume_box *box = boxes;
        while (box && strcmp(box->id, id) != 0)
            box = box->next;
        if (!box || !box->is_changing)
            return box;
    }
}

/* For one that is changing. It stays listed until its disk is free. */
static void end(struct volume_box *box)
{
    if (box->handle)
        hutch_sandbox_destroy(box->handle, NULL);
    hutch_sandbox_free(box->handle);
    LOCKED(&lock);
    DL_DELETE(boxes, box);
    pthread_cond_broadcast(&changed);
    free(box->id);
    free(box);
}

static bool has_ids(const json_t *info)
{
    size_t index;
    json_t *guard;
    json_array_foreach (json_object_get(info, "guards"), index, guard)
        if (strcmp(json_member_text(guard, "name"), "ids") == 0)
            return strcmp(json_member_text(guard, "state"), "enforced") == 0;
    return false;
}

/* Only the local provider shares disks. Others may be unable to offer root, or to cut the network.
 */
static hutch_status start(struct e2b_call *call, struct volume_box *box, hutch_error **err)
{
    json_auto_t *item = NULL, *info = NULL;
    TRY(e2b_volume_find(call, box->id, &item, err));
    box->is_shared = json_is_true(JSON_AT(item, "details", "shared"));
    hutch_sandbox_options options =
        HUTCH_SANDBOX_OPTIONS(.flags = HUTCH_SANDBOX_EPHEMERAL,
                              .network =
                                  box->is_shared ? HUTCH_NETWORK_NONE : HUTCH_NETWORK_DEFAULT,
                              .image = server.image, .user = box->is_shared ? "0:0" : NULL,
                              .cancel = call->api.cancel,
                              .volumes = &(hutch_volume){box->id, VOLUME_BOX_PATH},
                              .volume_count = 1);
    hutch_status status = hutch_sandbox_create(server.provider, &options, &box->handle, err);
    if (status == HUTCH_ERR_CONFLICT)
        return error_wrap(err, status, "volume '%s' is in use, and cannot be shared",
                          json_member_text(item, "name"));
    TRY(status);
    TRY(server_machine_inspect(box->handle, &info, err));
    box->has_ids = has_ids(info);
    return HUTCH_OK;
}

/* One that is new has no handle, and is changing. */
static struct volume_box *hold(const char *id)
{
    LOCKED(&lock);
    struct volume_box *box = find_settled(id);
    if (!box) {
        if (!(box = calloc(1, sizeof(*box))) || !(box->id = strdup(id))) {
            free(box);
            return NULL;
        }
        box->is_changing = true;
        DL_APPEND(boxes, box);
    }
    box->users++;
    return box;
}

static void settle(struct volume_box *box)
{
    LOCKED(&lock);
    box->is_changing = false;
    pthread_cond_broadcast(&changed);
}

hutch_status volume_box_enter(struct e2b_call *call, const char *id, struct volume_box **out,
                              hutch_error **err)
{
    struct volume_box *box = hold(id);
    if (!box)
        return error_no_memory(err);
    if (!box->handle) {
        hutch_status status = start(call, box, err);
        if (status != HUTCH_OK) {
            end(box);
            return status;
        }
        settle(box);
    }
    *out = box;
    return HUTCH_OK;
}

void volume_box_leave(struct volume_box *box, hutch_status status)
{
    bool is_lost = status == HUTCH_ERR_NOT_FOUND || status == HUTCH_ERR_UNAVAILABLE;
    pthread_mutex_lock(&lock);
    box->used_at = clock_now();
    bool ends = box->is_changing = --box->users == 0 && is_lost;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&lock);
    if (ends)
        end(box);
    else
        e2b_timers_expect(clock_wall() + IDLE_MS);
}

static hutch_status take(const char *id, struct volume_box **out, hutch_error **err)
{
    struct timespec until = thread_deadline(PATIENCE_MS);
    LOCKED(&lock);
    while ((*out = find_settled(id)) && (*out)->users > 0)
        if (pthread_cond_timedwait(&changed, &lock, &until) != 0)
            return error_set(err, HUTCH_ERR_CONFLICT, "the volume is being read or written");
    if (*out)
        (*out)->is_changing = true;
    return HUTCH_OK;
}

hutch_status volume_box_close(const char *id, hutch_error **err)
{
    struct volume_box *box;
    TRY(take(id, &box, err));
    if (box)
        end(box);
    return HUTCH_OK;
}

static struct volume_box *take_idle(uint64_t idle_ms)
{
    struct volume_box *box;
    LOCKED(&lock);
    DL_FOREACH (boxes, box) {
        uint64_t age = clock_now() - box->used_at;
        if (box->users > 0 || box->is_changing)
            continue;
        box->is_changing = age >= idle_ms;
        if (box->is_changing)
            return box;
        e2b_timers_expect(clock_wall() + idle_ms - age);
    }
    return NULL;
}

void volume_boxes_trim(bool all)
{
    for (struct volume_box *box; (box = take_idle(all ? 0 : IDLE_MS));)
        end(box);
}
