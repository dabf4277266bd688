/* The calls that ask about files. What the guest answers is checked before the caller sees it. */
#include <string.h>
#include <sys/stat.h>

#include "base/redact.h"
#include "sandbox/files/file_call.h"

enum {
    DEFAULT_MAX_MATCHES = 1000
};

static hutch_file_type type_of(uint64_t number)
{
    return number < HUTCH_FILE_OTHER ? (hutch_file_type)number : HUTCH_FILE_OTHER;
}

hutch_status file_call_read_entry(struct message fields, struct strv *attributes,
                                  hutch_file_entry *out, hutch_error **err)
{
    hutch_file_entry entry = {.path = message_string(fields, FILES_TAG_PATH),
                              .type = type_of(message_number(fields, FILES_TAG_TYPE)),
                              .mode = message_number(fields, FILES_TAG_MODE) & ALLPERMS,
                              .size = message_number(fields, FILES_TAG_LENGTH),
                              .modified_ms = (int64_t)message_number(fields, FILES_TAG_MODIFIED),
                              .modified_ns =
                                  (uint32_t)message_number(fields, FILES_TAG_NANOSECONDS),
                              .changed_secs = (int64_t)message_number(fields, FILES_TAG_CHANGED),
                              .uid = (uint32_t)message_number(fields, FILES_TAG_UID),
                              .gid = (uint32_t)message_number(fields, FILES_TAG_GID),
                              .accessed_ms = (int64_t)message_number(fields, FILES_TAG_ACCESSED)};
    entry.target_type = (int)entry.type;
    if (entry.type == HUTCH_FILE_SYMLINK) {
        entry.target = message_string(fields, FILES_TAG_TARGET) ?: "";
        entry.target_type = message_has(fields, FILES_TAG_LED_TYPE)
                                ? (int)type_of(message_number(fields, FILES_TAG_LED_TYPE))
                                : -1;
    }
    if (message_has(fields, FILES_TAG_OWNER)) {
        message_list(fields, FILES_TAG_ATTRIBUTE, attributes);
        entry.attributes = strv_list(attributes);
        entry.owner = message_string(fields, FILES_TAG_OWNER);
        entry.group = message_string(fields, FILES_TAG_GROUP);
        entry.real_path = message_string(fields, FILES_TAG_LED_PATH);
        entry.target_mode = message_number(fields, FILES_TAG_LED_MODE) & ALLPERMS;
    }
    *out = entry;
    return entry.path ? strv_check(attributes, err) : file_call_malformed(err);
}

static hutch_status each_entry(hutch_sandbox *sandbox, enum files_call call, const char *path,
                               const hutch_file_options *given, hutch_entry_fn on_entry,
                               void *payload, hutch_error **err)
{
    AUTO(file_call_done) struct file_call file_call = {0};
    TRY(file_call_prepare(&file_call, sandbox, call, path, given, err));
    TRY(file_call_start(&file_call, err));
    for (;;) {
        struct message fields;
        TRY(file_call_next(&file_call, FILES_TAG_ENTRY, &fields, err));
        if (!fields.data)
            return HUTCH_OK;
        AUTO(strv_done) struct strv attributes = {0};
        hutch_file_entry entry;
        TRY(file_call_read_entry(fields, &attributes, &entry, err));
        if (!on_entry(&entry, payload))
            return HUTCH_OK;
    }
}

hutch_status hutch_files_list(hutch_sandbox *sandbox, const char *path,
                              const hutch_file_options *options, hutch_entry_fn on_entry,
                              void *payload, hutch_error **err)
{
    if (!on_entry)
        return error_set(err, HUTCH_ERR_INVALID, "the callback is NULL");
    hutch_status status = each_entry(sandbox, FILES_LIST, path, options, on_entry, payload, err);
    return file_call_result(sandbox, status, err);
}

static const char *copy_text(char **room, const char *text)
{
    char *copy = *room;
    if (text)
        *room = stpcpy(copy, text) + 1;
    return text ? copy : NULL;
}

/* One block of memory: the entry, its list of attributes, and then its strings. */
static hutch_file_entry *copy_entry(hutch_file_entry entry)
{
    const char **texts[] = {&entry.path, &entry.target, &entry.owner, &entry.group,
                            &entry.real_path};
    size_t count = 0, size = sizeof(entry) + sizeof(char *);
    for (; entry.attributes && entry.attributes[count]; count++)
        size += sizeof(char *) + strlen(entry.attributes[count]) + 1;
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        size += strlen(*texts[i] ?: "") + 1;
    hutch_file_entry *copy = calloc(1, size);
    if (!copy)
        return NULL;

    const char **list = (const char **)(copy + 1);
    char *room = (char *)(list + count + 1);
    for (size_t i = 0; i < count; i++)
        list[i] = copy_text(&room, entry.attributes[i]);
    for (size_t i = 0; i < ARRAY_SIZE(texts); i++)
        *texts[i] = copy_text(&room, *texts[i]);
    entry.attributes = entry.attributes ? list : NULL;
    *copy = entry;
    return copy;
}

struct first_entry {
    bool was_seen;
    hutch_file_entry *copy;
};

/* Keeps reading until the worker ends, so that the connection can be reused. */
static bool keep_entry(const hutch_file_entry *entry, void *payload)
{
    struct first_entry *first = payload;
    if (first->was_seen)
        return false;
    *first = (struct first_entry){true, copy_entry(*entry)};
    return true;
}

static hutch_status one_entry(hutch_sandbox *sandbox, enum files_call call, const char *path,
                              const hutch_file_options *options, hutch_file_entry **out,
                              hutch_error **err)
{
    struct first_entry first = {0};
    hutch_status status = each_entry(sandbox, call, path, options, keep_entry, &first, err);
    AUTO_FREE hutch_file_entry *entry = first.copy;
    TRY(file_call_result(sandbox, status, err));
    if (!entry)
        return first.was_seen ? error_no_memory(err) : file_call_malformed(err);
    *out = TAKE_PTR(entry);
    return HUTCH_OK;
}

static hutch_status one_path(hutch_sandbox *sandbox, enum files_call call, const char *path,
                             const hutch_file_options *options, char **out, hutch_error **err)
{
    AUTO_FREE hutch_file_entry *entry = NULL;
    TRY(one_entry(sandbox, call, path, options, &entry, err));
    *out = entry ? strdup(entry->path) : NULL;
    return *out ? HUTCH_OK : error_no_memory(err);
}

hutch_status hutch_files_stat(hutch_sandbox *sandbox, const char *path,
                              const hutch_file_options *options, hutch_file_entry **out,
                              hutch_error **err)
{
    return one_entry(sandbox, FILES_STAT, path, options, out, err);
}

hutch_status hutch_files_resolve(hutch_sandbox *sandbox, const char *path,
                                 const hutch_file_options *options, char **out, hutch_error **err)
{
    return one_path(sandbox, FILES_RESOLVE, path, options, out, err);
}

hutch_status hutch_files_home(hutch_sandbox *sandbox, const char *user,
                              const hutch_file_options *given, char **out, hutch_error **err)
{
    hutch_file_options options;
    TRY(file_call_copy_options(&options, given, err));
    options.size = sizeof(options);
    options.owner = user ?: sandbox->user;
    return one_path(sandbox, FILES_HOME, "/", &options, out, err);
}

hutch_status hutch_files_exists(hutch_sandbox *sandbox, const char *path,
                                const hutch_file_options *options, bool *out, hutch_error **err)
{
    AUTO_FREE hutch_file_entry *entry = NULL;
    hutch_error *failure = NULL;
    hutch_status status = hutch_files_stat(sandbox, path, options, &entry, &failure);
    if (status == HUTCH_OK || status == HUTCH_ERR_FILE_NOT_FOUND) {
        *out = status == HUTCH_OK;
        status = HUTCH_OK;
    } else if (err) {
        *err = TAKE_PTR(failure);
    }
    hutch_error_free(failure);
    return status;
}

static hutch_status search(hutch_sandbox *sandbox, const char *path, const char *query,
                           const hutch_file_options *given, hutch_match_fn on_match, void *payload,
                           hutch_error **err)
{
    AUTO(file_call_done) struct file_call file_call = {0};
    AUTO(buffer_done) struct buffer text = {0};
    TRY(file_call_prepare(&file_call, sandbox, FILES_SEARCH, path, given, err));
    uint64_t limit =
        file_call.options.max_matches ? file_call.options.max_matches : DEFAULT_MAX_MATCHES;
    message_put_string(&file_call.request, FILES_TAG_QUERY, query);
    message_put_number(&file_call.request, FILES_TAG_LIMIT, limit);
    TRY(file_call_start(&file_call, err));

    for (uint64_t count = 0;; count++) {
        struct message fields;
        TRY(file_call_next(&file_call, FILES_TAG_MATCH, &fields, err));
        if (!fields.data || count == limit)
            return HUTCH_OK;
        struct message line = message_bytes(fields, FILES_TAG_TEXT);
        buffer_truncate(&text, 0);
        buffer_append(&text, line.data, line.size);
        if (file_call.options.flags & HUTCH_FILE_REDACT)
            redact_in_place(&sandbox->secrets, &text);
        TRY(buffer_check(&text, err));
        if (!on_match(message_string(fields, FILES_TAG_PATH),
                      message_number(fields, FILES_TAG_LINE), text.data, text.size, payload))
            return HUTCH_OK;
    }
}

hutch_status hutch_files_search(hutch_sandbox *sandbox, const char *path, const char *query,
                                const hutch_file_options *options, hutch_match_fn on_match,
                                void *payload, hutch_error **err)
{
    if (!query || !*query)
        return error_set(err, HUTCH_ERR_INVALID, "the text to find is empty");
    if (!on_match)
        return error_set(err, HUTCH_ERR_INVALID, "the callback is NULL");
    hutch_status status = search(sandbox, path, query, options, on_match, payload, err);
    return file_call_result(sandbox, status, err);
}
