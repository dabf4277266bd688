#include "wire/multipart.h"

#include <strings.h>

#include "wire/encoding.h"

#define CRLF "\r\n"
#define BLANKS " \t"

static hutch_status malformed(const char *what, hutch_error **err)
{
    return error_set(err, HUTCH_ERR_INVALID, "the multipart body has %s", what);
}

/* Returns what follows the value. Some clients escape a backslash, and others send it bare. */
static const char *read_value(const char *at, struct buffer *out)
{
    if (*at != '"') {
        size_t size = strcspn(at, ";" BLANKS);
        buffer_append(out, at, size);
        return at + size;
    }
    for (at++; *at && *at != '"'; at++) {
        at += *at == '\\' && (at[1] == '\\' || at[1] == '"');
        buffer_append(out, at, 1);
    }
    return *at ? at + 1 : NULL;
}

/* Sets `out` to a parameter of a header such as `form-data; name="file"`, or empties it. */
static hutch_status read_parameter(const char *header, const char *name, struct buffer *out,
                                   hutch_error **err)
{
    for (const char *at = header; (at = strchr(at, ';'));) {
        at += 1 + strspn(at + 1, BLANKS);
        size_t size = strcspn(at, "=;");
        bool is_wanted = size == strlen(name) && strncasecmp(at, name, size) == 0;
        if (at[size] != '=')
            continue;
        buffer_truncate(out, 0);
        if (!(at = read_value(at + size + 1, out)))
            return malformed("a quote that is not closed", err);
        if (is_wanted)
            return buffer_check(out, err);
    }
    buffer_truncate(out, 0);
    return HUTCH_OK;
}

hutch_status multipart_begin(struct multipart *self, const char *type, hutch_error **err)
{
    AUTO(buffer_done) struct buffer boundary = {0};
    TRY(read_parameter(type, "boundary", &boundary, err));
    if (boundary.size == 0 || boundary.size > MULTIPART_MAX_BOUNDARY)
        return malformed("no boundary of 1 to 70 bytes in its Content-Type", err);
    buffer_printf(&self->delimiter, CRLF "--%s", boundary.data);
    buffer_printf(&self->bytes, CRLF); /* so that the first delimiter is like the others */
    return buffer_check(&self->delimiter, err);
}

void multipart_feed(struct multipart *self, struct slice bytes)
{
    buffer_consume(&self->bytes, self->taken);
    self->taken = 0;
    buffer_append(&self->bytes, bytes.data, bytes.size);
}

static struct slice rest_of(const struct multipart *self)
{
    return (struct slice){buffer_text(&self->bytes) + self->taken, self->bytes.size - self->taken};
}

/* `filename*` is CHARSET'LANGUAGE'ESCAPED (RFC 8187). */
static hutch_status read_disposition(struct multipart *self, const char *value, hutch_error **err)
{
    AUTO(buffer_done) struct buffer extended = {0};
    TRY(read_parameter(value, "name", &self->name, err));
    TRY(read_parameter(value, "filename", &self->filename, err));
    TRY(read_parameter(value, "filename*", &extended, err));
    const char *quote = strrchr(buffer_text(&extended), '\'');
    if (!quote)
        return HUTCH_OK;
    buffer_truncate(&self->filename, 0);
    if (!decode_percents(slice_of(quote + 1), &self->filename) ||
        strlen(buffer_text(&self->filename)) != self->filename.size)
        return malformed("a file name with a wrong % escape", err);
    return buffer_check(&self->filename, err);
}

static hutch_status read_head(struct multipart *self, struct slice head, hutch_error **err)
{
    static const char wanted[] = "content-disposition:";
    if (memchr(head.data, '\0', head.size))
        return malformed("a NUL in a header", err);
    AUTO_FREE char *copy = strndup(head.data, head.size);
    if (!copy)
        return error_no_memory(err);
    buffer_truncate(&self->name, 0);
    buffer_truncate(&self->filename, 0);
    for (char *rest = copy, *line; (line = strsep(&rest, CRLF));)
        if (strncasecmp(line, wanted, strlen(wanted)) == 0)
            return read_disposition(self, line, err);
    return HUTCH_OK;
}

/* It starts with the end of the delimiter's line. */
static hutch_status take_head(struct multipart *self, enum multipart_event *event,
                              hutch_error **err)
{
    struct slice rest = rest_of(self);
    bool is_long = rest.size >= MULTIPART_MAX_HEAD;
    const char *end = memmem(rest.data, is_long ? MULTIPART_MAX_HEAD : rest.size, CRLF CRLF, 4);
    if (!end)
        return is_long ? malformed("a part whose headers are too long", err) : HUTCH_OK;
    struct slice head = {rest.data, (size_t)(end - rest.data)};
    TRY(read_head(self, head, err));
    self->taken += head.size + 4;
    self->place = IN_PART;
    *event = MULTIPART_PART;
    return HUTCH_OK;
}

/* How much of `rest` is surely data. A delimiter counts only with the right two bytes after it. */
static size_t find_delimiter(const struct multipart *self, struct slice rest, bool *is_found)
{
    const struct buffer *delimiter = &self->delimiter;
    const char *end = rest.data + rest.size;
    for (const char *at = rest.data; (at = memchr(at, '\r', (size_t)(end - at))); at++) {
        if ((size_t)(end - at) < delimiter->size + 2)
            return (size_t)(at - rest.data);
        const char *after = at + delimiter->size;
        *is_found = at[1] == '\n' && memcmp(at, delimiter->data, delimiter->size) == 0 &&
                    (memcmp(after, "--", 2) == 0 || memchr(CRLF BLANKS, *after, 4));
        if (*is_found)
            return (size_t)(at - rest.data);
    }
    return rest.size;
}

static void pass_delimiter(struct multipart *self)
{
    self->taken += self->delimiter.size;
    self->place = *rest_of(self).data == '-' ? IN_EPILOGUE : IN_HEAD;
}

hutch_status multipart_next(struct multipart *self, enum multipart_event *event, struct slice *data,
                            hutch_error **err)
{
    bool is_found = false;
    TRY(buffer_check(&self->bytes, err));
    *event = MULTIPART_HUNGRY;
    *data = (struct slice){"", 0};
    if (self->place == IN_PART) {
        *data = (struct slice){rest_of(self).data, find_delimiter(self, rest_of(self), &is_found)};
        self->taken += data->size;
        *event = data->size ? MULTIPART_DATA : is_found ? MULTIPART_PART_END : MULTIPART_HUNGRY;
        if (*event == MULTIPART_PART_END)
            pass_delimiter(self);
        return HUTCH_OK;
    }
    if (self->place == IN_PREAMBLE)
        self->taken += find_delimiter(self, rest_of(self), &is_found);
    if (is_found)
        pass_delimiter(self);
    if (self->place == IN_EPILOGUE)
        *event = MULTIPART_END;
    return self->place == IN_HEAD ? take_head(self, event, err) : HUTCH_OK;
}

void multipart_done(struct multipart *self)
{
    buffer_done(&self->name);
    buffer_done(&self->filename);
    buffer_done(&self->delimiter);
    buffer_done(&self->bytes);
}
