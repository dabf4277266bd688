/* Passes each request to its dialect, and answers the few that belong to none. */
#include "server/caller.h"

#include <strings.h>

#include "base/text.h"
#include "server/api_keys.h"
#include "server/dialect.h"
#include "server/ledger.h"
#include "server/report.h"
#include "server/server.h"
#include "wire/request.h"

const char *caller_bearer(struct caller *caller)
{
    const char *value = caller->calls->header(caller, "authorization");
    return strncasecmp(value, "Bearer ", 7) == 0 ? value + 7 + strspn(value + 7, " ") : "";
}

void caller_answer(struct caller *caller, unsigned status, const char *type, const char *text)
{
    static const char *const headers[] = {ANY_ORIGIN,
                                          "access-control-allow-headers",
                                          "authorization, *",
                                          "access-control-allow-methods",
                                          "*",
                                          "access-control-max-age",
                                          "86400",
                                          NULL};
    AUTO(buffer_done) struct buffer body = {0};
    buffer_printf(&body, "%s", text ? text : "");
    if (caller->calls->begin(caller, status, type, headers, NULL) == HUTCH_OK)
        caller->calls->end(caller, &body, NULL);
}

void caller_refuse(struct caller *caller, hutch_error *err)
{
    hutch_status status = hutch_error_code(err);
    unsigned http = status == HUTCH_ERR_AUTH      ? 401
                    : status == HUTCH_ERR_INVALID ? 400
                    : status == HUTCH_ERR_QUOTA   ? 429
                                                  : 500;
    report_log("refused", json_pack("{so so}", "path", json_text(caller->path), "error",
                                    json_text(hutch_error_message(err))));
    AUTO_FREE char *body = NULL;
    json_finish(json_pack("{so}", "error",
                          json_text(http < 500 ? hutch_error_message(err) : SERVER_OWN_FAULT)),
                &body, NULL);
    caller_answer(caller, http, JSON_TYPE, body);
    hutch_error_free(err);
}

static hutch_status show_metrics(struct caller *caller, hutch_error **err)
{
    struct key key;
    AUTO(buffer_done) struct buffer text = {0};
    TRY(key_check(caller_bearer(caller), &key, err));
    TRY(report_metrics(key.owner, &text, err));
    caller_answer(caller, 200, "text/plain; version=0.0.4", text.data);
    return HUTCH_OK;
}

static hutch_status show_health(struct caller *caller, hutch_error **err)
{
    json_auto_t *nothing = NULL;
    TRY(ledger_get("", &nothing, err));
    if (hutch_cancel_triggered(server.draining))
        caller_answer(caller, 503, TEXT_TYPE, "stopping\n");
    else
        caller_answer(caller, 200, TEXT_TYPE, "ok\n");
    return HUTCH_OK;
}

bool caller_is(const struct caller *caller, const char *method, const char *path)
{
    return strcmp(caller->method, method) == 0 && strcspn(caller->path, "?") == strlen(path) &&
           text_starts_with(caller->path, path);
}

static void answer_not_found(struct caller *caller)
{
    AUTO(buffer_done) struct buffer text = {0};
    buffer_printf(&text, "hutch: this is an API: set ");
    for (size_t i = 0; dialects[i]; i++)
        buffer_printf(&text, "%s%s", i ? " or " : "", dialects[i]->url_variable);
    buffer_printf(&text, " to its address\n");
    caller_answer(caller, 404, TEXT_TYPE, buffer_text(&text));
}

void caller_dispatch(struct caller *caller)
{
    for (size_t i = 0; dialects[i]; i++)
        if (dialects[i]->serve(caller))
            return;

    hutch_error *err = NULL;
    hutch_status status = HUTCH_OK;
    if (caller_is(caller, "GET", "/healthz") || caller_is(caller, "HEAD", "/healthz"))
        status = show_health(caller, &err);
    else if (caller_is(caller, "GET", "/metrics"))
        status = show_metrics(caller, &err);
    else if (strcmp(caller->method, "OPTIONS") == 0)
        caller_answer(caller, 200, TEXT_TYPE, "");
    else
        answer_not_found(caller);
    if (status != HUTCH_OK)
        caller_refuse(caller, err);
}
