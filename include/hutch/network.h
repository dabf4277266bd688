/* A sandbox's network: what it may reach, and previews of its ports. */
#ifndef HUTCH_NETWORK_H
#define HUTCH_NETWORK_H

#include <hutch/sandbox.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Starts an entry of `credentials` that is a header rule: headers:HOST[:PORT]=LINES. It changes the
 * headers of HTTPS requests to a NAME or *.NAME, in lower case. It sets no variable and allows no
 * host. Only one rule applies to a request: that of its exact name, or else of the longest
 * wildcard. To revoke one, give its part before the `=`. Each line is one of:
 *
 *   set NAME: VALUE    in place of any that the request has
 *   remove NAME
 *   expect VALUE       unless the request's header has this value, the next `set` removes it
 *   redact TEXT        masks it in answers, if it has 4 bytes or more. Nothing else is masked */
#define HUTCH_HEADER_RULE "headers:"

/* Replaces the policy, which is given as in hutch_sandbox_options. When this returns, the
 * connections that it does not allow have been cut. The sandbox may be in any state. */
HUTCH_API hutch_status hutch_sandbox_set_network(hutch_sandbox *sandbox, hutch_network network,
                                                 const char *const *allow, hutch_error **err);

/* Adds entries to the allow list of a local sandbox that is not ephemeral, and keeps those that it
 * has. One with no network gets a list of just these. */
HUTCH_API hutch_status hutch_sandbox_allow(hutch_sandbox *sandbox, const char *const *allow,
                                           hutch_error **err);

/* What each @NAME in an allow list stands for, as an array of {name, entries}. A sandbox keeps the
 * entries, and not the name. */
HUTCH_API hutch_status hutch_network_lists(char **json, hutch_error **err);

/* HUTCH_ERR_INVALID, with the cause, unless `entry` may be on an allow list. */
HUTCH_API hutch_status hutch_network_check_entry(const char *entry, hutch_error **err);

/* What it was allowed and denied, as the JSON that `hutch network log --json` prints: an array of
 * {host, port, allowed, reason, count, lastAt, suggestion}, with the latest last. `suggestion` is
 * the entry that would allow what was denied, or null if that is private or none would. */
HUTCH_API hutch_status hutch_sandbox_network_log(hutch_sandbox *sandbox, char **json,
                                                 hutch_error **err);

enum {
    /* Serve every user of this host, from now until the preview is closed. */
    HUTCH_PREVIEW_SHARE = 1 << 0,
};

typedef struct hutch_preview_options {
    size_t size;
    const char *path; /* to end the URL with */
    /* Wait this long for a GET of the URL to succeed, or fail with HUTCH_ERR_PORT_NOT_READY. */
    uint64_t wait_ms;
    hutch_cancel *cancel;
    uint64_t flags; /* HUTCH_PREVIEW_* */
    /* The port of 127.0.0.1 to serve it on, to which an open preview moves. One that is taken is
     * HUTCH_ERR_EXISTS. Default: a free one. */
    uint64_t host_port;
} hutch_preview_options;
#define HUTCH_PREVIEW_OPTIONS(...)                         \
    {                                                      \
        .size = sizeof(hutch_preview_options), __VA_ARGS__ \
    }

/* Gives a URL that leads to a TCP port in the sandbox, and wakes that if it is paused. On boxd
 * it is public. Otherwise it is on this host's loopback, serves only this user, and stays the same
 * until it is closed. A local machine opens it again at each start. */
HUTCH_API hutch_status hutch_sandbox_preview(hutch_sandbox *sandbox, uint32_t port,
                                             const hutch_preview_options *options, char **url,
                                             hutch_error **err);
/* The JSON that `hutch preview BOX --json` prints: an array of {port, url, hostPort, shared, open}.
 * None is open while the sandbox is stopped. It is not woken. */
HUTCH_API hutch_status hutch_sandbox_list_previews(hutch_sandbox *sandbox, char **json,
                                                   hutch_error **err);
/* False if its previews pass through this process, and so end with the sandbox's handle. */
HUTCH_API bool hutch_provider_keeps_previews(const hutch_provider *provider);
/* Cuts its connections too. Closing one that is not open is no error. */
HUTCH_API hutch_status hutch_sandbox_close_preview(hutch_sandbox *sandbox, uint32_t port,
                                                   hutch_error **err);

typedef struct hutch_dial_options {
    size_t size;
    hutch_cancel *cancel;
} hutch_dial_options;
#define HUTCH_DIAL_OPTIONS(...)                         \
    {                                                   \
        .size = sizeof(hutch_dial_options), __VA_ARGS__ \
    }

/* Connects to a TCP port on the loopback of a sandbox that is not ephemeral, and wakes it if it is
 * paused. No port is opened on the host. Gives a non-blocking stream socket, which the caller
 * closes, and which may stop working once the handle is freed. If nothing listens on the port, it
 * fails with HUTCH_ERR_PORT_NOT_READY. */
HUTCH_API hutch_status hutch_sandbox_dial(hutch_sandbox *sandbox, uint32_t port,
                                          const hutch_dial_options *options, int *fd,
                                          hutch_error **err);

#ifdef __cplusplus
}
#endif

#endif
