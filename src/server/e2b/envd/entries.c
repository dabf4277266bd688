/* Describes files as envd does. */
#include "server/e2b/envd/files.h"

#include <inttypes.h>
#include <sys/stat.h>

#include "base/text.h"
#include "wire/timestamp.h"

/* Protobuf's readers refuse a time past the year 9999, and with it the whole reply. */
#define LAST_MS INT64_C(253402300799999)

static json_t *name_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return json_text(slash && slash[1] ? slash + 1 : path);
}

/* NULL if there is none. */
static json_t *metadata_of(const char *const *attributes)
{
    json_auto_t *metadata = json_object();
    for (; attributes && *attributes; attributes++) {
        const char *key = text_after(*attributes, E2B_METADATA_PREFIX);
        const char *mark = key ? strchr(key, '=') : NULL;
        json_auto_t *name = mark ? json_text_n(key, (size_t)(mark - key)) : NULL;
        if (name)
            json_object_set_new(metadata, json_string_value(name), json_text(mark + 1));
    }
    return json_object_size(metadata) ? json_incref(metadata) : NULL;
}

/* As Go prints a mode: letters for the type and the special bits, or else one dash. */
static json_t *permissions_of(const hutch_file_entry *entry)
{
    char text[16] = "", *at = text;
    at = stpcpy(at, entry->type == HUTCH_FILE_DIRECTORY ? "d"
                    : entry->type == HUTCH_FILE_SYMLINK ? "L"
                    : entry->type == HUTCH_FILE_OTHER   ? "?"
                                                        : "");
    for (int i = 0; i < 3; i++)
        if (entry->mode & S_ISUID >> i)
            *at++ = "ugt"[i];
    if (at == text)
        *at++ = '-';
    for (int i = 0; i < 9; i++)
        *at++ = (char)(entry->mode & S_IRUSR >> i ? "rwx"[i % 3] : '-');
    return json_string(text);
}

/* Clients leave an entry with no type out of a listing. */
static const char *type_of(const hutch_file_entry *entry)
{
    return entry->target_type == HUTCH_FILE_REGULAR     ? "FILE_TYPE_FILE"
           : entry->target_type == HUTCH_FILE_DIRECTORY ? "FILE_TYPE_DIRECTORY"
           : entry->type == HUTCH_FILE_SYMLINK          ? "FILE_TYPE_SYMLINK"
                                                        : NULL;
}

json_t *e2b_entry_json(const hutch_file_entry *entry)
{
    bool is_link = entry->type == HUTCH_FILE_SYMLINK;
    int64_t modified = entry->modified_ms < 0         ? 0
                       : entry->modified_ms > LAST_MS ? LAST_MS
                                                      : entry->modified_ms;
    return json_pack("{so ss* so so si so so so so so* so* so*}", "name", name_of(entry->path),
                     "type", type_of(entry), "path", json_text(entry->path), "size",
                     json_sprintf("%" PRIu64, entry->size & INT64_MAX), "mode",
                     (int)(entry->target_mode & ACCESSPERMS), "permissions", permissions_of(entry),
                     "owner", json_text(entry->owner), "group", json_text(entry->group),
                     "modifiedTime", timestamp_json((uint64_t)modified), "symlinkTarget",
                     is_link ? json_text(entry->real_path ?: entry->target) : NULL, "isSymlink",
                     is_link ? json_true() : NULL, "metadata", metadata_of(entry->attributes));
}

json_t *e2b_written_json(const char *path, const char *const *attributes)
{
    return json_pack("{so so ss so*}", "name", name_of(path), "path", json_text(path), "type",
                     "file", "metadata", metadata_of(attributes));
}
