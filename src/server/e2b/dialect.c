/* Tells which of E2B's services a request is for, and finds its route. */
#include <ctype.h>
#include <stdio.h>

#include "base/env.h"
#include "base/text.h"
#include "server/e2b/sandboxes/handlers.h"
#include "server/e2b/sandboxes/record.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "server/e2b/templates/templates.h"
#include "wire/url.h"

/* A client asks this with its token, but need not. Only the token wakes a sandbox. */
static hutch_status show_health(struct e2b_call *call, hutch_error **err)
{
    struct e2b_sandbox *sandbox = &call->sandbox;
    TRY(e2b_sandbox_find(call->target, server.draining, sandbox, err));
    TRY(e2b_sandbox_refresh(sandbox, err));
    if (e2b_is_running(sandbox->info))
        return HUTCH_OK;
    e2b_sandbox_done(sandbox);
    if (grant_check(e2b_header(call, "x-access-token"), GRANT_ACCESS, call->target, &call->api.key,
                    NULL) != HUTCH_OK)
        return error_set(err, HUTCH_ERR_NOT_FOUND, E2B_GONE);
    return e2b_admit(call, err);
}

static hutch_status show_interpreter_health(struct e2b_call *call, hutch_error **err)
{
    TRY(show_health(call, err));
    return e2b_reply(call, 200, json_string("OK"), err);
}

static const struct e2b_route interpreter_health_routes[] = {
    {"interpreter.Health", "GET", "/health", show_interpreter_health, ROUTE_OWN_KEY},
    {0},
};

static const struct e2b_route health_routes[] = {
    {"envd.Health", "GET", "/health", show_health, ROUTE_OWN_KEY},
    {0},
};

static const struct e2b_route sandbox_routes[] = {
    {"sandboxes.Create", "POST", "/v2/sandboxes", e2b_create, ROUTE_JSON},
    {"sandboxes.Create", "POST", "/sandboxes", e2b_create, ROUTE_JSON},
    {"sandboxes.Connect", "POST", "/v2/sandboxes/*/connect", e2b_connect, ROUTE_JSON},
    {"sandboxes.Connect", "POST", "/sandboxes/*/connect", e2b_connect, ROUTE_JSON},
    {"sandboxes.List", "GET", "/v2/sandboxes", e2b_list},
    {"sandboxes.Get", "GET", "/sandboxes/*", e2b_describe},
    {"sandboxes.Kill", "DELETE", "/sandboxes/*", e2b_kill},
    {"sandboxes.SetTimeout", "POST", "/sandboxes/*/timeout", e2b_set_timeout, ROUTE_JSON},
    {"sandboxes.Pause", "POST", "/sandboxes/*/pause", e2b_pause, ROUTE_JSON},
    {"sandboxes.SetRetention", "PUT", "/sandboxes/*/paused-retention", e2b_set_retention,
     ROUTE_JSON},
    {"sandboxes.Metrics", "GET", "/sandboxes/*/metrics", e2b_show_metrics},
    {"sandboxes.Logs", "GET", "/sandboxes/*/logs", e2b_show_logs},
    {0},
};

static const struct {
    uint16_t port; /* of the sandbox; 0 for the control plane */
    const struct e2b_route *routes;
} tables[] = {
    {0, sandbox_routes},
    {0, e2b_template_routes},
    {0, e2b_network_routes},
    {0, e2b_volume_routes},
    {0, e2b_snapshot_routes},
    {0, e2b_volume_content_routes},
    {ENVD_PORT, health_routes},
    {ENVD_PORT, e2b_process_routes},
    {ENVD_PORT, e2b_file_routes},
    {INTERPRETER_PORT, e2b_interpreter_routes},
    {INTERPRETER_PORT, interpreter_health_routes},
};

/* The path is split before it is decoded, since a snapshot's id has a slash. */
static bool matches(struct e2b_call *call, const char *pattern)
{
    struct slice parts[ARRAY_SIZE(call->parts)];
    const char *path = call->caller->path;
    size_t count = 0;
    for (; *pattern; pattern++) {
        size_t size = *pattern == '*' ? strcspn(path, "/?") : *path == *pattern;
        if (size == 0)
            return false;
        if (*pattern == '*')
            parts[count++] = (struct slice){path, size};
        path += size;
    }
    if (*path && *path != '?')
        return false;
    for (size_t i = 0; i < count; i++) {
        AUTO(buffer_done) struct buffer part = {0};
        if (!url_unescape(parts[i], &part))
            return false;
        call->parts[i] = arena_printf(&call->api.arena, "%s", buffer_text(&part));
    }
    return true;
}

static const struct e2b_route *find_route(struct e2b_call *call)
{
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++)
        for (const struct e2b_route *route = tables[i].routes; route->name; route++)
            if (tables[i].port == call->port && strcmp(route->method, call->caller->method) == 0 &&
                matches(call, route->pattern))
                return route;
    return NULL;
}

static uint16_t read_port(const char *text, char end)
{
    size_t digits = strspn(text, "0123456789");
    unsigned long port = digits <= 5 && text[digits] == end ? strtoul(text, NULL, 10) : 0;
    return port <= UINT16_MAX ? (uint16_t)port : 0;
}

bool e2b_read_address(const char *host, const char *id, const char *port_text,
                      char target[E2B_ID_SIZE], uint16_t *port)
{
    *port = read_port(host, '-');
    const char *name = *port ? strchr(host, '-') + 1 : "";
    snprintf(target, E2B_ID_SIZE, "%s", name);
    for (char *at = target; *at; at++)
        *at = (char)tolower((uint8_t)*at);
    if (e2b_is_id(target) && name[E2B_ID_SIZE - 1] == '.')
        return true;
    /* An id that no sandbox could have is still addressed to one, which is not found. */
    *port = *id ? read_port(port_text, '\0') : 0;
    snprintf(target, E2B_ID_SIZE, "%s", !*port ? "" : e2b_is_id(id) ? id : "unknown");
    return *port;
}

const char *e2b_domain(void)
{
    return server.dialect_domain;
}

static bool serve(struct caller *caller)
{
    struct e2b_call call = {.caller = caller};
    api_call_begin(&call.api, &e2b_dialect, caller);
    const char *host = e2b_header(&call, caller->is_duplex ? ":authority" : "host");
    bool is_addressed =
        e2b_read_address(host, e2b_header(&call, "e2b-sandbox-id"),
                         e2b_header(&call, "e2b-sandbox-port"), call.target, &call.port);
    if (is_addressed && call.port != ENVD_PORT && call.port != INTERPRETER_PORT) {
        e2b_visit(&call);
        return true;
    }
    /* With E2B_SANDBOX_URL, only its signature tells which sandbox a URL is for. */
    if (!is_addressed && text_starts_with(caller->path, "/files?") &&
        strstr(caller->path, "signature="))
        call.port = ENVD_PORT;
    call.route = find_route(&call);
    if (strcmp(caller->method, "OPTIONS") == 0 ||
        (!is_addressed && !call.route && !*e2b_header(&call, "x-api-key"))) {
        arena_done(&call.api.arena);
        return false;
    }
    e2b_run(&call);
    return true;
}

static bool takes_visit(const struct http_head *request)
{
    char target[E2B_ID_SIZE];
    uint16_t port;
    return e2b_read_address(http_head_get(request, "Host"),
                            http_head_get(request, "E2b-Sandbox-Id"),
                            http_head_get(request, "E2b-Sandbox-Port"), target, &port);
}

/* As record.h has it, a machine is a sandbox while this label starts with its name. */
static bool guards_ports(const hutch_sandbox *sandbox)
{
    const char *label = env_get(hutch_sandbox_labels(sandbox), E2B_LABEL);
    const char *rest = label ? text_after(label, hutch_sandbox_name(sandbox) ?: "") : NULL;
    return rest && *rest == ' ';
}

static void put_variables(const char *url, const char *key, struct strv *out)
{
    struct url parts;
    strv_addf(out, "E2B_API_KEY=%s", key);
    for (const char *const *name = ARGS("API", "SANDBOX", "VOLUME_API"); *name; name++)
        strv_addf(out, "E2B_%s_URL=%s", *name, url);
    /* Without TLS each stream takes a connection, and JavaScript's SDK would stall at 200. */
    strv_add(out, "E2B_ENVD_RPC_CONNECTIONS=512");
    /* Clients make any URL that they lack from this, whose default is E2B's cloud. */
    if (url_parse(url, "http", &parts))
        strv_addf(out, "E2B_DOMAIN=%s:%s",
                  url_is_loopback(parts.authority) ? "localhost" : parts.host, parts.port);
}

static hutch_status start(hutch_error **err)
{
    templates_sweep();
    return e2b_timers_start(err);
}

static void stop(void)
{
    e2b_builds_end(NULL);
    e2b_timers_stop();
}

const struct dialect e2b_dialect = {
    .name = "e2b",
    .serve = serve,
    .key_prefix = "e2b_",
    .url_variable = "E2B_API_URL",
    .put_variables = put_variables,
    .no_machine = E2B_GONE,
    .takes_visit = takes_visit,
    .guards_ports = guards_ports,
    .start = start,
    .stop = stop,
};
