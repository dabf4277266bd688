/* The streams that wait on a detached command. */
#include <sys/param.h>
#include <utlist.h>

#include "guest/detached/table.h"

struct stream *client_remove(struct client *client)
{
    struct stream *stream = client->stream;
    DL_DELETE(client->command->clients, client);
    inlet_close(&client->input);
    if (client->role == CLIENT_LISTENS)
        taps_resume(client->command);
    free(client);
    return stream;
}

void client_end_write(struct stream *stream)
{
    struct client *client = stream->state;
    hutch_error *err = NULL;
    if (client->input.fd >= 0 || client->input.is_broken)
        error_set(&err, HUTCH_ERR_PRECONDITION, "process %d no longer reads its input",
                  client->command->pid);
    client_remove(client);
    if (err)
        stream_fail(stream, err);
    else
        stream_end(stream, &(struct buffer){0}, -1);
}

static void take_input(struct client *client, struct message data)
{
    hutch_error *err = NULL;
    inlet_write(&client->input, data, &err);
    client->unsent -= MIN(client->unsent, data.size);
    if (client->unsent == 0)
        inlet_end(&client->input);

    if (err)
        stream_fail(client_remove(client), err);
    else if (client->input.fd < 0)
        client_end_write(client->stream);
}

static void on_frame(struct stream *stream, const struct frame *frame)
{
    struct client *client = stream->state;
    if (client->role == CLIENT_WRITES && frame->type == GUEST_DATA)
        take_input(client, frame->body);
    else if (frame->type == GUEST_CREDIT)
        taps_resume(client->command);
}

static void on_reset(struct stream *stream)
{
    client_remove(stream->state);
}

hutch_status client_add(struct detached *command, struct stream *stream, enum client_role role,
                        hutch_error **err)
{
    static const struct stream_handlers handlers = {on_frame, on_reset};
    struct client *client = malloc(sizeof(*client));
    if (!client)
        return error_no_memory(err);
    *client = (struct client){.command = command, .stream = stream, .role = role, .input.fd = -1};
    DL_APPEND(command->clients, client);
    stream->handlers = &handlers;
    stream->state = client;
    return HUTCH_OK;
}
