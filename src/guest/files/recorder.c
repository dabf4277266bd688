/* Recorders: workers that keep a folder's events until they are asked for. To ask, the guest sends
 * one the pipe of a call's output, which it fills and closes. */
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/io.h"
#include "guest/exec.h"
#include "guest/files/events.h"
#include "guest/guest.h"

enum {
    MAX_RECORDERS = 64,
    MAX_KEPT = 4 << 20,
    FORGOTTEN_MS = 10 * 60 * 1000,
};

/* In the worker. */

static hutch_status keep_event(struct buffer *fields, void *payload, hutch_error **err)
{
    struct buffer *kept = payload;
    if (kept->size >= MAX_KEPT)
        return error_set(err, HUTCH_ERR_OUT_OF_RANGE,
                         "over %d MiB of events went unread, and later ones were lost",
                         MAX_KEPT >> 20);
    message_put_nested(kept, FILES_TAG_EVENT, fields);
    return buffer_check(kept, err);
}

/* A failure is told once the events before it have been. They are kept if the reader has left. */
static void tell(int pipe, struct buffer *kept, const hutch_error *failure)
{
    AUTO(buffer_done) struct buffer end = {0}, fields = {0};
    if (kept->failed)
        buffer_done(kept);
    message_put_error(&fields, kept->size ? NULL : failure);
    message_put_nested(&end, FILES_TAG_QUIET, &fields);
    if (io_write_all(pipe, kept->data, kept->size) && io_write_all(pipe, end.data, end.size))
        buffer_done(kept);
}

static hutch_status record(struct message request, hutch_error **err)
{
    AUTO(buffer_done) struct buffer kept = {0};
    AUTO(events_done) struct events events = {keep_event, &kept, .inotify = -1};
    AUTO(error_clear) hutch_error *failure = NULL;
    AUTO(link_done) struct link link;
    struct frame frame;
    link_init(&link, STDIN_FILENO);
    signal(SIGPIPE, SIG_IGN);
    events_begin(&events, request, &failure);
    TRY(link_await(&link, HUTCH_FOREVER, NULL, &frame, err));
    if (frame.fd_count == 1)
        tell(frame.fds[0], &kept, failure);
    if (failure)
        return HUTCH_OK;

    for (;;) {
        TRY(link_parse(&link, &frame, err)); /* which closes the last frame's pipe */
        struct pollfd waits[] = {{link.fd, POLLIN}, {events.inotify, POLLIN}};
        if (!frame.type && poll(waits, ARRAY_SIZE(waits), -1) > 0 && waits[0].revents)
            TRY(link_receive(&link, err));
        if (!failure && events_read(&events, &failure) != HUTCH_OK)
            events_done(&events);
        if (frame.type && frame.fd_count == 1)
            tell(frame.fds[0], &kept, failure);
    }
}

/* In the guest. */

struct recorder {
    struct recorder *prev, *next;
    char id[32];
    struct job *job; /* NULL once it has ended */
    struct link link;
    uint64_t read_at;
};

static struct recorder *recorders; /* the one that was read longest ago is first */

static void recorder_free(struct recorder *recorder)
{
    if (recorder->job)
        job_abandon(recorder->job);
    DL_DELETE(recorders, recorder);
    link_done(&recorder->link);
    guest_release();
    free(recorder);
}
DEFINE_AUTO(struct recorder *, recorder_free)

static void on_job_end(const struct ending *ending, void *payload)
{
    struct recorder *recorder = payload;
    recorder->job = NULL;
    recorder_free(recorder);
}

static hutch_status make_room(hutch_error **err)
{
    size_t count;
    struct recorder *recorder;
    DL_COUNT(recorders, recorder, count);
    if (count < MAX_RECORDERS)
        return HUTCH_OK;
    if (clock_now() - recorders->read_at < FORGOTTEN_MS)
        return error_explain(err, HUTCH_ERR_QUOTA, "stop some", "the box has %d watchers already",
                             MAX_RECORDERS);
    recorder_free(recorders);
    return HUTCH_OK;
}

static hutch_status recorder_new(struct message request, const char *id, struct recorder **out,
                                 hutch_error **err)
{
    TRY(make_room(err));
    AUTO_FREE struct recorder *memory = calloc(1, sizeof(*memory));
    if (!memory)
        return error_no_memory(err);
    TRY(guest_claim(err));
    AUTO(recorder_freep) struct recorder *recorder = TAKE_PTR(memory);
    snprintf(recorder->id, sizeof(recorder->id), "%s", id);
    link_init(&recorder->link, -1);
    DL_APPEND(recorders, recorder);

    AUTO(job_close_stdio) int stdio[3] = {-1, -1, -1};
    TRY(job_socket_stdio(&recorder->link.fd, stdio, err));
    TRY(job_start(request, record, stdio, on_job_end, recorder, &recorder->job, err));
    *out = TAKE_PTR(recorder);
    return HUTCH_OK;
}

static hutch_status ask(int pipe, void *payload, hutch_error **err)
{
    AUTO(recorder_freep) struct recorder *recorder = payload;
    struct frame frame = {GUEST_OPEN, .fds = &pipe, .fd_count = 1};
    if (link_send(&recorder->link, &frame, NULL) != HUTCH_OK || link_has_output(&recorder->link))
        return error_set(err, HUTCH_ERR_NOT_FOUND, RECORDER_NOT_FOUND, recorder->id);
    recorder->read_at = clock_now();
    DL_DELETE(recorders, recorder);
    DL_APPEND(recorders, recorder);
    recorder = NULL;
    return HUTCH_OK;
}

static hutch_status stop(int pipe, void *payload, hutch_error **err)
{
    recorder_free(payload);
    return HUTCH_OK;
}

hutch_status recorder_call(struct stream *stream, struct message request, hutch_error **err)
{
    const char *id = message_string(request, FILES_TAG_RECORDER) ?: "";
    uint64_t call = files_call_of(request);
    struct recorder *recorder = recorders;
    while (recorder && strcmp(recorder->id, id) != 0)
        recorder = recorder->next;
    if (!recorder && call != FILES_RECORDER_START)
        return error_set(err, HUTCH_ERR_NOT_FOUND, RECORDER_NOT_FOUND, id);
    if (!recorder)
        TRY(recorder_new(request, id, &recorder, err));
    return exec_start_delegated(stream, call == FILES_RECORDER_STOP ? stop : ask, recorder, err);
}
