/* A machine is on record before it is let go. So a crash leaves it stopped, or leaves nothing. */
#include "base/home.h"
#include "base/io.h"
#include "provider/local/machine.h"
#include "provider/local/origin.h"
#include "provider/local/spares.h"
#include "sandbox/describe.h"

enum {
    AT_ONCE = 8 /* keepers that start side by side */
};

#define FAR_OFF_MS (1000ULL * UINT32_MAX) /* since the epoch */

struct batch {
    struct store *store;
    struct box **boxes;
    size_t count;
    uint64_t expires_at, idle_timeout;
    struct keeper_child keepers[AT_ONCE];
    bool has_head_start, recorded;
};

static struct batch batch_new(struct store *store, struct box **boxes, size_t count)
{
    struct batch batch = {store, boxes, count};
    for (size_t i = 0; i < AT_ONCE; i++)
        batch.keepers[i] = KEEPER_CHILD_INIT;
    return batch;
}

/* Undoes all, unless `count` was set to zero. */
static void batch_done(struct batch *batch)
{
    if (batch->has_head_start && !batch->recorded)
        keeper_dismiss(batch->keepers);
    for (size_t i = 0; i < AT_ONCE; i++)
        keeper_child_done(&batch->keepers[i]);
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->recorded)
            collect_machine(batch->store, batch->boxes[i]->id, NULL);
        box_freep(&batch->boxes[i]);
        batch->boxes[i] = NULL;
    }
}

static struct machine_row row_of(const struct batch *batch, size_t index)
{
    return (struct machine_row){batch->boxes[index]->record, batch->expires_at,
                                batch->idle_timeout};
}

static hutch_status describe(struct batch *batch, const hutch_sandbox_options *options,
                             struct message inherited, hutch_error **err)
{
    for (size_t i = 0; i < batch->count; i++) {
        char id[STORE_ID_LENGTH + 1];
        TRY(machine_new(&batch->boxes[i], err));
        TRY(io_random_hex(id, sizeof(id), err));
        TRY(box_describe(batch->boxes[i], id, options, inherited, err));
        TRY(machine_check_mounts(batch->store, message_of(&batch->boxes[i]->record), err));
    }
    return HUTCH_OK;
}

static hutch_status spawn(struct batch *batch, size_t index, hutch_error **err)
{
    if (index >= batch->count)
        return HUTCH_OK;
    struct machine_row row = row_of(batch, index);
    return machine_spawn(&batch->keepers[index % AT_ONCE], batch->store->path, &row, true, err);
}

static hutch_status plan(struct batch *batch, const hutch_sandbox_options *options,
                         const struct machine_row *source, hutch_error **err)
{
    batch->idle_timeout = options->idle_timeout_ms ? box_idle_timeout(options->idle_timeout_ms)
                                                   : source->idle_timeout;
    for (size_t i = 0; i < batch->count; i++) {
        struct box *box = batch->boxes[i];
        TRY(disk_add_volumes(batch->store, options, box, err));
        /* `hutch gc` holds the lock of a spare for a moment. */
        TRY(lock_take(batch->store->locks, box->id, LOCK_CHANGING, LOCK_PATIENCE_MS,
                      options->cancel, err));
    }
    return HUTCH_OK;
}

/* Starts a machine of the host's image while the database has yet to open. Not so if it has disks,
 * which are looked up there. Nor in a store with no machines yet, whose database may still be
 * empty. That wait is no part of a lifetime, so the keeper's timer is far off until it detaches. */
static hutch_status give_head_start(struct batch *batch, const hutch_sandbox_options *options,
                                    hutch_error **err)
{
    if (options->volume_count || !store_has(batch->store, STORE_MACHINES, "."))
        return HUTCH_OK;
    TRY(plan(batch, options, &(struct machine_row){0}, err));
    batch->expires_at = options->lifetime_ms ? FAR_OFF_MS : 0;
    TRY(spawn(batch, 0, err));
    batch->has_head_start = true;
    return HUTCH_OK;
}

/* The first keepers build their boxes while the rows go to the disk. */
static hutch_status make(struct batch *batch, const hutch_sandbox_options *options,
                         const struct machine_row *source, hutch_error **err)
{
    AUTO(db_rollback) struct db *db = &batch->store->db;
    TRY(db_begin(db, err));
    if (!batch->has_head_start)
        TRY(plan(batch, options, source, err));
    batch->expires_at =
        options->lifetime_ms ? box_expiry(options->lifetime_ms) : source->expires_at;
    for (size_t i = 0; i < batch->count; i++) {
        struct machine_row row = row_of(batch, i);
        TRY(machines_insert(db, &row, err));
    }
    for (size_t i = batch->has_head_start; i < AT_ONCE; i++)
        TRY(spawn(batch, i, err));
    TRY(db_commit(db, err));
    batch->recorded = true;

    for (size_t i = 0; i < batch->count; i++) {
        struct keeper_child *keeper = &batch->keepers[i % AT_ONCE];
        struct machine_row row = row_of(batch, i);
        TRY(machine_detach(keeper, batch->store, &row, options->cancel, err));
        keeper_child_done(keeper);
        *keeper = KEEPER_CHILD_INIT;
        TRY(spawn(batch, i + AT_ONCE, err));
    }
    batch->count = 0;
    return HUTCH_OK;
}

hutch_status machine_create_many(struct store *store, const hutch_sandbox_options *options,
                                 const struct machine_row *source, size_t count, struct box **out,
                                 hutch_error **err)
{
    AUTO(batch_done) struct batch batch = batch_new(store, out, count);
    TRY(describe(&batch, options, message_of(&source->record), err));
    return make(&batch, options, source, err);
}

hutch_status machine_create(const hutch_sandbox_options *options, struct box **out,
                            hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(origin_done) struct origin origin = {0};
    struct box *box = NULL;
    AUTO(batch_done) struct batch batch = batch_new(&store, &box, 1);

    TRY(home_path(&home, err));
    if (!spares_are_due(home))
        TRY(keeper_launch(batch.keepers, "machine", err)); /* it loads while the database opens */
    store.path = home;
    TRY(origin_open(&origin, &store, options, err));
    TRY(store_open_files(&store, home, err));
    if (!store_has(&store, ".", STORE_DATABASE)) /* a machine's folder with none reads as a loss */
        TRY(collect_and_open(&store, home, err));
    TRY(describe(&batch, options, message_of(&origin.fields), err));
    spares_take(batch.keepers, home, options, box);
    if (!store.db.handle) {
        TRY(give_head_start(&batch, options, err));
        TRY(collect_and_open(&store, home, err));
    }
    TRY(make(&batch, options, &(struct machine_row){0}, err));
    origin_note_missing_mount(&origin, message_of(&box->record));
    *out = box;
    return HUTCH_OK;
}
