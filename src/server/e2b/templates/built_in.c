/* A built-in template is the operator's image with a few layers on top, which the builder makes
 * when it is first wanted. So a create costs no more than one from any image. */
#include <stdio.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/env.h"
#include "server/e2b/templates/recipe.h"
#include "server/e2b/templates/templates.h"
#include "server/report.h"

enum {
    /* It is built again, mostly from the cache, in case the operator has changed its source. */
    FRESH_MS = 60 * 1000
};

/* The image that was made from one source. It lasts as long as the server. */
struct prepared {
    char source[IMAGE_NAME_SIZE];
    bool exists, is_being_made;
    uint64_t fresh_until;
    struct prepared *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_ended = PTHREAD_COND_INITIALIZER;
static struct prepared *all;

bool built_in_find(const struct template_name *name, const char **image)
{
    const char *mapped = env_get(server.templates, name->name);
    *image = mapped ?: server.image;
    return (mapped || strcmp(name->name, "base") == 0 ||
            strcmp(name->name, "code-interpreter-v1") == 0) &&
           (!*name->tag || strcmp(name->tag, DEFAULT_TAG) == 0);
}

static struct prepared *find_prepared(const char *source)
{
    LOCKED(&lock);
    struct prepared *each = all;
    while (each && strcmp(each->source, source) != 0)
        each = each->next;
    if (!each && (each = calloc(1, sizeof(*each)))) {
        snprintf(each->source, sizeof(each->source), "%s", source);
        LL_PREPEND(all, each);
    }
    return each;
}

/* Whether the caller is to make it. Others wait for that only if there is no image yet. */
static bool take_turn(struct prepared *prepared, bool *exists)
{
    LOCKED(&lock);
    while (prepared->is_being_made && !prepared->exists)
        pthread_cond_wait(&has_ended, &lock);
    *exists = prepared->exists;
    if (prepared->is_being_made || clock_now() < prepared->fresh_until)
        return false;
    return prepared->is_being_made = true;
}

static void end_turn(struct prepared *prepared, bool exists, bool is_settled)
{
    LOCKED(&lock);
    prepared->is_being_made = false;
    prepared->exists = exists;
    prepared->fresh_until = is_settled ? clock_deadline(FRESH_MS) : 0;
    pthread_cond_broadcast(&has_ended);
}

static hutch_status make(const char *source, const char *name, hutch_error **err)
{
    AUTO(recipe_done) struct recipe recipe = {"-", "user"};
    hutch_build_options options = HUTCH_BUILD_OPTIONS(.cancel = server.draining);
    TRY(recipe_begin(&recipe, source, true, err));
    return recipe_build(&recipe, name, "/", &options, err);
}

/* `host` has the user already, so it serves as it is on a host that can build nothing. */
hutch_status built_in_prepare(const char *source, char out[IMAGE_NAME_SIZE], hutch_error **err)
{
    source = source ?: "host";
    struct prepared *prepared = find_prepared(source);
    bool exists;
    if (!prepared)
        return error_no_memory(err);
    snprintf(out, IMAGE_NAME_SIZE, SERVER_IMAGES "built-in/%s", source);
    if (take_turn(prepared, &exists)) {
        hutch_status status = make(source, out, err);
        exists |= status == HUTCH_OK;
        bool can_go_on = exists || strcmp(source, "host") == 0;
        end_turn(prepared, exists, can_go_on);
        if (status != HUTCH_OK)
            error_wrap(err, HUTCH_ERR_UNAVAILABLE, "cannot make a template of the image '%s'",
                       source);
        if (!can_go_on)
            return HUTCH_ERR_UNAVAILABLE;
        if (status != HUTCH_OK)
            report_failure("build", err);
    }
    if (!exists)
        snprintf(out, IMAGE_NAME_SIZE, "%s", source);
    return HUTCH_OK;
}
