#include <strings.h>

#include "base/text.h"
#include "builder/builder.h"
#include "wire/url.h"

/* Copies into the stage, unless the cache has the result. A tree is known by its layers' names. Any
 * other source is known by a digest of its files, and the layer is kept under the digest of what
 * was in fact copied, since they may be changing. */
static hutch_status copy(const struct step *step, struct buffer *request, hutch_error **err)
{
    struct builder *builder = step->builder;
    struct tree *tree = &step->stage->tree;
    if (builder->is_rehearsal)
        return HUTCH_OK;
    TRY(tree_make_room(builder, tree, err));
    tree_put(request, BUILD_TAG_TREE, tree);

    AUTO(buffer_done) struct buffer inputs = {0};
    struct message answer = {0}, rest = message_of(request), value;
    bool hashes = message_has(rest, BUILD_TAG_HASHES), is_cached;
    for (unsigned tag; message_first(&rest, &tag, &value);)
        if (!hashes || tag != BUILD_TAG_FROM)
            message_put_bytes(&inputs, tag, value.data, value.size);
    size_t fixed = inputs.size;
    if (hashes && !(builder->options.flags & HUTCH_BUILD_NO_CACHE))
        TRY(builder_ask(builder, BUILD_HASH, request, &answer, err));
    message_put_string(&inputs, BUILD_TAG_DIGEST, message_string(answer, BUILD_TAG_DIGEST));
    TRY(tree_add_cached(builder, tree, &inputs, &is_cached, err));
    if (is_cached)
        return HUTCH_OK;

    message_put_number(request, BUILD_TAG_ROOM, builder_room(builder));
    TRY(builder_ask(builder, BUILD_COPY, request, &answer, err));
    buffer_truncate(&inputs, fixed);
    message_put_string(&inputs, BUILD_TAG_DIGEST, message_string(answer, BUILD_TAG_DIGEST));
    return tree_add_made(builder, tree, &inputs, answer, err);
}

hutch_status step_make_folder(const struct step *step, const char *path, const char *owner,
                              hutch_error **err)
{
    AUTO(buffer_done) struct buffer request = {0};
    message_put_string(&request, BUILD_TAG_DESTINATION, path);
    message_put_string(&request, BUILD_TAG_OWNER, owner);
    return copy(step, &request, err);
}

hutch_status step_workdir(const struct step *step, hutch_error **err)
{
    const char *path, *user = json_member_text(step->stage->config, "User");
    TRY(step_expand(step, step->instruction->rest, &path, err));
    path = step_absolute(step, path);
    if (step->instruction->line) /* and not one that the builder added */
        TRY(stage_set(step->stage, "WorkingDir", json_text(path), err));
    return step_make_folder(step, path, *user && strcmp(path, "/") != 0 ? user : NULL, err);
}

/* Puts what all of an instruction's sources share. */
static hutch_status put_destination(const struct step *step, struct buffer *request,
                                    hutch_error **err)
{
    const struct instruction *instruction = step->instruction;
    const char *path, *owner, *mode;
    TRY(step_expand(step, instruction->words[instruction->word_count - 1], &path, err));
    TRY(step_expand(step, instruction_flag(instruction, "chown"), &owner, err));
    TRY(step_expand(step, instruction_flag(instruction, "chmod"), &mode, err));

    const char *last = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    bool is_folder = instruction->word_count > 2 || !*last || strcmp(last, ".") == 0;
    message_put_string(request, BUILD_TAG_DESTINATION,
                       arena_printf(&step->builder->arena, "%s%s", step_absolute(step, path),
                                    is_folder ? "/" : ""));
    message_put_string(request, BUILD_TAG_OWNER, owner && *owner ? owner : NULL);
    return step_put_mode(request, mode, err);
}

static bool is_url(const char *source)
{
    return text_starts_with(source, "http://") || text_starts_with(source, "https://");
}

static bool is_repository(const char *source)
{
    size_t length = strcspn(source, "#");
    if (!is_url(source))
        return text_starts_with(source, "git@") || strstr(source, "://");
    return strncmp(source + length - strlen(".git"), ".git", strlen(".git")) == 0;
}

/* The last part of its path, in which nothing is special. */
static const char *name_in_url(struct arena *arena, const char *url)
{
    AUTO(buffer_done) struct buffer name = {0};
    const char *path = strstr(url, "://") + strlen("://");
    size_t length = strcspn(path, "?#");
    const char *slash = memrchr(path, '/', length);
    if (!slash ||
        !url_unescape((struct slice){slash + 1, (size_t)(path + length - slash - 1)}, &name) ||
        !buffer_text(&name)[strspn(buffer_text(&name), ".")] || strpbrk(name.data, "/*?[\\"))
        return "download";
    return arena_printf(arena, "%s", name.data);
}

static hutch_status add_url(const struct step *step, const char *url, hutch_error **err)
{
    AUTO(buffer_done) struct buffer request = {0};
    AUTO(tree_done) struct tree fetched = {0};
    struct arena *arena = &step->builder->arena;
    const char *path = arena_printf(arena, "/download/%s", name_in_url(arena, url));
    TRY(put_destination(step, &request, err));
    TRY(run_download(step, url, path, &fetched, err));
    tree_put(&request, BUILD_TAG_FROM, &fetched);
    message_put_string(&request, BUILD_TAG_SOURCE, path);
    message_put_number(&request, BUILD_TAG_HASHES, true);
    return copy(step, &request, err);
}

static hutch_status put_heredoc(const struct step *step, const struct heredoc *heredoc,
                                struct buffer *request, hutch_error **err)
{
    const char *text;
    TRY(step_expand_heredoc(step, heredoc, &text, err));
    if (strchr(heredoc->name, '/') || !heredoc->name[strspn(heredoc->name, ".")])
        return error_set(err, HUTCH_ERR_INVALID, "'%s' cannot name a file", heredoc->name);
    struct buffer file = {0};
    message_put_string(&file, BUILD_TAG_DESTINATION, heredoc->name);
    message_put_bytes(&file, BUILD_TAG_CONTENTS, text, strlen(text));
    message_put_nested(request, BUILD_TAG_INLINE, &file);
    return HUTCH_OK;
}

static hutch_status put_source(const struct step *step, const char *word, struct buffer *request,
                               hutch_error **err)
{
    const struct instruction *instruction = step->instruction;
    for (size_t i = 0; i < instruction->heredoc_count; i++)
        if (instruction->heredocs[i]->word == word)
            return put_heredoc(step, instruction->heredocs[i], request, err);

    const char *source;
    bool is_add = instruction->keyword == KEYWORD_ADD;
    TRY(step_expand(step, word, &source, err));
    if (is_add && is_repository(source))
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "clone it in a RUN",
                             "ADD of a git repository is unsupported");
    if (is_url(source))
        return is_add ? add_url(step, source, err)
                      : error_explain(err, HUTCH_ERR_INVALID, "use ADD", "COPY takes no URL");
    if (instruction_flag(instruction, "checksum"))
        return error_set(err, HUTCH_ERR_INVALID, "only a URL can have a checksum");
    message_put_string(request, BUILD_TAG_SOURCE, source);
    return HUTCH_OK;
}

hutch_status step_copy(const struct step *step, hutch_error **err)
{
    const struct instruction *instruction = step->instruction;
    AUTO(buffer_done) struct buffer request = {0};
    const char *from;
    TRY(put_destination(step, &request, err));
    TRY(step_expand(step, instruction_flag(instruction, "from"), &from, err));
    if (from)
        TRY(stages_put_source(step, from, &request, err));
    if (instruction->keyword == KEYWORD_ADD)
        message_put_number(&request, BUILD_TAG_UNPACKS, true);
    else if (step->builder->options.flags & HUTCH_BUILD_KEEP_LINKS)
        message_put_number(&request, BUILD_TAG_KEEPS_LINKS, true);

    size_t before = request.size;
    for (size_t i = 0; i + 1 < instruction->word_count; i++)
        TRY(put_source(step, instruction->words[i], &request, err));
    if (request.size == before) /* it had only URLs */
        return buffer_check(&request, err);
    if (!from && message_has(message_of(&request), BUILD_TAG_SOURCE))
        message_put_number(&request, BUILD_TAG_HASHES, true);
    return copy(step, &request, err);
}
