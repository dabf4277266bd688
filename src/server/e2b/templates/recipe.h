/* Writes the steps of an E2B build as a Dockerfile, and builds that.
 *
 * A client's text goes in only as a JSON string or between double quotes, or after a check of its
 * characters. So each line is one instruction, and the one that was meant. */
#pragma once

#include <hutch/build.h>

#include "base/json.h"
#include "base/strv.h"

/* In an image with a start or a ready command: a script that sets the variables of its build. */
#define RECIPE_VARIABLES "/etc/e2b-start-env"

/* Steps are numbered from 1. */
enum {
    STEP_BASE = 0,
    STEP_FINALIZE = -1,
};

struct recipe_line {
    int step;
    bool does_work; /* it stands for its step in a log */
};

/* Start one as {0}, but for the first three members. */
struct recipe {
    const char *scope;          /* recipes share cached steps only within one */
    const char *user, *workdir; /* as they are after the last step; no workdir means the home */

    struct buffer uploads, text; /* the stages that unpack uploads, and the one that follows */
    struct buffer upload_lines, lines; /* a recipe_line for each of their lines */
    int step;
    size_t forced_line; /* of `text`, from 1; or 0 */
};

/* `is_built_in` adds all that E2B's own templates have. */
hutch_status recipe_begin(struct recipe *recipe, const char *image, bool is_built_in,
                          hutch_error **err);
/* The steps that are added after this use no cache. */
void recipe_force(struct recipe *recipe);
/* `step` is the next of a request's, and must outlive the recipe. */
hutch_status recipe_add(struct recipe *recipe, const json_t *step, hutch_error **err);
/* `has_start` writes RECIPE_VARIABLES. */
void recipe_finalize(struct recipe *recipe, bool has_start);
/* What a line of the Dockerfile, counted from 1, belongs to. */
struct recipe_line recipe_line(const struct recipe *recipe, size_t line);
/* `uploads` is the folder of those. After a failure, `recipe->step` is the step that failed. */
hutch_status recipe_build(struct recipe *recipe, const char *name, const char *uploads,
                          const hutch_build_options *options, hutch_error **err);
void recipe_done(struct recipe *recipe);

/* Whether `text` can name an upload. */
bool recipe_is_hash(const char *text);
/* Adds the words that run `command` as E2B does, in a login shell. A `cwd` of "" is the home. */
void recipe_put_command(struct strv *argv, const char *command, const char *cwd);
