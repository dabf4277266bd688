/* Creating a machine for an owner, within the quota. */
#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

#include "base/env.h"
#include "base/text.h"
#include "base/thread.h"
#include "server/machines.h"
#include "server/resources.h"
#include "server/routes.h"

#define DEFAULT_MEMORY_BYTES (4ULL << 30) /* the most that a provider gives unasked */

enum {
    STILL_LIFETIME_MS = 3600 * 1000
};

/* A machine that is being created. It counts towards the quota before it can be listed. */
struct draft {
    struct api_call *call;
    hutch_sandbox_options options;
    struct strv labels;
    hutch_sandbox *parent, *sandbox;
    json_t *snapshot;
    struct draft *prev, *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_fewer = PTHREAD_COND_INITIALIZER;
static struct draft *drafts; /* oldest first */

static void draft_done(struct draft *draft)
{
    strv_done(&draft->labels);
    hutch_sandbox_free(draft->parent);
    hutch_sandbox_free(draft->sandbox);
    json_decref(draft->snapshot);
    LOCKED(&lock);
    if (draft->prev)
        DL_DELETE(drafts, draft);
    pthread_cond_broadcast(&has_fewer);
}

static void enlist(struct draft *draft)
{
    LOCKED(&lock);
    DL_APPEND(drafts, draft);
}

/* Waits until fewer than `limit` of its owner's drafts are ahead of it, and returns how many. */
static size_t await_turn(const struct draft *draft, size_t limit)
{
    LOCKED(&lock);
    for (;; pthread_cond_wait(&has_fewer, &lock)) {
        size_t ahead = 0;
        for (const struct draft *other = drafts; other != draft; other = other->next)
            ahead += strcmp(other->call->key.owner, draft->call->key.owner) == 0;
        if (ahead < limit)
            return ahead;
    }
}

/* An earlier request is either still a draft, or is on the list of machines when that is read. The
 * sum may be too high, since a draft can be on the list already or can still fail. So while drafts
 * are what puts it over the quota, wait for one to finish and count again. */
static hutch_status check_count(struct draft *draft, hutch_error **err)
{
    const char *owner = draft->call->key.owner;
    enlist(draft);
    for (size_t ahead = SIZE_MAX, listed = 0; listed < server.quota.machines;) {
        json_auto_t *machines = NULL;
        ahead = await_turn(draft, ahead);
        TRY(server_machines_list(draft->call, &machines, err));
        listed = json_array_size(machines);
        if (ahead + listed < server.quota.machines)
            return HUTCH_OK;
    }
    return error_set(err, HUTCH_ERR_QUOTA, "%s has the most machines that it may, %" PRIu64, owner,
                     server.quota.machines);
}

static hutch_status check_request(const struct machine_request *request, hutch_error **err)
{
    const hutch_sandbox_options *options = &request->options;
    TRY(server_check_name(options->name, "machine", err));
    if (options->image && text_starts_with(options->image, SERVER_IMAGES))
        return error_set(err, HUTCH_ERR_NOT_FOUND, "there is no image '%.255s'", options->image);
    TRY(server_check_labels(options->labels, err));
    TRY(hutch_check_public_hosts(options->allow, err));
    for (size_t i = 0; i < request->route_count; i++)
        TRY(route_check(request->routes[i].name, request->routes[i].port, err));
    if (server.quota.own_bytes && options->disk_bytes > server.quota.own_bytes)
        return error_set(err, HUTCH_ERR_QUOTA, "a machine's disk may have at most %" PRIu64 " MiB",
                         server.quota.own_bytes >> 20);
    return server_check_size(options->cpus, options->memory_bytes, err);
}

/* Replaces the owner's name for each disk with the provider's. */
static hutch_status resolve_volumes(struct draft *draft, hutch_error **err)
{
    struct arena *arena = &draft->call->arena;
    size_t count = draft->options.volume_count;
    if (count == 0)
        return HUTCH_OK;
    if (count > MACHINE_MAX_VOLUMES)
        return error_set(err, HUTCH_ERR_INVALID, "a machine may have at most 64 volumes");
    hutch_volume *volumes = arena_copy(arena, draft->options.volumes, count * sizeof(*volumes));
    if (!volumes)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++) {
        json_auto_t *disk = NULL;
        TRY(resource_find_disk(draft->call, volumes[i].disk, &disk, err));
        volumes[i].disk = arena_printf(arena, "%s", json_member_text(disk, "id"));
    }
    draft->options.volumes = volumes;
    return arena_check(arena, err);
}

static hutch_status start_from_parent(struct draft *draft, const char *parent, hutch_error **err)
{
    TRY(server_machine_open(draft->call, parent, &draft->parent, err));
    const char *id = hutch_sandbox_id(draft->parent);
    strv_addf(&draft->labels, VM_SOURCE "=fork 0 %s %s", id,
              hutch_sandbox_name(draft->parent) ?: id);
    return HUTCH_OK;
}

static hutch_status start_from_snapshot(struct draft *draft, const char *name, uint64_t version,
                                        hutch_error **err)
{
    TRY(resource_find_snapshot(draft->call, name, version, &draft->snapshot, err));
    const json_t *snapshot = draft->snapshot;
    if (!json_object_get(snapshot, "details"))
        return error_set(err, HUTCH_ERR_PRECONDITION, "the snapshot is %s, and not ready",
                         resource_status(snapshot));

    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(snapshot, "labels"), key, value)
        if (!server_label_is_own(key))
            strv_addf(&draft->labels, "%s=%s", key, json_string_value(value));
    draft->options.from = json_member_text(snapshot, "id");
    strv_addf(&draft->labels, VM_SOURCE "=snapshot %" PRIu64 " %s %s",
              json_member_count(snapshot, "version"), draft->options.from,
              json_member_text(snapshot, "name"));
    return HUTCH_OK;
}

/* A client's image is only ever the name of one that the operator imported. */
static void start_from_image(hutch_sandbox_options *options, const char *own_image)
{
    options->image = own_image ?: options->image ?: server.image;
    options->disk_bytes = options->disk_bytes ?: server.quota.own_bytes;
    if (!options->memory_bytes && server.quota.memory_bytes < DEFAULT_MEMORY_BYTES)
        options->memory_bytes = server.quota.memory_bytes;
}

static hutch_status add_routes(struct draft *draft, const struct machine_request *request,
                               hutch_error **err)
{
    const char *id = draft->call->machine;
    if (draft->parent && request->route_count == 0)
        return routes_copy(hutch_sandbox_id(draft->parent), id, err);
    for (size_t i = 0; i < request->route_count; i++)
        TRY(route_set(id, request->routes[i].name, request->routes[i].port, true, err));
    return HUTCH_OK;
}

hutch_status server_machine_create(struct api_call *call, const struct machine_request *request,
                                   json_t **info, hutch_error **err)
{
    AUTO(draft_done) struct draft draft = {call, request->options};
    if (request->parent)
        TRY(start_from_parent(&draft, request->parent, err));
    else if (request->snapshot)
        TRY(start_from_snapshot(&draft, request->snapshot, request->snapshot_version, err));
    else
        start_from_image(&draft.options, request->own_image);
    TRY(check_request(request, err));
    TRY(resolve_volumes(&draft, err));
    env_put_all(&draft.labels, request->options.labels);
    env_put_all(&draft.labels, request->own_labels);
    strv_addf(&draft.labels, VM_OWNER "=%s", call->key.owner);
    TRY(strv_check(&draft.labels, err));
    draft.options.labels = strv_list(&draft.labels);
    draft.options.cancel = call->cancel;

    TRY(check_count(&draft, err));
    TRY(draft.parent ? hutch_sandbox_fork(request->still ?: draft.parent, &draft.options, 1,
                                          &draft.sandbox, err)
                     : hutch_sandbox_create(server.provider, &draft.options, &draft.sandbox, err));
    snprintf(call->machine, sizeof(call->machine), "%s", hutch_sandbox_id(draft.sandbox));
    hutch_status status = add_routes(&draft, request, err);
    if (status == HUTCH_OK)
        status = server_machine_start_main(draft.sandbox, info, err);
    if (status != HUTCH_OK)
        hutch_sandbox_destroy(draft.sandbox, NULL);
    return status;
}

hutch_status server_machine_still(hutch_sandbox *machine, hutch_cancel *cancel, hutch_sandbox **out,
                                  hutch_error **err)
{
    hutch_sandbox_options options =
        HUTCH_SANDBOX_OPTIONS(.labels = ARGS(VM_OWNER "="), .lifetime_ms = STILL_LIFETIME_MS,
                              .cancel = cancel);
    TRY(hutch_sandbox_fork(machine, &options, 1, out, err));
    return hutch_sandbox_stop(*out, err);
}
