/* The only file of the core that names a dialect. */
#include "server/dialect.h"

extern const struct dialect boxd_dialect, e2b_dialect;

const struct dialect *const dialects[] = {&e2b_dialect, &boxd_dialect, NULL};
