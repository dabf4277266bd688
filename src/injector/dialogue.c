#include "injector/dialogue.h"

#include <stdio.h>

#include "policy/header_rule.h"

enum {
    MAX_REPORTED = 100 /* bytes of a method and a path */
};

bool dialogue_may_use(const struct dialogue *dialogue, struct message credential)
{
    struct destination destination;
    MESSAGE_FOREACH (text, credential, CREDENTIAL_DESTINATION)
        if (destination_parse(text.data, &destination, NULL) == HUTCH_OK &&
            destination_has_host(&destination, dialogue->host, dialogue->port))
            return true;
    return false;
}

bool dialogue_is_revoked(const struct dialogue *dialogue)
{
    MESSAGE_FOREACH (credential, message_of(dialogue->credentials), RECORD_CREDENTIAL)
        if (strv_search(&dialogue->used, message_string(credential, CREDENTIAL_NAME)) &&
            !dialogue_may_use(dialogue, credential))
            return true;

    struct message rule =
        header_rule_find(message_of(dialogue->credentials), dialogue->host, dialogue->port);
    for (size_t i = 0; i < dialogue->ruled.count; i++)
        if (!header_rule_sets(rule, dialogue->ruled.items[i]))
            return true;
    return false;
}

/* The query is left out, since it is where other secrets go. */
void dialogue_report_request(struct dialogue *dialogue, const char *name, const char *denial)
{
    const struct http_head *head = dialogue->request.head;
    char request[MAX_REPORTED] = "a connection";
    if (head && http_head_is_whole(head))
        snprintf(request, sizeof(request), "%s %.*s", http_head_method(head),
                 (int)strcspn(http_head_target(head), "?"), http_head_target(head));
    dialogue->report(dialogue, name, request, denial);
}

hutch_status dialogue_refuse(struct dialogue *dialogue, const char *status, const char *name,
                             const char *denial)
{
    char text[HOST_NAME_SIZE + 256];
    dialogue_report_request(dialogue, name, denial);
    snprintf(text, sizeof(text), "hutch: refused for %s: %s%s%s\n", dialogue->host, name ?: "",
             name ? ": " : "", denial);
    if (!dialogue->response.in_body && !dialogue->response.is_done)
        http_put_page(&dialogue->to_client, status, text);
    return HUTCH_ERR_PERMISSION;
}

void dialogue_turn(struct dialogue *dialogue)
{
    if (!dialogue->response.is_done ||
        (dialogue->request.stage != REQUEST_SENT && !dialogue->is_last))
        return;
    dialogue->is_over = dialogue->is_last;
    http_head_free(dialogue->request.head);
    dialogue->request = (struct request){0};
    response_done(&dialogue->response);
}

void dialogue_done(struct dialogue *dialogue)
{
    http_head_free(dialogue->request.head);
    response_done(&dialogue->response);
    buffer_done(&dialogue->from_client);
    buffer_done(&dialogue->to_client);
    buffer_done(&dialogue->to_server);
    strv_done(&dialogue->echoes);
    strv_done(&dialogue->used);
    strv_done(&dialogue->ruled);
}

void put_replaced(struct buffer *out, const char *text, const char *from, const char *to)
{
    const char *rest = text;
    for (const char *found; (found = strstr(rest, from)); rest = found + strlen(from)) {
        buffer_append(out, rest, (size_t)(found - rest));
        buffer_append(out, to, strlen(to));
    }
    buffer_append(out, rest, strlen(rest));
}

void put_piece(struct buffer *out, struct slice piece, bool is_chunked)
{
    if (!piece.size)
        return;
    if (is_chunked)
        buffer_printf(out, "%zx\r\n", piece.size);
    buffer_append(out, piece.data, piece.size);
    buffer_append(out, "\r\n", is_chunked ? 2 : 0);
}
