/* A build is requested, gets its uploads, and is then started. It runs on a thread of its own, and
 * ends with the server. */
#include <stdio.h>
#include <utlist.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/io.h"
#include "server/e2b/sandboxes/plan.h"
#include "server/e2b/sandboxes/snapshots.h"
#include "server/e2b/templates/templates.h"
#include "server/report.h"

enum {
    MAX_RUNNING = 4, /* of one owner; the rest wait their turn */
    MAX_STARTED = 32,
    BUILD_MS = 60 * 60 * 1000,
    UPLOAD_KEPT_MS =
        60 * 60 * 1000, /* for a build that was requested earlier, and is still to run */
    LEAST_MEGABYTES = 128,
    MAX_COMMANDS = 16 << 10, /* since each sandbox has them in its record */
};

struct job {
    struct build build;
    struct job *prev, *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_changed = PTHREAD_COND_INITIALIZER;
static struct job *jobs; /* oldest first */

/* `step` is what the most must differ from the least by a multiple of. */
static hutch_status read_range(const json_t *body, const char *least_key, const char *most_key,
                               uint64_t floor, uint64_t step, json_t *record, hutch_error **err)
{
    uint64_t least = HUTCH_FOREVER, most = HUTCH_FOREVER;
    TRY(e2b_get_count(body, least_key, &least, err));
    TRY(e2b_get_count(body, most_key, &most, err));
    if (least < floor || most < floor)
        return error_set(err, HUTCH_ERR_INVALID, "'%s' must be at least %d",
                         least < floor ? least_key : most_key, (int)floor);
    least = least == HUTCH_FOREVER && most != HUTCH_FOREVER && floor > 1 ? most < 1024 ? most : 1024
                                                                         : least;
    if (least != HUTCH_FOREVER && most != HUTCH_FOREVER && (most < least || (most - least) % step))
        return error_set(err, HUTCH_ERR_INVALID, "'%s' must be '%s' plus a multiple of %d",
                         most_key, least_key, (int)step);
    if ((least != HUTCH_FOREVER &&
         json_object_set_new(record, least_key, json_number_or_null(least)) < 0) ||
        (most != HUTCH_FOREVER && json_object_set_new(record, most_key, json_number_or_null(most))))
        return error_no_memory(err);
    return HUTCH_OK;
}

static hutch_status read_size(const json_t *body, json_t *record, hutch_error **err)
{
    uint64_t free_megabytes = 0;
    TRY(read_range(body, "cpuCount", "maxCpuCount", 1, 1, record, err));
    TRY(read_range(body, "memoryMB", "maxMemoryMB", LEAST_MEGABYTES, 128, record, err));
    TRY(e2b_get_count(body, "minFreeDiskMb", &free_megabytes, err));
    if (free_megabytes > template_disk_megabytes())
        return error_set(err, HUTCH_ERR_INVALID, "a sandbox here has %d MiB of free disk",
                         (int)template_disk_megabytes());
    uint64_t cpus =
        json_member_count(record, "maxCpuCount") ?: json_member_count(record, "cpuCount");
    uint64_t megabytes =
        json_member_count(record, "maxMemoryMB") ?: json_member_count(record, "memoryMB");
    /* Clients would take HUTCH_ERR_QUOTA for a limit on their rate of calls. */
    if (server_check_size((double)cpus, megabytes << 20, err) != HUTCH_OK)
        return error_wrap(err, HUTCH_ERR_INVALID, "the template is too large");
    return HUTCH_OK;
}

static hutch_status read_name(struct e2b_call *call, struct template_name *name, json_t *tags,
                              hutch_error **err)
{
    AUTO(strv_done) struct strv given = {0};
    const char *text = "";
    TRY(e2b_get_text(call->body, "alias", &text, err));
    TRY(e2b_get_text(call->body, "name", &text, err));
    TRY(e2b_get_texts(call->body, "tags", &given, err));
    TRY(template_read_name(call->api.key.owner, text, name, err));
    if (*name->tag || given.count == 0)
        TRY(template_add_tag(tags, *name->tag ? name->tag : DEFAULT_TAG, err));
    for (size_t i = 0; i < given.count; i++)
        TRY(template_add_tag(tags, given.items[i], err));
    return HUTCH_OK;
}

static hutch_status make_id(char out[BUILD_ID_SIZE], hutch_error **err)
{
    TRY(io_random_hex(out, BUILD_ID_SIZE, err));
    out[8] = out[13] = out[18] = out[23] = '-';
    out[14] = '4';
    out[19] = '8';
    return HUTCH_OK;
}

static hutch_status add_build(const char *owner, const char *name, const char *build,
                              json_t *record, json_t **template, hutch_error **err)
{
    char id[E2B_ID_SIZE];
    json_t *now = json_object_get(record, "createdAt");
    LOCKED(&templates_lock);
    TRY(io_random_hex(id, sizeof(id), err));
    TRY(template_get(owner, name, template, err));
    if (!*template)
        *template = json_pack("{ss ss sO s{} s{}}", "id", id, "name", name, "createdAt", now,
                              "tags", "builds");
    if (json_object_set(json_object_get(*template, "builds"), build, record) < 0 ||
        json_object_set_new(*template, "buildCount",
                            json_number_or_null(json_member_count(*template, "buildCount") + 1)) <
            0)
        return error_no_memory(err);

    json_auto_t *once_built = json_deep_copy(*template);
    TRY(template_set_tags(once_built, json_object_get(record, "tags"), build, clock_wall(), err));
    TRY(template_check_quota(owner, once_built, err));

    AUTO(buffer_done) struct buffer path = {0};
    TRY(template_folder(owner, json_member_text(*template, "id"), &path, err));
    buffer_printf(&path, "/" TEMPLATE_UPLOADS);
    TRY(buffer_check(&path, err));
    TRY(io_make_dirs(AT_FDCWD, path.data, 0700, err));
    return template_save(owner, *template, err);
}

hutch_status e2b_request_build(struct e2b_call *call, hutch_error **err)
{
    if (!templates_can_be_built())
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "the provider %s builds no templates; the server's operator can name an "
                         "image as one",
                         hutch_provider_name(server.provider));
    const char *owner = call->api.key.owner;
    char id[BUILD_ID_SIZE];
    struct template_name name;
    json_auto_t *template = NULL, *tags = json_array();
    json_auto_t *record = json_pack("{ss sI sO}", "status", "waiting", "createdAt",
                                    (json_int_t)clock_wall(), "tags", tags);
    TRY(e2b_check_members(call->body,
                          ARGS("name", "alias", "tags", "teamID", "cpuCount", "maxCpuCount",
                               "memoryMB", "maxMemoryMB", "minFreeDiskMb"),
                          err));
    TRY(read_name(call, &name, tags, err));
    if (e2b_snapshot_exists(call, name.name))
        return error_set(err, HUTCH_ERR_CONFLICT, "a snapshot has the name '%s'", name.name);
    TRY(read_size(call->body, record, err));
    TRY(make_id(id, err));
    TRY(add_build(owner, name.name, id, record, &template, err));
    return e2b_reply(call, 202,
                     json_pack("{sO ss sb so sO s[s]}", "templateID",
                               json_object_get(template, "id"), "buildID", id, "public", false,
                               "names", template_names(owner, template), "tags", tags, "aliases",
                               name.name),
                     err);
}

static hutch_status find_build(const char *owner, const char *text, const char *id,
                               json_t **template, json_t **build, hutch_error **err)
{
    TRY(template_find(owner, text, template, err));
    *build = JSON_AT(*template, "builds", id);
    return *build ? HUTCH_OK : error_set(err, HUTCH_ERR_NOT_FOUND, "build '%.80s' not found", id);
}

/* Stores how it ended: well if `reason` is NULL. */
static hutch_status conclude(struct build *build, json_t *reason, hutch_error **err)
{
    json_auto_t *template = NULL;
    json_t *stored;
    LOCKED(&templates_lock);
    TRY(find_build(build->owner, build->template, build->id, &template, &stored, err));
    if (json_object_update_new(
            build->record, json_pack("{ss sI sO*}", "status", reason ? "error" : "ready",
                                     "finishedAt", (json_int_t)clock_wall(), "reason", reason)) ||
        json_object_set(json_object_get(template, "builds"), build->id, build->record) < 0)
        return error_no_memory(err);
    if (!reason) {
        TRY(template_set_tags(template, json_object_get(build->record, "tags"), build->id,
                              json_member_count(build->record, "createdAt"), err));
        TRY(template_check_quota(build->owner, template, err));
        build_log_say(&build->log, "info", "Build finished");
    }
    return template_save(build->owner, template, err);
}

static void fail(struct build *build, hutch_status status, uint64_t deadline, hutch_error **err)
{
    const char *message = hutch_error_message(*err);
    if (hutch_cancel_triggered(build->cancel))
        message = clock_now() >= deadline ? "the build took over an hour"
                                          : "the server stopped during the build";
    else if (status == HUTCH_ERR_INTERNAL || status == HUTCH_ERR_DATA_LOSS)
        message = SERVER_OWN_FAULT;
    build_log_say(&build->log, "error", "Build failed: %s", message);
    json_auto_t *reason =
        json_pack("{so ss}", "message", json_text(message), "step", build->log.step);
    report_failure("build", err);
    if (reason && error_pass(HUTCH_ERR_NOT_FOUND, conclude(build, reason, err), err) != HUTCH_OK)
        report_failure("build", err);
}

/* How many of its owner's jobs are before it, or for one that is not listed, how many there are. */
static size_t count_ahead(const struct job *job)
{
    size_t count = 0;
    for (const struct job *other = jobs; other && other != job; other = other->next)
        count += strcmp(other->build.owner, job->build.owner) == 0;
    return count;
}

static hutch_status await_turn(const struct job *job, hutch_error **err)
{
    LOCKED(&lock);
    while (count_ahead(job) >= MAX_RUNNING && !hutch_cancel_triggered(job->build.cancel))
        pthread_cond_wait(&has_changed, &lock);
    return cancel_check(job->build.cancel, err);
}

static void job_free(struct job *job)
{
    LOCKED(&lock);
    if (job->prev)
        DL_DELETE(jobs, job);
    json_decref(job->build.request);
    json_decref(job->build.record);
    buffer_done(&job->build.folder);
    build_log_close(&job->build.log);
    hutch_cancel_free(job->build.cancel);
    free(job);
    pthread_cond_broadcast(&has_changed);
}
DEFINE_AUTO(struct job *, job_free)

static void *run_job(void *payload)
{
    AUTO(job_freep) struct job *job = payload;
    struct build *build = &job->build;
    struct deadline deadline = {0};
    hutch_error *err = NULL;
    hutch_status status = await_turn(job, &err);
    uint64_t end = clock_deadline(BUILD_MS);
    deadline_set(&deadline, end, build->cancel);
    if (status == HUTCH_OK)
        status = build_run(build, &err);
    deadline_clear(&deadline);
    if (status == HUTCH_OK)
        status = conclude(build, NULL, &err);
    if (status != HUTCH_OK)
        fail(build, status, end, &err);
    uploads_trim(build->folder.data,
                 json_member_count(build->record, "createdAt") - UPLOAD_KEPT_MS);
    template_sweep(build->owner, build->template);
    return NULL;
}

static hutch_status enlist(struct job *job, hutch_error **err)
{
    LOCKED(&lock);
    if (count_ahead(job) >= MAX_STARTED)
        return error_set(err, HUTCH_ERR_QUOTA, "%s has the most builds under way that it may, %d",
                         job->build.owner, MAX_STARTED);
    DL_APPEND(jobs, job);
    return HUTCH_OK;
}

static hutch_status check_request(const json_t *body, hutch_error **err)
{
    const char *image = "", *template = "", *command;
    json_t *steps = NULL;
    bool force;
    TRY(e2b_check_members(body,
                          ARGS("fromImage", "fromTemplate", "fromImageRegistry", "force", "steps",
                               "startCmd", "readyCmd"),
                          err));
    TRY(e2b_get_text(body, "fromImage", &image, err));
    TRY(e2b_get_text(body, "fromTemplate", &template, err));
    TRY(e2b_get_text(body, "startCmd", &command, err));
    TRY(e2b_get_text(body, "readyCmd", &command, err));
    TRY(e2b_get_flag(body, "force", &force, err));
    TRY(e2b_get_array(body, "steps", &steps, err));
    if (!*image == !*template)
        return error_set(err, HUTCH_ERR_INVALID, "give one of 'fromImage' and 'fromTemplate'");
    if (strlen(json_member_text(body, "startCmd")) + strlen(json_member_text(body, "readyCmd")) >
        MAX_COMMANDS)
        return error_set(err, HUTCH_ERR_INVALID,
                         "the start and ready commands may have %d bytes in all", MAX_COMMANDS);
    return base_image_check_login(body, err);
}

/* The job gets copies of its JSON, since another thread will have them. */
static hutch_status claim_build(struct e2b_call *call, struct job *job, hutch_error **err)
{
    struct build *build = &job->build;
    json_auto_t *template = NULL;
    json_t *record;
    char pulled[E2B_ID_SIZE];
    LOCKED(&templates_lock);
    TRY(find_build(build->owner, call->parts[0], call->parts[1], &template, &record, err));
    if (!build_is(record, "waiting"))
        return error_set(err, HUTCH_ERR_INVALID, "the build has been started already");
    snprintf(build->template, sizeof(build->template), "%s", json_member_text(template, "id"));
    snprintf(build->id, sizeof(build->id), "%s", call->parts[1]);
    e2b_digest(ARGS(json_member_text(call->body, "fromImage")), pulled);
    if (json_object_update_new(record,
                               json_pack("{ss sI ss}", "status", "building", "server",
                                         (json_int_t)server.started_at, "pulled", pulled)) ||
        !(build->record = json_deep_copy(record)) || !(build->request = json_deep_copy(call->body)))
        return error_no_memory(err);
    TRY(hutch_cancel_new(&build->cancel, err));
    TRY(template_folder(build->owner, build->template, &build->folder, err));
    TRY(build_log_open(&build->log, build->folder.data, build->id, err));
    TRY(enlist(job, err));
    return template_save(build->owner, template, err);
}

hutch_status e2b_start_build(struct e2b_call *call, hutch_error **err)
{
    TRY(check_request(call->body, err));
    AUTO(job_freep) struct job *job = calloc(1, sizeof(*job));
    if (!job)
        return error_no_memory(err);
    job->build.log.fd = -1;
    snprintf(job->build.owner, sizeof(job->build.owner), "%s", call->api.key.owner);
    TRY(claim_build(call, job, err));

    struct thread thread = {0};
    hutch_status status = thread_start(&thread, run_job, job, err);
    if (status != HUTCH_OK) {
        fail(&job->build, status, HUTCH_FOREVER, err);
        return error_set(err, status, "the server cannot start the build");
    }
    job = NULL;
    pthread_detach(thread.id);
    TRY(e2b_reply_begin(call, 202, "text/plain", err));
    e2b_reply_end(call, NULL);
    return HUTCH_OK;
}

void e2b_builds_end(const char *template)
{
    LOCKED(&lock);
    for (;; pthread_cond_wait(&has_changed, &lock)) {
        bool has_any = false, is_news = false;
        for (struct job *job = jobs; job; job = job->next) {
            if (template && strcmp(job->build.template, template) != 0)
                continue;
            has_any = true;
            is_news |= !hutch_cancel_triggered(job->build.cancel);
            hutch_cancel_trigger(job->build.cancel);
        }
        if (!has_any)
            return;
        if (is_news)
            pthread_cond_broadcast(&has_changed);
    }
}

/* The status is read first, so that with a last one comes the whole log. */
hutch_status e2b_show_build(struct e2b_call *call, hutch_error **err)
{
    const char *owner = call->api.key.owner, *id = call->parts[1];
    json_auto_t *template = NULL, *entries = NULL;
    json_t *build;
    AUTO(buffer_done) struct buffer folder = {0};
    TRY(find_build(owner, call->parts[0], id, &template, &build, err));
    TRY(template_folder(owner, json_member_text(template, "id"), &folder, err));
    TRY(build_log_read(call, folder.data, id, &entries, err));
    return e2b_reply(call, 200,
                     json_pack("{sO ss sO s[] sO sO*}", "templateID",
                               json_object_get(template, "id"), "buildID", id, "status",
                               json_object_get(build, "status"), "logs", "logEntries", entries,
                               "reason", json_object_get(build, "reason")),
                     err);
}
