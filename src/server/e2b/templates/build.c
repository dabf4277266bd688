/* Carries out one build of a template. */
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>
#include <sys/param.h>

#include "base/text.h"
#include "server/e2b/sandboxes/plan.h"
#include "server/e2b/templates/recipe.h"
#include "server/e2b/templates/templates.h"

enum {
    /* A step has at least so many, within the quota. Older clients also ask for that many
     * whenever their caller names no number. */
    USUAL_CPUS = 2
};

struct run {
    struct build *build;
    struct recipe recipe;
    json_t *parent; /* the record of the build that it is based on */
    bool limits_cpus;
    char image[IMAGE_NAME_SIZE], parent_image[IMAGE_NAME_SIZE];
};

static void run_done(struct run *run)
{
    recipe_done(&run->recipe);
    json_decref(run->parent);
}

hutch_status build_box(const struct build *build, hutch_sandbox_options options,
                       hutch_sandbox **out, hutch_error **err)
{
    options.size = sizeof(options);
    options.flags |= HUTCH_SANDBOX_EPHEMERAL;
    options.cancel = build->cancel;
    options.disk_bytes = server.quota.own_bytes;
    options.memory_bytes = options.memory_bytes ?: template_memory_megabytes() << 20;
    return hutch_sandbox_create(server.provider, &options, out, err);
}

/* Where no number of CPUs can be enforced, a sandbox is still placed on one. */
static hutch_status settle_cpus(struct run *run, hutch_error **err)
{
    static atomic_bool is_known, can_limit;
    struct build *build = run->build;
    if (!is_known) {
        AUTO(hutch_sandbox_freep) hutch_sandbox *box = NULL;
        hutch_sandbox_options options = {.image = "host", .cpus = 1};
        TRY(error_pass(HUTCH_ERR_UNSUPPORTED, build_box(build, options, &box, err), err));
        can_limit = box;
        is_known = true;
    }
    uint64_t cpus = json_member_count(build->record, "cpuCount");
    if ((run->limits_cpus = can_limit))
        return HUTCH_OK;
    bool has_most = json_member_count(build->record, "maxCpuCount") > 1;
    if (cpus > USUAL_CPUS || has_most)
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "this server has no cgroup to limit CPUs with: leave out %s",
                         !has_most           ? "cpuCount"
                         : cpus > USUAL_CPUS ? "cpuCount and maxCpuCount"
                                             : "maxCpuCount");
    if (cpus > 1)
        build_log_say(&build->log, "warn",
                      "This server has no cgroup to limit CPUs with, so sandboxes get one CPU");
    json_object_del(build->record, "cpuCount");
    return HUTCH_OK;
}

static hutch_status begin_on_template(struct run *run, const char *text, hutch_error **err)
{
    const char *owner = run->build->owner, *source, *id;
    struct template_name name;
    json_auto_t *template = NULL;
    TRY(template_read_name(owner, text, &name, err));
    hutch_status status = template_find(owner, text, &template, err);
    if (status == HUTCH_ERR_NOT_FOUND && built_in_find(&name, &source)) {
        error_clear(err);
        return recipe_begin(&run->recipe, source ?: "host", true, err);
    }
    TRY(status);
    TRY(template_pick(template, name.tag, &id, err));

    template_image_name(json_member_text(template, "id"), id, run->parent_image);
    run->parent = json_incref(JSON_AT(template, "builds", id));
    run->recipe.user = json_member_text(run->parent, "user");
    run->recipe.workdir = json_string_value(json_object_get(run->parent, "workdir"));
    return recipe_begin(&run->recipe, run->parent_image, false, err);
}

static hutch_status begin(struct run *run, hutch_error **err)
{
    struct build *build = run->build;
    const char *template = json_member_text(build->request, "fromTemplate");
    build_log_say(&build->log, "info", "[base] FROM %s%s", *template ? "TEMPLATE " : "",
                  *template ? template : json_member_text(build->request, "fromImage"));
    if (json_is_true(json_object_get(build->request, "force")))
        recipe_force(&run->recipe);
    if (*template)
        return begin_on_template(run, template, err);

    char image[IMAGE_NAME_SIZE];
    bool is_built_in;
    TRY(base_image_find(build, image, &is_built_in, err));
    return recipe_begin(&run->recipe, image, is_built_in, err);
}

static json_t *step_at(const struct run *run, int number)
{
    return json_array_get(json_object_get(run->build->request, "steps"), (size_t)number - 1);
}

static void log_step(const hutch_build_step *instruction, void *payload)
{
    struct run *run = payload;
    struct build *build = run->build;
    struct recipe_line line = recipe_line(&run->recipe, instruction->line);
    const json_t *step = step_at(run, line.step), *args = json_object_get(step, "args");
    build_log_enter(&build->log, line.step);
    if (!line.does_work || !step)
        return;

    AUTO(buffer_done) struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(args); i++)
        if (json_string_length(json_array_get(args, i)))
            buffer_printf(&text, " %s", json_string_value(json_array_get(args, i)));
    build_log_say(&build->log, "info", "%s[builder %d/%zu] %s%s",
                  instruction->cached ? "CACHED " : "", line.step,
                  json_array_size(json_object_get(build->request, "steps")),
                  json_member_text(step, "type"), buffer_text(&text));
}

static bool log_output(hutch_stream stream, const char *data, size_t size, void *payload)
{
    return build_log_output(stream, data, size, &((struct run *)payload)->build->log);
}

static hutch_status add_steps(struct run *run, hutch_error **err)
{
    struct build *build = run->build;
    for (int number = 1; step_at(run, number); number++) {
        const json_t *step = step_at(run, number);
        const char *hash = json_member_text(step, "filesHash");
        char path[PATH_MAX];
        build_log_enter(&build->log, number);
        TRY(recipe_add(&run->recipe, step, err));
        snprintf(path, sizeof(path), "%s/" TEMPLATE_UPLOADS "/%s", build->folder.data, hash);
        if (strcasecmp(json_member_text(step, "type"), "COPY") == 0 && access(path, F_OK) < 0)
            return error_set(err, HUTCH_ERR_NOT_FOUND, "the files to copy were not uploaded");
    }
    recipe_finalize(&run->recipe, *json_member_text(build->request, "startCmd") ||
                                      *json_member_text(build->request, "readyCmd"));
    return HUTCH_OK;
}

/* In the words that E2B has for it. */
static hutch_status explain_step(struct run *run, hutch_status status, hutch_error **err)
{
    const json_t *step = step_at(run, run->recipe.step);
    const char *first = json_string_value(json_array_get(json_object_get(step, "args"), 0));
    const char *code = text_after(hutch_error_message(*err), "the command exited with code ");
    build_log_enter(&run->build->log, run->recipe.step);
    if (code) {
        long number = strtol(code, NULL, 10);
        error_clear(err);
        status = error_set(err, status, "exit status %ld", number);
    }
    if (status == HUTCH_ERR_NO_SPACE)
        error_wrap(err, status, "out of disk, of which a build may have %" PRIu64 " MiB",
                   template_disk_megabytes());
    if (!step)
        return error_wrap(err, status, "failed to prepare the image");
    if (strcasecmp(json_member_text(step, "type"), "RUN") == 0)
        return error_wrap(err, status, "failed to run command '%.1000s'", first);
    return error_wrap(err, status, "%s %.1000s", json_member_text(step, "type"), first);
}

static hutch_status make_image(struct run *run, hutch_error **err)
{
    struct build *build = run->build;
    char uploads[PATH_MAX];
    snprintf(uploads, sizeof(uploads), "%s/" TEMPLATE_UPLOADS, build->folder.data);
    uint64_t cpus = MAX(json_member_count(build->record, "cpuCount"), USUAL_CPUS);
    hutch_build_options options =
        HUTCH_BUILD_OPTIONS(.flags = HUTCH_BUILD_SUDO | HUTCH_BUILD_PRIVATE_ENV,
                            .on_step = log_step, .on_output = log_output, .payload = run,
                            .cancel = build->cancel, .disk_bytes = template_disk_megabytes() << 20,
                            .cpus = run->limits_cpus ? (double)MIN(cpus, server.quota.cpus) : 0,
                            .memory_bytes = MAX(json_member_count(build->record, "memoryMB") << 20,
                                                template_memory_megabytes() << 20));
    hutch_status status = recipe_build(&run->recipe, run->image, uploads, &options, err);
    return status == HUTCH_OK ? HUTCH_OK : explain_step(run, status, err);
}

/* Only the builder knows what the workdir came to. */
static hutch_status read_image(struct run *run, hutch_error **err)
{
    json_auto_t *images = NULL;
    TRY(images_list(&images, err));
    const json_t *image = NULL;
    for (size_t i = 0; i < json_array_size(images); i++)
        if (strcmp(json_member_text(json_array_get(images, i), "name"), run->image) == 0)
            image = json_array_get(images, i);
    if (server.quota.own_bytes && json_member_count(image, "bytes") > server.quota.own_bytes)
        return error_set(err, HUTCH_ERR_QUOTA, "a template here may have at most %" PRIu64 " MiB",
                         server.quota.own_bytes >> 20);

    const char *workdir = run->recipe.workdir ? json_member_text(image, "workingDir") : NULL;
    const char *command = json_member_text(run->build->request, "startCmd");
    const char *ready = json_member_text(run->build->request, "readyCmd");
    json_t *start = *command || *ready ? json_pack("{ss ss ss ss*}", "command", command, "ready",
                                                   ready, "user", run->recipe.user, "cwd", workdir)
                                       : json_incref(json_object_get(run->parent, "start"));
    json_t *more = !start && (*command || *ready)
                       ? NULL
                       : json_pack("{ss ss* so*}", "user", run->recipe.user, "workdir", workdir,
                                   "start", start);
    return json_object_update_new(run->build->record, more) < 0 ? error_no_memory(err) : HUTCH_OK;
}

/* What the start command writes here is not kept, since it runs again in each sandbox. */
static hutch_status try_image(struct run *run, hutch_error **err)
{
    struct build *build = run->build;
    AUTO(hutch_sandbox_freep) hutch_sandbox *box = NULL;
    AUTO(hutch_result_freep) hutch_result *home = NULL;
    hutch_sandbox_options options = {
        .flags = HUTCH_SANDBOX_SUDO,
        .image = run->image,
        .cpus = (double)json_member_count(build->record, "cpuCount"),
        .memory_bytes = json_member_count(build->record, "memoryMB") << 20,
    };
    TRY(error_pass(HUTCH_ERR_UNSUPPORTED, build_box(build, options, &box, err), err));
    options.flags = 0;
    if (!box)
        TRY(build_box(build, options, &box, err));

    hutch_run_options asking =
        HUTCH_RUN_OPTIONS(.max_output_bytes = PATH_MAX, .cancel = build->cancel);
    TRY(hutch_sandbox_run(box, "cd || cd /; printf %s \"$PWD\"", &asking, &home, err));
    const char *path = hutch_result_output(home, HUTCH_STREAM_STDOUT, NULL);
    if (json_object_set_new(build->record, "home", json_text(*path == '/' ? path : "/")) < 0)
        return error_no_memory(err);
    return startup_try(build, box, err);
}

static hutch_status attempt(struct run *run, hutch_error **err)
{
    struct build *build = run->build;
    template_image_name(build->template, build->id, run->image);
    build_log_enter(&build->log, STEP_BASE);
    TRY(settle_cpus(run, err));
    TRY(begin(run, err));
    TRY(add_steps(run, err));
    TRY(make_image(run, err));
    build_log_enter(&build->log, STEP_FINALIZE);
    build_log_say(&build->log, "info", "[finalize] Finalizing template build");
    TRY(read_image(run, err));
    return try_image(run, err);
}

hutch_status build_run(struct build *build, hutch_error **err)
{
    const char *parent = json_member_text(build->request, "fromTemplate");
    for (;; error_clear(err)) {
        AUTO(run_done) struct run run = {build, {build->owner, "user"}};
        hutch_status status = attempt(&run, err);
        if (status != HUTCH_ERR_NOT_FOUND || !run.parent ||
            !e2b_template_has_moved(build->owner, parent, run.parent_image))
            return status;
    }
}
