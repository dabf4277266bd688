/* Builds an image from a Dockerfile.
 *
 *   build.c      the public calls
 *   stages.c     FROM, and which stages are needed
 *   settings.c   the instructions that change only an image's settings
 *   copy.c       COPY, ADD and WORKDIR
 *   run.c        RUN, in a one-shot box
 *   mounts.c     its mounts
 *   secrets.c    the secrets that those may show
 *   steps.c      the cache, and asking hutch-image to make layers (protocol/build.h)
 *
 * The instructions are gone through twice. The first time is a rehearsal, which makes no layer. It
 * pulls the base images, and finds the stages that are needed and all that must be refused.
 *
 * A layer's name is random, and a step's key covers the name of the layer beneath it. So when a
 * step is run again, nothing that was built on its earlier result is used. */
#pragma once

#include <hutch/build.h>

#include "base/json.h"
#include "builder/dockerfile.h"
#include "protocol/build.h"
#include "provider/local/keepers.h"
#include "store/layers.h"

struct key {
    char text[65];
};

/* A root filesystem. Start one as {0}. */
struct tree {
    struct strv layers; /* bottom first */
    const char *host;   /* what names the `host` image, if that lies beneath them */
    /* Of its last step, which may have left no layer and yet have changed a cache mount. */
    struct key history;
};

struct stage {
    size_t first, end; /* its instructions, from its FROM */
    const char *name;  /* or NULL */
    enum {
        STAGE_WAITING,
        STAGE_BEGUN,
        STAGE_BUILT
    } state;
    struct tree tree;
    json_t *config;   /* as in an OCI configuration, but for Env */
    struct strv env;  /* NAME=VALUE */
    struct strv args; /* likewise */
    bool has_own_cmd;
};

struct builder {
    hutch_provider *provider;
    hutch_build_options options;
    const char *file; /* as errors name it */
    int context;
    bool checks_registries; /* against the network policy */
    char *context_path;     /* with no symlink in it */
    struct buffer ignore;
    struct dockerfile dockerfile;
    struct arena arena;

    struct strv given_args, global_args;
    struct buffer secrets; /* secrets.c */
    struct stage *stages;
    size_t stage_count;
    struct stage **order; /* those that are needed, each after those that it needs */
    size_t order_count;
    bool is_rehearsal;
    hutch_build_step step; /* the one at hand; its text is NULL once it has been announced */
    bool has_named_line;   /* the error does */

    char *home;
    struct store store;
    struct holds holds; /* on every layer that was used */
    struct draft draft;
    struct keeper_child helper;
    bool has_one_id;
    bool has_made_layers;
    uint64_t bytes; /* of its own layers */
};

/* An instruction at work. */
struct step {
    struct builder *builder;
    struct stage *stage;
    const struct instruction *instruction;
};
typedef hutch_status step_fn(const struct step *step, hutch_error **err);

/* build.c */

/* hutch_image_build. For a Dockerfile that the user has not chosen, `hidden` is lines to follow
 * those of .dockerignore, and registries are checked. Otherwise it is NULL. */
hutch_status builder_build(hutch_provider *provider, const char *name, const char *context,
                           const hutch_build_options *options, const char *hidden,
                           hutch_error **err);

/* stages.c */

hutch_status builder_pull(hutch_provider *provider, const char *reference,
                          const hutch_build_options *options, hutch_error **err);
/* Builds the target, and what it needs. */
hutch_status stages_build(struct builder *builder, struct stage **target, hutch_error **err);
void stages_done(struct builder *builder);
/* Puts the files of a stage, by name or number, or else of an image, as BUILD_TAG_FROM. */
hutch_status stages_put_source(const struct step *step, const char *name, struct buffer *request,
                               hutch_error **err);

/* settings.c */

step_fn step_arg, step_env, step_label, step_user, step_expose, step_volume, step_stop_signal,
    step_shell, step_cmd, step_entrypoint, step_healthcheck;

/* Each result lasts as long as the build. For NULL they give NULL. */
hutch_status step_expand(const struct step *step, const char *word, const char **out,
                         hutch_error **err);
hutch_status step_expand_heredoc(const struct step *step, const struct heredoc *heredoc,
                                 const char **out, hutch_error **err);
/* Adds the variables that the stage's commands see. */
void stage_variables(const struct stage *stage, struct strv *out);
/* Adds the stage's shell, and `script`. */
void stage_shell_command(const struct stage *stage, const char *script, struct strv *out);
/* Takes `value`, which is NULL if memory ran out. */
hutch_status stage_set(struct stage *stage, const char *key, json_t *value, hutch_error **err);
/* `path` from the working folder, with no "." or "..", and no final slash but the root's. */
const char *step_absolute(const struct step *step, const char *path);
/* Puts an octal mode as BUILD_TAG_MODE, unless it is NULL. */
hutch_status step_put_mode(struct buffer *request, const char *mode, hutch_error **err);

/* copy.c */

step_fn step_copy, step_workdir;
/* Makes an absolute path, unless it is there. `owner` is NULL for root. */
hutch_status step_make_folder(const struct step *step, const char *path, const char *owner,
                              hutch_error **err);

/* run.c */

step_fn step_run;
/* As in Docker, such a NAME=VALUE needs no ARG, and is then none of a step's inputs. */
bool arg_is_proxy(const char *arg);
/* Makes `out` a tree that has what `url` gave as `path`. */
hutch_status run_download(const struct step *step, const char *url, const char *path,
                          struct tree *out, hutch_error **err);

/* secrets.c */

hutch_status secrets_read(struct builder *builder, hutch_error **err);
/* Its data is NULL if there is none. A NUL follows it. */
struct message secrets_find(const struct builder *builder, const char *id);

/* steps.c */

struct key key_of(struct message inputs);

/* Tells the caller of the step at hand, unless that has been done. */
void builder_announce(struct builder *builder, bool cached);
/* The answer lasts until the next call. */
hutch_status builder_ask(struct builder *builder, enum build_frame type,
                         const struct buffer *request, struct message *answer, hutch_error **err);
/* Ends hutch-image, and removes what the build leaves. */
void builder_clean_up(struct builder *builder);

hutch_status builder_layer_bytes(struct builder *builder, const char *layer, uint64_t *out,
                                 hutch_error **err);
/* What is left of its `disk_bytes`, and at least 1; or 0 if it has no limit. */
uint64_t builder_room(const struct builder *builder);

void tree_put(struct buffer *out, unsigned tag, const struct tree *tree);
void tree_done(struct tree *tree);
hutch_status tree_begin_on_host(struct builder *builder, struct tree *tree, hutch_error **err);
/* Puts on top the layer that the cache has for `inputs`, and announces the step, if there is one.
 */
hutch_status tree_add_cached(struct builder *builder, struct tree *tree,
                             const struct buffer *inputs, bool *is_cached, hutch_error **err);
/* Puts on top the layer that `answer` names, and keeps it in the cache. */
hutch_status tree_add_made(struct builder *builder, struct tree *tree, const struct buffer *inputs,
                           struct message answer, hutch_error **err);
/* Merges its layers, if it has no room for another. */
hutch_status tree_make_room(struct builder *builder, struct tree *tree, hutch_error **err);
