/* A command runs in a one-shot box on the stage's layers, and the box's upper becomes the next
 * layer, with no copy. */
#include <strings.h>
#include <sys/param.h>
#include <sys/prctl.h>

#include "base/cancel.h"
#include "base/env.h"
#include "base/handles.h"
#include "base/text.h"
#include "builder/mounts.h"
#include "provider/local/local.h"
#include "sandbox/options.h"
#include "sandbox/sandbox.h"

#define LEAST_DISK_BYTES (UINT64_C(16) << 20) /* that a box can have */

struct run {
    struct builder *builder;
    struct tree *tree;
    struct strv argv, env;
    const char *user, *cwd;
    bool is_offline;
    struct mounts mounts;
    struct buffer inputs;
};

static void run_done(struct run *run)
{
    strv_done(&run->argv);
    strv_done(&run->env);
    mounts_done(&run->mounts);
    buffer_done(&run->inputs);
}

/* The scaffold has all that the base layer would add, so the box is told that its layers are whole.
 * The top one is also named as an image's, since the keeper finds the box's user there. */
static void put_layers(const struct run *run, struct buffer *record)
{
    const struct tree *tree = run->tree;
    struct builder *builder = run->builder;
    message_put_string(record, RECORD_IMAGE, "build");
    message_put_string(record, RECORD_LAYER,
                       arena_printf(&builder->arena, "../%s/" BUILD_SCAFFOLD, builder->draft.path));
    for (size_t i = tree->layers.count; i-- > 0;) {
        message_put_string(record, RECORD_IMAGE_LAYER, tree->layers.items[i]);
        message_put_string(record, RECORD_LAYER, tree->host ? NULL : tree->layers.items[i]);
    }
    message_put_number(record, tree->host ? RECORD_IMAGE_ON_HOST : RECORD_WHOLE, true);
}

/* A box gives its own user /workspace, which would show in the layer. So that is root, unless the
 * box can have only one user, or is the `host` image, whose users get their homes that way. */
static hutch_status start_box(struct run *run, struct buffer *record, hutch_sandbox **out,
                              hutch_error **err)
{
    struct builder *builder = run->builder;
    hutch_sandbox_options given =
        HUTCH_SANDBOX_OPTIONS(.flags = HUTCH_SANDBOX_EPHEMERAL | HUTCH_SANDBOX_HOST_SIZE,
                              .network = HUTCH_NETWORK_NONE, .cancel = builder->options.cancel,
                              .user = builder->has_one_id || run->tree->host ? run->user : NULL);
    given.cpus = builder->options.cpus;
    given.memory_bytes = builder->options.memory_bytes;
    given.disk_bytes = builder_room(builder) ? MAX(builder_room(builder), LEAST_DISK_BYTES) : 0;
    if (builder->options.flags & HUTCH_BUILD_SUDO && !builder->has_one_id &&
        !prctl(PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0))
        given.flags |= HUTCH_SANDBOX_SUDO;
    if (!run->is_offline) {
        given.network = builder->options.network;
        given.allow = builder->options.allow;
        given.credentials = builder->options.credentials;
    }
    AUTO(sandbox_options_done) struct sandbox_options options = {0};
    TRY(sandbox_options_copy(&options, &given, err));
    put_layers(run, record);
    message_put_number(record, RECORD_PLAIN_FILES, true); /* so that its upper can be moved */
    message_put_list(record, RECORD_IMAGE_VARIABLE, strv_list(&run->env));
    message_put_string(record, RECORD_WORKING_DIR, run->cwd);
    TRY(buffer_check(record, err));
    TRY(one_shot_create_from(builder->provider, &options.public, message_of(record), out, err));
    (*out)->is_build_step = true;
    strv_extend(&(*out)->secrets, strv_list(&run->mounts.secrets));
    return strv_check(&(*out)->secrets, err);
}

/* Names what the box was denied, since that is the likeliest cause. */
static hutch_status hint_at_denial(hutch_sandbox *box, hutch_status status, hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    json_auto_t *log =
        hutch_sandbox_network_log(box, &text, NULL) == HUTCH_OK ? json_loads(text, 0, NULL) : NULL;
    for (size_t i = json_array_size(log); i-- > 0;) {
        const char *entry = json_member_text(json_array_get(log, i), "suggestion");
        if (*entry)
            return error_hint(err, status, "it was denied a connection; to permit it: --allow %s",
                              entry);
    }
    return status;
}

static hutch_status check_result(const hutch_result *result, hutch_error **err)
{
    switch (hutch_result_outcome(result)) {
    case HUTCH_OUTCOME_OUT_OF_MEMORY:
        return error_set(err, HUTCH_ERR_PROCESS_EXITED, "the command ran out of memory");
    case HUTCH_OUTCOME_OUT_OF_DISK:
        return error_set(err, HUTCH_ERR_NO_SPACE, "%s", hutch_result_disk_cause(result));
    default:
        if (hutch_result_signal(result))
            return error_set(err, HUTCH_ERR_PROCESS_EXITED, "the command was killed by signal %d",
                             hutch_result_signal(result));
        if (hutch_result_exit_code(result))
            return error_set(err, HUTCH_ERR_PROCESS_EXITED, "the command exited with code %d",
                             hutch_result_exit_code(result));
        return HUTCH_OK;
    }
}

static hutch_status execute(const struct run *run, hutch_sandbox *box, hutch_error **err)
{
    const hutch_build_options *build = &run->builder->options;
    AUTO(hutch_result_freep) hutch_result *result = NULL;
    hutch_run_options options =
        HUTCH_RUN_OPTIONS(.flags = HUTCH_RUN_NO_CAPTURE | HUTCH_RUN_PLAIN_ENV, .user = run->user,
                          .env = strv_list(&run->mounts.variables), .timeout_ms = HUTCH_FOREVER,
                          .on_output = build->on_output, .payload = build->payload,
                          .cancel = build->cancel);
    TRY(hutch_sandbox_exec(box, strv_list(&run->argv), &options, &result, err));
    TRY(cancel_check(build->cancel, err));
    hutch_status status = check_result(result, err);
    return status == HUTCH_ERR_PROCESS_EXITED ? hint_at_denial(box, status, err) : status;
}

static hutch_status make_layer(struct run *run, hutch_error **err)
{
    struct builder *builder = run->builder;
    AUTO(buffer_done) struct buffer record = {0}, request = {0};
    AUTO(hutch_sandbox_freep) hutch_sandbox *box = NULL;
    struct message answer;
    bool has_changed = false;
    TRY(strv_check(run->argv.failed ? &run->argv : &run->env, err));
    TRY(mounts_prepare(&run->mounts, builder, run->tree, &record, &has_changed, err));
    TRY(start_box(run, &record, &box, err));
    mounts_forget_secrets(&run->mounts, builder);
    TRY(execute(run, box, err));

    tree_put(&request, BUILD_TAG_TREE, run->tree);
    message_put_string(&request, BUILD_TAG_BOX, hutch_sandbox_id(box));
    TRY(builder_ask(builder, BUILD_TAKE, &request, &answer, err));
    TRY(hutch_sandbox_destroy(box, err));
    TRY(builder_ask(builder, BUILD_COMMIT, &request, &answer, err));
    if (has_changed) /* so that no build finds it under inputs that it did not have */
        message_put_string(&run->inputs, BUILD_TAG_BOX, hutch_sandbox_id(box));
    return tree_add_made(builder, run->tree, &run->inputs, answer, err);
}

/* A lone heredoc is the script itself. Among other words, the shell reads it. */
static void read_script(const struct step *step, struct run *run)
{
    const struct instruction *instruction = step->instruction;
    bool is_lone = instruction->word_count == 1 && instruction->heredoc_count == 1;
    const char *text = is_lone ? instruction->heredocs[0]->text : instruction->rest;
    AUTO(buffer_done) struct buffer script = {0};
    if (is_lone && text_starts_with(text, "#!")) {
        buffer_printf(&script, "/dev/pipes/script");
        mounts_add_script(&run->mounts, buffer_text(&script), text);
        message_put_string(&run->inputs, BUILD_TAG_INLINE, text);
    } else {
        buffer_printf(&script, "%s", text);
    }
    for (size_t i = 0; !is_lone && i < instruction->heredoc_count; i++)
        buffer_printf(&script, "\n%s%s", instruction->heredocs[i]->body,
                      instruction->heredocs[i]->name);
    stage_shell_command(step->stage, buffer_text(&script), &run->argv);
    run->argv.failed |= script.failed;
}

bool arg_is_proxy(const char *arg)
{
    for (const char *const *name =
             ARGS("http_proxy=", "https_proxy=", "ftp_proxy=", "no_proxy=", "all_proxy=");
         *name; name++)
        if (strncasecmp(arg, *name, strlen(*name)) == 0)
            return true;
    return false;
}

static void add_proxies(const struct builder *builder, struct strv *env)
{
    for (char **arg = builder->given_args.items; arg && *arg; arg++)
        if (arg_is_proxy(*arg) && !env_has_name_of(strv_list(env), *arg))
            strv_add(env, *arg);
}

hutch_status step_run(const struct step *step, hutch_error **err)
{
    const char *user = json_member_text(step->stage->config, "User");
    const char *network = instruction_flag(step->instruction, "network") ?: "default";
    AUTO(run_done)
    struct run run = {step->builder, &step->stage->tree, .user = *user ? user : NULL,
                      .cwd = step_absolute(step, "."), .is_offline = strcmp(network, "none") == 0};
    if (!run.is_offline && strcmp(network, "default") != 0)
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "the network '%s' is unsupported", network);
    TRY(mounts_read(&run.mounts, step, &run.inputs, err));
    if (step->builder->is_rehearsal)
        return HUTCH_OK;

    if (step->instruction->is_json)
        strv_extend(&run.argv, step->instruction->words);
    else
        read_script(step, &run);
    stage_variables(step->stage, &run.env);
    TRY(strv_check(run.argv.failed ? &run.argv : &run.env, err));
    TRY(tree_make_room(step->builder, run.tree, err));
    tree_put(&run.inputs, BUILD_TAG_TREE, run.tree);
    message_put_list(&run.inputs, RECORD_IMAGE_CMD, strv_list(&run.argv));
    message_put_list(&run.inputs, RECORD_VARIABLE, strv_list(&run.env));
    message_put_string(&run.inputs, RECORD_USER, run.user);
    message_put_string(&run.inputs, RECORD_WORKING_DIR, run.cwd);
    message_put_string(&run.inputs, RECORD_NETWORK, network);
    if (step->builder->options.flags & HUTCH_BUILD_SUDO)
        message_put_number(&run.inputs, RECORD_SUDO, true);

    bool is_cached;
    TRY(tree_add_cached(step->builder, run.tree, &run.inputs, &is_cached, err));
    add_proxies(step->builder, &run.env);
    return is_cached ? HUTCH_OK : make_layer(&run, err);
}

/* The host's curl fetches it from a box, where the policy and the credentials hold as for a RUN.
 * Only a download with a checksum is taken from the cache. */
hutch_status run_download(const struct step *step, const char *url, const char *path,
                          struct tree *out, hutch_error **err)
{
    static const char script[] =
        "command -v curl >/dev/null || { echo 'ADD needs curl on the host' >&2; exit 127; }\n"
        "umask 077; curl -fsSLRg -o \"$2\" \"$1\" || exit\n"
        "[ -e \"$2\" ] || : >\"$2\"\n"
        "[ -z \"$3\" ] || [ \"sha256:$(sha256sum <\"$2\")\" = \"$3  -\" ] ||\n"
        "    { echo \"the download does not match $3\" >&2; exit 1; }";
    AUTO(run_done) struct run run = {step->builder, out, .cwd = "/download"};
    const char *checksum;
    TRY(step_expand(step, instruction_flag(step->instruction, "checksum"), &checksum, err));
    if (checksum && !text_starts_with(checksum, "sha256:"))
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "a checksum must start with sha256:");
    if (step->builder->is_rehearsal)
        return HUTCH_OK;

    bool is_cached = false;
    strv_extend(&run.argv, ARGS("/bin/sh", "-c", script, "download", url, path, checksum ?: ""));
    message_put_list(&run.inputs, RECORD_IMAGE_CMD, strv_list(&run.argv));
    if (checksum)
        TRY(tree_add_cached(step->builder, out, &run.inputs, &is_cached, err));
    if (is_cached)
        return HUTCH_OK;
    builder_announce(step->builder, false);
    add_proxies(step->builder, &run.env);
    TRY(tree_begin_on_host(step->builder, out, err));
    return make_layer(&run, err);
}
