#include "provider/kubernetes/client/kubeconfig.h"

#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/env.h"
#include "base/io.h"
#include "base/process.h"
#include "base/text.h"
#include "base/utf8.h"
#include "wire/timestamp.h"
#include "wire/yaml.h"

enum {
    PAUSE_MS = 5,
    MAX_OUTPUT = 1 << 20,
    MAX_COMPLAINT = 2000,
};

static const char REMEDY[] = "run the plugin by hand; you may need to log in again";

struct child {
    pid_t pid; /* 0 once it is reaped */
    int output_fd, errors_fd;
    struct buffer output, errors;
};

static void child_done(struct child *child)
{
    if (child->pid > 0) {
        kill(-child->pid, SIGKILL);
        process_wait(child->pid);
    }
    close_fd(&child->output_fd);
    close_fd(&child->errors_fd);
    buffer_done(&child->output);
    buffer_done(&child->errors);
}

static hutch_status start(const struct plugin *plugin, struct child *child, hutch_error **err)
{
    AUTO(strv_done) struct strv env = {0};
    strv_extend(&env, (const char *const *)environ);
    env_put_all(&env, strv_list(&plugin->env));
    TRY(strv_check(&env, err));

    AUTO_CLOSE int output = -1;
    AUTO_CLOSE int errors = -1;
    TRY(io_pipe(&child->output_fd, &output, err));
    TRY(io_pipe(&child->errors_fd, &errors, err));
    if (!io_set_nonblocking(child->output_fd) || !io_set_nonblocking(child->errors_fd))
        return error_errno(err, errno, "set up a pipe");
    struct process_spec spec = {strv_list(&plugin->argv), strv_list(&env),
                                .fds = (const int[]){-1, output, errors}, .fd_count = 3,
                                .new_session = true};
    if (process_spawn(&spec, &child->pid, err) == HUTCH_OK)
        return HUTCH_OK;

    AUTO(buffer_done) struct buffer hint = {0};
    const char *text = plugin->install_hint ?: "install it, or correct `command` in the kubeconfig";
    utf8_append_line(&hint, text, strlen(text));
    return error_hint(err, HUTCH_ERR_PRECONDITION, "%s", buffer_text(&hint));
}

/* Returns whether there may be more at once. */
static bool read_output(int *fd, struct buffer *out)
{
    char data[4096];
    ssize_t size = read(*fd, data, sizeof(data));
    if (size == 0)
        close_fd(fd);
    if (size > 0)
        buffer_append(out, data, (size_t)size);
    return size > 0;
}

/* Waits for the exit, not for EOF on its pipes, which a process that it left running may hold
 * open. */
static hutch_status finish(struct child *child, uint64_t deadline, const hutch_cancel *cancel,
                           hutch_error **err)
{
    int status = 0;
    for (bool more = true; child->pid || more;) {
        pid_t reaped = child->pid ? waitpid(child->pid, &status, WNOHANG) : 0;
        if (reaped)
            child->pid = 0;
        if (reaped < 0)
            return error_set(err, HUTCH_ERR_INTERNAL, "this program reaped it, or ignores SIGCHLD");
        more = read_output(&child->output_fd, &child->output);
        more |= read_output(&child->errors_fd, &child->errors);
        if (child->errors.size > MAX_COMPLAINT)
            buffer_consume(&child->errors, child->errors.size - MAX_COMPLAINT);
        if (child->output.size > MAX_OUTPUT)
            return error_explain(err, HUTCH_ERR_PROTOCOL, REMEDY, "it printed over 1 MiB");
        TRY(cancel_check(cancel, err));
        if (clock_now() >= deadline)
            return error_explain(err, HUTCH_ERR_TIMEOUT, REMEDY, "it did not finish in time");
        struct pollfd fds[] = {{child->output_fd, POLLIN}, {child->errors_fd, POLLIN}};
        if (child->pid && !more)
            poll(fds, ARRAY_SIZE(fds), PAUSE_MS);
    }
    if (status != 0)
        return error_explain(err, HUTCH_ERR_AUTH, REMEDY,
                             WIFEXITED(status) ? "it exited with code %d" : "it got signal %d",
                             WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status));
    return buffer_check(&child->output, err);
}

static bool parse_time(const char *text, uint64_t *out)
{
    int64_t ms;
    if (!timestamp_parse(text, &ms))
        return false;
    /* Go's zero time, which plugins print for "unset". */
    *out = text_starts_with(text, "0001-") ? HUTCH_FOREVER : ms > 0 ? (uint64_t)ms : 0;
    return true;
}

static const char *keep(struct arena *arena, const json_t *status, const char *key)
{
    const char *text = json_member_text(status, key);
    return *text ? arena_printf(arena, "%s", text) : NULL;
}

static hutch_status parse(const struct plugin *plugin, const struct buffer *output,
                          struct kube_credentials *out, hutch_error **err)
{
    json_auto_t *reply = NULL;
    if (yaml_to_json((struct slice){output->data, output->size}, &reply, NULL) != HUTCH_OK ||
        !json_is_object(reply))
        return error_explain(err, HUTCH_ERR_PROTOCOL, REMEDY, "it printed no ExecCredential");
    if (strcmp(json_member_text(reply, "apiVersion"), plugin->api_version) != 0)
        return error_explain(err, HUTCH_ERR_PROTOCOL,
                             "give the plugin's own apiVersion under `exec` in the kubeconfig",
                             "its answer is not of %s", plugin->api_version);

    const json_t *status = json_object_get(reply, "status");
    out->token = keep(&out->arena, status, "token");
    out->certificate = keep(&out->arena, status, "clientCertificateData");
    out->key = keep(&out->arena, status, "clientKeyData");
    if (!out->certificate != !out->key || (!out->token && !out->key))
        return error_explain(err, HUTCH_ERR_PROTOCOL, REMEDY,
                             "it must give a token, or both a certificate and its key");
    const char *expiry = json_member_text(status, "expirationTimestamp");
    out->expiry = HUTCH_FOREVER;
    if (*expiry && !parse_time(expiry, &out->expiry))
        return error_explain(err, HUTCH_ERR_PROTOCOL, REMEDY,
                             "its expirationTimestamp is not like 2030-01-31T12:00:00Z");
    return arena_check(&out->arena, err);
}

hutch_status plugin_run(const struct plugin *plugin, uint64_t deadline, const hutch_cancel *cancel,
                        struct kube_credentials *out, hutch_error **err)
{
    AUTO(child_done) struct child child = {.output_fd = -1, .errors_fd = -1};
    hutch_status status = start(plugin, &child, err)
                              ?: finish(&child, deadline, cancel, err)
                              ?: parse(plugin, &child.output, out, err);
    if (status == HUTCH_OK)
        return HUTCH_OK;
    AUTO(buffer_done) struct buffer said = {0};
    utf8_append_line(&said, buffer_text(&child.errors), child.errors.size);
    return error_wrap(err, status,
                      said.size ? "the credential plugin %s said \"%s\""
                                : "the credential plugin %s failed%s",
                      plugin->argv.items[0], buffer_text(&said));
}
