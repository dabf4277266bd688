/* The keeper protocol, in the frames of link.h. The client that starts hutch-keeper, and the guest,
 * each speak it on their descriptor KEEPER_FD. Any client of a machine can speak it on the
 * machine's socket.
 *
 * Numbers here are append only: a keeper can outlive the client that started it. */
#pragma once

#include "protocol/link.h"
#include "protocol/record.h"

enum {
    KEEPER_FD = 3,
    KEEPER_VERSION = 1,
    NURSERY_IDLE_MS = 10000, /* starts that are further apart do not follow each other */
    NURSERY_MAX_SPARES = 32, /* of one shape */
};

enum keeper_frame {
    /* Client to keeper: VERSION, HOME, GUEST, RECORD, FRESH, EXPIRES_AT and IDLE_TIMEOUT of the box
     * to start, and each VARIABLE of the client's. The answer is READY, with what INFO gives or an
     * error. */
    KEEPER_CREATE = 32,
    /* Also from the jail's first process to the keeper: an error, or the guest is up. */
    KEEPER_READY,
    /* Client to keeper, and on to the guest: a socket to speak the guest protocol on. */
    KEEPER_ATTACH,
    /* Keeper to client, once that has shut its side: the box's processes are gone. */
    KEEPER_STOPPED,
    /* Keeper to client, last of all: the box is gone, or an error says what is left. */
    KEEPER_GONE,

    /* Keeper to the jail's first process: a `struct jail_plan`, then each tree of jail/trees.h.
     * That of a mount has its RECORD_HOST and RECORD_PATH, and is on channel 1 if more follow. */
    KEEPER_PLAN,
    KEEPER_TREE,

    /* A scope holds all the processes of one command. It is identified by the frame's stream id,
     * which the guest picks. The keeper answers OPEN and CLOSE with a frame of the same type. */

    /* TIMEOUT -> TRACKED, UNIFIED, CPUS, PIDS and the cgroup's descriptors, or an error. Channel 1
     * is for a worker that may be idle (guest/worker.h). */
    KEEPER_SCOPE_OPEN,
    /* From the guest: kill all in it. From the keeper: its time is up, and it was killed. */
    KEEPER_SCOPE_KILL,
    /* The command itself has ended: PID, of the guest's child -> TIMED_OUT, OUT_OF_MEMORY and
     * OUT_OF_DISK, once a killed scope is empty. */
    KEEPER_SCOPE_CLOSE,

    /* Client to keeper, after READY: the machine is in the store, so outlive this client. */
    KEEPER_DETACH,
    /* Keeper to guest: a listening socket to accept clients on. */
    KEEPER_LISTEN,
    /* Guest to keeper: a call has begun or is active (channel 1), or the last one has ended (0). */
    KEEPER_ACTIVITY,

    /* A machine's clients send one of these on each connection. The answer is a frame of the same
     * type, or GONE if the keeper ends first. */

    KEEPER_INFO, /* -> GUARD..., BUSY, PID */
    /* These two also go to a guest with no cgroup to freeze, which answers PAUSE. */
    KEEPER_PAUSE,
    KEEPER_RESUME,
    KEEPER_RENEW, /* EXPIRES_AT, IDLE_TIMEOUT */
    /* Forwarded to the guest, which exits after its processes: on channel 1 if a signal asked for
     * it. A guest that is running background processes answers STOP, and gets longer. */
    KEEPER_STOP,
    KEEPER_DESTROY,

    /* Keeps every process frozen until this connection closes, whatever else is requested. The
     * answer carries a descriptor of the directory of the machine's files. A second HOLD confirms
     * that the hold is still in force. */
    KEEPER_HOLD,

    /* Store ops: work on the store that must be done inside its id map. One of these goes to
     * `hutch-keeper store_op` in place of CREATE, with VERSION and HOME. The answer is DONE. */

    KEEPER_DONE,
    /* Removes the ID... of boxes with no keeper, disks or drafts. STRAYS_ONLY keeps a machine's
     * files. */
    KEEPER_REMOVE,
    /* Copies the files of the machine of RECORD into the draft ID -> BYTES, WHOLE. The client holds
     * the layers NAME, and the answer has those that the draft is a delta on, top first. */
    KEEPER_CAPTURE,
    /* Updates the files of the stopped machine of RECORD to the generation in that record. */
    KEEPER_PREPARE,
    /* Makes the files of the disk ID, of BYTES, for boxes to SHARE or not. */
    KEEPER_MAKE_DISK,

    /* To a machine's keeper, as INFO is. The body of each is a RECORD_VOLUME's. */
    KEEPER_MOUNT,
    KEEPER_UNMOUNT,
    /* Compares the cow mounts of the machine of RECORD with the host, at PATH... or else everywhere
     * -> CHANGE..., and PATCH... if the request has one. */
    KEEPER_DIFF,
    /* Writes those changes to the host: RECORD, PATH..., SKIP_CONFLICTS -> CHANGE... A client that
     * sends STOP meanwhile learns whether they were written. With no answer, they were not. */
    KEEPER_APPLY,
    /* Before DONE: the next bytes of an answer that is long. */
    KEEPER_PART,

    /* From the jail's first process, before READY: a descriptor of its network namespace. */
    KEEPER_NAMESPACE,
    /* From a one-shot box's client: a socket to treat like a connection to a machine's keeper. */
    KEEPER_CALL,
    /* On such a connection, as INFO is. */
    KEEPER_NETWORK,       /* RECORD_NETWORK_TAGS, and VARIABLE... for the proxies */
    KEEPER_PREVIEW,       /* PORT, SHARE -> the host's PORT, SHARE, CHECKS_USER */
    KEEPER_CLOSE_PREVIEW, /* PORT */
    KEEPER_DIAL,          /* PORT -> a socket that leads to it */

    /* A store op. Writes the unapplied changes of the machine of RECORD to STORE_PATCHES ->
     * RESCUED...
     */
    KEEPER_RESCUE,
    /* To a one-shot box's keeper, as INFO is -> a CHANGE for each mount that has any: HOST, COUNT,
     * and the first PATH... */
    KEEPER_SUMMARY,
    /* To a machine's keeper, as INFO is: the RECORD whose name, size and credentials it is to take.
     */
    KEEPER_UPDATE,
    /* To a one-shot box's keeper, as INFO is -> CGROUP, for the CREATE of a box that is to count
     * towards this one's limits. */
    KEEPER_SHARE_CGROUP,
    /* From the jail's first process, after NAMESPACE: its seccomp listener, if it has one. */
    KEEPER_LISTENER,
    /* As PREVIEW, with the HOST_PORT that an older keeper would ignore there. */
    KEEPER_PREVIEW_AT,
    KEEPER_LIST_PREVIEWS, /* -> PREVIEWS */
    /* Keeper to a machine's guest, before LISTEN: RECORD_GENERATION, and the two files of its
     * journal (journal.h). */
    KEEPER_JOURNAL,
    /* To any box's keeper, as INFO is -> the fields of stats.h. */
    KEEPER_STATS,
    /* A store op. Makes the MACHINE_BYTES of the stopped machine of each RECORD. */
    KEEPER_MEASURE,
    /* Store ops that write into a machine's cow mounts: RECORD, PATH..., FLAGS -> CHANGE... If the
     * host's folder is not fit to be synced, the answer has BUSY, for "try again soon", or a DETAIL
     * for the user, or both. To a follower it also gives WATCH... and the ignored files,
     * LEFT_OUT... */
    KEEPER_SYNC,
    KEEPER_DISCARD,
    /* Keeper to client, before READY: a NOTICE about slow work that is about to begin. */
    KEEPER_NOTICE,
    /* To a machine's keeper, as INFO is -> a descriptor of its files, or of the cow mount at PATH.
     */
    KEEPER_OPEN_FILES,
    /* Likewise. The cow mount at PATH is to show the host's ignored folders NAME...
     * After HUTCH_ERR_CONFLICT, freeze the machine and ask again with INSISTS. */
    KEEPER_SHOW_IGNORED,

    /* Client to `hutch-keeper nursery`: VERSION, HOME, GUEST, its socket's NAME, the COUNT of
     * spares to keep, and the client's CONFINEMENT. The answer is READY. */
    KEEPER_OPEN_NURSERY,
    /* Client to nursery: ONE_SHOT, an IDLE_TIMEOUT of 0 or 1, and a RECORD that is a shape, if the
     * box has one; or nothing, for a store op. Nursery to keeper: the client's connection, and a
     * pidfd of it. Keeper to client: the ID that the box must have, if it is built. The request
     * then follows as usual. */
    KEEPER_TAKE,
    /* Nursery to spare, just before TAKE: end now if a box that was built afresh would differ. */
    KEEPER_ALERT,
    /* Keeper to a spare's guest: what SCOPE_OPEN will answer for the first command, so that its
     * process can be forked now. Sent again with no descriptors, on channel 1, if CPUS changes. */
    KEEPER_FIRST_SCOPE,
};

/* What one patch of a rescue holds. */
enum rescue_kind {
    RESCUE_FILES,
    RESCUE_CONFLICTS, /* files that also changed on the host, with conflict markers */
    RESCUE_ORPHANS,   /* files whose host directory is gone, each as a new file */
    RESCUE_COMMITS,   /* for .git: new objects, and the box's branches as hutch-ID/NAME */
    RESCUE_WITHHELD,  /* files that apply writes only if they are named */
    RESCUE_IGNORED,   /* files that git ignores, less those that tools make again */
    RESCUE_KINDS
};

enum keeper_tag {
    KEEPER_TAG_VERSION = TAG_FIRST_FREE,
    KEEPER_TAG_ID,
    KEEPER_TAG_HOME,         /* $HUTCH_HOME */
    KEEPER_TAG_GUEST,        /* the guest program's path */
    KEEPER_TAG_RECORD,       /* record.h */
    KEEPER_TAG_FRESH,        /* its files go if the client leaves without DETACH */
    KEEPER_TAG_EXPIRES_AT,   /* in milliseconds since the epoch; 0 for never */
    KEEPER_TAG_IDLE_TIMEOUT, /* in milliseconds; 0 for none */
    KEEPER_TAG_BUSY,
    KEEPER_TAG_PID,
    KEEPER_TAG_STRAYS_ONLY,
    KEEPER_TAG_PIDS,
    KEEPER_TAG_GUARD, /* NAME, STATE, DETAIL, REMEDY */
    KEEPER_TAG_NAME,
    KEEPER_TAG_STATE,
    KEEPER_TAG_DETAIL,
    KEEPER_TAG_REMEDY,
    KEEPER_TAG_TIMEOUT, /* in milliseconds; 0 for none */
    KEEPER_TAG_TRACKED, /* the keeper can find the scope's processes, so the guest need not */
    KEEPER_TAG_UNIFIED, /* the descriptor is a v2 cgroup, and not a v1 `tasks` file */
    KEEPER_TAG_CPUS,    /* a cpu_set_t */
    KEEPER_TAG_TIMED_OUT,
    KEEPER_TAG_OUT_OF_MEMORY,
    KEEPER_TAG_BYTES,
    KEEPER_TAG_WHOLE, /* the layer needs none beneath it */
    KEEPER_TAG_PATH,
    KEEPER_TAG_CHANGE, /* KIND, PATH, HOST, CONFLICT, and maybe TARGET and WITHHELD */
    KEEPER_TAG_KIND,   /* a hutch_change */
    KEEPER_TAG_HOST,
    KEEPER_TAG_CONFLICT,
    KEEPER_TAG_PATCH,
    KEEPER_TAG_SKIP_CONFLICTS,
    KEEPER_TAG_OUT_OF_DISK, /* in SCOPE_CLOSE: it was stopped as a writer, or the disk filled */
    KEEPER_TAG_PORT,
    KEEPER_TAG_SHARE,
    KEEPER_TAG_CHECKS_USER, /* absent from an older keeper, which serves every host user */
    KEEPER_TAG_TARGET,      /* of a symlink that leaves its folder */
    KEEPER_TAG_WITHHELD,    /* the reason, as text for the user */
    KEEPER_TAG_RESCUED,     /* a patch's NAME, KIND and COUNT, and the HOST folder that it is for */
    KEEPER_TAG_COUNT,
    KEEPER_TAG_HOST_FULL, /* with OUT_OF_DISK: the limit was the host's free space, not a size */
    KEEPER_TAG_CGROUP,    /* takes the place of $HUTCH_CGROUP */
    KEEPER_TAG_HOST_PORT,
    KEEPER_TAG_PREVIEWS, /* a list of previews.h */
    KEEPER_TAG_NOTICE,   /* for the user, in READY or in the answer about a preview */
    KEEPER_TAG_FLAGS,    /* HUTCH_REVIEW_* */
    KEEPER_TAG_LEFT_OUT, /* an ignored path, in the answer to a DIFF, an APPLY or a RESCUE */
    KEEPER_TAG_MERGED,   /* in a CHANGE, as are the next four: see hutch_review_entry */
    KEEPER_TAG_MARKERS,
    KEEPER_TAG_LINES_ADDED,
    KEEPER_TAG_LINES_REMOVED,
    KEEPER_TAG_BINARY,
    KEEPER_TAG_INSISTS,     /* in a SYNC: take files that are still changing as they are */
    KEEPER_TAG_WATCH,       /* a folder of the host's */
    KEEPER_TAG_WATCH_NAMES, /* one in which only new and removed names matter */
    KEEPER_TAG_VARIABLE,    /* NAME=VALUE */
    KEEPER_TAG_CONFINEMENT, /* base/confinement.h */
    KEEPER_TAG_ONE_SHOT,
    KEEPER_TAG_TOOK_CREDENTIALS, /* in the answer to an UPDATE; an older keeper ignores them */
    /* In an UPDATE: take the RECORD's policy too. In the answer: the keeper knows this tag, and
     * header rules. */
    KEEPER_TAG_TAKES_POLICY,
};
