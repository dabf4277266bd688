#include "server/e2b/envd/files.h"

enum {
    PIECE = 64 << 10
};

static hutch_status begin(struct e2b_list_reply *reply, hutch_error **err)
{
    TRY(buffer_check(&reply->text, err));
    return reply->call->has_begun ? HUTCH_OK : e2b_reply_begin(reply->call, 200, JSON_TYPE, err);
}

static hutch_status add(struct e2b_list_reply *reply, const json_t *item, hutch_error **err)
{
    if (!item)
        return error_no_memory(err);
    if (reply->count == 0 && reply->key)
        buffer_printf(&reply->text, "{\"%s\":", reply->key);
    buffer_append(&reply->text, reply->count++ ? "," : "[", 1);
    json_append(&reply->text, item);
    if (reply->text.size < PIECE)
        return HUTCH_OK;
    TRY(begin(reply, err));
    TRY(e2b_reply_write(reply->call, &reply->text, err));
    buffer_truncate(&reply->text, 0);
    return HUTCH_OK;
}

bool e2b_list_reply_add(struct e2b_list_reply *reply, json_t *item)
{
    json_auto_t *taken = item;
    return add(reply, taken, &reply->failure) == HUTCH_OK;
}

hutch_status e2b_list_reply_end(struct e2b_list_reply *reply, hutch_error **err)
{
    if (reply->failure)
        return error_copy(err, reply->failure);
    if (reply->key)
        buffer_printf(&reply->text, reply->count ? "]}" : "{}");
    else
        buffer_printf(&reply->text, reply->count ? "]" : "[]");
    TRY(begin(reply, err));
    e2b_reply_end(reply->call, &reply->text);
    return HUTCH_OK;
}

void e2b_list_reply_done(struct e2b_list_reply *reply)
{
    buffer_done(&reply->text);
    error_clear(&reply->failure);
}
