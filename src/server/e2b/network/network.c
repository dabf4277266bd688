#include "server/e2b/network/network.h"

#include "base/env.h"
#include "base/text.h"
#include "server/e2b/sandboxes/plan.h"
#include "server/e2b/sandboxes/sandbox.h"

/* What a create or an update asks for. Start one as {0}. */
struct egress_request {
    hutch_network network;
    struct strv allow;
    json_t *rules;   /* in full */
    json_t *changes; /* to the record, with null for what it must not have */
};

static void egress_request_done(struct egress_request *request)
{
    strv_done(&request->allow);
    json_decref(request->rules);
    json_decref(request->changes);
}

static json_t *unless_empty(json_t *value)
{
    return json_array_size(value) || json_object_size(value) ? value : NULL;
}

/* `body` has "allow_internet_access", and `network`, which may be NULL, has the rest. */
static hutch_status read_request(const json_t *body, const json_t *network,
                                 struct egress_request *out, hutch_error **err)
{
    json_auto_t *shown = NULL;
    json_t *rules = NULL;
    bool has_internet = true;
    for (const char *const *name = ARGS("egressProxy", "dnsServers"); *name; name++)
        if (!json_is_null(json_object_get(network, *name) ?: json_null()))
            return error_set(err, HUTCH_ERR_UNSUPPORTED, "hutch does not support '%s'", *name);
    TRY(e2b_get_flag(body, "allow_internet_access", &has_internet, err));
    TRY(e2b_egress_read(network, !has_internet, &out->network, &out->allow, err));
    TRY(e2b_get_object(network, "rules", &rules, err));
    TRY(e2b_rules_read(rules, &out->rules, &shown, err));

    json_auto_t *egress = json_pack(
        "{sO* sO* sO*}", "allowOut", unless_empty(json_object_get(network, "allowOut")), "denyOut",
        unless_empty(json_object_get(network, "denyOut")), "rules", unless_empty(shown));
    out->changes = json_pack("{sO? sO? sO?}", "egress", unless_empty(egress), "fullRules",
                             json_equal(shown, out->rules) ? NULL : out->rules,
                             "allowInternetAccess", json_object_get(body, "allow_internet_access"));
    return egress && out->rules && out->changes ? HUTCH_OK : error_no_memory(err);
}

static json_t *rules_of(const json_t *record)
{
    return json_object_get(record, "fullRules") ?: JSON_AT(record, "egress", "rules");
}

static hutch_status put_credentials(const char *owner, json_t *rules, struct strv *out,
                                    hutch_error **err)
{
    json_auto_t *secrets = NULL;
    if (e2b_rules_mention(rules, SECRET_START))
        TRY(e2b_secrets_read(owner, &secrets, err));
    return e2b_rules_put(rules, secrets, out, err);
}

/* The policy is always named, since a snapshot would pass on its own. But a provider that has no
 * policies chooses for a sandbox with no rules, and may refuse to promise all. */
hutch_status e2b_network_plan(struct e2b_call *call, struct e2b_plan *plan, hutch_error **err)
{
    AUTO(egress_request_done) struct egress_request request = {0};
    const char *key;
    json_t *value;
    TRY(read_request(call->body, json_object_get(call->body, "network"), &request, err));
    json_object_foreach (request.changes, key, value) {
        json_object_del(plan->record, key);
        if (!json_is_null(value) && json_object_set(plan->record, key, value) < 0)
            return error_no_memory(err);
    }
    if (request.network != HUTCH_NETWORK_ALL || request.allow.count ||
        hutch_provider_capabilities(server.provider) & HUTCH_CAN_NETWORK_POLICY)
        plan->machine.options.network = request.network;
    strv_extend(&plan->allow, strv_list(&request.allow));
    return put_credentials(call->api.key.owner, request.rules, &plan->credentials, err);
}

/* Gives a locked sandbox these header rules and no others, in one step with the rest of `request`.
 */
static hutch_status apply(struct e2b_sandbox *sandbox, const struct egress_request *request,
                          hutch_error **err)
{
    AUTO(strv_done) struct strv credentials = {0}, revoked = {0};
    const char *name;
    json_t *hosts;
    TRY(put_credentials(server_machine_label(sandbox->info, VM_OWNER), request->rules, &credentials,
                        err));
    json_object_foreach (json_object_get(sandbox->info, "credentials"), name, hosts)
        if (text_starts_with(name, HUTCH_HEADER_RULE) && !env_get(strv_list(&credentials), name))
            strv_add(&revoked, name);
    TRY(strv_check(&revoked, err));
    hutch_update_options update =
        HUTCH_UPDATE_OPTIONS(.credentials = strv_list(&credentials), .revoke = strv_list(&revoked),
                             .network = request->network,
                             .allow = request->allow.count ? strv_list(&request->allow) : NULL);
    return e2b_sandbox_save(sandbox, json_incref(request->changes) ?: json_object(), &update, err);
}

/* The secrets are read under the sandbox's lock, so the last to do this leaves the latest. */
static hutch_status refill(struct e2b_sandbox *sandbox, hutch_error **err)
{
    AUTO(egress_request_done)
    struct egress_request request = {.rules = json_incref(rules_of(sandbox->record))};
    return e2b_rules_mention(request.rules, SECRET_START) ? apply(sandbox, &request, err)
                                                          : HUTCH_OK;
}

static hutch_status find_and_refill(const char *id, hutch_error **err)
{
    AUTO(e2b_sandbox_done) struct e2b_sandbox sandbox = {0};
    TRY(e2b_sandbox_find(id, NULL, &sandbox, err));
    TRY(e2b_sandbox_lock(&sandbox, err));
    return refill(&sandbox, err);
}

hutch_status e2b_network_settle(const struct e2b_sandbox *sandbox, hutch_error **err)
{
    return e2b_rules_mention(rules_of(sandbox->record), SECRET_START)
               ? find_and_refill(sandbox->id, err)
               : HUTCH_OK;
}

hutch_status e2b_network_spread(const char *owner, const char *placeholder, hutch_error **err)
{
    json_auto_t *sandboxes = NULL;
    hutch_status first = HUTCH_OK;
    size_t index;
    json_t *info;
    TRY(e2b_sandboxes_list(owner, false, &sandboxes, err));
    json_array_foreach (sandboxes, index, info) {
        if (!e2b_rules_mention(rules_of(json_object_get(info, "record")), placeholder))
            continue;
        const char *id = json_member_text(info, "name");
        hutch_error **report = first == HUTCH_OK ? err : NULL;
        hutch_status status = error_pass(HUTCH_ERR_NOT_FOUND, find_and_refill(id, report), report);
        if (status != HUTCH_OK && first == HUTCH_OK)
            first = error_wrap(err, status, "sandbox '%s' may still have the old secret", id);
    }
    return first;
}

static hutch_status update_network(struct e2b_call *call, hutch_error **err)
{
    AUTO(egress_request_done) struct egress_request request = {0};
    TRY(e2b_check_members(call->body, ARGS("allowOut", "denyOut", "rules", "allow_internet_access"),
                          err));
    TRY(read_request(call->body, call->body, &request, err));
    TRY(e2b_sandbox_open_locked(call, call->parts[0], err));
    TRY(apply(&call->sandbox, &request, err));
    /* A secret that changed meanwhile was not yet known to be this sandbox's. */
    return refill(&call->sandbox, err);
}

const struct e2b_route e2b_network_routes[] = {
    {"sandboxes.UpdateNetwork", "PUT", "/sandboxes/*/network", update_network, ROUTE_JSON},
    {"secrets.Create", "POST", "/secrets", e2b_secret_create, ROUTE_JSON},
    {"secrets.List", "GET", "/secrets", e2b_secret_list},
    {"secrets.Get", "GET", "/secrets/*", e2b_secret_show},
    {"secrets.Update", "POST", "/secrets/*", e2b_secret_update, ROUTE_JSON},
    {"secrets.Delete", "DELETE", "/secrets/*", e2b_secret_delete},
    {0},
};
