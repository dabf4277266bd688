/* hutch_sandbox_work. A checkout's machine is found by a key that is made from its path. */
#include "sandbox/checkout.h"

#include <ctype.h>
#include <fcntl.h>
#include <hutch/review.h>
#include <hutch/work.h>
#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <stdio.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/env.h"
#include "base/handles.h"
#include "base/host_path.h"
#include "base/io.h"
#include "base/notice.h"
#include "base/options.h"
#include "base/text.h"
#include "policy/allow_list.h"
#include "policy/credential.h"
#include "protocol/keeper.h"
#include "sandbox/coding_agent.h"
#include "sandbox/describe.h"
#include "sandbox/options.h"
#include "sandbox/reuse.h"
#include "sandbox/sandbox.h"
#include "sandbox/stats.h"
#include "sandbox/toolchains.h"
#include "tree/credentials.h"
#include "tree/git_repository.h"
#include "tree/hidden.h"
#include "tree/install.h"

enum {
    HASH_SIZE = 33,
    IDLE_PATIENCE_MS = 1000,
    IDLE_POLL_MS = 20,
};

struct checkout {
    hutch_provider *provider;
    char *folder, *top;   /* real paths */
    char hash[HASH_SIZE]; /* of `top` */
    struct sandbox_options options;
    char name[64], key[128];
    struct box *found;
    struct toolchains toolchains;
    struct strv env; /* the toolchains' variables, and the caller's */
    struct coding_agent agent;
    struct strv allow;
};

static void checkout_done(struct checkout *self)
{
    free(self->folder);
    free(self->top);
    sandbox_options_done(&self->options);
    box_freep(&self->found);
    toolchains_done(&self->toolchains);
    strv_done(&self->env);
    coding_agent_done(&self->agent);
    strv_done(&self->allow);
}

/* Sets `out` to hex digits that stand for `text`. */
static void hash_text(const char *text, char out[HASH_SIZE])
{
    uint8_t digest[HASH_SIZE / 2];
    struct sha256_ctx context;
    sha256_init(&context);
    sha256_update(&context, strlen(text), (const uint8_t *)text);
    sha256_digest(&context, sizeof(digest), digest);
    base16_encode_update(out, sizeof(digest), digest);
    out[HASH_SIZE - 1] = '\0';
}

static hutch_status check_options(const struct checkout *self, hutch_error **err)
{
    const hutch_sandbox_options *options = &self->options.public;
    if (strcmp(self->provider->name, "local") != 0)
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "use the local provider",
                             "the %s provider cannot mount a checkout", self->provider->name);
    if (options->from)
        return error_explain(err, HUTCH_ERR_INVALID, "leave out --from, or use 'hutch create'",
                             "a checkout's machine cannot start from a snapshot");
    if (options->key || options->cwd || (options->flags & HUTCH_SANDBOX_EPHEMERAL))
        return error_explain(err, HUTCH_ERR_INVALID, "leave out the key, the cwd and ephemeral",
                             "a checkout's machine lasts, and its folder gives it a key and a cwd");
    return HUTCH_OK;
}

static const char *objection_to(const char *folder)
{
    char inside[PATH_MAX];
    bool is_secret = !host_path_join(inside, folder, "") || credentials_folder_holds(inside + 1);
    return install_objection(folder) ?: is_secret ? "may hold credentials" : NULL;
}

/* A repository at the top of a home folder, as for dotfiles, is not the checkout of all in it. */
static hutch_status locate(struct checkout *self, const char *folder, hutch_error **err)
{
    AUTO(git_repository_done) struct git_repository repository = {0};
    if (!(self->folder = realpath(folder, NULL)))
        return error_errno(err, errno, "find the folder %s", folder);
    const char *objection = objection_to(self->folder);
    if (objection)
        return error_explain(err, HUTCH_ERR_PRECONDITION, "run it in a project's own folder",
                             "the box would see all of %s, which %s", self->folder, objection);
    TRY(git_repository_find(&repository, self->folder, err));
    bool has_top = repository.top && *repository.top && !objection_to(repository.top);
    if (!(self->top = strdup(has_top ? repository.top : self->folder)))
        return error_no_memory(err);
    hash_text(self->top, self->hash);
    return HUTCH_OK;
}

static hutch_status find_named(const struct checkout *self, const char *name, struct box **out,
                               hutch_error **err)
{
    hutch_provider *provider = self->provider;
    return error_pass(HUTCH_ERR_NOT_FOUND,
                      provider->find(provider, name, self->options.public.cancel, out, err), err);
}

/* The box's key if it is one of this checkout's machines, or else NULL. */
static const char *own_key(const struct checkout *self, const struct box *box)
{
    const char *key = message_string(message_of(&box->record), RECORD_KEY) ?: "";
    return text_starts_with(text_after(key, CHECKOUT_KEY_PREFIX) ?: "", self->hash) ? key : NULL;
}

/* Sets `out` to the checkout's name as a box may have it, and returns its size. */
static size_t tidy_name(const struct checkout *self, char out[64])
{
    size_t size = 0;
    for (const char *c = strrchr(self->top, '/') + 1; *c && size < 48; c++)
        if (isascii(*c) && (isalnum(*c) || (size && strchr("_.- ", *c))))
            out[size++] = (char)(*c == ' ' ? '-' : *c);
    out[size] = '\0';
    return size ?: (size_t)snprintf(out, 64, "work");
}

/* The folder's name, with a little of the hash if another box has that. */
static hutch_status choose_name(struct checkout *self, hutch_error **err)
{
    size_t size = tidy_name(self, self->name);
    AUTO(box_freep) struct box *other = NULL;
    TRY(find_named(self, self->name, &other, err));
    const char *key = other ? own_key(self, other) ?: "" : self->key;
    if (strcmp(key, self->key) != 0 || sandbox_check_name(self->name, "box", NULL) != HUTCH_OK)
        snprintf(self->name + size, sizeof(self->name) - size, "-%.6s", self->hash);
    self->options.public.name = self->name;
    return HUTCH_OK;
}

/* Sets the key, and `found` if there is a machine. That may have been renamed. */
static hutch_status find(struct checkout *self, hutch_error **err)
{
    hutch_sandbox_options *options = &self->options.public;
    const char *name = options->name;
    options->key = self->key;
    snprintf(self->key, sizeof(self->key), CHECKOUT_KEY_PREFIX "%s%s%s", self->hash,
             name ? ":" : "", name ?: "");
    if (name)
        TRY(find_named(self, name, &self->found, err));
    if (self->found && !own_key(self, self->found))
        return error_explain(err, HUTCH_ERR_EXISTS, "give another --name, or remove that box",
                             "there is already a box named '%s', which is not for %s", name,
                             self->top);
    if (self->found)
        snprintf(self->key, sizeof(self->key), "%s", own_key(self, self->found));
    else
        TRY(error_pass(
            HUTCH_ERR_NOT_FOUND,
            self->provider->find_key(self->provider, self->key, options->cancel, &self->found, err),
            err));
    if (self->found)
        options->name = NULL;
    return self->found || name ? HUTCH_OK : choose_name(self, err);
}

hutch_status checkout_find_top(const char *folder, char **top, hutch_error **err)
{
    AUTO(checkout_done) struct checkout self = {0};
    TRY(locate(&self, folder, err));
    *top = TAKE_PTR(self.top);
    return HUTCH_OK;
}

hutch_status checkout_find_machine(hutch_provider *provider, const char *folder, const char *name,
                                   struct buffer *record, hutch_error **err)
{
    AUTO(checkout_done) struct checkout self = {provider, .options.public.name = name};
    TRY(check_options(&self, err));
    TRY(locate(&self, folder, err));
    TRY(find(&self, err));
    if (self.found)
        buffer_append(record, self.found->record.data, self.found->record.size);
    return buffer_check(record, err);
}

/* Asks for a machine that was found as it is, in all that the caller has not named. */
static hutch_status keep_settings(struct checkout *self, hutch_error **err)
{
    hutch_sandbox_options *options = &self->options.public;
    struct message record = message_of(&self->found->record);
    options->image = options->image ?: record_image(record);
    options->user = options->user ?: message_string(record, RECORD_USER);
    OPTION_FOREACH (row)
        if (row->type == VALUE_SWITCH && row->tag && message_number(record, row->tag))
            options->flags |= row->bit;
    if (!options->network && !options->allow) {
        struct strv *allow = &self->options.lists[OPTION_ALLOW];
        message_list(record, RECORD_ALLOW, allow);
        TRY(strv_check(allow, err));
        options->network = record_network(record);
        options->allow = strv_list(allow);
    }
    if (options->mount_count)
        return HUTCH_OK;

    MESSAGE_FOREACH (field, record, RECORD_MOUNT) {
        hutch_mount mount = {message_string(field, RECORD_HOST), message_string(field, RECORD_PATH),
                             message_has(field, RECORD_COW)           ? HUTCH_MOUNT_COPY_ON_WRITE
                             : message_number(field, RECORD_WRITABLE) ? HUTCH_MOUNT_WRITABLE
                                                                      : HUTCH_MOUNT_READ_ONLY};
        if (!message_number(field, RECORD_IMPLICIT))
            TRY(sandbox_options_add_mount(&self->options, mount, err));
    }
    return HUTCH_OK;
}

/* Adds those of the agent's hosts that the policy does not reach yet. */
static hutch_status allow_agent(struct checkout *self, hutch_error **err)
{
    hutch_sandbox_options *options = &self->options.public;
    AUTO(strv_done) struct strv hosts = {0};
    AUTO(buffer_done) struct buffer fields = {0};
    AUTO(policy_done) struct policy policy = {0};
    if (!self->agent.hosts.count || options->network == HUTCH_NETWORK_NONE)
        return HUTCH_OK;
    TRY(allow_list_expand(strv_list(&self->agent.hosts), &hosts, err));
    TRY(box_put_network(&fields, options, (struct message){0}, err));
    TRY(policy_read(&policy, message_of(&fields), err));
    strv_extend(&self->allow, options->allow);
    for (size_t i = 0; i < hosts.count; i++) {
        struct rule rule;
        TRY(rule_parse(hosts.items[i], &rule, err));
        if (rule.is_denial ||
            !policy_is_within(&(struct policy){HUTCH_NETWORK_LIST, &rule, 1}, &policy))
            strv_add(&self->allow, hosts.items[i]);
    }
    options->network = policy.network;
    options->allow = strv_list(&self->allow);
    return strv_check(&self->allow, err);
}

static bool is_mounted(const hutch_sandbox_options *options, const char *path)
{
    for (size_t i = 0; i < options->mount_count; i++)
        if (host_path_is_within(path, options->mounts[i].path))
            return true;
    return false;
}

/* Another image has its own programs, and may lack the libraries that the host's need. */
static hutch_status add_mounts(struct checkout *self, hutch_error **err)
{
    hutch_sandbox_options *options = &self->options.public;
    hutch_mount top = {self->top, self->top, SANDBOX_MOUNT_CHECKOUT};
    TRY(sandbox_options_add_mount(&self->options, top, err));
    if (!options->image || strcmp(options->image, "host") == 0)
        TRY(toolchains_find(self->top, self->agent.name, strv_list(&self->agent.folders),
                            &self->toolchains, err));
    for (const char *const *path = strv_list(&self->toolchains.paths); *path; path++) {
        hutch_mount mount = {*path, *path, SANDBOX_MOUNT_IMPLICIT};
        if (!is_mounted(options, *path))
            TRY(sandbox_options_add_mount(&self->options, mount, err));
    }

    for (const char *const *entry = strv_list(&self->toolchains.env); *entry; entry++)
        if (!env_has_name_of(options->secrets, *entry))
            env_put(&self->env, *entry);
    env_put_all(&self->env, options->env);
    options->env = strv_list(&self->env);
    return strv_check(&self->env, err);
}

/* Gives a machine today's toolchains. It is of use without them, so a failure is only a notice. */
static hutch_status refresh(const struct checkout *self, struct box *box, hutch_error **err)
{
    AUTO(buffer_done) struct buffer all = {0}, toolchains = {0};
    AUTO(strv_done) struct strv env = {0};
    box_put_mounts(&all, &self->options.public);
    TRY(buffer_check(&all, err));
    MESSAGE_FOREACH (mount, message_of(&all), RECORD_MOUNT)
        if (record_mount_is_toolchain(mount))
            message_put_bytes(&toolchains, RECORD_MOUNT, mount.data, mount.size);
    TRY(buffer_check(&toolchains, err));
    strv_extend(&env, strv_list(&self->toolchains.unset));
    strv_extend(&env, strv_list(&self->env));
    TRY(strv_check(&env, err));

    hutch_error *failure = NULL;
    struct amendment amendment = {.env = strv_list(&env), .toolchains = &toolchains};
    if (self->provider->amend(box, &amendment, &failure) != HUTCH_OK)
        notice("some of your toolchains are missing until you stop the machine: %s",
               hutch_error_message(failure));
    hutch_error_free(failure);
    return HUTCH_OK;
}

/* The user must be able to get in, if only to make room or to save their work. */
static hutch_status catch_up(hutch_sandbox *sandbox, hutch_cancel *cancel, hutch_error **err)
{
    hutch_error *failure = NULL;
    hutch_review_options options = HUTCH_REVIEW_OPTIONS(.cancel = cancel);
    hutch_status status = hutch_sandbox_sync(sandbox, &options, &failure);
    if (status != HUTCH_OK && status != HUTCH_ERR_CANCELLED)
        notice("your latest edits are not in the box: %s", hutch_error_message(failure));
    hutch_error_free(failure);
    return cancel_check(cancel, err);
}

static hutch_status change_network(const struct checkout *self, hutch_error **err)
{
    AUTO(buffer_done) struct buffer has = {0}, asked = {0};
    message_put_fields(&has, message_of(&self->found->record), RECORD_NETWORK_TAGS);
    TRY(box_put_network(&asked, &self->options.public, (struct message){0}, err));
    return message_equal(message_of(&has), message_of(&asked))
               ? HUTCH_OK
               : self->provider->network->set(self->found, &asked, err);
}

/* Whether nesting needs a restart that would end a call or a process. A daemon that has left its
 * command does not make a box busy, so the processes are counted too. */
static hutch_status check_use(const struct checkout *self, bool *is_in_way, hutch_error **err)
{
    AUTO(box_status_done) struct box_status status = {.must_know_busy = true};
    AUTO(measurements_done) struct measurements use = {0};
    TRY(self->found->calls->status(self->found, &status, err));
    *is_in_way = status.state != BOX_STOPPED &&
                 !message_number(message_of(&status.record), RECORD_NESTED); /* by another caller */
    if (!*is_in_way || message_number(message_of(&status.live), KEEPER_TAG_BUSY))
        return HUTCH_OK;

    json_auto_t *reports = json_pack("[{}]");
    TRY(measurements_add(&use, message_of(&status.record), status.state, self->found, err));
    TRY(measurements_report(&use, self->provider, reports, err));
    const json_t *processes = JSON_AT(json_array_get(reports, 0), "stats", "processes");
    *is_in_way = !json_is_integer(processes) || json_integer_value(processes) > 0;
    return HUTCH_OK;
}

/* A keeper learns of a command's end a moment after its caller does. */
static hutch_status await_idle(const struct checkout *self, bool *is_in_way, hutch_error **err)
{
    for (uint64_t deadline = clock_now() + IDLE_PATIENCE_MS;;) {
        TRY(check_use(self, is_in_way, err));
        if (!*is_in_way || clock_now() >= deadline)
            return HUTCH_OK;
        TRY(error_pass(HUTCH_ERR_TIMEOUT,
                       io_wait(-1, 0, clock_now() + IDLE_POLL_MS, self->options.public.cancel, err),
                       err));
    }
}

/* A machine's filter of system calls is fixed at its start. One with a writable mount stays as it
 * is: it may hold setuid files, which nesting would let it copy to the host. */
static hutch_status allow_nesting(const struct checkout *self, hutch_error **err)
{
    struct message record = message_of(&self->found->record);
    const char *name = message_string(record, RECORD_NAME) ?: self->found->id;
    if (!(self->options.public.flags & HUTCH_SANDBOX_NESTED) ||
        message_number(record, RECORD_NESTED))
        return HUTCH_OK;
    MESSAGE_FOREACH (mount, record, RECORD_MOUNT)
        if (message_number(mount, RECORD_WRITABLE))
            return error_explain(
                err, HUTCH_ERR_CONFLICT, "give --name for another machine, or remove this one",
                "machine '%s' has a writable mount, so it cannot gain --nested", name);
    bool is_in_way;
    TRY(await_idle(self, &is_in_way, err));
    if (is_in_way) {
        error_set(err, HUTCH_ERR_PRECONDITION,
                  "this command needs --nested, for which machine '%s' must restart; it is in use",
                  name);
        return error_hint(err, HUTCH_ERR_PRECONDITION,
                          "end what runs in it, or run 'hutch stop %s'; its files stay", name);
    }
    struct amendment nesting = {.nests = true, .restart = true};
    TRY(self->provider->amend(self->found, &nesting, err));
    notice("programs in machine '%s' may now make user namespaces", name);
    return HUTCH_OK;
}

/* Compares all that `adjust` cannot change, so that a call that is refused changes nothing. */
static hutch_status check_found(const struct checkout *self, hutch_error **err)
{
    struct message record = message_of(&self->found->record);
    hutch_sandbox_options fixed = self->options.public;
    AUTO(strv_done) struct strv allow = {0};
    message_list(record, RECORD_ALLOW, &allow);
    TRY(strv_check(&allow, err));
    fixed.network = record_network(record);
    fixed.allow = strv_list(&allow);
    fixed.cpus = 0;
    fixed.memory_bytes = 0;
    if (!message_number(record, RECORD_NESTED))
        fixed.flags &= ~(uint32_t)HUTCH_SANDBOX_NESTED;
    hutch_status status = reuse_check(self->provider, &fixed, self->found, err);
    if (status == HUTCH_ERR_CONFLICT)
        return error_hint(err, status, "give --name for another machine, or remove this one");
    TRY(status);
    AUTO(buffer_done) struct buffer amended = {0};
    return credentials_put(&amended, record, fixed.credentials, NULL, err);
}

/* Gives a machine that was found what the caller has named. */
static hutch_status adjust(const struct checkout *self, hutch_error **err)
{
    const hutch_sandbox_options *options = &self->options.public;
    struct amendment size = {.cpus = options->cpus, .memory_bytes = options->memory_bytes};
    TRY(check_found(self, err));
    TRY(allow_nesting(self, err));
    TRY(change_network(self, err));
    if (size.cpus > 0 || size.memory_bytes)
        TRY(self->provider->amend(self->found, &size, err));
    return refresh(self, self->found, err);
}

static hutch_status obtain(struct checkout *self, hutch_sandbox **out, hutch_error **err)
{
    hutch_sandbox_options *options = &self->options.public;
    options->flags |= HUTCH_SANDBOX_HOST_SIZE;
    options->cwd = self->top;
    if (self->found)
        TRY(adjust(self, err));

    TRY(hutch_sandbox_create(self->provider, options, out, err));
    if ((*out)->created)
        return HUTCH_OK;
    if (!self->found) /* another caller has just made it */
        TRY(refresh(self, (*out)->box, err));
    return catch_up(*out, options->cancel, err);
}

static json_t *left_out_json(const struct strv *pairs)
{
    json_t *array = json_array();
    for (size_t i = 0; i < pairs->count; i += 2)
        if (json_array_append_new(array, json_pack("{so ss}", "path", json_text(pairs->items[i]),
                                                   "reason", pairs->items[i + 1])) < 0)
            json_decref(TAKE_PTR(array));
    return array;
}

static hutch_status report(const struct checkout *self, json_t **out, hutch_error **err)
{
    AUTO(strv_done) struct strv hidden = {0}, tracked = {0};
    AUTO_CLOSE int top = open(self->top, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    AUTO(ignore_freep) struct ignore *ignore = NULL;
    if (top < 0)
        return error_errno(err, errno, "open %s", self->top);
    TRY(ignore_open(top, self->top, &ignore, err));
    TRY(hidden_find(ignore, top, self->top, &hidden, &tracked, err));
    strv_sort(&hidden);

    const struct toolchains *toolchains = &self->toolchains;
    *out = json_pack(
        "{so so so so so so so}", "checkout", json_text(self->top), "cwd", json_text(self->folder),
        "shell", json_text(env_get(strv_list(&self->env), "SHELL")), "toolchains",
        json_texts(strv_list(&toolchains->paths)), "leftOut", left_out_json(&toolchains->left_out),
        "hidden", json_texts(strv_list(&hidden)), "tracked", json_texts(strv_list(&tracked)));
    return *out ? HUTCH_OK : error_no_memory(err);
}

/* A variable that is the agent's key, or one of the machine's credentials, stays outside the box.
 */
static hutch_status add_credentials(struct checkout *self, hutch_error **err)
{
    struct strv *credentials = &self->options.lists[OPTION_CREDENTIALS];
    struct message record = self->found ? message_of(&self->found->record) : (struct message){0};
    if (self->options.public.network != HUTCH_NETWORK_NONE)
        strv_extend(credentials, strv_list(&self->agent.credentials));
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL) {
        const char *name = message_string(credential, CREDENTIAL_NAME);
        if (message_has(credential, CREDENTIAL_VALUE) && env_get(self->options.public.env, name))
            strv_add(credentials, name);
    }
    return sandbox_options_fill_credentials(&self->options, err);
}

static hutch_status plan(struct checkout *self, const hutch_work_options *work, hutch_error **err)
{
    TRY(check_options(self, err));
    TRY(locate(self, work->folder ?: ".", err));
    TRY(coding_agent_choose(&self->agent, work, self->top, err));
    TRY(find(self, err));
    if (self->found)
        TRY(keep_settings(self, err));
    TRY(coding_agent_plan(&self->agent, &self->options.public,
                          self->found ? message_of(&self->found->record) : (struct message){0},
                          err));
    TRY(add_credentials(self, err));
    TRY(allow_agent(self, err));
    return add_mounts(self, err);
}

/* The disk is named after the key, so that the next machine with that key finds it. */
static hutch_status settle(struct checkout *self, hutch_sandbox *sandbox, hutch_error **err)
{
    char folder[64], hash[HASH_SIZE], disk[64];
    tidy_name(self, folder);
    hash_text(self->key, hash);
    snprintf(disk, sizeof(disk), "%.32s-settings-%.16s", folder, hash);

    /* The record may by now have the variables of another caller, whose PATH differs. */
    env_put_all(&sandbox->env, strv_list(&self->env));
    sandbox->cwd = sandbox->own_cwd = TAKE_PTR(self->folder);
    return coding_agent_settle(&self->agent, sandbox, disk, err);
}

hutch_status hutch_sandbox_work_with(hutch_provider *provider, const hutch_work_options *given,
                                     const hutch_sandbox_options *options, hutch_sandbox **out,
                                     char **json, hutch_error **err)
{
    AUTO(checkout_done) struct checkout self = {provider};
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    json_auto_t *shown = NULL;
    hutch_work_options work;
    TRY(OPTIONS_COPY(&work, given, err));
    TRY(sandbox_options_copy(&self.options, options, err));
    TRY(plan(&self, &work, err));
    if (json)
        TRY(report(&self, &shown, err));
    TRY(obtain(&self, &sandbox, err));
    TRY(settle(&self, sandbox, err));
    if (json) {
        TRY(coding_agent_report(&self.agent, sandbox, shown, err));
        TRY(json_finish(TAKE_PTR(shown), json, err));
    }
    *out = TAKE_PTR(sandbox);
    return HUTCH_OK;
}

hutch_status hutch_sandbox_work(hutch_provider *provider, const char *folder,
                                const hutch_sandbox_options *options, hutch_sandbox **out,
                                char **json, hutch_error **err)
{
    hutch_work_options work = HUTCH_WORK_OPTIONS(.folder = folder);
    return hutch_sandbox_work_with(provider, &work, options, out, json, err);
}
