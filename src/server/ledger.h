/* The server's own records: JSON objects, each at a path. This is a stored format, whose version is
 * the database's. Times are milliseconds since the epoch.
 *
 *   key/HASH          id, name, owner, prefix, createdAt, expiresAt, usedAt
 *   token/HASH        key (its path), expiresAt
 *   secret/grants     secret
 *   authority/ZONE    certificate and key, as PEM
 *   DIALECT-KIND/...  a dialect's own
 *   PROVIDER/snapshot/OWNER/NAME/VERSION        see resources.h
 *   PROVIDER/checkpoint/OWNER/MACHINE-ID/NAME
 *   PROVIDER/disk/OWNER/NAME
 *   PROVIDER/template/OWNER/NAME                a dialect's
 *   PROVIDER/route/MACHINE-ID/NAME              see port_map.h
 *   PROVIDER/port/MACHINE-ID/NAME */
#pragma once

#include <hutch/sandbox.h>

#include "base/json.h"

hutch_status ledger_open(hutch_provider *provider, hutch_error **err);
void ledger_close(void);
/* Whether other servers may be changing it. It is then slow to read, too. */
bool ledger_is_shared(void);

/* *out is NULL if there is none. */
hutch_status ledger_get(const char *path, json_t **out, hutch_error **err);
/* An object that maps each path with that prefix, which ends in a slash, to its value, in order. */
hutch_status ledger_list(const char *prefix, json_t **out, hutch_error **err);

/* These are on the disk when they return. A NULL `value` means that memory ran out. */
/* Fails with HUTCH_ERR_EXISTS. */
hutch_status ledger_add(const char *path, const json_t *value, hutch_error **err);
hutch_status ledger_put(const char *path, const json_t *value, hutch_error **err);
/* Never brings back one that was removed. */
hutch_status ledger_replace(const char *path, const json_t *value, hutch_error **err);
hutch_status ledger_remove(const char *path, hutch_error **err);
/* Leaves no copy in the store of what was replaced or removed. It costs two syncs. */
void ledger_scrub(void);
