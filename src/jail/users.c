#include "jail/users.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>

#include "jail/ids.h"
#include "protocol/guest.h"

DEFINE_AUTO(FILE *, fclose)

/* Non-blocking, since the workload may have put a FIFO there. A missing table is an empty one. */
static FILE *open_table(int root, const char *path)
{
    AUTO_CLOSE int fd = openat(root, path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    FILE *table = fd < 0 ? NULL : fdopen(fd, "r");
    if (table)
        take_fd(&fd);
    return table;
}

static bool parse_id(const char *text, uint32_t *id)
{
    size_t digits = strspn(text, "0123456789");
    *id = (uint32_t)strtoul(text, NULL, 10);
    return digits > 0 && !text[digits] && strtoull(text, NULL, 10) < UINT32_MAX;
}

static bool find_user(int root, const char *name, struct user *user)
{
    bool numeric = parse_id(name, &user->uid);
    user->gid = 0; /* as in Docker, which images that accept any UID rely on */
    AUTO(fclosep) FILE *table = open_table(root, "etc/passwd");
    for (struct passwd *entry; table && (entry = fgetpwent(table));) {
        if (entry->pw_dir &&
            (numeric ? entry->pw_uid == user->uid : !strcmp(entry->pw_name, name))) {
            user->uid = entry->pw_uid;
            user->gid = entry->pw_gid;
            snprintf(user->name, sizeof(user->name), "%s", entry->pw_name);
            snprintf(user->home, sizeof(user->home), "%s", entry->pw_dir);
            snprintf(user->shell, sizeof(user->shell), "%s", entry->pw_shell ?: "");
            return true;
        }
    }
    return numeric;
}

static bool find_group(int root, const char *name, struct user *user)
{
    if (parse_id(name, &user->gid))
        return true;
    AUTO(fclosep) FILE *table = open_table(root, "etc/group");
    for (struct group *entry; table && (entry = fgetgrent(table));) {
        if (strcmp(entry->gr_name, name) == 0) {
            user->gid = entry->gr_gid;
            return true;
        }
    }
    return false;
}

static void collect_groups(int root, struct user *user)
{
    AUTO(fclosep) FILE *table = open_table(root, "etc/group");
    for (struct group *entry; table && (entry = fgetgrent(table));) {
        /* setgroups would refuse the whole list for one id that the box lacks. */
        if (entry->gr_gid >= IDS_COUNT)
            continue;
        for (char **member = entry->gr_mem; member && *member; member++)
            if (strcmp(*member, user->name) == 0 && user->group_count < ARRAY_SIZE(user->groups))
                user->groups[user->group_count++] = entry->gr_gid;
    }
}

hutch_status user_resolve_any(int root, const char *text, struct user *out, hutch_error **err)
{
    AUTO_FREE char *name = strdup(text ? text : "0");
    if (!name)
        return error_no_memory(err);
    char *group = strchr(name, ':');
    if (group)
        *group++ = '\0';

    struct user user = {.home = HUTCH_WORKSPACE};
    if (!find_user(root, name, &user))
        return error_explain(err, HUTCH_ERR_INVALID,
                             "give a name from its /etc/passwd, or a number",
                             "the box has no user '%s'", name);
    if (text && !group)
        collect_groups(root, &user);
    if (group && !find_group(root, group, &user))
        return error_explain(err, HUTCH_ERR_INVALID, "give a name from its /etc/group, or a number",
                             "the box has no group '%s'", group);
    *out = user;
    return HUTCH_OK;
}

hutch_status user_resolve(int root, const char *text, struct user *out, hutch_error **err)
{
    struct user user;
    TRY(user_resolve_any(root, text, &user, err));
    if (user.uid >= IDS_COUNT || user.gid >= IDS_COUNT)
        return error_explain(err, HUTCH_ERR_INVALID, "use ids from 0 to 65535",
                             "user '%s' is outside a box's ids", text);
    *out = user;
    return HUTCH_OK;
}

bool user_find(uid_t uid, struct user *out)
{
    char number[16];
    snprintf(number, sizeof(number), "%u", uid);
    *out = (struct user){0};
    AUTO_CLOSE int root = open("/", O_PATH | O_CLOEXEC);
    return find_user(root, number, out) && *out->name;
}

bool user_has_group(gid_t gid)
{
    return user_find_group(gid, NULL, 0);
}

bool user_find_group(gid_t gid, char *name, size_t size)
{
    AUTO(fclosep) FILE *table = open_table(AT_FDCWD, "/etc/group");
    for (struct group *entry; table && (entry = fgetgrent(table));)
        if (entry->gr_gid == gid)
            return snprintf(name, size, "%s", entry->gr_name) >= 0;
    return false;
}
