/* An allow-list entry that is accepted prints as one that means the same, and allows itself. */
#include <string.h>

#include "policy/policy.h"
#include "support/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *entry = strndup((const char *)data, size);
    struct rule rule, again;
    if (rule_parse(entry, &rule, NULL) != HUTCH_OK)
        return 0;
    AUTO(buffer_done) struct buffer text = {0};
    rule_print(&rule, &text);
    require(rule_parse(text.data, &again, NULL) == HUTCH_OK);
    require(!strcmp(rule.name, again.name) && rule.is_wildcard == again.is_wildcard);
    require(rule.address == again.address && rule.prefix == again.prefix);
    require(rule.port == again.port && rule.is_private == again.is_private);
    require(rule.is_denial == again.is_denial);

    struct policy policy = {rule.is_denial ? HUTCH_NETWORK_ALL : HUTCH_NETWORK_LIST, &rule, 1};
    require(policy_is_within(&policy, &policy));
    if (*rule.name)
        require(policy_allows_name(&policy, rule.name, rule.port) == !rule.is_wildcard);
    return 0;
}
