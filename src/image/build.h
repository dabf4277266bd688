/* Makes an image's layers in the store, which is the current folder.
 *
 * A layer is named by its chain id, a digest of it and all the layers beneath it, so images with
 * the same first layers share them. A layer is unpacked into an overlay of those beneath it, and
 * the overlay's upper becomes the layer. That way the kernel writes the whiteouts in its own
 * format. */
#pragma once

#include "image/manifest.h"
#include "image/progress.h"
#include "jail/ids.h"
#include "store/layers.h"

struct build {
    const char *draft; /* a folder to work in */
    const struct ids *ids;
    struct progress *progress;
    bool is_untrusted; /* as HUTCH_IMAGE_UNTRUSTED */

    /* The results. */
    struct image_manifest manifest;
    struct strv layers; /* their names, bottom first */
    struct holds holds;
    uint64_t bytes;
    bool is_squashed, is_on_host;
};

/* Holds the store's layers of an image with those digests, and sets `has[i]` for each layer that
 * build_image will then not read. */
void build_hold_present(const struct build *build, const struct digest *diffs, size_t count,
                        struct holds *holds, bool *has);

/* `source` is a tar file or a folder, and `name` picks among the images in it. */
hutch_status build_image(struct build *build, int source, const char *name, hutch_error **err);
/* Merges the layers in an image's record into one, in which root owns every file. */
hutch_status build_squashed(struct build *build, struct message image, hutch_error **err);
void build_done(struct build *build);
