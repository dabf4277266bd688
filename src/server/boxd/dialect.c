/* boxd's API: calls over gRPC or grpc-web, and one plain request that gets a token. */
#include <strings.h>

#include "base/clock.h"
#include "server/boxd/rpc.h"
#include "wire/request.h"

enum {
    MAX_EXCHANGE = 4096,
    EXCHANGE_TIMEOUT_MS = 10 * 1000,
};

static hutch_status exchange_key(struct caller *caller, hutch_error **err)
{
    AUTO(buffer_done) struct buffer body = {0};
    uint64_t deadline = clock_deadline(EXCHANGE_TIMEOUT_MS), expires_at;
    for (size_t before = SIZE_MAX; body.size != before && body.size <= MAX_EXCHANGE;) {
        before = body.size;
        TRY(caller->calls->read(caller, &body, deadline, NULL, err));
    }
    json_auto_t *asked = json_loadb(buffer_text(&body), body.size, 0, NULL);
    if (body.size > MAX_EXCHANGE || !json_is_string(json_object_get(asked, "api_key")))
        return error_set(err, HUTCH_ERR_INVALID, "the body must be {\"api_key\": \"...\"}");

    char token[KEY_SECRET_SIZE];
    AUTO_FREE char *reply = NULL;
    TRY(key_exchange(&boxd_dialect, json_member_text(asked, "api_key"), token, &expires_at, err));
    TRY(json_finish(
        json_pack("{ss sI}", "token", token, "expires_at", (json_int_t)(expires_at / 1000)), &reply,
        err));
    caller_answer(caller, 200, JSON_TYPE, reply);
    return HUTCH_OK;
}

static bool serve(struct caller *caller)
{
    hutch_error *err = NULL;
    const char *type = caller->calls->header(caller, "content-type");
    if (strcmp(caller->method, "POST") == 0 && strncasecmp(type, "application/grpc", 16) == 0)
        rpc_serve(caller, type + 16);
    else if (!caller_is(caller, "POST", "/api/v1/auth/token"))
        return false;
    else if (exchange_key(caller, &err) != HUTCH_OK)
        caller_refuse(caller, err);
    return true;
}

static void put_variables(const char *url, const char *key, struct strv *out)
{
    strv_addf(out, "BOXD_API_KEY=%s", key);
    strv_addf(out, "BOXD_BASE_URL=%s", url);
}

const struct dialect boxd_dialect = {
    .name = "boxd",
    .serve = serve,
    .key_prefix = "bxd_",
    .token_prefix = "bxt_",
    .url_variable = "BOXD_BASE_URL",
    .put_variables = put_variables,
    .no_machine = "VM not found",
};
