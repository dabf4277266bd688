/* No query yields a NUL or more than it holds, and any text survives as an escaped value. */
#include <string.h>

#include "support/fuzz.h"
#include "wire/query.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = strndup((const char *)data, size);
    json_auto_t *query = NULL, *again = NULL;
    if (query_parse(text, &query, NULL) == HUTCH_OK) {
        const char *name;
        json_t *value;
        size_t total = 0;
        json_object_foreach (query, name, value) {
            require(strlen(json_string_value(value)) == json_string_length(value));
            total += strlen(name) + json_string_length(value);
        }
        require(total <= size);
    }

    AUTO(buffer_done) struct buffer escaped = {0};
    buffer_printf(&escaped, "a=1&b=");
    for (const char *at = text; *at; at++)
        buffer_printf(&escaped, *at == ' ' ? "+" : strchr("%&+", *at) ? "%%%02x" : "%c", *at);
    require(query_parse(escaped.data, &again, NULL) == HUTCH_OK);
    require(json_object_size(again) == 2 && strcmp(json_member_text(again, "b"), text) == 0);
    return 0;
}
