#include "server/e2b/e2b.h"

#include "base/clock.h"

enum {
    MAX_BODY = 4 << 20,
    PATIENCE_MS = 60 * 1000,
};

hutch_status e2b_read(struct e2b_call *call, struct buffer *out, hutch_error **err)
{
    size_t before = out->size;
    TRY(call->caller->calls->read(call->caller, out, clock_deadline(PATIENCE_MS), call->api.cancel,
                                  err));
    return out->size == before ? call->caller->calls->confirm(call->caller, err) : HUTCH_OK;
}

static hutch_status parse(struct slice text, json_t **out, hutch_error **err)
{
    json_error_t error;
    json_auto_t *value = text.size ? json_loadb(text.data, text.size, 0, &error) : json_object();
    if (!value && text.size)
        return error_set(err, HUTCH_ERR_INVALID, "the request is not valid JSON: %s", error.text);
    if (!json_is_object(value))
        return error_set(err, HUTCH_ERR_INVALID, "the request must be a JSON object");
    *out = TAKE_PTR(value);
    return HUTCH_OK;
}

static hutch_status read_whole(struct e2b_call *call, size_t limit, hutch_error **err)
{
    AUTO(buffer_done) struct buffer text = {0};
    bool fits = strtoull(e2b_header(call, "content-length"), NULL, 10) <= limit;
    for (size_t before = SIZE_MAX; fits && text.size != before; fits = text.size <= limit) {
        before = text.size;
        TRY(e2b_read(call, &text, err));
    }
    if (fits)
        return parse((struct slice){text.data, text.size}, &call->body, err);
    if (call->route->flags & ROUTE_JSON)
        call->failure_status = 413;
    return error_set(err, HUTCH_ERR_INVALID, "the request is over the limit of %zu MiB",
                     limit >> 20);
}

/* A client may pause for as long as it likes between messages, once it has sent its first. */
hutch_status e2b_read_message(struct e2b_call *call, json_t **out, hutch_error **err)
{
    struct buffer *bytes = &call->reader.bytes;
    bool is_patient = call->body && (call->route->flags & ROUTE_CLIENT_STREAM) != ROUTE_STREAM;
    for (*out = NULL;;) {
        struct slice message;
        TRY(connect_take(&call->reader, &message, err));
        if (message.data)
            return parse(message, out, err);
        size_t before = bytes->size;
        TRY(call->caller->calls->read(call->caller, bytes,
                                      clock_deadline(is_patient ? HUTCH_FOREVER : PATIENCE_MS),
                                      call->api.cancel, err));
        if (bytes->size == before)
            return connect_check_end(&call->reader, err);
    }
}

hutch_status e2b_read_body(struct e2b_call *call, hutch_error **err)
{
    unsigned flags = call->route->flags;
    if (flags & (ROUTE_UNARY | ROUTE_STREAM) && !strstr(e2b_header(call, "content-type"), "json"))
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "messages must be JSON");
    if (flags & (ROUTE_JSON | ROUTE_UNARY))
        return read_whole(call, flags & ROUTE_JSON ? MAX_BODY : CONNECT_MAX_MESSAGE, err);
    if (!(flags & ROUTE_STREAM))
        return HUTCH_OK;

    json_auto_t *second = NULL;
    TRY(e2b_read_message(call, &call->body, err));
    if (call->body && (flags & ROUTE_CLIENT_STREAM) == ROUTE_STREAM)
        TRY(e2b_read_message(call, &second, err));
    if (!call->body || second)
        return error_set(err, HUTCH_ERR_INVALID, "the request has %s message",
                         second ? "more than one" : "no");
    return HUTCH_OK;
}

static json_t *member(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static hutch_status must_be(bool is_so, const char *key, const char *what, hutch_error **err)
{
    return is_so ? HUTCH_OK : error_set(err, HUTCH_ERR_INVALID, "'%.80s' must be %s", key, what);
}

hutch_status e2b_get_text(const json_t *object, const char *key, const char **out,
                          hutch_error **err)
{
    const json_t *value = member(object, key);
    *out = json_string_value(value) ?: *out;
    return must_be(!value || json_is_string(value), key, "a string", err);
}

hutch_status e2b_get_flag(const json_t *object, const char *key, bool *out, hutch_error **err)
{
    const json_t *value = member(object, key);
    if (value)
        *out = json_is_true(value);
    return must_be(!value || json_is_boolean(value), key, "true or false", err);
}

hutch_status e2b_get_count(const json_t *object, const char *key, uint64_t *out, hutch_error **err)
{
    const json_t *value = member(object, key);
    double number = json_number_value(value);
    if (!value)
        return HUTCH_OK;
    TRY(must_be(json_is_number(value) && number >= 0 && number <= UINT32_MAX &&
                    number == (uint32_t)number,
                key, "a whole number from 0 to 4294967295", err));
    *out = (uint32_t)number;
    return HUTCH_OK;
}

hutch_status e2b_get_object(const json_t *object, const char *key, json_t **out, hutch_error **err)
{
    json_t *value = member(object, key);
    *out = value ?: *out;
    return must_be(!value || json_is_object(value), key, "an object", err);
}

hutch_status e2b_get_array(const json_t *object, const char *key, json_t **out, hutch_error **err)
{
    json_t *value = member(object, key);
    *out = value ?: *out;
    return must_be(!value || json_is_array(value), key, "an array", err);
}

hutch_status e2b_get_map(const json_t *object, const char *key, json_t **out, hutch_error **err)
{
    const char *name;
    json_t *value;
    TRY(e2b_get_object(object, key, out, err));
    json_object_foreach (*out, name, value)
        TRY(must_be(json_is_string(value), key, "an object of strings", err));
    return HUTCH_OK;
}

hutch_status e2b_get_texts(const json_t *object, const char *key, struct strv *out,
                           hutch_error **err)
{
    json_t *array = NULL, *value;
    size_t index;
    TRY(e2b_get_array(object, key, &array, err));
    json_array_foreach (array, index, value) {
        TRY(must_be(json_is_string(value), key, "an array of strings", err));
        strv_add(out, json_string_value(value));
    }
    return strv_check(out, err);
}

hutch_status e2b_get_env(const json_t *object, const char *key, struct strv *out, hutch_error **err)
{
    json_t *map = NULL, *value;
    const char *name;
    TRY(e2b_get_map(object, key, &map, err));
    json_object_foreach (map, name, value) {
        if (strchr(name, '='))
            return error_set(err, HUTCH_ERR_INVALID, "'%.80s' cannot name a variable", name);
        strv_addf(out, "%s=%s", name, json_string_value(value));
    }
    return strv_check(out, err);
}

hutch_status e2b_check_members(const json_t *object, const char *const *known, hutch_error **err)
{
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        const char *const *match = known;
        while (*match && strcmp(*match, name) != 0)
            match++;
        if (!*match && !json_is_null(value))
            return error_set(err, HUTCH_ERR_UNSUPPORTED, "hutch does not support '%.80s'", name);
    }
    return HUTCH_OK;
}

const char *e2b_query(const struct e2b_call *call, const char *name)
{
    return json_string_value(json_object_get(call->query, name));
}

hutch_status e2b_query_count(const struct e2b_call *call, const char *name, uint64_t *out,
                             hutch_error **err)
{
    const char *text = e2b_query(call, name);
    if (!text)
        return HUTCH_OK;
    TRY(must_be(*text && strlen(text) <= 15 && !text[strspn(text, "0123456789")], name,
                "a whole number", err));
    *out = strtoull(text, NULL, 10);
    return HUTCH_OK;
}
