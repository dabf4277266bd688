/* GUEST_DETACHED: finds the command that a request is for, and does its action. */
#include <fcntl.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>

#include "guest/detached/table.h"
#include "guest/spawn.h"

enum {
    FULL_PAGE = 1 << 20 /* with one more record, it still fits in a frame */
};

static hutch_status answer(struct stream *stream)
{
    stream_end(stream, &(struct buffer){0}, -1);
    return HUTCH_OK;
}

static hutch_status check_terminal(const struct detached *command, bool needs_one,
                                   hutch_error **err)
{
    if (command->is_terminal == needs_one)
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_PRECONDITION, "process %d has %s", command->pid,
                     needs_one ? "no terminal" : "a terminal in place of a stdin");
}

static hutch_status listen_to(struct stream *stream, struct detached *command,
                              struct message request, hutch_error **err)
{
    if (!command->ended_at)
        TRY(client_add(command, stream, CLIENT_LISTENS, err));
    detached_announce(command, stream);
    if (command->ended_at)
        detached_report(command, stream);
    else
        taps_resume(command);
    return HUTCH_OK;
}

/* Each writer has its own descriptor, so stdin does not close before the writes that came first. */
static hutch_status write_to(struct stream *stream, struct detached *command,
                             struct message request, hutch_error **err)
{
    TRY(check_terminal(command, message_number(request, DETACHED_TAG_TERMINAL), err));
    int input = command->is_terminal ? command->taps[0].fd : command->input;
    if (input < 0)
        return error_set(err, HUTCH_ERR_PRECONDITION,
                         "the stdin of process %d was not enabled, or is closed", command->pid);
    uint64_t size = message_number(request, GUEST_TAG_COUNT);
    if (size == 0)
        return answer(stream);

    TRY(client_add(command, stream, CLIENT_WRITES, err));
    struct client *client = stream->state;
    client->unsent = size;
    hutch_status status =
        inlet_start(&client->input, stream, fcntl(input, F_DUPFD_CLOEXEC, 0), err);
    client->input.on_closed = client_end_write;
    if (status != HUTCH_OK)
        client_remove(client);
    return status;
}

static hutch_status close_stdin(struct stream *stream, struct detached *command,
                                struct message request, hutch_error **err)
{
    TRY(check_terminal(command, false, err));
    close_fd(&command->input);
    return answer(stream);
}

static hutch_status resize(struct stream *stream, struct detached *command, struct message request,
                           hutch_error **err)
{
    TRY(check_terminal(command, true, err));
    pty_resize(command->taps[0].fd, request);
    return answer(stream);
}

static hutch_status send_signal(struct stream *stream, struct detached *command,
                                struct message request, hutch_error **err)
{
    int number = (int)message_number(request, GUEST_TAG_SIGNAL);
    bool waits = number == SIGKILL && command->job;
    if (waits)
        TRY(client_add(command, stream, CLIENT_AWAITS_KILL, err));
    if (number)
        detached_signal(command, number);
    return waits ? HUTCH_OK : answer(stream);
}

static hutch_status list(struct stream *stream, struct message request)
{
    struct buffer fields = {0};
    AUTO(buffer_done) struct buffer one = {0};
    uint64_t after = message_number(request, DETACHED_TAG_AFTER);
    for (const struct detached *command = detached_first(); command; command = command->next) {
        if (command->serial <= after || !detached_is_live(command))
            continue;
        message_put_number(&one, DETACHED_TAG_PID, (uint64_t)command->pid);
        message_put_string(&one, DETACHED_TAG_TAG, command->tag);
        message_put_string(&one, DETACHED_TAG_NOTE, command->note);
        message_put_nested(&fields, DETACHED_TAG_RECORD, &one);
        if (fields.size >= FULL_PAGE) {
            message_put_number(&fields, DETACHED_TAG_AFTER, command->serial);
            break;
        }
    }
    stream_end(stream, &fields, -1);
    return HUTCH_OK;
}

static hutch_status find(struct message request, bool may_have_ended, struct detached **out,
                         hutch_error **err)
{
    const char *tag = message_string(request, DETACHED_TAG_TAG);
    uint64_t pid = message_number(request, DETACHED_TAG_PID);
    struct detached *live = NULL, *ended = NULL;
    for (struct detached *command = detached_first(); command; command = command->next)
        if (command->pid &&
            (tag ? command->tag && strcmp(command->tag, tag) == 0 : (uint64_t)command->pid == pid))
            *(detached_is_live(command) ? &live : &ended) = command;

    if ((*out = live || !may_have_ended ? live : ended))
        return HUTCH_OK;
    return tag ? error_set(err, HUTCH_ERR_FILE_NOT_FOUND, "process with tag %s not found", tag)
               : error_set(err, HUTCH_ERR_FILE_NOT_FOUND, "process with pid %" PRIu64 " not found",
                           pid);
}

hutch_status detached_start(struct stream *stream, struct message request, hutch_error **err)
{
    static hutch_status (*const actions[])(struct stream *, struct detached *, struct message,
                                           hutch_error **) = {
        [DETACHED_LISTEN] = listen_to,        [DETACHED_WRITE] = write_to,
        [DETACHED_CLOSE_STDIN] = close_stdin, [DETACHED_RESIZE] = resize,
        [DETACHED_SIGNAL] = send_signal,
    };
    uint64_t action = message_number(request, DETACHED_TAG_ACTION);
    detached_forget_old();
    if (action == DETACHED_START)
        return detached_launch(stream, request, err);
    if (action == DETACHED_LIST)
        return list(stream, request);
    if (action >= ARRAY_SIZE(actions) || !actions[action])
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "start the box again",
                             "the box's guest is older than this call");
    struct detached *command;
    TRY(find(request, action == DETACHED_LISTEN, &command, err));
    return actions[action](stream, command, request, err);
}
