/* What a box may reach: the one place that decides it. No call here touches the network.
 *
 * Addresses are IPv4, in host order, and as the host sees them. A port of 0 in a rule is any. */
#pragma once

#include <hutch/sandbox.h>

#include "protocol/record.h"
#include "wire/host_name.h"

enum {
    POLICY_MAX_ENTRIES = 256,
};

#define IPV4(a, b, c, d) ((uint32_t)(a) << 24 | (b) << 16 | (c) << 8 | (d))
#define IPV4_FORMAT "%u.%u.%u.%u"
#define IPV4_BYTES(address) \
    (address) >> 24, (address) >> 16 & 255, (address) >> 8 & 255, (address)&255

/* The name by which a box reaches the host's 127.0.0.1. */
#define POLICY_HOST_ALIAS "host.hutch.internal"

struct range {
    uint32_t address;
    unsigned prefix;
};

/* The ranges that the policy `all` excludes. An allow entry opens one only if it is no wider than
 * the range. */
extern const struct range closed_ranges[10];

bool range_contains(struct range range, uint32_t address);
/* Whether it is in one of closed_ranges. */
bool address_is_closed(uint32_t address);

/* One entry of an allow list: a name, or else a range of addresses. */
struct rule {
    char name[HOST_NAME_SIZE];
    bool is_wildcard; /* matches the subdomains of `name`, but not `name` itself */
    uint16_t port;
    uint32_t address;
    unsigned prefix;
    bool is_private; /* `name` may resolve to an address on a private network */
    bool is_denial;  /* `all` leaves the range out, so that it is reached only as under a list */
};

hutch_status rule_parse(const char *entry, struct rule *out, hutch_error **err);
/* Appends the rule as an allow-list entry, in canonical form. */
void rule_print(const struct rule *rule, struct buffer *out);

/* Validates a policy given to the API, and puts RECORD_NETWORK_TAGS. DEFAULT must come with a
 * list. */
hutch_status policy_put(struct buffer *record, hutch_network network, const char *const *allow,
                        hutch_error **err);

struct policy {
    hutch_network network;
    struct rule *rules;
    size_t count;
};

hutch_status policy_read(struct policy *out, struct message record, hutch_error **err);
void policy_done(struct policy *policy);

enum reach {
    REACH_NEVER,           /* it is private or special, and no entry names it */
    REACH_BY_PRIVATE_NAME, /* only for a name that has a private: entry */
    REACH_BY_NAME,         /* only for a name that is allowed */
    REACH_ALWAYS,
};

/* For these three, a port of 0 means any port. `is_own` says that the address is one of the
 * host's. */
enum reach policy_reach(const struct policy *policy, uint32_t address, uint16_t port, bool is_own);
bool policy_allows_name(const struct policy *policy, const char *name, uint16_t port);
/* Whether an address of that reach may be used under this name. */
bool policy_admits(const struct policy *policy, enum reach reach, const char *name, uint16_t port);

bool policy_has_denial(const struct policy *policy);
/* Whether a deny: entry has the address. For 0, an unknown one, any such entry may, unless it
 * denies only what is closed anyway. */
bool policy_denies(const struct policy *policy, uint32_t address);

/* Whether `policy` allows nothing that `limit` does not. */
bool policy_is_within(const struct policy *policy, const struct policy *limit);
