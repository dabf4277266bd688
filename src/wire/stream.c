#include "wire/stream.h"

#include <poll.h>
#include <sys/socket.h>

#include "base/io.h"
#include "base/sigpipe.h"
#include "wire/openssl.h"

struct stream {
    int fd;
    SSL *session; /* NULL while plain */
    bool broken;  /* OpenSSL then forbids sending close_notify */
    struct slice unread;
    char room[64 << 10];
};

hutch_status stream_new(int *fd, struct stream **out, hutch_error **err)
{
    struct stream *stream = malloc(sizeof(*stream));
    if (!stream)
        return error_no_memory(err);
    stream->fd = take_fd(fd);
    stream->session = NULL;
    stream->broken = false;
    stream->unread = (struct slice){stream->room, 0};
    *out = stream;
    return HUTCH_OK;
}

static void say_goodbye(struct stream *stream)
{
    if (!stream->session || stream->broken)
        return;
    AUTO(sigpipe_release) struct sigpipe held = sigpipe_hold();
    openssl.SSL_shutdown(stream->session);
    openssl.ERR_clear_error();
}

void stream_shutdown(struct stream *stream)
{
    say_goodbye(stream);
    shutdown(stream->fd, SHUT_WR);
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    say_goodbye(stream);
    if (stream->session)
        openssl.SSL_free(stream->session);
    close(stream->fd);
    free(stream);
}

static hutch_status lost(int errnum, hutch_error **err)
{
    return error_set(err, HUTCH_ERR_UNAVAILABLE, "the connection was lost: %s",
                     errnum ? strerror(errnum) : "the peer closed it");
}

static hutch_status plain_outcome(ssize_t result, short wanted, size_t *size, short *events,
                                  hutch_error **err)
{
    if (result < 0 && errno != EAGAIN && errno != EINTR)
        return lost(errno, err);
    *size = result < 0 ? 0 : (size_t)result;
    *events = (short)(result < 0 ? wanted : 0);
    return HUTCH_OK;
}

/* OpenSSL reports errors correctly only if its error queue was empty before the call. */
static struct sigpipe tls_begin(void)
{
    struct sigpipe held = sigpipe_hold();
    openssl.ERR_clear_error();
    errno = 0;
    return held;
}

static hutch_status tls_outcome(struct stream *stream, int result, bool may_end, short *events,
                                hutch_error **err)
{
    int errnum = errno, code = openssl.SSL_get_error(stream->session, result);
    *events = (short)(code == SSL_ERROR_WANT_READ    ? POLLIN
                      : code == SSL_ERROR_WANT_WRITE ? POLLOUT
                                                     : 0);
    if (code == SSL_ERROR_NONE || *events || (code == SSL_ERROR_ZERO_RETURN && may_end))
        return HUTCH_OK;

    stream->broken = true;
    if (code != SSL_ERROR_SSL)
        return lost(errnum, err);
    long verdict = openssl.SSL_get_verify_result(stream->session);
    if (verdict != X509_V_OK)
        return error_set(err, HUTCH_ERR_AUTH, "the peer's certificate is not trusted: %s",
                         openssl.X509_verify_cert_error_string(verdict));
    return error_set(err, HUTCH_ERR_PROTOCOL, "TLS failed: %s", openssl_reason());
}

static hutch_status try_handshake(struct stream *stream, short *events, hutch_error **err)
{
    AUTO(sigpipe_release) struct sigpipe held = tls_begin();
    return tls_outcome(stream, openssl.SSL_do_handshake(stream->session), false, events, err);
}

hutch_status stream_secure(struct stream *stream, struct tls *tls, const char *host,
                           uint64_t deadline, const hutch_cancel *cancel, hutch_error **err)
{
    TRY(tls_session(tls, stream->fd, host, &stream->session, err));
    for (;;) {
        short events;
        TRY(try_handshake(stream, &events, err));
        if (!events)
            return HUTCH_OK;
        TRY(io_wait(stream->fd, events, deadline, cancel, err));
    }
}

struct slice stream_protocol(const struct stream *stream)
{
    const unsigned char *name = NULL;
    unsigned size = 0;
    if (stream->session)
        openssl.SSL_get0_alpn_selected(stream->session, &name, &size);
    return (struct slice){(const char *)name, size};
}

bool stream_is_secure(const struct stream *stream)
{
    return stream->session;
}

int stream_fd(const struct stream *stream)
{
    return stream->fd;
}

static hutch_status refill(struct stream *stream, short *events, hutch_error **err)
{
    size_t *size = &stream->unread.size;
    stream->unread.data = stream->room;
    if (!stream->session)
        return plain_outcome(recv(stream->fd, stream->room, sizeof(stream->room), 0), POLLIN, size,
                             events, err);
    AUTO(sigpipe_release) struct sigpipe held = tls_begin();
    int result = openssl.SSL_read_ex(stream->session, stream->room, sizeof(stream->room), size);
    return tls_outcome(stream, result, true, events, err);
}

hutch_status stream_try_peek(struct stream *stream, struct slice *data, short *events,
                             hutch_error **err)
{
    *events = 0;
    if (stream->unread.size == 0)
        TRY(refill(stream, events, err));
    *data = stream->unread;
    return HUTCH_OK;
}

hutch_status stream_peek(struct stream *stream, struct slice *data, uint64_t deadline,
                         const hutch_cancel *cancel, hutch_error **err)
{
    for (;;) {
        short events;
        TRY(stream_try_peek(stream, data, &events, err));
        if (!events)
            return HUTCH_OK;
        TRY(io_wait(stream->fd, events, deadline, cancel, err));
    }
}

void stream_skip(struct stream *stream, size_t size)
{
    stream->unread.data += size;
    stream->unread.size -= size;
}

hutch_status stream_try_write(struct stream *stream, struct slice data, size_t *taken,
                              short *events, hutch_error **err)
{
    *taken = 0;
    if (!stream->session)
        return plain_outcome(send(stream->fd, data.data, data.size, MSG_NOSIGNAL), POLLOUT, taken,
                             events, err);
    AUTO(sigpipe_release) struct sigpipe held = tls_begin();
    int result = openssl.SSL_write_ex(stream->session, data.data, data.size, taken);
    return tls_outcome(stream, result, false, events, err);
}

hutch_status stream_write(struct stream *stream, struct slice data, uint64_t deadline,
                          const hutch_cancel *cancel, hutch_error **err)
{
    while (data.size > 0) {
        size_t taken;
        short events;
        TRY(stream_try_write(stream, data, &taken, &events, err));
        data = (struct slice){data.data + taken, data.size - taken};
        if (events)
            TRY(io_wait(stream->fd, events, deadline, cancel, err));
    }
    return HUTCH_OK;
}
