/* Filesystems of a fixed size: ext4 in a sparse file, on a loop device. Only root can use these. */
#pragma once

#include "jail/ids.h"

/* Creates the image `path`, which gets that name only once it is complete. The box's root user owns
 * its top folder, which has `mode`. */
hutch_status loop_format(const char *path, uint64_t bytes, mode_t mode, const struct ids *ids,
                         hutch_error **err);

/* Returns a tree (jail/mount.h) with those attributes. The kernel frees the device when its last
 * mount is gone, even after a crash. This waits up to a minute for that, unless the image is
 * shared: those who give the same `link`, a path at which to note the device, get the same
 * filesystem. */
hutch_status loop_mount(const char *path, const char *link, unsigned attributes, int *out,
                        hutch_error **err);

/* Opens a folder that stands in for an image, and locks it with the same wait. */
hutch_status loop_lock_folder(const char *path, bool is_shared, int *out, hutch_error **err);
