/* Snapshots, which have versions and outlive their machines, and checkpoints, which do neither. */
#include "server/boxd/methods.h"
#include "server/boxd/vm.h"
#include "server/resources.h"

hutch_status create_snapshot(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__Naming *request = first;
    json_auto_t *item = NULL;
    TRY(resource_add_snapshot(&rpc->call, request->vm, request->name, NULL, &item, err));

    Boxd__SnapshotMade reply = BOXD__SNAPSHOT_MADE__INIT;
    reply.version = json_member_count(item, "version");
    reply.id = (char *)json_member_text(item, "id");
    reply.name = request->name;
    reply.status = "ready";
    return rpc_reply(rpc, &reply, err);
}

static uint64_t size_of(const json_t *item)
{
    return json_member_count(json_object_get(item, "details"), "bytes");
}

static void add_snapshot(struct rpc *rpc, Boxd__Snapshots *list, const json_t *item)
{
    Boxd__Snapshot snapshot = BOXD__SNAPSHOT__INIT;
    snapshot.id = (char *)json_member_text(item, "id");
    snapshot.name = (char *)json_member_text(item, "name");
    snapshot.version = json_member_count(item, "version");
    snapshot.status = resource_status(item);
    snapshot.size_bytes = size_of(item);
    snapshot.created_at_ms = snapshot.updated_at_ms = (int64_t)json_member_count(item, "createdAt");
    snapshot.vcpu = (uint32_t)json_member_count(item, "vcpu");
    snapshot.memory_bytes = json_member_count(item, "memoryBytes");
    arena_push(&rpc->call.arena, &list->snapshots, &list->n_snapshots,
               ARENA_COPY(&rpc->call.arena, snapshot));
}

hutch_status get_snapshot(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__SnapshotRef *request = first;
    json_auto_t *item = NULL;
    TRY(vm_check_no_org(request->org, err));
    TRY(resource_find_snapshot(&rpc->call, request->name, 0, &item, err));
    Boxd__Snapshots reply = BOXD__SNAPSHOTS__INIT;
    add_snapshot(rpc, &reply, item);
    return rpc_reply(rpc, &reply, err);
}

hutch_status list_snapshots(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__Ref *org = first;
    json_auto_t *items = NULL;
    TRY(vm_check_no_org(org->name, err));
    TRY(resources_list(&rpc->call, RESOURCE_SNAPSHOT, NULL, &items, err));
    Boxd__Snapshots reply = BOXD__SNAPSHOTS__INIT;
    size_t index;
    json_t *item;
    json_array_foreach (items, index, item)
        if (resource_pick(items, json_member_text(item, "name")) == item)
            add_snapshot(rpc, &reply, item);
    return rpc_reply(rpc, &reply, err);
}

hutch_status list_snapshot_versions(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__SnapshotRef *request = first;
    json_auto_t *current = NULL, *items = NULL;
    TRY(vm_check_no_org(request->org, err));
    TRY(resource_find_snapshot(&rpc->call, request->name, 0, &current, err));
    TRY(resources_list(&rpc->call, RESOURCE_SNAPSHOT, json_member_text(current, "name"), &items,
                       err));
    Boxd__Versions reply = BOXD__VERSIONS__INIT;
    reply.id = (char *)json_member_text(current, "id");
    reply.name = (char *)json_member_text(current, "name");
    for (size_t i = json_array_size(items); i-- > 0;) {
        const json_t *item = json_array_get(items, i);
        Boxd__Version version = BOXD__VERSION__INIT;
        version.version = json_member_count(item, "version");
        version.status = resource_status(item);
        version.size_bytes = size_of(item);
        version.created_at_ms = (int64_t)json_member_count(item, "createdAt");
        version.current = version.version == json_member_count(current, "version");
        arena_push(&rpc->call.arena, &reply.versions, &reply.n_versions,
                   ARENA_COPY(&rpc->call.arena, version));
    }
    return rpc_reply(rpc, &reply, err);
}

/* NAME@VERSION deletes that version, and a name or an id deletes them all. */
hutch_status delete_snapshot(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__SnapshotRef *request = first;
    json_auto_t *found = NULL, *items = NULL;
    TRY(vm_check_no_org(request->org, err));
    TRY(resource_find_snapshot(&rpc->call, request->name, 0, &found, err));
    if (strchr(request->name, '@'))
        return resource_remove(RESOURCE_SNAPSHOT, found, err);
    TRY(resources_list(&rpc->call, RESOURCE_SNAPSHOT, json_member_text(found, "name"), &items,
                       err));
    for (size_t i = 0; i < json_array_size(items); i++)
        TRY(resource_remove(RESOURCE_SNAPSHOT, json_array_get(items, i), err));
    return HUTCH_OK;
}

static Boxd__Checkpoint *describe_checkpoint(struct rpc *rpc, const json_t *item)
{
    Boxd__Checkpoint checkpoint = BOXD__CHECKPOINT__INIT;
    checkpoint.id = (char *)json_member_text(item, "id");
    checkpoint.name = (char *)json_member_text(item, "name");
    checkpoint.status = resource_status(item);
    checkpoint.size_bytes = size_of(item);
    checkpoint.created_at_ms = (int64_t)json_member_count(item, "createdAt");
    checkpoint.created_by = rpc->call.key.owner;
    checkpoint.available = json_object_get(item, "details") != NULL;
    return ARENA_COPY(&rpc->call.arena, checkpoint);
}

hutch_status create_checkpoint(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__Naming *request = first;
    json_auto_t *item = NULL;
    TRY(resource_add_checkpoint(&rpc->call, request->vm, request->name, &item, err));

    Boxd__Checkpoint reply = BOXD__CHECKPOINT__INIT;
    reply.id = (char *)json_member_text(item, "id");
    reply.name = request->name;
    reply.status = "ready";
    return rpc_reply(rpc, &reply, err);
}

static hutch_status open_checkpoints(struct rpc *rpc, const char *vm, hutch_sandbox **sandbox,
                                     json_t **items, hutch_error **err)
{
    TRY(server_machine_open(&rpc->call, vm, sandbox, err));
    return resources_list(&rpc->call, RESOURCE_CHECKPOINT, rpc->call.machine, items, err);
}

static hutch_status open_checkpoint(struct rpc *rpc, const Boxd__Naming *request,
                                    hutch_sandbox **sandbox, json_t **item, hutch_error **err)
{
    json_auto_t *items = NULL;
    TRY(open_checkpoints(rpc, request->vm, sandbox, &items, err));
    *item = json_incref(resource_pick(items, request->name));
    return *item ? HUTCH_OK : error_set(err, HUTCH_ERR_NOT_FOUND, "checkpoint not found");
}

hutch_status restore_checkpoint(struct rpc *rpc, const void *first, hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    json_auto_t *item = NULL, *info = NULL;
    TRY(open_checkpoint(rpc, first, &sandbox, &item, err));
    TRY(hutch_sandbox_restore(sandbox, json_member_text(item, "id"), rpc->call.cancel, err));
    TRY(hutch_sandbox_start(sandbox, err));
    return server_machine_start_main(sandbox, &info, err);
}

hutch_status delete_checkpoint(struct rpc *rpc, const void *first, hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    json_auto_t *item = NULL;
    TRY(open_checkpoint(rpc, first, &sandbox, &item, err));
    return resource_remove(RESOURCE_CHECKPOINT, item, err);
}

hutch_status list_checkpoints(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__Ref *request = first;
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    json_auto_t *items = NULL;
    TRY(open_checkpoints(rpc, request->name, &sandbox, &items, err));
    Boxd__Checkpoints reply = BOXD__CHECKPOINTS__INIT;
    for (size_t i = 0; i < json_array_size(items); i++)
        arena_push(&rpc->call.arena, &reply.checkpoints, &reply.n_checkpoints,
                   describe_checkpoint(rpc, json_array_get(items, i)));
    return rpc_reply(rpc, &reply, err);
}
