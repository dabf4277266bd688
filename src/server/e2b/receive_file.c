#include "server/e2b/transfer.h"

#include <strings.h>

#include "base/cancel.h"

enum {
    PIECE = 256 << 10,
    GZIP_ONLY = 16 + MAX_WBITS,
};

hutch_status e2b_upload_begin(struct e2b_upload *upload, hutch_error **err)
{
    const char *encoding = e2b_header(upload->call, "content-encoding");
    if (!*encoding || strcasecmp(encoding, "identity") == 0)
        return HUTCH_OK;
    if (strcasecmp(encoding, "gzip") != 0)
        return error_set(err, HUTCH_ERR_INVALID, "the Content-Encoding must be gzip, not '%.40s'",
                         encoding);
    upload->is_gzip = inflateInit2(&upload->gzip, GZIP_ONLY) == Z_OK;
    upload->is_inside_member = true;
    return upload->is_gzip ? HUTCH_OK : error_no_memory(err);
}

/* Gathers small reads, since each piece costs the box a wake-up. */
static hutch_status receive(struct e2b_upload *upload, hutch_error **err)
{
    struct buffer *received = &upload->received;
    buffer_truncate(received, 0);
    while (!upload->has_ended && received->size < PIECE) {
        size_t before = received->size;
        TRY(e2b_read(upload->call, received, err));
        TRY(buffer_check(received, err));
        upload->has_ended = received->size == before;
    }
    return HUTCH_OK;
}

/* One body may hold several gzip members. */
static hutch_status inflate_some(struct e2b_upload *upload, char *room, size_t *size,
                                 hutch_error **err)
{
    z_stream *gzip = &upload->gzip;
    gzip->next_out = (Bytef *)room;
    for (gzip->avail_out = PIECE; gzip->avail_out == PIECE;) {
        TRY(cancel_check(upload->call->api.cancel, err));
        if (gzip->avail_in == 0) {
            TRY(receive(upload, err));
            gzip->next_in = (Bytef *)upload->received.data;
            gzip->avail_in = (uInt)upload->received.size;
        }
        if (gzip->avail_in == 0 && !upload->is_inside_member)
            break;
        int result = inflate(gzip, Z_NO_FLUSH);
        upload->is_inside_member = result != Z_STREAM_END;
        if (result == Z_STREAM_END)
            inflateReset(gzip);
        else if (result == Z_MEM_ERROR)
            return error_no_memory(err);
        else if (result != Z_OK)
            return error_set(err, HUTCH_ERR_INVALID, "the body is not valid gzip: %s",
                             gzip->msg ?: "it ends too soon");
    }
    *size = PIECE - gzip->avail_out;
    return HUTCH_OK;
}

hutch_status e2b_upload_next(const void **data, size_t *size, void *payload, hutch_error **err)
{
    struct e2b_upload *upload = payload;
    if (upload->is_gzip) {
        char *room = buffer_reserve(&upload->inflated, PIECE);
        *data = room;
        return room ? inflate_some(upload, room, size, err) : error_no_memory(err);
    }
    TRY(receive(upload, err));
    *data = upload->received.data;
    *size = upload->received.size;
    return HUTCH_OK;
}

void e2b_upload_done(struct e2b_upload *upload)
{
    if (upload->is_gzip)
        inflateEnd(&upload->gzip);
    buffer_done(&upload->received);
    buffer_done(&upload->inflated);
}

hutch_status e2b_receive_file(struct e2b_call *call, hutch_sandbox *box, const char *path,
                              const hutch_file_options *options, hutch_error **err)
{
    AUTO(e2b_upload_done) struct e2b_upload upload = {call};
    TRY(e2b_upload_begin(&upload, err));
    return hutch_files_write_stream(box, path, options, e2b_upload_next, &upload, err);
}
