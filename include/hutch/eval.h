/* Running cells of Python, JavaScript, TypeScript or bash, as a notebook does.
 *
 * A context is a named interpreter that keeps its state from cell to cell. It belongs to the
 * sandbox, so any client can use it, and runs its cells in turn. The box needs only the language:
 * python3 3.8, node 18 or bash 4.4, or later. */
#ifndef HUTCH_EVAL_H
#define HUTCH_EVAL_H

#include <hutch/command.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct hutch_cell hutch_cell;

/* One form of a display. These come in arrays, so they cannot grow. */
typedef struct hutch_format {
    const char *type; /* a MIME type, such as "text/plain" or "image/png" */
    const char *data; /* followed by a NUL; bytes for an image or a PDF, and otherwise UTF-8 */
    size_t size;
} hutch_format;

/* A DataFrame as JSON: each column's name, mapped to its values. */
#define HUTCH_FORMAT_DATA "application/vnd.hutch.data+json"
/* A figure as JSON: {type, title, elements}, and for x_ and y_ a label, unit, scale, ticks and
 * tick_labels if it has axes. An element is {label, points} for a "line" or "scatter", {label,
 * group, value} for a "bar", {label, angle, radius} for a "pie", {label, min, first_quartile,
 * median, third_quartile, max, outliers} for a "box_and_whisker", and a chart for a "superchart".
 * The categories of bars and boxes are x_, however they lie. Any other figure is "unknown". */
#define HUTCH_FORMAT_CHART "application/vnd.hutch.chart+json"

/* Something that a cell showed, such as a figure, or the value of its last expression. Only the
 * library makes these, so a later version may add to the end. */
typedef struct hutch_display {
    bool is_value;
    const hutch_format *formats;
    size_t format_count;
} hutch_display;

/* Its format of that type, or NULL. */
HUTCH_API const hutch_format *hutch_display_format(const hutch_display *display, const char *type);
/* As an item of "results" in hutch_cell_json: {main, text, html, markdown, svg, latex, javascript,
 * png, jpeg, pdf, json, data, chart, extra}, less the formats that it lacks. Bytes are in base64,
 * and "extra" maps any other MIME type to its content. */
HUTCH_API hutch_status hutch_display_json(const hutch_display *display, char **json,
                                          hutch_error **err);

enum {
    /* Fail with HUTCH_ERR_FILE_NOT_FOUND if there is no such context, and do not make it. */
    HUTCH_EVAL_EXISTING = 1 << 0,
    /* Keep no output and no displays in the cell. */
    HUTCH_EVAL_NO_CAPTURE = 1 << 1,
};

typedef struct hutch_eval_options {
    size_t size;
    uint64_t flags; /* HUTCH_EVAL_* */
    /* "python", "javascript", "typescript" or "bash"; or "py", "js", "node", "ts" or "sh". Default:
     * the context's, or for a new one Python. */
    const char *language;
    /* 1 to 64 of A-Za-z0-9_-. It is made on first use. Default: the language's name. */
    const char *context;
    const char *cwd;        /* for this cell only; a relative one starts at the sandbox's */
    const char *const *env; /* NAME=VALUE, for this cell only */
    /* Counts the wait for earlier cells too. Default: 120 s; or HUTCH_FOREVER. */
    uint64_t timeout_ms;
    /* How long an interrupted cell may go on before its interpreter is killed. Default: 5 s.
     * With HUTCH_FOREVER, a cancel interrupts it and fails at once, with HUTCH_ERR_CANCELLED. */
    uint64_t grace_ms;
    uint64_t max_output_bytes; /* kept of each stream, half from each end; default: 1 MiB */
    /* These are called in order, on the caller's thread. Output is valid UTF-8, and returning false
     * from on_output interrupts the cell as a cancel does. A display is borrowed. */
    void (*on_start)(uint64_t execution_count, void *payload);
    hutch_output_fn on_output;
    void (*on_display)(const hutch_display *display, void *payload);
    void *payload;
    hutch_cancel *cancel;
} hutch_eval_options;
#define HUTCH_EVAL_OPTIONS(...)                         \
    {                                                   \
        .size = sizeof(hutch_eval_options), __VA_ARGS__ \
    }

/* Runs up to 2 MiB of `code` and waits for it. However the cell ends, that is a result: an error
 * means that it could not be run, as HUTCH_ERR_UNSUPPORTED does where the box lacks the language.
 * A timeout, a cancel or the caller's death interrupts the cell, and the context keeps its state.
 * The sandbox's secrets are redacted from all that it gives. */
HUTCH_API hutch_status hutch_sandbox_eval(hutch_sandbox *sandbox, const char *code,
                                          const hutch_eval_options *options, hutch_cell **out,
                                          hutch_error **err);

/* The full name of a language, which is also its default context's, or NULL if it is not one. For
 * NULL it is "python". Never freed. */
HUTCH_API const char *hutch_eval_language(const char *language);

typedef enum hutch_cell_outcome {
    HUTCH_CELL_OK,
    HUTCH_CELL_ERROR, /* it raised an error, or in bash ended with a status other than 0 */
    HUTCH_CELL_TIMED_OUT,
    HUTCH_CELL_CANCELLED,
    HUTCH_CELL_DIED, /* its interpreter did */
} hutch_cell_outcome;

/* Only the library makes these two, so a later version may add to the end. */
typedef struct hutch_cell_error {
    const char *name, *value, *traceback;
} hutch_cell_error;

/* Why a context lost its state. Its next cell gets a new interpreter. If the interpreter died
 * between cells, one cell is told so and is not run, since it may depend on that state. */
typedef struct hutch_cell_death {
    /* "exit", "signal", "out_of_memory", "out_of_disk", "unresponsive" (it would not be
     * interrupted, and was killed), "restarted" (or removed, by a client) or "machine_stopped" */
    const char *cause;
    const char *message; /* for people */
    int exit_code;       /* -1 unless it exited */
    int signal;          /* or 0 */
} hutch_cell_death;

HUTCH_API hutch_cell_outcome hutch_cell_get_outcome(const hutch_cell *cell);
/* Counts from 1 in each interpreter. It is 0 for a cell that never started. */
HUTCH_API uint64_t hutch_cell_execution_count(const hutch_cell *cell);
/* As hutch_result_output. */
HUTCH_API const char *hutch_cell_output(const hutch_cell *cell, hutch_stream stream, size_t *size);
/* Its displays in order, then NULL. It keeps the first 1,000 or 64 MiB, and its value. */
HUTCH_API const hutch_display *hutch_cell_display(const hutch_cell *cell, size_t index);
/* The value of its last expression as text, or NULL. */
HUTCH_API const char *hutch_cell_text(const hutch_cell *cell);
/* Whether output was cut or a display was dropped, as one over 32 MiB always is. */
HUTCH_API bool hutch_cell_truncated(const hutch_cell *cell);
/* Each is NULL if there was none. A cell that was interrupted may have either. */
HUTCH_API const hutch_cell_error *hutch_cell_get_error(const hutch_cell *cell);
HUTCH_API const hutch_cell_death *hutch_cell_get_death(const hutch_cell *cell);
/* As `hutch eval --json` prints it: {ok, outcome, context, language, executionCount, text, results,
 * stdout, stderr, output, error, death, truncated, durationMs}. The outcome is "ok", "error",
 * "timeout", "cancelled" or "died". "text", "error" ({name, value, traceback}) and "death"
 * ({cause, message, exitCode, signal}) may be null. */
HUTCH_API hutch_status hutch_cell_json(const hutch_cell *cell, char **json, hutch_error **err);
HUTCH_API void hutch_cell_free(hutch_cell *cell);

typedef struct hutch_context_options {
    size_t size;
    const char *name;     /* default: a random one */
    const char *language; /* default: Python */
    const char *cwd;      /* these three are as a command's, for each interpreter that it starts */
    const char *const *env;
    const char *user;
    hutch_cancel *cancel;
} hutch_context_options;
#define HUTCH_CONTEXT_OPTIONS(...)                         \
    {                                                      \
        .size = sizeof(hutch_context_options), __VA_ARGS__ \
    }

/* Makes a context, and waits for its interpreter. A name that is taken is HUTCH_ERR_EXISTS, and a
 * sandbox has at most 64. `json`, which may be NULL, gets {name, language, cwd, state,
 * executionCount}. The state is "idle", "busy", or "stopped" while it has no interpreter.
 *
 * A local or container machine keeps its contexts when it stops, but not their state. Snapshots and
 * forks have none. */
HUTCH_API hutch_status hutch_context_create(hutch_sandbox *sandbox,
                                            const hutch_context_options *options, char **json,
                                            hutch_error **err);
/* An array of those, oldest first. */
HUTCH_API hutch_status hutch_context_list(hutch_sandbox *sandbox, char **json, hutch_error **err);
/* Both kill its interpreter and all that it started, and end its cells. After a restart, the next
 * cell starts afresh. An unknown name is HUTCH_ERR_FILE_NOT_FOUND. */
HUTCH_API hutch_status hutch_context_restart(hutch_sandbox *sandbox, const char *name,
                                             hutch_error **err);
HUTCH_API hutch_status hutch_context_remove(hutch_sandbox *sandbox, const char *name,
                                            hutch_error **err);

#ifdef __cplusplus
}
#endif

#endif
