/* What a sandbox starts from, and the calls that change a template without building it. An owner's
 * template hides a built-in one of the same name. A name that is neither may be a snapshot's. */
#include "server/e2b/templates/templates.h"

#include <stdio.h>

#include "base/clock.h"
#include "server/e2b/sandboxes/snapshots.h"

static hutch_status note_origin(struct e2b_plan *plan, const char *id, const char *name,
                                json_t *ready, hutch_error **err)
{
    json_t *more = json_pack("{ss ss sO*}", "template", id, "alias", name, "ready",
                             json_is_null(ready) ? NULL : ready);
    return json_object_update_new(plan->record, more) < 0 ? error_no_memory(err) : HUTCH_OK;
}

/* With no builder, the image is used as it is, with its own user. */
static hutch_status plan_built_in(struct e2b_call *call, const char *name, const char *source,
                                  struct e2b_plan *plan, hutch_error **err)
{
    plan->machine.own_image = source;
    if (templates_can_be_built()) {
        char image[IMAGE_NAME_SIZE];
        TRY(built_in_prepare(source, image, err));
        plan->machine.own_image = arena_printf(&call->api.arena, "%s", image);
        plan->machine.options.user = "user";
        plan->machine.options.cwd = "/home/user";
    }
    return note_origin(plan, name, name, NULL, err);
}

/* A create may ask for another size only up to the most that the template was built with. */
static hutch_status check_size(const json_t *body, const char *key, uint64_t own, uint64_t least,
                               uint64_t most, hutch_error **err)
{
    uint64_t asked = own;
    TRY(e2b_get_count(body, key, &asked, err));
    if (asked == own || (asked >= least && asked <= most))
        return HUTCH_OK;
    if (!most)
        return error_set(err, HUTCH_ERR_INVALID, "the template's '%s' is fixed at %d", key,
                         (int)own);
    return error_set(err, HUTCH_ERR_INVALID, "'%s' must be from %d to %d for this template", key,
                     (int)least, (int)most);
}

static hutch_status plan_size(const json_t *body, const json_t *build,
                              hutch_sandbox_options *options, hutch_error **err)
{
    uint64_t cpus = json_member_count(build, "cpuCount");
    uint64_t megabytes = json_member_count(build, "memoryMB");
    options->cpus = (double)cpus;
    options->memory_bytes = megabytes << 20;
    TRY(check_size(body, "cpuCount", cpus ?: 1, 1, json_member_count(build, "maxCpuCount"), err));
    return check_size(body, "memoryMB", megabytes ?: template_memory_megabytes(), megabytes,
                      json_member_count(build, "maxMemoryMB"), err);
}

static hutch_status plan_built(struct e2b_call *call, const json_t *template, const char *tag,
                               struct e2b_plan *plan, hutch_error **err)
{
    struct arena *arena = &call->api.arena;
    const char *id = json_member_text(template, "id"), *build_id;
    char image[IMAGE_NAME_SIZE];
    TRY(template_pick(template, tag, &build_id, err));
    const json_t *build = JSON_AT(template, "builds", build_id);
    const json_t *cwd = json_object_get(build, "workdir") ?: json_object_get(build, "home");
    template_image_name(id, build_id, image);
    plan->machine.own_image = arena_printf(arena, "%s", image);
    plan->machine.options.user = arena_printf(arena, "%s", json_member_text(build, "user"));
    plan->machine.options.cwd = arena_printf(arena, "%s", json_string_value(cwd) ?: "/");
    TRY(plan_size(call->body, build, &plan->machine.options, err));

    json_auto_t *command = startup_command(build), *ready = startup_ready(build);
    if (!command || !ready)
        return error_no_memory(err);
    if (json_is_array(command)) {
        AUTO_FREE char *text = NULL;
        TRY(json_finish(TAKE_PTR(command), &text, err));
        strv_addf(&plan->env, VM_COMMAND "=%s", text);
    }
    return note_origin(plan, id, json_member_text(template, "name"), ready, err);
}

/* Gives the owner's template, or else NULL and the source of a built-in one. */
static hutch_status find_any(const struct e2b_call *call, const char *text,
                             struct template_name *name, json_t **template, const char **source,
                             hutch_error **err)
{
    const char *owner = call->api.key.owner;
    bool is_name = template_read_name(owner, text, name, NULL) == HUTCH_OK;
    hutch_status status = template_find(owner, text, template, err);
    return is_name && built_in_find(name, source) ? error_pass(HUTCH_ERR_NOT_FOUND, status, err)
                                                  : status;
}

hutch_status e2b_template_plan(struct e2b_call *call, const char *name, struct e2b_plan *plan,
                               hutch_error **err)
{
    struct template_name parts;
    json_auto_t *template = NULL;
    const char *source = NULL;
    hutch_status status = find_any(call, name, &parts, &template, &source, err);
    TRY(error_pass(HUTCH_ERR_NOT_FOUND, status, err));
    if (status != HUTCH_OK)
        return e2b_snapshot_plan(call, name, plan, err);
    TRY(template ? plan_built(call, template, parts.tag, plan, err)
                 : plan_built_in(call, parts.name, source, plan, err));
    return arena_check(&call->api.arena, err);
}

bool e2b_template_has_moved(const char *owner, const char *name, const char *image)
{
    struct template_name parts;
    json_auto_t *template = NULL;
    const char *build;
    char now[IMAGE_NAME_SIZE];
    if (!image || template_read_name(owner, name, &parts, NULL) != HUTCH_OK ||
        template_find(owner, name, &template, NULL) != HUTCH_OK ||
        template_pick(template, parts.tag, &build, NULL) != HUTCH_OK)
        return false;
    template_image_name(json_member_text(template, "id"), build, now);
    return strcmp(now, image) != 0;
}

bool e2b_template_exists(const struct e2b_call *call, const char *name)
{
    json_auto_t *template = NULL;
    return find_any(call, name, &(struct template_name){0}, &template, &(const char *){0}, NULL) ==
           HUTCH_OK;
}

static hutch_status find_alias(struct e2b_call *call, hutch_error **err)
{
    struct template_name name;
    json_auto_t *template = NULL;
    const char *source, *build;
    hutch_status status = find_any(call, call->parts[0], &name, &template, &source, err);
    TRY(error_pass(HUTCH_ERR_NOT_FOUND, status, err));
    if (status != HUTCH_OK)
        return e2b_snapshot_describe(call, call->parts[0], err);
    if (template && *name.tag)
        TRY(template_pick(template, name.tag, &build, err));
    return e2b_reply(call, 200,
                     json_pack("{ss sb}", "templateID",
                               template ? json_member_text(template, "id") : name.name, "public",
                               !template),
                     err);
}

/* Reads the template that the member `key` names, and the "tags". */
static hutch_status read_tagging(const struct e2b_call *call, const char *key,
                                 struct template_name *name, json_t *tags, hutch_error **err)
{
    AUTO(strv_done) struct strv given = {0};
    const char *text = "";
    TRY(e2b_get_text(call->body, key, &text, err));
    TRY(e2b_get_texts(call->body, "tags", &given, err));
    if (given.count == 0)
        return error_set(err, HUTCH_ERR_INVALID, "at least one tag is required");
    for (size_t i = 0; i < given.count; i++)
        TRY(template_add_tag(tags, given.items[i], err));
    return template_read_name(call->api.key.owner, text, name, err);
}

/* Points the tags at the build that `name` names, or for a NULL `build` removes them. */
static hutch_status change_tags(const char *owner, const struct template_name *name,
                                const json_t *tags, char build[BUILD_ID_SIZE], json_t **template,
                                hutch_error **err)
{
    const char *picked;
    LOCKED(&templates_lock);
    TRY(template_find(owner, name->name, template, err));
    if (build) {
        TRY(template_pick(*template, name->tag, &picked, err));
        snprintf(build, BUILD_ID_SIZE, "%s", picked);
        TRY(template_set_tags(*template, tags, build, clock_wall(), err));
    }
    for (size_t i = 0; !build && i < json_array_size(tags); i++)
        json_object_del(json_object_get(*template, "tags"),
                        json_string_value(json_array_get(tags, i)));
    return template_save(owner, *template, err);
}

static hutch_status assign_tags(struct e2b_call *call, hutch_error **err)
{
    struct template_name name;
    char build[BUILD_ID_SIZE];
    json_auto_t *template = NULL, *tags = json_array();
    TRY(read_tagging(call, "target", &name, tags, err));
    TRY(change_tags(call->api.key.owner, &name, tags, build, &template, err));
    template_sweep(call->api.key.owner, json_member_text(template, "id"));
    return e2b_reply(call, 201, json_pack("{ss sO}", "buildID", build, "tags", tags), err);
}

static hutch_status remove_tags(struct e2b_call *call, hutch_error **err)
{
    struct template_name name;
    json_auto_t *template = NULL, *tags = json_array();
    TRY(read_tagging(call, "name", &name, tags, err));
    if (*name.tag)
        return error_set(err, HUTCH_ERR_INVALID, "give the tags in 'tags', and not in the name");
    if (template_has_tag(tags, DEFAULT_TAG))
        return error_set(err, HUTCH_ERR_INVALID, "the tag '" DEFAULT_TAG "' cannot be removed");
    TRY(change_tags(call->api.key.owner, &name, tags, NULL, &template, err));
    template_sweep(call->api.key.owner, json_member_text(template, "id"));
    return HUTCH_OK;
}

static hutch_status forget(const struct e2b_call *call, json_t **template, hutch_error **err)
{
    const char *tag = strchr(call->parts[0], ':');
    LOCKED(&templates_lock);
    TRY(template_find(call->api.key.owner, call->parts[0], template, err));
    if (tag && strcmp(tag + 1, DEFAULT_TAG) != 0)
        return error_set(err, HUTCH_ERR_INVALID, "a template is deleted whole: leave out the tag");
    return template_forget(call->api.key.owner, *template, err);
}

static hutch_status delete_template(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *template = NULL;
    hutch_status status = forget(call, &template, err);
    TRY(error_pass(HUTCH_ERR_NOT_FOUND, status, err));
    if (status != HUTCH_OK)
        return e2b_snapshot_delete(call, call->parts[0], err);
    e2b_builds_end(json_member_text(template, "id"));
    template_sweep(call->api.key.owner, json_member_text(template, "id"));
    return HUTCH_OK;
}

static hutch_status update_template(struct e2b_call *call, hutch_error **err)
{
    json_auto_t *template = NULL;
    bool is_public = false;
    TRY(e2b_check_members(call->body, ARGS("public"), err));
    TRY(e2b_get_flag(call->body, "public", &is_public, err));
    TRY(template_find(call->api.key.owner, call->parts[0], &template, err));
    if (is_public)
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "a template cannot be published; the server's operator can name an image "
                         "as one for every owner");
    return e2b_reply(
        call, 200, json_pack("{so}", "names", template_names(call->api.key.owner, template)), err);
}

const struct e2b_route e2b_template_routes[] = {
    {"templates.RequestBuild", "POST", "/v3/templates", e2b_request_build, ROUTE_JSON},
    {"templates.Exists", "GET", "/templates/aliases/*", find_alias},
    {"templates.LinkUpload", "GET", "/templates/*/files/*", e2b_link_upload},
    {"templates.Upload", "PUT", "/templates/*/files/*", e2b_upload, ROUTE_OWN_KEY},
    {"templates.StartBuild", "POST", "/v2/templates/*/builds/*", e2b_start_build, ROUTE_JSON},
    {"templates.BuildStatus", "GET", "/templates/*/builds/*/status", e2b_show_build},
    {"templates.ListBuilds", "GET", "/templates/*/builds", e2b_list_builds},
    {"templates.AssignTags", "POST", "/templates/tags", assign_tags, ROUTE_JSON},
    {"templates.RemoveTags", "DELETE", "/templates/tags", remove_tags, ROUTE_JSON},
    {"templates.ListTags", "GET", "/templates/*/tags", e2b_list_tags},
    {"templates.List", "GET", "/templates", e2b_list_templates},
    {"templates.List", "GET", "/v2/templates", e2b_list_templates},
    {"templates.Get", "GET", "/v2/templates/*", e2b_describe_template},
    {"templates.Update", "PATCH", "/v2/templates/*", update_template, ROUTE_JSON},
    {"templates.Delete", "DELETE", "/templates/*", delete_template},
    {0},
};
