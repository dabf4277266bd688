/* Whoever changes a machine's state holds its LOCK_CHANGING. Calls into a running one take no lock
 * and open no database. */
#include "provider/local/machine.h"

#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/home.h"
#include "base/io.h"
#include "provider/local/rescue.h"
#include "provider/local/spares.h"
#include "sandbox/describe.h"
#include "sandbox/options.h"

struct local_machine {
    struct box box;
    char *home;
};

const char *machine_home(const struct box *box)
{
    return ((const struct local_machine *)box)->home;
}

bool machine_has(const struct store *store, const char *id, const char *file)
{
    char path[32];
    snprintf(path, sizeof(path), "%s/%s", id, file);
    return store_has(store, STORE_MACHINES, path);
}

void machine_clear_expiry(const struct store *store, const char *id)
{
    char path[64];
    snprintf(path, sizeof(path), STORE_MACHINES "/%s/" MACHINE_EXPIRED, id);
    unlinkat(store->home, path, 0);
}

static enum box_state state_of(const struct store *store, const char *id)
{
    if (!lock_is_held(store->locks, id, LOCK_RUNNING))
        return BOX_STOPPED;
    return lock_is_held(store->locks, id, LOCK_PAUSED) ? BOX_PAUSED : BOX_RUNNING;
}

hutch_status machine_lock(struct box *box, struct store *store, const hutch_cancel *cancel,
                          struct machine_row *row, hutch_error **err)
{
    TRY(collect_and_open(store, machine_home(box), err));
    TRY(lock_take(store->locks, box->id, LOCK_CHANGING, LOCK_PATIENCE_MS, cancel, err));
    return machines_find(&store->db, box->id, row, err);
}

static hutch_status is_stopped(const struct box *box, hutch_error **err)
{
    const char *name = message_string(message_of(&box->record), RECORD_NAME);
    error_clear(err);
    error_set(err, HUTCH_ERR_PRECONDITION, "box %s is stopped", name ? name : box->id);
    return error_hint(err, HUTCH_ERR_PRECONDITION, "run 'hutch start %s'", name ? name : box->id);
}

static hutch_status machine_await(struct box *box, const hutch_cancel *cancel, hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    TRY(store_open_files(&store, machine_home(box), err));
    if (!store_has(&store, STORE_MACHINES, box->id) ||
        machine_has(&store, box->id, MACHINE_EXPIRED))
        return error_explain(err, HUTCH_ERR_NOT_FOUND, "'hutch ls' lists the boxes",
                             "box %s was destroyed, or its lifetime ended", box->id);
    return HUTCH_OK;
}

static hutch_status reach(struct box *box, const char *socket_name, const hutch_cancel *cancel,
                          int *out, hutch_error **err)
{
    if (keeper_connect(machine_home(box), box->id, socket_name, out, NULL) == HUTCH_OK)
        return HUTCH_OK;

    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0};
    TRY(machine_lock(box, &store, cancel, &row, err));
    hutch_status status = keeper_connect(store.path, box->id, socket_name, out, err);
    return status == HUTCH_ERR_UNAVAILABLE ? is_stopped(box, err) : status;
}

static hutch_status machine_connect(struct box *box, const hutch_cancel *cancel, int *out,
                                    hutch_error **err)
{
    return reach(box, MACHINE_GUEST, cancel, out, err);
}

hutch_status machine_ask(struct box *box, enum keeper_frame type, const struct buffer *fields,
                         struct buffer *answer, hutch_error **err)
{
    int fd;
    TRY(reach(box, MACHINE_KEEPER, NULL, &fd, err));
    return keeper_ask_on(fd, box->id, type, fields, answer, err);
}

hutch_status machine_dial(struct box *box, uint16_t port, const hutch_cancel *cancel, int *out,
                          hutch_error **err)
{
    int fd;
    TRY(reach(box, MACHINE_KEEPER, cancel, &fd, err));
    return keeper_dial_on(fd, box->id, port, out, err);
}

static hutch_status machine_status(struct box *box, struct box_status *out, hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0};
    TRY(machine_lock(box, &store, NULL, &row, err));
    *out = (struct box_status){BOX_STOPPED, row.expires_at, row.idle_timeout, .record = row.record};
    row.record = (struct buffer){0};
    hutch_status status = keeper_ask(store.path, box->id, KEEPER_INFO, NULL, &out->live, err);
    if (status == HUTCH_OK)
        out->state = state_of(&store, box->id);
    if (status != HUTCH_ERR_UNAVAILABLE)
        return status;
    error_clear(err);
    return HUTCH_OK;
}

hutch_status machine_spawn(struct keeper_child *keeper, const char *home,
                           const struct machine_row *row, bool is_fresh, hutch_error **err)
{
    TRY(spares_check_setting(err));
    if (!keeper->is_up)
        spares_take_keeper(keeper, home);
    struct buffer fields = {0};
    message_put_bytes(&fields, KEEPER_TAG_RECORD, row->record.data, row->record.size);
    message_put_number(&fields, KEEPER_TAG_FRESH, is_fresh);
    keeper_put_timers(&fields, row->expires_at, row->idle_timeout);
    return keeper_spawn(keeper, "machine", home, KEEPER_CREATE, &fields, err);
}

void machine_publish_name(const struct store *store, struct message record)
{
    const char *name = message_string(record, RECORD_NAME);
    if (!name)
        return;
    char link[PATH_MAX], target[64];
    snprintf(link, sizeof(link), STORE_NAMES "/%s", name);
    snprintf(target, sizeof(target), "../" STORE_MACHINES "/%s", message_string(record, RECORD_ID));
    mkdirat(store->home, STORE_NAMES, 0700);
    unlinkat(store->home, link, 0);
    if (symlinkat(target, store->home, link) < 0)
        return;
}

hutch_status machine_detach(struct keeper_child *keeper, const struct store *store,
                            const struct machine_row *row, const hutch_cancel *cancel,
                            hutch_error **err)
{
    struct frame ready;
    TRY(keeper_await(keeper, cancel, &ready, err));
    TRY(message_error(ready.body, err));
    keeper_pass_notices(ready.body);
    machine_publish_name(store, message_of(&row->record));
    AUTO(buffer_done) struct buffer timers = {0};
    if (row->expires_at)
        keeper_put_timers(&timers, row->expires_at, row->idle_timeout);
    TRY(buffer_check(&timers, err));
    TRY(link_queue(&keeper->link, &(struct frame){KEEPER_DETACH, .body = message_of(&timers)},
                   err));
    return link_drain(&keeper->link, HUTCH_FOREVER, err);
}

hutch_status machine_run(const struct store *store, const struct machine_row *row,
                         const hutch_cancel *cancel, hutch_error **err)
{
    AUTO(keeper_child_done) struct keeper_child keeper = KEEPER_CHILD_INIT;
    machine_clear_expiry(store, message_string(message_of(&row->record), RECORD_ID));
    TRY(machine_spawn(&keeper, store->path, row, false, err));
    return machine_detach(&keeper, store, row, cancel, err);
}

/* `hold` keeps the machine frozen, so that it writes nothing more but can resume unharmed after a
 * failure. */
static hutch_status rescue(struct store *store, const char *id, struct link *hold,
                           const hutch_cancel *cancel, hutch_error **err)
{
    AUTO(machine_row_done) struct machine_row row = {0};
    if (!store_has(store, STORE_MACHINES, id))
        return HUTCH_OK;
    hutch_status status = store_open(store, store->path, err);
    if (status == HUTCH_ERR_NO_SPACE)
        return error_hint(err, status, "free some space, or give --discard to keep no patch");
    TRY(status);
    TRY(error_pass(HUTCH_ERR_NOT_FOUND, machines_find_even_expired(&store->db, id, &row, err),
                   err));
    if (!row.record.size || row.expires_at == MACHINE_DESTROYED)
        return HUTCH_OK;
    if (keeper_hold(store->path, id, hold, NULL) != HUTCH_OK) {
        link_done(hold);
        keeper_ask(store->path, id, KEEPER_STOP, NULL, NULL, NULL);
    }
    return rescue_changes(store, message_of(&row.record), cancel, err);
}

static hutch_status destroy(struct box *box, bool discard, const hutch_cancel *cancel,
                            hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(link_done) struct link hold = {.fd = -1};
    TRY(store_open_files(&store, machine_home(box), err));
    TRY(lock_take(store.locks, box->id, LOCK_CHANGING, LOCK_PATIENCE_MS, cancel, err));
    if (!discard && record_needs_rescue(message_of(&box->record)))
        TRY(rescue(&store, box->id, &hold, cancel, err));
    return collect_machine(&store, box->id, err);
}

static hutch_status machine_change(struct box *box, enum box_change change,
                                   const hutch_cancel *cancel, hutch_error **err)
{
    static const enum keeper_frame requests[] = {[BOX_PAUSE] = KEEPER_PAUSE,
                                                 [BOX_RESUME] = KEEPER_RESUME,
                                                 [BOX_STOP] = KEEPER_STOP,
                                                 [BOX_START] = KEEPER_RESUME};
    if (change == BOX_DESTROY || change == BOX_DISCARD)
        return destroy(box, change == BOX_DISCARD, cancel, err);

    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0};
    TRY(machine_lock(box, &store, cancel, &row, err));
    hutch_status status = keeper_ask(store.path, box->id, requests[change], NULL, NULL, err);
    if (status != HUTCH_ERR_UNAVAILABLE)
        return status;

    error_clear(err);
    TRY(machines_find(&store.db, box->id, &row, err)); /* its lifetime may have just ended */
    if (change == BOX_START)
        return machine_run(&store, &row, cancel, err);
    return change == BOX_STOP ? HUTCH_OK : is_stopped(box, err);
}

static hutch_status tell_timers(const struct box *box, uint64_t expires_at, uint64_t idle_timeout,
                                hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    keeper_put_timers(&fields, expires_at, idle_timeout);
    return keeper_ask(machine_home(box), box->id, KEEPER_RENEW, &fields, NULL, err);
}

/* The keeper's deadline is never earlier than the store's. So whichever process dies, the machine
 * lasts as long as was last acknowledged, and the next call collects it if the keeper has not. */
static hutch_status machine_renew(struct box *box, uint64_t lifetime_ms, uint64_t idle_timeout_ms,
                                  hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0};
    TRY(machine_lock(box, &store, NULL, &row, err));
    TRY(db_begin(&store.db, err));
    uint64_t expires_at = lifetime_ms ? box_expiry(lifetime_ms) : row.expires_at;
    uint64_t idle_timeout = idle_timeout_ms ? box_idle_timeout(idle_timeout_ms) : row.idle_timeout;
    bool is_sooner = expires_at && (!row.expires_at || expires_at < row.expires_at);

    TRY(machines_find(&store.db, box->id, &row, err));
    hutch_status status =
        tell_timers(box, is_sooner ? row.expires_at : expires_at, idle_timeout, err);
    if (status == HUTCH_ERR_UNAVAILABLE) {
        error_clear(err);
        status =
            machines_find(&store.db, box->id, &row, err); /* stopped, or has it just expired? */
    }
    TRY(status);
    TRY(machines_set_timers(&store.db, box->id, expires_at, idle_timeout, err));
    TRY(db_commit(&store.db, err));
    if (is_sooner)
        tell_timers(box, expires_at, idle_timeout, NULL);
    return HUTCH_OK;
}

static void machine_free(struct box *box)
{
    buffer_done(&box->record);
    free(((struct local_machine *)box)->home);
    free(box);
}

hutch_status machine_new(struct box **out, hutch_error **err)
{
    static const struct box_calls calls = {machine_await,  machine_connect, machine_status,
                                           machine_change, machine_renew,   machine_free};
    struct local_machine *machine = calloc(1, sizeof(*machine));
    if (!machine)
        return error_no_memory(err);
    machine->box.calls = &calls;
    *out = &machine->box;
    return home_path(&machine->home, err);
}

/* A running machine's folder has a copy of its record. */
static bool find_running(struct box *box, const struct store *store, const char *name)
{
    AUTO(buffer_done) struct buffer path = {0};
    buffer_printf(&path, "%s/%s/" MACHINE_RECORD, store_is_id(name) ? STORE_MACHINES : STORE_NAMES,
                  name);
    if (sandbox_is_name(name) && io_read_file(store->home, buffer_text(&path), FRAME_MAX_BODY,
                                              &box->record, NULL) == HUTCH_OK)
        box->id = message_string(message_of(&box->record), RECORD_ID);
    const char *own_name = message_string(message_of(&box->record), RECORD_NAME) ?: "";
    return box->id && (store_is_id(name) || strcmp(name, own_name) == 0) &&
           lock_is_held(store->locks, box->id, LOCK_RUNNING);
}

static hutch_status find(const char *text, bool is_key, struct box **out, hutch_error **err)
{
    AUTO(box_freep) struct box *box = NULL;
    AUTO(store_close) struct store store = STORE_INIT;
    TRY(machine_new(&box, err));
    TRY(store_open_files(&store, machine_home(box), err));
    if (is_key || !find_running(box, &store, text)) {
        AUTO(machine_row_done) struct machine_row row = {0};
        TRY(collect_and_open(&store, machine_home(box), err));
        hutch_status status =
            (is_key ? machines_find_key : machines_find)(&store.db, text, &row, err);
        if (status == HUTCH_ERR_NOT_FOUND && !is_key)
            return rescue_point_to_patch(&store, text, err);
        TRY(status);
        buffer_done(&box->record);
        box->record = row.record;
        row.record = (struct buffer){0};
        box->id = message_string(message_of(&box->record), RECORD_ID);
    }
    *out = TAKE_PTR(box);
    return HUTCH_OK;
}

hutch_status machine_find(hutch_provider *self, const char *box, const hutch_cancel *cancel,
                          struct box **out, hutch_error **err)
{
    return find(box, false, out, err);
}

hutch_status machine_find_key(hutch_provider *self, const char *key, const hutch_cancel *cancel,
                              struct box **out, hutch_error **err)
{
    return find(key, true, out, err);
}

struct lister {
    const struct store *store;
    box_visit_fn *visit;
    void *payload;
};

static hutch_status list_row(const struct machine_row *row, void *payload, hutch_error **err)
{
    const struct lister *lister = payload;
    struct message record = message_of(&row->record);
    struct box_status status = {state_of(lister->store, message_string(record, RECORD_ID)),
                                row->expires_at, row->idle_timeout};
    return lister->visit(record, &status, lister->payload, err);
}

hutch_status machine_list(hutch_provider *self, const char *const *labels, box_visit_fn *visit,
                          void *payload, hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    AUTO(store_close) struct store store = STORE_INIT;
    TRY(home_path(&home, err));
    TRY(collect_and_open(&store, home, err));
    return machines_each(&store.db, list_row, &(struct lister){&store, visit, payload}, err);
}
