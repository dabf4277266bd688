#include "policy/credential.h"

#include <ctype.h>
#include <stdio.h>
#include <sys/param.h>
#include <sys/random.h>

#include "base/env.h"
#include "base/text.h"
#include "policy/header_rule.h"

#define BLANKS " \t\r\n"
#define HEX "0123456789abcdef"
#define ALPHANUMERIC HEX "ghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define FORM "write it like OPENAI_API_KEY@api.openai.com"

enum {
    MAX_VALUE = 16 << 10,
    MAX_NAME = 64,
    MIN_RANDOM = 24, /* characters of a placeholder */
};

/* Programs choose how to send a key by these. No other part of a value is copied, since nothing
 * tells where the secret begins. Of two that match, the first wins. */
static const char *const public_prefixes[] = {
    "sk-ant-api03-", "sk-ant-oat01-", "sk-ant-", "sk-proj-", "sk-svcacct-", "sk-or-v1-", "sk-",
    "sk_live_",      "sk_test_",      "AIza",    "ghp_",     "gho_",        "ghu_",      "ghs_",
    "github_pat_",   "glpat-",        "gsk_",    "hf_",      "npm_",        "pypi-",     "xai-",
    "xoxb-",         "xoxp-",         "e2b_",    "",
};

static const char *prefix_of(const char *value)
{
    const char *const *prefix = public_prefixes;
    while (!text_starts_with(value, *prefix))
        prefix++;
    return *prefix;
}

/* Has the value's prefix and length, and is hex or a UUID if the value is. */
static void put_placeholder(struct buffer *out, const char *value)
{
    const char *prefix = prefix_of(value), *rest = value + strlen(prefix);
    size_t size = strlen(rest);
    bool is_hex = size >= MIN_RANDOM && strspn(rest, HEX "-") == size;
    const char *digits = is_hex ? HEX : ALPHANUMERIC;

    AUTO(buffer_done) struct buffer text = {0};
    uint8_t random[256];
    buffer_printf(&text, "%s", prefix);
    for (size_t i = 0; i < MAX(size, MIN_RANDOM); i++) {
        if (i % sizeof(random) == 0 && getentropy(random, sizeof(random)) < 0)
            text.failed = true;
        const char *digit = &digits[text.failed ? 0 : random[i % sizeof(random)] % strlen(digits)];
        buffer_append(&text, is_hex && size == 36 && rest[i] == '-' ? "-" : digit, 1);
    }
    message_put_string(out, CREDENTIAL_PLACEHOLDER, buffer_text(&text));
    out->failed |= text.failed;
}

/* The NAME[@HOSTS] of NAME[@HOSTS][=VALUE]. */
struct change {
    char *name; /* owns the text */
    char *hosts;
};

static void change_done(struct change *change)
{
    free(change->name);
}

static bool is_for(const char *change, const char *name)
{
    size_t size = strcspn(change, "@=");
    return size == strcspn(name, "@=") && strncmp(change, name, size) == 0;
}

bool credentials_change_variable(const char *const *changes, const char *entry)
{
    for (; changes && *changes; changes++)
        if (is_for(*changes, entry))
            return true;
    return false;
}

/* The name is not quoted if it is bad, since `--credential $KEY@host` is an easy slip. */
static hutch_status read_change(const char *text, struct change *out, hutch_error **err)
{
    if (!(out->name = out->hosts = strndup(text, strcspn(text, "="))))
        return error_no_memory(err);
    strsep(&out->hosts, "@");

    char entry[MAX_NAME + 2];
    if (snprintf(entry, sizeof(entry), "%s=", out->name) >= (int)sizeof(entry) ||
        env_validate(ARGS(entry), NULL) != HUTCH_OK ||
        (*prefix_of(out->name) && strpbrk(out->name, "0123456789") && !getenv(out->name) &&
         !strchr(text, '=')))
        return error_explain(err, HUTCH_ERR_INVALID, FORM ", with no $",
                             "a credential must start with the name of a variable");
    return HUTCH_OK;
}

/* Blanks around it are dropped, such as the line end of the file that it came from. */
static hutch_status read_value(const char *name, const char *given, struct buffer *out,
                               hutch_error **err)
{
    const char *value = given ?: getenv(name) ?: "";
    value += strspn(value, BLANKS);
    size_t size = strlen(value);
    while (size > 0 && strchr(BLANKS, value[size - 1]))
        size--;
    if (size == 0)
        return error_explain(err, HUTCH_ERR_INVALID, "export it first",
                             "variable '%s' has no value for the credential", name);

    bool fits = size >= MIN_CREDENTIAL && size <= MAX_VALUE;
    for (size_t i = 0; fits && i < size; i++)
        fits = !iscntrl((uint8_t)value[i]);
    if (!fits)
        return error_explain(err, HUTCH_ERR_INVALID, "give one line of 4 bytes to 16 KiB",
                             "the value of credential '%s' cannot be sent in a header", name);
    buffer_append(out, value, size);
    return buffer_check(out, err);
}

static hutch_status add_destinations(char *hosts, struct strv *out, hutch_error **err)
{
    for (const char *text; (text = strsep(&hosts, ","));) {
        struct destination destination;
        AUTO(buffer_done) struct buffer canonical = {0};
        if (out->count == MAX_DESTINATIONS)
            return error_explain(err, HUTCH_ERR_INVALID, "give at most 32", "too many hosts");
        TRY(destination_parse(text, &destination, err));
        TRY(destination_check_width(&destination, err));
        destination_print(&destination, &canonical);
        TRY(buffer_check(&canonical, err));
        strv_add(out, canonical.data);
    }
    return strv_check(out, err);
}

static struct message find(struct message record, const char *name)
{
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL)
        if (is_for(name, message_string(credential, CREDENTIAL_NAME) ?: ""))
            return credential;
    return (struct message){0};
}

/* Puts the credential of changes[0]. Later changes for that name add hosts to it. */
static hutch_status put_variable(struct buffer *out, struct message record,
                                 const char *const *changes, hutch_error **err)
{
    struct message old = find(record, *changes);
    AUTO(change_done) struct change first = {0};
    AUTO(strv_done) struct strv destinations = {0};
    AUTO(buffer_done) struct buffer value = {0}, fields = {0};
    const char *given = NULL;
    TRY(read_change(*changes, &first, err));
    for (; *changes; changes++) {
        AUTO(change_done) struct change change = {0};
        if (!is_for(*changes, first.name))
            continue;
        TRY(read_change(*changes, &change, err));
        hutch_status status = add_destinations(change.hosts, &destinations, err);
        if (status != HUTCH_OK)
            return error_wrap(err, status, "credential '%s'", first.name);
        given = strchr(*changes, '=') ? strchr(*changes, '=') + 1 : given;
    }
    if (!destinations.count)
        message_list(old, CREDENTIAL_DESTINATION, &destinations);
    TRY(strv_check(&destinations, err));
    if (!destinations.count)
        return error_explain(err, HUTCH_ERR_INVALID, FORM, "credential '%s' names no host",
                             first.name);
    TRY(read_value(first.name, given, &value, err));

    message_put_string(&fields, CREDENTIAL_NAME, first.name);
    if (old.size)
        message_put_fields(&fields, old, TAG_BIT(CREDENTIAL_PLACEHOLDER));
    else
        put_placeholder(&fields, value.data);
    message_put_string(&fields, CREDENTIAL_VALUE, value.data);
    message_put_list(&fields, CREDENTIAL_DESTINATION, strv_list(&destinations));
    message_put_nested(out, RECORD_CREDENTIAL, &fields);
    return HUTCH_OK;
}

static const char *const *first_for(const char *const *changes, const char *name)
{
    while (changes && *changes && !is_for(*changes, name))
        changes++;
    return changes && *changes ? changes : NULL;
}

static hutch_status put_changed(struct buffer *out, struct message record,
                                const char *const *changes, hutch_error **err)
{
    if (!is_header_rule(*changes))
        return put_variable(out, record, changes, err);
    if (first_for(changes + 1, *changes))
        return error_explain(err, HUTCH_ERR_INVALID, "join their lines",
                             "a host has two header rules");
    return header_rule_put(out, *changes, err);
}

hutch_status credentials_put(struct buffer *out, struct message record, const char *const *changes,
                             const char *const *revoked, hutch_error **err)
{
    for (const char *const *name = revoked; name && *name; name++)
        if (!find(record, *name).size || first_for(changes, *name))
            return error_explain(err, HUTCH_ERR_INVALID, "'hutch inspect' lists the box's own",
                                 "credential '%.*s' cannot be revoked: it is %s",
                                 (int)strcspn(*name, "@="), *name,
                                 first_for(changes, *name) ? "also being set" : "not the box's");

    size_t count = 0;
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL) {
        const char *name = message_string(credential, CREDENTIAL_NAME) ?: "";
        struct buffer kept = {0};
        if (is_header_rule(name) && first_for(revoked, name)) /* it has no placeholder to keep */
            continue;
        count++;
        if (first_for(changes, name)) {
            TRY(put_changed(out, record, first_for(changes, name), err));
            continue;
        }
        uint64_t lasting = TAG_BIT(CREDENTIAL_NAME) | TAG_BIT(CREDENTIAL_PLACEHOLDER);
        message_put_fields(&kept, credential, first_for(revoked, name) ? lasting : ~0ULL);
        message_put_nested(out, RECORD_CREDENTIAL, &kept);
    }
    for (const char *const *change = changes; change && *change; change++) {
        if (find(record, *change).size || first_for(changes, *change) != change)
            continue;
        if (count++ == MAX_CREDENTIALS)
            return error_explain(err, HUTCH_ERR_INVALID, "give at most 64",
                                 "there are too many credentials");
        TRY(put_changed(out, record, change, err));
    }
    return buffer_check(out, err);
}

hutch_status credentials_check_variables(struct message record, const char *const *entries,
                                         hutch_error **err)
{
    for (; entries && *entries; entries++)
        if (strchr(*entries, '=') && message_has(find(record, *entries), CREDENTIAL_VALUE))
            return error_explain(err, HUTCH_ERR_INVALID,
                                 "leave the variable out: the box gets a placeholder in it",
                                 "'%.*s' is both a credential and a variable",
                                 (int)strcspn(*entries, "="), *entries);
    return HUTCH_OK;
}

bool credential_is_live(struct message credential)
{
    return message_has(credential, CREDENTIAL_VALUE) ||
           is_header_rule(message_string(credential, CREDENTIAL_NAME) ?: "");
}

bool credentials_have_value(struct message record)
{
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL)
        if (credential_is_live(credential))
            return true;
    return false;
}

void credentials_put_hosts(struct buffer *out, struct message record)
{
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL) {
        MESSAGE_FOREACH (text, credential, CREDENTIAL_DESTINATION) {
            struct destination destination;
            if (destination_parse(text.data, &destination, NULL) == HUTCH_OK)
                destination_put_host(out, &destination);
        }
    }
}
