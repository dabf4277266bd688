#include "keeper/volumes.h"

#include <stdio.h>
#include <sys/stat.h>
#include <utlist.h>

#include "base/io.h"
#include "jail/mount.h"
#include "jail/mount_point.h"
#include "jail/setid.h"
#include "keeper/loop_device.h"
#include "store/layout.h"
#include "store/locks.h"
#include "store/path.h"

static struct path path_of(const char *id, const char *name)
{
    struct path path;
    snprintf(path.text, sizeof(path.text), STORE_DISKS "/%s/%s", id, name);
    return path;
}

static hutch_status make_folder(const char *path, mode_t mode, hutch_error **err)
{
    TRY(io_make_dirs(AT_FDCWD, path, mode, err));
    return chmod(path, mode) == 0 ? HUTCH_OK : error_errno(err, errno, "make the new disk");
}

hutch_status volume_make(const char *id, uint64_t bytes, bool is_shared, const struct ids *ids,
                         hutch_error **err)
{
    mode_t mode = is_shared ? 0777 : 0755;
    if (!id || !store_is_id(id))
        return error_set(err, HUTCH_ERR_PROTOCOL, "the request names no disk");

    /* Anyone who wants to remove the disk waits for this lock. */
    AUTO(locks_close) int locks = -1;
    TRY(locks_open(AT_FDCWD, &locks, err));
    TRY(lock_take(locks, id, LOCK_RUNNING, 0, NULL, err));
    TRY(io_make_dirs(AT_FDCWD, path_of(id, ".").text, 0700, err));
    TRY(ids->kind == IDS_PRIVILEGED
            ? loop_format(path_of(id, DISK_IMAGE).text, bytes, mode, ids, err)
            : make_folder(path_of(id, DISK_FOLDER).text, mode, err));

    static const char *const folders[] = {".", "..", "../.."};
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
        AUTO_CLOSE int folder = open(path_of(id, folders[i]).text, O_RDONLY | O_CLOEXEC);
        if (folder < 0 || fsync(folder) < 0)
            return error_errno(err, errno, "write the new disk");
    }
    return HUTCH_OK;
}

static void volume_free(struct volume *volume)
{
    close_fd(&volume->parent);
    close_fd(&volume->folder);
    buffer_done(&volume->fields);
    free(volume);
}
DEFINE_AUTO(struct volume *, volume_free)

/* If root owns the disk's top folder, gives it to the box's user, like /workspace. */
static hutch_status hand_to_user(const struct jail_plan *plan, int tree, hutch_error **err)
{
    bool is_shifted = plan->ids.kind == IDS_PRIVILEGED;
    uid_t uid = is_shifted ? plan->ids.uids[0].outside : 0;
    gid_t gid = is_shifted ? plan->ids.gids[0].outside : 0;
    struct stat top;
    if (plan->ids.kind == IDS_SINGLE || plan->user.uid == 0)
        return HUTCH_OK;
    if (fstat(tree, &top) < 0 || (top.st_uid == uid && fchownat(tree, ".", uid + plan->user.uid,
                                                                gid + plan->user.gid, 0) < 0))
        return error_errno(err, errno, "give it to the box's user");
    return HUTCH_OK;
}

static hutch_status open_tree_of(struct volume *volume, const struct jail_plan *plan, int *out,
                                 hutch_error **err)
{
    const struct record_volume *disk = &volume->disk;
    unsigned attributes = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV;
    if (!store_is_id(disk->id) || *disk->path != '/')
        return error_set(err, HUTCH_ERR_PROTOCOL, "its record is malformed");
    if (plan->ids.kind == IDS_PRIVILEGED) {
        TRY(loop_mount(path_of(disk->id, DISK_IMAGE).text,
                       disk->is_shared ? path_of(disk->id, DISK_DEVICE).text : NULL, attributes,
                       out, err));
    } else {
        TRY(loop_lock_folder(path_of(disk->id, DISK_FOLDER).text, disk->is_shared, &volume->folder,
                             err));
        TRY(mount_clone(path_of(disk->id, DISK_FOLDER).text, attributes, out, err));
    }
    TRY(setid_refuse(plan, *out, err));
    volume->mount_id = mount_id_of(*out, "", AT_EMPTY_PATH);
    if (!disk->writable)
        return mount_restrict(*out, MOUNT_ATTR_RDONLY, err);
    return disk->is_shared ? HUTCH_OK : hand_to_user(plan, *out, err);
}

static hutch_status attach(struct volume *volume, const struct jail *jail,
                           const struct jail_plan *plan, hutch_error **err)
{
    AUTO_CLOSE int tree = -1;
    AUTO_CLOSE int place = -1;
    AUTO(jail_visit_end) struct jail_visit visit = JAIL_VISIT_INIT;
    TRY(open_tree_of(volume, plan, &tree, err));
    TRY(jail_visit_begin(&visit, jail, err));
    hutch_status status =
        mount_point_open(&plan->ids, volume->disk.path, S_IFDIR, &volume->parent, &place, err);
    if (status != HUTCH_OK)
        return error_hint(err, status, "choose another path in the box");
    return mount_attach_at(tree, place, err);
}

struct volume *volumes_find(struct volume *volume, struct message fields)
{
    while (volume && strcmp(volume->disk.id, record_volume_read(fields).id) != 0)
        volume = volume->next;
    return volume;
}

hutch_status volumes_mount(struct volume **all, const struct jail *jail,
                           const struct jail_plan *plan, struct message fields, hutch_error **err)
{
    if (volumes_find(*all, fields))
        return HUTCH_OK;
    AUTO(volume_freep) struct volume *volume = malloc(sizeof(*volume));
    if (!volume)
        return error_no_memory(err);
    *volume = (struct volume){.folder = -1, .parent = -1};
    buffer_append(&volume->fields, fields.data, fields.size);
    TRY(buffer_check(&volume->fields, err));
    volume->disk = record_volume_read(message_of(&volume->fields));

    hutch_status status = attach(volume, jail, plan, err);
    if (status != HUTCH_OK)
        return error_wrap(err, status, "cannot attach disk '%s' at %s", volume->disk.name,
                          volume->disk.path);
    LL_APPEND(*all, volume);
    volume = NULL;
    return HUTCH_OK;
}

static hutch_status detach(const struct volume *volume, const struct jail *jail, hutch_error **err)
{
    const char *name = strrchr(volume->disk.path, '/') + 1;
    AUTO(jail_visit_end) struct jail_visit visit = JAIL_VISIT_INIT;
    TRY(jail_visit_begin(&visit, jail, err));
    if (mount_id_of(volume->parent, name, AT_SYMLINK_NOFOLLOW) != volume->mount_id)
        return error_explain(err, HUTCH_ERR_PRECONDITION, "stop the box, then detach it",
                             "disk '%s' is no longer at %s", volume->disk.name, volume->disk.path);
    if (fchdir(volume->parent) == 0 && mount_remove(name, false))
        return HUTCH_OK;
    if (errno != EBUSY)
        return error_errno(err, errno, "detach disk '%s'", volume->disk.name);
    return error_explain(err, HUTCH_ERR_PRECONDITION, "end that process, or stop the box",
                         "a process in the box is using disk '%s'", volume->disk.name);
}

hutch_status volumes_unmount(struct volume **all, const struct jail *jail,
                             const struct jail_plan *plan, struct message fields, hutch_error **err)
{
    struct volume *volume = volumes_find(*all, fields);
    if (!volume)
        return HUTCH_OK;
    if (plan->nested)
        return error_explain(err, HUTCH_ERR_PRECONDITION, "stop the box, then detach it",
                             "a nested box could keep a copy of its mount of disk '%s'",
                             volume->disk.name);
    TRY(detach(volume, jail, err));
    LL_DELETE(*all, volume);
    volume_free(volume);
    return HUTCH_OK;
}

void volumes_done(struct volume **all)
{
    for (struct volume *volume; (volume = *all); volume_free(volume))
        *all = volume->next;
}
