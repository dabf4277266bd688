/* Where a credential may be sent: [METHOD[|METHOD...] ]HOST[:PORT][/PATH]. */
#pragma once

#include "policy/policy.h"

struct destination {
    char methods[64]; /* "" for any */
    struct rule host; /* a name, with its port */
    char path[256];   /* a glob for the start of the path; "" for any */
};

hutch_status destination_parse(const char *text, struct destination *out, hutch_error **err);
/* Appends it in canonical form. */
void destination_print(const struct destination *destination, struct buffer *out);
/* Puts its host as a RECORD_ALLOW. */
void destination_put_host(struct buffer *out, const struct destination *destination);

/* Refuses a wildcard beneath which anyone can get a name, as the Public Suffix List tells. */
hutch_status destination_check_width(const struct destination *destination, hutch_error **err);

bool destination_has_host(const struct destination *destination, const char *host, uint16_t port);
/* `target` is as it was sent. One that a server might read as another path matches no PATH. */
bool destination_has_request(const struct destination *destination, const char *method,
                             const char *target);
