#include "sandbox/files/file_call.h"

#include <sys/stat.h>

#include "base/options.h"
#include "base/redact.h"
#include "base/text.h"
#include "sandbox/request.h"
#include "tree/file.h"
#include "tree/walk.h"

/* These travel as the request's MANNER, and not among its FLAGS. */
#define MANNER_FLAGS (HUTCH_FILE_FOLLOW | HUTCH_FILE_STRICT | HUTCH_FILE_NO_REPLACE)
#define KNOWN_FLAGS                                                                           \
    (HUTCH_FILE_RECURSIVE | HUTCH_FILE_MODE | HUTCH_FILE_REGEX | HUTCH_FILE_IGNORE_CASE |     \
     HUTCH_FILE_REDACT | HUTCH_FILE_REPLACE_ALL | HUTCH_FILE_GITIGNORE | HUTCH_FILE_IGNORED | \
     HUTCH_FILE_DETAILS | HUTCH_FILE_NO_SYNC | MANNER_FLAGS)

hutch_status file_call_check_path(const char *path, hutch_error **err)
{
    if (path && *path)
        return HUTCH_OK;
    return error_explain(err, HUTCH_ERR_INVALID, "name a file, or give . for the working folder",
                         "the path is empty");
}

hutch_status file_call_check_own_name(const char *verb, const char *path, hutch_error **err)
{
    TRY(file_call_check_path(path, err));
    size_t length;
    const char *name = file_last_name(path, &length);
    if (length > 2 || strspn(name, ".") < length)
        return HUTCH_OK;
    return error_explain(err, HUTCH_ERR_INVALID, "end the path with the folder's own name",
                         "will not %s %s", verb, path);
}

hutch_status file_call_copy_options(hutch_file_options *copy, const hutch_file_options *given,
                                    hutch_error **err)
{
    TRY(OPTIONS_COPY(copy, given, err));
    TRY(options_check_flags(copy->flags, KNOWN_FLAGS, err));
    if (copy->mode > ALLPERMS)
        return error_explain(err, HUTCH_ERR_INVALID, "give from 0 to 07777", "%#o is not a mode",
                             copy->mode);
    for (const char *const *item = copy->attributes; item && *item; item++)
        if (!text_starts_with(*item, "user."))
            return error_explain(err, HUTCH_ERR_INVALID, "start its name with 'user.'",
                                 "cannot change the attribute '%.*s'", (int)strcspn(*item, "="),
                                 *item);
    if (copy->mode)
        copy->flags |= HUTCH_FILE_MODE;
    return HUTCH_OK;
}

static unsigned manner_of(uint32_t flags)
{
    return (flags & HUTCH_FILE_FOLLOW ? FILES_FOLLOW : 0) |
           (flags & HUTCH_FILE_STRICT ? FILES_BARE : 0) |
           (flags & HUTCH_FILE_NO_REPLACE ? FILES_NO_REPLACE : 0);
}

hutch_status file_call_prepare(struct file_call *file_call, hutch_sandbox *sandbox,
                               enum files_call call, const char *path,
                               const hutch_file_options *given, hutch_error **err)
{
    const hutch_file_options *options = &file_call->options;
    file_call->sandbox = sandbox;
    TRY(file_call_copy_options(&file_call->options, given, err));
    if (path || (call != FILES_LIST && call != FILES_SEARCH))
        TRY(file_call_check_path(path, err));

    struct buffer *request = &file_call->request;
    bool is_extended = options->owner || options->attributes || options->depth ||
                       options->on_open || options->flags & HUTCH_FILE_DETAILS;
    message_put_number(request, FILES_TAG_CALL, call | (is_extended ? FILES_EXTENDED : 0));
    sandbox_put_path(request, FILES_TAG_PATH, sandbox->cwd, path);
    message_put_number(request, FILES_TAG_FLAGS, options->flags & ~MANNER_FLAGS);
    bool is_transfer = call == FILES_READ || call == FILES_PACK || call == FILES_UNPACK ||
                       call == FILES_UNPACK_HOLES;
    if (!is_transfer && options->flags & MANNER_FLAGS)
        message_put_number(request, FILES_TAG_MANNER, manner_of(options->flags));
    message_put_number(request, FILES_TAG_MODE, options->mode);
    AUTO(strv_done) struct strv globs = {0};
    if (options->glob && *options->glob)
        TRY(glob_expand(options->glob, &globs, err));
    message_put_list(request, FILES_TAG_GLOB, strv_list(&globs));
    if (call == FILES_LIST || call == FILES_SEARCH)
        request_put_workdir(request, sandbox, path);
    message_put_list(request, FILES_TAG_IGNORE, options->ignore);
    message_put_string(request, FILES_TAG_OWNER, options->owner);
    message_put_list(request, FILES_TAG_ATTRIBUTE, options->attributes);
    if (options->depth)
        message_put_number(request, FILES_TAG_DEPTH, options->depth);
    return HUTCH_OK;
}

static hutch_status heed_too(struct file_call *file_call, hutch_cancel *other, hutch_error **err)
{
    TRY(hutch_cancel_new(&file_call->either, err));
    cancel_link(&file_call->links[0], other, file_call->either);
    if (file_call->options.cancel)
        cancel_link(&file_call->links[1], file_call->options.cancel, file_call->either);
    file_call->options.cancel = file_call->either;
    return HUTCH_OK;
}

hutch_status file_call_start(struct file_call *file_call, hutch_error **err)
{
    uint64_t call = files_call_of(message_of(&file_call->request));
    hutch_cancel *for_transfers = file_call->sandbox->provider->transfer_cancel;
    bool has_input = call == FILES_UNPACK || call == FILES_UNPACK_HOLES;
    if (for_transfers && (has_input || call == FILES_READ || call == FILES_PACK))
        TRY(heed_too(file_call, for_transfers, err));
    hutch_status status = work_open(&file_call->work, file_call->sandbox, GUEST_FILES,
                                    &file_call->request, &file_call->options, has_input, err);
    /* An errno from failing to reach the box must not be taken for one about the file. */
    if (status != HUTCH_OK && !file_call->work.call.client)
        error_set_errnum(err, 0);
    return status;
}

hutch_status file_call_run(struct file_call *file_call, hutch_error **err)
{
    TRY(file_call_start(file_call, err));
    return work_finish(&file_call->work, err);
}

hutch_status file_call_malformed(hutch_error **err)
{
    return error_set(err, HUTCH_ERR_PROTOCOL, "the guest's answer is malformed");
}

hutch_status file_call_next(struct file_call *file_call, unsigned tag, struct message *out,
                            hutch_error **err)
{
    const hutch_file_options *options = &file_call->options;
    unsigned found;
    do {
        TRY(work_next_field(&file_call->work, &found, out, err));
        if (found == FILES_TAG_LEFT_OUT && options->on_skip)
            options->on_skip(message_string(*out, FILES_TAG_PATH) ?: "", NULL, options->payload);
    } while (found && found != tag);
    if (!found)
        *out = (struct message){0};
    return !found || message_string(*out, FILES_TAG_PATH) ? HUTCH_OK : file_call_malformed(err);
}

void file_call_done(struct file_call *file_call)
{
    work_done(&file_call->work);
    buffer_done(&file_call->request);
    cancel_unlink(&file_call->links[0]);
    cancel_unlink(&file_call->links[1]);
    hutch_cancel_free(file_call->either);
}

hutch_status file_call_result(const hutch_sandbox *sandbox, hutch_status status, hutch_error **err)
{
    return status == HUTCH_OK ? HUTCH_OK : redact_error(&sandbox->secrets, status, err);
}
