/* Changes to what a sandbox was created with. */
#pragma once

#include "base/reserved.h"
#include "protocol/record.h"

/* As hutch_update_options, and with what a sandbox that is found by its key can be given too. */
struct amendment {
    const char *name;
    const char *const *labels; /* in order: KEY=VALUE sets one, and KEY removes it */
    double cpus;
    uint64_t memory_bytes;
    /* NAME=VALUE, each in place of any variable or secret of that name. NAME removes it. */
    const char *const *env, *const *secrets;
    /* RECORD_MOUNT fields, in place of its toolchains'; or NULL. Only for the local provider. */
    const struct buffer *toolchains;
    const char *const *credentials, *const *revoked;
    const struct buffer *policy; /* RECORD_NETWORK_TAGS; or NULL. Only for the local provider */
    bool nests; /* gives it RECORD_NESTED, and needs `restart`; only for the local provider */
    bool restart;
};

static inline bool amendment_has_credentials(const struct amendment *amendment)
{
    return (amendment->credentials && *amendment->credentials) ||
           (amendment->revoked && *amendment->revoked);
}

/* For providers: appends `record` as amended. */
hutch_status amendment_apply(const struct amendment *amendment, struct message record,
                             struct buffer *out, hutch_error **err);
