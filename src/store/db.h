/* The store's SQLite database. A connection is for one thread, and is soon closed. */
#pragma once

#include "protocol/message.h"

struct db {
    struct sqlite3 *handle;
    char *path;
};

/* Opens the database in the directory `home`, and migrates it. Commits are durable. A missing or
 * empty database is created, unless `must_exist`: then it is HUTCH_ERR_DATA_LOSS. */
hutch_status db_open(struct db *db, const char *home, bool must_exist, hutch_error **err);
/* Rolls back what was not committed. */
void db_close(struct db *db);
/* Empties the WAL, if the database is open and that is possible. That frees its disk space, and
 * leaves no copy of what was deleted or replaced. */
void db_shrink(struct db *db);

/* A parameter or a column: NULL, a number, text or bytes. */
struct db_value {
    enum {
        DB_KIND_END,
        DB_KIND_NULL,
        DB_KIND_NUMBER,
        DB_KIND_TEXT,
        DB_KIND_BYTES
    } kind;
    uint64_t number;
    const char *text;
    struct message bytes;
};
#define DB_NUMBER(value)                  \
    {                                     \
        DB_KIND_NUMBER, .number = (value) \
    }
#define DB_TEXT(value)                \
    {                                 \
        DB_KIND_TEXT, .text = (value) \
    } /* NULL for NULL */
#define DB_BYTES(value)                 \
    {                                   \
        DB_KIND_BYTES, .bytes = (value) \
    }
#define DB_ARGS(...) ((const struct db_value[]){__VA_ARGS__, {0}})

enum {
    DB_MAX_COLUMNS = 12
};

/* Called with each row, which is valid only during the call. */
typedef hutch_status db_row_fn(const struct db_value *columns, void *payload, hutch_error **err);

/* Runs one statement. `args` may be NULL. A unique index's refusal is HUTCH_ERR_EXISTS. */
hutch_status db_query(struct db *db, const char *sql, const struct db_value *args,
                      db_row_fn *on_row, void *payload, hutch_error **err);
hutch_status db_run(struct db *db, const char *sql, const struct db_value *args, hutch_error **err);

/* Row functions: the first column into a `uint64_t`, or added to a `struct strv` or a buffer. */
db_row_fn db_take_number, db_take_text, db_take_bytes;

/* A transaction that keeps other writers out from its start. */
hutch_status db_begin(struct db *db, hutch_error **err);
hutch_status db_commit(struct db *db, hutch_error **err);
/* For AUTO(), where the connection is used again after a failure. */
void db_rollback(struct db **db);
