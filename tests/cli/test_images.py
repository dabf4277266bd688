"""Importing, pulling and removing images, and the boxes that start from them."""

import bz2
import json
import lzma
import os
import random
import re
import signal
import socket
import subprocess
import tarfile

import pytest

import oci
from harness import HUTCH, PATIENCE, SOURCE, eventually, processes_with
from machines import duration, inspect, keepers_in, kill, refusal
from oci import BASE, entry, folder, hard_link, symlink, tar
from screen import AT_ONCE, steps, watch


def listed(hutch):
    return {image["name"]: image for image in hutch.json("image", "ls", "--json")}


def stored(home):
    return sorted([*home.glob("layers/*"), *home.glob("trash/*")])


@pytest.fixture(autouse=True)
def nothing_is_left(hutch, home):
    yield
    hutch.ok("rm", "--all")
    eventually(lambda: not keepers_in(home), "the boxes have ended")
    if names := listed(hutch):
        hutch.ok("image", "rm", *names)
    assert stored(home) == []


@pytest.fixture
def add(hutch, tmp_path_factory):
    """Imports an OCI layout of those layers."""
    def call(name, *layers, **settings):
        layout = oci.write(tmp_path_factory.mktemp("layout"), *layers, **settings)
        return hutch("image", "import", "-q", name, layout)
    return call


@pytest.fixture
def show(hutch, runs_images):
    return lambda image, script, *flags: hutch.ok("run", "--image", image, *flags, "--",
                                                  "sh", "-c", script)


def skopeo(*words):
    """With no logins, since skopeo fails if it may not look for them."""
    subprocess.run(["skopeo", "copy", "--quiet", "--authfile", "/nonexistent/auth.json", *words],
                   check=True, timeout=PATIENCE)


@pytest.mark.parametrize("kind", ["oci", "oci-archive", "docker-archive"])
def test_what_skopeo_writes_is_imported(hutch, tmp_path, show, kind):
    layout = oci.write(tmp_path / "ours", BASE, tar(entry("note", "top")), Env=["A=1"])
    skopeo(f"oci:{layout}", f"{kind}:{tmp_path}/theirs")
    assert hutch.ok("image", "import", "team/app:1", tmp_path / "theirs") == "team/app:1\n"
    assert show("team/app:1", "cat /note; echo $A") == "top1\n"
    assert re.match(r"NAME +DIGEST.*\nteam/app:1 +[0-9a-f]{12} +2 ", hutch.ok("image", "ls"))


@pytest.mark.parametrize("pack", [bytes, oci.packed, bz2.compress, lzma.compress, "zstd"])
def test_a_root_filesystem_is_imported_from_a_pipe(hutch, pack):
    plain = tar(entry("manifest.json", '{"name": "a web app"}'))
    data = subprocess.check_output([pack], input=plain) if pack == "zstd" else pack(plain)
    hutch.ok("image", "import", "piped:latest", "-", input=data, text=False)
    assert listed(hutch)["piped"]["digest"] == oci.digest(plain)


def test_a_folder_is_imported(hutch, tmp_path, home, show):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/busybox").write_bytes(oci.BUSYBOX[1])
    (tmp_path / "bin/busybox").chmod(0o750)
    (tmp_path / "bin/sh").hardlink_to(tmp_path / "bin/busybox")
    (tmp_path / "out").symlink_to("/usr")
    (tmp_path / "e\u0301").write_text("decomposed")
    with open(tmp_path / "sparse", "wb") as sparse:
        sparse.write(b"start")
        sparse.truncate(1 << 22)
    with socket.socket(socket.AF_UNIX) as left_out:
        left_out.bind(str(tmp_path / "socket"))
    hutch.ok("image", "import", "one", tmp_path)
    hutch.ok("image", "import", "two", tmp_path)
    assert len(stored(home)) == 1
    script = ("cd /; busybox stat -c '%a %h %u' bin/sh; busybox stat -c '%N %s' out sparse;"
              "busybox cat e\u0301; test ! -e socket")
    assert show("two", script) == "750 2 0\n'out' -> '/usr' 4\nsparse 4194304\ndecomposed"


def test_later_layers_hide_and_replace(add, show):
    lower = tar(*(entry(f"d/{name}", "old") for name in (
        "gone", "tree/deep/gone", "opaque/gone", "opaque/sub/gone", "to-file/gone", "to-folder",
        "again/gone", "shared", "kept")), symlink("d/via", "/d/real"), folder("d/real"))
    upper = tar(
        entry("d/.wh.gone"), entry("d/.wh.tree"), entry("d/.wh.never"), entry("no/.wh.folder"),
        entry("d/opaque/sub/before"), entry("d/opaque/.wh..wh..opq"), entry("d/opaque/after"),
        entry("d/to-file", "new"), folder("d/to-folder"), entry("d/.wh.again"),
        entry("d/again/new"), entry("d/own"), entry("d/.wh.own"), entry("d/via/through"),
        hard_link("d/twin", "d/shared"))
    assert add("layered", BASE, lower, upper, tar()).returncode == 0
    assert show("layered", "cd /d; find * | sort").split() == """
        again again/new kept opaque opaque/after opaque/sub opaque/sub/before own real real/through
        shared to-file to-folder twin via""".split()
    assert show("layered", "cd /d; cat to-file twin; test twin -ef shared") == "newold"
    assert show("layered", "stat -c %F /d/to-folder") == "directory\n"


def test_an_entry_follows_the_link_that_the_one_before_it_left(add, show):
    layer = tar(folder("d/real"), symlink("d/real/self", "."), folder("d/other"),
                symlink("d/real/self/self", "/d/other"), entry("d/real/self/file"))
    assert add("moving", BASE, layer).returncode == 0
    assert show("moving", "find /d -name file") == "/d/other/file\n"


def test_a_layer_may_have_no_bytes(add, show):
    assert add("app", BASE, b"", tar(entry("note", "above"))).returncode == 0
    assert show("app", "cat /note") == "above"


def test_modes_owners_times_and_names_are_kept(add, show, guards):
    assert add("exact", BASE, tar(
        folder("d", mode=0o1770, uid=5, gid=6), entry("d/setuid", mode=0o4711, uid=7, gid=8),
        entry("d/far", uid=1 << 20), entry("d/fifo", type=tarfile.FIFOTYPE),
        entry("d/null", type=tarfile.CHRTYPE, devmajor=1, devminor=3),
        folder("d/shut", mode=0), entry("d/shut/e\u0301\u00e9", "text"))).returncode == 0
    assert show("exact", "cd /d; stat -c '%n %A %Y' . *; cat shut/e\u0301\u00e9") == (
        ". drwxrwx--T {0}\nfar -rw-r--r-- {0}\nfifo prw-r--r-- {0}\nsetuid -rws--x--x {0}\n"
        "shut d--------- {0}\ntext").format(oci.MOMENT)
    many = guards["ids"]["state"] == "enforced"
    assert show("exact", "cd /d; stat -c %u:%g . setuid far /bin").split() == (
        ["5:6", "7:8", "65534:0", "0:0"] if many else ["0:0"] * 4)


def test_an_image_cannot_forge_the_marks_of_overlayfs(add, show):
    marks = {f"SCHILY.xattr.{kind}.overlay.opaque": "y" for kind in ("user", "trusted")}
    add("top", tar(entry("d/lower")), tar(folder("d", pax_headers=marks)), BASE)
    assert show("top", "ls /d") == "lower\n"


def test_env_user_and_working_dir_are_honoured(hutch, add, show, machines, tmp_path):
    add("app", BASE, tar(folder("srv/app", uid=1234, gid=2345)), User="app", WorkingDir="/srv/app",
        Env=["PATH=/bin", "A=image", "B=two words=2"])
    script = "echo $(id -u):$(id -g) $HOME $PWD $PATH $A $B"
    assert show("app", script) == "1234:2345 /home/app /srv/app /bin image two words=2\n"
    assert show("app", script, "--user", "root", "--env", "A=mine", "--cwd", "..") == (
        "0:0 /root /srv /bin mine two words=2\n")

    box = machines("--image", "app:latest")
    (tmp_path / "file").write_text("copied")
    hutch.ok("cp", tmp_path / "file", f"{box}:file")
    hutch.inside(box, "echo ' and edited' >>/srv/app/file")
    copy = machines("--from", hutch.ok("snapshot", "create", box, "kept").strip())
    hutch.ok("snapshot", "rm", "kept")
    assert hutch.inside(copy, "cat file; echo $A $(id -u)") == "copied and edited\nimage 1234\n"
    assert inspect(hutch, copy)["image"] == "app:latest"


@pytest.mark.parametrize("user, mode", [("app", "ro"), ("app", "rw"), ("root", "rw")])
def test_a_box_with_a_mount_can_use_the_files_of_any_owner(hutch, home, add, show, tmp_path, user,
                                                           mode):
    add("app", BASE, tar(folder("home/app", mode=0o700, uid=1234, gid=2345)), User=user)
    script, mount = "echo mine >/home/app/file; cat /home/app/file", f"{tmp_path}:/data:{mode}"
    assert show("app", script, "--mount", mount) == "mine\n"
    layers = stored(home)
    hutch.ok("gc")
    assert stored(home) == layers


def test_a_working_dir_that_is_missing_is_made(add, show):
    add("app", BASE, WorkingDir="/not/yet")
    assert show("app", "pwd") == "/not/yet\n"


def test_an_image_with_no_shell_runs(hutch, add, machines, runs_images):
    add("bare", tar(oci.BUSYBOX))
    assert hutch.ok("run", "--image", "bare", "--", "/bin/busybox", "echo", "hi") == "hi\n"
    box = machines("--image", "bare")
    hutch.ok("cp", "-", f"{box}:file", input="text")
    assert hutch.ok("cp", f"{box}:file", "-") == "text"
    assert hutch("exec", box, "--", "sh").returncode == 127


@pytest.mark.parametrize("bad", [
    entry("../../../../../canary"), entry("a/../../canary"), entry("a/.wh..."), entry(".wh.."),
    hard_link("twin", "../../../../../canary")], ids=lambda bad: bad[0].name)
def test_an_entry_that_would_leave_its_layer_is_refused(hutch, home, add, bad):
    cause, _ = refusal(add("evil", BASE, tar(folder("a"), bad)))
    assert f"entry '{bad[0].name}': it would reach outside its layer" in cause
    assert (listed(hutch), stored(home)) == ({}, [])


@pytest.mark.parametrize("beneath", [[], [BASE]], ids=["first", "later"])
def test_links_in_a_layer_never_lead_to_the_host(add, tmp_path, beneath):
    canary = tmp_path / "canary"
    canary.write_text("safe")
    before = canary.stat()
    ways = [symlink("out", tmp_path), symlink("up", "../" * 20 + str(tmp_path))]
    attempts = [[entry(f"{way}/{name}", "evil")] for way in ("out", "up", str(tmp_path))
                for name in ("canary", "new", ".wh.canary", ".wh..wh..opq")]
    attempts += [[hard_link("twin", "out/canary")], [hard_link("twin", canary)],
                 [symlink("file", canary), entry("file", "evil", mode=0o777)]]
    for attempt in attempts:
        assert add("evil", *beneath, tar(*ways, *attempt)).returncode in (0, 1)
    assert canary.stat() == before and os.listdir(tmp_path) == ["canary"]
    # The same entries are written where the link's target is in the layer.
    assert add("fine", tar(folder(str(tmp_path)), *ways, entry("up/new"))).returncode == 0


@pytest.mark.parametrize("part", ["layer", "config", "manifest"])
def test_what_does_not_match_its_digest_is_refused(hutch, home, tmp_path, part):
    top = tar(entry("note", "good"))
    descriptor = oci.put_image(tmp_path, [BASE, top])
    manifest = oci.blob_path(oci.put_index(tmp_path, descriptor), descriptor["digest"])
    blobs = json.loads(manifest.read_text())
    path = {"layer": oci.blob_path(tmp_path, blobs["layers"][1]["digest"]), "manifest": manifest,
            "config": oci.blob_path(tmp_path, blobs["config"]["digest"])}[part]
    good = path.read_bytes()
    path.write_bytes(oci.packed(top.replace(b"good", b"evil")) if part == "layer" else good + b" ")
    cause, _ = refusal(hutch("image", "import", "-q", "app", tmp_path))
    assert f"{path.name} does not match its digest" in cause
    assert stored(home) == []
    path.write_bytes(good)
    hutch.ok("image", "import", "app", tmp_path)


def test_bad_input_is_named_and_spares_the_old_image(hutch, add, tmp_path):
    add("app", BASE)
    before = listed(hutch)
    for name, data in (("empty", b""), ("text", b"hello\n" * 200), ("cut", BASE[:100000]),
                       ("cut.gz", oci.packed(BASE)[:-100])):
        (tmp_path / name).write_bytes(data)
        cause, _ = refusal(hutch("image", "import", "-q", "app", tmp_path / name))
        assert "cannot read the tar file" in cause and name in cause
    assert "No such file" in hutch("image", "import", "app", tmp_path / "none").stderr
    assert "is not for linux/" in refusal(add("app", BASE, architecture="s390x"))[0]
    assert "built in" in refusal(add("host", BASE))[0]
    assert "cannot name an image" in refusal(add("two words", BASE))[0]
    assert "there is no image 'other'" in refusal(hutch("image", "rm", "other"))[0]
    assert "there is no image 'other'" in refusal(hutch("create", "--image", "other"))[0]
    assert listed(hutch) == before


def test_the_tag_and_the_platform_pick_among_images(hutch, tmp_path):
    def image(architecture, user):
        return {**oci.put_image(tmp_path, [tar()], architecture, User=user),
                "platform": {"os": "linux", "architecture": architecture}}

    def tagged(tag):
        index = {"manifests": [image("s390x", "foreign"), image(oci.ARCHITECTURE, tag)]}
        return {**oci.put_blob(tmp_path, "index.v1+json", index),
                "annotations": {"org.opencontainers.image.ref.name": tag}}

    oci.put_index(tmp_path, tagged("one"), tagged("two"))
    assert refusal(hutch("image", "import", "-q", "app", tmp_path))[1].endswith("one, two")
    hutch.ok("image", "import", "app:two", tmp_path)
    assert listed(hutch)["app:two"]["user"] == "two"


def test_the_closest_tag_wins_and_a_tie_is_refused(hutch, tmp_path):
    def saved(*tags):
        """As `docker save` writes them. Each image's user is its place in the list."""
        def path(descriptor):
            return "blobs/" + descriptor["digest"].replace(":", "/")

        def image(place, tag):
            ours = oci.put_image(tmp_path, [tar()], User=str(place))
            manifest = json.loads((tmp_path / path(ours)).read_text())
            return {"Config": path(manifest["config"]), "RepoTags": tag and [tag],
                    "Layers": [path(layer) for layer in manifest["layers"]]}

        (tmp_path / "manifest.json").write_text(json.dumps([image(*at) for at in enumerate(tags)]))
        return hutch("image", "import", "-q", "db:7", tmp_path)

    for wanted in ("db:7", "localhost/db:7", "registry.test/library/db:7"):
        assert saved("one/db:7", "two/db:7", wanted).returncode == 0
        assert listed(hutch)["db:7"]["user"] == "2"
    assert refusal(saved("one/db:7", "two/db:7"))[1].endswith("one/db:7, two/db:7")
    assert "with no tags" in refusal(saved(None, None))[0]


def test_layers_are_shared_and_go_with_their_last_user(hutch, home, add, machines, show):
    add("one", BASE, tar(entry("note", "one")))
    add("two", BASE, tar(entry("note", "two")))
    assert len(stored(home)) == 3
    box = machines("--image", "one")
    hutch.ok("stop", box)
    add("one", BASE, tar(entry("note", "newer")))
    assert len(stored(home)) == 4
    hutch.ok("image", "rm", "one", "two")
    assert len(stored(home)) == 2
    hutch.ok("start", box)
    assert hutch.inside(box, "cat /note") == "one"


def test_a_one_shot_box_outlasts_its_image(hutch, add, runs_images):
    add("app", BASE, tar(entry("note", "kept")))
    run = hutch.start("run", "--image", "app", "--", "sh", "-c", "echo up; read x; cat /note")
    assert run.stdout.readline() == "up\n"
    hutch.ok("image", "rm", "app")
    hutch.ok("gc")
    assert run.communicate("\n", PATIENCE)[0] == "kept"


def test_imports_of_the_same_layers_may_race(hutch, home, tmp_path):
    oci.write(tmp_path, BASE, tar(entry("note")))
    imports = [hutch.start("image", "import", f"app{i}", tmp_path) for i in range(4)]
    assert [each.wait(PATIENCE) for each in imports] == [0] * 4
    assert (len(listed(hutch)), len(stored(home))) == (4, 2)


def test_a_deep_image_is_flattened(hutch, home, add, show):
    layers = [tar(entry(f"d/{i}"), entry(f"d/.wh.{i - 2}"), entry(f"e/{i}")) for i in range(70)]
    for name in ("deep", "again"):
        assert add(name, BASE, *layers, User="app").returncode == 0
    assert listed(hutch)["deep"]["layers"] == len(stored(home)) <= 32
    assert show("again", "id -u; ls /d; set /e/*; echo $#").split() == ["1234", "68", "69", "70"]


@pytest.fixture
def notes(guards):
    """What stays on stderr after an import, wherever that leads."""
    return [] if guards["ids"]["state"] == "enforced" else [
        "note: you have no subordinate ids, so one user owns every file and no program can run as "
        "another; 'hutch doctor' has the remedy"]


def test_only_a_terminal_sees_bytes_counted(hutch, tmp_path, notes):
    layout = oci.write(tmp_path, BASE)
    lines = watch(hutch, "image", "import", "app", layout).finish(left=notes)
    assert re.fullmatch(r"unpacking layer 1 of 1: (\S+) of \1, 100%", lines[-1])
    assert watch(hutch, "image", "import", "--quiet", "app", layout).finish() == []
    assert hutch("image", "import", "app", layout, env=AT_ONCE).stderr.splitlines() == notes


def test_an_interrupted_import_leaves_nothing(hutch, home):
    call = hutch.start("image", "import", "app", "-", text=False)
    call.stdin.write(BASE[:len(BASE) // 2])
    call.stdin.flush()
    call.send_signal(signal.SIGINT)
    assert call.wait(PATIENCE) == -signal.SIGINT
    assert (listed(hutch), stored(home)) == ({}, [])


def test_a_bad_entry_ends_an_import_whose_pipe_is_still_open(hutch):
    call = hutch.start("image", "import", "app", "-", text=False)
    call.stdin.write(tar(entry("../out")))
    call.stdin.flush()
    assert call.wait(PATIENCE) == 1 and b"outside its layer" in call.stderr.read()


FULL_DISK = """
[ "$HUTCH_TEST_SMALL_DISK" ] || mount -t tmpfs -o size=32m,mode=700 tmpfs "$HUTCH_HOME"
export HUTCH_HOME="${HUTCH_TEST_SMALL_DISK:-$HUTCH_HOME}"
"$1" image import -q app "$2" || "$1" image import -q app "$3"
"$1" image rm app
find "$HUTCH_HOME/layers" "$HUTCH_HOME/trash" -mindepth 1
"""


@pytest.mark.skipif(os.geteuid() != 0 and "HUTCH_TEST_SMALL_DISK" not in os.environ,
                    reason="only root can mount a small disk for the store")
def test_an_image_that_would_nearly_fill_the_disk_gives_the_room_back(hutch, tmp_path):
    layouts = [oci.write(tmp_path / str(size), BASE, tar(entry("large", bytes(size << 20))))
               for size in (29, 18)]
    (tmp_path / "store").mkdir()
    private = ["unshare", "--mount"] if os.geteuid() == 0 else []
    done = subprocess.run([*private, "sh", "-ec", FULL_DISK, "-", HUTCH, *layouts], text=True,
                          env={**hutch.env, "HUTCH_HOME": str(tmp_path / "store")},
                          capture_output=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (0, "app\n"), done.stderr
    assert "free some disk space" in done.stderr


def helpers_in(home):
    def is_ours(pid):
        try:
            return os.readlink(f"/proc/{pid}/cwd") == str(home)
        except OSError:
            return False
    return [*filter(is_ours, processes_with("hutch-image")), *keepers_in(home)]


@pytest.mark.parametrize("helpers_too", [False, True])
@pytest.mark.parametrize("verb", ["import", "rm"])
def test_an_image_is_whole_or_gone_wherever_a_call_is_killed(hutch, home, tmp_path, show, verb,
                                                             helpers_too):
    oci.write(tmp_path, BASE, *(tar(*(entry(f"d/{i}-{j}") for j in range(100))) for i in range(3)))
    calls = {"import": ["image", "import", "app", tmp_path], "rm": ["image", "rm", "app"]}
    span = {name: duration(hutch, *call) for name, call in calls.items()}[verb]
    chance = random.Random(verb)
    for _ in range(8):
        if verb == "rm":
            hutch.ok(*calls["import"])
        call = hutch.start(*calls[verb])
        try:
            call.wait(chance.uniform(0, span))
        except subprocess.TimeoutExpired:
            call.kill()
        for pid in helpers_in(home) if helpers_too else []:
            try:
                kill(pid)
            except ProcessLookupError:
                pass
        call.wait()

        if not listed(hutch):  # from whatever layers are left
            hutch.ok(*calls["import"])
        assert show("app", "set /d/*; echo $#") == "300\n"
        eventually(lambda: not helpers_in(home), "no helper is left")
        hutch.ok(*calls["rm"])
    eventually(lambda: hutch.ok("gc") and not stored(home), "gc has found all that was left")


@pytest.fixture
def registry(request, tmp_path):
    """The address of a docker-registry of our own. A parameter is the one login that it takes."""
    auth = {}
    if login := getattr(request, "param", None):
        (tmp_path / "htpasswd").write_text(login)
        auth = {"auth": {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}}
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    (tmp_path / "registry.yml").write_text(json.dumps({
        "version": "0.1", "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": f"127.0.0.1:{port}"}, "log": {"level": "debug"}, **auth}))
    with (open(tmp_path / "registry.log", "w") as log,
          subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yml"],
                           stdout=subprocess.DEVNULL, stderr=log) as server):
        def listens():
            assert server.poll() is None
            with socket.socket() as client:
                return client.connect_ex(("127.0.0.1", port)) == 0
        try:
            eventually(listens, "the registry listens")
            yield f"127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.parametrize("kind", ["oci", "v2s2"])
def test_an_image_is_pulled(hutch, tmp_path, registry, show, kind, notes):
    layout = oci.write(tmp_path / "ours", BASE, tar(entry("note", "pulled")), Env=["A=1"])
    skopeo("--dest-tls-verify=false", "--format", kind, "--digestfile", tmp_path / "digest",
           f"oci:{layout}", f"docker://{registry}/app")

    assert "--insecure" in refusal(hutch("image", "pull", "-q", f"{registry}/app"))[1]
    missing = hutch("image", "pull", "-q", "--insecure", f"{registry}/app:none")
    assert "manifest unknown" in refusal(missing)[0]

    pull = watch(hutch, "image", "pull", "--insecure", f"{registry}/app")
    assert steps(pull.finish(left=notes))[-3:] == [
        "downloading", "unpacking layer 1 of 2", "unpacking layer 2 of 2"]
    assert pull.process.stdout.read() == f"{registry}/app\n"
    again = watch(hutch, "image", "pull", "--insecure", "--name", "app",
                  f"docker://{registry}/app:latest")
    assert "layer 2 of 2 is here already" in again.finish(left=notes)
    assert show("app", "cat /note; echo $A") == "pulled1\n"

    digest = (tmp_path / "digest").read_text()
    for pinned in (f"{registry}/app@{digest}", f"{registry}/app:moved@{digest}"):
        hutch.ok("image", "pull", "-q", "--insecure", "--name", "pinned", pinned)


def push(tmp_path, registry, name, *layers, kind="oci"):
    """As "index", it comes after an image for another platform."""
    layout = tmp_path / name
    image = oci.put_image(layout, layers)
    if kind == "index":
        other = oci.put_image(layout, [tar(entry("other"))], "s390x")
        image = oci.put_blob(layout, "index.v1+json", {"schemaVersion": 2, "manifests": [
            {**manifest, "platform": {"os": "linux", "architecture": architecture}}
            for manifest, architecture in ((other, "s390x"), (image, oci.ARCHITECTURE))]})
    skopeo("--dest-tls-verify=false", *(["--all"] if kind == "index" else ["--format", kind]),
           f"oci:{oci.put_index(layout, image)}", f"docker://{registry}/{name}:1")


def layers_pulled(hutch, tmp_path, registry, name, layers):
    """Pulls an image, and gives those of `layers` that the registry was asked for."""
    log = tmp_path / "registry.log"
    start = log.stat().st_size
    hutch.ok("image", "pull", "-q", "--insecure", "--name", name, f"{registry}/{name}:1")
    # At this level it logs a request before it answers it.
    asked = [line for line in log.read_bytes()[start:].decode().splitlines() if "=GetBlob" in line]
    return [layer for layer in layers
            if any(oci.digest(oci.packed(layer)) in line for line in asked)]


@pytest.mark.parametrize("kind", ["v2s2", "index"])
def test_a_pull_fetches_only_the_layers_that_the_store_lacks(hutch, tmp_path, registry, add, show,
                                                             kind):
    one, two = tar(entry("note", "one")), tar(entry("note", "two"), entry("more", "+"))
    layers = [BASE, one, two]
    assert add("imported", BASE, one).returncode == 0
    push(tmp_path, registry, "next", BASE, one, two, kind=kind)
    assert layers_pulled(hutch, tmp_path, registry, "next", layers) == [two]
    assert layers_pulled(hutch, tmp_path, registry, "next", layers) == []
    assert show("next", "cat /note /more") == "two+"

    # The same bytes are another layer where they lie on others.
    push(tmp_path, registry, "twice", BASE, one, two, one, kind=kind)
    assert layers_pulled(hutch, tmp_path, registry, "twice", layers) == [one]
    assert show("twice", "cat /note /more") == "one+"


def test_a_pull_fetches_no_layer_that_was_merged(hutch, tmp_path, registry, add, show):
    layers = [BASE, *(tar(entry(f"file{number}", "x")) for number in range(34))]
    assert add("deep", *layers[:-1]).returncode == 0
    push(tmp_path, registry, "deeper", *layers)
    assert layers_pulled(hutch, tmp_path, registry, "deeper", layers) == layers[-1:]
    assert show("deeper", "cat /file*") == "x" * 34


LOGIN = "me:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm"  # hunter2


@pytest.mark.parametrize("registry", [LOGIN], ids=["private"], indirect=True)
@pytest.mark.parametrize("logins, runtime_folder", [
    ("$HOME/.docker/config.json", ""),
    ("$HOME/.config/containers/auth.json", "XDG_RUNTIME_DIR=/run/user/0"),  # as `su` leaves it
    ("/run/user/$(id -u)/containers/auth.json", ""),
])
def test_a_user_pulls_with_their_login_after_root_has_run_podman(tmp_path, registry, logins,
                                                                 runtime_folder):
    if os.geteuid() != 0:
        pytest.skip("only root can give a test a /run of its own")
    skopeo("--dest-tls-verify=false", "--dest-creds", "me:hunter2",
           f"oci:{oci.write(tmp_path / 'ours', BASE)}", f"docker://{registry}/app")
    as_root = """mount -t tmpfs -o mode=755 tmpfs /run
                 install -d -m 700 /run/containers /run/user/0
                 [ -z "${LOGINS##/run/*}" ] && install -d -m 700 -o 61234 /run/user/61234
                 exec "$@" """
    pull = f"{runtime_folder} {HUTCH} image pull -q --insecure {registry}/app"
    as_user = f"""! {pull} &&
                  skopeo login --tls-verify=false --authfile {logins} -u me -p hunter2 {registry} &&
                  {pull} && {HUTCH} image rm {registry}/app"""
    done = subprocess.run(["unshare", "--mount", "sh", "-c", as_root, "sh",
                           SOURCE / "tests/support/as-user", "bare", "sh", "-c", as_user],
                          env={**os.environ, "LOGINS": logins}, capture_output=True, text=True,
                          timeout=PATIENCE)
    assert done.returncode == 0 and "unauthorized" in done.stderr, done.stderr


def test_skopeo_ends_with_its_caller(hutch, home):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        reference = f"127.0.0.1:{silent.getsockname()[1]}/app"
        call = hutch.start("image", "pull", reference)
        silent.settimeout(PATIENCE)
        with silent.accept()[0]:
            call.terminate()
            assert call.wait(PATIENCE) == -signal.SIGTERM
            eventually(lambda: not processes_with(f"docker://{reference}"), "skopeo ends")


def test_a_pull_without_skopeo_says_so(hutch, tmp_path):
    done = hutch("image", "pull", "-q", "127.0.0.1:1/app", env={"PATH": str(tmp_path)})
    assert "install the package skopeo" in refusal(done)[1]
