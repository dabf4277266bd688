#include "guest/worker.h"

#include <stdio.h>
#include <stdio_ext.h>
#include <string.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/io.h"
#include "guest/guest.h"
#include "guest/workdir.h"
#include "jail/users.h"
#include "protocol/guest.h"

enum {
    IDLE_MS = 200
};

/* The guest and a worker share a socket. The guest sends GUEST_OPEN, with the request and its pipe,
 * and the worker answers GUEST_END, with any error. A worker exits with 0 only between calls. */
struct worker {
    struct peer peer; /* first, so that a peer is its worker */
    struct worker *prev, *next;
    struct job *job; /* NULL once it has ended */
    struct worker_call *call;
    struct buffer ending;
    bool is_connected, has_answered, has_left_cleanly;
};

static struct worker *workers;

/* In the worker. */

/* Who a new worker would be. The box may change its users at any time. */
static bool resolve(struct message request, struct user *out)
{
    return user_resolve_any(AT_FDCWD, message_string(request, GUEST_TAG_USER), out, NULL) ==
           HUTCH_OK;
}

static bool is_fit_for(struct message request, struct message first, const struct user *was)
{
    struct user now;
    return strcmp(message_string(request, GUEST_TAG_USER) ?: "",
                  message_string(first, GUEST_TAG_USER) ?: "") == 0 &&
           resolve(request, &now) && now.uid == was->uid && now.gid == was->gid &&
           now.group_count == was->group_count &&
           memcmp(now.groups, was->groups, now.group_count * sizeof(gid_t)) == 0 &&
           !workdir_is_missing(request);
}

/* Moves the socket off stdio, and leaves there the read end of a pipe that has no writer. */
static hutch_status take_socket(struct link *link, hutch_error **err)
{
    AUTO_CLOSE int closed = -1;
    AUTO_CLOSE int writer = -1;
    link_init(link, fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0));
    TRY(io_pipe(&closed, &writer, err));
    for (int fd = 0; fd < 3; fd++)
        if (link->fd < 0 || dup2(closed, fd) < 0)
            return error_errno(err, errno, "set up the worker's stdio");
    return HUTCH_OK;
}

static hutch_status run_call(struct frame *frame, worker_fn *run, hutch_error **err)
{
    if (frame->fd_count != 1)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the call has no pipe");
    AUTO_CLOSE int pipe = take_fd(&frame->fds[0]);
    int place = (fcntl(pipe, F_GETFL) & O_ACCMODE) == O_RDONLY ? STDIN_FILENO : STDOUT_FILENO;
    if (dup2(pipe, place) < 0)
        return error_errno(err, errno, "set up the worker's stdio");
    hutch_status status = run(frame->body, err);
    __fpurge(stdout); /* a failed call may have left part of its output */
    clearerr(stdout);
    dup2(STDERR_FILENO, place);
    return status;
}

static hutch_status answer(struct link *link, struct frame *frame, worker_fn *run,
                           hutch_error **err)
{
    AUTO(error_clear) hutch_error *failure = NULL;
    AUTO(buffer_done) struct buffer fields = {0};
    if (run_call(frame, run, &failure) != HUTCH_OK)
        message_put_error(&fields, failure);
    TRY(buffer_check(&fields, err));
    TRY(link_queue(link, &(struct frame){GUEST_END, .body = message_of(&fields)}, err));
    return link_drain(link, HUTCH_FOREVER, err);
}

hutch_status worker_serve(struct message first, worker_fn *run, hutch_error **err)
{
    AUTO(link_done) struct link link = {.fd = -1};
    struct frame frame;
    struct user user;
    bool is_known = resolve(first, &user);
    TRY(take_socket(&link, err));
    TRY(link_await(&link, HUTCH_FOREVER, NULL, &frame, err));
    do {
        TRY(answer(&link, &frame, run, err));
        hutch_status status = link_await(&link, clock_deadline(IDLE_MS), NULL, &frame, err);
        if (status != HUTCH_OK)
            return error_pass(HUTCH_ERR_TIMEOUT, status, err);
    } while (is_known && is_fit_for(frame.body, first, &user));
    return HUTCH_OK;
}

/* In the guest. */

static void worker_free(struct worker *worker)
{
    if (worker->job)
        job_abandon(worker->job);
    if (worker->is_connected)
        peer_done(&worker->peer);
    if (worker->prev)
        DL_DELETE(workers, worker);
    buffer_done(&worker->ending);
    free(worker);
}
DEFINE_AUTO(struct worker *, worker_free)

static void end_call(struct worker_call *call, const struct buffer *ending)
{
    call->worker = NULL;
    /* Closed last, so that a client that waits on the pipe wakes to find the stream's end too. */
    AUTO_CLOSE __attribute__((unused)) int pipe = take_fd(&call->pipe);
    call->on_end(ending, call->payload);
}

static hutch_status on_answer(struct peer *peer, struct frame *frame)
{
    struct worker *worker = (struct worker *)peer;
    if (frame->type != GUEST_END || !worker->call)
        return HUTCH_ERR_PROTOCOL;
    AUTO(error_clear) hutch_error *failure = NULL;
    AUTO(buffer_done) struct buffer ending = {0};
    message_error(frame->body, &failure);
    ending_put(&ending, &(struct ending){HUTCH_OUTCOME_EXITED, .failure = failure});
    worker->has_answered = true;
    if (worker->job)
        job_set_idle(worker->job);
    end_call(TAKE_PTR(worker->call), &ending);
    return HUTCH_OK;
}

static hutch_status assign(struct worker_call *call, hutch_error **err);

/* Only when both the job and the socket have ended is it certain that no answer is on its way. */
static void free_if_gone(struct worker *worker)
{
    if (worker->job || worker->is_connected)
        return;
    AUTO(worker_freep) struct worker *gone = worker;
    AUTO(error_clear) hutch_error *failure = NULL;
    if (!gone->call)
        return;
    if (gone->has_answered && gone->has_left_cleanly) {
        if (assign(gone->call, &failure) == HUTCH_OK)
            return;
        buffer_done(&gone->ending);
        message_put_error(&gone->ending, failure);
    }
    end_call(gone->call, &gone->ending);
}

static void on_lost(struct peer *peer)
{
    struct worker *worker = (struct worker *)peer;
    peer_done(peer);
    worker->is_connected = false;
    free_if_gone(worker);
}

static void on_job_end(const struct ending *ending, void *payload)
{
    struct worker *worker = payload;
    worker->job = NULL;
    worker->has_left_cleanly = !ending->failure && ending->exit_code == 0;
    ending_put(&worker->ending, ending);
    free_if_gone(worker);
}

static hutch_status worker_new(const struct worker_call *call, struct worker **out,
                               hutch_error **err)
{
    static const struct peer_handlers handlers = {on_answer, on_lost};
    AUTO(worker_freep) struct worker *worker = calloc(1, sizeof(*worker));
    AUTO(job_close_stdio) int stdio[3] = {-1, -1, -1};
    AUTO(link_done) struct link link = {.fd = -1};
    if (!worker)
        return error_no_memory(err);
    TRY(job_socket_stdio(&link.fd, stdio, err));
    TRY(peer_init(&worker->peer, guest.loop, &link, &handlers, err));
    worker->is_connected = true;

    AUTO(buffer_done) struct buffer setup = {0};
    message_put_fields(&setup, message_of(&call->request),
                       TAG_BIT(GUEST_TAG_USER) | TAG_BIT(GUEST_TAG_WORKDIR) |
                           TAG_BIT(GUEST_TAG_WORKDIR_OWNER));
    TRY(buffer_check(&setup, err));
    TRY(job_start_reusable(message_of(&setup), call->serve, stdio, on_job_end, worker, &worker->job,
                           err));
    DL_APPEND(workers, worker);
    *out = TAKE_PTR(worker);
    return HUTCH_OK;
}

/* The oldest idle worker is taken first, so that those of a burst end once it is over. */
static hutch_status assign(struct worker_call *call, hutch_error **err)
{
    struct worker *worker = workers;
    while (worker && !(worker->job && worker->is_connected && job_claim_idle(worker->job)))
        worker = worker->next;
    if (!worker)
        TRY(worker_new(call, &worker, err));
    worker->call = call;
    call->worker = worker;
    peer_send(&worker->peer, &(struct frame){GUEST_OPEN, .body = message_of(&call->request),
                                             .fds = &call->pipe, .fd_count = 1});
    return HUTCH_OK;
}

hutch_status worker_call_start(struct worker_call *call, struct message request, hutch_error **err)
{
    buffer_append(&call->request, request.data, request.size);
    TRY(buffer_check(&call->request, err));
    return assign(call, err);
}

void worker_call_done(struct worker_call *call)
{
    if (call->worker)
        worker_free(TAKE_PTR(call->worker));
    close_fd(&call->pipe);
    buffer_done(&call->request);
}
