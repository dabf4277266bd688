/* A sandbox's files. A path is any bytes but NUL, is resolved inside the box, and starts at
 * /workspace unless it is absolute. Calls act as the sandbox's user, within its limits. */
#ifndef HUTCH_FILES_H
#define HUTCH_FILES_H

#include <hutch/sandbox.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hutch_file_type {
    HUTCH_FILE_REGULAR,
    HUTCH_FILE_DIRECTORY,
    HUTCH_FILE_SYMLINK,
    HUTCH_FILE_OTHER,
} hutch_file_type;

/* Only the library makes these, so a later version may add to the end. */
typedef struct hutch_file_entry {
    const char *path;
    const char *target; /* of a symbolic link; otherwise NULL */
    hutch_file_type type;
    uint32_t mode; /* 0 to 07777 */
    uint64_t size;
    int64_t modified_ms;  /* since the epoch */
    uint32_t modified_ns; /* the nanoseconds that `modified_ms` leaves out */
    int64_t changed_secs; /* its ctime, since the epoch */
    uint32_t uid, gid;
    /* The hutch_file_type of what it leads to: the same as `type`, except for a link. For a link it
     * is -1 if it leads nowhere, or without HUTCH_FILE_FOLLOW or HUTCH_FILE_DETAILS. */
    int target_type;
    int64_t accessed_ms; /* since the epoch; 0 from an older guest */

    /* These are set only with HUTCH_FILE_DETAILS. */
    const char *owner, *group; /* names in the box, or else numbers */
    /* Its extended attributes in the `user` namespace that are text, as user.NAME=VALUE. */
    const char *const *attributes;
    const char *real_path; /* of what a link leads to; otherwise NULL */
    uint32_t target_mode;  /* of what it leads to */
} hutch_file_entry;

enum {
    /* For list, remove and watch: take in all beneath a folder. */
    HUTCH_FILE_RECURSIVE = 1 << 0,
    /* For write, mkdir and update: use `mode`. */
    HUTCH_FILE_MODE = 1 << 1,
    /* For search: the query is a Perl-style regular expression, and not plain text. */
    HUTCH_FILE_REGEX = 1 << 2,
    HUTCH_FILE_IGNORE_CASE = 1 << 3,
    /* For stat and list: a link's entry has the mode, size, owner and times of what it leads to. */
    HUTCH_FILE_FOLLOW = 1 << 4,
    /* For stat, mkdir, rename and remove: fail where lstat(2), mkdir(2), rename(2) or unlink(2)
     * would, and make no parents. */
    HUTCH_FILE_STRICT = 1 << 5,
    /* For rename and write: fail if the file to be made exists. */
    HUTCH_FILE_NO_REPLACE = 1 << 6,
    /* For search and changes: the sandbox's secrets read [REDACTED] in lines and in the patch. */
    HUTCH_FILE_REDACT = 1 << 7,
    /* For edit: replace every occurrence. */
    HUTCH_FILE_REPLACE_ALL = 1 << 8,
    /* For list and search: leave out what git ignores, and enter no `.git`. */
    HUTCH_FILE_GITIGNORE = 1 << 9,
    /* For mark: take in what git ignores. */
    HUTCH_FILE_IGNORED = 1 << 10,
    /* For stat and list: set every member of an entry. For events: give them entries. */
    HUTCH_FILE_DETAILS = 1 << 11,
    /* For write: do not wait for the disk. A power cut may then leave the file empty or partial. */
    HUTCH_FILE_NO_SYNC = 1 << 12,
};

/* Callbacks run on the calling thread. Returning false ends the call early, with success. */
typedef bool (*hutch_entry_fn)(const hutch_file_entry *entry, void *payload);
typedef bool (*hutch_match_fn)(const char *path, uint64_t line, const char *text, size_t size,
                               void *payload);
/* `path` is from the top of the tree. `target` is NULL unless a download skips a symbolic link. */
typedef void (*hutch_skip_fn)(const char *path, const char *target, void *payload);

/* A failure of either of these ends the call, and is what the call returns. */
typedef hutch_status (*hutch_file_sink_fn)(const void *data, size_t size, void *payload,
                                           hutch_error **err);
/* Gives the next bytes, which must last until it is called again. A size of 0 is the end. */
typedef hutch_status (*hutch_file_source_fn)(const void **data, size_t *size, void *payload,
                                             hutch_error **err);

/* Each call reads the members that name it. */
typedef struct hutch_file_options {
    size_t size;
    uint32_t flags;            /* HUTCH_FILE_* */
    uint32_t mode;             /* 0 to 07777 */
    uint64_t offset;           /* read: where to start */
    uint64_t length;           /* read: the most bytes; default: all */
    const char *glob;          /* list, search: only the paths that match */
    const char *const *ignore; /* upload, download, search, watch, mark: globs to leave out */
    uint64_t max_matches;      /* search; default: 1,000 */
    uint64_t interval_ms;      /* watch: the least time between two looks; default: 250 */
    const char *user;          /* default: the sandbox's */
    hutch_cancel *cancel;
    /* How long the box may be silent, or how far it may fall behind 1,000 bytes a second; default:
     * 10 minutes. */
    uint64_t silence_ms;
    const char *const *include; /* download: globs to take that would be skipped */
    /* download: hears of each entry that is skipped. list, search, changes: hears of each path that
     * is left out because git ignores it; a folder is one path. */
    hutch_skip_fn on_skip;
    void *payload;
    /* write, mkdir, rename, update: who is to own the file that is written or updated, and each
     * folder that is made. It is USER or USER:GROUP, by name or number. An empty side is left as it
     * would be. Only root may give a file away. */
    const char *owner;
    /* write: extended attributes to set, as user.NAME=VALUE. An item with no '=' removes those
     * whose names start with it, which the file would otherwise keep. */
    const char *const *attributes;
    uint64_t depth; /* list, with HUTCH_FILE_RECURSIVE: the most levels; default: all */
    /* read: is given the file that was opened, and `payload`, before any of its bytes. */
    hutch_entry_fn on_open;
} hutch_file_options;
#define HUTCH_FILE_OPTIONS(...)                         \
    {                                                   \
        .size = sizeof(hutch_file_options), __VA_ARGS__ \
    }

/* The bytes are followed by a NUL. `size` may be NULL. */
HUTCH_API hutch_status hutch_files_read(hutch_sandbox *sandbox, const char *path,
                                        const hutch_file_options *options, char **data,
                                        size_t *size, hutch_error **err);
/* The same into a descriptor, in constant memory. */
HUTCH_API hutch_status hutch_files_read_fd(hutch_sandbox *sandbox, const char *path, int fd,
                                           const hutch_file_options *options, hutch_error **err);
/* The same, piece by piece, into a callback. */
HUTCH_API hutch_status hutch_files_read_stream(hutch_sandbox *sandbox, const char *path,
                                               const hutch_file_options *options,
                                               hutch_file_sink_fn callback, void *payload,
                                               hutch_error **err);

/* Makes the parents, then replaces the file whole or not at all, even if the power is cut.
 * Without HUTCH_FILE_MODE it keeps its mode, or gets 0644. A file that is itself mounted is
 * overwritten in place, once all the data has come. */
HUTCH_API hutch_status hutch_files_write(hutch_sandbox *sandbox, const char *path, const void *data,
                                         size_t size, const hutch_file_options *options,
                                         hutch_error **err);
/* The same with all that a descriptor holds, in constant memory. It is on the disk on return. */
HUTCH_API hutch_status hutch_files_write_fd(hutch_sandbox *sandbox, const char *path, int fd,
                                            const hutch_file_options *options, hutch_error **err);
/* The same, piece by piece, from a callback. */
HUTCH_API hutch_status hutch_files_write_stream(hutch_sandbox *sandbox, const char *path,
                                                const hutch_file_options *options,
                                                hutch_file_source_fn callback, void *payload,
                                                hutch_error **err);

/* Describes a link itself. Free the entry with hutch_free. */
HUTCH_API hutch_status hutch_files_stat(hutch_sandbox *sandbox, const char *path,
                                        const hutch_file_options *options, hutch_file_entry **out,
                                        hutch_error **err);
HUTCH_API hutch_status hutch_files_exists(hutch_sandbox *sandbox, const char *path,
                                          const hutch_file_options *options, bool *out,
                                          hutch_error **err);
HUTCH_API hutch_status hutch_files_list(hutch_sandbox *sandbox, const char *path,
                                        const hutch_file_options *options, hutch_entry_fn on_entry,
                                        void *payload, hutch_error **err);
/* The absolute path with no link, "." or ".." in it, as realpath(3) gives. Free it with hutch_free.
 */
HUTCH_API hutch_status hutch_files_resolve(hutch_sandbox *sandbox, const char *path,
                                           const hutch_file_options *options, char **out,
                                           hutch_error **err);

/* The home folder of the box's user `user`, or for NULL of the sandbox's. Fails with
 * HUTCH_ERR_INVALID if there is no such user. Free it with hutch_free. */
HUTCH_API hutch_status hutch_files_home(hutch_sandbox *sandbox, const char *user,
                                        const hutch_file_options *options, char **out,
                                        hutch_error **err);

/* Sets the `owner` and the `mode` that `options` has, as chown(2) and chmod(2) would. */
HUTCH_API hutch_status hutch_files_update(hutch_sandbox *sandbox, const char *path,
                                          const hutch_file_options *options, hutch_error **err);
/* Makes the parents too. A folder that exists is no error. */
HUTCH_API hutch_status hutch_files_mkdir(hutch_sandbox *sandbox, const char *path,
                                         const hutch_file_options *options, hutch_error **err);
HUTCH_API hutch_status hutch_files_rename(hutch_sandbox *sandbox, const char *from, const char *to,
                                          const hutch_file_options *options, hutch_error **err);
HUTCH_API hutch_status hutch_files_remove(hutch_sandbox *sandbox, const char *path,
                                          const hutch_file_options *options, hutch_error **err);
/* Copies a file, or a folder and all in it, to exactly `to`, inside the box. */
HUTCH_API hutch_status hutch_files_copy(hutch_sandbox *sandbox, const char *from, const char *to,
                                        const hutch_file_options *options, hutch_error **err);

/* Replaces the one occurrence of `find`, or fails with HUTCH_ERR_EDIT_NOT_FOUND or
 * HUTCH_ERR_EDIT_NOT_UNIQUE. What others write meanwhile is kept. It fails with HUTCH_ERR_CONFLICT
 * if a program keeps the file open for writing. */
HUTCH_API hutch_status hutch_files_edit(hutch_sandbox *sandbox, const char *path, const char *find,
                                        const char *replace, const hutch_file_options *options,
                                        hutch_error **err);
/* Finds the lines, counted from 1, that hold `query` in the text files at or beneath `path`. */
HUTCH_API hutch_status hutch_files_search(hutch_sandbox *sandbox, const char *path,
                                          const char *query, const hutch_file_options *options,
                                          hutch_match_fn on_match, void *payload,
                                          hutch_error **err);

/* Copy a file, or a folder and all in it, to exactly the path that is given. The copy is on the
 * disk on return. A download never writes outside `local`. If that is a folder already, it skips
 * git's own files and the links that lead out of it. */
HUTCH_API hutch_status hutch_files_upload(hutch_sandbox *sandbox, const char *local,
                                          const char *remote, const hutch_file_options *options,
                                          hutch_error **err);
HUTCH_API hutch_status hutch_files_download(hutch_sandbox *sandbox, const char *remote,
                                            const char *local, const hutch_file_options *options,
                                            hutch_error **err);

#ifdef __cplusplus
}
#endif

#endif
