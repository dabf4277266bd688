/* What the files on templates share.
 *
 *   templates.c        the routes; what a sandbox starts from; tags, and deletion
 *   template_list.c    describes templates and their builds
 *   template_store.c   keeps them
 *   built_in.c         the templates that every owner has
 *   builds.c           takes requests for builds, and runs each on a thread
 *   build.c            carries one out: base_image.c finds or pulls its base, recipe.c makes its
 *                      image, and startup.c tries its start and ready commands
 *   build_log.c        its log
 *   uploads.c          the files that it copies */
#pragma once

#include "server/e2b/templates/template_store.h"

/* template_list.c */

hutch_status e2b_list_templates(struct e2b_call *call, hutch_error **err);
hutch_status e2b_describe_template(struct e2b_call *call, hutch_error **err);
hutch_status e2b_list_builds(struct e2b_call *call, hutch_error **err);
hutch_status e2b_list_tags(struct e2b_call *call, hutch_error **err);
/* The sizes of a sandbox that nobody gave any. */
uint64_t template_memory_megabytes(void);
uint64_t template_disk_megabytes(void);
/* An array of OWNER/NAME. */
json_t *template_names(const char *owner, const json_t *template);

/* built_in.c */

/* Whether there is one of that name. *image is what it is made from, or NULL for the provider's. */
bool built_in_find(const struct template_name *name, const char **image);
/* Gives the name of an image that is `source` with all that E2B's own templates have. */
hutch_status built_in_prepare(const char *source, char out[IMAGE_NAME_SIZE], hutch_error **err);

/* build_log.c */

struct build_log {
    int fd;
    char step[16]; /* as clients name the one at hand */
    uint64_t size;
    struct buffer lines[3]; /* unfinished, of each hutch_stream */
};

hutch_status build_log_open(struct build_log *log, const char *folder, const char *build,
                            hutch_error **err);
/* `step` is as in recipe.h. */
void build_log_enter(struct build_log *log, int step);
void build_log_say(struct build_log *log, const char *level, const char *format, ...) PRINTF(3);
/* A hutch_output_fn. */
bool build_log_output(hutch_stream stream, const char *data, size_t size, void *log);
void build_log_close(struct build_log *log);
/* An array of the entries that the call's query asks for. */
hutch_status build_log_read(const struct e2b_call *call, const char *folder, const char *build,
                            json_t **out, hutch_error **err);

/* builds.c */

struct build {
    char owner[64], template[E2B_ID_SIZE], id[BUILD_ID_SIZE];
    json_t *request; /* that started it */
    json_t *record;  /* see template_store.h */
    struct buffer folder;
    struct build_log log;
    hutch_cancel *cancel;
};

hutch_status e2b_request_build(struct e2b_call *call, hutch_error **err);
hutch_status e2b_start_build(struct e2b_call *call, hutch_error **err);
hutch_status e2b_show_build(struct e2b_call *call, hutch_error **err);
/* Cancels a template's builds, or for NULL all, and waits for them to end. */
void e2b_builds_end(const char *template);

/* build.c */

/* Makes its image, and adds to its record. After a failure, its log is at the step that failed. */
hutch_status build_run(struct build *build, hutch_error **err);
/* An ephemeral box for a build, with the server's defaults for what `options` leave out. */
hutch_status build_box(const struct build *build, hutch_sandbox_options options,
                       hutch_sandbox **out, hutch_error **err);

/* base_image.c */

/* Refuses a "fromImageRegistry" that cannot be used. */
hutch_status base_image_check_login(const json_t *request, hutch_error **err);
/* The stored image for a build's "fromImage". It is pulled if need be. */
hutch_status base_image_find(struct build *build, char out[IMAGE_NAME_SIZE], bool *is_built_in,
                             hutch_error **err);

/* startup.c */

/* From a build's record: the words that run its start command, and the "ready" of its sandboxes'
 * records. Each is JSON's null if there is none. */
json_t *startup_command(const json_t *build);
json_t *startup_ready(const json_t *build);
/* Runs both in a box of the build's image. */
hutch_status startup_try(struct build *build, hutch_sandbox *box, hutch_error **err);

/* uploads.c */

hutch_status e2b_link_upload(struct e2b_call *call, hutch_error **err);
hutch_status e2b_upload(struct e2b_call *call, hutch_error **err);
/* Removes the uploads in a template's folder that no client has asked about since `time`. */
void uploads_trim(const char *folder, uint64_t time);
