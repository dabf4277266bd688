#include "cli/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/clock.h"
#include "base/reserved.h"
#include "base/text.h"
#include "base/units.h"
#include "cli/args.h"

enum {
    MAX_COLUMNS = 12,
    GAP = 2
};

void table_add_member(struct table *table, const json_t *object, const char *key)
{
    const char *text = json_member_text(object, key);
    strv_add(&table->cells, *text ? text : "-");
}

void table_add_duration(struct table *table, uint64_t ms)
{
    static const struct {
        uint64_t ms;
        char letter;
    } units[] = {{86400000, 'd'}, {3600000, 'h'}, {60000, 'm'}, {1000, 's'}};
    size_t i = 0;
    while (i + 1 < ARRAY_SIZE(units) && ms < 2 * units[i].ms)
        i++;
    strv_addf(&table->cells, "%" PRIu64 "%c", (ms + units[i].ms / 2) / units[i].ms,
              units[i].letter);
}

void table_add_moment(struct table *table, const json_t *object, const char *key)
{
    uint64_t moment = json_member_count(object, key), now = clock_wall();
    if (moment)
        table_add_duration(table, moment > now ? moment - now : now - moment);
    else
        strv_add(&table->cells, "-");
}

void table_add_size(struct table *table, uint64_t bytes)
{
    AUTO(buffer_done) struct buffer text = {0};
    units_put_size(&text, bytes);
    strv_add(&table->cells, buffer_text(&text));
    table->cells.failed |= text.failed;
}

void table_add_texts(struct table *table, const json_t *texts)
{
    AUTO(buffer_done) struct buffer text = {0};
    for (size_t i = 0; i < json_array_size(texts); i++)
        buffer_printf(&text, "%s%s", i ? " " : "", json_string_value(json_array_get(texts, i)));
    strv_add(&table->cells, text.size ? text.data : "-");
    table->cells.failed |= text.failed;
}

void table_add_pairs(struct table *table, const json_t *object, const char *key)
{
    AUTO(buffer_done) struct buffer text = {0};
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(object, key), name, value)
        if (!text_starts_with(name, OWN_LABEL) || !strchr(name, '.')) /* a piece of a record */
            buffer_printf(&text, "%s%s=%s", text.size ? "," : "", name, json_string_value(value));
    strv_add(&table->cells, text.size ? text.data : "-");
    table->cells.failed |= text.failed;
}

static size_t width_of(const char *text)
{
    size_t characters = 0;
    for (; *text; text++)
        characters += (*text & 0xc0) != 0x80;
    return characters;
}

hutch_status table_print(const struct table *table, hutch_error **err)
{
    return table_write(table, stdout, err);
}

hutch_status table_write(const struct table *table, FILE *out, hutch_error **err)
{
    TRY(strv_check(&table->cells, err));
    size_t widths[MAX_COLUMNS] = {0};
    for (size_t i = 0; i < table->cells.count; i++)
        if (width_of(table->cells.items[i]) > widths[i % table->columns])
            widths[i % table->columns] = width_of(table->cells.items[i]);

    for (size_t i = 0; i < table->cells.count; i++) {
        const char *cell = table->cells.items[i];
        cli_put_tamed(cell, out);
        if ((i + 1) % table->columns == 0)
            fputc('\n', out);
        else
            fprintf(out, "%*s", (int)(widths[i % table->columns] - width_of(cell) + GAP), "");
    }
    return fflush(out) == EOF ? error_errno(err, errno, "write the output") : HUTCH_OK;
}

void table_done(struct table *table)
{
    strv_done(&table->cells);
}

hutch_status table_print_list(const char *text, const char *const *titles, table_row_fn *add_row,
                              hutch_error **err)
{
    AUTO(table_done) struct table table = {0};
    strv_extend(&table.cells, titles);
    table.columns = table.cells.count;
    json_auto_t *list = json_loads(text, 0, NULL);
    size_t i;
    const json_t *object;
    json_array_foreach (list, i, object)
        add_row(&table, object);
    return list && table.columns ? table_print(&table, err) : error_no_memory(err);
}

int table_list_main(const struct command *self, char **argv,
                    hutch_status (*list)(char **json, hutch_error **err), const char *const *titles,
                    table_row_fn *add_row)
{
    static const struct flag flags[] = {{"json", NULL, "print JSON"}, {0}};
    bool wants_json = false;
    struct flag_group groups[] = {{"Flags", flags, &wants_json}, {0}};
    AUTO(args_done) struct args args = {0};
    if (!args_read(self, argv, groups, (struct args_shape){0}, &args))
        return args.help ? 0 : EXIT_USAGE;

    AUTO_FREE char *text = NULL;
    hutch_error *err = NULL;
    hutch_status status = list(&text, &err);
    if (status == HUTCH_OK)
        status =
            wants_json ? cli_print_line(text, &err) : table_print_list(text, titles, add_row, &err);
    return cli_finish(status, &err);
}

/* One remedy often mends several guards, and is given once, after the last of them. */
void table_print_guards(const json_t *guards)
{
    size_t i;
    const json_t *guard;
    json_array_foreach (guards, i, guard) {
        const char *state = json_member_text(guard, "state"),
                   *remedy = json_member_text(guard, "remedy");
        printf("%-12s%-13s%s\n", json_member_text(guard, "name"),
               strcmp(state, "best_effort") == 0 ? "best effort" : state,
               json_member_text(guard, "detail"));
        if (*remedy &&
            strcmp(remedy, json_member_text(json_array_get(guards, i + 1), "remedy")) != 0)
            printf("  to mend: %s\n", remedy);
    }
}
