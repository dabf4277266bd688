#include <sys/param.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/io.h"
#include "guest/detached/table.h"
#include "guest/guest.h"
#include "guest/spawn.h"

enum {
    STALL_MS = 3000 /* how long one listener may keep another waiting */
};

/* How much every listener can be sent now, and whether any can be sent something. */
static size_t find_room(const struct detached *command, bool *is_awaited)
{
    size_t room = IO_DEFAULT_PIPE;
    *is_awaited = false;
    for (const struct client *client = command->clients; client; client = client->next) {
        if (client->role == CLIENT_LISTENS) {
            room = MIN(room, client->stream->credit);
            *is_awaited |= client->stream->credit > 0;
        }
    }
    return room;
}

static void on_stall(evutil_socket_t fd, short what, void *payload)
{
    struct detached *command = payload;
    struct client *client, *next;
    bool is_awaited;
    find_room(command, &is_awaited);
    DL_FOREACH_SAFE (command->clients, client, next) {
        if (!is_awaited || client->role != CLIENT_LISTENS || client->stream->credit > 0)
            continue;
        hutch_error *err = NULL;
        error_set(
            &err, HUTCH_ERR_CONFLICT,
            "this listener did not read the output of process %d, while another waited for it",
            command->pid);
        stream_fail(client_remove(client), err);
    }
}

/* A terminal is closed, which hangs up on what still has it. */
static void tap_close(struct tap *tap, bool may_be_written)
{
    event_clear(&tap->event);
    if (may_be_written && !tap->command->is_terminal)
        relay_discard(&tap->fd);
    close_fd(&tap->fd);
}

static void copy_some(struct tap *tap, size_t room)
{
    char chunk[IO_DEFAULT_PIPE];
    const struct detached *command = tap->command;
    unsigned channel = HUTCH_STREAM_STDOUT + (unsigned)(tap - command->taps);
    ssize_t size = read(tap->fd, chunk, MIN(room, tap->left));
    bool has_closed = size == 0 || (size < 0 && errno != EAGAIN);
    for (struct client *client = command->clients; client && size > 0; client = client->next)
        if (client->role == CLIENT_LISTENS)
            stream_send(client->stream, channel, (struct message){chunk, (size_t)size});

    if (tap->left != SIZE_MAX)
        tap->left = size > 0 ? tap->left - (size_t)size : 0;
    if (has_closed || tap->left == 0)
        tap_close(tap, !has_closed);
    else if (tap->left != SIZE_MAX)
        event_active(tap->event, EV_READ, 0);
}

static void on_readable(evutil_socket_t fd, short what, void *payload)
{
    struct tap *tap = payload;
    struct detached *command = tap->command;
    struct timeval patience = clock_timeval(STALL_MS);
    bool is_awaited;
    size_t room = find_room(command, &is_awaited);
    if (room > 0) {
        event_del(command->stall);
        copy_some(tap, room);
        detached_settle(command);
        return;
    }
    event_del(tap->event);
    if (is_awaited && !evtimer_pending(command->stall, NULL))
        event_add(command->stall, &patience);
}

static hutch_status watch(struct tap *tap, hutch_error **err)
{
    tap->left = SIZE_MAX;
    tap->event = event_new(guest.loop, tap->fd, EV_READ | EV_PERSIST, on_readable, tap);
    if (!tap->event || !io_set_nonblocking(tap->fd))
        return error_errno(err, errno, "watch the command's output");
    return HUTCH_OK;
}

hutch_status taps_open(struct detached *command, struct message request, int stdio[3],
                       hutch_error **err)
{
    if (!(command->stall = evtimer_new(guest.loop, on_stall, command)))
        return error_no_memory(err);
    if (command->is_terminal) {
        TRY(pty_open(request, &command->taps[0].fd, stdio, err));
        return watch(&command->taps[0], err);
    }
    for (size_t i = 0; i < ARRAY_SIZE(command->taps); i++) {
        TRY(io_pipe(&command->taps[i].fd, &stdio[i + 1], err));
        TRY(watch(&command->taps[i], err));
    }
    return HUTCH_OK;
}

void taps_resume(struct detached *command)
{
    for (size_t i = 0; command->pid && i < ARRAY_SIZE(command->taps); i++) {
        struct tap *tap = &command->taps[i];
        if (tap->event)
            event_add(tap->event, NULL);
        if (tap->event && tap->left != SIZE_MAX) /* another process may empty it first */
            event_active(tap->event, EV_READ, 0);
    }
}

void taps_finish(struct detached *command)
{
    for (size_t i = 0; i < ARRAY_SIZE(command->taps); i++) {
        struct tap *tap = &command->taps[i];
        if (tap->fd >= 0 && tap->left == SIZE_MAX &&
            (tap->left = relay_count_held(tap->fd, command->is_terminal)) == 0)
            tap_close(tap, true);
    }
    taps_resume(command);
}

bool taps_are_open(const struct detached *command)
{
    return command->taps[0].fd >= 0 || command->taps[1].fd >= 0;
}

void taps_close(struct detached *command)
{
    tap_close(&command->taps[0], false);
    tap_close(&command->taps[1], false);
    event_clear(&command->stall);
}
