#include "policy/destination.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>

#include "base/io.h"
#include "base/text.h"
#include "wire/encoding.h"

#define PUBLIC_SUFFIXES "/usr/share/publicsuffix/public_suffix_list.dat"
#define FORMS "write it like api.github.com, *.example.com:8443 or 'GET api.github.com/repos/me'"

enum {
    MAX_TEXT = 1024,
    MAX_SUFFIX_LIST = 8 << 20,
};

/* These return a hint for fixing an invalid destination, or NULL if it is valid. */

static const char *read_methods(const char *text, struct destination *out)
{
    size_t size = strlen(text);
    if (size >= sizeof(out->methods) || *text == '|' || text[size - 1] == '|' || strstr(text, "||"))
        return FORMS;
    for (size_t i = 0; i < size; i++) {
        if (!isalpha((uint8_t)text[i]) && text[i] != '|')
            return FORMS;
        out->methods[i] = (char)toupper((uint8_t)text[i]);
    }
    return NULL;
}

static const char *read_path(const char *text, struct destination *out)
{
    size_t size = strlen(text);
    while (size > 0 && text[size - 1] == '/')
        size--;
    if (size >= sizeof(out->path))
        return "give a path of at most 255 bytes";
    for (size_t i = 0; i < size; i++)
        if (!isgraph((uint8_t)text[i]) || strchr("?#[]\\", text[i]))
            return "give a path as it is sent, with no query; * stands for any part of one name";
    memcpy(out->path, text, size);
    return NULL;
}

static const char *read_destination(char *text, struct destination *out)
{
    char *rest, *first = strtok_r(text, " \t\r\n", &rest), *host = strtok_r(NULL, " \t\r\n", &rest);
    if (!first || strtok_r(NULL, " \t\r\n", &rest))
        return FORMS;
    const char *remedy = host ? read_methods(first, out) : NULL;
    host = host ?: first;
    host += strncasecmp(host, "https://", 8) == 0 ? 8 : 0;
    if (strstr(host, "://"))
        return "a credential is sent only over HTTPS";

    char *path = strchrnul(host, '/');
    remedy = remedy ?: read_path(path, out);
    *path = '\0';
    if (strcmp(host, "*") == 0)
        return "that wildcard is too wide: name the hosts that should get the value";
    if (remedy || rule_parse(host, &out->host, NULL) != HUTCH_OK)
        return remedy ?: FORMS;
    out->host.port = out->host.port ?: 443;
    return *out->host.name ? NULL : "give the name on the server's certificate, not an address";
}

hutch_status destination_parse(const char *text, struct destination *out, hutch_error **err)
{
    char copy[MAX_TEXT];
    *out = (struct destination){0};
    const char *remedy =
        snprintf(copy, sizeof(copy), "%s", text) < MAX_TEXT ? read_destination(copy, out) : FORMS;
    return remedy ? error_explain(err, HUTCH_ERR_INVALID, remedy,
                                  "'%.300s' is not a host for a credential", text)
                  : HUTCH_OK;
}

void destination_print(const struct destination *destination, struct buffer *out)
{
    struct rule host = destination->host;
    host.port = host.port == 443 ? 0 : host.port;
    buffer_printf(out, "%s%s", destination->methods, *destination->methods ? " " : "");
    rule_print(&host, out);
    buffer_printf(out, "%s", destination->path);
}

void destination_put_host(struct buffer *out, const struct destination *destination)
{
    AUTO(buffer_done) struct buffer entry = {0};
    rule_print(&destination->host, &entry);
    message_put_string(out, RECORD_ALLOW, entry.data);
    out->failed |= entry.failed;
}

/* Whether a line of the list puts other people's names beneath `name`. */
static bool is_shared_by(const char *suffix, const char *name)
{
    size_t size = strlen(suffix), tail = strlen(name);
    const char *parent = strchr(name, '.'), *beneath = text_after(suffix, "*");
    if (*suffix == '/' || *suffix == '!')
        return false;
    return strcmp(suffix, name) == 0 || (beneath && strcmp(beneath, parent) == 0) ||
           (size > tail && suffix[size - tail - 1] == '.' && !strcmp(suffix + size - tail, name));
}

hutch_status destination_check_width(const struct destination *destination, hutch_error **err)
{
    const char *name = destination->host.name;
    if (!destination->host.is_wildcard)
        return HUTCH_OK;

    bool is_shared = !strchr(name, '.');
    AUTO(buffer_done) struct buffer list = {0};
    if (!is_shared &&
        io_read_file(AT_FDCWD, PUBLIC_SUFFIXES, MAX_SUFFIX_LIST, &list, NULL) != HUTCH_OK)
        return error_explain(err, HUTCH_ERR_UNSUPPORTED,
                             "name each host, or install the package publicsuffix",
                             "cannot tell whose names *.%s covers", name);
    for (char *rest = list.data, *line; !is_shared && (line = strsep(&rest, "\r\n"));)
        is_shared = is_shared_by(line, name);
    return is_shared ? error_explain(err, HUTCH_ERR_INVALID, "name each host",
                                     "*.%s is too wide for a credential: anyone can get a name "
                                     "beneath it",
                                     name)
                     : HUTCH_OK;
}

bool destination_has_host(const struct destination *destination, const char *host, uint16_t port)
{
    struct rule rule = destination->host;
    return policy_allows_name(&(struct policy){HUTCH_NETWORK_LIST, &rule, 1}, host, port);
}

static bool has_method(const char *methods, const char *method)
{
    for (size_t size; *methods; methods += size + (methods[size] == '|'))
        if (slice_is((struct slice){methods, size = strcspn(methods, "|")}, method))
            return true;
    return false;
}

/* Servers differ in what they decode, and in whether \, # or ; ends a name. */
static bool may_climb(const char *path)
{
    AUTO(buffer_done) struct buffer decoded = {0};
    bool is_sound = decode_percents(slice_of(path), &decoded) && !decoded.failed;
    const char *text = buffer_text(&decoded);
    if (!is_sound || strlen(text) != decoded.size || strpbrk(text, "\\%#"))
        return true;
    for (const char *name = text; (name = strstr(name, "/.."));)
        if (!isalnum((uint8_t)(name += 3)[0]))
            return true;
    return false;
}

bool destination_has_request(const struct destination *destination, const char *method,
                             const char *target)
{
    if (*destination->methods && !has_method(destination->methods, method))
        return false;
    if (!*destination->path)
        return true;
    AUTO_FREE char *path = strndup(target, strcspn(target, "?"));
    return path && !may_climb(path) &&
           fnmatch(destination->path, path, FNM_PATHNAME | FNM_LEADING_DIR) == 0;
}
