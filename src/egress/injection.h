/* The keeper's end of hutch-injector, which decrypts the connections to a credential's hosts. It
 * runs only while the box has a credential, and is started again if it dies. */
#pragma once

#include "egress/log.h"
#include "policy/policy.h"
#include "protocol/peer.h"
#include "wire/relay.h"

struct injection {
    struct peer peer; /* first, so that a peer is its injection */
    pid_t pid;        /* or 0 */
    struct event_base *loop;
    struct egress_log *log;
    struct buffer credentials; /* RECORD_CREDENTIAL fields */
    struct policy hosts;       /* theirs */
    struct policy ruled;       /* those of them that have a header rule */
    /* INJECTOR_TAG_AUTHORITY fields. Their keys are in no file, and last as long as the keeper. */
    struct buffer authorities;
};

/* Takes the credentials of `record`. From its return, no request gets a value that is not there. */
hutch_status injection_set(struct injection *self, struct message record, hutch_error **err);

/* Takes those TRUST_CALLER_VARIABLES that are among `variables`. If that is a change, the
 * connections that are being decrypted are cut. */
hutch_status injection_adopt_trust(struct injection *self, const char *const *variables,
                                   hutch_error **err);

static inline bool injection_has_host(const struct injection *self, const char *host, uint16_t port)
{
    return policy_allows_name(&self->hosts, host, port);
}

static inline bool injection_rules_host(const struct injection *self, const char *host,
                                        uint16_t port)
{
    return policy_allows_name(&self->ruled, host, port);
}

/* A header rule holds however the box came by the address, so each hello to its port is read. */
bool injection_rules_port(const struct injection *self, uint16_t port);

/* Puts the injector between a relay and its server, which has been sent nothing. `is_open` is as
 * INJECTOR_TAG_IS_OPEN. */
hutch_status injection_take(struct injection *self, struct relay *relay, const char *host,
                            uint16_t port, bool is_open);

/* Appends each authority's certificate, as PEM. */
void injection_put_certificates(const struct injection *self, struct buffer *out);
void injection_done(struct injection *self);
