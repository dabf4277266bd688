/* Describes a file as an ENTRY. */
#include <stdio.h>
#include <sys/xattr.h>

#include "base/clock.h"
#include "base/text.h"
#include "guest/files/calls.h"
#include "jail/users.h"

enum {
    MAX_ATTRIBUTES = 256 << 10 /* bytes of one file's, so that its ENTRY fits a field */
};

static void put_names(struct files_describer *self, struct buffer *fields, const struct stat *stat)
{
    if (!*self->owner || self->uid != stat->st_uid) {
        struct user user;
        self->uid = stat->st_uid;
        if (user_find(self->uid, &user))
            snprintf(self->owner, sizeof(self->owner), "%s", user.name);
        else
            snprintf(self->owner, sizeof(self->owner), "%u", self->uid);
    }
    if (!*self->group || self->gid != stat->st_gid) {
        self->gid = stat->st_gid;
        if (!user_find_group(self->gid, self->group, sizeof(self->group)))
            snprintf(self->group, sizeof(self->group), "%u", self->gid);
    }
    message_put_string(fields, FILES_TAG_OWNER, self->owner);
    message_put_string(fields, FILES_TAG_GROUP, self->group);
}

static void put_attributes(struct buffer *fields, const char *path)
{
    static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
    /* Most files have none, and the kernel allocates as much as it is offered. */
    ssize_t end = listxattr(path, NULL, 0) > 0 ? listxattr(path, names, sizeof(names)) : 0;
    for (ssize_t at = 0; at < end && fields->size < MAX_ATTRIBUTES;
         at += (ssize_t)strlen(names + at) + 1) {
        const char *name = names + at;
        bool is_wanted = text_starts_with(name, "user.") && !strchr(name, '=');
        ssize_t size = is_wanted ? getxattr(path, name, value, sizeof(value)) : -1;
        if (size < 0 || memchr(value, '\0', (size_t)size))
            continue;
        struct buffer item = {0};
        buffer_printf(&item, "%s=%.*s%c", name, (int)size, value, '\0');
        message_put_nested(fields, FILES_TAG_ATTRIBUTE, &item);
    }
}

static void put_paths_details(struct buffer *fields, const char *top, const char *below,
                              bool is_link)
{
    AUTO(buffer_done) struct buffer path = {0}, real = {0};
    buffer_printf(&path, "%s%s%s", top, below ? "/" : "", below ?: "");
    if (is_link && file_resolve(buffer_text(&path), &real, NULL) == HUTCH_OK)
        message_put_string(fields, FILES_TAG_LED_PATH, real.size ? real.data : "/");
    put_attributes(fields, buffer_text(&path));
    fields->failed |= path.failed;
}

void files_put_entry(struct files_describer *self, struct buffer *fields, const char *top,
                     const struct walk_entry *entry)
{
    const struct stat *stat = &entry->stat;
    bool follows = files_asks(self->request, FILES_FOLLOW), is_link = S_ISLNK(stat->st_mode);
    bool has_details = message_number(self->request, FILES_TAG_FLAGS) & HUTCH_FILE_DETAILS;
    files_put_path(fields, top, entry->path);
    message_put_number(fields, FILES_TAG_TYPE, file_type_of(stat));
    char target[PATH_MAX];
    if (is_link && file_read_link(entry->parent, entry->name, target))
        message_put_string(fields, FILES_TAG_TARGET, target);

    struct stat led;
    bool leads =
        is_link && (follows || has_details) && fstatat(entry->parent, entry->name, &led, 0) == 0;
    if (leads)
        message_put_number(fields, FILES_TAG_LED_TYPE, file_type_of(&led));
    if (leads && follows)
        stat = &led;
    message_put_number(fields, FILES_TAG_MODE, stat->st_mode & ALLPERMS);
    message_put_number(fields, FILES_TAG_LENGTH, (uint64_t)stat->st_size);
    message_put_number(fields, FILES_TAG_MODIFIED, clock_ms_of(stat->st_mtim));
    message_put_number(fields, FILES_TAG_NANOSECONDS, (uint64_t)stat->st_mtim.tv_nsec % 1000000);
    message_put_number(fields, FILES_TAG_CHANGED, (uint64_t)stat->st_ctim.tv_sec);
    message_put_number(fields, FILES_TAG_UID, stat->st_uid);
    message_put_number(fields, FILES_TAG_GID, stat->st_gid);
    message_put_number(fields, FILES_TAG_ACCESSED, clock_ms_of(stat->st_atim));
    if (!has_details)
        return;
    put_names(self, fields, stat);
    if (leads || !is_link) {
        message_put_number(fields, FILES_TAG_LED_MODE, (leads ? &led : stat)->st_mode & ALLPERMS);
        put_paths_details(fields, top, entry->path, is_link);
    }
}

hutch_status files_describe(struct files_describer *self, const char *top,
                            const struct walk_entry *entry, hutch_error **err)
{
    struct buffer fields = {0};
    files_put_entry(self, &fields, top, entry);
    return files_answer(FILES_TAG_ENTRY, &fields, err);
}
