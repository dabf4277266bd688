#include "guest/spawn.h"

#include <grp.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include "base/env.h"
#include "base/io.h"
#include "guest/account.h"
#include "guest/guest.h"
#include "guest/subreaper.h"
#include "guest/workdir.h"
#include "guest/writable.h"
#include "jail/jail.h"
#include "jail/sysfs.h"
#include "protocol/guest.h"
#include "protocol/keeper.h"
#include "tree/missing.h"

static bool has_spawned;

/* A process that has joined its scope, and waits for its task on `link`. */
static struct {
    struct child child;
    struct link link;
    struct buffer terms; /* the body of the last KEEPER_FIRST_SCOPE */
} early = {.child.report = -1, .link.fd = -1};

/* The fields that it gets, besides those terms. */
enum {
    EARLY_REQUEST = KEEPER_TAG_RECORD,
    EARLY_WORKER = KEEPER_TAG_PID,
    MAX_EARLY_REQUEST = 64 << 10 /* which a socket takes at once, even if the box is paused */
};

/* Everything from here to fork_child runs in the forked child. The guest is single-threaded, so
 * the child may allocate. It joins the box's limits before it reads anything that the workload
 * controls. */

enum {
    REPORT_FD = 3,
    MAX_REPORT = 4 * PATH_MAX,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

static void take_cpus(struct message terms)
{
    cpu_set_t cpus;
    struct message mask = message_bytes(terms, KEEPER_TAG_CPUS);
    if (mask.size == sizeof(cpus))
        sched_setaffinity(0, sizeof(cpus), memcpy(&cpus, mask.data, sizeof(cpus)));
}

static hutch_status enter_scope(const struct frame *scope, hutch_error **err)
{
    if (!message_number(scope->body, KEEPER_TAG_UNIFIED))
        for (size_t i = 0; i < scope->fd_count; i++)
            if (!io_write_all(scope->fds[i], "0", 1))
                return error_errno(err, errno, "join the box's cgroup");

    /* The kernel counts RLIMIT_NPROC per user namespace, so this limits only the box. */
    rlim_t pids = message_number(scope->body, KEEPER_TAG_PIDS);
    if (pids)
        setrlimit(RLIMIT_NPROC, &(struct rlimit){pids, pids});

    /* Best effort: if the host runs short of memory, the workload should be killed before its
     * keeper. */
    io_write_file(AT_FDCWD, "/proc/self/oom_score_adj", "500", NULL);
    take_cpus(scope->body);
    return HUTCH_OK;
}

/* gVisor may lack close_range, and a container engine's seccomp profile may deny it. */
bool spawn_close_from(int first)
{
    if (close_range((unsigned)first, ~0U, 0) == 0)
        return true;
    AUTO(closedirp) DIR *fds = io_open_dir(AT_FDCWD, "/proc/self/fd");
    for (const struct dirent *entry; fds && (entry = io_next_entry(fds));) {
        int fd = (int)strtol(entry->d_name, NULL, 10);
        if (fd >= first && fd != dirfd(fds))
            close(fd);
    }
    return fds != NULL;
}

/* Close descriptors now, not on exec. Otherwise a working directory or a program path through
 * /proc/self/fd could reach the host's cgroups. */
static hutch_status keep_only(const int stdio[3], int *report, hutch_error **err)
{
    for (int i = 0; i < 3; i++)
        if (dup2(stdio[i], i) < 0)
            return error_errno(err, errno, "set up the command's stdio");
    if (dup3(*report, REPORT_FD, O_CLOEXEC) < 0)
        return error_errno(err, errno, "set up the command's stdio");
    *report = REPORT_FD;
    if (!spawn_close_from(REPORT_FD + 1))
        return error_errno(err, errno, "close the guest's descriptors");
    return HUTCH_OK;
}

static hutch_status refuse_user(const struct user *user, hutch_error **err)
{
    char ids[24];
    snprintf(ids, sizeof(ids), "%u:%u", user->uid, user->gid);
    error_set(err, HUTCH_ERR_UNSUPPORTED, "cannot become user %s: " GUEST_ONE_ID, ids);
    return error_hint(err, HUTCH_ERR_UNSUPPORTED,
                      "create the machine with --user %s; for more ids, see 'hutch inspect BOX'",
                      *user->name ? user->name : ids);
}

static hutch_status become(const struct user *user, hutch_error **err)
{
    if (user->uid == geteuid() && user->gid == getegid())
        return HUTCH_OK;

    /* So that /dev/stdout and its like can be opened again. */
    for (int fd = 0; fd < 3; fd++)
        if (fchown(fd, user->uid, (gid_t)-1) < 0)
            break;
    if (setgroups(user->group_count, user->groups) < 0 || setgid(user->gid) < 0 ||
        setuid(user->uid) < 0)
        return refuse_user(user, err);
    return HUTCH_OK;
}

static void build_environment(struct message request, const struct user *user, struct strv *env)
{
    AUTO(strv_done) struct strv account = {0};
    bool is_own = guest.standalone && !message_has(request, GUEST_TAG_USER);
    bool is_build =
        message_has(request, GUEST_TAG_BUILD_STEP); /* which has only what Docker sets */
    if (!is_own || !getenv("HOME"))
        strv_addf(&account, "HOME=%s", is_build && !*user->name ? "/" : user->home);
    if (*user->name && !is_build && (!is_own || !getenv("USER")))
        strv_addf(&account, "USER=%s", user->name);
    if (*user->name && message_has(request, GUEST_TAG_LOGIN))
        strv_addf(&account, "LOGNAME=%s", user->name);
    strv_extend(env, is_build ? NULL : (const char *const *)environ);
    env_put_all(env, strv_list(&account));

    AUTO(strv_done) struct strv given = {0};
    message_list(request, GUEST_TAG_VARIABLE, &given);
    env_put_all(env, strv_list(&given));
    env->failed |= account.failed || given.failed;
}

/* Exits as a shell would, with the cause on the command's own stderr. */
static __attribute__((noreturn)) void cannot_start(const char *verb, const char *name)
{
    int errnum = errno;
    bool is_program = strcmp(verb, "run") == 0;
    struct buffer cause = {0};
    if (errnum != ENOENT ||
        !(is_program ? missing_explain_program : missing_explain_link)(name, &cause))
        buffer_printf(&cause, "%s",
                      errnum == ENOENT && is_program && !strchr(name, '/')
                          ? "the box has no such command"
                          : strerror(errnum));
    dprintf(STDERR_FILENO, "hutch: cannot %s %s: %s\n", verb, name, buffer_text(&cause));
    io_write_all(REPORT_FD, "", 1);
    _exit(errnum == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

/* Programs such as ripgrep read a pipe, even an empty one, where they would otherwise read files.
 * The pipe stays if the workload has put something else at /dev/null. */
static void use_null_input(void)
{
    AUTO_CLOSE int fd = open("/dev/null", O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd >= 0 && io_is_null(fd) && fcntl(fd, F_SETFL, 0) == 0)
        dup2(fd, STDIN_FILENO);
}

static hutch_status enter_directory(struct message request, const struct user *user,
                                    hutch_error **err)
{
    AUTO(buffer_done) struct buffer in_home = {0};
    const char *rest = message_string(request, GUEST_TAG_HOME_CWD);
    if (rest)
        buffer_printf(&in_home, "%s%s", user->home, rest);
    TRY(buffer_check(&in_home, err));
    const char *cwd = rest ? buffer_text(&in_home) : message_string(request, GUEST_TAG_CWD);
    if (chdir(cwd) == 0)
        return HUTCH_OK;
    if (!message_has(request, GUEST_TAG_LOGIN))
        cannot_start("enter", cwd);
    if (errno == ENOENT)
        return error_set(err, HUTCH_ERR_INVALID, "cwd '%.1000s' does not exist", cwd);
    return error_set(err, HUTCH_ERR_INVALID, "cannot enter '%.1000s': %s", cwd, strerror(errno));
}

static hutch_status run_program(struct message request, const struct user *user, hutch_error **err)
{
    AUTO(strv_done) struct strv argv = {0};
    AUTO(strv_done) struct strv env = {0};
    message_list(request, GUEST_TAG_ARGUMENT, &argv);
    build_environment(request, user, &env);
    TRY(strv_check(&argv, err));
    TRY(strv_check(&env, err));
    if (argv.count == 0 || !message_string(request, GUEST_TAG_CWD))
        return error_set(err, HUTCH_ERR_PROTOCOL, "the request names no command");

    int control = (int)message_number(request, GUEST_TAG_CONTROL_FD);
    if (control > REPORT_FD && dup2(STDIN_FILENO, control) < 0)
        return error_errno(err, errno, "give the interpreter its socket");
    if (message_number(request, GUEST_TAG_NO_INPUT))
        use_null_input();
    TRY(enter_directory(request, user, err));
    if (message_number(request, GUEST_TAG_COLUMNS) && ioctl(STDIN_FILENO, TIOCSCTTY, 0) < 0)
        return error_errno(err, errno, "give the command its terminal");
    guest_reset_child();
    environ = env.items;
    execvp(argv.items[0], argv.items);
    cannot_start("run", argv.items[0]);
}

/* A new box is slow to open a file for the first time, and nearly every command needs these. */
static void warm_up(void)
{
    static const char *const paths[] = {"/etc/ld.so.cache",
                                        "/etc/ld.so.preload",
                                        "/usr/local/sbin",
                                        "/usr/local/bin",
                                        "/usr/sbin",
                                        "/usr/bin",
                                        "/lib",
                                        "/lib64",
                                        "/dev/null",
                                        HUTCH_WORKSPACE};
    for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
        close_fd(&(int){open(paths[i], O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)});
    user_resolve(AT_FDCWD, NULL, &(struct user){0}, NULL);
}

static hutch_status await_task(int socket, struct task *task, hutch_error **err)
{
    struct frame frame;
    link_done(&early.link); /* the guest's end */
    link_init(&early.link, socket);
    warm_up();
    TRY(link_await(&early.link, HUTCH_FOREVER, NULL, &frame, err));
    take_cpus(frame.body);
    task->request = message_bytes(frame.body, EARLY_REQUEST);
    memcpy(&task->worker, message_bytes(frame.body, EARLY_WORKER).data, sizeof(task->worker));
    task->stdio = frame.fds;
    return HUTCH_OK;
}

/* `socket` is -1 unless the task is still to come. */
static hutch_status run(struct task *task, int socket, int *report, hutch_error **err)
{
    setsid();
    TRY(enter_scope(task->scope, err));
    if (socket >= 0)
        TRY(await_task(socket, task, err));
    TRY(keep_only(task->stdio, report, err));
    if (chdir("/") < 0)
        return error_errno(err, errno, "enter /");

    char own[32]; /* the default user, for a standalone guest that is not root */
    snprintf(own, sizeof(own), "%u:%u", geteuid(), getegid());
    const char *name = message_string(task->request, GUEST_TAG_USER);
    struct user user;
    TRY(guest.standalone ? user_resolve_any(AT_FDCWD, !name && geteuid() ? own : name, &user, err)
                         : user_resolve(AT_FDCWD, name, &user, err));
    workdir_restore(task->request);
    TRY(writable_admit_user(&user, err));
    if (!task->worker && !guest.standalone && !message_has(task->request, GUEST_TAG_BUILD_STEP))
        account_prepare(&user);
    if (!task->worker)
        account_share_stdio();
    TRY(become(&user, err));
    workdir_restore_as_user(task->request);
    if (!has_spawned && !guest.standalone)
        sysfs_await();
    if (!task->worker)
        return run_program(task->request, &user, err);

    guest_reset_child();
    TRY(task->worker(task->request, err));
    _exit(0);
}

static __attribute__((noreturn)) void child_main(struct task task, int socket, bool has_subreaper,
                                                 int report)
{
    hutch_error *err = NULL;
    if (has_subreaper) { /* the report then starts with the command's pid */
        subreaper_fork(&err);
        io_write_all(report, &(pid_t){getpid()}, sizeof(pid_t));
    }
    if (!err)
        run(&task, socket, &report, &err);

    struct buffer fields = {0};
    message_put_error(&fields, err);
    io_write_all(report, fields.data, fields.size < MAX_REPORT ? fields.size : MAX_REPORT);
    _exit(EXIT_CANNOT_RUN);
}

static hutch_status fork_child(const struct task *task, int socket, struct child *out,
                               hutch_error **err)
{
    const struct frame *scope = task->scope;
    int ends[2];
    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) < 0)
        return error_errno(err, errno, "make a pipe");
    AUTO_CLOSE int report = ends[0];
    AUTO_CLOSE int report_in = ends[1];

    /* Block signals until the child is ready for them. */
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    bool has_subreaper = !message_number(scope->body, KEEPER_TAG_TRACKED);
    bool unified = scope->fd_count == 1 && message_number(scope->body, KEEPER_TAG_UNIFIED);
    pid_t pid = jail_fork(0, unified ? scope->fds[0] : -1);
    if (pid == 0)
        child_main(*task, socket, has_subreaper, report_in);
    int errnum = errno;
    sigprocmask(SIG_SETMASK, &before, NULL);

    if (pid < 0 && errnum == EAGAIN)
        return error_explain(err, HUTCH_ERR_QUOTA, "stop some of its processes, or raise --pids",
                             "the box is at its process limit");
    if (pid < 0)
        return error_errno(err, errnum, "start a process in the box");
    has_spawned = true;
    *out = (struct child){pid, has_subreaper, take_fd(&report), has_subreaper ? 0 : pid};
    return HUTCH_OK;
}

hutch_status spawn_child(const struct task *task, struct child *out, hutch_error **err)
{
    return fork_child(task, -1, out, err);
}

void spawn_early(const struct frame *scope)
{
    AUTO_CLOSE int theirs = -1;
    buffer_done(&early.terms);
    buffer_append(&early.terms, scope->body.data, scope->body.size);
    has_spawned = true; /* a spare's /sys is complete */
    if (!scope->channel && io_socketpair(&early.link.fd, &theirs, NULL) == HUTCH_OK &&
        fork_child(&(struct task){.stdio = (int[]){-1, -1, -1}, .scope = scope}, theirs,
                   &early.child, NULL) != HUTCH_OK)
        link_done(&early.link);
}

bool spawn_give_early(const struct task *task, struct child *out)
{
    if (early.link.fd < 0)
        return false;
    message_put_bytes(&early.terms, EARLY_REQUEST, task->request.data, task->request.size);
    message_put_bytes(&early.terms, EARLY_WORKER, &task->worker, sizeof(task->worker));
    struct frame frame = {GUEST_OPEN, .body = message_of(&early.terms), (int *)task->stdio, 3};
    bool is_given = task->request.size <= MAX_EARLY_REQUEST && !early.terms.failed &&
                    link_send(&early.link, &frame, NULL) == HUTCH_OK &&
                    !link_has_output(&early.link);
    if (is_given)
        *out = early.child;
    else /* it ends as its link closes */
        close_fd(&early.child.report);
    link_done(&early.link);
    buffer_done(&early.terms);
    return is_given;
}

pid_t spawn_command_pid(struct child *child)
{
    if (!child->command && child->report >= 0 &&
        read(child->report, &child->command, sizeof(pid_t)) != sizeof(pid_t))
        child->command = 0;
    return child->command;
}

bool spawn_read_report(struct child *child, hutch_error **failure)
{
    char report[MAX_REPORT];
    spawn_command_pid(child);
    ssize_t size = child->report < 0 ? 0 : read(child->report, report, sizeof(report));
    close_fd(&child->report);
    if (size > 0)
        message_error((struct message){report, (size_t)size}, failure);
    return size <= 0;
}

void spawn_signal_group(pid_t pid, int signal_number)
{
    if (kill(-pid, signal_number) < 0)
        kill(pid, signal_number);
}
