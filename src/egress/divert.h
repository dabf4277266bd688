/* Watches the start of a connection for a TLS hello that names a credential's host. An address may
 * serve other hosts too, so only that name decides whether it is decrypted. */
#pragma once

#include "egress/injection.h"

/* Initialize with {0}. */
struct diversion {
    bool awaits_hello;
    struct buffer held;
    char asked[HOST_NAME_SIZE]; /* what the hello named, or "" */
    char host[HOST_NAME_SIZE];  /* the same, but "" unless the connection is to be decrypted */
};

/* Holds the client's bytes until they are a whole hello, or cannot become one. Then it clears
 * `awaits_hello`, and moves them all to `out`, which must be empty. */
hutch_status diversion_take(struct diversion *self, const struct injection *injection,
                            uint16_t port, struct slice data, struct buffer *out);
