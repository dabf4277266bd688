#include "guest/eval/interpreter.h"

#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>

#include "base/io.h"
#include "guest/guest.h"
#include "guest/relay.h"

enum {
    /* Out of the way of the numbers that scripts pick for themselves. */
    CONTROL_FD = 119,
    NODE_CONTROL_FD = 9, /* Node keeps only low numbers from its children */
    /* Indexes of an interpreter's descriptors. */
    CONTROL = 2,
    FD_COUNT = 3,
    RECORDS_PER_TURN = 16,
};

struct interpreter {
    struct job *job;
    const struct interpreter_handlers *handlers; /* NULL once dismissed */
    void *payload;
    struct stream *stream, *dismisser;

    int fds[FD_COUNT];                /* stdout, stderr and the socket */
    struct event *readable[FD_COUNT]; /* each NULL once its descriptor has ended */
    bool is_stalled;                  /* for want of credit */
    struct event *writable;
    struct buffer unsent;

    char header[DRIVER_HEADER];
    size_t header_size;
    uint32_t number;
    size_t owed[FD_COUNT]; /* to pass on from each before acting on the header */
};

/* A NUL parts the driver from the source that it compiles only when a cell needs it. */
static const char python_driver[] = {
#include "driver.py.inc"
    '\0',
#include "magics.py.inc"
};
static const char javascript_driver[] = {
#include "driver.cjs.inc"
};
static const char bash_driver[] = {
#include "driver.bash.inc"
};

/* A driver is not an argument, where it would fill `ps` and match any `pkill -f`. */
static struct message put_program(struct buffer *fields, enum eval_language language)
{
    AUTO(buffer_done) struct buffer loader = {0};
    bool is_node = language == EVAL_JAVASCRIPT || language == EVAL_TYPESCRIPT;
    int control = is_node ? NODE_CONTROL_FD : CONTROL_FD;
    message_put_number(fields, GUEST_TAG_CONTROL_FD, (uint64_t)control);
    struct message driver;
    if (language == EVAL_PYTHON) {
        driver = (struct message){python_driver, sizeof(python_driver)};
        message_put_list(fields, GUEST_TAG_ARGUMENT, ARGS("python3", "-u", "-c"));
        buffer_printf(&loader,
                      "(lambda d,m:exec(compile(d,'<hutch>','exec'),{'MAGICS':m}))"
                      "(*__import__('os').read(%d,%zu).split(b'\\0'))",
                      control, driver.size);
    } else if (is_node) {
        driver = (struct message){javascript_driver, sizeof(javascript_driver)};
        /* Ending a callback that is stuck leaves the stack of async ids unbalanced. */
        message_put_list(fields, GUEST_TAG_ARGUMENT,
                         ARGS("node", "--no-force-async-hooks-checks", "-e"));
        buffer_printf(&loader,
                      "{const b=Buffer.alloc(%zu);fs.readSync(%d,b);"
                      "globalThis[Symbol.for('hutch.import')]=(s,o)=>import(s,o);"
                      "vm.compileFunction(`${b}`,['require','isTyped'],{filename:'<hutch>'})"
                      "(require,%d)}",
                      driver.size, control, language == EVAL_TYPESCRIPT);
    } else {
        driver = (struct message){bash_driver, sizeof(bash_driver)};
        message_put_list(fields, GUEST_TAG_ARGUMENT, ARGS("bash", "-c"));
        buffer_printf(&loader, "read -rN%zu -u%d; eval \"$REPLY\"; eval \"$__hutch_loop\"",
                      driver.size, control);
    }
    message_put_string(fields, GUEST_TAG_ARGUMENT, buffer_text(&loader));
    fields->failed |= loader.failed;
    return driver;
}

static void set_stalled(struct interpreter *interpreter, bool is_stalled)
{
    interpreter->is_stalled = is_stalled;
    for (size_t i = 0; i < FD_COUNT; i++)
        if (interpreter->readable[i])
            is_stalled ? event_del(interpreter->readable[i])
                       : event_add(interpreter->readable[i], NULL);
}

/* Takes what read(2) returned, and says whether there may be more at once. */
static bool note_read(struct interpreter *interpreter, size_t index, ssize_t size)
{
    if (size == 0 || (size < 0 && errno != EAGAIN))
        event_clear(&interpreter->readable[index]);
    return size > 0;
}

/* Passes on up to `limit` bytes, and returns whether there were any. */
static bool forward(struct interpreter *interpreter, size_t index, size_t limit)
{
    static const unsigned channels[] = {HUTCH_STREAM_STDOUT, HUTCH_STREAM_STDERR,
                                        EVAL_CHANNEL_REPORT};
    static char dropped[IO_DEFAULT_PIPE];
    struct stream *stream = interpreter->stream;
    if (stream && stream->credit == 0) {
        set_stalled(interpreter, true);
        return false;
    }
    int fd = interpreter->fds[index];
    ssize_t size = stream ? stream_send_from(stream, channels[index], fd, false, limit)
                          : read(fd, dropped, MIN(limit, sizeof(dropped)));
    size_t *owed = &interpreter->owed[index];
    if (size > 0)
        *owed -= MIN(*owed, (size_t)size);
    else if (index != CONTROL) /* another process has emptied the pipe */
        *owed = 0;
    return note_read(interpreter, index, size);
}

static bool read_header(struct interpreter *interpreter)
{
    size_t *have = &interpreter->header_size;
    if (*have == DRIVER_HEADER)
        return true;
    ssize_t size =
        read(interpreter->fds[CONTROL], interpreter->header + *have, DRIVER_HEADER - *have);
    if (!note_read(interpreter, CONTROL, size) || (*have += (size_t)size) < DRIVER_HEADER)
        return false;
    if (!driver_parse_header(interpreter->header, &interpreter->number)) {
        event_clear(&interpreter->readable[CONTROL]);
        interpreter_kill(interpreter);
        return false;
    }
    for (size_t i = 0; i < CONTROL; i++) {
        int held = 0;
        ioctl(interpreter->fds[i], FIONREAD, &held);
        interpreter->owed[i] = (size_t)held;
    }
    interpreter->owed[CONTROL] = *interpreter->header == DRIVER_REPORT ? interpreter->number : 0;
    return true;
}

/* Returns whether it got through a whole record. */
static bool take_record(struct interpreter *interpreter)
{
    if (!interpreter->readable[CONTROL] || !read_header(interpreter))
        return false;
    for (size_t i = 0; i < FD_COUNT; i++)
        while (interpreter->owed[i] > 0)
            if (!forward(interpreter, i, interpreter->owed[i]) && interpreter->owed[i] > 0)
                return false;

    char kind = *interpreter->header;
    interpreter->header_size = 0;
    if (kind == DRIVER_REPORT && interpreter->number > 0 && interpreter->stream)
        stream_send(interpreter->stream, EVAL_CHANNEL_REPORT, (struct message){"", 0});
    else if (kind == DRIVER_SYNC)
        send(interpreter->fds[CONTROL], "\n", 1, 0); /* there is room, unless it does not wait */
    else if (kind == DRIVER_BEGIN && interpreter->handlers)
        interpreter->handlers->on_begin(interpreter->payload);
    else if (kind == DRIVER_DONE && interpreter->handlers)
        interpreter->handlers->on_done(interpreter->number, interpreter->payload);
    return true;
}

static void take_records(struct interpreter *interpreter)
{
    for (int i = 0; i < RECORDS_PER_TURN && take_record(interpreter);)
        i++;
}

static void on_readable(evutil_socket_t fd, short what, void *payload)
{
    struct interpreter *interpreter = payload;
    if (fd == interpreter->fds[CONTROL])
        take_records(interpreter);
    else
        forward(interpreter, fd == interpreter->fds[1], SIZE_MAX);
}

static void on_writable(evutil_socket_t fd, short what, void *payload)
{
    struct interpreter *interpreter = payload;
    struct buffer *unsent = &interpreter->unsent;
    ssize_t size = write(fd, unsent->data, unsent->size);
    if (size > 0)
        buffer_consume(unsent, (size_t)size);
    if (unsent->size == 0 || (size < 0 && errno != EAGAIN))
        buffer_done(unsent);
    else
        event_add(interpreter->writable, NULL);
}

static void interpreter_free(struct interpreter *interpreter)
{
    event_clear(&interpreter->writable);
    for (size_t i = 0; i < FD_COUNT; i++) {
        event_clear(&interpreter->readable[i]);
        close_fd(&interpreter->fds[i]);
    }
    buffer_done(&interpreter->unsent);
    free(interpreter);
    guest_release();
}
DEFINE_AUTO(struct interpreter *, interpreter_free)

static void on_job_end(const struct ending *ending, void *payload)
{
    AUTO(interpreter_freep) struct interpreter *interpreter = payload;
    interpreter->job = NULL;
    take_records(interpreter);
    for (size_t i = 0; i < CONTROL; i++)
        event_clear(&interpreter->readable[i]);
    if (interpreter->handlers)
        interpreter->handlers->on_end(ending, interpreter->fds, interpreter->payload);
    if (interpreter->dismisser)
        stream_end(interpreter->dismisser, &(struct buffer){0}, -1);
    for (size_t i = 0; i < CONTROL; i++) /* so that a surviving child gets no SIGPIPE */
        if (interpreter->fds[i] >= 0)
            relay_discard(&interpreter->fds[i]);
}

static hutch_status connect_stdio(struct interpreter *interpreter, int stdio[3], hutch_error **err)
{
    int *fds = interpreter->fds;
    TRY(io_socketpair(&fds[CONTROL], &stdio[STDIN_FILENO], err));
    TRY(io_pipe(&fds[0], &stdio[STDOUT_FILENO], err));
    TRY(io_pipe(&fds[1], &stdio[STDERR_FILENO], err));
    if (fcntl(stdio[STDIN_FILENO], F_SETFL, 0) < 0)
        return error_errno(err, errno, "set up the interpreter's socket");
    for (size_t i = 0; i < FD_COUNT; i++) {
        struct event *event = interpreter->readable[i] =
            event_new(guest.loop, fds[i], EV_READ | EV_PERSIST, on_readable, interpreter);
        if (!event || !io_set_nonblocking(fds[i]) || event_add(event, NULL) < 0)
            return error_errno(err, errno, "watch the interpreter");
    }
    interpreter->writable = event_new(guest.loop, fds[CONTROL], EV_WRITE, on_writable, interpreter);
    return interpreter->writable ? HUTCH_OK : error_no_memory(err);
}

hutch_status interpreter_start(enum eval_language language, struct message command,
                               const struct interpreter_handlers *handlers, void *payload,
                               struct interpreter **out, hutch_error **err)
{
    TRY(guest_claim(err));
    AUTO(interpreter_freep) struct interpreter *interpreter = malloc(sizeof(*interpreter));
    if (!interpreter) {
        guest_release();
        return error_no_memory(err);
    }
    *interpreter =
        (struct interpreter){.handlers = handlers, .payload = payload, .fds = {-1, -1, -1}};

    AUTO(buffer_done) struct buffer fields = {0};
    AUTO(job_close_stdio) int stdio[3] = {-1, -1, -1};
    struct message driver = put_program(&fields, language);
    buffer_append(&fields, command.data, command.size);
    TRY(buffer_check(&fields, err));
    TRY(connect_stdio(interpreter, stdio, err));
    /* A new socket takes all of it, so the loader needs only one read. */
    if (write(interpreter->fds[CONTROL], driver.data, driver.size) != (ssize_t)driver.size)
        return error_errno(err, errno, "send the interpreter its driver");
    TRY(job_start(message_of(&fields), NULL, stdio, on_job_end, interpreter, &interpreter->job,
                  err));
    *out = TAKE_PTR(interpreter);
    return HUTCH_OK;
}

static void put_fields(struct buffer *out, char letter, struct message request, unsigned tag)
{
    MESSAGE_FOREACH (value, request, tag) {
        buffer_append(out, &letter, 1);
        buffer_append(out, value.data, strnlen(value.data, value.size));
        buffer_append(out, "", 1);
    }
}

void interpreter_run(struct interpreter *interpreter, uint64_t count, struct message request)
{
    struct buffer *out = &interpreter->unsent;
    if (out->size > 0) { /* it has ended a cell that it never read */
        interpreter_kill(interpreter);
        return;
    }
    buffer_printf(out, "n%ju%c", (uintmax_t)count, '\0');
    put_fields(out, 'd', request, EVAL_TAG_CELL_CWD);
    put_fields(out, 'e', request, EVAL_TAG_CELL_VARIABLE);
    put_fields(out, 'c', request, EVAL_TAG_CODE);
    buffer_append(out, "", 1);
    if (out->failed)
        interpreter_kill(interpreter);
    else
        on_writable(interpreter->fds[CONTROL], EV_WRITE, interpreter);
}

void interpreter_direct(struct interpreter *interpreter, struct stream *stream)
{
    interpreter->stream = stream;
    if (!interpreter->is_stalled)
        return;
    set_stalled(interpreter, false);
    if (interpreter->readable[CONTROL]) /* a header may be waiting, with nothing behind it */
        event_active(interpreter->readable[CONTROL], EV_READ, 0);
}

/* To its whole group, as Ctrl-C would, since it may be waiting for a child. */
void interpreter_interrupt(struct interpreter *interpreter)
{
    if (interpreter->job)
        job_signal(interpreter->job, SIGINT);
}

void interpreter_kill(struct interpreter *interpreter)
{
    if (interpreter->job)
        job_kill(interpreter->job);
}

static void ignore_frame(struct stream *stream, const struct frame *frame)
{
}

static void forget_dismisser(struct stream *stream)
{
    ((struct interpreter *)stream->state)->dismisser = NULL;
}

void interpreter_dismiss(struct interpreter *interpreter, struct stream *stream)
{
    static const struct stream_handlers handlers = {ignore_frame, forget_dismisser};
    stream->handlers = &handlers;
    stream->state = interpreter;
    interpreter->dismisser = stream;
    interpreter->handlers = NULL;
    interpreter_direct(interpreter, NULL);
    interpreter_kill(interpreter);
}
