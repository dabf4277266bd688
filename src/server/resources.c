#include "server/resources.h"

#include <inttypes.h>
#include <math.h>

#include "base/clock.h"
#include "base/io.h"
#include "server/ledger.h"
#include "server/machines.h"

static const struct {
    const char *noun;
    hutch_status (*list)(hutch_provider *provider, char **json, hutch_error **err);
    hutch_status (*remove)(hutch_provider *provider, const char *name, hutch_error **err);
} kinds[] = {
    [RESOURCE_SNAPSHOT] = {"snapshot", hutch_snapshot_list, hutch_snapshot_remove},
    [RESOURCE_CHECKPOINT] = {"checkpoint", hutch_snapshot_list, hutch_snapshot_remove},
    [RESOURCE_DISK] = {"disk", hutch_disk_list, hutch_disk_remove},
};

static json_t *path_of(enum resource_kind kind, const char *owner, const char *rest)
{
    return json_sprintf("%s/%s/%s%s%s", hutch_provider_name(server.provider), kinds[kind].noun,
                        owner ? owner : "", owner ? "/" : "", rest);
}

static hutch_status read_items(enum resource_kind kind, const char *owner, const char *group,
                               json_t **out, hutch_error **err)
{
    json_auto_t *rest = group ? json_sprintf("%s/", group) : json_string("");
    json_auto_t *prefix = rest ? path_of(kind, owner, json_string_value(rest)) : NULL;
    return prefix ? ledger_list(json_string_value(prefix), out, err) : error_no_memory(err);
}

/* An object that maps the name of each of the provider's snapshots or disks to its JSON. */
static hutch_status read_details(enum resource_kind kind, json_t **out, hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    TRY(kinds[kind].list(server.provider, &text, err));
    json_auto_t *list = json_loads(text, 0, NULL);
    *out = json_object();
    size_t index;
    json_t *details;
    json_array_foreach (list, index, details)
        if (json_object_set(*out, json_member_text(details, "name"), details) < 0)
            return error_no_memory(err);
    return list ? HUTCH_OK : error_no_memory(err);
}

static hutch_status list_items(enum resource_kind kind, const char *owner, const char *group,
                               json_t **out, hutch_error **err)
{
    json_auto_t *items = NULL, *known = NULL, *list = json_array();
    TRY(read_items(kind, owner, group, &items, err));
    if (json_object_size(items))
        TRY(read_details(kind, &known, err));
    const char *path;
    json_t *item;
    json_object_foreach (items, path, item) {
        json_t *details = json_object_get(known, json_member_text(item, "id"));
        if (json_object_set_new(item, "path", json_string(path)) < 0 ||
            (details && json_object_set(item, "details", details) < 0) ||
            json_array_append(list, item) < 0)
            return error_no_memory(err);
    }
    *out = TAKE_PTR(list);
    return *out ? HUTCH_OK : error_no_memory(err);
}

hutch_status resources_list(const struct api_call *call, enum resource_kind kind, const char *group,
                            json_t **out, hutch_error **err)
{
    return list_items(kind, call->key.owner, group, out, err);
}

static bool is_called(const json_t *item, const char *id_or_name)
{
    return strcmp(json_member_text(item, "id"), id_or_name) == 0 ||
           strcmp(json_member_text(item, "name"), id_or_name) == 0;
}

json_t *resource_pick(const json_t *items, const char *id_or_name)
{
    for (size_t i = json_array_size(items); i-- > 0;)
        if (is_called(json_array_get(items, i), id_or_name))
            return json_array_get(items, i);
    return NULL;
}

char *resource_status(const json_t *item)
{
    if (json_object_get(item, "details"))
        return "ready";
    return json_member_count(item, "createdAt") >= server.started_at ? "pending" : "failed";
}

/* After the item was added, so that two at once cannot both slip under the limit. */
static hutch_status check_quota(enum resource_kind kind, const char *owner, hutch_error **err)
{
    json_auto_t *items = NULL;
    TRY(read_items(kind, owner, NULL, &items, err));
    if (json_object_size(items) > server.quota.snapshots)
        return error_set(err, HUTCH_ERR_QUOTA, "%s has the most %ss that it may, %" PRIu64, owner,
                         kinds[kind].noun, server.quota.snapshots);
    uint64_t left = server.quota.disk_bytes;
    const char *path;
    json_t *item;
    json_object_foreach (items, path, item)
        if (__builtin_sub_overflow(left, json_member_count(item, "bytes"), &left))
            return error_set(err, HUTCH_ERR_QUOTA, "%s's disks may have %" PRIu64 " MiB in all",
                             owner, server.quota.disk_bytes >> 20);
    return HUTCH_OK;
}

typedef hutch_status make_fn(const json_t *item, void *payload, hutch_error **err);

/* Gives `item` its id and time and adds it at `place`. `make` then has the provider create it. */
static hutch_status add(enum resource_kind kind, const char *owner, const char *place, json_t *item,
                        make_fn *make, void *payload, hutch_error **err)
{
    char hex[17];
    TRY(io_random_hex(hex, sizeof(hex), err));
    json_auto_t *path = path_of(kind, owner, place);
    if (!path ||
        json_object_set_new(item, "id", json_sprintf("%s-%s", kinds[kind].noun, hex)) < 0 ||
        json_object_set_new(item, "createdAt", json_number_or_null(clock_wall())) < 0)
        return error_no_memory(err);

    hutch_status status = ledger_add(json_string_value(path), item, err);
    if (status == HUTCH_ERR_EXISTS) {
        error_clear(err);
        return error_set(err, status, "there is already a %s named '%s'", kinds[kind].noun,
                         json_member_text(item, "name"));
    }
    TRY(status);
    status = check_quota(kind, owner, err);
    if (status == HUTCH_OK)
        status = make(item, payload, err);

    /* One that was deleted while it was being made has no item any more. */
    json_auto_t *stored = NULL;
    if (status == HUTCH_OK)
        status = ledger_get(json_string_value(path), &stored, err);
    if (status == HUTCH_OK && !json_equal(stored, item)) {
        kinds[kind].remove(server.provider, json_member_text(item, "id"), NULL);
        return error_set(err, HUTCH_ERR_CONFLICT, "the %s was deleted while it was being made",
                         kinds[kind].noun);
    }
    if (status != HUTCH_OK && json_object_set(item, "path", path) == 0)
        resource_remove(kind, item, NULL);
    return status;
}

static hutch_status take_snapshot(const json_t *item, void *payload, hutch_error **err)
{
    AUTO_FREE char *id = NULL;
    hutch_snapshot_options options = HUTCH_SNAPSHOT_OPTIONS(.name = json_member_text(item, "id"));
    return hutch_sandbox_snapshot(payload, &options, &id, err);
}

hutch_status resource_add_snapshot(struct api_call *call, const char *machine, const char *name,
                                   json_t *notes, json_t **item, hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    json_auto_t *info = NULL, *versions = NULL;
    TRY(hutch_check_name(name, "snapshot", err));
    TRY(server_machine_open(call, machine, &sandbox, err));
    TRY(server_machine_inspect(sandbox, &info, err));
    TRY(resources_list(call, RESOURCE_SNAPSHOT, name, &versions, err));

    uint64_t version = json_member_count(resource_pick(versions, name), "version") + 1;
    *item = json_pack("{ss sI sI sO sO sO*}", "name", name, "version", (json_int_t)version, "vcpu",
                      (json_int_t)ceil(json_number_value(json_object_get(info, "cpus"))),
                      "memoryBytes", json_object_get(info, "memoryBytes"), "labels",
                      json_object_get(info, "labels"), "notes", notes);
    const char *place = arena_printf(&call->arena, "%s/%020" PRIu64, name, version);
    TRY(arena_check(&call->arena, err));
    return add(RESOURCE_SNAPSHOT, call->key.owner, place, *item, take_snapshot, sandbox, err);
}

hutch_status resource_add_checkpoint(struct api_call *call, const char *machine, const char *name,
                                     json_t **item, hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    TRY(hutch_check_name(name, "checkpoint", err));
    TRY(server_machine_open(call, machine, &sandbox, err));
    *item = json_pack("{ss ss}", "name", name, "vm", call->machine);
    const char *place = arena_printf(&call->arena, "%s/%s", call->machine, name);
    TRY(arena_check(&call->arena, err));
    return add(RESOURCE_CHECKPOINT, call->key.owner, place, *item, take_snapshot, sandbox, err);
}

static hutch_status make_disk(const json_t *item, void *payload, hutch_error **err)
{
    hutch_disk_options *options = payload;
    options->name = json_member_text(item, "id");
    hutch_status status = hutch_disk_create(server.provider, options, NULL, err);
    if (status != HUTCH_ERR_UNSUPPORTED || !options->flags)
        return status;
    error_clear(err);
    options->flags = 0;
    return hutch_disk_create(server.provider, options, NULL, err);
}

hutch_status resource_add_disk(struct api_call *call, const char *name, uint64_t bytes,
                               bool may_share, json_t **item, hutch_error **err)
{
    TRY(hutch_check_name(name, "disk", err));
    TRY(hutch_check_disk_size(bytes, err));
    *item = json_pack("{ss sI}", "name", name, "bytes", (json_int_t)bytes);
    hutch_disk_options options = HUTCH_DISK_OPTIONS(.bytes = bytes, .cancel = call->cancel,
                                                    .flags = may_share ? HUTCH_DISK_SHARED : 0);
    return add(RESOURCE_DISK, call->key.owner, name, *item, make_disk, &options, err);
}

hutch_status resource_remove(enum resource_kind kind, const json_t *item, hutch_error **err)
{
    hutch_status status = kinds[kind].remove(server.provider, json_member_text(item, "id"), err);
    if (status != HUTCH_OK && status != HUTCH_ERR_NOT_FOUND && status != HUTCH_ERR_UNSUPPORTED)
        return status;
    error_clear(err);
    return ledger_remove(json_member_text(item, "path"), err);
}

hutch_status resource_find_disk(const struct api_call *call, const char *disk, json_t **out,
                                hutch_error **err)
{
    json_auto_t *items = NULL;
    TRY(resources_list(call, RESOURCE_DISK, NULL, &items, err));
    *out = json_incref(resource_pick(items, disk));
    return *out ? HUTCH_OK : error_set(err, HUTCH_ERR_NOT_FOUND, "disk not found");
}

hutch_status resource_find_snapshot(const struct api_call *call, const char *snapshot,
                                    uint64_t version, json_t **out, hutch_error **err)
{
    json_auto_t *items = NULL;
    AUTO_FREE char *name = strndup(snapshot, strcspn(snapshot, "@"));
    if (!name)
        return error_no_memory(err);
    char *rest = (char *)snapshot + strlen(name);
    if (*rest && (!(version = strtoull(rest + 1, &rest, 10)) || *rest))
        return error_set(err, HUTCH_ERR_INVALID, "'%.80s' is not NAME@VERSION", snapshot);

    TRY(resources_list(call, RESOURCE_SNAPSHOT, NULL, &items, err));
    json_t *best = NULL, *item;
    size_t index;
    json_array_foreach (items, index, item)
        if (is_called(item, name) && (!version || json_member_count(item, "version") == version) &&
            (json_object_get(item, "details") || !json_object_get(best, "details")))
            best = item;
    *out = json_incref(best);
    return best ? HUTCH_OK : error_set(err, HUTCH_ERR_NOT_FOUND, "snapshot not found");
}

hutch_status resources_remove_orphans(const char *owner, const char *machine, hutch_error **err)
{
    json_auto_t *items = NULL;
    TRY(list_items(RESOURCE_CHECKPOINT, owner, machine, &items, err));
    size_t index;
    json_t *item;
    json_array_foreach (items, index, item)
        if (server_machine_is_gone(json_member_text(item, "vm")))
            TRY(resource_remove(RESOURCE_CHECKPOINT, item, err));
    return HUTCH_OK;
}
