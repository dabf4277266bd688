#include <math.h>

#include "server/e2b/sandboxes/handlers.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "wire/query.h"
#include "wire/timestamp.h"
#include "wire/url.h"

static json_t *summary_json(const json_t *info, const json_t *record)
{
    return json_pack("{sO sO sO* ss ss ss sI sI}", "sandboxID", json_object_get(info, "name"),
                     "templateID", json_object_get(record, "template"), "alias",
                     json_object_get(record, "alias"), "clientID", "hutch", "envdVersion",
                     ENVD_VERSION, "domain", e2b_domain(), "cpuCount",
                     (json_int_t)ceil(json_number_value(json_object_get(info, "cpus"))), "memoryMB",
                     (json_int_t)(json_member_count(info, "memoryBytes") >> 20));
}

/* Clients send the access token only to run a cell, so the traffic token guards the interpreter's
 * other calls. That is why every sandbox has one. */
hutch_status e2b_handle_json(struct e2b_call *call, const json_t *info, const json_t *record,
                             json_t **out, hutch_error **err)
{
    const char *id = json_member_text(info, "name");
    char access[GRANT_SIZE], traffic[GRANT_SIZE];
    TRY(grant_make(&call->api.key, GRANT_ACCESS, id, access, err));
    TRY(grant_make(&call->api.key, GRANT_TRAFFIC, id, traffic, err));
    json_auto_t *handle = summary_json(info, record);
    if (json_object_update_new(handle, json_pack("{ss ss}", "envdAccessToken", access,
                                                 "trafficAccessToken", traffic)) < 0)
        return error_no_memory(err);
    *out = TAKE_PTR(handle);
    return HUTCH_OK;
}

static const char *state_of(const json_t *info)
{
    return e2b_is_running(info) ? "running" : "paused";
}

static json_t *listed_json(const json_t *info, const json_t *record)
{
    bool is_paused = !e2b_is_running(info);
    bool is_frozen = strcmp(json_member_text(info, "state"), "paused") == 0;
    uint64_t expires_at = is_paused ? json_member_count(info, "expiresAt") : 0;
    json_auto_t *listed = summary_json(info, record);
    json_t *more = json_pack(
        "{so so ss sI so so ss* sO* sO*}", "startedAt", timestamp_json(e2b_start_of(info, record)),
        "endAt", timestamp_json(e2b_end_of(info, record)), "state", state_of(info), "diskSizeMB",
        (json_int_t)(e2b_disk_size(info) >> 20), "pausedRetentionSeconds",
        json_number_or_null(json_member_count(record, "retention") / 1000), "expiresAt",
        expires_at ? timestamp_json(expires_at) : json_null(), "pauseMode",
        is_frozen   ? "full"
        : is_paused ? "filesystem"
                    : NULL,
        "metadata", json_object_get(record, "metadata"), "volumeMounts",
        json_object_get(record, "volumeMounts"));
    return json_object_update_new(listed, more) < 0 ? NULL : json_incref(listed);
}

hutch_status e2b_describe(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *detail = NULL, *network = json_object();
    TRY(e2b_sandbox_open(call, call->parts[0], err));
    const json_t *info = call->sandbox.info, *record = call->sandbox.record;
    TRY(e2b_handle_json(call, info, record, &detail, err));
    json_object_del(detail, "trafficAccessToken");
    json_object_update(network, json_object_get(record, "egress"));
    json_object_update(network, json_object_get(record, "ingress"));
    json_t *more = json_pack("{s{ss sb} sO* sO?}", "lifecycle", "onTimeout",
                             json_is_true(json_object_get(record, "autoPause")) ? "pause" : "kill",
                             "autoResume", json_is_true(json_object_get(record, "autoResume")),
                             "network", json_object_size(network) ? network : NULL,
                             "allowInternetAccess", json_object_get(record, "allowInternetAccess"));
    if (json_object_update_new(detail, more) < 0 ||
        json_object_update_new(detail, listed_json(info, record)) < 0)
        return error_no_memory(err);
    return e2b_reply(call, 200, TAKE_PTR(detail), err);
}

struct filter {
    json_t *metadata;
    bool running, paused;
    const char *template;
    int64_t started_after;
};

static void filter_done(struct filter *filter)
{
    json_decref(filter->metadata);
}

/* A query within the query, whose names and values are escaped once more. */
static hutch_status read_metadata(const char *text, json_t **out, hutch_error **err)
{
    json_auto_t *escaped = NULL;
    const char *key;
    json_t *value;
    TRY(query_parse(text, &escaped, err));
    *out = json_object();
    json_object_foreach (escaped, key, value) {
        AUTO(buffer_done) struct buffer name = {0}, plain = {0};
        if (!url_unescape(slice_of(key), &name) ||
            !url_unescape(slice_of(json_string_value(value)), &plain) ||
            json_object_set_new(*out, buffer_text(&name), json_string(buffer_text(&plain))) < 0)
            return error_set(err, HUTCH_ERR_INVALID, "the filter 'metadata' is malformed");
    }
    return HUTCH_OK;
}

static hutch_status read_filter(struct e2b_call *call, struct filter *filter, hutch_error **err)
{
    const char *after = e2b_query(call, "startedAfter");
    char *states = arena_printf(&call->api.arena, "%s", e2b_query(call, "state") ?: "");
    filter->running = filter->paused = !*states;
    for (const char *state; states && *states && (state = strsep(&states, ","));) {
        if (strcmp(state, "running") != 0 && strcmp(state, "paused") != 0)
            return error_set(err, HUTCH_ERR_INVALID, "a state must be 'running' or 'paused'");
        *(*state == 'r' ? &filter->running : &filter->paused) = true;
    }
    if (after && !timestamp_parse(after, &filter->started_after))
        return error_set(err, HUTCH_ERR_INVALID, "'startedAfter' must be a time, as in RFC 3339");
    filter->template = e2b_query(call, "template");
    return read_metadata(e2b_query(call, "metadata") ?: "", &filter->metadata, err);
}

static bool matches(const struct filter *filter, const json_t *info, const json_t *record)
{
    const char *key;
    json_t *value;
    json_object_foreach (filter->metadata, key, value)
        if (!json_equal(value, JSON_AT(record, "metadata", key)))
            return false;
    return !e2b_has_expired(record) && (e2b_is_running(info) ? filter->running : filter->paused) &&
           (int64_t)e2b_start_of(info, record) >= filter->started_after &&
           (!filter->template || strcmp(filter->template, json_member_text(record, "alias")) == 0 ||
            strcmp(filter->template, json_member_text(record, "template")) == 0);
}

hutch_status e2b_list(struct e2b_call *call, hutch_error **err)
{
    AUTO(filter_done) struct filter filter = {0};
    json_auto_t *sandboxes = NULL, *items = json_object();
    const char *order = e2b_query(call, "order") ?: "desc";
    if (strcmp(order, "asc") != 0 && strcmp(order, "desc") != 0)
        return error_set(err, HUTCH_ERR_INVALID, "'order' must be 'asc' or 'desc'");
    TRY(read_filter(call, &filter, err));
    TRY(e2b_sandboxes_list(call->api.key.owner, false, &sandboxes, err));

    size_t index;
    json_t *info;
    json_array_foreach (sandboxes, index, info) {
        const json_t *record = json_object_get(info, "record");
        const char *key =
            e2b_page_key(call, e2b_start_of(info, record), json_member_text(info, "name"));
        if (matches(&filter, info, record) &&
            json_object_set_new(items, key, listed_json(info, record)) < 0)
            return error_no_memory(err);
    }
    return e2b_reply_page(call, items, *order == 'd', err);
}

/* E2B's log is of its own agent. All that hutch knows is when the sandbox changed its state. */
hutch_status e2b_show_logs(struct e2b_call *call, hutch_error **err)
{
    uint64_t since = 0;
    TRY(e2b_query_count(call, "start", &since, err));
    TRY(e2b_sandbox_open(call, call->parts[0], err));
    const json_t *info = call->sandbox.info, *record = call->sandbox.record;
    const struct {
        uint64_t at;
        const char *message;
    } events[] = {
        {json_member_count(info, "createdAt"), "Sandbox created"},
        {json_member_count(record, "startedAt"), "Sandbox resumed"},
        {e2b_is_running(info) ? 0 : json_member_count(record, "pausesAt"), "Sandbox paused"},
    };

    json_auto_t *lines = json_array(), *entries = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(events); i++) {
        if (!events[i].at || events[i].at < since)
            continue;
        json_t *entry = json_pack("{so ss ss s{}}", "timestamp", timestamp_json(events[i].at),
                                  "level", "info", "message", events[i].message, "fields");
        AUTO_FREE char *line = json_dumps(entry, JSON_COMPACT);
        if (json_array_append_new(entries, entry) < 0 ||
            json_array_append_new(lines, json_pack("{so ss}", "timestamp",
                                                   timestamp_json(events[i].at), "line", line)) < 0)
            return error_no_memory(err);
    }
    return e2b_reply(call, 200, json_pack("{sO sO}", "logs", lines, "logEntries", entries), err);
}
