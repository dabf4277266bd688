"""Renaming a folder that lies in a lower layer of an overlay."""

import errno
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import BUILD, HUTCH, PATIENCE, eventually
from machines import inspect, kill

TREE = """mkdir -p pkg/sub/empty pkg/locked; echo one >pkg/a; echo two >pkg/sub/b; ln -s a pkg/link
    echo three >pkg/locked/c; chmod 555 pkg/locked; chmod 750 pkg/sub; chmod 755 pkg/a
    touch -d 2001-01-01 pkg/a pkg/sub pkg; mkdir other; echo four >other/d"""
SURVEY = r"find . -printf '%p %y %m %U:%G %T@ %l\n' | sort; find . -type f | sort | xargs cat"


def python(code):
    return f"python3 - <<'END'\nimport ctypes, os\n{code}\nEND\n"


def rename(old, new):
    return python(f"os.rename({old!r}, {new!r})")


@pytest.fixture
def folder(tmp_path):
    subprocess.run(["sh", "-ec", TREE], cwd=tmp_path, check=True)
    yield tmp_path
    subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


@pytest.fixture
def cow(home, machines, folder):
    box = machines("--mount", f"{folder}:.:cow")
    if any(home.glob(f"machines/{box}/*/cow/*/copy")):
        pytest.skip("this host cannot put an overlay on the folder")
    return box


@pytest.fixture(params=["snapshot", "cow"])
def heir(request, hutch, machines, snapshots):
    """A machine that has inherited TREE."""
    if request.param == "cow":
        return request.getfixturevalue("cow")
    box = machines()
    hutch.inside(box, TREE)
    return machines("--from", snapshots(box))


def test_a_renamed_folder_is_the_same_folder(hutch, heir, snapshots):
    hutch.inside(heir, "rm pkg/link; mkfifo pkg/fifo; echo own >pkg/sub/f; chmod 4755 pkg/sub/f")
    before = hutch.inside(heir, f"cd pkg; {SURVEY}")
    hutch.inside(heir, rename("pkg", "other/lib"))
    after = f"test ! -e pkg && test \"$(ls -A other)\" = 'd\nlib' && cd other/lib && {SURVEY}"
    assert hutch.inside(heir, after) == before
    assert hutch.sh(after, "--from", snapshots(heir)).stdout == before
    hutch.ok("rm", "--discard", heir)


def test_each_form_of_the_call(hutch, heir):
    assert hutch.inside(heir, python("""
log = open('pkg/sub/b', 'a', buffering=1)
os.rename('locked', 'closed', src_dir_fd=(pkg := os.open('pkg', 0)), dst_dir_fd=pkg)
assert ctypes.CDLL(None).renameat2(-100, b'pkg/', -100, b'/workspace/other', 2) == 0  # exchange
print('more', file=log)""") + "cat pkg/d other/sub/b other/closed/c") == "four\ntwo\nmore\nthree\n"
    hutch.ok("rm", "--discard", heir)


def test_a_rename_that_fails_copies_nothing(hutch, home, heir):
    targets = {"other": errno.ENOTEMPTY, "other/d": errno.ENOTDIR, "pkg/sub/in": errno.EINVAL,
               "missing/x": errno.ENOENT, "/dev/shm/x": errno.EXDEV}
    assert hutch.inside(heir, python(f"""for target in {list(targets)}:
    try: os.rename('pkg', target)
    except OSError as error: print(error.errno)""")).split() == list(map(str, targets.values()))
    assert not list(home.glob(f"machines/{heir}/*/**/pkg/a"))


def test_a_user_renames_only_what_it_may(hutch, machines, snapshots, many_ids):
    box = machines()
    hutch.inside(box, """mkdir -p /opt/theirs /tmp/sticky /tmp/mine/roots; touch /tmp/mine/roots/f
        chmod 700 /tmp/mine/roots; chown user /tmp/mine""")
    heir = machines("--from", snapshots(box))
    for path in ("/opt/theirs", "/tmp/sticky"):
        done = hutch("exec", heir, "--user", "user", "--", "sh", "-c", rename(path, "/tmp/new"))
        assert "PermissionError" in done.stderr
    hutch.inside(heir, rename("/tmp/mine", "/tmp/new"), "--user", "user")
    assert hutch.inside(heir, "cd /tmp/new; stat -c '%U %a' . roots roots/f") == (
        "user 755\nroot 700\nroot 644\n")


def test_git_mv_is_reviewed_and_applied(hutch, cow, folder):
    hutch.inside(cow, "git init -q; git add .; git mv pkg/sub pkg/part; git mv other lib")
    assert hutch.ok("diff", cow, "lib", "other", "pkg").splitlines() == [
        "A  lib/d", "D  other/d", "A  pkg/part/b", "D  pkg/sub/b"]
    hutch.inside(cow, "git mv pkg/part pkg/sub; rm -r .git")
    hutch.ok("apply", cow)
    assert (folder / "lib/d").read_text() == "four\n" and not (folder / "other").exists()
    assert (folder / "pkg/sub/b").read_text() == "two\n"
    assert hutch.ok("diff", cow) == ""


def test_a_mount_inside_the_folder_stays_where_it_is(hutch, folder):
    done = hutch.sh(rename("pkg", "lib") + "cat pkg/a pkg/sub/d", "--mount", f"{folder}:.:cow",
                    "--mount", f"{folder}/other:pkg/sub")
    assert "cross-device" in done.stderr and done.stdout == "one\nfour\n"


def test_a_full_disk_leaves_the_folder_as_it_was(hutch, folder):
    if os.geteuid() != 0:
        pytest.skip("only root's box has a size that the kernel enforces")
    (folder / "pkg/sub/large").write_bytes(b"x" * (20 << 20))
    done = hutch.sh(rename("pkg", "lib") + "ls -A; cat pkg/a pkg/sub/b; wc -c <pkg/sub/large",
                    "--mount", f"{folder}:.:cow", "--disk-size", "16M")
    assert "No space left" in done.stderr
    assert done.stdout.split() == ["other", "pkg", "one", "two", str(20 << 20)]


def test_a_call_that_signals_restart_still_ends(hutch, folder, guards):
    if os.geteuid() != 0 and guards["ids"]["state"] == "enforced":
        pytest.skip("newuidmap does not work under a system call filter")
    for number in range(200):
        (folder / f"other/{number}").touch()
    script = python("""import signal
signal.signal(signal.SIGALRM, lambda *_: None); signal.siginterrupt(signal.SIGALRM, False)
signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
os.rename('other', 'lib'); signal.alarm(0); print(len(os.listdir('lib')))""")
    assert subprocess.check_output(
        [BUILD / "tests/programs-refuse", "killable", HUTCH, "run", "--mount", f"{folder}:.:cow",
         "--", "sh", "-c", script], env=hutch.env, timeout=PATIENCE) == b"201\n"


def children_of(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def stop_in_the_middle(hutch, home, box):
    """Starts a rename, and stops the keeper's child while a folder's entries are divided."""
    (upper,) = home.glob(f"machines/{box}/*/cow/*/upper")
    keeper = inspect(hutch, box)["keeperPid"]
    hutch.inside(box, python("for n in range(1000): os.link('other/d', f'other/{n}')"))
    client = hutch.start("exec", box, "--", "sh", "-c", rename("other", "lib"))
    while client.poll() is None and not any(upper.glob(".hutch-moving-*/*")):
        time.sleep(0.001)
    stopped = [pid for pid in children_of(keeper)
               if Path(f"/proc/{pid}/comm").read_text() == "hutch-keeper\n"]
    for pid in stopped:
        os.kill(pid, signal.SIGSTOP)
    if not any(upper.glob(".hutch-moving-*")):
        for pid in stopped:
            os.kill(pid, signal.SIGCONT)
        hutch.ok("rm", "--discard", box)
        pytest.skip("the rename ended before the test could interrupt it")
    return client, keeper, stopped


@pytest.mark.parametrize("keeper_too", [False, True])
def test_a_crash_in_the_middle_loses_nothing(hutch, home, cow, keeper_too):
    client, keeper, children = stop_in_the_middle(hutch, home, cow)
    for pid in [keeper, *children] if keeper_too else children:
        kill(pid)
    client.wait()
    if keeper_too:
        eventually(lambda: inspect(hutch, cow)["state"] == "stopped", "it is stopped")
        hutch.ok("start", cow)
    assert hutch.inside(cow, "ls -A | wc -l; ls [lo]* | wc -l").split() == ["2", "1001"]
    hutch.ok("rm", "--discard", cow)


def test_a_snapshot_waits_for_the_move(hutch, home, cow, snapshots):
    client, _, children = stop_in_the_middle(hutch, home, cow)
    snapshot = hutch.start("snapshot", "create", cow)
    with pytest.raises(subprocess.TimeoutExpired):
        snapshot.wait(0.3)
    for pid in children:
        os.kill(pid, signal.SIGCONT)
    assert client.wait() == 0
    script = "ls -A | wc -l; ls other lib 2>/dev/null | grep -c '^[0-9]'"
    assert hutch.sh(script, "--from", snapshot.communicate()[0].strip()).stdout == "2\n1000\n"
    hutch.ok("rm", "--discard", cow)


def test_many_callers_at_once_are_all_answered(hutch, cow):
    keeper = inspect(hutch, cow)["keeperPid"]
    before = set(children_of(keeper))
    hutch.inside(cow, python("""import threading
threading.stack_size(1 << 16)
start = threading.Barrier(400)
def move(n):
    open(f'/tmp/{n}', 'w').close(); start.wait(); os.rename(f'/tmp/{n}', f'/tmp/moved{n}')
threads = [threading.Thread(target=move, args=[n]) for n in range(400)]
for thread in threads: thread.start()
for thread in threads: thread.join()
assert sum(name.startswith('moved') for name in os.listdir('/tmp')) == 400"""))
    eventually(lambda: set(children_of(keeper)) <= before, "those that answered have gone")
