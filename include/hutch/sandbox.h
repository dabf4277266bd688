/* Sandboxes: isolated Linux machines, and the providers that make them. */
#ifndef HUTCH_SANDBOX_H
#define HUTCH_SANDBOX_H

#include <hutch/common.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hutch_provider hutch_provider;
typedef struct hutch_sandbox hutch_sandbox;

/* Boxes on this machine, in hutch's own jail. Never freed. */
HUTCH_API hutch_provider *hutch_local(void);

/* Its sandboxes stay, but their handles must be freed first. Does nothing to hutch_local(). */
HUTCH_API void hutch_provider_free(hutch_provider *provider);

HUTCH_API const char *hutch_provider_name(const hutch_provider *provider);

enum {
    HUTCH_CAN_PAUSE = 1 << 0,
    HUTCH_CAN_SNAPSHOT = 1 << 1,
    HUTCH_CAN_TERMINAL = 1 << 2,
    HUTCH_CAN_NETWORK_POLICY = 1 << 3,
    HUTCH_CAN_SIZE = 1 << 4,
    /* One key never gives two sandboxes, even with no locator. */
    HUTCH_CAN_EXACT_KEYS = 1 << 5,
    HUTCH_CAN_DISKS = 1 << 6,
    HUTCH_CAN_STOP = 1 << 7,
    /* Disks can be attached and detached after a sandbox is made. */
    HUTCH_CAN_CHANGE_DISKS = 1 << 8,
};
/* HUTCH_CAN_*. What a provider cannot do fails with HUTCH_ERR_UNSUPPORTED. */
HUTCH_API uint32_t hutch_provider_capabilities(const hutch_provider *provider);

/* Removes what has expired, and what killed processes left behind. Counts the things removed. */
HUTCH_API hutch_status hutch_provider_gc(hutch_provider *provider, size_t *count,
                                         hutch_error **err);

/* Reports what the provider can enforce on this host, and how to mend the rest, as the JSON that
 * `hutch doctor --json` prints. A host that cannot make boxes is a report, not a failure. */
HUTCH_API hutch_status hutch_provider_doctor(hutch_provider *provider, char **json,
                                             hutch_error **err);

/* What a sandbox may reach. Previews work under each. */
typedef enum hutch_network {
    HUTCH_NETWORK_DEFAULT,
    HUTCH_NETWORK_NONE,
    /* All but private addresses and the host's own, unless the allow list opens those. */
    HUTCH_NETWORK_ALL,
    /* Only what is on the allow list, which may be nothing. */
    HUTCH_NETWORK_LIST,
} hutch_network;

typedef enum hutch_mount_mode {
    HUTCH_MOUNT_READ_ONLY,
    HUTCH_MOUNT_WRITABLE,
    /* Of a folder. What the box writes stays in the box: see <hutch/review.h>. */
    HUTCH_MOUNT_COPY_ON_WRITE,
} hutch_mount_mode;

/* Shows a host file or folder in the box. Even read-only, it exposes the secrets and the Unix
 * sockets in it. This and hutch_volume come in arrays, so they can gain only flags. */
typedef struct hutch_mount {
    const char *host;
    const char *path; /* in the box; a relative one starts at /workspace. NULL: as on the host */
    hutch_mount_mode mode;
    uint32_t flags; /* none yet */
} hutch_mount;

enum {
    HUTCH_VOLUME_READ_ONLY = 1 << 0,
};

/* Shows a disk (disk.h) in the box. */
typedef struct hutch_volume {
    const char *disk; /* its id or name */
    const char *path; /* in the box; a relative one starts at /workspace */
    uint32_t flags;   /* HUTCH_VOLUME_* */
} hutch_volume;

enum {
    /* The box is recorded nowhere, and ends with its handle or with this process. */
    HUTCH_SANDBOX_EPHEMERAL = 1 << 0,
    /* Programs in the box may make user namespaces of their own. */
    HUTCH_SANDBOX_NESTED = 1 << 1,
    /* Fail unless the provider, or the locator's lock, makes the key exact. */
    HUTCH_SANDBOX_EXACT_KEY = 1 << 2,
    /* Make the mark "start", for hutch_files_changes. */
    HUTCH_SANDBOX_TRACK_CHANGES = 1 << 3,
    /* Start with a copy of the image and the snapshot, and not on top of them. That takes time and
     * space, but lets an ordinary user's box rename the folders that came from those. */
    HUTCH_SANDBOX_FLAT = 1 << 4,
    /* However its files go, as at its lifetime's end, do so as with HUTCH_DISCARD. */
    HUTCH_SANDBOX_DISCARD = 1 << 5,
    /* The box's user may become the box's own root, with `sudo` and no password. */
    HUTCH_SANDBOX_SUDO = 1 << 6,
    /* With `from`: take the snapshot's secrets too. On boxd a box always does. */
    HUTCH_SANDBOX_INHERIT_SECRETS = 1 << 7,
    /* By default it has all of the host's CPUs, and three quarters of its memory. */
    HUTCH_SANDBOX_HOST_SIZE = 1 << 8,
};

/* A table of your own from keys to sandbox ids, for providers whose keys are best effort. It is
 * asked before the provider is. It must outlive the handles that it was given to. */
typedef struct hutch_locator {
    size_t size;
    /* Stores an id from malloc, or leaves *id NULL. A stale one does no harm. */
    hutch_status (*get)(const char *key, char **id, void *payload, hutch_error **err);
    hutch_status (*set)(const char *key, const char *id, void *payload, hutch_error **err);
    /* The rest are optional. Destroying a sandbox removes its key, if `get` still gives its id. The
     * lock is held from a `get` to its `set` or `remove`. */
    hutch_status (*remove)(const char *key, void *payload, hutch_error **err);
    hutch_status (*lock)(const char *key, void *payload, hutch_error **err);
    void (*unlock)(const char *key, void *payload);
    void *payload;
} hutch_locator;
#define HUTCH_LOCATOR(...)                         \
    {                                              \
        .size = sizeof(hutch_locator), __VA_ARGS__ \
    }

/* A limit that is set here is enforced, or creation fails with HUTCH_ERR_UNSUPPORTED. One that is
 * left at zero gets its default where the host can enforce it. */
typedef struct hutch_sandbox_options {
    size_t size;
    uint32_t flags;        /* HUTCH_SANDBOX_* */
    hutch_network network; /* default: LIST if there is one, else the snapshot's, else ALL */
    /* An image's name (image.h); default: "host". Its User is the default `user`, and its
     * WorkingDir takes the place of /workspace as the start of commands' and files' paths. */
    const char *image;
    const char *user;       /* NAME or UID[:GID]; owns /workspace and the mounts; default: root */
    const char *const *env; /* NAME=VALUE, for every command */
    const hutch_mount *mounts;
    size_t mount_count;
    double cpus;           /* default: 1 */
    uint64_t memory_bytes; /* default: 4 GiB */
    uint64_t pids;         /* processes and threads; default: 4,096 */
    hutch_cancel *cancel;
    const char *name; /* unique; up to 63 of A-Za-z0-9_.- */
    /* If a sandbox has this key, it is started and given instead, with the variables, secrets,
     * credentials, labels and idle timeout named here. One with other mounts, or another image,
     * user, name, SUDO or NESTED, is HUTCH_ERR_CONFLICT. So is one that is less confined than these
     * options ask. */
    const char *key;
    const hutch_locator *locator;
    const char *const *labels;  /* KEY=VALUE; at most 64 */
    const char *const *secrets; /* as `env`, but each value becomes [REDACTED] in output */
    uint64_t lifetime_ms;       /* it is destroyed this long from now, in any state */
    uint64_t idle_timeout_ms;   /* it is paused after this long with no call and no traffic */
    /* A snapshot's id or name. The sandbox has its files, image and user. It has its size, `cwd`
     * and variables too, unless these options set them, which on boxd is HUTCH_ERR_UNSUPPORTED. */
    const char *from;
    uint64_t disk_bytes; /* for what it writes outside its mounts and disks; default: 100 GiB */
    const hutch_volume *volumes;
    size_t volume_count;
    /* Up to 256 of NAME, *.NAME, ADDRESS and ADDRESS/BITS, each with an optional :PORT.
     * @NAME stands for one of hutch_network_lists (network.h). deny:ADDRESS[/BITS] takes those
     * addresses out of HUTCH_NETWORK_ALL, so that only the other entries open them. */
    const char *const *allow;
    /* Where commands and relative paths start. It is made if it is missing. Default, and the start
     * of a relative one: the snapshot's, the image's, or else /workspace. */
    const char *cwd;
    /* Up to 64 of NAME@HOST[,HOST...][=VALUE], where a HOST is [METHOD ]NAME[:PORT][/PATH]. With no
     * VALUE, it is that of NAME in `env` or `secrets`, or else in this process. In the box NAME
     * holds a placeholder, which becomes the value in the headers and the query of HTTPS requests
     * to those hosts. That allows them. A fork has them too, and a snapshot never does. Only for
     * the local provider. An entry may also be a header rule (network.h). */
    const char *const *credentials;
} hutch_sandbox_options;
#define HUTCH_SANDBOX_OPTIONS(...)                         \
    {                                                      \
        .size = sizeof(hutch_sandbox_options), __VA_ARGS__ \
    }

/* Blocks until the sandbox is ready for commands. A failure leaves none behind, except for one with
 * a key that had already started: others may have found it. The error then names it. */
HUTCH_API hutch_status hutch_sandbox_create(hutch_provider *provider,
                                            const hutch_sandbox_options *options,
                                            hutch_sandbox **out, hutch_error **err);

/* The same with no wait, so that a first call is on its way while the sandbox starts. If it does
 * not start, that call is what fails. */
HUTCH_API hutch_status hutch_sandbox_begin(hutch_provider *provider,
                                           const hutch_sandbox_options *options,
                                           hutch_sandbox **out, hutch_error **err);

typedef struct hutch_connect_options {
    size_t size;
    const char *const *secrets; /* NAME=VALUE, beside the sandbox's own, for this handle only */
    hutch_cancel *cancel;
    const hutch_locator *locator; /* from which destroying the sandbox removes its key */
} hutch_connect_options;
#define HUTCH_CONNECT_OPTIONS(...)                         \
    {                                                      \
        .size = sizeof(hutch_connect_options), __VA_ARGS__ \
    }

/* Finds a sandbox by its id or name, in any state. It never creates, starts or wakes one. */
HUTCH_API hutch_status hutch_sandbox_connect(hutch_provider *provider, const char *box,
                                             const hutch_connect_options *options,
                                             hutch_sandbox **out, hutch_error **err);

HUTCH_API const char *hutch_sandbox_id(const hutch_sandbox *sandbox);
/* NULL where it has none. */
HUTCH_API const char *hutch_sandbox_name(const hutch_sandbox *sandbox);
HUTCH_API const char *hutch_sandbox_key(const hutch_sandbox *sandbox);
/* KEY=VALUE, with those that a fork inherited. Never NULL. */
HUTCH_API const char *const *hutch_sandbox_labels(const hutch_sandbox *sandbox);
HUTCH_API hutch_provider *hutch_sandbox_provider(const hutch_sandbox *sandbox);
/* False if it was found, and not made. */
HUTCH_API bool hutch_sandbox_created(const hutch_sandbox *sandbox);

/* Its state, labels, size, timers and guards, as `hutch inspect` prints them. It is not woken.
 *
 * Its member "stats" is what it uses: {cpuPercent, cpuMs, memoryBytes, diskBytes, processes,
 * threads, receivedBytes, sentBytes}, each null if it is not known. To count a great many files,
 * the call waits for up to a second. */
HUTCH_API hutch_status hutch_sandbox_inspect(hutch_sandbox *sandbox, char **json,
                                             hutch_error **err);
enum {
    /* Leave out "stats", and so measure nothing. */
    HUTCH_INSPECT_NO_STATS = 1 << 0,
};
HUTCH_API hutch_status hutch_sandbox_inspect_with(hutch_sandbox *sandbox, uint32_t flags,
                                                  char **json, hutch_error **err);
/* {createdAt, runningMs, commands, bytesOut}, as this handle has counted them. */
HUTCH_API hutch_status hutch_sandbox_usage(hutch_sandbox *sandbox, char **json, hutch_error **err);

/* Each of these four does nothing to a sandbox that is already as asked.
 *
 * Pausing freezes its processes, which keep their memory. Any call into the box resumes it. */
HUTCH_API hutch_status hutch_sandbox_pause(hutch_sandbox *sandbox, hutch_error **err);
HUTCH_API hutch_status hutch_sandbox_resume(hutch_sandbox *sandbox, hutch_error **err);
/* Stopping ends its processes and keeps its files. Calls into the box then fail with
 * HUTCH_ERR_PRECONDITION until it is started. For an ephemeral sandbox it is the end: its files are
 * deleted in the background, even if this process exits. */
HUTCH_API hutch_status hutch_sandbox_stop(hutch_sandbox *sandbox, hutch_error **err);
/* Waits up to a minute for the background processes that start again (process.h). */
HUTCH_API hutch_status hutch_sandbox_start(hutch_sandbox *sandbox, hutch_error **err);

/* Sets the lifetime, counted from now, and the idle timeout. Zero leaves one as it is, and
 * HUTCH_FOREVER turns it off. */
HUTCH_API hutch_status hutch_sandbox_renew(hutch_sandbox *sandbox, uint64_t lifetime_ms,
                                           uint64_t idle_timeout_ms, hutch_error **err);

enum {
    /* Restart a local machine that is running or paused to give it its new name or size. That ends
     * its processes, so it may get less memory than they were using. */
    HUTCH_UPDATE_RESTART = 1 << 0,
};

/* Zero leaves a setting as it is. */
typedef struct hutch_update_options {
    size_t size;
    uint64_t flags; /* HUTCH_UPDATE_* */
    const char *name;
    const char *const *labels; /* in order: KEY=VALUE sets one, and KEY removes it */
    double cpus;
    uint64_t memory_bytes;
    /* As in hutch_sandbox_options, each in place of any of that name. NAME[=VALUE] keeps its hosts.
     * A placeholder never changes, so running programs get the new value. */
    const char *const *credentials;
    const char *const *revoke; /* credentials' names; the connections that used them are cut */
    /* A hutch_network and its list, as for hutch_sandbox_set_network. No request passes between the
     * change of policy and that of the credentials. Only for the local provider. */
    uint64_t network;
    const char *const *allow;
} hutch_update_options;
#define HUTCH_UPDATE_OPTIONS(...)                         \
    {                                                     \
        .size = sizeof(hutch_update_options), __VA_ARGS__ \
    }

/* Makes all of the changes or none, to a sandbox in any state that is not ephemeral. It keeps its
 * state and its processes. Less memory than it is using is HUTCH_ERR_PRECONDITION. Only the
 * local provider changes a size, and only it and Kubernetes a name.
 *
 * The handle keeps the name and labels that it had; hutch_sandbox_inspect shows the new ones. */
HUTCH_API hutch_status hutch_sandbox_update(hutch_sandbox *sandbox,
                                            const hutch_update_options *options, hutch_error **err);

/* Ends the sandbox's processes and deletes its files. Calls in flight fail, and later ones fail
 * with HUTCH_ERR_NOT_FOUND. Destroying twice is no error. The handle must still be freed.
 *
 * Unless it is ephemeral, what it changed in copy-on-write mounts and nobody applied is first kept
 * for a week, as $HUTCH_HOME/patches/[NAME.]ID.N.patch, with a notice (common.h) for each. If that
 * fails, the sandbox stays. A reap, a restore and the end of a lifetime do the same. */
HUTCH_API hutch_status hutch_sandbox_destroy(hutch_sandbox *sandbox, hutch_error **err);

enum {
    /* Keep no patch of unapplied changes. */
    HUTCH_DISCARD = 1 << 0,
};
/* `flags` is 0 or HUTCH_DISCARD. */
HUTCH_API hutch_status hutch_sandbox_destroy_with(hutch_sandbox *sandbox, uint32_t flags,
                                                  hutch_error **err);

/* Leaves the sandbox as it is. Later calls on this handle, but for destroy, fail likewise. */
HUTCH_API void hutch_sandbox_close(hutch_sandbox *sandbox);

/* Frees the handle, which no call may still be using. Only an ephemeral sandbox goes with it. */
HUTCH_API void hutch_sandbox_free(hutch_sandbox *sandbox);
/* The same for the end of a scope: a sandbox that this handle created and has not closed goes too,
 * unless it has a key or a name to be found by. */
HUTCH_API hutch_status hutch_sandbox_dispose(hutch_sandbox *sandbox, hutch_error **err);

/* The sandboxes that have all of `labels` (KEY=VALUE; NULL for any), oldest first, as the JSON that
 * `hutch ls --json` prints. Ephemeral ones are never listed. */
HUTCH_API hutch_status hutch_sandbox_list(hutch_provider *provider, const char *const *labels,
                                          char **json, hutch_error **err);
/* The same, each with the "stats" of hutch_sandbox_inspect, as `hutch top --json` prints them. */
HUTCH_API hutch_status hutch_sandbox_list_stats(hutch_provider *provider, const char *const *labels,
                                                char **json, hutch_error **err);

enum {
    /* Spare those with a call in progress or a live background process. */
    HUTCH_REAP_IDLE_ONLY = 1 << 0,
    /* As HUTCH_DISCARD. */
    HUTCH_REAP_DISCARD = 1 << 1,
};

typedef struct hutch_reap_options {
    size_t size;
    uint32_t flags; /* HUTCH_REAP_* */
    const char *const *labels;
    uint64_t older_than_ms;
    hutch_cancel *cancel;
} hutch_reap_options;
#define HUTCH_REAP_OPTIONS(...)                         \
    {                                                   \
        .size = sizeof(hutch_reap_options), __VA_ARGS__ \
    }

/* Destroys the sandboxes that match, which with no options is all of them, and counts them. */
HUTCH_API hutch_status hutch_sandbox_reap(hutch_provider *provider,
                                          const hutch_reap_options *options, size_t *count,
                                          hutch_error **err);

#ifdef __cplusplus
}
#endif

#endif
