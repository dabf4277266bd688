#include "server/e2b/sandboxes/record.h"

#include <stdio.h>

#include "base/text.h"

enum {
    PIECE = 1000, /* a label has 1,024 bytes */
    MAX_GIVEN = 48 * PIECE,
    MAX_PIECES = 50, /* leaves room for what later changes add, so that those cannot fail */
};

static size_t given_size(const json_t *record)
{
    json_auto_t *given = json_copy((json_t *)record);
    for (const char *const *key =
             ARGS("startedAt", "pausesAt", "killsAt", "wasStopped", "retention", "isStarting");
         *key; key++)
        json_object_del(given, *key);
    return json_dumpb(given, NULL, 0, JSON_COMPACT | JSON_ENSURE_ASCII);
}

hutch_status e2b_record_write(const char *id, const json_t *record, struct strv *labels,
                              hutch_error **err)
{
    AUTO_FREE char *dumped = json_dumps(record, JSON_COMPACT | JSON_ENSURE_ASCII);
    AUTO(buffer_done) struct buffer text = {.failed = !dumped};
    /* DEL is the one control character that JSON leaves as it is. */
    for (char *rest = dumped; rest;) {
        const char *run = strsep(&rest, "\x7f");
        buffer_printf(&text, "%s%s", run, rest ? "\\u007f" : "");
    }
    TRY(buffer_check(&text, err));

    size_t count = (text.size + PIECE - 1) / PIECE;
    if (dumped && text.size - (strlen(dumped) - given_size(record)) > MAX_GIVEN)
        return error_set(err, HUTCH_ERR_INVALID,
                         "a sandbox's metadata and network settings may have %d bytes in all",
                         MAX_GIVEN);
    strv_add(labels, E2B_API_LABEL);
    strv_addf(labels, E2B_LABEL "=%s %zu", id, count);
    for (size_t i = 0; i < count; i++)
        strv_addf(labels, E2B_LABEL ".%zu=%.*s", i, PIECE, text.data + i * PIECE);
    return strv_check(labels, err);
}

json_t *e2b_record_read(const char *id, const json_t *labels)
{
    const char *head = json_member_text(labels, E2B_LABEL), *space = strchr(head, ' ');
    if (!space || (id && (strlen(id) != (size_t)(space - head) || !text_starts_with(head, id))))
        return NULL;

    AUTO(buffer_done) struct buffer text = {0};
    size_t count = strtoul(space, NULL, 10);
    for (size_t i = 0; i < count && i < MAX_PIECES; i++) {
        char key[sizeof(E2B_LABEL) + 24];
        snprintf(key, sizeof(key), E2B_LABEL ".%zu", i);
        buffer_printf(&text, "%s", json_member_text(labels, key));
    }
    return json_loadb(buffer_text(&text), text.size, 0, NULL);
}

json_t *e2b_record_of(const json_t *info)
{
    return e2b_record_read(json_member_text(info, "name"), json_object_get(info, "labels"));
}
