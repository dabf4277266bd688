#include "sandbox/work.h"

#include <poll.h>

#include "base/cancel.h"
#include "base/io.h"
#include "base/sigpipe.h"
#include "sandbox/result.h"

enum {
    DEFAULT_SILENCE_MS = 10 * 60 * 1000 /* a search of a large tree can be silent for minutes */
};

static hutch_status judge(struct work *work, struct message end, hutch_error **err)
{
    hutch_result result;
    work->ended = true;
    TRY(result_read_ending(&result, end, err));
    if (result.outcome == HUTCH_OUTCOME_OUT_OF_MEMORY)
        return error_explain(err, HUTCH_ERR_NO_MEMORY, "stop some of its processes",
                             "the box ran out of memory");
    if (result.outcome == HUTCH_OUTCOME_OUT_OF_DISK)
        return error_explain(err, HUTCH_ERR_NO_SPACE, hutch_result_disk_hint(&result), "%s",
                             hutch_result_disk_cause(&result));
    if (result.exit_code != 0)
        return error_explain(err, HUTCH_ERR_UNAVAILABLE, "try again",
                             "something in the box killed the call, with signal %d", result.signal);
    return HUTCH_OK;
}

static hutch_status unexpected(hutch_error **err)
{
    return error_set(err, HUTCH_ERR_PROTOCOL, "the guest answered out of turn");
}

/* Takes the status of a wait, and explains a timeout. Nothing else here can time out. */
static hutch_status waited(const struct work *work, hutch_status status, hutch_error **err)
{
    if (status != HUTCH_ERR_TIMEOUT)
        return status;
    error_clear(err);
    return error_explain(err, status, "see whether it is paused or overloaded",
                         "the box has been silent for %g s, or has fallen that far behind 1 kB/s",
                         (double)work->pace.silence_ms / 1000);
}

static hutch_status write_frames(struct work *work, struct client_input input, hutch_error **err)
{
    struct frame frame;
    if (work->ended)
        return unexpected(err);
    input.more = true;
    TRY(waited(work, call_write(&work->call, &input, &work->pace, work->cancel, &frame, err), err));
    if (frame.type == GUEST_END)
        return judge(work, frame.body, err);
    return frame.type ? unexpected(err) : HUTCH_OK;
}

static hutch_status open_piped(struct work *work, hutch_sandbox *sandbox,
                               enum guest_operation operation, const struct buffer *request,
                               bool has_input, hutch_error **err)
{
    TRY(call_take_turn(&work->call, sandbox, operation, work->cancel, err));
    AUTO_CLOSE int theirs = -1;
    TRY(has_input ? io_pipe(&theirs, &work->pipe, err) : io_pipe(&work->pipe, &theirs, err));
    work->piped = has_input ? WORK_PIPE_IN : WORK_PIPE_OUT;
    if (!io_set_nonblocking(work->pipe))
        return error_errno(err, errno, "make a pipe");

    struct client_input nothing = {.fd = -1, .more = true, .worker_pipe = &theirs};
    TRY(call_open(&work->call, sandbox, operation, request, &nothing, work->cancel, err));
    /* Flush the whole request now, because the next wait is on the pipe and not on the
     * connection. */
    return write_frames(work, nothing, err);
}

hutch_status work_open(struct work *work, hutch_sandbox *sandbox, enum guest_operation operation,
                       struct buffer *request, const hutch_file_options *options, bool has_input,
                       hutch_error **err)
{
    TRY(cancel_check(options->cancel, err));
    *work = (struct work){.cancel = options->cancel,
                          .pace = {options->silence_ms ?: DEFAULT_SILENCE_MS}};
    message_put_string(request, GUEST_TAG_USER, options->user ?: sandbox->user);
    if (!sandbox->provider->relayed)
        return open_piped(work, sandbox, operation, request, has_input, err);
    struct client_input input = {.fd = -1, .more = has_input};
    return call_open(&work->call, sandbox, operation, request, &input, work->cancel, err);
}

static void close_pipe(struct work *work)
{
    if (work->piped)
        close_fd(&work->pipe);
    work->piped = WORK_NO_PIPE;
}

static hutch_status await_pipe(struct work *work, hutch_error **err)
{
    short events = work->piped == WORK_PIPE_IN ? POLLOUT : POLLIN;
    uint64_t deadline = pace_begin_wait(&work->pace);
    hutch_status status = io_wait(work->pipe, events, deadline, work->cancel, err);
    pace_end_wait(&work->pace);
    return waited(work, status, err);
}

/* Writes `size` bytes that are at `data`, or come next in `fd`. */
static hutch_status write_pipe(struct work *work, const char *data, int fd, size_t size,
                               hutch_error **err)
{
    if (size >= IO_DEFAULT_PIPE)
        io_widen_pipe(work->pipe);
    AUTO(sigpipe_release) struct sigpipe held = sigpipe_hold();
    for (size_t done = 0; done < size;) {
        TRY(await_pipe(work, err));
        ssize_t moved = data ? write(work->pipe, data + done, size - done)
                             : splice(fd, NULL, work->pipe, NULL, size - done, SPLICE_F_NONBLOCK);
        if (moved > 0) {
            done += (size_t)moved;
            pace_count_bytes(&work->pace, (size_t)moved);
        } else if (moved == 0) {
            return io_file_shrank(err);
        } else if (errno == EPIPE) {
            TRY(work_finish(work, err));
            return unexpected(err);
        } else if (errno != EAGAIN && errno != EINTR) {
            return error_errno(err, errno, "read the input");
        }
    }
    return HUTCH_OK;
}

hutch_status work_write(void *payload, const char *data, size_t size, hutch_error **err)
{
    struct work *work = payload;
    return work->piped ? write_pipe(work, data, -1, size, err)
                       : write_frames(work, (struct client_input){data, size, -1}, err);
}

hutch_status work_send_file(void *payload, int fd, size_t size, hutch_error **err)
{
    struct work *work = payload;
    return work->piped
               ? write_pipe(work, NULL, fd, size, err)
               : write_frames(work, (struct client_input){.fd = fd, .file_size = size}, err);
}

static hutch_status read_pipe(struct work *work, struct message *out, hutch_error **err)
{
    TRY(await_pipe(work, err));
    char *room = buffer_reserve(&work->piece, GUEST_MAX_DATA);
    if (!room)
        return error_no_memory(err);
    ssize_t size = read(work->pipe, room, GUEST_MAX_DATA);
    if (size == IO_DEFAULT_PIPE)
        io_widen_pipe(work->pipe);
    if (size > 0)
        *out = (struct message){room, (size_t)size};
    else if (size == 0)
        close_pipe(work);
    else if (errno != EAGAIN)
        return error_errno(err, errno, "read from the box");
    return HUTCH_OK;
}

static hutch_status read_frame(struct work *work, struct message *out, hutch_error **err)
{
    struct frame frame;
    uint64_t deadline = pace_begin_wait(&work->pace);
    hutch_status status = call_next(&work->call, deadline, work->cancel, &frame, err);
    pace_end_wait(&work->pace);
    TRY(waited(work, status, err));
    if (frame.type == GUEST_END)
        return judge(work, frame.body, err);
    if (frame.channel == HUTCH_STREAM_STDOUT)
        *out = frame.body;
    return HUTCH_OK;
}

static hutch_status read_more(struct work *work, struct message *out, hutch_error **err)
{
    *out = (struct message){"", 0};
    while (work->piped == WORK_PIPE_OUT && out->size == 0)
        TRY(read_pipe(work, out, err));
    while (!work->ended && out->size == 0)
        TRY(read_frame(work, out, err));
    pace_count_bytes(&work->pace, out->size);
    return HUTCH_OK;
}

hutch_status work_read(struct work *work, struct message *out, hutch_error **err)
{
    *out =
        (struct message){buffer_text(&work->fields) + work->given, work->fields.size - work->given};
    work->given = work->fields.size;
    return out->size ? HUTCH_OK : read_more(work, out, err);
}

hutch_status work_unpack(struct work *work, struct unpack *unpack, hutch_error **err)
{
    if (work->piped) {
        io_widen_pipe(work->pipe);
        for (bool ended = false; !ended;) {
            uint64_t before = unpack->received;
            TRY(await_pipe(work, err));
            TRY(unpack_read(unpack, work->pipe, &ended, err));
            pace_count_bytes(&work->pace, unpack->received - before);
        }
        close_pipe(work);
    }
    for (;;) {
        struct message piece;
        TRY(work_read(work, &piece, err));
        if (piece.size == 0)
            return HUTCH_OK;
        TRY(unpack_feed(unpack, piece.data, piece.size, err));
    }
}

hutch_status work_next_field(struct work *work, unsigned *tag, struct message *value,
                             hutch_error **err)
{
    for (;;) {
        struct message rest = {buffer_text(&work->fields) + work->given,
                               work->fields.size - work->given};
        if (message_first(&rest, tag, value)) {
            work->given = work->fields.size - rest.size;
            return *tag ? HUTCH_OK : unexpected(err);
        }
        if (rest.size > FRAME_MAX_BODY)
            return error_set(err, HUTCH_ERR_PROTOCOL, "a field is over the limit of 4 MiB");
        buffer_consume(&work->fields, work->given);
        work->given = 0;

        struct message piece;
        TRY(read_more(work, &piece, err));
        if (piece.size == 0) {
            *tag = 0;
            return rest.size ? unexpected(err) : HUTCH_OK;
        }
        buffer_append(&work->fields, piece.data, piece.size);
        TRY(buffer_check(&work->fields, err));
    }
}

hutch_status work_finish(struct work *work, hutch_error **err)
{
    struct message piece;
    TRY(work_read(work, &piece, err));
    return piece.size ? unexpected(err) : HUTCH_OK;
}

void work_done(struct work *work)
{
    call_done(&work->call);
    close_pipe(work);
    buffer_done(&work->piece);
    buffer_done(&work->fields);
}
