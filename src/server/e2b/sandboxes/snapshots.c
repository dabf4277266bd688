#include "server/e2b/sandboxes/snapshots.h"

#include "base/io.h"
#include "server/e2b/sandboxes/handlers.h"
#include "server/e2b/sandboxes/record.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "server/e2b/templates/template_store.h"
#include "server/resources.h"

enum {
    MAX_TAG = 63 - E2B_ID_SIZE,
    MAX_RACES = 20,
};

/* What is no name, or is another owner's, matches nothing. */
static struct template_name read_name(const struct e2b_call *call, const char *text)
{
    struct template_name name;
    return template_read_name(call->api.key.owner, text, &name, NULL) == HUTCH_OK
               ? name
               : (struct template_name){0};
}

static bool has_note(const json_t *item, const char *key, const char *value)
{
    const char *note = json_string_value(JSON_AT(item, "notes", key));
    return note && strcmp(note, value) == 0;
}

static bool matches(const struct template_name *name, const json_t *item)
{
    return (!*name->tag || has_note(item, "tag", name->tag)) &&
           (has_note(item, "alias", name->name) || has_note(item, "template", name->name));
}

/* An object with the latest version of each that is ready, by the core's name for it. */
static hutch_status list_current(struct e2b_call *call, json_t **out, hutch_error **err)
{
    json_auto_t *items = NULL;
    size_t index;
    json_t *item;
    TRY(resources_list(&call->api, RESOURCE_SNAPSHOT, NULL, &items, err));
    *out = json_object();
    json_array_foreach (items, index, item)
        if (JSON_AT(item, "notes", "template") && json_object_get(item, "details") &&
            json_object_set(*out, json_member_text(item, "name"), item) < 0)
            return error_no_memory(err);
    return HUTCH_OK;
}

static hutch_status not_found(const char *name, hutch_error **err)
{
    return error_set(err, HUTCH_ERR_NOT_FOUND, "template '%.80s' not found", name);
}

static hutch_status find(struct e2b_call *call, const char *name, bool takes_any_tag, json_t **out,
                         hutch_error **err)
{
    json_auto_t *items = NULL;
    struct template_name parts = read_name(call, name);
    const char *key;
    json_t *item;
    if (!*parts.tag && !takes_any_tag)
        memcpy(parts.tag, DEFAULT_TAG, sizeof(DEFAULT_TAG));
    TRY(list_current(call, &items, err));
    json_object_foreach (items, key, item) {
        if (matches(&parts, item)) {
            *out = json_incref(item);
            return HUTCH_OK;
        }
    }
    return not_found(name, err);
}

bool e2b_snapshot_exists(struct e2b_call *call, const char *name)
{
    json_auto_t *item = NULL;
    return find(call, name, true, &item, NULL) == HUTCH_OK;
}

hutch_status e2b_snapshot_describe(struct e2b_call *call, const char *name, hutch_error **err)
{
    json_auto_t *item = NULL;
    TRY(find(call, name, true, &item, err));
    return e2b_reply(
        call, 200,
        json_pack("{sO sb}", "templateID", JSON_AT(item, "notes", "template"), "public", false),
        err);
}

hutch_status e2b_snapshot_plan(struct e2b_call *call, const char *name, struct e2b_plan *plan,
                               hutch_error **err)
{
    json_auto_t *item = NULL;
    TRY(find(call, name, false, &item, err));
    json_auto_t *source = e2b_record_read(NULL, json_object_get(item, "labels"));
    plan->machine.snapshot = arena_printf(&call->api.arena, "%s", json_member_text(item, "name"));
    json_t *more =
        json_pack("{sO sO* sO*}", "template", JSON_AT(item, "notes", "template"), "alias",
                  JSON_AT(item, "notes", "alias"), "ready", json_object_get(source, "ready"));
    if (json_object_update_new(plan->record, more) < 0)
        return error_no_memory(err);
    return arena_check(&call->api.arena, err);
}

/* It takes those that were never finished too. */
hutch_status e2b_snapshot_delete(struct e2b_call *call, const char *name, hutch_error **err)
{
    json_auto_t *items = NULL;
    struct template_name parts = read_name(call, name);
    size_t index, count = 0;
    json_t *item;
    TRY(resources_list(&call->api, RESOURCE_SNAPSHOT, NULL, &items, err));
    json_array_foreach (items, index, item) {
        if (matches(&parts, item)) {
            TRY(resource_remove(RESOURCE_SNAPSHOT, item, err));
            count++;
        }
    }
    return count ? HUTCH_OK : not_found(name, err);
}

static json_t *snapshot_json(const struct e2b_call *call, const json_t *item)
{
    const char *alias = JSON_TEXT_AT(item, "notes", "alias");
    const char *tag = JSON_TEXT_AT(item, "notes", "tag");
    json_auto_t *id = *alias ? json_sprintf("%s/%s:%s", call->api.key.owner, alias, tag)
                             : json_sprintf("%s:%s", JSON_TEXT_AT(item, "notes", "template"), tag);
    return json_pack("{sO s[O*]}", "snapshotID", id, "names", *alias ? id : NULL);
}

static hutch_status list_snapshots(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *items = NULL, *page = json_object();
    const char *sandbox = e2b_query(call, "sandboxID") ?: "", *key;
    const char *name = e2b_query(call, "name") ?: "";
    struct template_name parts = read_name(call, name);
    json_t *item;
    TRY(list_current(call, &items, err));
    json_object_foreach (items, key, item)
        if ((!*sandbox || has_note(item, "sandbox", sandbox)) &&
            (!*name || matches(&parts, item)) &&
            json_object_set_new(page, e2b_page_key(call, json_member_count(item, "createdAt"), key),
                                snapshot_json(call, item)) < 0)
            return error_no_memory(err);
    return e2b_reply_page(call, page, true, err);
}

static hutch_status make_notes(struct e2b_call *call, json_t **out, hutch_error **err)
{
    char id[E2B_ID_SIZE];
    const char *name = NULL;
    struct template_name parts = {0};
    TRY(e2b_get_text(call->body, "name", &name, err));
    if (name) {
        TRY(template_read_name(call->api.key.owner, name, &parts, err));
        if (strlen(parts.tag) > MAX_TAG)
            return error_set(err, HUTCH_ERR_INVALID,
                             "a snapshot's tag may have at most %d characters", MAX_TAG);
        if (e2b_template_exists(call, parts.name))
            return error_set(err, HUTCH_ERR_CONFLICT, "a template has the name '%s'", parts.name);
        e2b_digest(ARGS("snapshot", call->api.key.owner, parts.name), id);
    } else {
        TRY(io_random_hex(id, sizeof(id), err));
    }
    *out = json_pack("{ss ss* ss ss}", "template", id, "alias", name ? parts.name : NULL, "tag",
                     *parts.tag ? parts.tag : DEFAULT_TAG, "sandbox", call->sandbox.id);
    return *out ? HUTCH_OK : error_no_memory(err);
}

/* Of two calls that want the same version, one fails before it has done anything. */
static hutch_status add_version(struct e2b_call *call, const char *name, json_t *notes,
                                json_t **item, hutch_error **err)
{
    for (int races = 0;; races++) {
        hutch_status status = resource_add_snapshot(
            &call->api, hutch_sandbox_id(call->sandbox.handle), name, notes, item, err);
        if (status != HUTCH_ERR_EXISTS || races == MAX_RACES)
            return status;
        error_clear(err);
        json_decref(TAKE_PTR(*item));
    }
}

/* No client can name an older version. One that is still being made is its own call's to remove. */
static hutch_status remove_outdated(struct e2b_call *call, const char *name, hutch_error **err)
{
    json_auto_t *versions = NULL;
    bool has_newer = false;
    TRY(resources_list(&call->api, RESOURCE_SNAPSHOT, name, &versions, err));
    for (size_t i = json_array_size(versions); i-- > 0;) {
        const json_t *item = json_array_get(versions, i);
        if (has_newer && strcmp(resource_status(item), "pending") != 0)
            TRY(resource_remove(RESOURCE_SNAPSHOT, item, err));
        has_newer |= json_object_get(item, "details") != NULL;
    }
    return HUTCH_OK;
}

hutch_status e2b_check_can_snapshot(hutch_error **err)
{
    if (hutch_provider_capabilities(server.provider) & HUTCH_CAN_SNAPSHOT)
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_UNSUPPORTED, "the provider %s has no snapshots or forks",
                     hutch_provider_name(server.provider));
}

static hutch_status create_snapshot(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *notes = NULL, *item = NULL;
    TRY(e2b_check_members(call->body, ARGS("name", "memory"), err));
    TRY(e2b_get_flag(call->body, "memory", &(bool){false}, err));
    TRY(e2b_sandbox_open(call, call->parts[0], err));
    TRY(e2b_check_can_snapshot(err));
    if (!e2b_is_running(call->sandbox.info))
        return error_set(err, HUTCH_ERR_NOT_FOUND, "sandbox '%s' is paused", call->sandbox.id);
    TRY(make_notes(call, &notes, err));

    const char *name = arena_printf(&call->api.arena, "%s.%s", json_member_text(notes, "template"),
                                    json_member_text(notes, "tag"));
    TRY(arena_check(&call->api.arena, err));
    TRY(add_version(call, name, notes, &item, err));
    if (json_object_get(notes, "alias"))
        TRY(remove_outdated(call, name, err));
    return e2b_reply(call, 201, snapshot_json(call, item), err);
}

const struct e2b_route e2b_snapshot_routes[] = {
    {"snapshots.Create", "POST", "/sandboxes/*/snapshots", create_snapshot, ROUTE_JSON},
    {"snapshots.List", "GET", "/snapshots", list_snapshots},
    {"sandboxes.Fork", "POST", "/sandboxes/*/fork", e2b_fork, ROUTE_JSON},
    {0},
};
