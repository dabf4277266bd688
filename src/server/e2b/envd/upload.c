/* POST /files. Each file appears whole or not at all, and those before a failure stay. */
#include "server/e2b/envd/files.h"

#include <ctype.h>
#include <strings.h>

#include "server/e2b/transfer.h"
#include "wire/multipart.h"

#define METADATA_HEADER "x-metadata-"

enum {
    MAX_FILES = 10000,
    MAX_METADATA = 4096, /* bytes of its names and values, which is about what ext4 has for them */
    MAX_METADATA_NAME = 255,
};

struct form {
    struct e2b_upload body;
    struct multipart parser;
    struct e2b_files files;
    struct strv attributes;
    json_t *written; /* the reply */
    json_t *paths;   /* the same, as the keys of an object */
};

static void form_done(struct form *form)
{
    e2b_upload_done(&form->body);
    multipart_done(&form->parser);
    strv_done(&form->attributes);
    json_decref(form->written);
    json_decref(form->paths);
}

/* An upload replaces all of a file's metadata. */
static hutch_status read_metadata(struct caller *caller, struct strv *out, hutch_error **err)
{
    size_t total = 0;
    strv_add(out, E2B_METADATA_PREFIX);
    for (struct http_field field = {0}; caller->calls->next_header(caller, &field);) {
        if (strncasecmp(field.name, METADATA_HEADER, strlen(METADATA_HEADER)) != 0)
            continue;
        const char *key = field.name + strlen(METADATA_HEADER);
        size_t size = strlen(E2B_METADATA_PREFIX) + strlen(key);
        if (!*key || size > MAX_METADATA_NAME)
            return error_set(err, HUTCH_ERR_INVALID, "a metadata key must have 1 to %zu bytes",
                             MAX_METADATA_NAME - strlen(E2B_METADATA_PREFIX));
        if ((total += size + strlen(field.value)) > MAX_METADATA)
            return error_set(err, HUTCH_ERR_INVALID, "a file's metadata may have %d bytes in all",
                             MAX_METADATA);
        strv_addf(out, E2B_METADATA_PREFIX "%s=%s", key, field.value);
        TRY(strv_check(out, err));
        for (char *at = out->items[out->count - 1]; *at != '='; at++)
            *at = (char)tolower((uint8_t)*at);
    }
    return strv_check(out, err);
}

static hutch_status store(struct form *form, const char *given, hutch_file_source_fn source,
                          void *payload, hutch_error **err)
{
    const char *path;
    if (!given || !*given)
        return error_set(err, HUTCH_ERR_INVALID, "a file of the upload has no path");
    if (json_array_size(form->written) == MAX_FILES)
        return error_set(err, HUTCH_ERR_INVALID,
                         "an upload may have %d files, and those were written", MAX_FILES);
    TRY(e2b_files_path(&form->files, given, &path, err));
    if (json_object_get(form->paths, path))
        return error_set(err, HUTCH_ERR_INVALID,
                         "the upload has two files for %s; the first was written", path);

    hutch_file_options options = form->files.options;
    options.flags = HUTCH_FILE_NO_SYNC; /* as with envd, and with a command in the box */
    options.owner = form->files.owner;
    options.attributes = strv_list(&form->attributes);
    TRY(hutch_files_write_stream(form->files.box, path, &options, source, payload, err));
    if (json_object_set_new_nocheck(form->paths, path, json_true()) < 0 ||
        json_array_append_new(form->written, e2b_written_json(path, options.attributes)) < 0)
        return error_no_memory(err);
    return HUTCH_OK;
}

static hutch_status next_event(struct form *form, enum multipart_event *event, struct slice *data,
                               hutch_error **err)
{
    for (;;) {
        const void *more;
        size_t size;
        TRY(multipart_next(&form->parser, event, data, err));
        if (*event != MULTIPART_HUNGRY)
            return HUTCH_OK;
        TRY(e2b_upload_next(&more, &size, &form->body, err));
        if (size == 0)
            return error_set(err, HUTCH_ERR_INVALID, "the multipart body ends too soon");
        multipart_feed(&form->parser, (struct slice){more, size});
    }
}

static hutch_status next_of_part(const void **data, size_t *size, void *payload, hutch_error **err)
{
    enum multipart_event event;
    struct slice piece;
    TRY(next_event(payload, &event, &piece, err));
    *data = piece.data;
    *size = piece.size;
    return HUTCH_OK;
}

static hutch_status store_parts(struct form *form, const char *type, const char *path,
                                hutch_error **err)
{
    TRY(multipart_begin(&form->parser, type, err));
    for (enum multipart_event event = MULTIPART_HUNGRY; event != MULTIPART_END;) {
        TRY(next_event(form, &event, &(struct slice){0}, err));
        if (event == MULTIPART_PART && strcmp(buffer_text(&form->parser.name), "file") == 0)
            TRY(store(form, path && *path ? path : form->parser.filename.data, next_of_part, form,
                      err));
    }
    /* A connection can be used again only once its request has been read. */
    const void *epilogue;
    for (size_t size = 1; size > 0;)
        TRY(e2b_upload_next(&epilogue, &size, &form->body, err));
    return HUTCH_OK;
}

static bool is_type(const char *header, const char *type)
{
    return strcspn(header, "; \t") == strlen(type) && strncasecmp(header, type, strlen(type)) == 0;
}

hutch_status e2b_upload_files(struct e2b_call *call, hutch_error **err)
{
    AUTO(form_done) struct form form = {{call}, .written = json_array(), .paths = json_object()};
    const char *type = e2b_header(call, "content-type");
    TRY(e2b_admit_signed(call, "write", err));
    TRY(read_metadata(call->caller, &form.attributes, err));
    TRY(e2b_files_begin(call, &form.files, err));
    TRY(e2b_upload_begin(&form.body, err));
    if (is_type(type, "multipart/form-data"))
        TRY(store_parts(&form, type, e2b_query(call, "path"), err));
    else if (is_type(type, "application/octet-stream"))
        TRY(store(&form, e2b_query(call, "path"), e2b_upload_next, &form.body, err));
    else
        return error_set(
            err, HUTCH_ERR_INVALID,
            "the Content-Type must be multipart/form-data or application/octet-stream");
    return e2b_reply(call, 200, TAKE_PTR(form.written), err);
}
