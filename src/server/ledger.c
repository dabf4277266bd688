/* The ledger is the provider's if that has one, and otherwise a table in the store. Every call
 * reads its key, so one connection stays open for reading. A write has its own, and so holds up no
 * reader while it waits for the disk. */
#include "server/ledger.h"

#include "base/home.h"
#include "base/thread.h"
#include "sandbox/provider.h"
#include "store/store.h"

static hutch_provider *ledger_provider;
static const struct ledger_calls *calls;

static char *home;
static struct store reader = STORE_INIT;
static pthread_mutex_t reading = PTHREAD_MUTEX_INITIALIZER;

static hutch_status take_row(const struct db_value *columns, void *rows, hutch_error **err)
{
    json_t *value = json_loads(columns[1].text, 0, NULL);
    if (json_object_set_new(rows, columns[0].text, value) < 0)
        return error_set(err, HUTCH_ERR_DATA_LOSS, "cannot read the record of %s", columns[0].text);
    return HUTCH_OK;
}

static hutch_status read_rows(const char *sql, const char *path, json_t *rows, hutch_error **err)
{
    LOCKED(&reading);
    return db_query(&reader.db, sql, DB_ARGS(DB_TEXT(path)), take_row, rows, err);
}

static hutch_status table_get(hutch_provider *unused, const char *path, json_t *rows,
                              hutch_error **err)
{
    return read_rows("SELECT * FROM ledger WHERE path = ?", path, rows, err);
}

/* Paths are ASCII. */
static hutch_status table_list(hutch_provider *unused, const char *prefix, json_t *rows,
                               hutch_error **err)
{
    return read_rows("SELECT * FROM ledger WHERE path >= ?1 AND path < ?1 || char(128) ORDER BY 1",
                     prefix, rows, err);
}

static hutch_status table_change(hutch_provider *unused, enum ledger_change change,
                                 const char *path, const char *text, hutch_error **err)
{
    static const char *const sql[] = {
        [LEDGER_ADD] = "INSERT INTO ledger VALUES (?1, ?2)",
        [LEDGER_PUT] = "INSERT OR REPLACE INTO ledger VALUES (?1, ?2)",
        [LEDGER_REPLACE] = "UPDATE ledger SET value = ?2 WHERE path = ?1",
        [LEDGER_REMOVE] = "DELETE FROM ledger WHERE path = ?1 AND ?2 = ''",
    };
    AUTO(store_close) struct store store = STORE_INIT;
    TRY(store_open(&store, home, err));
    return db_run(&store.db, sql[change], DB_ARGS(DB_TEXT(path), DB_TEXT(text)), err);
}

hutch_status ledger_open(hutch_provider *provider, hutch_error **err)
{
    static const struct ledger_calls table = {table_get, table_list, table_change};
    ledger_provider = provider;
    calls = provider->ledger ?: &table;
    if (ledger_is_shared())
        return HUTCH_OK;
    TRY(home_path(&home, err));
    return store_open(&reader, home, err);
}

void ledger_close(void)
{
    store_close(&reader);
    free(TAKE_PTR(home));
}

bool ledger_is_shared(void)
{
    return ledger_provider->ledger;
}

hutch_status ledger_get(const char *path, json_t **out, hutch_error **err)
{
    json_auto_t *rows = json_object();
    TRY(rows ? calls->get(ledger_provider, path, rows, err) : error_no_memory(err));
    *out = json_incref(json_object_get(rows, path));
    return HUTCH_OK;
}

hutch_status ledger_list(const char *prefix, json_t **out, hutch_error **err)
{
    json_auto_t *rows = json_object();
    TRY(rows ? calls->list(ledger_provider, prefix, rows, err) : error_no_memory(err));
    *out = TAKE_PTR(rows);
    return HUTCH_OK;
}

static hutch_status put(enum ledger_change change, const char *path, const json_t *value,
                        hutch_error **err)
{
    AUTO_FREE char *text = json_dumps(value, JSON_COMPACT);
    return text ? calls->change(ledger_provider, change, path, text, err) : error_no_memory(err);
}

hutch_status ledger_add(const char *path, const json_t *value, hutch_error **err)
{
    return put(LEDGER_ADD, path, value, err);
}

hutch_status ledger_put(const char *path, const json_t *value, hutch_error **err)
{
    return put(LEDGER_PUT, path, value, err);
}

hutch_status ledger_replace(const char *path, const json_t *value, hutch_error **err)
{
    return put(LEDGER_REPLACE, path, value, err);
}

hutch_status ledger_remove(const char *path, hutch_error **err)
{
    return calls->change(ledger_provider, LEDGER_REMOVE, path, "", err);
}

void ledger_scrub(void)
{
    AUTO(store_close) struct store store = STORE_INIT;
    if (!ledger_is_shared() && store_open(&store, home, NULL) == HUTCH_OK)
        db_shrink(&store.db);
}
