/* A box's NetworkPolicy. A cluster stores one even if nothing enforces it, and a connection can
 * fail for other reasons. So enforcement is tested: the policy starts open, the Pod finds an
 * address that it can reach, and the box is handed out only if closing the policy then blocks that
 * address. */
#include <inttypes.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/io.h"
#include "policy/policy.h"
#include "provider/kubernetes/client/exec.h"
#include "provider/kubernetes/kubernetes.h"

#define REMEDY "use a network plugin that enforces policies, or give --network all"
/* In milliseconds. The second outlasts the resending of a lost SYN. */
#define OPEN_PATIENCE "300"
#define CLOSED_PATIENCE "1200"

enum {
    TAKES_EFFECT_MS = 5000,
    PAUSE_MS = 100,
};

hutch_status kube_check_policy(struct message record, hutch_error **err)
{
    AUTO(policy_done) struct policy policy = {0};
    TRY(policy_read(&policy, record, err));
    if (policy_has_denial(&policy))
        return kube_refuse("denying an address", "allow the others with a list", err);
    for (size_t i = 0; i < policy.count; i++)
        if (*policy.rules[i].name)
            return kube_refuse("a host name in an allow list", "give addresses or CIDR ranges",
                               err);
    return HUTCH_OK;
}

static bool has_value(const json_t *values, const json_t *wanted)
{
    for (size_t i = 0; i < json_array_size(values); i++)
        if (json_equal(json_array_get(values, i), wanted))
            return true;
    return false;
}

static bool selects(const json_t *selector, const json_t *labels)
{
    const char *key;
    size_t index;
    json_t *term;
    json_object_foreach (json_object_get(selector, "matchLabels"), key, term)
        if (!json_equal(term, json_object_get(labels, key)))
            return false;
    json_array_foreach (json_object_get(selector, "matchExpressions"), index, term) {
        const json_t *value = json_object_get(labels, json_member_text(term, "key"));
        const char *verb = json_member_text(term, "operator");
        bool holds = strstr(verb, "Exist") ? value != NULL
                                           : has_value(json_object_get(term, "values"), value);
        if (holds == (strstr(verb, "Not") != NULL))
            return false;
    }
    return true;
}

/* NetworkPolicies are additive, so any other that allows egress from this Pod would widen ours. So
 * would one that allows ingress, since a connection carries data both ways. */
static hutch_status check_others(const struct kube *kube, const json_t *pod,
                                 const hutch_cancel *cancel, hutch_error **err)
{
    json_auto_t *others = NULL, *ready = json_deep_copy(JSON_AT(pod, "metadata", "labels"));
    if (json_object_set_new(ready, LABEL_STAGE, json_string("ready")) < 0)
        return error_no_memory(err);
    TRY(api_select(kube->cluster, API_POLICIES, "!" LABEL_ID, cancel, &others, err));
    size_t index;
    json_t *other;
    json_array_foreach (others, index, other) {
        const json_t *selector = JSON_AT(other, "spec", "podSelector");
        bool lets_out = json_array_size(JSON_AT(other, "spec", "egress"));
        if ((lets_out || json_array_size(JSON_AT(other, "spec", "ingress"))) &&
            (selects(selector, JSON_AT(pod, "metadata", "labels")) || selects(selector, ready)))
            return error_explain(err, HUTCH_ERR_UNSUPPORTED,
                                 "limit it to Pods with the label " LABEL_NETWORK "=all",
                                 "the NetworkPolicy '%s' would let %s", api_meta(other, "name"),
                                 lets_out ? "this box out" : "others into this box");
    }
    return HUTCH_OK;
}

hutch_status kube_begin_policy(const struct kube *kube, const json_t *pod,
                               const hutch_cancel *cancel, hutch_error **err)
{
    TRY(check_others(kube, pod, cancel, err));
    json_t *open = json_pack("{so s{s{s{ss}} s[ss] s[{}]}}", "metadata", manifest_dependent(pod),
                             "spec", "podSelector", "matchLabels", LABEL_ID, pod_id(pod),
                             "policyTypes", "Ingress", "Egress", "egress");
    return api_ask(kube->cluster, (struct api_call){"POST", API_POLICIES, NULL, open, cancel}, NULL,
                   err);
}

static json_t *cidr(uint32_t address, unsigned prefix)
{
    return json_sprintf(IPV4_FORMAT "/%u", IPV4_BYTES(address), prefix);
}

static json_t *block_of(const struct rule *rule)
{
    json_auto_t *except = json_array();
    for (size_t i = 0; i < ARRAY_SIZE(closed_ranges); i++) {
        uint32_t address = closed_ranges[i].address;
        unsigned prefix = closed_ranges[i].prefix;
        if (prefix > rule->prefix &&
            (uint64_t)(rule->address ^ address) >> (32 - rule->prefix) == 0 &&
            json_array_append_new(except, cidr(address, prefix)) < 0)
            return NULL;
    }
    return json_pack("{so sO}", "cidr", cidr(rule->address, rule->prefix), "except", except);
}

static json_t *egress_of(const struct policy *policy)
{
    json_auto_t *egress = json_array();
    for (const struct rule *rule = policy->rules; rule < policy->rules + policy->count; rule++) {
        json_t *port = rule->port ? json_pack("{ss si}", "protocol", "TCP", "port", rule->port)
                                  : json_pack("{ss}", "protocol", "TCP");
        json_t *entry = json_pack("{s[{so}] s[o]}", "to", "ipBlock", block_of(rule), "ports", port);
        if (json_array_append_new(egress, entry) < 0)
            return NULL;
    }
    return json_incref(egress);
}

/* Stores an ADDRESS:PORT that the Pod reaches and the policy forbids, or else nothing. */
static hutch_status find_leak(const struct kube *kube, const json_t *pod,
                              const struct policy *policy, const char *patience,
                              const hutch_cancel *cancel, struct buffer *leak, hutch_error **err)
{
    const struct url *url = cluster_url(kube->cluster);
    char server[sizeof(url->host) + sizeof(url->port)];
    snprintf(server, sizeof(server), "%s:%s", url->host, url->port);
    const char *argv[] = {POD_GUEST, "reach", patience, server, NULL};
    struct pod_command command = {api_meta(pod, "name"), POD_CONTAINER, argv};
    AUTO(buffer_done) struct buffer reached = {0};
    hutch_status status = pod_exec_run(kube->cluster, &command, cancel, &reached, err);
    if (status != HUTCH_OK)
        return error_wrap(err, status, "cannot check the box's network");

    buffer_truncate(leak, 0);
    for (char *rest = reached.data, *line; !leak->size && (line = strsep(&rest, "\n")) && *line;) {
        struct rule target;
        TRY(rule_parse(line, &target, err));
        if (policy_reach(policy, target.address, target.port, false) != REACH_ALWAYS)
            rule_print(&target, leak);
    }
    return buffer_check(leak, err);
}

/* Retries until the Pod has a leak if `is_open`, or has none otherwise, or until the policy must
 * have taken effect. */
static hutch_status await_effect(const struct kube *kube, const json_t *pod,
                                 const struct policy *policy, bool is_open,
                                 const hutch_cancel *cancel, struct buffer *leak, hutch_error **err)
{
    for (uint64_t deadline = clock_deadline(TAKES_EFFECT_MS);;) {
        bool is_last = clock_now() >= deadline;
        TRY(find_leak(kube, pod, policy, is_open ? OPEN_PATIENCE : CLOSED_PATIENCE, cancel, leak,
                      err));
        if (is_last || is_open == (leak->size > 0))
            return HUTCH_OK;
        io_wait(-1, 0, clock_deadline(PAUSE_MS), cancel, NULL);
    }
}

hutch_status kube_enforce_policy(const struct kube *kube, const json_t *pod, struct message record,
                                 const hutch_cancel *cancel, hutch_error **err)
{
    AUTO(policy_done) struct policy policy = {0};
    AUTO(buffer_done) struct buffer leak = {0};
    TRY(policy_read(&policy, record, err));
    TRY(await_effect(kube, pod, &policy, true, cancel, &leak, err));
    if (!leak.size)
        return error_explain(err, HUTCH_ERR_UNSUPPORTED,
                             "leave the cluster's own addresses out of the list, or give "
                             "--network all",
                             "the network policy cannot be checked: the Pod finds no API server or "
                             "name server, over IPv4, that the policy would stop");

    TRY(api_patch(kube->cluster, API_POLICIES, kube_name("hutch-", pod_id(pod)).text,
                  json_pack("{s{so}}", "spec", "egress", egress_of(&policy)), err));
    TRY(await_effect(kube, pod, &policy, false, cancel, &leak, err));
    if (leak.size)
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, REMEDY,
                             "this cluster does not enforce a NetworkPolicy: the Pod reached %s",
                             leak.data);
    return HUTCH_OK;
}
