#include "server/e2b/templates/recipe.h"

#include <stdio.h>
#include <strings.h>
#include <sys/mman.h>

#include "base/io.h"
#include "base/text.h"
#include "server/e2b/e2b.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
/* A Dockerfile has no way to write one, so it comes as an argument of the build. */
#define NEWLINE "HUTCH_NEWLINE"

enum {
    MAX_STEPS = 1000
};

static const char login_shell[] = "unset " NEWLINE "; cd \"${2:-$HOME}\" 2>/dev/null\n"
                                  "[ -x /bin/bash ] || exec /bin/sh -l -c \"$1\"\n"
                                  "exec /bin/bash -l -c \"$1\"";

/* These run as root, with whatever sh and tools the image has. */
#define PROLOGUE "set -e; PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\n"

#define ADD_USER                                                                                 \
    "id -u \"$1\" >/dev/null 2>&1 || {\n"                                                        \
    "    id=1000 shell=/bin/sh\n"                                                                \
    "    [ ! -x /bin/bash ] || shell=/bin/bash\n"                                                \
    "    while grep -qs \"^[^:]*:[^:]*:$id:\" /etc/passwd /etc/group; do id=$((id + 1)); done\n" \
    "    for table in /etc/passwd /etc/group; do\n"                                              \
    "        [ -z \"$(tail -c 1 $table 2>/dev/null)\" ] || echo >>$table\n"                      \
    "    done\n"                                                                                 \
    "    grep -qs \"^$1:\" /etc/group || echo \"$1:x:$id:\" >>/etc/group\n"                      \
    "    group=$(grep \"^$1:\" /etc/group | cut -d : -f 3)\n"                                    \
    "    echo \"$1:x:$id:$group::/home/$1:$shell\" >>/etc/passwd\n"                              \
    "    [ ! -f /etc/shadow ] || echo \"$1:*::0:99999:7:::\" >>/etc/shadow || :\n"               \
    "    [ -d \"/home/$1\" ] || {\n"                                                             \
    "        mkdir -p \"/home/$1\"\n"                                                            \
    "        [ ! -d /etc/skel ] || cp -R /etc/skel/. \"/home/$1\"\n"                             \
    "    }\n"                                                                                    \
    "    chown -R \"$id:$group\" \"/home/$1\"\n"                                                 \
    "}\n"

static const char add_user[] = PROLOGUE ADD_USER;

/* E2B's clients run every command with bash. */
static const char prepare[] =
    PROLOGUE "[ -x /bin/bash ] || [ ! -x /sbin/apk ] || apk add -q --no-cache bash || :\n" ADD_USER;

static const char prepare_python[] =
    "[ -e /etc/pip.conf ] || printf '[global]\\nbreak-system-packages = true\\n' >/etc/pip.conf\n"
    "command -v python >/dev/null || ! python=$(command -v python3) ||\n"
    "    { mkdir -p /usr/local/bin && ln -sf \"$python\" /usr/local/bin/python; }";

/* To change a file would copy it into this layer. Those in a writable folder can be replaced. In
 * a box with one id, every file is the user's already. */
static const char finalize[] =
    PROLOGUE "rm -f /etc/sudoers.d/hutch\n"
             "mkdir -p /home/user /code /usr/local\n"
             "owner=$(id -u user):$(id -g user)\n"
             "if command -v find >/dev/null; then\n"
             "    ! grep -qv ' 1$' /proc/self/uid_map ||\n"
             "        find /home/user ! -user user -exec chown -h \"$owner\" {} +\n"
             "    find /usr/local -type d ! -perm -777 -exec chmod a+rwx {} +\n"
             "else\n"
             "    chown -R \"$owner\" /home/user\n"
             "    chmod -R a+rwX /usr/local\n"
             "fi\n"
             "chmod go-w /home/user\n"
             "chmod -R a+rwX /code";

static const char keep_variables[] = "unset HOME USER LOGNAME PWD OLDPWD SHLVL " NEWLINE "\n"
                                     "export -p >" RECIPE_VARIABLES;

void recipe_put_command(struct strv *argv, const char *command, const char *cwd)
{
    strv_extend(argv, ARGS("/bin/sh", "-c", login_shell, "sh", command, cwd));
}

bool recipe_is_hash(const char *text)
{
    size_t length = strspn(text, ALPHANUMERIC "-_");
    return length > 0 && length <= 128 && !text[length];
}

static size_t count_of(const struct buffer *lines)
{
    return lines->size / sizeof(struct recipe_line);
}

static void note_line(const struct recipe *recipe, struct buffer *lines, bool does_work)
{
    buffer_append(lines, &(struct recipe_line){recipe->step, does_work},
                  sizeof(struct recipe_line));
}

static void end_line(struct recipe *recipe, bool does_work)
{
    buffer_printf(&recipe->text, "\n");
    note_line(recipe, &recipe->lines, does_work);
}

static void put_line(struct recipe *recipe, const char *keyword, const char *word, bool does_work)
{
    buffer_printf(&recipe->text, "%s %s", keyword, word);
    end_line(recipe, does_work);
}

static void put_words(struct recipe *recipe, const char *const *words, bool does_work)
{
    json_auto_t *array = json_texts(words);
    if (array)
        json_append(&recipe->text, array);
    recipe->text.failed |= !array;
    end_line(recipe, does_work);
}

static void put_run(struct recipe *recipe, const char *user, const char *const *argv,
                    bool does_work)
{
    put_line(recipe, "USER", user, false);
    buffer_printf(&recipe->text, "RUN ");
    put_words(recipe, argv, does_work);
    put_line(recipe, "USER", recipe->user, false);
}

/* Appends `text` as one word, in which only variables are special, and only if it `expands`. */
static void quote(struct buffer *out, const char *text, bool expands)
{
    buffer_printf(out, "\"");
    for (; *text; text++) {
        if (*text == '"' || *text == '\\' || (*text == '$' && !expands))
            buffer_printf(out, "\\%c", *text);
        else if (*text == '\n')
            buffer_printf(out, "\"${" NEWLINE "}\"");
        else
            buffer_append(out, text, 1);
    }
    buffer_printf(out, "\"");
}

static hutch_status check_user(const char *user, hutch_error **err)
{
    size_t length = strspn(user, ALPHANUMERIC "_.-:");
    if (strspn(user, ALPHANUMERIC "_") && length <= 64 && !user[length])
        return HUTCH_OK;
    return error_set(err, HUTCH_ERR_INVALID, "'%.80s' cannot name a user", user);
}

static hutch_status add_run(struct recipe *recipe, const json_t *step, const char *const *args,
                            hutch_error **err)
{
    AUTO(strv_done) struct strv argv = {0};
    const char *user = args[1] && *args[1] ? args[1] : recipe->user;
    TRY(check_user(user, err));
    recipe_put_command(&argv, args[0], recipe->workdir ? "." : "");
    put_run(recipe, user, strv_list(&argv), true);
    return strv_check(&argv, err);
}

static hutch_status add_env(struct recipe *recipe, const json_t *step, const char *const *args,
                            hutch_error **err)
{
    buffer_printf(&recipe->text, "ENV");
    for (; *args; args += 2) {
        if (!args[1])
            return error_set(err, HUTCH_ERR_INVALID, "ENV needs a value for each name");
        if (!**args || args[0][strspn(*args, ALPHANUMERIC "_")] || strspn(*args, "0123456789"))
            return error_set(err, HUTCH_ERR_INVALID, "'%.80s' cannot name a variable", *args);
        buffer_printf(&recipe->text, " %s=", args[0]);
        quote(&recipe->text, args[1], true);
    }
    end_line(recipe, true);
    return HUTCH_OK;
}

static void put_workdir(struct recipe *recipe, const char *path, bool expands, bool does_work)
{
    buffer_printf(&recipe->text, "WORKDIR ");
    quote(&recipe->text, path, expands);
    end_line(recipe, does_work);
}

static hutch_status add_workdir(struct recipe *recipe, const json_t *step, const char *const *args,
                                hutch_error **err)
{
    put_workdir(recipe, *args, true, true);
    recipe->workdir = json_string_value(json_array_get(json_object_get(step, "args"), 0));
    return HUTCH_OK;
}

static hutch_status add_user_step(struct recipe *recipe, const json_t *step,
                                  const char *const *args, hutch_error **err)
{
    char name[80];
    TRY(check_user(*args, err));
    snprintf(name, sizeof(name), "%.*s", (int)strcspn(*args, ":"), *args);
    if (strcmp(name, "root") != 0 && strcmp(name, "user") != 0 && name[strspn(name, "0123456789")])
        put_run(recipe, "0", ARGS("/bin/sh", "-c", add_user, "sh", name), false);
    recipe->user = json_string_value(json_array_get(json_object_get(step, "args"), 0));
    put_line(recipe, "USER", recipe->user, true);
    return HUTCH_OK;
}

/* The upload has only what the pattern matched. So what is copied is the part of the pattern before
 * its first wildcard, and folders beneath that are kept. As on E2B, even one match goes into a
 * folder. */
static size_t fixed_length(const char *pattern)
{
    size_t length = strcspn(pattern, "*?[{\\");
    if (pattern[length])
        while (length > 0 && pattern[length - 1] != '/')
            length--;
    while (length > 0 && pattern[length - 1] == '/')
        length--;
    return length;
}

static void put_home(struct buffer *out, const char *user)
{
    int length = (int)strcspn(user, ":");
    if ((int)strspn(user, "0") == length || (length == 4 && text_starts_with(user, "root")))
        buffer_printf(out, "/root/");
    else
        buffer_printf(out, "/home/%.*s/", length, user);
}

static hutch_status add_copy(struct recipe *recipe, const json_t *step, const char *const *args,
                             hutch_error **err)
{
    const char *hash = json_member_text(step, "filesHash");
    if (!args[1] || !recipe_is_hash(hash))
        return error_set(err, HUTCH_ERR_INVALID,
                         "COPY needs a source, a destination and 'filesHash'");
    const char *owner = args[2] && *args[2] ? args[2] : recipe->user;
    const char *mode = args[2] && args[3] ? args[3] : "";
    TRY(check_user(owner, err));
    if (mode[strspn(mode, "01234567")])
        return error_set(err, HUTCH_ERR_INVALID, "'%.80s' is not an octal mode", mode);

    buffer_printf(&recipe->uploads, "FROM scratch AS upload=%d\nADD ./%s /%s/\n", recipe->step,
                  hash, recipe->scope);
    note_line(recipe, &recipe->upload_lines, false);
    note_line(recipe, &recipe->upload_lines, false);

    AUTO(buffer_done) struct buffer path = {0}, source = {0}, target = {0};
    buffer_printf(&path, "/%s/%.*s", recipe->scope, (int)fixed_length(*args), *args);
    quote(&source, buffer_text(&path), false);
    if (*args[1] != '/' && !recipe->workdir)
        put_home(&target, recipe->user);
    quote(&target, args[1], true);
    buffer_printf(&recipe->text, "COPY --from=upload=%d --chown=%s %s%s ", recipe->step, owner,
                  *mode ? "--chmod=" : "", mode);
    put_words(recipe, ARGS(buffer_text(&source), buffer_text(&target)), true);
    return path.failed || source.failed || target.failed ? error_no_memory(err) : HUTCH_OK;
}

hutch_status recipe_begin(struct recipe *recipe, const char *image, bool is_built_in,
                          hutch_error **err)
{
    if (!*image || image[strspn(image, ALPHANUMERIC "_.-/:@")])
        return error_set(err, HUTCH_ERR_INVALID, "'%.80s' cannot name an image", image);
    put_line(recipe, "FROM", image, false);
    put_line(recipe, "ARG", NEWLINE, false);
    put_line(recipe, "WORKDIR", "/", false);
    /* The scope is an input of this step, and so of every later one. */
    put_run(recipe, "0", ARGS("/bin/sh", "-c", prepare, recipe->scope, "user"), true);
    if (is_built_in) {
        put_run(recipe, "0", ARGS("/bin/sh", "-c", prepare_python), false);
        put_run(recipe, "0", ARGS("/bin/sh", "-c", finalize), false);
    }
    if (recipe->workdir)
        put_workdir(recipe, recipe->workdir, false, false);
    return HUTCH_OK;
}

void recipe_force(struct recipe *recipe)
{
    recipe->forced_line = recipe->forced_line ?: count_of(&recipe->lines) + 1;
}

hutch_status recipe_add(struct recipe *recipe, const json_t *step, hutch_error **err)
{
    static const struct {
        const char *type;
        hutch_status (*add)(struct recipe *recipe, const json_t *step, const char *const *args,
                            hutch_error **err);
    } kinds[] = {{"RUN", add_run}, {"COPY", add_copy},       {"ENV", add_env},
                 {"ARG", add_env}, {"WORKDIR", add_workdir}, {"USER", add_user_step}};
    AUTO(strv_done) struct strv args = {0};
    const char *type = json_member_text(step, "type");
    bool is_forced = false;
    if (++recipe->step > MAX_STEPS)
        return error_set(err, HUTCH_ERR_INVALID, "a build may have at most %d steps", MAX_STEPS);
    TRY(e2b_get_texts(step, "args", &args, err));
    TRY(e2b_get_flag(step, "force", &is_forced, err));
    if (is_forced)
        recipe_force(recipe);
    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
        if (strcasecmp(kinds[i].type, type) == 0)
            return args.count ? kinds[i].add(recipe, step, strv_list(&args), err)
                              : error_set(err, HUTCH_ERR_INVALID, "%s needs arguments", type);
    return error_set(err, HUTCH_ERR_UNSUPPORTED, "a step of type '%.40s' is unsupported", type);
}

void recipe_finalize(struct recipe *recipe, bool has_start)
{
    recipe->step = STEP_FINALIZE;
    put_run(recipe, "0", ARGS("/bin/sh", "-c", finalize), true);
    if (has_start)
        put_run(recipe, "0", ARGS("/bin/sh", "-c", keep_variables), false);
}

struct recipe_line recipe_line(const struct recipe *recipe, size_t line)
{
    size_t before = count_of(&recipe->upload_lines), index = line - 1;
    const struct buffer *lines = index < before ? &recipe->upload_lines : &recipe->lines;
    index -= index < before ? 0 : before;
    return index < count_of(lines) ? ((const struct recipe_line *)lines->data)[index]
                                   : (struct recipe_line){STEP_FINALIZE};
}

/* The builder's errors start with "FILE: line N: ", which means nothing to a client. */
static hutch_status blame(struct recipe *recipe, const char *file, hutch_status status,
                          const hutch_error *cause, hutch_error **err)
{
    const char *message = hutch_error_message(cause);
    char *rest = (char *)text_after(text_after(message, file) ?: "", ": line ");
    recipe->step = rest ? recipe_line(recipe, strtoul(rest, &rest, 10)).step : STEP_BASE;
    return error_set(err, status, "%s", rest ? rest + strspn(rest, ": ") : message);
}

hutch_status recipe_build(struct recipe *recipe, const char *name, const char *uploads,
                          const hutch_build_options *options, hutch_error **err)
{
    if (recipe->uploads.failed || recipe->text.failed || recipe->upload_lines.failed ||
        recipe->lines.failed)
        return error_no_memory(err);
    AUTO_CLOSE int fd = memfd_create("Dockerfile", MFD_CLOEXEC);
    if (fd < 0 || !io_write_all(fd, recipe->uploads.data, recipe->uploads.size) ||
        !io_write_all(fd, recipe->text.data, recipe->text.size))
        return error_errno(err, errno, "write a Dockerfile");

    char file[32];
    snprintf(file, sizeof(file), "/proc/self/fd/%d", fd);
    hutch_build_options all = *options;
    all.flags |= HUTCH_BUILD_NO_PULL | HUTCH_BUILD_KEEP_LINKS;
    all.file = file;
    all.args = ARGS(NEWLINE "=\n");
    if (recipe->forced_line)
        all.no_cache_from = count_of(&recipe->upload_lines) + recipe->forced_line;

    hutch_error *cause = NULL;
    hutch_status status = hutch_image_build(server.provider, name, uploads, &all, &cause);
    if (status != HUTCH_OK)
        status = blame(recipe, file, status, cause, err);
    hutch_error_free(cause);
    return status;
}

void recipe_done(struct recipe *recipe)
{
    buffer_done(&recipe->uploads);
    buffer_done(&recipe->text);
    buffer_done(&recipe->upload_lines);
    buffer_done(&recipe->lines);
}
