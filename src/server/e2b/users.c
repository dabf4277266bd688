#include "server/e2b/users.h"

#include <strings.h>

#include "server/e2b/templates/template_store.h"
#include "wire/encoding.h"

hutch_status e2b_user_of(struct e2b_call *call, const char **out, hutch_error **err)
{
    AUTO(buffer_done) struct buffer pair = {0};
    const char *header = e2b_header(call, "authorization"), *name = e2b_query(call, "username");
    if (!name && strncasecmp(header, "Basic ", 6) == 0) {
        TRY(decode_base64(slice_of(header + 6), "the user's name", HUTCH_ERR_AUTH, &pair, err));
        const char *text = buffer_text(&pair);
        name = arena_printf(&call->api.arena, "%.*s", (int)strcspn(text, ":"), text);
    }
    bool is_own = !name || !*name ||
                  strcmp(name, json_member_text(call->sandbox.info, "user")) == 0 ||
                  (strcmp(name, "user") == 0 && e2b_stand_in_home(&call->sandbox));
    *out = is_own ? NULL : name;
    return arena_check(&call->api.arena, err);
}

const char *e2b_root(struct e2b_sandbox *sandbox)
{
    return json_is_true(json_object_get(sandbox->info, "sudo")) ? "root" : NULL;
}

const char *e2b_stand_in_home(const struct e2b_sandbox *sandbox)
{
    return templates_can_be_built() ? NULL : json_member_text(sandbox->info, "cwd");
}
