/* Traffic out of a sandbox.
 *
 *   network.c        gives a sandbox its rules, and keeps them up to date with the secrets
 *   egress.c         turns allowOut and denyOut into a policy
 *   header_rules.c   turns `rules` into credentials
 *   secrets.c        each owner's secrets */
#pragma once

#include "server/e2b/e2b.h"

/* A secret's placeholder is this, then its name or else RANDOM_SECRET and digits, and then a }. */
#define SECRET_START "${e2b.secrets."
#define RANDOM_SECRET "v2."

enum {
    MAX_SECRET_NAME = 128
};

/* network.c */

/* Brings the owner's sandboxes up to date with the secret that has this placeholder. It goes on
 * after a failure, and returns the first. */
hutch_status e2b_network_spread(const char *owner, const char *placeholder, hutch_error **err);

/* egress.c */

/* Reads the two lists of `network`, which may be NULL. No entry opens a private address. */
hutch_status e2b_egress_read(const json_t *network, bool denies_all, hutch_network *out,
                             struct strv *allow, hutch_error **err);
/* Appends NAME or *.NAME in lower case. False for any other text. */
bool e2b_put_domain(const char *text, struct buffer *out);

/* header_rules.c */

/* Checks `given`, which may be NULL, and copies it with its hosts in lower case. `shown` lacks the
 * headers that have a random placeholder. The caller owns both, even after a failure. */
hutch_status e2b_rules_read(json_t *given, json_t **full, json_t **shown, hutch_error **err);
/* Adds a header rule for each host of the `full` rules. `secrets` is from e2b_secrets_read. */
hutch_status e2b_rules_put(json_t *full, const json_t *secrets, struct strv *credentials,
                           hutch_error **err);
/* Whether they may have a placeholder that starts so. */
bool e2b_rules_mention(const json_t *full, const char *placeholder);

/* secrets.c */

/* An object that maps each placeholder to its value. */
hutch_status e2b_secrets_read(const char *owner, json_t **out, hutch_error **err);
/* How many bytes at the start of `text` could be a secret's name. */
size_t e2b_secret_name_size(const char *text);

hutch_status e2b_secret_create(struct e2b_call *call, hutch_error **err);
hutch_status e2b_secret_list(struct e2b_call *call, hutch_error **err);
hutch_status e2b_secret_show(struct e2b_call *call, hutch_error **err);
hutch_status e2b_secret_update(struct e2b_call *call, hutch_error **err);
hutch_status e2b_secret_delete(struct e2b_call *call, hutch_error **err);
