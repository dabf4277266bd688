"""The container provider and its runners, on a real engine: that of tests/support/with-podman, or
of with-docker."""

import json
import os
import random
import shutil
import signal
import socket
import stat
import subprocess
import urllib.error
import urllib.request
from contextlib import closing
from pathlib import Path

import pytest

import guard_options as guard
import oci
from e2b_serving import E2B
from harness import BUILD, PATIENCE, eventually, processes_with
from node import COMPILED, PACKAGE, node, run_suite
from project import Shell, assert_hides_credentials, assert_shows_credentials, make_project
from stranger import strangers_get

ENGINE = os.environ.get("HUTCH_TEST_ENGINE", "podman")
SETUP = os.environ.get("HUTCH_TEST_RUNTIME")  # runc, runsc, rootless or docker
GVISOR = SETUP == "runsc"

IMAGE = "localhost/hutch-test"
PROVIDER = ("--provider", ENGINE)
BOX = (*PROVIDER, "--image", IMAGE)
RUNTIME = str(BUILD / "tests" / "programs-runtime")
# The image lacks the C runtime's libraries.
RUNNER = ("--runner", ENGINE, "--image", IMAGE, "--mount", "/usr:/usr",
          "--mount", f"{RUNTIME}:{RUNTIME}")


def only(*setups, reason):
    return pytest.mark.skipif(SETUP not in setups, reason=reason)


only_once = only("runc", reason="it is the same for each engine and runtime")
each_engine = only("runc", "docker", reason="it is the same for each of podman's setups")
each_runtime = only("runc", "runsc", reason="it is the guest's work, whatever the engine")
not_gvisor = only("runc", "rootless", "docker", reason="the runtime plays no part in it")


def engine(*args):
    return subprocess.run([ENGINE, *map(str, args)], check=True, text=True,
                          stdout=subprocess.PIPE, timeout=PATIENCE).stdout


def containers():
    return engine("ps", "--all", "--quiet").split()


def has_controllers():
    unified = Path("/sys/fs/cgroup/cgroup.controllers")
    return not unified.exists() or "memory" in unified.read_text()


@pytest.fixture
def create(hutch):
    yield lambda *flags: hutch.ok("create", *BOX, *flags).strip()
    hutch.ok("rm", "--all", *PROVIDER)
    assert not containers()


@pytest.fixture
def probe(hutch, tmp_path):
    """What a script prints in an action box, before its runtime starts."""
    project = tmp_path / "project"
    (project / "node_modules").mkdir(parents=True)
    (project / "note").write_text("of the project\n")

    def run(script, *flags, **options):
        done = hutch("call", "/flow/echo", "1", *RUNNER, "--cwd", project, *flags, "--",
                     "sh", "-c", f"{{ {script}; }} 2>/dev/null; exec {RUNTIME}", **options)
        assert (done.returncode, done.stdout) == (0, "1\n"), done.stderr
        return done.stderr
    return run


def test_any_bytes_cross_either_kind_of_stream(hutch, create):
    data = b"\x10\x11" + random.Random(1).randbytes(6 << 20) + b"\x10\x11"  # the detach keys
    assert hutch.ok("run", *BOX, "--", "cat", input=data, text=False) == data
    assert not containers()
    assert hutch.ok("exec", create(), *PROVIDER, "--", "cat", input=data, text=False) == data


def test_a_machine_keeps_its_files_user_and_secrets(hutch, create):
    box = create("--name", "web", "--user", "nobody", "--secret", "TOKEN=hunter2hunter2")
    assert hutch.inside("web", "id -un; echo $TOKEN; echo kept >note", *PROVIDER) == \
        "nobody\n[REDACTED]\n"
    assert "hunter2" not in engine("inspect", f"hutch-{box}")
    # The guest's socket would make it root.
    assert "Permission denied" in hutch("exec", box, *PROVIDER, "--", "/.hutch-guest", "attach",
                                        "/dev/.hutch-guest").stderr
    hutch.ok("exec", box, *PROVIDER, "--user", "0", "--", "/.hutch-guest", "attach",
             "/dev/.hutch-guest")

    hutch.ok("stop", box, *PROVIDER)
    assert json.loads(engine("inspect", f"hutch-{box}"))[0]["State"]["ExitCode"] == 0
    assert "is stopped" in hutch("exec", box, *PROVIDER, "--", "true").stderr
    hutch.ok("start", box, *PROVIDER)
    hutch.ok("renew", box, *PROVIDER, "--lifetime", "1h")
    assert hutch.json("inspect", box, "--json", *PROVIDER)["expiresAt"]
    hutch.ok("pause", box, *PROVIDER)
    assert [entry["state"] for entry in hutch.json("ls", "--json", *PROVIDER)] == ["paused"]
    assert hutch.inside(box, "cat note", *PROVIDER) == "kept\n"
    assert "already a box named" in hutch("create", *BOX, "--name", "web").stderr

    guards = hutch.json("inspect", box, "--json", *PROVIDER)["guards"]
    limited = "enforced" if has_controllers() else "off"
    assert {guard["name"]: guard["state"] for guard in guards} == {
        "namespaces": "enforced", "network": "enforced", "memory": limited, "cpu": limited,
        "pids": limited, "timeouts": "best_effort"}


@not_gvisor
def test_a_machine_has_a_default_folder_and_says_what_it_uses(hutch, create):
    box = create("-w", "/srv/app")
    assert hutch.inside(box, "pwd; head -c 20M /dev/zero >/dev/shm/file", *PROVIDER) == "/srv/app\n"
    hutch.ok("pause" if has_controllers() else "resume", box, *PROVIDER)
    [listed] = hutch.json("top", "--json", *PROVIDER)
    stats = listed["stats"]
    assert (stats["diskBytes"], stats["sentBytes"]) == (None, 0)
    if has_controllers():
        assert 20 <= stats["memoryBytes"] >> 20 < 40 and stats["cpuMs"] and stats["processes"]
        assert hutch.json("ls", "--json", *PROVIDER)[0]["state"] == "paused"
    else:
        assert stats["memoryBytes"] is None


@pytest.mark.skipif(not GVISOR, reason="only gVisor keeps a container's writes to itself")
def test_a_stop_that_would_lose_the_files_is_refused(hutch, create):
    box = create("--engine-arg=--runtime=runsc-overlay")
    hutch.ok("exec", box, *PROVIDER, "touch", "/kept")
    assert "--overlay2=none" in hutch("stop", box, *PROVIDER).stderr
    hutch.ok("exec", box, *PROVIDER, "test", "-e", "/kept")

    engine("stop", f"hutch-{box}")
    hutch.ok("start", box, *PROVIDER)
    assert hutch("exec", box, *PROVIDER, "-w", "/", "test", "-e", "/kept").returncode == 1


@each_engine
def test_a_machine_keeps_its_processes_but_no_secret(hutch, create):
    box = create("--secret", "TOKEN=canary-51c0")
    hutch.ok("proc", "start", box, *PROVIDER, "--name", "web", "--ready-log", "up", "--",
             "sh", "-c", "echo $TOKEN up; exec sleep 600")
    hutch.ok("stop", box, *PROVIDER)
    hutch.ok("start", box, *PROVIDER)
    assert hutch.ok("proc", "logs", box, "web", *PROVIDER) == "[REDACTED] up\n" * 2
    stored = hutch.inside(box, "cat /.hutch-processes-* | tr -cd '[:print:]' | tr a-z A-Z",
                          *PROVIDER)
    assert "SLEEP 600" in stored and "CANARY" not in stored


@each_runtime
def test_a_timeout_finds_a_child_in_a_session_of_its_own(hutch, create):
    box = create()
    assert hutch("exec", box, *PROVIDER, "--timeout", "1s", "--", "sh", "-c",
                 "setsid sleep 601 & wait").returncode == 124
    hutch.inside(box, "! pgrep -x sleep && (setsid sleep 602 &) && "
                 "until pgrep -x sleep; do :; done", *PROVIDER)


def test_a_command_gets_none_of_the_guests_descriptors(hutch):
    # The fourth is the folder that is being read.
    assert hutch.ok("run", *BOX, "--", "sh", "-c", "cd /proc/self/fd; echo *") == "0 1 2 3\n"


@each_runtime
def test_the_guest_ends_a_lifetime_with_no_client_there(hutch):
    done = hutch("create", *BOX, "--lifetime", "2s")
    assert done.returncode == 0 or "lifetime" in done.stderr
    eventually(lambda: not engine("ps", "--quiet"), "it has ended")
    eventually(lambda: not hutch.json("ls", "--json", *PROVIDER), "it reads as gone")
    hutch.ok("gc", *PROVIDER)
    assert not containers()


@only_once
def test_one_key_gives_one_container(hutch, create):
    racers = [hutch.start("create", *BOX, "--key", "k") for _ in range(3)]
    (box,) = {racer.communicate(timeout=PATIENCE)[0].strip() for racer in racers}
    for other in ["--engine-arg", "--read-only"], ["--user", "7"], ["--mount", "/usr/share:/mnt"]:
        assert "has this key, but not" in hutch("create", *BOX, "--key", "k", *other).stderr
    engine("rm", "--force", "--time", "0", f"hutch-{box}")
    assert create("--key", "k") != box


@each_runtime
def test_a_preview_lasts_as_long_as_its_command(hutch, create):
    box = create()
    preview = hutch.start("preview", box, 8000, *PROVIDER)
    url = preview.stdout.readline().strip()
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    with pytest.raises(urllib.error.HTTPError, match="502"):
        fetch(url, timeout=PATIENCE)

    hutch.ok("proc", "start", box, *PROVIDER, "--name", "web", "--ready-port", 8000, "--",
             "sh", "-c", "seq 500000 >big; exec python3 -m http.server --bind 127.0.0.1 8000")
    assert "port 8000 was already taken" in hutch(
        "proc", "start", box, *PROVIDER, "--ready-port", 8000, "--ready-timeout", "100ms", "--",
        "sleep", "600").stderr
    assert fetch(url + "/big", timeout=PATIENCE).read().split() == \
        [b"%d" % n for n in range(1, 500001)]
    assert " 403 " in strangers_get(url)
    preview.terminate()
    preview.wait(PATIENCE)
    with pytest.raises(urllib.error.URLError, match="refused"):
        fetch(url, timeout=PATIENCE)


def test_no_container_outlives_a_killed_host(hutch, tmp_path):
    call = hutch.start("call", "/flow/hang", "--stream", *RUNNER, "--cwd", tmp_path,
                       "--env", "KEY", "--", RUNTIME, env={"KEY": f"secret-{tmp_path}"})
    assert "begun" in call.stdout.readline()
    (container,) = containers()
    assert not engine("port", container)
    assert "secret-" not in engine("inspect", container)
    assert not processes_with(f"secret-{tmp_path}") and not processes_with("SECRET_TOKEN=")
    call.kill()
    eventually(lambda: not containers(), "the container has gone")


def test_nor_does_one_whose_output_was_unread(hutch):
    run = hutch.start("run", *BOX, "--", "sh", "-c", "echo up; head -c 64M /dev/zero; sleep 600")
    assert run.stdout.readline() == "up\n"
    run.send_signal(signal.SIGSTOP)
    assert containers()
    run.kill()
    eventually(lambda: not containers(), "the container has gone")


def test_a_runtime_reads_its_folder_and_writes_only_its_own_files(probe, tmp_path):
    (tmp_path / "canary").write_text("outside\n")
    script = f"cat note {tmp_path}/canary; touch /own && echo own; touch new && echo wrote"
    assert probe(script) == "of the project\nown\n"
    assert probe(script, "--mount", f"{tmp_path}:{tmp_path}:rw") == \
        "of the project\noutside\nown\nwrote\n"


@each_engine
def test_a_runtime_has_none_of_our_variables_or_processes(probe, marker):
    env = {"CANARY": "1", "ftp_proxy": "http://127.0.0.1:1"}
    with subprocess.Popen(["sleep", marker]) as canary:
        try:
            eventually(lambda: processes_with(marker), "the canary shows")
            script = f"echo $CANARY,$ftp_proxy; pgrep -fxc 'sleep {marker}'"
            assert probe(script, env=env) == ",\n0\n"
            assert probe(script, "--env", "CANARY", env=env) == "1,\n0\n"
        finally:
            canary.kill()


@each_engine
def test_a_volume_covers_node_modules(probe, tmp_path):
    (tmp_path / "project" / "node_modules" / "of-host").touch()
    engine("run", "--rm", "--network=none", "--volume=modules:/m", IMAGE, "touch", "/m/of-volume")
    assert probe("cd node_*; echo *") == "of-host\n"
    assert probe("cd node_*; echo *", "--modules-volume", "modules") == "of-volume\n"


@only("runc", reason="no other setup has a network")
def test_egress_is_blocked_unless_a_network_is_named(probe):
    engine("network", "create", "--subnet", "10.77.0.0/24", "--disable-dns", "open")
    with socket.create_server(("", 0)) as canary:
        script = f"bash -c ': >/dev/tcp/10.77.0.1/{canary.getsockname()[1]}' && echo reached"
        assert probe(script, "--engine-network", "open") == "reached\n"
        assert probe(script) == ""
        assert probe(script, "--engine-network", "open", "--network", "none") == ""


@only("runc", "docker", reason="gVisor shows no cgroup, and rootless podman may have no limits")
def test_limits_and_the_system_call_filter_hold(hutch, probe, tmp_path):
    hog = ("--json", "--", "python3", "-c", "b'x' * (96 << 20)")
    # conmon leaves a file in the current folder.
    assert hutch.json("run", *BOX, "--memory", "48M", *hog, cwd=tmp_path)["outOfMemory"]
    assert hutch.json("run", *BOX, *hog)["exitCode"] == 0

    script = "grep Seccomp: /proc/self/status; cd /sys/fs/cgroup; cat pids.max */pids.max"
    assert probe(script).split() == ["Seccomp:", "2", "4096"]
    assert probe(script, "--engine-arg=--security-opt=seccomp=unconfined",
                 "--engine-arg=--pids-limit=99").split() == ["Seccomp:", "0", "99"]


@only("docker", reason="only Docker refuses more CPUs than it has")
def test_a_size_with_more_cpus_than_the_host_gets_them_all(hutch, create):
    cpus = len(os.sched_getaffinity(0))
    box = create("--size", "large") if cpus < 4 else create("--cpus", cpus + 1)
    guards = hutch.json("inspect", box, "--json", *PROVIDER)["guards"]
    assert f"{cpus} CPU, by the engine" in [guard["detail"] for guard in guards]


@pytest.mark.skipif(has_controllers(), reason="this engine can set every limit")
def test_a_limit_with_no_controller_is_refused(hutch):
    assert "delegate" in hutch("create", *BOX, "--memory", "1G").stderr
    assert not containers()


@only_once
@pytest.mark.parametrize("name", guard.GUARDS)
def test_every_guard_of_the_option_table_is_enforced_or_refused(hutch, create, name):
    if name in ("cpus", "memory", "pids") and not has_controllers():
        pytest.skip("this engine can set no limit; the refusal is tested instead")

    def configures(setting, value, *flags):
        def check(trial):
            (report,) = json.loads(engine("inspect", f"hutch-{create(*flags, *trial.flags)}"))
            assert report["HostConfig"][setting] == value
        return check

    guard.Trial(hutch, name, PROVIDER, ("--image", IMAGE)).conclude({
        "cpus": configures("NanoCpus", 500_000_000),
        "memory": configures("Memory", 64 << 20),
        "pids": configures("PidsLimit", 32),
        "network": configures("NetworkMode", "none", "--engine-network", "bridge"),
        "mount": guard.keeps_a_mount_read_only,
        "user": guard.drops_root,
        "lifetime": guard.ends_the_box,
    })


@pytest.fixture(scope="module")
def small_image():
    """An image with a user and variables of its own."""
    subprocess.run([ENGINE, "import", "--change", "ENV no_proxy=of-image", "--change", "USER app",
                    "-", "localhost/small"], input=oci.BASE, check=True, timeout=PATIENCE)
    return "localhost/small"


@each_engine
def test_run_with_no_command_runs_the_images(hutch):
    subprocess.run([ENGINE, "import", "--change", 'ENTRYPOINT ["id"]', "--change", 'CMD ["-un"]',
                    "-", "localhost/entry"], input=oci.BASE, check=True, timeout=PATIENCE)
    assert hutch.ok("run", *PROVIDER, "--image", "localhost/entry") == "root\n"


@each_runtime
def test_a_mounted_file_and_a_removed_workspace(hutch, create, tmp_path):
    (file := tmp_path / "file").write_text("old")
    box = create("--mount", f"{file}:/data/f:rw")
    hutch.ok("cp", *PROVIDER, "-", f"{box}:/data/f", input="newer")
    assert file.read_text() == "newer"
    hutch.inside(box, "rm -rf /workspace", *PROVIDER)
    script = "exec </dev/null >log 2>&1; sleep 0.05; exit 7"
    assert hutch("exec", box, *PROVIDER, "-t", "--", "sh", "-c", script).returncode == 7


@only("docker", reason="it is Docker's setting")
def test_a_proxy_in_dockers_settings_stays_out(hutch, tmp_path, monkeypatch, small_image):
    proxy = "http://me:hunter2@127.0.0.1:1"
    (tmp_path / "config.json").write_text(json.dumps({"proxies": {"default": {
        f"{kind}Proxy": proxy for kind in ("http", "https", "ftp", "all", "no")}}}))
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    assert proxy in engine("run", "--rm", small_image, "sh", "-c", "set")

    seen = hutch.ok("run", *PROVIDER, "--image", small_image, "--", "sh", "-c", "set",
                    env={"DOCKER_CONFIG": str(tmp_path), "https_proxy": proxy})
    assert [line for line in seen.split() if "proxy" in line.lower()] == ["no_proxy='of-image'"]


@only("runc", "rootless", reason="they are podman's settings")
def test_podmans_settings_and_subscriptions_stay_out(hutch, create, tmp_path, monkeypatch):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared" / "key").write_text("hunter2\n")
    settings = Path(os.environ["CONTAINERS_CONF"]).read_text()
    settings = settings.replace("[containers]", f"""[containers]
        env = ["OF_SETTINGS=hunter2"]
        volumes = ["{tmp_path}/shared:/folder", "{tmp_path}/shared/key:/file"]
        pidns = "host"
    """)
    (tmp_path / "containers.conf").write_text(settings)
    env = {"CONTAINERS_CONF": str(tmp_path / "containers.conf"), "ftp_proxy": "hunter2"}
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    hutch.env.update(env)

    script = ("echo $OF_SETTINGS $ftp_proxy; cat /folder/key /file /run/secrets/key 2>/dev/null; "
              "grep -qx hutch-guest /proc/1/comm && echo alone || echo beside")
    subscriptions = Path(os.environ["HUTCH_TEST_MOUNTS_CONF"])
    subscriptions.write_text(f"{tmp_path}/shared:/run/secrets\n")
    try:
        assert engine("run", "--rm", "--network=none", IMAGE, "sh", "-c", script).split() == \
            ["hunter2"] * 5 + ["beside"]
        assert hutch.ok("run", *BOX, "--", "sh", "-c", script).split() == ["alone"]
        box = create()
        hutch.ok("stop", box, *PROVIDER)
        hutch.ok("start", box, *PROVIDER)
        assert hutch.inside(box, script, *PROVIDER).split() == ["alone"]
    finally:
        subscriptions.write_text("")


# Prints the name of each way to leave a privilege behind that works in the current folder.
PRIVILEGES = """
import os, struct, subprocess
def made(name):
    return os.open(name, os.O_CREAT)
for name, attempt in {
    "chmod": lambda: (made("a"), os.chmod("a", 0o4755)),
    "fchmod": lambda: os.fchmod(made("b"), 0o2755),
    "open": lambda: os.open("c", os.O_CREAT, 0o4755),
    "mknod": lambda: os.mknod("d", 0o104755),
    "device": lambda: os.mknod("e", 0o20666, os.makedev(1, 3)),
    "capability": lambda: os.setxattr(made("f"), "security.capability",
                                      struct.pack("5I", 1 << 25, 128, 0, 0, 0)),
    "namespace": lambda: subprocess.run(["unshare", "--user", "true"], check=True),
    "chown": lambda: os.fchown(made("g"), 77, 77),
    "setuid": lambda: (os.chmod(".", 0o777), os.setuid(77), made("h")),
}.items():
    try:
        attempt()
        print(name)
    except (OSError, subprocess.CalledProcessError):
        pass
"""


@pytest.fixture
def folder(tmp_path):
    """A private folder for a writable mount. What a box leaves there must be ours, and plain."""
    path = tmp_path / "folder"
    path.mkdir(mode=0o700)
    yield path
    for left in path.rglob("*"):
        info = left.lstat()
        assert (info.st_uid, info.st_gid) == (os.geteuid(), os.getegid()), left
        assert not info.st_mode & (stat.S_ISUID | stat.S_ISGID), left
        assert not left.is_char_device() and not os.listxattr(left), left


def test_a_writable_mount_gets_no_privilege_and_no_other_owner(hutch, folder):
    attempts = ("--", "python3", "-c", PRIVILEGES)
    elsewhere = set(hutch.ok("run", *BOX, *attempts).split())
    assert {"chmod", "fchmod", "open", "chown", "setuid"} <= elsewhere
    assert hutch.ok("run", *BOX, "--mount", f"{folder}:.:rw", *attempts) == ""
    assert (folder / "a").exists()


@only("rootless", reason="it is for a box with one id")
def test_apt_is_told_to_keep_its_id(hutch, folder):
    script = "apt-config dump APT::Sandbox::User"
    assert "_apt" in hutch.sh(script, *BOX).stdout
    assert '"root"' in hutch.sh(script, *BOX, "--mount", f"{folder}:.:rw").stdout


# Prints what PTRACE_SEIZE gives for a child, and for the `cat -u` that is in the box.
TRACES = """
import ctypes, subprocess
child = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
for pid in child.pid, int(subprocess.check_output(["pgrep", "-fx", "cat -u"])):
    print(ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0))
"""


def test_what_the_engine_starts_unfiltered_cannot_be_traced(hutch, create, folder):
    box = create("--mount", f"{folder}:.:rw")
    with subprocess.Popen([ENGINE, "exec", "-i", f"hutch-{box}", "cat", "-u"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as unfiltered:
        unfiltered.stdin.write(b"up\n")
        unfiltered.stdin.flush()
        assert unfiltered.stdout.readline() == b"up\n"
        assert hutch.ok("exec", box, *PROVIDER, "--", "python3", "-c", TRACES).split() == \
            ["0", "-1"]


@not_gvisor
def test_any_user_writes_as_the_mounts_owner_after_a_restart_too(hutch, create, folder, tmp_path,
                                                                 small_image):
    (folder / "old").write_text("kept\n")
    (folder / "old").chmod(0o600)
    (folder / "inner").mkdir()
    (tmp_path / "other").mkdir()
    box = create("--image", small_image, "--mount", f"{tmp_path}/other:/workspace/inner:rw",
                 "--mount", f"{folder}:.:rw")
    assert hutch.inside(box, "cat old; echo >new; echo >inner/new; stat -c %U old new inner/new",
                        *PROVIDER).split() == ["kept", "app", "app", "app"]
    assert (tmp_path / "other" / "new").stat().st_uid == os.geteuid()
    assert hutch("exec", box, *PROVIDER, "--user", "0", "--", "sh", "-c", "echo >roots").returncode
    hutch.ok("stop", box, *PROVIDER)
    hutch.ok("start", box, *PROVIDER)
    hutch.ok("cp", *PROVIDER, __file__, f"{box}:later")
    assert sorted(path.name for path in folder.iterdir()) == ["inner", "later", "new", "old"]


@only("docker", reason="only here is the box's root not the folder's owner")
def test_a_box_that_the_engine_restarted_writes_nothing_as_root(hutch, create, folder):
    box = create("--mount", f"{folder}:.:rw")
    hutch.inside(box, "git init -q && git status && setpriv --reuid 5 true", *PROVIDER)
    engine("restart", f"hutch-{box}")
    assert "would not be its owner's" in hutch("exec", box, *PROVIDER, "touch", "new").stderr


@not_gvisor
def test_a_mount_within_a_read_only_one_is_not_written(hutch):
    outer = Path(os.environ["HUTCH_TEST_OUTER_MOUNT"])
    touch = ("--", "touch", "/outer/in ner/new")
    assert "Read-only" in hutch("run", *BOX, "--mount", f"{outer}:/outer", *touch).stderr
    assert not (outer / "in ner" / "new").exists()
    hutch.ok("run", *BOX, "--mount", f"{outer}:/outer",
             "--mount", f"{outer}/in ner:/outer/in ner:rw", *touch)
    assert (outer / "in ner" / "new").exists()


@only("runsc", reason="the other setups can map any user to the owner")
def test_where_owners_cannot_be_mapped_another_user_is_refused(hutch, folder):
    done = hutch("create", *BOX, "--mount", f"{folder}:.:rw", "--user", "nobody")
    assert "would not be its owner's" in done.stderr and "--user 0:0" in done.stderr
    assert not containers()


@only("runc", reason="it needs only some podman")
def test_podman_3_makes_and_removes_a_box(hutch, tmp_path):
    (tmp_path / "podman").write_text(f"""#!/bin/sh
        for word; do case $word in --time=* | --unsetenv*)
            echo "Error: unknown flag: ${{word%=*}}" >&2; exit 125
        esac; done
        exec {shutil.which("podman")} "$@"
    """)
    (tmp_path / "podman").chmod(0o755)
    hutch.env["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    assert hutch.ok("run", *BOX, "--", "echo", "ran") == "ran\n"
    box = hutch.ok("create", *BOX).strip()
    hutch.ok("pause", box, *PROVIDER)
    hutch.ok("rm", box, *PROVIDER)
    assert not containers()


@only("runc", reason="it needs only some podman")
def test_a_client_of_podmans_service_makes_and_restarts_a_machine(hutch, create):
    path = Path(os.environ["CONTAINERS_CONF"]).with_name("podman.sock")
    with subprocess.Popen(["podman", "system", "service", "--time=0", f"unix://{path}"]) as service:
        try:
            eventually(path.exists, "the service listens")
            client = {"env": {"CONTAINER_HOST": f"unix://{path}"}}
            box = hutch.ok("create", *BOX, **client).strip()
            hutch.ok("stop", box, *PROVIDER, **client)
            hutch.ok("start", box, *PROVIDER, **client)
            assert hutch.inside(box, "echo up", *PROVIDER, **client) == "up\n"
        finally:
            service.kill()


@only_once
def test_the_sandbox_runner_works_on_this_provider(hutch):
    assert hutch.ok("call", "/flow/echo", "1", "--runner", "sandbox", *PROVIDER, *RUNNER[2:],
                    "--", RUNTIME) == "1\n"


@only_once
def test_a_node_program_boxes_itself_in_a_container(hutch, tmp_path):
    (tmp_path / "canary").touch()
    middle, refusal = json.loads(node(hutch, COMPILED / "self-boxed.mjs", "podman",
                                      tmp_path / "canary", cwd=PACKAGE))
    assert middle == {"box": "box:0", "sees": False} and "box's own runtime" in refusal
    eventually(lambda: not containers(), "the container has gone")


@each_engine
def test_the_engines_failures_are_named(hutch):
    assert f"{ENGINE} pull localhost/absent" in \
        hutch("create", *PROVIDER, "--image", "localhost/absent").stderr
    for command in (["create"], ["run", "--", "true"]):
        assert "no-such-flag" in \
            hutch(command[0], *BOX, "--engine-arg=--no-such-flag", *command[1:]).stderr
    assert "no user 'ghost'" in hutch("create", *BOX, "--user", "ghost").stderr
    assert not containers() and not hutch.json("ls", "--json", *PROVIDER)
    assert hutch.json("doctor", "--json", *PROVIDER)["ok"]


@only_once
def test_the_node_package(hutch):
    run_suite(hutch, "sandbox-container")
    run_suite(hutch, "genkit-container")
    assert not containers()


def test_a_runtime_gets_its_folders_credentials_only_if_the_mount_is_named(hutch, tmp_path):
    folder, runner = tmp_path / "project", ("--runner", ENGINE, "--image", IMAGE)
    with make_project(folder):
        with closing(Shell(hutch, folder, *runner, f"--mount={folder}:{folder}")) as shell:
            assert_shows_credentials(shell, sockets=not GVISOR)
        with closing(Shell(hutch, folder, *runner)) as shell:
            assert_hides_credentials(shell, folder, late_sockets=[".", "tmp"])


@only_once
@pytest.mark.parametrize("user", ["root", "1234:1234"])
def test_a_writer_is_stopped_before_the_hosts_disk_is_full(hutch, create, tmp_path, user):
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", tmp_path], check=True)
    try:
        box = create("--mount", f"{tmp_path}:/small:rw", "--user", user)

        def write(size, seconds):
            script = f"exec >/small/big; head -c {size} /dev/zero; sleep {seconds}"
            return hutch.json("exec", box, *PROVIDER, "--json", "--", "sh", "-c", script)

        assert write("36M", 0.3)["ok"]
        hutch.ok("exec", box, *PROVIDER, "--", "sh", "-c", "rm /small/big; sleep 0.2")
        assert write("63M", 30)["outOfDisk"]
        hutch.ok("exec", box, *PROVIDER, "rm", "/small/big")
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@each_engine
def test_e2bs_sdk_uses_a_container(serve):
    server = serve(*PROVIDER, "--template", f"code-interpreter-v1={IMAGE}")
    assert E2B(server).use_through(server) == ["volumes", "snapshots"]
