/* Changes to a machine's record. Its keeper uses the name, size, toolchains, policy and
 * credentials, but no labels or variables. */
#include <stdio.h>

#include "base/handles.h"
#include "base/host_path.h"
#include "base/io.h"
#include "policy/header_rule.h"
#include "provider/local/machine.h"

static hutch_status commit(struct store *store, const struct buffer *record, hutch_error **err)
{
    AUTO(db_rollback) struct db *db = &store->db;
    TRY(db_begin(db, err));
    TRY(machines_set_record(db, message_of(record), err));
    return db_commit(db, err);
}

/* A running machine has a copy of its record, which clients read in place of the database. */
static hutch_status refresh_copy(const struct store *store, const char *id,
                                 const struct buffer *record, hutch_error **err)
{
    char copy[64], draft[sizeof(copy) + 4];
    snprintf(copy, sizeof(copy), STORE_MACHINES "/%s/" MACHINE_RECORD, id);
    snprintf(draft, sizeof(draft), "%s.new", copy);
    if (!lock_is_held(store->locks, id, LOCK_RUNNING))
        return HUTCH_OK;
    AUTO_CLOSE int fd = openat(store->home, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    if (fd < 0 || !io_write_all(fd, record->data, record->size) ||
        renameat(store->home, draft, store->home, copy) < 0)
        return error_errno(err, errno, "write the box's record");
    return HUTCH_OK;
}

static hutch_status check_name_is_free(struct store *store, const struct box *box, const char *name,
                                       hutch_error **err)
{
    AUTO(machine_row_done) struct machine_row other = {0};
    if (name && machines_find(&store->db, name, &other, NULL) == HUTCH_OK &&
        strcmp(message_string(message_of(&other.record), RECORD_ID), box->id) != 0)
        return error_set(err, HUTCH_ERR_EXISTS, "there is already a box named '%s'", name);
    return HUTCH_OK;
}

static hutch_status restart(struct store *store, const char *id, const struct machine_row *before,
                            const struct machine_row *after, hutch_error **err)
{
    TRY(keeper_ask(store->path, id, KEEPER_STOP, NULL, NULL, err));
    hutch_status status = commit(store, &after->record, err);
    if (status == HUTCH_OK)
        status = machine_run(store, after, NULL, err);
    if (status != HUTCH_OK && commit(store, &before->record, NULL) == HUTCH_OK)
        machine_run(store, before, NULL, NULL);
    return status;
}

static hutch_status tell_keeper(const struct store *store, const char *id,
                                const struct buffer *record, bool has_policy, hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0}, answer = {0};
    message_put_number(&fields, KEEPER_TAG_TAKES_POLICY, has_policy);
    message_put_bytes(&fields, KEEPER_TAG_RECORD, record->data, record->size);
    message_put_list(&fields, KEEPER_TAG_VARIABLE, (const char *const *)environ);
    TRY(buffer_check(&fields, err));
    TRY(keeper_ask(store->path, id, KEEPER_UPDATE, &fields, &answer, err));
    if (message_has(message_of(record), RECORD_CREDENTIAL) &&
        !message_has(message_of(&answer), KEEPER_TAG_TOOK_CREDENTIALS))
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "stop and start the box",
                             "an older hutch started box %s, and cannot give it a credential", id);
    if ((has_policy || header_rules_exist(message_of(record))) &&
        !message_has(message_of(&answer), KEEPER_TAG_TAKES_POLICY))
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "stop and start the box",
                             "an older hutch started box %s, and cannot update its network", id);
    return HUTCH_OK;
}

/* The keeper is asked inside the transaction, so that nothing is stored that it refuses. */
static hutch_status change_running(struct store *store, const char *id, bool must_know,
                                   bool has_policy, const struct buffer *before,
                                   const struct buffer *after, hutch_error **err)
{
    AUTO(db_rollback) struct db *db = &store->db;
    TRY(db_begin(db, err));
    TRY(machines_set_record(db, message_of(after), err));
    hutch_status told = tell_keeper(store, id, after, has_policy, err);
    /* The keeper may just have ended. One too old for the request can do without the new name. */
    hutch_status status = told;
    if (told == HUTCH_OK || told == HUTCH_ERR_UNAVAILABLE ||
        (told == HUTCH_ERR_UNSUPPORTED && !must_know)) {
        error_clear(err);
        status = db_commit(db, err);
    }
    if (status != HUTCH_OK)
        tell_keeper(store, id, before, has_policy, NULL);
    TRY(status);
    TRY(refresh_copy(store, id, after, err));
    if (told == HUTCH_OK)
        machine_publish_name(store, message_of(after));
    return HUTCH_OK;
}

/* A machine with a CPU limit does not start on a host that cannot enforce one. A stopped machine
 * has no keeper to ask, so a one-shot box finds that out. */
static hutch_status check_host_limits_cpus(double cpus, hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *trial = NULL;
    hutch_sandbox_options options =
        HUTCH_SANDBOX_OPTIONS(.flags = HUTCH_SANDBOX_EPHEMERAL, .network = HUTCH_NETWORK_NONE,
                              .cpus = cpus);
    return hutch_sandbox_create(hutch_local(), &options, &trial, err);
}

hutch_status machine_check_mounts(const struct store *store, struct message record,
                                  hutch_error **err)
{
    if (!credentials_have_value(record))
        return HUTCH_OK;
    AUTO_FREE char *home = realpath(store->path, NULL);
    if (!home)
        return error_errno(err, errno, "find %s", store->path);
    MESSAGE_FOREACH (mount, record, RECORD_MOUNT) {
        const char *host = message_string(mount, RECORD_HOST) ?: "";
        if (host_path_is_within(home, host) || host_path_is_within(host, home))
            return error_explain(err, HUTCH_ERR_INVALID, "mount only the folders that it needs",
                                 "the mount of %s would show the box its credentials, which are "
                                 "stored in %s",
                                 host, home);
    }
    return HUTCH_OK;
}

static hutch_status put_in_effect(struct store *store, const char *id,
                                  const struct amendment *amendment, const struct machine_row *row,
                                  const struct machine_row *amended, hutch_error **err)
{
    bool resizes = amendment->cpus > 0 || amendment->memory_bytes;
    bool nests = amendment->nests && !message_number(message_of(&row->record), RECORD_NESTED);
    bool must_know = resizes || nests || amendment->policy || amendment_has_credentials(amendment);
    if ((must_know || amendment->name || amendment->toolchains) &&
        lock_is_held(store->locks, id, LOCK_RUNNING))
        return amendment->restart ? restart(store, id, row, amended, err)
                                  : change_running(store, id, must_know, amendment->policy,
                                                   &row->record, &amended->record, err);

    if (amendment->cpus > 0 && !message_number(message_of(&row->record), RECORD_MILLICPUS))
        TRY(check_host_limits_cpus(amendment->cpus, err));
    TRY(commit(store, &amended->record, err));
    return refresh_copy(store, id, &amended->record, err);
}

hutch_status machine_amend(struct box *box, const struct amendment *amendment, hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0}, amended = {0};
    TRY(machine_lock(box, &store, NULL, &row, err));
    amended = (struct machine_row){.expires_at = row.expires_at, .idle_timeout = row.idle_timeout};
    TRY(amendment_apply(amendment, message_of(&row.record), &amended.record, err));
    TRY(machine_check_mounts(&store, message_of(&amended.record), err));
    TRY(check_name_is_free(&store, box, amendment->name, err));

    hutch_status status = put_in_effect(&store, box->id, amendment, &row, &amended, err);
    machines_scrub(&store.db, message_of(&row.record), message_of(&amended.record));
    return status;
}
