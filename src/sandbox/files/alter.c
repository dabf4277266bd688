/* The calls that change files where they are. */
#include <string.h>

#include "sandbox/files/file_call.h"

/* `fields` is what the call adds to its request, or NULL. */
static hutch_status alter(hutch_sandbox *sandbox, enum files_call call, const char *path,
                          const struct buffer *fields, const hutch_file_options *given,
                          hutch_error **err)
{
    AUTO(file_call_done) struct file_call file_call = {0};
    TRY(file_call_prepare(&file_call, sandbox, call, path, given, err));
    if (fields) {
        TRY(buffer_check(fields, err));
        buffer_append(&file_call.request, fields->data, fields->size);
    }
    return file_call_result(sandbox, file_call_run(&file_call, err), err);
}

hutch_status hutch_files_mkdir(hutch_sandbox *sandbox, const char *path,
                               const hutch_file_options *options, hutch_error **err)
{
    return alter(sandbox, FILES_MKDIR, path, NULL, options, err);
}

hutch_status hutch_files_update(hutch_sandbox *sandbox, const char *path,
                                const hutch_file_options *options, hutch_error **err)
{
    return alter(sandbox, FILES_UPDATE, path, NULL, options, err);
}

hutch_status hutch_files_remove(hutch_sandbox *sandbox, const char *path,
                                const hutch_file_options *options, hutch_error **err)
{
    TRY(file_call_result(sandbox, file_call_check_own_name("remove", path, err), err));
    return alter(sandbox, FILES_REMOVE, path, NULL, options, err);
}

static hutch_status alter_to(hutch_sandbox *sandbox, enum files_call call, const char *from,
                             const char *to, const hutch_file_options *options, hutch_error **err)
{
    TRY(file_call_check_path(to, err));
    AUTO(buffer_done) struct buffer fields = {0};
    sandbox_put_path(&fields, FILES_TAG_TARGET, sandbox->cwd, to);
    return alter(sandbox, call, from, &fields, options, err);
}

hutch_status hutch_files_rename(hutch_sandbox *sandbox, const char *from, const char *to,
                                const hutch_file_options *options, hutch_error **err)
{
    TRY(file_call_result(sandbox, file_call_check_own_name("rename", from, err), err));
    return alter_to(sandbox, FILES_RENAME, from, to, options, err);
}

hutch_status hutch_files_copy(hutch_sandbox *sandbox, const char *from, const char *to,
                              const hutch_file_options *options, hutch_error **err)
{
    return alter_to(sandbox, FILES_COPY, from, to, options, err);
}

hutch_status hutch_files_edit(hutch_sandbox *sandbox, const char *path, const char *find,
                              const char *replace, const hutch_file_options *options,
                              hutch_error **err)
{
    if (!find || !*find)
        return error_set(err, HUTCH_ERR_INVALID, "the text to find is empty");
    if (!replace)
        return error_explain(err, HUTCH_ERR_INVALID, "give \"\" to delete the text",
                             "the replacement is NULL");
    AUTO(buffer_done) struct buffer fields = {0};
    message_put_string(&fields, FILES_TAG_QUERY, find);
    message_put_bytes(&fields, FILES_TAG_TEXT, replace, strlen(replace));
    return alter(sandbox, FILES_EDIT, path, &fields, options, err);
}
