#include "server/e2b/transfer.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/text.h"
#include "wire/image_type.h"

enum {
    /* Up to here a file is measured by reading it, since those of /proc and /sys misstate their
     * size. */
    SMALL_FILE = 128 << 10
};

struct download {
    struct e2b_call *call;
    const char *path;
    bool is_range, is_past_end;
    uint64_t first, last; /* of a range, inclusive */
    uint64_t file_size;
    uint64_t left; /* of a reply that has begun; UINT64_MAX if its length is unknown */
    struct buffer held;
};

static void download_done(struct download *self)
{
    buffer_done(&self->held);
}

static bool read_number(const char **text, uint64_t *out)
{
    size_t digits = strspn(*text, "0123456789");
    if (digits > 0)
        *out = MIN(strtoull(*text, NULL, 10), (uint64_t)INT64_MAX);
    *text += digits;
    return digits > 0;
}

/* HTTP lets a server ignore a Range. This does so for several, and for one that has a condition. */
static hutch_status read_range(struct download *self, hutch_sandbox *box,
                               hutch_file_options options, hutch_error **err)
{
    const char *text = text_after(e2b_header(self->call, "range"), "bytes=");
    if (!text || *e2b_header(self->call, "if-range"))
        return HUTCH_OK;
    uint64_t first = 0, last = INT64_MAX;
    bool has_first = read_number(&text, &first);
    if (*text++ != '-' || (!read_number(&text, &last) && !has_first) || *text || last < first)
        return HUTCH_OK;
    if (!has_first) {
        AUTO_FREE hutch_file_entry *entry = NULL;
        options.flags |= HUTCH_FILE_FOLLOW;
        TRY(hutch_files_stat(box, self->path, &options, &entry, err));
        first = entry->size - MIN(last, entry->size);
        last = INT64_MAX;
    }
    self->is_range = true;
    self->first = first;
    self->last = last;
    return HUTCH_OK;
}

static bool on_open(const hutch_file_entry *entry, void *payload)
{
    struct download *self = payload;
    self->file_size = entry->size;
    self->is_range &= entry->size > 0;
    self->is_past_end = self->is_range && self->first >= entry->size;
    return !self->is_past_end;
}

static const char *disposition(struct download *self)
{
    AUTO(buffer_done) struct buffer name = {0};
    const char *slash = strrchr(self->path, '/');
    for (const char *at = slash ? slash + 1 : self->path; *at; at++) {
        bool is_plain = (*at >= 'a' && *at <= 'z') || (*at >= 'A' && *at <= 'Z') ||
                        strchr("0123456789.-_", *at);
        buffer_printf(&name, is_plain ? "%c" : "%%%02X", (uint8_t)*at);
    }
    const char *text = buffer_text(&name);
    return arena_printf(
        &self->call->api.arena,
        strchr(text, '%') ? "attachment; filename*=UTF-8''%s" : "attachment; filename=%s", text);
}

/* What a box wrote must not run as a page on the API's origin. Only pictures keep their type. */
static hutch_status begin(struct download *self, uint64_t length, hutch_error **err)
{
    struct e2b_call *call = self->call;
    struct arena *arena = &call->api.arena;
    e2b_reply_header(call, "content-disposition", disposition(self));
    e2b_reply_header(call, "content-security-policy", "sandbox; default-src 'none'");
    if (call->caller->is_duplex) { /* every reply over HTTP/1.1 has these */
        e2b_reply_header(call, "x-content-type-options", "nosniff");
        e2b_reply_header(call, "cache-control", "no-store");
    }
    e2b_reply_header(call, "accept-ranges", "bytes");
    if (length != UINT64_MAX)
        e2b_reply_header(call, "content-length", arena_printf(arena, "%" PRIu64, length));
    if (self->is_range)
        e2b_reply_header(call, "content-range",
                         arena_printf(arena, "bytes %" PRIu64 "-%" PRIu64 "/%" PRIu64, self->first,
                                      self->first + length - 1, self->file_size));
    TRY(arena_check(arena, err));
    self->left = length;
    const char *type = self->first ? NULL : image_type(self->held.data, self->held.size);
    return e2b_reply_begin(call, self->is_range ? 206 : 200, type ?: "application/octet-stream",
                           err);
}

static uint64_t stated_length(const struct download *self)
{
    return self->is_range ? MIN(self->last + 1, self->file_size) - self->first : self->file_size;
}

/* A file that grows meanwhile is sent as long as it was. */
static hutch_status send_piece(struct download *self, const void *data, size_t size,
                               hutch_error **err)
{
    struct buffer piece = {(char *)data, MIN(size, self->left)};
    if (self->left != UINT64_MAX)
        self->left -= piece.size;
    if (piece.size)
        TRY(e2b_reply_write(self->call, &piece, err));
    return piece.size == size ? HUTCH_OK : error_set(err, HUTCH_ERR_OUT_OF_RANGE, "the file grew");
}

static hutch_status on_data(const void *data, size_t size, void *payload, hutch_error **err)
{
    struct download *self = payload;
    if (self->call->has_begun)
        return send_piece(self, data, size, err);
    buffer_append(&self->held, data, size);
    TRY(buffer_check(&self->held, err));
    if (self->held.size <= SMALL_FILE)
        return HUTCH_OK;
    TRY(begin(self, self->file_size ? stated_length(self) : UINT64_MAX, err));
    return send_piece(self, self->held.data, self->held.size, err);
}

static hutch_status refuse_range(struct download *self, hutch_error **err)
{
    struct e2b_call *call = self->call;
    call->failure_status = 416;
    e2b_reply_header(call, "content-range",
                     arena_printf(&call->api.arena, "bytes */%" PRIu64, self->file_size));
    return error_set(err, HUTCH_ERR_OUT_OF_RANGE, "the range starts past the end of %s",
                     self->path);
}

hutch_status e2b_send_file(struct e2b_call *call, hutch_sandbox *box, const char *path,
                           hutch_file_options options, hutch_error **err)
{
    AUTO(download_done) struct download self = {call, path};
    TRY(read_range(&self, box, options, err));
    options.offset = self.first;
    options.length = self.is_range ? self.last - self.first + 1 : 0;
    options.on_open = on_open;
    options.payload = &self;
    hutch_status status = hutch_files_read_stream(box, path, &options, on_data, &self, err);
    TRY(call->has_begun && self.left == 0 ? error_pass(HUTCH_ERR_OUT_OF_RANGE, status, err)
                                          : status);
    if (call->has_begun && self.left != 0 && self.left != UINT64_MAX)
        return error_set(err, HUTCH_ERR_CONFLICT, "%s shrank while it was being read", path);
    if (call->has_begun)
        return HUTCH_OK;

    if (self.is_range && !self.is_past_end)
        buffer_truncate(&self.held, MIN(self.held.size, stated_length(&self)));
    if (self.is_range && self.held.size == 0)
        return refuse_range(&self, err);
    TRY(begin(&self, self.held.size, err));
    e2b_reply_end(call, &self.held);
    return HUTCH_OK;
}
