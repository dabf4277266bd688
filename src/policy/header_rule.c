#include "policy/header_rule.h"

#include <ctype.h>
#include <strings.h>

enum {
    MAX_HEADERS = 64, /* of one rule */
    MAX_NAME = 128,
    MAX_RECORD = 2 << 20, /* half of what a keeper can be sent */
};

static bool read_host(const char *name, struct destination *out)
{
    return is_header_rule(name) &&
           destination_parse(name + strlen(HUTCH_HEADER_RULE), out, NULL) == HUTCH_OK;
}

/* A host has one spelling, so that its rule has one name. */
static hutch_status check_host(const char *name, hutch_error **err)
{
    AUTO(buffer_done) struct buffer canonical = {0};
    struct destination to;
    if (read_host(name, &to) && !*to.methods && !*to.path && !to.host.is_private)
        destination_print(&to, &canonical);
    TRY(buffer_check(&canonical, err));
    if (!canonical.size || strcmp(canonical.data, name + strlen(HUTCH_HEADER_RULE)) != 0)
        return error_explain(err, HUTCH_ERR_INVALID,
                             "write it like api.example.com or *.example.com:8443, in lower case",
                             "a header rule must start with the name of a host");
    return HUTCH_OK;
}

/* These say where a request goes and where it ends, or keep its answer fit to be masked. */
static bool is_reserved(const char *name)
{
    for (const char *const *reserved =
             ARGS("Host", "Content-Length", "Transfer-Encoding", "Trailer", "Connection", "Upgrade",
                  "HTTP2-Settings", "TE", "Accept-Encoding", "Sec-WebSocket-Extensions");
         *reserved; reserved++)
        if (strcasecmp(name, *reserved) == 0)
            return true;
    return false;
}

static bool is_header_name(const char *name)
{
    for (const char *c = name; *c; c++)
        if (!isascii(*c) || !(isalnum(*c) || strchr("!#$%&'*+-.^_`|~", *c)))
            return false;
    return *name && strlen(name) <= MAX_NAME;
}

static bool has_control(const char *text)
{
    for (; *text; text++)
        if (((uint8_t)*text < ' ' && *text != '\t') || *text == '\x7f')
            return true;
    return false;
}

struct reader {
    struct buffer fields;
    const char *expected; /* of the next header */
    size_t count;
};

static void reader_done(struct reader *reader)
{
    buffer_done(&reader->fields);
}

static hutch_status put_header(struct reader *reader, const char *name, const char *value,
                               hutch_error **err)
{
    struct buffer header = {0};
    if (!is_header_name(name))
        return error_set(err, HUTCH_ERR_INVALID, "a header's name is malformed");
    if (is_reserved(name))
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "the header %s cannot be changed", name);
    if (header_rule_has(message_of(&reader->fields), name))
        return error_set(err, HUTCH_ERR_INVALID, "the header %s is named twice", name);
    if (reader->count++ == MAX_HEADERS)
        return error_set(err, HUTCH_ERR_INVALID, "there are over %d headers", MAX_HEADERS);
    message_put_string(&header, CREDENTIAL_NAME, name);
    message_put_string(&header, CREDENTIAL_VALUE, value);
    message_put_string(&header, CREDENTIAL_PLACEHOLDER, TAKE_PTR(reader->expected));
    message_put_nested(&reader->fields, CREDENTIAL_HEADER, &header);
    return HUTCH_OK;
}

static hutch_status read_line(struct reader *reader, char *line, hutch_error **err)
{
    if (has_control(line))
        return error_set(err, HUTCH_ERR_INVALID, "a header cannot have a control character");
    const char *verb = strsep(&line, " ");
    if (line && strcmp(verb, "set") == 0 && strchr(line, ':')) {
        const char *name = strsep(&line, ":");
        return put_header(reader, name, line + strspn(line, " \t"), err);
    }
    if (line && strcmp(verb, "remove") == 0)
        return put_header(reader, line, NULL, err);
    if (line && strcmp(verb, "expect") == 0)
        reader->expected = line;
    else if (line && strcmp(verb, "redact") == 0 && !strchr(line, '\t'))
        message_put_string(&reader->fields, CREDENTIAL_REDACTED,
                           strlen(line) >= MIN_CREDENTIAL ? line : NULL);
    else
        return error_explain(err, HUTCH_ERR_INVALID, "write each like 'set X-Team: blue'",
                             "a line is malformed");
    return HUTCH_OK;
}

hutch_status header_rule_put(struct buffer *out, const char *entry, hutch_error **err)
{
    AUTO(reader_done) struct reader reader = {0};
    AUTO_FREE char *name = strdup(entry);
    if (!name)
        return error_no_memory(err);
    char *lines = name;
    strsep(&lines, "=");
    TRY(check_host(name, err));
    if (!lines)
        return error_set(err, HUTCH_ERR_INVALID, "'%s' needs an = and its lines", name);

    message_put_string(&reader.fields, CREDENTIAL_NAME, name);
    for (char *line; (line = strsep(&lines, "\n"));) {
        hutch_status status = *line ? read_line(&reader, line, err) : HUTCH_OK;
        if (status != HUTCH_OK)
            return error_wrap(err, status, "the header rule for %s",
                              name + strlen(HUTCH_HEADER_RULE));
    }
    if (reader.expected)
        return error_set(err, HUTCH_ERR_INVALID, "in '%s', no header follows an expect", name);
    if (out->size + reader.fields.size > MAX_RECORD)
        return error_set(err, HUTCH_ERR_INVALID, "header rules may have 2 MiB in all");
    message_put_nested(out, RECORD_CREDENTIAL, &reader.fields);
    return HUTCH_OK;
}

static struct message find_header(struct message rule, const char *name)
{
    MESSAGE_FOREACH (header, rule, CREDENTIAL_HEADER)
        if (strcasecmp(message_string(header, CREDENTIAL_NAME) ?: "", name) == 0)
            return header;
    return (struct message){0};
}

bool header_rule_has(struct message rule, const char *name)
{
    return find_header(rule, name).size;
}

bool header_rule_sets(struct message rule, const char *name)
{
    return message_has(find_header(rule, name), CREDENTIAL_VALUE);
}

static const char *name_of(struct message credential)
{
    return message_string(credential, CREDENTIAL_NAME) ?: "";
}

/* An exact name is longer than the domain of any wildcard that matches it. */
struct message header_rule_find(struct message record, const char *host, uint16_t port)
{
    struct message best = {0};
    size_t longest = 0;
    struct destination to;
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL) {
        if (read_host(name_of(credential), &to) && destination_has_host(&to, host, port) &&
            strlen(to.host.name) > longest) {
            best = credential;
            longest = strlen(to.host.name);
        }
    }
    return best;
}

bool header_rules_exist(struct message record)
{
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL)
        if (is_header_rule(name_of(credential)))
            return true;
    return false;
}

void header_rules_put_hosts(struct buffer *out, struct message record)
{
    struct destination to;
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL)
        if (read_host(name_of(credential), &to))
            destination_put_host(out, &to);
}
