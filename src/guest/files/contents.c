/* The calls that move a file's bytes. */
#include <stdio.h>

#include "base/io.h"
#include "guest/files/calls.h"
#include "tree/file.h"
#include "tree/pack.h"
#include "tree/unpack.h"

enum {
    MAX_SPLICE = 1 << 30
};

/* Sends `fd` until `*left` is 0 or it ends. Not every file can be spliced. */
static hutch_status send_out(int fd, uint64_t *left, const char *name, hutch_error **err)
{
    char data[64 << 10];
    for (ssize_t size = 1; *left > 0 && size > 0; *left -= (uint64_t)size) {
        size = splice(fd, NULL, STDOUT_FILENO, NULL, *left < MAX_SPLICE ? *left : MAX_SPLICE, 0);
        if (size >= 0)
            continue;
        size = read(fd, data, *left < sizeof(data) ? *left : sizeof(data));
        if (size < 0 || !io_write_all(STDOUT_FILENO, data, (size_t)size))
            return error_errno(err, errno, "read %s", name);
    }
    return HUTCH_OK;
}

hutch_status files_read(const char *path, struct message request, hutch_error **err)
{
    struct stat stat;
    AUTO_CLOSE int fd = -1;
    TRY(file_open(AT_FDCWD, path, 0, path, &fd, &stat, err));
    if (files_asks(request, FILES_ENTRY_FIRST)) {
        struct walk_entry entry = {AT_FDCWD, path, .stat = stat};
        TRY(files_describe(&(struct files_describer){request}, path, &entry, err));
        if (fflush(stdout) != 0)
            return error_errno(err, errno, "answer");
    }
    uint64_t offset = message_number(request, FILES_TAG_OFFSET);
    uint64_t length = message_number(request, FILES_TAG_LENGTH);
    if (offset > INT64_MAX - MAX_SPLICE || (offset > 0 && lseek(fd, (off_t)offset, SEEK_SET) < 0))
        return offset >= (uint64_t)stat.st_size ? HUTCH_OK
                                                : error_errno(err, errno, "seek in %s", path);
    return send_out(fd, &(uint64_t){length ? length : UINT64_MAX}, path, err);
}

static hutch_status write_out(void *payload, const char *data, size_t size, hutch_error **err)
{
    return io_write_all(STDOUT_FILENO, data, size) ? HUTCH_OK : error_errno(err, errno, "answer");
}

static hutch_status send_exactly(void *payload, int fd, size_t size, hutch_error **err)
{
    uint64_t left = size;
    TRY(send_out(fd, &left, "a file", err));
    return left > 0 ? io_file_shrank(err) : HUTCH_OK;
}

hutch_status files_pack(const char *path, struct message request, hutch_error **err)
{
    AUTO(strv_done) struct strv ignore = {0};
    message_list(request, FILES_TAG_IGNORE, &ignore);
    TRY(strv_check(&ignore, err));
    struct pack pack = {write_out, send_exactly, .ignore = strv_list(&ignore),
                        .holes = files_asks(request, FILES_HOLES)};
    return pack_path(&pack, path, err);
}

hutch_status files_unpack(const char *path, struct message request, hutch_error **err)
{
    AUTO(buffer_done) struct buffer target = {0};
    AUTO(unpack_done) struct unpack unpack = {0};
    AUTO(strv_done) struct strv attributes = {0};
    struct file_owner owner;
    struct stage_extras extras = {.skips_sync = files_asks(request, FILES_NO_SYNC)};
    TRY(files_owner(request, &owner, &extras.owner, err));
    message_list(request, FILES_TAG_ATTRIBUTE, &attributes);
    TRY(strv_check(&attributes, err));
    extras.attributes = strv_list(&attributes);
    TRY(file_follow(path, &target, err));
    files_defer_stop();
    TRY(unpack_begin(&unpack, target.data, true, err));
    stage_set_extras(unpack.stage, extras);
    if (files_asks(request, FILES_NO_REPLACE))
        stage_forbid_replacing(unpack.stage);
    for (bool ended = false; !ended && !unpack.whole;) {
        TRY(unpack_read(&unpack, STDIN_FILENO, &ended, err));
        TRY(files_check_stop(err));
    }
    TRY(unpack_commit(&unpack, err));
    return files_asks(request, FILES_DURABLE) ? stage_sync(unpack.stage, err) : HUTCH_OK;
}
