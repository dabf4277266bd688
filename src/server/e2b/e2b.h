/* E2B's API. One port has its control plane, and the services that E2B runs inside a sandbox, which
 * hutch answers from outside.
 *
 *   dialect.c      tells which service a request is for, and finds its route
 *   call.c         authenticates a call, and words its failure
 *   body.c         reads requests; reply.c sends replies
 *   transfer.h     moves a file's bytes between a call and any box
 *   users.c        whom a call into a sandbox acts as
 *   sandboxes/     their lives, records, timers, metrics, snapshots and forks
 *   templates/     what they start from, and the builds of that
 *   network/       their traffic out, and secrets
 *   volumes/       volumes and their contents
 *   envd/          processes and files
 *   ports.c        passes visits to a sandbox's own servers
 *   interpreter.c  cells and contexts; cell_stream.c sends a cell's lines */
#pragma once

#include "server/grants.h"
#include "server/machines.h"
#include "wire/connect.h"

/* Clients turn features on by it. This one has them all. */
#define ENVD_VERSION "0.6.4"
/* Clients tell a sandbox that has gone from a network's fault by these words. */
#define E2B_GONE "The sandbox was not found"

/* The purposes of grants, each for a sandbox's id. */
#define GRANT_ACCESS "access"
#define GRANT_TRAFFIC "traffic"

enum {
    E2B_ID_SIZE = 20 + 1,
    ENVD_PORT = 49983,
    INTERPRETER_PORT = 49999,
};

extern const struct dialect e2b_dialect;

struct e2b_call;

enum e2b_route_flags {
    /* The request is one JSON object, or nothing, and `body` has it. A failure is {code, message}
     * with an HTTP status for its code, as it is for a route with none of these four flags. */
    ROUTE_JSON = 1 << 0,
    /* Connect's calls. `body` has the request, or for ROUTE_CLIENT_STREAM its first message. */
    ROUTE_UNARY = 1 << 1,
    ROUTE_STREAM = 1 << 2,
    ROUTE_CLIENT_STREAM = ROUTE_STREAM | 1 << 3,
    /* The handler finds the call's key, and then calls e2b_admit. */
    ROUTE_OWN_KEY = 1 << 4,
    /* A failure is its message alone, as text. */
    ROUTE_TEXT_ERRORS = 1 << 8,
    /* The query is not ours to read, and `query` is not set. */
    ROUTE_ANY_QUERY = 1 << 9,
};

struct e2b_route {
    const char *name; /* for the log and the metrics */
    const char *method;
    const char *pattern; /* a path, in which "*" is any one part */
    /* One that succeeds with no reply gets an empty one. */
    hutch_status (*handle)(struct e2b_call *call, hutch_error **err);
    unsigned flags;
};

/* Each table ends with an empty row. */
extern const struct e2b_route e2b_template_routes[], e2b_network_routes[], e2b_volume_routes[];
extern const struct e2b_route e2b_process_routes[], e2b_file_routes[], e2b_interpreter_routes[];
extern const struct e2b_route e2b_snapshot_routes[], e2b_volume_content_routes[];

/* One call's hold on a sandbox. Start one as {0}. */
struct e2b_sandbox {
    const char *id;
    hutch_sandbox *handle; /* shared with other calls */
    json_t *info, *record; /* as hutch_sandbox_inspect and record.h have them; never changed */

    /* Private. */
    struct open_sandbox *open;
    uint64_t read_at;
    bool is_locked;
    hutch_cancel *cancel;
    atomic_bool was_cut;
    struct e2b_sandbox *prev, *next;
};

struct e2b_call {
    struct api_call api;
    struct caller *caller;
    const struct e2b_route *route;
    /* The sandbox and the port that the request is addressed to; "" and 0 for the control plane. */
    char target[E2B_ID_SIZE];
    uint16_t port;
    const char *parts[3]; /* of the path, where the pattern has "*"; decoded */
    json_t *query, *body;
    struct e2b_sandbox sandbox; /* let go when the call ends */
    unsigned failure_status;    /* if set, a failure's HTTP status */
    uint64_t deadline;          /* from Connect-Timeout-Ms, or HUTCH_FOREVER */

    /* Private. */
    struct connect_reader reader;
    struct buffer reply_headers; /* names and values, each with its NUL */
    bool has_begun, has_ended;
};

/* dialect.c */

/* Whether a request is addressed to a sandbox's port: by a `host` of PORT-ID.DOMAIN, or else by its
 * headers E2b-Sandbox-Id and E2b-Sandbox-Port. */
bool e2b_read_address(const char *host, const char *id, const char *port_text,
                      char target[E2B_ID_SIZE], uint16_t *port);
/* The DOMAIN that clients are given. */
const char *e2b_domain(void);

/* ports.c */

/* Passes a request to the server on its `port` of the sandbox, in place of e2b_run. */
void e2b_visit(struct e2b_call *call);
/* Sets `call->api.key` from the request's traffic token, or refuses it. */
hutch_status e2b_check_traffic(struct e2b_call *call, hutch_error **err);

/* call.c */

/* Runs `call->route`, or refuses the request if that is NULL, and answers it. */
void e2b_run(struct e2b_call *call);
/* For ROUTE_OWN_KEY, once `call->api.key` is set: counts the call, and reads its `body`. If it has
 * a `target`, it also holds that sandbox as e2b_sandbox_enter does. */
hutch_status e2b_admit(struct e2b_call *call, hutch_error **err);
/* A failure as {code, message}. NULL when memory runs out. */
json_t *e2b_failure_json(const struct e2b_call *call, hutch_status status, const hutch_error *err);
/* "" if there is none. `name` is in lower case. */
const char *e2b_header(const struct e2b_call *call, const char *name);

/* body.c */

/* Appends some of the request's body, or nothing at its end. A client that stalls is refused. */
hutch_status e2b_read(struct e2b_call *call, struct buffer *out, hutch_error **err);
/* Sets `call->body`, as the route's flags ask. */
hutch_status e2b_read_body(struct e2b_call *call, hutch_error **err);
/* The next message of a ROUTE_CLIENT_STREAM, or NULL at its end. */
hutch_status e2b_read_message(struct e2b_call *call, json_t **out, hutch_error **err);

/* Each of these refuses a member of another type. For one that is null or missing, it leaves *out
 * as it is. What they give is borrowed. */
hutch_status e2b_get_text(const json_t *object, const char *key, const char **out,
                          hutch_error **err);
hutch_status e2b_get_flag(const json_t *object, const char *key, bool *out, hutch_error **err);
/* A whole number from 0 to 2^32-1. */
hutch_status e2b_get_count(const json_t *object, const char *key, uint64_t *out, hutch_error **err);
hutch_status e2b_get_object(const json_t *object, const char *key, json_t **out, hutch_error **err);
hutch_status e2b_get_array(const json_t *object, const char *key, json_t **out, hutch_error **err);
/* An object whose members are all strings. */
hutch_status e2b_get_map(const json_t *object, const char *key, json_t **out, hutch_error **err);
/* These two add to `out`: each of an array of strings, and each of a map as NAME=VALUE. */
hutch_status e2b_get_texts(const json_t *object, const char *key, struct strv *out,
                           hutch_error **err);
hutch_status e2b_get_env(const json_t *object, const char *key, struct strv *out,
                         hutch_error **err);
/* HUTCH_ERR_UNSUPPORTED for a member that is not null, and not one of `known`. */
hutch_status e2b_check_members(const json_t *object, const char *const *known, hutch_error **err);

/* A parameter of the query, or NULL. */
const char *e2b_query(const struct e2b_call *call, const char *name);
/* One that must be a whole number. If it is missing, *out is left as it is. */
hutch_status e2b_query_count(const struct e2b_call *call, const char *name, uint64_t *out,
                             hutch_error **err);

/* reply.c */

/* Adds a header to a reply that has not begun. `name` is in lower case. */
void e2b_reply_header(struct e2b_call *call, const char *name, const char *value);
/* A whole reply. It takes the reference to `value`, for which NULL means that memory ran out. */
hutch_status e2b_reply(struct e2b_call *call, unsigned status, json_t *value, hutch_error **err);
/* One page of an object's values, in the order of their keys, as the query's `limit` and
 * `nextToken` ask. Keys must be ASCII words, such as e2b_page_key gives. */
hutch_status e2b_reply_page(struct e2b_call *call, json_t *items, bool is_descending,
                            hutch_error **err);
const char *e2b_page_key(struct e2b_call *call, uint64_t time, const char *id);

/* A reply in pieces. `type` is constant. The last piece, which may be NULL, goes with the end. */
hutch_status e2b_reply_begin(struct e2b_call *call, unsigned status, const char *type,
                             hutch_error **err);
hutch_status e2b_reply_write(struct e2b_call *call, const struct buffer *piece, hutch_error **err);
void e2b_reply_end(struct e2b_call *call, const struct buffer *piece);

/* For a ROUTE_STREAM: sends frames that connect_put made, and empties the buffer. The second also
 * ends the stream well. A stream that its handler leaves open is ended with the handler's status.
 */
hutch_status e2b_stream(struct e2b_call *call, struct buffer *frames, hutch_error **err);
hutch_status e2b_stream_end(struct e2b_call *call, struct buffer *frames, hutch_error **err);
/* How long such a stream may be silent, before it must send a keepalive. */
uint64_t e2b_keepalive_ms(const struct e2b_call *call);
