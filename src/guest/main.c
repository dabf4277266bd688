#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "guest/detached/stop.h"
#include "guest/guest.h"
#include "guest/job.h"
#include "guest/process/services.h"
#include "guest/spawn.h"
#include "guest/standalone.h"
#include "guest/stream.h"
#include "guest/subcommands.h"
#include "guest/sudo.h"
#include "guest/writable.h"
#include "protocol/keeper.h"

enum {
    FDS_PER_CLAIM = 8,
    FDS_RESERVED = 128
};

struct guest guest;

static struct rlimit inherited_files;
static rlim_t claims_left;

hutch_status guest_claim(hutch_error **err)
{
    if (claims_left == 0)
        return error_explain(err, HUTCH_ERR_QUOTA, "wait for some to end, or raise `ulimit -Hn`",
                             "the box has too many calls in progress");
    claims_left--;
    return HUTCH_OK;
}

void guest_release(void)
{
    claims_left++;
}

static void raise_file_limit(void)
{
    getrlimit(RLIMIT_NOFILE, &inherited_files);
    rlim_t most = inherited_files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most});
    claims_left = most > FDS_RESERVED ? (most - FDS_RESERVED) / FDS_PER_CLAIM : 2;
}

void guest_reset_child(void)
{
    sigset_t none;
    sigemptyset(&none);
    signal(SIGPIPE, SIG_DFL);
    /* posix_spawn left the keeper ignoring libc's own two signals, and libc will not touch them. */
    for (int number = 32; number <= 33; number++)
        syscall(SYS_rt_sigaction, number, (uint64_t[4]){0}, NULL, sizeof(uint64_t));
    sigprocmask(SIG_SETMASK, &none, NULL);
    setrlimit(RLIMIT_NOFILE, &inherited_files);
}

/* A job lasts until the keeper has said how it ended, which its process's record needs. */
static void end_if_stopped(void)
{
    if (guest.stopping && jobs_count() == 0 && kill(-1, 0) < 0) {
        services_finish();
        _exit(0);
    }
}

/* A process that a container engine started in the box is not our child, so poll for its exit. */
static void poll_for_end(evutil_socket_t fd, short what, void *payload)
{
    end_if_stopped();
    event_base_once(guest.loop, -1, EV_TIMEOUT, poll_for_end, NULL, &(struct timeval){0, 10000});
}

void guest_stop(bool is_shutdown)
{
    if (getpid() != 1) { /* the other processes are not all ours */
        jobs_kill();
        _exit(0);
    }
    if (guest.stopping)
        return;
    if (services_note_stop(is_shutdown))
        peer_send(&guest.keeper, &(struct frame){.type = KEEPER_STOP});
    detached_note_stop();
    guest.stopping = true;
    kill(-1, SIGTERM);
    poll_for_end(-1, 0, NULL);
}

static void on_signal(evutil_socket_t fd, short what, void *payload)
{
    struct signalfd_siginfo info;
    if (read(fd, &info, sizeof(info)) <= 0)
        return;
    /* ssi_pid is 0 if the sender is outside the box's PID namespace. */
    if (info.ssi_signo == SIGTERM && (info.ssi_pid == 0 || getpid() != 1))
        guest_stop(false);
    jobs_reap();
    end_if_stopped();
}

/* Process 1 gets only the signals that it handles: the kernel drops any other that the box sends
 * it. */
static bool watch_signals(void)
{
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    if (guest.standalone)
        sigaddset(&awaited, SIGTERM);
    sigprocmask(SIG_SETMASK, &awaited, NULL);
    signal(SIGPIPE, SIG_IGN);

    static struct event *event;
    int fd = signalfd(-1, &awaited, SFD_CLOEXEC | SFD_NONBLOCK);
    event = fd < 0 ? NULL : event_new(guest.loop, fd, EV_READ | EV_PERSIST, on_signal, NULL);
    return event && event_add(event, NULL) == 0;
}

static void on_client(evutil_socket_t listener, short what, void *payload)
{
    int fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
    if (fd >= 0)
        connection_start(fd);
}

static hutch_status accept_clients(int listener)
{
    static struct event *event;
    event = event_new(guest.loop, listener, EV_READ | EV_PERSIST, on_client, NULL);
    return event && event_add(event, NULL) == 0 ? HUTCH_OK : HUTCH_ERR_NO_MEMORY;
}

static hutch_status on_keeper_frame(struct peer *peer, struct frame *frame)
{
    if (frame->type == KEEPER_ATTACH && frame->fd_count == 1) {
        connection_start(take_fd(&frame->fds[0]));
    } else if (frame->type == KEEPER_LISTEN && frame->fd_count == 1) {
        return accept_clients(take_fd(&frame->fds[0]));
    } else if (frame->type == KEEPER_PAUSE) {
        kill(-1, SIGSTOP);
        peer_send(peer, &(struct frame){.type = KEEPER_PAUSE});
    } else if (frame->type == KEEPER_RESUME) {
        kill(-1, SIGCONT);
    } else if (frame->type == KEEPER_STOP) {
        guest_stop(frame->channel);
    } else if (frame->type == KEEPER_FIRST_SCOPE) {
        spawn_early(frame);
    } else if (frame->type == KEEPER_JOURNAL && frame->fd_count == 2) {
        journal_open(take_fd(&frame->fds[0]), take_fd(&frame->fds[1]),
                     message_number(frame->body, RECORD_GENERATION));
    } else {
        jobs_handle(frame);
        end_if_stopped();
    }
    return HUTCH_OK;
}

/* Waits for the child that the jail's first process left building the root filesystem. If that
 * child failed, it has already told the keeper. */
static bool enter_box(void)
{
    for (int status; wait(&status) > 0;)
        if (status != 0)
            return false;
    AUTO_CLOSE int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    return null >= 0 && dup2(null, 0) == 0 && dup2(null, 1) == 1 && dup2(null, 2) == 2;
}

/* When process 1 exits, the kernel kills the rest of the box. */
static void on_keeper_lost(struct peer *peer)
{
    services_finish();
    _exit(0);
}

static bool set_up(int keeper)
{
    static const struct peer_handlers from_keeper = {on_keeper_frame, on_keeper_lost};
    struct link link;
    link_init(&link, keeper);
    raise_file_limit();
    return prctl(PR_SET_DUMPABLE, 0) == 0 && prctl(PR_SET_NAME, "hutch-guest") == 0 &&
           fcntl(keeper, F_SETFD, FD_CLOEXEC) == 0 && (guest.loop = peer_loop_new()) &&
           watch_signals() &&
           peer_init(&guest.keeper, guest.loop, &link, &from_keeper, NULL) == HUTCH_OK;
}

static int run_kept(void)
{
    if (!set_up(KEEPER_FD) || !enter_box())
        return 1;
    struct buffer fields = {0};
    message_put_number(&fields, KEEPER_TAG_VERSION, KEEPER_VERSION);
    peer_send_fields(&guest.keeper, (struct frame){.type = KEEPER_READY}, &fields);
    event_base_dispatch(guest.loop);
    return 1;
}

/* Serves the socket at `path`, or else stdio. */
static hutch_status run_standalone(const char *path, bool is_for_one, const char *journal,
                                   hutch_error **err)
{
    int ours, scope_server;
    guest.standalone = true;
    TRY(io_socketpair(&ours, &scope_server, err));
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* in case it is not process 1 */
    if (!set_up(ours))
        return error_errno(err, errno, "set up the guest");
    TRY(scope_server_start(scope_server, err));
    if (journal) /* with a read-only root, processes are not kept */
        journal_open_at(journal, NULL);
    TRY(path ? standalone_listen(path, is_for_one, err) : standalone_serve_stdio(err));
    event_base_dispatch(guest.loop);
    return error_errno(err, errno, "wait for clients");
}

static int report(hutch_error *err)
{
    if (!err)
        return 0;
    fprintf(stderr, "hutch-guest: %s\n", hutch_error_message(err));
    hutch_error_free(err);
    return 1;
}

int main(int argc, char **argv)
{
    if (sudo_is_invoked(argc, argv))
        sudo_main(argc, argv);
    hutch_error *err = NULL;
    if (writable_guard(&argc, &argv, &err) != HUTCH_OK)
        return report(err);
    const char *mode = argc > 1 ? argv[1] : "";
    if (argc == 2 && strcmp(mode, "kept") == 0 && getpid() == 1)
        return run_kept();
    if ((argc == 2 && strcmp(mode, "once") == 0) || (argc == 3 && strcmp(mode, "serve") == 0)) {
        run_standalone(argv[2], false, NULL, &err);
    } else if (argc == 4 && strcmp(mode, "serve") == 0) {
        run_standalone(argv[2], false, argv[3], &err);
    } else if (argc == 3 && strcmp(mode, "serve-one") == 0) {
        run_standalone(argv[2], true, NULL, &err);
    } else if (argc == 3 && strcmp(mode, "start") == 0) {
        bool is_child = false;
        if (standalone_detach(argv[2], &is_child, &err) == HUTCH_OK && !is_child)
            return 0;
        if (!err)
            run_standalone(argv[2], false, NULL, &err);
    } else if (argc == 3 && strcmp(mode, "attach") == 0) {
        attach_stdio(argv[2], &err);
    } else if (argc >= 3 && strcmp(mode, "install") == 0) {
        install_self(argv + 2, &err);
    } else if (argc >= 3 && strcmp(mode, "reach") == 0) {
        report_reachable(argv + 2, &err);
    } else if (argc >= 4 && strcmp(mode, "map-owners") == 0) {
        writable_map_owners(argv[2], argv + 3, (size_t)argc - 3, &err);
    } else if (argc == 2 && strcmp(mode, "check-root") == 0) {
        check_root_persists(&err);
    } else if (argc != 2 || strcmp(mode, "true") != 0) {
        fputs("hutch-guest runs inside a box, and is of no use on its own\n", stderr);
        return 2;
    }
    return report(err);
}
