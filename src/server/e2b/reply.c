#include "server/e2b/e2b.h"

#include <inttypes.h>

#include "wire/http2.h"

enum {
    MAX_PAGE = 100,
    KEEPALIVE_SECONDS = 90,
};

void e2b_reply_header(struct e2b_call *call, const char *name, const char *value)
{
    buffer_append(&call->reply_headers, name, strlen(name) + 1);
    buffer_append(&call->reply_headers, value, strlen(value) + 1);
}

hutch_status e2b_reply_begin(struct e2b_call *call, unsigned status, const char *type,
                             hutch_error **err)
{
    const char *headers[2 * HTTP2_MAX_OWN_HEADERS - 3] = {ANY_ORIGIN,
                                                          "access-control-expose-headers", "*"};
    const struct buffer *own = &call->reply_headers;
    TRY(buffer_check(own, err));
    for (size_t at = 0, i = 4; at < own->size; at += strlen(headers[i++]) + 1) {
        if (i + 1 == ARRAY_SIZE(headers))
            return error_set(err, HUTCH_ERR_INTERNAL, "a reply has too many headers");
        headers[i] = own->data + at;
    }
    call->has_begun = true;
    return call->caller->calls->begin(call->caller, status, type, headers, err);
}

hutch_status e2b_reply_write(struct e2b_call *call, const struct buffer *piece, hutch_error **err)
{
    return call->caller->calls->write(call->caller, piece, err);
}

void e2b_reply_end(struct e2b_call *call, const struct buffer *piece)
{
    call->has_ended = true;
    call->api.is_ending = true;
    call->caller->calls->end(call->caller, piece ?: &(struct buffer){0}, NULL);
}

hutch_status e2b_reply(struct e2b_call *call, unsigned status, json_t *value, hutch_error **err)
{
    json_auto_t *taken = value;
    AUTO(buffer_done) struct buffer text = {0};
    if (!taken)
        return error_no_memory(err);
    json_append(&text, taken);
    TRY(buffer_check(&text, err));
    TRY(e2b_reply_begin(call, status, JSON_TYPE, err));
    e2b_reply_end(call, &text);
    return HUTCH_OK;
}

const char *e2b_page_key(struct e2b_call *call, uint64_t time, const char *id)
{
    return arena_printf(&call->api.arena, "%015" PRIu64 "-%s", time, id);
}

/* The token is the last key that was sent, so items may come and go between pages. */
hutch_status e2b_reply_page(struct e2b_call *call, json_t *items, bool is_descending,
                            hutch_error **err)
{
    uint64_t limit = MAX_PAGE;
    const char *after = e2b_query(call, "nextToken"), *key;
    TRY(e2b_query_count(call, "limit", &limit, err));
    if (limit < 1 || limit > MAX_PAGE)
        return error_set(err, HUTCH_ERR_INVALID, "'limit' must be from 1 to %d", MAX_PAGE);

    AUTO(strv_done) struct strv keys = {0};
    json_t *item;
    json_object_foreach (items, key, item)
        if (!after || !*after || (is_descending ? strcmp(key, after) < 0 : strcmp(key, after) > 0))
            strv_add(&keys, key);
    TRY(arena_check(&call->api.arena, err));
    TRY(strv_check(&keys, err));
    strv_sort(&keys);

    json_auto_t *page = json_array();
    for (size_t i = 0; i < keys.count && i < limit; i++) {
        key = keys.items[is_descending ? keys.count - 1 - i : i];
        if (json_array_append(page, json_object_get(items, key)) < 0)
            return error_no_memory(err);
    }
    if (keys.count > limit)
        e2b_reply_header(call, "x-next-token", key);
    return e2b_reply(call, 200, TAKE_PTR(page), err);
}

static hutch_status begin_stream(struct e2b_call *call, hutch_error **err)
{
    return call->has_begun ? HUTCH_OK : e2b_reply_begin(call, 200, CONNECT_STREAM_TYPE, err);
}

hutch_status e2b_stream(struct e2b_call *call, struct buffer *frames, hutch_error **err)
{
    TRY(buffer_check(frames, err));
    TRY(begin_stream(call, err));
    TRY(e2b_reply_write(call, frames, err));
    buffer_truncate(frames, 0);
    return HUTCH_OK;
}

hutch_status e2b_stream_end(struct e2b_call *call, struct buffer *frames, hutch_error **err)
{
    connect_put_end(frames, NULL);
    TRY(buffer_check(frames, err));
    TRY(begin_stream(call, err));
    e2b_reply_end(call, frames);
    return HUTCH_OK;
}

uint64_t e2b_keepalive_ms(const struct e2b_call *call)
{
    uint64_t seconds = strtoull(e2b_header(call, "keepalive-ping-interval"), NULL, 10);
    return 1000 * (seconds > 0 && seconds < KEEPALIVE_SECONDS ? seconds : KEEPALIVE_SECONDS);
}
