#include "server/e2b/volumes/volumes.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/io.h"
#include "server/resources.h"

#define NAME_LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"

enum {
    PATIENCE_MS = 30 * 1000,
    POLL_MS = 250,
};

/* The most that lets an owner have as many disks as the quota allows, within a disk's limits. */
static uint64_t volume_size(void)
{
    uint64_t megabytes = server.quota.disk_bytes / MAX(server.quota.snapshots, 1) >> 20;
    return MIN(MAX(megabytes, 16), 8 << 20) << 20;
}

static hutch_status find(struct e2b_call *call, const char *key, const char *value, json_t **out,
                         hutch_error **err)
{
    json_auto_t *items = NULL;
    size_t index;
    json_t *item;
    TRY(resources_list(&call->api, RESOURCE_DISK, NULL, &items, err));
    json_array_foreach (items, index, item) {
        if (strcmp(json_member_text(item, key), value) == 0) {
            *out = json_incref(item);
            return HUTCH_OK;
        }
    }
    return error_set(err, HUTCH_ERR_NOT_FOUND, "volume '%.80s' was not found", value);
}

static hutch_status check_ready(const json_t *item, hutch_error **err)
{
    if (json_object_get(item, "details"))
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_PRECONDITION, "volume '%s' is %s, and not ready",
                     json_member_text(item, "name"), resource_status(item));
}

/* Whether a volume_box has it to itself. A sandbox would have a name. */
static bool is_borrowed(const json_t *item)
{
    return !json_is_true(JSON_AT(item, "details", "shared")) &&
           *JSON_TEXT_AT(item, "details", "box") && !*JSON_TEXT_AT(item, "details", "boxName");
}

/* Reads `item` again until it is not. If that takes too long, what the caller does next fails. */
static hutch_status await_return(struct e2b_call *call, json_t **item, hutch_error **err)
{
    for (uint64_t end = clock_deadline(PATIENCE_MS); is_borrowed(*item) && clock_now() < end;) {
        json_auto_t *old = TAKE_PTR(*item);
        TRY(find(call, "id", json_member_text(old, "id"), item, err));
        if (is_borrowed(*item))
            TRY(error_pass(HUTCH_ERR_TIMEOUT,
                           io_wait(-1, 0, clock_deadline(POLL_MS), call->api.cancel, err), err));
    }
    return HUTCH_OK;
}

hutch_status e2b_volume_find(struct e2b_call *call, const char *id, json_t **item,
                             hutch_error **err)
{
    TRY(find(call, "id", id, item, err));
    TRY(check_ready(*item, err));
    return await_return(call, item, err);
}

static json_t *volume_json(const json_t *item, const char *token)
{
    return json_pack("{sO sO ss*}", "volumeID", json_object_get(item, "id"), "name",
                     json_object_get(item, "name"), "token", token);
}

static hutch_status reply_with_token(struct e2b_call *call, unsigned status, const json_t *item,
                                     hutch_error **err)
{
    char token[GRANT_SIZE];
    TRY(grant_make(&call->api.key, GRANT_VOLUME, json_member_text(item, "id"), token, err));
    return e2b_reply(call, status, volume_json(item, token), err);
}

static hutch_status create_volume(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *item = NULL;
    const char *name = "";
    TRY(e2b_check_members(call->body, ARGS("name"), err));
    TRY(e2b_get_text(call->body, "name", &name, err));
    if (!*name || name[strspn(name, NAME_LETTERS)])
        return error_set(err, HUTCH_ERR_INVALID,
                         "a volume's name must be of letters, digits, '-' and '_'");
    TRY(resource_add_disk(&call->api, name, volume_size(), true, &item, err));
    return reply_with_token(call, 201, item, err);
}

static hutch_status describe_volume(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *item = NULL;
    TRY(find(call, "id", call->parts[0], &item, err));
    return reply_with_token(call, 200, item, err);
}

static hutch_status list_volumes(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *items = NULL, *volumes = json_array();
    size_t index;
    json_t *item;
    TRY(resources_list(&call->api, RESOURCE_DISK, NULL, &items, err));
    json_array_foreach (items, index, item)
        if (json_array_append_new(volumes, volume_json(item, NULL)) < 0)
            return error_no_memory(err);
    return e2b_reply(call, 200, TAKE_PTR(volumes), err);
}

static hutch_status delete_volume(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *item = NULL;
    TRY(find(call, "id", call->parts[0], &item, err));
    TRY(volume_box_close(call->parts[0], err));
    TRY(await_return(call, &item, err));
    hutch_status status = resource_remove(RESOURCE_DISK, item, err);
    if (status != HUTCH_ERR_CONFLICT)
        return status;
    return error_wrap(err, status, "volume '%s' is in use", json_member_text(item, "name"));
}

static hutch_status read_mount(struct e2b_call *call, const json_t *mount, hutch_volume *out,
                               hutch_error **err)
{
    json_auto_t *item = NULL;
    const char *name = "", *path = "";
    TRY(e2b_check_members(mount, ARGS("name", "path"), err));
    TRY(e2b_get_text(mount, "name", &name, err));
    TRY(e2b_get_text(mount, "path", &path, err));
    if (!*name || *path != '/')
        return error_set(err, HUTCH_ERR_INVALID,
                         "each of 'volumeMounts' needs a 'name' and an absolute 'path'");
    hutch_status status = find(call, "name", name, &item, err);
    if (status == HUTCH_ERR_NOT_FOUND) { /* clients would take a 404 to be about the template */
        error_clear(err);
        return error_set(err, HUTCH_ERR_INVALID, "volume '%.80s' was not found", name);
    }
    TRY(status);
    TRY(check_ready(item, err));
    *out = (hutch_volume){arena_printf(&call->api.arena, "%s", json_member_text(item, "id")), path};
    if (!json_is_true(JSON_AT(item, "details", "shared")))
        TRY(volume_box_close(out->disk, err));
    return await_return(call, &item, err);
}

hutch_status e2b_volumes_mount(struct e2b_call *call, json_t *mounts, struct e2b_plan *plan,
                               hutch_error **err)
{
    size_t count = json_array_size(mounts);
    if (count == 0)
        return HUTCH_OK;
    if (count > MACHINE_MAX_VOLUMES)
        return error_set(err, HUTCH_ERR_INVALID, "a sandbox may have at most %d volumes",
                         MACHINE_MAX_VOLUMES);
    hutch_volume *volumes = arena_alloc(&call->api.arena, count * sizeof(*volumes));
    if (!volumes || json_object_set(plan->record, "volumeMounts", mounts) < 0)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        TRY(read_mount(call, json_array_get(mounts, i), &volumes[i], err));
    plan->machine.options.volumes = volumes;
    plan->machine.options.volume_count = count;
    return arena_check(&call->api.arena, err);
}

hutch_status e2b_volumes_plan(struct e2b_call *call, struct e2b_plan *plan, hutch_error **err)
{
    json_t *mounts = NULL;
    TRY(e2b_get_array(call->body, "volumeMounts", &mounts, err));
    return e2b_volumes_mount(call, mounts, plan, err);
}

const struct e2b_route e2b_volume_routes[] = {
    {"volumes.Create", "POST", "/volumes", create_volume, ROUTE_JSON},
    {"volumes.List", "GET", "/volumes", list_volumes},
    {"volumes.Get", "GET", "/volumes/*", describe_volume},
    {"volumes.Delete", "DELETE", "/volumes/*", delete_volume},
    {0},
};
