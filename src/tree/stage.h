/* Builds a file or a tree under a hidden name, then moves it into place with renames, so that a
 * failure before stage_commit changes nothing.
 *
 * A new file or directory is built next to its destination, under a random name. An existing
 * directory keeps its own mode, and gets a hidden subdirectory of that name for its new entries. So
 * every file is newly created, and no symlink is ever followed.
 *
 * The data is synced before the renames, so after a power cut each file is either old or new. The
 * exception is a file that is a mount point, which is overwritten in place (mounted.h). */
#pragma once

#include <hutch/files.h>
#include <sys/types.h>
#include <time.h>

#include "tree/file.h"

struct stage;

struct stage_entry {
    hutch_file_type type;
    const char *name; /* one step of a path; NULL at the top */
    const char *target;
    int mode;                 /* or -1 */
    struct timespec modified; /* or UTIME_OMIT */
    const char *identity;     /* files with the same one become hard links, if they can; or NULL */
};

/* If `path` is a symlink, staging a file replaces it, and staging a directory fails. */
hutch_status stage_new(const char *path, struct stage **out, hutch_error **err);
/* Removes all that was not committed. */
void stage_free(struct stage *stage);
DEFINE_AUTO(struct stage *, stage_free)

/* What a file at the top gets besides its bytes. All of it is borrowed. */
struct stage_extras {
    const struct file_owner *owner; /* of its new parents too; or NULL */
    const char *const *attributes;  /* as preserve_set_attributes takes them; or NULL */
    bool skips_sync;
};
void stage_set_extras(struct stage *stage, struct stage_extras extras);
bool stage_skips_sync(const struct stage *stage);

/* Starts an entry in the folder that is open, or the top. Each is ended by stage_close. */
hutch_status stage_open(struct stage *stage, const struct stage_entry *entry, hutch_error **err);
hutch_status stage_close(struct stage *stage, hutch_error **err);

/* How many entries are open, and the type of the last. */
size_t stage_depth(const struct stage *stage);
hutch_file_type stage_type(const struct stage *stage);
/* The open file, or -1 for a hard link to an earlier one; and its name for errors. */
int stage_fd(const struct stage *stage);
const char *stage_path(const struct stage *stage);
/* The same from the top, which is "". */
const char *stage_path_below(const struct stage *stage);
/* The folder that was already there at the open entry, and at the top; or -1. */
int stage_existing(const struct stage *stage);
int stage_top(const struct stage *stage);

/* Removes an entry that was staged in the open directory. */
hutch_status stage_drop(struct stage *stage, const char *name, hutch_error **err);

/* Makes stage_commit fail, instead of replacing, if something has appeared where a new top goes. */
void stage_forbid_replacing(struct stage *stage);
hutch_status stage_commit(struct stage *stage, hutch_error **err);
/* After stage_commit, puts the renames on the disk too. */
hutch_status stage_sync(const struct stage *stage, hutch_error **err);

/* What a name in a folder is, for one who watches it. */
enum stage_draft {
    STAGE_NO_DRAFT,
    STAGE_DRAFT,
    STAGE_REPLACEMENT /* the draft of a file that exists */
};
enum stage_draft stage_draft_of(const char *name);

/* A new hidden name in the folder of `path`. */
hutch_status stage_name_beside(const char *path, char **out, hutch_error **err);
/* The same for the draft of a mounted file (mounted.h): in /tmp, if that folder is not writable. */
hutch_status stage_name_for_mounted(const char *path, char **out, hutch_error **err);
/* Gives the new file `fd` the owner, the ACL and the attributes of `old`, which it will replace,
 * and says what mode to set once it is written. `old` may be O_PATH. Errors name `shown`. */
hutch_status stage_inherit(int fd, int old, const char *shown, mode_t *mode, hutch_error **err);
