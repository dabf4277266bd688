/* Each owner's machines. A machine's `info` is the JSON that hutch_sandbox_inspect gives.
 *
 * What the server must know of a machine is in its labels, so it lasts as long as the machine on
 * any provider. This is a stored format.
 *
 *   hutch/owner    whose it is. The server touches no machine that has none
 *   hutch/source   KIND VERSION ID NAME, of a fork's parent or of a snapshot */
#pragma once

#include "base/handles.h"
#include "base/reserved.h"
#include "base/strv.h"
#include "server/api_call.h"
#include "server/server.h"

#define VM_OWNER OWN_LABEL "owner"
#define VM_SOURCE OWN_LABEL "source"
/* The variable that holds a machine's main command as JSON, and the process that runs it. */
#define VM_COMMAND "HUTCH_MAIN_COMMAND"
#define VM_PROCESS "main"
/* The variable that says whether that process is restarted: "always" or "never". */
#define VM_RESTART "HUTCH_MAIN_RESTART"

/* By id or name. Another owner's is HUTCH_ERR_NOT_FOUND, like one that does not exist. */
hutch_status server_machine_open(struct api_call *call, const char *machine, hutch_sandbox **out,
                                 hutch_error **err);
/* The same with no check of the owner, for previews and exposed ports, which need no API key. */
hutch_status server_machine_find(const char *machine, const hutch_cancel *cancel,
                                 hutch_sandbox **out, hutch_error **err);
/* The check that server_machine_open adds to that. */
hutch_status server_machine_claim(struct api_call *call, const hutch_sandbox *sandbox,
                                  hutch_error **err);
/* False if that cannot be told. */
bool server_machine_is_gone(const char *machine);
hutch_status server_machine_inspect(hutch_sandbox *sandbox, json_t **info, hutch_error **err);
/* An array of the info of the caller's machines, or of every owner's if `call` is NULL. */
hutch_status server_machines_list(const struct api_call *call, json_t **out, hutch_error **err);
/* The same of those of `owner` that have `label`, a KEY=VALUE. Either may be NULL, for any. */
hutch_status server_machines_select(const char *owner, const char *label, bool has_stats,
                                    json_t **out, hutch_error **err);

/* "" if it has none. */
const char *server_machine_label(const json_t *info, const char *key);
const char *server_machine_variable(const json_t *info, const char *name);
/* Whether a label is the server's, which clients neither see nor set. */
bool server_label_is_own(const char *key);

enum {
    MACHINE_MAX_VOLUMES = 64
};

struct machine_route {
    const char *name;
    uint64_t port;
};

struct machine_request {
    /* As the client asked. It must have a name, and its volumes name the owner's disks. Leave
     * `from` and `cancel` unset, and take no mount from a client. */
    hutch_sandbox_options options;
    /* At most one of these: the id or name of a machine to fork, or a snapshot as
     * resource_find_snapshot takes it. */
    const char *parent, *snapshot;
    uint64_t snapshot_version;
    hutch_sandbox *still;               /* to fork in `parent`'s place; from server_machine_still */
    const struct machine_route *routes; /* a fork with none gets its parent's */
    size_t route_count;
    const char *const *own_labels; /* the dialect's, which start with OWN_LABEL */
    const char *own_image;         /* in place of the client's; it may start with SERVER_IMAGES */
};

/* Creates a machine for the caller, within the quota, and starts its main command. */
hutch_status server_machine_create(struct api_call *call, const struct machine_request *request,
                                   json_t **info, hutch_error **err);
/* A stopped copy of a machine, whose forks are all of one instant. It is nobody's, so it counts
 * towards no quota. Destroy it after use; failing that, it goes in an hour. */
hutch_status server_machine_still(hutch_sandbox *machine, hutch_cancel *cancel, hutch_sandbox **out,
                                  hutch_error **err);
/* hutch_sandbox_update, within the quota. It refuses to change the server's labels. */
hutch_status server_machine_update(hutch_sandbox *sandbox, const hutch_update_options *options,
                                   hutch_error **err);
/* hutch_sandbox_set_network, but a client may only narrow what HUTCH_NETWORK_ALL reaches. */
hutch_status server_machine_set_network(hutch_sandbox *sandbox, hutch_network network,
                                        const char *const *allow, hutch_error **err);
/* Inspects it, and starts its main command if it has one, is running and has not done so yet. */
hutch_status server_machine_start_main(hutch_sandbox *sandbox, json_t **info, hutch_error **err);
/* Also removes its routes, exposed ports and checkpoints. */
hutch_status server_machine_destroy(struct api_call *call, const char *machine, hutch_error **err);

/* The checks that create and update share. */
hutch_status server_check_labels(const char *const *labels, hutch_error **err);
hutch_status server_check_size(double cpus, uint64_t memory_bytes, hutch_error **err);
