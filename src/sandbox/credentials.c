#include "sandbox/credentials.h"

#include "base/env.h"
#include "base/thread.h"
#include "policy/header_rule.h"
#include "protocol/trust.h"

static void add_trust(struct strv *env, const char *java_options)
{
    for (const char *const *name = ARGS(TRUST_EXTRA_VARIABLES); *name; name++)
        strv_addf(env, "%s=" TRUST_PATH(TRUST_EXTRA), *name);
    for (const char *const *name = ARGS(TRUST_BUNDLE_VARIABLES); *name; name++)
        strv_addf(env, "%s=" TRUST_PATH(TRUST_BUNDLE), *name);
    strv_add(env, "SYSTEM_WGETRC=" TRUST_PATH(TRUST_WGETRC));
    strv_addf(env, "JAVA_TOOL_OPTIONS=-Djavax.net.ssl.trustStore=" TRUST_PATH(TRUST_STORE) "%s%s",
              java_options ? " " : "", java_options ?: "");
}

hutch_status credentials_adopt(hutch_sandbox *sandbox, struct message record, hutch_error **err)
{
    AUTO(strv_done) struct strv env = {0};
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL)
        if (message_has(credential, CREDENTIAL_VALUE))
            strv_addf(&env, "%s=%s", message_string(credential, CREDENTIAL_NAME),
                      message_string(credential, CREDENTIAL_PLACEHOLDER));
    if (credentials_have_value(record))
        add_trust(&env, env_get(strv_list(&sandbox->env), "JAVA_TOOL_OPTIONS"));
    TRY(strv_check(&env, err));

    LOCKED(&sandbox->lock);
    struct strv old = sandbox->credential_env;
    sandbox->credential_env = env;
    env = old;
    return HUTCH_OK;
}

bool credentials_set_variable(hutch_sandbox *sandbox, const char *entry)
{
    LOCKED(&sandbox->lock);
    return env_has_name_of(strv_list(&sandbox->credential_env), entry);
}

hutch_status credentials_check_network(struct message record, const char *const *changes,
                                       hutch_error **err)
{
    while (changes && *changes && is_header_rule(*changes))
        changes++;
    if (changes && *changes && record_network(record) == HUTCH_NETWORK_NONE)
        return error_explain(err, HUTCH_ERR_INVALID,
                             "for its credentials' hosts alone, give it an empty list: --allow ''",
                             "a box with no network cannot use a credential");
    return HUTCH_OK;
}

json_t *credentials_json(struct message record)
{
    json_auto_t *object = json_object();
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL) {
        if (!credential_is_live(credential))
            continue;
        json_t *hosts = json_array();
        if (json_object_set_new(object, message_string(credential, CREDENTIAL_NAME), hosts) < 0)
            return NULL;
        MESSAGE_FOREACH (destination, credential, CREDENTIAL_DESTINATION)
            if (json_array_append_new(hosts, json_text(destination.data)) < 0)
                return NULL;
    }
    return json_incref(object);
}
