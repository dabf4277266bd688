#include "guest/job.h"

#include <poll.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/io.h"
#include "guest/guest.h"
#include "guest/spawn.h"
#include "guest/subreaper.h"
#include "protocol/guest.h"
#include "protocol/keeper.h"

/* A job waits for its scope, runs while it has a pid, then waits for the keeper to report its
 * outcome. */
struct job {
    struct job *prev, *next;
    uint32_t scope;
    struct buffer request;
    worker_fn *worker;
    int stdio[3];
    struct child child;
    bool is_reusable;
    enum {
        JOB_WAITING, /* for dismissed jobs to end, before it asks for its scope */
        JOB_ACTIVE,
        JOB_IDLE,
        JOB_DISMISSED,
    } state;
    bool is_early; /* it did not wait for its scope, which its process was already in */
    bool closing;
    bool killed;
    uint64_t early_signals; /* a bit for each signal sent before the process existed */
    int wait_status;
    hutch_error *failure;
    struct event *grace; /* set once it is being stopped */
    uint64_t grace_ends;
    bool outlasted_grace;
    pid_t lingering; /* the process group of a command that ended in its grace period */
    struct event *report_closed;
    void (*on_running)(void *payload);
    job_end_fn *on_end;
    void *payload;
};

static struct job *jobs;

void job_close_stdio(int (*stdio)[3])
{
    for (int i = 0; i < 3; i++)
        close_fd(&(*stdio)[i]);
}

static void tell_keeper(const struct job *job, enum keeper_frame type)
{
    peer_send(&guest.keeper, &(struct frame){.type = type, .stream = job->scope});
}

static struct task task_of(const struct job *job, const struct frame *scope)
{
    return (struct task){message_of(&job->request), job->worker, job->stdio, scope};
}

/* A PTY is kept open until the job ends. Otherwise its master would read as closed once the command
 * had closed its stdio, and closing the master would hang up on the command. */
static void drop_what_child_has(struct job *job)
{
    bool has_terminal = message_number(message_of(&job->request), GUEST_TAG_COLUMNS);
    int terminal = has_terminal ? take_fd(&job->stdio[0]) : -1;
    job_close_stdio(&job->stdio);
    job->stdio[0] = terminal;
    buffer_done(&job->request);
}

static void ask_for_scope(struct job *job)
{
    struct task task = task_of(job, NULL);
    job->is_early = spawn_give_early(&task, &job->child);
    struct buffer fields = {0};
    message_put_number(&fields, KEEPER_TAG_TIMEOUT,
                       message_number(message_of(&job->request), GUEST_TAG_TIMEOUT));
    job->state = JOB_ACTIVE;
    peer_send_fields(&guest.keeper, (struct frame){KEEPER_SCOPE_OPEN, job->is_reusable, job->scope},
                     &fields);
    if (job->is_early)
        drop_what_child_has(job);
}

static void dismiss_idle(void)
{
    for (struct job *job = jobs; job; job = job->next) {
        if (job->state == JOB_IDLE) {
            job->state = JOB_DISMISSED;
            job_signal(job, SIGKILL);
        }
    }
}

/* A new job neither sees an idle one, nor has to share the box's process limit with it. */
static void admit_waiting(void)
{
    for (const struct job *job = jobs; job; job = job->next)
        if (job->state == JOB_DISMISSED && job->child.pid)
            return;
    for (struct job *job = jobs; job; job = job->next)
        if (job->state == JOB_WAITING)
            ask_for_scope(job);
}

static hutch_status start(struct message request, worker_fn *worker, bool is_reusable, int stdio[3],
                          job_end_fn *on_end, void *payload, struct job **out, hutch_error **err)
{
    static uint32_t last_scope;
    struct job *job = calloc(1, sizeof(*job));
    if (job)
        buffer_append(&job->request, request.data, request.size);
    if (!job || job->request.failed) {
        free(job);
        return error_no_memory(err);
    }

    job->scope = last_scope = last_scope % UINT32_MAX + 1;
    job->child.report = -1;
    job->worker = worker;
    job->is_reusable = is_reusable;
    job->on_end = on_end;
    job->payload = payload;
    for (int i = 0; i < 3; i++)
        job->stdio[i] = take_fd(&stdio[i]);
    DL_APPEND(jobs, job);
    dismiss_idle();
    admit_waiting();
    *out = job;
    return HUTCH_OK;
}

hutch_status job_start(struct message request, worker_fn *worker, int stdio[3], job_end_fn *on_end,
                       void *payload, struct job **out, hutch_error **err)
{
    return start(request, worker, false, stdio, on_end, payload, out, err);
}

hutch_status job_start_reusable(struct message request, worker_fn *worker, int stdio[3],
                                job_end_fn *on_end, void *payload, struct job **out,
                                hutch_error **err)
{
    return start(request, worker, true, stdio, on_end, payload, out, err);
}

void job_set_idle(struct job *job)
{
    job->state = JOB_IDLE;
}

bool job_claim_idle(struct job *job)
{
    if (job->state != JOB_IDLE || !job->child.pid)
        return false;
    job->state = JOB_ACTIVE;
    return true;
}

void job_on_running(struct job *job, void (*on_running)(void *payload))
{
    job->on_running = on_running;
}

pid_t job_pid(struct job *job)
{
    return job->child.pid ? spawn_command_pid(&job->child) : 0;
}

size_t jobs_count(void)
{
    size_t count = 0;
    for (const struct job *job = jobs; job; job = job->next)
        count += job->state == JOB_WAITING || job->state == JOB_ACTIVE;
    return count;
}

void ending_put(struct buffer *out, const struct ending *ending)
{
    message_put_error(out, ending->failure);
    message_put_number(out, GUEST_TAG_OUTCOME, ending->outcome);
    message_put_number(out, GUEST_TAG_SIGNAL, (uint64_t)ending->signal);
    if (ending->is_host_full)
        message_put_number(out, GUEST_TAG_HOST_FULL, true);
    if (ending->exit_code >= 0)
        message_put_number(out, GUEST_TAG_EXIT_CODE, (uint64_t)ending->exit_code);
}

void job_signal(struct job *job, int signal_number)
{
    if (signal_number < 1 || signal_number > 64)
        return;
    if (job->child.pid == 0)
        job->early_signals |= 1ULL << (signal_number - 1);
    else if (job->child.has_subreaper)
        subreaper_forward(job->child.pid, signal_number);
    else
        spawn_signal_group(job->child.pid, signal_number);
}

/* The keeper kills what is in the cgroup, but the command may not have joined it yet. */
static void kill_child(const struct job *job)
{
    if (job->child.pid && job->child.has_subreaper)
        subreaper_kill_all(job->child.pid);
    else if (job->child.pid)
        kill(job->child.pid, SIGKILL);
}

void job_kill(struct job *job)
{
    if (job->killed || job->closing)
        return;
    job->killed = true;
    if (job->child.pid)
        tell_keeper(job, KEEPER_SCOPE_KILL);
    kill_child(job);
}

void jobs_kill(void)
{
    for (struct job *job = jobs; job; job = job->next)
        job_kill(job);
}

void job_abandon(struct job *job)
{
    job->on_end = NULL;
    if (job->worker && job->child.pid)
        job_signal(job, SIGTERM);
    else
        job_kill(job);
}

static void close_scope(struct job *job)
{
    struct buffer fields = {0};
    message_put_number(&fields, KEEPER_TAG_PID, (uint64_t)job->child.pid);
    job->child.pid = 0;
    job->closing = true;
    peer_send_fields(&guest.keeper, (struct frame){KEEPER_SCOPE_CLOSE, .stream = job->scope},
                     &fields);
}

static void kill_the_rest(struct job *job)
{
    job->lingering = 0;
    tell_keeper(job, KEEPER_SCOPE_KILL);
    close_scope(job);
}

static void on_grace_over(evutil_socket_t fd, short what, void *payload)
{
    struct job *job = payload;
    job->outlasted_grace = job->lingering || job->child.pid;
    if (job->lingering) {
        kill_the_rest(job);
    } else if (job->child.pid) {
        tell_keeper(job, KEEPER_SCOPE_KILL);
        kill_child(job);
    }
}

void job_stop(struct job *job, uint64_t grace_ms)
{
    uint64_t grace_ends = clock_deadline(grace_ms);
    if (job->closing || (job->grace && job->grace_ends <= grace_ends))
        return;
    if (!job->grace && job->child.pid) {
        if (job->child.has_subreaper)
            subreaper_linger(job->child.pid);
        job_signal(job, SIGTERM);
        job_signal(job, SIGCONT);
        job->grace = evtimer_new(guest.loop, on_grace_over, job);
    }
    job->grace_ends = grace_ends;
    struct timeval grace = clock_timeval(grace_ms);
    if (!job->grace || event_add(job->grace, &grace) < 0)
        job_kill(job);
}

static struct ending judge(struct job *job, struct message verdict)
{
    bool started = spawn_read_report(&job->child, &job->failure);
    int status = job->wait_status;
    struct ending ending = {.outcome =
                                WIFEXITED(status) ? HUTCH_OUTCOME_EXITED : HUTCH_OUTCOME_SIGNALLED,
                            .exit_code = WIFEXITED(status) ? WEXITSTATUS(status) : -1,
                            .signal = WIFEXITED(status) ? 0 : WTERMSIG(status),
                            .failure = job->failure,
                            .is_host_full = message_number(verdict, KEEPER_TAG_HOST_FULL)};

    if (message_number(verdict, KEEPER_TAG_TIMED_OUT))
        return (struct ending){HUTCH_OUTCOME_TIMED_OUT, -1, .signal = SIGKILL};
    if (job->killed)
        return (struct ending){HUTCH_OUTCOME_CANCELLED, -1, .signal = SIGKILL};
    if (status != 0 && message_number(verdict, KEEPER_TAG_OUT_OF_MEMORY))
        ending.outcome = HUTCH_OUTCOME_OUT_OF_MEMORY;
    else if (status != 0 && message_number(verdict, KEEPER_TAG_OUT_OF_DISK))
        ending.outcome = HUTCH_OUTCOME_OUT_OF_DISK;
    else if (!started)
        ending.outcome = HUTCH_OUTCOME_NOT_STARTED;
    return ending;
}

static void finish(struct job *job, struct message verdict)
{
    kill_child(job); /* an early one still runs if it was refused its scope */
    event_clear(&job->grace);
    event_clear(&job->report_closed);
    struct ending ending = judge(job, verdict);
    ending.outlasted_grace = job->outlasted_grace;
    ending.pid = job->child.command;
    DL_DELETE(jobs, job);
    job_close_stdio(&job->stdio);
    if (job->on_end)
        job->on_end(&ending, job->payload);
    hutch_error_free(job->failure);
    buffer_done(&job->request);
    free(job);
}

/* A successful exec closes the report pipe with no report in it. */
static void on_report(evutil_socket_t fd, short what, void *payload)
{
    struct job *job = payload;
    int size;
    spawn_command_pid(&job->child);
    if (job->child.has_subreaper && poll(&(struct pollfd){fd, POLLIN}, 1, 0) == 0)
        event_add(job->report_closed, NULL); /* that was only its pid */
    else if (ioctl(fd, FIONREAD, &size) == 0 && size == 0)
        job->on_running(job->payload);
}

static void watch_report(struct job *job)
{
    job->report_closed = event_new(guest.loop, job->child.report, EV_READ, on_report, job);
    if (!job->report_closed || event_add(job->report_closed, NULL) < 0)
        job->on_running(job->payload);
}

static void launch(struct job *job, const struct frame *scope)
{
    struct task task = task_of(job, scope);
    if (!job->is_early) {
        if (job->killed || spawn_child(&task, &job->child, &job->failure) < 0) {
            close_scope(job);
            return;
        }
        drop_what_child_has(job);
    }
    for (int number = 1; number <= 64; number++)
        if (job->early_signals & 1ULL << (number - 1))
            job_signal(job, number);
    if (job->on_running)
        watch_report(job);
}

void jobs_handle(const struct frame *frame)
{
    struct job *job;
    DL_SEARCH_SCALAR(jobs, job, scope, frame->stream);
    if (!job)
        return;

    if (frame->type == KEEPER_SCOPE_KILL)
        kill_child(job);
    else if (frame->type == KEEPER_SCOPE_CLOSE || message_error(frame->body, &job->failure) < 0)
        finish(job, frame->body);
    else if (frame->type == KEEPER_SCOPE_OPEN)
        launch(job, frame);
}

static void take_status(struct job *job, int status)
{
    job->wait_status = status;
    if (job->grace) {
        job->lingering = job->child.pid;
        job->child.pid = 0;
        if (!evtimer_pending(job->grace, NULL))
            kill_the_rest(job);
        return;
    }
    close_scope(job);
    if (status == 0 && !job->killed) /* a clean exit needs no outcome from the keeper */
        finish(job, (struct message){"", 0});
}

void jobs_reap(void)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WALL)) > 0;) {
        struct job *job;
        DL_SEARCH_SCALAR(jobs, job, child.pid, pid);
        if (job && !WIFSTOPPED(status))
            take_status(job, status);
        else if (job && job->child.has_subreaper)
            kill(pid, SIGCONT); /* the workload has stopped its subreaper */
    }
    for (struct job *job = jobs; job; job = job->next)
        if (job->lingering && kill(-job->lingering, 0) < 0)
            kill_the_rest(job);
    admit_waiting();
}
