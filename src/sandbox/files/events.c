/* The calls that report a folder's events. */
#include <hutch/file_events.h>
#include <string.h>

#include "base/io.h"
#include "sandbox/files/file_call.h"

enum {
    ID_SIZE = 24 + 1
};

struct listener {
    hutch_file_event_fn on_event;
    void *payload;
    bool has_left;
};

static hutch_status tell(struct listener *listener, struct message fields, hutch_error **err)
{
    AUTO(strv_done) struct strv attributes = {0};
    hutch_file_entry entry;
    uint64_t type = message_number(fields, FILES_TAG_TYPE);
    hutch_file_event event = {(hutch_file_event_type)type, message_string(fields, FILES_TAG_PATH)};
    if (!event.name || type > HUTCH_FILE_EVENT_ATTRIBUTES || !listener->on_event)
        return file_call_malformed(err);
    if (message_has(fields, FILES_TAG_ENTRY)) {
        TRY(file_call_read_entry(message_bytes(fields, FILES_TAG_ENTRY), &attributes, &entry, err));
        event.entry = &entry;
    }
    listener->has_left = !listener->on_event(&event, listener->payload);
    return HUTCH_OK;
}

static hutch_status tell_until_quiet(struct file_call *file_call, struct listener *listener,
                                     hutch_error **err)
{
    while (!listener->has_left) {
        unsigned tag;
        struct message fields;
        TRY(work_next_field(&file_call->work, &tag, &fields, err));
        if (tag == FILES_TAG_QUIET)
            return message_error(fields, err);
        if (tag == FILES_TAG_EVENT)
            TRY(tell(listener, fields, err));
        if (!tag)
            return error_explain(err, HUTCH_ERR_PRECONDITION,
                                 "see whether the box is at its limits",
                                 "the process that watches the folder has ended");
    }
    return HUTCH_OK;
}

static hutch_status follow(hutch_sandbox *sandbox, const char *path,
                           const hutch_file_options *given, struct listener listener,
                           hutch_error **err)
{
    AUTO(file_call_done) struct file_call file_call = {0};
    TRY(file_call_prepare(&file_call, sandbox, FILES_EVENTS, path, given, err));
    message_put_number(&file_call.request, FILES_TAG_INTERVAL, file_call.options.interval_ms);
    TRY(file_call_start(&file_call, err));
    do {
        TRY(tell_until_quiet(&file_call, &listener, err));
        file_call.work.pace.silence_ms = HUTCH_FOREVER;
    } while (!listener.has_left && listener.on_event(NULL, listener.payload));
    return HUTCH_OK;
}

hutch_status hutch_files_events(hutch_sandbox *sandbox, const char *path,
                                const hutch_file_options *options, hutch_file_event_fn on_event,
                                void *payload, hutch_error **err)
{
    if (!on_event)
        return error_set(err, HUTCH_ERR_INVALID, "the callback is NULL");
    hutch_status status = follow(sandbox, path, options, (struct listener){on_event, payload}, err);
    return file_call_result(sandbox, status, err);
}

static hutch_status ask_recorder(hutch_sandbox *sandbox, enum files_call call, const char *path,
                                 const char *id, const hutch_file_options *given,
                                 struct listener listener, hutch_error **err)
{
    AUTO(file_call_done) struct file_call file_call = {0};
    TRY(file_call_prepare(&file_call, sandbox, call, path, given, err));
    if (!id || strlen(id) != ID_SIZE - 1)
        return error_set(err, HUTCH_ERR_NOT_FOUND, RECORDER_NOT_FOUND, id ?: "");
    message_put_string(&file_call.request, FILES_TAG_RECORDER, id);
    TRY(file_call_start(&file_call, err));
    if (call != FILES_RECORDER_STOP)
        TRY(tell_until_quiet(&file_call, &listener, err));
    return listener.has_left ? HUTCH_OK : work_finish(&file_call.work, err);
}

hutch_status hutch_file_recorder_start(hutch_sandbox *sandbox, const char *path,
                                       const hutch_file_options *options, char **id,
                                       hutch_error **err)
{
    AUTO_FREE char *fresh = malloc(ID_SIZE);
    if (!fresh)
        return error_no_memory(err);
    TRY(io_random_hex(fresh, ID_SIZE, err));
    hutch_status status = ask_recorder(sandbox, FILES_RECORDER_START, path, fresh, options,
                                       (struct listener){0}, err);
    TRY(file_call_result(sandbox, status, err));
    *id = TAKE_PTR(fresh);
    return HUTCH_OK;
}

hutch_status hutch_file_recorder_read(hutch_sandbox *sandbox, const char *id,
                                      const hutch_file_options *options,
                                      hutch_file_event_fn on_event, void *payload,
                                      hutch_error **err)
{
    if (!on_event)
        return error_set(err, HUTCH_ERR_INVALID, "the callback is NULL");
    hutch_status status = ask_recorder(sandbox, FILES_RECORDER_READ, "/", id, options,
                                       (struct listener){on_event, payload}, err);
    return file_call_result(sandbox, status, err);
}

hutch_status hutch_file_recorder_stop(hutch_sandbox *sandbox, const char *id,
                                      const hutch_file_options *options, hutch_error **err)
{
    hutch_status status =
        ask_recorder(sandbox, FILES_RECORDER_STOP, "/", id, options, (struct listener){0}, err);
    return file_call_result(sandbox, status, err);
}
