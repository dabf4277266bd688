/* The layout of $HUTCH_HOME. The database is the source of truth about machines. Apart from its
 * upper layer, processes and previews, a machine's files are recreated at each start. */
#pragma once

#include <stdbool.h>
#include <string.h>

#define STORE_DATABASE "hutch.db"
#define STORE_LOCKS "locks"           /* locks.h */
#define STORE_IDS "ids"               /* the id map that stored files carry */
#define STORE_ONE_SHOTS "run"         /* ID/: a one-shot box's files */
#define STORE_MACHINES "machines"     /* ID/: a machine's folder */
#define STORE_NAMES "names"           /* NAME: a link to a running machine's folder */
#define STORE_LAYERS "layers"         /* NAME/: layers.h */
#define STORE_PICTURES "pictures"     /* ID/: pictures.h */
#define STORE_DISKS "disks"           /* ID/: a disk's folder */
#define STORE_CONTAINERS "containers" /* ID: the record of a box of the container provider */
#define STORE_PATCHES "patches"       /* [NAME.]ID.N.patch: what a box left unapplied */
#define STORE_TRASH "trash"           /* ID/: being deleted, or not yet complete */
#define STORE_VIEWS "views"           /* ID/: placeholders for a runtime's hidden credentials */
#define STORE_NURSERIES "nurseries"   /* NAME: the socket of one (keeper/nursery.h) */
#define STORE_CACHE "cache"           /* what is made again when it is missing */
#define STORE_CPUINFO STORE_CACHE "/cpuinfo"
#define STORE_LAST_START STORE_CACHE "/last-start" /* empty; its time is that of the last start */
#define STORE_EMPTY STORE_CACHE "/empty"

/* A box's files. A machine keeps them in a subdirectory named by their generation. */
#define FILES_UPPER "upper"
#define FILES_WORK "work"
#define FILES_COW "cow"           /* KEY/: what a copy-on-write mount holds (keeper/cow.h) */
#define FILES_COW_WORK "cow-work" /* KEY/: what its overlay needs besides */
#define FILES_MOVING "moving"     /* the journal of keeper/copy_up.h */

#define COW_UPPER "upper"
#define COW_BASE "base"         /* a manifest; written last */
#define COW_COPY "copy"         /* the upper is a copy of the whole folder, and not a layer on it */
#define COW_PICTURE "picture"   /* a symlink to its ID in STORE_PICTURES; old mounts have none */
#define COW_DELTA "delta"       /* a layer on that picture: how the folder differed from it */
#define COW_SYNCING "syncing"   /* keeper/sync/journal.h */
#define COW_SEEN "seen"         /* keeper/sync/host_changes.h */
#define COW_CONTENTS "contents" /* keeper/base_contents.h */
#define COW_LIVE "live"         /* keeper/live_paths.h, as are the next two */
#define COW_DROPPED "dropped"
#define COW_LIVE_UPPER "live-upper"
#define COW_APPLYING "applying" /* keeper/apply_journal.h */
#define COW_APPLIED "applied"   /* the same, once the base is right */
#define COW_GIT "git"           /* KEY: a repository's record (keeper/git/repo.h) */

#define PICTURE_ROOT "root"
#define PICTURE_INDEX "index" /* a manifest of the host's files and folders that it holds */

/* A disk is one of these. When root gives a box a size, the box's files are in an image too, which
 * is mounted over the directory that holds it. */
#define DISK_IMAGE "image" /* ext4, for the host's root */
#define DISK_FOLDER "root"
#define DISK_DEVICE "device" /* a symlink to the loop device that a shared image last had */

/* A snapshot's layer has its part of FILES_COW and a copy of MACHINE_ONE_ID too. An image's has
 * plain copies of the etc/passwd and etc/group that it and those beneath it show. */
#define LAYER_ROOT "root"
#define LAYER_BYTES "bytes"       /* the size of its files, in decimal; old snapshots' have none */
#define LAYER_COW_LIST "cow-list" /* keeper/cow_copies.h */
/* An image's layer is named by a chain id in hex, and then by these where they apply. */
#define LAYER_WHOLE "-whole"   /* it holds a copy of all beneath it */
#define LAYER_ONE_ID "-one-id" /* root owns every file, whatever the image says */

#define MACHINE_ONE_ID "one-id"   /* its files must be seen through a map of one id */
#define MACHINE_USED "used"       /* its creation was finished, so it may hold a user's files */
#define MACHINE_EXPIRED "expired" /* its keeper ended it, and left its changes to be rescued */

#define MACHINE_PICTURE "picture-" /* ID: an empty file that keeps it in STORE_PICTURES */
#define MACHINE_BYTES "bytes" /* once counted while it is stopped: its files' size, as a line */
#define MACHINE_CHAIN "chain" /* LAYER: keeper/chain.h */
#define MACHINE_COW_LIST "cow-list"       /* keeper/cow_copies.h */
#define MACHINE_NETWORK_LOG "network-log" /* egress/log.h; a one-shot box has one too */
#define MACHINE_PREVIEWS "previews"       /* store/previews.h */
#define MACHINE_JOURNAL "processes"       /* .0 and .1: protocol/journal.h */
#define MACHINE_GIT "git"                 /* keeper/git/objects.h; a one-shot box has one too */
#define MACHINE_QUARANTINE "quarantine"   /* keeper/git/quarantine.h */

/* Only while it runs. */
#define MACHINE_RECORD "record" /* a copy, so that a client needs no database */
#define MACHINE_KEEPER "keeper" /* a socket for protocol/keeper.h */
#define MACHINE_GUEST "guest"   /* a socket for protocol/guest.h */

enum {
    STORE_ID_LENGTH = 12
};

static inline bool store_is_id(const char *text)
{
    return strlen(text) == STORE_ID_LENGTH && strspn(text, "0123456789abcdef") == STORE_ID_LENGTH;
}
