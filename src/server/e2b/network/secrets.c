/* Each owner's secrets are in the ledger, at SECRETS_FOLDER OWNER/NAME. This is a stored format.
 *
 *   id, name, version, metadata, createdAt, updatedAt
 *   placeholder   what stands for it in a header rule
 *   value         the latest version's. It goes first, and the item only once no sandbox has it, so
 *                 a deletion that fails halfway can be repeated */
#include <ctype.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "base/thread.h"
#include "server/e2b/network/network.h"
#include "server/ledger.h"
#include "wire/timestamp.h"

#define SECRETS_FOLDER "e2b-secret/"
#define SECRETS_ID_PREFIX "sec_"

enum {
    MAX_COUNT = 100,
    MAX_VALUE = 16 << 10,
    MAX_ENTRIES = 32, /* of metadata, as are the next three */
    MAX_KEY = 128,
    MAX_TEXT = 1024,
    MAX_METADATA = 8192,
};

/* Held from reading the ledger to changing it, but not while sandboxes are told. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;

size_t e2b_secret_name_size(const char *text)
{
    size_t size = 0;
    while (isalnum((uint8_t)text[size]) || text[size] == '-' || text[size] == '_')
        size++;
    return size <= MAX_SECRET_NAME ? size : 0;
}

static hutch_status list_items(const char *owner, json_t **out, hutch_error **err)
{
    AUTO(buffer_done) struct buffer folder = {0};
    buffer_printf(&folder, SECRETS_FOLDER "%s/", owner);
    TRY(buffer_check(&folder, err));
    return ledger_list(folder.data, out, err);
}

hutch_status e2b_secrets_read(const char *owner, json_t **out, hutch_error **err)
{
    json_auto_t *items = NULL, *values = json_object();
    const char *path;
    json_t *item;
    TRY(list_items(owner, &items, err));
    json_object_foreach (items, path, item) {
        json_t *value = json_object_get(item, "value");
        if (value && json_object_set(values, json_member_text(item, "placeholder"), value) < 0)
            return error_no_memory(err);
    }
    *out = TAKE_PTR(values);
    return HUTCH_OK;
}

static const char *path_of(struct e2b_call *call, const json_t *item)
{
    return arena_printf(&call->api.arena, SECRETS_FOLDER "%s/%s", call->api.key.owner,
                        json_member_text(item, "name"));
}

/* The one whose id or name is in the call's path. */
static hutch_status find(struct e2b_call *call, bool needs_value, json_t **out, hutch_error **err)
{
    json_auto_t *items = NULL;
    const char *path, *wanted = call->parts[0];
    const char *key = text_starts_with(wanted, SECRETS_ID_PREFIX) ? "id" : "name";
    json_t *item;
    TRY(list_items(call->api.key.owner, &items, err));
    json_object_foreach (items, path, item) {
        if (strcasecmp(json_member_text(item, key), wanted) == 0 &&
            (!needs_value || json_object_get(item, "value"))) {
            *out = json_incref(item);
            return HUTCH_OK;
        }
    }
    return error_set(err, HUTCH_ERR_NOT_FOUND, "secret '%.128s' was not found", wanted);
}

static json_t *secret_json(const json_t *item, bool has_placeholder)
{
    const char *placeholder = json_member_text(item, "placeholder");
    return json_pack("{sO sO sO sO so so sb ss*}", "secretID", json_object_get(item, "id"), "name",
                     json_object_get(item, "name"), "currentVersion",
                     json_object_get(item, "version"), "metadata",
                     json_object_get(item, "metadata"), "createdAt",
                     timestamp_json(json_member_count(item, "createdAt")), "updatedAt",
                     timestamp_json(json_member_count(item, "updatedAt")), "randomizedPlaceholder",
                     text_starts_with(placeholder, SECRET_START RANDOM_SECRET), "placeholder",
                     has_placeholder ? placeholder : NULL);
}

static bool fits(json_t *metadata)
{
    const char *key;
    json_t *text;
    size_t total = 0;
    json_object_foreach (metadata, key, text) {
        if (strlen(key) > MAX_KEY || json_string_length(text) > MAX_TEXT)
            return false;
        total += strlen(key) + json_string_length(text);
    }
    return json_object_size(metadata) <= MAX_ENTRIES && total <= MAX_METADATA;
}

/* Makes `item` its next version, with the request's value and any metadata. */
static hutch_status revise(const json_t *body, json_t *item, uint64_t now, hutch_error **err)
{
    const char *value = "";
    json_t *metadata = NULL;
    TRY(e2b_get_text(body, "value", &value, err));
    TRY(e2b_get_map(body, "metadata", &metadata, err));
    if (!*value || strlen(value) > MAX_VALUE)
        return error_set(err, HUTCH_ERR_INVALID, "a secret's value must have 1 to %d bytes",
                         MAX_VALUE);
    if (!fits(metadata))
        return error_set(err, HUTCH_ERR_INVALID,
                         "a secret's metadata may have %d entries, keys of %d bytes, values of %d, "
                         "and %d in all",
                         MAX_ENTRIES, MAX_KEY, MAX_TEXT, MAX_METADATA);
    json_t *changes =
        json_pack("{ss sO* sI sI}", "value", value, "metadata", metadata, "version",
                  (json_int_t)json_member_count(item, "version") + 1, "updatedAt", (json_int_t)now);
    return json_object_update_new(item, changes) < 0 ? error_no_memory(err) : HUTCH_OK;
}

static hutch_status read_new(struct e2b_call *call, json_t **out, hutch_error **err)
{
    const char *given = "";
    bool is_random = false;
    char id[24 + 1], random[32 + 1];
    TRY(e2b_check_members(call->body, ARGS("name", "value", "metadata", "randomizedPlaceholder"),
                          err));
    TRY(e2b_get_text(call->body, "name", &given, err));
    TRY(e2b_get_flag(call->body, "randomizedPlaceholder", &is_random, err));
    char *name = arena_printf(&call->api.arena, "%s", given);
    for (char *c = name; *c; c++)
        *c = (char)tolower((uint8_t)*c);
    if (!*name || name[e2b_secret_name_size(name)] || text_starts_with(name, SECRETS_ID_PREFIX))
        return error_set(err, HUTCH_ERR_INVALID,
                         "a secret's name must be 1 to %d letters, digits, - and _, and not start "
                         "with " SECRETS_ID_PREFIX,
                         MAX_SECRET_NAME);

    uint64_t now = clock_wall();
    TRY(io_random_hex(id, sizeof(id), err));
    TRY(io_random_hex(random, sizeof(random), err));
    *out = json_pack("{ss+ ss s{} sI ss+++}", "id", SECRETS_ID_PREFIX, id, "name", name, "metadata",
                     "createdAt", (json_int_t)now, "placeholder", SECRET_START,
                     is_random ? RANDOM_SECRET : "", is_random ? random : name, "}");
    return revise(call->body, *out, now, err);
}

static hutch_status add(struct e2b_call *call, const json_t *item, hutch_error **err)
{
    json_auto_t *items = NULL;
    const char *path = path_of(call, item);
    TRY(arena_check(&call->api.arena, err));
    LOCKED(&changing);
    TRY(list_items(call->api.key.owner, &items, err));
    if (json_object_get(items, path))
        return error_set(err, HUTCH_ERR_EXISTS, "there is already a secret named '%s'",
                         json_member_text(item, "name"));
    if (json_object_size(items) >= MAX_COUNT)
        return error_set(err, HUTCH_ERR_QUOTA, "%s has the most secrets that it may, %d",
                         call->api.key.owner, MAX_COUNT);
    return ledger_add(path, item, err);
}

static hutch_status spread(struct e2b_call *call, const json_t *item, hutch_error **err)
{
    return e2b_network_spread(call->api.key.owner, json_member_text(item, "placeholder"), err);
}

/* A rule may name a secret before it exists. */
hutch_status e2b_secret_create(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *item = NULL;
    TRY(read_new(call, &item, err));
    TRY(add(call, item, err));
    TRY(spread(call, item, err));
    return e2b_reply(call, 201, secret_json(item, true), err);
}

hutch_status e2b_secret_list(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *items = NULL, *secrets = json_object();
    const char *path;
    json_t *item;
    TRY(list_items(call->api.key.owner, &items, err));
    json_object_foreach (items, path, item) {
        const char *key =
            e2b_page_key(call, json_member_count(item, "createdAt"), json_member_text(item, "id"));
        if (json_object_get(item, "value") &&
            json_object_set_new(secrets, key, secret_json(item, true)) < 0)
            return error_no_memory(err);
    }
    return e2b_reply_page(call, secrets, true, err);
}

hutch_status e2b_secret_show(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *item = NULL;
    bool has_placeholder = strcmp(e2b_query(call, "includePlaceholder") ?: "", "false") != 0;
    TRY(find(call, true, &item, err));
    return e2b_reply(call, 200, secret_json(item, has_placeholder), err);
}

static hutch_status store(struct e2b_call *call, const json_t *item, hutch_error **err)
{
    const char *path = path_of(call, item);
    TRY(arena_check(&call->api.arena, err));
    TRY(ledger_replace(path, item, err));
    ledger_scrub();
    return HUTCH_OK;
}

static hutch_status set_value(struct e2b_call *call, json_t **item, hutch_error **err)
{
    LOCKED(&changing);
    TRY(find(call, true, item, err));
    TRY(revise(call->body, *item, clock_wall(), err));
    return store(call, *item, err);
}

hutch_status e2b_secret_update(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *item = NULL;
    TRY(e2b_check_members(call->body, ARGS("value", "metadata"), err));
    TRY(set_value(call, &item, err));
    TRY(spread(call, item, err));
    return e2b_reply(call, 200, secret_json(item, false), err);
}

static hutch_status clear_value(struct e2b_call *call, json_t **item, hutch_error **err)
{
    LOCKED(&changing);
    TRY(find(call, false, item, err));
    json_object_del(*item, "value");
    return store(call, *item, err);
}

hutch_status e2b_secret_delete(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *item = NULL, *current = NULL;
    TRY(clear_value(call, &item, err));
    TRY(spread(call, item, err));

    /* Another call may have removed it meanwhile, and a new one have taken its name. */
    const char *path = path_of(call, item);
    TRY(arena_check(&call->api.arena, err));
    LOCKED(&changing);
    TRY(ledger_get(path, &current, err));
    return json_equal(current, item) ? ledger_remove(path, err) : HUTCH_OK;
}
