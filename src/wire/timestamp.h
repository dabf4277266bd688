/* Times as RFC 3339 writes them, from and to milliseconds since the epoch. */
#pragma once

#include "base/json.h"

/* A JSON string, in UTC. NULL when memory runs out. */
json_t *timestamp_json(uint64_t ms);
/* Digits beyond the millisecond are dropped. */
bool timestamp_parse(const char *text, int64_t *ms);
