/* The calls about who owns a file, and who may use it. */
#include <fcntl.h>
#include <string.h>

#include "guest/files/calls.h"
#include "jail/users.h"

hutch_status files_owner(struct message request, struct file_owner *room,
                         const struct file_owner **out, hutch_error **err)
{
    const char *text = message_string(request, FILES_TAG_OWNER);
    *out = NULL;
    if (!text || !*text)
        return HUTCH_OK;

    AUTO(buffer_done) struct buffer whole = {0};
    bool has_user = *text != ':', has_group = text[strlen(text) - 1] != ':';
    buffer_printf(&whole, "%s%s%s", has_user ? "" : "0", text, has_group ? "" : "0");
    TRY(buffer_check(&whole, err));
    struct user user;
    TRY(user_resolve_any(AT_FDCWD, whole.data, &user, err));
    *room = (struct file_owner){has_user ? user.uid : (uid_t)-1, has_group ? user.gid : (gid_t)-1};
    *out = room;
    return HUTCH_OK;
}

hutch_status files_home(const char *path, struct message request, hutch_error **err)
{
    struct user user;
    struct buffer fields = {0};
    TRY(user_resolve_any(AT_FDCWD, message_string(request, FILES_TAG_OWNER), &user, err));
    files_put_path(&fields, user.home, NULL);
    return files_answer(FILES_TAG_ENTRY, &fields, err);
}

/* The owner goes first, since a change of owner clears the setuid bit. */
hutch_status files_update(const char *path, struct message request, hutch_error **err)
{
    struct file_owner room;
    const struct file_owner *owner;
    TRY(files_owner(request, &room, &owner, err));
    AUTO_CLOSE int file = open(path, O_PATH | O_CLOEXEC);
    if (file < 0)
        return error_errno(err, errno, "change %s", path);
    TRY(file_give(owner, file, "", path, err));
    if (message_number(request, FILES_TAG_FLAGS) & HUTCH_FILE_MODE &&
        chmod(path, message_number(request, FILES_TAG_MODE) & ALLPERMS) < 0)
        return error_errno(err, errno, "change the mode of %s", path);
    return HUTCH_OK;
}
