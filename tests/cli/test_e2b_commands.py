"""envd's process service, for what E2B's SDKs do not send."""

import base64
import contextlib
import http.client
import json

from harness import PATIENCE, eventually
from serving import frame

SERVICE = "/process.Process/"


def framed(*messages):
    return b"".join(frame(json.dumps(message).encode()) for message in messages)


def script(text, **members):
    return {"process": {"cmd": "sh", "args": ["-c", text]}, **members}


def encoded(data):
    return base64.b64encode(data).decode()


class Stream:
    """A streaming call, which is read only as far as the test asks."""

    def __init__(self, served, handle, method, body, **headers):
        self.connection = http.client.HTTPConnection(served.server.host, served.server.port,
                                                     timeout=PATIENCE)
        self.connection.request(
            "POST", SERVICE + method, body if isinstance(body, bytes) else framed(body),
            {"e2b-sandbox-id": handle["sandboxID"], "e2b-sandbox-port": "49983",
             "x-access-token": handle["envdAccessToken"],
             "content-type": "application/connect+json",
             **{name.replace("_", "-"): value for name, value in headers.items()}})
        self.response = self.connection.getresponse()

    def next(self):
        """The next event, or else the message that ends the stream."""
        message = json.loads(self.response.read(int.from_bytes(self.response.read(5)[1:], "big")))
        return message.get("event", message)

    def rest(self):
        """All of the stdout to come, and the end event or the error's code."""
        pieces = []
        with contextlib.closing(self.connection):
            while "end" not in (event := self.next()) and "error" not in event:
                pieces.append(base64.b64decode(event.get("data", {}).get("stdout", "")))
        return b"".join(pieces), event.get("end") or event["error"]["code"]


def call(served, handle, method, body):
    status, reply = served.envd(handle, "POST", SERVICE + method, body)
    return reply if status == 200 else reply["code"]


def test_a_tagged_process_and_its_stdin_outlive_the_server(e2b, serve):
    served = e2b()
    handle, tagged = served.create(), {"process": {"tag": "copy"}}
    first = Stream(served, handle, "Start", script("cat", tag="copy"))
    pid = first.next()["start"]["pid"]
    served.server.process.kill()
    served.server.process.wait()
    first.connection.close()

    served.server = serve(key="unused")
    assert call(served, handle, "List", {}) == {
        "processes": [{"pid": pid, "tag": "copy", "config": script("cat")["process"]}]}
    second = Stream(served, handle, "Connect", tagged, keepalive_ping_interval="1")
    assert [second.next(), second.next()] == [{"start": {"pid": pid}}, {"keepalive": {}}]
    data = bytes(range(256))
    assert call(served, handle, "SendInput", {**tagged, "input": {"stdin": encoded(data)}}) == {}
    assert call(served, handle, "CloseStdin", tagged) == {}
    assert second.rest() == (data, {"exitCode": 0, "exited": True, "status": "exit status 0"})

    polite = Stream(served, handle, "Start",
                    script("trap 'echo bye; exit 5' TERM; sleep 1000 & echo; wait", tag="copy"))
    assert "start" in polite.next() and "data" in polite.next()
    assert call(served, handle, "SendSignal", {**tagged, "signal": "SIGNAL_SIGTERM"}) == {}
    assert polite.rest() == (b"bye\n", {"exitCode": 5, "exited": True, "status": "exit status 5",
                                        "error": "exit status 5"})


def test_a_listener_that_does_not_read_holds_up_nobody_else(e2b):
    served = e2b()
    handle = served.create()
    stalled = Stream(served, handle, "Start", script("head -c 20000000 /dev/zero; echo last"))
    output, end = Stream(served, handle, "Connect", {"process": stalled.next()["start"]}).rest()
    assert output.endswith(b"\0last\n") and end["exitCode"] == 0
    assert stalled.rest()[1] == "aborted"

    alone = Stream(served, handle, "Start", script("exec yes"))
    process = {"process": alone.next()["start"]}
    assert Stream(served, handle, "Start", script("echo other")).rest()[0] == b"other\n"
    assert call(served, handle, "SendSignal", {**process, "signal": 9}) == {}
    assert call(served, handle, "List", {}) == {"processes": []}
    assert alone.rest()[1]["status"] == "signal: killed"


def test_bad_requests_are_refused_and_leave_nothing(e2b):
    served = e2b()
    handle, other = served.create(), served.create()
    running = Stream(served, handle, "Start", script("cat"))
    process = {"process": running.next()["start"]}
    for body in ({}, {"process": 1}, {"process": {"cmd": "sh", "args": [1]}},
                 {"process": {"cmd": "sh", "envs": {"A=B": "c"}}}, script("\0"),
                 script("true", tag="x" * 1025), script("true", stdin="yes"),
                 script("true", pty={"size": {"cols": 65536, "rows": 1}}), script("x" * (3 << 20)),
                 b"", framed(script("true"))[:-1], framed(script("true"), script("true"))):
        assert Stream(served, handle, "Start", body).rest()[1] == "invalid_argument", str(body)[:80]
    for method, body, code in (
            ("SendSignal", {"signal": "SIGNAL_SIGKILL"}, "invalid_argument"),
            ("SendSignal", {"process": {"pid": 1, "tag": "a"}, "signal": 9}, "invalid_argument"),
            ("SendSignal", {"process": {"pid": -1}, "signal": 9}, "invalid_argument"),
            ("SendSignal", {"process": {"pid": 0}, "signal": 9}, "not_found"),
            ("SendSignal", {"process": {"pid": 1}, "signal": 9}, "not_found"),
            ("SendSignal", {**process, "signal": "SIGNAL_UNSPECIFIED"}, "unimplemented"),
            ("SendInput", process, "invalid_argument"),
            ("SendInput", {**process, "input": {"stdin": "*"}}, "invalid_argument"),
            ("Update", {"process": {"tag": "none"}}, "not_found")):
        assert call(served, handle, method, body) == code, body
    data = {"data": {"input": {"stdin": encoded(b"x")}}}
    assert Stream(served, handle, "StreamInput", data).rest()[1] == "invalid_argument"

    assert call(served, other, "CloseStdin", process) == "not_found"
    borrowed = {**handle, "envdAccessToken": other["envdAccessToken"]}
    assert call(served, borrowed, "CloseStdin", process) == "unauthenticated"
    assert Stream(served, borrowed, "Connect", process).rest()[1] == "unauthenticated"
    assert len(call(served, handle, "List", {})["processes"]) == 1
    assert call(served, handle, "CloseStdin", process) == {}
    assert running.rest()[0] == b""


def test_long_commands_are_all_listed(e2b):
    served = e2b()
    handle = served.create()
    body = {"process": {"cmd": "sh", "args": ["-c", "cat", *["x" * 100_000] * 9]}}
    pids = []
    for _ in range(5):
        stream = Stream(served, handle, "Start", body)
        pids.append(stream.next()["start"]["pid"])
        stream.connection.close()
    assert call(served, handle, "List", {})["processes"] == [
        {"pid": pid, "config": body["process"]} for pid in pids]


def test_a_timeout_does_not_wake_a_paused_sandbox(e2b):
    served = e2b()
    handle = served.create()
    path = f"/sandboxes/{handle['sandboxID']}"
    doomed = Stream(served, handle, "Start", script("sleep 1000"), connect_timeout_ms="300")
    doomed.connection.close()
    assert served.http("POST", path + "/pause", {})[0] == 204
    clock = Stream(served, served.create(), "Start", script("sleep 1000"), connect_timeout_ms="400")
    assert clock.rest()[1] == "deadline_exceeded"
    assert served.http("GET", path)[1]["state"] == "paused"
    assert served.http("POST", path + "/connect", {"timeout": 60})[0] == 201
    eventually(lambda: call(served, handle, "List", {}) == {"processes": []}, "it is killed")
