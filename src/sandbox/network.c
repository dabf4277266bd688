#include <ctype.h>
#include <hutch/check.h>
#include <hutch/network.h>
#include <stdio.h>

#include "base/json.h"
#include "egress/egress.h"
#include "egress/log.h"
#include "policy/allow_list.h"
#include "sandbox/sandbox.h"

static hutch_status lacks(const hutch_sandbox *sandbox, const char *what, hutch_error **err)
{
    return error_explain(err, HUTCH_ERR_UNSUPPORTED, "use the local provider",
                         "the %s provider cannot %s", sandbox->provider->name, what);
}

hutch_status hutch_sandbox_set_network(hutch_sandbox *sandbox, hutch_network network,
                                       const char *const *allow, hutch_error **err)
{
    AUTO(buffer_done) struct buffer policy = {0};
    TRY(allow_list_put(&policy, network, allow, err));
    TRY(sandbox_check_open(sandbox, err));
    const struct network_calls *calls = sandbox->provider->network;
    return calls && calls->set ? calls->set(sandbox->box, &policy, err)
                               : lacks(sandbox, "change a box's network", err);
}

hutch_status hutch_sandbox_allow(hutch_sandbox *sandbox, const char *const *allow,
                                 hutch_error **err)
{
    TRY(sandbox_check_open(sandbox, err));
    const struct network_calls *calls = sandbox->provider->network;
    if (!calls || !calls->allow)
        return lacks(sandbox, "add to a box's allow list", err);
    if (sandbox->ephemeral)
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "replace its whole policy",
                             "an ephemeral box's allow list cannot be added to");
    return allow && *allow ? calls->allow(sandbox->box, allow, err) : HUTCH_OK;
}

hutch_status hutch_network_check_entry(const char *entry, hutch_error **err)
{
    AUTO(strv_done) struct strv entries = {0};
    TRY(allow_list_expand(ARGS(entry ?: ""), &entries, err));
    return rule_parse(entries.items[0], &(struct rule){0}, err);
}

hutch_status hutch_network_lists(char **json, hutch_error **err)
{
    json_auto_t *lists = json_array();
    for (const struct named_list *list = named_lists; list->name; list++)
        if (json_array_append_new(lists, json_pack("{ss so}", "name", list->name, "entries",
                                                   json_texts(list->entries))) < 0)
            return error_no_memory(err);
    return json_finish(TAKE_PTR(lists), json, err);
}

static int compare_slots(const void *a, const void *b)
{
    uint64_t left = message_number((struct message){a, LOG_SLOT_SIZE}, LOG_LAST_AT);
    uint64_t right = message_number((struct message){b, LOG_SLOT_SIZE}, LOG_LAST_AT);
    return (left > right) - (left < right);
}

/* The box chose the host, and its user may paste this into a shell without a second look. So it is
 * one plain name or address, and opens nothing private. */
static json_t *suggestion_json(struct message slot)
{
    char entry[HOST_NAME_SIZE + sizeof(":65535")];
    const char *host = message_string(slot, LOG_HOST) ?: "";
    uint16_t port = (uint16_t)message_number(slot, LOG_PORT);
    snprintf(entry, sizeof(entry), "%s%s%.0u", host, port ? ":" : "", port);
    bool is_safe = message_says(slot, LOG_DENIAL, DENIED_UNLISTED) &&
                   isalnum((unsigned char)*host) &&
                   !host[strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789._-")] &&
                   hutch_check_public_hosts(ARGS(entry), NULL) == HUTCH_OK;
    return json_text(is_safe ? entry : NULL);
}

static json_t *slot_json(struct message slot)
{
    const char *denial = message_string(slot, LOG_DENIAL);
    return json_pack(
        "{so so sb so so so sI sI so}", "host", json_text(message_string(slot, LOG_HOST)), "port",
        json_number_or_null(message_number(slot, LOG_PORT)), "allowed", !denial, "reason",
        json_text(denial), "credential", json_text(message_string(slot, LOG_CREDENTIAL)), "request",
        json_text(message_string(slot, LOG_REQUEST)), "count",
        (json_int_t)message_number(slot, LOG_COUNT), "lastAt",
        (json_int_t)message_number(slot, LOG_LAST_AT), "suggestion", suggestion_json(slot));
}

hutch_status hutch_sandbox_network_log(hutch_sandbox *sandbox, char **json, hutch_error **err)
{
    AUTO(buffer_done) struct buffer slots = {0};
    TRY(sandbox_check_open(sandbox, err));
    const struct network_calls *calls = sandbox->provider->network;
    TRY(calls && calls->log ? calls->log(sandbox->box, &slots, err)
                            : lacks(sandbox, "log a box's connections", err));

    size_t count = slots.size / LOG_SLOT_SIZE;
    if (count)
        qsort(slots.data, count, LOG_SLOT_SIZE, compare_slots);
    json_auto_t *entries = json_array();
    for (size_t i = 0; i < count; i++) {
        struct message slot = egress_log_slot(&slots, i);
        if (message_has(slot, LOG_LAST_AT) && json_array_append_new(entries, slot_json(slot)) < 0)
            return error_no_memory(err);
    }
    return json_finish(TAKE_PTR(entries), json, err);
}
