#include "server/e2b/plan.h"

hutch_status e2b_template_plan(struct e2b_call *call, const char *name, struct e2b_plan *plan,
                               hutch_error **err)
{
    if (strcmp(name, "base") != 0 && strcmp(name, "code-interpreter-v1") != 0)
        return error_set(err, HUTCH_ERR_NOT_FOUND, "template '%.80s' not found", name);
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

const struct e2b_route e2b_template_routes[] = {
    {0},
};
