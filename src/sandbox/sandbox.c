/* Creating, connecting to and freeing a sandbox handle. */
#include "sandbox/sandbox.h"

#include "base/cancel.h"
#include "base/clock.h"
#include "base/env.h"
#include "base/handles.h"
#include "base/options.h"
#include "base/redact.h"
#include "base/text.h"
#include "sandbox/changes/follow.h"
#include "sandbox/credentials.h"
#include "sandbox/keys.h"
#include "sandbox/options.h"
#include "sandbox/process/resume.h"

hutch_status sandbox_new(hutch_provider *provider, hutch_sandbox **out, hutch_error **err)
{
    if (!(*out = calloc(1, sizeof(**out))))
        return error_no_memory(err);
    pthread_mutex_init(&(*out)->lock, NULL);
    pthread_mutex_init(&(*out)->follower_lock, NULL);
    (*out)->provider = provider;
    (*out)->running_since = clock_now();
    return HUTCH_OK;
}

/* Copies the user, working folder, labels, environment and secrets from the box's record. */
static hutch_status read_record(hutch_sandbox *sandbox, const char *const *more_secrets,
                                hutch_error **err)
{
    struct message record = message_of(&sandbox->box->record);
    AUTO(strv_done) struct strv secrets = {0};
    message_list(record, RECORD_SECRET, &secrets);
    strv_extend(&secrets, more_secrets);
    TRY(strv_check(&secrets, err));
    AUTO(strv_done) struct strv variables = {0};
    message_list(record, RECORD_VARIABLE, &variables);
    TRY(strv_check(&variables, err));

    sandbox->user = message_string(record, RECORD_USER);
    message_list(record, RECORD_LABEL, &sandbox->labels);
    const char *cwd = message_string(record, RECORD_WORKING_DIR);
    sandbox->cwd = cwd ? cwd : HUTCH_WORKSPACE;
    message_list(record, RECORD_IMAGE_VARIABLE, &sandbox->env);
    env_put_all(&sandbox->env, strv_list(&variables));
    env_put_all(&sandbox->env, strv_list(&secrets));
    strv_extend(&sandbox->named_secrets, strv_list(&secrets));
    TRY(strv_check(&sandbox->named_secrets, err));
    redact_add_values(&sandbox->secrets, strv_list(&secrets));
    message_list(record, RECORD_IMAGE_ENTRYPOINT, &sandbox->image_command);
    message_list(record, RECORD_IMAGE_CMD, &sandbox->image_command);
    TRY(strv_check(&sandbox->image_command, err));
    TRY(strv_check(&sandbox->labels, err));
    TRY(strv_check(&sandbox->env, err));
    TRY(strv_check(&sandbox->secrets, err));
    return credentials_adopt(sandbox, record, err);
}

static hutch_status obtain(hutch_sandbox *sandbox, const hutch_sandbox_options *options, bool wait,
                           hutch_error **err)
{
    hutch_provider *provider = sandbox->provider;
    TRY(OPTIONS_COPY(&sandbox->locator, options->locator, err));
    TRY(sandbox_options_check_support(provider, options, err));
    if (options->key) {
        TRY(keys_resolve(provider, options, &sandbox->locator, &sandbox->box, &sandbox->created,
                         err));
    } else {
        TRY(provider->create(provider, options, &sandbox->box, err));
        sandbox->created = true;
        TRY(cancel_check(options->cancel, err)); /* a late cancel destroys the new box */
    }
    return sandbox_settle(sandbox, options, wait, err);
}

/* The provider has made it, unless it lies in a mount or a disk. A machine whose every command
 * would fail is better refused. */
static hutch_status make_cwd(hutch_sandbox *sandbox, hutch_cancel *cancel, hutch_error **err)
{
    hutch_file_options options = HUTCH_FILE_OPTIONS(.cancel = cancel);
    hutch_status status = hutch_files_mkdir(sandbox, sandbox->cwd, &options, err);
    return status == HUTCH_OK ? HUTCH_OK : error_wrap(err, status, "--cwd");
}

/* The usual choice, which is worth sparing that call: it would use up the process that a spare box
 * has ready for its first command. */
static bool starts_at_home(const hutch_sandbox *sandbox)
{
    struct message record = message_of(&sandbox->box->record);
    const char *name = text_after(sandbox->cwd, "/home/");
    return name && sandbox->user && strcmp(name, sandbox->user) == 0 &&
           !sandbox->provider->relayed && !message_has(record, RECORD_MOUNT) &&
           !message_has(record, RECORD_VOLUME);
}

hutch_status sandbox_settle(hutch_sandbox *sandbox, const hutch_sandbox_options *options, bool wait,
                            hutch_error **err)
{
    sandbox->ephemeral = options->flags & HUTCH_SANDBOX_EPHEMERAL;
    TRY(read_record(sandbox, sandbox->created ? NULL : options->secrets, err));
    if (wait)
        TRY(sandbox->box->calls->await(sandbox->box, options->cancel, err));
    if (!sandbox->created) /* a key found it, and may have started it */
        sandbox_resume_processes(sandbox, options->cancel);
    if (sandbox->created && options->cwd && !sandbox->ephemeral && !starts_at_home(sandbox))
        TRY(make_cwd(sandbox, options->cancel, err));

    hutch_file_options mark = HUTCH_FILE_OPTIONS(.cancel = options->cancel);
    if (sandbox->created && (options->flags & HUTCH_SANDBOX_TRACK_CHANGES))
        TRY(hutch_files_mark(sandbox, "start", &mark, err));
    return HUTCH_OK;
}

static hutch_status create(hutch_provider *provider, const hutch_sandbox_options *given, bool wait,
                           hutch_sandbox **out, hutch_error **err)
{
    AUTO(sandbox_options_done) struct sandbox_options options = {0};
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    TRY(sandbox_options_copy(&options, given, err));
    TRY(cancel_check(options.public.cancel, err));
    TRY(sandbox_new(provider, &sandbox, err));

    hutch_status status = obtain(sandbox, &options.public, wait, err);
    if (status == HUTCH_OK)
        *out = TAKE_PTR(sandbox);
    else if (sandbox->created && !options.public.key) /* others may already use a keyed box */
        hutch_sandbox_destroy_with(sandbox, HUTCH_DISCARD, NULL);
    else if (sandbox->created && status != HUTCH_ERR_NOT_FOUND)
        error_wrap(err, status, "box %s was made, and stays under its key", sandbox->box->id);
    return status;
}

hutch_status hutch_sandbox_begin(hutch_provider *provider, const hutch_sandbox_options *options,
                                 hutch_sandbox **out, hutch_error **err)
{
    return create(provider, options, false, out, err);
}

hutch_status hutch_sandbox_create(hutch_provider *provider, const hutch_sandbox_options *options,
                                  hutch_sandbox **out, hutch_error **err)
{
    return create(provider, options, true, out, err);
}

hutch_status hutch_sandbox_connect(hutch_provider *provider, const char *box,
                                   const hutch_connect_options *given, hutch_sandbox **out,
                                   hutch_error **err)
{
    hutch_connect_options options;
    TRY(OPTIONS_COPY(&options, given, err));
    TRY(env_validate(options.secrets, err));
    TRY(cancel_check(options.cancel, err));

    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    TRY(sandbox_new(provider, &sandbox, err));
    TRY(OPTIONS_COPY(&sandbox->locator, options.locator, err));
    if (options.locator)
        TRY(keys_check_locator(&sandbox->locator, err));
    TRY(provider->find(provider, box ? box : "", options.cancel, &sandbox->box, err));
    TRY(read_record(sandbox, options.secrets, err));
    *out = TAKE_PTR(sandbox);
    return HUTCH_OK;
}

void hutch_sandbox_free(hutch_sandbox *sandbox)
{
    if (!sandbox)
        return;
    if (sandbox->ephemeral)
        hutch_sandbox_destroy(sandbox, NULL);
    hutch_sandbox_close(sandbox);
    box_freep(&sandbox->box);
    pthread_mutex_destroy(&sandbox->lock);
    pthread_mutex_destroy(&sandbox->follower_lock);
    follower_freep(&sandbox->follower);
    strv_done(&sandbox->labels);
    strv_done(&sandbox->env);
    strv_done(&sandbox->credential_env);
    strv_done(&sandbox->secrets);
    strv_done(&sandbox->named_secrets);
    strv_done(&sandbox->image_command);
    strv_done(&sandbox->default_env);
    strv_done(&sandbox->terminal_env);
    free(sandbox->shell);
    free(sandbox->own_cwd);
    free(sandbox);
}

hutch_status hutch_sandbox_dispose(hutch_sandbox *sandbox, hutch_error **err)
{
    if (!sandbox)
        return HUTCH_OK;
    bool stays = hutch_sandbox_key(sandbox) || hutch_sandbox_name(sandbox) || !sandbox->created ||
                 sandbox_check_open(sandbox, NULL) != HUTCH_OK;
    hutch_status status = stays ? HUTCH_OK : hutch_sandbox_destroy(sandbox, err);
    hutch_sandbox_free(sandbox);
    return status;
}
