/* The last hour's samples of each sandbox, in memory. */
#include <math.h>
#include <stdio.h>
#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#include "base/clock.h"
#include "base/thread.h"
#include "server/e2b/sandboxes/handlers.h"
#include "server/e2b/sandboxes/sandbox.h"
#include "wire/timestamp.h"

enum {
    MAX_SAMPLES = 3600 * 1000 / SAMPLE_MS
};

struct sample {
    uint64_t second; /* since the epoch */
    double cpus, cpu_percent;
    uint64_t memory_used, memory_total, disk_used, disk_total;
};

struct history {
    char id[E2B_ID_SIZE];
    struct buffer samples; /* oldest first */
    uint64_t seen;         /* the last round that listed it */
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct history *table;
static uint64_t rounds;

static struct history *history_of(const char *id)
{
    struct history *history;
    HASH_FIND_STR(table, id, history);
    if (history || !(history = calloc(1, sizeof(*history))))
        return history;
    snprintf(history->id, sizeof(history->id), "%s", id);
    HASH_ADD_STR(table, id, history);
    if (!history->hh.tbl)
        free(TAKE_PTR(history));
    return history;
}

static bool is_measured(const json_t *info)
{
    return json_is_number(JSON_AT(info, "stats", "memoryBytes"));
}

/* Under the lock. */
static struct history *take_sample(const json_t *info)
{
    struct history *history = history_of(json_member_text(info, "name"));
    if (!history)
        return NULL;
    history->seen = rounds;
    if (!e2b_is_running(info) || !is_measured(info))
        return history;

    const json_t *stats = json_object_get(info, "stats");
    struct sample sample = {clock_wall() / 1000,
                            json_number_value(json_object_get(info, "cpus")) ?: 1,
                            json_number_value(json_object_get(stats, "cpuPercent")),
                            json_member_count(stats, "memoryBytes"),
                            json_member_count(info, "memoryBytes"),
                            json_member_count(stats, "diskBytes"),
                            e2b_disk_size(info)};
    struct buffer *samples = &history->samples;
    size_t count = samples->size / sizeof(sample);
    if (count > 0 && ((struct sample *)samples->data)[count - 1].second == sample.second)
        buffer_truncate(samples, samples->size - sizeof(sample));
    else if (count == MAX_SAMPLES)
        buffer_consume(samples, sizeof(sample));
    buffer_append(samples, &sample, sizeof(sample));
    return history;
}

void e2b_metrics_sample(const json_t *sandboxes)
{
    LOCKED(&lock);
    rounds++;
    for (size_t i = 0; i < json_array_size(sandboxes); i++)
        take_sample(json_array_get(sandboxes, i));
    struct history *history, *next;
    HASH_ITER (hh, table, history, next) {
        if (history->seen == rounds)
            continue;
        HASH_DEL(table, history);
        buffer_done(&history->samples);
        free(history);
    }
}

static json_t *sample_json(const struct sample *sample)
{
    return json_pack(
        "{so sI sI sf sI sI si sI sI}", "timestamp", timestamp_json(sample->second * 1000),
        "timestampUnix", (json_int_t)sample->second, "cpuCount", (json_int_t)ceil(sample->cpus),
        "cpuUsedPct", fmin(sample->cpu_percent / sample->cpus, 100), "memUsed",
        (json_int_t)sample->memory_used, "memTotal", (json_int_t)sample->memory_total, "memCache",
        0, "diskUsed", (json_int_t)sample->disk_used, "diskTotal", (json_int_t)sample->disk_total);
}

static json_t *history_json(const json_t *info, uint64_t start, uint64_t end)
{
    json_auto_t *list = json_array();
    LOCKED(&lock);
    const struct history *history = take_sample(info);
    for (size_t at = 0; history && at < history->samples.size; at += sizeof(struct sample)) {
        const struct sample *sample = (struct sample *)(history->samples.data + at);
        if (sample->second >= start && sample->second <= end &&
            json_array_append_new(list, sample_json(sample)) < 0)
            return NULL;
    }
    return history ? json_incref(list) : NULL;
}

hutch_status e2b_show_metrics(struct e2b_call *call, hutch_error **err)
{
    uint64_t start = 0, end = UINT64_MAX;
    AUTO_FREE char *text = NULL;
    TRY(e2b_query_count(call, "start", &start, err));
    TRY(e2b_query_count(call, "end", &end, err));
    TRY(e2b_sandbox_open(call, call->parts[0], err));
    TRY(hutch_sandbox_inspect(call->sandbox.handle, &text, err));
    json_auto_t *info = json_loads(text, 0, NULL);
    if (!info)
        return error_no_memory(err);
    if (e2b_is_running(info) && !is_measured(info))
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "the provider %s gives no metrics here",
                         hutch_provider_name(server.provider));
    return e2b_reply(call, 200, history_json(info, start, end), err);
}
