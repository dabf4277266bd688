#include "store/db.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "store/layout.h"
#include "store/schema.h"
#include "store/sqlite.h"

enum {
    BUSY_PATIENCE_MS = 60000,
    MAX_LOG_BYTES = 256 << 10
};

static hutch_status failure(const struct db *db, hutch_error **err)
{
    int code = sqlite.extended_errcode(db->handle), errnum = sqlite.system_errno(db->handle);
    const char *cause = sqlite.errmsg(db->handle);
    switch (code & 0xff) {
    case SQLITE_NOMEM:
        return error_no_memory(err);
    case SQLITE_CONSTRAINT:
        return error_set(err, HUTCH_ERR_EXISTS, "%s", cause);
    case SQLITE_BUSY:
        return error_explain(err, HUTCH_ERR_TIMEOUT, "look for a hutch process that is stopped",
                             "another process has long had %s locked", db->path);
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB:
        return error_explain(err, HUTCH_ERR_DATA_LOSS,
                             "restore it from a backup, or try sqlite3's .recover",
                             "%s is damaged: %s", db->path, cause);
    case SQLITE_FULL:
        return error_errno(err, ENOSPC, "write %s", db->path);
    default:
        /* SQLite keeps no errno for a failure to grow its shared memory file. */
        errnum = code == SQLITE_IOERR_SHMSIZE ? ENOSPC : errnum;
        return errnum ? error_errno(err, errnum, "use %s", db->path)
                      : error_set(err, HUTCH_ERR_INTERNAL, "cannot use %s: %s", db->path, cause);
    }
}

static hutch_status run_script(struct db *db, const char *sql, hutch_error **err)
{
    return sqlite.exec(db->handle, sql, NULL, NULL, NULL) ? failure(db, err) : HUTCH_OK;
}

static hutch_status read_version(struct db *db, uint64_t *version, hutch_error **err)
{
    TRY(db_query(db, "PRAGMA user_version", NULL, db_take_number, version, err));
    if (*version > ARRAY_SIZE(schema))
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "upgrade hutch",
                             "%s is of version %u, and this hutch knows only up to %zu", db->path,
                             (unsigned)*version, ARRAY_SIZE(schema));
    return HUTCH_OK;
}

/* Only one process migrates at a time, since SQLite does not wait for a lock when changing the
 * journal mode. */
static hutch_status migrate(struct db *db, const char *home, hutch_error **err)
{
    AUTO_CLOSE int folder = open(home, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (flock(folder, LOCK_EX) < 0)
        if (errno != EINTR)
            return error_errno(err, errno, "lock %s", home);

    uint64_t version = 0;
    TRY(read_version(db, &version, err));
    if (version == 0 && chmod(db->path, 0600) < 0) /* it holds secrets */
        return error_errno(err, errno, "make %s private", db->path);
    TRY(run_script(db, "PRAGMA journal_mode = WAL; BEGIN IMMEDIATE", err));
    for (; version < ARRAY_SIZE(schema); version++)
        TRY(run_script(db, schema[version], err));

    char last[48];
    snprintf(last, sizeof(last), "PRAGMA user_version = %zu; COMMIT", ARRAY_SIZE(schema));
    TRY(run_script(db, last, err));
    flock(folder, LOCK_UN);
    return HUTCH_OK;
}

static hutch_status is_lost(const struct db *db, const char *how, hutch_error **err)
{
    return error_explain(err, HUTCH_ERR_DATA_LOSS,
                         "restore it and its -wal file from a backup, or move the folders "
                         "'" STORE_MACHINES "' and '" STORE_LAYERS "' away",
                         "the store holds machines or layers, but %s is %s", db->path, how);
}

hutch_status db_open(struct db *db, const char *home, bool must_exist, hutch_error **err)
{
    TRY(sqlite_load(err));
    if (asprintf(&db->path, "%s/" STORE_DATABASE, home) < 0) {
        db->path = NULL;
        return error_no_memory(err);
    }
    struct stat file; /* SQLite would delete the WAL of a missing or empty one */
    if (must_exist && (stat(db->path, &file) < 0 || file.st_size == 0))
        return is_lost(db, "missing or empty", err);
    int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX;
    if (sqlite.open_v2(db->path, &db->handle, flags, NULL) != SQLITE_OK)
        return failure(db, err);
    sqlite.busy_timeout(db->handle, BUSY_PATIENCE_MS);
    TRY(run_script(
        db, "PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON", err));

    uint64_t version = 0;
    TRY(read_version(db, &version, err));
    if (must_exist && version == 0)
        return is_lost(db, "blank", err);
    return version < ARRAY_SIZE(schema) ? migrate(db, home, err) : HUTCH_OK;
}

/* A checkpoint costs two more syncs, whereas a short WAL is cheap to read at the next open. */
static bool log_is_short(const struct db *db)
{
    struct stat log;
    AUTO(buffer_done) struct buffer path = {0};
    buffer_printf(&path, "%s-wal", db->path);
    return stat(buffer_text(&path), &log) == 0 && log.st_size < MAX_LOG_BYTES;
}

void db_shrink(struct db *db)
{
    if (db->handle)
        run_script(db, "PRAGMA wal_checkpoint(TRUNCATE)", NULL);
}

void db_close(struct db *db)
{
    if (db->handle) {
        sqlite.db_config(db->handle, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, log_is_short(db), NULL);
        sqlite.close(TAKE_PTR(db->handle));
    }
    free(TAKE_PTR(db->path));
}

static int bind(sqlite3_stmt *statement, const struct db_value *args)
{
    int code = SQLITE_OK;
    for (int i = 1; code == SQLITE_OK && args && args->kind != DB_KIND_END; i++, args++) {
        if (args->kind == DB_KIND_NUMBER)
            code = sqlite.bind_int64(statement, i, (sqlite3_int64)args->number);
        else if (args->kind == DB_KIND_TEXT)
            code = sqlite.bind_text(statement, i, args->text, -1, SQLITE_STATIC);
        else if (args->kind == DB_KIND_BYTES)
            code =
                sqlite.bind_blob64(statement, i, args->bytes.data, args->bytes.size, SQLITE_STATIC);
    }
    return code;
}

static struct db_value column(sqlite3_stmt *statement, int i)
{
    switch (sqlite.column_type(statement, i)) {
    case SQLITE_INTEGER:
        return (struct db_value)DB_NUMBER((uint64_t)sqlite.column_int64(statement, i));
    case SQLITE_TEXT:
        return (struct db_value)DB_TEXT((const char *)sqlite.column_text(statement, i));
    case SQLITE_BLOB: {
        struct message bytes = {sqlite.column_blob(statement, i)};
        bytes.size = (size_t)sqlite.column_bytes(statement, i);
        return (struct db_value)DB_BYTES(bytes);
    }
    default:
        return (struct db_value){DB_KIND_NULL};
    }
}

static void finalize(sqlite3_stmt **statement)
{
    sqlite.finalize(*statement);
}

hutch_status db_query(struct db *db, const char *sql, const struct db_value *args,
                      db_row_fn *on_row, void *payload, hutch_error **err)
{
    AUTO(finalize) sqlite3_stmt *statement = NULL;
    if (sqlite.prepare_v2(db->handle, sql, -1, &statement, NULL) || bind(statement, args))
        return failure(db, err);

    int code;
    while ((code = sqlite.step(statement)) == SQLITE_ROW) {
        struct db_value columns[DB_MAX_COLUMNS] = {0};
        for (int i = 0; i < sqlite.data_count(statement) && i < DB_MAX_COLUMNS; i++)
            columns[i] = column(statement, i);
        if (on_row)
            TRY(on_row(columns, payload, err));
    }
    return code == SQLITE_DONE ? HUTCH_OK : failure(db, err);
}

hutch_status db_run(struct db *db, const char *sql, const struct db_value *args, hutch_error **err)
{
    return db_query(db, sql, args, NULL, NULL, err);
}

hutch_status db_take_number(const struct db_value *columns, void *payload, hutch_error **err)
{
    *(uint64_t *)payload = columns[0].number;
    return HUTCH_OK;
}

hutch_status db_take_text(const struct db_value *columns, void *payload, hutch_error **err)
{
    if (columns[0].text)
        strv_add(payload, columns[0].text);
    return strv_check(payload, err);
}

hutch_status db_take_bytes(const struct db_value *columns, void *payload, hutch_error **err)
{
    buffer_append(payload, columns[0].bytes.data, columns[0].bytes.size);
    return buffer_check(payload, err);
}

hutch_status db_begin(struct db *db, hutch_error **err)
{
    return run_script(db, "BEGIN IMMEDIATE", err);
}

/* A commit whose sync failed is still in the WAL, and would take effect at a later open. So it is
 * overwritten with a commit that changes nothing. */
hutch_status db_commit(struct db *db, hutch_error **err)
{
    hutch_status status = run_script(db, "COMMIT", err);
    if (status != HUTCH_OK && sqlite.extended_errcode(db->handle) == SQLITE_IOERR_FSYNC) {
        char nothing[48];
        snprintf(nothing, sizeof(nothing), "PRAGMA user_version = %zu", ARRAY_SIZE(schema));
        run_script(db, nothing, NULL);
    }
    return status;
}

void db_rollback(struct db **db)
{
    if (!sqlite.get_autocommit((*db)->handle))
        run_script(*db, "ROLLBACK", NULL);
}
