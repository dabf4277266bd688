/* The query of a URL, as HTML forms encode it. */
#pragma once

#include "base/json.h"

/* An object of strings, from what follows the "?". Of two with one name, the later wins. A value is
 * any bytes but NUL. */
hutch_status query_parse(const char *text, json_t **out, hutch_error **err);
