/* Each line is a change of credentials, with a vertical tab for any line end within it. Giving the
 * same ones again changes nothing, and a revoked one leaves no value. */
#include <ctype.h>
#include <string.h>

#include "policy/header_rule.h"
#include "support/fuzz.h"

static void check_header_rule(struct message rule)
{
    require(!message_has(rule, CREDENTIAL_VALUE) && !message_has(rule, CREDENTIAL_DESTINATION));
    require(!header_rule_has(rule, "Host") && !header_rule_has(rule, "Content-Length"));
    MESSAGE_FOREACH (header, rule, CREDENTIAL_HEADER) {
        require(!strpbrk(message_string(header, CREDENTIAL_NAME), ": \t\r\n"));
        require(!strpbrk(message_string(header, CREDENTIAL_VALUE) ?: "", "\r\n"));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = strndup((const char *)data, size);
    AUTO(strv_done) struct strv changes = {0}, names = {0};
    for (char *rest = text, *line; (line = strsep(&rest, "\n"));) {
        for (char *end = line; (end = strchr(end, '\v'));)
            *end = '\n';
        strv_add(&changes, line);
    }

    AUTO(buffer_done) struct buffer first = {0}, again = {0}, revoked = {0};
    if (credentials_put(&first, (struct message){0}, strv_list(&changes), NULL, NULL) != HUTCH_OK)
        return 0;
    struct message record = message_of(&first);
    require(credentials_put(&again, record, strv_list(&changes), NULL, NULL) == HUTCH_OK);
    require(message_equal(record, message_of(&again)));

    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL) {
        strv_add(&names, message_string(credential, CREDENTIAL_NAME));
        if (is_header_rule(message_string(credential, CREDENTIAL_NAME))) {
            check_header_rule(credential);
            continue;
        }
        const char *value = message_string(credential, CREDENTIAL_VALUE);
        const char *placeholder = message_string(credential, CREDENTIAL_PLACEHOLDER);
        require(strlen(placeholder) >= strlen(value) && strcmp(placeholder, value) != 0);
        require(!strpbrk(value, "\r\n") && message_has(credential, CREDENTIAL_DESTINATION));
        for (; *placeholder; placeholder++)
            require(isalnum(*placeholder) || strchr("-_", *placeholder));
    }
    require(credentials_put(&revoked, record, NULL, strv_list(&names), NULL) == HUTCH_OK);
    require(!credentials_have_value(message_of(&revoked)));
    return 0;
}
