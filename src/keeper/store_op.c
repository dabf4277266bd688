#include "keeper/store_op.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/param.h>

#include "keeper/keeper.h"
#include "keeper/owners.h"
#include "keeper/volumes.h"
#include "layers/home.h"
#include "store/layout.h"

static hutch_status prepare(struct store_op *store_op, hutch_error **err)
{
    AUTO(held_files_done) struct held_files held = HELD_FILES_INIT;
    return held_files_open(&held, store_op->request, &store_op->ids, err);
}

static hutch_status remove_boxes(struct store_op *store_op, hutch_error **err)
{
    bool all = !message_number(store_op->request, KEEPER_TAG_STRAYS_ONLY);
    AUTO(strv_done) struct strv boxes = {0};
    message_list(store_op->request, KEEPER_TAG_ID, &boxes);
    TRY(strv_check(&boxes, err));
    for (size_t i = 0; i < boxes.count; i++)
        if (store_is_id(boxes.items[i]))
            TRY(folder_remove(boxes.items[i], all, err));
    return HUTCH_OK;
}

/* Makes this process die when the client exits or cancels, because the client's locks protect the
 * work. The client sends nothing more except KEEPER_STOP, so any SIGIO means one of those, and its
 * default action kills us. */
static hutch_status end_with_client(int socket, hutch_error **err)
{
    if (fcntl(socket, F_SETOWN, getpid()) < 0 ||
        fcntl(socket, F_SETFL, fcntl(socket, F_GETFL) | O_ASYNC) < 0)
        return error_errno(err, errno, "watch the client");
    if (poll(&(struct pollfd){socket, POLLIN}, 1, 0) != 0)
        return error_set(err, HUTCH_ERR_CANCELLED, "the client has left");
    return HUTCH_OK;
}

static hutch_status perform(struct store_op *store_op, unsigned type, int shared_ids,
                            hutch_error **err)
{
    TRY(home_enter(store_op->request, err));
    store_op->ids = ids_of_caller();
    if (type != KEEPER_REMOVE)
        TRY(home_check_ids(&store_op->ids, err));
    if (type == KEEPER_APPLY && store_op->ids.kind != IDS_PRIVILEGED)
        TRY(owners_start(&store_op->owners, err));
    TRY(ids_enter_shared(&store_op->ids, shared_ids, err));
    TRY(ids_enter(&store_op->ids, err));
    if (type == KEEPER_REMOVE)
        return remove_boxes(store_op, err);

    TRY(end_with_client(store_op->client->fd, err));
    switch (type) {
    case KEEPER_CAPTURE:
        return store_op_capture(store_op, err);
    case KEEPER_DIFF:
        return store_op_diff(store_op, err);
    case KEEPER_APPLY:
        return store_op_apply(store_op, err);
    case KEEPER_SYNC:
        return store_op_sync(store_op, err);
    case KEEPER_DISCARD:
        return store_op_discard(store_op, err);
    case KEEPER_RESCUE:
        return store_op_rescue(store_op, err);
    case KEEPER_MEASURE:
        return store_op_measure(store_op, err);
    case KEEPER_PREPARE:
        return prepare(store_op, err);
    case KEEPER_MAKE_DISK:
        return volume_make(message_string(store_op->request, KEEPER_TAG_ID),
                           message_number(store_op->request, KEEPER_TAG_BYTES),
                           message_number(store_op->request, KEEPER_TAG_SHARE), &store_op->ids,
                           err);
    default:
        return error_explain(err, HUTCH_ERR_PROTOCOL, "build or install hutch again",
                             "hutch-keeper is older than libhutch");
    }
}

/* Fails if the client has hung up, because it then reads nothing and waits for us to exit. */
static hutch_status flush(struct link *client, hutch_error **err)
{
    while (link_has_output(client)) {
        struct pollfd socket = {client->fd, POLLRDHUP | POLLOUT};
        if (poll(&socket, 1, -1) > 0 && socket.revents != POLLOUT)
            return error_set(err, HUTCH_ERR_CANCELLED, "the client has left");
        TRY(link_flush(client, err));
    }
    return HUTCH_OK;
}

/* Sends a large answer as KEEPER_PART frames, and empties it. A small one is left as it is. */
static hutch_status send_parts(struct store_op *store_op, hutch_error **err)
{
    enum {
        PART = 32 << 10
    };
    struct buffer *answer = &store_op->answer;
    if (answer->size <= PART)
        return HUTCH_OK;
    for (size_t at = 0; at < answer->size; at += PART) {
        struct frame part = {KEEPER_PART,
                             .body = {answer->data + at, MIN(answer->size - at, PART)}};
        TRY(link_queue(store_op->client, &part, err));
        TRY(flush(store_op->client, err));
    }
    buffer_done(answer);
    return HUTCH_OK;
}

int store_op_run(struct link *client, const struct frame *request, int shared_ids)
{
    struct store_op store_op = {client, request->body, .owners.fd = -1};
    hutch_error *err = NULL;
    hutch_status status = perform(&store_op, request->type, shared_ids, &err);
    signal(SIGIO, SIG_IGN);
    owners_end(&store_op.owners);
    if (status == HUTCH_OK)
        status = send_parts(&store_op, &err);
    if (status != HUTCH_OK)
        buffer_done(&store_op.answer);
    keeper_report(client, KEEPER_DONE, &store_op.answer, &err);
    flush(client, NULL);
    return status != HUTCH_OK;
}
