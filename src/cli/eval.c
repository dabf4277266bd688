#include <signal.h>
#include <string.h>

#include "base/handles.h"
#include "base/io.h"
#include "cli/create_flags.h"
#include "cli/interrupt.h"
#include "wire/image_type.h"

enum {
    MAX_STDIN = 16 << 20,
    MAX_FILES = 1000,
    MAX_SAVED_BYTES = 256 << 20,
};

struct eval_flags {
    hutch_eval_options options;
    struct strv env;
    const char *save;
};
#define AT(member) offsetof(struct eval_flags, member)

static const struct flag eval_flag_table[] = {
    {"language", "LANGUAGE", "python (the default), javascript, typescript or bash", NULL,
     AT(options.language), 'l'},
    {"context", "NAME", "which state it shares (default: the language's)", NULL,
     AT(options.context), 'c'},
    {"cwd", "DIR", "where this cell runs", NULL, AT(options.cwd), 'w'},
    {"env", "NAME[=VALUE]", "set a variable for this cell; NAME alone passes on yours",
     take_variable, AT(env), 'e'},
    {"timeout", "DURATION", "interrupt it after 90s, 15m or the like", take_duration,
     AT(options.timeout_ms), 0},
    {"grace", "DURATION", "then kill an interpreter that goes on for this long (default: 5s)",
     take_duration, AT(options.grace_ms), 0},
    {"save", "DIR", "save images there and not here, and SVG, PDF and HTML too", NULL, AT(save), 0},
    {0},
};

static void eval_flags_done(struct eval_flags *flags)
{
    strv_done(&flags->env);
}

struct printer {
    const char *folder; /* or NULL */
    unsigned next_number, file_count;
    size_t saved_bytes;
    bool is_mid_line;
    hutch_error *failure; /* the first */
};

static bool print_output(hutch_stream stream, const char *data, size_t size, void *payload)
{
    struct printer *printer = payload;
    if (stream == HUTCH_STREAM_STDOUT && size > 0)
        printer->is_mid_line = data[size - 1] != '\n';
    if (io_write_all(stream == HUTCH_STREAM_STDOUT ? STDOUT_FILENO : STDERR_FILENO, data, size))
        return true;
    if (errno != EPIPE && !printer->failure)
        error_errno(&printer->failure, errno, "write the cell's output");
    return false;
}

/* The box chooses no part of the name, and no file is replaced. */
static hutch_status save(struct printer *printer, const hutch_format *format, const char *extension,
                         hutch_error **err)
{
    printer->saved_bytes += format->size;
    if (++printer->file_count > MAX_FILES || printer->saved_bytes > MAX_SAVED_BYTES)
        return error_explain(err, HUTCH_ERR_QUOTA, "write the rest to files, and use 'hutch cp'",
                             "only %d files or %d MiB of a cell are saved", MAX_FILES,
                             MAX_SAVED_BYTES >> 20);
    if (printer->folder)
        TRY(io_make_dirs(AT_FDCWD, printer->folder, 0777, err));
    AUTO(buffer_done) struct buffer path = {0};
    AUTO_CLOSE int fd = -1;
    do {
        buffer_truncate(&path, 0);
        buffer_printf(&path, "%s%sfigure-%u.%s", printer->folder ?: "", printer->folder ? "/" : "",
                      ++printer->next_number, extension);
        TRY(buffer_check(&path, err));
        fd = open(path.data, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    } while (fd < 0 && errno == EEXIST);

    if (fd < 0 || !io_write_all(fd, format->data, format->size)) {
        int errnum = errno;
        if (fd >= 0)
            unlink(path.data);
        return error_errno(err, errnum, "save %s", path.data);
    }
    fprintf(stderr, "hutch: saved %s\n", path.data);
    return HUTCH_OK;
}

/* A document can hold scripts, so it is saved only if the user has asked for that. */
static const hutch_format *choose_file(const hutch_display *display, bool takes_documents,
                                       const char **extension)
{
    static const char *const documents[][2] = {
        {"image/svg+xml", "svg"}, {"application/pdf", "pdf"}, {"text/html", "html"}};
    for (size_t i = 0; i < display->format_count; i++) {
        const hutch_format *format = &display->formats[i];
        if (image_is_of_type(format->data, format->size, format->type)) {
            *extension = format->type + strlen("image/");
            return format;
        }
    }
    for (size_t i = 0; takes_documents && i < ARRAY_SIZE(documents); i++) {
        const hutch_format *format = hutch_display_format(display, documents[i][0]);
        *extension = documents[i][1];
        if (format)
            return format;
    }
    return NULL;
}

static void print_display(const hutch_display *display, void *payload)
{
    struct printer *printer = payload;
    const hutch_format *text = hutch_display_format(display, "text/plain");
    if (text) {
        print_output(HUTCH_STREAM_STDOUT, "\n", printer->is_mid_line, printer);
        print_output(HUTCH_STREAM_STDOUT, text->data, text->size, printer);
        print_output(HUTCH_STREAM_STDOUT, "\n", printer->is_mid_line, printer);
    }
    const char *extension;
    const hutch_format *file = choose_file(display, printer->folder, &extension);
    if (file && !printer->failure)
        save(printer, file, extension, &printer->failure);
}

static void print_ending(const hutch_cell *cell)
{
    const hutch_cell_error *error = hutch_cell_get_error(cell);
    const hutch_cell_death *death = hutch_cell_get_death(cell);
    if (error && strcmp(error->name, "ExitStatus") != 0)
        cli_put_tamed(error->traceback, stderr);
    if (hutch_cell_truncated(cell))
        fputs("hutch: a result or an error was too large, and was left out or cut\n", stderr);
    if (death)
        fprintf(stderr, "hutch: %s\n", death->message);
    if (hutch_cell_get_outcome(cell) == HUTCH_CELL_TIMED_OUT)
        fprintf(stderr, "hutch: the cell timed out%s\nhint: give it longer with --timeout\n",
                death ? "" : "; its context keeps its state");
    else if (death && strcmp(death->cause, "out_of_memory") == 0)
        fputs("hint: give the box more with 'hutch update --memory'\n", stderr);
}

static int exit_code_of(const hutch_cell *cell)
{
    const hutch_cell_error *error = hutch_cell_get_error(cell);
    switch (hutch_cell_get_outcome(cell)) {
    case HUTCH_CELL_OK:
        return 0;
    case HUTCH_CELL_TIMED_OUT:
        return EXIT_TIMED_OUT;
    case HUTCH_CELL_CANCELLED: /* by a reader that left; a signal of ours is passed on */
        return 128 + SIGPIPE;
    case HUTCH_CELL_DIED:
        return EXIT_HUTCH_FAILED;
    case HUTCH_CELL_ERROR:
        break;
    }
    bool is_status = strcmp(error->name, "ExitStatus") == 0;
    return (is_status ? (uint8_t)strtol(error->value, NULL, 10) : 0) ?: EXIT_FAILURE;
}

static hutch_status read_code(const char *word, struct buffer *code, hutch_error **err)
{
    if (strcmp(word, "-") == 0)
        TRY(io_read_all(STDIN_FILENO, "the code", MAX_STDIN, code, err));
    else
        buffer_printf(code, "%s", word);
    if (strlen(buffer_text(code)) != code->size)
        return error_explain(err, HUTCH_ERR_INVALID, "give it as UTF-8 text",
                             "the code holds a NUL");
    return buffer_check(code, err);
}

static hutch_status eval(hutch_sandbox *sandbox, const char *word, const struct eval_flags *flags,
                         bool json, int *exit_code, hutch_error **err)
{
    AUTO(buffer_done) struct buffer code = {0};
    TRY(read_code(word, &code, err));
    struct printer printer = {flags->save};
    hutch_eval_options options = flags->options;
    options.env = strv_list(&flags->env);
    options.payload = &printer;
    if (!json) {
        options.flags = HUTCH_EVAL_NO_CAPTURE;
        options.on_output = print_output;
        options.on_display = print_display;
    }
    TRY(interrupt_catch(&options.cancel, err));

    AUTO(hutch_cell_freep) hutch_cell *cell = NULL;
    hutch_status status = hutch_sandbox_eval(sandbox, buffer_text(&code), &options, &cell, err);
    AUTO(error_clear) hutch_error *failure = printer.failure;
    TRY(status);
    *exit_code = exit_code_of(cell);
    if (!json) {
        print_ending(cell);
        return failure ? error_copy(err, failure) : HUTCH_OK;
    }
    AUTO_FREE char *text = NULL;
    TRY(hutch_cell_json(cell, &text, err));
    return cli_print_line(text, err);
}

static int eval_main(const struct command *self, char **argv)
{
    AUTO(eval_flags_done)
    struct eval_flags flags = {HUTCH_EVAL_OPTIONS(.timeout_ms = HUTCH_FOREVER)};
    struct common_flags common = COMMON_FLAGS_INIT;
    struct flag_group groups[] = {
        {"The cell", eval_flag_table, &flags}, REPORT_FLAG_GROUP(&common), {0}};
    AUTO(args_done) struct args args = {0};
    if (!args_read(self, argv, groups, (struct args_shape){2, 2}, &args))
        return args.help ? 0 : EXIT_HUTCH_FAILED;

    int exit_code = 0;
    hutch_error *err = NULL;
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    if (common.json && flags.save)
        error_explain(&err, HUTCH_ERR_INVALID, "the JSON holds each image in base64",
                      "--save does not go with --json");
    else if (hutch_sandbox_connect(common.provider, args.words.items[0], NULL, &sandbox, &err) ==
             HUTCH_OK)
        eval(sandbox, args.words.items[1], &flags, common.json, &exit_code, &err);
    interrupt_pass_on();
    return err ? cli_fail(err, EXIT_HUTCH_FAILED) : exit_code;
}

const struct command eval_command = {
    .name = "eval",
    .usage = "BOX [FLAGS] CODE",
    .summary = "Run a cell of Python, JavaScript or bash that keeps its state",
    .details = "A CODE of - is read from stdin. It prints the cell's output and the value of its\n"
               "last expression, and saves its images as figure-N.png. The exit code is 1 after\n"
               "an error, or bash's own; 124 after a timeout; and 125 if the interpreter died.\n\n"
               "  hutch eval dev 'x = 6'\n"
               "  hutch eval dev 'x * 7'",
    .main = eval_main,
};
