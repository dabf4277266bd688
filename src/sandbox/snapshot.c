/* The snapshot and fork API, for any provider. */
#include "base/cancel.h"
#include "base/options.h"
#include "sandbox/describe.h"
#include "sandbox/options.h"
#include "sandbox/process/resume.h"

enum {
    MAX_FORKS = 10000
};

static hutch_status check_provider(const hutch_provider *provider, hutch_error **err)
{
    return provider_check_can(provider, HUTCH_CAN_SNAPSHOT, "keep snapshots", err);
}

static hutch_status check_sandbox(hutch_sandbox *sandbox, const hutch_cancel *cancel,
                                  hutch_error **err)
{
    TRY(sandbox_check_open(sandbox, err));
    TRY(check_provider(sandbox->provider, err));
    if (sandbox->ephemeral)
        return error_explain(err, HUTCH_ERR_UNSUPPORTED,
                             "create it without HUTCH_SANDBOX_EPHEMERAL",
                             "an ephemeral box has no snapshots or forks");
    return cancel_check(cancel, err);
}

hutch_status hutch_sandbox_snapshot(hutch_sandbox *sandbox, const hutch_snapshot_options *given,
                                    char **id, hutch_error **err)
{
    hutch_snapshot_options options;
    TRY(OPTIONS_COPY(&options, given, err));
    if (options.name)
        TRY(sandbox_check_name(options.name, "snapshot", err));
    if (options.expires_in_ms == HUTCH_FOREVER)
        options.expires_in_ms = 0;
    if (options.expires_in_ms > INT64_MAX)
        return error_explain(err, HUTCH_ERR_INVALID, "give zero to keep it",
                             "a snapshot cannot expire in a negative time");
    TRY(check_sandbox(sandbox, options.cancel, err));
    return sandbox->provider->snapshots->take(sandbox->box, &options, id, err);
}

hutch_status hutch_sandbox_restore(hutch_sandbox *sandbox, const char *snapshot,
                                   hutch_cancel *cancel, hutch_error **err)
{
    return hutch_sandbox_restore_with(sandbox, snapshot, 0, cancel, err);
}

hutch_status hutch_sandbox_restore_with(hutch_sandbox *sandbox, const char *snapshot,
                                        uint32_t flags, hutch_cancel *cancel, hutch_error **err)
{
    TRY(options_check_flags(flags, HUTCH_DISCARD, err));
    TRY(check_sandbox(sandbox, cancel, err));
    hutch_status status = sandbox->provider->snapshots->restore(
        sandbox->box, snapshot ? snapshot : "", flags & HUTCH_DISCARD, cancel, err);
    /* After a late failure, it has been started again on its old files. */
    if (status != HUTCH_OK && status != HUTCH_ERR_NOT_FOUND && status != HUTCH_ERR_CONFLICT)
        sandbox_resume_processes(sandbox, NULL);
    return status;
}

static hutch_status check_fork(const hutch_provider *provider, const hutch_sandbox_options *options,
                               size_t count, hutch_error **err)
{
    if (count == 0 || count > MAX_FORKS)
        return error_explain(err, HUTCH_ERR_INVALID, "give from 1 to 10000",
                             "cannot make %zu forks at once", count);
    if (options->key || options->from || (options->flags & HUTCH_SANDBOX_EPHEMERAL))
        return error_explain(err, HUTCH_ERR_INVALID, "take a snapshot, and create a box from that",
                             "a fork cannot have a key or a snapshot, or be ephemeral");
    if (options->name && count > 1)
        return error_explain(err, HUTCH_ERR_INVALID, "give them a label instead",
                             "%zu forks cannot share one name", count);
    if (options->volume_count && count > 1)
        return error_explain(err, HUTCH_ERR_INVALID, "attach a disk to each afterwards",
                             "%zu forks cannot share one disk", count);
    return sandbox_check_inheriting(options, provider->support->overrides & OPTION_BIT(OPTION_ENV),
                                    err);
}

struct forks {
    hutch_sandbox **handles;
    struct box **boxes;
    size_t count;
};

static void forks_done(struct forks *forks)
{
    for (size_t i = 0; i < forks->count; i++) {
        if (forks->handles[i]->box)
            hutch_sandbox_destroy_with(forks->handles[i], HUTCH_DISCARD, NULL);
        hutch_sandbox_free(forks->handles[i]);
    }
    free(forks->handles);
    free(forks->boxes);
}

hutch_status hutch_sandbox_fork(hutch_sandbox *sandbox, const hutch_sandbox_options *given,
                                size_t count, hutch_sandbox **out, hutch_error **err)
{
    AUTO(sandbox_options_done) struct sandbox_options options = {0};
    TRY(sandbox_options_copy(&options, given, err));
    TRY(check_fork(sandbox->provider, &options.public, count, err));
    TRY(check_sandbox(sandbox, options.public.cancel, err));
    TRY(sandbox_options_check_support(sandbox->provider, &options.public, err));

    AUTO(forks_done)
    struct forks forks = {calloc(count, sizeof(void *)), calloc(count, sizeof(void *))};
    if (!forks.handles || !forks.boxes)
        return error_no_memory(err);
    for (; forks.count < count; forks.count++)
        TRY(sandbox_new(sandbox->provider, &forks.handles[forks.count], err));

    TRY(sandbox->provider->snapshots->fork(sandbox->box, &options.public, count, forks.boxes, err));
    for (size_t i = 0; i < count; i++) {
        forks.handles[i]->box = forks.boxes[i];
        forks.handles[i]->created = true;
    }
    for (size_t i = 0; i < count; i++)
        TRY(sandbox_settle(forks.handles[i], &options.public, true, err));
    while (forks.count > 0) {
        forks.count--;
        out[forks.count] = forks.handles[forks.count];
    }
    return HUTCH_OK;
}

static hutch_status list_one(const struct snapshot *snapshot, void *list, hutch_error **err)
{
    json_t *entry = json_pack(
        "{so so so so so so so sI}", "id", json_text(snapshot->id), "name",
        json_text(snapshot->name), "box", json_text(message_string(snapshot->record, RECORD_ID)),
        "boxName", json_text(message_string(snapshot->record, RECORD_NAME)), "image",
        json_text(record_image(snapshot->record)), "createdAt",
        json_number_or_null(snapshot->created_at), "expiresAt",
        json_number_or_null(snapshot->expires_at), "bytes", (json_int_t)snapshot->bytes);
    return json_array_append_new(list, entry) < 0 ? error_no_memory(err) : HUTCH_OK;
}

hutch_status hutch_snapshot_list(hutch_provider *provider, char **json, hutch_error **err)
{
    TRY(check_provider(provider, err));
    json_auto_t *list = json_array();
    TRY(provider->snapshots->list(provider, list_one, list, err));
    return json_finish(TAKE_PTR(list), json, err);
}

hutch_status hutch_snapshot_remove(hutch_provider *provider, const char *snapshot,
                                   hutch_error **err)
{
    TRY(check_provider(provider, err));
    return provider->snapshots->remove(provider, snapshot ? snapshot : "", err);
}
