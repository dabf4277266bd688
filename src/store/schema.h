/* The database's format. Step N takes it from version N to N + 1, which SQLite keeps as its
 * user_version. A released step never changes: add another. Times are milliseconds. */
#pragma once

static const char *const schema[] = {
    "CREATE TABLE machines ("
    "    id TEXT PRIMARY KEY,"
    "    name TEXT UNIQUE,"
    "    key TEXT UNIQUE,"
    "    created_at INTEGER NOT NULL,"
    "    expires_at INTEGER," /* once past, the machine is gone, whatever is left to remove */
    "    idle_timeout INTEGER NOT NULL,"
    "    record BLOB NOT NULL" /* protocol/record.h */
    ");"
    "CREATE INDEX machines_by_expiry ON machines (expires_at) WHERE expires_at IS NOT NULL;",

    "CREATE TABLE images ("
    "    name TEXT PRIMARY KEY,"
    "    created_at INTEGER NOT NULL,"
    "    bytes INTEGER NOT NULL,"
    "    record BLOB NOT NULL" /* RECORD_IMAGE_TAGS */
    ");"
    "CREATE TABLE snapshots ("
    "    id TEXT PRIMARY KEY,"
    "    name TEXT UNIQUE,"
    "    created_at INTEGER NOT NULL,"
    "    expires_at INTEGER,"
    "    bytes INTEGER NOT NULL," /* of its top layer */
    "    record BLOB NOT NULL"    /* its machine's, with that layer added */
    ");"
    "CREATE INDEX snapshots_by_expiry ON snapshots (expires_at) WHERE expires_at IS NOT NULL;"
    /* An owner is a machine's id, a snapshot's id, or "image " and an image's name. */
    "CREATE TABLE uses (owner TEXT, layer TEXT, PRIMARY KEY (owner, layer)) WITHOUT ROWID;"
    "CREATE INDEX uses_by_layer ON uses (layer);"
    /* Layers that have lost an owner, and that may now be collected. */
    "CREATE TABLE loose (layer TEXT PRIMARY KEY) WITHOUT ROWID;",

    "CREATE TABLE disks ("
    "    id TEXT PRIMARY KEY,"
    "    name TEXT UNIQUE," /* NULL while it is being made or removed */
    "    created_at INTEGER NOT NULL,"
    "    bytes INTEGER NOT NULL,"
    "    box TEXT" /* the id of the one that it is attached to */
    ");"
    "CREATE INDEX disks_by_box ON disks (box) WHERE box IS NOT NULL;",

    /* The state of `hutch serve`: server/ledger.h. */
    "CREATE TABLE ledger (path TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;",

    /* Only a shared disk has more than one box. */
    "ALTER TABLE disks ADD COLUMN is_shared INTEGER NOT NULL DEFAULT 0;"
    "CREATE TABLE attachments (box TEXT, disk TEXT, PRIMARY KEY (box, disk)) WITHOUT ROWID;"
    "CREATE INDEX attachments_by_disk ON attachments (disk);"
    "INSERT INTO attachments SELECT box, id FROM disks WHERE box IS NOT NULL;"
    "DROP INDEX disks_by_box;"
    "ALTER TABLE disks DROP COLUMN box;",
};
