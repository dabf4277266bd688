/* An HTTP/1.1 server for blocking handlers. Each connection has a thread, so a slow client delays
 * only itself. When the server is full, it evicts the connection that has gone longest with no
 * request in progress. */
#pragma once

#include "wire/request.h"

/* Must reply. Runs on many threads at once, with the signal mask of the thread that serves. */
typedef void httpd_handler(struct request *request, void *payload);

struct httpd_listener {
    int fd;
    struct tls *tls; /* NULL for plain HTTP */
    /* If set for plain HTTP, it answers the clients that start with TLS all the same. */
    struct tls *optional_tls;
    uint16_t port;
    bool is_local; /* only this machine can reach it */
    char host[256];
    char url[300];
    /* If set, handles each connection that starts as HTTP/2, which it gets as a request with no
     * head. */
    httpd_handler *take_http2;
    bool is_raw;            /* every connection goes whole to the handler, in that way */
    size_t max_connections; /* 0 for as many as this process can afford */
};
#define HTTPD_LISTENER_INIT ((struct httpd_listener){.fd = -1})

/* `address` is HOST:PORT, or [:]PORT for 127.0.0.1. Port 0 is any free one. `tls` is the caller's.
 * Fails with HUTCH_ERR_EXISTS if the port is taken. */
hutch_status httpd_listen(const char *address, struct tls *tls, struct httpd_listener *out,
                          hutch_error **err);
/* On another port of the same host. */
hutch_status httpd_listen_beside(const struct httpd_listener *other, unsigned port, struct tls *tls,
                                 struct httpd_listener *out, hutch_error **err);
void httpd_listener_done(struct httpd_listener *listener);

/* Serves until `cancel` is triggered, and then waits for the handlers. */
hutch_status httpd_serve(const struct httpd_listener *listener, httpd_handler *handler,
                         void *payload, const hutch_cancel *cancel, hutch_error **err);
/* For a handler that has a whole connection: serves its requests, until there are no more. */
void httpd_serve_requests(struct request *connection, httpd_handler *handler, void *payload);
