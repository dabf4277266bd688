#include "tree/file.h"

#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>

#include "base/clock.h"
#include "base/io.h"

enum {
    MAX_LINKS = 40,       /* as in the kernel */
    MAX_LEASE_MS = 60000, /* the kernel takes one away after 45 s, by default */
};

hutch_file_type file_type_of(const struct stat *stat)
{
    return S_ISREG(stat->st_mode)   ? HUTCH_FILE_REGULAR
           : S_ISDIR(stat->st_mode) ? HUTCH_FILE_DIRECTORY
           : S_ISLNK(stat->st_mode) ? HUTCH_FILE_SYMLINK
                                    : HUTCH_FILE_OTHER;
}

hutch_status file_check_regular(const struct stat *stat, const char *shown, hutch_error **err)
{
    if (S_ISREG(stat->st_mode))
        return HUTCH_OK;
    const char *kind = S_ISFIFO(stat->st_mode)   ? "FIFO"
                       : S_ISSOCK(stat->st_mode) ? "socket"
                                                 : "device";
    if (S_ISDIR(stat->st_mode))
        error_explain(err, HUTCH_ERR_INVALID, "name a file in it", "%s is a folder", shown);
    else
        error_explain(err, HUTCH_ERR_INVALID, "reach it with a command, such as cat",
                      "%s is a %s, not a regular file", shown, kind);
    error_set_errnum(err, S_ISDIR(stat->st_mode) ? EISDIR : ENXIO);
    return HUTCH_ERR_INVALID;
}

/* With O_NONBLOCK, open fails instead of waiting for a lease to be released, so retry. */
static int open_past_lease(int dir, const char *path, int flags)
{
    for (uint64_t deadline = clock_deadline(MAX_LEASE_MS);; usleep(1000)) {
        int fd = openat(dir, path, flags | O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
        if (fd >= 0 || errno != EWOULDBLOCK || clock_now() >= deadline)
            return fd;
    }
}

hutch_status file_open(int dir, const char *path, int flags, const char *shown, int *fd,
                       struct stat *stat, hutch_error **err)
{
    AUTO_CLOSE int opened = open_past_lease(dir, path, flags);
    if (opened < 0 && errno == ENXIO && fstatat(dir, path, stat, 0) == 0)
        TRY(file_check_regular(stat, shown, err));
    if (opened < 0 || fstat(opened, stat) < 0)
        return error_errno(err, errno, "read %s", shown);
    TRY(file_check_regular(stat, shown, err));
    *fd = take_fd(&opened);
    return HUTCH_OK;
}

bool file_sync(int fd)
{
    return fsync(fd) == 0 || errno == EINVAL || errno == ENOSYS;
}

bool file_sync_parent(const char *path)
{
    AUTO_FREE char *copy = strdup(path);
    AUTO_CLOSE int parent = copy ? open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (parent >= 0 || errno != EACCES)
        return parent >= 0 && file_sync(parent);
    sync(); /* the only way for a folder that may be written but not read */
    return true;
}

bool file_read_link(int dir, const char *path, char target[PATH_MAX])
{
    ssize_t size = readlinkat(dir, path, target, PATH_MAX - 1);
    target[size < 0 ? 0 : size] = '\0';
    return size >= 0;
}

int file_open_parent(int dir, const char *path, const char **name)
{
    int flags = O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
    dir = openat(dir, *path == '/' ? "/" : ".", flags);
    *name = path + strspn(path, "/");
    for (const char *end; dir >= 0 && (end = strchr(*name, '/')); *name = end + 1) {
        char step[NAME_MAX + 2]; /* one extra byte, so that an overlong name still fails */
        snprintf(step, sizeof(step), "%.*s", (int)(end - *name), *name);
        AUTO_CLOSE int parent = dir;
        dir = openat(parent, step, flags);
    }
    return dir;
}

/* copy_file_range shares blocks where it can, but does not cross filesystems. */
bool file_copy_bytes(int from, int to, size_t size)
{
    ssize_t copied = 1;
    while (size > 0 && (copied = copy_file_range(from, NULL, to, NULL, size, 0)) > 0)
        size -= (size_t)copied;
    while (size > 0 && (copied = sendfile(to, from, NULL, size)) > 0)
        size -= (size_t)copied;
    return copied >= 0;
}

const char *file_last_name(const char *path, size_t *length)
{
    size_t end = strlen(path);
    while (end > 0 && path[end - 1] == '/')
        end--;
    size_t start = end;
    while (start > 0 && path[start - 1] != '/')
        start--;
    *length = end - start;
    return path + start;
}

hutch_status file_follow(const char *path, struct buffer *out, hutch_error **err)
{
    buffer_append(out, path, strlen(path));
    for (int links = 0; links <= MAX_LINKS; links++) {
        char target[PATH_MAX];
        size_t length;
        TRY(buffer_check(out, err));
        if (!file_read_link(AT_FDCWD, out->data, target))
            return HUTCH_OK;
        size_t parent = (size_t)(file_last_name(out->data, &length) - out->data);
        buffer_truncate(out, *target == '/' ? 0 : parent);
        buffer_append(out, target, strlen(target));
    }
    return error_errno(err, ELOOP, "follow %s", path);
}

static void go_up(struct buffer *path)
{
    const char *slash = strrchr(buffer_text(path), '/');
    buffer_truncate(path, slash ? (size_t)(slash - path->data) : 0);
}

static hutch_status resolve(const char *path, struct buffer *out, unsigned *links,
                            hutch_error **err)
{
    if (*path == '/')
        buffer_truncate(out, 0);
    for (size_t length; *(path += strspn(path, "/")); path += length) {
        char target[PATH_MAX];
        length = strcspn(path, "/");
        if (length <= 2 && strspn(path, ".") == length) {
            if (length == 2)
                go_up(out);
            continue;
        }
        buffer_printf(out, "/%.*s", (int)length, path);
        TRY(buffer_check(out, err));
        if (!file_read_link(AT_FDCWD, out->data, target))
            continue;
        if (++*links > MAX_LINKS)
            return error_errno(err, ELOOP, "follow %s", out->data);
        go_up(out);
        TRY(resolve(target, out, links, err));
    }
    return HUTCH_OK;
}

hutch_status file_resolve(const char *path, struct buffer *out, hutch_error **err)
{
    return resolve(path, out, &(unsigned){0}, err);
}

hutch_status file_give(const struct file_owner *owner, int dir, const char *path, const char *shown,
                       hutch_error **err)
{
    if (!owner ||
        fchownat(dir, path, owner->uid, owner->gid, AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) == 0)
        return HUTCH_OK;
    if (errno == EINVAL)
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "cannot change the owner of %s: the box has no such id", shown);
    return error_errno(err, errno, "change the owner of %s", shown);
}

hutch_status file_make_parents(const char *path, size_t *made, hutch_error **err)
{
    return file_make_parents_for(NULL, path, made, err);
}

hutch_status file_make_parents_for(const struct file_owner *owner, const char *path, size_t *made,
                                   hutch_error **err)
{
    *made = 0;
    if (strlen(path) >= PATH_MAX)
        return error_errno(err, ENAMETOOLONG, "make %.200s...", path);
    AUTO_FREE char *copy = strdup(path);
    if (!copy)
        return error_no_memory(err);

    const char *parent = dirname(copy);
    if (access(parent, F_OK) == 0 || errno != ENOENT || strcmp(parent, path) == 0)
        return HUTCH_OK;
    TRY(file_make_parents_for(owner, parent, made, err));
    if (mkdir(parent, 0777) == 0) {
        ++*made;
        return file_give(owner, AT_FDCWD, parent, parent, err);
    }
    if (errno != EEXIST)
        return error_errno(err, errno, "make the folder %s", parent);
    *made = 0; /* another process is using them now */
    return HUTCH_OK;
}

void file_remove_parents(const char *path, size_t made)
{
    AUTO_FREE char *copy = made ? strdup(path) : NULL;
    for (char *parent = copy; parent && made > 0 && strchr(parent + 1, '/');) {
        parent = dirname(parent);
        if (rmdir(parent) == 0)
            made--;
        else if (errno != ENOENT && errno != ENAMETOOLONG)
            break;
    }
}
