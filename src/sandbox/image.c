/* The image API, for any provider. */
#include "sandbox/image.h"

#include <fcntl.h>

#include "base/cancel.h"
#include "base/json.h"
#include "base/options.h"
#include "base/text.h"
#include "sandbox/provider.h"
#include "tree/output_file.h"

enum {
    MAX_NAME = 255
};
#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

static hutch_status check_provider(const hutch_provider *provider, hutch_error **err)
{
    if (!provider->images)
        return error_explain(err, HUTCH_ERR_UNSUPPORTED, "use that provider's own tools",
                             "hutch keeps no images for the provider '%s'", provider->name);
    return HUTCH_OK;
}

hutch_status image_check_name(const char *name, hutch_error **err)
{
    size_t length = strlen(name);
    if (!strspn(name, ALPHANUMERIC) || length > MAX_NAME ||
        strspn(name, ALPHANUMERIC "_.-/:@") != length)
        return error_explain(err, HUTCH_ERR_INVALID,
                             "use up to 255 of A-Za-z0-9_.-/:@ and start with a letter or a digit",
                             "'%.80s' cannot name an image", name);
    if (image_name_length(name) == 4 && strncmp(name, "host", 4) == 0)
        return error_explain(err, HUTCH_ERR_INVALID,
                             "it cannot be replaced or removed; choose another name",
                             "the image 'host' is built in");
    return HUTCH_OK;
}

static hutch_status add(hutch_provider *provider, const struct image_source *source,
                        const hutch_image_options *given, hutch_error **err)
{
    hutch_image_options options;
    TRY(OPTIONS_COPY(&options, given, err));
    TRY(options_check_flags(
        options.flags, HUTCH_IMAGE_INSECURE | (source->path ? HUTCH_IMAGE_UNTRUSTED : 0), err));
    TRY(check_provider(provider, err));
    TRY(image_check_name(source->name, err));
    TRY(cancel_check(options.cancel, err));
    return provider->images->add(provider, source, &options, err);
}

hutch_status hutch_image_import(hutch_provider *provider, const char *name, const char *path,
                                const hutch_image_options *options, hutch_error **err)
{
    return add(provider, &(struct image_source){name ? name : "", path ? path : ""}, options, err);
}

hutch_status hutch_image_pull(hutch_provider *provider, const char *name, const char *reference,
                              const hutch_image_options *options, hutch_error **err)
{
    static const char scheme[] = "docker://";
    if (reference && text_starts_with(reference, scheme))
        reference += strlen(scheme);
    if (!reference || !*reference || strstr(reference, "://"))
        return error_explain(err, HUTCH_ERR_INVALID, "write it as [HOST/]NAME[:TAG]",
                             "'%.80s' is no reference to an image", reference ? reference : "");
    return add(provider, &(struct image_source){name ? name : reference, NULL, reference}, options,
               err);
}

hutch_status hutch_image_export_fd(hutch_provider *provider, const char *name, int fd,
                                   const hutch_image_options *given, hutch_error **err)
{
    hutch_image_options options;
    TRY(OPTIONS_COPY(&options, given, err));
    TRY(options_check_flags(options.flags, 0, err));
    TRY(check_provider(provider, err));
    TRY(cancel_check(options.cancel, err));
    if (fcntl(fd, F_GETFD) < 0)
        return error_set(err, HUTCH_ERR_INVALID, "descriptor %d is not open", fd);
    return provider->images->export(provider, name ? name : "", fd, &options, err);
}

hutch_status hutch_image_export(hutch_provider *provider, const char *name, const char *path,
                                const hutch_image_options *options, hutch_error **err)
{
    AUTO(output_file_done) struct output_file file = OUTPUT_FILE_INIT;
    TRY(output_file_open(&file, path ? path : "", err));
    TRY(hutch_image_export_fd(provider, name, file.fd, options, err));
    return output_file_commit(&file, err);
}

static json_t *record_words(struct message record, enum record_tag tag)
{
    AUTO(strv_done) struct strv words = {0};
    message_list(record, tag, &words);
    return strv_check(&words, NULL) == HUTCH_OK ? json_texts(strv_list(&words)) : NULL;
}

static hutch_status list_one(const struct image *image, void *list, hutch_error **err)
{
    json_int_t layers = 0;
    MESSAGE_FOREACH (layer, image->record, RECORD_IMAGE_LAYER)
        layers++;
    json_t *entry =
        json_pack("{so so so so so so sI sI so}", "name", json_text(image->name), "digest",
                  json_text(message_string(image->record, RECORD_IMAGE_DIGEST)), "user",
                  json_text(message_string(image->record, RECORD_USER)), "workingDir",
                  json_text(message_string(image->record, RECORD_WORKING_DIR)), "entrypoint",
                  record_words(image->record, RECORD_IMAGE_ENTRYPOINT), "cmd",
                  record_words(image->record, RECORD_IMAGE_CMD), "layers", layers, "bytes",
                  (json_int_t)image->bytes, "createdAt", json_number_or_null(image->created_at));
    return json_array_append_new(list, entry) < 0 ? error_no_memory(err) : HUTCH_OK;
}

hutch_status hutch_image_list(hutch_provider *provider, char **json, hutch_error **err)
{
    TRY(check_provider(provider, err));
    json_auto_t *list = json_array();
    TRY(provider->images->list(provider, list_one, list, err));
    return json_finish(TAKE_PTR(list), json, err);
}

hutch_status hutch_image_remove(hutch_provider *provider, const char *name, hutch_error **err)
{
    TRY(check_provider(provider, err));
    TRY(image_check_name(name ? name : "", err));
    return provider->images->remove(provider, name, err);
}
