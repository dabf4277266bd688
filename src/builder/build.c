#include <sys/stat.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/env.h"
#include "base/home.h"
#include "base/io.h"
#include "base/options.h"
#include "builder/builder.h"
#include "protocol/image_config.h"
#include "provider/local/local.h"
#include "sandbox/describe.h"
#include "sandbox/image.h"
#include "sandbox/options.h"
#include "store/build_cache.h"
#include "store/images.h"

enum {
    MAX_RECORD = 1 << 20
};

static void builder_done(struct builder *builder)
{
    builder_clean_up(builder);
    store_close(&builder->store);
    free(builder->home);
    free(builder->context_path);
    stages_done(builder);
    strv_done(&builder->given_args);
    strv_done(&builder->global_args);
    buffer_done(&builder->secrets);
    buffer_done(&builder->ignore);
    dockerfile_done(&builder->dockerfile);
    arena_done(&builder->arena);
    close_fd(&builder->context);
}

static hutch_status check_provider(const hutch_provider *provider, hutch_error **err)
{
    if (provider != hutch_local())
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "use that provider's own tools",
                             "hutch builds no images for the provider '%s'", provider->name);
    return HUTCH_OK;
}

/* A mistake in these must not wait for the first RUN that the cache lacks. */
static hutch_status check_network(const hutch_build_options *build, hutch_error **err)
{
    AUTO(sandbox_options_done) struct sandbox_options options = {0};
    hutch_sandbox_options given =
        HUTCH_SANDBOX_OPTIONS(.network = build->network, .allow = build->allow,
                              .credentials = build->credentials);
    TRY(sandbox_options_copy(&options, &given, err));
    struct box box = {0};
    hutch_status status = box_describe(&box, "", &options.public, (struct message){0}, err);
    buffer_done(&box.record);
    return status;
}

static hutch_status read_args(struct builder *builder, hutch_error **err)
{
    for (const char *const *arg = builder->options.args; arg && *arg; arg++) {
        if (!**arg || **arg == '=')
            return error_explain(err, HUTCH_ERR_INVALID, "write it as NAME=VALUE",
                                 "a build's argument has no name");
        if (strchr(*arg, '='))
            env_put(&builder->given_args, *arg);
        else if (getenv(*arg))
            env_put(&builder->given_args,
                    arena_printf(&builder->arena, "%s=%s", *arg, getenv(*arg)));
    }
    return strv_check(&builder->given_args, err);
}

/* A Dockerfile's own list takes the place of the context's. */
static hutch_status read_ignore(struct builder *builder, const char *context, hutch_error **err)
{
    struct arena *arena = &builder->arena;
    for (const char *const *path = ARGS(arena_printf(arena, "%s.dockerignore", builder->file),
                                        arena_printf(arena, "%s/.containerignore", context),
                                        arena_printf(arena, "%s/.dockerignore", context));
         *path; path++) {
        if (access(*path, F_OK) < 0)
            continue;
        TRY(io_read_file(AT_FDCWD, *path, DOCKERFILE_MAX_SIZE, &builder->ignore, err));
        if (strlen(buffer_text(&builder->ignore)) != builder->ignore.size)
            return error_explain(err, HUTCH_ERR_INVALID, "save it as UTF-8", "%s is not text",
                                 *path);
        break;
    }
    return arena_check(arena, err);
}

static hutch_status read_files(struct builder *builder, const char *context, hutch_error **err)
{
    if ((builder->context = open(context, O_PATH | O_DIRECTORY | O_CLOEXEC)) < 0 ||
        !(builder->context_path = realpath(context, NULL)))
        return error_errno(err, errno, "open the folder %s", context);
    const char *name = faccessat(builder->context, "Dockerfile", F_OK, 0) < 0 &&
                               faccessat(builder->context, "Containerfile", F_OK, 0) == 0
                           ? "Containerfile"
                           : "Dockerfile";
    builder->file = builder->options.file
                        ?: strcmp(context, ".") == 0
                           ? name
                           : arena_printf(&builder->arena, "%s/%s", context, name);

    AUTO(buffer_done) struct buffer text = {0};
    TRY(read_ignore(builder, context, err));
    TRY(io_read_file(AT_FDCWD, builder->file, DOCKERFILE_MAX_SIZE, &text, err));
    hutch_status status =
        dockerfile_parse(&builder->dockerfile, buffer_text(&text), text.size, err);
    return status == HUTCH_OK ? HUTCH_OK : error_wrap(err, status, "%s", builder->file);
}

static hutch_status put_record(struct builder *builder, const struct stage *stage,
                               struct buffer *record, hutch_error **err)
{
    const char *user = json_member_text(stage->config, "User");
    const char *folder = json_member_text(stage->config, "WorkingDir");
    for (size_t i = stage->tree.layers.count; i-- > 0;)
        message_put_string(record, RECORD_IMAGE_LAYER, stage->tree.layers.items[i]);
    if (stage->tree.host)
        message_put_number(record, RECORD_IMAGE_ON_HOST, true);
    bool is_private = builder->options.flags & HUTCH_BUILD_PRIVATE_ENV;
    message_put_list(record, is_private ? RECORD_BUILD_VARIABLE : RECORD_IMAGE_VARIABLE,
                     strv_list(&stage->env));
    message_put_string(record, RECORD_USER, *user ? user : NULL);
    message_put_string(record, RECORD_WORKING_DIR, *folder ? folder : NULL);
    image_put_command(record, stage->config);
    image_put_config(record, stage->config);
    message_put_string(record, RECORD_IMAGE_DIGEST,
                       arena_printf(&builder->arena, "sha256:%s", key_of(message_of(record)).text));
    if (record->size > MAX_RECORD)
        return error_set(err, HUTCH_ERR_OUT_OF_RANGE, "the image's settings are over 1 MiB");
    TRY(arena_check(&builder->arena, err));
    return buffer_check(record, err);
}

static hutch_status store_image(struct builder *builder, const struct stage *stage,
                                const char *name, hutch_error **err)
{
    AUTO(buffer_done) struct buffer record = {0}, old = {0};
    TRY(put_record(builder, stage, &record, err));
    if (images_find(&builder->store.db, name, &old, NULL) == HUTCH_OK &&
        message_equal(message_of(&old), message_of(&record)))
        return HUTCH_OK;

    struct image image = {name, clock_wall(), 0, message_of(&record)};
    for (char **layer = stage->tree.layers.items; *layer; layer++) {
        uint64_t bytes;
        TRY(builder_layer_bytes(builder, *layer, &bytes, err));
        image.bytes += bytes;
    }
    return images_put(&builder->store.db, &image, err);
}

hutch_status builder_build(hutch_provider *provider, const char *name, const char *context,
                           const hutch_build_options *options, const char *hidden,
                           hutch_error **err)
{
    AUTO(builder_done)
    struct builder builder = {provider,
                              .context = -1,
                              .step.size = sizeof(hutch_build_step),
                              .store = STORE_INIT,
                              .draft = DRAFT_INIT,
                              .helper = KEEPER_CHILD_INIT};
    TRY(OPTIONS_COPY(&builder.options, options, err));
    TRY(options_check_flags(builder.options.flags,
                            HUTCH_BUILD_NO_CACHE | HUTCH_BUILD_NO_PULL | HUTCH_BUILD_SUDO |
                                HUTCH_BUILD_KEEP_LINKS | HUTCH_BUILD_PRIVATE_ENV,
                            err));
    TRY(check_provider(provider, err));
    TRY(image_check_name(name ?: "", err));
    TRY(check_network(&builder.options, err));
    TRY(read_args(&builder, err));
    TRY(secrets_read(&builder, err));
    TRY(read_files(&builder, context ?: ".", err));
    builder.checks_registries = hidden;
    buffer_printf(&builder.ignore, "%s", hidden ?: "");
    TRY(buffer_check(&builder.ignore, err));

    struct stage *target;
    TRY(home_path(&builder.home, err));
    TRY(collect_and_open(&builder.store, builder.home, err));
    TRY(stages_build(&builder, &target, err));
    TRY(cancel_check(builder.options.cancel, err));
    return store_image(&builder, target, name, err);
}

hutch_status hutch_image_build(hutch_provider *provider, const char *name, const char *context,
                               const hutch_build_options *options, hutch_error **err)
{
    return builder_build(provider, name, context, options, NULL, err);
}

hutch_status hutch_image_prune(hutch_provider *provider, hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    AUTO(store_close) struct store store = STORE_INIT;
    TRY(check_provider(provider, err));
    TRY(home_path(&home, err));
    TRY(store_open(&store, home, err));
    TRY(build_cache_trim(&store, true, err));
    return collect_layers(&store, true, &(size_t){0}, err);
}
