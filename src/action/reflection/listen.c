#include <limits.h>
#include <stdio.h>

#include "action/reflection/service.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/json.h"
#include "wire/timestamp.h"

enum {
    FIRST_PORT = 3100,
    LAST_PORT = 3200,
};

const char *serve_setting(const char *given, const char *variable)
{
    const char *value = given ? given : getenv(variable);
    return value && *value ? value : NULL;
}

static bool variable_is(const char *variable, const char *value)
{
    return strcmp(getenv(variable) ?: "", value) == 0;
}

hutch_status serve_check_enabled(const hutch_serve_options *options, hutch_error **err)
{
    const char *enabled = serve_setting(NULL, "GENKIT_REFLECTION_ENABLED");
    if (options->url && options->listen)
        return error_set(err, HUTCH_ERR_INVALID, "give a host's URL or an address to listen on");
    if (options->url || options->listen || !enabled || strcmp(enabled, "true") == 0)
        return HUTCH_OK;
    if (strcmp(enabled, "false") == 0)
        return error_set(err, HUTCH_ERR_PRECONDITION, "GENKIT_REFLECTION_ENABLED is false");
    return error_set(err, HUTCH_ERR_INVALID,
                     "GENKIT_REFLECTION_ENABLED must be true or false, not '%s'", enabled);
}

static hutch_status listen_at(const char *host, const char *port, struct httpd_listener *out,
                              hutch_error **err)
{
    AUTO(buffer_done) struct buffer address = {0};
    buffer_printf(&address, strchr(host, ':') && *host != '[' ? "[%s]:%s" : "%s:%s", host, port);
    TRY(buffer_check(&address, err));
    return httpd_listen(address.data, NULL, out, err);
}

static hutch_status listen_by_environment(struct httpd_listener *out, hutch_error **err)
{
    if (!variable_is("GENKIT_REFLECTION_ENABLED", "true") && !variable_is("GENKIT_ENV", "dev"))
        return error_explain(err, HUTCH_ERR_PRECONDITION,
                             "start this program through hutch: hutch actions -- PROGRAM; or set "
                             "GENKIT_REFLECTION_ENABLED=true to serve HTTP",
                             "there is no host to serve: GENKIT_REFLECTION_V2_SERVER is not set");
    const char *host = serve_setting(NULL, "GENKIT_REFLECTION_HOST") ?: "127.0.0.1";
    const char *port = serve_setting(NULL, "GENKIT_REFLECTION_PORT");
    if (port && (port[strspn(port, "0123456789")] || strtoul(port, NULL, 10) > UINT16_MAX))
        return error_set(err, HUTCH_ERR_INVALID,
                         "GENKIT_REFLECTION_PORT must be from 0 to 65535, not '%s'", port);
    if (port)
        return listen_at(host, port, out, err);

    for (int number = FIRST_PORT;; number++) {
        char next[12];
        snprintf(next, sizeof(next), "%d", number);
        hutch_status status = listen_at(host, next, out, err);
        if (status != HUTCH_ERR_EXISTS || number == LAST_PORT)
            return status;
        error_clear(err);
    }
}

/* Genkit's tools discover a runtime through a file under the root of the current project. */

static bool is_project(const char *folder)
{
    static const char *const marks[] = {"package.json",     "go.mod",  "pyproject.toml",
                                        "requirements.txt", "pom.xml", "build.gradle",
                                        "pubspec.yaml"};
    AUTO_CLOSE int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    for (size_t i = 0; dir >= 0 && i < ARRAY_SIZE(marks); i++)
        if (faccessat(dir, marks[i], F_OK, 0) == 0)
            return true;
    return false;
}

static hutch_status append_project(struct buffer *out, hutch_error **err)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    AUTO_FREE char *root = here ? strdup(here) : NULL;
    if (!root)
        return error_errno(err, errno, "find the current folder");
    while (*root && !is_project(root))
        *strrchr(root, '/') = '\0';
    buffer_printf(out, "%s", *root ? root : here);
    return HUTCH_OK;
}

static hutch_status advertise(const struct httpd_listener *listener, const char *id,
                              struct buffer *path, hutch_error **err)
{
    uint64_t now = clock_wall();
    AUTO_FREE char *text = NULL;
    TRY(json_finish(json_pack("{so si ss so ss si}", "id", json_text(id), "pid", (int)getpid(),
                              "reflectionServerUrl", listener->url, "timestamp",
                              timestamp_json(now), "genkitVersion", "hutch/" HUTCH_VERSION,
                              "reflectionApiSpecVersion", 1),
                    &text, err));
    TRY(append_project(path, err));
    buffer_printf(path, "/.genkit/runtimes");
    TRY(buffer_check(path, err));
    TRY(io_make_dirs(AT_FDCWD, path->data, 0777, err));
    buffer_printf(path, "/%d-%u-%llu.json", (int)getpid(), listener->port, (unsigned long long)now);
    TRY(buffer_check(path, err));
    return io_create_file(AT_FDCWD, path->data, 0666, text, err);
}

static hutch_status find(void *registry, const char *key, hutch_action **out, hutch_error **err)
{
    if (!(*out = hutch_registry_find(registry, key)))
        return error_set(err, HUTCH_ERR_NOT_FOUND, "action %.256s not found", key);
    return HUTCH_OK;
}

static hutch_status list(void *registry, hutch_cancel *cancel, char **json, hutch_error **err)
{
    AUTO(buffer_done) struct buffer text = {0};
    registry_describe(registry, &text);
    return buffer_take(&text, json, err);
}

hutch_status listen_and_serve(hutch_registry *registry, const hutch_serve_options *options,
                              hutch_error **err)
{
    AUTO(httpd_listener_done) struct httpd_listener listener = HTTPD_LISTENER_INIT;
    TRY(options->listen ? httpd_listen(options->listen, NULL, &listener, err)
                        : listen_by_environment(&listener, err));

    static const struct service_ops ops = {.find = find, .list = list};
    char id[32];
    snprintf(id, sizeof(id), "%d-%u", (int)getpid(), listener.port);
    struct service service = {&ops, registry,
                              serve_setting(options->secret, "GENKIT_REFLECTION_SECRET_TOKEN"),
                              serve_setting(NULL, "GENKIT_RUNTIME_ID") ?: id};
    if (!service.secret && !listener.is_local)
        return error_explain(err, HUTCH_ERR_PRECONDITION,
                             "set GENKIT_REFLECTION_SECRET_TOKEN, or listen on 127.0.0.1",
                             "with no secret, anyone who can reach %s could run these actions",
                             listener.url);

    /* Serve even if the file cannot be written, as in a read-only directory. */
    AUTO(buffer_done) struct buffer file = {0};
    bool advertised = variable_is("GENKIT_ENV", "dev") &&
                      advertise(&listener, service.id, &file, NULL) == HUTCH_OK;
    if (options->on_listen)
        options->on_listen(listener.url, options->payload);
    hutch_status status = service_run(&service, &listener, options->cancel, err);
    if (advertised)
        unlink(file.data);
    return status;
}
