/* A built-in template is the operator's image with a few layers on top, which the builder makes when
 * it is first wanted. So a create costs no more than one from any image. */
#include <stdio.h>

#include "base/clock.h"
#include "base/env.h"
#include "server/e2b/recipe.h"
#include "server/e2b/templates.h"

enum {
    /* It is built again, mostly from the cache, in case the operator has changed its source. */
    FRESH_MS = 60 * 1000
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* held during a build */
static pthread_mutex_t times_lock = PTHREAD_MUTEX_INITIALIZER;
static json_t *times; /* maps each source to the clock_now() until which its image is fresh */

bool built_in_find(const struct template_name *name, const char **image)
{
    const char *mapped = env_get(server.templates, name->name);
    *image = mapped ?: server.image;
    return (mapped || strcmp(name->name, "base") == 0 ||
            strcmp(name->name, "code-interpreter-v1") == 0) &&
           (!*name->tag || strcmp(name->tag, DEFAULT_TAG) == 0);
}

static uint64_t fresh_until(const char *source)
{
    LOCKED(&times_lock);
    return json_member_count(times, source);
}

static void set_fresh_until(const char *source, uint64_t time)
{
    LOCKED(&times_lock);
    times = times ?: json_object();
    json_object_set_new(times, source, json_integer((json_int_t)time));
}

static hutch_status make(const char *source, const char *name, hutch_error **err)
{
    AUTO(recipe_done) struct recipe recipe = {"-", "user"};
    hutch_build_options options = HUTCH_BUILD_OPTIONS(.cancel = server.draining);
    TRY(recipe_begin(&recipe, source, true, err));
    return recipe_build(&recipe, name, "/", &options, err);
}

hutch_status built_in_prepare(const char *source, char out[IMAGE_NAME_SIZE], hutch_error **err)
{
    source = source ?: "host";
    snprintf(out, IMAGE_NAME_SIZE, SERVER_IMAGES "built-in/%s", source);
    if (clock_now() < fresh_until(source))
        return HUTCH_OK;

    LOCKED(&lock);
    uint64_t until = fresh_until(source);
    if (clock_now() < until)
        return HUTCH_OK;
    /* Meanwhile other creates take the image as it is, if there is one. */
    set_fresh_until(source, until ? HUTCH_FOREVER >> 1 : 0);
    hutch_status status = make(source, out, err);
    set_fresh_until(source, status == HUTCH_OK ? clock_deadline(FRESH_MS) : 0);
    if (status == HUTCH_OK)
        return HUTCH_OK;
    return error_wrap(err, HUTCH_ERR_UNAVAILABLE, "cannot make a template of the image '%s'", source);
}
