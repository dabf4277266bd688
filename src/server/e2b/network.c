#include "server/e2b/plan.h"

hutch_status e2b_network_plan(struct e2b_call *call, struct e2b_plan *plan, hutch_error **err)
{
    return HUTCH_OK;
}

const struct e2b_route e2b_network_routes[] = {
    {0},
};
