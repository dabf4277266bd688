/* The calls on all of a provider's sandboxes at once: listing and reaping. */
#include <string.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/options.h"
#include "protocol/keeper.h"
#include "sandbox/describe.h"
#include "sandbox/options.h"
#include "sandbox/stats.h"

static bool has_label(struct message record, const char *label)
{
    MESSAGE_FOREACH (field, record, RECORD_LABEL)
        if (field.size == strlen(label) + 1 && memcmp(field.data, label, field.size) == 0)
            return true;
    return false;
}

static bool has_labels(struct message record, const char *const *labels)
{
    while (labels && *labels && has_label(record, *labels))
        labels++;
    return !labels || !*labels;
}

struct listing {
    const hutch_provider *provider;
    const char *const *labels;
    json_t *boxes;
    struct measurements *measurements; /* or NULL */
};

static hutch_status list_box(struct message record, const struct box_status *status, void *payload,
                             hutch_error **err)
{
    const struct listing *listing = payload;
    if (!has_labels(record, listing->labels))
        return HUTCH_OK;
    if (json_array_append_new(listing->boxes, box_json(listing->provider, record, status)) < 0)
        return error_no_memory(err);
    return listing->measurements
               ? measurements_add(listing->measurements, record, status->state, NULL, err)
               : HUTCH_OK;
}

static hutch_status list(hutch_provider *provider, const char *const *labels,
                         struct measurements *measurements, char **json, hutch_error **err)
{
    TRY(sandbox_check_labels(labels, err));
    json_auto_t *boxes = json_array();
    TRY(provider->list(provider, labels, list_box,
                       &(struct listing){provider, labels, boxes, measurements}, err));
    if (measurements)
        TRY(measurements_report(measurements, provider, boxes, err));
    return json_finish(TAKE_PTR(boxes), json, err);
}

hutch_status hutch_sandbox_list(hutch_provider *provider, const char *const *labels, char **json,
                                hutch_error **err)
{
    return list(provider, labels, NULL, json, err);
}

hutch_status hutch_sandbox_list_stats(hutch_provider *provider, const char *const *labels,
                                      char **json, hutch_error **err)
{
    AUTO(measurements_done) struct measurements measurements = {0};
    return list(provider, labels, &measurements, json, err);
}

struct tally {
    const char *const *labels;
    size_t count;
};

static hutch_status count_box(struct message record, const struct box_status *status, void *payload,
                              hutch_error **err)
{
    struct tally *tally = payload;
    tally->count += has_labels(record, tally->labels);
    return HUTCH_OK;
}

hutch_status hutch_sandbox_count(hutch_provider *provider, const char *const *labels, size_t *count,
                                 hutch_error **err)
{
    struct tally tally = {labels};
    TRY(sandbox_check_labels(labels, err));
    TRY(provider->list(provider, labels, count_box, &tally, err));
    *count = tally.count;
    return HUTCH_OK;
}

struct harvest {
    const hutch_reap_options *options;
    struct strv *ids;
};

static hutch_status choose_box(struct message record, const struct box_status *status,
                               void *payload, hutch_error **err)
{
    const struct harvest *harvest = payload;
    uint64_t now = clock_wall(), created = message_number(record, RECORD_CREATED_AT);
    uint64_t age = now > created ? now - created : 0;
    if (age >= harvest->options->older_than_ms && has_labels(record, harvest->options->labels))
        strv_add(harvest->ids, message_string(record, RECORD_ID));
    return strv_check(harvest->ids, err);
}

static hutch_status reap_box(hutch_provider *provider, const char *id,
                             const hutch_reap_options *options, size_t *count, hutch_error **err)
{
    AUTO(box_freep) struct box *box = NULL;
    AUTO(box_status_done) struct box_status status = {.must_know_busy = true};
    TRY(cancel_check(options->cancel, err));
    TRY(provider->find(provider, id, options->cancel, &box, err));
    if (options->flags & HUTCH_REAP_IDLE_ONLY)
        TRY(box->calls->status(box, &status, err));
    if (message_number(message_of(&status.live), KEEPER_TAG_BUSY))
        return HUTCH_OK;
    TRY(box_destroy(box, options->flags & HUTCH_REAP_DISCARD, options->cancel, err));
    (*count)++;
    return HUTCH_OK;
}

hutch_status hutch_sandbox_reap(hutch_provider *provider, const hutch_reap_options *given,
                                size_t *count, hutch_error **err)
{
    hutch_reap_options options;
    TRY(OPTIONS_COPY(&options, given, err));
    TRY(options_check_flags(options.flags, HUTCH_REAP_IDLE_ONLY | HUTCH_REAP_DISCARD, err));
    TRY(sandbox_check_labels(options.labels, err));

    AUTO(strv_done) struct strv ids = {0};
    TRY(provider->list(provider, options.labels, choose_box, &(struct harvest){&options, &ids},
                       err));
    size_t reaped = 0;
    hutch_status status = HUTCH_OK;
    for (size_t i = 0; i < ids.count; i++) { /* one that fails does not spare the rest */
        hutch_error **first = status == HUTCH_OK ? err : NULL;
        hutch_status removal = error_pass(
            HUTCH_ERR_NOT_FOUND, reap_box(provider, ids.items[i], &options, &reaped, first), first);
        status = status == HUTCH_OK ? removal : status;
        if (removal == HUTCH_ERR_UNAVAILABLE || removal == HUTCH_ERR_TIMEOUT)
            break; /* unless each would be another wait */
    }
    TRY(status);
    if (count)
        *count = reaped;
    return HUTCH_OK;
}
