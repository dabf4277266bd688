/* envd's filesystem service, and its routes for files. */
#include "server/e2b/envd/files.h"

#include "server/e2b/transfer.h"

static hutch_status reply_entry(struct e2b_files *files, const char *path, hutch_error **err)
{
    AUTO_FREE hutch_file_entry *entry = NULL;
    files->options.flags = HUTCH_FILE_DETAILS;
    TRY(hutch_files_stat(files->box, path, &files->options, &entry, err));
    return e2b_reply(files->call, 200, json_pack("{so}", "entry", e2b_entry_json(entry)), err);
}

static hutch_status stat_path(struct e2b_call *call, hutch_error **err)
{
    struct e2b_files files;
    const char *path;
    TRY(e2b_files_begin(call, &files, err));
    TRY(e2b_files_get_path(&files, "path", &path, err));
    return reply_entry(&files, path, err);
}

/* Clients take `already_exists` to mean a folder. */
static hutch_status explain_existing(struct e2b_files *files, const char *path, hutch_error **err)
{
    AUTO_FREE hutch_file_entry *entry = NULL;
    error_clear(err);
    files->options.flags = HUTCH_FILE_FOLLOW;
    TRY(hutch_files_stat(files->box, path, &files->options, &entry, err));
    if (entry->target_type == HUTCH_FILE_DIRECTORY)
        return error_set(err, HUTCH_ERR_EXISTS, "the directory %s already exists", path);
    return error_set(err, HUTCH_ERR_INVALID, "%s already exists, and is not a directory", path);
}

static hutch_status make_dir(struct e2b_call *call, hutch_error **err)
{
    struct e2b_files files;
    const char *path;
    TRY(e2b_files_begin(call, &files, err));
    TRY(e2b_files_get_path(&files, "path", &path, err));
    files.options.owner = files.owner;
    files.options.flags = HUTCH_FILE_STRICT;
    hutch_status status = hutch_files_mkdir(files.box, path, &files.options, err);
    if (status == HUTCH_ERR_FILE_NOT_FOUND) {
        error_clear(err);
        files.options.flags = 0;
        status = hutch_files_mkdir(files.box, path, &files.options, err);
    }
    TRY(status == HUTCH_ERR_EXISTS ? explain_existing(&files, path, err) : status);
    return reply_entry(&files, path, err);
}

static hutch_status move(struct e2b_call *call, hutch_error **err)
{
    struct e2b_files files;
    const char *from, *to;
    TRY(e2b_files_begin(call, &files, err));
    TRY(e2b_files_get_path(&files, "source", &from, err));
    TRY(e2b_files_get_path(&files, "destination", &to, err));
    files.options.owner = files.owner;
    TRY(hutch_files_rename(files.box, from, to, &files.options, err));
    return reply_entry(&files, to, err);
}

static bool add_entry(const hutch_file_entry *entry, void *payload)
{
    return e2b_list_reply_add(payload, e2b_entry_json(entry));
}

static hutch_status list_dir(struct e2b_call *call, hutch_error **err)
{
    AUTO(e2b_list_reply_done) struct e2b_list_reply reply = {call, "entries"};
    struct e2b_files files;
    const char *path;
    uint64_t depth = 0;
    TRY(e2b_files_begin(call, &files, err));
    TRY(e2b_files_get_path(&files, "path", &path, err));
    TRY(e2b_get_count(call->body, "depth", &depth, err));
    files.options.flags = HUTCH_FILE_DETAILS | HUTCH_FILE_RECURSIVE;
    files.options.depth = depth ?: 1;
    TRY(hutch_files_list(files.box, path, &files.options, add_entry, &reply, err));
    return e2b_list_reply_end(&reply, err);
}

/* An empty path would be the working folder. It is more likely a mistake. */
static hutch_status remove_path(struct e2b_call *call, hutch_error **err)
{
    struct e2b_files files;
    const char *path;
    TRY(e2b_files_begin(call, &files, err));
    TRY(e2b_files_get_path(&files, "path", &path, err));
    if (!*json_member_text(call->body, "path"))
        return error_set(err, HUTCH_ERR_INVALID, "the path to remove is empty");
    files.options.flags = HUTCH_FILE_RECURSIVE;
    return error_pass(HUTCH_ERR_FILE_NOT_FOUND,
                      hutch_files_remove(files.box, path, &files.options, err), err);
}

static hutch_status download(struct e2b_call *call, hutch_error **err)
{
    struct e2b_files files;
    const char *path;
    TRY(e2b_admit_signed(call, "read", err));
    TRY(e2b_files_begin(call, &files, err));
    TRY(e2b_files_path(&files, e2b_query(call, "path"), &path, err));
    return e2b_send_file(call, files.box, path, files.options, err);
}

const struct e2b_route e2b_file_routes[] = {
    {"files.Download", "GET", "/files", download, ROUTE_OWN_KEY},
    {"files.Upload", "POST", "/files", e2b_upload_files, ROUTE_OWN_KEY},
    {"files.Stat", "POST", "/filesystem.Filesystem/Stat", stat_path, ROUTE_UNARY},
    {"files.MakeDir", "POST", "/filesystem.Filesystem/MakeDir", make_dir, ROUTE_UNARY},
    {"files.Move", "POST", "/filesystem.Filesystem/Move", move, ROUTE_UNARY},
    {"files.ListDir", "POST", "/filesystem.Filesystem/ListDir", list_dir, ROUTE_UNARY},
    {"files.Remove", "POST", "/filesystem.Filesystem/Remove", remove_path, ROUTE_UNARY},
    {"files.WatchDir", "POST", "/filesystem.Filesystem/WatchDir", e2b_watch_dir, ROUTE_STREAM},
    {"files.CreateWatcher", "POST", "/filesystem.Filesystem/CreateWatcher", e2b_create_watcher,
     ROUTE_UNARY},
    {"files.GetWatcherEvents", "POST", "/filesystem.Filesystem/GetWatcherEvents",
     e2b_get_watcher_events, ROUTE_UNARY},
    {"files.RemoveWatcher", "POST", "/filesystem.Filesystem/RemoveWatcher", e2b_remove_watcher,
     ROUTE_UNARY},
    {0},
};
