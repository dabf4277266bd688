/* `rules` maps each host to an array of {transform: {headers}}. A header whose secret is missing,
 * or could not be sent, is removed from requests. So whatever was accepted can always be filled in.
 */
#include <ctype.h>

#include "base/text.h"
#include "server/e2b/network/network.h"

#define BLANKS " \t\r\n"

enum {
    MAX_HOSTS = 64,
    MAX_PLACEHOLDERS = 48, /* in all; with the largest secrets, that is what a box's rules hold */
};

static struct slice trim(const char *text)
{
    struct slice rest = slice_of(text + strspn(text, BLANKS));
    while (rest.size > 0 && strchr(BLANKS, rest.data[rest.size - 1]))
        rest.size--;
    return rest;
}

static bool has_control(struct slice text, bool takes_tabs)
{
    for (size_t i = 0; i < text.size; i++)
        if (iscntrl((uint8_t)text.data[i]) && !(takes_tabs && text.data[i] == '\t'))
            return true;
    return false;
}

/* `text` starts with SECRET_START. Returns 0 if it is malformed. */
static size_t placeholder_size(const char *text)
{
    const char *name = text + strlen(SECRET_START);
    name = text_after(name, RANDOM_SECRET) ?: name;
    size_t size = e2b_secret_name_size(name);
    return size && name[size] == '}' ? (size_t)(name - text) + size + 1 : 0;
}

static bool has_random_placeholder(const char *value)
{
    return strstr(value, SECRET_START RANDOM_SECRET);
}

/* The library checks the rest of the name. */
static hutch_status check_header(const char *name, const char *value, size_t *placeholders,
                                 hutch_error **err)
{
    if (strpbrk(name, ":\n") || has_control(slice_of(value), true))
        return error_set(err, HUTCH_ERR_INVALID, "the header '%.64s' has an invalid character",
                         name);
    if (strstr(value, "${e2b.identity"))
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "hutch has no workload identity tokens");
    for (const char *at = value; (at = strstr(at, SECRET_START)); at++) {
        if (!placeholder_size(at))
            return error_set(err, HUTCH_ERR_INVALID,
                             "the header '%.64s' has a malformed placeholder", name);
        if (++*placeholders > MAX_PLACEHOLDERS)
            return error_set(err, HUTCH_ERR_INVALID, "'rules' may have at most %d placeholders",
                             MAX_PLACEHOLDERS);
    }
    return HUTCH_OK;
}

/* Checks one rule, and removes from it what is not shown. */
static hutch_status read_rule(json_t *rule, size_t *placeholders, hutch_error **err)
{
    json_t *transform = NULL, *headers = NULL, *value;
    const char *name;
    void *next;
    if (!json_is_object(rule))
        return error_set(err, HUTCH_ERR_INVALID, "each of a host's rules must be an object");
    TRY(e2b_check_members(rule, ARGS("transform"), err));
    TRY(e2b_get_object(rule, "transform", &transform, err));
    TRY(e2b_check_members(transform, ARGS("headers"), err));
    TRY(e2b_get_map(transform, "headers", &headers, err));
    /* Python's client cannot read a null in either place. */
    if (!transform || !headers)
        json_object_clear(transform ?: rule);
    json_object_foreach_safe(headers, next, name, value)
    {
        TRY(check_header(name, json_string_value(value), placeholders, err));
        if (has_random_placeholder(json_string_value(value)))
            json_object_del(headers, name);
    }
    return HUTCH_OK;
}

hutch_status e2b_rules_read(json_t *given, json_t **full, json_t **shown, hutch_error **err)
{
    const char *key;
    json_t *rules;
    size_t placeholders = 0;
    *full = json_object();
    *shown = json_object();
    if (json_object_size(given) > MAX_HOSTS)
        return error_set(err, HUTCH_ERR_INVALID, "'rules' may have at most %d hosts", MAX_HOSTS);
    json_object_foreach (given, key, rules) {
        AUTO(buffer_done) struct buffer host = {0};
        if (!e2b_put_domain(key, &host) || !json_is_array(rules))
            return error_set(err, HUTCH_ERR_INVALID,
                             "'%.300s' in 'rules' must be a domain, with an array of rules", key);
        TRY(buffer_check(&host, err));
        if (json_object_get(*full, host.data))
            return error_set(err, HUTCH_ERR_INVALID, "'rules' names %s twice", host.data);
        json_t *copy = json_deep_copy(rules);
        if (json_object_set_new(*shown, host.data, copy) < 0 ||
            json_object_set(*full, host.data, rules) < 0)
            return error_no_memory(err);
        for (size_t i = 0; i < json_array_size(copy); i++)
            TRY(read_rule(json_array_get(copy, i), &placeholders, err));
    }
    return HUTCH_OK;
}

static char *lower(char *text)
{
    for (char *c = text; c && *c; c++)
        *c = (char)tolower((uint8_t)*c);
    return text;
}

/* Appends `value` with its secrets, and to `lines` a line that redacts each. */
static bool fill(const char *value, const json_t *secrets, struct buffer *out, struct buffer *lines)
{
    for (const char *at; (at = strstr(value, SECRET_START)); value = at + placeholder_size(at)) {
        AUTO_FREE char *placeholder = lower(strndup(at, placeholder_size(at)));
        struct slice secret = trim(placeholder ? json_member_text(secrets, placeholder) : "");
        out->failed |= !placeholder;
        if (!secret.size || has_control(secret, false))
            return false;
        buffer_append(out, value, (size_t)(at - value));
        buffer_append(out, secret.data, secret.size);
        buffer_printf(lines, "redact %.*s\n", (int)secret.size, secret.data);
    }
    buffer_append(out, value, strlen(value));
    return true;
}

/* A random placeholder works only for a request that sends the very value that has it. */
static void put_header(const char *name, const char *value, const json_t *secrets,
                       struct buffer *lines)
{
    AUTO(buffer_done) struct buffer filled = {0};
    struct slice given = trim(value);
    bool is_filled = fill(value, secrets, &filled, lines);
    if (is_filled && has_random_placeholder(value))
        buffer_printf(lines, "expect %.*s\n", (int)given.size, given.data);
    if (is_filled)
        buffer_printf(lines, "set %s: %s\n", name, buffer_text(&filled));
    else
        buffer_printf(lines, "remove %s\n", name);
    lines->failed |= filled.failed;
}

/* Of two headers with one name, that of the later rule wins. */
static void put_lines(const json_t *rules, const json_t *secrets, struct buffer *lines)
{
    json_auto_t *seen = json_object();
    const char *name;
    json_t *value;
    for (size_t i = json_array_size(rules); i-- > 0;) {
        json_t *headers = JSON_AT(json_array_get(rules, i), "transform", "headers");
        json_object_foreach (headers, name, value) {
            AUTO_FREE char *key = lower(strdup(name));
            if (json_object_get(seen, key))
                continue;
            lines->failed |= json_object_set(seen, key, value) < 0;
            put_header(name, json_string_value(value) ?: "", secrets, lines);
        }
    }
}

/* A host with no headers is not worth decrypting, unless that exempts it from a wildcard's. */
hutch_status e2b_rules_put(json_t *full, const json_t *secrets, struct strv *credentials,
                           hutch_error **err)
{
    const char *host;
    json_t *rules;
    bool has_wildcard = false;
    json_object_foreach (full, host, rules)
        has_wildcard |= *host == '*';
    json_object_foreach (full, host, rules) {
        AUTO(buffer_done) struct buffer lines = {0};
        put_lines(rules, secrets, &lines);
        TRY(buffer_check(&lines, err));
        if (lines.size || has_wildcard)
            strv_addf(credentials, HUTCH_HEADER_RULE "%s=%s", host, buffer_text(&lines));
    }
    return strv_check(credentials, err);
}

bool e2b_rules_mention(const json_t *full, const char *placeholder)
{
    AUTO_FREE char *text = json_dumps(full, JSON_COMPACT);
    return full && (!text || strcasestr(text, placeholder));
}
