#include "base/handles.h"
#include "cli/create_flags.h"
#include "cli/table.h"

struct context_flags {
    struct common_flags common;
    hutch_context_options options;
    struct strv env;
};
#define AT(member) offsetof(struct context_flags, member)

static const struct flag context_flag_table[] = {
    {"language", "LANGUAGE", "python (the default), javascript, typescript or bash", NULL,
     AT(options.language), 'l'},
    {"cwd", "DIR", "where it starts (default: the box's folder)", NULL, AT(options.cwd), 'w'},
    {"env", "NAME[=VALUE]", "set a variable; NAME alone passes on yours", take_variable, AT(env),
     'e'},
    {"user", "NAME|UID[:GID]", "who runs it (default: the box's user)", NULL, AT(options.user),
     'u'},
    {0},
};

static void context_flags_done(struct context_flags *flags)
{
    strv_done(&flags->env);
}

/* `name` is NULL if it was not given. */
typedef hutch_status context_fn(hutch_sandbox *sandbox, const char *name,
                                struct context_flags *flags, hutch_error **err);

static hutch_status create(hutch_sandbox *sandbox, const char *name, struct context_flags *flags,
                           hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    flags->options.name = name;
    flags->options.env = strv_list(&flags->env);
    TRY(hutch_context_create(sandbox, &flags->options, &text, err));
    json_auto_t *context = json_loads(text, 0, NULL);
    return cli_print_line(flags->common.json ? text : json_member_text(context, "name"), err);
}

static void add_row(struct table *table, const json_t *context)
{
    table_add_member(table, context, "name");
    table_add_member(table, context, "language");
    table_add_member(table, context, "state");
    strv_addf(&table->cells, "%ju", (uintmax_t)json_member_count(context, "executionCount"));
    table_add_member(table, context, "cwd");
}

static hutch_status list(hutch_sandbox *sandbox, const char *name, struct context_flags *flags,
                         hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    TRY(hutch_context_list(sandbox, &text, err));
    if (flags->common.json)
        return cli_print_line(text, err);
    return table_print_list(text, ARGS("NAME", "LANGUAGE", "STATE", "CELLS", "CWD"), add_row, err);
}

static hutch_status restart(hutch_sandbox *sandbox, const char *name, struct context_flags *flags,
                            hutch_error **err)
{
    return hutch_context_restart(sandbox, name, err);
}

static hutch_status remove_context(hutch_sandbox *sandbox, const char *name,
                                   struct context_flags *flags, hutch_error **err)
{
    return hutch_context_remove(sandbox, name, err);
}

static int subcommand(const struct command *self, char **argv, struct args_shape shape,
                      context_fn *act)
{
    AUTO(context_flags_done)
    struct context_flags flags = {COMMON_FLAGS_INIT, HUTCH_CONTEXT_OPTIONS()};
    bool reports = act == create || act == list;
    struct flag_group groups[] = {{"The context", context_flag_table, &flags},
                                  reports ? REPORT_FLAG_GROUP(&flags.common)
                                          : PROVIDER_FLAG_GROUP(&flags.common),
                                  {0}};
    AUTO(args_done) struct args args = {0};
    if (!args_read(self, argv, act == create ? groups : groups + 1, shape, &args))
        return args.help ? 0 : EXIT_USAGE;

    hutch_error *err = NULL;
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    hutch_status status =
        hutch_sandbox_connect(flags.common.provider, args.words.items[0], NULL, &sandbox, &err);
    if (status == HUTCH_OK)
        status = act(sandbox, args.words.items[1], &flags, &err);
    return cli_finish(status, &err);
}

static int create_main(const struct command *self, char **argv)
{
    return subcommand(self, argv, (struct args_shape){1, 2}, create);
}

static int ls_main(const struct command *self, char **argv)
{
    return subcommand(self, argv, (struct args_shape){1, 1}, list);
}

static int restart_main(const struct command *self, char **argv)
{
    return subcommand(self, argv, (struct args_shape){2, 2}, restart);
}

static int rm_main(const struct command *self, char **argv)
{
    return subcommand(self, argv, (struct args_shape){2, 2}, remove_context);
}

static const struct command *const subcommands[] = {
    &(const struct command){
        "context create", "BOX [NAME] [FLAGS]", "Start a context, and print its name",
        "'hutch eval' makes one too, with the box's folder and variables.", create_main},
    &(const struct command){"context ls", "BOX [FLAGS]", "List a machine's contexts", NULL,
                            ls_main},
    &(const struct command){"context restart", "BOX NAME [FLAGS]",
                            "Drop a context's state, and kill all that it started", NULL,
                            restart_main},
    &(const struct command){"context rm", "BOX NAME [FLAGS]",
                            "Remove a context, and kill all that it started", NULL, rm_main},
    NULL,
};

static int context_main(const struct command *self, char **argv)
{
    return cli_dispatch(self, subcommands, argv);
}

const struct command context_command = {
    .name = "context",
    .summary = "Manage the interpreters that 'hutch eval' keeps",
    .main = context_main,
};
