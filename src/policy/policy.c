#include "policy/policy.h"

#include <string.h>

const struct range closed_ranges[] = {
    {IPV4(0, 0, 0, 0), 8},        /* this host, to Linux */
    {IPV4(10, 0, 0, 0), 8},       /* RFC 1918 */
    {IPV4(100, 64, 0, 0), 10},    /* carrier-grade NAT, and tailnets */
    {IPV4(127, 0, 0, 0), 8},      /* loopback */
    {IPV4(168, 63, 129, 16), 32}, /* Azure's host agent */
    {IPV4(169, 254, 0, 0), 16},   /* link-local, with most clouds' metadata */
    {IPV4(172, 16, 0, 0), 12},    /* RFC 1918 */
    {IPV4(192, 0, 0, 0), 24},     /* protocol assignments, with Oracle's metadata */
    {IPV4(192, 168, 0, 0), 16},   /* RFC 1918 */
    {IPV4(224, 0, 0, 0), 3},      /* multicast, reserved and broadcast */
};

bool range_contains(struct range range, uint32_t address)
{
    return range.prefix == 0 || (address ^ range.address) >> (32 - range.prefix) == 0;
}

/* Returns the shortest prefix that an allow entry may have and still open this address. So
 * 0.0.0.0/0 opens no closed range. */
static unsigned widest_opener(uint32_t address, bool is_own)
{
    for (size_t i = 0; i < ARRAY_SIZE(closed_ranges); i++)
        if (range_contains(closed_ranges[i], address))
            return closed_ranges[i].prefix;
    return is_own ? 8 : 0;
}

bool address_is_closed(uint32_t address)
{
    return widest_opener(address, false) > 0;
}

/* The closed addresses that a private: entry can open. Whoever controls a name's DNS chooses among
 * them, so the loopback and the clouds' metadata are left out. */
static bool is_on_private_network(uint32_t address)
{
    static const uint32_t alibaba_metadata = IPV4(100, 100, 100, 200);
    static const struct range networks[] = {
        {IPV4(10, 0, 0, 0), 8},
        {IPV4(100, 64, 0, 0), 10},
        {IPV4(172, 16, 0, 0), 12},
        {IPV4(192, 168, 0, 0), 16},
    };
    for (size_t i = 0; i < ARRAY_SIZE(networks); i++)
        if (range_contains(networks[i], address))
            return address != alibaba_metadata;
    return false;
}

static bool has_port(const struct rule *rule, uint16_t port)
{
    return !rule->port || !port || rule->port == port;
}

/* With a NULL name, any will do. */
static bool has_private_entry(const struct policy *policy, const char *name, uint16_t port)
{
    for (const struct rule *rule = policy->rules; rule != policy->rules + policy->count; rule++)
        if (rule->is_private && has_port(rule, port) && (!name || strcmp(name, rule->name) == 0))
            return true;
    return false;
}

static struct range range_of(const struct rule *rule)
{
    return (struct range){rule->address, rule->prefix};
}

static bool is_in_closed_range(const struct rule *rule)
{
    unsigned widest = widest_opener(rule->address, false);
    return widest && rule->prefix >= widest;
}

bool policy_has_denial(const struct policy *policy)
{
    for (size_t i = 0; i < policy->count; i++)
        if (policy->rules[i].is_denial)
            return true;
    return false;
}

bool policy_denies(const struct policy *policy, uint32_t address)
{
    for (const struct rule *rule = policy->rules; rule != policy->rules + policy->count; rule++)
        if (rule->is_denial &&
            (address ? range_contains(range_of(rule), address) : !is_in_closed_range(rule)))
            return true;
    return false;
}

enum reach policy_reach(const struct policy *policy, uint32_t address, uint16_t port, bool is_own)
{
    unsigned widest = widest_opener(address, is_own);
    for (const struct rule *rule = policy->rules; rule != policy->rules + policy->count; rule++)
        if (!*rule->name && !rule->is_denial && has_port(rule, port) && rule->prefix >= widest &&
            range_contains(range_of(rule), address))
            return REACH_ALWAYS;
    if (!is_own && is_on_private_network(address) && has_private_entry(policy, NULL, port))
        return REACH_BY_PRIVATE_NAME;
    if (widest)
        return REACH_NEVER;
    bool is_open = policy->network == HUTCH_NETWORK_ALL && !policy_denies(policy, address);
    return is_open ? REACH_ALWAYS : REACH_BY_NAME;
}

static bool matches(const struct rule *rule, const char *name)
{
    size_t size = strlen(name), tail = strlen(rule->name);
    if (!rule->is_wildcard)
        return tail && strcmp(name, rule->name) == 0;
    return size > tail && name[size - tail - 1] == '.' && !strcmp(name + size - tail, rule->name);
}

static bool lists_name(const struct policy *policy, const char *name, uint16_t port)
{
    for (size_t i = 0; i < policy->count; i++)
        if (has_port(&policy->rules[i], port) && matches(&policy->rules[i], name))
            return true;
    return false;
}

bool policy_allows_name(const struct policy *policy, const char *name, uint16_t port)
{
    return policy->network == HUTCH_NETWORK_ALL || lists_name(policy, name, port);
}

bool policy_admits(const struct policy *policy, enum reach reach, const char *name, uint16_t port)
{
    if (reach == REACH_BY_PRIVATE_NAME)
        return has_private_entry(policy, name, port);
    return reach == REACH_BY_NAME ? lists_name(policy, name, port) : reach == REACH_ALWAYS;
}

static bool opens_closed(const struct rule *rule)
{
    return *rule->name ? rule->is_private : is_in_closed_range(rule);
}

static bool holds_range(const struct rule *outer, const struct rule *inner)
{
    return outer->prefix <= inner->prefix && range_contains(range_of(outer), inner->address);
}

static bool covers(const struct rule *limit, const struct rule *rule)
{
    if (limit->is_denial || (limit->port && limit->port != rule->port) ||
        !*limit->name != !*rule->name)
        return false;
    if (!*rule->name)
        return holds_range(limit, rule) && (!opens_closed(rule) || opens_closed(limit));
    if (rule->is_wildcard)
        return limit->is_wildcard &&
               (!strcmp(limit->name, rule->name) || matches(limit, rule->name));
    return matches(limit, rule->name) && (!rule->is_private || limit->is_private);
}

/* A name may lead to any address. */
static bool may_open_denied(const struct rule *rule, const struct policy *limit)
{
    for (const struct rule *other = limit->rules; other != limit->rules + limit->count; other++)
        if (other->is_denial &&
            (*rule->name || holds_range(other, rule) || holds_range(rule, other)))
            return true;
    return false;
}

static bool keeps_denials(const struct policy *policy, const struct policy *limit)
{
    for (const struct rule *other = limit->rules; other != limit->rules + limit->count; other++) {
        bool is_kept = !other->is_denial;
        for (size_t i = 0; i < policy->count; i++)
            is_kept |= policy->rules[i].is_denial && holds_range(&policy->rules[i], other);
        if (!is_kept)
            return false;
    }
    return true;
}

bool policy_is_within(const struct policy *policy, const struct policy *limit)
{
    bool is_all = limit->network == HUTCH_NETWORK_ALL;
    if (policy->network == HUTCH_NETWORK_ALL && !(is_all && keeps_denials(policy, limit)))
        return false;
    for (const struct rule *rule = policy->rules; rule != policy->rules + policy->count; rule++) {
        bool is_covered =
            rule->is_denial || (is_all && !opens_closed(rule) && !may_open_denied(rule, limit));
        for (size_t i = 0; i < limit->count; i++)
            is_covered |= covers(&limit->rules[i], rule);
        if (!is_covered)
            return false;
    }
    return true;
}

static bool has_entry(struct message fields, const char *entry)
{
    MESSAGE_FOREACH (other, fields, RECORD_ALLOW)
        if (strcmp(other.data, entry) == 0)
            return true;
    return false;
}

hutch_status policy_put(struct buffer *record, hutch_network network, const char *const *allow,
                        hutch_error **err)
{
    if ((unsigned)network > HUTCH_NETWORK_LIST || (network == HUTCH_NETWORK_DEFAULT && !allow))
        return error_explain(err, HUTCH_ERR_INVALID, "give all, none or an allow list",
                             "%d is not a network policy", network);
    if (network == HUTCH_NETWORK_NONE && allow && *allow)
        return error_explain(err, HUTCH_ERR_INVALID, "leave out --network none",
                             "a box with no network cannot be allowed '%.300s'", *allow);

    size_t start = record->size;
    message_put_number(record, RECORD_NETWORK, network ? network : HUTCH_NETWORK_LIST);
    for (size_t i = 0; allow && allow[i]; i++) {
        struct rule rule;
        AUTO(buffer_done) struct buffer entry = {0};
        if (i == POLICY_MAX_ENTRIES)
            return error_explain(err, HUTCH_ERR_INVALID, "give at most 256; wildcards may help",
                                 "the allow list has too many entries");
        TRY(rule_parse(allow[i], &rule, err));
        if (rule.is_denial && network != HUTCH_NETWORK_ALL)
            return error_explain(err, HUTCH_ERR_INVALID, "give it with --network all",
                                 "'%.300s' would do nothing in an allow list", allow[i]);
        rule_print(&rule, &entry);
        TRY(buffer_check(entry.failed ? &entry : record, err));
        if (!has_entry((struct message){record->data + start, record->size - start}, entry.data))
            message_put_string(record, RECORD_ALLOW, entry.data);
    }
    return buffer_check(record, err);
}

hutch_status policy_read(struct policy *out, struct message record, hutch_error **err)
{
    AUTO(strv_done) struct strv entries = {0};
    message_list(record, RECORD_ALLOW, &entries);
    TRY(strv_check(&entries, err));
    AUTO_FREE struct rule *rules = calloc(entries.count + 1, sizeof(*rules));
    if (!rules)
        return error_no_memory(err);
    for (size_t i = 0; i < entries.count; i++)
        TRY(rule_parse(entries.items[i], &rules[i], err));
    *out = (struct policy){record_network(record), TAKE_PTR(rules), entries.count};
    return HUTCH_OK;
}

void policy_done(struct policy *policy)
{
    free(policy->rules);
    *policy = (struct policy){HUTCH_NETWORK_NONE};
}
