/* A build's log is a file with a line of JSON for each entry, as clients see it. */
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/io.h"
#include "server/e2b/templates/recipe.h"
#include "server/e2b/templates/templates.h"
#include "wire/timestamp.h"

DEFINE_AUTO(FILE *, fclose)

enum {
    MAX_LINE = 8 << 10,
    MAX_OUTPUT = 4 << 20,
    MAX_PAGE = 100,
};

static const char *path_of(const char *folder, const char *build, char out[PATH_MAX])
{
    snprintf(out, PATH_MAX, "%s/%s" TEMPLATE_LOG_SUFFIX, folder, build);
    return out;
}

hutch_status build_log_open(struct build_log *log, const char *folder, const char *build,
                            hutch_error **err)
{
    char path[PATH_MAX];
    build_log_enter(log, STEP_BASE);
    log->fd = open(path_of(folder, build, path), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    return log->fd < 0 ? error_errno(err, errno, "make the build's log") : HUTCH_OK;
}

static void put(struct build_log *log, const char *level, const char *text, size_t size)
{
    AUTO(buffer_done) struct buffer line = {0};
    json_auto_t *entry =
        json_pack("{so ss so ss}", "timestamp", timestamp_json(clock_wall()), "level", level,
                  "message", json_text_n(text, size), "step", log->step);
    if (!entry)
        return;
    json_append(&line, entry);
    buffer_printf(&line, "\n");
    if (!line.failed && io_write_all(log->fd, line.data, line.size))
        log->size += line.size;
}

static void end_line(struct build_log *log, struct buffer *line)
{
    static const char full[] = "The log is full, and leaves out all further output";
    if (line->size && log->size < MAX_OUTPUT) {
        put(log, "info", line->data, line->size);
        if (log->size >= MAX_OUTPUT)
            put(log, "warn", full, strlen(full));
    }
    buffer_truncate(line, 0);
}

static void end_lines(struct build_log *log)
{
    for (size_t i = 0; i < ARRAY_SIZE(log->lines); i++)
        end_line(log, &log->lines[i]);
}

void build_log_enter(struct build_log *log, int step)
{
    end_lines(log);
    if (step == STEP_BASE || step == STEP_FINALIZE)
        snprintf(log->step, sizeof(log->step), "%s", step == STEP_BASE ? "base" : "finalize");
    else
        snprintf(log->step, sizeof(log->step), "%d", step);
}

void build_log_say(struct build_log *log, const char *level, const char *format, ...)
{
    char text[MAX_LINE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof(text), format, arguments);
    va_end(arguments);
    end_lines(log);
    put(log, level, text, strlen(text));
}

bool build_log_output(hutch_stream stream, const char *data, size_t size, void *payload)
{
    struct build_log *log = payload;
    struct buffer *line = &log->lines[stream];
    for (size_t i = 0; i < size && log->size < MAX_OUTPUT; i++) {
        bool ends = data[i] == '\n' || data[i] == '\r';
        if (!ends && data[i])
            buffer_append(line, data + i, 1);
        if (ends || line->size == MAX_LINE)
            end_line(log, line);
    }
    return true;
}

void build_log_close(struct build_log *log)
{
    close_fd(&log->fd);
    for (size_t i = 0; i < ARRAY_SIZE(log->lines); i++)
        buffer_done(&log->lines[i]);
}

hutch_status build_log_read(const struct e2b_call *call, const char *folder, const char *build,
                            json_t **out, hutch_error **err)
{
    uint64_t skip = 0, limit = MAX_PAGE;
    TRY(e2b_query_count(call, "logsOffset", &skip, err));
    TRY(e2b_query_count(call, "limit", &limit, err));
    if (limit > MAX_PAGE)
        return error_set(err, HUTCH_ERR_INVALID, "'limit' must be at most %d", MAX_PAGE);

    char path[PATH_MAX];
    AUTO(fclosep) FILE *file = fopen(path_of(folder, build, path), "re");
    if (!file && errno != ENOENT)
        return error_errno(err, errno, "open the build's log");
    json_auto_t *entries = json_array();
    AUTO_FREE char *line = NULL;
    size_t room = 0;
    for (uint64_t index = 0; file && json_array_size(entries) < limit; index++) {
        ssize_t size = getline(&line, &room, file);
        if (size <= 0 || line[size - 1] != '\n') /* the last may not be whole yet */
            break;
        if (index >= skip && json_array_append_new(entries, json_loads(line, 0, NULL)) < 0)
            return error_set(err, HUTCH_ERR_DATA_LOSS, "cannot read the log of build %s", build);
    }
    return (*out = TAKE_PTR(entries)) ? HUTCH_OK : error_no_memory(err);
}
