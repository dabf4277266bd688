#include "server/e2b/snapshots.h"

hutch_status e2b_template_plan(struct e2b_call *call, const char *name, struct e2b_plan *plan,
                               hutch_error **err)
{
    if (strcmp(name, "base") != 0 && strcmp(name, "code-interpreter-v1") != 0)
        return e2b_snapshot_plan(call, name, plan, err);
    plan->machine.options.user = "user";
    plan->machine.options.cwd = "/home/user";
    if (json_object_update_new(plan->record, json_pack("{ss ss}", "template", name, "alias", name)))
        return error_no_memory(err);
    return HUTCH_OK;
}

hutch_status e2b_template_await(struct e2b_sandbox *sandbox, hutch_cancel *cancel,
                                hutch_error **err)
{
    return HUTCH_OK;
}

static hutch_status delete_template(struct e2b_call *call, hutch_error **err)
{
    return e2b_snapshot_delete(call, call->parts[0], err);
}

const struct e2b_route e2b_template_routes[] = {
    {"templates.Delete", "DELETE", "/templates/*", delete_template},
    {0},
};
