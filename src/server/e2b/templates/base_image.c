/* A client's pull runs in a box. So it has none of the operator's logins, and the network policy
 * judges each connection, wherever a registry redirects it. The image is then its template's own.
 */
#include <limits.h>
#include <stdio.h>

#include "base/io.h"
#include "base/text.h"
#include "server/e2b/templates/templates.h"

#define ARCHIVE "/tmp/image.tar"

static const char pull_script[] =
    "command -v skopeo >/dev/null || {\n"
    "    echo 'the server has no such image, and cannot pull it without skopeo' >&2; exit 1; }\n"
    "export REGISTRY_AUTH_FILE=/tmp/auth.json\n"
    "[ -z \"$3\" ] || skopeo login \"--username=$3\" --password-stdin \"$2\" || exit\n"
    "exec skopeo --insecure-policy copy --remove-signatures \"docker://$1\" oci-archive:" ARCHIVE;

struct login {
    const char *user, *password;
};

static hutch_status read_login(const json_t *request, struct login *out, hutch_error **err)
{
    json_t *registry = NULL;
    *out = (struct login){"", ""};
    TRY(e2b_get_object(request, "fromImageRegistry", &registry, err));
    const char *type = json_member_text(registry, "type");
    if (!registry)
        return HUTCH_OK;
    if (strcmp(type, "gcp") == 0)
        *out = (struct login){"_json_key", json_member_text(registry, "serviceAccountJson")};
    else if (strcmp(type, "registry") == 0)
        *out = (struct login){json_member_text(registry, "username"),
                              json_member_text(registry, "password")};
    else
        return error_set(err, HUTCH_ERR_UNSUPPORTED,
                         "a registry of type '%.40s' is unsupported: give a user and a password",
                         type);
    if (!*out->user || !*out->password)
        return error_set(err, HUTCH_ERR_INVALID, "'fromImageRegistry' is incomplete");
    return HUTCH_OK;
}

hutch_status base_image_check_login(const json_t *request, hutch_error **err)
{
    return read_login(request, &(struct login){0}, err);
}

/* skopeo refuses a tag beside a digest, which alone decides. */
static void put_source(const char *reference, struct strv *argv)
{
    const char *digest = strchrnul(reference, '@'), *last = strrchr(reference, '/') ?: reference;
    const char *end = *digest ? last + strcspn(last, ":@") : digest;
    strv_addf(argv, "%.*s%s", (int)(end - reference), reference, digest);

    int first = (int)strcspn(reference, "/");
    bool has_host = reference[first] && (int)strcspn(reference, ".:") < first;
    strv_addf(argv, "%.*s", has_host ? first : INT_MAX, has_host ? reference : "docker.io");
}

static hutch_status fetch(struct build *build, hutch_sandbox *box, const char *reference,
                          hutch_error **err)
{
    AUTO(strv_done) struct strv argv = {0};
    AUTO(hutch_result_freep) hutch_result *result = NULL;
    struct login login;
    TRY(read_login(build->request, &login, err));
    strv_extend(&argv, ARGS("/bin/sh", "-c", pull_script, "sh"));
    put_source(reference, &argv);
    strv_add(&argv, login.user);
    TRY(strv_check(&argv, err));

    hutch_run_options options =
        HUTCH_RUN_OPTIONS(.input = login.password, .input_size = strlen(login.password),
                          .timeout_ms = HUTCH_FOREVER, .max_output_bytes = 2048,
                          .on_output = build_log_output, .payload = &build->log,
                          .cancel = build->cancel);
    TRY(hutch_sandbox_exec(box, strv_list(&argv), &options, &result, err));
    if (hutch_result_exit_code(result) == 0)
        return HUTCH_OK;
    const char *said = hutch_result_output(result, HUTCH_STREAM_STDERR, NULL);
    said = strstr(said, "level=fatal") ?: said;
    said = text_after(said, "level=fatal msg=") ?: said;
    return error_set(err, HUTCH_ERR_UNAVAILABLE, "%.*s", (int)strcspn(said, "\n"), said);
}

struct sender {
    hutch_sandbox *box;
    hutch_cancel *cancel;
    int pipe;
};

static bool send_piece(hutch_stream stream, const char *data, size_t size, void *payload)
{
    const struct sender *sender = payload;
    return stream != HUTCH_STREAM_STDOUT || io_write_all(sender->pipe, data, size);
}

/* If this fails, the import finds that the archive is cut short. */
static void *send_archive(void *payload)
{
    struct sender *sender = payload;
    AUTO(hutch_result_freep) hutch_result *result = NULL;
    hutch_run_options options =
        HUTCH_RUN_OPTIONS(.flags = HUTCH_RUN_BYTES | HUTCH_RUN_NO_CAPTURE,
                          .timeout_ms = HUTCH_FOREVER, .on_output = send_piece, .payload = sender,
                          .cancel = sender->cancel);
    hutch_sandbox_exec(sender->box, ARGS("cat", ARCHIVE), &options, &result, NULL);
    close_fd(&sender->pipe);
    return NULL;
}

static hutch_status import(const struct build *build, hutch_sandbox *box, const char *name,
                           hutch_error **err)
{
    struct sender sender = {box, build->cancel, -1};
    struct thread thread = {0};
    char path[32];
    int archive;
    TRY(io_pipe(&archive, &sender.pipe, err));
    snprintf(path, sizeof(path), "/proc/self/fd/%d", archive);

    hutch_image_options options =
        HUTCH_IMAGE_OPTIONS(.flags = HUTCH_IMAGE_UNTRUSTED, .cancel = build->cancel);
    hutch_status status = thread_start(&thread, send_archive, &sender, err);
    if (status == HUTCH_OK)
        status = hutch_image_import(server.provider, name, path, &options, err);
    close_fd(&archive);
    thread_join(&thread);
    close_fd(&sender.pipe);
    return status == HUTCH_ERR_DATA_LOSS ? HUTCH_ERR_INVALID : status; /* the image's fault */
}

static hutch_status pull(struct build *build, const char *reference, const char *name,
                         hutch_error **err)
{
    AUTO(hutch_sandbox_freep) hutch_sandbox *box = NULL;
    build_log_say(&build->log, "info", "Pulling %s", reference);
    TRY(build_box(build, (hutch_sandbox_options){.image = "host"}, &box, err));
    TRY(fetch(build, box, reference, err));
    return import(build, box, name, err);
}

/* Docker Hub's images have several spellings. */
static struct slice shortest_name(const char *name)
{
    name = text_after(name, "docker.io/") ?: name;
    name = text_after(name, "library/") ?: name;
    const char *tag = strrchr(name, ':');
    return (struct slice){name,
                          tag && !strcmp(tag, ":latest") ? (size_t)(tag - name) : strlen(name)};
}

static bool is_same_image(const char *one, const char *other)
{
    struct slice left = shortest_name(one), right = shortest_name(other);
    return left.size == right.size && memcmp(left.data, right.data, left.size) == 0;
}

static const char *find_stored(const json_t *images, const char *reference, bool is_servers)
{
    for (size_t i = 0; i < json_array_size(images); i++) {
        const char *name = json_member_text(json_array_get(images, i), "name");
        if (text_starts_with(name, SERVER_IMAGES) == is_servers && is_same_image(name, reference))
            return name;
    }
    return NULL;
}

static const char *find_built_in(const char *reference)
{
    static const struct template_name base = {"base"}, interpreter = {"code-interpreter-v1"};
    const struct template_name *name = is_same_image(reference, "e2bdev/base") ? &base
                                       : is_same_image(reference, "e2bdev/code-interpreter")
                                           ? &interpreter
                                           : NULL;
    const char *image;
    if (strcmp(reference, "host") == 0)
        return reference;
    return name && built_in_find(name, &image) ? image ?: "host" : NULL;
}

hutch_status base_image_find(struct build *build, char out[IMAGE_NAME_SIZE], bool *is_built_in,
                             hutch_error **err)
{
    const char *reference = json_member_text(build->request, "fromImage");
    json_auto_t *images = NULL;
    TRY(images_list(&images, err));
    const char *found = find_stored(images, reference, false);
    *is_built_in = !found && (found = find_built_in(reference));
    if (found) {
        snprintf(out, IMAGE_NAME_SIZE, "%s", found);
        return HUTCH_OK;
    }
    if (text_starts_with(reference, SERVER_IMAGES))
        return error_set(err, HUTCH_ERR_NOT_FOUND, "there is no image '%.255s'", reference);

    template_image_name(build->template, json_member_text(build->record, "pulled"), out);
    if (find_stored(images, out, true) && !json_is_true(json_object_get(build->request, "force")))
        return HUTCH_OK;
    hutch_status status = pull(build, reference, out, err);
    return status == HUTCH_OK
               ? HUTCH_OK
               : error_wrap(err, status, "cannot pull the image '%.255s'", reference);
}
