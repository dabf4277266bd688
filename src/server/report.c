#include "server/report.h"

#include <inttypes.h>
#include <sys/param.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"
#include "server/machines.h"
#include "wire/grpc.h"
#include "wire/timestamp.h"

enum {
    MAX_TEXT = 1024,
    CODES = 17,
};

/* One for each method, from its first call. */
struct tally {
    const char *method;
    uint64_t calls[CODES], micros;
    struct tally *next;
};

static pthread_mutex_t counting = PTHREAD_MUTEX_INITIALIZER;
static struct tally *tallies;

void report_log(const char *event, json_t *fields)
{
    static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
    json_auto_t *line = json_pack("{so ss}", "time", timestamp_json(clock_wall()), "event", event);
    json_object_update_new(line, fields);

    AUTO_FREE char *text =
        json_dumps(line, JSON_COMPACT | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    if (!text)
        return;
    size_t size = strlen(text);
    text[size] = '\n';
    LOCKED(&writing);
    io_write_all(STDERR_FILENO, text, size + 1);
}

void report_failure(const char *event, hutch_error **err)
{
    report_log(event, json_pack("{so}", "error", json_text(hutch_error_message(*err))));
    error_clear(err);
}

static json_t *text_if_any(const char *text)
{
    return text && *text ? json_text_n(text, MIN(strlen(text), MAX_TEXT)) : NULL;
}

static void count_call(const char *method, hutch_status status, uint64_t micros)
{
    LOCKED(&counting);
    struct tally **at = &tallies;
    while (*at && strcmp((*at)->method, method) != 0)
        at = &(*at)->next;
    if (!*at && !(*at = calloc(1, sizeof(**at))))
        return;
    (*at)->method = method;
    (*at)->calls[grpc_code(status)]++;
    (*at)->micros += micros;
}

void report_call(const struct api_call *call, const char *name, hutch_status status,
                 const hutch_error *err, uint64_t micros)
{
    count_call(call->method ?: "other", status, micros);
    report_log("call", json_pack("{so* ss sf so* so* so* so*}", "method", text_if_any(name),
                                 "status", hutch_status_name(status), "ms", (double)micros / 1000,
                                 "owner", text_if_any(call->key.owner), "key",
                                 text_if_any(call->key.id), "machine", text_if_any(call->machine),
                                 "error", text_if_any(status ? hutch_error_message(err) : NULL)));
}

static void put_heading(struct buffer *out, const char *name, const char *type, const char *help)
{
    buffer_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static hutch_status put_machines(struct buffer *out, hutch_error **err)
{
    static const char *const states[] = {"running", "paused", "stopped"};
    json_auto_t *machines = NULL;
    TRY(server_machines_list(NULL, &machines, err));
    put_heading(out, "hutch_machines", "gauge", "Machines that a key's owner has.");
    for (size_t i = 0; i < ARRAY_SIZE(states); i++) {
        size_t count = 0, index;
        json_t *info;
        json_array_foreach (machines, index, info)
            count += strcmp(json_member_text(info, "state"), states[i]) == 0;
        buffer_printf(out, "hutch_machines{state=\"%s\"} %zu\n", states[i], count);
    }
    return HUTCH_OK;
}

static void put_tallies(struct buffer *out)
{
    LOCKED(&counting);
    put_heading(out, "hutch_calls_total", "counter", "Calls that have ended, by gRPC status.");
    for (const struct tally *tally = tallies; tally; tally = tally->next)
        for (int code = 0; code < CODES; code++)
            if (tally->calls[code])
                buffer_printf(out, "hutch_calls_total{method=\"%s\",status=\"%s\"} %" PRIu64 "\n",
                              tally->method, hutch_status_name(-code), tally->calls[code]);
    put_heading(out, "hutch_call_seconds_total", "counter", "The time that those took.");
    for (const struct tally *tally = tallies; tally; tally = tally->next)
        if (tally->micros)
            buffer_printf(out, "hutch_call_seconds_total{method=\"%s\"} %.6f\n", tally->method,
                          (double)tally->micros / 1e6);
}

static const struct series {
    const char *name, *type, *member;
    double scale; /* the member's units in one of the metric's */
    const char *help;
} machine_series[] = {
    {"hutch_machine_cpus", "gauge", "cpuPercent", 100, "CPUs in use, over the last few seconds."},
    {"hutch_machine_cpu_seconds_total", "counter", "cpuMs", 1000, "CPU time since it started."},
    {"hutch_machine_memory_bytes", "gauge", "memoryBytes", 1, "Memory, less the cache of files."},
    {"hutch_machine_disk_bytes", "gauge", "diskBytes", 1, "What it has written, outside disks."},
    {"hutch_machine_processes", "gauge", "processes", 1, "Its processes."},
    {"hutch_machine_threads", "gauge", "threads", 1, "Their threads."},
    {"hutch_machine_received_bytes_total", "counter", "receivedBytes", 1, "Traffic to it."},
    {"hutch_machine_sent_bytes_total", "counter", "sentBytes", 1, "Traffic from it."},
};

/* No id or name has a character that a label must escape. An unknown figure has no line. */
static hutch_status put_stats(const char *owner, struct buffer *out, hutch_error **err)
{
    json_auto_t *machines = NULL;
    TRY(server_machines_select(owner, NULL, true, &machines, err));
    for (size_t i = 0; i < ARRAY_SIZE(machine_series); i++) {
        const struct series *series = &machine_series[i];
        put_heading(out, series->name, series->type, series->help);
        size_t index;
        json_t *info;
        json_array_foreach (machines, index, info) {
            const json_t *figure = JSON_AT(info, "stats", series->member);
            if (json_is_number(figure))
                buffer_printf(out, "%s{id=\"%s\",name=\"%s\"} %.15g\n", series->name,
                              json_member_text(info, "id"), json_member_text(info, "name"),
                              json_number_value(figure) / series->scale);
        }
    }
    return HUTCH_OK;
}

hutch_status report_metrics(const char *owner, struct buffer *out, hutch_error **err)
{
    put_tallies(out);
    put_heading(out, "hutch_calls_in_progress", "gauge", "Calls that have not ended.");
    buffer_printf(out, "hutch_calls_in_progress %zu\n", api_calls_count());
    TRY(put_machines(out, err));
    TRY(put_stats(owner, out, err));
    return buffer_check(out, err);
}
