#include "guest/files/events.h"

#include <fcntl.h>
#include <hutch/file_events.h>
#include <linux/magic.h>
#include <poll.h>
#include <stdio.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/vfs.h>
#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "base/clock.h"
#include "base/text.h"
#include "tree/stage.h"

#define EVENTS \
    (IN_CREATE | IN_MODIFY | IN_DELETE | IN_MOVE | IN_ATTRIB | IN_ONLYDIR | IN_EXCL_UNLINK)

/* Linux 5.15's headers lack these. */
enum {
    FUSE_MAGIC = 0x65735546
};
#define CIFS_MAGIC 0xFF534D42U
#define SMB2_MAGIC 0xFE534D42U

struct folder {
    int id;     /* inotify's */
    char *path; /* from the top; NULL once it has been moved away */
    UT_hash_handle hh;
};

static bool has_flag(const struct events *self, unsigned flag)
{
    return message_number(self->request, FILES_TAG_FLAGS) & flag;
}

static const char *join(struct buffer *out, const char *folder, const char *name)
{
    buffer_printf(out, "%s%s%s", folder, *folder && *name ? "/" : "", name);
    return buffer_text(out);
}

static hutch_status emit(struct events *self, hutch_file_event_type type, const char *path,
                         hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0}, whole = {0}, entry = {0};
    message_put_string(&fields, FILES_TAG_PATH, *path ? path : ".");
    message_put_number(&fields, FILES_TAG_TYPE, type);
    bool has_gone = type == HUTCH_FILE_EVENT_REMOVED || type == HUTCH_FILE_EVENT_MOVED_AWAY;
    struct walk_entry file = {AT_FDCWD, join(&whole, self->top, path)};
    if (!has_gone && has_flag(self, HUTCH_FILE_DETAILS) && lstat(file.name, &file.stat) == 0) {
        files_put_entry(&(struct files_describer){self->request}, &entry, file.name, &file);
        message_put_nested(&fields, FILES_TAG_ENTRY, &entry);
    }
    return self->emit(&fields, self->payload, err);
}

static struct folder *find_folder(struct events *self, int id)
{
    struct folder *folder;
    HASH_FIND_INT(self->folders, &id, folder);
    return folder;
}

static void folder_free(struct folder *folder)
{
    free(folder->path);
    free(folder);
}

/* A folder has the same id however often it is added, and wherever it has moved. */
static hutch_status note_folder(struct events *self, int id, const char *path, hutch_error **err)
{
    struct folder *folder = find_folder(self, id);
    if (!folder && (folder = calloc(1, sizeof(*folder)))) {
        folder->id = id;
        HASH_ADD_INT(self->folders, id, folder);
        if (!folder->hh.tbl)
            free(TAKE_PTR(folder));
    }
    if (folder && !folder->path)
        folder->path = strdup(path);
    return folder && folder->path ? HUTCH_OK : error_no_memory(err);
}

static hutch_status cannot_watch(const char *path, hutch_error **err)
{
    if (errno != ENOSPC && errno != EMFILE)
        return error_errno(err, errno, "watch %s", path);
    return error_explain(err, HUTCH_ERR_QUOTA,
                         "end other watches, or raise the limits in /proc/sys/fs/inotify",
                         "cannot watch %s: the host's limit on inotify has been reached", path);
}

/* For a folder beneath the top, which may have gone again. */
static hutch_status add_folder(struct events *self, const char *path, hutch_error **err)
{
    AUTO(buffer_done) struct buffer whole = {0};
    join(&whole, self->top, path);
    TRY(buffer_check(&whole, err));
    int id = inotify_add_watch(self->inotify, whole.data, EVENTS | IN_DONT_FOLLOW | IN_MASK_ADD);
    if (id >= 0)
        return note_folder(self, id, path, err);
    return errno == ENOENT || errno == ENOTDIR || errno == EACCES ? HUTCH_OK
                                                                  : cannot_watch(whole.data, err);
}

struct scan {
    struct events *events;
    const char *path;
    bool is_new; /* all in it was made before it could be watched */
};

static hutch_status scan_entry(struct walk_entry *entry, void *payload, hutch_error **err)
{
    const struct scan *scan = payload;
    AUTO(buffer_done) struct buffer joined = {0};
    const char *path = join(&joined, scan->path, entry->path);
    TRY(buffer_check(&joined, err));
    if ((entry->skip = stage_draft_of(entry->name) != STAGE_NO_DRAFT))
        return HUTCH_OK;
    if (S_ISDIR(entry->stat.st_mode))
        TRY(add_folder(scan->events, path, err));
    if (scan->is_new)
        TRY(emit(scan->events, HUTCH_FILE_EVENT_CREATED, path, err));
    if (scan->is_new && S_ISREG(entry->stat.st_mode) && entry->stat.st_size > 0)
        TRY(emit(scan->events, HUTCH_FILE_EVENT_WRITTEN, path, err));
    return HUTCH_OK;
}

static hutch_status add_beneath(struct events *self, const char *path, bool is_new,
                                hutch_error **err)
{
    AUTO(buffer_done) struct buffer whole = {0};
    struct walk walk = {scan_entry, &(struct scan){self, path, is_new}, .skip_forbidden = true,
                        .needs_only_types = !is_new};
    hutch_status status = walk_tree(AT_FDCWD, join(&whole, self->top, path), &walk, err);
    int errnum = status == HUTCH_OK ? 0 : error_errnum(*err);
    return errnum == ENOENT || errnum == ENOTDIR || errnum == EACCES
               ? error_pass(status, status, err)
               : status;
}

/* If they turn up again beneath the top, that is the very next event. */
static void detach_folders(struct events *self, const char *path)
{
    for (struct folder *folder = self->folders; folder; folder = folder->hh.next)
        if (folder->path && path_beneath(path, folder->path))
            free(TAKE_PTR(folder->path));
}

static hutch_status take_arrival(struct events *self, const struct inotify_event *event,
                                 const char *path, hutch_error **err)
{
    bool was_draft =
        event->cookie && event->cookie == self->draft_cookie && !(event->mask & IN_ISDIR);
    bool descends = event->mask & IN_ISDIR && has_flag(self, HUTCH_FILE_RECURSIVE);
    if (descends)
        TRY(add_folder(self, path, err));
    if (!was_draft || self->draft_is_new)
        TRY(emit(self, HUTCH_FILE_EVENT_CREATED, path, err));
    if (was_draft) {
        TRY(emit(self, HUTCH_FILE_EVENT_ATTRIBUTES, path, err));
        TRY(emit(self, HUTCH_FILE_EVENT_WRITTEN, path, err));
    }
    return descends ? add_beneath(self, path, event->mask & IN_CREATE, err) : HUTCH_OK;
}

static hutch_status take_change(struct events *self, const struct inotify_event *event,
                                const char *path, hutch_error **err)
{
    uint32_t mask = event->mask;
    if (mask & (IN_CREATE | IN_MOVED_TO))
        return take_arrival(self, event, path, err);
    if (mask & IN_MOVED_FROM && mask & IN_ISDIR)
        detach_folders(self, path);
    if (mask & (IN_MOVED_FROM | IN_MOVE_SELF))
        TRY(emit(self, HUTCH_FILE_EVENT_MOVED_AWAY, path, err));
    if (mask & IN_ATTRIB)
        TRY(emit(self, HUTCH_FILE_EVENT_ATTRIBUTES, path, err));
    if (mask & IN_MODIFY)
        TRY(emit(self, HUTCH_FILE_EVENT_WRITTEN, path, err));
    if (mask & (IN_DELETE | IN_DELETE_SELF))
        TRY(emit(self, HUTCH_FILE_EVENT_REMOVED, path, err));
    if (mask & IN_MOVE_SELF) /* the top is no longer what its path names */
        for (struct folder *folder = self->folders; folder; folder = folder->hh.next)
            free(TAKE_PTR(folder->path));
    return HUTCH_OK;
}

static hutch_status take_event(struct events *self, const struct inotify_event *event,
                               hutch_error **err)
{
    if (event->mask & IN_Q_OVERFLOW)
        return error_set(err, HUTCH_ERR_OUT_OF_RANGE,
                         "events in %s came too fast, and some were lost", self->top);
    struct folder *folder = find_folder(self, event->wd);
    if (folder && (!folder->path || event->mask & IN_IGNORED)) {
        inotify_rm_watch(self->inotify, folder->id);
        HASH_DEL(self->folders, folder);
        folder_free(TAKE_PTR(folder));
    }
    /* A folder's parent reports what happens to the folder itself. */
    if (!folder || (event->len == 0 && event->wd != self->top_id))
        return HUTCH_OK;

    const char *name = event->len ? event->name : "";
    enum stage_draft draft = stage_draft_of(name);
    if (draft != STAGE_NO_DRAFT && event->mask & IN_MOVED_FROM) {
        self->draft_cookie = event->cookie;
        self->draft_is_new = draft == STAGE_DRAFT;
    }
    if (draft != STAGE_NO_DRAFT)
        return HUTCH_OK;
    AUTO(buffer_done) struct buffer path = {0};
    join(&path, folder->path, name);
    TRY(buffer_check(&path, err));
    return take_change(self, event, buffer_text(&path), err);
}

/* It reads only what is there at first, since the queue may fill as fast as it is read. */
hutch_status events_read(struct events *self, hutch_error **err)
{
    char data[16 << 10] __attribute__((aligned(__alignof__(struct inotify_event))));
    int left;
    if (ioctl(self->inotify, FIONREAD, &left) < 0)
        return error_errno(err, errno, "watch %s", self->top);
    for (ssize_t size; left > 0; left -= (int)size) {
        if ((size = read(self->inotify, data, sizeof(data))) <= 0)
            return error_errno(err, errno, "watch %s", self->top);
        for (const char *at = data; at < data + size;) {
            const struct inotify_event *event = (const struct inotify_event *)at;
            TRY(take_event(self, event, err));
            at += sizeof(*event) + event->len;
        }
    }
    return HUTCH_OK;
}

/* A container's own files may be on FUSE, and only it changes those. */
static bool is_on_network(const char *path)
{
    struct statfs filesystem, root;
    if (statfs(path, &filesystem) < 0 || statfs("/", &root) < 0 || filesystem.f_type == root.f_type)
        return false;
    uint32_t type = (uint32_t)filesystem.f_type;
    return type == NFS_SUPER_MAGIC || type == SMB_SUPER_MAGIC || type == CIFS_MAGIC ||
           type == SMB2_MAGIC || type == FUSE_MAGIC;
}

hutch_status events_begin(struct events *self, struct message request, hutch_error **err)
{
    self->request = request;
    self->top = message_string(request, FILES_TAG_PATH) ?: "";
    if (files_asks(request, FILES_BARE) && is_on_network(self->top))
        return error_set(err, HUTCH_ERR_INVALID,
                         "cannot watch %s: it is on a network or FUSE mount", self->top);
    if ((self->inotify = inotify_init1(IN_CLOEXEC | IN_NONBLOCK)) < 0 ||
        (self->top_id = inotify_add_watch(self->inotify, self->top,
                                          EVENTS | IN_DELETE_SELF | IN_MOVE_SELF)) < 0)
        return cannot_watch(self->top, err);
    TRY(note_folder(self, self->top_id, "", err));
    return has_flag(self, HUTCH_FILE_RECURSIVE) ? add_beneath(self, "", false, err) : HUTCH_OK;
}

void events_done(struct events *self)
{
    struct folder *folder = self->folders;
    HASH_CLEAR(hh, self->folders);
    for (struct folder *next; folder; folder = next) {
        next = folder->hh.next;
        folder_free(folder);
    }
    close_fd(&self->inotify);
}

struct output {
    uint64_t interval_ms, quiet_at;
};

static hutch_status answer(struct output *output, unsigned tag, struct buffer *fields,
                           hutch_error **err)
{
    output->quiet_at = clock_deadline(output->interval_ms);
    return files_answer(tag, fields, err);
}

static hutch_status answer_event(struct buffer *fields, void *payload, hutch_error **err)
{
    return answer(payload, FILES_TAG_EVENT, fields, err);
}

hutch_status files_events(const char *path, struct message request, hutch_error **err)
{
    struct output output = {message_number(request, FILES_TAG_INTERVAL) ?: HUTCH_FOREVER};
    AUTO(events_done) struct events events = {answer_event, &output, .inotify = -1};
    TRY(events_begin(&events, request, err));
    for (;;) {
        if (clock_now() >= output.quiet_at)
            TRY(answer(&output, FILES_TAG_QUIET, &(struct buffer){0}, err));
        if (fflush(stdout) != 0)
            return error_errno(err, errno, "answer");
        poll(&(struct pollfd){events.inotify, POLLIN}, 1, clock_poll_timeout(output.quiet_at));
        TRY(events_read(&events, err));
    }
}
