/* hutch key. */
#include <hutch/command.h>

#include "base/clock.h"
#include "cli/cli.h"
#include "cli/common_flags.h"
#include "cli/table.h"
#include "server/api_keys.h"
#include "server/ledger.h"
#include "wire/url.h"

#define DEFAULT_URL "http://127.0.0.1:9443"

struct key_flags {
    const char *owner, *dialect, *url;
    bool prints_variables;
    uint64_t expires_ms;
    struct common_flags common;
};

#define AT(member) offsetof(struct key_flags, member)

static hutch_status print_variables(const struct dialect *dialect, const char *url,
                                    const char *secret, hutch_error **err)
{
    AUTO(strv_done) struct strv variables = {0};
    AUTO(buffer_done) struct buffer lines = {0};
    dialect->put_variables(url, secret, &variables);
    TRY(strv_check(&variables, err));
    for (size_t i = 0; i < variables.count; i++) {
        AUTO_FREE char *quoted = NULL;
        char *value = variables.items[i], *name = strsep(&value, "=");
        TRY(hutch_shell_quote(value, &quoted, err));
        buffer_printf(&lines, "%sexport %s=%s", i ? "\n" : "", name, quoted);
    }
    TRY(buffer_check(&lines, err));
    return cli_print_line(buffer_text(&lines), err);
}

static hutch_status create(const char *name, const struct key_flags *flags, hutch_error **err)
{
    const struct dialect *const *dialect = dialects;
    while (*dialect && strcmp((*dialect)->name, flags->dialect) != 0)
        dialect++;
    if (!*dialect)
        return error_explain(err, HUTCH_ERR_INVALID, "give --for boxd or --for e2b",
                             "hutch does not serve the API of '%s'", flags->dialect);
    struct url url;
    if (flags->url && (!url_parse(flags->url, "http", &url) || url.target[*url.target == '/']))
        return error_explain(err, HUTCH_ERR_INVALID, "write it like " DEFAULT_URL,
                             "'%s' is not a server's URL", flags->url);
    AUTO_FREE char *base = strdup(flags->url ?: DEFAULT_URL);
    if (!base)
        return error_no_memory(err);
    if (flags->url && *url.target)
        base[strlen(base) - 1] = '\0';

    struct key key;
    char secret[KEY_SECRET_SIZE];
    TRY(ledger_open(flags->common.provider, err));
    struct key_options options = {*dialect, name, flags->expires_ms, .owner = flags->owner ?: name};
    TRY(key_create(&options, &key, secret, err));
    return flags->prints_variables || flags->url ? print_variables(*dialect, base, secret, err)
                                                 : cli_print_line(secret, err);
}

static int create_main(const struct command *self, char **argv)
{
    static const struct flag table[] = {
        {"for", "boxd|e2b", "whose SDKs will use it (default: boxd)", NULL, AT(dialect), 0},
        {"env", NULL, "print the variables that those need, for a shell's eval", NULL,
         AT(prints_variables), 0},
        {"url", "URL", "the same, for a server that is not at " DEFAULT_URL, NULL, AT(url), 0},
        {"owner", "NAME", "whose machines it reaches (default: its own name)", NULL, AT(owner), 0},
        {"expires", "DURATION", "how long it works (default: until it is removed)", take_duration,
         AT(expires_ms), 0},
        {0},
    };
    struct key_flags flags = {.dialect = "boxd", .common = COMMON_FLAGS_INIT};
    struct flag_group groups[] = {
        {"Flags", table, &flags}, PROVIDER_FLAG_GROUP(&flags.common), {0}};
    AUTO(args_done) struct args args = {0};
    hutch_error *err = NULL;
    if (!args_read(self, argv, groups, (struct args_shape){1, 1}, &args))
        return args.help ? 0 : EXIT_USAGE;
    return cli_finish(create(args.words.items[0], &flags, &err), &err);
}

static void add_row(struct table *table, const json_t *key)
{
    uint64_t expires_at = json_member_count(key, "expiresAt");
    table_add_member(table, key, "id");
    table_add_member(table, key, "name");
    table_add_member(table, key, "owner");
    table_add_member(table, key, "prefix");
    table_add_moment(table, key, "createdAt");
    table_add_moment(table, key, "usedAt");
    if (expires_at && expires_at <= clock_wall())
        strv_add(&table->cells, "expired");
    else
        table_add_moment(table, key, "expiresAt");
}

static hutch_status list(const struct key_flags *flags, hutch_error **err)
{
    static const char *const titles[] = {"ID",  "NAME", "OWNER",   "PREFIX",
                                         "AGE", "USED", "EXPIRES", NULL};
    json_t *keys;
    AUTO_FREE char *text = NULL;
    TRY(ledger_open(flags->common.provider, err));
    TRY(keys_list(flags->owner, &keys, err));
    TRY(json_finish(keys, &text, err));
    return flags->common.json ? cli_print_json(text, err)
                              : table_print_list(text, titles, add_row, err);
}

static int ls_main(const struct command *self, char **argv)
{
    static const struct flag table[] = {
        {"owner", "NAME", "only that owner's", NULL, AT(owner), 0},
        {0},
    };
    struct key_flags flags = {.common = COMMON_FLAGS_INIT};
    struct flag_group groups[] = {{"Flags", table, &flags}, REPORT_FLAG_GROUP(&flags.common), {0}};
    AUTO(args_done) struct args args = {0};
    hutch_error *err = NULL;
    if (!args_read(self, argv, groups, (struct args_shape){0, 0}, &args))
        return args.help ? 0 : EXIT_USAGE;
    return cli_finish(list(&flags, &err), &err);
}

static int rm_main(const struct command *self, char **argv)
{
    struct common_flags common = COMMON_FLAGS_INIT;
    struct flag_group groups[] = {PROVIDER_FLAG_GROUP(&common), {0}};
    AUTO(args_done) struct args args = {0};
    hutch_error *err = NULL;
    if (!args_read(self, argv, groups, (struct args_shape){1, ARGS_MAX_WORDS}, &args))
        return args.help ? 0 : EXIT_USAGE;
    if (ledger_open(common.provider, &err) != HUTCH_OK)
        return cli_fail(err, EXIT_FAILURE);
    int code = 0;
    for (size_t i = 0; i < args.words.count; i++)
        code |= cli_finish(key_remove(args.words.items[i], NULL, &err), &err);
    return code;
}

static const struct command *const subcommands[] = {
    &(const struct command){.name = "key create",
                            .usage = "NAME [FLAGS]",
                            .summary = "Make a key and print it, this once",
                            .details = "Keys with one owner share machines, snapshots and disks. "
                                       "With\n--provider kubernetes they are kept in the cluster.",
                            .main = create_main},
    &(const struct command){
        .name = "key ls", .usage = "[FLAGS]", .summary = "List the keys", .main = ls_main},
    &(const struct command){.name = "key rm",
                            .usage = "ID...",
                            .summary = "Revoke keys, and end their calls",
                            .details = "Their owners' machines stay, as do keys that they made.",
                            .main = rm_main},
    NULL,
};

static int key_main(const struct command *self, char **argv)
{
    int code = cli_dispatch(self, subcommands, argv);
    ledger_close();
    return code;
}

const struct command key_command = {
    .name = "key", .summary = "Make and revoke the server's API keys", .main = key_main};
