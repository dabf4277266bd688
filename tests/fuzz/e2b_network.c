/* The input is E2B's "network". What is accepted of it opens nothing private, sets no variable, and
 * gives the library only the headers that it names. */
#include "policy/header_rule.h"
#include "server/e2b/network/network.h"
#include "support/fuzz.h"

static void check_policy(const json_t *network)
{
    AUTO(strv_done) struct strv allow = {0};
    AUTO(buffer_done) struct buffer record = {0};
    AUTO(policy_done) struct policy policy = {0};
    hutch_network kind;
    if (e2b_egress_read(network, false, &kind, &allow, NULL) != HUTCH_OK ||
        policy_put(&record, kind, strv_list(&allow), NULL) != HUTCH_OK)
        return;
    require(policy_read(&policy, message_of(&record), NULL) == HUTCH_OK);
    require(policy_is_within(&policy, &(struct policy){HUTCH_NETWORK_ALL}));
}

static bool names_header(const json_t *rules, const char *name)
{
    for (size_t i = 0; i < json_array_size(rules); i++)
        if (JSON_AT(json_array_get(rules, i), "transform", "headers", name))
            return true;
    return false;
}

static void check_rules(json_t *given)
{
    json_auto_t *full = NULL, *shown = NULL;
    json_auto_t *secrets =
        json_pack("{ss ss}", SECRET_START "a}", "true", SECRET_START "b}", "1\nset Smuggled: 2");
    AUTO(strv_done) struct strv entries = {0};
    AUTO(buffer_done) struct buffer record = {0}, allowed = {0};
    if (e2b_rules_read(given, &full, &shown, NULL) != HUTCH_OK)
        return;
    require(e2b_rules_put(full, secrets, &entries, NULL) == HUTCH_OK);
    if (credentials_put(&record, (struct message){0}, strv_list(&entries), NULL, NULL) != HUTCH_OK)
        return;
    credentials_put_hosts(&allowed, message_of(&record));
    require(allowed.size == 0);
    MESSAGE_FOREACH (rule, message_of(&record), RECORD_CREDENTIAL) {
        const char *host = text_after(message_string(rule, CREDENTIAL_NAME), HUTCH_HEADER_RULE);
        require(host && !message_has(rule, CREDENTIAL_VALUE));
        MESSAGE_FOREACH (header, rule, CREDENTIAL_HEADER)
            require(
                names_header(json_object_get(full, host), message_string(header, CREDENTIAL_NAME)));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *network = json_loadb((const char *)data, size, 0, NULL);
    check_policy(network);
    check_rules(json_object_get(network, "rules"));
    return 0;
}
