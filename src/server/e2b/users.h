/* Whom a call into a sandbox acts as. */
#pragma once

#include "server/e2b/e2b.h"

/* The user that the call names, in its query or in Basic authentication, as the `user` of a command
 * or a file call. It is NULL for the sandbox's own, whether that is named or not. */
hutch_status e2b_user_of(struct e2b_call *call, const char **out, hutch_error **err);
/* "root", or NULL where the box has only its own user. */
const char *e2b_root(struct e2b_sandbox *sandbox);

/* Where there is no builder, an image has no account for `user`. That name then means the image's
 * own user, and this gives the working directory that stands for its home. Otherwise it is NULL. */
const char *e2b_stand_in_home(const struct e2b_sandbox *sandbox);
