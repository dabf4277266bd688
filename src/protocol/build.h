/* The protocol of `hutch-image build` on its KEEPER_FD. It does the file work of one build, inside
 * the store's id map, and ends when its client hangs up.
 *
 * Each request is answered by one BUILD_DONE, which may hold an error. A tree is a record's
 * IMAGE_LAYER and IMAGE_ON_HOST fields. A request that makes a layer answers with its name as
 * BUILD_TAG_LAYER, and holds it until the next one is made; with no name, nothing changed. */
#pragma once

#include "protocol/keeper.h"

enum build_frame {
    /* The keeper's tags VERSION and HOME, the ID of a draft to work in, IGNORE, and a descriptor of
     * the context. Answers HAS_ONE_ID. */
    BUILD_BEGIN = 160,
    BUILD_DONE,
    BUILD_NAME_HOST, /* answers with a DIGEST that changes when the `host` image does */
    BUILD_HASH,      /* answers with the DIGEST of each SOURCE and INLINE */
    /* Makes a layer on TREE with each SOURCE and INLINE at DESTINATION, given OWNER and MODE. They
     * come from FROM, which is a tree, or else from the context. With HASHES it answers with the
     * DIGEST of what it read. With no source it makes the folder. */
    BUILD_COPY,
    BUILD_FLATTEN,    /* makes one layer of all of TREE */
    BUILD_MAKE_CACHE, /* makes a layer that is an empty folder with OWNER and MODE */

    /* A RUN is these three. The first makes BUILD_SCAFFOLD on TREE, and the source of each MOUNT.
     */
    BUILD_PREPARE,
    BUILD_TAKE,   /* moves the upper of the one-shot box BOX into the draft */
    BUILD_COMMIT, /* once that box is gone, makes it a layer on TREE */
};

enum build_tag {
    BUILD_TAG_IGNORE = 256, /* the text of .dockerignore */
    BUILD_TAG_HAS_ONE_ID,
    BUILD_TAG_DIGEST,
    BUILD_TAG_LAYER,
    BUILD_TAG_TREE,
    BUILD_TAG_FROM,
    BUILD_TAG_SOURCE,      /* a path, which may have wildcards */
    BUILD_TAG_INLINE,      /* a file: its DESTINATION, which is only a name, and CONTENTS */
    BUILD_TAG_CONTENTS,    /* bytes */
    BUILD_TAG_DESTINATION, /* absolute; a final slash means a folder */
    BUILD_TAG_OWNER,       /* USER[:GROUP] */
    BUILD_TAG_MODE,
    BUILD_TAG_UNPACKS, /* tar files among the sources are unpacked */
    BUILD_TAG_HASHES,
    /* DESTINATION, and what to put at BUILD_MOUNT_PATH: a file with CONTENTS, a copy of SOURCE, or
     * else an empty folder. The rest is as for BUILD_COPY. */
    BUILD_TAG_MOUNT,
    BUILD_TAG_BOX,
    BUILD_TAG_KEEPS_LINKS, /* a SOURCE that is a symlink is not followed */
    BUILD_TAG_ROOM,        /* the most bytes that a copy may write */
};

/* In the draft: a layer for one box, with the mount points and the files of /etc that no image
 * should keep; and the source of the Nth mount. */
#define BUILD_SCAFFOLD "scaffold"
#define BUILD_MOUNTS "mounts"
#define BUILD_MOUNT_PATH BUILD_MOUNTS "/%zu"
