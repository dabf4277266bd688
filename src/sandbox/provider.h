/* What a provider is: the lifecycle of a box, and a stream to its guest. All that a sandbox can do
 * is written once, above this. */
#pragma once

#include <hutch/disk.h>
#include <hutch/image.h>
#include <hutch/snapshot.h>

#include "base/json.h"
#include "protocol/disk.h"
#include "protocol/image.h"
#include "protocol/snapshot.h"
#include "sandbox/amend.h"
#include "sandbox/capabilities.h"
#include "sandbox/option_table.h"
#include "wire/preview.h"

enum box_state {
    BOX_STOPPED,
    BOX_RUNNING,
    BOX_PAUSED,
};

/* What changes in a box's life. The rest is in its record. */
struct box_status {
    enum box_state state;
    uint64_t expires_at, idle_timeout; /* in milliseconds; 0 for none */
    struct buffer live;   /* as KEEPER_INFO answers; empty in a list, or when stopped */
    struct buffer record; /* as it is now, where that may differ from the handle's; or empty */
    bool must_know_busy;  /* the caller's: find that out even if asking restarts the idle timer */
};

enum box_change {
    BOX_PAUSE,
    BOX_RESUME,
    BOX_STOP,
    BOX_START,
    BOX_DESTROY,
    BOX_DISCARD, /* DESTROY, with no rescue; only for a box whose record needs one */
};

/* The start of each provider's own handle on one box. */
struct box {
    const struct box_calls *calls;
    struct buffer record;
    const char *id; /* in the record */
};

/* All but `free` are safe from many threads. */
struct box_calls {
    /* Waits until the box is ready, or says why it never will be. After a lost connection it is
     * asked for the cause, and passes if it knows none. */
    hutch_status (*await)(struct box *box, const hutch_cancel *cancel, hutch_error **err);
    /* A new socket to speak the guest protocol on. */
    hutch_status (*connect)(struct box *box, const hutch_cancel *cancel, int *out,
                            hutch_error **err);
    hutch_status (*status)(struct box *box, struct box_status *out, hutch_error **err);
    /* A box that is already as asked is no failure. */
    hutch_status (*change)(struct box *box, enum box_change change, const hutch_cancel *cancel,
                           hutch_error **err);
    /* As hutch_sandbox_renew. */
    hutch_status (*renew)(struct box *box, uint64_t lifetime_ms, uint64_t idle_timeout_ms,
                          hutch_error **err);
    void (*free)(struct box *box);
    /* As sandbox_listen, for a box whose guest cannot pass a descriptor; otherwise NULL. */
    hutch_status (*listen)(struct box *box, const hutch_cancel *cancel, int *listener,
                           uint16_t *port, hutch_error **err);
};

/* A box whose use of the host is asked for. */
struct measurement {
    struct buffer record; /* only its ID and GENERATION */
    enum box_state state;
    struct box *box;       /* if it is the only one, and has a handle; or NULL */
    struct buffer figures; /* protocol/stats.h */
};

typedef hutch_status box_visit_fn(struct message record, const struct box_status *status,
                                  void *payload, hutch_error **err);

/* For a provider with HUTCH_CAN_SNAPSHOT. Each is as its public call, with valid options. */
struct snapshot_calls {
    hutch_status (*take)(struct box *box, const hutch_snapshot_options *options, char **id,
                         hutch_error **err);
    hutch_status (*restore)(struct box *box, const char *snapshot, bool discard,
                            const hutch_cancel *cancel, hutch_error **err);
    hutch_status (*fork)(struct box *box, const hutch_sandbox_options *options, size_t count,
                         struct box **out, hutch_error **err);
    hutch_status (*list)(hutch_provider *self, snapshot_visit_fn *visit, void *payload,
                         hutch_error **err);
    hutch_status (*remove)(hutch_provider *self, const char *snapshot, hutch_error **err);
};

struct image_source {
    const char *name;
    const char *path, *reference; /* one of the two */
};

/* For a provider whose images hutch keeps. Each is as its public call, with a valid name. */
struct image_calls {
    hutch_status (*add)(hutch_provider *self, const struct image_source *source,
                        const hutch_image_options *options, hutch_error **err);
    hutch_status (*list)(hutch_provider *self, image_visit_fn *visit, void *payload,
                         hutch_error **err);
    hutch_status (*remove)(hutch_provider *self, const char *name, hutch_error **err);
    hutch_status (*export)(hutch_provider *self, const char *name, int fd,
                           const hutch_image_options *options, hutch_error **err);
};

/* For a provider with HUTCH_CAN_DISKS, likewise. The path of a volume is absolute. */
struct disk_calls {
    hutch_status (*create)(hutch_provider *self, const hutch_disk_options *options, char **id,
                           hutch_error **err);
    hutch_status (*list)(hutch_provider *self, disk_visit_fn *visit, void *payload,
                         hutch_error **err);
    hutch_status (*remove)(hutch_provider *self, const char *disk, hutch_error **err);
    /* With HUTCH_CAN_CHANGE_DISKS. */
    hutch_status (*attach)(struct box *box, const hutch_volume *volume, hutch_error **err);
    hutch_status (*detach)(struct box *box, const char *disk, hutch_error **err);
    bool can_share;
};

/* Each is as its public call, with valid arguments. What a provider lacks is NULL. */
struct network_calls {
    /* `policy` is RECORD_NETWORK_TAGS. */
    hutch_status (*set)(struct box *box, const struct buffer *policy, hutch_error **err);
    /* For a box that is not ephemeral: allow_list_extend, on its policy as it is now. */
    hutch_status (*allow)(struct box *box, const char *const *more, hutch_error **err);
    /* Appends the slots of egress/log.h. */
    hutch_status (*log)(struct box *box, struct buffer *slots, hutch_error **err);
    /* Appends the URL, with no path. */
    hutch_status (*preview)(struct box *box, struct preview_spec spec, struct buffer *url,
                            hutch_error **err);
    hutch_status (*close_preview)(struct box *box, uint16_t port, hutch_error **err);
    /* Appends a list of protocol/previews.h. */
    hutch_status (*list_previews)(struct box *box, struct buffer *list, hutch_error **err);
    /* For a box that is not ephemeral: a non-blocking socket that leads to its port, and wakes it.
     * Fails with HUTCH_ERR_PORT_NOT_READY. */
    hutch_status (*dial)(struct box *box, uint16_t port, const hutch_cancel *cancel, int *out,
                         hutch_error **err);
    bool is_amended; /* the provider's `amend` takes a policy too */
};

enum ledger_change {
    LEDGER_ADD,
    LEDGER_PUT,
    LEDGER_REPLACE,
    LEDGER_REMOVE,
};

/* For a provider that keeps the server's records for all its replicas; as server/ledger.h. The
 * first two add to `rows`, which maps paths to values. */
struct ledger_calls {
    hutch_status (*get)(hutch_provider *self, const char *path, json_t *rows, hutch_error **err);
    hutch_status (*list)(hutch_provider *self, const char *prefix, json_t *rows, hutch_error **err);
    hutch_status (*change)(hutch_provider *self, enum ledger_change change, const char *path,
                           const char *text, hutch_error **err);
};

/* The options that a provider enforces. Any other is refused before the provider is called. It may
 * still refuse a value that it cannot honour, such as a size. */
struct option_support {
    uint64_t options;                   /* OPTION_BITs */
    const char *where;                  /* ends "... is unsupported on" */
    const char *remedies[OPTION_COUNT]; /* for a refused option; default: leave it out */
    uint64_t overrides; /* those with a `fixed_as` that may still be given beside `from` */
};

/* Those that every provider supports. */
#define COMMON_OPTIONS                                                                       \
    (OPTION_BIT(OPTION_NAME) | OPTION_BIT(OPTION_KEY) | OPTION_BIT(OPTION_EXACT_KEY) |       \
     OPTION_BIT(OPTION_IMAGE) | OPTION_BIT(OPTION_DISCARD) | OPTION_BIT(OPTION_ENV) |        \
     OPTION_BIT(OPTION_SECRETS) | OPTION_BIT(OPTION_LABELS) | OPTION_BIT(OPTION_EPHEMERAL) | \
     OPTION_BIT(OPTION_TRACK_CHANGES))

struct hutch_provider {
    const char *name;
    uint32_t capabilities;
    const struct option_support *support;
    bool relayed;         /* its boxes are remote/remote.h's, and get no descriptors */
    uint64_t patience_ms; /* for an answer that a working guest gives at once */

    /* `options` are valid and supported, and the paths of their mounts absolute. A name that is
     * taken is HUTCH_ERR_EXISTS, and so is a key where keys are exact. */
    hutch_status (*create)(hutch_provider *self, const hutch_sandbox_options *options,
                           struct box **out, hutch_error **err);
    /* Appends the fields of a record that `create` would add to `options`, as far as it knows them.
     * With a RECORD_IMAGE goes any USER. HUTCH_ERR_NOT_FOUND if that image or snapshot has gone. */
    hutch_status (*inherit)(hutch_provider *self, const hutch_sandbox_options *options,
                            struct buffer *fields, hutch_error **err);
    /* By id or name, and by key. Both fail with HUTCH_ERR_NOT_FOUND. */
    hutch_status (*find)(hutch_provider *self, const char *box, const hutch_cancel *cancel,
                         struct box **out, hutch_error **err);
    hutch_status (*find_key)(hutch_provider *self, const char *key, const hutch_cancel *cancel,
                             struct box **out, hutch_error **err);
    /* Oldest first. It may leave out those that lack `labels`. `visit` must not call it. */
    hutch_status (*list)(hutch_provider *self, const char *const *labels, box_visit_fn *visit,
                         void *payload, hutch_error **err);

    hutch_status (*gc)(hutch_provider *self, size_t *count, hutch_error **err);
    hutch_status (*doctor)(hutch_provider *self, char **json, hutch_error **err);

    const struct image_calls *images;
    const struct snapshot_calls *snapshots;
    const struct network_calls *network;
    /* For one with cow mounts: answers the fields of a store op such as KEEPER_DIFF. */
    hutch_status (*review)(struct box *box, unsigned type, struct message request,
                           const hutch_cancel *cancel, struct buffer *answer, hutch_error **err);
    const struct disk_calls *disks;
    void (*free)(hutch_provider *self); /* NULL for one that is never freed */
    /* As hutch_sandbox_update, with a valid name and size. */
    hutch_status (*amend)(struct box *box, const struct amendment *amendment, hutch_error **err);
    hutch_cancel *transfer_cancel; /* for every call that moves a file's bytes; or NULL */
    const struct ledger_calls *ledger;
    bool keeps_processes; /* its machines' guests keep background processes over a stop */
    /* Puts the figures that it knows of one or more boxes, and wakes none. It may be NULL. */
    hutch_status (*measure)(hutch_provider *self, struct measurement *items, size_t count,
                            hutch_error **err);
};

/* HUTCH_ERR_UNSUPPORTED unless it has `capability`. `what` it cannot do is such as "pause". */
hutch_status provider_check_can(const hutch_provider *provider, uint32_t capability,
                                const char *what, hutch_error **err);

static inline void box_free(struct box *box)
{
    box->calls->free(box);
}
DEFINE_AUTO(struct box *, box_free)

static inline hutch_status box_destroy(struct box *box, bool discard, const hutch_cancel *cancel,
                                       hutch_error **err)
{
    discard &= record_needs_rescue(message_of(&box->record));
    return box->calls->change(box, discard ? BOX_DISCARD : BOX_DESTROY, cancel, err);
}

static inline void box_status_done(struct box_status *status)
{
    buffer_done(&status->live);
    buffer_done(&status->record);
}
