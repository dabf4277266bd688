#include "sandbox/amend.h"

#include <string.h>
#include <sys/param.h>

#include "base/env.h"
#include "base/options.h"
#include "policy/allow_list.h"
#include "policy/credential.h"
#include "sandbox/credentials.h"
#include "sandbox/options.h"
#include "sandbox/process/resume.h"

static hutch_status reread_credentials(hutch_sandbox *sandbox, hutch_error **err)
{
    AUTO(box_freep) struct box *box = NULL;
    TRY(sandbox->provider->find(sandbox->provider, sandbox->box->id, NULL, &box, err));
    return credentials_adopt(sandbox, message_of(&box->record), err);
}

static hutch_status put_policy(const hutch_provider *provider, const hutch_update_options *options,
                               struct buffer *out, hutch_error **err)
{
    if (!provider->network || !provider->network->is_amended)
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "use the local provider",
                             "the %s provider cannot change a box's network in an update",
                             provider->name);
    return allow_list_put(out, (hutch_network)MIN(options->network, INT32_MAX), options->allow,
                          err);
}

hutch_status hutch_sandbox_update(hutch_sandbox *sandbox, const hutch_update_options *given,
                                  hutch_error **err)
{
    hutch_update_options options;
    TRY(OPTIONS_COPY(&options, given, err));
    TRY(options_check_flags(options.flags, HUTCH_UPDATE_RESTART, err));

    /* A name and a size follow the same rules as at creation. */
    AUTO(sandbox_options_done) struct sandbox_options checked = {0};
    hutch_sandbox_options as_new = HUTCH_SANDBOX_OPTIONS(.name = options.name, .cpus = options.cpus,
                                                         .memory_bytes = options.memory_bytes);
    TRY(sandbox_options_copy(&checked, &as_new, err));
    TRY(sandbox_check_open(sandbox, err));
    if (sandbox->ephemeral)
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "an ephemeral box's name, labels, size and credentials cannot be changed");

    AUTO(buffer_done) struct buffer policy = {0};
    if (options.network || options.allow)
        TRY(put_policy(sandbox->provider, &options, &policy, err));
    struct amendment amendment = {options.name,
                                  options.labels,
                                  options.cpus,
                                  options.memory_bytes,
                                  .credentials = options.credentials,
                                  .revoked = options.revoke,
                                  .policy = policy.size ? &policy : NULL,
                                  .restart = options.flags & HUTCH_UPDATE_RESTART};
    bool has_credentials = amendment_has_credentials(&amendment);
    if (has_credentials)
        TRY(sandbox_options_check_support(sandbox->provider,
                                          &(hutch_sandbox_options){.credentials = ARGS("")}, err));
    hutch_status status = sandbox->provider->amend(sandbox->box, &amendment, err);
    /* If it failed to start as asked, it has been started as it was. */
    if (amendment.restart && status != HUTCH_ERR_EXISTS &&
        (options.name || options.cpus > 0 || options.memory_bytes || has_credentials ||
         amendment.policy))
        sandbox_resume_processes(sandbox, NULL);
    return status == HUTCH_OK && has_credentials ? reread_credentials(sandbox, err) : status;
}

static hutch_status put_labels(const char *const *changes, struct message record,
                               struct buffer *out, hutch_error **err)
{
    AUTO(strv_done) struct strv all = {0}, kept = {0};
    message_list(record, RECORD_LABEL, &all);
    env_put_all(&all, changes);
    for (size_t i = 0; i < all.count; i++)
        if (strchr(all.items[i], '='))
            strv_add(&kept, all.items[i]);
    TRY(strv_check(all.failed ? &all : &kept, err));
    message_put_list(out, RECORD_LABEL, strv_list(&kept));
    return sandbox_check_labels(strv_list(&kept), err);
}

/* Puts the record's entries of `tag` with the `changes`, less those that `moved` to the other, or
 * that become `credentials`. */
static void put_entries(struct buffer *out, struct message record, enum record_tag tag,
                        const char *const *changes, const char *const *moved,
                        const char *const *credentials)
{
    AUTO(strv_done) struct strv all = {0};
    message_list(record, tag, &all);
    env_put_all(&all, changes);
    for (size_t i = 0; i < all.count; i++)
        if (strchr(all.items[i], '=') && !credentials_change_variable(credentials, all.items[i]) &&
            (env_has_name_of(changes, all.items[i]) || !env_has_name_of(moved, all.items[i])))
            message_put_string(out, tag, all.items[i]);
    out->failed |= all.failed;
}

static void put_mounts(struct buffer *out, struct message record, const struct buffer *toolchains)
{
    MESSAGE_FOREACH (mount, record, RECORD_MOUNT)
        if (!record_mount_is_toolchain(mount))
            message_put_bytes(out, RECORD_MOUNT, mount.data, mount.size);
    message_put_fields(out, message_of(toolchains), TAG_BIT(RECORD_MOUNT));
}

hutch_status amendment_apply(const struct amendment *amendment, struct message record,
                             struct buffer *out, hutch_error **err)
{
    uint64_t replaced = TAG_BIT(RECORD_LABEL) | TAG_BIT(RECORD_VARIABLE) | TAG_BIT(RECORD_SECRET) |
                        TAG_BIT(RECORD_CREDENTIAL) | RECORD_NETWORK_TAGS;
    TRY(put_labels(amendment->labels, record, out, err));
    put_entries(out, record, RECORD_VARIABLE, amendment->env, amendment->secrets,
                amendment->credentials);
    put_entries(out, record, RECORD_SECRET, amendment->secrets, amendment->env,
                amendment->credentials);
    struct message policy = amendment->policy ? message_of(amendment->policy) : record;
    message_put_fields(out, policy, RECORD_NETWORK_TAGS);
    TRY(credentials_check_network(policy, amendment->credentials, err));
    TRY(credentials_put(out, record, amendment->credentials, amendment->revoked, err));
    TRY(credentials_check_variables(message_of(out), amendment->env, err));
    TRY(credentials_check_variables(message_of(out), amendment->secrets, err));
    if (amendment->name) {
        message_put_string(out, RECORD_NAME, amendment->name);
        replaced |= TAG_BIT(RECORD_NAME);
    }
    if (amendment->cpus > 0) {
        message_put_number(out, RECORD_MILLICPUS, record_millicpus(amendment->cpus));
        replaced |= TAG_BIT(RECORD_MILLICPUS);
    }
    if (amendment->memory_bytes) {
        message_put_number(out, RECORD_MEMORY, amendment->memory_bytes);
        replaced |= TAG_BIT(RECORD_MEMORY);
    }
    if (amendment->nests) {
        message_put_number(out, RECORD_NESTED, true);
        replaced |= TAG_BIT(RECORD_NESTED);
    }
    if (amendment->toolchains) {
        put_mounts(out, record, amendment->toolchains);
        replaced |= TAG_BIT(RECORD_MOUNT);
    }
    message_put_fields(out, record, ~replaced);
    return buffer_check(out, err);
}
