#include "image/steps/transfer.h"

#include <fnmatch.h>
#include <stdio.h>
#include <sys/param.h>

#include "base/io.h"
#include "base/text.h"
#include "image/extract.h"
#include "image/rooted.h"
#include "image/steps/dockerignore.h"
#include "image/tar.h"
#include "protocol/build.h"
#include "tree/file.h"
#include "tree/hard_links.h"
#include "tree/walk.h"

/* A folder on the way to the entry at hand. It is made only once it is known to be wanted, since an
 * ignored one may hold an exception. */
struct level {
    struct stat stat;
    char name[NAME_MAX + 1];
    bool is_wanted;
    int fd;             /* its copy, or -1 */
    struct buffer path; /* of that, resolved */
};

struct copying {
    struct transfer *job;
    struct message request;
    bool hashes, is_into_folder;
    struct sha256_ctx hash;
    struct hard_links links;
    struct stat store;
    struct disk_meter meter;
    const char *source; /* the resolved path of the folder that is being walked */
    struct level levels[WALK_MAX_DEPTH + 2];
    size_t depth; /* how many of those are in use */
};

/* A file of any type but a folder. */
struct item {
    struct stat stat;
    int fd;                  /* for a regular file; or -1, and it has `contents` */
    struct message contents; /* or a symlink's target */
};

/* Times and the context's owners are left out, as in Docker. */
static void hash_entry(struct copying *self, size_t depth, const char *name, mode_t mode,
                       uint64_t size)
{
    uint64_t numbers[] = {depth, mode, size};
    sha256_update(&self->hash, sizeof(numbers), (const uint8_t *)numbers);
    sha256_update(&self->hash, strlen(name) + 1, (const uint8_t *)name);
}

static struct owner given_owner(const struct copying *self)
{
    return self->job->owner ? *self->job->owner : (struct owner){0};
}

static bool set_metadata(const struct copying *self, int dir, const char *name,
                         const struct stat *stat)
{
    const struct transfer *job = self->job;
    struct owner owner =
        job->owner || job->ignored ? given_owner(self) : place_owner_of(job->ids, stat);
    mode_t mode = stat->st_mode;
    if (message_has(self->request, BUILD_TAG_MODE))
        mode = (mode & S_IFMT) | (mode_t)message_number(self->request, BUILD_TAG_MODE);
    return place_set_access(dir, name, job->ids, owner, mode) &&
           utimensat(dir, name, (struct timespec[]){stat->st_mtim, stat->st_mtim},
                     AT_SYMLINK_NOFOLLOW) == 0;
}

/* Reads the next `left` bytes of a file, or all of `contents`. `out` may be -1. False, with errno,
 * on failure. */
static bool pass_part(struct copying *self, const struct item *item, size_t left, int out)
{
    static uint8_t block[256 << 10];
    if (item->fd < 0) {
        sha256_update(&self->hash, item->contents.size, (const uint8_t *)item->contents.data);
        return out < 0 || io_write_all(out, item->contents.data, item->contents.size);
    }
    if (!self->hashes)
        return out < 0 || file_copy_bytes(item->fd, out, left);
    for (ssize_t size; left > 0; left -= (size_t)size) {
        errno = ENODATA;
        if ((size = read(item->fd, block, left < sizeof(block) ? left : sizeof(block))) <= 0 ||
            (out >= 0 && !io_write_all(out, block, (size_t)size)))
            return false;
        sha256_update(&self->hash, (size_t)size, block);
    }
    return true;
}

/* Reads the size that was hashed, and no more. */
static bool hash_item(struct copying *self, const struct item *item)
{
    return pass_part(self, item, (size_t)item->stat.st_size, -1);
}

static hutch_status write_regular(struct copying *self, const struct item *item, int dir,
                                  const char *name, const char *path, hutch_error **err)
{
    char identity[48];
    bool is_linked = item->stat.st_nlink > 1 && !self->hashes; /* no digest covers the links */
    snprintf(identity, sizeof(identity), "%jx:%jx", (uintmax_t)item->stat.st_dev,
             (uintmax_t)item->stat.st_ino);
    if (is_linked && hard_links_link(&self->links, identity, self->job->to, dir, name))
        return HUTCH_OK;
    AUTO_CLOSE int out = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (out < 0)
        return error_errno(err, errno, "make /%s", path);
    for (size_t left = (size_t)item->stat.st_size, size; left > 0; left -= size) {
        size = item->fd < 0 ? left : MIN(left, DISK_METER_STEP);
        if (!pass_part(self, item, size, out))
            return error_errno(err, errno, "copy to /%s", path);
        TRY(disk_meter_charge(&self->meter, size, 0, err));
    }
    self->job->bytes += (uint64_t)item->stat.st_size;
    return is_linked ? hard_links_note(&self->links, identity, path, out, err) : HUTCH_OK;
}

static hutch_status write_item(struct copying *self, const struct item *item,
                               const struct level *folder, const char *name, hutch_error **err)
{
    mode_t mode = item->stat.st_mode;
    if (self->job->to < 0)
        return hash_item(self, item) ? HUTCH_OK : error_errno(err, errno, "read %s", name);

    AUTO(buffer_done) struct buffer path = {0};
    buffer_printf(&path, "%s%s%s", buffer_text(&folder->path), folder->path.size ? "/" : "", name);
    TRY(buffer_check(&path, err));
    if (unlinkat(folder->fd, name, 0) < 0 && errno != ENOENT)
        return error_errno(err, errno, "replace /%s", path.data);
    TRY(disk_meter_charge(&self->meter, 0, 1, err));
    if (S_ISREG(mode))
        TRY(write_regular(self, item, folder->fd, name, path.data, err));
    else if (!hash_item(self, item) ||
             (S_ISLNK(mode) ? symlinkat(item->contents.data, folder->fd, name)
                            : mkfifoat(folder->fd, name, 0600)) < 0)
        return error_errno(err, errno, "make /%s", path.data);
    return set_metadata(self, folder->fd, name, &item->stat)
               ? HUTCH_OK
               : error_errno(err, errno, "make /%s", path.data);
}

/* Makes the folder `path` in the destination the first level. */
static hutch_status enter_top(struct copying *self, const char *path, hutch_error **err)
{
    struct level *top = &self->levels[0];
    *top = (struct level){.is_wanted = true, .fd = -1};
    self->depth = 1;
    if (self->job->to < 0)
        return HUTCH_OK;
    TRY(place_resolve(self->job->to, path, &top->path, err));
    return place_make_folders(self->job->to, buffer_text(&top->path), self->job->ids,
                              given_owner(self), &top->fd, err);
}

/* A folder gets its metadata last, when its time will change no more. The top keeps its own. */
static hutch_status leave_levels(struct copying *self, size_t depth, hutch_error **err)
{
    while (self->depth > depth) {
        struct level *level = &self->levels[--self->depth];
        AUTO_CLOSE int fd = level->fd;
        AUTO(buffer_done) struct buffer path = level->path;
        if (self->depth > 0 && fd >= 0 && path.size && !set_metadata(self, fd, ".", &level->stat))
            return error_errno(err, errno, "make /%s", path.data);
    }
    return HUTCH_OK;
}

/* A folder merges with one that is there, or with what a symlink there leads to. It replaces any
 * other file. */
static hutch_status want_levels(struct copying *self, hutch_error **err)
{
    for (size_t i = 1; i < self->depth; i++) {
        struct level *level = &self->levels[i], *parent = level - 1;
        if (level->is_wanted)
            continue;
        level->is_wanted = true;
        hash_entry(self, i, level->name, level->stat.st_mode, 0);
        if (self->job->to < 0)
            continue;

        struct stat old;
        AUTO(buffer_done) struct buffer path = {0};
        if (fstatat(parent->fd, level->name, &old, AT_SYMLINK_NOFOLLOW) == 0 &&
            !S_ISDIR(old.st_mode) && !S_ISLNK(old.st_mode))
            unlinkat(parent->fd, level->name, 0);
        buffer_printf(&path, "%s/%s", buffer_text(&parent->path), level->name);
        TRY(buffer_check(&path, err));
        TRY(place_resolve(self->job->to, path.data, &level->path, err));
        TRY(place_make_folders(self->job->to, buffer_text(&level->path), self->job->ids,
                               given_owner(self), &level->fd, err));
        TRY(disk_meter_charge(&self->meter, 0, 1, err));
    }
    return HUTCH_OK;
}

static bool is_ignored(const struct copying *self, const char *path)
{
    return self->job->ignored && dockerignore_excludes(self->job->ignored, path);
}

static bool is_all_ignored(const struct copying *self, const char *path, const struct stat *stat)
{
    return is_ignored(self, path) &&
           !(S_ISDIR(stat->st_mode) && dockerignore_may_except_within(self->job->ignored, path));
}

/* Sockets and devices are left out. */
static hutch_status copy_entry(struct copying *self, const struct walk_entry *entry,
                               const char *path, hutch_error **err)
{
    char target[PATH_MAX];
    struct item item = {entry->stat, -1, {"", 0}};
    AUTO_CLOSE int fd = -1;
    if (S_ISREG(item.stat.st_mode)) {
        TRY(file_open(entry->parent, entry->name, O_NOFOLLOW, path, &fd, &item.stat, err));
        item.fd = fd;
    } else if (S_ISLNK(item.stat.st_mode)) {
        if (!file_read_link(entry->parent, entry->name, target))
            return error_errno(err, errno, "read %s", path);
        item.contents = (struct message){target, strlen(target)};
    } else if (!S_ISFIFO(item.stat.st_mode)) {
        return HUTCH_OK;
    }
    TRY(want_levels(self, err));
    hash_entry(self, self->depth, entry->name, item.stat.st_mode, (uint64_t)item.stat.st_size);
    return write_item(self, &item, &self->levels[self->depth - 1], entry->name, err);
}

/* The store is left out of a context that holds it. */
static hutch_status visit(struct walk_entry *entry, void *payload, hutch_error **err)
{
    struct copying *self = payload;
    AUTO(buffer_done) struct buffer path = {0};
    buffer_printf(&path, "%s%s%s", self->source, *self->source ? "/" : "", entry->path);
    TRY(buffer_check(&path, err));
    TRY(leave_levels(self, entry->depth + 1, err));
    entry->skip = is_all_ignored(self, path.data, &entry->stat) ||
                  (self->job->ignored && entry->stat.st_dev == self->store.st_dev &&
                   entry->stat.st_ino == self->store.st_ino);
    if (entry->skip)
        return HUTCH_OK;
    if (!S_ISDIR(entry->stat.st_mode))
        return copy_entry(self, entry, path.data, err);

    struct level *level = &self->levels[self->depth++];
    *level = (struct level){entry->stat, .fd = -1};
    snprintf(level->name, sizeof(level->name), "%s", entry->name);
    return is_ignored(self, path.data) ? HUTCH_OK : want_levels(self, err);
}

static hutch_status copy_folder(struct copying *self, int folder, const char *path,
                                hutch_error **err)
{
    self->source = path;
    hash_entry(self, 0, "", S_IFDIR, 0);
    TRY(enter_top(self, self->job->destination, err));
    TRY(walk_tree(folder, ".", &(struct walk){visit, self}, err));
    return leave_levels(self, 0, err);
}

/* A file that a source names goes into the destination if that is a folder, and else becomes it. */
static hutch_status copy_named(struct copying *self, const struct item *item, const char *name,
                               hutch_error **err)
{
    const struct transfer *job = self->job;
    AUTO(buffer_done) struct buffer path = {0};
    const char *folder = job->destination;
    hash_entry(self, 0, name, item->stat.st_mode, (uint64_t)item->stat.st_size);
    AUTO_CLOSE int there = job->to < 0 ? -1 : rooted_open(job->to, folder, O_PATH | O_DIRECTORY);
    if (job->to >= 0 && there < 0 && !self->is_into_folder) {
        TRY(place_resolve(job->to, job->destination, &path, err));
        char *slash = strrchr(buffer_text(&path), '/');
        name = slash ? slash + 1 : buffer_text(&path);
        folder = slash ? path.data : "";
        if (slash)
            *slash = '\0';
    }
    TRY(enter_top(self, folder, err));
    TRY(write_item(self, item, &self->levels[0], name, err));
    return leave_levels(self, 0, err);
}

static bool is_archive(int fd)
{
    AUTO(tar_done) struct tar tar = {0};
    struct progress silent = {0};
    struct archive_entry *first = NULL;
    return tar_open(&tar, fd, &silent, NULL) == HUTCH_OK &&
           tar_next(&tar, &first, NULL) == HUTCH_OK && first;
}

static hutch_status unpack(struct copying *self, const struct item *item, const char *name,
                           hutch_error **err)
{
    hash_entry(self, 0, name, item->stat.st_mode, (uint64_t)item->stat.st_size);
    if (!hash_item(self, item) || lseek(item->fd, 0, SEEK_SET) < 0)
        return error_errno(err, errno, "read %s", name);
    TRY(enter_top(self, self->job->destination, err));
    struct extraction extraction = {self->levels[0].fd, self->job->ids, &(struct progress){0},
                                    &self->meter};
    hutch_status status = extract_layer(&extraction, item->fd, err);
    self->job->bytes += extraction.bytes;
    return status == HUTCH_OK ? leave_levels(self, 0, err) : error_wrap(err, status, "%s", name);
}

/* Opens what a source leads to. One that is ignored is as missing, under either of its paths. */
static hutch_status open_source(const struct copying *self, const char *source, struct buffer *path,
                                int *fd, struct stat *stat, hutch_error **err)
{
    const struct transfer *job = self->job;
    TRY(place_resolve(job->from, source, path, err));
    *fd = rooted_open(job->from, buffer_text(path), O_PATH);
    if (*fd < 0 && errno != ENOENT && errno != ENOTDIR)
        return error_errno(err, errno, "open %s", source);
    if (*fd < 0 || fstat(*fd, stat) < 0)
        return error_set(err, HUTCH_ERR_FILE_NOT_FOUND, "%s has no '%s'",
                         job->ignored ? "the context" : "the stage or image", source);
    if (is_all_ignored(self, source, stat) || is_all_ignored(self, buffer_text(path), stat))
        return error_set(err, HUTCH_ERR_FILE_NOT_FOUND, ".dockerignore leaves out '%s'", source);
    return HUTCH_OK;
}

static bool read_link(const struct copying *self, const char *source, struct item *item,
                      char target[PATH_MAX])
{
    AUTO_CLOSE int link = rooted_open(self->job->from, source, O_PATH | O_NOFOLLOW);
    if (link < 0 || fstat(link, &item->stat) < 0 || !S_ISLNK(item->stat.st_mode) ||
        is_ignored(self, source) || !file_read_link(link, "", target))
        return false;
    *item = (struct item){item->stat, -1, {target, strlen(target)}};
    return true;
}

static hutch_status copy_source(struct copying *self, const char *source, hutch_error **err)
{
    char target[PATH_MAX];
    AUTO(buffer_done) struct buffer path = {0};
    AUTO_CLOSE int found = -1;
    AUTO_CLOSE int fd = -1;
    struct item item = {0};
    if (message_has(self->request, BUILD_TAG_KEEPS_LINKS) && read_link(self, source, &item, target))
        return copy_named(self, &item, basename(source), err);
    TRY(open_source(self, source, &path, &found, &item.stat, err));
    if (S_ISDIR(item.stat.st_mode))
        return copy_folder(self, found, buffer_text(&path), err);

    TRY(file_check_regular(&item.stat, source, err));
    TRY(rooted_open_file(self->job->from, buffer_text(&path), &fd, err));
    bool unpacks =
        self->job->to >= 0 && message_has(self->request, BUILD_TAG_UNPACKS) && is_archive(fd);
    if (fstat(item.fd = fd, &item.stat) < 0 || lseek(fd, 0, SEEK_SET) < 0)
        return error_errno(err, errno, "read %s", source);
    return (unpacks ? unpack : copy_named)(self, &item, basename(source), err);
}

static bool has_wildcard(const char *pattern)
{
    return strpbrk(pattern, "*?[");
}

/* Adds what one name of a pattern stands for in `folder`. */
static hutch_status add_matches(const struct copying *self, const char *folder, const char *name,
                                struct strv *out, hutch_error **err)
{
    const char *slash = *folder ? "/" : "";
    if (strcmp(name, "..") == 0 && !*folder && self->job->ignored)
        return error_set(err, HUTCH_ERR_INVALID, "a source is outside the context");
    if (strcmp(name, "..") == 0) {
        const char *last = strrchr(folder, '/') ?: folder;
        strv_addf(out, "%.*s", (int)(last - folder), folder);
    } else if (!has_wildcard(name)) {
        strv_addf(out, "%s%s%s", folder, slash, name);
    } else {
        AUTO_CLOSE int fd = rooted_open(self->job->from, folder, O_PATH | O_DIRECTORY);
        AUTO(closedirp) DIR *dir = fd < 0 ? NULL : io_open_dir(fd, ".");
        for (const struct dirent *entry; dir && (entry = io_next_entry(dir));)
            if (fnmatch(name, entry->d_name, 0) == 0 || strcmp(name, entry->d_name) == 0)
                strv_addf(out, "%s%s%s", folder, slash, entry->d_name);
    }
    return strv_check(out, err);
}

static hutch_status list_sources(const struct copying *self, const char *pattern, struct strv *out,
                                 hutch_error **err)
{
    AUTO_FREE char *copy = strdup(pattern);
    AUTO(strv_done) struct strv paths = {0};
    strv_add(&paths, "");
    if (!copy || paths.failed)
        return error_no_memory(err);
    for (char *rest = copy, *name; (name = strsep(&rest, "/"));) {
        if (!*name || strcmp(name, ".") == 0)
            continue;
        AUTO(strv_done) struct strv folders = paths;
        paths = (struct strv){0};
        for (size_t i = 0; i < folders.count; i++)
            TRY(add_matches(self, folders.items[i], name, &paths, err));
    }
    strv_sort(&paths);
    for (size_t i = 0; i < paths.count; i++) {
        AUTO(buffer_done) struct buffer path = {0};
        AUTO_CLOSE int fd = -1;
        if (!has_wildcard(pattern) ||
            open_source(self, paths.items[i], &path, &fd, &(struct stat){0}, NULL) !=
                HUTCH_ERR_FILE_NOT_FOUND)
            strv_add(out, paths.items[i]);
    }
    return strv_check(out, err);
}

static hutch_status copy_all(struct copying *self, hutch_error **err)
{
    AUTO(strv_done) struct strv patterns = {0}, sources = {0};
    const char *destination = self->job->destination;
    message_list(self->request, BUILD_TAG_SOURCE, &patterns);
    TRY(strv_check(&patterns, err));
    for (size_t i = 0; i < patterns.count; i++)
        TRY(list_sources(self, patterns.items[i], &sources, err));
    if (patterns.count && !sources.count)
        return error_set(err, HUTCH_ERR_FILE_NOT_FOUND, "nothing matches '%s'", *patterns.items);
    if (!sources.count && !message_has(self->request, BUILD_TAG_INLINE))
        return enter_top(self, destination, err);

    self->is_into_folder = sources.count > 1 || !*basename(destination);
    for (size_t i = 0; i < sources.count; i++)
        TRY(copy_source(self, sources.items[i], err));
    MESSAGE_FOREACH (file, self->request, BUILD_TAG_INLINE) {
        struct item item = {{.st_mode = S_IFREG | 0644, .st_mtim.tv_nsec = UTIME_NOW},
                            -1,
                            message_bytes(file, BUILD_TAG_CONTENTS)};
        item.stat.st_size = (off_t)item.contents.size;
        TRY(copy_named(self, &item, message_string(file, BUILD_TAG_DESTINATION) ?: "", err));
    }
    return HUTCH_OK;
}

hutch_status transfer_run(struct transfer *transfer, struct message request, hutch_error **err)
{
    AUTO_FREE struct copying *self = calloc(1, sizeof(*self));
    if (!self)
        return error_no_memory(err);
    self->job = transfer;
    self->request = request;
    self->hashes = message_has(request, BUILD_TAG_HASHES);
    sha256_init(&self->hash);
    AUTO_CLOSE int store = open(".", O_PATH | O_CLOEXEC);
    if (store < 0 || fstat(store, &self->store) < 0)
        return error_errno(err, errno, "examine the store");
    self->meter = disk_meter_begin(store);
    self->meter.limit = message_number(request, BUILD_TAG_ROOM);

    hutch_status status = copy_all(self, err);
    while (self->depth > 0)
        leave_levels(self, 0, NULL);
    hard_links_done(&self->links);
    transfer->digest = digest_finish(&self->hash);
    return status;
}
