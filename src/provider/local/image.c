/* hutch-image makes an image's layers, and then one commit makes the image. */
#include <stdio.h>

#include "base/clock.h"
#include "base/home.h"
#include "base/io.h"
#include "base/notice.h"
#include "jail/ids.h"
#include "provider/local/keepers.h"
#include "provider/local/local.h"
#include "provider/local/origin.h"
#include "provider/local/spares.h"
#include "store/image_cache.h"
#include "store/images.h"
#include "store/snapshots.h"

struct import {
    struct store store;
    struct draft draft;
    struct keeper_child helper;
};
#define IMPORT_INIT ((struct import){STORE_INIT, DRAFT_INIT, KEEPER_CHILD_INIT})

/* The layers that it made may be unused, if the import failed or they were flattened. */
static void import_done(struct import *import)
{
    keeper_child_done(&import->helper);
    collect_draft(&import->store, &import->draft, NULL);
    if (*import->draft.id)
        collect_layers(&import->store, true, &(size_t){0}, NULL);
    store_close(&import->store);
}

static hutch_status start_helper(struct import *import, enum image_frame type, const char *name,
                                 struct buffer *fields, int file, hutch_error **err)
{
    message_put_number(fields, KEEPER_TAG_VERSION, KEEPER_VERSION);
    message_put_string(fields, KEEPER_TAG_HOME, import->store.path);
    message_put_string(fields, KEEPER_TAG_NAME, name);
    TRY(buffer_check(fields, err));

    TRY(keeper_launch_program(&import->helper, "hutch-image", "import", NULL, err));
    struct frame frame = {type, .body = message_of(fields), &file, file >= 0};
    TRY(link_queue(&import->helper.link, &frame, err));
    link_drain(&import->helper.link, HUTCH_FOREVER, NULL); /* await_ready reports a failure */
    return HUTCH_OK;
}

/* `fields` and `file`, which may be -1, say what to make. */
static hutch_status ask(struct import *import, const char *home, const char *name,
                        struct buffer *fields, int file, hutch_error **err)
{
    TRY(collect_and_open(&import->store, home, err));
    TRY(draft_begin(&import->draft, &import->store, err));
    message_put_string(fields, KEEPER_TAG_ID, import->draft.id);
    return start_helper(import, IMAGE_IMPORT, name, fields, file, err);
}

static hutch_status await_ready(struct import *import, const hutch_image_options *options,
                                struct frame *frame, hutch_error **err)
{
    for (;;) {
        hutch_status status = keeper_await(&import->helper, options->cancel, frame, err);
        if (status == HUTCH_ERR_UNAVAILABLE)
            return error_hint(err, status, "try again; hutch-image needs the package libarchive13");
        TRY(status);
        if (frame->type == IMAGE_READY)
            return message_error(frame->body, err);

        const char *step = message_string(frame->body, IMAGE_TAG_STEP);
        if (step && options->on_progress)
            options->on_progress(step, message_number(frame->body, IMAGE_TAG_DONE),
                                 message_number(frame->body, IMAGE_TAG_TOTAL), options->payload);
    }
}

static hutch_status add(hutch_provider *self, const struct image_source *source,
                        const hutch_image_options *options, hutch_error **err)
{
    AUTO_CLOSE int file = source->path ? open(source->path, O_RDONLY | O_NOCTTY | O_CLOEXEC) : -1;
    if (source->path && file < 0)
        return error_errno(err, errno, "open %s", source->path);

    AUTO_FREE char *home = NULL;
    AUTO(import_done) struct import import = IMPORT_INIT;
    TRY(home_path(&home, err));
    AUTO(buffer_done) struct buffer fields = {0};
    message_put_string(&fields, IMAGE_TAG_REFERENCE, source->reference);
    message_put_number(&fields, IMAGE_TAG_INSECURE, options->flags & HUTCH_IMAGE_INSECURE);
    message_put_number(&fields, IMAGE_TAG_UNTRUSTED, options->flags & HUTCH_IMAGE_UNTRUSTED);
    TRY(ask(&import, home, source->name, &fields, file, err));

    struct frame ready;
    hutch_status status = await_ready(&import, options, &ready, err);
    if (status != HUTCH_OK)
        return error_wrap(err, status, "%s", source->path ? source->path : source->reference);
    struct image image = {source->name, clock_wall(), message_number(ready.body, KEEPER_TAG_BYTES),
                          message_bytes(ready.body, KEEPER_TAG_RECORD)};

    AUTO(holds_done) struct holds holds = {0}; /* the helper's holds end if it is killed */
    TRY(holds_take(&holds, &import.store, image.record, err));
    return images_put(&import.store.db, &image, err);
}

static bool is_root(const char *user)
{
    static const char *const names[] = {"root", "0", "root:root", "0:0", "root:0", "0:root"};
    for (size_t i = 0; user && i < ARRAY_SIZE(names); i++)
        if (strcmp(user, names[i]) == 0)
            return true;
    return !user;
}

/* Whether the keeper will give the box one id (keeper/machine.c), while the image's files have
 * many. The box could then use no file of another owner. */
static bool needs_squashing(const hutch_sandbox_options *options, struct message image)
{
    const char *top = message_string(image, RECORD_IMAGE_LAYER);
    if (geteuid() == 0 || !top || strstr(top, LAYER_ONE_ID))
        return false;
    bool writable = false;
    for (size_t i = 0; i < options->mount_count; i++)
        writable |= options->mounts[i].mode == HUTCH_MOUNT_WRITABLE;
    const char *user = options->user ? options->user : message_string(image, RECORD_USER);
    return ids_need_single(options->mount_count, writable, is_root(user));
}

/* Makes and holds the layer that `origin` names. */
static hutch_status squash(struct origin *origin, const char *home,
                           const hutch_sandbox_options *options, struct message image,
                           hutch_error **err)
{
    AUTO(import_done) struct import import = IMPORT_INIT;
    AUTO(buffer_done) struct buffer fields = {0};
    struct frame ready;
    message_put_bytes(&fields, KEEPER_TAG_RECORD, image.data, image.size);
    TRY(ask(&import, home, options->image, &fields, -1, err));
    TRY(await_ready(&import, &(hutch_image_options){.cancel = options->cancel}, &ready, err));
    TRY(holds_take(&origin->holds, &import.store, message_of(&origin->fields), err));
    return images_keep_copy(&import.store.db, options->image, image, message_of(&origin->fields),
                            err);
}

/* Making a machine changes the database, so only a one-shot box gains by a copy. */
static hutch_status find_image(struct store *store, const hutch_sandbox_options *options,
                               struct buffer *record, hutch_error **err)
{
    bool one_shot = options->flags & HUTCH_SANDBOX_EPHEMERAL;
    TRY(store_open_files(store, store->path, err));
    if (one_shot && image_cache_find(store, options->image, record))
        return buffer_check(record, err);
    TRY(collect_and_open(store, store->path, err));
    if (one_shot && spares_are_due(store->path))
        image_cache_fill(store, options->image);
    return images_find(&store->db, options->image, record, err);
}

hutch_status origin_open_image(struct origin *origin, struct store *store,
                               const hutch_sandbox_options *options, hutch_error **err)
{
    AUTO(buffer_done) struct buffer record = {0};
    TRY(find_image(store, options, &record, err));
    struct message image = message_of(&record);

    bool is_squashed = needs_squashing(options, image);
    if (is_squashed) {
        char layer[96];
        snprintf(layer, sizeof(layer), "%.64s" LAYER_WHOLE LAYER_ONE_ID,
                 message_string(image, RECORD_IMAGE_LAYER));
        message_put_string(&origin->fields, RECORD_IMAGE_LAYER, layer);
    }
    message_put_fields(&origin->fields, image, is_squashed ? ~TAG_BIT(RECORD_IMAGE_LAYER) : ~0ULL);
    message_put_string(&origin->fields, RECORD_IMAGE, options->image);
    TRY(buffer_check(&origin->fields, err));

    hutch_status status = holds_take(&origin->holds, store, message_of(&origin->fields), err);
    if (status == HUTCH_ERR_NOT_FOUND && is_squashed) {
        error_clear(err);
        status = squash(origin, store->path, options, image, err);
    }
    return status == HUTCH_OK ? HUTCH_OK : error_wrap(err, status, "image '%s'", options->image);
}

static hutch_status list(hutch_provider *self, image_visit_fn *visit, void *payload,
                         hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    AUTO(store_close) struct store store = STORE_INIT;
    TRY(home_path(&home, err));
    TRY(collect_and_open(&store, home, err));
    return images_each(&store.db, visit, payload, err);
}

static hutch_status remove_image(hutch_provider *self, const char *name, hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    AUTO(store_close) struct store store = STORE_INIT;
    TRY(home_path(&home, err));
    TRY(store_open(&store, home, err));
    TRY(images_delete(&store.db, name, err));
    return collect_layers(&store, false, &(size_t){0}, err);
}

static hutch_status find_to_export(struct db *db, const char *name, struct buffer *record,
                                   hutch_error **err)
{
    AUTO(buffer_done) struct buffer namesake = {0};
    TRY(error_pass(HUTCH_ERR_NOT_FOUND, images_find(db, name, record, err), err));
    bool is_image = record->size > 0;
    TRY(error_pass(HUTCH_ERR_NOT_FOUND,
                   snapshots_find(db, name, is_image ? &namesake : record, err), err));
    if (namesake.size)
        notice("this is the image '%s'; for the snapshot of that name, give its id", name);
    if (is_image ? !message_has(message_of(record), RECORD_IMAGE_ON_HOST)
                 : !record_is_on_host(message_of(record)))
        return HUTCH_OK;
    if (!record->size && strcmp(name, "host") != 0)
        return error_explain(err, HUTCH_ERR_NOT_FOUND,
                             "'hutch image ls' and 'hutch snapshot ls' list them",
                             "there is no image or snapshot '%s'", name);
    return error_explain(err, HUTCH_ERR_UNSUPPORTED,
                         "start from an image with --image, or take files out with 'hutch cp'",
                         "'%s' cannot be exported, since it needs this host's own /usr", name);
}

static hutch_status export_image(hutch_provider *self, const char *name, int fd,
                                 const hutch_image_options *options, hutch_error **err)
{
    AUTO_FREE char *home = NULL;
    AUTO(holds_done) struct holds holds = {0};
    AUTO(import_done) struct import job = IMPORT_INIT;
    AUTO(buffer_done) struct buffer record = {0}, fields = {0};
    TRY(home_path(&home, err));
    TRY(collect_and_open(&job.store, home, err));
    TRY(find_to_export(&job.store.db, name, &record, err));
    TRY(holds_take(&holds, &job.store, message_of(&record), err));

    struct frame ready;
    message_put_bytes(&fields, KEEPER_TAG_RECORD, record.data, record.size);
    TRY(start_helper(&job, IMAGE_EXPORT, name, &fields, fd, err));
    TRY(await_ready(&job, options, &ready, err));
    keeper_pass_notices(ready.body);
    return HUTCH_OK;
}

const struct image_calls local_images = {add, list, remove_image, export_image};
