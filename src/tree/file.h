/* Operations on single files, where a name may turn out to be any type of file. */
#pragma once

#include <hutch/files.h>
#include <limits.h>
#include <sys/stat.h>

#include "base/buffer.h"

/* As chown(2) takes them: -1 leaves one as it is. */
struct file_owner {
    uid_t uid;
    gid_t gid;
};

/* Gives `path`, which may be "" for `dir` itself, to `owner` unless that is NULL. It follows no
 * link at the end. Errors name `shown`. */
hutch_status file_give(const struct file_owner *owner, int dir, const char *path, const char *shown,
                       hutch_error **err);

hutch_file_type file_type_of(const struct stat *stat);

/* Fails, and says what `shown` is instead, unless it is a regular file. */
hutch_status file_check_regular(const struct stat *stat, const char *shown, hutch_error **err);

/* Opens a regular file to read, and waits for a lease but never on a FIFO or a device. Errors name
 * `shown`. */
hutch_status file_open(int dir, const char *path, int flags, const char *shown, int *fd,
                       struct stat *stat, hutch_error **err);

/* fsync, where a filesystem that has none is no failure. False, with errno, on failure. */
bool file_sync(int fd);
/* The same for the directory that contains `path`, which makes a new name there durable. */
bool file_sync_parent(const char *path);

/* readlinkat, with a NUL. False, with errno, on failure. */
bool file_read_link(int dir, const char *path, char target[PATH_MAX]);

/* Opens the directory that contains `path`, as O_PATH, and sets *name to the last component. It
 * walks one component at a time from `dir`, and follows no symlink. Returns -1 and sets errno on
 * failure: ENOTDIR if a symlink is in the way. */
int file_open_parent(int dir, const char *path, const char **name);

/* Copies `size` bytes, or to the end. False, with errno, on failure. */
bool file_copy_bytes(int from, int to, size_t size);

/* Follows links at the end of the absolute `path`, to a name that need not exist. */
hutch_status file_follow(const char *path, struct buffer *out, hutch_error **err);

/* Appends the absolute `path` with no link, "." or ".." in it, and "" for the root. Names that are
 * not there are kept. */
hutch_status file_resolve(const char *path, struct buffer *out, hutch_error **err);

/* Where the last name in `path` starts, and its length without the slashes after it. */
const char *file_last_name(const char *path, size_t *length);

/* Creates the parent directories of `path`. Sets *made to how many, even on failure, so that they
 * can be removed again. */
hutch_status file_make_parents(const char *path, size_t *made, hutch_error **err);
/* The same, and gives each to `owner` unless that is NULL. */
hutch_status file_make_parents_for(const struct file_owner *owner, const char *path, size_t *made,
                                   hutch_error **err);
void file_remove_parents(const char *path, size_t made);
