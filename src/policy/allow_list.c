#include "policy/allow_list.h"

#include <string.h>
#include <strings.h>

#define BLANKS " \t\r\n"

/* Each has what its usual client needs to download. None has a wildcard over names that anyone may
 * register, since a box can send data to those. */
/* clang-format off */
const struct named_list named_lists[] = {
    {"@npm", ARGS("registry.npmjs.org", "registry.yarnpkg.com", "repo.yarnpkg.com")},
    {"@jsr", ARGS("jsr.io", "npm.jsr.io")},
    {"@pypi", ARGS("pypi.org", "files.pythonhosted.org")},
    {"@conda", ARGS("conda.anaconda.org", "repo.anaconda.com")},
    {"@crates", ARGS("crates.io", "index.crates.io", "static.crates.io", "static.rust-lang.org")},
    {"@go", ARGS("proxy.golang.org", "sum.golang.org")},
    {"@maven", ARGS("repo.maven.apache.org", "repo1.maven.org", "plugins.gradle.org",
                    "plugins-artifacts.gradle.org", "services.gradle.org")},
    {"@rubygems", ARGS("rubygems.org", "index.rubygems.org")},
    {"@nuget", ARGS("api.nuget.org", "globalcdn.nuget.org")},
    {"@packagist", ARGS("packagist.org", "repo.packagist.org")},
    {"@debian", ARGS("deb.debian.org", "security.debian.org")},
    {"@ubuntu", ARGS("archive.ubuntu.com", "*.archive.ubuntu.com", "security.ubuntu.com",
                     "ports.ubuntu.com")},
    {"@alpine", ARGS("dl-cdn.alpinelinux.org")},
    {"@github", ARGS("github.com", "api.github.com", "codeload.github.com",
                     "raw.githubusercontent.com", "objects.githubusercontent.com",
                     "release-assets.githubusercontent.com")},
    {"@gitlab", ARGS("gitlab.com")},
    {"@bitbucket", ARGS("bitbucket.org", "api.bitbucket.org")},
    {"@codeberg", ARGS("codeberg.org")},
    {0},
};
/* clang-format on */

static void add_once(struct strv *out, const char *entry)
{
    for (size_t i = 0; i < out->count; i++)
        if (strcmp(out->items[i], entry) == 0)
            return;
    strv_add(out, entry);
}

static hutch_status add_named(struct strv *out, const char *name, hutch_error **err)
{
    size_t size = strcspn(name, BLANKS);
    bool is_one_word = !name[size + strspn(name + size, BLANKS)];
    for (const struct named_list *list = named_lists; is_one_word && list->name; list++) {
        if (strlen(list->name) != size || strncasecmp(list->name, name, size) != 0)
            continue;
        for (const char *const *entry = list->entries; *entry; entry++)
            add_once(out, *entry);
        return HUTCH_OK;
    }
    return error_explain(err, HUTCH_ERR_INVALID, "'hutch network lists' shows them",
                         "'%.300s' is not one of the named lists", name);
}

hutch_status allow_list_expand(const char *const *allow, struct strv *out, hutch_error **err)
{
    for (; allow && *allow && out->count <= POLICY_MAX_ENTRIES; allow++) {
        const char *start = *allow + strspn(*allow, BLANKS);
        if (*start == '@')
            TRY(add_named(out, start, err));
        else
            add_once(out, *allow);
    }
    return strv_check(out, err);
}

hutch_status allow_list_put(struct buffer *out, hutch_network network, const char *const *allow,
                            hutch_error **err)
{
    AUTO(strv_done) struct strv entries = {0};
    TRY(allow_list_expand(allow, &entries, err));
    return policy_put(out, network, allow ? strv_list(&entries) : NULL, err);
}

hutch_status allow_list_extend(struct buffer *out, struct message record, const char *const *more,
                               hutch_error **err)
{
    AUTO(strv_done) struct strv entries = {0};
    message_list(record, RECORD_ALLOW, &entries);
    TRY(allow_list_expand(more, &entries, err));
    bool is_all = record_network(record) == HUTCH_NETWORK_ALL;
    return policy_put(out, is_all ? HUTCH_NETWORK_ALL : HUTCH_NETWORK_LIST, strv_list(&entries),
                      err);
}
