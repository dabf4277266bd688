/* envd's watches. One that is polled is a recorder in the box, so any replica can read it. */
#include "server/e2b/envd/files.h"

#include <hutch/file_events.h>

static json_t *event_json(const hutch_file_event *event)
{
    static const char *const types[] = {
        [HUTCH_FILE_EVENT_CREATED] = "EVENT_TYPE_CREATE",
        [HUTCH_FILE_EVENT_WRITTEN] = "EVENT_TYPE_WRITE",
        [HUTCH_FILE_EVENT_REMOVED] = "EVENT_TYPE_REMOVE",
        [HUTCH_FILE_EVENT_MOVED_AWAY] = "EVENT_TYPE_RENAME",
        [HUTCH_FILE_EVENT_ATTRIBUTES] = "EVENT_TYPE_CHMOD",
    };
    return json_pack("{so ss so*}", "name", json_text(event->name), "type", types[event->type],
                     "entry", event->entry ? e2b_entry_json(event->entry) : NULL);
}

static hutch_status read_request(struct e2b_call *call, struct e2b_files *files, const char **path,
                                 hutch_error **err)
{
    bool is_recursive = false, has_entries = false, allows_network = false;
    TRY(e2b_get_flag(call->body, "recursive", &is_recursive, err));
    TRY(e2b_get_flag(call->body, "includeEntry", &has_entries, err));
    TRY(e2b_get_flag(call->body, "allowNetworkMounts", &allows_network, err));
    TRY(e2b_files_begin(call, files, err));
    files->options.flags = (is_recursive ? HUTCH_FILE_RECURSIVE : 0) |
                           (has_entries ? HUTCH_FILE_DETAILS : 0) |
                           (allows_network ? 0 : HUTCH_FILE_STRICT);
    return e2b_files_get_path(files, "path", path, err);
}

struct watch {
    struct e2b_call *call;
    hutch_status status;
    hutch_error **err;
};

static bool send_event(const hutch_file_event *event, void *payload)
{
    struct watch *watch = payload;
    AUTO(buffer_done) struct buffer frames = {0};
    json_auto_t *message = event
                               ? json_pack("{so}", "filesystem", event_json(event))
                               : json_pack("{s{}}", watch->call->has_begun ? "keepalive" : "start");
    connect_put(&frames, message);
    watch->status = e2b_stream(watch->call, &frames, watch->err);
    return watch->status == HUTCH_OK;
}

hutch_status e2b_watch_dir(struct e2b_call *call, hutch_error **err)
{
    struct e2b_files files;
    struct watch watch = {call, HUTCH_OK, err};
    const char *path;
    TRY(read_request(call, &files, &path, err));
    files.options.interval_ms = e2b_keepalive_ms(call);
    TRY(hutch_files_events(files.box, path, &files.options, send_event, &watch, err));
    return watch.status;
}

hutch_status e2b_create_watcher(struct e2b_call *call, hutch_error **err)
{
    struct e2b_files files;
    const char *path;
    AUTO_FREE char *id = NULL;
    TRY(read_request(call, &files, &path, err));
    TRY(hutch_file_recorder_start(files.box, path, &files.options, &id, err));
    return e2b_reply(call, 200, json_pack("{ss}", "watcherId", id), err);
}

static bool add_event(const hutch_file_event *event, void *payload)
{
    return e2b_list_reply_add(payload, event_json(event));
}

hutch_status e2b_get_watcher_events(struct e2b_call *call, hutch_error **err)
{
    AUTO(e2b_list_reply_done) struct e2b_list_reply reply = {call, "events"};
    hutch_file_options options = HUTCH_FILE_OPTIONS(.cancel = call->api.cancel);
    const char *id = "";
    TRY(e2b_get_text(call->body, "watcherId", &id, err));
    TRY(hutch_file_recorder_read(call->sandbox.handle, id, &options, add_event, &reply, err));
    return e2b_list_reply_end(&reply, err);
}

hutch_status e2b_remove_watcher(struct e2b_call *call, hutch_error **err)
{
    hutch_file_options options = HUTCH_FILE_OPTIONS(.cancel = call->api.cancel);
    const char *id = "";
    TRY(e2b_get_text(call->body, "watcherId", &id, err));
    return hutch_file_recorder_stop(call->sandbox.handle, id, &options, err);
}
