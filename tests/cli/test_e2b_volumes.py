"""E2B's volumes, where the SDKs cannot go. The rest is in tests/fixtures/e2b*."""

import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, eventually


class Volume:
    def __init__(self, served, name="data", known_id=None):
        status, made = (served.http("GET", f"/volumes/{known_id}") if known_id
                        else served.http("POST", "/volumes", {"name": name}))
        assert status in {200, 201}, made
        self.served, self.id, self.token = served, made["volumeID"], made["token"]

    def http(self, method, rest, body=None, token=None):
        return self.served.http(method, f"/volumecontent/{self.id}/{rest}", body, x_api_key=None,
                                authorization=f"Bearer {self.token if token is None else token}")

    def begin(self, method, rest, length):
        """A connection on which only the head of a request has been sent."""
        server = self.served.server
        client = socket.create_connection((server.host, server.port), PATIENCE)
        client.sendall(f"{method} /volumecontent/{self.id}/{rest} HTTP/1.1\r\nhost: a\r\n"
                       f"authorization: Bearer {self.token}\r\n"
                       f"content-length: {length}\r\n\r\n".encode())
        return client


@pytest.fixture
def served(e2b):
    """Its volumes have 16 MiB each."""
    return e2b("--max-disks-size", "48M", "--max-snapshots", "3")


def test_bad_requests_and_wrong_tokens_change_nothing(served):
    for name in ("", "a b", "a.b", "a/b", "a" * 64, 7):
        assert served.http("POST", "/volumes", {"name": name})[0] == 400, name
    volume, other = Volume(served), Volume(served, "other")
    Volume(served, "third")
    assert served.http("POST", "/volumes", {"name": "fourth"})[0] == 429

    for token in ("", other.token, served.key, volume.token[:-1]):
        assert volume.http("PUT", "file?path=a", b"a", token)[0] == 401
    for query in ("", "path=a%00", "path=" + "a" * 256, "path=a&uid=65536", "path=a&gid=-1",
                  "path=a&mode=4096", "path=a&force=maybe", "path=/"):
        assert volume.http("PUT", f"file?{query}", b"a")[0] == 400, query
    assert volume.http("PATCH", "path?path=/", {"mode": "rw"})[0] == 400
    assert volume.http("GET", "dir?path=/") == (200, [])

    for mounts in ([7], [{"name": "data"}], [{"name": "none", "path": "/a"}],
                   [{"name": "data", "path": "a"}], [{"name": "data", "path": "/proc/a"}],
                   [{"name": "data", "path": "/a"}, {"name": "other", "path": "/a"}]):
        body = {"templateID": "base", "volumeMounts": mounts}
        assert served.http("POST", "/v2/sandboxes", body)[0] == 400, mounts
    assert served.hutch.json("ls", "--json") == []


def test_a_stalled_upload_holds_up_nobody_and_a_cut_one_leaves_the_old_file(served, serve):
    volume = Volume(served)
    assert volume.http("PUT", "file?path=note", b"old")[0] == 201
    with volume.begin("PUT", "file?path=note", 1000) as client:
        client.sendall(b"part")
        with ThreadPoolExecutor() as pool:
            assert set(pool.map(lambda n: volume.http("PUT", f"file?path={n}", b"a")[0],
                                range(8))) == {201}
    eventually(lambda: any(call["method"] == "volumes.WriteFile" and call["status"] != "ok"
                           for call in served.server.events("call")), "the upload is given up")

    served.server.stop()
    served.server = serve(key=served.server.key)
    assert volume.http("GET", "file?path=note") == (200, b"old")


@pytest.mark.skipif(os.geteuid() != 0, reason="the kernel limits only root's disks")
def test_boxes_that_start_at_once_share_one_filesystem_and_its_size(served):
    volume = Volume(served)
    script = "echo $0 >>/data/log; until [ $(wc -l </data/log) = 4 ]; do sleep 0.01; done"
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: served.hutch.ok("run", "--volume", f"{volume.id}:/data", "--", "sh",
                                                "-c", script, str(n)), range(4)))
    assert sorted(volume.http("GET", "file?path=log")[1].split()) == [b"0", b"1", b"2", b"3"]
    served.hutch.sh("cat /dev/zero >/data/fill", "--volume", f"{volume.id}:/data")
    assert volume.http("PUT", "file?path=more", bytes(64 << 10))[0] == 507


def test_a_disk_that_is_not_shared_is_in_one_place_at_a_time(served):
    """As every volume is on Kubernetes. Here, boxd's protocol makes such disks."""
    served.server.sdk("await boxd.disks.create('plain', '16M');")
    volume = Volume(served, known_id=served.http("GET", "/volumes")[1][0]["volumeID"])
    assert volume.http("PUT", "file?path=a/note&force=true", b"kept")[1]["path"] == "/a/note"

    body = {"templateID": "base", "volumeMounts": [{"name": "plain", "path": "/data"}]}
    sandbox = served.create(**body)["sandboxID"]
    served.hutch.inside(sandbox, "cd /data; ln -s /etc out; ln -s a in")
    for status, failure in (volume.http("GET", "file?path=a/note"),
                            served.http("POST", "/v2/sandboxes", body)):
        assert status == 409 and "cannot be shared" in failure["message"]

    assert served.http("DELETE", f"/sandboxes/{sandbox}")[0] == 204
    assert volume.http("GET", "file?path=in/note") == (200, b"kept")
    assert volume.http("GET", "path?path=/")[1]["path"] == "/"
    for method, kind in (("GET", "file"), ("PUT", "file"), ("GET", "path"), ("DELETE", "path")):
        assert volume.http(method, f"{kind}?path=out/passwd")[0] == 404
    assert volume.http("GET", "dir?path=out")[0] == 404
    assert volume.http("DELETE", "path?path=out")[0] == 204
