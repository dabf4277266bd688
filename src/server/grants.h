/* Grants: tokens that give their holder an API key's rights over one subject, such as the files of
 * one machine. A grant is derived from the key, the subject and a secret in the ledger. So none is
 * stored, any replica can check one, and each ends with its key. */
#pragma once

#include "server/api_keys.h"

enum {
    GRANT_SIZE = 64 + 32 + 1
};

/* `purpose` and `subject` together say what it is for. It is the same each time. */
hutch_status grant_make(const struct key *key, const char *purpose, const char *subject,
                        char out[GRANT_SIZE], hutch_error **err);
/* Gives the key that it was made from. Fails with HUTCH_ERR_AUTH. */
hutch_status grant_check(const char *grant, const char *purpose, const char *subject,
                         struct key *out, hutch_error **err);
