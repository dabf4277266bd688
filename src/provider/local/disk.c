/* A disk is a row and a folder. A machine's record says where it is attached, and changes in one
 * commit with the row. That commit comes before a mount and after an unmount, so a disk that reads
 * as free is in no running machine. */
#include "base/clock.h"
#include "base/home.h"
#include "base/io.h"
#include "provider/local/machine.h"
#include "sandbox/volume.h"
#include "store/disks.h"

static const char *name_of(struct message record, const char *id)
{
    const char *name = message_string(record, RECORD_NAME);
    return name ? name : id;
}

static hutch_status check_free(const struct disk *disk, hutch_error **err)
{
    if (!disk->box)
        return HUTCH_OK;
    const char *box = name_of(disk->record, disk->box);
    error_set(err, HUTCH_ERR_CONFLICT, "disk '%s' is attached to box %s", disk->name, box);
    if (!disk->record.size)
        return error_hint(err, HUTCH_ERR_CONFLICT, "wait for that ephemeral box to end");
    return error_hint(err, HUTCH_ERR_CONFLICT, "run 'hutch disk detach %s %s'", box, disk->name);
}

static hutch_status put_if_free(const struct disk *disk, void *fields, hutch_error **err)
{
    TRY(check_free(disk, err));
    message_put_string(fields, RECORD_ID, disk->id);
    return buffer_check(fields, err);
}

static hutch_status put_if_attachable(const struct disk *disk, void *fields, hutch_error **err)
{
    if (disk->is_shared)
        message_put_number(fields, RECORD_SHARED, true);
    else
        TRY(check_free(disk, err));
    message_put_string(fields, RECORD_ID, disk->id);
    message_put_string(fields, RECORD_NAME, disk->name);
    message_put_number(fields, RECORD_DISK_SIZE, disk->bytes);
    return buffer_check(fields, err);
}

static hutch_status put_volumes(struct store *store, const hutch_volume *volumes, size_t count,
                                struct buffer *record, hutch_error **err)
{
    if (count)
        TRY(disks_release_lapsed(store, err));
    for (size_t i = 0; i < count; i++) {
        AUTO(buffer_done) struct buffer fields = {0};
        TRY(disks_find(&store->db, volumes[i].disk, put_if_attachable, &fields, err));
        message_put_string(&fields, RECORD_PATH, volumes[i].path);
        message_put_number(&fields, RECORD_WRITABLE, !(volumes[i].flags & HUTCH_VOLUME_READ_ONLY));
        message_put_nested(record, RECORD_VOLUME, &fields);
    }
    return buffer_check(record, err);
}

hutch_status disk_add_volumes(struct store *store, const hutch_sandbox_options *options,
                              struct box *box, hutch_error **err)
{
    hutch_status status =
        put_volumes(store, options->volumes, options->volume_count, &box->record, err);
    box->id = message_string(message_of(&box->record), RECORD_ID); /* the record may have moved */
    TRY(status);
    return volume_check_places(message_of(&box->record), err);
}

static hutch_status open_store(struct store *store, char **home, hutch_error **err)
{
    TRY(home_path(home, err));
    TRY(collect_and_open(store, *home, err));
    collect_disks(store, &(size_t){0}, NULL);
    return disks_release_lapsed(store, err);
}

static hutch_status make_files(struct store *store, const struct disk *disk,
                               const hutch_cancel *cancel, hutch_error **err)
{
    struct buffer fields = {0};
    message_put_string(&fields, KEEPER_TAG_ID, disk->id);
    message_put_number(&fields, KEEPER_TAG_BYTES, disk->bytes);
    message_put_number(&fields, KEEPER_TAG_SHARE, disk->is_shared);
    TRY(keeper_store_op(store->path, KEEPER_MAKE_DISK, &fields, cancel, NULL, err));
    return disks_finish(&store->db, disk, err);
}

static hutch_status create(hutch_provider *self, const hutch_disk_options *options, char **out,
                           hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO_FREE char *id = malloc(STORE_ID_LENGTH + 1);
    if (!id)
        return error_no_memory(err);
    TRY(open_store(&store, &home, err));
    TRY(io_random_hex(id, STORE_ID_LENGTH + 1, err));
    TRY(lock_take(store.locks, id, LOCK_CHANGING, 0, NULL, err));

    struct disk disk = {id, options->name, clock_wall(), options->bytes,
                        .is_shared = options->flags & HUTCH_DISK_SHARED};
    TRY(disks_begin(&store.db, &disk, err));
    hutch_status status = make_files(&store, &disk, options->cancel, err);
    if (status == HUTCH_OK)
        *out = TAKE_PTR(id);
    else
        collect_disks(&store, &(size_t){0}, NULL);
    return status;
}

static hutch_status list(hutch_provider *self, disk_visit_fn *visit, void *payload,
                         hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    AUTO(store_close) struct store store = STORE_INIT;
    TRY(open_store(&store, &home, err));
    return disks_each(&store.db, visit, payload, err);
}

static hutch_status remove_disk(hutch_provider *self, const char *disk, hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(buffer_done) struct buffer fields = {0};
    TRY(open_store(&store, &home, err));
    TRY(db_begin(&store.db, err));
    TRY(disks_find(&store.db, disk, put_if_free, &fields, err));
    const char *id = message_string(message_of(&fields), RECORD_ID);
    TRY(disks_unname(&store.db, id, err));
    TRY(db_commit(&store.db, err));
    return collect_disks(&store, &(size_t){0}, err);
}

/* A machine that is stopped has nothing to do. */
static hutch_status tell_keeper(const struct box *box, enum keeper_frame type,
                                struct message volume, hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    buffer_append(&fields, volume.data, volume.size);
    hutch_status status = keeper_ask(machine_home(box), box->id, type, &fields, NULL, err);
    if (status != HUTCH_ERR_UNAVAILABLE)
        return status;
    error_clear(err);
    return HUTCH_OK;
}

static hutch_status record_attached(struct store *store, struct message old,
                                    const hutch_volume *volume, struct buffer *new,
                                    hutch_error **err)
{
    AUTO(db_rollback) struct db *db = &store->db;
    TRY(db_begin(db, err));
    message_put_fields(new, old, ~TAG_BIT(RECORD_ID));
    TRY(put_volumes(store, volume, 1, new, err));
    message_put_fields(new, old, TAG_BIT(RECORD_ID));
    TRY(buffer_check(new, err));
    TRY(volume_check_places(message_of(new), err));
    TRY(machines_set_record(db, message_of(new), err));
    return db_commit(db, err);
}

static hutch_status record_detached(struct store *store, struct message old, struct message volume,
                                    hutch_error **err)
{
    AUTO(buffer_done) struct buffer new = {0};
    unsigned tag;
    for (struct message rest = old, value; message_first(&rest, &tag, &value);)
        if (value.data != volume.data)
            message_put_bytes(&new, tag, value.data, value.size);
    TRY(buffer_check(&new, err));

    AUTO(db_rollback) struct db *db = &store->db;
    TRY(db_begin(db, err));
    TRY(machines_set_record(db, message_of(&new), err));
    return db_commit(db, err);
}

/* Tell the keeper even if the disk is already in the record, so that a retry completes an
 * interrupted call. */
static hutch_status attach(struct box *box, const hutch_volume *volume, hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0};
    AUTO(buffer_done) struct buffer new = {0};
    TRY(machine_lock(box, &store, NULL, &row, err));
    struct message record = message_of(&row.record);
    if (!volume_is_in(record, volume)) {
        TRY(record_attached(&store, record, volume, &new, err));
        record = message_of(&new);
    }

    struct message fields = record_find_volume(record, volume->disk);
    hutch_status status = tell_keeper(box, KEEPER_MOUNT, fields, err);
    if (status != HUTCH_OK && new.size)
        record_detached(&store, record, fields, NULL);
    return status;
}

static hutch_status detach(struct box *box, const char *disk, hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0};
    TRY(machine_lock(box, &store, NULL, &row, err));
    struct message record = message_of(&row.record), fields = record_find_volume(record, disk);
    if (!fields.size)
        return error_explain(err, HUTCH_ERR_NOT_FOUND, "'hutch disk ls' shows where each disk is",
                             "box %s has no disk '%s'", name_of(record, box->id), disk);
    TRY(tell_keeper(box, KEEPER_UNMOUNT, fields, err));
    return record_detached(&store, record, fields, err);
}

const struct disk_calls local_disks = {create, list,   remove_disk,
                                       attach, detach, .can_share = true};
