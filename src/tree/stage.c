#include "tree/stage.h"

#include <stdio.h>
#include <string.h>

#include "base/io.h"
#include "base/remove.h"
#include "base/strv.h"
#include "base/text.h"
#include "tree/hard_links.h"
#include "tree/mounted.h"
#include "tree/preserve.h"
#include "tree/walk.h"

#define PREFIX ".hutch-"
#define NAME_SIZE (sizeof(PREFIX) + 16)
#define REPLACEMENT_MARK "~"

struct level {
    hutch_file_type type;
    int fd;       /* the new file, or the folder where new entries go; -1 if there is none yet */
    int existing; /* the folder that was already there, or -1 */
    int mode;
    struct timespec times[2];
    size_t parent_size; /* of `path` */
};

struct filesystem {
    dev_t device;
    int fd;
};

struct stage {
    struct buffer path; /* the top's path, then the rest of the open entry's */
    size_t top_size;
    size_t parents_made;
    char name[NAME_SIZE];
    char *beside;          /* the temporary path of a new top */
    int top;               /* the top, if it is a folder that was already there */
    unsigned rename_flags; /* for a new top */
    bool in_place;         /* the top is a file that is a mount point */
    /* existing directories that have a hidden one, relative to the top */
    struct strv merges;
    struct filesystem *filesystems; /* each that a folder's contents are written to */
    size_t filesystem_count;
    struct hard_links hard_links;
    struct stage_extras extras;
    size_t depth;
    struct level levels[WALK_MAX_DEPTH + 2];
};

static hutch_status choose_name(char name[NAME_SIZE], hutch_error **err)
{
    return io_random_hex(stpcpy(name, PREFIX), NAME_SIZE - strlen(PREFIX), err);
}

enum stage_draft stage_draft_of(const char *name)
{
    const char *digits = text_after(name, PREFIX);
    if (!digits || digits + strspn(digits, "0123456789abcdef") != name + NAME_SIZE - 1)
        return STAGE_NO_DRAFT;
    const char *rest = name + NAME_SIZE - 1;
    return !*rest                                ? STAGE_DRAFT
           : strcmp(rest, REPLACEMENT_MARK) == 0 ? STAGE_REPLACEMENT
                                                 : STAGE_NO_DRAFT;
}

hutch_status stage_name_beside(const char *path, char **out, hutch_error **err)
{
    char name[NAME_SIZE];
    size_t length;
    TRY(choose_name(name, err));
    AUTO(buffer_done) struct buffer beside = {0};
    buffer_printf(&beside, "%.*s%s", (int)(file_last_name(path, &length) - path), path, name);
    return buffer_take(&beside, out, err);
}

hutch_status stage_name_for_mounted(const char *path, char **out, hutch_error **err)
{
    size_t length;
    AUTO_FREE char *folder = strndup(path, (size_t)(file_last_name(path, &length) - path));
    bool is_writable = folder && faccessat(AT_FDCWD, *folder ? folder : ".", W_OK, AT_EACCESS) == 0;
    return stage_name_beside(is_writable ? path : "/tmp/draft", out, err);
}

hutch_status stage_new(const char *path, struct stage **out, hutch_error **err)
{
    AUTO(stage_freep) struct stage *stage = calloc(1, sizeof(*stage));
    if (!stage)
        return error_no_memory(err);
    stage->top = -1;
    stage->top_size = strlen(path);
    buffer_append(&stage->path, path, stage->top_size);
    TRY(buffer_check(&stage->path, err));
    TRY(choose_name(stage->name, err));
    *out = TAKE_PTR(stage);
    return HUTCH_OK;
}

void stage_set_extras(struct stage *stage, struct stage_extras extras)
{
    stage->extras = extras;
}

bool stage_skips_sync(const struct stage *stage)
{
    return stage->extras.skips_sync;
}

size_t stage_depth(const struct stage *stage)
{
    return stage->depth;
}

hutch_file_type stage_type(const struct stage *stage)
{
    return stage->levels[stage->depth - 1].type;
}

int stage_fd(const struct stage *stage)
{
    return stage->levels[stage->depth - 1].fd;
}

const char *stage_path(const struct stage *stage)
{
    return buffer_text(&stage->path);
}

const char *stage_path_below(const struct stage *stage)
{
    return stage_path(stage) + stage->top_size + (stage->path.size > stage->top_size);
}

int stage_existing(const struct stage *stage)
{
    return stage->levels[stage->depth - 1].existing;
}

int stage_top(const struct stage *stage)
{
    return stage->top;
}

static hutch_status cannot_write(const struct stage *stage, hutch_error **err)
{
    return error_errno(err, errno, "write %s", stage_path(stage));
}

static int open_folder(int dir, const char *name)
{
    return openat(dir, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

/* Fails now if the rename would fail at commit, when other renames may already have been done. */
static hutch_status check_replace(const struct stage *stage, const struct stage_entry *entry,
                                  const struct stat *old, hutch_error **err)
{
    if (entry->type == HUTCH_FILE_DIRECTORY)
        return error_explain(err, HUTCH_ERR_EXISTS, "remove it, or copy to another place",
                             "cannot put a folder at %s: a %s is there", stage_path(stage),
                             S_ISLNK(old->st_mode) ? "link" : "file");
    if (S_ISLNK(old->st_mode))
        return HUTCH_OK;
    TRY(file_check_regular(old, stage_path(stage), err));
    if (!entry->name && faccessat(AT_FDCWD, stage_path(stage), W_OK, AT_EACCESS) < 0)
        return cannot_write(stage, err);
    return HUTCH_OK;
}

/* Likewise for a file that is a mount point, and so will be written in place. */
static hutch_status check_mounted(const struct stage *stage, const struct stage_entry *entry,
                                  int dir, const char *name, hutch_error **err)
{
    if (entry->type != HUTCH_FILE_REGULAR)
        return error_explain(err, HUTCH_ERR_EXISTS, "copy to another place",
                             "cannot put a link at %s: a file is mounted there", stage_path(stage));
    return faccessat(dir, name, W_OK, AT_EACCESS) == 0 ? HUTCH_OK : cannot_write(stage, err);
}

static hutch_status place_top(struct stage *stage, const struct stage_entry *entry, bool exists,
                              bool is_mounted, hutch_error **err)
{
    size_t length;
    const char *path = stage_path(stage), *name = file_last_name(path, &length);
    if (name[length] && entry->type != HUTCH_FILE_DIRECTORY)
        return error_explain(err, HUTCH_ERR_INVALID, "add the file's name",
                             "cannot write %s: only a folder's name ends with a slash", path);
    TRY(file_make_parents_for(stage->extras.owner, path, &stage->parents_made, err));
    stage->in_place = is_mounted;
    AUTO_FREE char *draft = NULL;
    AUTO(buffer_done) struct buffer marked = {0};
    TRY(is_mounted ? stage_name_for_mounted(path, &draft, err)
                   : stage_name_beside(path, &draft, err));
    buffer_printf(&marked, "%s%s", draft, exists ? REPLACEMENT_MARK : "");
    return buffer_take(&marked, &stage->beside, err);
}

static hutch_status note_filesystem(struct stage *stage, int folder, hutch_error **err)
{
    struct stat stat;
    if (fstat(folder, &stat) < 0)
        return cannot_write(stage, err);
    for (size_t i = 0; i < stage->filesystem_count; i++)
        if (stage->filesystems[i].device == stat.st_dev)
            return HUTCH_OK;
    struct filesystem *more =
        reallocarray(stage->filesystems, stage->filesystem_count + 1, sizeof(*more));
    if (!more)
        return error_no_memory(err);
    stage->filesystems = more;
    int fd = fcntl(folder, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return cannot_write(stage, err);
    more[stage->filesystem_count++] = (struct filesystem){stat.st_dev, fd};
    return HUTCH_OK;
}

/* Creates the hidden staging directory inside an existing directory. */
static hutch_status place_within(struct stage *stage, struct level *folder, size_t path_size,
                                 hutch_error **err)
{
    if (folder->fd >= 0)
        return HUTCH_OK;
    if (mkdirat(folder->existing, stage->name, 0700) < 0)
        return cannot_write(stage, err);
    strv_addf(&stage->merges, "%.*s", (int)(path_size - stage->top_size),
              stage->path.data + stage->top_size);
    TRY(strv_check(&stage->merges, err));
    folder->fd = open_folder(folder->existing, stage->name);
    return folder->fd < 0 ? cannot_write(stage, err) : note_filesystem(stage, folder->fd, err);
}

static bool create(struct level *level, int dir, const char *name, const char *target)
{
    if (level->type == HUTCH_FILE_SYMLINK)
        return symlinkat(target, dir, name) == 0 &&
               utimensat(dir, name, level->times, AT_SYMLINK_NOFOLLOW) == 0;
    if (level->type == HUTCH_FILE_REGULAR)
        level->fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    else if (mkdirat(dir, name, 0700) == 0)
        level->fd = open_folder(dir, name);
    return level->fd >= 0;
}

/* Only root may give a file away, but anyone may keep a group that they are in. */
hutch_status stage_inherit(int fd, int old, const char *shown, mode_t *mode, hutch_error **err)
{
    struct stat stat;
    if (fstat(old, &stat) < 0)
        return error_errno(err, errno, "examine %s", shown);
    bool same_owner = fchown(fd, stat.st_uid, stat.st_gid) == 0;
    bool same_group = same_owner || fchown(fd, (uid_t)-1, stat.st_gid) == 0;
    *mode = stat.st_mode & ALLPERMS & ~(same_owner ? 0U : S_ISUID) & ~(same_group ? 0U : S_ISGID);
    if (preserve_attributes(old, fd) || errno == ENOENT) /* ENOENT: there is no /proc */
        return HUTCH_OK;
    return error_hint(err, error_errno(err, errno, "keep the ACL and attributes of %s", shown),
                      "write to the file with a command, or remove it first");
}

static hutch_status inherit(const struct stage *stage, struct level *level, int dir,
                            const char *name, hutch_error **err)
{
    AUTO_CLOSE int old = openat(dir, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
    struct stat stat;
    if (old < 0 || fstat(old, &stat) < 0)
        return errno == ENOENT ? HUTCH_OK : cannot_write(stage, err);
    if (!S_ISREG(stat.st_mode))
        return HUTCH_OK;
    mode_t mode;
    TRY(stage_inherit(level->fd, old, stage_path(stage), &mode, err));
    if (level->mode < 0) /* another owner's rights are not handed on */
        level->mode = (int)(stage->extras.owner ? mode & ~(S_ISUID | S_ISGID) : mode);
    return HUTCH_OK;
}

/* The folder that holds all that is staged. */
static int staging_root(const struct stage *stage)
{
    return stage->top >= 0 ? stage->top : stage->levels[0].fd;
}

/* Records the open file as a hard link target, at its path until the commit: under the hidden
 * directory of its nearest ancestor that already existed. */
static hutch_status note_link_target(struct stage *stage, const char *identity, hutch_error **err)
{
    size_t first_new = 0;
    while (stage->levels[first_new].existing >= 0)
        first_new++;
    const char *below = stage_path_below(stage);
    AUTO(buffer_done) struct buffer path = {0};
    if (first_new == 0) {
        buffer_printf(&path, "%s", below);
    } else {
        const char *rest = stage_path(stage) + stage->levels[first_new].parent_size + 1;
        buffer_printf(&path, "%.*s%s/%s", (int)(rest - below), below, stage->name, rest);
    }
    TRY(buffer_check(&path, err));
    return hard_links_note(&stage->hard_links, identity, path.data, stage_fd(stage), err);
}

static hutch_status push(struct stage *stage, const struct stage_entry *entry, hutch_error **err)
{
    if (stage->depth == ARRAY_SIZE(stage->levels))
        return error_set(err, HUTCH_ERR_OUT_OF_RANGE, "%.200s... is more than %d folders deep",
                         stage_path(stage), WALK_MAX_DEPTH);
    stage->levels[stage->depth++] = (struct level){
        entry->type,     -1, -1, entry->mode, {{.tv_nsec = UTIME_OMIT}, entry->modified},
        stage->path.size};
    if (entry->name)
        buffer_printf(&stage->path, "/%s", entry->name);
    return buffer_check(&stage->path, err);
}

hutch_status stage_open(struct stage *stage, const struct stage_entry *entry, hutch_error **err)
{
    TRY(push(stage, entry, err));
    struct level *level = &stage->levels[stage->depth - 1];
    struct level *folder = entry->name ? level - 1 : NULL;
    int dir = folder ? folder->existing : AT_FDCWD;
    const char *name = folder ? entry->name : stage_path(stage);

    struct stat old;
    bool exists = dir != -1 && fstatat(dir, name, &old, AT_SYMLINK_NOFOLLOW) == 0;
    if (dir != -1 && !exists && errno != ENOENT)
        return cannot_write(stage, err);
    if (exists && S_ISDIR(old.st_mode) && entry->type == HUTCH_FILE_DIRECTORY) {
        level->existing = open_folder(dir, name);
        if (level->existing < 0 ||
            (!folder && (stage->top = fcntl(level->existing, F_DUPFD_CLOEXEC, 0)) < 0))
            return cannot_write(stage, err);
        return HUTCH_OK;
    }
    if (exists)
        TRY(check_replace(stage, entry, &old, err));
    bool is_mounted = exists && S_ISREG(old.st_mode) && mounted_is_file(dir, name);
    if (is_mounted)
        TRY(check_mounted(stage, entry, dir, name, err));

    TRY(folder ? place_within(stage, folder, level->parent_size, err)
               : place_top(stage, entry, exists, is_mounted, err));
    const char *identity = folder && entry->type == HUTCH_FILE_REGULAR ? entry->identity : NULL;
    if (identity &&
        hard_links_link(&stage->hard_links, identity, staging_root(stage), folder->fd, name))
        return HUTCH_OK;
    if (!create(level, folder ? folder->fd : AT_FDCWD, folder ? name : stage->beside,
                entry->target))
        return cannot_write(stage, err);
    if (identity)
        TRY(note_link_target(stage, identity, err));
    if (is_mounted && level->mode < 0)
        level->mode = (int)(old.st_mode & ACCESSPERMS);
    if (exists && !is_mounted && S_ISREG(old.st_mode) && entry->type == HUTCH_FILE_REGULAR)
        return inherit(stage, level, dir, name, err);
    if (!folder && entry->type == HUTCH_FILE_DIRECTORY)
        return note_filesystem(stage, level->fd, err);
    return HUTCH_OK;
}

static void pop(struct stage *stage)
{
    struct level *level = &stage->levels[--stage->depth];
    close_fd(&level->fd);
    close_fd(&level->existing);
    buffer_truncate(&stage->path, level->parent_size);
}

/* A mounted file takes only the bytes of its draft. */
static hutch_status add_extras(const struct stage *stage, int fd, hutch_error **err)
{
    const char *const *attributes = stage->extras.attributes;
    for (size_t i = 0; stage->in_place && attributes && attributes[i]; i++)
        if (strchr(attributes[i], '='))
            return error_errno(err, ENOTSUP, "set attributes on the mounted %s", stage_path(stage));
    if (attributes && !preserve_set_attributes(fd, attributes))
        return error_errno(err, errno, "set the attributes of %s", stage_path(stage));
    return file_give(stage->extras.owner, fd, "", stage_path(stage), err);
}

hutch_status stage_close(struct stage *stage, hutch_error **err)
{
    struct level *level = &stage->levels[stage->depth - 1];
    mode_t usual = level->type == HUTCH_FILE_DIRECTORY ? 0755 : 0644;
    bool is_single_file = stage->depth == 1 && level->type == HUTCH_FILE_REGULAR;
    bool syncs = is_single_file && !stage->extras.skips_sync;
    if (is_single_file)
        TRY(add_extras(stage, level->fd, err));
    /* A network file system may report a full disk no sooner than the close. */
    if (level->fd >= 0 && level->existing < 0 &&
        (fchmod(level->fd, level->mode < 0 ? usual : (mode_t)level->mode) < 0 ||
         futimens(level->fd, level->times) < 0 || (syncs && !file_sync(level->fd)) ||
         close(take_fd(&level->fd)) < 0))
        return cannot_write(stage, err);
    pop(stage);
    return HUTCH_OK;
}

/* Opens one of `merges` a component at a time, in case a symlink has appeared on the path. */
static int open_merge(const struct stage *stage, const char *path)
{
    int dir = open_folder(stage->top, ".");
    while (dir >= 0 && *path++ == '/') {
        char name[NAME_MAX + 1];
        size_t length = strcspn(path, "/");
        snprintf(name, sizeof(name), "%.*s", (int)length, path);
        path += length;
        AUTO_CLOSE int parent = dir;
        dir = open_folder(parent, name);
    }
    return dir;
}

static bool move_up(int hidden, const char *name, int folder)
{
    if (renameat(hidden, name, folder, name) == 0)
        return true;
    /* Moving a directory to a new parent needs write permission on it. */
    struct stat stat;
    if (errno != EACCES || fstatat(hidden, name, &stat, AT_SYMLINK_NOFOLLOW) < 0 ||
        !S_ISDIR(stat.st_mode) || fchmodat(hidden, name, S_IRWXU, 0) < 0)
        return false;
    AUTO_CLOSE int moved = open_folder(hidden, name);
    return moved >= 0 && renameat(hidden, name, folder, name) == 0 &&
           fchmod(moved, stat.st_mode & ALLPERMS) == 0;
}

static hutch_status merge(const struct stage *stage, const char *path, hutch_error **err)
{
    AUTO_CLOSE int folder = open_merge(stage, path);
    AUTO(closedirp) DIR *hidden = folder < 0 ? NULL : io_open_dir(folder, stage->name);
    for (const struct dirent *entry; hidden && (entry = io_next_entry(hidden));) {
        const char *name = entry->d_name;
        if (move_up(dirfd(hidden), name, folder))
            continue;
        if (errno != EBUSY)
            return error_errno(err, errno, "write %s%s/%s", stage_path(stage), path, name);
        TRY(mounted_replace(dirfd(hidden), name, folder, name, name, err));
    }
    if (!hidden || unlinkat(folder, stage->name, AT_REMOVEDIR) < 0)
        return error_errno(err, errno, "write %s%s", stage_path(stage), path);
    return HUTCH_OK;
}

void stage_forbid_replacing(struct stage *stage)
{
    stage->rename_flags = RENAME_NOREPLACE;
}

/* One syncfs is far quicker than an fsync for each file. */
static hutch_status sync_filesystems(const struct stage *stage, hutch_error **err)
{
    for (size_t i = 0; i < stage->filesystem_count; i++)
        if (syncfs(stage->filesystems[i].fd) < 0 && errno != ENOSYS)
            return cannot_write(stage, err);
    return HUTCH_OK;
}

hutch_status stage_sync(const struct stage *stage, hutch_error **err)
{
    if (stage->top >= 0)
        return sync_filesystems(stage, err);
    return file_sync_parent(stage_path(stage)) ? HUTCH_OK : cannot_write(stage, err);
}

static hutch_status commit_top(const struct stage *stage, hutch_error **err)
{
    const char *path = stage_path(stage);
    if (!stage->in_place &&
        renameat2(AT_FDCWD, stage->beside, AT_FDCWD, path, stage->rename_flags) == 0)
        return HUTCH_OK;
    if (stage->in_place)
        errno = stage->rename_flags ? EEXIST : EBUSY;
    return errno == EBUSY ? mounted_replace(AT_FDCWD, stage->beside, AT_FDCWD, path, path, err)
                          : cannot_write(stage, err);
}

hutch_status stage_commit(struct stage *stage, hutch_error **err)
{
    TRY(sync_filesystems(stage, err));
    if (stage->beside)
        TRY(commit_top(stage, err));
    free(TAKE_PTR(stage->beside));
    stage->parents_made = 0;
    for (size_t i = 0; i < stage->merges.count; i++)
        TRY(merge(stage, stage->merges.items[i], err));
    strv_done(&stage->merges);
    return HUTCH_OK;
}

static hutch_status unlock(struct walk_entry *entry, void *payload, hutch_error **err)
{
    entry->skip =
        !S_ISDIR(entry->stat.st_mode) || fchmodat(entry->parent, entry->name, S_IRWXU, 0) < 0;
    return HUTCH_OK;
}

/* Its folders may have been given modes that keep even their owner out. */
static void discard(int dir, const char *name)
{
    struct stat stat;
    if (fstatat(dir, name, &stat, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(stat.st_mode) &&
        fchmodat(dir, name, S_IRWXU, 0) == 0)
        walk_tree(dir, name, &(struct walk){unlock}, NULL);
    remove_tree(dir, name, NULL);
}

hutch_status stage_drop(struct stage *stage, const char *name, hutch_error **err)
{
    discard(stage_fd(stage), name);
    if (fstatat(stage_fd(stage), name, &(struct stat){0}, AT_SYMLINK_NOFOLLOW) == 0)
        return error_set(err, HUTCH_ERR_PERMISSION, "cannot leave %s out of %s", name,
                         stage_path(stage));
    return HUTCH_OK;
}

void stage_free(struct stage *stage)
{
    if (!stage)
        return;
    while (stage->depth > 0)
        pop(stage);
    if (stage->beside)
        discard(AT_FDCWD, stage->beside);
    for (size_t i = 0; i < stage->merges.count; i++) {
        AUTO_CLOSE int folder = open_merge(stage, stage->merges.items[i]);
        if (folder >= 0)
            discard(folder, stage->name);
    }
    file_remove_parents(stage_path(stage), stage->parents_made);
    close_fd(&stage->top);
    for (size_t i = 0; i < stage->filesystem_count; i++)
        close(stage->filesystems[i].fd);
    free(stage->filesystems);
    hard_links_done(&stage->hard_links);
    strv_done(&stage->merges);
    buffer_done(&stage->path);
    free(stage->beside);
    free(stage);
}
