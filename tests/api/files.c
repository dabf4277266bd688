/* The files calls, against a real box. Each test runs in an empty folder of the host's too. */
#include <fcntl.h>
#include <hutch/file_events.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sandbox/provider.h"
#include "support/box.h"

#define WITH(...) (&(hutch_file_options)HUTCH_FILE_OPTIONS(__VA_ARGS__))

/* Every name beneath the working folder, with all that a copy should keep. */
#define SURVEY                                                                         \
    "find . -mindepth 1 -printf '%p %y %m %T@ %l\\n' | LC_ALL=C sort; find . -type f " \
    "-exec cksum {} + | LC_ALL=C sort"

static char heard[1 << 16];

static const char *on_host(const char *script)
{
    static char output[1 << 16];
    FILE *pipe = popen(script, "r"); /* NOLINT(cert-env33-c) */
    assert_non_null(pipe);
    output[fread(output, 1, sizeof(output) - 1, pipe)] = '\0';
    assert_int_equal(pclose(pipe), 0);
    return output;
}

static int set_up(void **state)
{
    char *path;
    assert_true(asprintf(&path, "%s/hutch-test-XXXXXX", getenv("TMPDIR") ?: "/tmp") > 0);
    assert_non_null(*state = mkdtemp(path));
    box_replace(BOX());
    umask(022);
    return chdir(path);
}

static int tear_down(void **state)
{
    box_leave(state);
    on_host("chmod -R u+rwx . && find . -mindepth 1 -delete");
    int failed = chdir("/") || rmdir(*state);
    free(*state);
    return failed;
}

static void put(const char *path, const char *text)
{
    assert_ok(hutch_files_write(box, path, text, strlen(text), NULL, &err));
}

static void assert_reads(const char *path, const hutch_file_options *options, const char *expected)
{
    char *data;
    assert_ok(hutch_files_read(box, path, options, &data, NULL, &err));
    assert_string_equal(data, expected);
    hutch_free(data);
}

#define hear(...) snprintf(heard + strlen(heard), sizeof(heard) - strlen(heard), __VA_ARGS__)

static bool hear_entry(const hutch_file_entry *entry, void *stop)
{
    static const char letters[] = "fdlo";
    hear("%c %s%s%s\n", letters[entry->type], entry->path, entry->target ? " " : "",
         entry->target ?: "");
    return !stop;
}

static bool hear_match(const char *path, uint64_t line, const char *text, size_t size, void *stop)
{
    assert_int_equal(strlen(text), size);
    hear("%s:%d:%.20s\n", path + strlen("/workspace/"), (int)line, text);
    return !stop;
}

static const char *list(const char *path, const hutch_file_options *options)
{
    *heard = '\0';
    assert_ok(hutch_files_list(box, path, options, hear_entry, NULL, &err));
    return heard;
}

static const char *search(const char *path, const char *query, const hutch_file_options *options)
{
    *heard = '\0';
    assert_ok(hutch_files_search(box, path, query, options, hear_match, NULL, &err));
    return heard;
}

static void every_byte_survives_every_call_at_every_size(void **state)
{
    static const size_t sizes[] = {0, 1, 20000, 65537, 131072, 131073, (5 << 20) + 3};
    static char bytes[(5 << 20) + 3];
    for (size_t i = 0; i < sizeof(bytes); i++)
        bytes[i] = (char)(i + i / 4099);

    for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
        assert_ok(hutch_files_write(box, "a", bytes, sizes[i], NULL, &err));
        int fd = open("a", O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        assert_ok(hutch_files_read_fd(box, "a", fd, NULL, &err));
        assert_int_equal(lseek(fd, 0, SEEK_SET), 0);
        assert_ok(hutch_files_write_fd(box, "b", fd, NULL, &err));
        close(fd);
        assert_ok(hutch_files_download(box, "b", "b", NULL, &err));
        assert_ok(hutch_files_upload(box, "b", "c", NULL, &err));
        assert_string_equal(box_run("sha256sum a b"), on_host("sha256sum a b"));

        char *data;
        size_t size;
        assert_ok(hutch_files_read(box, "c", NULL, &data, &size, &err));
        assert_int_equal(size, sizes[i]);
        assert_memory_equal(data, bytes, size);
        hutch_free(data);
    }
}

static void ranges_and_the_kernels_files_can_be_read(void **state)
{
    put("f", "0123456789");
    assert_reads("f", WITH(.offset = 3, .length = 4), "3456");
    assert_reads("/workspace/f", WITH(.offset = 8, .length = UINT64_MAX), "89");
    assert_reads("f", WITH(.offset = 11), "");
    assert_reads("f", WITH(.offset = UINT64_MAX), "");
    assert_reads("/proc/self/status", WITH(.length = 5), "Name:");
    assert_ok(hutch_files_download(box, "/proc/sys/kernel/ostype", "os", NULL, &err));
    assert_string_equal(on_host("cat os"), "Linux\n");
}

static void a_write_makes_parents_keeps_modes_and_follows_links(void **state)
{
    put("a/b/new", "1");
    assert_ok(hutch_files_write(box, "a/secret", "2", 1, WITH(.mode = 0640), &err));
    assert_ok(hutch_files_write(box, "a/none", "", 0, WITH(.flags = HUTCH_FILE_MODE), &err));
    box_run("ln -s a/secret link; ln -s b/later a/dangling; ln -s loop loop");
    put("link", "3");
    put("a/dangling", "4");
    assert_string_equal(box_run("stat -c %a a/b a/b/new a/secret a/none; cat a/secret a/b/later"),
                        "755\n644\n640\n0\n34");

    assert_fails(hutch_files_write(box, "x/y", "", 0, WITH(.mode = 010000), &err),
                 HUTCH_ERR_INVALID, "not a mode");
    assert_fails(hutch_files_write(box, "x/y/", "", 0, NULL, &err), HUTCH_ERR_INVALID, "slash");
    assert_fails(hutch_files_write(box, "a", "", 0, NULL, &err), HUTCH_ERR_INVALID, "is a folder");
    assert_fails(hutch_files_write(box, "", "", 0, NULL, &err), HUTCH_ERR_INVALID, "empty");
    assert_fails(hutch_files_write(box, "loop", "", 0, NULL, &err), HUTCH_ERR_INVALID, "links");
    assert_fails(hutch_files_write_fd(box, "x", -1, NULL, &err), HUTCH_ERR_INVALID, "not open");
    assert_string_equal(box_run("ls -AF"), "a/\nlink@\nloop@\n");
}

static void nothing_waits_on_a_fifo_or_a_device(void **state)
{
    char *data;
    box_run("mkfifo fifo; echo x > plain");
    assert_fails(hutch_files_read(box, "fifo", NULL, &data, NULL, &err), HUTCH_ERR_INVALID, "FIFO");
    assert_fails(hutch_files_read(box, "/dev/zero", NULL, &data, NULL, &err), HUTCH_ERR_INVALID,
                 "device");
    assert_fails(hutch_files_write(box, "fifo", "", 0, NULL, &err), HUTCH_ERR_INVALID, "FIFO");
    assert_fails(hutch_files_edit(box, "fifo", "a", "b", NULL, &err), HUTCH_ERR_INVALID, "FIFO");
    assert_fails(hutch_files_download(box, "fifo", "f", NULL, &err), HUTCH_ERR_INVALID, "FIFO");
    assert_string_equal(search(".", "x", NULL), "plain:1:x\n");
    assert_ok(hutch_files_download(box, ".", "all", NULL, &err));
    assert_string_equal(on_host("ls -A all"), "plain\n");
}

static void a_reader_that_leaves_is_an_error_and_no_signal(void **state)
{
    int ends[2];
    put("f", "text");
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    close(ends[0]);
    assert_fails(hutch_files_read_fd(box, "f", ends[1], NULL, &err), HUTCH_ERR_UNAVAILABLE, "pipe");
    close(ends[1]);
}

struct writer {
    int fd;
    hutch_cancel *cancel;
    hutch_status status;
};

static void *write_from_pipe(void *payload)
{
    struct writer *writer = payload;
    writer->status =
        hutch_files_write_fd(box, "f", writer->fd, WITH(.cancel = writer->cancel), NULL);
    return NULL;
}

static void a_write_that_is_cut_off_leaves_the_old_content(void **state)
{
    static const char half[1 << 20];
    int ends[2];
    put("f", "old");
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    struct writer writer = {ends[0]};
    assert_ok(hutch_cancel_new(&writer.cancel, &err));
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, write_from_pipe, &writer), 0);
    assert_int_equal(write(ends[1], half, sizeof(half)), sizeof(half));
    box_run("until test -s .hutch-*; do sleep 0.01; done");

    hutch_cancel_trigger(writer.cancel);
    pthread_join(thread, NULL);
    assert_int_equal(writer.status, HUTCH_ERR_CANCELLED);
    assert_string_equal(box_run("while test -e .hutch-*; do sleep 0.01; done; ls -A; cat f"),
                        "f\nold");
    hutch_cancel_free(writer.cancel);
    close(ends[0]);
    close(ends[1]);
}

static void a_listing_marks_links_and_takes_globs(void **state)
{
    box_run("mkdir -p d/sub; touch d/f.c d/sub/g.c d/sub/h; ln -s nowhere d/dangling; "
            "ln -s self d/self; ln -s sub d/to-sub");
    assert_string_equal(
        list("./d/", NULL),
        "l /workspace/d/dangling nowhere\nf /workspace/d/f.c\n"
        "l /workspace/d/self self\nd /workspace/d/sub\nl /workspace/d/to-sub sub\n");
    assert_string_equal(list(NULL, WITH(.flags = HUTCH_FILE_RECURSIVE, .glob = "*.c")),
                        "f /workspace/d/f.c\nf /workspace/d/sub/g.c\n");
    assert_string_equal(list("d/to-sub", WITH(.ignore = LIST("*.c"))), "f /workspace/d/to-sub/h\n");
    assert_string_equal(list("/", WITH(.glob = "work*")), "d /workspace\n");

    *heard = '\0';
    assert_ok(hutch_files_list(box, "d", NULL, hear_entry, "stop", &err));
    assert_string_equal(heard, "l /workspace/d/dangling nowhere\n");
    assert_fails(hutch_files_list(box, "no", NULL, hear_entry, NULL, &err),
                 HUTCH_ERR_FILE_NOT_FOUND, "/workspace/no");
}

static void stat_and_exists_describe_a_link_itself(void **state)
{
    hutch_file_entry *entry;
    box_run("printf abc > f; chmod 4750 f; touch -d @1234.5678 f; ln -s nowhere l");
    assert_ok(hutch_files_stat(box, "f", NULL, &entry, &err));
    assert_string_equal(entry->path, "/workspace/f");
    assert_true(entry->type == HUTCH_FILE_REGULAR && !entry->target);
    assert_true(entry->size == 3 && entry->mode == 04750 && entry->modified_ms == 1234567);
    hutch_free(entry);
    assert_ok(hutch_files_stat(box, "l", NULL, &entry, &err));
    assert_string_equal(entry->target, "nowhere");
    hutch_free(entry);

    for (const char *const *path = LIST("l", "/", "nowhere", "f/below"); *path; path++) {
        bool exists;
        assert_ok(hutch_files_exists(box, *path, NULL, &exists, &err));
        assert_int_equal(exists, strlen(*path) == 1);
    }
}

static void folders_are_made_moved_and_removed(void **state)
{
    assert_ok(hutch_files_mkdir(box, "a/b/c", WITH(.mode = 0777), &err));
    assert_ok(hutch_files_mkdir(box, "a/b", WITH(.mode = 0700), &err));
    assert_string_equal(box_run("stat -c %a a/b a/b/c; ln -s b a/link"), "755\n777\n");
    put("a/b/f", "text");
    assert_fails(hutch_files_mkdir(box, "a/b/f", NULL, &err), HUTCH_ERR_EXISTS, "a/b/f");

    assert_ok(hutch_files_rename(box, "a", "/dev/shm/far/a", NULL, &err));
    assert_ok(hutch_files_rename(box, "/dev/shm/far/a/link", "new/link", NULL, &err));
    assert_fails(hutch_files_rename(box, "/dev/shm/far/a", "new", NULL, &err),
                 HUTCH_ERR_PRECONDITION, "not empty");
    assert_ok(hutch_files_rename(box, "/dev/shm/far/a/b", "new/b", NULL, &err));
    assert_fails(hutch_files_rename(box, "no", "x/y/z", NULL, &err), HUTCH_ERR_FILE_NOT_FOUND,
                 "no");
    assert_string_equal(box_run("ls -A . /dev/shm/far/a; cat new/link/f"),
                        ".:\nnew\n\n/dev/shm/far/a:\ntext");

    const hutch_file_options *all = WITH(.flags = HUTCH_FILE_RECURSIVE);
    assert_ok(hutch_files_remove(box, "new/link", all, &err));
    assert_fails(hutch_files_remove(box, "new/b", NULL, &err), HUTCH_ERR_PRECONDITION, "not empty");
    for (const char *const *path = LIST("/", ".", "new/b/../"); *path; path++)
        assert_fails(hutch_files_remove(box, *path, all, &err), HUTCH_ERR_INVALID, "will not");
    assert_ok(hutch_files_remove(box, "new", all, &err));
    assert_fails(hutch_files_remove(box, "new", all, &err), HUTCH_ERR_FILE_NOT_FOUND, "new");
}

static void an_edit_needs_exactly_one_match(void **state)
{
    box_run("printf 'one\\ntwo\\n\\0\\377\\ntwo aaa\\n' > f; chmod 750 f; touch empty");
    assert_fails(hutch_files_edit(box, "f", "two", "2", NULL, &err), HUTCH_ERR_EDIT_NOT_UNIQUE,
                 "lines 2, 4");
    assert_fails(hutch_files_edit(box, "f", "aa", "", NULL, &err), HUTCH_ERR_EDIT_NOT_UNIQUE, "4");
    assert_fails(hutch_files_edit(box, "empty", "x", "", NULL, &err), HUTCH_ERR_EDIT_NOT_FOUND,
                 "empty");
    assert_fails(hutch_files_edit(box, "f", "", "x", NULL, &err), HUTCH_ERR_INVALID, "empty");
    assert_ok(hutch_files_edit(box, "f", "\377\ntwo a", "$& \\1 ", NULL, &err));
    assert_string_equal(box_run("tr '\\0' 0 < f; stat -c %a f"), "one\ntwo\n0$& \\1 aa\n750\n");
}

static void a_search_finds_lines_of_text(void **state)
{
    box_run(
        "mkdir d; printf 'a.c\\r\\nabc\\nA.C' > d/x.txt; echo a.c > y.md; printf 'a.c\\0' > bin;"
        "(seq 300000; head -c 1048574 /dev/zero | tr '\\0' -; echo needle; echo needle) > z");
    assert_string_equal(search(NULL, "a.c", NULL), "d/x.txt:1:a.c\ny.md:1:a.c\n");
    assert_string_equal(search("d", "a.c", WITH(.flags = HUTCH_FILE_IGNORE_CASE)),
                        "d/x.txt:1:a.c\nd/x.txt:3:A.C\n");
    assert_string_equal(search("d/x.txt", "^a.c$", WITH(.flags = HUTCH_FILE_REGEX)),
                        "d/x.txt:1:a.c\nd/x.txt:2:abc\n");
    assert_string_equal(search(".", "a.c", WITH(.glob = "*.md")), "y.md:1:a.c\n");
    assert_string_equal(search(".", "a.c", WITH(.ignore = LIST("d"))), "y.md:1:a.c\n");
    assert_string_equal(search(".", "a", WITH(.max_matches = 1)), "d/x.txt:1:a.c\n");
    assert_string_equal(search("z", "needle", NULL),
                        "z:300001:--------------------\nz:300002:needle\n");
    assert_fails(
        hutch_files_search(box, ".", "(", WITH(.flags = HUTCH_FILE_REGEX), hear_match, NULL, &err),
        HUTCH_ERR_INVALID, "not a regular expression");
}

static void a_search_finishes_a_long_line_or_says_that_it_cannot(void **state)
{
    const hutch_file_options *regex = WITH(.flags = HUTCH_FILE_REGEX);
    box_run("a() { head -c 900000 /dev/zero | tr '\\0' a; };"
            "(a; echo ' Needle('; a; echo 'Needle('; echo; printf 'b bNeedle(') > f");
    assert_string_equal(search("f", "\\w+Needle\\(", regex),
                        "f:2:aaaaaaaaaaaaaaaaaaaa\nf:4:b bNeedle(\n");
    assert_string_equal(search("f", "^$", regex), "f:3:\n");
    assert_string_equal(search("f", "(b) \\1", regex), "f:4:b bNeedle(\n");
    assert_fails(hutch_files_search(box, ".", "(a+)+ \\1", regex, hear_match, NULL, &err),
                 HUTCH_ERR_OUT_OF_RANGE, "backtracks too much on line 1 of f");
}

static void a_tree_survives_the_round_trip(void **state)
{
    on_host("mkdir -p t/empty t/locked/in t/x/node_modules; cd t; seq 99999 > big; "
            "echo 1 > \"$(printf 'a\\n\\377 $(b)*')\"; echo 2 > locked/in/f; chmod 400 big; "
            "ln -s /nowhere link; touch x/node_modules/m x/a.log; chmod 555 locked/in locked");
    assert_ok(hutch_files_upload(box, "t", "new/t", NULL, &err));
    assert_string_equal(box_run("cd new/t; " SURVEY), on_host("cd t; " SURVEY));

    on_host("mkdir there");
    assert_ok(hutch_files_download(box, "new/t", "fresh/t", NULL, &err));
    assert_ok(hutch_files_download(box, "new/t", "there", WITH(.include = LIST("link")), &err));
    assert_string_equal(on_host("cd fresh/t; " SURVEY), box_run("cd new/t; " SURVEY));
    assert_string_equal(on_host("cd there; " SURVEY), box_run("cd new/t; " SURVEY));

    const hutch_file_options *less = WITH(.ignore = LIST("node_modules", "*.log"));
    assert_ok(hutch_files_upload(box, "t", "less", less, &err));
    assert_ok(hutch_files_download(box, "new/t", "less", less, &err));
    assert_string_equal(box_run("ls -A less/x"), "");
    assert_string_equal(on_host("ls -A less/x"), "");
}

static void a_copy_into_a_folder_adds_to_it_or_changes_nothing(void **state)
{
    on_host("mkdir -p t/d; echo new | tee t/a t/d/b t/z");
    box_run("mkdir -p t/d t/z; chmod 700 t/d; echo old | tee t/a t/d/mine");
    assert_fails(hutch_files_upload(box, "t", "t", NULL, &err), HUTCH_ERR_INVALID,
                 "t/z is a folder");
    assert_string_equal(box_run("find t -type f -o -name '.h*' | sort; cat t/a; rmdir t/z"),
                        "t/a\nt/d/mine\nold\n");
    assert_ok(hutch_files_upload(box, "t", "t", NULL, &err));
    assert_string_equal(box_run("cat t/a t/d/b t/d/mine; stat -c %a t/d; ls -A t"),
                        "new\nnew\nold\n700\na\nd\nz\n");
}

static void a_download_follows_no_link_and_drops_setuid(void **state)
{
    on_host("mkdir outside t; echo canary > outside/f; ln -s ../outside/f t/f; "
            "ln -s ../outside t/d; ln -s outside/f top");
    box_run("mkdir -p t/d; echo box | tee t/f t/d/f; chmod 6755 t/f");
    assert_fails(hutch_files_download(box, "t", "t", NULL, &err), HUTCH_ERR_EXISTS, "a link");
    assert_ok(hutch_files_download(box, "t", "t", WITH(.ignore = LIST("d")), &err));
    assert_ok(hutch_files_download(box, "t/f", "top", NULL, &err));
    assert_string_equal(on_host("cat outside/f t/f top; stat -c %a t/f top"),
                        "canary\nbox\nbox\n755\n755\n");

    /* The caller may go through a link on purpose. */
    assert_ok(hutch_files_download(box, "t/d", "t/d/", NULL, &err));
    assert_string_equal(on_host("cat outside/f"), "box\n");
}

static void hear_skip(const char *path, const char *target, void *payload)
{
    hear("%s %s\n", path, target ?: "-");
}

static void a_download_into_a_folder_tells_what_it_skips(void **state)
{
    on_host("mkdir t");
    box_run("mkdir -p t/.git/d; seq 99999 > t/.git/d/long; ln -s ../f t/out; ln -s z t/in; "
            "echo z > t/z");
    *heard = '\0';
    assert_ok(hutch_files_download(box, "t", "t", WITH(.on_skip = hear_skip), &err));
    assert_string_equal(heard, ".git -\nout ../f\n");
    assert_string_equal(on_host("ls -A t; cat t/in"), "in\nz\nz\n");
}

/* Its size, whether it takes under 2 MiB, and the sum of the parts that hold something. */
#define SPARSE(path)                                                                            \
    "stat -c %s " path "; [ $(stat -c %b " path ") -lt 4096 ] && echo small; (head -c 1M " path \
    "; tail -c 2M " path ") | cksum"

static void holes_are_kept_both_ways(void **state)
{
    on_host(
        "mkdir t; seq 99999 > t/s; truncate -s 255M t/s; echo late >> t/s; truncate -s 256M t/s");
    char expected[100];
    snprintf(expected, sizeof(expected), "%s", on_host(SPARSE("t/s")));
    if (!strstr(expected, "small")) {
        print_message("the filesystem of $TMPDIR has no holes\n");
        skip();
    }
    assert_ok(hutch_files_upload(box, "t", "t", NULL, &err));
    assert_string_equal(box_run(SPARSE("t/s")), expected);
    int fd = open("t/s", O_RDONLY | O_CLOEXEC);
    assert_ok(hutch_files_write_fd(box, "/dev/shm/s", fd, NULL, &err));
    close(fd);
    assert_ok(hutch_files_rename(box, "/dev/shm/s", "moved", NULL, &err));
    assert_string_equal(box_run(SPARSE("moved")), expected);
    assert_ok(hutch_files_download(box, "moved", "back", NULL, &err));
    assert_string_equal(on_host(SPARSE("back")), expected);
}

static void copies_belong_to_the_boxs_user(void **state)
{
    box_replace(BOX(.user = "1000"));
    on_host("echo private > p; chmod 600 p; printf '#!/bin/sh\\necho ran' > s; chmod 755 s");
    assert_ok(hutch_files_upload(box, "p", "new/a/p", NULL, &err));
    assert_ok(hutch_files_upload(box, "s", "new/b/s", NULL, &err));
    assert_string_equal(box_run("echo more >> new/a/p; cat new/a/p; new/b/s; "
                                "stat -c '%u %a' new/a new/a/p new/b/s; chmod 0 new/a/p"),
                        "private\nmore\nran\n1000 755\n1000 600\n1000 755\n");
    char *data;
    assert_fails(hutch_files_read(box, "new/a/p", NULL, &data, NULL, &err), HUTCH_ERR_PERMISSION,
                 "new/a/p");
    assert_fails(hutch_files_write(box, "new/a/p", "", 0, NULL, &err), HUTCH_ERR_PERMISSION,
                 "new/a/p");
}

enum {
    BURST = 200
};

static pthread_barrier_t all_ready;
static _Atomic unsigned burst_started, burst_failed;

static void *write_in_burst(void *unused)
{
    char path[32];
    snprintf(path, sizeof(path), "burst/%u", burst_started++);
    pthread_barrier_wait(&all_ready);
    burst_failed += hutch_files_write(box, path, "x", 1, NULL, NULL) != HUTCH_OK;
    return NULL;
}

static void a_burst_of_calls_waits_for_descriptors(void **state)
{
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &(struct rlimit){300, usual.rlim_max}), 0);
    pthread_t threads[BURST];
    burst_started = burst_failed = 0;
    pthread_barrier_init(&all_ready, NULL, BURST);
    for (size_t i = 0; i < BURST; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, write_in_burst, NULL), 0);
    for (size_t i = 0; i < BURST; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&all_ready);
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual), 0);
    assert_int_equal(burst_failed, 0);
    assert_string_equal(box_run("cat burst/* | wc -c"), "200\n");
}

static void a_write_keeps_the_owner(void **state)
{
    if (hutch_files_write(box, "/tmp/f", "", 0, WITH(.user = "1000"), NULL) ==
        HUTCH_ERR_UNSUPPORTED) {
        print_message("this user has no subordinate ids, so a box has only one\n");
        skip();
    }
    put("/tmp/f", "root's words");
    assert_string_equal(box_run("stat -c %u /tmp/f"), "1000\n");
}

static void new_files_get_the_owner_that_is_asked_for(void **state)
{
    if (hutch_files_write(box, "/tmp/a/b/f", "", 0, WITH(.owner = "7:8"), NULL) ==
        HUTCH_ERR_UNSUPPORTED) {
        assert_string_equal(box_run("ls -A /tmp"), "");
        print_message("this user has no subordinate ids, so a box has only one\n");
        skip();
    }
    assert_ok(hutch_files_mkdir(box, "/tmp/a/c/d", WITH(.owner = ":9"), &err));
    assert_ok(hutch_files_update(box, "/tmp/a/b", WITH(.owner = "5:", .mode = 0750), &err));
    assert_string_equal(box_run("cd /tmp; stat -c '%u:%g %a' a a/b a/b/f a/c a/c/d"),
                        "7:8 755\n5:8 750\n7:8 644\n0:9 755\n0:9 755\n");
}

static bool hear_size(const hutch_file_entry *entry, void *payload)
{
    *(uint64_t *)payload = entry->size;
    return true;
}

static void an_entry_has_details_on_request(void **state)
{
    hutch_file_entry *entry;
    char *text;
    uint64_t size = 0;
    assert_ok(hutch_files_write(box, "f", "", 0, WITH(.attributes = ARGS("user.a.b=1", "user.c=2")),
                                &err));
    assert_ok(hutch_files_write(box, "f", "four", 4, WITH(.attributes = ARGS("user.a.")), &err));
    assert_ok(hutch_files_read(box, "f", WITH(.offset = 1, .on_open = hear_size, .payload = &size),
                               &text, NULL, &err));
    assert_string_equal(text, "our");
    assert_int_equal(size, 4);
    hutch_free(text);

    box_run("ln -s f l; touch -a -d @7 f");
    assert_ok(hutch_files_stat(box, "l", WITH(.flags = HUTCH_FILE_DETAILS | HUTCH_FILE_FOLLOW),
                               &entry, &err));
    assert_string_equal(entry->owner, "root");
    assert_string_equal(entry->real_path, "/workspace/f");
    assert_int_equal(entry->accessed_ms, 7000);
    assert_string_equal(entry->attributes[0], "user.c=2");
    assert_null(entry->attributes[1]);
    hutch_free(entry);
    assert_int_equal(hutch_files_home(box, "stranger", NULL, &text, NULL), HUTCH_ERR_INVALID);
}

static bool hear_event(const hutch_file_event *event, void *payload)
{
    if (event)
        sprintf(strchr(heard, '\0'), "%c%s ", "+w-<a"[event->type], event -> name);
    else
        box_run("mkdir d/last");
    return !event || strcmp(event->name, "last") != 0;
}

static void a_recorder_keeps_events_until_they_are_read(void **state)
{
    char *id;
    *heard = '\0';
    assert_int_equal(hutch_file_recorder_start(box, "d", NULL, &id, NULL),
                     HUTCH_ERR_FILE_NOT_FOUND);
    box_run("mkdir -p d/e");
    assert_ok(hutch_file_recorder_start(box, "d", WITH(.flags = HUTCH_FILE_RECURSIVE), &id, &err));
    put("d/e/f", "one");
    put("d/e/f", "two");
    for (int i = 0; i < 2; i++)
        assert_ok(hutch_file_recorder_read(box, id, NULL, hear_event, NULL, &err));
    box_run("mv d/e/f d/g; rm d/g; rmdir d/e d");
    assert_ok(hutch_file_recorder_read(box, id, NULL, hear_event, NULL, &err));
    assert_string_equal(heard, "+e/f ae/f we/f ae/f we/f <e/f +g -g -e -. ");
    assert_ok(hutch_file_recorder_stop(box, id, NULL, &err));
    assert_int_equal(hutch_file_recorder_stop(box, id, NULL, NULL), HUTCH_ERR_NOT_FOUND);
    hutch_free(id);
}

static void events_stream_until_the_callback_ends_them(void **state)
{
    *heard = '\0';
    box_run("mkdir d");
    assert_ok(hutch_files_events(box, "d", NULL, hear_event, NULL, &err));
    assert_string_equal(heard, "+last ");
}

static void a_followed_link_describes_its_target(void **state)
{
    hutch_file_entry *entry;
    char *path;
    box_run("mkdir d; echo abc >d/f; touch -d @5.001000002 d/f; ln -s d/f l; ln -s gone broken");
    assert_ok(hutch_files_stat(box, "l", WITH(.flags = HUTCH_FILE_FOLLOW), &entry, &err));
    assert_int_equal(entry->type, HUTCH_FILE_SYMLINK);
    assert_int_equal(entry->target_type, HUTCH_FILE_REGULAR);
    assert_int_equal(entry->size, 4);
    assert_int_equal(entry->modified_ms, 5001);
    assert_int_equal(entry->modified_ns, 2);
    assert_int_equal(entry->uid, strtoul(box_run("id -u"), NULL, 10));
    assert_int_equal(entry->changed_secs, strtoul(box_run("stat -c %Z d/f"), NULL, 10));
    hutch_free(entry);
    assert_ok(hutch_files_stat(box, "broken", WITH(.flags = HUTCH_FILE_FOLLOW), &entry, &err));
    assert_int_equal(entry->target_type, -1);
    hutch_free(entry);
    assert_ok(hutch_files_resolve(box, "d/../l", NULL, &path, &err));
    assert_string_equal(path, "/workspace/d/f");
    hutch_free(path);
}

static void strict_calls_fail_as_system_calls_do(void **state)
{
    assert_fails(hutch_files_mkdir(box, "a/b", WITH(.flags = HUTCH_FILE_STRICT), &err),
                 HUTCH_ERR_FILE_NOT_FOUND, "a/b");
    assert_ok(hutch_files_mkdir(box, "a/b", NULL, &err));
    box_run("echo 1 >a/one; echo 2 >two");
    assert_ok(hutch_files_copy(box, "a", "copy", NULL, &err));
    assert_int_not_equal(
        hutch_files_rename(box, "two", "a/one", WITH(.flags = HUTCH_FILE_NO_REPLACE), NULL),
        HUTCH_OK);
    assert_string_equal(box_run("cat a/one"), "1\n");
    assert_ok(hutch_files_rename(box, "two", "a/one", NULL, &err));
    assert_string_equal(box_run("cat a/one copy/one"), "2\n1\n");
}

/* Gives each word of a list, and fails at "!". */
static hutch_status give_word(const void **data, size_t *size, void *payload, hutch_error **err)
{
    const char *word = *(*(const char *const **)payload)++;
    *data = word;
    *size = strlen(word);
    return *word == '!' ? hutch_error_set(err, HUTCH_ERR_CANCELLED, "no more words") : HUTCH_OK;
}

static hutch_status hear_bytes(const void *data, size_t size, void *payload, hutch_error **err)
{
    strncat(heard, data, size);
    return payload ? hutch_error_set(err, HUTCH_ERR_CANCELLED, "enough") : HUTCH_OK;
}

static void a_file_streams_through_callbacks(void **state)
{
    const char *const *words = (const char *[]){"one ", "two", "", "three", "!"};
    assert_ok(hutch_files_write_stream(box, "f", NULL, give_word, &words, &err));
    assert_fails(hutch_files_write_stream(box, "f", NULL, give_word, &words, &err),
                 HUTCH_ERR_CANCELLED, "no more words");
    *heard = '\0';
    assert_ok(hutch_files_read_stream(box, "f", WITH(.offset = 1), hear_bytes, NULL, &err));
    assert_string_equal(heard, "ne two");
    assert_fails(hutch_files_read_stream(box, "f", NULL, hear_bytes, heard, &err),
                 HUTCH_ERR_CANCELLED, "enough");
}

static long worker_pid(void)
{
    hutch_file_entry *self;
    assert_ok(hutch_files_stat(box, "/proc/self", NULL, &self, &err));
    long pid = strtol(self->target, NULL, 10);
    hutch_free(self);
    return pid;
}

/* A worker waits only a moment for its next call, so on a busy host this may take some tries. */
static void calls_in_a_row_share_a_worker_and_leave_nothing_open(void **state)
{
    char before[sizeof(heard)];
    for (int tries = 0;; tries++) {
        assert_true(tries < 200);
        long pid = worker_pid();
        *heard = '\0';
        assert_ok(hutch_files_list(box, "/proc/self/fdinfo", NULL, hear_entry, NULL, &err));
        memcpy(before, heard, sizeof(heard));
        put("f", "old");
        assert_ok(hutch_files_edit(box, "f", "old", "new", NULL, &err));
        assert_fails(hutch_files_edit(box, "f", "old", "new", NULL, &err), HUTCH_ERR_EDIT_NOT_FOUND,
                     "not in");
        assert_reads("f", NULL, "new");
        *heard = '\0';
        assert_ok(hutch_files_list(box, "/proc/self/fdinfo", NULL, hear_entry, NULL, &err));
        assert_string_equal(heard, before);
        if (worker_pid() == pid)
            return;
    }
}

static void a_command_never_meets_an_idle_worker(void **state)
{
    for (int i = 0; i < 20; i++) {
        char script[64];
        snprintf(script, sizeof(script), "! test -e /proc/%ld", worker_pid());
        box_run(script);
    }
}

static void an_idle_worker_ends_by_itself(void **state)
{
    box_replace(&(hutch_sandbox_options)HUTCH_SANDBOX_OPTIONS(.network = HUTCH_NETWORK_NONE));
    put("f", "text");
    for (int tries = 0;; tries++, usleep(10000)) {
        char *json;
        assert_true(tries < 6000);
        assert_ok(hutch_sandbox_inspect(box, &json, &err));
        bool is_idle = strstr(json, "\"busy\":false") && strstr(json, "\"processes\":0");
        hutch_free(json);
        if (is_idle)
            break;
    }
    assert_reads("f", NULL, "text");
    assert_ok(hutch_sandbox_destroy(box, &err));
}

static void each_call_finds_its_user_and_its_folder_anew(void **state)
{
    const hutch_file_options *as_twin = WITH(.user = "twin");
    const char *root = "root:x:0:0::/root:/bin/sh\n";
    box_run("echo twin:x:0:0::/root:/bin/sh >> /etc/passwd");
    assert_ok(hutch_files_write(box, "/etc/passwd", root, strlen(root), as_twin, &err));
    assert_fails(hutch_files_mkdir(box, "d", as_twin, &err), HUTCH_ERR_INVALID, "no user 'twin'");
    put("f", "text");
    assert_fails(hutch_files_mkdir(box, "d", as_twin, &err), HUTCH_ERR_INVALID, "no user 'twin'");

    assert_ok(hutch_files_remove(box, "/workspace", WITH(.flags = HUTCH_FILE_RECURSIVE), &err));
    *heard = '\0';
    assert_ok(hutch_files_list(box, NULL, NULL, hear_entry, NULL, &err));
    assert_string_equal(heard, "");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(every_byte_survives_every_call_at_every_size),
        TEST(ranges_and_the_kernels_files_can_be_read),
        TEST(a_write_makes_parents_keeps_modes_and_follows_links),
        TEST(nothing_waits_on_a_fifo_or_a_device),
        TEST(a_reader_that_leaves_is_an_error_and_no_signal),
        TEST(a_write_that_is_cut_off_leaves_the_old_content),
        TEST(a_listing_marks_links_and_takes_globs),
        TEST(stat_and_exists_describe_a_link_itself),
        TEST(folders_are_made_moved_and_removed),
        TEST(a_followed_link_describes_its_target),
        TEST(strict_calls_fail_as_system_calls_do),
        TEST(a_file_streams_through_callbacks),
        TEST(an_edit_needs_exactly_one_match),
        TEST(a_search_finds_lines_of_text),
        TEST(a_search_finishes_a_long_line_or_says_that_it_cannot),
        TEST(a_tree_survives_the_round_trip),
        TEST(a_copy_into_a_folder_adds_to_it_or_changes_nothing),
        TEST(a_download_follows_no_link_and_drops_setuid),
        TEST(a_download_into_a_folder_tells_what_it_skips),
        TEST(holes_are_kept_both_ways),
        TEST(copies_belong_to_the_boxs_user),
        TEST(a_write_keeps_the_owner),
        TEST(new_files_get_the_owner_that_is_asked_for),
        TEST(an_entry_has_details_on_request),
        TEST(a_recorder_keeps_events_until_they_are_read),
        TEST(events_stream_until_the_callback_ends_them),
        TEST(a_burst_of_calls_waits_for_descriptors),
        TEST(calls_in_a_row_share_a_worker_and_leave_nothing_open),
        TEST(a_command_never_meets_an_idle_worker),
        TEST(an_idle_worker_ends_by_itself),
        TEST(each_call_finds_its_user_and_its_folder_anew),
    };
    int failures = cmocka_run_group_tests_name("through pipes", tests, NULL, NULL);
    hutch_local()->relayed = true;
    return failures + cmocka_run_group_tests_name("in frames", tests, NULL, NULL);
}
