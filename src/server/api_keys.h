/* API keys, and the tokens that they can be exchanged for. Only their hashes are stored. */
#pragma once

#include "base/json.h"
#include "server/dialect.h"

#define KEY_FOLDER "key/" /* in the ledger */

enum {
    KEY_SECRET_SIZE = 4 + 48 + 1,
    KEY_PATH_SIZE = 6 + 64 + 1,
};

/* An API key that was valid when it was last checked. */
struct key {
    char path[KEY_PATH_SIZE]; /* in the ledger */
    char id[13];
    char owner[64];
    uint64_t expires_at; /* 0 for never */
};

struct key_options {
    const struct dialect *dialect;
    const char *name;
    uint64_t lifetime_ms; /* 0 for no limit */
    /* The API key that asks for it. The new one has the same owner, and expires no later. */
    const struct key *maker;
    const char *owner; /* used if `maker` is NULL */
};

hutch_status key_create(const struct key_options *options, struct key *out,
                        char secret[KEY_SECRET_SIZE], hutch_error **err);
/* An array of their records, oldest first. For these two, a NULL `owner` is any. */
hutch_status keys_list(const char *owner, json_t **out, hutch_error **err);
hutch_status key_remove(const char *id, const char *owner, hutch_error **err);

/* `bearer` is an API key or a token. Fails with HUTCH_ERR_AUTH. */
hutch_status key_check(const char *bearer, struct key *out, hutch_error **err);
/* The same by its path. */
hutch_status key_find(const char *path, struct key *out, hutch_error **err);
/* False once it is known to have been removed, or to have expired. */
bool key_is_good(const struct key *key);

hutch_status key_exchange(const struct dialect *dialect, const char *secret,
                          char token[KEY_SECRET_SIZE], uint64_t *expires_at, hutch_error **err);
hutch_status keys_remove_old_tokens(hutch_error **err);
