/* Keeps the values of a runtime's credentials out of its box. Unlike a plain sandbox, a runtime is
 * given things that nobody listed: inherited variables, and in self mode its host's arguments. */
#include <sys/stat.h>

#include "action/redact.h"
#include "action/runner/launch.h"
#include "base/io.h"
#include "base/notice.h"
#include "policy/header_rule.h"
#include "tree/credentials.h"

enum {
    MAX_FILE = 1 << 20
};

/* The name of a credential of `record` whose value is in `text`, or NULL. */
static const char *find_value(struct message record, const char *text, size_t size)
{
    MESSAGE_FOREACH (credential, record, RECORD_CREDENTIAL) {
        const char *value = message_string(credential, CREDENTIAL_VALUE);
        size_t length = strlen(value);
        if ((length >= REDACT_MIN_CREDENTIAL || length == size) &&
            memmem(text, size, value, length))
            return message_string(credential, CREDENTIAL_NAME);
    }
    return NULL;
}

static const char *find_in_variable(struct message record, const char *entry)
{
    const char *value = strchr(entry, '=') + 1;
    return find_value(record, value, strlen(value));
}

static const char *find_in_file(struct message record, const char *path)
{
    struct stat info;
    AUTO(buffer_done) struct buffer text = {0};
    if (lstat(path, &info) < 0 || !S_ISREG(info.st_mode) ||
        io_read_file(AT_FDCWD, path, MAX_FILE, &text, NULL) != HUTCH_OK)
        return NULL;
    return find_value(record, buffer_text(&text), text.size);
}

hutch_status plan_read_credentials(struct launch_plan *plan, hutch_error **err)
{
    struct strv *given = &plan->sandbox.lists[OPTION_CREDENTIALS];
    TRY(credentials_put(&plan->credentials, (struct message){0}, strv_list(given), NULL, err));
    if (header_rules_exist(message_of(&plan->credentials)))
        return error_set(err, HUTCH_ERR_UNSUPPORTED, "a runtime cannot have a header rule");

    strv_done(given);
    MESSAGE_FOREACH (credential, message_of(&plan->credentials), RECORD_CREDENTIAL)
        MESSAGE_FOREACH (host, credential, CREDENTIAL_DESTINATION)
            strv_addf(given, "%s@%s=%s", message_string(credential, CREDENTIAL_NAME), host.data,
                      message_string(credential, CREDENTIAL_VALUE));
    plan->sandbox.public.credentials = strv_list(given);
    return strv_check(given, err);
}

bool plan_withholds_variable(const struct launch_plan *plan, const char *entry)
{
    if (credentials_change_variable(plan->sandbox.public.credentials, entry))
        return true;
    const char *name = find_in_variable(message_of(&plan->credentials), entry);
    if (name)
        notice("the runtime does not inherit %.*s, which holds the value of credential '%s'",
               (int)strcspn(entry, "="), entry, name);
    return name != NULL;
}

bool plan_withholds_file(const struct launch_plan *plan, const char *path)
{
    return plan->credentials.size && find_in_file(message_of(&plan->credentials), path);
}

static hutch_status check_variables(struct message record, const char *const *entries,
                                    hutch_error **err)
{
    TRY(credentials_check_variables(record, entries, err));
    for (; entries && *entries; entries++) {
        const char *name = find_in_variable(record, *entries);
        if (name)
            return error_explain(err, HUTCH_ERR_INVALID, "leave it out, or make it a credential",
                                 "variable '%.*s' would give the box the value of credential '%s'",
                                 (int)strcspn(*entries, "="), *entries, name);
    }
    return HUTCH_OK;
}

/* `rest` is "", or a path in the mount that starts with a slash. */
static hutch_status check_file(const struct launch_plan *plan, const hutch_mount *mount,
                               const char *rest, hutch_error **err)
{
    AUTO(strv_done) struct strv paths = {0};
    strv_addf(&paths, "%s%s", mount->host, rest);
    strv_addf(&paths, "%s%s", mount->path, rest);
    TRY(strv_check(&paths, err));
    const char *name = find_in_file(message_of(&plan->credentials), paths.items[0]);
    if (!name || plan_find_mount(plan, paths.items[1]) != mount)
        return HUTCH_OK;
    return error_explain(err, HUTCH_ERR_PRECONDITION,
                         "move that file, or mount only the folders that the app needs",
                         "the mount of %s would give the box the value of credential '%s', in %s",
                         mount->host, name, paths.items[0]);
}

/* A mount that the user has named shows the files, such as .env, that an implicit one hides. */
static hutch_status check_mount(const struct launch_plan *plan, const hutch_mount *mount,
                                hutch_error **err)
{
    AUTO(credentials_done) struct credentials found = {0};
    AUTO(closedirp) DIR *folder = io_open_dir(AT_FDCWD, mount->host);
    if (!folder)
        return check_file(plan, mount, "", err);
    TRY(credentials_find(dirfd(folder), mount->host, &found, err));
    for (size_t i = 0; i < found.hidden.count; i++)
        TRY(check_file(plan, mount, found.hidden.items[i] + strlen("."), err));
    return HUTCH_OK;
}

hutch_status plan_check_credentials(const struct launch_plan *plan, hutch_error **err)
{
    const hutch_sandbox_options *box = &plan->sandbox.public;
    struct message record = message_of(&plan->credentials);
    if (!record.size)
        return HUTCH_OK;

    for (const char *const *word = strv_list(&plan->argv); *word; word++) {
        const char *name = find_value(record, *word, strlen(*word));
        if (name)
            return error_explain(err, HUTCH_ERR_INVALID, "have the program read the variable",
                                 "the runtime's command holds the value of credential '%s'", name);
    }
    TRY(check_variables(record, strv_list(&plan->env), err));
    TRY(check_variables(record, box->env, err));
    TRY(check_variables(record, box->secrets, err));
    for (size_t i = 0; i < box->mount_count; i++)
        if (box->mounts[i].mode != SANDBOX_MOUNT_IMPLICIT)
            TRY(check_mount(plan, &box->mounts[i], err));
    return HUTCH_OK;
}
