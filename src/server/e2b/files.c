#include "server/e2b/plan.h"

const struct e2b_route e2b_file_routes[] = {
    {0},
};
