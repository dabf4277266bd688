#include "keeper/control.h"

#include <fcntl.h>
#include <hutch/review.h>
#include <sys/socket.h>
#include <utlist.h>

#include "base/clock.h"
#include "keeper/live_mount.h"
#include "keeper/monitor.h"
#include "keeper/previews.h"
#include "keeper/rescue.h"
#include "keeper/stats.h"
#include "keeper/storage.h"
#include "keeper/supervisor.h"
#include "keeper/update.h"
#include "protocol/keeper.h"
#include "store/layout.h"

enum {
    MAX_CALLERS = 256,
    PAUSE_PATIENCE_MS = 10000
};

struct caller {
    struct peer peer; /* first, so that a peer is its caller */
    struct control *control;
    struct caller *prev, *next;
    struct event *timer; /* while a pause takes hold */
    uint64_t deadline;
    bool holds, awaits_stats;
};

static void answer(struct caller *caller, unsigned type, struct buffer *fields, hutch_error *err)
{
    message_put_error(fields, err);
    hutch_error_free(err);
    peer_send_fields(&caller->peer, (struct frame){.type = type}, fields);
}

static void check_pause(evutil_socket_t fd, short what, void *payload)
{
    struct caller *caller = payload;
    struct control *control = caller->control;
    hutch_error *err = NULL;
    if (!power_is_settled(control->power)) {
        struct timeval soon = clock_timeval(1);
        if (clock_now() < caller->deadline && event_add(caller->timer, &soon) == 0)
            return;
        error_explain(&err, HUTCH_ERR_TIMEOUT,
                      caller->holds ? "try again when that ends" : "it will pause when that ends",
                      "a process in the box is stuck in the kernel");
    }
    if (!caller->holds || err) {
        answer(caller, caller->holds ? KEEPER_HOLD : KEEPER_PAUSE, &(struct buffer){0}, err);
        return;
    }
    AUTO_CLOSE int files = open(control->machine->files.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    peer_send(&caller->peer, &(struct frame){KEEPER_HOLD, .fds = &files, .fd_count = files >= 0});
}

static hutch_status freeze(struct caller *caller, unsigned type, hutch_error **err)
{
    if (!caller->holds)
        TRY((type == KEEPER_HOLD ? power_hold : power_pause)(caller->control->power, err));
    caller->holds |= type == KEEPER_HOLD;
    caller->deadline = clock_deadline(PAUSE_PATIENCE_MS);
    check_pause(-1, 0, caller);
    return HUTCH_OK;
}

static hutch_status dial(struct caller *caller, const struct frame *frame, hutch_error **err)
{
    AUTO_CLOSE int fd = -1;
    TRY(network_dial(caller->control->network, frame, &fd, err));
    peer_send(&caller->peer, &(struct frame){KEEPER_DIAL, .fds = &fd, .fd_count = 1});
    return HUTCH_OK;
}

static void send_files(struct caller *caller, const char *mount)
{
    const struct machine *machine = caller->control->machine;
    AUTO_CLOSE int fd = mount ? -1 : open(machine->files.path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; mount && fd < 0 && i < machine->plan.mount_count; i++)
        if (machine->mounts[i].is_cow && strcmp(machine->mounts[i].path, mount) == 0)
            fd = fcntl(machine->mounts[i].tree, F_DUPFD_CLOEXEC, 0);
    peer_send(&caller->peer, &(struct frame){KEEPER_OPEN_FILES, .fds = &fd, .fd_count = fd >= 0});
}

static hutch_status show_ignored(const struct machine *machine, struct message request,
                                 hutch_error **err)
{
    AUTO(manifest_done) struct manifest wanted = {0};
    MESSAGE_FOREACH (name, request, KEEPER_TAG_NAME)
        TRY(manifest_add(&wanted, &(struct manifest_entry){strndup(name.data, name.size)}, err));
    manifest_sort(&wanted);
    const char *path = message_string(request, KEEPER_TAG_PATH) ?: "";
    hutch_status status = HUTCH_OK;
    for (size_t i = 0; i < machine->plan.mount_count; i++) {
        const struct jail_mount *mount = &machine->mounts[i];
        if (!mount->live || strcmp(mount->path, path) != 0)
            continue;
        status = live_mount_update(mount->live, &wanted, mount->tree, &machine->jail,
                                   message_number(request, KEEPER_TAG_INSISTS), err);
        /* A follower syncs at every save, and cannot afford a search. */
        if (status == HUTCH_OK &&
            !(message_number(request, KEEPER_TAG_FLAGS) & HUTCH_REVIEW_FOLLOW))
            status = live_mount_hide(mount->live, err);
    }
    supervisor_refresh();
    return status;
}

static hutch_status share_cgroup(struct machine *machine, struct buffer *fields, hutch_error **err)
{
    AUTO(buffer_done) struct buffer place = {0};
    TRY(cgroup_share(&machine->cgroup, &place, err));
    message_put_string(fields, KEEPER_TAG_CGROUP, place.data);
    return HUTCH_OK;
}

static hutch_status update(struct control *control, struct message request, struct buffer *fields,
                           hutch_error **err)
{
    TRY(machine_update(control->machine, request, err));
    AUTO(strv_done) struct strv variables = {0};
    message_list(request, KEEPER_TAG_VARIABLE, &variables);
    TRY(injection_adopt_trust(&control->network->egress.injection, strv_list(&variables), err));
    message_put_number(fields, KEEPER_TAG_TOOK_CREDENTIALS, true);
    message_put_number(fields, KEEPER_TAG_TAKES_POLICY, true);
    struct message record = message_bytes(request, KEEPER_TAG_RECORD);
    if (message_number(request, KEEPER_TAG_TAKES_POLICY))
        TRY(egress_set(&control->network->egress, control->network->jail->network, record,
                       strv_list(&variables), err));
    return network_set_credentials(control->network, control->machine, record, err);
}

static void answer_with_stats(void *payload)
{
    struct control *control = payload;
    AUTO(buffer_done) struct buffer fields = {0};
    for (struct caller *caller = control->callers; caller; caller = caller->next) {
        if (!caller->awaits_stats)
            continue;
        caller->awaits_stats = false;
        stats_put(control->network, &fields);
        answer(caller, KEEPER_STATS, &fields, NULL);
    }
}

static hutch_status on_frame(struct peer *peer, struct frame *frame)
{
    struct caller *caller = (struct caller *)peer;
    struct control *control = caller->control;
    struct buffer fields = {0};
    hutch_error *err = NULL;
    switch (frame->type) {
    case KEEPER_STOP:
        control->handlers->stop();
        return HUTCH_OK;
    case KEEPER_DESTROY:
        control->handlers->destroy();
        return HUTCH_OK;
    case KEEPER_PAUSE:
    case KEEPER_HOLD:
        if (freeze(caller, frame->type, &err) != HUTCH_OK)
            break;
        return HUTCH_OK;
    case KEEPER_OPEN_FILES:
        send_files(caller, message_string(frame->body, KEEPER_TAG_PATH));
        return HUTCH_OK;
    case KEEPER_SHOW_IGNORED:
        show_ignored(control->machine, frame->body, &err);
        break;
    case KEEPER_RESUME:
        power_resume(control->power, &err);
        monitor_wake();
        break;
    case KEEPER_RENEW:
        control->handlers->renew(frame->body, &err);
        break;
    case KEEPER_UPDATE:
        update(control, frame->body, &fields, &err);
        break;
    case KEEPER_MOUNT:
        storage_mount(control->machine, frame->body, &err);
        break;
    case KEEPER_UNMOUNT:
        storage_unmount(control->machine, frame->body, &err);
        break;
    case KEEPER_NETWORK:
        network_update(control->network, frame->body, &err);
        break;
    case KEEPER_PREVIEW:
    case KEEPER_PREVIEW_AT:
    case KEEPER_CLOSE_PREVIEW:
    case KEEPER_LIST_PREVIEWS:
        keeper_previews_handle(&control->network->previews, &control->machine->folder, frame,
                               &fields, &err);
        break;
    case KEEPER_DIAL:
        if (dial(caller, frame, &err) != HUTCH_OK)
            break;
        return HUTCH_OK;
    case KEEPER_INFO:
        control->handlers->describe(&fields);
        break;
    case KEEPER_STATS:
        caller->awaits_stats = true;
        if (stats_refresh(control->network, answer_with_stats, control))
            answer_with_stats(control);
        return HUTCH_OK;
    case KEEPER_SUMMARY:
        rescue_summarize(control->machine, &fields, &err);
        break;
    case KEEPER_SHARE_CGROUP:
        share_cgroup(control->machine, &fields, &err);
        break;
    default:
        error_explain(&err, HUTCH_ERR_UNSUPPORTED, "stop and start the box",
                      "the box's keeper is older than this call");
    }
    answer(caller, frame->type, &fields, err);
    return HUTCH_OK;
}

static void on_lost(struct peer *peer)
{
    struct caller *caller = (struct caller *)peer;
    struct control *control = caller->control;
    if (caller->holds) {
        power_release(control->power);
        stats_forget_files();
    }
    DL_DELETE(control->callers, caller);
    control->caller_count--;
    if (control->arrivals)
        event_add(control->arrivals, NULL);
    event_clear(&caller->timer);
    peer_done(peer);
    free(caller);
}

void control_adopt(struct control *control, int fd)
{
    static const struct peer_handlers handlers = {on_frame, on_lost};
    AUTO(link_done) struct link link;
    link_init(&link, fd);
    struct caller *caller = link.fd < 0 ? NULL : calloc(1, sizeof(*caller));
    if (!caller)
        return;
    caller->control = control;
    DL_APPEND(control->callers, caller);
    if (++control->caller_count == MAX_CALLERS && control->arrivals)
        event_del(control->arrivals);
    if (peer_init(&caller->peer, control->loop, &link, &handlers, NULL) != HUTCH_OK ||
        !(caller->timer = evtimer_new(control->loop, check_pause, caller)))
        on_lost(&caller->peer);
}

static void on_arrival(evutil_socket_t fd, short what, void *payload)
{
    control_adopt(payload, accept4(fd, NULL, NULL, SOCK_CLOEXEC));
}

hutch_status control_listen(struct control *control, hutch_error **err)
{
    int listener;
    TRY(folder_listen(&control->machine->folder, MACHINE_KEEPER, &listener, err));
    control->arrivals =
        event_new(control->loop, listener, EV_READ | EV_PERSIST, on_arrival, control);
    return control->arrivals ? HUTCH_OK : error_no_memory(err);
}

hutch_status control_start(struct control *control)
{
    return event_add(control->arrivals, NULL) == 0 ? HUTCH_OK : HUTCH_ERR_NO_MEMORY;
}

void control_finish(struct control *control, const hutch_error *failure)
{
    stats_done();
    for (struct caller *caller = control->callers; caller; caller = caller->next) {
        struct buffer fields = {0};
        message_put_error(&fields, failure);
        peer_send_fields(&caller->peer, (struct frame){.type = KEEPER_GONE}, &fields);
    }
}
