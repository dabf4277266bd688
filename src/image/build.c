#include "image/build.h"

#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/remove.h"
#include "image/deletions.h"
#include "image/extract.h"
#include "image/pack.h"
#include "image/rooted.h"
#include "jail/mount.h"
#include "jail/overlay.h"
#include "layers/stack.h"
#include "store/path.h"
#include "tree/flusher.h"
#include "tree/walk.h"

/* Paths inside the draft. */
#define NEXT "next" /* the layer that is being made */
#define NEXT_ROOT NEXT "/" LAYER_ROOT
#define WORK "work"
#define UNPACKED "unpacked" /* a tar file that held an image */

static struct path layer_path(const struct build *build, const struct digest *chain, bool whole)
{
    struct path path;
    snprintf(path.text, sizeof(path.text), STORE_LAYERS "/%s%s%s", digest_hex(chain),
             whole ? LAYER_WHOLE : "",
             build->is_squashed || build->ids->kind == IDS_SINGLE ? LAYER_ONE_ID : "");
    return path;
}

static const char *name_in(const struct path *layer)
{
    return layer->text + sizeof(STORE_LAYERS);
}

/* Puts a layer of the store on top, or fails with HUTCH_ERR_FILE_NOT_FOUND. */
static hutch_status push(struct build *build, const struct path *layer, hutch_error **err)
{
    int fd;
    if (!buffer_reserve(&build->holds.fds, sizeof(fd)))
        return error_no_memory(err);
    if (!layer_hold(AT_FDCWD, layer->text, &fd))
        return error_errno(err, errno, "open %s", layer->text);
    buffer_append(&build->holds.fds, &fd, sizeof(fd));

    uint64_t bytes;
    TRY(layer_read_bytes(fd, &bytes, err));
    build->bytes += bytes;
    strv_add(&build->layers, name_in(layer));
    return strv_check(&build->layers, err);
}

static void drop_layers(struct build *build)
{
    strv_done(&build->layers);
    holds_done(&build->holds);
    build->layers = (struct strv){0};
    build->holds = (struct holds){0};
    build->bytes = 0;
}

static hutch_status list_lowers(const struct build *build, struct strv *out, hutch_error **err)
{
    for (size_t i = build->layers.count; i-- > 0;)
        strv_addf(out, STORE_LAYERS "/%s/" LAYER_ROOT, build->layers.items[i]);
    return strv_check(out, err);
}

static hutch_status clear_next(const struct build *build, hutch_error **err)
{
    TRY(remove_tree(AT_FDCWD, path_join(build->draft, NEXT).text, err));
    TRY(remove_tree(AT_FDCWD, path_join(build->draft, WORK).text, err));
    TRY(io_make_dirs(AT_FDCWD, path_join(build->draft, WORK).text, 0700, err));
    return io_make_dirs(AT_FDCWD, path_join(build->draft, NEXT).text, 0700, err);
}

/* Returns an overlay of the layers so far, whose upper becomes the next layer. */
static hutch_status open_next(const struct build *build, int *out, hutch_error **err)
{
    struct path root = path_join(build->draft, NEXT_ROOT), work = path_join(build->draft, WORK);
    TRY(clear_next(build, err));
    TRY(io_make_dirs(AT_FDCWD, root.text, 0755, err));
    TRY(ids_hand_over(build->ids, AT_FDCWD, root.text, err));
    if (build->layers.count == 0) {
        *out = open(root.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
        return *out < 0 ? error_errno(err, errno, "open %s", root.text) : HUTCH_OK;
    }

    AUTO(strv_done) struct strv lowers = {0};
    TRY(list_lowers(build, &lowers, err));
    struct overlay overlay = {strv_list(&lowers), root.text, work.text,
                              build->ids->kind == IDS_PRIVILEGED, .is_volatile = true};
    return overlay_mount(&overlay, MOUNT_INERT, out, err);
}

static hutch_status describe_next(const struct build *build, int view, uint64_t bytes,
                                  hutch_error **err)
{
    AUTO_CLOSE int next =
        open(path_join(build->draft, NEXT).text, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return rooted_describe_layer(next, view, bytes, err);
}

/* If another import has made the same layer meanwhile, that one is used. */
static hutch_status publish_next(struct build *build, const struct path *layer, hutch_error **err)
{
    struct store store = {"the store", AT_FDCWD};
    AUTO(draft_done) struct draft next = DRAFT_INIT;
    snprintf(next.path, sizeof(next.path), "%s/" NEXT, build->draft);
    if (!layer_hold(AT_FDCWD, next.path, &next.fd))
        return error_errno(err, errno, "open %s", next.path);

    for (;;) {
        hutch_status status = draft_publish(&next, &store, name_in(layer), err);
        if (status != HUTCH_OK && status != HUTCH_ERR_EXISTS)
            return status;
        error_clear(err);
        status = push(build, layer, err);
        if (status != HUTCH_ERR_FILE_NOT_FOUND || access(layer->text, F_OK) == 0)
            return status;
        error_clear(err); /* the other import's layer was collected; try again */
    }
}

static hutch_status unpack_next(struct build *build, int tar, struct digest *diff,
                                hutch_error **err)
{
    AUTO_CLOSE int view = -1;
    TRY(open_next(build, &view, err));
    AUTO_CLOSE int draft = open(build->draft, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (draft < 0)
        return error_errno(err, errno, "open %s", build->draft);
    struct disk_meter meter = disk_meter_begin(draft);
    struct extraction extraction = {view, build->ids, build->progress, &meter};
    AUTO(flusher_stop) struct flusher flusher = {0};
    flusher_start(&flusher, build->draft);
    TRY(extract_layer(&extraction, tar, err));
    *diff = extraction.diff;
    return describe_next(build, view, extraction.bytes, err);
}

/* A change of owner clears the setuid bit. */
static hutch_status give_to_root(struct walk_entry *entry, void *payload, hutch_error **err)
{
    const struct stat *stat = &entry->stat;
    if ((stat->st_uid || stat->st_gid) &&
        (fchownat(entry->parent, entry->name, 0, 0, AT_SYMLINK_NOFOLLOW) < 0 ||
         (!S_ISLNK(stat->st_mode) &&
          fchmodat(entry->parent, entry->name, stat->st_mode & 07777, 0) < 0)))
        return error_errno(err, errno, "give /%s to root", entry->path);
    return HUTCH_OK;
}

/* Replaces the layers so far with one merged layer. */
static hutch_status flatten(struct build *build, const struct digest *chain, hutch_error **err)
{
    AUTO(stack_done) struct stack stack = STACK_INIT;
    struct path root = path_join(build->draft, NEXT_ROOT), layer = layer_path(build, chain, true);
    uint64_t bytes = 0;
    progress_begin(build->progress, 0, "merging %zu layers", build->layers.count);
    TRY(list_lowers(build, &stack.lowers, err));
    TRY(clear_next(build, err));
    TRY(stack_flatten(&stack, NULL, build->ids, root.text, &bytes, err));
    if (build->is_squashed)
        TRY(walk_tree(AT_FDCWD, root.text, &(struct walk){give_to_root}, err));
    if (build->is_on_host)
        TRY(deletions_keep(&stack.lowers, build->ids, root.text, err));

    /* The accounts may be the host layer's, which the copy lacks. The top layer's description has
     * them in any case. */
    struct path top = path_join(STORE_LAYERS, build->layers.items[build->layers.count - 1]);
    AUTO_CLOSE int view =
        open(build->is_on_host ? top.text : root.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
    TRY(describe_next(build, view, bytes, err));
    drop_layers(build);
    return publish_next(build, &layer, err);
}

static uint64_t size_of(int fd)
{
    struct stat stat;
    return fstat(fd, &stat) == 0 && S_ISREG(stat.st_mode) ? (uint64_t)stat.st_size : 0;
}

static hutch_status add_layer(struct build *build, int folder, size_t index,
                              const struct digest *chain, hutch_error **err)
{
    const struct image_manifest *manifest = &build->manifest;
    struct path layer = layer_path(build, chain, false);
    if (!build->is_untrusted && push(build, &layer, NULL) == HUTCH_OK) {
        progress_begin(build->progress, 0, "layer %zu of %zu is here already", index + 1,
                       manifest->layers.count);
        return HUTCH_OK;
    }

    AUTO_CLOSE int tar = -1;
    struct digest diff;
    TRY(rooted_open_file(folder, manifest->layers.items[index], &tar, err));
    progress_begin(build->progress, size_of(tar), "unpacking layer %zu of %zu", index + 1,
                   manifest->layers.count);
    TRY(unpack_next(build, tar, &diff, err));
    if (strcmp(diff.text, manifest->diffs[index].text) != 0)
        return error_explain(err, HUTCH_ERR_DATA_LOSS, "save or fetch the image again",
                             "%s does not match its digest", manifest->layers.items[index]);
    return publish_next(build, &layer, err);
}

static hutch_status add_layers(struct build *build, int folder, const char *name, hutch_error **err)
{
    TRY(image_manifest_read(&build->manifest, folder, name, err));
    const struct digest *diffs = build->manifest.diffs;
    size_t count = build->manifest.layers.count;
    AUTO_FREE struct digest *chains = calloc(count, sizeof(*chains));
    if (!chains)
        return error_no_memory(err);
    for (size_t i = 0; i < count; i++)
        chains[i] = i ? digest_chain(&chains[i - 1], &diffs[i]) : diffs[0];

    size_t done = build->is_untrusted ? 0 : count;
    for (; done > 0; done--) {
        struct path whole = layer_path(build, &chains[done - 1], true);
        if (push(build, &whole, NULL) == HUTCH_OK)
            break;
    }
    for (size_t i = done; i < count; i++) {
        if (build->layers.count == STACK_MAX_LAYERS)
            TRY(flatten(build, &chains[i - 1], err));
        hutch_status status = add_layer(build, folder, i, &chains[i], err);
        if (status != HUTCH_OK)
            return error_wrap(err, status, "layer %zu", i + 1);
    }
    return HUTCH_OK;
}

void build_hold_present(const struct build *build, const struct digest *diffs, size_t count,
                        struct holds *holds, bool *has)
{
    struct store store = {"the store", AT_FDCWD};
    struct digest chain = {0};
    for (size_t i = 0; i < count; i++) {
        chain = i ? digest_chain(&chain, &diffs[i]) : diffs[0];
        struct path own = layer_path(build, &chain, false), whole = layer_path(build, &chain, true);
        has[i] = holds_add(holds, &store, name_in(&own), NULL) == HUTCH_OK;
        if (holds_add(holds, &store, name_in(&whole), NULL) == HUTCH_OK)
            memset(has, true, i + 1);
    }
}

/* A root filesystem becomes an image of one layer, and has that layer's digest. */
static hutch_status publish_only_layer(struct build *build, hutch_error **err)
{
    struct path layer = layer_path(build, &build->manifest.digest, false);
    return publish_next(build, &layer, err);
}

static hutch_status from_folder(struct build *build, int folder, const char *name,
                                hutch_error **err)
{
    if (image_manifest_is_in(folder))
        return add_layers(build, folder, name, err);

    struct packer packer = {folder, build->ids};
    progress_begin(build->progress, 0, "copying");
    TRY(packer_start(&packer, err));
    hutch_status status = unpack_next(build, packer.output, &build->manifest.digest, err);
    TRY(packer_finish(&packer, status, err));
    return publish_only_layer(build, err);
}

/* The tar file can be read only once, so unpack it first, and then see whether it held an image or
 * a root filesystem. */
static hutch_status from_tar(struct build *build, int tar, const char *name, hutch_error **err)
{
    struct path root = path_join(build->draft, NEXT_ROOT);
    progress_begin(build->progress, size_of(tar), "unpacking");
    TRY(unpack_next(build, tar, &build->manifest.digest, err));
    if (strcmp(build->manifest.digest.text, digest_of("", 0).text) == 0)
        return error_explain(err, HUTCH_ERR_INVALID, "check the command that wrote it",
                             "cannot read the tar file: it is empty");
    AUTO_CLOSE int folder = open(root.text, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (!image_manifest_is_in(folder))
        return publish_only_layer(build, err);

    if (rename(root.text, path_join(build->draft, UNPACKED).text) < 0)
        return error_errno(err, errno, "rename %s", root.text);
    build->manifest.digest = (struct digest){0};
    return add_layers(build, folder, name, err);
}

hutch_status build_image(struct build *build, int source, const char *name, hutch_error **err)
{
    struct stat stat;
    if (fstat(source, &stat) < 0)
        return error_errno(err, errno, "examine it");
    return (S_ISDIR(stat.st_mode) ? from_folder : from_tar)(build, source, name, err);
}

hutch_status build_squashed(struct build *build, struct message image, hutch_error **err)
{
    AUTO(strv_done) struct strv names = {0};
    message_list(image, RECORD_IMAGE_LAYER, &names);
    TRY(strv_check(&names, err));
    if (names.count == 0 || build->ids->kind == IDS_PRIVILEGED)
        return error_set(err, HUTCH_ERR_PROTOCOL, "the image cannot be given to one id");

    struct path layer;
    for (size_t i = names.count; i-- > 0;) {
        snprintf(layer.text, sizeof(layer.text), STORE_LAYERS "/%s", names.items[i]);
        TRY(push(build, &layer, err));
    }
    struct digest chain;
    snprintf(chain.text, sizeof(chain.text), DIGEST_PREFIX "%.64s", names.items[0]);
    build->is_squashed = true;
    build->is_on_host = message_has(image, RECORD_IMAGE_ON_HOST);
    return flatten(build, &chain, err);
}

void build_done(struct build *build)
{
    image_manifest_done(&build->manifest);
    drop_layers(build);
}
