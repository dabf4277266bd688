#include <inttypes.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <sys/param.h>

#include "base/io.h"
#include "builder/builder.h"
#include "layers/stack.h"
#include "protocol/image.h"
#include "provider/local/local.h"
#include "store/build_cache.h"

/* Raise the number whenever a step would make another layer from the same inputs. */
#define REVISION "hutch build 1"

struct key key_of(struct message inputs)
{
    struct key key = {0};
    struct sha256_ctx context;
    uint8_t hash[SHA256_DIGEST_SIZE];
    sha256_init(&context);
    sha256_update(&context, sizeof(REVISION), (const uint8_t *)REVISION);
    sha256_update(&context, inputs.size, (const uint8_t *)inputs.data);
    sha256_digest(&context, sizeof(hash), hash);
    base16_encode_update(key.text, sizeof(hash), hash);
    return key;
}

void builder_announce(struct builder *builder, bool cached)
{
    builder->step.cached = cached;
    if (builder->step.text && builder->options.on_step)
        builder->options.on_step(&builder->step, builder->options.payload);
    builder->step.text = NULL;
}

static hutch_status exchange(struct builder *builder, const struct frame *request,
                             struct message *answer, hutch_error **err)
{
    struct frame done;
    TRY(link_queue(&builder->helper.link, request, err));
    link_drain(&builder->helper.link, HUTCH_FOREVER, NULL); /* keeper_await reports a failure */
    hutch_status status = keeper_await(&builder->helper, builder->options.cancel, &done, err);
    if (status == HUTCH_ERR_UNAVAILABLE)
        return error_hint(err, status, "try again; hutch-image needs the package libarchive13");
    TRY(status);
    *answer = done.body;
    return message_error(done.body, err);
}

static hutch_status start_helper(struct builder *builder, hutch_error **err)
{
    AUTO(buffer_done) struct buffer fields = {0};
    struct message answer;
    TRY(draft_begin(&builder->draft, &builder->store, err));
    message_put_number(&fields, KEEPER_TAG_VERSION, KEEPER_VERSION);
    message_put_string(&fields, KEEPER_TAG_HOME, builder->home);
    message_put_string(&fields, KEEPER_TAG_ID, builder->draft.id);
    message_put_string(&fields, BUILD_TAG_IGNORE, buffer_text(&builder->ignore));
    TRY(buffer_check(&fields, err));
    TRY(keeper_launch_program(&builder->helper, "hutch-image", "build", NULL, err));
    struct frame begin = {BUILD_BEGIN, .body = message_of(&fields), &builder->context, 1};
    TRY(exchange(builder, &begin, &answer, err));
    builder->has_one_id = message_number(answer, BUILD_TAG_HAS_ONE_ID);
    return HUTCH_OK;
}

hutch_status builder_ask(struct builder *builder, enum build_frame type,
                         const struct buffer *request, struct message *answer, hutch_error **err)
{
    TRY(buffer_check(request, err));
    if (!*builder->draft.id)
        TRY(start_helper(builder, err));
    return exchange(builder, &(struct frame){type, .body = message_of(request)}, answer, err);
}

void builder_clean_up(struct builder *builder)
{
    struct store *store = &builder->store;
    keeper_child_done(&builder->helper);
    holds_done(&builder->holds);
    if (*builder->draft.id) /* it is empty after a build from the cache, and needs no keeper */
        unlinkat(store->home, builder->draft.path, AT_REMOVEDIR);
    collect_draft(store, &builder->draft, NULL);
    if (builder->has_made_layers)
        build_cache_trim(store, false, NULL);
    if (store->db.handle)
        collect_layers(store, false, &(size_t){0}, NULL);
}

hutch_status builder_layer_bytes(struct builder *builder, const char *layer, uint64_t *out,
                                 hutch_error **err)
{
    AUTO_CLOSE int folder =
        openat(builder->store.home, arena_printf(&builder->arena, STORE_LAYERS "/%s", layer),
               O_PATH | O_DIRECTORY | O_CLOEXEC);
    return layer_read_bytes(folder, out, err);
}

uint64_t builder_room(const struct builder *builder)
{
    uint64_t limit = builder->options.disk_bytes;
    return limit ? MAX(limit - builder->bytes, 1) : 0;
}

static hutch_status charge(struct builder *builder, const char *layer, hutch_error **err)
{
    uint64_t limit = builder->options.disk_bytes, bytes;
    if (!limit || strstr(layer, LAYER_WHOLE)) /* that only merges others */
        return HUTCH_OK;
    TRY(builder_layer_bytes(builder, layer, &bytes, err));
    if (bytes > limit - builder->bytes)
        return error_set(err, HUTCH_ERR_NO_SPACE, "the build's files are over %" PRIu64 " MiB",
                         limit >> 20);
    builder->bytes += bytes;
    return HUTCH_OK;
}

void tree_put(struct buffer *out, unsigned tag, const struct tree *tree)
{
    struct buffer fields = {0};
    for (size_t i = tree->layers.count; i-- > 0;)
        message_put_string(&fields, RECORD_IMAGE_LAYER, tree->layers.items[i]);
    message_put_string(&fields, RECORD_IMAGE_ON_HOST, tree->host);
    message_put_string(&fields, RECORD_IMAGE_DIGEST, tree->history.text);
    message_put_nested(out, tag, &fields);
}

void tree_done(struct tree *tree)
{
    strv_done(&tree->layers);
    *tree = (struct tree){0};
}

hutch_status tree_begin_on_host(struct builder *builder, struct tree *tree, hutch_error **err)
{
    struct message answer;
    TRY(builder_ask(builder, BUILD_NAME_HOST, &(struct buffer){0}, &answer, err));
    tree->host =
        arena_printf(&builder->arena, "%s", message_string(answer, BUILD_TAG_DIGEST) ?: "");
    return arena_check(&builder->arena, err);
}

static const char *top_of(const struct tree *tree)
{
    return tree->layers.count ? tree->layers.items[tree->layers.count - 1] : "";
}

/* For a step that changed nothing, `layer` is the top one already. */
static hutch_status push(struct builder *builder, struct tree *tree, struct key key,
                         const char *layer, hutch_error **err)
{
    tree->history = key;
    if (strcmp(layer, top_of(tree)) == 0)
        return HUTCH_OK;
    TRY(charge(builder, layer, err));
    if (strstr(layer, LAYER_WHOLE)) {
        strv_done(&tree->layers);
        tree->layers = (struct strv){0};
    }
    strv_add(&tree->layers, layer);
    return strv_check(&tree->layers, err);
}

static hutch_status add_if_cached(struct builder *builder, struct tree *tree,
                                  const struct buffer *inputs, bool *is_cached, hutch_error **err)
{
    AUTO(buffer_done) struct buffer layer = {0};
    TRY(buffer_check(inputs, err));
    struct key key = key_of(message_of(inputs));
    TRY(build_cache_find(&builder->store, key.text, &builder->holds, &layer, err));
    *is_cached = layer.size;
    return layer.size ? push(builder, tree, key, layer.data, err) : HUTCH_OK;
}

hutch_status tree_add_cached(struct builder *builder, struct tree *tree,
                             const struct buffer *inputs, bool *is_cached, hutch_error **err)
{
    *is_cached = false;
    if (!(builder->options.flags & HUTCH_BUILD_NO_CACHE) &&
        builder->step.line < (builder->options.no_cache_from ?: UINT64_MAX))
        TRY(add_if_cached(builder, tree, inputs, is_cached, err));
    builder_announce(builder, *is_cached);
    return HUTCH_OK;
}

hutch_status tree_add_made(struct builder *builder, struct tree *tree, const struct buffer *inputs,
                           struct message answer, hutch_error **err)
{
    const char *layer = message_string(answer, BUILD_TAG_LAYER) ?: top_of(tree);
    if (builder->has_one_id && !builder->has_made_layers && builder->options.on_progress)
        builder->options.on_progress(IMAGE_ONE_ID_NOTE, 0, 0, builder->options.payload);
    builder->has_made_layers = true;
    TRY(buffer_check(inputs, err));
    TRY(holds_add(&builder->holds, &builder->store, layer, err));
    struct key key = key_of(message_of(inputs));
    TRY(build_cache_put(&builder->store, key.text, layer, err));
    return push(builder, tree, key, layer, err);
}

hutch_status tree_make_room(struct builder *builder, struct tree *tree, hutch_error **err)
{
    if (tree->layers.count < STACK_MAX_LAYERS)
        return HUTCH_OK;
    AUTO(buffer_done) struct buffer request = {0};
    struct message answer;
    bool is_cached;
    tree_put(&request, BUILD_TAG_TREE, tree);
    TRY(add_if_cached(builder, tree, &request, &is_cached, err));
    if (is_cached)
        return HUTCH_OK;
    TRY(builder_ask(builder, BUILD_FLATTEN, &request, &answer, err));
    return tree_add_made(builder, tree, &request, answer, err);
}
