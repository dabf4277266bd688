#include "mcp/machine.h"

#include "base/handles.h"
#include "base/io.h"
#include "base/redact.h"

#define TAG_PREFIX "mcp-"

enum {
    MIN_SECRET_LINE = 8
};

hutch_status mcp_tag_new(struct mcp_tag *out, hutch_error **err)
{
    *out = (struct mcp_tag){TAG_PREFIX};
    return io_random_hex(out->text + strlen(TAG_PREFIX), sizeof(out->text) - strlen(TAG_PREFIX),
                         err);
}

void mcp_machine_done(struct mcp_machine *machine)
{
    hutch_sandbox_free(machine->sandbox);
    strv_done(&machine->secrets);
    buffer_done(&machine->sync_remark);
    pthread_mutex_destroy(&machine->lock);
}

/* The others have no snapshots, or can only make a new box from one. */
static bool can_restore(const hutch_provider *provider)
{
    return provider == hutch_local();
}

hutch_status mcp_snapshots(hutch_provider *provider, const struct mcp_tag *tag, struct strv *out,
                           hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    TRY(hutch_snapshot_list(provider, &text, err));
    json_auto_t *snapshots = json_loads(text, 0, NULL);
    size_t size = strlen(tag->text);
    for (size_t i = 0; i < json_array_size(snapshots); i++) {
        const char *name = json_member_text(json_array_get(snapshots, i), "name");
        if (strncmp(name, tag->text, size) == 0 && name[size] == '-')
            strv_add(out, name);
    }
    return snapshots ? strv_check(out, err) : error_no_memory(err);
}

/* What has gone already needs no removing. */
static hutch_status unless_gone(hutch_status status, hutch_error **err)
{
    if (status != HUTCH_ERR_NOT_FOUND)
        return status;
    error_clear(err);
    return HUTCH_OK;
}

hutch_status mcp_sweep(hutch_provider *provider, const struct mcp_tag *tag, hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *sandbox = NULL;
    TRY(unless_gone(hutch_sandbox_connect(provider, tag->text, NULL, &sandbox, err), err));
    hutch_status status = sandbox ? hutch_sandbox_destroy(sandbox, err) : HUTCH_OK;
    if (status != HUTCH_OK) /* its changes could not be kept, but nothing of it may go on running */
        hutch_sandbox_stop(sandbox, NULL);
    TRY(status);

    AUTO(strv_done) struct strv names = {0};
    if (can_restore(provider))
        TRY(mcp_snapshots(provider, tag, &names, err));
    for (size_t i = 0; i < names.count; i++)
        TRY(unless_gone(hutch_snapshot_remove(provider, names.items[i], err), err));
    return HUTCH_OK;
}

static void describe_network(struct buffer *out, const json_t *facts)
{
    const json_t *allow = json_object_get(facts, "allow");
    const char *network = json_member_text(facts, "network");
    if (strcmp(network, "all") == 0)
        buffer_printf(out, "It can reach the Internet, by TCP.");
    else if (strcmp(network, "list") == 0 &&
             json_object_size(json_object_get(facts, "credentials")))
        buffer_printf(out, "It has no network but for its credentials' hosts%s.",
                      json_array_size(allow) ? " and its allow list" : "");
    else
        buffer_printf(out, json_array_size(allow) ? "It has no network but for its allow list."
                                                  : "It has no network.");
    for (size_t i = 0; i < json_array_size(allow); i++)
        buffer_printf(out, "%s%s",
                      i ? ", " : " Allowed: ", json_string_value(json_array_get(allow, i)));
    buffer_printf(out, "\n");
}

static void describe_credentials(struct buffer *out, const json_t *facts)
{
    json_t *credentials = json_object_get(facts, "credentials"), *hosts;
    const char *name;
    bool has_placeholder = false;
    json_object_foreach (credentials, name, hosts) {
        if (json_array_size(hosts) == 0) /* a header rule */
            continue;
        has_placeholder = true;
        buffer_printf(out, "$%s is a placeholder for a credential, for ", name);
        for (size_t i = 0; i < json_array_size(hosts); i++)
            buffer_printf(out, "%s%s", i ? ", " : "", json_string_value(json_array_get(hosts, i)));
        buffer_printf(out, ".\n");
    }
    if (has_placeholder)
        buffer_printf(out,
                      "Use a placeholder as if it were real: outside the sandbox, it is replaced "
                      "in the headers and the query of HTTPS requests to its hosts. You "
                      "cannot read the real value, or change the hosts.\n");
}

/* Returns whether one is copy-on-write. The host's side of them is none of the model's concern. */
static bool describe_mounts(struct buffer *out, const json_t *facts)
{
    const json_t *mounts = json_object_get(facts, "mounts");
    bool has_cow = false;
    for (size_t i = 0; i < json_array_size(mounts); i++) {
        const json_t *mount = json_array_get(mounts, i);
        const char *mode = json_member_text(mount, "mode");
        bool is_cow = strcmp(mode, "cow") == 0;
        buffer_printf(out, "%s is the user's, and %s.\n", json_member_text(mount, "path"),
                      is_cow ? "what you write there waits in the sandbox for them to review"
                      : strcmp(mode, "rw") == 0 ? "what you write there changes their files at once"
                                                : "is read-only");
        has_cow |= is_cow;
    }
    return has_cow;
}

/* A search or a patch shows a secret of several lines one line at a time, so each line counts too.
 * The mark stands for itself, so that text can be redacted twice. */
static hutch_status collect_secrets(struct mcp_machine *machine, hutch_error **err)
{
    struct strv *out = &machine->secrets;
    for (const char *const *secret = hutch_sandbox_secrets(machine->sandbox); *secret; secret++) {
        strv_add(out, *secret);
        for (const char *line = strchr(*secret, '\n') ? *secret : ""; *line;) {
            size_t size = strcspn(line, "\r\n");
            if (size >= MIN_SECRET_LINE)
                strv_addf(out, "%.*s", (int)size, line);
            line += size + strspn(line + size, "\r\n");
        }
    }
    if (out->count)
        strv_add(out, REDACT_MARK);
    return strv_check(out, err);
}

hutch_status mcp_offer_machine(struct mcp_toolbox *toolbox, struct mcp_machine *machine,
                               hutch_error **err)
{
    AUTO_FREE char *text = NULL;
    TRY(hutch_sandbox_inspect_with(machine->sandbox, HUTCH_INSPECT_NO_STATS, &text, err));
    json_auto_t *facts = json_loads(text, 0, NULL);
    if (!facts)
        return error_no_memory(err);

    TRY(collect_secrets(machine, err));
    hutch_command_defaults defaults = HUTCH_COMMAND_DEFAULTS(.shell = "bash");
    TRY(hutch_sandbox_set_defaults(machine->sandbox, &defaults, err));

    struct buffer *out = &toolbox->instructions;
    const char *name = hutch_sandbox_name(machine->sandbox) ?: hutch_sandbox_id(machine->sandbox);
    buffer_printf(out,
                  "These tools act in one Linux sandbox, %s, and not on the user's computer. %s "
                  "Only the user can change its limits, mounts and network.\n",
                  name,
                  strcmp(name, machine->tag.text) == 0
                      ? "It is deleted, with all its files, when this server ends."
                      : "It keeps its files when this server ends.");
    buffer_printf(out, "Commands and relative paths start at %s.\n",
                  json_member_text(facts, "cwd"));
    describe_network(out, facts);
    bool is_shut_in = strcmp(json_member_text(facts, "network"), "none") == 0;
    if (!is_shut_in)
        describe_credentials(out, facts);
    bool has_cow = describe_mounts(out, facts);
    TRY(buffer_check(out, err));

    TRY(mcp_toolbox_define(toolbox, mcp_command_tools, is_shut_in ? MCP_OPEN_WORLD : 0, machine,
                           err));
    TRY(mcp_toolbox_define(toolbox, mcp_code_tools, is_shut_in ? MCP_OPEN_WORLD : 0, machine, err));
    TRY(mcp_toolbox_define(toolbox, mcp_file_tools, 0, machine, err));
    TRY(mcp_toolbox_define(toolbox, mcp_find_tools, 0, machine, err));
    /* A snapshot's files count against no limit, so each would be room beyond the disk's size. */
    if (can_restore(hutch_sandbox_provider(machine->sandbox)) &&
        !json_member_count(facts, "diskBytes"))
        TRY(mcp_toolbox_define(toolbox, mcp_snapshot_tools, 0, machine, err));
    if (has_cow)
        TRY(mcp_toolbox_define(toolbox, mcp_review_tools, 0, machine, err));
    for (struct mcp_tool *tool = toolbox->tools; has_cow && tool; tool = tool->next)
        if (tool->payload == machine)
            tool->prepare = mcp_sync;
    return HUTCH_OK;
}
