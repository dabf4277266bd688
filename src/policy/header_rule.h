/* Header rules, as HUTCH_HEADER_RULE describes them. Each is kept as a credential whose name has
 * its host. It has no CREDENTIAL_DESTINATION, which is what would allow that host. */
#pragma once

#include <hutch/network.h>

#include "base/text.h"
#include "policy/credential.h"

/* `text` is a credential's name, or an entry that starts with one. */
static inline bool is_header_rule(const char *text)
{
    return text_starts_with(text, HUTCH_HEADER_RULE);
}

/* Puts the RECORD_CREDENTIAL of such an entry. No error quotes a value. */
hutch_status header_rule_put(struct buffer *out, const char *entry, hutch_error **err);
/* Whether the rule sets or removes that header. */
bool header_rule_has(struct message rule, const char *name);
bool header_rule_sets(struct message rule, const char *name);

/* The one rule of `record` that applies to a host; empty if none does. */
struct message header_rule_find(struct message record, const char *host, uint16_t port);
bool header_rules_exist(struct message record);
/* Puts a RECORD_ALLOW for the host of each rule in `record`. */
void header_rules_put_hosts(struct buffer *out, struct message record);
