"""E2B's control plane as its operator meets it, and under bad clients."""

import json
import socket

import pytest

from e2b_serving import Build
from harness import PATIENCE, eventually
from serving import field, frame

STAT = "/filesystem.Filesystem/Stat"
START = "/process.Process/Start"


def state(served, handle):
    return served.http("GET", f"/sandboxes/{handle['sandboxID']}")[1].get("state")


def test_a_key_for_e2b_comes_with_its_variables(serve):
    assert serve.hutch.ok("key", "create", "a", "--for", "e2b").startswith("e2b_")
    lines = serve.hutch.ok("key", "create", "b", "--for", "e2b", "--env").replace("'", "")
    assert {"export E2B_SANDBOX_URL=http://127.0.0.1:9443",
            "export E2B_DOMAIN=localhost:9443"} < set(lines.splitlines())
    assert "BOXD_BASE_URL=https://a.example\n" in serve.hutch.ok(
        "key", "create", "c", "--url", "https://a.example/").replace("'", "")
    assert "does not serve" in serve.hutch("key", "create", "d", "--for", "other").stderr
    assert "not a server's URL" in serve.hutch("key", "create", "d", "--url", "a b").stderr
    assert len(serve.hutch.json("key", "ls", "--json")) == 3


def test_no_owner_reaches_anothers_sandbox(e2b):
    served = e2b()
    mine = served.create()
    _, theirs = served.http("POST", "/v2/sandboxes", {"templateID": "base"},
                            x_api_key=served.other_key)
    box = f"/sandboxes/{theirs['sandboxID']}"
    for method, suffix in [("GET", ""), ("DELETE", ""), ("POST", "/connect"), ("POST", "/pause"),
                           ("POST", "/timeout"), ("PUT", "/paused-retention"), ("GET", "/metrics"),
                           ("GET", "/logs"), ("POST", "/fork"), ("POST", "/snapshots")]:
        body = {"timeout": 1} if suffix == "/timeout" else None
        assert served.http(method, box + suffix, body)[0] == 404, suffix

    assert served.envd(theirs, "POST", STAT, {"path": "/"})[0] == 200
    for token in (mine["envdAccessToken"], theirs["trafficAccessToken"], served.other_key, None,
                  mine["envdAccessToken"][:64] + theirs["envdAccessToken"][64:]):
        assert served.envd(theirs, "POST", STAT, {"path": "/"}, x_access_token=token)[0] == 401
    assert served.http("GET", "/v2/sandboxes", x_api_key=mine["envdAccessToken"])[0] == 401


def test_only_this_api_makes_a_sandbox(e2b):
    """Whoever takes the name of one that was killed gets none of its clients' calls."""
    served = e2b()
    killed, other = served.create(), served.create()
    served.http("DELETE", f"/sandboxes/{killed['sandboxID']}")
    served.hutch.ok("update", other["sandboxID"], "--name", killed["sandboxID"])
    assert served.envd(killed, "POST", STAT, {"path": "/"})[0] == 502
    assert served.server.web("CreateVm", frame(field(1, "0" * 20)))[0] == 0
    assert served.http("GET", "/sandboxes/" + "0" * 20)[0] == 404
    assert served.http("GET", "/v2/sandboxes") == (200, [])


def test_a_revoked_key_takes_its_tokens_with_it(e2b):
    served = e2b()
    handle = served.create()
    assert served.envd(handle, "POST", STAT, {"path": "/"})[0] == 200
    served.hutch.ok("key", "rm", *(key["id"] for key in served.hutch.json("key", "ls", "--json")
                                   if key["name"] == "ann"))
    assert served.envd(handle, "POST", STAT, {"path": "/"})[0] == 401
    _, again = served.http("POST", f"/v2/sandboxes/{handle['sandboxID']}/connect",
                           x_api_key=served.server.key)
    assert served.envd(again, "POST", STAT, {"path": "/"})[0] == 200


def test_sandboxes_tokens_and_timers_outlive_the_server(e2b, serve):
    served = e2b()
    kept, killed, due = served.create(), served.create(), served.create(autoPause=True)
    for handle in killed, due:
        served.http("POST", f"/sandboxes/{handle['sandboxID']}/timeout", {"timeout": 1})
    served.server.process.kill()
    served.server.process.wait()
    eventually(lambda: served.hutch("inspect", killed["sandboxID"]).returncode, "its life ends")

    served.server = serve(key=served.key)
    assert served.envd(kept, "POST", STAT, {"path": "/"})[0] == 200
    eventually(lambda: state(served, due) == "paused", "the next server pauses it")


def test_one_that_the_host_stopped_reads_as_paused(e2b):
    served = e2b()
    handle = served.create()
    assert served.envd(handle, "POST", STAT, {"path": "/"})[0] == 200
    served.hutch.ok("stop", handle["sandboxID"])
    assert served.envd(handle, "POST", STAT, {"path": "/"})[0] == 502
    assert served.http("POST", f"/sandboxes/{handle['sandboxID']}/connect", {})[0] == 201
    assert served.envd(handle, "POST", STAT, {"path": "/"})[0] == 200


def test_bad_requests_are_refused_and_make_nothing(e2b):
    served = e2b("--max-machines", "1", "--max-memory", "1G")
    base = {"templateID": "base"}
    for body, status, words in [
            ("{", 400, "not valid JSON"), ("[]", 400, "JSON object"), ({}, 400, "templateID"),
            (b'{"templateID": "\xff"}', 400, "not valid JSON"), ("[" * 100_000, 400, "depth"),
            ({**base, "timeout": -1}, 400, "'timeout' must"),
            ({**base, "timeout": "1"}, 400, "'timeout' must"),
            ({**base, "envVars": {"A": 1}}, 400, "'envVars' must"),
            ({**base, "envVars": {"A=B": ""}}, 400, "cannot name a variable"),
            ({**base, "metadata": {"a": "b" * 50_000}}, 400, "48000 bytes"),
            ({**base, "autoResume": {"enabled": True}, "autoPauseMemory": False}, 400, "resume"),
            ({**base, "memoryMB": 2048}, 429, "at most"),
            ({**base, "iam": {"tokens": {}}}, 501, "'iam'"),
            ({**base, "network": {"novel": 1}}, 501, "'novel'")]:
        got, error = served.http("POST", "/v2/sandboxes", body)
        assert (got, error["code"]) == (status, status) and words in error["message"], error
    assert served.http("POST", "/v2/sandboxes", content_length=str(1 << 30))[0] == 413
    for query in ("limit=0", "limit=x", "state=odd", "order=up", "startedAfter=1", "metadata=%zz"):
        assert served.http("GET", "/v2/sandboxes?" + query)[0] == 400, query
    assert served.http("GET", "/teams")[0] == 501
    assert served.hutch.json("ls", "--json") == []

    handle = served.create()
    assert served.http("POST", "/v2/sandboxes", base)[0] == 429
    for body, words in [(b"", "no message"), (frame(b"{}")[:-1], "ends inside"),
                        (frame(b"", size=1 << 30), "over the limit"),
                        (frame(b"{}", 1), "compressed"),
                        (frame(b"{}") * 2, "more than one"), (frame(b"["), "not valid JSON")]:
        status, reply = served.envd(handle, "POST", START, body,
                                    content_type="application/connect+json")
        assert (status, reply[0]) == (200, 2) and words in json.loads(reply[5:])["error"]["message"]


@pytest.mark.parametrize("sent", [b"", b'{"timeout"'], ids=["silent", "halting"])
def test_a_slow_client_holds_up_nobody(e2b, sent):
    served = e2b()
    handle = served.create()
    box = f"/sandboxes/{handle['sandboxID']}"
    with socket.create_connection((served.server.host, served.server.port), PATIENCE) as slow:
        slow.sendall(f"POST {box}/timeout HTTP/1.1\r\nHost: x\r\nX-API-Key: {served.key}\r\n"
                     "Content-Length: 99\r\n\r\n".encode() + sent)
        assert served.http("POST", box + "/pause")[0] == 204
        assert served.http("DELETE", box)[0] == 204


def test_getting_ready_is_no_part_of_the_timeout(e2b, runs_images):
    served = e2b()
    assert Build(served).start(readyCmd='[ -z "$SLOW" ] || sleep 1.2').failure() is None
    handle = served.create(templateID="app", timeout=1, envVars={"SLOW": "yes"})
    eventually(lambda: state(served, handle) is None, "its timeout passes")


def test_one_that_cannot_start_again_stays_paused(e2b, runs_images):
    served = e2b()
    build = Build(served).start(startCmd="mkdir ~/once && touch /dev/shm/up && sleep 600",
                                readyCmd="test -e /dev/shm/up")
    assert build.failure() is None
    handle = served.create(templateID="app")
    box = f"/sandboxes/{handle['sandboxID']}"
    assert served.http("POST", box + "/pause", {"memory": False})[0] == 204
    assert served.http("POST", box + "/connect", {})[0] == 500
    assert state(served, handle) == "paused"
    assert served.hutch.json("inspect", handle["sandboxID"], "--json")["expiresAt"] is None


def test_one_with_all_the_metadata_that_fits_still_pauses_and_resumes(e2b):
    served = e2b()
    for size in range(48000, 47000, -5):
        status, handle = served.http("POST", "/v2/sandboxes",
                                     {"templateID": "base", "metadata": {"a": "b" * size}})
        if status == 201:
            break
    box = f"/sandboxes/{handle['sandboxID']}"
    assert [served.http("POST", box + path, {})[0] for path in ("/pause", "/connect")] == [204, 201]
    assert "bbbb" not in served.hutch.ok("ls")
