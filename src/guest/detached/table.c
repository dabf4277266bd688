#include "guest/detached/table.h"

#include <signal.h>
#include <string.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/io.h"
#include "guest/detached/stop.h"
#include "guest/guest.h"

enum {
    REMEMBERED_MS = 30 * 1000,
    MAX_REMEMBERED = 1024,
};

static struct detached *commands;
static size_t remembered, note_bytes;

/* Frees all that an ended command does not need. */
static void release(struct detached *command)
{
    taps_close(command);
    close_fd(&command->input);
    event_clear(&command->deadline);
    note_bytes -= command->note ? strlen(command->note) : 0;
    free(TAKE_PTR(command->note));
    guest_release();
}

static void forget(struct detached *command)
{
    DL_DELETE(commands, command);
    if (command->ended_at)
        remembered--;
    else
        release(command);
    free(command->tag);
    free(command);
}

struct detached *detached_first(void)
{
    return commands;
}

void detached_forget_old(void)
{
    struct detached *command, *next;
    uint64_t now = clock_now();
    DL_FOREACH_SAFE (commands, command, next)
        if (command->ended_at &&
            (remembered > MAX_REMEMBERED || now - command->ended_at > REMEMBERED_MS))
            forget(command);
}

static bool waits_for_output(const struct detached *command)
{
    return !command->is_terminal && !command->was_signalled;
}

bool detached_is_live(const struct detached *command)
{
    return command->pid && (command->job || (waits_for_output(command) && taps_are_open(command)));
}

void detached_announce(const struct detached *command, struct stream *stream)
{
    AUTO(buffer_done) struct buffer fields = {0};
    message_put_number(&fields, DETACHED_TAG_PID, (uint64_t)command->pid);
    message_put_number(&fields, DETACHED_TAG_TERMINAL, command->is_terminal);
    stream_send(stream, 0, message_of(&fields));
}

void detached_report(const struct detached *command, struct stream *stream)
{
    struct buffer fields = {0};
    struct ending ending = command->ending;
    if (command->has_timed_out)
        ending.outcome = HUTCH_OUTCOME_TIMED_OUT;
    ending_put(&fields, &ending);
    stream_end(stream, &fields, -1);
}

void detached_settle(struct detached *command)
{
    if (command->job || taps_are_open(command))
        return;
    release(command);
    command->ended_at = clock_now();
    remembered++;
    while (command->clients) {
        if (command->clients->role == CLIENT_WRITES)
            client_end_write(command->clients->stream);
        else
            detached_report(command, client_remove(command->clients));
    }
}

/* Until now, its only client can be the one that started it. */
static void begin(struct detached *command, pid_t pid)
{
    command->pid = pid;
    if (command->clients)
        detached_announce(command, command->clients->stream);
    taps_resume(command);
}

static void on_running(void *payload)
{
    struct detached *command = payload;
    pid_t pid = job_pid(command->job);
    if (pid)
        begin(command, pid);
}

static void on_job_end(const struct ending *ending, void *payload)
{
    struct detached *command = payload;
    command->job = NULL;
    command->ending = *ending;
    if (!command->pid && (ending->failure || !ending->pid)) {
        if (command->clients)
            detached_report(command, client_remove(command->clients));
        forget(command);
        return;
    }
    command->ending.failure = NULL;
    if (!command->pid)
        begin(command, ending->pid);

    struct client *client, *next;
    DL_FOREACH_SAFE (command->clients, client, next)
        if (client->role == CLIENT_AWAITS_KILL)
            stream_end(client_remove(client), &(struct buffer){0}, -1);
    if (!waits_for_output(command))
        taps_finish(command);
    detached_settle(command);
}

void detached_signal(struct detached *command, int signal_number)
{
    command->was_signalled = true;
    if (!command->job) {
        taps_finish(command);
        detached_settle(command);
    } else if (!command->pid) {
        job_kill(command->job);
    } else if (job_pid(command->job)) {
        kill(command->pid, signal_number);
    }
}

static void on_deadline(evutil_socket_t fd, short what, void *payload)
{
    struct detached *command = payload;
    command->has_timed_out = true;
    detached_signal(command, SIGKILL);
}

static hutch_status prepare(struct detached *command, struct message request, hutch_error **err)
{
    const char *tag = message_string(request, DETACHED_TAG_TAG);
    const char *note = message_string(request, DETACHED_TAG_NOTE) ?: "";
    if (note_bytes + strlen(note) > DETACHED_MAX_ALL_NOTES)
        return error_explain(err, HUTCH_ERR_QUOTA, "wait for some to end",
                             "the box's commands are too long, all together");
    if ((tag && !(command->tag = strndup(tag, DETACHED_MAX_TAG))) ||
        !(command->note = strndup(note, DETACHED_MAX_NOTE)))
        return error_no_memory(err);
    note_bytes += strlen(command->note);

    uint64_t lifetime_ms = message_number(request, DETACHED_TAG_LIFETIME);
    struct timeval lifetime = clock_timeval(lifetime_ms);
    if (lifetime_ms && (!(command->deadline = evtimer_new(guest.loop, on_deadline, command)) ||
                        event_add(command->deadline, &lifetime) < 0))
        return error_no_memory(err);
    return HUTCH_OK;
}

static hutch_status start_job(struct detached *command, struct stream *stream,
                              struct message request, hutch_error **err)
{
    AUTO(job_close_stdio) int stdio[3] = {-1, -1, -1};
    TRY(prepare(command, request, err));
    TRY(taps_open(command, request, stdio, err));
    if (!command->is_terminal)
        TRY(io_pipe(&stdio[0], &command->input, err));
    if (message_number(request, GUEST_TAG_NO_INPUT))
        close_fd(&command->input);
    TRY(client_add(command, stream, CLIENT_LISTENS, err));
    TRY(job_start(request, NULL, stdio, on_job_end, command, &command->job, err));
    job_on_running(command->job, on_running);
    return HUTCH_OK;
}

hutch_status detached_launch(struct stream *stream, struct message request, hutch_error **err)
{
    static uint64_t last_serial;
    AUTO_FREE struct detached *made = malloc(sizeof(*made));
    if (!made)
        return error_no_memory(err);
    TRY(guest_claim(err));

    struct detached *command = TAKE_PTR(made);
    *command = (struct detached){.serial = ++last_serial,
                                 .is_terminal = message_number(request, GUEST_TAG_COLUMNS),
                                 .input = -1,
                                 .taps = {{command, -1}, {command, -1}}};
    DL_APPEND(commands, command);
    hutch_status status = start_job(command, stream, request, err);
    if (status != HUTCH_OK && command->clients)
        client_remove(command->clients);
    if (status != HUTCH_OK)
        forget(command);
    return status;
}

void detached_note_stop(void)
{
    for (struct detached *command = commands; command; command = command->next)
        if (command->is_terminal && command->job) /* an interactive shell ignores SIGTERM */
            job_signal(command->job, SIGHUP);
}
