#include "keeper/files.h"

#include <ctype.h>
#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/io.h"
#include "base/remove.h"
#include "jail/mount.h"
#include "keeper/cow_copies.h"
#include "keeper/loop_device.h"
#include "store/layout.h"
#include "store/path.h"

#define DRAFT "draft"
#define COW_DRAFT "cow-draft"

static hutch_status remove_earlier(const struct folder *folder, uint64_t generation,
                                   hutch_error **err)
{
    AUTO(closedirp) DIR *dir = generation ? io_open_dir(AT_FDCWD, folder->path) : NULL;
    for (const struct dirent *entry; dir && (entry = io_next_entry(dir));)
        if (isdigit((unsigned char)*entry->d_name) &&
            strtoull(entry->d_name, NULL, 10) < generation)
            TRY(remove_tree(dirfd(dir), entry->d_name, err));
    return HUTCH_OK;
}

/* A restore need not copy what the cow mounts of the last generation still have. */
static void salvage_cow(const struct files *files, const struct folder *folder, uint64_t generation)
{
    char last[80];
    snprintf(last, sizeof(last), "%s/%" PRIu64 "/" FILES_COW, folder->path, generation - 1);
    if (generation && access(last, F_OK) == 0) {
        mkdir(files->path, 0700);
        rename(last, path_join(files->path, COW_DRAFT).text);
    }
}

/* A copy gets its name only once it is complete and synced. */
static hutch_status publish(const struct folder *folder, const char *draft, const char *path,
                            hutch_error **err)
{
    AUTO_CLOSE int copy = open(draft, O_RDONLY | O_CLOEXEC);
    if ((!folder->one_shot && syncfs(copy) < 0) || rename(draft, path) < 0)
        return error_errno(err, errno, "copy the box's files");
    return HUTCH_OK;
}

static hutch_status seed_cow(const struct files *files, const struct folder *folder,
                             hutch_error **err)
{
    struct path cow = path_join(files->path, FILES_COW), draft = path_join(files->path, COW_DRAFT);
    if (access(cow.text, F_OK) == 0)
        return HUTCH_OK;
    TRY(cow_copies_restore(folder->record, draft.text, err));
    if (!folder->one_shot)
        cow_copies_note(folder->record, draft.text);
    return publish(folder, draft.text, cow.text, err);
}

static hutch_status seed_flat(const struct files *files, const struct folder *folder,
                              const struct stack *stack, const struct ids *ids, hutch_error **err)
{
    struct path draft = path_join(files->path, DRAFT);
    if (access(files->upper, F_OK) == 0)
        return HUTCH_OK;
    TRY(remove_tree(AT_FDCWD, draft.text, err));
    TRY(stack_flatten(stack, NULL, ids, draft.text, NULL, err));
    return publish(folder, draft.text, files->upper, err);
}

/* Mounts an image, so that the kernel enforces the size. The mount disappears when this process
 * ends, even if it is killed. */
static hutch_status mount_image(struct files *files, uint64_t bytes, const struct ids *ids,
                                hutch_error **err)
{
    char image[80];
    snprintf(image, sizeof(image), "%s/" DISK_IMAGE, files->path);
    TRY(io_make_dirs(AT_FDCWD, files->path, 0700, err));
    if (access(image, F_OK) < 0)
        TRY(loop_format(image, bytes, 0755, ids, err));
    if (unshare(CLONE_NEWNS) < 0)
        return error_errno(err, errno, "make a mount namespace");
    TRY(mount_follow_host(err));

    AUTO_CLOSE int tree = -1;
    AUTO_CLOSE int file = open(image, O_PATH | O_CLOEXEC); /* which the mount will hide */
    if (file < 0)
        return error_errno(err, errno, "open %s", image);
    TRY(loop_mount(image, NULL, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, &tree, err));
    TRY(mount_attach(tree, files->path, err));
    files->tree = take_fd(&tree);
    files->image = take_fd(&file);
    files->is_mounted = true;
    return HUTCH_OK;
}

/* Uses the descriptor, because the folder may have been moved to the trash. */
void files_done(struct files *files)
{
    if (!files->is_mounted)
        return;
    char path[32];
    snprintf(path, sizeof(path), "/proc/self/fd/%d", files->tree);
    mount_remove(path, true);
    close_fd(&files->tree);
    close_fd(&files->image);
    files->is_mounted = false;
}

/* Unlike io_make_dirs, it does not bring back the box's folder, or the store's, if that has gone.
 */
static hutch_status make_within(const struct folder *folder, const char *path, mode_t mode,
                                hutch_error **err)
{
    AUTO_CLOSE int dir = open(folder->path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir < 0)
        return error_errno(err, errno, "open %s", folder->path);
    return io_make_dirs(dir, path + strlen(folder->path) + 1, mode, err);
}

hutch_status files_prepare(struct files *files, const struct folder *folder,
                           const struct stack *stack, const struct ids *ids, hutch_error **err)
{
    uint64_t generation = message_number(folder->record, RECORD_GENERATION);
    if (folder->one_shot)
        snprintf(files->path, sizeof(files->path), "%s", folder->path);
    else
        snprintf(files->path, sizeof(files->path), "%s/%" PRIu64, folder->path, generation);
    snprintf(files->upper, sizeof(files->upper), "%s/" FILES_UPPER, files->path);
    snprintf(files->work, sizeof(files->work), "%s/" FILES_WORK, files->path);
    salvage_cow(files, folder, generation);
    TRY(remove_earlier(folder, generation, err));
    uint64_t size = message_number(folder->record, RECORD_DISK_SIZE);
    if (size && ids->kind == IDS_PRIVILEGED && !message_has(folder->record, RECORD_PLAIN_FILES))
        TRY(mount_image(files, size, ids, err));
    TRY(make_within(folder, files->work, 0700, err));

    AUTO(buffer_done) struct buffer cow = {0};
    if (stack_top_has(stack, FILES_COW, &cow))
        TRY(seed_cow(files, folder, err));
    TRY(buffer_check(&cow, err));
    if (message_number(folder->record, RECORD_FLAT))
        return seed_flat(files, folder, stack, ids, err);
    TRY(make_within(folder, files->upper, 0755, err));
    return ids_hand_over(ids, AT_FDCWD, files->upper, err);
}

void files_make_removable(const struct files *files)
{
    static const char *const folders[] = {"work", "work/incompat", "work/incompat/volatile"};
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
        chmod(path_join(files->work, folders[i]).text, 0700);
}
