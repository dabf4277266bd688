/* GUEST_FILES: the worker, and what its calls share. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "guest/exec.h"
#include "guest/files/calls.h"
#include "guest/worker.h"
#include "tree/ignore.h"
#include "tree/missing.h"
#include "tree/unpack.h"

static files_call_fn *const calls[] = {
    [FILES_READ] = files_read,           [FILES_UNPACK] = files_unpack,
    [FILES_PACK] = files_pack,           [FILES_STAT] = files_stat,
    [FILES_LIST] = files_list,           [FILES_MKDIR] = files_mkdir,
    [FILES_RENAME] = files_rename,       [FILES_REMOVE] = files_remove,
    [FILES_EDIT] = files_edit,           [FILES_SEARCH] = files_search,
    [FILES_COPY] = files_copy,           [FILES_RESOLVE] = files_resolve,
    [FILES_UNPACK_HOLES] = files_unpack, [FILES_HOME] = files_home,
    [FILES_UPDATE] = files_update,
};

static volatile sig_atomic_t stopped;

static void on_stop(int signal_number)
{
    stopped = true;
}

void files_defer_stop(void)
{
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_stop}, NULL);
    signal(SIGXFSZ, SIG_IGN);
}

hutch_status files_check_stop(hutch_error **err)
{
    return stopped ? error_explain(err, HUTCH_ERR_CANCELLED, "try again",
                                   "something in the box stopped the call")
                   : HUTCH_OK;
}

hutch_status files_feed(void *unpack, const char *data, size_t size, hutch_error **err)
{
    TRY(files_check_stop(err));
    return unpack_feed(unpack, data, size, err);
}

hutch_status files_answer(unsigned tag, struct buffer *fields, hutch_error **err)
{
    AUTO(buffer_done) struct buffer field = {0};
    message_put_nested(&field, tag, fields);
    TRY(buffer_check(&field, err));
    if (fwrite(field.data, field.size, 1, stdout) != 1)
        return error_errno(err, errno, "answer");
    return HUTCH_OK;
}

void files_put_path(struct buffer *fields, const char *top, const char *below)
{
    struct buffer path = {0};
    for (size_t length; *(top += strspn(top, "/")); top += length) {
        length = strcspn(top, "/");
        if (length != 1 || *top != '.')
            buffer_printf(&path, "/%.*s", (int)length, top);
    }
    if (below || path.size == 0)
        buffer_printf(&path, "/%s", below ? below : "");
    buffer_append(&path, "", 1);
    message_put_nested(fields, FILES_TAG_PATH, &path);
}

struct filter {
    struct ignore *rules;
    struct walk inner;
};

static hutch_status filter_entry(struct walk_entry *entry, void *payload, hutch_error **err)
{
    const struct filter *filter = payload;
    enum ignore_kind kind;
    TRY(ignore_check_entry(filter->rules, entry, &kind, err));
    if (kind == IGNORE_IGNORED) {
        struct buffer fields = {0};
        message_put_string(&fields, FILES_TAG_PATH, entry->path);
        TRY(files_answer(FILES_TAG_LEFT_OUT, &fields, err));
    } else {
        TRY(filter->inner.visit(entry, filter->inner.payload, err));
    }
    entry->skip |= kind != IGNORE_KEPT;
    return HUTCH_OK;
}

hutch_status files_walk(const char *path, struct message request, struct walk walk,
                        hutch_error **err)
{
    AUTO(strv_done) struct strv globs = {0};
    message_list(request, FILES_TAG_IGNORE, &globs);
    TRY(strv_check(&globs, err));
    walk.ignore = strv_list(&globs);
    walk.skip_forbidden = true;
    if (!(message_number(request, FILES_TAG_FLAGS) & HUTCH_FILE_GITIGNORE))
        return walk_tree(AT_FDCWD, path, &walk, err);

    AUTO_CLOSE int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return error_errno(err, errno, "open %s", path);
    AUTO(ignore_freep) struct ignore *rules = NULL;
    TRY(ignore_open(dir, path, &rules, err));
    struct filter filter = {rules, walk};
    walk.visit = filter_entry;
    walk.payload = &filter;
    return walk_tree(AT_FDCWD, path, &walk, err);
}

/* "No such file" is puzzling for a symlink that a listing shows. */
static hutch_status explain_missing(struct message request, hutch_status status, hutch_error **err)
{
    const char *target = message_string(request, FILES_TAG_TARGET);
    AUTO(buffer_done) struct buffer link = {0};
    if (status != HUTCH_ERR_FILE_NOT_FOUND ||
        !(missing_explain_link(message_string(request, FILES_TAG_PATH), &link) ||
          (target && missing_explain_link(target, &link))))
        return status;
    AUTO(error_clear) hutch_error *plain = TAKE_PTR(*err);
    status =
        error_explain(err, status, "mount or copy in the link's target, or make the link again",
                      "%s; %s", hutch_error_message(plain), buffer_text(&link));
    error_set_errnum(err, error_errnum(plain));
    return status;
}

static hutch_status work(struct message request, hutch_error **err)
{
    uint64_t call = files_call_of(request);
    const char *path = message_string(request, FILES_TAG_PATH);
    if (call >= ARRAY_SIZE(calls) || !calls[call])
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "start the box again",
                             "the box's guest is older than this call");
    if (!path || *path != '/')
        return error_set(err, HUTCH_ERR_PROTOCOL, "the request names no path");
    TRY(explain_missing(request, calls[call](path, request, err), err));
    return fflush(stdout) == 0 ? HUTCH_OK : error_errno(err, errno, "answer");
}

/* Undoes files_defer_stop for the next call. */
static hutch_status work_and_reset(struct message request, hutch_error **err)
{
    hutch_status status = work(request, err);
    signal(SIGTERM, SIG_DFL);
    stopped = false;
    return status;
}

static hutch_status serve(struct message first, hutch_error **err)
{
    return worker_serve(first, work_and_reset, err);
}

hutch_status files_start(struct stream *stream, struct message request, hutch_error **err)
{
    uint64_t call = files_call_of(request);
    if (call == FILES_SEARCH) /* it takes far longer than a fork */
        return exec_start_worker(stream, request, work, err);
    return exec_start_call(stream, request, serve,
                           call == FILES_UNPACK || call == FILES_UNPACK_HOLES, err);
}
