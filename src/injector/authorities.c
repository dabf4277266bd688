#include "injector/authorities.h"

#include <stdio.h>
#include <utlist.h>

#include "base/clock.h"
#include "base/hash.h"
#include "policy/header_rule.h"
#include "protocol/injector.h"
#include "wire/certificate.h"

#define LEAF_REUSE_MS (UINT64_C(24) * 3600 * 1000)

struct authority {
    struct authority *next;
    struct issuer issuer;
    struct strv names;
};

struct leaf {
    char host[HOST_NAME_SIZE];
    X509 *certificate;
    EVP_PKEY *key; /* its authority's */
    uint64_t made_at;
};

static struct authority *authorities;
static struct leaf leaves[64]; /* by a hash of the host */

/* As a name constraint does, each name covers those beneath it. */
static struct authority *find(const char *host)
{
    for (struct authority *authority = authorities; authority; authority = authority->next)
        for (const char *name = host; name; name = strchr(name, '.') ? strchr(name, '.') + 1 : NULL)
            if (strv_search(&authority->names, name))
                return authority;
    return NULL;
}

static hutch_status load(struct message fields, struct buffer *out, hutch_error **err)
{
    struct authority *authority = calloc(1, sizeof(*authority));
    if (!authority)
        return error_no_memory(err);
    LL_APPEND(authorities, authority);
    TRY(issuer_load(&authority->issuer, message_string(fields, INJECTOR_TAG_CERTIFICATE),
                    message_string(fields, INJECTOR_TAG_KEY), err));
    message_list(fields, INJECTOR_TAG_HOST, &authority->names);
    strv_sort(&authority->names);
    message_put_bytes(out, INJECTOR_TAG_AUTHORITY, fields.data, fields.size);
    return strv_check(&authority->names, err);
}

hutch_status authorities_configure(struct message request, struct message credentials,
                                   struct buffer *out, hutch_error **err)
{
    authorities_done();
    MESSAGE_FOREACH (authority, request, INJECTOR_TAG_AUTHORITY)
        TRY(load(authority, out, err));

    AUTO(buffer_done) struct buffer hosts = {0}, certificate = {0}, key = {0}, fields = {0};
    AUTO(policy_done) struct policy all = {0};
    AUTO(strv_done) struct strv names = {0};
    credentials_put_hosts(&hosts, credentials);
    header_rules_put_hosts(&hosts, credentials);
    TRY(buffer_check(&hosts, err));
    TRY(policy_read(&all, message_of(&hosts), err));
    for (size_t i = 0; i < all.count; i++)
        if (!find(all.rules[i].name))
            strv_add(&names, all.rules[i].name);
    TRY(strv_check(&names, err));
    if (!names.count)
        return HUTCH_OK;

    TRY(certificate_make_authority(strv_list(&names), &certificate, &key, err));
    message_put_string(&fields, INJECTOR_TAG_CERTIFICATE, certificate.data);
    message_put_string(&fields, INJECTOR_TAG_KEY, key.data);
    message_put_list(&fields, INJECTOR_TAG_HOST, strv_list(&names));
    TRY(buffer_check(&fields, err));
    return load(message_of(&fields), out, err);
}

static void leaf_done(struct leaf *leaf)
{
    openssl.X509_free(leaf->certificate);
    *leaf = (struct leaf){0};
}

bool authorities_certify(SSL *session, const char *host)
{
    struct leaf *leaf = &leaves[hash_bytes(HASH_START, host, strlen(host)) % ARRAY_SIZE(leaves)];
    if (!leaf->certificate || strcmp(leaf->host, host) != 0 ||
        clock_wall() - leaf->made_at > LEAF_REUSE_MS) {
        const struct authority *authority = find(host);
        leaf_done(leaf);
        if (!authority)
            return false;
        *leaf = (struct leaf){.certificate = issuer_issue(&authority->issuer, host),
                              .key = authority->issuer.leaf_key,
                              .made_at = clock_wall()};
        snprintf(leaf->host, sizeof(leaf->host), "%s", host);
    }
    return leaf->certificate &&
           SSL_use_cert_and_key(session, leaf->certificate, leaf->key, NULL, 1);
}

void authorities_done(void)
{
    for (size_t i = 0; i < ARRAY_SIZE(leaves); i++)
        leaf_done(&leaves[i]);
    for (struct authority *authority; (authority = authorities); free(authority)) {
        authorities = authority->next;
        issuer_done(&authority->issuer);
        strv_done(&authority->names);
    }
}
