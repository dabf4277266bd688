/* Describes templates, their builds and their tags. Creates are not counted, which would cost each
 * a write to the disk. */
#include <strings.h>
#include <sys/param.h>

#include "base/text.h"
#include "server/e2b/templates/templates.h"
#include "wire/timestamp.h"

#define NO_BUILD "00000000-0000-0000-0000-000000000000"

uint64_t template_memory_megabytes(void)
{
    return MIN(4096, server.quota.memory_bytes >> 20);
}

uint64_t template_disk_megabytes(void)
{
    return server.quota.own_bytes >> 20 ?: 100 << 10;
}

json_t *template_names(const char *owner, const json_t *template)
{
    return json_pack("[s++]", owner, "/", json_member_text(template, "name"));
}

static json_t *time_of(const json_t *object, const char *key)
{
    return timestamp_json(json_member_count(object, key));
}

/* Takes both references. */
static json_t *merged(json_t *one, json_t *other)
{
    if (json_object_update_new(one, other) == 0)
        return one;
    json_decref(one);
    return NULL;
}

static json_t *size_json(const json_t *build)
{
    return json_pack(
        "{sI sI sI sO* sO* ss}", "cpuCount",
        (json_int_t)(json_member_count(build, "cpuCount") ?: 1), "memoryMB",
        (json_int_t)(json_member_count(build, "memoryMB") ?: template_memory_megabytes()),
        "diskSizeMB", (json_int_t)template_disk_megabytes(), "maxCpuCount",
        json_object_get(build, "maxCpuCount"), "maxMemoryMB", json_object_get(build, "maxMemoryMB"),
        "envdVersion", ENVD_VERSION);
}

static json_t *build_json(const char *id, const json_t *build)
{
    bool has_finished = json_member_count(build, "finishedAt");
    return merged(json_pack("{ss sO so so so*}", "buildID", id, "status",
                            json_object_get(build, "status"), "createdAt",
                            time_of(build, "createdAt"), "updatedAt",
                            time_of(build, has_finished ? "finishedAt" : "createdAt"), "finishedAt",
                            has_finished ? time_of(build, "finishedAt") : NULL),
                  size_json(build));
}

static const char *default_build(const json_t *template)
{
    return JSON_TEXT_AT(template, "tags", DEFAULT_TAG, "build");
}

/* That of the latest build that has the default tag or was to get it, or else of the latest. */
static const char *status_of(const json_t *template)
{
    const char *id, *latest = "waiting", *status = NULL;
    json_t *build;
    json_object_foreach (json_object_get(template, "builds"), id, build) {
        latest = json_member_text(build, "status");
        if (template_has_tag(json_object_get(build, "tags"), DEFAULT_TAG) ||
            strcmp(id, default_build(template)) == 0)
            status = latest;
    }
    return status ?: latest;
}

static json_t *template_json(const char *owner, const json_t *template)
{
    return json_pack("{sO so sb sb so so sn sn si sO ss}", "templateID",
                     json_object_get(template, "id"), "names", template_names(owner, template),
                     "public", false, "isDefault", false, "createdAt",
                     time_of(template, "createdAt"), "updatedAt", time_of(template, "updatedAt"),
                     "createdBy", "lastSpawnedAt", "spawnCount", 0, "buildCount",
                     json_object_get(template, "buildCount"), "buildStatus", status_of(template));
}

/* A list shows the default build, or else any that is tagged. */
static json_t *listed_json(const char *owner, const json_t *template)
{
    const json_t *any = json_object_iter_value(json_object_iter(json_object_get(template, "tags")));
    const char *id = *default_build(template) ? default_build(template)
                     : any                    ? json_member_text(any, "build")
                                              : NO_BUILD;
    json_t *own =
        json_pack("{ss s[O]}", "buildID", id, "aliases", json_object_get(template, "name"));
    return merged(merged(template_json(owner, template), own),
                  size_json(JSON_AT(template, "builds", id)));
}

hutch_status e2b_list_templates(struct e2b_call *call, hutch_error **err)
{
    const char *owner = call->api.key.owner, *path;
    bool is_paged = text_starts_with(call->caller->path, "/v2/");
    json_auto_t *all = NULL, *items = is_paged ? json_object() : json_array();
    json_t *template;
    TRY(templates_list(owner, &all, err));
    json_object_foreach (all, path, template) {
        json_t *item = listed_json(owner, template);
        const char *key = e2b_page_key(call, json_member_count(template, "createdAt"),
                                       json_member_text(template, "id"));
        if (is_paged ? json_object_set_new(items, key, item) : json_array_append_new(items, item))
            return error_no_memory(err);
    }
    return is_paged ? e2b_reply_page(call, items, true, err)
                    : e2b_reply(call, 200, TAKE_PTR(items), err);
}

hutch_status e2b_describe_template(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *template = NULL;
    TRY(template_find(call->api.key.owner, call->parts[0], &template, err));
    const char *id = default_build(template);
    json_t *reply = template_json(call->api.key.owner, template);
    if (*id)
        reply = merged(reply, json_pack("{so}", "defaultBuild",
                                        build_json(id, JSON_AT(template, "builds", id))));
    return e2b_reply(call, 200, reply, err);
}

/* Whether a list with commas, or NULL for one of everything, has `word`. */
static bool filter_has(const char *filter, const char *word)
{
    for (const char *at = filter; at && *at; at += *at == ',') {
        size_t length = strcspn(at, ",");
        if (length == strlen(word) && strncasecmp(at, word, length) == 0)
            return true;
        at += length;
    }
    return !filter || !*filter;
}

static bool filter_has_any(const char *filter, const json_t *words)
{
    for (size_t i = 0; i < json_array_size(words); i++)
        if (filter_has(filter, json_string_value(json_array_get(words, i))))
            return true;
    return !filter || !*filter;
}

hutch_status e2b_list_builds(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *template = NULL, *items = json_object();
    TRY(template_find(call->api.key.owner, call->parts[0], &template, err));
    const char *id;
    json_t *build;
    json_object_foreach (json_object_get(template, "builds"), id, build) {
        json_auto_t *tags = template_tags_of(template, id);
        if (filter_has(e2b_query(call, "statuses"), json_member_text(build, "status")) &&
            filter_has_any(e2b_query(call, "tags"), tags) &&
            json_object_set_new(items,
                                e2b_page_key(call, json_member_count(build, "createdAt"), id),
                                merged(build_json(id, build), json_pack("{sO}", "tags", tags))) < 0)
            return error_no_memory(err);
    }
    return e2b_reply_page(call, items, true, err);
}

hutch_status e2b_list_tags(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *template = NULL, *items = json_array();
    TRY(template_find(call->api.key.owner, call->parts[0], &template, err));
    const char *name;
    json_t *tag;
    json_object_foreach (json_object_get(template, "tags"), name, tag)
        if (json_array_append_new(items, json_pack("{ss sO so}", "tag", name, "buildID",
                                                   json_object_get(tag, "build"), "createdAt",
                                                   time_of(tag, "createdAt"))) < 0)
            return error_no_memory(err);
    return e2b_reply(call, 200, TAKE_PTR(items), err);
}
