/* Credentials: values that are added to a box's HTTPS requests outside it. In the box, each one's
 * variable holds a placeholder. */
#pragma once

#include "policy/destination.h"

enum {
    MAX_CREDENTIALS = 64,
    MAX_DESTINATIONS = 32, /* of each */
    MIN_CREDENTIAL = 4,    /* bytes of a value. A shorter one would be redacted from any text */
};

/* In a RECORD_CREDENTIAL, so these are a stored format. One that was revoked has only the first
 * two: if it is given again, the processes that hold its placeholder can use it. */
enum credential_tag {
    CREDENTIAL_NAME = TAG_FIRST_FREE,
    CREDENTIAL_PLACEHOLDER,
    CREDENTIAL_VALUE,
    CREDENTIAL_DESTINATION,
    /* A header rule (header_rule.h) has a NAME and only these two. */
    CREDENTIAL_HEADER, /* its NAME; a VALUE, unless it is removed; any PLACEHOLDER that is expected
                        */
    CREDENTIAL_REDACTED,
};

/* Puts the RECORD_CREDENTIAL fields of `record`, less those `revoked`, and with the `changes`,
 * which are as in hutch_update_options. Either list may be NULL. No error quotes a value. */
hutch_status credentials_put(struct buffer *out, struct message record, const char *const *changes,
                             const char *const *revoked, hutch_error **err);

/* Whether one of the `changes` is for the variable of `entry`, which is NAME=VALUE. */
bool credentials_change_variable(const char *const *changes, const char *entry);
/* Fails if one of `entries` would set the variable of a credential in `record`. */
hutch_status credentials_check_variables(struct message record, const char *const *entries,
                                         hutch_error **err);

/* False for one that was revoked. */
bool credential_is_live(struct message credential);
/* False if `record` has no credential but revoked ones. */
bool credentials_have_value(struct message record);
/* Puts a RECORD_ALLOW for each host that the credentials in `record` allow. */
void credentials_put_hosts(struct buffer *out, struct message record);
