/* Each owner's templates. Only the local provider builds any. This is a stored format.
 *
 * A template is an item of the ledger, at local/template/OWNER/NAME:
 *
 *   id, name, createdAt, updatedAt, buildCount
 *   tags          maps each to {build, createdAt}, of a build that is ready
 *   builds        maps each id, oldest first, to:
 *
 *     status, createdAt, updatedAt, finishedAt, reason    the first and the last as clients see
 *     tags        those that it gets once it is ready
 *     cpuCount, memoryMB, maxCpuCount, maxMemoryMB        if they were asked for
 *     server      when the server that builds it was started
 *     pulled      the name of the image that was pulled for it
 *     user, workdir, home         `home` stands in for a workdir that was never set
 *     start       {command, ready, user, cwd}
 *     ports       the TCP ports that its start command had opened, if `ready` is a bare sleep
 *
 * Its images are SERVER_IMAGES template/ID/NAME, where a build's NAME is its id. Its folder is
 * $HUTCH_HOME/templates/OWNER/ID, with BUILD.log for each build, and uploads/HASH. The folder goes
 * last, so one that has no item marks a deletion that was cut short. */
#pragma once

#include "base/thread.h"
#include "server/e2b/e2b.h"

#define TEMPLATE_ITEMS "local/template/"
#define TEMPLATE_IMAGES SERVER_IMAGES "template/"
#define TEMPLATE_FOLDERS "templates"
#define TEMPLATE_UPLOADS "uploads"
#define TEMPLATE_LOG_SUFFIX ".log"
#define DEFAULT_TAG "default"

enum {
    WORD_SIZE = 128 + 1,
    BUILD_ID_SIZE = 36 + 1,
    IMAGE_NAME_SIZE = 255 + 1,
};

/* Held from loading a template to saving it. */
extern pthread_mutex_t templates_lock;

static inline bool templates_can_be_built(void)
{
    return server.provider == hutch_local();
}

struct template_name {
    char name[WORD_SIZE], tag[WORD_SIZE]; /* in lower case; the tag may be "" */
};

/* From [OWNER/]NAME[:TAG]. */
hutch_status template_read_name(const char *owner, const char *text, struct template_name *out,
                                hutch_error **err);
/* Adds a tag to an array, in lower case and only once. */
hutch_status template_add_tag(json_t *tags, const char *text, hutch_error **err);
bool template_has_tag(const json_t *tags, const char *tag);

/* These show a build that an earlier server left unfinished as failed. */

/* An object whose values are the owner's templates. */
hutch_status templates_list(const char *owner, json_t **out, hutch_error **err);
/* *out is NULL if there is none of that name. */
hutch_status template_get(const char *owner, const char *name, json_t **out, hutch_error **err);
/* By name or id, as a client writes either. A tag is ignored. Fails with HUTCH_ERR_NOT_FOUND. */
hutch_status template_find(const char *owner, const char *text, json_t **out, hutch_error **err);

/* The id of the ready build that `tag` names, or is. "" is the default tag. */
hutch_status template_pick(const json_t *template, const char *tag, const char **build,
                           hutch_error **err);
/* Points each of `tags` at a build, unless it was pointed elsewhere after `time`. */
hutch_status template_set_tags(json_t *template, const json_t *tags, const char *build,
                               uint64_t time, hutch_error **err);
/* The tags that point at a build. NULL when memory runs out. */
json_t *template_tags_of(const json_t *template, const char *build);
bool build_is(const json_t *build, const char *status);

/* Whether its owner may have it as it now is. Each tagged build counts, and each template. */
hutch_status template_check_quota(const char *owner, const json_t *template, hutch_error **err);
/* It forgets all but the latest few of the builds that have no tag. */
hutch_status template_save(const char *owner, json_t *template, hutch_error **err);
hutch_status template_forget(const char *owner, const json_t *template, hutch_error **err);

void template_image_name(const char *id, const char *name, char out[IMAGE_NAME_SIZE]);
/* The JSON of hutch_image_list. */
hutch_status images_list(json_t **out, hutch_error **err);

/* The folder of a template, or for "" that of all of its owner's. It may not exist. */
hutch_status template_folder(const char *owner, const char *id, struct buffer *out,
                             hutch_error **err);
/* Removes the images and logs that a template no longer needs, or all that it had if it has gone.
 * It needs no lock, and logs a failure. */
void template_sweep(const char *owner, const char *id);
/* The same for each template that has gone. */
void templates_sweep(void);
