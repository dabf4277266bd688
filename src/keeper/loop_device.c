#include "keeper/loop_device.h"

#include <linux/loop.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "base/clock.h"
#include "base/io.h"
#include "base/process.h"
#include "jail/mount.h"

#define MKFS "/sbin/mkfs.ext4" /* which is not on every PATH */

enum {
    BLOCK_SIZE_BYTES = 4096,
    PATIENCE_MS = 60000, /* an unmount writes out all that is dirty */
    MAX_RACES = 1000,
    DEVICE_NAME_SIZE = 32,
};

/* The file is all holes, so nothing needs zeroing, now or later. */
static hutch_status run_mkfs(int image, const struct ids *ids, hutch_error **err)
{
    char extended[96];
    snprintf(extended, sizeof(extended),
             "lazy_itable_init=1,lazy_journal_init=1,nodiscard,root_owner=%u:%u",
             ids->uids[0].outside, ids->gids[0].outside);
    AUTO_CLOSE int errors = -1;
    AUTO_CLOSE int errors_in = -1;
    TRY(io_pipe(&errors, &errors_in, err));

    const char *program = access(MKFS, X_OK) == 0 ? MKFS : "mkfs.ext4";
    struct process_spec spec = {.argv = (const char *[]){program, "-qF", "-m0", "-b4096", "-i8192",
                                                         "-E", extended, "/proc/self/fd/3", NULL},
                                .env = (const char *[]){NULL},
                                .fds = (int[]){-1, -1, errors_in, image},
                                .fd_count = 4};
    pid_t pid;
    if (process_spawn(&spec, &pid, err) != HUTCH_OK)
        return error_hint(err, HUTCH_ERR_UNSUPPORTED, "install e2fsprogs");
    close_fd(&errors_in);
    AUTO(buffer_done) struct buffer text = {0};
    io_read_all(errors, "its errors", 4096, &text, NULL);
    close_fd(&errors);
    if (process_wait(pid) == 0)
        return HUTCH_OK;

    const char *cause = buffer_text(&text) + strspn(buffer_text(&text), "\n");
    return error_explain(err, HUTCH_ERR_INTERNAL, "check that $HUTCH_HOME has room",
                         "mkfs.ext4 failed: %.*s", (int)strcspn(cause, "\n"), cause);
}

/* initdb and `git clone` want an empty folder. e2fsck makes lost+found again if it needs one. */
static hutch_status empty(const char *path, mode_t mode, hutch_error **err)
{
    AUTO_CLOSE int tree = -1;
    TRY(loop_mount(path, NULL, MOUNT_INERT, &tree, err));
    if (unlinkat(tree, "lost+found", AT_REMOVEDIR) < 0 || fchmodat(tree, ".", mode, 0) < 0)
        return error_errno(err, errno, "empty the new disk");
    return HUTCH_OK;
}

hutch_status loop_format(const char *path, uint64_t bytes, mode_t mode, const struct ids *ids,
                         hutch_error **err)
{
    char draft[96];
    snprintf(draft, sizeof(draft), "%s.draft", path);
    unlink(draft); /* the mkfs of a keeper that was killed may still be writing to it */
    AUTO_CLOSE int image = open(draft, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (image < 0 || ftruncate(image, (off_t)(bytes - bytes % BLOCK_SIZE_BYTES)) < 0)
        return error_errno(err, errno, "make a file of the disk's size");
    TRY(run_mkfs(image, ids, err));
    TRY(empty(draft, mode, err));
    if (fsync(image) < 0 || rename(draft, path) < 0)
        return error_errno(err, errno, "write %s", path);
    return HUTCH_OK;
}

/* For after a flock that failed: waits a moment, if another try is worth it. */
static hutch_status await_holder(const char *path, uint64_t deadline, hutch_error **err)
{
    if (errno != EWOULDBLOCK)
        return error_errno(err, errno, "lock %s", path);
    if (clock_now() >= deadline)
        return error_explain(err, HUTCH_ERR_CONFLICT, "try again once its last box has ended",
                             "%s is still in use", path);
    poll(NULL, 0, 2);
    return HUTCH_OK;
}

hutch_status loop_lock_folder(const char *path, bool is_shared, int *out, hutch_error **err)
{
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return error_errno(err, errno, "open %s", path);
    uint64_t deadline = clock_deadline(PATIENCE_MS);
    while (flock(fd, (is_shared ? LOCK_SH : LOCK_EX) | LOCK_NB) < 0)
        TRY(await_holder(path, deadline, err));
    *out = take_fd(&fd);
    return HUTCH_OK;
}

/* Another process may take a free device before we do. */
static bool attach_device(int image, char name[DEVICE_NAME_SIZE], int *out)
{
    AUTO_CLOSE int control = open("/dev/loop-control", O_RDWR | O_CLOEXEC);
    struct loop_config config = {.fd = (uint32_t)image,
                                 .block_size = BLOCK_SIZE_BYTES,
                                 .info.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO};
    for (int races = 0; control >= 0 && races < MAX_RACES; races++) {
        int number = ioctl(control, LOOP_CTL_GET_FREE);
        snprintf(name, DEVICE_NAME_SIZE, "/dev/loop%d", number);
        AUTO_CLOSE int device = number < 0 ? -1 : open(name, O_RDWR | O_CLOEXEC);
        if (device >= 0 && ioctl(device, LOOP_CONFIGURE, &config) == 0) {
            *out = take_fd(&device);
            return true;
        }
        if (errno != EBUSY && errno != ENXIO)
            break;
    }
    return false;
}

/* The link may be stale, and its device another image's by now. One that is open stays as it is. */
static bool join_device(int image, const char *link, char name[DEVICE_NAME_SIZE], int *out)
{
    struct loop_info64 info;
    struct stat file;
    ssize_t length = readlink(link, name, DEVICE_NAME_SIZE - 1);
    if (length < 0)
        return false;
    name[length] = '\0';
    AUTO_CLOSE int device = open(name, O_RDONLY | O_CLOEXEC);
    if (device < 0 || ioctl(device, LOOP_GET_STATUS64, &info) < 0 || fstat(image, &file) < 0 ||
        info.lo_device != file.st_dev || info.lo_inode != file.st_ino)
        return false;
    *out = take_fd(&device);
    return true;
}

/* The device keeps the file open, and so keeps it locked. Mounting an image through two devices
 * would corrupt it, whereas all mounts of one device are of one filesystem. */
static hutch_status open_device(const char *path, const char *link, char name[DEVICE_NAME_SIZE],
                                int *out, hutch_error **err)
{
    AUTO_CLOSE int image = open(path, O_RDWR | O_CLOEXEC);
    if (image < 0)
        return error_errno(err, errno, "open %s", path);
    for (uint64_t deadline = clock_deadline(PATIENCE_MS); flock(image, LOCK_EX | LOCK_NB) < 0;) {
        TRY(await_holder(path, deadline, err));
        if (link && join_device(image, link, name, out))
            return HUTCH_OK;
    }
    if (!attach_device(image, name, out)) {
        error_errno(err, errno, "get a loop device, which root's disks need");
        return error_hint(err, HUTCH_ERR_UNSUPPORTED,
                          "run 'modprobe loop', or run hutch as an ordinary user");
    }
    if (link && ((unlink(link) < 0 && errno != ENOENT) || symlink(name, link) < 0))
        return error_errno(err, errno, "write %s", link);
    return HUTCH_OK;
}

hutch_status loop_mount(const char *path, const char *link, unsigned attributes, int *out,
                        hutch_error **err)
{
    AUTO_CLOSE int device = -1;
    char name[DEVICE_NAME_SIZE];
    TRY(open_device(path, link, name, &device, err));
    const char *const options[] = {"source", name, "discard", NULL, "noinit_itable", NULL, NULL};
    return mount_new("ext4", options, attributes, out, err);
}
