/* A local box's network calls, which its keeper carries out. */
#include "base/io.h"
#include "base/notice.h"
#include "egress/log.h"
#include "policy/allow_list.h"
#include "provider/local/machine.h"
#include "store/previews.h"

/* The keeper is told before the commit, so a stored policy was always in force. After a crash in
 * between, the new policy lasts until the machine stops, and the call is not acknowledged. */
static hutch_status store_policy(struct store *store, const char *id, struct message before,
                                 const struct buffer *policy, hutch_error **err)
{
    AUTO(buffer_done) struct buffer record = {0};
    buffer_append(&record, policy->data, policy->size);
    message_put_fields(&record, before, ~RECORD_NETWORK_TAGS);
    TRY(buffer_check(&record, err));
    AUTO(buffer_done) struct buffer request = {0};
    buffer_append(&request, policy->data, policy->size);
    message_put_list(&request, KEEPER_TAG_VARIABLE, (const char *const *)environ);
    TRY(buffer_check(&request, err));

    AUTO(db_rollback) struct db *db = &store->db;
    TRY(db_begin(db, err));
    TRY(machines_set_record(db, message_of(&record), err));
    hutch_status status = keeper_ask(store->path, id, KEEPER_NETWORK, &request, NULL, err);
    if (status != HUTCH_OK && status != HUTCH_ERR_UNAVAILABLE) /* which means stopped */
        return status;
    error_clear(err);
    return db_commit(db, err);
}

static hutch_status set_policy(struct box *box, const struct buffer *policy, hutch_error **err)
{
    if (box_is_one_shot(box))
        return one_shot_ask(box, KEEPER_NETWORK, policy, NULL, err);
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0};
    TRY(machine_lock(box, &store, NULL, &row, err));
    return store_policy(&store, box->id, message_of(&row.record), policy, err);
}

static hutch_status allow_more(struct box *box, const char *const *more, hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0};
    AUTO(buffer_done) struct buffer policy = {0};
    TRY(machine_lock(box, &store, NULL, &row, err));
    TRY(allow_list_extend(&policy, message_of(&row.record), more, err));
    return store_policy(&store, box->id, message_of(&row.record), &policy, err);
}

static hutch_status read_log(struct box *box, struct buffer *slots, hutch_error **err)
{
    bool is_one_shot = box_is_one_shot(box);
    AUTO(buffer_done) struct buffer path = {0};
    buffer_printf(&path, "%s/%s/%s/" MACHINE_NETWORK_LOG,
                  is_one_shot ? one_shot_home(box) : machine_home(box),
                  is_one_shot ? STORE_ONE_SHOTS : STORE_MACHINES, box->id);
    TRY(buffer_check(&path, err));
    TRY(box->calls->await(box, NULL, err));
    if (access(path.data, F_OK) < 0 && errno == ENOENT)
        return HUTCH_OK;
    return io_read_file(AT_FDCWD, path.data, (size_t)LOG_SLOTS * LOG_SLOT_SIZE, slots, err);
}

static hutch_status ask(struct box *box, enum keeper_frame type, const struct buffer *fields,
                        struct buffer *answer, hutch_error **err)
{
    TRY((box_is_one_shot(box) ? one_shot_ask : machine_ask)(box, type, fields, answer, err));
    keeper_pass_notices(message_of(answer));
    return HUTCH_OK;
}

static hutch_status preview(struct box *box, struct preview_spec spec, struct buffer *url,
                            hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    AUTO(buffer_done) struct buffer answer = {0};
    message_put_number(&fields, KEEPER_TAG_PORT, spec.port);
    message_put_number(&fields, KEEPER_TAG_SHARE, spec.is_shared);
    message_put_number(&fields, KEEPER_TAG_HOST_PORT, spec.host_port);
    TRY(ask(box, spec.host_port ? KEEPER_PREVIEW_AT : KEEPER_PREVIEW, &fields, &answer, err));
    if (!spec.is_shared && !message_has(message_of(&answer), KEEPER_TAG_CHECKS_USER))
        notice("every user of this host can reach the previews of box %s, which an older hutch "
               "started; stop and start it to make them private",
               box->id);
    if (!spec.is_shared && message_number(message_of(&answer), KEEPER_TAG_SHARE))
        notice("this preview is shared with every user of this host, until 'hutch preview %s %u "
               "--close'",
               box->id, spec.port);
    buffer_printf(url, "http://127.0.0.1:%u",
                  (unsigned)message_number(message_of(&answer), KEEPER_TAG_PORT));
    return HUTCH_OK;
}

/* The lock keeps the machine from starting while its stored list is changed. */
static hutch_status close_stored(struct box *box, uint16_t port, const struct buffer *fields,
                                 hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(machine_row_done) struct machine_row row = {0};
    AUTO(buffer_done) struct buffer before = {0}, after = {0};
    TRY(machine_lock(box, &store, NULL, &row, err));
    hutch_status status = keeper_ask(store.path, box->id, KEEPER_CLOSE_PREVIEW, fields, NULL, err);
    if (status != HUTCH_ERR_UNAVAILABLE)
        return status;
    error_clear(err);

    TRY(stored_previews_read(store.home, box->id, &before, err));
    MESSAGE_FOREACH (entry, message_of(&before), PREVIEW_TAG_ENTRY)
        if (preview_read(entry).port != port)
            message_put_bytes(&after, PREVIEW_TAG_ENTRY, entry.data, entry.size);
    TRY(buffer_check(&after, err));
    return after.size == before.size ? HUTCH_OK
                                     : stored_previews_write(store.home, box->id, &after, err);
}

static hutch_status close_preview(struct box *box, uint16_t port, hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    AUTO(buffer_done) struct buffer answer = {0};
    message_put_number(&fields, KEEPER_TAG_PORT, port);
    hutch_status status = ask(box, KEEPER_CLOSE_PREVIEW, &fields, &answer, err);
    if (status != HUTCH_ERR_PRECONDITION) /* which means stopped */
        return status;
    error_clear(err);
    return box_is_one_shot(box) ? HUTCH_OK : close_stored(box, port, &fields, err);
}

static hutch_status list_stored(struct box *box, struct buffer *list, hutch_error **err)
{
    AUTO(store_close) struct store store = STORE_INIT;
    AUTO(buffer_done) struct buffer stored = {0};
    TRY(store_open_files(&store, machine_home(box), err));
    TRY(stored_previews_read(store.home, box->id, &stored, err));
    MESSAGE_FOREACH (entry, message_of(&stored), PREVIEW_TAG_ENTRY) {
        struct preview_spec spec = preview_read(entry);
        spec.is_open = false;
        preview_put(list, &spec);
    }
    return HUTCH_OK;
}

static hutch_status list_previews(struct box *box, struct buffer *list, hutch_error **err)
{
    AUTO(buffer_done) struct buffer answer = {0};
    hutch_status status = ask(box, KEEPER_LIST_PREVIEWS, NULL, &answer, err);
    if (status == HUTCH_ERR_PRECONDITION && !box_is_one_shot(box)) {
        error_clear(err);
        return list_stored(box, list, err);
    }
    TRY(status);
    struct message entries = message_bytes(message_of(&answer), KEEPER_TAG_PREVIEWS);
    buffer_append(list, entries.data, entries.size);
    return HUTCH_OK;
}

const struct network_calls local_network = {.set = set_policy,
                                            .is_amended = true,
                                            .allow = allow_more,
                                            .log = read_log,
                                            .preview = preview,
                                            .close_preview = close_preview,
                                            .list_previews = list_previews,
                                            .dial = machine_dial};
