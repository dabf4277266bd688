#include "server/machines.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/env.h"
#include "base/text.h"
#include "server/forwards.h"
#include "server/resources.h"
#include "server/routes.h"

enum {
    MAX_OWNER = 63
};

static const char *owner_of(const hutch_sandbox *sandbox)
{
    return env_get(hutch_sandbox_labels(sandbox), VM_OWNER);
}

static hutch_status not_found(hutch_error **err)
{
    error_clear(err);
    return error_set(err, HUTCH_ERR_NOT_FOUND, "there is no such machine");
}

hutch_status server_machine_find(const char *machine, const hutch_cancel *cancel,
                                 hutch_sandbox **out, hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    hutch_connect_options options = HUTCH_CONNECT_OPTIONS(.cancel = (hutch_cancel *)cancel);
    if (!hutch_is_name_or_id(machine))
        return not_found(err);
    hutch_status status = hutch_sandbox_connect(server.provider, machine, &options, &sandbox, err);
    if (status == HUTCH_ERR_NOT_FOUND || (status == HUTCH_OK && !*(owner_of(sandbox) ?: "")))
        return not_found(err);
    *out = TAKE_PTR(sandbox);
    return status;
}

hutch_status server_machine_claim(struct api_call *call, const hutch_sandbox *sandbox,
                                  hutch_error **err)
{
    if (!sandbox || strcmp(owner_of(sandbox), call->key.owner) != 0)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "%s", call->dialect->no_machine);
    snprintf(call->machine, sizeof(call->machine), "%s", hutch_sandbox_id(sandbox));
    return HUTCH_OK;
}

hutch_status server_machine_open(struct api_call *call, const char *machine, hutch_sandbox **out,
                                 hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    TRY(error_pass(HUTCH_ERR_NOT_FOUND, server_machine_find(machine, call->cancel, &sandbox, err),
                   err));
    TRY(server_machine_claim(call, sandbox, err));
    *out = TAKE_PTR(sandbox);
    return HUTCH_OK;
}

bool server_machine_is_gone(const char *machine)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    return server_machine_find(machine, NULL, &sandbox, NULL) == HUTCH_ERR_NOT_FOUND;
}

hutch_status server_machine_inspect(hutch_sandbox *sandbox, json_t **info, hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    TRY(hutch_sandbox_inspect_with(sandbox, HUTCH_INSPECT_NO_STATS, &text, err));
    *info = json_loads(text, 0, NULL);
    return *info ? HUTCH_OK : error_no_memory(err);
}

hutch_status server_machines_select(const char *owner, const char *label, bool has_stats,
                                    json_t **out, hutch_error **err)
{
    char owned[sizeof(VM_OWNER "=") + MAX_OWNER];
    AUTO_FREE char *text = NULL;
    snprintf(owned, sizeof(owned), VM_OWNER "=%s", owner ?: "");
    const char *const *labels = ARGS(owned, label) + !owner;
    TRY((has_stats ? hutch_sandbox_list_stats : hutch_sandbox_list)(server.provider, labels, &text,
                                                                    err));
    json_t *list = *out = json_loads(text, 0, NULL);
    for (size_t i = json_array_size(list); i-- > 0;)
        if (!*server_machine_label(json_array_get(list, i), VM_OWNER))
            json_array_remove(list, i);
    return list ? HUTCH_OK : error_no_memory(err);
}

hutch_status server_machines_list(const struct api_call *call, json_t **out, hutch_error **err)
{
    return server_machines_select(call ? call->key.owner : NULL, NULL, false, out, err);
}

const char *server_machine_label(const json_t *info, const char *key)
{
    return json_member_text(json_object_get(info, "labels"), key);
}

const char *server_machine_variable(const json_t *info, const char *name)
{
    return json_member_text(json_object_get(info, "env"), name);
}

bool server_label_is_own(const char *key)
{
    return text_starts_with(key, OWN_LABEL);
}

hutch_status server_machine_start_main(hutch_sandbox *sandbox, json_t **info, hutch_error **err)
{
    TRY(server_machine_inspect(sandbox, info, err));
    json_auto_t *words = json_loads(server_machine_variable(*info, VM_COMMAND), 0, NULL);
    AUTO(strv_done) struct strv argv = {0};
    for (size_t i = 0; json_is_string(json_array_get(words, i)); i++)
        strv_add(&argv, json_string_value(json_array_get(words, i)));
    TRY(strv_check(&argv, err));
    if (argv.count == 0 || strcmp(json_member_text(*info, "state"), "running") != 0)
        return HUTCH_OK;

    AUTO(hutch_process_freep) hutch_process *process = NULL;
    if (hutch_process_open(sandbox, VM_PROCESS, &process, NULL) == HUTCH_OK)
        return HUTCH_OK;
    /* It starts at each boot, however it last ended, so the machine need not keep it. */
    bool restarts = strcmp(server_machine_variable(*info, VM_RESTART), "always") == 0;
    hutch_process_options options =
        HUTCH_PROCESS_OPTIONS(.name = VM_PROCESS, .flags = HUTCH_PROCESS_TRANSIENT,
                              .restart = restarts ? HUTCH_RESTART_ALWAYS : HUTCH_RESTART_NO);
    hutch_status status = hutch_process_exec(sandbox, strv_list(&argv), &options, &process, err);
    if (status != HUTCH_ERR_PROCESS_EXITED) /* its log says why */
        return status;
    error_clear(err);
    return HUTCH_OK;
}

hutch_status server_check_labels(const char *const *labels, hutch_error **err)
{
    for (; labels && *labels; labels++)
        if (server_label_is_own(*labels))
            return error_set(err, HUTCH_ERR_INVALID, "the label '%.*s' has a reserved prefix",
                             (int)strcspn(*labels, "="), *labels);
    return HUTCH_OK;
}

hutch_status server_check_size(double cpus, uint64_t memory_bytes, hutch_error **err)
{
    if (cpus > (double)server.quota.cpus || memory_bytes > server.quota.memory_bytes)
        return error_set(err, HUTCH_ERR_QUOTA,
                         "a machine here may have at most %" PRIu64 " CPUs and %" PRIu64 " MiB",
                         server.quota.cpus, server.quota.memory_bytes >> 20);
    return HUTCH_OK;
}

hutch_status server_machine_update(hutch_sandbox *sandbox, const hutch_update_options *options,
                                   hutch_error **err)
{
    if (options->name)
        TRY(server_check_name(options->name, "machine", err));
    TRY(server_check_labels(options->labels, err));
    TRY(server_check_size(options->cpus, options->memory_bytes, err));
    TRY(hutch_check_public_hosts(options->allow, err));
    return hutch_sandbox_update(sandbox, options, err);
}

hutch_status server_machine_set_network(hutch_sandbox *sandbox, hutch_network network,
                                        const char *const *allow, hutch_error **err)
{
    TRY(hutch_check_public_hosts(allow, err));
    return hutch_sandbox_set_network(sandbox, network, allow, err);
}

/* If one of the later steps fails, the periodic sweep does it. */
hutch_status server_machine_destroy(struct api_call *call, const char *machine, hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    TRY(server_machine_open(call, machine, &sandbox, err));
    TRY(hutch_sandbox_destroy(sandbox, err));
    forward_close(call->machine, 0, NULL);
    routes_remove(call->machine, NULL);
    resources_remove_orphans(call->key.owner, call->machine, NULL);
    return HUTCH_OK;
}
