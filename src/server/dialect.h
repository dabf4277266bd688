/* A dialect is one client protocol on the API's port. It parses requests and formats replies. API
 * keys, owners and quotas are checked by the core, through the functions that take an api_call. */
#pragma once

#include <hutch/sandbox.h>

#include "base/strv.h"
#include "server/caller.h"

struct dialect {
    const char *name;
    /* Answers the request and returns true, or returns false if the request is not its own. */
    bool (*serve)(struct caller *caller);
    /* How its API keys start, and the tokens that they are exchanged for (NULL if they are not).
     * Each has four characters. */
    const char *key_prefix, *token_prefix;
    const char *url_variable; /* the environment variable that points its clients at a server */
    const char *no_machine;   /* the message that its clients expect for a missing machine */
    /* Adds NAME=VALUE for each variable that its clients need. */
    void (*put_variables)(const char *url, const char *key, struct strv *out);
    /* Optional, for one with host names of its own in the zone. The first says whether a request to
     * the previews' port is for `serve`, and the second whether a machine has no other preview. */
    bool (*takes_visit)(const struct http_head *request);
    bool (*guards_ports)(const hutch_sandbox *sandbox);
    /* Optional, for its own threads. `stop` comes after the last call, even if `start` did not. */
    hutch_status (*start)(hutch_error **err);
    void (*stop)(void);
};

/* Ends with NULL. Requests are offered to each in turn. */
extern const struct dialect *const dialects[];
