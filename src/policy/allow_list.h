/* Allow lists as users write them, in which @NAME stands for the hosts of a registry or a forge. */
#pragma once

#include "policy/policy.h"

struct named_list {
    const char *name; /* with its @; NULL ends the table */
    const char *const *entries;
};

extern const struct named_list named_lists[];

/* Adds those of `allow`, which may be NULL, that `out` lacks, with each @NAME's entries in its
 * place. It stops past POLICY_MAX_ENTRIES, which policy_put then refuses. */
hutch_status allow_list_expand(const char *const *allow, struct strv *out, hutch_error **err);

/* policy_put, for a list that has not been expanded. */
hutch_status allow_list_put(struct buffer *out, hutch_network network, const char *const *allow,
                            hutch_error **err);

/* As policy_put, for the policy of `record` with `more` allowed too. NONE becomes a list. */
hutch_status allow_list_extend(struct buffer *out, struct message record, const char *const *more,
                               hutch_error **err);
