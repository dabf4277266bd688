#include "wire/connect.h"

#include <arpa/inet.h>

enum {
    HEADER = 5, /* a byte of flags, and a length */
    END_FLAG = 2,
};

/* By gRPC's code. */
static const struct {
    const char *name;
    unsigned http;
} codes[] = {
    {"ok", 200},
    {"canceled", 499},
    {"unknown", 500},
    {"invalid_argument", 400},
    {"deadline_exceeded", 504},
    {"not_found", 404},
    {"already_exists", 409},
    {"permission_denied", 403},
    {"resource_exhausted", 429},
    {"failed_precondition", 400},
    {"aborted", 409},
    {"out_of_range", 400},
    {"unimplemented", 501},
    {"internal", 500},
    {"unavailable", 503},
    {"data_loss", 500},
    {"unauthenticated", 401},
};

hutch_status connect_take(struct connect_reader *reader, struct slice *out, hutch_error **err)
{
    TRY(buffer_check(&reader->bytes, err));
    const char *frame = buffer_text(&reader->bytes) + reader->taken;
    size_t left = reader->bytes.size - reader->taken;
    uint32_t size = 0;
    if (left >= HEADER) {
        memcpy(&size, frame + 1, sizeof(size));
        size = ntohl(size);
        if (*frame)
            return error_set(err, HUTCH_ERR_INVALID, "a message is compressed, or not in a frame");
        if (size > CONNECT_MAX_MESSAGE)
            return error_set(err, HUTCH_ERR_INVALID, "a message is over the limit of %d MiB",
                             CONNECT_MAX_MESSAGE >> 20);
    }
    if (left >= HEADER + (size_t)size) {
        *out = (struct slice){frame + HEADER, size};
        reader->taken += HEADER + size;
        return HUTCH_OK;
    }
    *out = (struct slice){0};
    buffer_consume(&reader->bytes, reader->taken);
    reader->taken = 0;
    return HUTCH_OK;
}

hutch_status connect_check_end(const struct connect_reader *reader, hutch_error **err)
{
    if (reader->bytes.size > reader->taken)
        return error_set(err, HUTCH_ERR_INVALID, "the request ends inside a message");
    return HUTCH_OK;
}

void connect_reader_done(struct connect_reader *reader)
{
    buffer_done(&reader->bytes);
}

size_t connect_start(struct buffer *out)
{
    size_t start = out->size;
    buffer_append(out, (char[HEADER]){0}, HEADER);
    return start;
}

void connect_finish(struct buffer *out, size_t start)
{
    uint32_t size = htonl((uint32_t)(out->size - start - HEADER));
    if (!out->failed)
        memcpy(out->data + start + 1, &size, sizeof(size));
}

void connect_put(struct buffer *out, const json_t *message)
{
    size_t start = connect_start(out);
    if (message)
        json_append(out, message);
    out->failed |= !message;
    connect_finish(out, start);
}

void connect_put_end(struct buffer *out, json_t *error)
{
    size_t start = out->size;
    json_auto_t *end = json_pack("{sO*}", "error", error);
    connect_put(out, end);
    if (!out->failed)
        out->data[start] = END_FLAG;
}

json_t *connect_error(hutch_status status, const char *message)
{
    return json_pack("{ss so}", "code", codes[error_grpc_code(status, HUTCH_ERR_INTERNAL)].name,
                     "message", json_text(message));
}

unsigned connect_http_status(hutch_status status)
{
    return codes[error_grpc_code(status, HUTCH_ERR_INTERNAL)].http;
}
