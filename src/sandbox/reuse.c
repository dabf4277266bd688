#include "sandbox/reuse.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "policy/credential.h"
#include "protocol/guest.h"
#include "protocol/keeper.h"
#include "sandbox/describe.h"
#include "sandbox/options.h"
#include "sandbox/volume.h"

/* A box that was found by its key, and the options that asked for it. */
struct match {
    struct box *box;
    const hutch_sandbox_options *options;
};

/* What the user found the box by. */
static const char *handle_of(const struct match *match)
{
    if (text_starts_with(match->options->key, CHECKOUT_KEY_PREFIX))
        return "checkout";
    const char *name = text_after(match->options->key, NAME_KEY_PREFIX);
    return name && match->options->name && strcmp(name, match->options->name) == 0 ? "name" : "key";
}

static hutch_status conflict(const struct match *match, hutch_error **err)
{
    return error_hint(err, HUTCH_ERR_CONFLICT,
                      "ask for it as it was made, use another %s, or remove that box",
                      handle_of(match));
}

static hutch_status lacks(const struct match *match, const char *what, const char *has,
                          const char *asked, hutch_error **err)
{
    error_set(err, HUTCH_ERR_CONFLICT,
              "box %s has this %s, but not the %s that was asked for (it has: %s; asked: %s)",
              match->box->id, handle_of(match), what, has, asked);
    return conflict(match, err);
}

static uint64_t limit_of(struct message record, const struct option_row *row)
{
    uint64_t limit = record_limit(record, row->tag);
    return !limit && row->tag == RECORD_DISK_SIZE ? RECORD_DEFAULT_DISK_SIZE : limit;
}

static hutch_status lacks_limit(const struct match *match, const struct option_row *row,
                                const char *remark, hutch_error **err)
{
    const char *unit = row->type == VALUE_CPUS       ? " CPU"
                       : row->type == VALUE_BYTES    ? " MiB"
                       : row->type == VALUE_DURATION ? " ms"
                                                     : "";
    double scale = row->type == VALUE_CPUS ? 1000 : row->type == VALUE_BYTES ? 1 << 20 : 1;
    uint64_t limit = limit_of(message_of(&match->box->record), row);
    char has[128], asked[64];
    snprintf(has, sizeof(has), "%.10g%s%s", (double)limit / scale, unit, remark);
    snprintf(asked, sizeof(asked), "%.10g%s", (double)option_number(row, match->options) / scale,
             unit);
    return lacks(match, row->noun, limit ? has : "none", asked, err);
}

/* Whether a running box enforces a default limit as strictly as one that was asked for. */
static bool holds_default(struct message record, struct message live, const struct option_row *row)
{
    /* Where the kernel cannot enforce these, a limit that was asked for is best effort too. */
    bool best_effort_will_do =
        row->tag == RECORD_MEMORY || (row->tag == RECORD_DISK_SIZE && geteuid() != 0);
    if (message_has(record, RECORD_RUNTIME)) /* a container engine's arguments may have raised it */
        return false;
    MESSAGE_FOREACH (guard, live, KEEPER_TAG_GUARD) {
        const char *state = message_string(guard, KEEPER_TAG_STATE) ?: "";
        if (strcmp(message_string(guard, KEEPER_TAG_NAME) ?: "", row->guard_name) == 0)
            return strcmp(state, "enforced") == 0 ||
                   (best_effort_will_do && strcmp(state, "best_effort") == 0);
    }
    return false;
}

/* Passes a box that is stopped, since that has no guards to show. */
static hutch_status check_defaults(const struct match *match, hutch_error **err)
{
    struct message record = message_of(&match->box->record);
    OPTION_FOREACH (row) {
        AUTO(box_status_done) struct box_status status = {0};
        if (!row->guard_name || !option_is_given(row, match->options) ||
            message_number(record, row->tag))
            continue;
        TRY(match->box->calls->status(match->box, &status, err));
        if (status.state != BOX_STOPPED && !holds_default(record, message_of(&status.live), row))
            return lacks_limit(match, row, " by default, which is not enforced here", err);
    }
    return HUTCH_OK;
}

/* Whether the snapshot has been removed, so that what the box took from it is unknown. */
static bool lost_snapshot(const hutch_sandbox_options *options, struct message inherited)
{
    return options->from && !message_has(inherited, RECORD_IMAGE);
}

/* A policy that cannot be read, for want of memory, counts as wider. */
static bool has_wider_network(struct message record, const hutch_sandbox_options *options,
                              struct message inherited)
{
    AUTO(buffer_done) struct buffer asked = {0};
    AUTO(policy_done) struct policy limit = {0};
    AUTO(policy_done) struct policy policy = {0};
    return (options->network || options->allow || !lost_snapshot(options, inherited)) &&
           (box_put_network(&asked, options, inherited, NULL) != HUTCH_OK ||
            policy_read(&limit, message_of(&asked), NULL) != HUTCH_OK ||
            policy_read(&policy, record, NULL) != HUTCH_OK || !policy_is_within(&policy, &limit));
}

/* A provider may record the user 7 as 7:7. */
static bool is_user(const char *has, const char *asked)
{
    size_t size = strlen(asked);
    return strncmp(has, asked, size) == 0 &&
           (!has[size] || (has[size] == ':' && strcmp(has + size + 1, asked) == 0));
}

static bool has_text(struct message fields, enum record_tag tag, const char *text)
{
    const char *has = message_string(fields, tag);
    return has && text && strcmp(has, text) == 0;
}

/* A name for the image may have come to mean a newer one, and one image may have two names. */
static bool has_image(struct message record, const char *name, struct message inherited)
{
    return strcmp(record_image(record), name) == 0 ||
           has_text(record, RECORD_IMAGE_DIGEST, message_string(inherited, RECORD_IMAGE_DIGEST));
}

static const char *network_name(struct message record)
{
    hutch_network network = record_network(record);
    return network == HUTCH_NETWORK_NONE   ? "none"
           : network == HUTCH_NETWORK_LIST ? "an allow list"
                                           : "all";
}

static hutch_status check_switch(const struct match *match, const struct option_row *row,
                                 hutch_error **err)
{
    bool is_on = message_number(message_of(&match->box->record), row->tag);
    bool is_asked = option_is_given(row, match->options);
    if (is_on == is_asked || row->match == (is_asked ? MATCH_IF_OFF : MATCH_IF_ON))
        return HUTCH_OK;
    char what[64];
    snprintf(what, sizeof(what), "'%s' setting", row->flag ?: row->field);
    return lacks(match, what, is_on ? "on" : "off", is_on ? "off" : "on", err);
}

static hutch_status check_option(const struct match *match, const struct option_row *row,
                                 hutch_error **err)
{
    struct message record = message_of(&match->box->record);
    const char *text = option_text(row, match->options);
    uint64_t number = option_number(row, match->options);
    if (row->type == VALUE_SWITCH)
        return check_switch(match, row, err);
    if (text && !has_text(record, row->tag, text))
        return lacks(match, row->noun, message_string(record, row->tag) ?: "none", text, err);
    if (number && (limit_of(record, row) ?: UINT64_MAX) > number)
        return lacks_limit(match, row, "", err);
    return HUTCH_OK;
}

static hutch_status check_cwd(const struct match *match, struct message inherited,
                              hutch_error **err)
{
    const char *has =
        message_string(message_of(&match->box->record), RECORD_WORKING_DIR) ?: HUTCH_WORKSPACE;
    AUTO(buffer_done) struct buffer asked = {0};
    box_resolve_cwd(match->options, inherited, &asked);
    TRY(buffer_check(&asked, err));
    return strcmp(has, asked.data) == 0 ? HUTCH_OK
                                        : lacks(match, "default folder", has, asked.data, err);
}

/* `inherited` is what a new box would take from its image or snapshot. Where that is unknown, only
 * what the options name is compared. */
static hutch_status check_settings(const struct match *match, struct message inherited,
                                   hutch_error **err)
{
    const hutch_sandbox_options *options = match->options;
    struct message record = message_of(&match->box->record);
    const char *image = options->image ?: message_string(inherited, RECORD_IMAGE);
    const char *user = options->user, *its_user = message_string(record, RECORD_USER) ?: "root";
    if (!user && message_has(inherited, RECORD_IMAGE))
        user = message_string(inherited, RECORD_USER) ?: "root";

    if (image && !has_image(record, image, inherited))
        return lacks(match, "image", record_image(record), image, err);
    if (user && !is_user(its_user, user))
        return lacks(match, "user", its_user, user, err);
    if (options->cwd)
        TRY(check_cwd(match, inherited, err));
    if (message_has(record, RECORD_RUNTIME) &&
        !has_text(inherited, RECORD_RUNTIME, message_string(record, RECORD_RUNTIME)))
        return lacks(match, "engine network, engine arguments or runtime class", "some of its own",
                     message_has(inherited, RECORD_RUNTIME) ? "others" : "none", err);
    OPTION_FOREACH (row)
        if (row->tag && row->match != MATCH_CUSTOM)
            TRY(check_option(match, row, err));
    if (has_wider_network(record, options, inherited))
        return lacks(match, "network policy", network_name(record),
                     options->network == HUTCH_NETWORK_NONE ? "none" : "one that allows less", err);
    for (size_t i = 0; i < options->volume_count; i++)
        if (!volume_is_in(record, &options->volumes[i]))
            return lacks(match, "volume", message_has(record, RECORD_VOLUME) ? "others" : "none",
                         options->volumes[i].disk, err);
    return HUTCH_OK;
}

static bool has_mount(struct message record, struct message wanted)
{
    MESSAGE_FOREACH (mount, record, RECORD_MOUNT)
        if (has_text(mount, RECORD_PATH, message_string(wanted, RECORD_PATH)) &&
            has_text(mount, RECORD_HOST, message_string(wanted, RECORD_HOST)) &&
            strcmp(record_mount_mode(mount), record_mount_mode(wanted)) == 0 &&
            message_number(mount, RECORD_IMPLICIT) == message_number(wanted, RECORD_IMPLICIT))
            return true;
    return false;
}

static hutch_status mount_differs(const struct match *match, const char *how, struct message mount,
                                  hutch_error **err)
{
    error_set(err, HUTCH_ERR_CONFLICT, "box %s has this %s, but %s %s:%s:%s", match->box->id,
              handle_of(match), how, message_string(mount, RECORD_HOST),
              message_string(mount, RECORD_PATH), record_mount_mode(mount));
    return conflict(match, err);
}

static bool is_for_checkout(const hutch_sandbox_options *options)
{
    for (size_t i = 0; i < options->mount_count; i++)
        if (options->mounts[i].mode == SANDBOX_MOUNT_CHECKOUT)
            return true;
    return false;
}

static hutch_status check_mounts(const struct match *match, struct message inherited,
                                 hutch_error **err)
{
    const hutch_sandbox_options *options = match->options;
    AUTO(buffer_done) struct buffer wanted = {0};
    box_put_mounts(&wanted, options);
    message_put_fields(&wanted, inherited, TAG_BIT(RECORD_MOUNT));
    TRY(buffer_check(&wanted, err));

    bool is_checkout =
        is_for_checkout(options); /* another caller may have replaced its toolchains */
    struct message record = message_of(&match->box->record);
    MESSAGE_FOREACH (mount, message_of(&wanted), RECORD_MOUNT)
        if (!has_mount(record, mount) && !(is_checkout && record_mount_is_toolchain(mount)))
            return mount_differs(match, "not the mount", mount, err);
    MESSAGE_FOREACH (mount, record, RECORD_MOUNT)
        if (!has_mount(message_of(&wanted), mount) &&
            !(is_checkout && record_mount_is_toolchain(mount)) &&
            !(lost_snapshot(options, inherited) && message_has(mount, RECORD_COW)))
            return mount_differs(match, "also the mount", mount, err);
    return HUTCH_OK;
}

/* One that was not asked for lets the box act as its owner at more hosts. A checkout's machine
 * keeps what is not named, since each agent brings its own. */
static hutch_status check_credentials(const struct match *match, hutch_error **err)
{
    const hutch_sandbox_options *options = match->options;
    MESSAGE_FOREACH (credential, message_of(&match->box->record), RECORD_CREDENTIAL) {
        const char *name = message_string(credential, CREDENTIAL_NAME);
        if (!credential_is_live(credential) || is_for_checkout(options) ||
            credentials_change_variable(options->credentials, name))
            continue;
        error_set(err, HUTCH_ERR_CONFLICT, "box %s has this %s, but also the credential %s",
                  match->box->id, handle_of(match), name);
        return conflict(match, err);
    }
    return HUTCH_OK;
}

static hutch_status check(hutch_provider *provider, const struct match *match, hutch_error **err)
{
    AUTO(buffer_done) struct buffer inherited = {0};
    TRY(error_pass(HUTCH_ERR_NOT_FOUND,
                   provider->inherit(provider, match->options, &inherited, err), err));
    TRY(check_settings(match, message_of(&inherited), err));
    TRY(check_mounts(match, message_of(&inherited), err));
    TRY(check_credentials(match, err));
    return check_defaults(match, err);
}

/* A lifetime counts from the creation and may have been renewed, so any will do. To set one now
 * could delete a box that its maker meant to keep. */
static hutch_status settle_timers(const hutch_sandbox_options *options, struct box *box,
                                  hutch_error **err)
{
    AUTO(box_status_done) struct box_status status = {0};
    if (!options->lifetime_ms && !options->idle_timeout_ms)
        return HUTCH_OK;
    TRY(box->calls->status(box, &status, err));
    if (options->lifetime_ms && !box_expiry(options->lifetime_ms) != !status.expires_at)
        return lacks(&(struct match){box, options}, "lifetime", status.expires_at ? "one" : "none",
                     status.expires_at ? "none" : "one", err);
    if (!options->idle_timeout_ms ||
        box_idle_timeout(options->idle_timeout_ms) == status.idle_timeout)
        return HUTCH_OK;
    return box->calls->renew(box, 0, options->idle_timeout_ms, err);
}

static hutch_status update(hutch_provider *provider, const hutch_sandbox_options *options,
                           struct box **box, hutch_error **err)
{
    AUTO(strv_done) struct strv labels = {0};
    for (const char *const *label = options->labels; label && *label; label++)
        if (!text_starts_with(*label, OWN_LABEL)) /* which say who made it */
            strv_add(&labels, *label);
    TRY(strv_check(&labels, err));

    struct amendment amendment = {.labels = strv_list(&labels),
                                  .env = options->env,
                                  .secrets = options->secrets,
                                  .credentials = options->credentials};
    AUTO(buffer_done) struct buffer before = {0}, after = {0};
    TRY(amendment_apply(&(struct amendment){0}, message_of(&(*box)->record), &before, err));
    TRY(amendment_apply(&amendment, message_of(&(*box)->record), &after, err));
    if (message_equal(message_of(&before), message_of(&after)))
        return HUTCH_OK;

    struct box *amended;
    TRY(provider->amend(*box, &amendment, err));
    TRY(provider->find(provider, (*box)->id, options->cancel, &amended, err));
    box_free(*box);
    *box = amended;
    return HUTCH_OK;
}

hutch_status reuse_check(hutch_provider *provider, const hutch_sandbox_options *options,
                         struct box *box, hutch_error **err)
{
    return check(provider, &(struct match){box, options}, err);
}

hutch_status reuse_box(hutch_provider *provider, const hutch_sandbox_options *options,
                       struct box **box, hutch_error **err)
{
    const struct match match = {*box, options};
    TRY(check(provider, &match, err));
    TRY(settle_timers(options, *box, err));
    TRY((*box)->calls->change(*box, BOX_START, options->cancel, err));
    TRY(check_defaults(&match, err));
    return update(provider, options, box, err);
}
