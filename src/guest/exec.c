/* GUEST_EXEC: a job whose stdio is the stream. */
#include "guest/exec.h"

#include "base/io.h"
#include "guest/job.h"
#include "guest/relay.h"
#include "guest/spawn.h"
#include "guest/worker.h"

struct exec {
    struct stream *stream;
    struct job *job;         /* NULL once it has ended */
    struct worker_call call; /* or this, in place of a job */
    struct inlet input;
    struct outlet outputs[2];
    struct buffer result;
};

static void exec_free(struct exec *exec)
{
    if (exec->job)
        job_abandon(exec->job);
    worker_call_done(&exec->call);
    inlet_close(&exec->input);
    outlet_close(&exec->outputs[0]);
    outlet_close(&exec->outputs[1]);
    buffer_done(&exec->result);
    free(exec);
}
DEFINE_AUTO(struct exec *, exec_free)

static void end_if_done(struct stream *stream)
{
    struct exec *exec = stream->state;
    if (exec->job || exec->call.worker || exec->outputs[0].fd >= 0 || exec->outputs[1].fd >= 0)
        return;
    stream_end(stream, &exec->result, -1);
    exec_free(exec);
}

/* The stream ends when the command does. Its pipes may stay open longer, in a background child. */
static void finish(struct exec *exec)
{
    inlet_close(&exec->input);
    outlet_finish(&exec->outputs[0]);
    outlet_finish(&exec->outputs[1]);
    end_if_done(exec->stream);
}

static void on_job_end(const struct ending *ending, void *payload)
{
    struct exec *exec = payload;
    exec->job = NULL;
    ending_put(&exec->result, ending);
    finish(exec);
}

static void on_call_end(const struct buffer *ending, void *payload)
{
    struct exec *exec = payload;
    buffer_append(&exec->result, ending->data, ending->size);
    exec->result.failed |= ending->failed;
    finish(exec);
}

static void on_frame(struct stream *stream, const struct frame *frame)
{
    struct exec *exec = stream->state;
    hutch_error *err = NULL;
    if (frame->type == GUEST_DATA && inlet_write(&exec->input, frame->body, &err) != HUTCH_OK) {
        stream_fail(stream, err);
        exec_free(exec);
    } else if (frame->type == GUEST_CREDIT) {
        outlet_resume(&exec->outputs[0]);
        outlet_resume(&exec->outputs[1]);
    } else if (frame->type == GUEST_CLOSE && frame->channel == 0) {
        inlet_end(&exec->input);
    } else if (frame->type == GUEST_CLOSE && frame->channel <= 2) {
        outlet_close(&exec->outputs[frame->channel - 1]);
        if (exec->outputs[frame->channel - 1].is_terminal)
            inlet_close(&exec->input); /* the master's other copy, so this hangs up */
        end_if_done(stream);
    } else if (frame->type == GUEST_SIGNAL && exec->job) {
        job_signal(exec->job, (int)message_number(frame->body, GUEST_TAG_SIGNAL));
    } else if (frame->type == GUEST_KILL && exec->job) {
        uint64_t grace_ms = message_number(frame->body, GUEST_TAG_TIMEOUT);
        grace_ms ? job_stop(exec->job, grace_ms) : job_kill(exec->job);
    } else if (frame->type == GUEST_RESIZE) {
        pty_resize(exec->outputs[0].fd, frame->body);
    }
}

static void on_reset(struct stream *stream)
{
    exec_free(stream->state);
}

static struct exec *exec_new(struct stream *stream)
{
    struct exec *exec = malloc(sizeof(*exec));
    if (exec)
        *exec = (struct exec){stream, .call.pipe = -1, .input.fd = -1,
                              .outputs = {{.fd = -1}, {.fd = -1}}};
    return exec;
}

static void hand_to_stream(struct exec *exec)
{
    static const struct stream_handlers handlers = {on_frame, on_reset};
    exec->stream->handlers = &handlers;
    exec->stream->state = exec;
}

static hutch_status connect_pipe(struct exec *exec, unsigned channel, int *theirs,
                                 hutch_error **err)
{
    int ours;
    if (channel == STDIN_FILENO) {
        TRY(io_pipe(theirs, &ours, err));
        return inlet_start(&exec->input, exec->stream, ours, err);
    }
    TRY(io_pipe(&ours, theirs, err));
    return outlet_start(&exec->outputs[channel - 1], exec->stream, channel, ours, end_if_done, err);
}

static hutch_status connect_pipes(struct exec *exec, int stdio[3], hutch_error **err)
{
    for (unsigned channel = 0; channel < 3; channel++)
        TRY(connect_pipe(exec, channel, &stdio[channel], err));
    return HUTCH_OK;
}

static hutch_status connect_terminal(struct exec *exec, struct message request, int stdio[3],
                                     hutch_error **err)
{
    int master;
    TRY(pty_open(request, &master, stdio, err));
    TRY(outlet_start(&exec->outputs[0], exec->stream, HUTCH_STREAM_STDOUT, master, end_if_done,
                     err));
    exec->outputs[0].is_terminal = true;
    TRY(inlet_start(&exec->input, exec->stream, fcntl(master, F_DUPFD_CLOEXEC, 0), err));
    exec->input.is_terminal = true;
    return HUTCH_OK;
}

static hutch_status use_clients_pipe(int pipe, const int stdio[3], hutch_error **err)
{
    bool is_input = (fcntl(pipe, F_GETFL) & O_ACCMODE) == O_RDONLY;
    if (dup3(pipe, stdio[is_input ? STDIN_FILENO : STDOUT_FILENO], O_CLOEXEC) < 0)
        return error_errno(err, errno, "use the client's pipe");
    return HUTCH_OK;
}

hutch_status exec_start_worker(struct stream *stream, struct message request, worker_fn *worker,
                               hutch_error **err)
{
    AUTO(exec_freep) struct exec *exec = exec_new(stream);
    if (!exec)
        return error_no_memory(err);

    AUTO(job_close_stdio) int stdio[3] = {-1, -1, -1};
    if (message_number(request, GUEST_TAG_COLUMNS))
        TRY(connect_terminal(exec, request, stdio, err));
    else
        TRY(connect_pipes(exec, stdio, err));
    if (worker && stream->pipe >= 0)
        TRY(use_clients_pipe(stream->pipe, stdio, err));
    TRY(job_start(request, worker, stdio, on_job_end, exec, &exec->job, err));
    hand_to_stream(TAKE_PTR(exec));
    return HUTCH_OK;
}

hutch_status exec_start_call(struct stream *stream, struct message request, worker_fn *serve,
                             bool has_input, hutch_error **err)
{
    AUTO(exec_freep) struct exec *exec = exec_new(stream);
    if (!exec)
        return error_no_memory(err);
    exec->call = (struct worker_call){serve, -1, on_call_end, exec};
    if (stream->pipe < 0)
        TRY(connect_pipe(exec, has_input ? STDIN_FILENO : STDOUT_FILENO, &exec->call.pipe, err));
    else if ((exec->call.pipe = fcntl(stream->pipe, F_DUPFD_CLOEXEC, 0)) < 0)
        return error_errno(err, errno, "use the client's pipe");
    TRY(worker_call_start(&exec->call, request, err));
    hand_to_stream(TAKE_PTR(exec));
    return HUTCH_OK;
}

hutch_status exec_start_delegated(struct stream *stream,
                                  hutch_status (*delegate)(int pipe, void *payload,
                                                           hutch_error **err),
                                  void *payload, hutch_error **err)
{
    AUTO(exec_freep) struct exec *exec = exec_new(stream);
    AUTO_CLOSE int pipe = -1;
    if (!exec)
        return error_no_memory(err);
    if (stream->pipe < 0)
        TRY(connect_pipe(exec, STDOUT_FILENO, &pipe, err));
    TRY(delegate(pipe < 0 ? stream->pipe : pipe, payload, err));
    ending_put(&exec->result, &(struct ending){HUTCH_OUTCOME_EXITED});
    hand_to_stream(TAKE_PTR(exec));
    end_if_done(stream);
    return HUTCH_OK;
}

hutch_status exec_start(struct stream *stream, struct message request, hutch_error **err)
{
    return exec_start_worker(stream, request, NULL, err);
}
