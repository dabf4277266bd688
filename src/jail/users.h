/* A box's users, from its own /etc/passwd and /etc/group. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

struct user {
    uid_t uid;
    gid_t gid;
    char name[64]; /* empty for an id with no entry */
    char home[256];
    char shell[128]; /* may be empty */
    gid_t groups[32];
    size_t group_count;
};

static inline const char *user_shell(const struct user *user)
{
    return *user->shell ? user->shell : "/bin/sh";
}

/* Resolves NAME or UID, with an optional :GROUP or :GID, under the folder `root`. NULL is root.
 * A group that is named is the user's only one. */
hutch_status user_resolve(int root, const char *text, struct user *out, hutch_error **err);
/* The same outside hutch's jail, where ids are not limited to IDS_COUNT. OpenShift's are above a
 * billion. */
hutch_status user_resolve_any(int root, const char *text, struct user *out, hutch_error **err);

/* Looks up a UID in this process's own /etc/passwd. */
bool user_find(uid_t uid, struct user *out);
/* Whether this process's own /etc/group names a GID. */
bool user_has_group(gid_t gid);
/* The same, and gives the name. */
bool user_find_group(gid_t gid, char *name, size_t size);
