#include "server/e2b/e2b.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "wire/query.h"

const char *e2b_header(const struct e2b_call *call, const char *name)
{
    return call->caller->calls->header(call->caller, name);
}

static hutch_status read_deadline(struct e2b_call *call, hutch_error **err)
{
    const char *text = e2b_header(call, "connect-timeout-ms");
    if (!*text)
        return HUTCH_OK;
    if (strlen(text) > 10 || text[strspn(text, "0123456789")])
        return error_set(err, HUTCH_ERR_INVALID, "Connect-Timeout-Ms must be 1 to 10 digits");
    call->deadline = clock_deadline(strtoull(text, NULL, 10));
    return HUTCH_OK;
}

hutch_status e2b_admit(struct e2b_call *call, hutch_error **err)
{
    TRY(read_deadline(call, err));
    TRY(api_call_admit(&call->api, call->route->name, call->deadline, err));
    TRY(e2b_read_body(call, err));
    if (!*call->target)
        return HUTCH_OK;
    TRY(e2b_sandbox_find(call->target, call->api.cancel, &call->sandbox, err));
    TRY(server_machine_claim(&call->api, call->sandbox.handle, err));
    return e2b_sandbox_enter(&call->sandbox, call->api.cancel, err);
}

static hutch_status authenticate(struct e2b_call *call, hutch_error **err)
{
    if (!*call->target)
        return api_call_authenticate(&call->api, e2b_header(call, "x-api-key"), err);
    return grant_check(e2b_header(call, "x-access-token"), GRANT_ACCESS, call->target,
                       &call->api.key, err);
}

static hutch_status handle(struct e2b_call *call, hutch_error **err)
{
    const char *path = call->caller->path, *mark = strchr(path, '?');
    if (hutch_cancel_triggered(server.draining)) {
        call->failure_status = 503;
        return error_set(err, HUTCH_ERR_UNAVAILABLE, "the server is stopping");
    }
    if (!call->route)
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "hutch does not serve %.16s %.*s",
                         call->caller->method, (int)strnlen(path, mark ? mark - path : 200), path);
    TRY(arena_check(&call->api.arena, err));
    if (!(call->route->flags & ROUTE_ANY_QUERY))
        TRY(query_parse(mark ? mark + 1 : "", &call->query, err));
    if (!(call->route->flags & ROUTE_OWN_KEY)) {
        TRY(authenticate(call, err));
        TRY(e2b_admit(call, err));
    }
    return call->route->handle(call, err);
}

/* A call that is cut short learns only that it was cancelled, or that its box did not answer. */
static hutch_status explain(struct e2b_call *call, hutch_status status, hutch_error **err)
{
    status = api_call_explain(&call->api, status, err);
    if (status != HUTCH_OK && *call->target && e2b_sandbox_is_lost(&call->sandbox, status)) {
        error_clear(err);
        call->failure_status = 502;
        return error_set(err, HUTCH_ERR_UNAVAILABLE, E2B_GONE);
    }
    if (status == HUTCH_ERR_CANCELLED && clock_now() >= call->deadline) {
        error_clear(err);
        return error_set(err, HUTCH_ERR_TIMEOUT, "the call's timeout has passed");
    }
    return status;
}

static unsigned http_status(hutch_status status)
{
    switch (status) {
    case HUTCH_ERR_PRECONDITION:
        return 409;
    case HUTCH_ERR_NO_SPACE:
        return 507;
    case HUTCH_ERR_UNAVAILABLE: /* the call may have been carried out in part */
        return 500;
    default:
        return connect_http_status(status);
    }
}

/* Clients take Connect's resource_exhausted for a limit on their rate of calls. */
static hutch_status connect_status(hutch_status status)
{
    return status == HUTCH_ERR_NO_SPACE || status == HUTCH_ERR_NO_MEMORY ? HUTCH_ERR_INTERNAL
                                                                         : status;
}

static const char *message_for(const struct e2b_call *call, hutch_status status,
                               const hutch_error *err)
{
    bool is_owner_inside = *call->target && *call->api.key.owner;
    bool is_own_fault =
        status == HUTCH_ERR_DATA_LOSS || (status == HUTCH_ERR_INTERNAL && !is_owner_inside);
    return is_own_fault ? SERVER_OWN_FAULT : hutch_error_message(err);
}

json_t *e2b_failure_json(const struct e2b_call *call, hutch_status status, const hutch_error *err)
{
    unsigned http = call->failure_status ?: http_status(status);
    return json_pack("{si so ss*}", "code", http, "message",
                     json_text(message_for(call, status, err)), "sandboxId",
                     http == 502 || call->failure_status == 403 ? call->target : NULL);
}

static void refuse(struct e2b_call *call, hutch_status status, const hutch_error *err)
{
    unsigned flags = call->route && !call->failure_status ? call->route->flags : 0;
    AUTO(buffer_done) struct buffer frames = {0};
    json_auto_t *error = connect_error(connect_status(status), message_for(call, status, err));

    if (call->has_begun && !(call->route && call->route->flags & ROUTE_STREAM)) {
        frames.failed = true; /* which breaks the reply off, so that it is not taken for whole */
        e2b_reply_end(call, &frames);
    } else if (call->has_begun || flags & ROUTE_STREAM) {
        connect_put_end(&frames, error);
        if (call->has_begun || e2b_reply_begin(call, 200, CONNECT_STREAM_TYPE, NULL) == HUTCH_OK)
            e2b_reply_end(call, &frames);
    } else if (flags & ROUTE_UNARY) {
        e2b_reply(call, connect_http_status(connect_status(status)), json_incref(error), NULL);
    } else if (flags & ROUTE_TEXT_ERRORS) {
        buffer_printf(&frames, "%s", message_for(call, status, err));
        if (e2b_reply_begin(call, http_status(status), TEXT_TYPE, NULL) == HUTCH_OK)
            e2b_reply_end(call, &frames);
    } else {
        unsigned http = call->failure_status ?: http_status(status);
        if (http != 503)
            e2b_reply_header(call, "should-retry", "false");
        e2b_reply(call, http, e2b_failure_json(call, status, err), NULL);
    }
}

static void finish(struct e2b_call *call)
{
    AUTO(buffer_done) struct buffer frames = {0};
    if (call->route->flags & ROUTE_STREAM)
        e2b_stream_end(call, &frames, NULL);
    else if (call->route->flags & ROUTE_UNARY)
        e2b_reply(call, 200, json_object(), NULL);
    else if (call->has_begun || e2b_reply_begin(call, 204, JSON_TYPE, NULL) == HUTCH_OK)
        e2b_reply_end(call, NULL);
}

void e2b_run(struct e2b_call *call)
{
    hutch_error *err = NULL;
    call->deadline = HUTCH_FOREVER;
    hutch_status status = explain(call, handle(call, &err), &err);
    e2b_sandbox_done(&call->sandbox);
    if (!call->has_ended && status != HUTCH_OK)
        refuse(call, status, err);
    else if (!call->has_ended && call->route)
        finish(call);
    api_call_end(&call->api, call->route ? call->route->name : NULL, status, err);

    hutch_error_free(err);
    json_decref(call->query);
    json_decref(call->body);
    connect_reader_done(&call->reader);
    buffer_done(&call->reply_headers);
}
