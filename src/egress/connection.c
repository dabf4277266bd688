/* A TCP connection from a box. The policy is checked against the very address that is dialled, or
 * the very name that a proxy is asked for.
 *
 * Its SYN is judged, the server is dialled, and only then is the client let in and relayed. A
 * client whose SYN was not held is judged in the same way once it has been accepted. */
#include <stdio.h>
#include <utlist.h>

#include "base/clock.h"
#include "egress/dial.h"
#include "egress/divert.h"
#include "egress/egress.h"
#include "egress/forward.h"
#include "egress/inside.h"
#include "egress/inspect.h"
#include "wire/tcp.h"

enum {
    HANDSHAKE_PATIENCE_MS = 5000
};

struct connection {
    struct relay relay; /* first, so that a relay is its connection */
    struct inspector inspector;
    struct egress *egress;
    struct connection *prev, *next;
    uint32_t address;
    uint16_t port;
    enum reach reach;
    bool is_inspected;
    const char *denial;        /* if set, the client is being told so in its protocol */
    char host[HOST_NAME_SIZE]; /* the last host that it asked for, or else its best name */

    char proxied_host[HOST_NAME_SIZE]; /* what a proxy was asked for, or "" */
    bool is_forwarded;                 /* the relay's server is the proxy itself */
    struct forwarder forwarder;

    struct diversion diversion;
    bool was_open; /* when it was diverted */

    /* Until the relay starts. */
    struct syn syn;
    struct dial *dial;
    int client, server; /* or -1 */
    struct event *expiry;
};

static bool awaits_client(const struct connection *self)
{
    return !self->relay.shared && self->client < 0;
}

static void turn_away(struct connection *self)
{
    if (awaits_client(self))
        syn_refuse(&self->egress->redirect, &self->syn);
    tcp_reset(&self->client);
    tcp_reset(&self->server);
}

static void end_connection(struct relay *relay)
{
    struct connection *self = (struct connection *)relay;
    DL_DELETE(self->egress->connections, self);
    self->egress->connection_count--;
    if (relay->shared)
        relay_done(relay);
    else
        turn_away(self);
    dial_free(self->dial);
    event_clear(&self->expiry);
    forwarder_done(&self->forwarder);
    inspector_done(&self->inspector);
    buffer_done(&self->diversion.held);
    free(self);
}

static void name_after(struct connection *self, const char *name)
{
    if (name)
        snprintf(self->host, sizeof(self->host), "%s", name);
    else
        snprintf(self->host, sizeof(self->host), IPV4_FORMAT, IPV4_BYTES(self->address));
}

static void note(struct connection *self, const char *denial)
{
    self->denial = denial;
    egress_log_add(&self->egress->log, self->host, self->port, denial);
}

/* Whether the policy would allow that host if no credential named it. */
static bool is_open(const struct connection *self, const char *host)
{
    return policy_admits(&self->egress->own_policy, self->reach, host, self->port);
}

static hutch_status on_host(struct inspector *inspector, const char *host)
{
    struct connection *self =
        (struct connection *)((char *)inspector - offsetof(struct connection, inspector));
    if (self->denial)
        return HUTCH_ERR_PERMISSION;
    if (*host)
        name_after(self, host);
    if (!*host && (self->reach != REACH_ALWAYS || inspector->saw_bad_name))
        note(self, "no host name in the request");
    else if (!policy_admits(&self->egress->policy, self->reach, host, self->port))
        note(self, self->reach == REACH_BY_NAME ? DENIED_UNLISTED : DENIED_PRIVATE);
    else if (*host && *self->proxied_host && strcmp(host, self->proxied_host) != 0)
        note(self, "not the host that it connected to"); /* a proxy may go by either */
    else if (!*self->diversion.host && !is_open(self, host))
        note(self, "a credential's host takes only HTTPS");
    return self->denial ? HUTCH_ERR_PERMISSION : HUTCH_OK;
}

static bool watches(struct relay *relay, enum side from)
{
    const struct connection *self = (struct connection *)relay;
    return (self->diversion.awaits_hello && from == SIDE_CLIENT) ||
           (self->is_inspected && inspector_watches(&self->inspector, from)) ||
           (self->is_forwarded && forwarder_watches(&self->forwarder, from));
}

/* Has the forwarder rewrite what the inspector lets through. */
static hutch_status forward(struct connection *self, enum side from, struct slice data,
                            struct buffer *out)
{
    AUTO(buffer_done) struct buffer checked = {0};
    unsigned before = self->forwarder.status;
    TRY(inspector_filter(&self->inspector, from, data, &checked));
    TRY(buffer_check(&checked, NULL));
    TRY(forwarder_filter(&self->forwarder, from,
                         (struct slice){buffer_text(&checked), checked.size}, out));
    unsigned status = before ? 0 : self->forwarder.status;
    char reason[DIAL_REASON_SIZE] = "the proxy or the server refused it (403)";
    if (status == 407)
        dial_explain_status(status, reason);
    if (status == 403 || status == 407)
        egress_log_add(&self->egress->log, self->host, self->port, reason);
    return HUTCH_OK;
}

static hutch_status divert(struct connection *self, struct slice data, struct buffer *out)
{
    struct injection *injection = &self->egress->injection;
    AUTO(buffer_done) struct buffer start = {0};
    TRY(diversion_take(&self->diversion, injection, self->port, data, &start));
    if (self->is_inspected && !self->diversion.awaits_hello)
        TRY(inspector_filter(&self->inspector, SIDE_CLIENT,
                             (struct slice){buffer_text(&start), start.size}, out));
    else
        buffer_append(out, start.data, start.size);
    if (!*self->diversion.host)
        return HUTCH_OK;

    name_after(self, self->diversion.host);
    self->was_open = is_open(self, self->host);
    if (injection_take(injection, &self->relay, self->host, self->port, self->was_open) == HUTCH_OK)
        return HUTCH_OK;
    note(self, "hutch-injector is busy, or cannot start");
    return HUTCH_ERR_UNAVAILABLE;
}

static hutch_status filter(struct relay *relay, enum side from, struct slice data,
                           struct buffer *out)
{
    struct connection *self = (struct connection *)relay;
    hutch_status status = self->is_forwarded ? forward(self, from, data, out)
                          : self->diversion.awaits_hello && from == SIDE_CLIENT
                              ? divert(self, data, out)
                              : inspector_filter(&self->inspector, from, data, out);
    if (status == HUTCH_ERR_PROTOCOL && !self->denial)
        note(self, "malformed HTTP or TLS");
    if (status == HUTCH_ERR_PERMISSION) {
        char text[HOST_NAME_SIZE + 256];
        snprintf(text, sizeof(text),
                 "hutch: this box may not reach %s:%u: %s\n"
                 "hint: its owner can allow that with --allow\n",
                 self->host, self->port, self->denial);
        inspector_put_refusal(&self->inspector, text, &relay->farewell);
    }
    return status;
}

static void on_traffic(struct relay *relay, enum side from)
{
    const struct connection *self = (struct connection *)relay;
    if (!self->denial)
        self->egress->on_traffic(self->egress);
}

/* A stand-in is judged by its name alone, which is all that the proxy is told. */
static enum reach reach_of(const struct connection *self)
{
    struct egress *egress = self->egress;
    if (!inside_is_stand_in(self->address))
        return egress_reach(egress, self->address, self->port);
    uint32_t real = learned_real_address(&egress->learned, self->address);
    if (!proxy_name_looks_public(self->host) && !real)
        return REACH_BY_PRIVATE_NAME;
    bool is_all = egress->policy.network == HUTCH_NETWORK_ALL;
    return is_all && !policy_denies(&egress->policy, real) ? REACH_ALWAYS : REACH_BY_NAME;
}

static const char *judge(struct connection *self)
{
    struct egress *egress = self->egress;
    name_after(self, learned_find(&egress->learned, self->address, NULL, 0, 0));
    self->reach = reach_of(self);
    const char *allowed =
        learned_find(&egress->learned, self->address, &egress->policy, self->reach, self->port);
    if (allowed) {
        name_after(self, allowed);
    } else if (self->reach == REACH_NEVER || self->reach == REACH_BY_PRIVATE_NAME) {
        name_after(self, NULL); /* log the address, which is what an allow entry must name */
        return DENIED_PRIVATE;
    }
    if (egress->connection_count >= EGRESS_MAX_CONNECTIONS)
        return "over the limit of 1024 connections at once";
    return self->reach == REACH_ALWAYS || allowed ? NULL : DENIED_UNLISTED;
}

/* The resolver gives a real address only for a name that needs no proxy. A closed address never
 * goes to one, where it would mean another host. */
static struct dial_target choose_target(struct connection *self)
{
    struct egress *egress = self->egress;
    struct dial_target target = {NULL, self->host, self->address, self->port};
    if (inside_is_stand_in(self->address)) {
        target.address = learned_real_address(&egress->learned, self->address);
        if (target.address && egress_is_closed(egress, target.address))
            target.address = 0;
        target.proxy = proxies_choose(&egress->proxies, self->host, target.address, self->port);
    } else {
        target.proxy = proxies_choose(&egress->proxies, NULL, self->address, self->port);
        if (target.proxy && (learned_find(&egress->learned, self->address, NULL, 0, 0) ||
                             egress_is_closed(egress, self->address)))
            target.proxy = NULL;
    }
    return target;
}

static void start_relay(struct connection *self)
{
    static const struct relay_handlers handlers = {watches, filter, on_traffic, end_connection,
                                                   SIDE_CLIENT};
    const struct policy *hosts = &self->egress->injection.hosts;
    self->diversion.awaits_hello =
        hosts->count && !self->is_forwarded &&
        (self->is_inspected || injection_rules_port(&self->egress->injection, self->port) ||
         learned_find(&self->egress->learned, self->address, hosts, REACH_BY_NAME, self->port));
    self->inspector.web_only |= !is_open(self, self->host);
    event_clear(&self->expiry);
    if (relay_init(&self->relay, self->egress->relays, take_fd(&self->client),
                   take_fd(&self->server), &handlers, NULL) != HUTCH_OK)
        end_connection(&self->relay);
}

static void on_expiry(evutil_socket_t unused, short what, void *payload)
{
    end_connection(payload);
}

/* The handshake ends at once, unless the client has given up meanwhile. */
static void admit(struct connection *self)
{
    struct timeval patience = clock_timeval(HANDSHAKE_PATIENCE_MS);
    if (!self->expiry)
        self->expiry = evtimer_new(self->egress->relays->loop, on_expiry, self);
    if (self->expiry && event_add(self->expiry, &patience) == 0)
        syn_admit(&self->egress->redirect, &self->syn);
    else
        end_connection(&self->relay);
}

static void on_dialled(struct dial_result result, void *payload)
{
    struct connection *self = payload;
    self->server = result.fd;
    if (*self->proxied_host)
        egress_log_add(&self->egress->log, self->host, self->port,
                       *result.reason ? result.reason : NULL);
    if (result.fd < 0) {
        end_connection(&self->relay);
        return;
    }

    dial_free(TAKE_PTR(self->dial));
    if (result.route == DIAL_DIRECT)
        *self->proxied_host = '\0';
    self->is_forwarded = result.route == DIAL_FORWARD;
    self->is_inspected |= result.route != DIAL_DIRECT;
    if (self->client >= 0)
        start_relay(self);
    else
        admit(self);
}

/* What goes through a proxy is logged once that has answered. */
static bool start_dial(struct connection *self)
{
    struct dial_target target = choose_target(self);
    if (target.proxy)
        memcpy(self->proxied_host, self->host, sizeof(self->host));
    else
        note(self, NULL);
    if (dial_forwards(target) &&
        forwarder_init(&self->forwarder, self->host, target.proxy->authorization) != HUTCH_OK)
        return false;
    self->dial = dial_start(self->egress->relays->loop, target, on_dialled, self);
    return self->dial;
}

/* Takes a connection that has either its SYN or its client. */
static void begin(struct connection draft)
{
    struct connection *self = malloc(sizeof(*self));
    if (!self) {
        turn_away(&draft);
        return;
    }
    *self = draft;
    inspector_init(&self->inspector, self->port == 80 || self->port == 443, on_host);
    const char *denial = judge(self);
    self->is_inspected = self->reach != REACH_ALWAYS;
    DL_APPEND(self->egress->connections, self);
    self->egress->connection_count++;
    if (denial)
        note(self, denial);
    if (denial || !start_dial(self))
        end_connection(&self->relay);
}

void connection_hold(struct egress *egress, const struct syn *syn, uint32_t address, uint16_t port)
{
    struct connection *self;
    DL_FOREACH (egress->connections, self) {
        if (!syn_is_same(&self->syn, syn))
            continue;
        if (awaits_client(self))
            break;
        if (self->syn.tcp.seq == syn->tcp.seq) /* it was resent just before it was admitted */
            return;
    }
    if (!self) {
        begin((struct connection){.egress = egress,
                                  .address = address,
                                  .port = port,
                                  .syn = *syn,
                                  .client = -1,
                                  .server = -1});
        return;
    }
    self->syn = *syn; /* it was resent, or its port has a new socket */
    if (self->server >= 0)
        admit(self);
}

/* NAT may have changed the client's port. Then the latest connection to that server will do. */
static struct connection *find_admitted(struct egress *egress, int fd, uint32_t address,
                                        uint16_t port)
{
    struct sockaddr_in from = {0};
    getpeername(fd, (struct sockaddr *)&from, &(socklen_t){sizeof(from)});
    struct connection *self, *latest = NULL;
    DL_FOREACH (egress->connections, self) {
        if (self->server < 0 || self->address != address || self->port != port)
            continue;
        if (self->syn.tcp.source == from.sin_port)
            return self;
        latest = self;
    }
    return latest;
}

void connection_take(struct egress *egress, int fd, uint32_t address, uint16_t port)
{
    struct connection *self = find_admitted(egress, fd, address, port);
    if (self) {
        self->client = fd;
        start_relay(self);
    } else {
        begin((struct connection){
            .egress = egress, .address = address, .port = port, .client = fd, .server = -1});
    }
}

/* An uninspected connection may have asked for any host, so an allowed name is not enough to keep
 * it. Nor is a credential's, since its rules hold only where the connection is decrypted. */
static bool stays(const struct connection *self)
{
    const struct egress *egress = self->egress;
    bool is_allowed = policy_admits(&egress->policy, self->reach, self->host, self->port);
    if (*self->diversion.host)
        return is_allowed && injection_has_host(&egress->injection, self->host, self->port) &&
               (!self->was_open || is_open(self, self->host));
    bool has_spoken = self->relay.shared && !self->diversion.awaits_hello;
    const char *asked = *self->diversion.asked ? self->diversion.asked : self->host;
    if (has_spoken && injection_rules_host(&egress->injection, asked, self->port))
        return false; /* its requests would go on without their new header rule */
    return self->reach == REACH_ALWAYS ||
           (self->is_inspected && (has_spoken ? is_open(self, self->host) : is_allowed));
}

void connections_review(struct egress *egress)
{
    struct connection *self, *next;
    DL_FOREACH_SAFE (egress->connections, self, next) {
        self->reach = reach_of(self);
        if (self->denial || stays(self))
            continue;
        note(self, "cut by a change of policy");
        end_connection(&self->relay);
    }
}

void connections_done(struct egress *egress)
{
    struct connection *self, *next;
    DL_FOREACH_SAFE (egress->connections, self, next)
        end_connection(&self->relay);
}
