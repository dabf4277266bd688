/* Disks: storage of a fixed size that outlives sandboxes. Each is attached to one at a time, unless
 * it was made to be shared. */
#ifndef HUTCH_DISK_H
#define HUTCH_DISK_H

#include <hutch/sandbox.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* Any number of sandboxes may have it at once, and each sees what the others write. Any user
     * may write to its top folder. Only for the local provider. */
    HUTCH_DISK_SHARED = 1 << 0,
};

typedef struct hutch_disk_options {
    size_t size;
    const char *name; /* required and unique; up to 63 of A-Za-z0-9_.- */
    uint64_t bytes;   /* required; from 16 MiB to 8 TiB */
    hutch_cancel *cancel;
    uint64_t flags; /* HUTCH_DISK_* */
} hutch_disk_options;
#define HUTCH_DISK_OPTIONS(...)                         \
    {                                                   \
        .size = sizeof(hutch_disk_options), __VA_ARGS__ \
    }

/* Makes an empty disk. `id` may be NULL. */
HUTCH_API hutch_status hutch_disk_create(hutch_provider *provider,
                                         const hutch_disk_options *options, char **id,
                                         hutch_error **err);
/* Oldest first, as the JSON that `hutch disk ls --json` prints. */
HUTCH_API hutch_status hutch_disk_list(hutch_provider *provider, char **json, hutch_error **err);
/* By id or name, with all that it holds. One that is attached is HUTCH_ERR_CONFLICT. */
HUTCH_API hutch_status hutch_disk_remove(hutch_provider *provider, const char *disk,
                                         hutch_error **err);

/* Attaches a disk to a sandbox in any state, until it is detached or the sandbox is destroyed. One
 * that is attached in any other way here, or elsewhere and not shared, is HUTCH_ERR_CONFLICT. */
HUTCH_API hutch_status hutch_disk_attach(hutch_sandbox *sandbox, const hutch_volume *volume,
                                         hutch_error **err);
/* By id or name. One that a process is using is HUTCH_ERR_PRECONDITION, and one that this sandbox
 * does not have is HUTCH_ERR_NOT_FOUND. */
HUTCH_API hutch_status hutch_disk_detach(hutch_sandbox *sandbox, const char *disk,
                                         hutch_error **err);

#ifdef __cplusplus
}
#endif

#endif
