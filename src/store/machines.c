#include "store/machines.h"

#include "base/clock.h"
#include "protocol/record.h"
#include "store/disks.h"
#include "store/layers.h"

/* ?1 is the time. */
#define SELECT_LIVE                                          \
    "SELECT record, expires_at, idle_timeout FROM machines " \
    "WHERE (expires_at IS NULL OR expires_at > ?1) "

void machine_row_done(struct machine_row *row)
{
    buffer_done(&row->record);
}

static hutch_status take_row(const struct db_value *columns, void *payload, hutch_error **err)
{
    struct machine_row *row = payload;
    buffer_truncate(&row->record, 0);
    buffer_append(&row->record, columns[0].bytes.data, columns[0].bytes.size);
    row->expires_at = columns[1].number;
    row->idle_timeout = columns[2].number;
    TRY(buffer_check(&row->record, err));
    if (!message_string(message_of(&row->record), RECORD_ID))
        return error_explain(err, HUTCH_ERR_DATA_LOSS, "restore the store from a backup",
                             "a machine's record is damaged");
    return HUTCH_OK;
}

static hutch_status claim(struct db *db, struct message record, hutch_error **err)
{
    TRY(disks_claim(db, record, err));
    return layers_claim(db, message_string(record, RECORD_ID), record, err);
}

static hutch_status release(struct db *db, const char *id, hutch_error **err)
{
    TRY(disks_release(db, id, err));
    return layers_release(db, id, err);
}

hutch_status machines_insert(struct db *db, const struct machine_row *row, hutch_error **err)
{
    struct message record = message_of(&row->record);
    const char *name = message_string(record, RECORD_NAME);
    const char *key = message_string(record, RECORD_KEY);
    if (name || key)
        TRY(db_run(db,
                   "UPDATE machines SET name = NULL, key = NULL "
                   "WHERE expires_at <= ?1 AND (name = ?2 OR key = ?3)",
                   DB_ARGS(DB_NUMBER(clock_wall()), DB_TEXT(name), DB_TEXT(key)), err));

    hutch_status status =
        db_run(db, "INSERT INTO machines VALUES (?, ?, ?, ?, nullif(?, 0), ?, ?)",
               DB_ARGS(DB_TEXT(message_string(record, RECORD_ID)), DB_TEXT(name), DB_TEXT(key),
                       DB_NUMBER(message_number(record, RECORD_CREATED_AT)),
                       DB_NUMBER(row->expires_at), DB_NUMBER(row->idle_timeout), DB_BYTES(record)),
               err);
    if (status == HUTCH_OK)
        return claim(db, record, err);
    if (status != HUTCH_ERR_EXISTS || !name)
        return status;
    error_clear(err);
    return error_explain(err, status, "choose another name, or give a --key to find it by",
                         "there is already a box named '%s'", name);
}

hutch_status machines_not_found(const char *box, hutch_error **err)
{
    return error_explain(err, HUTCH_ERR_NOT_FOUND, "'hutch ls' lists the boxes",
                         "there is no box '%s'", box);
}

static hutch_status find(struct db *db, const char *sql, const char *value, struct machine_row *out,
                         hutch_error **err)
{
    buffer_truncate(&out->record, 0);
    TRY(db_query(db, sql, DB_ARGS(DB_NUMBER(clock_wall()), DB_TEXT(value)), take_row, out, err));
    return out->record.size > 0 ? HUTCH_OK : machines_not_found(value, err);
}

hutch_status machines_find(struct db *db, const char *box, struct machine_row *out,
                           hutch_error **err)
{
    return find(db, SELECT_LIVE "AND (id = ?2 OR name = ?2)", box, out, err);
}

hutch_status machines_find_key(struct db *db, const char *key, struct machine_row *out,
                               hutch_error **err)
{
    return find(db, SELECT_LIVE "AND key = ?2", key, out, err);
}

hutch_status machines_find_even_expired(struct db *db, const char *id, struct machine_row *out,
                                        hutch_error **err)
{
    return find(db, "SELECT record, expires_at, idle_timeout FROM machines WHERE id = ?2", id, out,
                err);
}

struct visitor {
    machine_row_fn *visit;
    void *payload;
};

static hutch_status visit_row(const struct db_value *columns, void *payload, hutch_error **err)
{
    const struct visitor *visitor = payload;
    AUTO(machine_row_done) struct machine_row row = {0};
    TRY(take_row(columns, &row, err));
    return visitor->visit(&row, visitor->payload, err);
}

hutch_status machines_each(struct db *db, machine_row_fn *visit, void *payload, hutch_error **err)
{
    return db_query(db, SELECT_LIVE "ORDER BY created_at, rowid", DB_ARGS(DB_NUMBER(clock_wall())),
                    visit_row, &(struct visitor){visit, payload}, err);
}

hutch_status machines_set_timers(struct db *db, const char *id, uint64_t expires_at,
                                 uint64_t idle_timeout, hutch_error **err)
{
    return db_run(db,
                  "UPDATE machines SET expires_at = nullif(?, 0), idle_timeout = ? WHERE id = ?",
                  DB_ARGS(DB_NUMBER(expires_at), DB_NUMBER(idle_timeout), DB_TEXT(id)), err);
}

hutch_status machines_expire(struct db *db, const char *id, hutch_error **err)
{
    return db_run(db, "UPDATE machines SET expires_at = ?, name = NULL, key = NULL WHERE id = ?",
                  DB_ARGS(DB_NUMBER(MACHINE_DESTROYED), DB_TEXT(id)), err);
}

hutch_status machines_expired(struct db *db, struct strv *ids, hutch_error **err)
{
    return db_query(db, "SELECT id FROM machines WHERE expires_at <= ?",
                    DB_ARGS(DB_NUMBER(clock_wall())), db_take_text, ids, err);
}

static bool has_credential(struct message record, struct message wanted)
{
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL)
        if (message_equal(credential, wanted))
            return true;
    return false;
}

void machines_scrub(struct db *db, struct message before, struct message after)
{
    MESSAGE_FOREACH (credential, before, RECORD_CREDENTIAL) {
        if (!has_credential(after, credential)) {
            db_shrink(db);
            return;
        }
    }
}

hutch_status machines_delete(struct db *db, const char *id, hutch_error **err)
{
    AUTO(machine_row_done) struct machine_row row = {0};
    AUTO(db_rollback) struct db *transaction = db;
    TRY(db_begin(transaction, err));
    machines_find_even_expired(db, id, &row, NULL);
    TRY(release(db, id, err));
    TRY(db_run(db, "DELETE FROM machines WHERE id = ?", DB_ARGS(DB_TEXT(id)), err));
    TRY(db_commit(db, err));
    machines_scrub(db, message_of(&row.record), (struct message){0});
    return HUTCH_OK;
}

hutch_status machines_set_record(struct db *db, struct message record, hutch_error **err)
{
    const char *id = message_string(record, RECORD_ID);
    TRY(release(db, id, err));
    TRY(claim(db, record, err));
    return db_run(
        db, "UPDATE machines SET record = ?, name = ? WHERE id = ?",
        DB_ARGS(DB_BYTES(record), DB_TEXT(message_string(record, RECORD_NAME)), DB_TEXT(id)), err);
}
