#include "egress/injection.h"

#include <signal.h>

#include "base/clock.h"
#include "base/env.h"
#include "base/io.h"
#include "base/process.h"
#include "policy/header_rule.h"
#include "protocol/injector.h"
#include "protocol/trust.h"

enum {
    PATIENCE_MS = 30000
};

static void stop(struct injection *self)
{
    if (!self->pid)
        return;
    peer_done(&self->peer);
    kill(self->pid, SIGKILL);
    process_wait(self->pid);
    self->pid = 0;
}

static hutch_status on_frame(struct peer *peer, struct frame *frame)
{
    struct message body = frame->body;
    if (frame->type != INJECTOR_REPORT)
        return HUTCH_ERR_PROTOCOL;
    egress_log_put(((struct injection *)peer)->log,
                   &(struct log_entry){message_string(body, INJECTOR_TAG_HOST) ?: "",
                                       (uint16_t)message_number(body, INJECTOR_TAG_PORT),
                                       message_string(body, INJECTOR_TAG_DENIAL),
                                       message_string(body, INJECTOR_TAG_NAME),
                                       message_string(body, INJECTOR_TAG_REQUEST)});
    return HUTCH_OK;
}

static void on_lost(struct peer *peer)
{
    stop((struct injection *)peer);
}

/* Of the caller's variables, it gets only those that say which servers to trust. */
static hutch_status spawn(struct injection *self, hutch_error **err)
{
    static const struct peer_handlers handlers = {on_frame, on_lost};
    AUTO_FREE char *program = NULL;
    AUTO(strv_done) struct strv env = {0};
    TRY(process_find_helper("hutch-injector", &program, err));
    for (const char *const *name = ARGS(TRUST_CALLER_VARIABLES); *name; name++)
        if (env_or(NULL, *name))
            strv_addf(&env, "%s=%s", *name, getenv(*name));
    TRY(strv_check(&env, err));

    AUTO(link_done) struct link link;
    AUTO_CLOSE int theirs = -1;
    link_init(&link, -1);
    TRY(io_socketpair(&link.fd, &theirs, err));
    struct process_spec spec = {ARGS(program), strv_list(&env), "/",
                                (int[]){-1, -1, -1, [INJECTOR_FD] = theirs}, INJECTOR_FD + 1};
    TRY(process_spawn(&spec, &self->pid, err));
    return peer_init(&self->peer, self->loop, &link, &handlers, err);
}

static hutch_status ask(struct injection *self, hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    message_put_bytes(&fields, INJECTOR_TAG_CREDENTIALS, self->credentials.data,
                      self->credentials.size);
    buffer_append(&fields, self->authorities.data, self->authorities.size);
    TRY(buffer_check(&fields, err));
    if (!self->pid)
        TRY(spawn(self, err));

    struct link *link = &self->peer.link;
    struct frame frame = {INJECTOR_CONFIGURE, .body = message_of(&fields)};
    uint64_t deadline = clock_deadline(PATIENCE_MS);
    TRY(link_queue(link, &frame, err));
    do
        TRY(link_await(link, deadline, NULL, &frame, err));
    while (on_frame(&self->peer, &frame) == HUTCH_OK);
    event_active(self->peer.readable, EV_READ, 0); /* for any frame that came with the answer */

    TRY(message_error(frame.body, err));
    buffer_truncate(&self->authorities, 0);
    message_put_fields(&self->authorities, frame.body, TAG_BIT(INJECTOR_TAG_AUTHORITY));
    return buffer_check(&self->authorities, err);
}

/* One that does not answer may have the old values, and so is killed. */
static hutch_status configure(struct injection *self, hutch_error **err)
{
    hutch_status status = ask(self, err);
    if (status == HUTCH_OK)
        return HUTCH_OK;
    stop(self);
    /* Its own status would tell a client that the keeper had ended. */
    return error_wrap(err, HUTCH_ERR_INTERNAL, "cannot give the credentials to hutch-injector");
}

hutch_status injection_set(struct injection *self, struct message record, hutch_error **err)
{
    AUTO(buffer_done) struct buffer hosts = {0};
    buffer_done(&self->credentials);
    policy_done(&self->hosts);
    policy_done(&self->ruled);
    message_put_fields(&self->credentials, record, TAG_BIT(RECORD_CREDENTIAL));
    header_rules_put_hosts(&hosts, record);
    hutch_status status = policy_read(&self->ruled, message_of(&hosts), err);
    credentials_put_hosts(&hosts, record);
    if (status == HUTCH_OK)
        status = buffer_check(hosts.failed ? &hosts : &self->credentials, err);
    if (status == HUTCH_OK && hosts.size)
        status = policy_read(&self->hosts, message_of(&hosts), err);
    if (status == HUTCH_OK && hosts.size)
        return configure(self, err);
    stop(self);
    return status;
}

hutch_status injection_adopt_trust(struct injection *self, const char *const *variables,
                                   hutch_error **err)
{
    for (const char *const *name = ARGS(TRUST_CALLER_VARIABLES); *name; name++) {
        const char *value = env_get(variables, *name);
        if (!value || !*value || strcmp(value, getenv(*name) ?: "") == 0)
            continue;
        if (setenv(*name, value, true) < 0)
            return error_no_memory(err);
        stop(self);
    }
    return HUTCH_OK;
}

bool injection_rules_port(const struct injection *self, uint16_t port)
{
    for (size_t i = 0; i < self->ruled.count; i++)
        if (self->ruled.rules[i].port == port)
            return true;
    return false;
}

hutch_status injection_take(struct injection *self, struct relay *relay, const char *host,
                            uint16_t port, bool is_open)
{
    if (!self->pid)
        TRY(configure(self, NULL));
    if (self->peer.link.fds_out_count + 2 > LINK_MAX_FDS) /* it is far behind */
        return HUTCH_ERR_UNAVAILABLE;

    AUTO_CLOSE int server = -1;
    AUTO_CLOSE int client = -1;
    TRY(io_socketpair(&server, &client, NULL));
    if (!io_set_nonblocking(server) || !io_set_nonblocking(client))
        return HUTCH_ERR_INTERNAL;
    TRY(relay_swap_server(relay, &server, NULL));

    struct buffer fields = {0};
    message_put_string(&fields, INJECTOR_TAG_HOST, host);
    message_put_number(&fields, INJECTOR_TAG_PORT, port);
    message_put_number(&fields, INJECTOR_TAG_IS_OPEN, is_open);
    peer_send_fields(
        &self->peer,
        (struct frame){INJECTOR_CONNECTION, .fds = (int[]){client, server}, .fd_count = 2},
        &fields);
    return HUTCH_OK;
}

void injection_put_certificates(const struct injection *self, struct buffer *out)
{
    MESSAGE_FOREACH (authority, message_of(&self->authorities), INJECTOR_TAG_AUTHORITY)
        buffer_printf(out, "%s", message_string(authority, INJECTOR_TAG_CERTIFICATE) ?: "");
}

/* What it has already reported is still logged. */
void injection_done(struct injection *self)
{
    struct link *link = &self->peer.link;
    if (self->pid && link_receive(link, NULL) == HUTCH_OK)
        for (struct frame frame; link_parse(link, &frame, NULL) == HUTCH_OK && frame.type;)
            on_frame(&self->peer, &frame);
    stop(self);
    buffer_done(&self->credentials);
    buffer_done(&self->authorities);
    policy_done(&self->hosts);
    policy_done(&self->ruled);
}
