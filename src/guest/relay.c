#include "guest/relay.h"

#include <sys/ioctl.h>

#include "base/io.h"
#include "guest/guest.h"

static void on_unwanted(evutil_socket_t fd, short what, void *payload)
{
    char dropped[IO_DEFAULT_PIPE];
    ssize_t size = read(fd, dropped, sizeof(dropped));
    if ((size > 0 || (size < 0 && errno == EAGAIN)) &&
        event_base_once(guest.loop, fd, EV_READ, on_unwanted, NULL, NULL) == 0)
        return;
    close(fd);
    guest_release();
}

void relay_discard(int *fd)
{
    if (guest_claim(NULL) == HUTCH_OK)
        on_unwanted(take_fd(fd), EV_READ, NULL);
    close_fd(fd);
}

static void abandon(struct outlet *outlet)
{
    event_clear(&outlet->event);
    relay_discard(&outlet->fd);
}

static void on_readable(evutil_socket_t fd, short what, void *payload)
{
    struct outlet *outlet = payload;
    if (outlet->stream->credit == 0) {
        event_del(outlet->event);
        return;
    }

    ssize_t size =
        stream_send_from(outlet->stream, outlet->channel, fd, outlet->widened, outlet->left);
    if (size == IO_DEFAULT_PIPE && !outlet->widened) {
        outlet->widened = true;
        io_widen_pipe(fd);
    }
    if (outlet->left != SIZE_MAX)
        outlet->left = size > 0 ? outlet->left - (size_t)size : 0;

    if (outlet->left == 0)
        abandon(outlet);
    else if (size == 0 || (size < 0 && errno != EAGAIN))
        outlet_close(outlet);
    else if (outlet->left != SIZE_MAX)
        outlet_resume(outlet);
    if (outlet->fd < 0)
        outlet->on_done(outlet->stream);
}

hutch_status outlet_start(struct outlet *outlet, struct stream *stream, unsigned channel, int fd,
                          void (*on_done)(struct stream *stream), hutch_error **err)
{
    *outlet = (struct outlet){stream, channel, fd, .left = SIZE_MAX, .on_done = on_done};
    outlet->event = event_new(guest.loop, fd, EV_READ | EV_PERSIST, on_readable, outlet);
    if (!outlet->event || !io_set_nonblocking(fd) || event_add(outlet->event, NULL) < 0)
        return error_errno(err, errno, "watch the command's output");
    return HUTCH_OK;
}

void outlet_resume(struct outlet *outlet)
{
    if (!outlet->event)
        return;
    event_add(outlet->event, NULL);
    /* Once finishing, do not wait for the pipe to be readable: another process may empty it
     * first. */
    if (outlet->left != SIZE_MAX)
        event_active(outlet->event, EV_READ, 0);
}

size_t relay_count_held(int fd, bool is_terminal)
{
    int held = 0;
    /* A PTY under-reports how much it has buffered, but returns EAGAIN only when it is empty. */
    if (is_terminal)
        held = 4 * IO_DEFAULT_PIPE;
    else
        ioctl(fd, FIONREAD, &held);
    return (size_t)held;
}

void outlet_finish(struct outlet *outlet)
{
    if (outlet->fd < 0)
        return;
    outlet->left = relay_count_held(outlet->fd, outlet->is_terminal);
    if (outlet->left == 0)
        abandon(outlet);
    else
        outlet_resume(outlet);
}

void outlet_close(struct outlet *outlet)
{
    event_clear(&outlet->event);
    close_fd(&outlet->fd);
}

/* Returns how many bytes of `data` were consumed. */
static size_t write_some(struct inlet *inlet, const char *data, size_t size)
{
    ssize_t written = write(inlet->fd, data, size);
    inlet->is_broken = written < 0 && errno != EAGAIN;
    if (inlet->is_broken)
        inlet_close(inlet);
    if (written < 0)
        return 0;

    inlet->uncredited += (size_t)written;
    if (inlet->uncredited >= GUEST_WINDOW / 4) {
        stream_give_credit(inlet->stream, inlet->uncredited);
        inlet->uncredited = 0;
    }
    return (size_t)written;
}

static void write_pending(struct inlet *inlet)
{
    struct buffer *pending = &inlet->pending;
    size_t written =
        write_some(inlet, pending->data + inlet->written, pending->size - inlet->written);
    if (inlet->fd < 0)
        return;

    inlet->written += written;
    if (inlet->written >= pending->size - inlet->written) {
        buffer_consume(pending, inlet->written);
        inlet->written = 0;
    }
    if (pending->size == 0 && inlet->ending)
        inlet_close(inlet);
    else if (pending->size == 0)
        event_del(inlet->event);
}

static void on_writable(evutil_socket_t fd, short what, void *payload)
{
    struct inlet *inlet = payload;
    write_pending(inlet);
    if (inlet->fd < 0 && inlet->on_closed)
        inlet->on_closed(inlet->stream);
}

hutch_status inlet_start(struct inlet *inlet, struct stream *stream, int fd, hutch_error **err)
{
    *inlet = (struct inlet){.stream = stream, .fd = fd};
    inlet->event = event_new(guest.loop, fd, EV_WRITE | EV_PERSIST, on_writable, inlet);
    if (!inlet->event || !io_set_nonblocking(fd))
        return error_errno(err, errno, "watch the command's input");
    return HUTCH_OK;
}

hutch_status inlet_write(struct inlet *inlet, struct message data, hutch_error **err)
{
    size_t written = 0;
    if (data.size > 0)
        inlet->mid_line = data.data[data.size - 1] != '\n';
    if (inlet->fd >= 0 && inlet->pending.size == 0)
        written = write_some(inlet, data.data, data.size);
    if (inlet->fd < 0 || written == data.size)
        return HUTCH_OK;

    if (!inlet->pending.data)
        io_widen_pipe(inlet->fd);
    buffer_append(&inlet->pending, data.data + written, data.size - written);
    if (event_add(inlet->event, NULL) < 0)
        return error_no_memory(err);
    return buffer_check(&inlet->pending, err);
}

void inlet_end(struct inlet *inlet)
{
    if (inlet->is_terminal) {
        inlet->stream->received += 2;
        inlet_write(inlet, (struct message){"\4\4", inlet->mid_line ? 2 : 1}, NULL);
    }
    inlet->ending = true;
    if (inlet->pending.size == 0)
        inlet_close(inlet);
}

void inlet_close(struct inlet *inlet)
{
    event_clear(&inlet->event);
    close_fd(&inlet->fd);
    buffer_done(&inlet->pending);
}
