/* Visits to the servers in a sandbox. Each request is checked, and connected, by itself. */
#include <strings.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/text.h"
#include "server/dialect.h"
#include "server/e2b/sandboxes/plan.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "wire/url.h"

#define TRAFFIC_HEADER "e2b-traffic-access-token"
#define PORT_MARK "${PORT}"

enum {
    MAX_HTTPS_PORTS = 128,
    HANDSHAKE_TIMEOUT_MS = 30 * 1000,
};

static const char *expand_mask(struct arena *arena, const char *mask, uint16_t port)
{
    AUTO(buffer_done) struct buffer host = {0};
    for (const char *mark; (mark = strstr(mask, PORT_MARK)); mask = mark + strlen(PORT_MARK))
        buffer_printf(&host, "%.*s%u", (int)(mark - mask), mask, port);
    return arena_printf(arena, "%s%s", buffer_text(&host), mask);
}

static hutch_status check_mask(struct e2b_call *call, const char *mask, hutch_error **err)
{
    struct arena *arena = &call->api.arena;
    const char *url = arena_printf(arena, "http://%s", expand_mask(arena, mask, UINT16_MAX));
    struct url parts;
    TRY(arena_check(arena, err));
    if (!url_parse(url, "http", &parts) || *parts.target || strpbrk(url, "${}"))
        return error_set(err, HUTCH_ERR_INVALID,
                         "'maskRequestHost' must be a host, such as localhost:" PORT_MARK);
    return HUTCH_OK;
}

static hutch_status check_https_ports(const json_t *ports, hutch_error **err)
{
    if (json_array_size(ports) > MAX_HTTPS_PORTS)
        return error_set(err, HUTCH_ERR_INVALID, "'httpsPorts' may have at most %d ports",
                         MAX_HTTPS_PORTS);
    for (size_t i = 0; i < json_array_size(ports); i++) {
        json_int_t port = json_integer_value(json_array_get(ports, i));
        TRY(server_check_port((uint64_t)port, err));
        if (port == ENVD_PORT || port == INTERPRETER_PORT)
            return error_set(err, HUTCH_ERR_INVALID,
                             "'httpsPorts' cannot have %d, which is not a server in the sandbox",
                             (int)port);
    }
    return HUTCH_OK;
}

hutch_status e2b_ports_plan(struct e2b_call *call, struct e2b_plan *plan, hutch_error **err)
{
    const json_t *network = json_object_get(call->body, "network");
    json_t *https_ports = NULL;
    const char *mask = "";
    bool is_public;
    TRY(e2b_get_flag(network, "allowPublicTraffic", &is_public, err));
    TRY(e2b_get_text(network, "maskRequestHost", &mask, err));
    TRY(e2b_get_array(network, "httpsPorts", &https_ports, err));
    TRY(check_https_ports(https_ports, err));
    if (*mask)
        TRY(check_mask(call, mask, err));

    json_t *flag = json_object_get(network, "allowPublicTraffic");
    json_auto_t *ingress =
        json_pack("{sO* ss* sO*}", "allowPublicTraffic", json_is_boolean(flag) ? flag : NULL,
                  "maskRequestHost", *mask ? mask : NULL, "httpsPorts", https_ports);
    if (!ingress ||
        (json_object_size(ingress) && json_object_set(plan->record, "ingress", ingress)))
        return error_no_memory(err);
    return HUTCH_OK;
}

/* Programs look for the words of E2B's proxy. */
hutch_status e2b_check_traffic(struct e2b_call *call, hutch_error **err)
{
    const char *token = e2b_header(call, TRAFFIC_HEADER);
    hutch_status status = grant_check(token, GRANT_TRAFFIC, call->target, &call->api.key, err);
    if (status != HUTCH_ERR_AUTH)
        return status;
    error_clear(err);
    call->failure_status = 403;
    return error_set(err, HUTCH_ERR_PERMISSION, "Sandbox is secured with traffic access token. %s",
                     *token ? "Provided token in header '" TRAFFIC_HEADER "' is invalid"
                            : "Token header '" TRAFFIC_HEADER "' is missing");
}

/* A public visitor is not counted as the owner's call, or anyone could use up that quota. */
static hutch_status enter(struct e2b_call *call, hutch_error **err)
{
    struct e2b_sandbox *sandbox = &call->sandbox;
    TRY(e2b_sandbox_find(call->target, server.draining, sandbox, err));
    if (json_is_false(JSON_AT(sandbox->record, "ingress", "allowPublicTraffic"))) {
        TRY(e2b_check_traffic(call, err));
        TRY(server_machine_claim(&call->api, sandbox->handle, err));
        TRY(api_call_admit(&call->api, call->route->name, HUTCH_FOREVER, err));
    }
    return e2b_sandbox_enter(sandbox, call->api.cancel, err);
}

static bool speaks_tls(const struct e2b_call *call)
{
    const json_t *ports = JSON_AT(call->sandbox.record, "ingress", "httpsPorts");
    for (size_t i = 0; i < json_array_size(ports); i++)
        if (json_integer_value(json_array_get(ports, i)) == call->port)
            return true;
    return false;
}

/* The connection never leaves the sandbox, so its server may have any certificate. */
static hutch_status dial(struct e2b_call *call, struct tls **tls, struct stream **out,
                         hutch_error **err)
{
    AUTO_CLOSE int fd = -1;
    hutch_dial_options options = HUTCH_DIAL_OPTIONS(.cancel = call->api.cancel);
    TRY(hutch_sandbox_dial(call->sandbox.handle, call->port, &options, &fd, err));
    TRY(stream_new(&fd, out, err));
    if (!speaks_tls(call))
        return HUTCH_OK;
    TRY(tls_new(&(struct tls_options){.insecure = true}, tls, err));
    return stream_secure(*out, *tls, "localhost", clock_deadline(HANDSHAKE_TIMEOUT_MS),
                         call->api.cancel, err);
}

static bool is_key(const char *text)
{
    for (size_t i = 0; dialects[i]; i++)
        if (text_starts_with(text, dialects[i]->key_prefix) ||
            (dialects[i]->token_prefix && text_starts_with(text, dialects[i]->token_prefix)))
            return true;
    return false;
}

/* A server in the sandbox may use these headers for keys of its own, so only ours are withheld. */
static bool is_credential(struct http_field field, void *payload)
{
    const struct e2b_call *call = payload;
    const char *last_word = strrchr(field.value, ' ');
    struct key key;
    if (strcasecmp(field.name, "x-access-token") == 0)
        return grant_check(field.value, GRANT_ACCESS, call->target, &key, NULL) == HUTCH_OK;
    if (strcasecmp(field.name, "x-api-key") == 0 || strcasecmp(field.name, "authorization") == 0)
        return is_key(last_word ? last_word + 1 : field.value);
    return strcasecmp(field.name, TRAFFIC_HEADER) == 0;
}

static hutch_status pass_on(struct e2b_call *call, hutch_error **err)
{
    AUTO(tls_freep) struct tls *tls = NULL;
    AUTO(stream_freep) struct stream *inside = NULL;
    const char *mask = JSON_TEXT_AT(call->sandbox.record, "ingress", "maskRequestHost");
    const char *host = *mask ? expand_mask(&call->api.arena, mask, call->port) : NULL;
    TRY(arena_check(&call->api.arena, err));
    TRY(dial(call, &tls, &inside, err));
    struct proxy proxy = {inside, .host = host, .withholds = is_credential, .payload = call,
                          .cancel = call->api.cancel};
    hutch_status status = call->caller->calls->proxy(call->caller, &proxy, err);
    call->has_begun = call->has_ended = proxy.has_replied;
    return status;
}

static hutch_status visit(struct e2b_call *call, hutch_error **err)
{
    if (!call->api.cancel)
        return error_no_memory(err);
    TRY(enter(call, err));
    hutch_status status = pass_on(call, err);
    if (status != HUTCH_ERR_INVALID && status != HUTCH_ERR_QUOTA)
        call->failure_status = 502;
    if (status == HUTCH_ERR_PORT_NOT_READY)
        e2b_reply(call, 502,
                  json_pack("{si ss ss si}", "code", 502, "message",
                            "The sandbox is running but port is not open", "sandboxId",
                            call->target, "port", call->port),
                  NULL);
    return status;
}

/* A call is cancelled once its client stops sending. A visit goes on, so it has its own token. */
void e2b_visit(struct e2b_call *call)
{
    static const struct e2b_route route = {"ports.Visit", .handle = visit,
                                           .flags = ROUTE_OWN_KEY | ROUTE_ANY_QUERY};
    AUTO(hutch_cancel_freep) hutch_cancel *cancel = NULL;
    hutch_cancel_new(&cancel, NULL);
    call->api.cancel = cancel;
    call->route = &route;
    e2b_run(call);
}
