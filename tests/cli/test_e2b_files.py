"""envd's files, in requests that E2B's SDKs would not make."""

import base64
import gzip
import hashlib
import http.client
import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest

from harness import PATIENCE, eventually

RAW = "application/octet-stream"
FORM = "multipart/form-data; boundary=B"
PART = b'--B\r\nContent-Disposition: form-data; name="%s"; filename="%s"\r\n\r\n%s\r\n'


class Box:
    def __init__(self, served, handle=None):
        self.served, self.handle = served, handle or served.create()
        self.id = self.handle["sandboxID"]

    def sh(self, script):
        return self.served.hutch.ok("exec", self.id, "--", "bash", "-c", script)

    def call(self, method, **body):
        return self.served.envd(self.handle, "POST", f"/filesystem.Filesystem/{method}", body)

    def post(self, query, body, kind=RAW, **headers):
        return self.served.envd(self.handle, "POST", f"/files?{query}", body, content_type=kind,
                                **headers)

    def open(self, method, path, body=None, **headers):
        """Sends a request, and leaves its response unread."""
        server = self.served.server
        connection = http.client.HTTPConnection(server.host, server.port, timeout=PATIENCE)
        connection.request(method, path, body, {
            "e2b-sandbox-id": self.id, "e2b-sandbox-port": "49983",
            "x-access-token": self.handle["envdAccessToken"],
            **{name.replace("_", "-"): value for name, value in headers.items()}})
        return connection

    def get(self, path, **headers):
        response = self.open("GET", f"/files?path={path}", connection="close",
                             **headers).getresponse()
        return response.status, response.headers, response.read()

    def signed(self, path, operation, **query):
        text = f"{path}:{operation}:{query.get('username', '')}:{self.handle['envdAccessToken']}"
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        return "/files?" + urlencode({"path": path, "signature": "v1_" + digest[:-1], **query})


@pytest.fixture
def box(e2b):
    return Box(e2b())


def test_a_download_has_a_length_and_ranges_and_is_no_page(box):
    data = b"<script>" + bytes(range(256)) * 2000
    box.post("path=a%22%0D%0A.html", data)
    status, headers, body = box.get("a%22%0D%0A.html")
    assert (status, body, headers["content-length"]) == (200, data, str(len(data)))
    assert (headers["content-type"], headers["x-content-type-options"]) == (RAW, "nosniff")
    assert headers["content-disposition"] == "attachment; filename*=UTF-8''a%22%0D%0A.html"

    box.post("path=f", data)
    end = len(data) - 1
    for asked, first, last in (("0-0", 0, 0), ("5-", 5, end), ("-3", end - 2, end),
                               ("9-300000", 9, 300000), (f"{end}-{10**30}", end, end)):
        status, headers, body = box.get("f", range=f"bytes={asked}")
        assert (status, body) == (206, data[first:last + 1])
        assert headers["content-range"] == f"bytes {first}-{last}/{len(data)}"
    assert box.get("f", range=f"bytes={len(data)}-")[0] == 416
    for ignored in ("bytes=0-1,4-5", "bytes=", "bytes=5-1", "lines=1-2"):
        assert box.get("f", range=ignored)[::2] == (200, data)
    box.sh("mkfifo fifo")
    assert box.get("fifo")[0] == box.get("/dev/zero")[0] == 400


def test_a_download_never_passes_off_a_part_as_the_whole(box):
    box.sh("truncate -s 60M grows; truncate -s 10G shrinks")
    grows, shrinks = (box.open("GET", f"/files?path={name}", connection="close").getresponse()
                      for name in ("grows", "shrinks"))
    assert box.call("Stat", path="grows")[0] == 200  # while both are stalled
    box.sh("truncate -s 10G grows; truncate -s 0 shrinks")
    assert len(grows.read()) == 60 << 20
    while shrinks.read(1 << 20):
        pass
    assert shrinks.length > 9 << 30  # the connection ended with this much still promised


def test_a_bad_or_cut_upload_changes_nothing(box):
    whole = PART % (b"file", b"f", b"new") + b"--B--"
    zipped = gzip.compress(b"new" * 200_000)
    assert box.post("path=d/f", b"old")[0] == 200
    for query, body, kind, encoding in (
            ("path=d/f", whole[:-8], FORM, None), ("path=d/f", whole, "multipart/form-data", None),
            ("path=d/f", b"--B\r\n" + b"x" * 40_000, FORM, None),
            ("path=d/f", b"", "text/html", None),
            ("", PART % (b"file", b"", b"") + b"--B--", FORM, None), ("", b"new", RAW, None),
            ("path=d/f", zipped[:-1], RAW, "gzip"), ("path=d/e/f", zipped + b"junk", RAW, "gzip"),
            ("path=d/f", b"", RAW, "gzip"), ("path=d/f", zipped, RAW, "br"),
            ("path=d/f%00", b"new", RAW, None), ("path=" + "d/" * 3000, b"new", RAW, None)):
        status, reply = box.post(query, body, kind, content_encoding=encoding)
        assert (status, reply["code"]) == (400, 400), (query, kind, reply)

    cut = box.open("POST", "/files?path=d/f", b"x" * 600_000, content_type=RAW,
                   content_length="700000")
    eventually(lambda: len(box.call("ListDir", path="d")[1]["entries"]) == 2, "it has a draft")
    assert box.get("d/f")[2] == b"old"
    cut.sock.shutdown(socket.SHUT_RDWR)
    cut.close()
    eventually(lambda: len(box.call("ListDir", path="d")[1]["entries"]) == 1, "the draft is gone")
    assert box.get("d/f")[2] == b"old"

    form = b"preamble\r\n" + PART % (b"other", b"x", b"") + whole
    members = gzip.compress(form[:20]) + gzip.compress(form[20:])
    assert box.post("", members, FORM, content_encoding="gzip")[1] == [
        {"name": "f", "path": "/home/user/f", "type": "file"}]
    assert box.get("f")[2] == b"new"


def test_only_the_disk_bounds_a_gzip_bomb(e2b):
    box = Box(e2b("--disk-size", "32M"))
    megabyte = gzip.compress(bytes(1 << 20))
    assert box.post("path=d/f", megabyte * 4, content_encoding="gzip")[0] == 200
    status, reply = box.post("path=d/f", megabyte * 2000, content_encoding="gzip")
    assert (status, reply["code"]) == (507, 507)
    listed = box.call("ListDir", path="d")[1]["entries"]
    assert [(entry["name"], entry["size"]) for entry in listed] == [("f", str(4 << 20))]


def test_a_signature_opens_only_what_was_signed(box):
    served = box.served
    _, handle = served.http("POST", "/v2/sandboxes", {"templateID": "base"},
                                 x_api_key=served.other_key)
    bobs = Box(served, handle)
    box.post("path=f", b"ann")
    bobs.post("path=f", b"bob")

    def get(url, **headers):
        return served.http("GET", url, x_api_key=None, **headers)

    url = box.signed("f", "read")
    assert (get(url), get(bobs.signed("f", "read"))) == ((200, b"ann"), (200, b"bob"))
    assert get(url, host=f"49983-{box.id}.localhost") == (200, b"ann")
    assert get(url, authorization="Basic " + base64.b64encode(b"root:").decode()) == (200, b"ann")
    assert get(url, host=f"49983-{bobs.id}.localhost")[0] == 401
    wrong = [url.replace("path=f", "path=g"), url + "&username=root", url[:-4], url + "A",
             url + "&signature_expiration=99999999999", box.signed("f", "write"),
             box.signed("f", "read", username="user:user"), "/files?path=f&xsignature="]
    with ThreadPoolExecutor(8) as pool:
        assert [status for status, _ in pool.map(get, wrong)] == [401] * len(wrong)
    for token in (None, bobs.handle["envdAccessToken"]):
        assert served.envd(box.handle, "GET", "/files?path=f", x_access_token=token)[0] == 401

    keys = json.loads(served.hutch.ok("key", "ls", "--json"))
    served.hutch.ok("key", "rm", next(key["id"] for key in keys if key["name"] == "bob"))
    assert get(bobs.signed("f", "read"))[0] == 401


def test_a_watcher_outlasts_a_restart_and_a_pause_and_is_bounded(e2b, box):
    box.sh("mkdir w")
    watcher = box.call("CreateWatcher", path="w")[1]
    box.served.server.process.terminate()
    box.served.server.process.wait(PATIENCE)
    box.sh("mkdir w/d")
    box = Box(e2b(), box.handle)
    for step, body in (("pause", {}), ("connect", {"timeout": 600})):
        assert box.served.http("POST", f"/sandboxes/{box.id}/{step}", body)[0] < 300
    assert box.call("GetWatcherEvents", **watcher) == (
        200, {"events": [{"name": "d", "type": "EVENT_TYPE_CREATE"}]})
    assert Box(box.served).call("GetWatcherEvents", **watcher)[0] == 404

    box.sh("cd w; exec 3>a$(printf %0250d) 4>b$(printf %0250d); "
           "for i in {1..10000}; do echo >&3; echo >&4; done")
    assert 0 < len(box.call("GetWatcherEvents", **watcher)[1]["events"]) < 20000
    status, reply = box.call("GetWatcherEvents", **watcher)
    assert reply["code"] == "out_of_range" and "lost" in reply["message"]
    assert box.call("RemoveWatcher", **watcher) == (200, {})
    assert box.call("RemoveWatcher", **watcher)[0] == box.call("GetWatcherEvents")[0] == 404


def test_a_quiet_watch_is_kept_alive(box):
    message = b'{"path": "/home/user"}'
    connection = box.open("POST", "/filesystem.Filesystem/WatchDir",
                          struct.pack(">BI", 0, len(message)) + message,
                          content_type="application/connect+json", keepalive_ping_interval="1")
    response = connection.getresponse()
    for expected in ("start", "keepalive"):
        _, size = struct.unpack(">BI", response.read(5))
        assert json.loads(response.read(size)) == {expected: {}}
    connection.close()
