/* An API key is 192 random bits, so a fast hash is enough. */
#include "server/api_keys.h"

#include <nettle/base16.h>
#include <nettle/hmac.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/io.h"
#include "server/ledger.h"
#include "server/server.h"

enum {
    PREFIX = 4,
    SHOWN = PREFIX + 6,
    MAX_KEYS = 64, /* of one owner */
    MAX_NAME = 128,
    USE_PRECISION_MS = 60 * 1000,
    TOKEN_PERIOD_MS = 30 * 60 * 1000, /* one lasts for the rest of this period, and the next */
};

#define LONGEST_LIFETIME_MS (1000ULL * 365 * 24 * 3600 * 1000) /* a longer one means never */

static bool is_token(const char *bearer)
{
    for (size_t i = 0; dialects[i]; i++)
        if (dialects[i]->token_prefix && strncmp(bearer, dialects[i]->token_prefix, PREFIX) == 0)
            return true;
    return false;
}

static void locate(const char *bearer, char path[KEY_PATH_SIZE])
{
    struct sha256_ctx hash;
    uint8_t digest[SHA256_DIGEST_SIZE];
    char hex[2 * sizeof(digest) + 1] = "";
    sha256_init(&hash);
    sha256_update(&hash, strlen(bearer), (const uint8_t *)bearer);
    sha256_digest(&hash, sizeof(digest), digest);
    base16_encode_update(hex, sizeof(digest), digest);
    snprintf(path, KEY_PATH_SIZE, "%s%s", is_token(bearer) ? "token/" : KEY_FOLDER, hex);
}

static bool has_passed(uint64_t expires_at)
{
    return expires_at && clock_wall() >= expires_at;
}

static void read_key(const json_t *record, struct key *key)
{
    snprintf(key->id, sizeof(key->id), "%s", json_member_text(record, "id"));
    snprintf(key->owner, sizeof(key->owner), "%s", json_member_text(record, "owner"));
    key->expires_at = json_member_count(record, "expiresAt");
}

static bool is_owned(const json_t *record, const char *owner)
{
    return !owner || strcmp(json_member_text(record, "owner"), owner) == 0;
}

hutch_status keys_list(const char *owner, json_t **out, hutch_error **err)
{
    json_auto_t *all = NULL, *list = json_array();
    TRY(ledger_list(KEY_FOLDER, &all, err));
    const char *path;
    json_t *record;
    json_object_foreach (all, path, record) {
        size_t at = json_array_size(list);
        while (at > 0 && json_member_count(json_array_get(list, at - 1), "createdAt") >
                             json_member_count(record, "createdAt"))
            at--;
        if (is_owned(record, owner) && json_array_insert(list, at, record) < 0)
            return error_no_memory(err);
    }
    *out = TAKE_PTR(list);
    return *out ? HUTCH_OK : error_no_memory(err);
}

static uint64_t expiry_of(const struct key_options *options)
{
    uint64_t lifetime = options->lifetime_ms,
             limit = options->maker ? options->maker->expires_at : 0;
    uint64_t at = lifetime && lifetime < LONGEST_LIFETIME_MS ? clock_wall() + lifetime : 0;
    return limit && (!at || at > limit) ? limit : at;
}

hutch_status key_create(const struct key_options *options, struct key *out,
                        char secret[KEY_SECRET_SIZE], hutch_error **err)
{
    const char *name = options->name;
    const char *owner = options->maker ? options->maker->owner : options->owner;
    json_auto_t *others = NULL;
    if (!*name || strlen(name) > MAX_NAME)
        return error_set(err, HUTCH_ERR_INVALID, "a key's name must have 1 to 128 bytes");
    TRY(hutch_check_name(owner, "key's owner", err));
    TRY(keys_list(owner, &others, err));
    if (json_array_size(others) >= MAX_KEYS)
        return error_set(err, HUTCH_ERR_QUOTA, "%s has the most keys that one owner may, %d", owner,
                         MAX_KEYS);

    char id[sizeof(out->id)];
    memcpy(secret, options->dialect->key_prefix, PREFIX);
    TRY(io_random_hex(secret + PREFIX, KEY_SECRET_SIZE - PREFIX, err));
    TRY(io_random_hex(id, sizeof(id), err));
    json_auto_t *record =
        json_pack("{ss so ss ss# sI so sn}", "id", id, "name", json_text(name), "owner", owner,
                  "prefix", secret, SHOWN, "createdAt", (json_int_t)clock_wall(), "expiresAt",
                  json_number_or_null(expiry_of(options)), "usedAt");
    locate(secret, out->path);
    read_key(record, out);
    return ledger_add(out->path, record, err);
}

hutch_status key_remove(const char *id, const char *owner, hutch_error **err)
{
    json_auto_t *all = NULL;
    TRY(ledger_list(KEY_FOLDER, &all, err));
    const char *path;
    json_t *record;
    json_object_foreach (all, path, record)
        if (strcmp(json_member_text(record, "id"), id) == 0 && is_owned(record, owner))
            return ledger_remove(path, err);
    return error_explain(err, HUTCH_ERR_NOT_FOUND, "'hutch key ls' lists the ids",
                         "there is no key '%.80s'", id);
}

hutch_status key_find(const char *path, struct key *out, hutch_error **err)
{
    json_auto_t *record = NULL;
    struct key key;
    snprintf(key.path, sizeof(key.path), "%s", path);
    TRY(ledger_get(key.path, &record, err));
    if (!record)
        return error_set(err, HUTCH_ERR_AUTH, "the API key is unknown, or was revoked");
    read_key(record, &key);
    if (has_passed(key.expires_at))
        return error_set(err, HUTCH_ERR_AUTH, "the API key has expired");

    uint64_t now = clock_wall();
    if (now > json_member_count(record, "usedAt") + USE_PRECISION_MS &&
        json_object_set_new(record, "usedAt", json_number_or_null(now)) == 0)
        ledger_replace(key.path, record, NULL);
    *out = key;
    return HUTCH_OK;
}

/* A client that reads "invalid token" exchanges its API key, perhaps at another host. So only a
 * token gets that message: its holder is already set up to exchange here. */
hutch_status key_check(const char *bearer, struct key *out, hutch_error **err)
{
    json_auto_t *token = NULL;
    char path[KEY_PATH_SIZE];
    if (!*bearer)
        return error_set(err, HUTCH_ERR_AUTH, "no API key was sent");
    locate(bearer, path);
    if (!is_token(bearer))
        return key_find(path, out, err);
    TRY(ledger_get(path, &token, err));
    if (!token || has_passed(json_member_count(token, "expiresAt")))
        return error_set(err, HUTCH_ERR_AUTH, "invalid token: it is unknown, or has expired");
    return key_find(json_member_text(token, "key"), out, err);
}

bool key_is_good(const struct key *key)
{
    json_auto_t *record = NULL;
    return !has_passed(key->expires_at) && (ledger_get(key->path, &record, NULL) || record);
}

/* The token is derived from the API key and the period, so asking again stores nothing new. */
hutch_status key_exchange(const struct dialect *dialect, const char *secret,
                          char token[KEY_SECRET_SIZE], uint64_t *expires_at, hutch_error **err)
{
    struct key key;
    TRY(key_check(is_token(secret) ? dialect->key_prefix : secret, &key, err));
    *expires_at = (clock_wall() / TOKEN_PERIOD_MS + 2) * TOKEN_PERIOD_MS;

    struct hmac_sha256_ctx mac;
    uint8_t digest[(KEY_SECRET_SIZE - PREFIX) / 2];
    hmac_sha256_set_key(&mac, strlen(secret), (const uint8_t *)secret);
    hmac_sha256_update(&mac, sizeof(*expires_at), (const uint8_t *)expires_at);
    hmac_sha256_digest(&mac, sizeof(digest), digest);
    memcpy(token, dialect->token_prefix, PREFIX);
    base16_encode_update(token + PREFIX, sizeof(digest), digest);
    token[KEY_SECRET_SIZE - 1] = '\0';

    char path[KEY_PATH_SIZE];
    locate(token, path);
    json_auto_t *record =
        json_pack("{ss sI}", "key", key.path, "expiresAt", (json_int_t)*expires_at);
    hutch_status status = ledger_add(path, record, err);
    if (status != HUTCH_ERR_EXISTS)
        return status;
    error_clear(err);
    return HUTCH_OK;
}

hutch_status keys_remove_old_tokens(hutch_error **err)
{
    json_auto_t *all = NULL;
    TRY(ledger_list("token/", &all, err));
    const char *path;
    json_t *record;
    json_object_foreach (all, path, record)
        if (has_passed(json_member_count(record, "expiresAt")))
            TRY(ledger_remove(path, err));
    return HUTCH_OK;
}
