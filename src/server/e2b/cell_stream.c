#include "server/e2b/cell_stream.h"

#include <sys/param.h>

#include "base/clock.h"
#include "base/utf8.h"
#include "wire/rawjson.h"

enum {
    /* How long output waits for more: if it ends with a whole line, and if it does not. */
    LINE_PAUSE_MS = 50,
    PART_PAUSE_MS = 500,
    MAX_GATHERED = 64 << 10,
    /* A client's request timeout runs until it has the headers, and a cell may wait its turn. */
    FIRST_KEEPALIVE_MS = 250,
    KEEPALIVE_MS = 5000,
};

/* Takes valid UTF-8. Python's client would take U+2028 and the like for the end of a line. */
static void put_ascii(struct buffer *out, const struct buffer *json)
{
    const uint8_t *at = (const uint8_t *)buffer_text(json), *end = at + json->size;
    out->failed |= json->failed;
    while (at < end) {
        const uint8_t *plain = at;
        while (at < end && *at < 0x80)
            at++;
        buffer_append(out, plain, (size_t)(at - plain));
        if (at == end)
            break;
        unsigned code = *at & (*at >= 0xf0 ? 0x07 : *at >= 0xe0 ? 0x0f : 0x1f);
        while (++at < end && utf8_is_continuation((char)*at))
            code = code << 6 | (*at & 0x3f);
        unsigned units[] = {0xd7c0 + (code >> 10), code > 0xffff ? 0xdc00 | (code & 0x3ff) : code};
        for (size_t i = code <= 0xffff; i < 2; i++) {
            char escape[6] = {'\\', 'u'};
            for (size_t digit = 0; digit < 4; digit++)
                escape[5 - digit] = "0123456789abcdef"[units[i] >> 4 * digit & 0xf];
            buffer_append(out, escape, sizeof(escape));
        }
    }
    buffer_append(out, "\n", 1);
}

/* Takes the reference to `value`. */
static void put_line(struct cell_stream *stream, json_t *value)
{
    json_auto_t *taken = value;
    AUTO(buffer_done) struct buffer text = {.failed = !taken};
    if (taken)
        json_append(&text, taken);
    put_ascii(&stream->lines, &text);
}

static void put_output(struct cell_stream *stream)
{
    struct buffer *output = &stream->output;
    stream->lines.failed |= output->failed;
    if (output->size == 0)
        return;
    put_line(stream, json_pack("{ss so sI}", "type",
                               stream->source == HUTCH_STREAM_STDERR ? "stderr" : "stdout", "text",
                               json_text_n(output->data, output->size), "timestamp",
                               (json_int_t)clock_wall() * 1000000));
    buffer_truncate(output, 0);
}

static hutch_status begin(struct cell_stream *stream, hutch_error **err)
{
    TRY(buffer_check(&stream->lines, err));
    return stream->call->has_begun ? HUTCH_OK : e2b_reply_begin(stream->call, 200, JSON_TYPE, err);
}

static void send_lines(struct cell_stream *stream)
{
    stream->is_broken = stream->is_broken || begin(stream, NULL) != HUTCH_OK ||
                        e2b_reply_write(stream->call, &stream->lines, NULL) != HUTCH_OK;
    if (stream->is_broken)
        hutch_cancel_trigger(stream->call->api.cancel);
    buffer_truncate(&stream->lines, 0);
    stream->wrote_at = clock_now();
}

static uint64_t due_at(const struct cell_stream *stream)
{
    const struct buffer *output = &stream->output;
    if (output->size > 0)
        return stream->output_at +
               (output->data[output->size - 1] == '\n' ? LINE_PAUSE_MS : PART_PAUSE_MS);
    bool is_first = !stream->call->has_begun || stream->lines.size > 0;
    return stream->wrote_at + (is_first ? FIRST_KEEPALIVE_MS : KEEPALIVE_MS);
}

static void *run_timer(void *payload)
{
    struct cell_stream *stream = payload;
    LOCKED(&stream->lock);
    while (!stream->is_over && !stream->is_broken) {
        uint64_t now = clock_now(), due = due_at(stream);
        struct timespec until = thread_deadline(due - MIN(now, due));
        if (now < due) {
            pthread_cond_timedwait(&stream->has_changed, &stream->lock, &until);
            continue;
        }
        put_output(stream);
        if (stream->lines.size == 0)
            put_line(stream, json_pack("{ss}", "type", "keepalive"));
        send_lines(stream);
    }
    return NULL;
}

/* This waits for the next line, so that a short cell's whole reply is one write. */
static void on_start(uint64_t count, void *payload)
{
    struct cell_stream *stream = payload;
    LOCKED(&stream->lock);
    put_line(stream, json_pack("{ss sI}", "type", "number_of_executions", "execution_count",
                               (json_int_t)count));
}

static bool on_output(hutch_stream source, const char *data, size_t size, void *payload)
{
    struct cell_stream *stream = payload;
    LOCKED(&stream->lock);
    uint64_t was_due = due_at(stream);
    if (source != stream->source)
        put_output(stream);
    if (stream->output.size == 0 && stream->lines.size == 0)
        stream->output_at = clock_now();
    stream->source = source;
    buffer_append(&stream->output, data, size);
    if (stream->output.size + stream->lines.size >= MAX_GATHERED) {
        put_output(stream);
        send_lines(stream);
    }
    if (due_at(stream) < was_due)
        pthread_cond_signal(&stream->has_changed);
    return !stream->is_broken;
}

/* E2B shows a string as its repr less the quotes. `text` is a JSON string. */
static void put_text(struct buffer *out, struct slice text)
{
    size_t quote = text.data[1] == '\'' ? 1 : strncmp(text.data + 1, "\\\"", 2) == 0 ? 2 : 0;
    size_t size = text.size - 2;
    if (size < 2 * quote || memcmp(text.data + 1, text.data + 1 + size - quote, quote) != 0)
        quote = 0;
    buffer_printf(out, ",\"text\":\"");
    buffer_append(out, text.data + 1 + quote, size - 2 * quote);
    buffer_printf(out, "\"");
}

static void put_result(struct buffer *out, const hutch_display *display)
{
    AUTO_FREE char *json = NULL;
    if (hutch_display_json(display, &json, NULL) != HUTCH_OK) {
        out->failed = true;
        return;
    }
    struct slice object = slice_of(json);
    bool has_extra = false;
    buffer_printf(out, "{\"type\":\"result\",\"is_main_result\":%s",
                  display->is_value ? "true" : "false");
    for (struct slice name, value = {0}; rawjson_next(object, &name, &value);) {
        has_extra |= rawjson_equals(name, "extra");
        if (rawjson_equals(name, "text")) {
            put_text(out, value);
        } else if (!rawjson_equals(name, "main")) {
            buffer_printf(out, ",%.*s:", (int)name.size, name.data);
            buffer_append(out, value.data, value.size);
        }
    }
    buffer_printf(out, "%s}", has_extra ? "" : ",\"extra\":{}");
}

static void on_display(const hutch_display *display, void *payload)
{
    struct cell_stream *stream = payload;
    AUTO(buffer_done) struct buffer result = {0};
    put_result(&result, display);
    LOCKED(&stream->lock);
    put_output(stream);
    put_ascii(&stream->lines, &result);
    send_lines(stream);
}

hutch_status cell_stream_start(struct cell_stream *stream, struct e2b_call *call,
                               hutch_eval_options *options, hutch_error **err)
{
    *stream = (struct cell_stream){call, .lock = PTHREAD_MUTEX_INITIALIZER,
                                   .has_changed = PTHREAD_COND_INITIALIZER};
    stream->output_at = stream->wrote_at = clock_now();
    options->on_start = on_start;
    options->on_output = on_output;
    options->on_display = on_display;
    options->payload = stream;
    return thread_start(&stream->timer, run_timer, stream, err);
}

static void stop_timer(struct cell_stream *stream)
{
    if (!stream->timer.started)
        return;
    pthread_mutex_lock(&stream->lock);
    stream->is_over = true;
    pthread_cond_signal(&stream->has_changed);
    pthread_mutex_unlock(&stream->lock);
    thread_join(&stream->timer);
}

static void put_error(struct cell_stream *stream, hutch_cell_error error)
{
    put_line(stream,
             json_pack("{ss so so so}", "type", "error", "name", json_text(error.name), "value",
                       json_text(error.value), "traceback", json_text(error.traceback)));
}

hutch_status cell_stream_end(struct cell_stream *stream, const hutch_cell *cell, hutch_error **err)
{
    const hutch_cell_death *death = hutch_cell_get_death(cell);
    stop_timer(stream);
    put_output(stream);
    if (death)
        put_error(stream, (hutch_cell_error){strcmp(death->cause, "restarted") == 0
                                                 ? "UnexpectedEndOfExecution"
                                                 : "ContextRestarting",
                                             death->message, ""});
    else if (hutch_cell_get_error(cell))
        put_error(stream, *hutch_cell_get_error(cell));
    else if (hutch_cell_truncated(cell))
        put_error(stream, (hutch_cell_error){"ResultTooLarge", "a result was over 32 MiB", ""});
    put_line(stream, json_pack("{ss}", "type", "end_of_execution"));
    if (stream->is_broken)
        return error_set(err, HUTCH_ERR_CANCELLED, "the client has left, or stopped reading");
    TRY(begin(stream, err));
    e2b_reply_end(stream->call, &stream->lines);
    return HUTCH_OK;
}

void cell_stream_done(struct cell_stream *stream)
{
    stop_timer(stream);
    buffer_done(&stream->lines);
    buffer_done(&stream->output);
}
