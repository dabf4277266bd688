/* A grant is its key's hash, which finds the key and opens nothing, and then a MAC. */
#include "server/grants.h"

#include <nettle/base16.h>
#include <nettle/hmac.h>
#include <nettle/memops.h>
#include <stdio.h>

#include "base/io.h"
#include "base/strv.h"
#include "base/thread.h"
#include "server/ledger.h"

#define SECRET_PATH "secret/grants"

enum {
    HASH_DIGITS = 64
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct hmac_sha256_ctx keyed;
static bool is_keyed;

/* If two servers add one at once, both read the same back. */
static hutch_status add_secret(json_t **record, hutch_error **err)
{
    char hex[65];
    TRY(io_random_hex(hex, sizeof(hex), err));
    json_auto_t *fresh = json_pack("{ss}", "secret", hex);
    TRY(error_pass(HUTCH_ERR_EXISTS, ledger_add(SECRET_PATH, fresh, err), err));
    return ledger_get(SECRET_PATH, record, err);
}

static hutch_status begin_mac(struct hmac_sha256_ctx *mac, hutch_error **err)
{
    LOCKED(&lock);
    if (!is_keyed) {
        json_auto_t *record = NULL;
        TRY(ledger_get(SECRET_PATH, &record, err));
        if (!record)
            TRY(add_secret(&record, err));
        const char *secret = json_member_text(record, "secret");
        if (!*secret)
            return error_set(err, HUTCH_ERR_DATA_LOSS, "cannot read the record of " SECRET_PATH);
        hmac_sha256_set_key(&keyed, strlen(secret), (const uint8_t *)secret);
        is_keyed = true;
    }
    *mac = keyed;
    return HUTCH_OK;
}

hutch_status grant_make(const struct key *key, const char *purpose, const char *subject,
                        char out[GRANT_SIZE], hutch_error **err)
{
    struct hmac_sha256_ctx mac;
    uint8_t digest[(GRANT_SIZE - HASH_DIGITS) / 2];
    TRY(begin_mac(&mac, err));
    for (const char *const *part = ARGS(key->path, purpose, subject); *part; part++)
        hmac_sha256_update(&mac, strlen(*part) + 1, (const uint8_t *)*part);
    hmac_sha256_digest(&mac, sizeof(digest), digest);
    memcpy(out, key->path + strlen(KEY_FOLDER), HASH_DIGITS);
    base16_encode_update(out + HASH_DIGITS, sizeof(digest), digest);
    out[GRANT_SIZE - 1] = '\0';
    return HUTCH_OK;
}

hutch_status grant_check(const char *grant, const char *purpose, const char *subject,
                         struct key *out, hutch_error **err)
{
    struct key key = {0};
    char right[GRANT_SIZE];
    snprintf(key.path, sizeof(key.path), KEY_FOLDER "%.*s", HASH_DIGITS, grant);
    TRY(grant_make(&key, purpose, subject, right, err));
    if (strlen(grant) != GRANT_SIZE - 1 || !memeql_sec(grant, right, GRANT_SIZE))
        return error_set(err, HUTCH_ERR_AUTH, "the %s token is %s", purpose,
                         *grant ? "wrong" : "missing");
    return key_find(key.path, out, err);
}
