/* Each request is routed by its own Host, so a route that has moved holds for the next one. */
#include "server/previews.h"

#include <stdio.h>

#include "server/dialect.h"
#include "server/machines.h"
#include "server/port_map.h"
#include "server/report.h"
#include "server/routes.h"
#include "wire/host_name.h"

/* One connection, and where its last request went. */
struct visitor {
    hutch_cancel *cancel;
    char host[HOST_NAME_SIZE];
    hutch_sandbox *sandbox;
    uint16_t port; /* 0 by an automatic route */
    struct stream *inside;
};

static hutch_status no_such_host(hutch_error **err)
{
    return error_set(err, HUTCH_ERR_NOT_FOUND, "no machine has this host name");
}

static hutch_status find_machine(const struct visitor *visitor, const char *name,
                                 hutch_sandbox **out, hutch_error **err)
{
    TRY(server_machine_find(name, visitor->cancel, out, err));
    for (size_t i = 0; dialects[i]; i++)
        if (dialects[i]->guards_ports && dialects[i]->guards_ports(*out))
            return no_such_host(err);
    return HUTCH_OK;
}

static hutch_status follow_route(struct visitor *visitor, const char *authority, hutch_error **err)
{
    char host[HOST_NAME_SIZE], labels[HOST_NAME_SIZE];
    if (!host_name_tidy(authority, strcspn(authority, ":"), host) || !server_zone_prefix(host))
        return no_such_host(err);
    snprintf(labels, sizeof(labels), "%.*s", (int)server_zone_prefix(host), host);
    char *dot = strrchr(labels, '.');
    if (dot)
        *dot = '\0';

    AUTO(hutch_sandbox_freep) hutch_sandbox *other = NULL;
    uint16_t port;
    if (!visitor->inside || strcmp(host, visitor->host) != 0)
        TRY(find_machine(visitor, dot ? dot + 1 : labels, &other, err));
    const char *id = hutch_sandbox_id(other ?: visitor->sandbox);
    TRY(port_map_get(PORT_MAP_ROUTES, id, dot ? labels : "", &port, err));
    if (dot && !port)
        return no_such_host(err);
    if (other || port != visitor->port)
        stream_free(TAKE_PTR(visitor->inside));
    visitor->port = port;
    memcpy(visitor->host, host, sizeof(host));
    if (other) {
        hutch_sandbox_free(visitor->sandbox);
        visitor->sandbox = TAKE_PTR(other);
    }
    return HUTCH_OK;
}

/* Whether a server has neither closed its connection nor sent more since its last response. */
static bool is_quiet(struct stream *inside)
{
    struct slice data;
    short events;
    return inside && stream_try_peek(inside, &data, &events, NULL) == HUTCH_OK && events;
}

static hutch_status connect_inside(struct visitor *visitor, hutch_error **err)
{
    AUTO_CLOSE int fd = -1;
    uint16_t port = visitor->port;
    if (!port)
        TRY(route_detect(visitor->sandbox, visitor->cancel, &port, err));
    if (!port)
        return error_set(err, HUTCH_ERR_PORT_NOT_READY,
                         "nothing in the machine is listening on 0.0.0.0, at a usual port");
    hutch_dial_options options = HUTCH_DIAL_OPTIONS(.cancel = visitor->cancel);
    TRY(hutch_sandbox_dial(visitor->sandbox, port, &options, &fd, err));
    return stream_new(&fd, &visitor->inside, err);
}

static void refuse(struct request *request, unsigned status, const char *cause)
{
    char text[256];
    snprintf(text, sizeof(text), "hutch: %s\n", cause);
    request->is_last = true;
    reply_text(request, status, TEXT_TYPE, text);
}

static void visit(struct visitor *visitor, struct request *request)
{
    AUTO(error_clear) hutch_error *err = NULL;
    if (!is_quiet(visitor->inside))
        stream_free(TAKE_PTR(visitor->inside));
    hutch_status status = follow_route(visitor, http_head_get(request->head, "Host"), &err);
    bool is_reused = visitor->inside;
    if (status == HUTCH_OK && !is_reused)
        status = connect_inside(visitor, &err);
    if (status == HUTCH_OK) {
        struct proxy proxy = {visitor->inside, .is_kept = true, .is_reused = is_reused};
        status = proxy_http1(&proxy, request, &err);
        if (status != HUTCH_OK && !proxy.has_replied)
            refuse(request, status == HUTCH_ERR_INVALID ? 400 : 502, hutch_error_message(err));
        if (!proxy.is_reusable)
            stream_free(TAKE_PTR(visitor->inside));
    } else if (status == HUTCH_ERR_NOT_FOUND) {
        refuse(request, 404, "no machine has this host name");
    } else if (status == HUTCH_ERR_PORT_NOT_READY) {
        refuse(request, 502, hutch_error_message(err));
    } else if (status == HUTCH_ERR_PRECONDITION) {
        refuse(request, 503, "the machine is stopped");
    } else {
        refuse(request, 503, SERVER_OWN_FAULT);
        report_failure("visit", &err);
    }
}

static void handle_request(struct request *request, void *visitor)
{
    for (size_t i = 0; dialects[i]; i++) {
        if (dialects[i]->takes_visit && dialects[i]->takes_visit(request->head)) {
            caller_handle(request, NULL);
            return;
        }
    }
    visit(visitor, request);
}

static void handle(struct request *connection, void *unused)
{
    struct visitor visitor = {(hutch_cancel *)connection->stopping};
    httpd_serve_requests(connection, handle_request, &visitor);
    stream_free(visitor.inside);
    hutch_sandbox_free(visitor.sandbox);
}

hutch_status previews_serve(struct httpd_listener *listener, const hutch_cancel *cancel,
                            hutch_error **err)
{
    listener->is_raw = true;
    return httpd_serve(listener, handle, NULL, cancel, err);
}
