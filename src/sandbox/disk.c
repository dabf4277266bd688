/* The disk API, for any provider. */
#include "base/cancel.h"
#include "base/options.h"
#include "sandbox/options.h"
#include "sandbox/sandbox.h"
#include "sandbox/volume.h"

static hutch_status check_provider(const hutch_provider *provider, hutch_error **err)
{
    return provider_check_can(provider, HUTCH_CAN_DISKS, "keep disks", err);
}

static hutch_status check_sandbox(hutch_sandbox *sandbox, hutch_error **err)
{
    TRY(sandbox_check_open(sandbox, err));
    TRY(provider_check_can(sandbox->provider, HUTCH_CAN_CHANGE_DISKS,
                           "change the disks of a box that is made", err));
    if (sandbox->ephemeral)
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "name its volumes when you create it",
                             "the disks of an ephemeral box cannot be changed");
    return HUTCH_OK;
}

hutch_status hutch_disk_create(hutch_provider *provider, const hutch_disk_options *given, char **id,
                               hutch_error **err)
{
    hutch_disk_options options;
    TRY(OPTIONS_COPY(&options, given, err));
    TRY(options_check_flags(options.flags, HUTCH_DISK_SHARED, err));
    TRY(sandbox_check_name(options.name ? options.name : "", "disk", err));
    TRY(volume_check_size(options.bytes, err));
    TRY(check_provider(provider, err));
    if (options.flags & HUTCH_DISK_SHARED && !provider->disks->can_share)
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "the %s provider cannot share a disk",
                         hutch_provider_name(provider));
    TRY(cancel_check(options.cancel, err));

    AUTO_FREE char *made = NULL;
    TRY(provider->disks->create(provider, &options, &made, err));
    if (id)
        *id = TAKE_PTR(made);
    return HUTCH_OK;
}

static hutch_status list_one(const struct disk *disk, void *list, hutch_error **err)
{
    struct message fields = record_find_volume(disk->record, disk->id);
    const char *mode = message_number(fields, RECORD_WRITABLE) ? "rw" : "ro";
    json_t *entry = json_pack("{so so sI so so so so so sb}", "id", json_text(disk->id), "name",
                              json_text(disk->name), "bytes", (json_int_t)disk->bytes, "createdAt",
                              json_number_or_null(disk->created_at), "box", json_text(disk->box),
                              "boxName", json_text(message_string(disk->record, RECORD_NAME)),
                              "path", json_text(message_string(fields, RECORD_PATH)), "mode",
                              json_text(fields.size ? mode : NULL), "shared", disk->is_shared);
    return json_array_append_new(list, entry) < 0 ? error_no_memory(err) : HUTCH_OK;
}

hutch_status hutch_disk_list(hutch_provider *provider, char **json, hutch_error **err)
{
    TRY(check_provider(provider, err));
    json_auto_t *list = json_array();
    TRY(provider->disks->list(provider, list_one, list, err));
    return json_finish(TAKE_PTR(list), json, err);
}

hutch_status hutch_disk_remove(hutch_provider *provider, const char *disk, hutch_error **err)
{
    TRY(check_provider(provider, err));
    return provider->disks->remove(provider, disk ? disk : "", err);
}

hutch_status hutch_disk_attach(hutch_sandbox *sandbox, const hutch_volume *volume,
                               hutch_error **err)
{
    AUTO(buffer_done) struct buffer path = {0};
    TRY(volume_check(volume, &path, err));
    TRY(check_sandbox(sandbox, err));
    return sandbox->provider->disks->attach(
        sandbox->box, &(hutch_volume){volume->disk, path.data, volume->flags}, err);
}

hutch_status hutch_disk_detach(hutch_sandbox *sandbox, const char *disk, hutch_error **err)
{
    TRY(check_sandbox(sandbox, err));
    return sandbox->provider->disks->detach(sandbox->box, disk ? disk : "", err);
}
