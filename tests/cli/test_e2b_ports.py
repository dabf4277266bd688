"""Visits to the ports of E2B's sandboxes, over raw HTTP."""

import http.client
import json
import random
import socket
import ssl
import subprocess

import pytest

from e2b_serving import JAVASCRIPT
from harness import PATIENCE, eventually
from served import certificate

SITE = (JAVASCRIPT / "web_server.py").read_text()
GONE = "The sandbox was not found"


class Site:
    """A sandbox that runs web_server.py on port 3000."""

    def __init__(self, served, **body):
        self.served, self.handle = served, served.create(**body)
        self.id = self.handle["sandboxID"]
        self.host = f"3000-{self.id}.{self.handle['domain']}"
        self.token = {"e2b-traffic-access-token": self.handle["trafficAccessToken"]}
        self.start(3000)

    def start(self, port, *words):
        self.served.hutch.ok("exec", self.id, "--", "sh", "-c", """
            python3 -c "$0" "$@" >/dev/null 2>&1 &
            until grep -q ":$(printf %04X $1) 0*:0000 0A" /proc/net/tcp; do sleep 0.02; done""",
                             SITE, str(port), *words)

    def connect(self, port=None, secure=False):
        connection = http.client.HTTPConnection("127.0.0.1", port or self.served.server.port,
                                                timeout=PATIENCE)
        connection.connect()
        connection.auto_open = False
        if secure:
            context = ssl.create_default_context(cafile=self.served.server.started["authority"])
            connection.sock = context.wrap_socket(connection.sock,
                                                  server_hostname=self.host.split(":")[0])
        return connection

    def ask(self, connection, path="/", method="GET", body=None, **headers):
        connection.request(method, path, body, {"host": self.host, **headers})
        response = connection.getresponse()
        data = response.read()
        is_json = data and response.getheader("content-type") == "application/json"
        return response.status, json.loads(data) if is_json else data

    def visit(self, *words, port=None, secure=False, **options):
        connection = self.connect(port, secure)
        try:
            return self.ask(connection, *words, **options)
        finally:
            connection.close()

    def open_socket(self, connection, **headers):
        connection.request("GET", "/", headers={"host": self.host, "connection": "Upgrade",
                                                "upgrade": "websocket", **headers})
        reader = connection.sock.makefile("rb")
        assert b" 101 " in reader.readline()
        while reader.readline() != b"\r\n":
            pass
        return reader

    def state(self):
        return self.served.http("GET", f"/sandboxes/{self.id}")[1]["state"]

    def pause(self):
        assert self.served.http("POST", f"/sandboxes/{self.id}/pause")[0] == 204


def previews_port(served):
    return int(served.server.started["previews"].rsplit(":", 1)[1])


def test_each_request_of_a_connection_is_routed_by_itself(e2b):
    served = e2b()
    site = Site(served)
    assert site.handle["domain"] == f"localhost:{served.server.port}"
    by_headers = {"host": "x", "e2b-sandbox-id": site.id, "e2b-sandbox-port": "3000"}
    for port, secure in (None, False), (None, True), (previews_port(served), True):
        connection = site.connect(port, secure)
        seen = site.ask(connection, "/a?%zz", **{
            "x-api-key": served.key, "authorization": f"Bearer {served.key}", **site.token,
            "x-access-token": site.handle["envdAccessToken"], "x-forwarded-for": "1.2.3.4"})[1]
        assert seen == {"method": "GET", "path": "/a?%zz", "host": site.host, "connection": "close",
                        "x-forwarded-host": site.host, "x-forwarded-for": "127.0.0.1",
                        "x-forwarded-proto": "https" if secure else "http",
                        "accept-encoding": "identity"}
        seen = site.ask(connection, method="OPTIONS", **by_headers, **{"x-api-key": "its own"})[1]
        assert (seen["method"], seen["x-api-key"]) == ("OPTIONS", "its own")
        assert site.ask(connection, method="HEAD") == (200, b"")
        assert site.ask(connection, "/unframed") == (200, b"to the end")
        assert site.ask(connection, "/twice") == (200, b"a")
        assert site.ask(connection, "/health", host=f"49983-{site.id}.localhost")[0] == 204
        assert site.ask(connection, "/health", host=f"49999-{site.id}.localhost")[0] == 200
        assert site.ask(connection, host=f"81-{site.id}.localhost") == (502, {
            "code": 502, "message": "The sandbox is running but port is not open",
            "sandboxId": site.id, "port": 81})
        assert site.ask(connection, host=f"81-{'0' * 20}.localhost") == (
            502, {"code": 502, "message": GONE, "sandboxId": "0" * 20})
        for path in "/garbage", "/silent", "/switch":
            assert site.ask(connection, path)[0] == 502
        status, _ = site.ask(connection, "/v2/sandboxes", host="x", **{"x-api-key": served.key})
        assert status == (404 if port else 200)
        connection.close()
    with pytest.raises(http.client.IncompleteRead):
        site.visit("/short")

    with socket.create_connection(("127.0.0.1", served.server.port), PATIENCE) as raw:
        raw.sendall(f"POST / HTTP/1.1\r\nHost: {site.host}\r\nTransfer-Encoding: chunked\r\n\r\n"
                    "no size\r\n".encode())
        assert raw.recv(12) == b"HTTP/1.1 400"

    # An upgrade to HTTP/2 is not offered to the box, and requests may be pipelined.
    with socket.create_connection(("127.0.0.1", served.server.port), PATIENCE) as raw:
        raw.sendall(f"GET /1 HTTP/1.1\r\nHost: {site.host}\r\nConnection: upgrade\r\n"
                    f"Upgrade: h2c\r\n\r\nGET /2 HTTP/1.0\r\nHost: {site.host}\r\n\r\n".encode())
        with raw.makefile() as reader:
            text = reader.read()
    assert text.count("200 OK") == 2 and text.index('"/1"') < text.index('"/2"')
    assert "h2c" not in text


def test_bodies_stream_both_ways_at_once(e2b):
    served = e2b()
    site = Site(served)
    before = served.server.holds()
    for secure in False, True:
        connection = site.connect(secure=secure)
        connection.putrequest("POST", "/", skip_host=True)
        connection.putheader("host", site.host)
        connection.putheader("transfer-encoding", "chunked")
        connection.endheaders()
        response = connection.getresponse()
        chance = random.Random(1)
        for _ in range(20):
            piece = chance.randbytes(chance.randrange(1, 1 << chance.randrange(1, 18)))
            connection.sock.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
            assert response.read(len(piece)) == piece
        connection.sock.sendall(b"0\r\n\r\n")
        assert response.read() == b""

        with site.open_socket(connection) as reader:
            connection.sock.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert reader.read(18) == b"GET / HTTP/1.1\r\n\r\n"
        connection.close()
    eventually(lambda: served.server.holds()[2] <= before[2], "its threads have ended")


def test_a_private_sandbox_is_neither_reached_nor_woken_without_its_token(e2b):
    served = e2b()
    site = Site(served, autoPause=True, autoResume={"enabled": True},
                network={"allowPublicTraffic": False})
    other = served.create()["trafficAccessToken"]
    connection = site.connect()
    assert site.ask(connection, **site.token)[0] == 200
    assert site.ask(connection)[0] == 403
    with site.open_socket(connection, **site.token) as reader:
        site.pause()
        assert reader.read() == b""
    connection.close()

    for token, word in ("", "missing"), (other, "invalid"), (served.key, "invalid"):
        status, body = site.visit(**{"e2b-traffic-access-token": token})
        assert (status, body["code"], body["sandboxId"]) == (403, 403, site.id)
        assert body["message"].endswith(word)
    machine = served.hutch.json("inspect", "--json", site.id)["id"]
    previews = {"port": previews_port(served), "secure": True}
    for name in site.id, machine:
        assert site.visit(host=f"{name}.localhost", **previews)[0] == 404
    assert site.visit(**previews)[0] == 403
    assert site.state() == "paused"
    assert site.visit(**site.token)[0] == 200
    assert site.state() == "running"


def test_no_machine_takes_over_the_name_of_a_paused_sandbox(e2b):
    served = e2b()
    site = Site(served)
    site.pause()
    served.server.sdk(f"await machines.create({{ name: '3000-{site.id}' }});")
    for host in site.host, site.host.upper(), f"3000-{site.id}.localhost.":
        status, body = site.visit(host=host, port=previews_port(served), secure=True)
        assert (status, body["message"]) == (502, GONE)
    assert site.state() == "paused"
    for network in ({"maskRequestHost": "a\r\nb: c"}, {"maskRequestHost": "a/b"},
                    {"maskRequestHost": "${HOST}"}, {"httpsPorts": [0]}, {"httpsPorts": ["1"]},
                    {"httpsPorts": [49983]}, {"allowPublicTraffic": 0}):
        assert served.http("POST", "/v2/sandboxes", {"templateID": "base", "network": network}
                           )[0] == 400


def test_http2_reaches_plain_and_secure_servers_in_a_zone(e2b, tmp_path):
    pem, key = certificate(tmp_path, "api", "IP:127.0.0.1")
    served = e2b("--tls-cert", pem, "--tls-key", key, "--zone", "boxes.test:443")
    served.trusted = pem
    site = Site(served, network={"httpsPorts": [3001], "maskRequestHost": "in:${PORT}"})
    assert site.handle["domain"] == "boxes.test"
    served.hutch.ok("exec", site.id, "--", "sh", "-c", 'echo "$0" >/tmp/pem',
                    pem.read_text() + key.read_text())
    site.start(3001, "/tmp/pem")
    big = tmp_path / "big"
    big.write_bytes(random.Random(1).randbytes(8 << 20))

    def curl(port, path, *words, status=0):
        done = subprocess.run(
            ["curl", "-s", "--http2", "--noproxy", "*", "--cacert", pem, "-H",
             f"host: {port}-{site.id}.boxes.test", served.server.url + path, *words],
            capture_output=True, timeout=PATIENCE)
        assert (done.returncode == 0) == (status == 0)
        return done.stdout

    for port in 3000, 3001:
        head, body = curl(port, "/", "-i", "-H", "cookie: a=1", "-H", "cookie: b=2", "-H",
                          f"x-api-key: {served.key}").split(b"\r\n\r\n")
        assert head.startswith(b"HTTP/2 200") and head.count(b"set-cookie") == 20
        seen = json.loads(body)
        assert (seen["host"], seen["cookie"]) == (f"in:{port}", "a=1; b=2")
        assert not {"x-api-key", "transfer-encoding"} & seen.keys()
        assert curl(port, "/", "--data-binary", f"@{big}") == big.read_bytes()
    assert curl(3000, "/", "-d", "abc", "-H", "content-length:") == b"abc"
    assert curl(3000, "/", "-I").startswith(b"HTTP/2 200")
    assert curl(3000, "/unframed") == b"to the end"
    curl(3000, "/short", status=1)
    assert json.loads(curl(3000, "/garbage"))["code"] == 502
    assert json.loads(curl(3001, "/", "--http1.1"))["host"] == "in:3001"
