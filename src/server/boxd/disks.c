/* Disks. */
#include "server/boxd/methods.h"
#include "server/boxd/vm.h"
#include "server/resources.h"

static Boxd__Disk describe(struct arena *arena, const json_t *item)
{
    const json_t *details = json_object_get(item, "details");
    Boxd__Disk disk = BOXD__DISK__INIT;
    disk.id = (char *)json_member_text(item, "id");
    disk.name = (char *)json_member_text(item, "name");
    disk.size_bytes = json_member_count(item, "bytes");
    disk.status = details ? "ready" : "creating";
    disk.created_at_ms = (int64_t)json_member_count(item, "createdAt");

    Boxd__Attachment attachment = BOXD__ATTACHMENT__INIT;
    attachment.vm_id = (char *)json_member_text(details, "box");
    attachment.vm_name = (char *)json_member_text(details, "boxName");
    attachment.mount_path = (char *)json_member_text(details, "path");
    attachment.mount_mode = (char *)json_member_text(details, "mode");
    if (*attachment.vm_id)
        arena_push(arena, &disk.attachments, &disk.n_attachments, ARENA_COPY(arena, attachment));
    return disk;
}

hutch_status create_disk(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__CreateDisk *request = first;
    json_auto_t *item = NULL;
    TRY(resource_add_disk(&rpc->call, request->name, request->size_bytes, false, &item, err));
    Boxd__Disk reply = describe(&rpc->call.arena, item);
    reply.status = "ready";
    return rpc_reply(rpc, &reply, err);
}

hutch_status list_disks(struct rpc *rpc, const void *first, hutch_error **err)
{
    json_auto_t *items = NULL;
    TRY(resources_list(&rpc->call, RESOURCE_DISK, NULL, &items, err));
    Boxd__Disks reply = BOXD__DISKS__INIT;
    for (size_t i = 0; i < json_array_size(items); i++) {
        Boxd__Disk disk = describe(&rpc->call.arena, json_array_get(items, i));
        arena_push(&rpc->call.arena, &reply.disks, &reply.n_disks,
                   ARENA_COPY(&rpc->call.arena, disk));
    }
    return rpc_reply(rpc, &reply, err);
}

hutch_status destroy_disk(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__Ref *request = first;
    json_auto_t *item = NULL;
    TRY(resource_find_disk(&rpc->call, request->name, &item, err));
    return resource_remove(RESOURCE_DISK, item, err);
}

hutch_status attach_disk(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__Attach *request = first;
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    json_auto_t *item = NULL;
    TRY(resource_find_disk(&rpc->call, request->disk_id, &item, err));
    TRY(server_machine_open(&rpc->call, request->vm, &sandbox, err));
    hutch_volume volume = {json_member_text(item, "id"), request->mount_path,
                           request->read_only ? HUTCH_VOLUME_READ_ONLY : 0};
    return hutch_disk_attach(sandbox, &volume, err);
}

hutch_status detach_disk(struct rpc *rpc, const void *first, hutch_error **err)
{
    const Boxd__Attach *request = first;
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    json_auto_t *item = NULL;
    TRY(resource_find_disk(&rpc->call, request->disk_id, &item, err));
    TRY(server_machine_open(&rpc->call, request->vm, &sandbox, err));
    return hutch_disk_detach(sandbox, json_member_text(item, "id"), err);
}
