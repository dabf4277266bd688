#include "wire/httpd.h"

#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/thread.h"
#include "wire/stream.h"
#include "wire/tcp.h"
#include "wire/url.h"

#ifndef POLLRDHUP
#define POLLRDHUP 0 /* elsewhere a peer's close is a POLLHUP */
#endif

enum {
    MAX_CLIENTS = 1024,
    /* Its socket, its token's pipe, and a share for what its handler opens. */
    FDS_PER_CLIENT = 8,
    HEAD_TIMEOUT_MS = 75000, /* longer than load balancers keep an idle connection */
    HANDSHAKE_TIMEOUT_MS = 10000,
    LINGER_MS = 2000,
    RETRY_MS = 100,
    GRACE_MS = 500,     /* time to send a request before a connection can be evicted */
    TLS_HANDSHAKE = 22, /* the first byte of TLS, and of no request */
};

struct client {
    struct httpd *server;
    struct stream *stream;
    pthread_t thread;
    /* Under the server's lock. */
    hutch_cancel *cancel;
    size_t pins;
    uint64_t waiting_since;
    bool has_left, has_ended;
};

struct httpd {
    const struct httpd_listener *listener;
    httpd_handler *handler;
    void *payload;
    hutch_cancel *stopping;
    int wake[2]; /* gets a byte when a client's thread ends */

    pthread_mutex_t lock;
    size_t count, capacity;
    struct client *clients[MAX_CLIENTS];
    struct pollfd fds[3 + MAX_CLIENTS];
};

hutch_status httpd_listen(const char *address, struct tls *tls, struct httpd_listener *out,
                          hutch_error **err)
{
    bool is_port = !address[strspn(address, "0123456789")];
    const char *colon = strrchr(address, ':');
    AUTO(buffer_done) struct buffer text = {0};
    struct url url;
    buffer_printf(&text, "http://%s%s",
                  is_port           ? "127.0.0.1:"
                  : *address == ':' ? "127.0.0.1"
                                    : "",
                  address);
    if (!url_parse(buffer_text(&text), "http", &url) || *url.target ||
        !(is_port || (colon && !strchr(colon, ']'))))
        return error_explain(err, HUTCH_ERR_INVALID, "write it like 127.0.0.1:8080 or [::1]:8080",
                             "'%s' is not an address to listen on", address);

    TRY(tcp_listen(url.host, url.port, &out->fd, &out->port, &out->is_local, err));
    *strrchr(url.authority, ':') = '\0';
    snprintf(out->url, sizeof(out->url), "http%s://%s:%u", tls ? "s" : "", url.authority,
             out->port);
    snprintf(out->host, sizeof(out->host), "%s", url.host);
    out->tls = tls;
    return HUTCH_OK;
}

hutch_status httpd_listen_beside(const struct httpd_listener *other, unsigned port, struct tls *tls,
                                 struct httpd_listener *out, hutch_error **err)
{
    char address[sizeof(other->url)];
    snprintf(address, sizeof(address), strchr(other->host, ':') ? "[%s]:%u" : "%s:%u", other->host,
             port);
    return httpd_listen(address, tls, out, err);
}

void httpd_listener_done(struct httpd_listener *listener)
{
    close_fd(&listener->fd);
}

/* A client's own thread. */

void request_pin(struct request *connection)
{
    LOCKED(&connection->client->server->lock);
    connection->client->pins++;
}

void request_unpin(struct request *connection)
{
    LOCKED(&connection->client->server->lock);
    connection->client->pins--;
    connection->client->waiting_since = clock_now();
}

void request_touch(struct request *connection)
{
    LOCKED(&connection->client->server->lock);
    connection->client->waiting_since = clock_now();
}

hutch_status request_watch(struct request *request, hutch_cancel **out, hutch_error **err)
{
    struct client *client = request->client;
    LOCKED(&client->server->lock);
    /* A token costs a pipe, so it is reused across requests until it is triggered. */
    if (!request->cancel && hutch_cancel_triggered(client->cancel))
        hutch_cancel_free(TAKE_PTR(client->cancel));
    if (!client->cancel)
        TRY(hutch_cancel_new(&client->cancel, err));
    if (client->has_left)
        hutch_cancel_trigger(client->cancel);
    client->pins += !request->cancel;
    *out = request->cancel = client->cancel;
    return HUTCH_OK;
}

/* Closing with bytes unread would reset the connection, and the reply could be lost with it. */
static void linger(const struct client *client, const hutch_cancel *cancel)
{
    uint64_t deadline = clock_deadline(LINGER_MS);
    int fd = stream_fd(client->stream);
    char ignored[16 << 10];
    shutdown(fd, SHUT_WR);
    while (clock_now() < deadline && io_wait(fd, POLLIN, deadline, cancel, NULL) == HUTCH_OK &&
           recv(fd, ignored, sizeof(ignored), 0) > 0)
        continue;
}

/* False if no other request can follow. */
static bool serve_request(struct client *client, httpd_handler *handler, void *payload)
{
    struct httpd *server = client->server;
    struct request request = {
        .client = client, .stream = client->stream, .stopping = server->stopping};
    AUTO(error_clear) hutch_error *failure = NULL;
    hutch_status status = receive_head(client->stream, true, clock_deadline(HEAD_TIMEOUT_MS),
                                       server->stopping, &request.head, &failure);
    if (status == HUTCH_OK) {
        const char *target = http_head_target(request.head);
        request.path = (struct slice){target, strcspn(target, "?")};
        handler(&request, payload);
    } else if (status == HUTCH_ERR_PROTOCOL) {
        reply_text(&request, 400, TEXT_TYPE, hutch_error_message(failure));
    }
    http_head_free(request.head);
    buffer_done(&request.headers);

    if (request.cancel)
        request_unpin(&request);
    else
        request_touch(&request);
    if (request.replying && !request.was_read && !request.is_broken)
        linger(client, server->stopping);
    return request.replying && !request.is_last && !request.is_broken;
}

void httpd_serve_requests(struct request *connection, httpd_handler *handler, void *payload)
{
    while (serve_request(connection->client, handler, payload))
        continue;
}

static void serve_stream(struct client *client)
{
    struct httpd *server = client->server;
    httpd_handler *take_http2 = server->listener->take_http2;
    struct request whole = {
        .client = client, .stream = client->stream, .stopping = server->stopping};
    struct slice start = {0};
    if (take_http2 && stream_peek(client->stream, &start, clock_deadline(HEAD_TIMEOUT_MS),
                                  server->stopping, NULL) != HUTCH_OK)
        return;
    if (server->listener->is_raw) {
        server->handler(&whole, server->payload);
    } else if (start.size >= 4 && memcmp(start.data, "PRI ", 4) == 0) {
        take_http2(&whole, server->payload);
        linger(client, NULL); /* even when stopping: a client sends credit as it reads a reply */
    } else {
        httpd_serve_requests(&whole, server->handler, server->payload);
    }
}

static hutch_status choose_tls(const struct client *client, struct tls **out)
{
    const struct httpd_listener *listener = client->server->listener;
    int fd = stream_fd(client->stream);
    char first;
    *out = listener->tls;
    if (listener->tls || !listener->optional_tls)
        return HUTCH_OK;
    TRY(io_wait(fd, POLLIN, clock_deadline(HEAD_TIMEOUT_MS), client->server->stopping, NULL));
    if (recv(fd, &first, 1, MSG_PEEK) == 1 && first == TLS_HANDSHAKE)
        *out = listener->optional_tls;
    return HUTCH_OK;
}

static void *serve_client(void *argument)
{
    struct client *client = argument;
    struct httpd *server = client->server;
    struct tls *tls;
    if (choose_tls(client, &tls) == HUTCH_OK &&
        (!tls || stream_secure(client->stream, tls, NULL, clock_deadline(HANDSHAKE_TIMEOUT_MS),
                               server->stopping, NULL) == HUTCH_OK))
        serve_stream(client);

    LOCKED(&server->lock);
    client->has_ended = true;
    io_write_all(server->wake[1], "", 1);
    return NULL;
}

/* The thread that serves. It alone changes the list of clients, and closes their sockets. */

static void client_free(struct client *client)
{
    stream_free(client->stream);
    hutch_cancel_free(client->cancel);
    free(client);
}

static void let_go(struct client *client)
{
    client->has_left = true;
    hutch_cancel_trigger(client->cancel);
}

/* Under the lock, which a thread that has ended no longer needs. */
static void collect(struct httpd *server)
{
    for (size_t i = server->count; i-- > 0;) {
        struct client *client = server->clients[i];
        if (!client->has_ended)
            continue;
        pthread_join(client->thread, NULL);
        client_free(client);
        server->clients[i] = server->clients[--server->count];
    }
}

/* Evicts the connection that has been waiting longest. */
static void evict_oldest(struct httpd *server)
{
    struct client *oldest = NULL;
    for (size_t i = 0; i < server->count; i++) {
        struct client *client = server->clients[i];
        if (!client->pins && (!oldest || client->waiting_since < oldest->waiting_since))
            oldest = client;
    }
    if (oldest && clock_now() - oldest->waiting_since >= GRACE_MS) {
        let_go(oldest);
        oldest->waiting_since = clock_now(); /* if it is slow to close, evict another next */
        shutdown(stream_fd(oldest->stream), SHUT_RDWR);
    }
}

/* Accepts a connection. Returns false if there is no point in trying again at once. */
static bool accept_client(struct httpd *server)
{
    AUTO_CLOSE int fd = -1;
    if (server->count == server->capacity ||
        tcp_accept(server->listener->fd, &fd, NULL) != HUTCH_OK) {
        evict_oldest(server);
        return false;
    }
    struct client *client = fd < 0 ? NULL : malloc(sizeof(*client));
    if (!client)
        return fd < 0;
    *client = (struct client){.server = server, .waiting_since = clock_now()};
    if (stream_new(&fd, &client->stream, NULL) != HUTCH_OK ||
        pthread_create(&client->thread, NULL, serve_client, client) != 0) {
        client_free(client);
        evict_oldest(server);
        return false;
    }
    server->clients[server->count++] = client;
    return true;
}

/* Waits for one round of events. Returns whether the next may take a connection. */
static bool turn(struct httpd *server, const hutch_cancel *cancel, bool accepts)
{
    struct pollfd *fds = server->fds, *sockets = fds + 3;
    fds[0] = (struct pollfd){cancel_fd(cancel), POLLIN};
    fds[1] = (struct pollfd){server->wake[0], POLLIN};
    fds[2] = (struct pollfd){accepts ? server->listener->fd : -1, POLLIN};
    for (size_t i = 0; i < server->count; i++) {
        const struct client *client = server->clients[i];
        sockets[i] = (struct pollfd){client->has_left ? -1 : stream_fd(client->stream), POLLRDHUP};
    }
    if (poll(fds, 3 + server->count, accepts ? -1 : RETRY_MS) <= 0)
        return true;

    LOCKED(&server->lock);
    for (size_t i = 0; i < server->count; i++)
        if (sockets[i].revents)
            let_go(server->clients[i]);
    char bytes[MAX_CLIENTS];
    if (fds[1].revents && read(server->wake[0], bytes, sizeof(bytes)) > 0)
        collect(server);
    return !fds[2].revents || accept_client(server);
}

static void stop(struct httpd *server)
{
    hutch_cancel_trigger(server->stopping);
    pthread_mutex_lock(&server->lock);
    for (size_t i = 0; i < server->count; i++)
        let_go(server->clients[i]);
    pthread_mutex_unlock(&server->lock);
    for (size_t i = 0; i < server->count; i++) {
        pthread_join(server->clients[i]->thread, NULL);
        client_free(server->clients[i]);
    }
}

static size_t capacity(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) < 0 || limit.rlim_cur / FDS_PER_CLIENT > MAX_CLIENTS)
        return MAX_CLIENTS;
    return limit.rlim_cur / FDS_PER_CLIENT;
}

hutch_status httpd_serve(const struct httpd_listener *listener, httpd_handler *handler,
                         void *payload, const hutch_cancel *cancel, hutch_error **err)
{
    AUTO(hutch_cancel_freep) hutch_cancel *stopping = NULL;
    AUTO_CLOSE int woken = -1;
    AUTO_CLOSE int waker = -1;
    TRY(hutch_cancel_new(&stopping, err));
    TRY(io_pipe(&woken, &waker, err));
    AUTO_FREE struct httpd *server = malloc(sizeof(*server));
    if (!server)
        return error_no_memory(err);
    *server = (struct httpd){listener, handler,        payload,
                             stopping, {woken, waker}, PTHREAD_MUTEX_INITIALIZER};
    server->capacity = capacity();
    if (listener->max_connections && listener->max_connections < server->capacity)
        server->capacity = listener->max_connections;

    for (bool accepts = true; !hutch_cancel_triggered(cancel);)
        accepts = turn(server, cancel, accepts);
    stop(server);
    return HUTCH_OK;
}
