/* A body gives the same parts however it is cut into pieces, and any bytes survive as a part. */
#include <sys/param.h>

#include "support/fuzz.h"
#include "wire/multipart.h"

#define TYPE "multipart/form-data; boundary=\"B\""

static void transcribe(struct slice body, size_t stride, struct buffer *out)
{
    AUTO(multipart_done) struct multipart parser = {0};
    require(multipart_begin(&parser, TYPE, NULL) == HUTCH_OK);
    for (enum multipart_event event = MULTIPART_HUNGRY; event != MULTIPART_END;) {
        struct slice data;
        if (multipart_next(&parser, &event, &data, NULL) != HUTCH_OK) {
            buffer_printf(out, "<refused>");
            return;
        }
        require((event == MULTIPART_DATA) == (data.size > 0));
        buffer_append(out, data.data, data.size);
        if (event == MULTIPART_PART) {
            require(strlen(buffer_text(&parser.filename)) == parser.filename.size);
            buffer_printf(out, "<%s|%s>", buffer_text(&parser.name), buffer_text(&parser.filename));
        } else if (event == MULTIPART_PART_END) {
            buffer_printf(out, "</>");
        } else if (event == MULTIPART_HUNGRY) {
            size_t size = MIN(stride, body.size);
            require(parser.bytes.size - parser.taken < MULTIPART_MAX_HEAD);
            if (size == 0)
                return;
            multipart_feed(&parser, (struct slice){body.data, size});
            body = (struct slice){body.data + size, body.size - size};
        }
    }
}

static bool is_same(const struct buffer *one, const struct buffer *other)
{
    return one->size == other->size && memcmp(buffer_text(one), buffer_text(other), one->size) == 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    AUTO(buffer_done) struct buffer whole = {0}, pieces = {0};
    transcribe(input, SIZE_MAX, &whole);
    transcribe(input, 1 + size % 7, &pieces);
    require(is_same(&whole, &pieces));

    AUTO_FREE char *type = strndup(input.data, size);
    AUTO(multipart_done) struct multipart parser = {0};
    multipart_begin(&parser, type, NULL);

    AUTO(buffer_done) struct buffer body = {0}, expected = {0}, got = {0};
    if (memmem(data, size, "\r\n--B", 5))
        return 0;
    buffer_printf(&body,
                  "--B\r\nContent-Disposition: form-data; filename=\"a;\\\"\"; name=n\r\n\r\n");
    buffer_append(&body, data, size);
    buffer_printf(&body, "\r\n--B--");
    buffer_printf(&expected, "<n|a;\">");
    buffer_append(&expected, data, size);
    buffer_printf(&expected, "</>");
    transcribe((struct slice){body.data, body.size}, 1 + size % 11, &got);
    require(is_same(&got, &expected));
    return 0;
}
