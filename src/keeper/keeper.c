#include "keeper/keeper.h"

#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/timerfd.h>

#include "base/clock.h"
#include "base/notice.h"
#include "base/signals.h"
#include "jail/mask.h"
#include "keeper/control.h"
#include "keeper/guards.h"
#include "keeper/monitor.h"
#include "keeper/network.h"
#include "keeper/previews.h"
#include "keeper/resources.h"
#include "keeper/scopes.h"
#include "keeper/spare.h"
#include "keeper/storage.h"
#include "keeper/supervisor.h"
#include "keeper/update.h"
#include "protocol/keeper.h"
#include "store/layout.h"

enum {
    STOP_GRACE_MS = 2000,
    SERVICE_GRACE_MS = 10000, /* for a box that is running background processes */
};

static struct {
    struct event_base *loop;
    struct machine machine;
    struct peer client, guest;
    struct power power;
    struct scopes scopes;
    struct network network;
    struct control control;
    struct taker taker;             /* if a nursery forked this keeper */
    int signals;                    /* a signalfd */
    int lifetime;                   /* a timerfd, or -1 */
    int guest_listener, journal[2]; /* until the guest has them */
    bool detached;
    uint64_t stop_began;
    struct event *stop_timer;
} keeper = {.taker = {.process = -1, .nursery = -1}, .lifetime = -1, .guest_listener = -1};

/* Puts the answer to a KEEPER_INFO. */
static void describe(struct buffer *out)
{
    guards_report(&keeper.machine, &keeper.network, out);
    message_put_number(out, KEEPER_TAG_BUSY, keeper.power.busy || scopes_are_busy(&keeper.scopes));
    message_put_number(out, KEEPER_TAG_PID, (uint64_t)getpid());
}

void keeper_report(struct link *client, unsigned type, struct buffer *fields, hutch_error **err)
{
    message_put_error(fields, *err);
    error_clear(err);
    /* If the report cannot be sent whole, hang up. A partial report could look like success, and
     * without one the client would wait forever. */
    struct frame report = {.type = type, .body = message_of(fields)};
    if (fields->failed || link_send(client, &report, NULL) != HUTCH_OK)
        shutdown(client->fd, SHUT_RDWR);
    buffer_done(fields);
}

static void on_grace_over(evutil_socket_t fd, short what, void *payload)
{
    event_base_loopbreak(keeper.loop);
}

/* It counts from the start of the stop, so a guest gains nothing by asking twice. */
static void set_grace(uint64_t ms)
{
    uint64_t spent = clock_now() - keeper.stop_began;
    struct timeval left = clock_timeval(ms > spent ? ms - spent : 0);
    if (!keeper.stop_timer || event_add(keeper.stop_timer, &left) < 0)
        event_base_loopbreak(keeper.loop);
}

/* Ends the loop, after the processes have had a moment to exit by themselves. */
static void begin_stop(bool is_signalled)
{
    if (keeper.stop_timer)
        return;
    keeper.stop_began = clock_now();
    keeper.stop_timer = evtimer_new(keeper.loop, on_grace_over, NULL);
    power_set_idle_timeout(&keeper.power, 0);
    power_resume(&keeper.power, NULL);
    peer_send(&keeper.guest, &(struct frame){KEEPER_STOP, .channel = is_signalled});
    set_grace(STOP_GRACE_MS);
}

static void stop(void)
{
    begin_stop(false);
}

/* Ends the loop at once. The files will be removed. */
static void destroy(void)
{
    folder_discard(&keeper.machine.folder);
    event_base_loopbreak(keeper.loop);
}

static void on_expiry(evutil_socket_t fd, short what, void *payload)
{
    uint64_t count; /* the read fails if the timer was renewed after it fired */
    if (read(fd, &count, sizeof(count)) <= 0)
        return;
    folder_expire(&keeper.machine.folder);
    event_base_loopbreak(keeper.loop);
}

/* Reads IDLE_TIMEOUT and EXPIRES_AT. The expiry uses the wall clock, as the store does, so that
 * time in which the host is suspended counts too. */
static hutch_status set_timers(struct message request, hutch_error **err)
{
    static struct event *expiry;
    power_set_idle_timeout(&keeper.power, message_number(request, KEEPER_TAG_IDLE_TIMEOUT));
    uint64_t at = message_number(request, KEEPER_TAG_EXPIRES_AT);
    if (!at && !expiry)
        return HUTCH_OK;
    if (!expiry) {
        keeper.lifetime = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
        expiry = event_new(keeper.loop, keeper.lifetime, EV_READ | EV_PERSIST, on_expiry, NULL);
    }
    struct itimerspec timer = {.it_value = {(time_t)(at / 1000), (long)(at % 1000 * 1000000)}};
    if (!expiry || event_add(expiry, NULL) < 0 ||
        timerfd_settime(keeper.lifetime, TFD_TIMER_ABSTIME, &timer, NULL) < 0)
        return error_errno(err, errno, "set the box's lifetime");
    return HUTCH_OK;
}

static hutch_status detach(struct message request)
{
    if (message_has(request, KEEPER_TAG_EXPIRES_AT))
        TRY(set_timers(request, NULL));
    keeper.detached = true;
    dup2(STDOUT_FILENO, STDERR_FILENO);
    struct buffer fields = {0};
    message_put_fields(&fields, keeper.machine.record, TAG_BIT(RECORD_GENERATION));
    peer_send_fields(&keeper.guest,
                     (struct frame){KEEPER_JOURNAL, .fds = keeper.journal, .fd_count = 2}, &fields);
    close_fd(&keeper.journal[0]);
    close_fd(&keeper.journal[1]);
    peer_send(&keeper.guest,
              &(struct frame){KEEPER_LISTEN, .fds = &keeper.guest_listener, .fd_count = 1});
    close_fd(&keeper.guest_listener);
    folder_mark_used(&keeper.machine.folder);
    folder_watch(&keeper.machine.folder);
    hutch_status status = control_start(&keeper.control);
    if (status != HUTCH_OK) /* no client could ever stop this keeper */
        event_base_loopbreak(keeper.loop);
    malloc_trim(0); /* a start that builds the host image's layer frees about a megabyte */
    return status;
}

static hutch_status on_client_frame(struct peer *peer, struct frame *frame)
{
    if (frame->type == KEEPER_DETACH && keeper.guest_listener >= 0)
        return detach(frame->body);
    if ((frame->type != KEEPER_ATTACH && frame->type != KEEPER_CALL) || frame->fd_count != 1)
        return HUTCH_ERR_PROTOCOL;
    if (frame->type == KEEPER_CALL)
        control_adopt(&keeper.control, take_fd(&frame->fds[0]));
    else
        peer_send(&keeper.guest, frame);
    return HUTCH_OK;
}

static void on_client_lost(struct peer *peer)
{
    if (keeper.detached)
        peer_done(peer);
    else
        event_base_loopbreak(keeper.loop);
}

/* The client's socket may stay open after it dies, because a fork of it may hold a copy. Shut down
 * only the reading side, so that what it has already sent is still read. */
static void on_client_death(evutil_socket_t fd, short what, void *payload)
{
    if (!keeper.detached)
        shutdown(keeper.client.link.fd, SHUT_RD);
}

static hutch_status on_guest_frame(struct peer *peer, struct frame *frame)
{
    monitor_wake();
    resources_wake();
    if (frame->type == KEEPER_STOP && keeper.stop_timer) {
        set_grace(SERVICE_GRACE_MS);
        return HUTCH_OK;
    }
    if (frame->type != KEEPER_ACTIVITY && frame->type != KEEPER_PAUSE)
        return scopes_handle(&keeper.scopes, frame);
    power_handle(&keeper.power, frame);
    return HUTCH_OK;
}

static void on_guest_lost(struct peer *peer)
{
    event_base_loopbreak(keeper.loop);
}

static void on_signal(evutil_socket_t fd, short what, void *payload)
{
    struct signalfd_siginfo info;
    if (read(fd, &info, sizeof(info)) <= 0)
        return;
    if (info.ssi_signo == MASK_SIGNAL)
        mask_refresh();
    else if (info.ssi_signo == RESOURCES_SIGNAL)
        resources_were_read();
    else if (info.ssi_signo != SIGIO && keeper.detached)
        begin_stop(true);
    else if (info.ssi_signo != SIGIO || !folder_is_intact(&keeper.machine.folder))
        event_base_loopbreak(keeper.loop); /* the store was deleted, so no client can reach us */
}

static sigset_t watched_signals(void)
{
    return SIGNAL_SET(SIGTERM, SIGINT, SIGHUP, SIGIO, MASK_SIGNAL, RESOURCES_SIGNAL);
}

static hutch_status prepare_loop(hutch_error **err)
{
    static const struct control_handlers handlers = {stop, destroy, set_timers, describe};
    static struct event *signalled;
    sigset_t signals = watched_signals();
    int fd = keeper.signals = signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK);
    if (fd < 0 || !(keeper.loop = peer_loop_new()) ||
        !(signalled = event_new(keeper.loop, fd, EV_READ | EV_PERSIST, on_signal, NULL)) ||
        event_add(signalled, NULL) < 0)
        return error_errno(err, errno, "start the keeper's loop");

    keeper.power = (struct power){&keeper.machine, &keeper.guest};
    keeper.scopes = (struct scopes){keeper.loop, &keeper.guest, &keeper.machine, &keeper.power};
    keeper.control =
        (struct control){keeper.loop, &keeper.machine, &keeper.power, &keeper.network, &handlers};
    return power_init(&keeper.power, keeper.loop, err);
}

/* They say where to find git and its settings, for instance. */
static hutch_status adopt_variables(struct message request, hutch_error **err)
{
    static struct strv variables;
    message_list(request, KEEPER_TAG_VARIABLE, &variables);
    TRY(strv_check(&variables, err));
    if (variables.count)
        environ = variables.items;
    return HUTCH_OK;
}

/* A machine may idle for long before its first command, and should do so with no process. */
static bool forks_early(const struct machine *machine)
{
    return machine->site.is_spare && machine->plan.one_shot && !machine->plan.mount_count;
}

/* Finishes as much of a spare as can be, and then waits for its client. */
static hutch_status bind_spare(struct link *client, hutch_error **err)
{
    struct machine *machine = &keeper.machine;
    files_make_removable(&machine->files);
    if (!machine->plan.mount_count)
        TRY(jail_await(&machine->jail, err));
    resources_fill();
    if (forks_early(machine))
        TRY(scopes_announce_first(machine, false, err));
    TRY(spare_await_client(client, keeper.signals, machine, &keeper.taker, err));
    TRY(adopt_variables(keeper.taker.request.body, err));
    TRY(machine_bind(machine, keeper.taker.request.body, err));
    return network_set_policy(&keeper.network, machine->record, err);
}

/* Clients may connect from now on, and are answered once the machine is detached. */
static hutch_status listen_for_clients(hutch_error **err)
{
    TRY(folder_listen(&keeper.machine.folder, MACHINE_GUEST, &keeper.guest_listener, err));
    TRY(folder_open_journal(&keeper.machine.folder, keeper.journal, err));
    return control_listen(&keeper.control, err);
}

/* If the client sent its first call without waiting for KEEPER_READY, queue the call for the guest
 * now, so that it runs as soon as the guest starts. */
static void forward_early_attach(struct link *client)
{
    struct frame frame;
    if (link_receive(client, NULL) == HUTCH_OK && link_parse(client, &frame, NULL) == HUTCH_OK &&
        frame.type == KEEPER_ATTACH)
        link_send(&keeper.machine.jail.link, &frame, NULL);
}

static hutch_status resize_spare(hutch_error **err)
{
    struct machine *machine = &keeper.machine;
    cpu_set_t before = machine->plan.cpus;
    TRY(machine_resize(machine, machine->record, err));
    return forks_early(machine) && !CPU_EQUAL(&before, &machine->plan.cpus)
               ? scopes_announce_first(machine, true, err)
               : HUTCH_OK;
}

static hutch_status serve(struct link *client, int client_process, hutch_error **err)
{
    static const struct peer_handlers from_client = {on_client_frame, on_client_lost};
    static const struct peer_handlers from_guest = {on_guest_frame, on_guest_lost};

    bool is_spare = keeper.machine.site.is_spare;
    TRY(prepare_loop(err));
    TRY(network_start(&keeper.network, keeper.loop, &keeper.machine, &keeper.power, err));
    TRY(resources_start(keeper.loop, &keeper.power, err));
    if (is_spare) {
        TRY(bind_spare(client, err));
        client_process = keeper.taker.process;
    }

    if (event_base_once(keeper.loop, client_process, EV_READ, on_client_death, NULL, NULL) < 0)
        return error_errno(err, errno, "watch the keeper's client");
    TRY(set_timers(message_of(&keeper.machine.request), err));
    bool runs_at_once = forks_early(&keeper.machine);
    if (!keeper.machine.plan.one_shot)
        TRY(listen_for_clients(err));
    else if (!runs_at_once && !storage_is_needed(&keeper.machine) &&
             !message_has(keeper.machine.record, RECORD_CREDENTIAL))
        forward_early_attach(client);
    TRY(jail_await(&keeper.machine.jail, err));
    if (is_spare)
        TRY(resize_spare(err));
    TRY(storage_start(&keeper.machine, keeper.loop, &keeper.power, err));
    TRY(network_set_credentials(&keeper.network, &keeper.machine, keeper.machine.record, err));
    TRY(supervisor_start(keeper.loop, &keeper.machine, err));
    if (runs_at_once)
        forward_early_attach(client);
    TRY(peer_init(&keeper.guest, keeper.loop, &keeper.machine.jail.link, &from_guest, err));

    struct buffer fields = {0};
    if (!keeper.machine.plan.one_shot)
        keeper_previews_restore(&keeper.network.previews, &keeper.machine.folder, &fields);
    describe(&fields);
    keeper_report(client, KEEPER_READY, &fields, err);
    TRY(peer_init(&keeper.client, keeper.loop, client, &from_client, err));
    event_base_dispatch(keeper.loop);
    return HUTCH_OK;
}

static void send_notice(const char *text, void *client)
{
    AUTO(buffer_done) struct buffer fields = {0};
    message_put_string(&fields, KEEPER_TAG_NOTICE, text);
    link_send(client, &(struct frame){KEEPER_NOTICE, .body = message_of(&fields)}, NULL);
}

void keeper_run(struct link *client, struct message request, int client_process,
                const struct machine_site *site)
{
    sigset_t signals = watched_signals();
    sigprocmask(SIG_BLOCK, &signals, NULL);

    bool is_fresh = message_number(request, KEEPER_TAG_FRESH);
    hutch_error *failure = NULL, *err = NULL;
    if (!site->is_spare && adopt_variables(request, &failure) != HUTCH_OK) {
        keeper_report(client, KEEPER_READY, &(struct buffer){0}, &failure);
        return;
    }
    hutch_set_notice_handler(send_notice, client);
    hutch_status status = machine_start(&keeper.machine, request, site, &failure);
    hutch_set_notice_handler(NULL, NULL);
    if (status == HUTCH_OK)
        serve(client, client_process, &failure);
    if (is_fresh && !keeper.detached)
        folder_discard(&keeper.machine.folder);
    if (client->fd < 0)
        client = &keeper.client.link;

    /* Once the workload is gone, the client need not wait for the guest to exit. */
    power_done(&keeper.power);
    if (!scopes_are_empty(&keeper.scopes))
        jail_end(&keeper.machine.jail);
    if (!failure)
        keeper_report(client, KEEPER_STOPPED, &(struct buffer){0}, &err);
    jail_end(&keeper.machine.jail);
    close_fd(&keeper.taker.nursery);
    supervisor_done();
    resources_done();
    storage_done(&keeper.machine);
    scopes_done(&keeper.scopes);
    network_done(&keeper.network);
    machine_end(&keeper.machine, &err);

    /* Report a failure only after cleaning up, so that the client finds nothing left behind. */
    if (failure)
        keeper_report(client, KEEPER_READY, &(struct buffer){0}, &failure);
    control_finish(&keeper.control, err);
    keeper_report(client, KEEPER_GONE, &(struct buffer){0}, &err);
}

void keeper_run_ahead(struct message order, const char *guest, struct machine_site *site)
{
    AUTO(link_done) struct link link;
    AUTO(buffer_done) struct buffer own = {0};
    link_init(&link, KEEPER_FD);
    site->is_spare = message_has(order, KEEPER_TAG_RECORD);
    if (site->is_spare && spare_store_is_whole(site->one_shot) &&
        spare_put_request(&own, order, guest, NULL) == HUTCH_OK)
        keeper_run(&link, message_of(&own), -1, site);
    else if (!site->is_spare &&
             spare_await_client(&link, -1, NULL, &keeper.taker, NULL) == HUTCH_OK)
        keeper_run(&link, keeper.taker.request.body, keeper.taker.process, site);
}
