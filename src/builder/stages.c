#include <strings.h>

#include "base/cancel.h"
#include "base/env.h"
#include "base/notice.h"
#include "base/text.h"
#include "builder/builder.h"
#include "builder/registry.h"
#include "protocol/image_config.h"
#include "store/images.h"

#define PLATFORM "linux/" ARCHITECTURE
#define DEFAULT_PATH "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

enum {
    MAX_STAGES = 256
};

static hutch_status build_stage(struct builder *builder, struct stage *stage, hutch_error **err);

/* Among the first `count`. */
static struct stage *find_stage(const struct builder *builder, const char *name, size_t count)
{
    while (count-- > 0)
        if (builder->stages[count].name && strcasecmp(builder->stages[count].name, name) == 0)
            return &builder->stages[count];
    return NULL;
}

hutch_status builder_pull(hutch_provider *provider, const char *reference,
                          const hutch_build_options *options, hutch_error **err)
{
    hutch_image_options pull =
        HUTCH_IMAGE_OPTIONS(.on_progress = options->on_progress, .payload = options->payload,
                            .cancel = options->cancel);
    return hutch_image_pull(provider, NULL, reference, &pull, err);
}

/* Docker Hub's images are one image under each of their spellings. */
static hutch_status find_image(struct builder *builder, const char *name, struct buffer *record,
                               hutch_error **err)
{
    const char *path = text_after(name, "docker.io/") ?: name;
    path = text_after(path, "library/") ?: path;
    const char *full =
        arena_printf(&builder->arena, "docker.io/%s%s", strchr(path, '/') ? "" : "library/", path);
    for (const char *const *each = ARGS(name, path, full); *each && !record->size; each++)
        TRY(error_pass(HUTCH_ERR_NOT_FOUND, images_find(&builder->store.db, *each, record, err),
                       err));
    if (record->size)
        return HUTCH_OK;

    const hutch_build_options *options = &builder->options;
    if (options->flags & HUTCH_BUILD_NO_PULL)
        return images_find(&builder->store.db, name, record, err);
    if (builder->checks_registries)
        TRY(registry_check_allowed(name, options->network, options->allow, err));
    TRY(builder_pull(builder->provider, name, options, err));
    return images_find(&builder->store.db, name, record, err);
}

static hutch_status open_image(struct builder *builder, const char *name, struct tree *tree,
                               struct buffer *record, hutch_error **err)
{
    AUTO(strv_done) struct strv layers = {0};
    TRY(find_image(builder, name, record, err));
    TRY(holds_take(&builder->holds, &builder->store, message_of(record), err));
    message_list(message_of(record), RECORD_IMAGE_LAYER, &layers);
    for (size_t i = layers.count; i-- > 0;)
        strv_add(&tree->layers, layers.items[i]);
    TRY(strv_check(layers.failed ? &layers : &tree->layers, err));
    return message_has(message_of(record), RECORD_IMAGE_ON_HOST)
               ? tree_begin_on_host(builder, tree, err)
               : HUTCH_OK;
}

static hutch_status inherit_words(struct stage *stage, const char *key, struct message image,
                                  enum record_tag tag, hutch_error **err)
{
    AUTO(strv_done) struct strv words = {0};
    message_list(image, tag, &words);
    TRY(strv_check(&words, err));
    return stage_set(stage, key, json_texts(strv_list(&words)), err);
}

static hutch_status begin_on_image(struct builder *builder, struct stage *stage, const char *name,
                                   hutch_error **err)
{
    AUTO(buffer_done) struct buffer record = {0};
    if (strcmp(name, "host") == 0)
        TRY(tree_begin_on_host(builder, &stage->tree, err));
    else if (strcmp(name, "scratch") != 0)
        TRY(open_image(builder, name, &stage->tree, &record, err));

    struct message image = message_of(&record);
    stage->config = json_loads(message_string(image, RECORD_IMAGE_CONFIG) ?: "{}", 0, NULL);
    if (json_array_size(json_object_get(stage->config, "OnBuild")))
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "the ONBUILD of '%s' is unsupported", name);
    message_list(image, RECORD_IMAGE_VARIABLE, &stage->env);
    message_list(image, RECORD_BUILD_VARIABLE, &stage->env);
    if (!env_get(strv_list(&stage->env), "PATH"))
        strv_add(&stage->env, DEFAULT_PATH);
    TRY(stage_set(stage, "User", json_text(message_string(image, RECORD_USER)), err));
    TRY(stage_set(stage, "WorkingDir", json_text(message_string(image, RECORD_WORKING_DIR)), err));
    TRY(inherit_words(stage, "Entrypoint", image, RECORD_IMAGE_ENTRYPOINT, err));
    TRY(inherit_words(stage, "Cmd", image, RECORD_IMAGE_CMD, err));
    return strv_check(&stage->env, err);
}

static hutch_status begin_on_stage(struct builder *builder, struct stage *stage, struct stage *base,
                                   hutch_error **err)
{
    TRY(build_stage(builder, base, err));
    stage->tree = (struct tree){.host = base->tree.host, .history = base->tree.history};
    strv_extend(&stage->tree.layers, strv_list(&base->tree.layers));
    strv_extend(&stage->env, strv_list(&base->env));
    strv_extend(&stage->args, strv_list(&base->args));
    stage->config = json_deep_copy(base->config);
    bool failed = stage->tree.layers.failed || stage->env.failed || stage->args.failed;
    return failed || !stage->config ? error_no_memory(err) : HUTCH_OK;
}

static hutch_status step_from(const struct step *step, hutch_error **err)
{
    struct builder *builder = step->builder;
    struct step outside = {builder, NULL, step->instruction};
    const char *name, *platform;
    TRY(step_expand(&outside, *step->instruction->words, &name, err));
    TRY(step_expand(&outside, instruction_flag(step->instruction, "platform"), &platform, err));
    if (!*name)
        return error_set(err, HUTCH_ERR_INVALID, "the name of its base is empty");
    if (platform && *platform && strcmp(platform, "linux") != 0 &&
        !path_beneath(PLATFORM, platform))
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "this host builds for " PLATFORM,
                             "the platform '%s' is unsupported", platform);
    struct stage *base = find_stage(builder, name, (size_t)(step->stage - builder->stages));
    return base ? begin_on_stage(builder, step->stage, base, err)
                : begin_on_image(builder, step->stage, name, err);
}

hutch_status stages_put_source(const struct step *step, const char *name, struct buffer *request,
                               hutch_error **err)
{
    struct builder *builder = step->builder;
    struct stage *stage = find_stage(builder, name, builder->stage_count);
    if (!name[strspn(name, "0123456789")]) {
        size_t index = strtoul(name, NULL, 10);
        if (!*name || index >= builder->stage_count)
            return error_set(err, HUTCH_ERR_INVALID, "there is no stage '%s'", name);
        stage = &builder->stages[index];
    }
    AUTO(tree_done) struct tree image = {0};
    AUTO(buffer_done) struct buffer record = {0};
    if (stage)
        TRY(build_stage(builder, stage, err));
    else if (strcmp(name, "host") == 0)
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "copying from 'host' is unsupported");
    else if (strcmp(name, "scratch") != 0)
        TRY(open_image(builder, name, &image, &record, err));
    tree_put(request, BUILD_TAG_FROM, stage ? &stage->tree : &image);
    return HUTCH_OK;
}

/* An image's record has no place for an author. */
static hutch_status step_maintainer(const struct step *step, hutch_error **err)
{
    return HUTCH_OK;
}

static hutch_status name_line(struct builder *builder, const struct instruction *instruction,
                              hutch_status status, hutch_error **err)
{
    if (status == HUTCH_OK || builder->has_named_line)
        return status;
    builder->has_named_line = true;
    return error_wrap(err, status, "%s: line %u", builder->file, instruction->line);
}

static hutch_status perform(const struct step *step, hutch_error **err)
{
    static step_fn *const steps[] = {
        [KEYWORD_ADD] = step_copy,
        [KEYWORD_ARG] = step_arg,
        [KEYWORD_CMD] = step_cmd,
        [KEYWORD_COPY] = step_copy,
        [KEYWORD_ENTRYPOINT] = step_entrypoint,
        [KEYWORD_ENV] = step_env,
        [KEYWORD_EXPOSE] = step_expose,
        [KEYWORD_FROM] = step_from,
        [KEYWORD_HEALTHCHECK] = step_healthcheck,
        [KEYWORD_LABEL] = step_label,
        [KEYWORD_MAINTAINER] = step_maintainer,
        [KEYWORD_RUN] = step_run,
        [KEYWORD_SHELL] = step_shell,
        [KEYWORD_STOPSIGNAL] = step_stop_signal,
        [KEYWORD_USER] = step_user,
        [KEYWORD_VOLUME] = step_volume,
        [KEYWORD_WORKDIR] = step_workdir,
    };
    struct builder *builder = step->builder;
    TRY(cancel_check(builder->options.cancel, err));
    if (builder->is_rehearsal) {
        builder->step.count++;
    } else {
        builder->step.number++;
        builder->step.line = step->instruction->line;
        builder->step.text = step->instruction->text;
    }
    hutch_status status = steps[step->instruction->keyword](step, err);
    builder_announce(builder, false);
    return status == HUTCH_OK ? arena_check(&builder->arena, err) : status;
}

static hutch_status build_stage(struct builder *builder, struct stage *stage, hutch_error **err)
{
    if (stage->state == STAGE_BUILT)
        return HUTCH_OK;
    if (stage->state == STAGE_BEGUN)
        return error_set(err, HUTCH_ERR_INVALID, "a stage depends on itself");
    stage->state = STAGE_BEGUN;
    for (size_t i = stage->first; i < stage->end; i++) {
        struct step step = {builder, stage, builder->dockerfile.instructions[i]};
        TRY(name_line(builder, step.instruction, perform(&step, err), err));
    }
    stage->state = STAGE_BUILT;
    if (builder->is_rehearsal)
        arena_push(&builder->arena, &builder->order, &builder->order_count, stage);
    return arena_check(&builder->arena, err);
}

static hutch_status place_instruction(struct builder *builder, size_t index, hutch_error **err)
{
    const struct instruction *instruction = builder->dockerfile.instructions[index];
    if (instruction->keyword == KEYWORD_FROM) {
        const char **words = instruction->words;
        if (words[1] && (!words[2] || strcasecmp(words[1], "AS") != 0))
            return error_set(err, HUTCH_ERR_INVALID, "write it as FROM IMAGE [AS NAME]");
        if (builder->stage_count == MAX_STAGES)
            return error_set(err, HUTCH_ERR_OUT_OF_RANGE, "there are over %d stages", MAX_STAGES);
        builder->stages[builder->stage_count++] =
            (struct stage){index, .name = words[1] ? words[2] : NULL};
    }
    if (builder->stage_count) {
        builder->stages[builder->stage_count - 1].end = index + 1;
        return HUTCH_OK;
    }
    if (instruction->keyword != KEYWORD_ARG)
        return error_set(err, HUTCH_ERR_INVALID, "only ARG may come before the first FROM");
    return step_arg(&(struct step){builder, NULL, instruction}, err);
}

static bool declares(const struct dockerfile *dockerfile, const char *arg)
{
    size_t length = strcspn(arg, "=");
    for (size_t i = 0; i < dockerfile->count; i++)
        for (const char **word = dockerfile->instructions[i]->words;
             dockerfile->instructions[i]->keyword == KEYWORD_ARG && *word; word++)
            if (strcspn(*word, "=") == length && strncmp(*word, arg, length) == 0)
                return true;
    return false;
}

static void note_unused_args(const struct builder *builder)
{
    for (char **arg = builder->given_args.items; arg && *arg; arg++)
        if (!declares(&builder->dockerfile, *arg) && !arg_is_proxy(*arg))
            notice("%s has no ARG %.*s", builder->file, (int)strcspn(*arg, "="), *arg);
}

static hutch_status find_stages(struct builder *builder, hutch_error **err)
{
    strv_extend(&builder->global_args,
                ARGS("BUILDPLATFORM=" PLATFORM, "BUILDOS=linux", "BUILDARCH=" ARCHITECTURE,
                     "BUILDVARIANT=", "TARGETPLATFORM=" PLATFORM, "TARGETOS=linux",
                     "TARGETARCH=" ARCHITECTURE, "TARGETVARIANT="));
    TRY(strv_check(&builder->global_args, err));
    if (!(builder->stages = arena_alloc(&builder->arena, MAX_STAGES * sizeof(struct stage))))
        return error_no_memory(err);
    for (size_t i = 0; i < builder->dockerfile.count; i++)
        TRY(name_line(builder, builder->dockerfile.instructions[i],
                      place_instruction(builder, i, err), err));
    return builder->stage_count
               ? HUTCH_OK
               : error_set(err, HUTCH_ERR_INVALID, "%s has no FROM", builder->file);
}

/* Leaves each stage as find_stages made it. */
void stages_done(struct builder *builder)
{
    for (size_t i = 0; i < builder->stage_count; i++) {
        struct stage *stage = &builder->stages[i];
        tree_done(&stage->tree);
        json_decref(stage->config);
        strv_done(&stage->env);
        strv_done(&stage->args);
        *stage = (struct stage){stage->first, stage->end, stage->name};
    }
}

hutch_status stages_build(struct builder *builder, struct stage **target, hutch_error **err)
{
    const char *name = builder->options.target;
    TRY(find_stages(builder, err));
    *target = name ? find_stage(builder, name, builder->stage_count)
                   : &builder->stages[builder->stage_count - 1];
    if (!*target)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "%s has no stage '%s'", builder->file, name);

    note_unused_args(builder);
    builder->is_rehearsal = true;
    TRY(build_stage(builder, *target, err));
    stages_done(builder);
    builder->is_rehearsal = false;
    for (size_t i = 0; i < builder->order_count; i++)
        TRY(build_stage(builder, builder->order[i], err));

    /* An image has at least one layer. */
    struct instruction root = {KEYWORD_WORKDIR, .rest = "."};
    return (*target)->tree.layers.count
               ? HUTCH_OK
               : step_workdir(&(struct step){builder, *target, &root}, err);
}
