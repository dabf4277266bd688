#include <stdio.h>
#include <strings.h>

#include "injector/dialogue.h"
#include "injector/echoes.h"
#include "policy/header_rule.h"
#include "wire/encoding.h"
#include "wire/url.h"

#define BAD_REQUEST "400 Bad Request"
#define FORBIDDEN "403 Forbidden"
#define OUTSIDE_RULES "no credential's rule has this method and path"

enum {
    MAX_SENT_HEAD = 4 * HTTP_MAX_HEAD,
    MAX_ECHOES = 1024, /* each Basic user name adds one */
};

/* The credentials that are for this host, and what the request does with each. */
struct uses {
    struct use {
        const char *name, *placeholder, *value;
        bool is_allowed, is_found;
    } all[MAX_CREDENTIALS];
    size_t count;
    bool has_allowed;
    struct message rule; /* the host's header rule, or empty */
};

/* With any of these, the method and the path are not those that the server acts on. */
static bool is_overridden(const struct http_head *head)
{
    return http_head_count(head, "X-HTTP-Method-Override") ||
           http_head_count(head, "X-HTTP-Method") || http_head_count(head, "X-Method-Override") ||
           http_head_count(head, "X-Original-URL") || http_head_count(head, "X-Rewrite-URL");
}

static bool allows(const struct dialogue *dialogue, struct message credential)
{
    const struct http_head *head = dialogue->request.head;
    struct destination rule;
    MESSAGE_FOREACH (text, credential, CREDENTIAL_DESTINATION)
        if (destination_parse(text.data, &rule, NULL) == HUTCH_OK &&
            destination_has_host(&rule, dialogue->host, dialogue->port) &&
            destination_has_request(&rule, http_head_method(head), http_head_target(head)) &&
            !((*rule.methods || *rule.path) && is_overridden(head)))
            return true;
    return false;
}

static void find_uses(struct dialogue *dialogue, struct uses *out)
{
    out->count = out->has_allowed = 0;
    MESSAGE_FOREACH (credential, message_of(dialogue->credentials), RECORD_CREDENTIAL) {
        bool is_allowed = allows(dialogue, credential);
        if (out->count == MAX_CREDENTIALS ||
            (!is_allowed && !dialogue_may_use(dialogue, credential)))
            continue;
        struct use *use = &out->all[out->count++];
        *use = (struct use){message_string(credential, CREDENTIAL_NAME),
                            message_string(credential, CREDENTIAL_PLACEHOLDER),
                            message_string(credential, CREDENTIAL_VALUE), is_allowed};
        out->has_allowed |= is_allowed;
        echoes_add(&dialogue->echoes, use->value);
    }
    out->rule = header_rule_find(message_of(dialogue->credentials), dialogue->host, dialogue->port);
    MESSAGE_FOREACH (text, out->rule, CREDENTIAL_REDACTED)
        echoes_add(&dialogue->echoes, text.data);
}

/* Appends `text` with the values in it, and returns whether it took any. */
static bool put_values(struct buffer *out, const char *text, struct uses *uses, bool is_query)
{
    AUTO(buffer_done) struct buffer current = {0};
    for (struct use *use = uses->all; use < uses->all + uses->count; use++) {
        if (!strstr(text, use->placeholder) || current.size > MAX_SENT_HEAD)
            continue;
        AUTO(buffer_done) struct buffer escaped = {0}, before = current;
        if (is_query)
            url_escape(use->value, &escaped);
        current = (struct buffer){.failed = before.failed || escaped.failed};
        use->is_found = true;
        put_replaced(&current, text, use->placeholder, escaped.data ?: use->value);
        text = buffer_text(&current);
    }
    buffer_append(out, text, strlen(text));
    out->failed |= current.failed;
    return current.size;
}

/* Returns false, and appends nothing, unless it is a Basic one with a placeholder. */
static bool put_basic(struct dialogue *dialogue, struct buffer *out, const char *text,
                      struct uses *uses)
{
    AUTO(buffer_done) struct buffer pair = {0}, changed = {0}, encoded = {0};
    if (strncasecmp(text, "Basic ", 6) != 0 ||
        decode_base64(slice_of(text + 6), "it", HUTCH_ERR_PROTOCOL, &pair, NULL) != HUTCH_OK ||
        !put_values(&changed, buffer_text(&pair), uses, false))
        return false;
    encode_base64(slice_of(buffer_text(&changed)), &encoded);
    buffer_printf(out, "Basic %s", buffer_text(&encoded));
    out->failed |= changed.failed || encoded.failed;
    buffer_truncate(&encoded, strcspn(buffer_text(&encoded), "="));
    echoes_add(&dialogue->echoes, buffer_text(&encoded));
    return true;
}

/* Compression would hide an echo, and so would any upgrade but a plain WebSocket. */
static bool is_dropped(const struct request *request, const char *name)
{
    return !strcasecmp(name, "Accept-Encoding") || !strcasecmp(name, "TE") ||
           !strcasecmp(name, "Sec-WebSocket-Extensions") || !strcasecmp(name, "HTTP2-Settings") ||
           !strcasecmp(name, "Connection") || !strcasecmp(name, "Trailer") ||
           (!strcasecmp(name, "Upgrade") && !request->asks_websocket);
}

static void remember(struct strv *names, const char *name)
{
    if (!strv_search(names, name)) {
        strv_add(names, name);
        strv_sort(names);
    }
}

static void put_ruled_headers(struct dialogue *dialogue, struct message rule, struct buffer *out)
{
    const struct http_head *head = dialogue->request.head;
    MESSAGE_FOREACH (header, rule, CREDENTIAL_HEADER) {
        const char *name = message_string(header, CREDENTIAL_NAME);
        const char *value = message_string(header, CREDENTIAL_VALUE);
        const char *expected = message_string(header, CREDENTIAL_PLACEHOLDER);
        if (value && (!expected || (http_head_count(head, name) == 1 &&
                                    strcmp(http_head_get(head, name), expected) == 0))) {
            buffer_printf(out, "%s: %s\r\n", name, value);
            remember(&dialogue->ruled, name);
        }
    }
}

static void put_head(struct dialogue *dialogue, struct uses *uses, struct buffer *out)
{
    const struct request *request = &dialogue->request;
    const char *target = http_head_target(request->head), *query = strchrnul(target, '?');
    buffer_printf(out, "%s %.*s", http_head_method(request->head), (int)(query - target), target);
    put_values(out, query, uses, true);
    buffer_printf(out, " HTTP/1.%d\r\n", http_head_takes_chunks(request->head));
    HTTP_FOREACH (field, request->head) {
        if (is_dropped(request, field.name) || header_rule_has(uses->rule, field.name) ||
            out->size > MAX_SENT_HEAD)
            continue;
        buffer_printf(out, "%s: ", field.name);
        if (strcasecmp(field.name, "Authorization") != 0 ||
            !put_basic(dialogue, out, field.value, uses))
            put_values(out, field.value, uses, false);
        buffer_append(out, "\r\n", 2);
    }
    put_ruled_headers(dialogue, uses->rule, out);
    buffer_printf(out, "Accept-Encoding: identity\r\n%s\r\n",
                  request->asks_websocket ? "Connection: Upgrade\r\n"
                  : dialogue->is_last     ? "Connection: close\r\n"
                                          : "");
}

static bool names_host(const struct dialogue *dialogue, const char *authority)
{
    char host[HOST_NAME_SIZE], port[8];
    size_t size = strcspn(authority, ":");
    snprintf(port, sizeof(port), ":%u", dialogue->port);
    return host_name_tidy(authority, size, host) && strcmp(host, dialogue->host) == 0 &&
           (!authority[size] || strcmp(authority + size, port) == 0);
}

static bool has_method(const struct http_head *head, const char *method)
{
    return strcmp(http_head_method(head), method) == 0;
}

/* Sets what the request's head says of the rest, and refuses one that could be read in two ways. */
static hutch_status check_head(struct dialogue *dialogue)
{
    struct request *request = &dialogue->request;
    const struct http_head *head = request->head;
    size_t lengths = http_head_count(head, "Content-Length");
    size_t codings = http_head_count(head, "Transfer-Encoding");
    request->is_chunked = codings;
    request->has_body = codings || strtoull(http_head_get(head, "Content-Length"), NULL, 10);
    request->asks_websocket = http_head_upgrades(head) && http_head_is_get(head) &&
                              !strcasecmp(http_head_get(head, "Upgrade"), "websocket");

    if (dialogue->server_fault)
        return dialogue_refuse(dialogue, "502 Bad Gateway", NULL, dialogue->server_fault);
    if (http_head_count(head, "Host") != 1 || !names_host(dialogue, http_head_get(head, "Host")))
        return dialogue_refuse(dialogue, "421 Misdirected Request", NULL,
                               "the Host header is not the TLS server name");
    if (*http_head_target(head) != '/' || http_head_is_connect(head) || has_method(head, "TRACE"))
        return dialogue_refuse(dialogue, FORBIDDEN, NULL, "a proxy request, or TRACE");
    if (lengths + codings > 1 || (request->has_body && request->asks_websocket) ||
        (codings && (!http_head_takes_chunks(head) ||
                     strcasecmp(http_head_get(head, "Transfer-Encoding"), "chunked") != 0)))
        return dialogue_refuse(dialogue, BAD_REQUEST, NULL, "the request's length is ambiguous");

    /* A server that ignores a body reads it as a request, whose own body is then our next head. */
    bool expects_body =
        has_method(head, "POST") || has_method(head, "PUT") || has_method(head, "PATCH");
    dialogue->is_last |= !http_head_keeps_alive(head) || !http_head_takes_chunks(head) ||
                         (request->has_body && !expects_body) ||
                         dialogue->echoes.count > MAX_ECHOES;
    return HUTCH_OK;
}

static hutch_status send_head(struct dialogue *dialogue)
{
    struct uses uses;
    AUTO(buffer_done) struct buffer head = {0};
    TRY(check_head(dialogue));
    find_uses(dialogue, &uses);
    put_head(dialogue, &uses, &head);
    TRY(buffer_check(&head, NULL));
    TRY(strv_check(&dialogue->echoes, NULL));

    for (const struct use *use = uses.all; use < uses.all + uses.count; use++)
        if (use->is_found && !use->is_allowed)
            return dialogue_refuse(dialogue, FORBIDDEN, use->name, OUTSIDE_RULES);
    if (!uses.has_allowed && !dialogue->is_open)
        return dialogue_refuse(dialogue, FORBIDDEN, NULL, OUTSIDE_RULES);
    if (head.size > MAX_SENT_HEAD)
        return dialogue_refuse(dialogue, "431 Request Header Fields Too Large", NULL,
                               "the headers are over 256 KiB with the values in them");

    for (const struct use *use = uses.all; use < uses.all + uses.count; use++) {
        if (use->is_found) {
            remember(&dialogue->used, use->name);
            dialogue_report_request(dialogue, use->name, NULL);
        }
    }
    if (message_has(uses.rule, CREDENTIAL_HEADER))
        dialogue_report_request(dialogue, message_string(uses.rule, CREDENTIAL_NAME), NULL);
    TRY(strv_check(&dialogue->used, NULL));
    TRY(strv_check(&dialogue->ruled, NULL));
    buffer_append(&dialogue->to_server, head.data, head.size);
    dialogue->request.stage = dialogue->request.has_body ? REQUEST_BODY : REQUEST_SENT;
    return HUTCH_OK;
}

static hutch_status take_head(struct dialogue *dialogue, struct slice data, size_t *used)
{
    struct request *request = &dialogue->request;
    if (!request->head)
        TRY(http_head_new(true, &request->head, NULL));
    if (http_head_feed(request->head, data.data, data.size, used, NULL) != HUTCH_OK)
        return dialogue_refuse(dialogue, BAD_REQUEST, NULL,
                               "malformed HTTP, or headers over 64 KiB");
    return http_head_is_whole(request->head) ? send_head(dialogue) : HUTCH_OK;
}

static hutch_status take_body(struct dialogue *dialogue, struct slice data, size_t *used)
{
    struct request *request = &dialogue->request;
    AUTO(buffer_done) struct buffer piece = {0};
    bool ended;
    if (http_head_take_body(request->head, data.data, data.size, &piece, used, &ended, NULL) !=
        HUTCH_OK)
        return dialogue_refuse(dialogue, BAD_REQUEST, NULL, "a malformed body");
    put_piece(&dialogue->to_server, (struct slice){piece.data, piece.size}, request->is_chunked);
    if (ended) {
        buffer_printf(&dialogue->to_server, "%s", request->is_chunked ? LAST_CHUNK : "");
        request->stage = REQUEST_SENT;
        dialogue_turn(dialogue);
    }
    return HUTCH_OK;
}

hutch_status dialogue_take_requests(struct dialogue *dialogue)
{
    struct buffer *input = &dialogue->from_client;
    TRY(buffer_check(input, NULL));
    while (input->size > 0 && !dialogue->is_over) {
        struct slice data = {input->data, input->size};
        size_t used = data.size;
        if (dialogue->is_websocket)
            buffer_append(&dialogue->to_server, data.data, data.size);
        else if (dialogue->request.stage == REQUEST_HEAD)
            TRY(take_head(dialogue, data, &used));
        else if (dialogue->request.stage == REQUEST_BODY)
            TRY(take_body(dialogue, data, &used));
        else
            break;
        buffer_consume(input, used);
    }
    if (dialogue->is_over)
        buffer_done(input);
    return buffer_check(&dialogue->to_server, NULL);
}
