#include "wire/query.h"

#include <string.h>

#include "wire/url.h"

hutch_status query_parse(const char *text, json_t **out, hutch_error **err)
{
    json_auto_t *query = json_object();
    AUTO_FREE char *copy = strdup(text);
    if (!query || !copy)
        return error_no_memory(err);
    for (char *plus = copy; (plus = strchr(plus, '+'));)
        *plus = ' ';

    for (char *rest = copy, *pair; (pair = strsep(&rest, "&"));) {
        AUTO(buffer_done) struct buffer name = {0}, value = {0};
        if (!*pair)
            continue;
        const char *escaped = strsep(&pair, "=");
        if (!url_unescape(slice_of(escaped), &name) || !url_unescape(slice_of(pair), &value))
            return error_set(err, HUTCH_ERR_INVALID, "the query has a malformed %% escape");
        if (name.failed || value.failed ||
            json_object_set_new_nocheck(query, buffer_text(&name),
                                        json_string_nocheck(buffer_text(&value))) < 0)
            return error_no_memory(err);
    }
    *out = TAKE_PTR(query);
    return HUTCH_OK;
}
