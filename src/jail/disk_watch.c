#include "jail/disk_watch.h"

#include <linux/magic.h>
#include <sys/param.h>
#include <sys/vfs.h>

#include "jail/mount.h"
#include "tree/walk.h"

#define MIN_RESERVE (512ULL << 20) /* or half of a filesystem that has less than twice that */
#define MAX_RESERVE (4ULL << 30)
/* With more free space than this, the reserve is safe, and usage is not counted for its sake. */
#define PLENTY (4 * MAX_RESERVE)

enum {
    RESERVE_PART = 10,
    /* Count again when the free space has changed by 1/16. So a disk that fills up costs a few
     * dozen counts, and one that stays nearly full costs none. */
    STEP_PART = 16,
    BYTES_PER_MS = 16 << 20, /* several times the write speed of a fast disk */
    MIN_PAUSE_MS = 2,
    MAX_PAUSE_MS = 5000,

    INODE_BYTES = 256,  /* so that empty files count too */
    BLOCK_BYTES = 4096, /* what a folder takes, or the end of a file */
    /* Growth to allow with no writer: a killed process's last write, and blocks allocated at
     * writeback. */
    SLACK_BYTES = 256 * 1024,
    /* Short-lived writers in a loop are seldom caught with a file open, so this strike kills every
     * process. */
    LAST_STRIKE = 3,
    MAX_UNLINKED = 1024,
    FULL_BYTES = 2 << 20, /* a write can be refused with this much still free */
};

/* The space on the host's filesystem. */
struct space {
    uint64_t used, free, reserve;
    uint64_t inode_bytes; /* if inodes are running out first, the bytes that each stands for */
    bool counts_writes;   /* in the write_bytes of /proc/PID/io */
};

struct tally {
    const struct disk_watch *watch;
    uint64_t bytes, files;
    bool is_too_deep;
    ino_t unlinked[MAX_UNLINKED]; /* open but deleted files, to count each only once */
    size_t unlinked_count;
};

/* How far `a` exceeds `b`. */
static uint64_t excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

static uint64_t used_in(const struct statfs *fs)
{
    return (fs->f_blocks - fs->f_bfree) * (uint64_t)fs->f_frsize;
}

static uint64_t count_image(const struct disk_watch *watch)
{
    struct statfs fs;
    return fstatfs(watch->image_root, &fs) == 0 ? used_in(&fs) : watch->used;
}

static uint64_t reserve_of(uint64_t size)
{
    return MIN(MAX(size / RESERVE_PART, MIN(size / 2, MIN_RESERVE)), MAX_RESERVE);
}

static struct space read_space(const struct disk_watch *watch)
{
    struct statfs fs;
    if (fstatfs(watch->file, &fs) < 0 || fs.f_blocks == 0) /* it does not say */
        return (struct space){.used = UINT64_MAX, .free = UINT64_MAX};
    uint32_t type = (uint32_t)fs.f_type;
    struct space space = {.used = used_in(&fs),
                          .free = fs.f_bavail * (uint64_t)fs.f_frsize,
                          .reserve = reserve_of(fs.f_blocks * (uint64_t)fs.f_frsize),
                          .counts_writes = type == EXT4_SUPER_MAGIC || type == XFS_SUPER_MAGIC ||
                                           type == BTRFS_SUPER_MAGIC || type == F2FS_SUPER_MAGIC ||
                                           type == OVERLAYFS_SUPER_MAGIC};

    uint64_t inode_bytes = fs.f_files ? fs.f_blocks * (uint64_t)fs.f_frsize / fs.f_files : 0;
    if (watch->kind == DISK_WATCH_FOLDER && inode_bytes &&
        fs.f_ffree * inode_bytes < MIN(space.free, 2 * space.reserve)) {
        space.inode_bytes = inode_bytes;
        space.free = fs.f_ffree * inode_bytes;
    }

    /* An image's dirty pages will still be written to the host, even if every writer is killed. */
    struct stat image;
    if (watch->kind == DISK_WATCH_IMAGE && fstat(watch->file, &image) == 0)
        space.free =
            excess(space.free, excess(count_image(watch), (uint64_t)image.st_blocks * 512));
    return space;
}

uint64_t disk_watch_pause_ms(uint64_t free)
{
    return MAX(MIN(free / BYTES_PER_MS, MAX_PAUSE_MS), MIN_PAUSE_MS);
}

bool disk_watch_has_filled(uint64_t free_before, uint64_t free)
{
    return free < MIN(free_before, FULL_BYTES);
}

enum urgency disk_watch_poll(struct disk_watch *watch, uint64_t *pause_ms)
{
    struct space space = read_space(watch);
    uint64_t fall = excess(watch->free, space.free), rise = excess(space.free, watch->free);
    bool has_moved = fall + rise > MAX(space.free / STEP_PART, SLACK_BYTES);
    *pause_ms = MIN(*pause_ms, disk_watch_pause_ms(space.free));
    if (space.free < PLENTY && (has_moved || !watch->is_counted))
        return DUE_NOW;
    if (!watch->limit || watch->is_default) {
        /* Unless it has been counted, its first count cannot tell when its files were written. */
        watch->has_baseline &= watch->is_counted;
        bool may_be_past = watch->is_counted
                               ? has_moved || (fall > 0 && watch->used + fall > watch->limit)
                               : space.used > watch->limit;
        return watch->limit && may_be_past ? DUE : NOT_DUE;
    }
    return DUE;
}

static hutch_status count_entry(struct walk_entry *entry, void *payload, hutch_error **err)
{
    struct tally *tally = payload;
    const struct stat *file = &entry->stat;
    bool is_folder = S_ISDIR(file->st_mode);
    uint64_t names = is_folder || !file->st_nlink ? 1 : file->st_nlink;
    tally->bytes += (uint64_t)file->st_blocks * 512 / names + INODE_BYTES;
    tally->files += names == 1;
    entry->skip = is_folder && entry->depth == WALK_MAX_DEPTH;
    tally->is_too_deep |= entry->skip;
    return HUTCH_OK;
}

static void count_unlinked(struct tally *tally, const struct stat *file)
{
    for (size_t i = 0; i < tally->unlinked_count; i++)
        if (tally->unlinked[i] == file->st_ino)
            return;
    if (tally->unlinked_count < MAX_UNLINKED)
        tally->unlinked[tally->unlinked_count++] = file->st_ino;
    tally->bytes += (uint64_t)file->st_blocks * 512;
}

static bool has_file(const struct disk_watch *watch, int fds, const char *name)
{
    uint64_t id = mount_id_of(fds, name, 0);
    for (size_t i = 0; id && i < DISK_WATCH_MAX_MOUNTS; i++)
        if (watch->mount_ids[i] == id)
            return true;
    struct statfs fs;
    AUTO_CLOSE int file = watch->has_overlays ? openat(fds, name, O_PATH | O_CLOEXEC) : -1;
    return file >= 0 && fstatfs(file, &fs) == 0 && fs.f_type == OVERLAYFS_SUPER_MAGIC;
}

/* Whether the process has a file on the watched mounts open for writing. Deleted files that it has
 * open are added to `tally`, unless that is NULL. */
static bool scan_files(const struct disk_watch *watch, int process, struct tally *tally)
{
    bool writes = false;
    AUTO(closedirp) DIR *fds = io_open_dir(process, "fd");
    for (const struct dirent *entry; fds && (entry = io_next_entry(fds));) {
        struct stat link, file;
        if (!has_file(watch, dirfd(fds), entry->d_name) ||
            fstatat(dirfd(fds), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) < 0 ||
            fstatat(dirfd(fds), entry->d_name, &file, 0) < 0 || !S_ISREG(file.st_mode))
            continue;
        writes |= !!(link.st_mode & S_IWUSR);
        if (tally && file.st_nlink == 0)
            count_unlinked(tally, &file);
    }
    return writes;
}

/* The total bytes that the box has ever written, anywhere. When a process is reaped, its count is
 * added to its parent's. */
static uint64_t count_writes(int proc, const struct space *space)
{
    const char *key = space->counts_writes ? "write_bytes:" : "wchar:";
    char io[512];
    process_read(proc, 1, "io", io, sizeof(io));
    uint64_t bytes = process_field(io, key);
    PROCESS_FOREACH (process, proc) {
        process_read(proc, process.pid, "io", io, sizeof(io));
        bytes += process_field(io, key);
    }
    return bytes;
}

/* Reads the write counters both before and after the free space, so that no write is missed between
 * two counts. */
static uint64_t estimate(struct disk_watch *watch, int proc, struct space *space)
{
    uint64_t earlier = watch->written;
    watch->written = count_writes(proc, space);
    *space = read_space(watch);
    uint64_t again = count_writes(proc, space), written = MAX(watch->written, again);
    if (!watch->is_counted)
        return written;
    if (space->free > watch->free)
        return excess(watch->used, space->free - watch->free);
    return watch->used + MIN(excess(written, earlier), watch->free - space->free);
}

/* Returns whether the walk reached its end. */
static bool tally_folder(struct tally *tally, int proc)
{
    struct walk walk = {count_entry, tally, .skip_forbidden = true};
    bool is_whole = walk_tree(tally->watch->file, ".", &walk, NULL) == HUTCH_OK;
    PROCESS_FOREACH (process, proc)
        scan_files(tally->watch, process.dir, tally);
    return is_whole;
}

uint64_t disk_watch_measure(const struct disk_watch *watch, int proc)
{
    struct statfs fs;
    if (watch->kind == DISK_WATCH_IMAGE)
        return fstatfs(watch->image_root, &fs) == 0 ? used_in(&fs) : UINT64_MAX;
    struct tally tally = {watch};
    return tally_folder(&tally, proc) && !tally.is_too_deep ? tally.bytes : UINT64_MAX;
}

static uint64_t count_folder(struct disk_watch *watch, int proc, struct space *space)
{
    uint64_t guess = watch->is_default ? estimate(watch, proc, space) : 0;
    struct tally tally = {watch};
    bool is_whole = tally_folder(&tally, proc);
    watch->files = is_whole ? tally.files : MAX(tally.files, watch->files);

    if (watch->is_default)
        return is_whole && !tally.is_too_deep ? tally.bytes : MAX(tally.bytes, guess);
    /* A tree that is too deep cannot be counted, so assume that it fills the requested size. */
    tally.bytes += tally.is_too_deep ? watch->limit : 0;
    return is_whole ? tally.bytes : MAX(tally.bytes, watch->used);
}

static void count(struct disk_watch *watch, int proc)
{
    struct space space = read_space(watch);
    uint64_t files = watch->files;
    uint64_t used = watch->kind == DISK_WATCH_FOLDER  ? count_folder(watch, proc, &space)
                    : watch->kind == DISK_WATCH_IMAGE ? count_image(watch)
                                                      : estimate(watch, proc, &space);
    /* The reading from before the count, so that writes it missed trigger another. */
    watch->free = space.free;

    space = read_space(watch);
    uint64_t now = space.inode_bytes ? watch->files * space.inode_bytes : used;
    uint64_t before = space.inode_bytes ? files * space.inode_bytes : watch->used;
    if (watch->has_baseline)
        watch->taken = MIN(excess(watch->taken + now, before), excess(space.reserve, space.free));
    else
        watch->tolerated = used;
    watch->used = used;
    watch->is_past_reserve = watch->taken > space.free;
    watch->is_counted = watch->has_baseline = true;
}

bool disk_watch_is_past_size(const struct disk_watch *watch)
{
    return watch->limit && watch->used > watch->limit;
}

uint64_t disk_watch_free_space(int folder)
{
    return read_space(&(struct disk_watch){DISK_WATCH_MOUNT, folder}).free;
}

static bool is_past_reserve(struct space space, uint64_t free_before, uint64_t bytes)
{
    uint64_t taken = MIN(bytes, excess(MIN(free_before, space.reserve), space.free));
    return taken > MAX(space.free, SLACK_BYTES);
}

bool disk_watch_copy_is_past_reserve(int folder, uint64_t free_before, uint64_t bytes)
{
    return is_past_reserve(read_space(&(struct disk_watch){DISK_WATCH_MOUNT, folder}), free_before,
                           bytes);
}

struct disk_meter disk_meter_begin(int folder)
{
    return (struct disk_meter){folder,
                               read_space(&(struct disk_watch){DISK_WATCH_FOLDER, folder}).free};
}

hutch_status disk_meter_charge(struct disk_meter *meter, uint64_t bytes, unsigned files,
                               hutch_error **err)
{
    if (!meter)
        return HUTCH_OK;
    bytes += (uint64_t)files * BLOCK_BYTES;
    meter->bytes += bytes;
    meter->files += files;
    meter->unchecked += bytes;
    if (meter->limit && meter->bytes > meter->limit)
        return error_set(err, HUTCH_ERR_NO_SPACE, "the copy is larger than the room that is left");
    if (meter->unchecked < DISK_METER_STEP)
        return HUTCH_OK;

    meter->unchecked = 0;
    struct space space = read_space(&(struct disk_watch){DISK_WATCH_FOLDER, meter->folder});
    if (is_past_reserve(space, meter->free_before,
                        MAX(meter->bytes, meter->files * space.inode_bytes)))
        return error_explain(err, HUTCH_ERR_NO_SPACE, "free some disk space, or copy less",
                             "the copy would leave the host's disk nearly full");
    return HUTCH_OK;
}

void disk_watch_check(struct disk_watch *watch, int proc, struct kill_log *kills)
{
    count(watch, proc);
    if (!disk_watch_is_past_size(watch) && !watch->is_past_reserve) {
        watch->strikes = 0;
        watch->tolerated = watch->used;
        return;
    }
    /* Only growth is punished, so that the box can always delete files. */
    if (watch->used <= watch->tolerated + SLACK_BYTES) {
        watch->tolerated = MIN(watch->tolerated, watch->used);
        return;
    }

    kills->is_for_host = !disk_watch_is_past_size(watch);
    watch->strikes++;
    watch->tolerated = watch->used;
    PROCESS_FOREACH (process, proc) {
        /* On a busy host the count can be old by now, and the box may have deleted files. */
        if (kills->is_for_host && read_space(watch).free >= watch->taken)
            break;
        if (watch->strikes >= LAST_STRIKE || scan_files(watch, process.dir, NULL))
            process_kill(proc, process.pid, kills);
    }
    /* Count again, so that what the killed processes wrote meanwhile is not blamed on later
     * ones. */
    count(watch, proc);
    watch->tolerated = MAX(watch->tolerated, watch->used);
}
