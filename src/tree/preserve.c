#include "tree/preserve.h"

#include <linux/fs.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/xattr.h>

#include "base/io.h"
#include "tree/file.h"

#define ACCESS_ACL "system.posix_acl_access"

enum {
    BLOCK = 4096
};

static bool copy_range(int from, int to, off_t start, off_t end)
{
    return lseek(from, start, SEEK_SET) >= 0 && lseek(to, start, SEEK_SET) >= 0 &&
           file_copy_bytes(from, to, (size_t)(end - start));
}

/* st_blocks cannot tell whether there are holes: it counts blocks reserved past the end. */
bool preserve_copy_part(int from, int to, off_t start, off_t end)
{
    for (off_t data, hole; start < end; start = hole) {
        if ((data = lseek(from, start, SEEK_DATA)) < 0 || data >= end)
            return (data >= 0 || errno == ENXIO) && ftruncate(to, end) == 0;
        if ((hole = lseek(from, data, SEEK_HOLE)) <= data ||
            !copy_range(from, to, data, MIN(hole, end)))
            return false;
    }
    return true;
}

bool preserve_copy(int from, int to, const struct stat *file)
{
    return file->st_size == 0 || ioctl(to, FICLONE, from) == 0 ||
           preserve_copy_part(from, to, 0, file->st_size);
}

/* How many bytes at the start are whole blocks of zeros or, if not `zeros`, anything else. */
static size_t run_length(const char *data, size_t size, bool zeros)
{
    size_t at = 0;
    while (at < size && zeros == (size - at >= BLOCK && !data[at] &&
                                  !memcmp(data + at, data + at + 1, BLOCK - 1)))
        at += BLOCK;
    return MIN(at, size);
}

bool preserve_append(int fd, const char *data, size_t size)
{
    while (size > 0) {
        size_t hole = run_length(data, size, true);
        size_t bytes = run_length(data + hole, size - hole, false);
        off_t end = hole ? lseek(fd, (off_t)hole, SEEK_CUR) : 0;
        if (end < 0 || !(bytes ? io_write_all(fd, data + hole, bytes) : ftruncate(fd, end) == 0))
            return false;
        data += hole + bytes;
        size -= hole + bytes;
    }
    return true;
}

static bool is_kept(const char *name)
{
    return !strncmp(name, "user.", 5) || !strncmp(name, "system.", 7) ||
           !strcmp(name, "security.selinux") || !strcmp(name, "security.SMACK64");
}

static bool copy_attribute(const char *from, const char *to, const char *name, char *value)
{
    ssize_t size = getxattr(from, name, value, XATTR_SIZE_MAX);
    if (size >= 0 && setxattr(to, name, value, (size_t)size, 0) == 0)
        return true;
    /* A security policy may refuse a label. The file then keeps the label that the policy gave
     * it. */
    return errno == ENODATA || !strncmp(name, "security.", 9);
}

bool preserve_attributes(int from, int to)
{
    /* Use paths, since the f*xattr calls refuse an O_PATH descriptor. */
    char old[32], new[32];
    snprintf(old, sizeof(old), "/proc/self/fd/%d", from);
    snprintf(new, sizeof(new), "/proc/self/fd/%d", to);

    /* The folder's default ACL may have given it one that the old file lacks. */
    if (getxattr(new, ACCESS_ACL, NULL, 0) > 0 && removexattr(new, ACCESS_ACL) < 0)
        return false;
    ssize_t end = listxattr(old, NULL, 0);
    if (end <= 0)
        return end == 0 || errno == ENOTSUP;

    AUTO_FREE char *names = malloc(XATTR_LIST_MAX + XATTR_SIZE_MAX);
    if (!names || (end = listxattr(old, names, XATTR_LIST_MAX)) < 0)
        return false;
    char *value = names + XATTR_LIST_MAX;
    for (const char *name = names; name < names + end; name += strlen(name) + 1)
        if (is_kept(name) && strcmp(name, ACCESS_ACL) != 0 &&
            !copy_attribute(old, new, name, value))
            return false;
    /* Last, since the ACL may remove the permission to write the other attributes. */
    return copy_attribute(old, new, ACCESS_ACL, value);
}

static bool remove_attributes(int fd, const char *prefix)
{
    char names[XATTR_LIST_MAX];
    ssize_t end = flistxattr(fd, names, sizeof(names));
    for (ssize_t at = 0; at < end; at += (ssize_t)strlen(names + at) + 1)
        if (strncmp(names + at, prefix, strlen(prefix)) == 0 && fremovexattr(fd, names + at) < 0)
            return false;
    return end >= 0 || errno == ENOTSUP;
}

bool preserve_set_attributes(int fd, const char *const *changes)
{
    for (; *changes; changes++) {
        AUTO_FREE char *name = strdup(*changes);
        char *value = name;
        if (!strsep(&value, "="))
            return false;
        if (value ? fsetxattr(fd, name, value, strlen(value), 0) < 0 : !remove_attributes(fd, name))
            return false;
    }
    return true;
}
