/* The calls that move a file's bytes. */
#include <poll.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/sigpipe.h"
#include "sandbox/files/file_call.h"
#include "tree/pack.h"
#include "tree/unpack.h"

/* Reads into memory are limited, because a box can instantly make a sparse file of any size. */
enum {
    DEFAULT_MAX_READ = 1 << 30
};

static hutch_status write_to(int fd, struct message data, const hutch_cancel *cancel,
                             hutch_error **err)
{
    if (cancel)
        TRY(io_wait(fd, POLLOUT, HUTCH_FOREVER, cancel, err));
    AUTO(sigpipe_release) struct sigpipe held = sigpipe_hold();
    return io_write_all(fd, data.data, data.size) ? HUTCH_OK
                                                  : error_errno(err, errno, "write the output");
}

/* Where a file's bytes go: to `memory` or `callback` if one is set, and otherwise to `fd`. */
struct sink {
    struct buffer *memory;
    int fd;
    hutch_file_sink_fn callback;
    void *payload;
    uint64_t total;
    bool has_failed, has_opened;
};

static hutch_status keep(struct sink *sink, struct message piece, const hutch_cancel *cancel,
                         hutch_error **err)
{
    if (sink->memory)
        buffer_append(sink->memory, piece.data, piece.size);
    hutch_status status = sink->memory ? buffer_check(sink->memory, err)
                          : sink->callback
                              ? sink->callback(piece.data, piece.size, sink->payload, err)
                              : write_to(sink->fd, piece, cancel, err);
    sink->has_failed = status != HUTCH_OK;
    return status;
}

static hutch_status tell_opened(struct file_call *file_call, bool *goes_on, hutch_error **err)
{
    AUTO(strv_done) struct strv attributes = {0};
    struct message fields;
    hutch_file_entry entry;
    TRY(file_call_next(file_call, FILES_TAG_ENTRY, &fields, err));
    TRY(file_call_read_entry(fields, &attributes, &entry, err));
    *goes_on = file_call->options.on_open(&entry, file_call->options.payload);
    return HUTCH_OK;
}

static hutch_status read_rest(hutch_sandbox *sandbox, const char *path,
                              const hutch_file_options *given, struct sink *sink, hutch_error **err)
{
    AUTO(file_call_done) struct file_call file_call = {0};
    TRY(file_call_prepare(&file_call, sandbox, FILES_READ, path, given, err));
    uint64_t length = file_call.options.length;
    if (length && sink->total == length)
        return HUTCH_OK;
    message_put_number(&file_call.request, FILES_TAG_OFFSET,
                       file_call.options.offset + sink->total);
    message_put_number(&file_call.request, FILES_TAG_LENGTH, length ? length - sink->total : 0);
    bool wants_entry = file_call.options.on_open && !sink->has_opened, goes_on = true;
    if (wants_entry)
        message_put_number(&file_call.request, FILES_TAG_MANNER, FILES_ENTRY_FIRST);
    TRY(file_call_start(&file_call, err));
    if (wants_entry)
        TRY(tell_opened(&file_call, &goes_on, err));
    sink->has_opened = true;

    while (goes_on) {
        struct message piece;
        TRY(work_read(&file_call.work, &piece, err));
        if (piece.size == 0)
            return HUTCH_OK;
        sink->total += piece.size;
        if (length && sink->total > length)
            return error_set(err, HUTCH_ERR_PROTOCOL, "the guest sent more than was asked for");
        if (!length && sink->memory && sink->total > DEFAULT_MAX_READ)
            return error_explain(err, HUTCH_ERR_OUT_OF_RANGE,
                                 "give a length, or read it into a descriptor", "%s is over 1 GiB",
                                 path);
        TRY(keep(sink, piece, file_call.options.cancel, err));
    }
    return HUTCH_OK;
}

/* If the connection to a remote box is lost, the read resumes once, from the same offset. */
static hutch_status read_file(hutch_sandbox *sandbox, const char *path,
                              const hutch_file_options *given, struct sink sink, hutch_error **err)
{
    hutch_status status = read_rest(sandbox, path, given, &sink, err);
    if (!sandbox->provider->relayed || sink.has_failed ||
        (status != HUTCH_ERR_UNAVAILABLE && status != HUTCH_ERR_TIMEOUT))
        return status;
    error_clear(err);
    return read_rest(sandbox, path, given, &sink, err);
}

static hutch_status check_descriptor(int fd, int wrong_way, hutch_error **err)
{
    int flags = fcntl(fd, F_GETFL);
    if (flags >= 0 && (flags & O_ACCMODE) != wrong_way)
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_INVALID, "descriptor %d is not open for %s", fd,
                     wrong_way == O_RDONLY ? "writing" : "reading");
}

hutch_status hutch_files_read(hutch_sandbox *sandbox, const char *path,
                              const hutch_file_options *options, char **data, size_t *size,
                              hutch_error **err)
{
    AUTO(buffer_done) struct buffer memory = {0};
    TRY(file_call_result(sandbox, read_file(sandbox, path, options, (struct sink){&memory}, err),
                         err));
    size_t total = memory.size;
    TRY(buffer_take(&memory, data, err));
    if (size)
        *size = total;
    return HUTCH_OK;
}

hutch_status hutch_files_read_fd(hutch_sandbox *sandbox, const char *path, int fd,
                                 const hutch_file_options *options, hutch_error **err)
{
    TRY(check_descriptor(fd, O_RDONLY, err));
    return file_call_result(sandbox,
                            read_file(sandbox, path, options, (struct sink){.fd = fd}, err), err);
}

hutch_status hutch_files_read_stream(hutch_sandbox *sandbox, const char *path,
                                     const hutch_file_options *options, hutch_file_sink_fn callback,
                                     void *payload, hutch_error **err)
{
    if (!callback)
        return error_set(err, HUTCH_ERR_INVALID, "the callback is NULL");
    struct sink sink = {.callback = callback, .payload = payload};
    return file_call_result(sandbox, read_file(sandbox, path, options, sink, err), err);
}

/* What is written: the tree at `local`, or a file from `callback`, or else one of `data` and `fd`.
 */
struct source {
    const char *local;
    struct message data;
    int fd;
    unsigned manner;
    hutch_file_source_fn callback;
    void *payload;
};

static hutch_status next_piece(void *payload, struct message *piece, hutch_error **err)
{
    const struct source *source = payload;
    const void *data = NULL;
    size_t size = 0;
    TRY(source->callback(&data, &size, source->payload, err));
    *piece = (struct message){size ? data : "", size};
    return HUTCH_OK;
}

static hutch_status send_pack(hutch_sandbox *sandbox, enum files_call call, const char *path,
                              const hutch_file_options *given, struct source source,
                              hutch_error **err)
{
    AUTO(file_call_done) struct file_call file_call = {0};
    TRY(file_call_prepare(&file_call, sandbox, call, path, given, err));
    const hutch_file_options *options = &file_call.options;
    if (!source.local && options->flags & HUTCH_FILE_NO_REPLACE)
        source.manner |= FILES_NO_REPLACE;
    if (!source.local && options->flags & HUTCH_FILE_NO_SYNC)
        source.manner = (source.manner & ~FILES_DURABLE) | FILES_NO_SYNC;
    message_put_number(&file_call.request, FILES_TAG_MANNER, source.manner);
    TRY(file_call_start(&file_call, err));
    struct pack pack = {work_write,
                        work_send_file,
                        &file_call.work,
                        options->ignore,
                        .holes = call == FILES_UNPACK_HOLES,
                        .cancel = options->cancel};
    int mode = options->flags & HUTCH_FILE_MODE ? (int)options->mode : -1;
    TRY(source.local      ? pack_path(&pack, source.local, err)
        : source.callback ? pack_stream(&pack, mode, next_piece, &source, err)
                          : pack_file(&pack, mode, &source.data, 1, source.fd, err));
    return work_finish(&file_call.work, err);
}

/* An older guest refuses holes before it writes anything. The upload is then repeated with zeros in
 * their place. */
static hutch_status upload(hutch_sandbox *sandbox, const char *local, int fd, const char *path,
                           const hutch_file_options *given, hutch_error **err)
{
    struct source source = {local, .fd = fd, .manner = FILES_DURABLE};
    struct stat input;
    off_t start =
        !local && fstat(fd, &input) == 0 && S_ISREG(input.st_mode) ? lseek(fd, 0, SEEK_CUR) : -1;
    if (local || start >= 0) {
        hutch_status status = send_pack(sandbox, FILES_UNPACK_HOLES, path, given, source, err);
        if (status != HUTCH_ERR_UNSUPPORTED || (!local && lseek(fd, start, SEEK_SET) < 0))
            return status;
        error_clear(err);
    }
    return send_pack(sandbox, FILES_UNPACK, path, given, source, err);
}

hutch_status hutch_files_write(hutch_sandbox *sandbox, const char *path, const void *data,
                               size_t size, const hutch_file_options *options, hutch_error **err)
{
    if (!data && size > 0)
        return error_set(err, HUTCH_ERR_INVALID, "the data is NULL, but its size is not 0");
    struct source source = {.data = {data, size}, .fd = -1};
    return file_call_result(sandbox, send_pack(sandbox, FILES_UNPACK, path, options, source, err),
                            err);
}

hutch_status hutch_files_write_fd(hutch_sandbox *sandbox, const char *path, int fd,
                                  const hutch_file_options *options, hutch_error **err)
{
    TRY(check_descriptor(fd, O_WRONLY, err));
    return file_call_result(sandbox, upload(sandbox, NULL, fd, path, options, err), err);
}

hutch_status hutch_files_write_stream(hutch_sandbox *sandbox, const char *path,
                                      const hutch_file_options *options,
                                      hutch_file_source_fn callback, void *payload,
                                      hutch_error **err)
{
    if (!callback)
        return error_set(err, HUTCH_ERR_INVALID, "the callback is NULL");
    struct source source = {.manner = FILES_DURABLE, .callback = callback, .payload = payload};
    return file_call_result(sandbox, send_pack(sandbox, FILES_UNPACK, path, options, source, err),
                            err);
}

hutch_status hutch_files_upload(hutch_sandbox *sandbox, const char *local, const char *remote,
                                const hutch_file_options *options, hutch_error **err)
{
    TRY(file_call_check_path(local, err));
    hutch_status status =
        file_call_result(sandbox, upload(sandbox, local, -1, remote, options, err), err);
    if (status == HUTCH_ERR_FILE_NOT_FOUND && access(local, F_OK) < 0)
        return error_fixed_hint(err, status,
                                "check the name; the source is on the host, where a relative path "
                                "starts at the current folder");
    return status;
}

static hutch_status download(hutch_sandbox *sandbox, const char *remote, const char *local,
                             const hutch_file_options *given, hutch_error **err)
{
    AUTO(file_call_done) struct file_call file_call = {0};
    AUTO(unpack_done) struct unpack unpack = {0};
    TRY(file_call_prepare(&file_call, sandbox, FILES_PACK, remote, given, err));
    message_put_number(&file_call.request, FILES_TAG_MANNER, FILES_HOLES);
    TRY(unpack_begin(&unpack, local, false, err));
    unpack.download_filter = (struct download_filter){
        file_call.options.include, file_call.options.on_skip, file_call.options.payload};
    TRY(file_call_start(&file_call, err));
    TRY(work_unpack(&file_call.work, &unpack, err));
    TRY(unpack_commit(&unpack, err));
    return stage_sync(unpack.stage, err);
}

hutch_status hutch_files_download(hutch_sandbox *sandbox, const char *remote, const char *local,
                                  const hutch_file_options *options, hutch_error **err)
{
    TRY(file_call_check_path(local, err));
    return file_call_result(sandbox, download(sandbox, remote, local, options, err), err);
}
