#include "server/e2b/templates/template_store.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/clock.h"
#include "base/home.h"
#include "base/io.h"
#include "base/remove.h"
#include "base/text.h"
#include "server/ledger.h"
#include "server/report.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyz0123456789-_"
#define TAG_CHARACTERS NAME_CHARACTERS "."

enum {
    MAX_TAGS = 100,
    MAX_UNTAGGED = 32,
    PATH_SIZE = sizeof(TEMPLATE_ITEMS) + 64 + WORD_SIZE,
};

pthread_mutex_t templates_lock = PTHREAD_MUTEX_INITIALIZER;

static bool read_word(const char *text, size_t length, const char *characters, char out[WORD_SIZE])
{
    if (length == 0 || length >= WORD_SIZE)
        return false;
    for (size_t i = 0; i < length; i++)
        out[i] = (char)tolower((unsigned char)text[i]);
    out[length] = '\0';
    return strspn(out, characters) == length;
}

hutch_status template_read_name(const char *owner, const char *text, struct template_name *out,
                                hutch_error **err)
{
    size_t length = strlen(owner);
    const char *name =
        strncasecmp(text, owner, length) == 0 && text[length] == '/' ? text + length + 1 : text;
    const char *colon = strchrnul(name, ':');
    *out->tag = '\0';
    if (read_word(name, (size_t)(colon - name), NAME_CHARACTERS, out->name) &&
        (!*colon || read_word(colon + 1, strlen(colon + 1), TAG_CHARACTERS, out->tag)))
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_INVALID,
                     "invalid template name '%.80s': write [%s/]NAME[:TAG], with letters, digits, "
                     "hyphens and underscores",
                     text, owner);
}

bool template_has_tag(const json_t *tags, const char *tag)
{
    for (size_t i = 0; i < json_array_size(tags); i++)
        if (strcmp(json_string_value(json_array_get(tags, i)) ?: "", tag) == 0)
            return true;
    return false;
}

static bool is_build_id(const char *text)
{
    return strspn(text, "0123456789abcdef-") == BUILD_ID_SIZE - 1 && !text[BUILD_ID_SIZE - 1] &&
           text[8] == '-' && text[13] == '-' && text[18] == '-' && text[23] == '-';
}

static hutch_status too_many_tags(hutch_error **err)
{
    return error_set(err, HUTCH_ERR_INVALID, "a template may have at most %d tags", MAX_TAGS);
}

hutch_status template_add_tag(json_t *tags, const char *text, hutch_error **err)
{
    char tag[WORD_SIZE];
    if (!read_word(text, strlen(text), TAG_CHARACTERS, tag) || is_build_id(tag))
        return error_set(err, HUTCH_ERR_INVALID,
                         "invalid tag '%.80s': use letters, digits, dots, hyphens and underscores, "
                         "and no UUID",
                         text);
    if (!template_has_tag(tags, tag) && json_array_append_new(tags, json_string(tag)) < 0)
        return error_no_memory(err);
    return json_array_size(tags) > MAX_TAGS ? too_many_tags(err) : HUTCH_OK;
}

static const char *path_of(const char *owner, const char *name, char out[PATH_SIZE])
{
    snprintf(out, PATH_SIZE, TEMPLATE_ITEMS "%s/%s", owner, name);
    return out;
}

bool build_is(const json_t *build, const char *status)
{
    return strcmp(json_member_text(build, "status"), status) == 0;
}

static hutch_status fail_abandoned(json_t *template, hutch_error **err)
{
    const char *id;
    json_t *build;
    json_object_foreach (json_object_get(template, "builds"), id, build)
        if (build_is(build, "building") &&
            json_member_count(build, "server") != server.started_at &&
            json_object_update_new(build,
                                   json_pack("{ss s{ss}}", "status", "error", "reason", "message",
                                             "the server stopped during the build")))
            return error_no_memory(err);
    return HUTCH_OK;
}

hutch_status templates_list(const char *owner, json_t **out, hutch_error **err)
{
    char prefix[PATH_SIZE];
    if (!templates_can_be_built())
        return (*out = json_object()) ? HUTCH_OK : error_no_memory(err);
    TRY(ledger_list(path_of(owner, "", prefix), out, err));
    const char *path;
    json_t *template;
    json_object_foreach (*out, path, template)
        TRY(fail_abandoned(template, err));
    return HUTCH_OK;
}

hutch_status template_get(const char *owner, const char *name, json_t **out, hutch_error **err)
{
    char path[PATH_SIZE];
    *out = NULL;
    if (templates_can_be_built())
        TRY(ledger_get(path_of(owner, name, path), out, err));
    return fail_abandoned(*out, err);
}

static hutch_status get_by_id(const char *owner, const char *id, json_t **out, hutch_error **err)
{
    json_auto_t *all = NULL;
    TRY(templates_list(owner, &all, err));
    const char *path;
    json_t *template;
    json_object_foreach (all, path, template)
        if (strcmp(json_member_text(template, "id"), id) == 0)
            *out = json_incref(template);
    return HUTCH_OK;
}

hutch_status template_find(const char *owner, const char *text, json_t **out, hutch_error **err)
{
    struct template_name name;
    *out = NULL;
    if (template_read_name(owner, text, &name, NULL) == HUTCH_OK) {
        if (strlen(name.name) == E2B_ID_SIZE - 1)
            TRY(get_by_id(owner, name.name, out, err));
        if (!*out)
            TRY(template_get(owner, name.name, out, err));
    }
    return *out ? HUTCH_OK
                : error_set(err, HUTCH_ERR_NOT_FOUND, "template '%.80s' not found", text);
}

json_t *template_tags_of(const json_t *template, const char *build)
{
    json_auto_t *tags = json_array();
    const char *name;
    json_t *tag;
    json_object_foreach (json_object_get(template, "tags"), name, tag)
        if (strcmp(json_member_text(tag, "build"), build) == 0 &&
            json_array_append_new(tags, json_string(name)) < 0)
            return NULL;
    return TAKE_PTR(tags);
}

static bool is_tagged(const json_t *template, const char *build)
{
    const char *name;
    json_t *tag;
    json_object_foreach (json_object_get(template, "tags"), name, tag)
        if (strcmp(json_member_text(tag, "build"), build) == 0)
            return true;
    return false;
}

hutch_status template_pick(const json_t *template, const char *tag, const char **build,
                           hutch_error **err)
{
    tag = *tag ? tag : DEFAULT_TAG;
    *build = is_tagged(template, tag) ? tag : JSON_TEXT_AT(template, "tags", tag, "build");
    if (**build)
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_NOT_FOUND, "template '%s' with tag '%s' not found",
                     json_member_text(template, "name"), tag);
}

hutch_status template_set_tags(json_t *template, const json_t *tags, const char *build,
                               uint64_t time, hutch_error **err)
{
    json_t *all = json_object_get(template, "tags");
    for (size_t i = 0; i < json_array_size(tags); i++) {
        const char *tag = json_string_value(json_array_get(tags, i));
        if (json_member_count(json_object_get(all, tag), "createdAt") <= time &&
            json_object_set_new(
                all, tag, json_pack("{ss sI}", "build", build, "createdAt", (json_int_t)time)))
            return error_no_memory(err);
    }
    return json_object_size(all) > MAX_TAGS ? too_many_tags(err) : HUTCH_OK;
}

static uint64_t count_for_quota(const json_t *template)
{
    uint64_t count = 0;
    const char *id;
    json_t *build;
    json_object_foreach (json_object_get(template, "builds"), id, build)
        count += is_tagged(template, id);
    return count ?: 1;
}

hutch_status template_check_quota(const char *owner, const json_t *template, hutch_error **err)
{
    char own[PATH_SIZE];
    json_auto_t *others = NULL;
    TRY(templates_list(owner, &others, err));
    json_object_del(others, path_of(owner, json_member_text(template, "name"), own));

    uint64_t count = count_for_quota(template);
    const char *path;
    json_t *other;
    json_object_foreach (others, path, other)
        count += count_for_quota(other);
    if (count <= server.quota.snapshots)
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_QUOTA,
                     "%s has the most templates and tagged builds that it may, %" PRIu64, owner,
                     server.quota.snapshots);
}

static bool is_needed(const json_t *template, const char *id, const json_t *build)
{
    return build_is(build, "building") || is_tagged(template, id);
}

hutch_status template_save(const char *owner, json_t *template, hutch_error **err)
{
    char path[PATH_SIZE];
    json_t *builds = json_object_get(template, "builds"), *build;
    size_t spare = 0;
    const char *id;
    void *next;
    json_object_foreach (builds, id, build)
        spare += !is_needed(template, id, build);
    json_object_foreach_safe(builds, next, id, build)
    {
        if (spare > MAX_UNTAGGED && !is_needed(template, id, build)) {
            json_object_del(builds, id);
            spare--;
        }
    }
    if (json_object_set_new(template, "updatedAt", json_number_or_null(clock_wall())) < 0)
        return error_no_memory(err);
    return ledger_put(path_of(owner, json_member_text(template, "name"), path), template, err);
}

hutch_status template_forget(const char *owner, const json_t *template, hutch_error **err)
{
    char path[PATH_SIZE];
    return ledger_remove(path_of(owner, json_member_text(template, "name"), path), err);
}

void template_image_name(const char *id, const char *name, char out[IMAGE_NAME_SIZE])
{
    snprintf(out, IMAGE_NAME_SIZE, TEMPLATE_IMAGES "%s/%s", id, name);
}

hutch_status images_list(json_t **out, hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    TRY(hutch_image_list(server.provider, &text, err));
    return (*out = json_loads(text, 0, NULL)) ? HUTCH_OK : error_no_memory(err);
}

hutch_status template_folder(const char *owner, const char *id, struct buffer *out,
                             hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    TRY(home_path(&home, err));
    buffer_printf(out, "%s/" TEMPLATE_FOLDERS "/%s/%s", home, owner, id);
    return buffer_check(out, err);
}

/* The latest build keeps what it pulled even if it failed, since the next is likely to want it. */
static bool needs_image(const json_t *template, const char *name)
{
    json_t *builds = json_object_get(template, "builds"), *build;
    size_t left = json_object_size(builds);
    const char *id;
    json_object_foreach (builds, id, build) {
        bool is_wanted = is_needed(template, id, build), is_latest = --left == 0;
        if (strcmp(json_member_text(build, "pulled"), name) == 0 ? is_wanted || is_latest
                                                                 : is_wanted && !strcmp(id, name))
            return true;
    }
    return false;
}

static void list_entries(const char *folder, struct strv *out)
{
    AUTO(closedirp) DIR *dir = io_open_dir(AT_FDCWD, folder);
    for (const struct dirent *entry; dir && (entry = io_next_entry(dir));)
        strv_add(out, entry->d_name);
}

/* What there is, is listed before the template is read, which names each thing before it is made.
 */
static hutch_status sweep(const char *owner, const char *id, hutch_error **err)
{
    char prefix[IMAGE_NAME_SIZE];
    json_auto_t *images = NULL, *template = NULL;
    AUTO(buffer_done) struct buffer path = {0};
    AUTO(strv_done) struct strv files = {0};
    TRY(template_folder(owner, id, &path, err));
    list_entries(path.data, &files);
    TRY(images_list(&images, err));
    TRY(get_by_id(owner, id, &template, err));

    template_image_name(id, "", prefix);
    for (size_t i = 0; i < json_array_size(images); i++) {
        const char *image = json_member_text(json_array_get(images, i), "name");
        const char *name = text_after(image, prefix);
        if (name && !needs_image(template, name))
            TRY(error_pass(HUTCH_ERR_NOT_FOUND, hutch_image_remove(server.provider, image, err),
                           err));
    }
    if (!template)
        return remove_tree(AT_FDCWD, path.data, err);

    AUTO_CLOSE int folder = open(path.data, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; i < files.count; i++) {
        const char *file = files.items[i], *suffix = strstr(file, TEMPLATE_LOG_SUFFIX);
        char build[BUILD_ID_SIZE];
        snprintf(build, sizeof(build), "%.*s", BUILD_ID_SIZE - 1, file);
        if (suffix && !JSON_AT(template, "builds", build))
            unlinkat(folder, file, 0);
    }
    return HUTCH_OK;
}

void template_sweep(const char *owner, const char *id)
{
    hutch_error *err = NULL;
    if (sweep(owner, id, &err) != HUTCH_OK)
        report_failure("sweep", &err);
}

static void list_folder(const char *owner, struct strv *out)
{
    AUTO(buffer_done) struct buffer path = {0};
    if (template_folder(owner, "", &path, NULL) == HUTCH_OK)
        list_entries(path.data, out);
}

void templates_sweep(void)
{
    AUTO(strv_done) struct strv owners = {0};
    if (templates_can_be_built())
        list_folder("", &owners);
    for (size_t i = 0; i < owners.count; i++) {
        AUTO(strv_done) struct strv ids = {0};
        list_folder(owners.items[i], &ids);
        for (size_t j = 0; j < ids.count; j++) {
            json_auto_t *template = NULL;
            if (template_find(owners.items[i], ids.items[j], &template, NULL) ==
                HUTCH_ERR_NOT_FOUND)
                template_sweep(owners.items[i], ids.items[j]);
        }
    }
}
