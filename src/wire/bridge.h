/* Joins two streams on one blocking thread. It is like a relay (relay.h), but either side may use
 * TLS. */
#pragma once

#include "wire/relay.h"
#include "wire/request.h"

/* Start one as `struct bridge b = {{client, server}}`. It owns neither. */
struct bridge {
    struct stream *sides[2];
    const hutch_cancel *cancel; /* optional */
    /* Optional. Takes some of `data`, which is empty at EOF, and adds what to pass on to the side's
     * backlog. It is given the rest again, unless it holds that side. */
    hutch_status (*filter)(struct bridge *bridge, enum side from, struct slice data, size_t *used,
                           hutch_error **err);

    struct buffer backlog[2]; /* by the side that it came from, as are the next three */
    bool is_held[2];          /* it is not read. To hold the server ends the run */
    bool ended[2];            /* no more will come */
    bool closed[2];           /* and EOF has been passed to the other side */
};

/* Returns once both sides have ended, or either is broken. `connection` is the client's. */
hutch_status bridge_run(struct bridge *bridge, struct request *connection, hutch_error **err);
void bridge_done(struct bridge *bridge);
