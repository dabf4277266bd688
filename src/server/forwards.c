#include "server/forwards.h"

#include <stdio.h>
#include <utlist.h>

#include "base/cancel.h"
#include "base/thread.h"
#include "server/machines.h"
#include "server/port_map.h"
#include "server/report.h"
#include "wire/bridge.h"

enum {
    MAX_PORTS = 3 /* of one machine */
};

struct forward {
    char machine[64];
    uint16_t port;
    struct httpd_listener listener;
    hutch_cancel *closing;
    struct thread thread;
    struct forward *next;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct forward *forwards;
static struct httpd_listener model;
static uint16_t first_port, last_port;

void forwards_init(const struct httpd_listener *beside, uint16_t first, uint16_t last)
{
    model = *beside;
    first_port = first;
    last_port = last;
}

static void handle(struct request *connection, void *payload)
{
    const struct forward *forward = payload;
    const hutch_cancel *cancel = connection->stopping;
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    AUTO(stream_freep) struct stream *inside = NULL;
    AUTO_CLOSE int fd = -1;
    hutch_dial_options options = HUTCH_DIAL_OPTIONS(.cancel = (hutch_cancel *)cancel);
    if (server_machine_find(forward->machine, cancel, &sandbox, NULL) != HUTCH_OK ||
        hutch_sandbox_dial(sandbox, forward->port, &options, &fd, NULL) != HUTCH_OK ||
        stream_new(&fd, &inside, NULL) != HUTCH_OK)
        return;
    AUTO(bridge_done) struct bridge bridge = {{connection->stream, inside}};
    bridge_run(&bridge, connection, NULL);
}

static void *serve(void *payload)
{
    struct forward *forward = payload;
    hutch_error *err = NULL;
    if (httpd_serve(&forward->listener, handle, forward, forward->closing, &err) != HUTCH_OK)
        report_failure("expose", &err);
    return NULL;
}

static void forward_free(struct forward *forward)
{
    hutch_cancel_trigger(forward->closing);
    thread_join(&forward->thread);
    httpd_listener_done(&forward->listener);
    hutch_cancel_free(forward->closing);
    free(forward);
}
DEFINE_AUTO(struct forward *, forward_free)

static hutch_status forward_new(const char *machine, uint16_t port, uint16_t public_port,
                                struct forward **out, hutch_error **err)
{
    AUTO(forward_freep) struct forward *forward = malloc(sizeof(*forward));
    if (!forward)
        return error_no_memory(err);
    *forward = (struct forward){.port = port, .listener = HTTPD_LISTENER_INIT};
    snprintf(forward->machine, sizeof(forward->machine), "%s", machine);
    TRY(httpd_listen_beside(&model, public_port, NULL, &forward->listener, err));
    forward->listener.is_raw = true;
    TRY(hutch_cancel_new(&forward->closing, err));
    TRY(thread_start(&forward->thread, serve, forward, err));
    *out = TAKE_PTR(forward);
    return HUTCH_OK;
}

static bool matches(const struct forward *forward, const char *machine, uint16_t port)
{
    return strcmp(forward->machine, machine) == 0 && (!port || forward->port == port);
}

static uint16_t port_of(const json_t *entry)
{
    return (uint16_t)strtoul(json_member_text(entry, "name"), NULL, 10);
}

static bool is_for(const struct forward *forward, const json_t *entry)
{
    return matches(forward, json_member_text(entry, "vm"), port_of(entry)) &&
           forward->listener.port == json_member_count(entry, "port");
}

static hutch_status restore(const json_t *entry, hutch_error **err)
{
    struct forward *forward;
    LL_FOREACH (forwards, forward)
        if (is_for(forward, entry))
            return HUTCH_OK;
    TRY(forward_new(json_member_text(entry, "vm"), port_of(entry),
                    (uint16_t)json_member_count(entry, "port"), &forward, err));
    LL_PREPEND(forwards, forward);
    return HUTCH_OK;
}

static void free_all(struct forward **list)
{
    struct forward *forward, *next;
    LL_FOREACH_SAFE (*list, forward, next)
        forward_free(forward);
}

static bool is_listed(const struct forward *forward, json_t *entries)
{
    const char *path;
    json_t *entry;
    json_object_foreach (entries, path, entry)
        if (is_for(forward, entry))
            return true;
    return false;
}

void forwards_restore(void)
{
    AUTO(free_all) struct forward *closed = NULL;
    json_auto_t *entries = NULL;
    hutch_error *err = NULL;
    LOCKED(&lock);
    if (port_map_list(PORT_MAP_EXPOSED, NULL, &entries, &err) != HUTCH_OK) {
        report_failure("expose", &err);
        return;
    }
    struct forward *forward, *next;
    LL_FOREACH_SAFE (forwards, forward, next) {
        if (!is_listed(forward, entries)) {
            LL_DELETE(forwards, forward);
            LL_PREPEND(closed, forward);
        }
    }
    const char *path;
    json_t *entry;
    json_object_foreach (entries, path, entry)
        if (restore(entry, &err) != HUTCH_OK)
            report_failure("expose", &err);
}

static size_t count_reservations(const json_t *entries, unsigned public_port)
{
    size_t count = 0;
    const char *path;
    json_t *entry;
    json_object_foreach ((json_t *)entries, path, entry)
        count += json_member_count(entry, "port") == public_port;
    return count;
}

/* Another server may be reserving the same port. Each reads after it writes, so at least one of
 * them sees the clash. */
static hutch_status reserve(const char *machine, const char *name, uint16_t public_port,
                            hutch_error **err)
{
    json_auto_t *entries = NULL;
    TRY(port_map_set(PORT_MAP_EXPOSED, machine, name, public_port, err));
    TRY(port_map_list(PORT_MAP_EXPOSED, NULL, &entries, err));
    if (count_reservations(entries, public_port) <= 1)
        return HUTCH_OK;
    TRY(port_map_set(PORT_MAP_EXPOSED, machine, name, 0, err));
    return error_set(err, HUTCH_ERR_CONFLICT, "another server took that port; ask again");
}

/* Goes round the range, so that a port is not soon given to another machine. */
static hutch_status open_any(const char *machine, uint16_t port, struct forward **out,
                             hutch_error **err)
{
    static unsigned turn;
    json_auto_t *entries = NULL;
    TRY(port_map_list(PORT_MAP_EXPOSED, NULL, &entries, err));
    for (unsigned count = last_port - first_port + 1, left = count; left > 0; left--) {
        uint16_t public_port = (uint16_t)(first_port + turn++ % count);
        if (count_reservations(entries, public_port))
            continue;
        hutch_status status = forward_new(machine, port, public_port, out, err);
        if (status != HUTCH_ERR_EXISTS)
            return status;
        error_clear(err);
    }
    return error_set(err, HUTCH_ERR_QUOTA, "the server has no port left to expose");
}

hutch_status forward_open(const char *machine, uint16_t port, uint16_t *public_port,
                          hutch_error **err)
{
    AUTO(forward_freep) struct forward *forward = NULL;
    json_auto_t *others = NULL;
    char name[8];
    snprintf(name, sizeof(name), "%u", port);
    LOCKED(&lock);
    TRY(port_map_get(PORT_MAP_EXPOSED, machine, name, public_port, err));
    if (*public_port)
        return HUTCH_OK;
    TRY(port_map_list(PORT_MAP_EXPOSED, machine, &others, err));
    if (json_object_size(others) >= MAX_PORTS)
        return error_set(err, HUTCH_ERR_QUOTA, "a machine may expose at most 3 ports");
    TRY(open_any(machine, port, &forward, err));
    TRY(reserve(machine, name, *public_port = forward->listener.port, err));
    LL_PREPEND(forwards, forward);
    forward = NULL;
    return HUTCH_OK;
}

/* Moves those that match into a list, which free_all then ends with no lock held. */
static void unlist(const char *machine, uint16_t port, struct forward **out)
{
    struct forward *forward, *next;
    LL_FOREACH_SAFE (forwards, forward, next) {
        if (matches(forward, machine, port)) {
            LL_DELETE(forwards, forward);
            LL_PREPEND(*out, forward);
        }
    }
}

hutch_status forward_close(const char *machine, uint16_t port, hutch_error **err)
{
    AUTO(free_all) struct forward *closed = NULL;
    json_auto_t *entries = NULL;
    LOCKED(&lock);
    TRY(port_map_list(PORT_MAP_EXPOSED, machine, &entries, err));
    const char *path;
    json_t *entry;
    json_object_foreach (entries, path, entry)
        if (!port || port_of(entry) == port)
            TRY(port_map_set(PORT_MAP_EXPOSED, machine, json_member_text(entry, "name"), 0, err));
    unlist(machine, port, &closed);
    return HUTCH_OK;
}

void forwards_done(void)
{
    free_all(&forwards);
    forwards = NULL;
}
