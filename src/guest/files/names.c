/* The calls that stat, create, move and remove directory entries. */
#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/remove.h"
#include "guest/files/calls.h"
#include "tree/file.h"
#include "tree/mounted.h"
#include "tree/pack.h"
#include "tree/unpack.h"
#include "tree/walk.h"

hutch_status files_stat(const char *path, struct message request, hutch_error **err)
{
    struct walk_entry entry = {AT_FDCWD, path};
    if (lstat(path, &entry.stat) < 0)
        return error_errno(err,
                           errno == ENOTDIR && !files_asks(request, FILES_BARE) ? ENOENT : errno,
                           "examine %s", path);
    return files_describe(&(struct files_describer){request}, path, &entry, err);
}

hutch_status files_resolve(const char *path, struct message request, hutch_error **err)
{
    AUTO(buffer_done) struct buffer real = {0};
    struct buffer fields = {0};
    TRY(file_resolve(path, &real, err));
    files_put_path(&fields, buffer_text(&real), NULL);
    return files_answer(FILES_TAG_ENTRY, &fields, err);
}

struct listing {
    const char *top;
    const struct strv *globs;
    uint64_t depth; /* 0 for all */
    struct files_describer describer;
};

static hutch_status list_entry(struct walk_entry *entry, void *payload, hutch_error **err)
{
    struct listing *listing = payload;
    entry->skip = entry->depth + 1 == listing->depth;
    if (listing->globs->count && !glob_matches_any(strv_list(listing->globs), entry->path))
        return HUTCH_OK;
    return files_describe(&listing->describer, listing->top, entry, err);
}

hutch_status files_list(const char *path, struct message request, hutch_error **err)
{
    AUTO(strv_done) struct strv globs = {0};
    message_list(request, FILES_TAG_GLOB, &globs);
    TRY(strv_check(&globs, err));
    bool recursive = message_number(request, FILES_TAG_FLAGS) & HUTCH_FILE_RECURSIVE;
    struct listing listing = {
        path, &globs, recursive ? message_number(request, FILES_TAG_DEPTH) : 1, {request}};
    return files_walk(path, request, (struct walk){list_entry, &listing}, err);
}

typedef hutch_status make_fn(const char *path, struct message request,
                             const struct file_owner *owner, hutch_error **err);

static hutch_status give_folder(const struct file_owner *owner, const char *path, hutch_error **err)
{
    hutch_status status = file_give(owner, AT_FDCWD, path, path, err);
    if (status != HUTCH_OK)
        rmdir(path);
    return status;
}

static hutch_status make_folder(const char *path, struct message request,
                                const struct file_owner *owner, hutch_error **err)
{
    bool has_mode = message_number(request, FILES_TAG_FLAGS) & HUTCH_FILE_MODE;
    mode_t mode = has_mode ? message_number(request, FILES_TAG_MODE) & ALLPERMS : 0777;
    if (mkdir(path, mode) == 0 && (!has_mode || chmod(path, mode) == 0))
        return give_folder(owner, path, err);
    int errnum = errno;
    struct stat there;
    if (errnum == EEXIST && !files_asks(request, FILES_BARE) && stat(path, &there) == 0 &&
        S_ISDIR(there.st_mode))
        return HUTCH_OK;
    return error_errno(err, errnum, "make the folder %s", path);
}

/* Creates the parent directories of `path` and runs `call`. Removes them again if it fails. */
static hutch_status with_parents(make_fn *call, const char *path, struct message request,
                                 hutch_error **err)
{
    size_t made = 0;
    struct file_owner room;
    const struct file_owner *owner;
    TRY(files_owner(request, &room, &owner, err));
    hutch_status status =
        files_asks(request, FILES_BARE) ? HUTCH_OK : file_make_parents_for(owner, path, &made, err);
    if (status == HUTCH_OK)
        status = call(path, request, owner, err);
    if (status != HUTCH_OK)
        file_remove_parents(path, made);
    return status;
}

hutch_status files_mkdir(const char *path, struct message request, hutch_error **err)
{
    return with_parents(make_folder, path, request, err);
}

/* Leaves the copy staged. */
static hutch_status copy(struct unpack *unpack, const char *from, const char *to, hutch_error **err)
{
    files_defer_stop();
    TRY(unpack_begin(unpack, to, true, err));
    struct pack pack = {files_feed, .payload = unpack, .exact = true, .holes = true};
    return pack_path(&pack, from, err);
}

hutch_status files_copy(const char *path, struct message request, hutch_error **err)
{
    const char *to = message_string(request, FILES_TAG_TARGET);
    AUTO(buffer_done) struct buffer source = {0};
    AUTO(buffer_done) struct buffer target = {0};
    if (!to)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the request has no new name");
    TRY(file_resolve(path, &source, err));
    TRY(file_resolve(to, &target, err));
    if (strncmp(buffer_text(&target), buffer_text(&source), source.size) == 0 &&
        strchr("/", buffer_text(&target)[source.size]))
        return error_set(err, HUTCH_ERR_INVALID, "cannot copy %s into itself", path);
    AUTO(unpack_done) struct unpack unpack = {0};
    TRY(copy(&unpack, path, buffer_text(&target), err));
    return unpack_commit(&unpack, err);
}

static hutch_status add_to_stamp(struct walk_entry *entry, void *payload, hutch_error **err)
{
    uint64_t *stamp = payload;
    const struct stat *stat = &entry->stat;
    *stamp = *stamp * 31 + (uint64_t)stat->st_size + (uint64_t)stat->st_ctim.tv_sec * 1000000000 +
             (uint64_t)stat->st_ctim.tv_nsec;
    return HUTCH_OK;
}

/* Adds to `stamp` a number that changes when anything at or beneath `path` does. */
static hutch_status take_stamp(const char *path, uint64_t *stamp, hutch_error **err)
{
    struct walk_entry top = {0};
    if (lstat(path, &top.stat) < 0)
        return error_errno(err, errno, "examine %s", path);
    TRY(add_to_stamp(&top, stamp, err));
    return S_ISDIR(top.stat.st_mode)
               ? walk_tree(AT_FDCWD, path, &(struct walk){add_to_stamp, stamp}, err)
               : HUTCH_OK;
}

/* For a move across filesystems, or of a directory that an overlay could not rename. The
 * source is removed only once the copy is on disk, and only if it has not changed since it was
 * copied. */
static hutch_status move_by_copy(const char *from, const char *to, bool keeps, hutch_error **err)
{
    struct stat source;
    size_t length;
    AUTO_FREE char *parent = strndup(from, (size_t)(file_last_name(from, &length) - from));
    if (!parent || lstat(from, &source) < 0 || access(parent, W_OK) < 0)
        return error_errno(err, errno, "rename %s to %s", from, to);
    if (io_has_entries(AT_FDCWD, to))
        return error_errno(err, ENOTEMPTY, "rename %s to %s", from, to);

    AUTO(unpack_done) struct unpack unpack = {0};
    uint64_t before = 0, after = 0;
    TRY(take_stamp(from, &before, err));
    TRY(copy(&unpack, from, to, err));
    TRY(take_stamp(from, &after, err));
    if (after != before)
        return error_explain(err, HUTCH_ERR_CONFLICT, "try again once nothing is writing there",
                             "%s changed while it was being copied to %s", from, to);
    if (keeps)
        stage_forbid_replacing(unpack.stage);
    TRY(unpack_commit(&unpack, err));
    TRY(stage_sync(unpack.stage, err));
    return remove_tree(AT_FDCWD, from, err);
}

static hutch_status move(const char *to, struct message request, const struct file_owner *owner,
                         hutch_error **err)
{
    const char *from = message_string(request, FILES_TAG_PATH);
    bool keeps = files_asks(request, FILES_NO_REPLACE);
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, keeps ? RENAME_NOREPLACE : 0) == 0)
        return HUTCH_OK;
    if (errno == EBUSY && !keeps && mounted_is_file(AT_FDCWD, to) &&
        !mounted_is_file(AT_FDCWD, from))
        errno = EXDEV;
    if (errno == EXDEV && keeps)
        errno = lstat(to, &(struct stat){0}) == 0 ? EEXIST : EXDEV;
    return errno == EXDEV ? move_by_copy(from, to, keeps, err)
                          : error_errno(err, errno, "rename %s to %s", from, to);
}

hutch_status files_rename(const char *path, struct message request, hutch_error **err)
{
    const char *to = message_string(request, FILES_TAG_TARGET);
    if (!to)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the request has no new name");
    return with_parents(move, to, request, err);
}

hutch_status files_remove(const char *path, struct message request, hutch_error **err)
{
    if ((files_asks(request, FILES_BARE) ? unlink(path) : remove(path)) == 0)
        return HUTCH_OK;
    bool recursive = message_number(request, FILES_TAG_FLAGS) & HUTCH_FILE_RECURSIVE;
    if (errno == ENOTEMPTY && recursive)
        return remove_tree(AT_FDCWD, path, err);
    if (errno == ENOTEMPTY)
        return error_explain(err, HUTCH_ERR_PRECONDITION, "remove it recursively",
                             "the folder %s is not empty", path);
    return error_errno(err, errno, "remove %s", path);
}
