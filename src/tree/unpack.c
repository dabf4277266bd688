#include "tree/unpack.h"

#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/io.h"
#include "tree/pack.h"

enum {
    MAX_FIELD = 4 * PATH_MAX, /* but for DATA */
    READ_SIZE = 64 << 10,
    LARGE_FILE = 16 << 20,
};

static hutch_status malformed(const char *what, hutch_error **err)
{
    return error_set(err, HUTCH_ERR_PROTOCOL, "the stream of files holds %s", what);
}

hutch_status unpack_begin(struct unpack *unpack, const char *path, bool trusted, hutch_error **err)
{
    *unpack = (struct unpack){.trusted = trusted};
    return stage_new(path, &unpack->stage, err);
}

static bool is_within(const struct unpack *unpack, hutch_file_type type)
{
    return stage_depth(unpack->stage) > 0 && stage_type(unpack->stage) == type;
}

static bool is_one_step(const char *name)
{
    return name && *name && !strchr(name, '/') && strlen(name) <= NAME_MAX &&
           strcmp(name, ".") != 0 && strcmp(name, "..") != 0;
}

static hutch_status take_entry(struct unpack *unpack, struct message fields, hutch_error **err)
{
    bool is_top = stage_depth(unpack->stage) == 0;
    uint64_t type = message_number(fields, PACK_TYPE);
    uint64_t nanoseconds = message_number(fields, PACK_NANOSECONDS);
    if (!is_top && !is_within(unpack, HUTCH_FILE_DIRECTORY))
        return malformed("an entry outside any folder", err);
    if (type > HUTCH_FILE_SYMLINK || nanoseconds > 999999999)
        return malformed("an entry that is no file, folder or link", err);

    struct stage_entry entry = {.type = (hutch_file_type)type,
                                .name = is_top ? NULL : message_string(fields, PACK_NAME),
                                .target = message_string(fields, PACK_TARGET),
                                .identity = message_string(fields, PACK_IDENTITY),
                                .mode = -1,
                                .modified.tv_nsec = UTIME_OMIT};
    if (!is_top && !is_one_step(entry.name))
        return malformed("a name that is not allowed", err);
    if (type == HUTCH_FILE_SYMLINK && (!entry.target || (is_top && !unpack->trusted)))
        return malformed("a link that is not allowed", err);

    /* An untrusted pack must give a mode, or its contents could inherit a setuid file's mode. */
    if (message_has(fields, PACK_MODE))
        entry.mode = (int)(message_number(fields, PACK_MODE) & ALLPERMS &
                           ~(unpack->trusted ? 0U : S_ISUID | S_ISGID));
    else if (!unpack->trusted)
        return malformed("an entry with no mode", err);
    if (message_has(fields, PACK_SECONDS))
        entry.modified =
            (struct timespec){(time_t)message_number(fields, PACK_SECONDS), (long)nanoseconds};
    if (unpack->trusted)
        return stage_open(unpack->stage, &entry, err);
    bool is_skipped;
    TRY(download_filter_open(&unpack->download_filter, unpack->stage, &entry, &is_skipped, err));
    unpack->skipped_depth = is_skipped;
    return HUTCH_OK;
}

/* False if the file was skipped, or is a hard link to an earlier one. */
static bool wants_bytes(const struct unpack *unpack)
{
    return !unpack->skipped_depth && stage_fd(unpack->stage) >= 0;
}

static void count_written(struct unpack *unpack, size_t size)
{
    bool was_large = unpack->file_bytes >= LARGE_FILE;
    unpack->file_bytes += size;
    if (!was_large && unpack->file_bytes >= LARGE_FILE && !stage_skips_sync(unpack->stage))
        flusher_start_file(&unpack->flusher, stage_fd(unpack->stage));
}

static hutch_status take_data(struct unpack *unpack, const char *data, size_t size,
                              hutch_error **err)
{
    unpack->data_left -= size;
    if (!wants_bytes(unpack))
        return HUTCH_OK;
    if (!io_write_all(stage_fd(unpack->stage), data, size))
        return error_errno(err, errno, "write %s", stage_path(unpack->stage));
    count_written(unpack, size);
    return HUTCH_OK;
}

static hutch_status take_hole(struct unpack *unpack, uint64_t size, hutch_error **err)
{
    if (size > INT64_MAX)
        return malformed("a hole that is too long", err);
    int fd = stage_fd(unpack->stage);
    off_t end = lseek(fd, (off_t)size, SEEK_CUR);
    if (end < 0 || ftruncate(fd, end) < 0)
        return error_errno(err, end < 0 ? EFBIG : errno, "write %s", stage_path(unpack->stage));
    return HUTCH_OK;
}

static hutch_status take_end(struct unpack *unpack, hutch_error **err)
{
    if (stage_depth(unpack->stage) == 0)
        return malformed("an end with no entry", err);
    unpack->file_bytes = 0;
    if (!flusher_stop(&unpack->flusher))
        return error_errno(err, errno, "write %s", stage_path(unpack->stage));
    TRY(download_filter_close(&unpack->download_filter, unpack->stage, err));
    unpack->whole = stage_depth(unpack->stage) == 0;
    return HUTCH_OK;
}

/* How many more bytes `field` needs: first for its header, then for its value unless it is DATA. */
static size_t field_lacks(const struct buffer *field)
{
    if (field->size < FIELD_HEADER)
        return FIELD_HEADER - field->size;
    if (message_load(field->data, 2) == PACK_DATA)
        return 0;
    return message_load(field->data + 2, 4) - (field->size - FIELD_HEADER);
}

static hutch_status take_field(struct unpack *unpack, hutch_error **err)
{
    uint64_t tag = message_load(unpack->field.data, 2);
    struct message value = {unpack->field.data + FIELD_HEADER,
                            message_load(unpack->field.data + 2, 4)};
    if ((tag == PACK_DATA || tag == PACK_HOLE) && !unpack->skipped_depth &&
        !is_within(unpack, HUTCH_FILE_REGULAR))
        return malformed("data outside any file", err);
    if (tag == PACK_DATA)
        unpack->data_left = value.size;
    else if (unpack->skipped_depth)
        unpack->skipped_depth = unpack->skipped_depth + (tag == PACK_ENTRY) - (tag == PACK_END);
    else if (tag == PACK_HOLE && wants_bytes(unpack))
        TRY(take_hole(unpack, message_number(message_of(&unpack->field), PACK_HOLE), err));
    else if (tag == PACK_ENTRY)
        TRY(take_entry(unpack, value, err));
    else if (tag == PACK_END)
        TRY(take_end(unpack, err));
    buffer_truncate(&unpack->field, 0);
    return HUTCH_OK;
}

hutch_status unpack_feed(void *payload, const char *data, size_t size, hutch_error **err)
{
    struct unpack *unpack = payload;
    unpack->received += size;
    for (size_t part; size > 0; data += part, size -= part) {
        if (unpack->whole)
            return malformed("more after its end", err);
        part = unpack->data_left ? unpack->data_left : field_lacks(&unpack->field);
        if (!unpack->data_left && part > MAX_FIELD)
            return malformed("a field that is too long", err);
        part = part < size ? part : size;

        if (unpack->data_left) {
            TRY(take_data(unpack, data, part, err));
            continue;
        }
        buffer_append(&unpack->field, data, part);
        TRY(buffer_check(&unpack->field, err));
        if (field_lacks(&unpack->field) == 0)
            TRY(take_field(unpack, err));
    }
    return HUTCH_OK;
}

hutch_status unpack_read(struct unpack *unpack, int pipe, bool *ended, hutch_error **err)
{
    /* If splice fails, the plain read below either works or reports why. */
    if (unpack->data_left >= READ_SIZE && wants_bytes(unpack)) {
        ssize_t moved = splice(pipe, NULL, stage_fd(unpack->stage), NULL, unpack->data_left, 0);
        if (moved > 0) {
            unpack->data_left -= (size_t)moved;
            unpack->received += (size_t)moved;
            count_written(unpack, (size_t)moved);
        }
        if (moved > 0 || (moved < 0 && errno == EINTR))
            return HUTCH_OK;
    }
    char data[READ_SIZE];
    ssize_t size = read(pipe, data, sizeof(data));
    if (size < 0 && (errno == EINTR || errno == EAGAIN))
        return HUTCH_OK;
    if (size < 0)
        return error_errno(err, errno, "read the stream of files");
    *ended = size == 0;
    return unpack_feed(unpack, data, (size_t)size, err);
}

hutch_status unpack_commit(struct unpack *unpack, hutch_error **err)
{
    if (!unpack->whole)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the stream of files was cut short");
    TRY(download_filter_check(&unpack->download_filter, unpack->stage, err));
    return stage_commit(unpack->stage, err);
}

void unpack_done(struct unpack *unpack)
{
    flusher_discard_file(&unpack->flusher);
    stage_free(TAKE_PTR(unpack->stage));
    download_filter_done(&unpack->download_filter);
    buffer_done(&unpack->field);
}
