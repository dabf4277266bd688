/* A volume's files, for the holder of its token. They are reached through its volume_box. */
#include <inttypes.h>
#include <limits.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/text.h"
#include "server/e2b/envd/files.h"
#include "server/e2b/transfer.h"
#include "server/e2b/volumes/volumes.h"
#include "wire/timestamp.h"

#define UNSET UINT64_MAX

enum {
    USER_ID = 1000, /* of `user`, who owns new files */
    MAX_ID = 65535,
    /* So that a sandbox may write there, whoever its user is. */
    FILE_MODE = 0666,
    FOLDER_MODE = 0777,
    MAX_DEPTH = 10,
};

struct access {
    struct e2b_call *call;
    struct volume_box *box;
    const char *top;            /* what the volume's root is in paths: "" with `options.root` */
    char *path;                 /* with no "." or ".." */
    hutch_file_options options; /* for every file call */
};

struct metadata {
    uint64_t uid, gid, mode;
};

static hutch_status read_path(struct access *access, hutch_error **err)
{
    AUTO(buffer_done) struct buffer path = {0};
    const char *rest = e2b_query(access->call, "path");
    if (!rest || strlen(rest) >= PATH_MAX)
        return error_set(err, HUTCH_ERR_INVALID, "'path' is %s", rest ? "too long" : "required");
    e2b_path_append(&path, rest);
    TRY(buffer_check(&path, err));
    access->path = arena_printf(&access->call->api.arena, "%s%s", access->top,
                                path.size || *access->top ? buffer_text(&path) : "/");
    return arena_check(&access->call->api.arena, err);
}

static const char *shown_path(const struct access *access, const char *path)
{
    const char *rest = path_beneath(access->top, path) ?: path;
    return *rest ? rest : "/";
}

static bool is_root(const struct access *access)
{
    return strcmp(shown_path(access, access->path), "/") == 0;
}

static const char *parent_of(const struct access *access)
{
    int length = (int)(strrchr(access->path, '/') - access->path);
    return is_root(access)
               ? access->path
               : arena_printf(&access->call->api.arena, "%.*s", length ?: 1, access->path);
}

/* A sandbox could swap a link in at any time, so the kernel keeps calls within a shared volume.
 * Other providers' boxes may lack the right to ask for that. But there the box is the only one that
 * has the volume, and it makes no links, so a look beforehand is enough. */
static hutch_status check_within(const struct access *access, const char *path, hutch_error **err)
{
    AUTO_FREE char *real = NULL;
    if (access->options.root)
        return HUTCH_OK;
    TRY(hutch_files_resolve(access->box->handle, path, &access->options, &real, err));
    if (path_beneath(access->top, real))
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_FILE_NOT_FOUND, "%s leads out of the volume",
                     shown_path(access, path));
}

static json_t *time_json(int64_t ms)
{
    const int64_t last = 253402300799000; /* clients have no year after 9999 */
    return timestamp_json((uint64_t)(ms < 0 ? 0 : ms > last ? last : ms));
}

static json_t *entry_json(const struct access *access, const hutch_file_entry *entry)
{
    static const char *const types[] = {[HUTCH_FILE_REGULAR] = "file",
                                        [HUTCH_FILE_DIRECTORY] = "directory",
                                        [HUTCH_FILE_SYMLINK] = "symlink",
                                        [HUTCH_FILE_OTHER] = "unknown"};
    const char *path = shown_path(access, entry->path), *name = basename(path);
    bool has_ids = access->box->has_ids;
    return json_pack("{so so ss sI si sI sI so so so so*}", "name", json_text(*name ? name : path),
                     "path", json_text(path), "type", types[entry->type], "size",
                     (json_int_t)entry->size, "mode", (int)(entry->mode & ACCESSPERMS), "uid",
                     (json_int_t)(has_ids ? entry->uid : USER_ID), "gid",
                     (json_int_t)(has_ids ? entry->gid : USER_ID), "atime",
                     time_json(entry->accessed_ms), "mtime", time_json(entry->modified_ms), "ctime",
                     time_json((int64_t)((uint64_t)entry->changed_secs * 1000)), "target",
                     entry->target ? json_text(entry->target) : NULL);
}

static hutch_status reply_entry(struct access *access, unsigned status, hutch_error **err)
{
    AUTO_FREE hutch_file_entry *entry = NULL;
    TRY(hutch_files_stat(access->box->handle, access->path, &access->options, &entry, err));
    return e2b_reply(access->call, status, entry_json(access, entry), err);
}

static hutch_status describe_path(struct access *access, hutch_error **err)
{
    TRY(check_within(access, parent_of(access), err));
    return reply_entry(access, 200, err);
}

struct listing {
    const struct access *access;
    struct e2b_list_reply *reply;
};

static bool put_entry(const hutch_file_entry *entry, void *payload)
{
    const struct listing *listing = payload;
    return e2b_list_reply_add(listing->reply, entry_json(listing->access, entry));
}

static hutch_status list_folder(struct access *access, hutch_error **err)
{
    hutch_file_options options = access->options;
    TRY(e2b_query_count(access->call, "depth", &options.depth, err));
    if (options.depth > MAX_DEPTH)
        return error_set(err, HUTCH_ERR_INVALID, "'depth' must be from 1 to %d", MAX_DEPTH);
    options.flags = options.depth > 1 ? HUTCH_FILE_RECURSIVE : 0;
    TRY(check_within(access, access->path, err));
    AUTO(e2b_list_reply_done) struct e2b_list_reply reply = {access->call};
    TRY(hutch_files_list(access->box->handle, access->path, &options, put_entry,
                         &(struct listing){access, &reply}, err));
    return e2b_list_reply_end(&reply, err);
}

static hutch_status read_file(struct access *access, hutch_error **err)
{
    TRY(check_within(access, access->path, err));
    return e2b_send_file(access->call, access->box->handle, access->path, access->options, err);
}

static hutch_status check_id(const struct access *access, uint64_t id, hutch_error **err)
{
    if (id != UNSET && id > MAX_ID)
        return error_set(err, HUTCH_ERR_INVALID, "'uid' and 'gid' must be from 0 to %d", MAX_ID);
    if (id != UNSET && id != USER_ID && !access->box->has_ids)
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "boxes here have one id, so every file's owner and group is %d", USER_ID);
    return HUTCH_OK;
}

static const char *id_text(struct arena *arena, uint64_t id)
{
    return id == UNSET ? "" : arena_printf(arena, "%" PRIu64, id);
}

static hutch_status options_for(const struct access *access, struct metadata metadata,
                                hutch_file_options *out, hutch_error **err)
{
    struct arena *arena = &access->call->api.arena;
    TRY(check_id(access, metadata.uid, err));
    TRY(check_id(access, metadata.gid, err));
    if (metadata.mode != UNSET && metadata.mode > ALLPERMS)
        return error_set(err, HUTCH_ERR_INVALID, "'mode' must be from 0 to 4095, which is 0o7777");
    *out = access->options;
    if (metadata.mode != UNSET) {
        out->flags |= HUTCH_FILE_MODE;
        out->mode = metadata.mode & ACCESSPERMS;
    }
    if (access->box->has_ids && (metadata.uid != UNSET || metadata.gid != UNSET))
        out->owner = arena_printf(arena, "%s:%s", id_text(arena, metadata.uid),
                                  id_text(arena, metadata.gid));
    return arena_check(arena, err);
}

/* Each that is missing, from the top. */
static hutch_status make_parents(struct access *access, hutch_file_options options,
                                 hutch_error **err)
{
    options.flags = HUTCH_FILE_MODE | HUTCH_FILE_STRICT;
    options.mode = FOLDER_MODE;
    for (char *end = access->path + strlen(access->top); *end && (end = strchr(end + 1, '/'));) {
        *end = '\0';
        hutch_status status = hutch_files_mkdir(access->box->handle, access->path, &options, err);
        *end = '/';
        TRY(error_pass(HUTCH_ERR_EXISTS, status, err));
    }
    return HUTCH_OK;
}

/* Reads the query of a call that makes a file or a folder, and sees that it has a parent. */
static hutch_status prepare(struct access *access, uint64_t mode, hutch_file_options *options,
                            bool *is_forced, hutch_error **err)
{
    AUTO_FREE hutch_file_entry *parent = NULL;
    struct metadata metadata = {USER_ID, USER_ID, mode};
    const char *force = e2b_query(access->call, "force") ?: "false";
    *is_forced = strcasecmp(force, "true") == 0;
    if (!*is_forced && strcasecmp(force, "false") != 0)
        return error_set(err, HUTCH_ERR_INVALID, "'force' must be true or false");
    TRY(e2b_query_count(access->call, "uid", &metadata.uid, err));
    TRY(e2b_query_count(access->call, "gid", &metadata.gid, err));
    TRY(e2b_query_count(access->call, "mode", &metadata.mode, err));
    TRY(options_for(access, metadata, options, err));
    TRY(check_within(access, access->path, err));

    hutch_status status =
        hutch_files_stat(access->box->handle, parent_of(access), &access->options, &parent, err);
    if (status != HUTCH_ERR_FILE_NOT_FOUND || !*is_forced)
        return status;
    error_clear(err);
    return make_parents(access, *options, err);
}

static hutch_status make_folder(struct access *access, hutch_error **err)
{
    hutch_file_options options;
    bool is_forced;
    TRY(prepare(access, FOLDER_MODE, &options, &is_forced, err));
    options.flags |= is_forced ? 0 : HUTCH_FILE_STRICT;
    TRY(hutch_files_mkdir(access->box->handle, access->path, &options, err));
    return reply_entry(access, 201, err);
}

/* Clients promise to overwrite by default, so only a `force` that says false prevents it. */
static hutch_status write_file(struct access *access, hutch_error **err)
{
    hutch_file_options options;
    bool is_forced;
    TRY(prepare(access, FILE_MODE, &options, &is_forced, err));
    options.flags |= !is_forced && e2b_query(access->call, "force") ? HUTCH_FILE_NO_REPLACE : 0;
    TRY(e2b_receive_file(access->call, access->box->handle, access->path, &options, err));
    return reply_entry(access, 201, err);
}

static hutch_status update_path(struct access *access, hutch_error **err)
{
    const json_t *body = access->call->body;
    struct metadata metadata = {UNSET, UNSET, UNSET};
    hutch_file_options options;
    TRY(e2b_check_members(body, ARGS("uid", "gid", "mode"), err));
    TRY(e2b_get_count(body, "uid", &metadata.uid, err));
    TRY(e2b_get_count(body, "gid", &metadata.gid, err));
    TRY(e2b_get_count(body, "mode", &metadata.mode, err));
    TRY(options_for(access, metadata, &options, err));
    TRY(check_within(access, access->path, err));
    TRY(hutch_files_update(access->box->handle, access->path, &options, err));
    return reply_entry(access, 200, err);
}

static hutch_status remove_path(struct access *access, hutch_error **err)
{
    hutch_file_options options = access->options;
    options.flags = HUTCH_FILE_RECURSIVE;
    if (is_root(access))
        return error_set(err, HUTCH_ERR_INVALID, "a volume's root cannot be removed");
    TRY(check_within(access, parent_of(access), err));
    return hutch_files_remove(access->box->handle, access->path, &options, err);
}

typedef hutch_status access_fn(struct access *access, hutch_error **err);

static hutch_status serve(struct e2b_call *call, access_fn *handle, hutch_error **err)
{
    const char *header = e2b_header(call, "authorization");
    const char *token = strncasecmp(header, "Bearer ", 7) == 0 ? header + 7 : "";
    struct access access = {call};
    TRY(grant_check(token, GRANT_VOLUME, call->parts[0], &call->api.key, err));
    TRY(e2b_admit(call, err));
    TRY(volume_box_enter(call, call->parts[0], &access.box, err));

    access.top = access.box->is_shared ? "" : VOLUME_BOX_PATH;
    access.options =
        (hutch_file_options)HUTCH_FILE_OPTIONS(.cancel = call->api.cancel,
                                               .root = *access.top ? NULL : VOLUME_BOX_PATH);
    hutch_status status = read_path(&access, err);
    if (status == HUTCH_OK)
        status = handle(&access, err);
    volume_box_leave(access.box, status);
    return status;
}

#define SERVED(handle)                                                           \
    static hutch_status serve_##handle(struct e2b_call *call, hutch_error **err) \
    {                                                                            \
        return serve(call, handle, err);                                         \
    }
SERVED(read_file)
SERVED(write_file)
SERVED(list_folder)
SERVED(make_folder)
SERVED(describe_path)
SERVED(update_path)
SERVED(remove_path)

const struct e2b_route e2b_volume_content_routes[] = {
    {"volumes.ReadFile", "GET", "/volumecontent/*/file", serve_read_file, ROUTE_OWN_KEY},
    {"volumes.WriteFile", "PUT", "/volumecontent/*/file", serve_write_file, ROUTE_OWN_KEY},
    {"volumes.ListDir", "GET", "/volumecontent/*/dir", serve_list_folder, ROUTE_OWN_KEY},
    {"volumes.MakeDir", "POST", "/volumecontent/*/dir", serve_make_folder, ROUTE_OWN_KEY},
    {"volumes.Stat", "GET", "/volumecontent/*/path", serve_describe_path, ROUTE_OWN_KEY},
    {"volumes.Update", "PATCH", "/volumecontent/*/path", serve_update_path,
     ROUTE_OWN_KEY | ROUTE_JSON},
    {"volumes.Remove", "DELETE", "/volumecontent/*/path", serve_remove_path, ROUTE_OWN_KEY},
    {0},
};
