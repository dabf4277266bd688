/* Signed URLs. A signature is a hash of the request and of a sandbox's access token, and names
 * neither the API key that the token is from nor, often, the sandbox. So each token is tried.
 *
 * Anyone can ask for that. Searches therefore take turns, over a list of tokens that is kept in
 * memory. A search that fails waits for a newer list, which all that are waiting share, and making
 * lists takes at most a tenth of the time. */
#include "server/e2b/envd/files.h"

#include <nettle/base64.h>
#include <nettle/memops.h>
#include <nettle/sha2.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/thread.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "server/ledger.h"
#include "wire/encoding.h"

enum {
    MAX_SEARCHES = 256, /* in progress */
    MAX_MISSES = 64,    /* of those, that wait for a newer list */
    LEAST_REST_MS = 50,
    REST_FACTOR = 9,
};

struct token {
    char sandbox[E2B_ID_SIZE], grant[GRANT_SIZE];
};

struct search {
    const char *sandbox;     /* or "" for any */
    struct sha256_ctx start; /* of what is hashed before the token */
    const char *end;         /* and what is hashed after it */
    uint8_t digest[SHA256_DIGEST_SIZE];
    struct token found;
};

static pthread_mutex_t searching = PTHREAD_MUTEX_INITIALIZER;
static struct buffer tokens;

static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;
static uint64_t listed_micros; /* when the list was begun */
static uint64_t rests_until;

static hutch_status add_tokens(const json_t *info, json_t *keys, struct buffer *out,
                               hutch_error **err)
{
    const char *owner = server_machine_label(info, VM_OWNER), *path;
    struct token token;
    struct key key = {0};
    json_t *record;
    snprintf(token.sandbox, sizeof(token.sandbox), "%s", json_member_text(info, "name"));
    json_object_foreach (keys, path, record) {
        if (strcmp(json_member_text(record, "owner"), owner) != 0)
            continue;
        snprintf(key.path, sizeof(key.path), "%s", path);
        TRY(grant_make(&key, GRANT_ACCESS, token.sandbox, token.grant, err));
        buffer_append(out, &token, sizeof(token));
    }
    return buffer_check(out, err);
}

static hutch_status list_tokens(hutch_error **err)
{
    json_auto_t *sandboxes = NULL, *keys = NULL;
    AUTO(buffer_done) struct buffer list = {0};
    TRY(e2b_sandboxes_list(NULL, false, &sandboxes, err));
    TRY(ledger_list(KEY_FOLDER, &keys, err));
    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        TRY(add_tokens(json_array_get(sandboxes, i), keys, &list, err));
    LOCKED(&searching);
    struct buffer old = tokens;
    tokens = list;
    list = old;
    return HUTCH_OK;
}

static hutch_status list_tokens_after(uint64_t micros, hutch_error **err)
{
    LOCKED(&listing);
    if (listed_micros > micros)
        return HUTCH_OK;
    poll(NULL, 0, clock_poll_timeout(rests_until));
    uint64_t began = clock_micros();
    hutch_status status = list_tokens(err);
    rests_until = clock_deadline(LEAST_REST_MS + REST_FACTOR * (clock_micros() - began) / 1000);
    if (status == HUTCH_OK)
        listed_micros = began;
    return status;
}

static bool try_tokens(struct search *search)
{
    LOCKED(&searching);
    for (size_t at = 0; at < tokens.size; at += sizeof(struct token)) {
        const struct token *token = (const struct token *)(tokens.data + at);
        if (*search->sandbox && strcmp(search->sandbox, token->sandbox) != 0)
            continue;
        struct sha256_ctx hash = search->start;
        uint8_t digest[SHA256_DIGEST_SIZE];
        sha256_update(&hash, GRANT_SIZE - 1, (const uint8_t *)token->grant);
        sha256_update(&hash, strlen(search->end), (const uint8_t *)search->end);
        sha256_digest(&hash, sizeof(digest), digest);
        if (memeql_sec(digest, search->digest, sizeof(digest))) {
            search->found = *token;
            return true;
        }
    }
    return false;
}

static hutch_status invalid(hutch_error **err)
{
    return error_set(err, HUTCH_ERR_AUTH, "invalid signature");
}

static hutch_status too_busy(hutch_error **err)
{
    return error_set(err, HUTCH_ERR_QUOTA, "too many signatures are being checked");
}

static hutch_status find_token(struct search *search, hutch_error **err)
{
    static atomic_int misses;
    uint64_t asked = clock_micros();
    if (try_tokens(search))
        return HUTCH_OK;
    hutch_status status = ++misses > MAX_MISSES ? too_busy(err) : list_tokens_after(asked, err);
    misses--;
    TRY(status);
    return try_tokens(search) ? HUTCH_OK : invalid(err);
}

/* It is `v1_` and base64 with no padding. */
static bool read_digest(const char *signature, uint8_t out[SHA256_DIGEST_SIZE])
{
    AUTO(buffer_done) struct buffer digest = {0};
    const char *text = text_after(signature, "v1_");
    char padded[BASE64_ENCODE_RAW_LENGTH(SHA256_DIGEST_SIZE) + 1];
    if (!text || (size_t)snprintf(padded, sizeof(padded), "%s=", text) != sizeof(padded) - 1 ||
        decode_base64(slice_of(padded), "", HUTCH_ERR_AUTH, &digest, NULL) != HUTCH_OK ||
        digest.size != SHA256_DIGEST_SIZE)
        return false;
    memcpy(out, digest.data, digest.size);
    return true;
}

/* Colons join the signed words. With one in the user's name, they could be split another way. */
static hutch_status prepare(struct e2b_call *call, const char *operation, struct search *out,
                            hutch_error **err)
{
    const char *user = e2b_query(call, "username"),
               *expiry = e2b_query(call, "signature_expiration");
    uint64_t seconds = UINT64_MAX;
    if (!read_digest(e2b_query(call, "signature"), out->digest) || strchr(user, ':'))
        return invalid(err);
    TRY(e2b_query_count(call, "signature_expiration", &seconds, err));
    if (seconds < clock_wall() / 1000)
        return error_set(err, HUTCH_ERR_AUTH, "signature is already expired");

    const char *start =
        arena_printf(&call->api.arena, "%s:%s:%s:", e2b_query(call, "path") ?: "", operation, user);
    sha256_init(&out->start);
    sha256_update(&out->start, strlen(start), (const uint8_t *)start);
    out->end = expiry ? arena_printf(&call->api.arena, ":%s", expiry) : "";
    return arena_check(&call->api.arena, err);
}

static hutch_status check_signature(struct e2b_call *call, const char *operation, hutch_error **err)
{
    static atomic_int searches;
    struct search search = {call->target};
    /* Only the query is signed, so the user must not come from a header. */
    if (!e2b_query(call, "username") &&
        json_object_set_new(call->query, "username", json_string("")) < 0)
        return error_no_memory(err);
    TRY(prepare(call, operation, &search, err));
    hutch_status status = ++searches > MAX_SEARCHES ? too_busy(err) : find_token(&search, err);
    searches--;
    TRY(status);
    memcpy(call->target, search.found.sandbox, sizeof(call->target));
    return grant_check(search.found.grant, GRANT_ACCESS, call->target, &call->api.key, err);
}

hutch_status e2b_admit_signed(struct e2b_call *call, const char *operation, hutch_error **err)
{
    const char *token = e2b_header(call, "x-access-token");
    if (e2b_query(call, "signature") && (!*token || !*call->target))
        TRY(check_signature(call, operation, err));
    else
        TRY(grant_check(token, GRANT_ACCESS, call->target, &call->api.key, err));
    return e2b_admit(call, err);
}
