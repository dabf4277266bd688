#include "server/e2b/snapshots.h"

#include <ctype.h>

#include "base/io.h"
#include "server/e2b/handlers.h"
#include "server/e2b/record.h"
#include "server/e2b/sandbox.h"
#include "server/resources.h"

#define DEFAULT_TAG "default"
#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyz0123456789_-"

enum {
    MAX_NAME = 128,
    MAX_TAG = 63 - E2B_ID_SIZE,
    MAX_RACES = 20,
};

struct reference {
    const char *owner, *name, *tag; /* the first and the last may be NULL */
};

static struct reference read_reference(struct e2b_call *call, const char *text)
{
    char *rest = arena_printf(&call->api.arena, "%s", text);
    for (char *letter = rest; *letter; letter++)
        *letter = (char)tolower((unsigned char)*letter);
    const char *owner = strchr(rest, '/') ? strsep(&rest, "/") : NULL, *name = strsep(&rest, ":");
    return (struct reference){owner, name, rest};
}

static bool is_own(const struct e2b_call *call, struct reference reference)
{
    return !reference.owner || strcmp(reference.owner, call->api.key.owner) == 0;
}

static bool has_note(const json_t *item, const char *key, const char *value)
{
    const char *note = json_string_value(JSON_AT(item, "notes", key));
    return note && strcmp(note, value) == 0;
}

static bool matches(const struct e2b_call *call, struct reference reference, const json_t *item)
{
    return is_own(call, reference) && (!reference.tag || has_note(item, "tag", reference.tag)) &&
           (has_note(item, "alias", reference.name) || has_note(item, "template", reference.name));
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

static hutch_status find(struct e2b_call *call, const char *name, const char *default_tag,
                         json_t **out, hutch_error **err)
{
    json_auto_t *items = NULL;
    struct reference reference = read_reference(call, name);
    const char *key;
    json_t *item;
    reference.tag = reference.tag ?: default_tag;
    TRY(arena_check(&call->api.arena, err));
    TRY(list_current(call, &items, err));
    json_object_foreach (items, key, item) {
        if (matches(call, reference, item)) {
            *out = json_incref(item);
            return HUTCH_OK;
        }
    }
    return not_found(name, err);
}

bool e2b_snapshot_exists(struct e2b_call *call, const char *name)
{
    json_auto_t *item = NULL;
    return find(call, name, NULL, &item, NULL) == HUTCH_OK;
}

hutch_status e2b_snapshot_describe(struct e2b_call *call, const char *name, hutch_error **err)
{
    json_auto_t *item = NULL;
    TRY(find(call, name, NULL, &item, err));
    return e2b_reply(
        call, 200,
        json_pack("{sO sb}", "templateID", JSON_AT(item, "notes", "template"), "public", false),
        err);
}

hutch_status e2b_snapshot_plan(struct e2b_call *call, const char *name, struct e2b_plan *plan,
                               hutch_error **err)
{
    json_auto_t *item = NULL;
    TRY(find(call, name, DEFAULT_TAG, &item, err));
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
    struct reference reference = read_reference(call, name);
    size_t index, count = 0;
    json_t *item;
    TRY(arena_check(&call->api.arena, err));
    TRY(resources_list(&call->api, RESOURCE_SNAPSHOT, NULL, &items, err));
    json_array_foreach (items, index, item) {
        if (matches(call, reference, item)) {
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
    struct reference reference = read_reference(call, name);
    json_t *item;
    TRY(list_current(call, &items, err));
    json_object_foreach (items, key, item)
        if ((!*sandbox || has_note(item, "sandbox", sandbox)) &&
            (!*name || matches(call, reference, item)) &&
            json_object_set_new(page, e2b_page_key(call, json_member_count(item, "createdAt"), key),
                                snapshot_json(call, item)) < 0)
            return error_no_memory(err);
    return e2b_reply_page(call, page, true, err);
}

static bool is_word(const char *text, const char *letters, size_t most)
{
    return *text && strlen(text) <= most && !text[strspn(text, letters)];
}

static hutch_status check_reference(const struct e2b_call *call, struct reference reference,
                                    hutch_error **err)
{
    if (!is_own(call, reference))
        return error_set(err, HUTCH_ERR_INVALID, "only '%s/' may come before a snapshot's name",
                         call->api.key.owner);
    if (!is_word(reference.name, NAME_LETTERS, MAX_NAME))
        return error_set(err, HUTCH_ERR_INVALID,
                         "a snapshot's name must be 1 to %d letters, digits, '-' and '_'",
                         MAX_NAME);
    if (reference.tag && !is_word(reference.tag, NAME_LETTERS ".", MAX_TAG))
        return error_set(err, HUTCH_ERR_INVALID,
                         "a snapshot's tag must be 1 to %d letters, digits, '-', '_' and '.'",
                         MAX_TAG);
    return HUTCH_OK;
}

static hutch_status make_notes(struct e2b_call *call, json_t **out, hutch_error **err)
{
    char id[E2B_ID_SIZE];
    const char *name = NULL;
    struct reference reference = {0};
    TRY(e2b_get_text(call->body, "name", &name, err));
    if (name) {
        reference = read_reference(call, name);
        TRY(check_reference(call, reference, err));
        if (e2b_template_exists(call, reference.name))
            return error_set(err, HUTCH_ERR_CONFLICT, "a template has the name '%s'",
                             reference.name);
        e2b_digest(ARGS("snapshot", call->api.key.owner, reference.name), id);
    } else {
        TRY(io_random_hex(id, sizeof(id), err));
    }
    *out = json_pack("{ss ss* ss ss}", "template", id, "alias", reference.name, "tag",
                     reference.tag ?: DEFAULT_TAG, "sandbox", call->sandbox.id);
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
