/* Each COPY's files come as a tar file, which stays as it is until the builder unpacks it. Its name
 * is whatever the client calls it, so no two templates share one. */
#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/statvfs.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/text.h"
#include "server/e2b/templates/recipe.h"
#include "server/e2b/templates/templates.h"
#include "tree/walk.h"

#define GRANT_UPLOAD "upload"
#define MAX_BYTES (UINT64_C(10) << 30) /* of one owner's */
#define HOST_RESERVE (UINT64_C(1) << 30)

enum {
    LEAST_BYTES = 256 << 10, /* that one counts as, which limits their number */
    LINK_SECONDS = 60 * 60,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* from counting bytes to claiming them */

static const char *subject_of(struct e2b_call *call, uint64_t expires)
{
    return arena_printf(&call->api.arena, "%s/%s/%" PRIu64, call->parts[0], call->parts[1],
                        expires);
}

static hutch_status open_uploads(struct e2b_call *call, int *out, hutch_error **err)
{
    json_auto_t *template = NULL;
    AUTO(buffer_done) struct buffer path = {0};
    TRY(template_find(call->api.key.owner, call->parts[0], &template, err));
    if (strcmp(json_member_text(template, "id"), call->parts[0]) != 0 ||
        !recipe_is_hash(call->parts[1]))
        return error_set(err, HUTCH_ERR_INVALID,
                         "an upload is named by a template's id and a hash");
    TRY(template_folder(call->api.key.owner, call->parts[0], &path, err));
    buffer_printf(&path, "/" TEMPLATE_UPLOADS);
    TRY(buffer_check(&path, err));
    *out = open(buffer_text(&path), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return *out < 0 ? error_errno(err, errno, "open the template's uploads") : HUTCH_OK;
}

hutch_status e2b_link_upload(struct e2b_call *call, hutch_error **err)
{
    char grant[GRANT_SIZE];
    uint64_t expires = clock_wall() / 1000 + LINK_SECONDS;
    AUTO_CLOSE int folder = -1;
    TRY(open_uploads(call, &folder, err));
    TRY(grant_make(&call->api.key, GRANT_UPLOAD, subject_of(call, expires), grant, err));
    bool is_present = utimensat(folder, call->parts[1], NULL, 0) == 0;

    bool has_tls = text_starts_with(server.url, "https:") ||
                   strcmp(e2b_header(call, "x-forwarded-proto"), "https") == 0;
    const char *url =
        arena_printf(&call->api.arena, "%s://%s/templates/%s/files/%s?expires=%" PRIu64 "&grant=%s",
                     has_tls ? "https" : "http",
                     e2b_header(call, call->caller->is_duplex ? ":authority" : "host"),
                     call->parts[0], call->parts[1], expires, grant);
    TRY(arena_check(&call->api.arena, err));
    return e2b_reply(call, 201, json_pack("{sb so}", "present", is_present, "url", json_text(url)),
                     err);
}

struct draft {
    int folder, fd;
    char name[24];
};

static void draft_done(struct draft *draft)
{
    if (draft->fd >= 0)
        unlinkat(draft->folder, draft->name, 0);
    close_fd(&draft->fd);
    close_fd(&draft->folder);
}

static hutch_status count_bytes(struct walk_entry *entry, void *bytes, hutch_error **err)
{
    if (S_ISREG(entry->stat.st_mode) && entry->depth == 2)
        *(uint64_t *)bytes += MAX((uint64_t)entry->stat.st_size, LEAST_BYTES);
    return HUTCH_OK;
}

/* A draft has its whole size at once, so uploads that are under way count too. */
static hutch_status begin_draft(struct draft *draft, const char *owner, uint64_t size,
                                hutch_error **err)
{
    uint64_t limit = MIN(MAX_BYTES, server.quota.disk_bytes), used = MAX(size, LEAST_BYTES);
    AUTO(buffer_done) struct buffer path = {0};
    TRY(template_folder(owner, "", &path, err));
    *draft->name = '.';
    TRY(io_random_hex(draft->name + 1, sizeof(draft->name) - 1, err));

    LOCKED(&lock);
    TRY(walk_tree(AT_FDCWD, path.data, &(struct walk){count_bytes, &used}, err));
    if (size > limit || used > limit)
        return error_set(err, HUTCH_ERR_QUOTA, "%s's uploads may have %" PRIu64 " MiB in all",
                         owner, limit >> 20);
    struct statvfs disk;
    if (fstatvfs(draft->folder, &disk) == 0 &&
        disk.f_bavail * disk.f_frsize <
            size + MIN(HOST_RESERVE, disk.f_blocks * disk.f_frsize / 10))
        return error_set(err, HUTCH_ERR_NO_SPACE, "the server's disk is nearly full");
    draft->fd = openat(draft->folder, draft->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (draft->fd < 0 ||
        (fallocate(draft->fd, 0, 0, (off_t)size) < 0 && ftruncate(draft->fd, (off_t)size) < 0))
        return error_errno(err, errno, "make room for the upload");
    return HUTCH_OK;
}

static hutch_status receive(struct e2b_call *call, int fd, uint64_t left, hutch_error **err)
{
    AUTO(buffer_done) struct buffer piece = {0};
    do {
        buffer_truncate(&piece, 0);
        TRY(e2b_read(call, &piece, err));
        if (piece.size ? piece.size > left : left > 0)
            return error_set(err, HUTCH_ERR_INVALID,
                             "the upload does not match its Content-Length");
        if (!io_write_all(fd, piece.data, piece.size))
            return error_errno(err, errno, "write the upload");
        left -= piece.size;
    } while (piece.size);
    return HUTCH_OK;
}

hutch_status e2b_upload(struct e2b_call *call, hutch_error **err)
{
    AUTO(draft_done) struct draft draft = {-1, -1};
    uint64_t expires = 0;
    TRY(e2b_query_count(call, "expires", &expires, err));
    if (expires < clock_wall() / 1000)
        return error_set(err, HUTCH_ERR_AUTH, "the upload's link has expired");
    TRY(grant_check(e2b_query(call, "grant") ?: "", GRANT_UPLOAD, subject_of(call, expires),
                    &call->api.key, err));
    TRY(e2b_admit(call, err));
    TRY(open_uploads(call, &draft.folder, err));
    uint64_t size = strtoull(e2b_header(call, "content-length"), NULL, 10);
    if (size == 0) {
        call->failure_status = 411;
        return error_set(err, HUTCH_ERR_INVALID, "an upload needs a Content-Length");
    }
    TRY(begin_draft(&draft, call->api.key.owner, size, err));
    TRY(receive(call, draft.fd, size, err));
    if (fdatasync(draft.fd) < 0 ||
        renameat(draft.folder, draft.name, draft.folder, call->parts[1]) < 0)
        return error_errno(err, errno, "keep the upload");
    return e2b_reply(call, 200, json_object(), err);
}

void uploads_trim(const char *folder, uint64_t time)
{
    char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/" TEMPLATE_UPLOADS, folder);
    AUTO(closedirp) DIR *dir = io_open_dir(AT_FDCWD, path);
    struct stat file;
    for (const struct dirent *entry; dir && (entry = io_next_entry(dir));)
        if (fstatat(dirfd(dir), entry->d_name, &file, 0) == 0 && clock_ms_of(file.st_mtim) < time)
            unlinkat(dirfd(dir), entry->d_name, 0);
}
