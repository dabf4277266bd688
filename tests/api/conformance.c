/* What every provider must do, through the public API alone. Where providers may differ, a case
 * follows the declared capabilities. support/machine.h picks the provider. */
#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>

#include "support/git.h"
#include "support/machine.h"
#include "support/run.h"

#define FILES(...) (&(hutch_file_options)HUTCH_FILE_OPTIONS(__VA_ARGS__))
#define PROCESS(...) (&(hutch_process_options)HUTCH_PROCESS_OPTIONS(__VA_ARGS__))

static char heard[4096];
#define hear(...) (snprintf(heard + strlen(heard), sizeof(heard) - strlen(heard), __VA_ARGS__) >= 0)

#define assert_hears(call, expected)          \
    do {                                      \
        *heard = '\0';                        \
        assert_ok(call);                      \
        assert_string_equal(heard, expected); \
    } while (0)

static bool hear_output(hutch_stream stream, const char *data, size_t size, void *payload)
{
    return hear("%.*s", (int)size, data);
}

static bool hear_entry(const hutch_file_entry *entry, void *payload)
{
    return hear("%s\n", entry->path);
}

static bool hear_match(const char *path, uint64_t line, const char *text, size_t size, void *unused)
{
    return hear("%s:%d:%s\n", path, (int)line, text);
}

static bool hear_change(hutch_change change, const char *path, void *payload)
{
    return hear("%c %s\n", "AMR"[change], path);
}

static void put(const char *path, const char *text)
{
    assert_ok(hutch_files_write(box, path, text, strlen(text), NULL, &err));
}

static bool exists(const char *path)
{
    bool found;
    assert_ok(hutch_files_exists(box, path, NULL, &found, &err));
    return found;
}

static void a_key_updates_its_sandbox_or_refuses_it(void **state)
{
    hutch_sandbox *first = machine_create(MACHINE(.key = own_label, .lifetime_ms = 3600000));
    machine_create(MACHINE(.key = own_label, .env = LIST("A=1", "B=1", "C=1"),
                           .secrets = LIST("TOKEN=old-token", "D=hidden")));
    box = machine_create(MACHINE(.key = own_label, .env = LIST("A=2", "D=shown"),
                                 .secrets = LIST("TOKEN=new-token", "C=now-hidden"),
                                 .labels = LIST("team=b")));
    static const char script[] = "[ $TOKEN = new-token ] && echo $A $B $C $D $TOKEN";
    assert_string_equal(box_run(script), "2 1 [REDACTED] shown [REDACTED]\n");

    assert_ok(hutch_sandbox_renew(first, 1800000, 0, &err));
    hutch_sandbox *other;
    assert_fails(
        machine_try(MACHINE(.key = own_label, .env = LIST("A=3"), .name = "other"), &other, &err),
        HUTCH_ERR_CONFLICT, "not the name");
    box = machine_connect(hutch_sandbox_id(first));
    assert_string_equal(box_run(script), "2 1 [REDACTED] shown [REDACTED]\n");
    assert_int_equal(machine_count("team=b"), 1);
}

static void one_key_gives_one_sandbox(void **state)
{
    hutch_sandbox_options options = MACHINE(.key = own_label, .labels = LIST("team=a"));
    hutch_sandbox *first = machine_create(options), *second = machine_create(options);
    assert_true(hutch_sandbox_created(first));
    assert_false(hutch_sandbox_created(second));
    assert_string_equal(hutch_sandbox_id(first), hutch_sandbox_id(second));
    assert_ok(hutch_files_write(first, "note", "shared", 6, NULL, &err));

    box = machine_connect(hutch_sandbox_id(first));
    assert_false(hutch_sandbox_created(box));
    assert_string_equal(hutch_sandbox_key(box), own_label);
    assert_string_equal(box_run("cat note"), "shared");

    char *json;
    assert_ok(hutch_sandbox_list(target().provider, LIST(own_label, "team=a"), &json, &err));
    assert_contains(json, hutch_sandbox_id(first));
    hutch_free(json);
    assert_int_equal(machine_count("team=a"), 1);
    assert_int_equal(machine_count("team=b"), 0);
    assert_int_equal(machine_count(NULL), 2);
}

static void a_command_has_its_code_input_folder_and_variables(void **state)
{
    run("false", NULL);
    assert_ended(HUTCH_OUTCOME_EXITED, 1, 0);
    run("exit 7", NULL);
    assert_ended(HUTCH_OUTCOME_EXITED, 7, 0);
    assert_string_equal(box_feed("cat", "given"), "given");
    assert_string_equal(box_run("pwd; mkdir sub"), "/workspace\n");
    assert_string_equal(run("pwd", WITH(.cwd = "sub")), "/workspace/sub\n");
    assert_string_equal(run("echo $CI $PAGER $GIT_TERMINAL_PROMPT $DEBIAN_FRONTEND $TERM $NO_COLOR "
                            "$SANDBOX_SDK_RUN",
                            WITH(.env = LIST("CI=0", "PAGER=less"))),
                        "0 less noninteractive dumb\n");
    assert_string_equal(run("echo ${CI-no} $TERM", WITH(.env = LIST("TERM=xterm"))), "no xterm\n");
}

static void assert_cut_short(hutch_outcome outcome)
{
    assert_ended(outcome, -1, SIGKILL);
    assert_reports(hutch_result_json, last, "\"timedOut\":true");
    assert_reports(hutch_result_json, last, "\"exitCode\":null");
    box_run("! kill -0 $(cat pid) 2>/dev/null && rm pid");
    assert_false(exists("late"));
}

static void a_timeout_or_a_cancel_ends_a_command(void **state)
{
    const char *script = "(sleep 600; touch late) & echo $! >pid; echo up; wait";
    /* A slow machine needs longer to get it started. */
    for (uint64_t ms = 100; !*run(script, WITH(.timeout_ms = ms)) && ms < 60000;)
        ms *= 2;
    assert_cut_short(HUTCH_OUTCOME_TIMED_OUT);

    hutch_cancel *cancel;
    assert_ok(hutch_cancel_new(&cancel, &err));
    assert_string_equal(
        run(script, WITH(.cancel = cancel, .on_output = cancel_at_line_end, .payload = cancel)),
        "up\n");
    assert_cut_short(HUTCH_OUTCOME_CANCELLED);
    hutch_cancel_free(cancel);
}

static void output_is_capped_kept_apart_and_streamed(void **state)
{
    assert_string_equal(run("seq -s '' 1000 1099", WITH(.max_output_bytes = 64)),
                        "10001001100210031004100510061007\n[337 bytes cut]\n"
                        "0921093109410951096109710981099\n");
    assert_reports(hutch_result_json, last, "\"truncated\":true");

    *heard = '\0';
    assert_string_equal(run("echo a; echo b >&2; echo c", WITH(.on_output = hear_output)),
                        "a\nc\n");
    assert_string_equal(hutch_result_output(last, HUTCH_STREAM_STDERR, NULL), "b\n");
    assert_int_equal(strlen(heard), 6);
    assert_string_equal(box_output(), heard);
}

static void values_stay_text_and_variables_stay_in_their_run(void **state)
{
    const char *const *values = LIST("it's \"x\"; touch ran", "$(id) `id` * ~ \\\n#", "", "2", "'");
    for (; *values; values++) {
        char *quoted, script[200];
        assert_ok(hutch_shell_quote(*values, &quoted, &err));
        snprintf(script, sizeof(script), "printf %%s %s>out; cat out; rm out; ls", quoted);
        hutch_free(quoted);
        assert_string_equal(box_run(script), *values);

        assert_ok(hutch_sandbox_exec(box, LIST("printf", "%s", *values), NULL, box_result(), &err));
        assert_string_equal(box_output(), *values);
    }
    assert_string_equal(run("echo $ONCE; export KEPT=1", WITH(.env = LIST("ONCE=1"))), "1\n");
    assert_string_equal(box_run("echo ${ONCE-unset} ${KEPT-unset}"), "unset unset\n");
}

static void files_are_written_found_edited_and_removed(void **state)
{
    static const char bytes[] = {0, 1, '\n', '\xff'};
    put("src/a.txt", "one\ntwo\ntwo\n");
    put("src/b.md", "needle\n");
    assert_ok(hutch_files_write(box, "bin", bytes, sizeof(bytes), NULL, &err));
    char *data;
    size_t size;
    assert_ok(hutch_files_read(box, "/workspace/bin", NULL, &data, &size, &err));
    assert_int_equal(size, sizeof(bytes));
    assert_memory_equal(data, bytes, size);
    hutch_free(data);

    hutch_file_entry *entry;
    assert_ok(hutch_files_stat(box, "src/a.txt", NULL, &entry, &err));
    assert_int_equal(entry->type, HUTCH_FILE_REGULAR);
    assert_int_equal(entry->size, 12);
    hutch_free(entry);
    assert_hears(hutch_files_list(box, "src", FILES(.glob = "*.txt"), hear_entry, NULL, &err),
                 "/workspace/src/a.txt\n");
    assert_hears(hutch_files_search(box, ".", "needle", NULL, hear_match, NULL, &err),
                 "/workspace/src/b.md:1:needle\n");

    assert_ok(hutch_files_mark(box, "before", NULL, &err));
    assert_fails(hutch_files_edit(box, "src/a.txt", "six", "6", NULL, &err),
                 HUTCH_ERR_EDIT_NOT_FOUND, "a.txt");
    assert_fails(hutch_files_edit(box, "src/a.txt", "two", "2", NULL, &err),
                 HUTCH_ERR_EDIT_NOT_UNIQUE, "2, 3");
    assert_ok(hutch_files_edit(box, "src/a.txt", "one", "1", NULL, &err));
    assert_ok(hutch_files_rename(box, "bin", "new", NULL, &err));
    assert_hears(hutch_files_changes(box, "before", NULL, hear_change, NULL, &data, &err),
                 "R bin\nA new\nM src/a.txt\n");
    assert_contains(data, "\n-one\n+1\n");
    hutch_free(data);

    assert_true(exists("src"));
    assert_ok(hutch_files_remove(box, "src", FILES(.flags = HUTCH_FILE_RECURSIVE), &err));
    assert_false(exists("src"));
}

static hutch_status put_with_mode(const char *path, uint32_t mode, hutch_error **err)
{
    return hutch_files_write(box, path, "x", 1, FILES(.flags = HUTCH_FILE_MODE, .mode = mode), err);
}

static void a_mode_sticks_or_nothing_is_written(void **state)
{
    assert_ok(put_with_mode("a", 0600, &err));
    assert_ok(put_with_mode("b", 0640, &err));
    assert_fails(put_with_mode("c/d", 010000, &err), HUTCH_ERR_INVALID, "mode");
    assert_fails(put_with_mode("c/d", (uint32_t)-1, &err), HUTCH_ERR_INVALID, "mode");
    assert_string_equal(box_run("find * -printf '%p %m\\n'"), "a 600\nb 640\n");
}

static void changes_need_a_start_mark(void **state)
{
    assert_fails(hutch_files_changes(box, NULL, NULL, NULL, NULL, NULL, &err), HUTCH_ERR_INVALID,
                 "no mark named 'start'");
    assert_ok(hutch_files_mark(box, "start", NULL, &err));
    put("a", "");
    assert_hears(hutch_files_changes(box, NULL, NULL, hear_change, NULL, NULL, &err), "A a\n");

    /* Finding a sandbox again does not move its mark. */
    hutch_sandbox_options options = MACHINE(.flags = HUTCH_SANDBOX_TRACK_CHANGES, .key = own_label);
    box = machine_create(options);
    put("b", "");
    box = machine_create(options);
    assert_hears(hutch_files_changes(box, NULL, NULL, hear_change, NULL, NULL, &err), "A b\n");
}

static void a_folder_goes_out_and_in_less_what_is_ignored(void **state)
{
    char local[4096];
    snprintf(local, sizeof(local), "%s/%s", getenv("TMPDIR") ?: "/tmp", own_label);
    put("tree/sub/a", "kept\n");
    put("tree/b.log", "left on the way out\n");
    put("tree/node_modules/c", "left on the way in\n");
    assert_ok(hutch_files_download(box, "tree", local, FILES(.ignore = LIST("*.log")), &err));
    assert_ok(hutch_files_upload(box, local, "copy", FILES(.ignore = LIST("node_modules")), &err));
    assert_string_equal(box_run("find copy; cat copy/sub/a"), "copy\ncopy/sub\ncopy/sub/a\nkept\n");

    size_t length = strlen(local);
    const char *const *name = LIST("node_modules/c", "node_modules", "sub/a", "sub", "");
    for (; *name; name++) {
        snprintf(local + length, sizeof(local) - length, "/%s", *name);
        assert_int_equal(remove(local), 0);
    }
}

static void a_watch_reports_a_modification(void **state)
{
    hutch_watch *watch;
    hutch_change change;
    const char *path;
    put("seen/a", "1");
    assert_ok(hutch_watch_open(box, "seen", FILES(.interval_ms = 10), &watch, &err));
    box_run("echo 2 >>seen/a");
    assert_ok(hutch_watch_next(watch, NULL, &change, &path, &err));
    assert_int_equal(change, HUTCH_CHANGE_MODIFIED);
    assert_string_equal(path, "/workspace/seen/a");
    hutch_watch_free(watch);
}

static void a_process_is_reached_from_a_second_client(void **state)
{
    hutch_process *first, *second;
    hutch_log *page, *rest;
    assert_ok(hutch_process_run(box, "echo ready; exec sleep 600",
                                PROCESS(.name = "job", .ready_log = "^ready$"), &first, &err));
    hutch_sandbox *client = machine_connect(hutch_sandbox_id(box));
    assert_reports(hutch_process_list, client, "\"name\":\"job\"");
    assert_ok(hutch_process_open(client, "job", &second, &err));
    assert_ok(hutch_process_logs(second, NULL, 0, &page, &err));
    assert_string_equal(page->text, "ready\n");
    assert_ok(hutch_process_logs(first, page->cursor, 0, &rest, &err));
    assert_string_equal(rest->text, "");
    hutch_free(page);
    hutch_free(rest);

    int signal_number;
    assert_ok(hutch_process_stop(second, 0, &err));
    assert_ok(hutch_process_stop(second, 0, &err));
    assert_ok(hutch_process_wait(first, NULL, NULL, &signal_number, &err));
    assert_int_equal(signal_number, SIGTERM);
    hutch_process_free(first);
    hutch_process_free(second);

    assert_fails(hutch_process_run(box, "echo no luck; exit 3", PROCESS(.ready_log = "^ready$"),
                                   &first, &err),
                 HUTCH_ERR_PROCESS_EXITED, "no luck");
}

static void a_process_lives_on_after_a_readiness_timeout(void **state)
{
    hutch_process *process;
    assert_fails(hutch_process_run(box, "sleep 600",
                                   PROCESS(.ready_port = 3000, .ready_timeout_ms = 50), &process,
                                   &err),
                 HUTCH_ERR_TIMEOUT, "still running");
    assert_reports(hutch_process_list, box, "\"status\":\"running\",\"ready\":false");
}

static void pause_is_as_declared(void **state)
{
    if (!target_can(HUTCH_CAN_PAUSE)) {
        assert_fails(hutch_sandbox_pause(box, &err), HUTCH_ERR_UNSUPPORTED, "");
        return;
    }
    box_run("mkfifo go done; (read word <go; echo $word >done) &");
    assert_ok(hutch_sandbox_pause(box, &err));
    assert_state(box, "paused");
    assert_ok(hutch_sandbox_resume(box, &err));
    assert_state(box, "running");
    assert_string_equal(box_run("echo alive >go; cat done"), "alive\n");
}

static void stop_is_as_declared(void **state)
{
    put("note", "kept");
    if (target_can(HUTCH_CAN_STOP)) {
        assert_ok(hutch_sandbox_stop(box, &err));
        assert_state(box, "stopped");
    } else {
        assert_fails(hutch_sandbox_stop(box, &err), HUTCH_ERR_UNSUPPORTED, "");
    }
    assert_ok(hutch_sandbox_start(box, &err));
    assert_string_equal(box_run("cat note"), "kept");
}

static void snapshots_are_as_declared(void **state)
{
    char *id;
    hutch_snapshot_options options = HUTCH_SNAPSHOT_OPTIONS(.expires_in_ms = (uint64_t)-5);
    assert_fails(hutch_sandbox_snapshot(box, &options, &id, &err), HUTCH_ERR_INVALID, "negative");
    if (!target_can(HUTCH_CAN_SNAPSHOT)) {
        assert_fails(hutch_sandbox_snapshot(box, NULL, &id, &err), HUTCH_ERR_UNSUPPORTED, "");
        return;
    }
    put("note", "then");
    assert_ok(hutch_sandbox_snapshot(box, NULL, &id, &err));
    put("note", "now");

    hutch_sandbox *copy;
    assert_fails(machine_try(MACHINE(.from = id, .user = "nobody"), &copy, &err),
                 HUTCH_ERR_UNSUPPORTED, "user");
    assert_fails(machine_try(MACHINE(.from = " "), &copy, &err), HUTCH_ERR_INVALID, "blank");
    box = machine_create(MACHINE(.from = id));
    assert_ok(hutch_snapshot_remove(target().provider, id, &err));
    assert_string_equal(box_run("cat note"), "then");
    assert_fails(machine_try(MACHINE(.from = id), &copy, &err), HUTCH_ERR_NOT_FOUND, id);
    hutch_free(id);
}

static void disks_are_as_declared(void **state)
{
    char *id, name[40];
    hutch_provider *provider = target().provider;
    snprintf(name, sizeof(name), "disk-%s", hutch_sandbox_id(box));
    hutch_disk_options options = HUTCH_DISK_OPTIONS(.name = name);
    assert_fails(hutch_disk_create(provider, &options, &id, &err), HUTCH_ERR_INVALID, "0 bytes");
    options.bytes = 1 << 30;
    if (!target_can(HUTCH_CAN_DISKS)) {
        assert_fails(hutch_disk_create(provider, &options, &id, &err), HUTCH_ERR_UNSUPPORTED, "");
        return;
    }
    assert_ok(hutch_disk_create(provider, &options, &id, &err));
    assert_fails(hutch_disk_create(provider, &options, NULL, &err), HUTCH_ERR_EXISTS, name);

    hutch_volume volume = {id, "/data"};
    hutch_sandbox *other;
    if (target_can(HUTCH_CAN_CHANGE_DISKS)) {
        assert_ok(hutch_disk_attach(box, &volume, &err));
    } else {
        assert_fails(hutch_disk_attach(box, &volume, &err), HUTCH_ERR_UNSUPPORTED, "");
        box = machine_create(MACHINE(.volumes = &volume, .volume_count = 1));
    }
    assert_reports(hutch_sandbox_inspect, box, id);
    put("/data/note", "kept");
    volume.flags = HUTCH_VOLUME_READ_ONLY;
    assert_fails(machine_try(MACHINE(.volumes = &volume, .volume_count = 1), &other, &err),
                 HUTCH_ERR_CONFLICT, "attached");
    assert_fails(hutch_disk_remove(provider, id, &err), HUTCH_ERR_CONFLICT, "attached");
    assert_ok(hutch_sandbox_destroy(box, &err));

    box = machine_create(MACHINE(.volumes = &volume, .volume_count = 1));
    assert_string_equal(box_run("rm -f /data/note 2>/dev/null; cat /data/note"), "kept");
    assert_ok(target_can(HUTCH_CAN_CHANGE_DISKS) ? hutch_disk_detach(box, name, &err)
                                                 : hutch_sandbox_destroy(box, &err));
    assert_ok(hutch_disk_remove(provider, id, &err));
    assert_fails(machine_try(MACHINE(.volumes = &volume, .volume_count = 1), &other, &err),
                 HUTCH_ERR_NOT_FOUND, id);
    hutch_free(id);
}

static void a_disk_is_shared_or_refused(void **state)
{
    char name[40];
    hutch_provider *provider = target().provider;
    snprintf(name, sizeof(name), "shared-%s", hutch_sandbox_id(box));
    hutch_disk_options options =
        HUTCH_DISK_OPTIONS(.name = name, .bytes = 16 << 20, .flags = HUTCH_DISK_SHARED);
    if (provider != hutch_local()) {
        assert_fails(hutch_disk_create(provider, &options, NULL, &err), HUTCH_ERR_UNSUPPORTED, "");
        return;
    }
    assert_ok(hutch_disk_create(provider, &options, NULL, &err));
    hutch_volume reading = {name, "/seen", HUTCH_VOLUME_READ_ONLY};
    hutch_sandbox *reader = machine_create(MACHINE(.volumes = &reading, .volume_count = 1));
    assert_ok(hutch_disk_attach(box, &(hutch_volume){name, "/data"}, &err));
    put("/data/note", "kept");
    assert_ok(hutch_disk_detach(box, name, &err));
    assert_fails(hutch_disk_remove(provider, name, &err), HUTCH_ERR_CONFLICT, "attached");

    box = reader;
    assert_string_equal(box_run("rm -f /seen/note 2>/dev/null; cat /seen/note"), "kept");
    assert_ok(hutch_sandbox_destroy(reader, &err));
    assert_ok(hutch_disk_remove(provider, name, &err));
}

static void terminals_are_as_declared(void **state)
{
    hutch_terminal *terminal;
    hutch_terminal_options options =
        HUTCH_TERMINAL_OPTIONS(.argv = LIST("stty", "size"), .columns = 90, .rows = 30);
    if (!target_can(HUTCH_CAN_TERMINAL)) {
        assert_fails(hutch_terminal_open(box, &options, &terminal, &err), HUTCH_ERR_UNSUPPORTED,
                     "");
        return;
    }
    assert_ok(hutch_terminal_open(box, &options, &terminal, &err));
    *heard = '\0';
    for (size_t size = 1; size > 0;) {
        const char *data = "";
        assert_ok(hutch_terminal_read(terminal, NULL, &data, &size, &err));
        hear_output(HUTCH_STREAM_STDOUT, data, size, NULL);
    }
    assert_contains(heard, "30 90\r\n");
    hutch_terminal_free(terminal);
}

static void a_detached_command_keeps_its_stdin_for_a_later_listener(void **state)
{
    hutch_sandbox *sandbox = machine_create(MACHINE(.secrets = LIST("TOKEN=hidden-value")));
    hutch_detached_options options =
        HUTCH_DETACHED_OPTIONS(.tag = "copy", .flags = HUTCH_DETACHED_STDIN);
    hutch_listener *listener;
    hutch_result *result;
    assert_ok(hutch_detached_start(sandbox, LIST("sh", "-c", "cat; printf %s-$$ $TOKEN; exit 3"),
                                   &options, &listener, &err));
    assert_fails(hutch_listener_wait(listener, NULL, NULL, 1, NULL, &result, &err),
                 HUTCH_ERR_TIMEOUT, "");
    char expected[64];
    snprintf(expected, sizeof(expected), "in [REDACTED]-%u", hutch_listener_pid(listener));
    hutch_listener_free(listener);

    hutch_detached command = {sandbox, "copy"};
    assert_ok(hutch_detached_listen(&command, NULL, &listener, &err));
    assert_ok(hutch_detached_write(&command, false, "in ", 3, NULL, &err));
    assert_ok(hutch_detached_close_stdin(&command, NULL, &err));
    assert_hears(
        hutch_listener_wait(listener, hear_output, NULL, HUTCH_FOREVER, NULL, &result, &err),
        expected);
    assert_int_equal(hutch_result_exit_code(result), 3);
    assert_fails(hutch_detached_signal(&command, SIGKILL, NULL, &err), HUTCH_ERR_FILE_NOT_FOUND,
                 "copy");
    hutch_result_free(result);
    hutch_listener_free(listener);
}

/* The sandbox; or NULL, after a refusal that has a remedy and leaves nothing. */
static hutch_sandbox *create_if_supported(hutch_sandbox_options options)
{
    hutch_sandbox *sandbox;
    hutch_error *err = NULL;
    size_t before = machine_count(NULL);
    if (machine_try(options, &sandbox, &err) == HUTCH_OK)
        return machine_keep(sandbox);
    assert_int_equal(hutch_error_code(err), HUTCH_ERR_UNSUPPORTED);
    assert_non_null(hutch_error_hint(err));
    hutch_error_free(err);
    assert_int_equal(machine_count(NULL), before);
    return NULL;
}

static void sizes_and_networks_are_as_declared(void **state)
{
    /* Even a provider that has sizes refuses them on a host that cannot enforce them. */
    hutch_sandbox *sized = create_if_supported(MACHINE(.cpus = 2, .memory_bytes = 8ULL << 30));
    if (sized) {
        assert_true(target_can(HUTCH_CAN_SIZE));
        assert_reports(hutch_sandbox_inspect, sized, "\"memoryBytes\":8589934592");
    }

    /* With no policy, a provider has one kind of network. */
    bool has_none = create_if_supported(MACHINE(.network = HUTCH_NETWORK_NONE));
    bool has_all = create_if_supported(MACHINE(.network = HUTCH_NETWORK_ALL));
    assert_true(target_can(HUTCH_CAN_NETWORK_POLICY) ? has_all : has_all != has_none);
}

static void close_keeps_and_destroy_dispose_and_reap_remove(void **state)
{
    hutch_sandbox *sandbox;
    hutch_sandbox_close(box);
    assert_state(machine_connect(hutch_sandbox_id(box)), "running");
    assert_ok(hutch_sandbox_destroy(box, &err));
    assert_fails(
        hutch_sandbox_connect(target().provider, hutch_sandbox_id(box), NULL, &sandbox, &err),
        HUTCH_ERR_NOT_FOUND, hutch_sandbox_id(box));

    assert_ok(machine_try(MACHINE(), &sandbox, &err));
    assert_ok(hutch_sandbox_dispose(sandbox, &err));
    assert_int_equal(machine_count(NULL), 0);
    assert_ok(machine_try(MACHINE(.key = own_label), &sandbox, &err));
    assert_ok(hutch_sandbox_dispose(sandbox, &err));
    assert_int_equal(machine_count(NULL), 1);

    machine_create(MACHINE(.labels = LIST("old=yes")));
    assert_int_equal(machine_reap(REAP(), "old=yes"), 1);
    assert_int_equal(machine_count("old=yes"), 0);
    assert_int_equal(machine_count(NULL), 1);
}

static void usage_counts_what_this_handle_did(void **state)
{
    box_run("echo abc");
    assert_reports(hutch_sandbox_usage, box, "\"commands\":1,\"bytesOut\":4}");
    assert_reports(hutch_sandbox_usage, machine_connect(hutch_sandbox_id(box)),
                   "\"commands\":0,\"bytesOut\":0}");
}

static void a_preview_is_a_url_that_can_be_waited_for(void **state)
{
    char *url;
    assert_ok(hutch_sandbox_preview(box, 3000, NULL, &url, &err));
    assert_true(strncmp(url, "http://", 7) == 0 || strncmp(url, "https://", 8) == 0);
    free(url);

    hutch_preview_options options = HUTCH_PREVIEW_OPTIONS(.wait_ms = 50);
    assert_fails(hutch_sandbox_preview(box, 3000, &options, &url, &err), HUTCH_ERR_PORT_NOT_READY,
                 "3000");
    assert_fails(hutch_sandbox_preview(box, 65536, NULL, &url, &err), HUTCH_ERR_INVALID, "65536");
}

static void a_port_is_dialled(void **state)
{
    int fd;
    hutch_process *process;
    assert_fails(hutch_sandbox_dial(box, 3000, NULL, &fd, &err), HUTCH_ERR_PORT_NOT_READY, "3000");
    assert_fails(hutch_sandbox_dial(box, 0, NULL, &fd, &err), HUTCH_ERR_INVALID, "not a port");
    put("shout.py", "import socket\n"
                    "listener = socket.create_server(('127.0.0.1', 3000))\n"
                    "print('listening', flush=True)\n"
                    "client = listener.accept()[0]\n"
                    "client.sendall(client.makefile('rb').readline().upper())\n");
    assert_ok(hutch_process_run(box, "python3 shout.py", PROCESS(.ready_log = "listening"),
                                &process, &err));
    hutch_process_free(process);

    char answer[16] = "";
    assert_ok(hutch_sandbox_dial(box, 3000, NULL, &fd, &err));
    assert_true(fcntl(fd, F_GETFL) & O_NONBLOCK);
    assert_int_equal(fcntl(fd, F_SETFL, 0), 0);
    assert_int_equal(write(fd, "hello\n", 6), 6);
    assert_int_equal(recv(fd, answer, 6, MSG_WAITALL), 6);
    assert_string_equal(answer, "HELLO\n");
    close(fd);
}

#define UPDATE(...) (&(hutch_update_options)HUTCH_UPDATE_OPTIONS(__VA_ARGS__))

static void only_the_local_provider_takes_a_credential(void **state)
{
    const char *const *key = LIST("KEY@ok.test=made-up");
    if (target().provider == hutch_local()) {
        machine_create(MACHINE(.network = HUTCH_NETWORK_LIST, .credentials = key));
        return;
    }
    hutch_sandbox *made;
    assert_fails(machine_try(MACHINE(.credentials = key), &made, &err), HUTCH_ERR_UNSUPPORTED,
                 "credential");
    assert_fails(hutch_sandbox_update(box, UPDATE(.credentials = key), &err), HUTCH_ERR_UNSUPPORTED,
                 "credential");
    assert_fails(hutch_sandbox_update(box, UPDATE(.revoke = LIST("KEY")), &err),
                 HUTCH_ERR_UNSUPPORTED, "credential");
    assert_string_equal(box_run("echo ${KEY-unset}"), "unset\n");
}

static void an_update_is_made_whole_or_refused(void **state)
{
    assert_ok(hutch_sandbox_update(box, UPDATE(.labels = LIST("a=1", "b=1")), &err));
    assert_ok(hutch_sandbox_update(box, UPDATE(.labels = LIST("a", "b=2")), &err));
    assert_int_equal(machine_count("a=1"), 0);
    assert_int_equal(machine_count("b=2"), 1);
    assert_fails(hutch_sandbox_update(box, UPDATE(.flags = 1ULL << 1), &err), HUTCH_ERR_UNSUPPORTED,
                 "newer");

    const hutch_update_options *resize = UPDATE(.memory_bytes = 256 << 20, .labels = LIST("c=3"));
    if (target().provider != hutch_local()) {
        assert_fails(hutch_sandbox_update(box, resize, &err), HUTCH_ERR_UNSUPPORTED, "size");
        assert_int_equal(machine_count("c=3"), 0);
        return;
    }
    assert_ok(hutch_sandbox_update(box, resize, &err));
    assert_reports(hutch_sandbox_inspect, box, "\"memoryBytes\":268435456");
    assert_int_equal(machine_count("c=3"), 1);

    int fd;
    hutch_sandbox *ephemeral = machine_create(MACHINE(.flags = HUTCH_SANDBOX_EPHEMERAL));
    assert_fails(hutch_sandbox_update(ephemeral, resize, &err), HUTCH_ERR_UNSUPPORTED, "ephemeral");
    assert_fails(hutch_sandbox_dial(ephemeral, 80, NULL, &fd, &err), HUTCH_ERR_UNSUPPORTED,
                 "ephemeral");
}

static void a_node_server_gets_ready_over_http(void **state)
{
    if (!*run("command -v node", NULL)) {
        print_message("skipped: the image has no node\n");
        skip();
    }
    hutch_process *process;
    put("server.js", "require('http').createServer((request, response) => {"
                     "  require('fs').writeFileSync('asked', request.url); response.end();"
                     "}).listen(3000, '0.0.0.0');");
    assert_ok(hutch_process_run(box, "node server.js",
                                PROCESS(.ready_port = 3000, .ready_path = "/up"), &process, &err));
    assert_string_equal(box_run("cat asked"), "/up");
    assert_reports(hutch_process_inspect, process, "\"ports\":[3000]");

    char *url;
    hutch_preview_options options = HUTCH_PREVIEW_OPTIONS(.path = "/outside", .wait_ms = 120000);
    assert_ok(hutch_sandbox_preview(box, 3000, &options, &url, &err));
    assert_string_equal(box_run("cat asked"), "/outside");
    free(url);
    hutch_process_free(process);
}

#define EVAL(...) (&(hutch_eval_options)HUTCH_EVAL_OPTIONS(__VA_ARGS__))

/* The cell lasts until the next call. */
static hutch_cell *eval(const char *code, const hutch_eval_options *options,
                        hutch_cell_outcome outcome)
{
    static hutch_cell *cell;
    hutch_cell_free(cell);
    cell = NULL;
    assert_ok(hutch_sandbox_eval(box, code, options, &cell, &err));
    assert_int_equal(hutch_cell_get_outcome(cell), outcome);
    return cell;
}

static bool refuse_output(hutch_stream stream, const char *data, size_t size, void *payload)
{
    return false;
}

static void a_context_keeps_its_state_until_it_dies(void **state)
{
    static const struct {
        const char *language, *probe, *set, *spin, *print, *die;
    } languages[] = {
        {"python", "command -v python3", "x = 42", "print('up')\nwhile True: pass", "print(x)",
         "import os; os._exit(3)"},
        {"javascript", "command -v node", "const x = await 42", "console.log('up'); for (;;);",
         "console.log(x)", "process.exit(3)"},
        {"bash", "command -v bash", "x=42", "echo up; sleep 600", "echo $x", "exit 3"},
    };
    for (size_t i = 0; i < sizeof(languages) / sizeof(*languages); i++) {
        const char *language = languages[i].language;
        hutch_cell *cell;
        if (!*run(languages[i].probe, NULL)) {
            assert_fails(hutch_sandbox_eval(box, "", EVAL(.language = language), &cell, &err),
                         HUTCH_ERR_UNSUPPORTED, language);
            continue;
        }
        eval(languages[i].set, EVAL(.language = language), HUTCH_CELL_OK);
        eval(languages[i].spin,
             EVAL(.language = language, .on_output = refuse_output, .grace_ms = 120000),
             HUTCH_CELL_CANCELLED);
        cell = eval(languages[i].print, EVAL(.language = language), HUTCH_CELL_OK);
        assert_string_equal(hutch_cell_output(cell, HUTCH_STREAM_STDOUT, NULL), "42\n");
        assert_int_equal(hutch_cell_execution_count(cell), 3);
        cell = eval(languages[i].die, EVAL(.language = language), HUTCH_CELL_DIED);
        assert_int_equal(hutch_cell_get_death(cell)->exit_code, 3);
        assert_ok(hutch_context_remove(box, language, &err));
    }
}

static void a_cell_has_displays_a_value_and_an_error(void **state)
{
    assert_ok(hutch_context_create(
        box, &(hutch_context_options)HUTCH_CONTEXT_OPTIONS(.name = "own", .cwd = "/tmp"), NULL,
        &err));
    hutch_cell *cell = eval("display({'image/png': bytes(3000000)}, raw=True)\n"
                            "import os; os.getcwd()",
                            EVAL(.context = "own"), HUTCH_CELL_OK);
    assert_int_equal(hutch_display_format(hutch_cell_display(cell, 0), "image/png")->size, 3000000);
    assert_string_equal(hutch_cell_text(cell), "'/tmp'");
    eval("while True: pass", EVAL(.context = "own", .timeout_ms = 50, .grace_ms = 120000),
         HUTCH_CELL_TIMED_OUT);
    assert_reports(hutch_context_list, box, "\"name\":\"own\"");
    assert_ok(hutch_context_restart(box, "own", &err));
    cell = eval("os", EVAL(.context = "own"), HUTCH_CELL_ERROR);
    assert_string_equal(hutch_cell_get_error(cell)->name, "NameError");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MACHINE_TEST(one_key_gives_one_sandbox),
        MACHINE_TEST(a_key_updates_its_sandbox_or_refuses_it),
        MACHINE_TEST(a_command_has_its_code_input_folder_and_variables),
        MACHINE_TEST(a_timeout_or_a_cancel_ends_a_command),
        MACHINE_TEST(output_is_capped_kept_apart_and_streamed),
        MACHINE_TEST(values_stay_text_and_variables_stay_in_their_run),
        MACHINE_TEST(files_are_written_found_edited_and_removed),
        MACHINE_TEST(a_mode_sticks_or_nothing_is_written),
        MACHINE_TEST(changes_need_a_start_mark),
        MACHINE_TEST(a_folder_goes_out_and_in_less_what_is_ignored),
        MACHINE_TEST(a_watch_reports_a_modification),
        MACHINE_TEST(a_process_is_reached_from_a_second_client),
        MACHINE_TEST(a_process_lives_on_after_a_readiness_timeout),
        MACHINE_TEST(a_detached_command_keeps_its_stdin_for_a_later_listener),
        MACHINE_TEST(pause_is_as_declared),
        MACHINE_TEST(stop_is_as_declared),
        MACHINE_TEST(snapshots_are_as_declared),
        MACHINE_TEST(disks_are_as_declared),
        MACHINE_TEST(a_disk_is_shared_or_refused),
        MACHINE_TEST(terminals_are_as_declared),
        MACHINE_TEST(sizes_and_networks_are_as_declared),
        MACHINE_TEST(close_keeps_and_destroy_dispose_and_reap_remove),
        MACHINE_TEST(usage_counts_what_this_handle_did),
        MACHINE_TEST(clone_commit_status_and_push),
        MACHINE_TEST(a_preview_is_a_url_that_can_be_waited_for),
        MACHINE_TEST(a_port_is_dialled),
        MACHINE_TEST(only_the_local_provider_takes_a_credential),
        MACHINE_TEST(an_update_is_made_whole_or_refused),
        MACHINE_TEST(a_node_server_gets_ready_over_http),
        MACHINE_TEST(a_context_keeps_its_state_until_it_dies),
        MACHINE_TEST(a_cell_has_displays_a_value_and_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
