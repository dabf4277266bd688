/* A disk watch measures one place that a box writes to, and kills the writers that overfill it.
 *
 * The place may have a size limit. It also shares a filesystem with the host, whose last free space
 * is a reserve. A box may use half of the reserve that it finds free. So a nearly full disk stays
 * usable, several boxes writing at once still leave some space, and a box is never stopped for what
 * another wrote. */
#pragma once

#include "jail/processes.h"

enum {
    DISK_WATCH_MAX_MOUNTS = 32
};

enum disk_watch_kind {
    DISK_WATCH_FOLDER, /* counted by a walk */
    DISK_WATCH_IMAGE,  /* a filesystem in a sparse file, counted by statfs */
    /* A writable mount. Others write there too, so the box's share is estimated: the drop in free
     * space, but no more than its processes wrote. */
    DISK_WATCH_MOUNT,
};

struct disk_watch {
    enum disk_watch_kind kind;
    int file;       /* the folder, the image or what is mounted */
    int image_root; /* or -1 */
    /* The mounts on which the box's processes see it. */
    uint64_t mount_ids[DISK_WATCH_MAX_MOUNTS];
    bool has_overlays; /* and on every overlay, since there are too many mounts to list */
    uint64_t limit;    /* in bytes; 0 for none */
    bool is_default;   /* the limit is so large that a count is seldom needed */
    bool has_baseline; /* `used` is known; set this for a place that starts empty */

    /* The results of the last count, if `is_counted`. */
    bool is_counted;
    uint64_t used, files, free, written;
    uint64_t taken;       /* bytes of the reserve that the box has used */
    bool is_past_reserve; /* `taken` exceeds the free space that is left */

    uint64_t tolerated; /* while over a limit, only growth past this is punished */
    unsigned strikes;   /* checks that found such growth */
};

enum urgency {
    NOT_DUE,
    DUE, /* after the keeper's pause since the last check */
    DUE_NOW,
};

/* How long a filesystem with that much free space can go unchecked, however fast it is written
 * to. */
uint64_t disk_watch_pause_ms(uint64_t free);
/* Whether the filesystem became full between two readings. A writer can outrun the checks. */
bool disk_watch_has_filled(uint64_t free_before, uint64_t free);

/* Whether a check is due. It costs one statfs, and lowers *pause_ms to when to ask again. */
enum urgency disk_watch_poll(struct disk_watch *watch, uint64_t *pause_ms);
void disk_watch_check(struct disk_watch *watch, int proc, struct kill_log *kills);

/* The bytes that a check of a folder or an image would count, or UINT64_MAX if that fails. `proc`
 * may be -1. */
uint64_t disk_watch_measure(const struct disk_watch *watch, int proc);

bool disk_watch_is_past_size(const struct disk_watch *watch);

/* The reserve rule for a copy that hutch makes at a box's request. Read the free space before the
 * copy, and afterwards ask whether its `bytes` used too much of the reserve. */
uint64_t disk_watch_free_space(int folder);
bool disk_watch_copy_is_past_reserve(int folder, uint64_t free_before, uint64_t bytes);

/* The same rule for a copy whose size is not known beforehand, with inodes counted too. */
struct disk_meter {
    int folder; /* borrowed */
    uint64_t free_before, bytes, files;
    uint64_t unchecked; /* of those bytes */
    uint64_t limit;     /* on those bytes; 0 for none */
};

enum {
    DISK_METER_STEP = 256 << 10 /* the most to write between two charges */
};

struct disk_meter disk_meter_begin(int folder);
/* Counts what has just been written, and fails with HUTCH_ERR_NO_SPACE if the copy must stop.
 * `meter` may be NULL. */
hutch_status disk_meter_charge(struct disk_meter *meter, uint64_t bytes, unsigned files,
                               hutch_error **err);
