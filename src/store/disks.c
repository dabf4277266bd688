#include "store/disks.h"

/* Of a shared disk's boxes, a machine says more than an ephemeral one does. */
#define SELECT_NAMED                                                                      \
    "SELECT d.id, d.name, d.created_at, d.bytes, d.box, machines.record, d.is_shared "    \
    "FROM (SELECT rowid AS place, *, (SELECT box FROM attachments WHERE disk = disks.id " \
    "    ORDER BY box IN (SELECT id FROM machines) DESC, box) AS box FROM disks) AS d "   \
    "LEFT JOIN machines ON machines.id = d.box WHERE d.name IS NOT NULL "

static hutch_status is_taken(const char *name, hutch_error **err)
{
    error_clear(err);
    return error_explain(err, HUTCH_ERR_EXISTS,
                         "choose another name, or remove it with 'hutch disk rm'",
                         "there is already a disk named '%s'", name);
}

hutch_status disks_begin(struct db *db, const struct disk *disk, hutch_error **err)
{
    uint64_t count = 0;
    TRY(db_query(db, "SELECT count(*) FROM disks WHERE name = ?", DB_ARGS(DB_TEXT(disk->name)),
                 db_take_number, &count, err));
    if (count)
        return is_taken(disk->name, err);
    return db_run(db, "INSERT INTO disks VALUES (?, NULL, ?, ?, ?)",
                  DB_ARGS(DB_TEXT(disk->id), DB_NUMBER(disk->created_at), DB_NUMBER(disk->bytes),
                          DB_NUMBER(disk->is_shared)),
                  err);
}

hutch_status disks_finish(struct db *db, const struct disk *disk, hutch_error **err)
{
    hutch_status status = db_run(db, "UPDATE disks SET name = ? WHERE id = ?",
                                 DB_ARGS(DB_TEXT(disk->name), DB_TEXT(disk->id)), err);
    return status == HUTCH_ERR_EXISTS ? is_taken(disk->name, err) : status;
}

struct visitor {
    disk_visit_fn *visit;
    void *payload;
    bool found;
};

static hutch_status visit_row(const struct db_value *columns, void *payload, hutch_error **err)
{
    struct visitor *visitor = payload;
    struct disk disk = {columns[0].text, columns[1].text,  columns[2].number, columns[3].number,
                        columns[4].text, columns[5].bytes, columns[6].number};
    visitor->found = true;
    return visitor->visit(&disk, visitor->payload, err);
}

hutch_status disks_find(struct db *db, const char *disk, disk_visit_fn *visit, void *payload,
                        hutch_error **err)
{
    struct visitor visitor = {visit, payload};
    TRY(db_query(db, SELECT_NAMED "AND (d.id = ?1 OR d.name = ?1)", DB_ARGS(DB_TEXT(disk)),
                 visit_row, &visitor, err));
    if (!visitor.found)
        return error_explain(err, HUTCH_ERR_NOT_FOUND,
                             "'hutch disk ls' lists the disks, and 'hutch disk create' makes one",
                             "there is no disk '%s'", disk);
    return HUTCH_OK;
}

hutch_status disks_each(struct db *db, disk_visit_fn *visit, void *payload, hutch_error **err)
{
    return db_query(db, SELECT_NAMED "ORDER BY d.created_at, d.place", NULL, visit_row,
                    &(struct visitor){visit, payload}, err);
}

hutch_status disks_claim(struct db *db, struct message record, hutch_error **err)
{
    const char *box = message_string(record, RECORD_ID);
    MESSAGE_FOREACH (volume, record, RECORD_VOLUME)
        TRY(db_run(db, "INSERT OR IGNORE INTO attachments VALUES (?, ?)",
                   DB_ARGS(DB_TEXT(box), DB_TEXT(record_volume_read(volume).id)), err));
    return HUTCH_OK;
}

hutch_status disks_release(struct db *db, const char *box, hutch_error **err)
{
    return db_run(db, "DELETE FROM attachments WHERE box = ?", DB_ARGS(DB_TEXT(box)), err);
}

hutch_status disks_release_lapsed(struct store *store, hutch_error **err)
{
    AUTO(strv_done) struct strv boxes = {0};
    TRY(db_query(&store->db,
                 "SELECT DISTINCT box FROM attachments WHERE box NOT IN (SELECT id FROM machines)",
                 NULL, db_take_text, &boxes, err));
    for (size_t i = 0; i < boxes.count; i++)
        if (!lock_is_held(store->locks, boxes.items[i], LOCK_CHANGING))
            TRY(disks_release(&store->db, boxes.items[i], err));
    return HUTCH_OK;
}

hutch_status disks_unname(struct db *db, const char *id, hutch_error **err)
{
    return db_run(db, "UPDATE disks SET name = NULL WHERE id = ?", DB_ARGS(DB_TEXT(id)), err);
}

hutch_status disks_nameless(struct db *db, const char *id, struct strv *ids, hutch_error **err)
{
    return db_query(db, "SELECT id FROM disks WHERE name IS NULL AND id = coalesce(?, id)",
                    DB_ARGS(DB_TEXT(id)), db_take_text, ids, err);
}

hutch_status disks_delete(struct db *db, const char *id, hutch_error **err)
{
    return db_run(db, "DELETE FROM disks WHERE id = ?", DB_ARGS(DB_TEXT(id)), err);
}
