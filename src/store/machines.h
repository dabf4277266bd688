/* The table of machines. Lookups skip an expired machine, but its row stays until its files are
 * removed. A machine is destroyed by making it expire, so a crash cannot leave half of one. */
#pragma once

#include "store/db.h"

enum {
    MACHINE_DESTROYED = 1 /* the `expires_at` that machines_expire sets */
};

struct machine_row {
    struct buffer record; /* protocol/record.h */
    uint64_t expires_at;  /* 0 for never */
    uint64_t idle_timeout;
};

void machine_row_done(struct machine_row *row);

/* Fails with HUTCH_ERR_EXISTS if its name or key is taken. For use in a transaction. */
hutch_status machines_insert(struct db *db, const struct machine_row *row, hutch_error **err);

/* These fail with HUTCH_ERR_NOT_FOUND. `box` is an id or a name. */
hutch_status machines_find(struct db *db, const char *box, struct machine_row *out,
                           hutch_error **err);
hutch_status machines_find_key(struct db *db, const char *key, struct machine_row *out,
                               hutch_error **err);
hutch_status machines_find_even_expired(struct db *db, const char *id, struct machine_row *out,
                                        hutch_error **err);
hutch_status machines_not_found(const char *box, hutch_error **err);

/* Visits each, oldest first. */
typedef hutch_status machine_row_fn(const struct machine_row *row, void *payload,
                                    hutch_error **err);
hutch_status machines_each(struct db *db, machine_row_fn *visit, void *payload, hutch_error **err);

hutch_status machines_set_timers(struct db *db, const char *id, uint64_t expires_at,
                                 uint64_t idle_timeout, hutch_error **err);
/* For use in a transaction. */
hutch_status machines_set_record(struct db *db, struct message record, hutch_error **err);
/* For after the commit that replaced a record. A short WAL outlasts its connection, and would keep
 * the values of the credentials that were changed or removed. */
void machines_scrub(struct db *db, struct message before, struct message after);
hutch_status machines_expire(struct db *db, const char *id, hutch_error **err);
/* Adds the ids of those that have expired. */
hutch_status machines_expired(struct db *db, struct strv *ids, hutch_error **err);
hutch_status machines_delete(struct db *db, const char *id, hutch_error **err);
