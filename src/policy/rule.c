/* Parses and prints allow-list entries. */
#include <arpa/inet.h>
#include <ctype.h>
#include <string.h>

#include "policy/policy.h"

#define DIGITS "0123456789"
#define PRIVATE "private:"
#define DENY "deny:"
#define FORMS "write it like pypi.org, *.github.com, 203.0.113.7 or 10.1.0.0/16, with :PORT or not"

static bool read_number(const char *text, unsigned least, unsigned most, unsigned *out)
{
    size_t size = strspn(text, DIGITS);
    *out = (unsigned)strtoul(text, NULL, 10);
    return size > 0 && size <= 5 && !text[size] && *out >= least && *out <= most;
}

/* These return a hint for fixing an invalid entry, or NULL if it is valid. */

static const char *read_range(char *text, struct rule *rule)
{
    struct in_addr address;
    const char *quad = strsep(&text, "/");
    rule->prefix = 32;
    if (inet_pton(AF_INET, quad, &address) != 1)
        return "write an address as four numbers up to 255, with no leading zeros";
    if (text && !read_number(text, 0, 32, &rule->prefix))
        return "give a prefix length from 0 to 32 after the slash";
    rule->address = ntohl(address.s_addr);
    if (rule->prefix < 32 && rule->address << rule->prefix)
        return "it could mean one host or its whole network: drop the /N, or zero the host's bits";
    return NULL;
}

static const char *read_name(const char *text, struct rule *rule)
{
    rule->is_wildcard = strncmp(text, "*.", 2) == 0;
    text += rule->is_wildcard ? 2 : 0;
    if (!host_name_tidy(text, strlen(text), rule->name)) {
        for (const char *c = text; *c; c++)
            if (!isascii(*c))
                return "write an international name in its xn-- form";
        return FORMS;
    }
    const char *dot = strrchr(rule->name, '.'), *last = dot ? dot + 1 : rule->name;
    if (!last[strspn(last, DIGITS)])
        return FORMS;
    if (rule->is_wildcard)
        return NULL;
    if (!strcmp(rule->name, "all") || !strcmp(rule->name, "none"))
        return "that is a policy: give it to --network";
    if (!strcmp(rule->name, "localhost") || !strcmp(rule->name, POLICY_HOST_ALIAS))
        *rule = (struct rule){.port = rule->port, .address = IPV4(127, 0, 0, 1), .prefix = 32};
    return NULL;
}

static const char *read_entry(char *text, struct rule *rule)
{
    if (strstr(text, "://"))
        return "give the host alone, with no scheme or path";
    if (strpbrk(text, ", \t\r\n"))
        return "give each host as an entry of its own";
    if (!strcmp(text, "*"))
        return "to allow everything, use --network all";
    if (*text == '[' || strchr(text, ':') != strrchr(text, ':'))
        return "a box has no IPv6: give a name or an IPv4 address";

    char *host = strsep(&text, ":");
    unsigned port = 0;
    if (text && !read_number(text, 1, UINT16_MAX, &port))
        return "give one port, from 1 to 65535, after the colon";
    rule->port = (uint16_t)port;
    bool is_numeric = *host && strchr("/", host[strspn(host, DIGITS ".")]);
    return is_numeric ? read_range(host, rule) : read_name(host, rule);
}

/* `private:80` is a port of the host named "private". */
static bool has_prefix(const char *text, const char *prefix)
{
    size_t size = strlen(prefix);
    return strncasecmp(text, prefix, size) == 0 && text[size + strspn(text + size, DIGITS)];
}

static const char *read_private_entry(char *text, struct rule *rule)
{
    const char *remedy = read_entry(text + strlen(PRIVATE), rule);
    rule->is_private = true;
    if (!remedy && rule->is_wildcard)
        return "give one exact name after " PRIVATE ", with no wildcard";
    if (!remedy && !*rule->name)
        return "leave out " PRIVATE ", since an address or localhost opens itself";
    return remedy;
}

/* To an older hutch this is a host with a bad port, so none can ignore it. */
static const char *read_denial(char *text, struct rule *rule)
{
    const char *remedy = read_entry(text + strlen(DENY), rule);
    rule->is_denial = true;
    if (!remedy && (*rule->name || rule->port))
        return "give an address or a range after " DENY ", with no port";
    return remedy;
}

hutch_status rule_parse(const char *entry, struct rule *out, hutch_error **err)
{
    const char *start = entry + strspn(entry, " \t\r\n");
    size_t size = strlen(start);
    while (size > 0 && strchr(" \t\r\n", start[size - 1]))
        size--;
    AUTO_FREE char *text = strndup(start, size);
    if (!text)
        return error_no_memory(err);

    *out = (struct rule){0};
    const char *remedy = has_prefix(text, PRIVATE) ? read_private_entry(text, out)
                         : has_prefix(text, DENY)  ? read_denial(text, out)
                                                   : read_entry(text, out);
    return remedy
               ? error_explain(err, HUTCH_ERR_INVALID, remedy, "'%.*s' is not an allow-list entry",
                               size < 300 ? (int)size : 300, start)
               : HUTCH_OK;
}

void rule_print(const struct rule *rule, struct buffer *out)
{
    if (*rule->name)
        buffer_printf(out, "%s%s%s", rule->is_private ? PRIVATE : "", rule->is_wildcard ? "*." : "",
                      rule->name);
    else
        buffer_printf(out, "%s" IPV4_FORMAT, rule->is_denial ? DENY : "",
                      IPV4_BYTES(rule->address));
    if (!*rule->name && rule->prefix < 32)
        buffer_printf(out, "/%u", rule->prefix);
    if (rule->port)
        buffer_printf(out, ":%u", rule->port);
}
