/* Whom a file call acts as, and where its paths lead. */
#include "server/e2b/envd/files.h"

#include <limits.h>

#include "server/e2b/users.h"

static hutch_status find_home(struct e2b_files *files, hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    hutch_status status = hutch_files_home(files->box, files->user, &files->options, &home, err);
    if (status == HUTCH_ERR_INVALID)
        return error_wrap(err, HUTCH_ERR_AUTH, "invalid username");
    TRY(status);
    files->home = arena_printf(&files->call->api.arena, "%s", home);
    return arena_check(&files->call->api.arena, err);
}

hutch_status e2b_files_begin(struct e2b_call *call, struct e2b_files *out, hutch_error **err)
{
    const char *root = e2b_root(&call->sandbox), *user;
    TRY(e2b_user_of(call, &user, err));
    *out = (struct e2b_files){call, call->sandbox.handle,
                              HUTCH_FILE_OPTIONS(.user = root ?: user, .cancel = call->api.cancel),
                              root ? user ?: json_member_text(call->sandbox.info, "user") : NULL,
                              user};
    out->home = e2b_stand_in_home(&call->sandbox);
    return user ? find_home(out, err) : HUTCH_OK;
}

void e2b_path_append(struct buffer *path, const char *steps)
{
    for (size_t size; *(steps += strspn(steps, "/")); steps += size) {
        size = strcspn(steps, "/");
        const char *slash = strrchr(buffer_text(path), '/');
        if (size > 2 || strspn(steps, ".") < size)
            buffer_printf(path, "/%.*s", (int)size, steps);
        else if (size == 2 && slash)
            buffer_truncate(path, (size_t)(slash - path->data));
    }
}

hutch_status e2b_files_path(struct e2b_files *files, const char *given, const char **out,
                            hutch_error **err)
{
    AUTO(buffer_done) struct buffer path = {0};
    if (!given || !*given)
        given = json_member_text(files->call->sandbox.info, "cwd");
    if (strlen(given) >= PATH_MAX)
        return error_errno(err, ENAMETOOLONG, "use %.200s...", given);
    if (*given == '~' && given[1] && given[1] != '/')
        return error_set(err, HUTCH_ERR_INVALID, "cannot expand %s: only ~ and ~/ name a home",
                         given);
    if (*given == '/') {
        buffer_printf(&path, "%s", given);
    } else {
        if (!files->home)
            TRY(find_home(files, err));
        e2b_path_append(&path, files->home);
        e2b_path_append(&path, given + (*given == '~'));
    }
    TRY(buffer_check(&path, err));
    *out = arena_printf(&files->call->api.arena, "%s", path.size ? path.data : "/");
    return arena_check(&files->call->api.arena, err);
}

hutch_status e2b_files_get_path(struct e2b_files *files, const char *key, const char **out,
                                hutch_error **err)
{
    const char *given = NULL;
    TRY(e2b_get_text(files->call->body, key, &given, err));
    return e2b_files_path(files, given, out, err);
}
