/* Images: root filesystems for hutch_sandbox_options.image, kept by name.
 *
 * A name is up to 255 of A-Za-z0-9_.-/:@ and starts with a letter or a digit. A final ":latest" is
 * no part of it. An image takes the place of an earlier one of its name, once it is whole and on
 * the disk. No call here changes a sandbox or a snapshot that was made from an image. */
#ifndef HUTCH_IMAGE_H
#define HUTCH_IMAGE_H

#include <hutch/sandbox.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
    /* Let a pull use plain HTTP, or a certificate that cannot be verified. */
    HUTCH_IMAGE_INSECURE = 1 << 0,
    /* For an import: read and verify even the layers that the store has. Otherwise an image that
     * only names a layer's digest gets that layer, so use this for one from a stranger. */
    HUTCH_IMAGE_UNTRUSTED = 1 << 1,
};

/* `step` is a line for people, and comes again as its bytes add up. `total` is 0 if unknown. */
typedef void (*hutch_progress_fn)(const char *step, uint64_t done, uint64_t total, void *payload);

typedef struct hutch_image_options {
    size_t size;
    uint32_t flags; /* HUTCH_IMAGE_* */
    hutch_progress_fn on_progress;
    void *payload;
    hutch_cancel *cancel;
} hutch_image_options;
#define HUTCH_IMAGE_OPTIONS(...)                         \
    {                                                    \
        .size = sizeof(hutch_image_options), __VA_ARGS__ \
    }

/* `path` is an OCI layout, what `docker save` writes, or a root filesystem; each as a folder or as
 * a tar file, which may be compressed or be a pipe. Of several images in it, `name` picks by tag.
 */
HUTCH_API hutch_status hutch_image_import(hutch_provider *provider, const char *name,
                                          const char *path, const hutch_image_options *options,
                                          hutch_error **err);
/* Fetches an image from a registry with the program skopeo. A NULL `name` is the reference. */
HUTCH_API hutch_status hutch_image_pull(hutch_provider *provider, const char *name,
                                        const char *reference, const hutch_image_options *options,
                                        hutch_error **err);

/* Writes an OCI archive of the image `name`, or else of the snapshot with that name or id. It has
 * one layer, and the settings. A file at `path` is replaced once the new one is whole and on the
 * disk; a pipe or a device is written to.
 *
 * A snapshot's secrets, credentials, marks and mounts are left out. It is HUTCH_ERR_PRECONDITION if
 * its files or variables hold one of its secrets, of 8 bytes or more. The `host` image and its
 * snapshots are HUTCH_ERR_UNSUPPORTED. */
HUTCH_API hutch_status hutch_image_export(hutch_provider *provider, const char *name,
                                          const char *path, const hutch_image_options *options,
                                          hutch_error **err);
/* The same to a descriptor, which stays open. A refusal comes before the first byte. */
HUTCH_API hutch_status hutch_image_export_fd(hutch_provider *provider, const char *name, int fd,
                                             const hutch_image_options *options, hutch_error **err);

/* By name, as the JSON that `hutch image ls --json` prints. */
HUTCH_API hutch_status hutch_image_list(hutch_provider *provider, char **json, hutch_error **err);
HUTCH_API hutch_status hutch_image_remove(hutch_provider *provider, const char *name,
                                          hutch_error **err);

#ifdef __cplusplus
}
#endif

#endif
