"""E2B's templates over plain HTTP: bad input, owners, quotas, restarts and mapped images."""

import gzip
import io
import re
import select
import socket
import tarfile
import time
from concurrent.futures import ThreadPoolExecutor

import oci
from e2b_serving import Build
from harness import eventually


def own_images(served):
    return [image["name"] for image in served.hutch.json("image", "ls", "--json")
            if "/template/" in image["name"]]


def run(command):
    return {"type": "RUN", "args": [command]}


def copy(name):
    return {"type": "COPY", "args": ["note", "/note"], "filesHash": name}


def archive(name, data=b"data"):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as tar:
        info = tarfile.TarInfo(name)
        info.size = len(data)
        tar.addfile(info, io.BytesIO(data))
    return out.getvalue()


def tiny_image(folder):
    """A layout with no `user` and no bash."""
    names = "chmod chown cut grep mkdir rm tail touch".split()
    tools = oci.tar(*(oci.symlink(f"bin/{name}", "busybox") for name in names))
    return oci.write(folder / "tiny", oci.BASE, tools, Env=["A=1"])


def test_one_owner_gets_nothing_of_anothers(e2b):
    served = e2b()
    anns = Build(served)
    assert anns.upload("hash", archive("note")) == 200
    assert anns.start(run("echo ran | tee secret")).failure() is None
    image, = own_images(served)

    for method, path, body in (("GET", anns.path + "/status", None),
                               ("DELETE", anns.template, None),
                               ("GET", anns.template + "/files/hash", None),
                               ("POST", "/v2" + anns.path, {"fromImage": "host"}),
                               ("POST", "/v2/sandboxes", {"templateID": "ann/app"}),
                               ("POST", "/v2/sandboxes", {"templateID": anns.template[11:]})):
        assert served.http(method, path, body, x_api_key=served.other_key)[0] == 404, path
    assert "no image" in Build(served, key=served.other_key).start(image=image).failure()["message"]
    assert "no image" in served.server.sdk(
        f"return machines.create({{ name: 'a', image: '{image}' }}).catch(String)")

    bobs = Build(served, key=served.other_key)
    assert not bobs.link("hash")["present"]
    assert bobs.start(run("echo ran | tee secret")).failure() is None and "ran" in bobs.said()


def test_bad_requests_are_refused(e2b):
    served = e2b("--max-snapshots", "1", "--max-disks-size", "1M")
    for body in ({}, {"name": "a/b"}, {"name": "../a"}, {"name": "a:"}, {"name": "a", "tags": [1]},
                 {"name": "a", "cpuCount": 0}, {"name": "a", "cpuCount": 99},
                 {"name": "a", "memoryMB": 512, "maxMemoryMB": 513}):
        assert served.http("POST", "/v3/templates", body)[0] == 400, body
    build = Build(served)
    assert served.http("POST", "/v3/templates", {"name": "second"})[0] == 429
    assert served.http("PATCH", "/v2" + build.template, {"public": True})[0] == 501
    assert served.http("PATCH", "/v2/templates/app", {"public": False})[1] == {"names": ["ann/app"]}
    assert served.http("DELETE", "/templates/app:v1")[0] == 400
    assert [each["aliases"] for each in served.http("GET", "/templates")[1]] == [["app"]]
    assert served.http("DELETE", "/templates/tags", {"name": "app", "tags": ["default"]})[0] == 400
    for body, status in (({}, 400), ({"fromImage": "host", "steps": 1}, 400),
                         ({"fromImage": "host", "fromImageRegistry": {"type": "aws"}}, 501)):
        assert served.http("POST", "/v2" + build.path, body)[0] == status, body

    url = build.link("one")["url"].removeprefix(served.server.url)
    assert served.http("PUT", url.replace("/one", "/two"), b"x")[0] == 401
    expires = int(re.search(r"expires=(\d+)", url)[1])
    assert expires <= time.time() + 3600
    for other, word in (expires + 1, "wrong"), (expires - 3601, "expired"):
        status, reply = served.http("PUT", url.replace(f"={expires}&", f"={other}&"), b"x")
        assert status == 401 and word in reply["message"]
    assert served.http("GET", build.template + "/files/..%2Fa")[0] == 400
    with socket.create_connection((served.server.host, served.server.port)) as cut:
        cut.sendall(f"PUT {url} HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nshort".encode())
        cut.shutdown(socket.SHUT_WR)
        assert b" 200 " not in cut.recv(4096)
    assert not build.link("one")["present"]
    assert [build.upload(name, b"no tar") for name in "abcde"] == [200] * 4 + [429]

    for step in (copy("a"), copy("missing"), copy("../a"), {"type": "ENV", "args": ["A\nB", ""]},
                 {"type": "ADD", "args": ["a"]}, {"type": "RUN"}, 5):
        assert Build(served).start(step).failure()["step"] == "1", step
    assert served.http("POST", "/v2" + build.start().path, {"fromImage": "host"})[0] == 400
    assert build.failure() is None
    assert served.http("POST", "/v3/templates", {"name": "app:more"})[0] == 429


def test_a_build_ends_with_its_server_and_a_template_does_not(e2b, tmp_path):
    served = e2b()
    assert Build(served).start(run("echo old >note")).failure() is None
    assert Build(served).start(run("echo kept >note")).failure() is None
    eventually(lambda: len(own_images(served)) == 1, "the first build's image is removed")
    endless = run("echo began; sleep 600")
    cut, deleted = Build(served).start(endless), Build(served, "b").start(endless)
    eventually(lambda: "began" in cut.said() and "began" in deleted.said(), "both have begun")
    assert served.http("DELETE", "/templates/b")[0] == 204
    served.server.process.kill()
    served.server.process.wait()

    cut.served = served = e2b()
    assert "stopped" in cut.failure()["message"] and "began" in cut.said()
    assert served.hutch.inside(served.create(templateID="app")["sandboxID"], "cat note") == "kept\n"
    assert served.http("DELETE", "/templates/app")[0] == 204
    assert own_images(served) == [] and list(tmp_path.glob("served/templates/*/*")) == []


def test_a_clients_pull_does_not_reach_the_host(e2b):
    with socket.create_server(("127.0.0.1", 0)) as registry:
        failure = Build(e2b()).start(image=f"127.0.0.1:{registry.getsockname()[1]}/app").failure()
        assert failure["step"] == "base" and "cannot pull" in failure["message"]
        assert select.select([registry], [], [], 0)[0] == []


def test_the_operator_names_an_image_that_has_no_user(serve, e2b, tmp_path, runs_images):
    serve.hutch.ok("image", "import", "-q", "tiny", tiny_image(tmp_path))
    served = e2b("--template", "base=tiny", "--template", "gone=missing")
    with ThreadPoolExecutor(8) as pool:
        handles = list(pool.map(lambda _: served.create(), range(8)))
    script = "id -un; pwd; echo $A; touch a /code/a /usr/local/a"
    assert served.hutch.inside(handles[0]["sandboxID"], script) == "user\n/home/user\n1\n"
    assert Build(served).start(run("[ $A = 1 ]"), image="docker.io/library/tiny").failure() is None
    assert served.hutch.inside(served.create(templateID="app")["sandboxID"], "echo $A") == "\n"
    assert "missing" in served.http("POST", "/v2/sandboxes", {"templateID": "gone"})[1]["message"]


def test_a_snapshot_and_a_template_never_share_a_name(e2b):
    served = e2b()
    snapshots = f"/sandboxes/{served.create()['sandboxID']}/snapshots"
    Build(served, "built")
    assert [served.http("POST", snapshots, {"name": name})[0]
            for name in ("built", "base", "taken")] == [409, 409, 201]
    assert served.http("POST", "/v3/templates", {"name": "taken"})[0] == 409
    assert served.http("GET", "/templates/aliases/taken")[0] == 200


def test_a_build_is_held_to_the_disk_size(e2b):
    served = e2b("--disk-size", "16M")
    ten = run("head -c 10M /dev/zero >$RANDOM$RANDOM")
    assert "over 16 MiB" in Build(served).start(ten, run("fallocate -l 7M b")).failure()["message"]
    # It never ends by itself, and never writes much.
    endless = Build(served).start(run("exec >a; head -c 20M /dev/zero; exec sleep 600")).failure()
    assert endless["step"] == "1" and "more than its disk holds" in endless["message"]
    packed = Build(served)
    assert packed.upload("big", gzip.compress(archive("note", bytes(20 << 20)), 1)) == 200
    assert "the room that is left" in packed.start(copy("big")).failure()["message"]
    assert Build(served).start(ten).failure() is None


def test_a_boot_waits_for_the_ports_that_a_sleep_gave_time_for(e2b):
    served = e2b()
    listen = ("exec python3 -S -c 'import _socket, time; a, b = _socket.socket(), _socket.socket();"
              'a.listen(); b.bind(("", 8123)); b.listen(); time.sleep(600)\'')

    def has_seen_the_port(seconds):
        build = Build(served).start(startCmd=f"sleep ${{LATE:-0}}; {listen}",
                                    readyCmd=f"sleep {seconds}")
        assert build.failure() is None
        return "Each boot will wait for port 8123" in build.said()

    # On a busy host, a short sleep is over before the port is open.
    assert any(has_seen_the_port(seconds) for seconds in (1, 5, 25))
    late = served.create(templateID="app", envVars={"LATE": "0.2"})["sandboxID"]
    assert served.hutch.inside(late, "grep -c ':1FBB 0*:0000 0A' /proc/net/tcp") == "1\n"
    served.create(templateID="app", envVars={"LATE": "600"})


def test_a_start_command_that_fails_at_a_later_boot_is_quoted(e2b):
    served = e2b()
    once = "seq 9999; mkdir made 2>&1 || exit 5; touch /dev/shm/up"
    assert Build(served).start(startCmd=once, readyCmd="[ -e /dev/shm/up ]").failure() is None
    first = served.create(templateID="app")["sandboxID"]
    fork, = served.http("POST", f"/sandboxes/{first}/fork", {})[1]
    for words in "exit status 5", "again at each boot", "File exists":
        assert words in fork["error"]["message"]


def test_a_template_can_be_used_while_its_tag_moves(e2b):
    served = e2b()
    assert [Build(served, name).start().failure() for name in ("app", "app:next")] == [None] * 2
    child = Build(served, "child")
    # The build looks for its base again once this is unpacked.
    assert child.upload("slow", gzip.compress(archive("note", bytes(48 << 20)), 1)) == 200
    child.start(copy("slow"), image="", fromTemplate="app")
    with ThreadPoolExecutor(8) as pool:
        creates = pool.map(lambda _: served.create(templateID="app"), range(8))
        moving = {"target": "app:next", "tags": ["default"]}
        assert served.http("POST", "/templates/tags", moving)[0] == 201
        assert len(list(creates)) == 8
    assert child.failure() is None
