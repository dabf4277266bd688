#include "keeper/trust.h"

#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/env.h"
#include "base/io.h"
#include "keeper/trust_setting.h"
#include "protocol/trust.h"
#include "wire/keystore.h"

enum {
    MAX_BUNDLE = 4 << 20
};

/* The settings that name a file of authorities, and that one of the variables overrides. */
static const struct setting {
    const char *name, *files[5];
} settings[] = {
    {"cafile", {"/etc/npmrc", "/usr/etc/npmrc", "/usr/local/etc/npmrc", "/root/.npmrc"}},
    {"cert", {"/etc/pip.conf", "/root/.pip/pip.conf", "/root/.config/pip/pip.conf"}},
    {"sslCAInfo", {"/etc/gitconfig", "/root/.gitconfig"}},
    {"ca_certificate", {"/etc/wgetrc"}},
};

static bool read_plain(const char *path, struct buffer *out)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    struct stat file;
    return fd >= 0 && fstat(fd, &file) == 0 && S_ISREG(file.st_mode) &&
           io_read_all(fd, path, MAX_BUNDLE, out, NULL) == HUTCH_OK && out->size;
}

/* Returns whether the file has any certificates. Many names lead to the system's bundle, which is
 * slow to decode, so a path that is among `added` is not read again. */
static bool add_file(struct strv *certificates, struct strv *added, const char *path)
{
    AUTO(buffer_done) struct buffer text = {0};
    size_t before = certificates->count;
    if (!strv_search(added, path) && read_plain(path, &text))
        keystore_split_pem(text.data, certificates);
    if (certificates->count > before) {
        strv_add(added, path);
        strv_sort(added);
    }
    return strv_search(added, path) || certificates->count > before;
}

static void add_setting(struct strv *certificates, struct strv *added, const char *file,
                        const char *name)
{
    AUTO(buffer_done) struct buffer text = {0};
    char path[TRUST_SETTING_SIZE];
    if (read_plain(file, &text) && trust_setting_find(text.data, name, path))
        add_file(certificates, added, path);
}

static bool add_system(struct strv *certificates, struct strv *added)
{
    for (const char *const *path = ARGS(TRUST_SYSTEM_BUNDLES); *path; path++)
        if (add_file(certificates, added, *path))
            return true;
    return false;
}

/* The box's clients replace its variables and so override its settings, and what those named is
 * kept here. */
static hutch_status read_box(const struct machine *machine, struct message record,
                             struct strv *extra, struct strv *bundle, bool *has_system,
                             hutch_error **err)
{
    AUTO(strv_done) struct strv env = {0}, added = {0};
    AUTO(jail_visit_end) struct jail_visit visit = JAIL_VISIT_INIT;
    message_list(record, RECORD_VARIABLE, &env);
    message_list(record, RECORD_IMAGE_VARIABLE, &env);
    TRY(strv_check(&env, err));
    TRY(jail_visit_begin(&visit, &machine->jail, err));
    for (const char *const *name = ARGS(TRUST_EXTRA_VARIABLES, TRUST_BUNDLE_VARIABLES); *name;
         name++)
        add_file(extra, &added, env_get(strv_list(&env), *name) ?: "");
    for (size_t i = 0; i < ARRAY_SIZE(settings); i++)
        for (const char *const *file = settings[i].files; *file; file++)
            add_setting(bundle, &added, *file, settings[i].name);
    *has_system = add_system(bundle, &added);
    return HUTCH_OK;
}

static hutch_status write_file(int folder, const char *name, const struct buffer *data,
                               hutch_error **err)
{
    TRY(buffer_check(data, err));
    AUTO_CLOSE int fd = openat(folder, ".new", O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    if (fd >= 0 && fchmod(fd, 0644) == 0 && io_write_all(fd, data->data, data->size) &&
        renameat(folder, ".new", folder, name) == 0)
        return HUTCH_OK;
    hutch_status status = error_errno(err, errno, "write %s in the box", name);
    unlinkat(folder, ".new", 0);
    return status;
}

static hutch_status write_pem(int folder, const char *name, struct strv *certificates,
                              hutch_error **err)
{
    AUTO(buffer_done) struct buffer text = {0};
    TRY(strv_check(certificates, err));
    strv_sort(certificates);
    for (size_t i = 0; i < certificates->count; i++)
        if (i == 0 || strcmp(certificates->items[i], certificates->items[i - 1]) != 0)
            buffer_printf(&text, "%s", certificates->items[i]);
    return write_file(folder, name, &text, err);
}

hutch_status trust_write(const struct machine *machine, struct message record,
                         const struct buffer *authorities, hutch_error **err)
{
    AUTO(strv_done) struct strv extra = {0}, all = {0}, of_host = {0};
    TRY(buffer_check(authorities, err));
    keystore_split_pem(buffer_text(authorities), &extra);
    bool has_system = false;
    TRY(read_box(machine, record, &extra, &all, &has_system, err));
    if (!has_system) /* a slim image, whose own may be installed later */
        add_system(&all, &of_host);
    strv_extend(&all, strv_list(&extra));

    TRY(io_make_dirs(machine->plan.sys, TRUST_FOLDER, 0755, err));
    AUTO_CLOSE int folder = openat(machine->plan.sys, TRUST_FOLDER, O_PATH | O_CLOEXEC);
    TRY(write_pem(folder, TRUST_EXTRA, &extra, err));
    TRY(write_pem(folder, TRUST_BUNDLE, &all, err));

    AUTO(buffer_done) struct buffer store = {0}, wgetrc = {0};
    keystore_put(&store, strv_list(&all));
    buffer_printf(&wgetrc, "ca_certificate = " TRUST_PATH(TRUST_BUNDLE) "\n");
    TRY(write_file(folder, TRUST_STORE, &store, err));
    return write_file(folder, TRUST_WGETRC, &wgetrc, err);
}
