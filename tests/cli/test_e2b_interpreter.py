"""E2B's code interpreter, over raw HTTP."""

import json

from harness import eventually


def ask(served, handle, method, path, body=None, **headers):
    return served.envd(handle, method, path, body, e2b_sandbox_port="49999", **headers)


def start(served, handle, code):
    connection = served.connect()
    connection.request("POST", "/execute", json.dumps({"code": code}),
                       {"host": f"49999-{handle['sandboxID']}.{handle['domain']}",
                        "x-access-token": handle["envdAccessToken"]})
    return connection, map(json.loads, connection.getresponse())


def test_it_refuses_strangers_and_bad_requests(e2b):
    served = e2b()
    handle, other = served.create(), served.create()
    traffic = {"x_access_token": None, "e2b_traffic_access_token": handle["trafficAccessToken"]}
    assert ask(served, handle, "GET", "/contexts", **traffic)[0] == 200
    assert ask(served, handle, "GET", "/health", x_access_token=None) == (200, "OK")
    assert ask(served, handle, "POST", "/execute", {"code": "1"}, **traffic)[0] == 401
    for method, path in (("GET", "/contexts"), ("POST", "/contexts"),
                         ("DELETE", "/contexts/python"), ("POST", "/contexts/python/restart")):
        assert ask(served, handle, method, path, x_access_token=other["envdAccessToken"],
                   e2b_traffic_access_token=other["trafficAccessToken"])[0] == 403
    for body, status, words in (
            ({}, 400, b"'code' is required"), ("{", 400, b"the request is not valid JSON"),
            ({"code": "1", "context_id": "a", "language": "js"}, 400, b"give 'context_id' or"),
            ({"code": "1", "context_id": "a b"}, 404, b"Context a b not found"),
            ({"code": "1", "env_vars": {"A": 1}}, 400, b""),
            ({"code": "1", "language": "java"}, 501, b"hutch has no interpreter for 'java'")):
        answer = ask(served, handle, "POST", "/execute", body)
        assert answer[0] == status and answer[1].startswith(words)


def test_a_client_that_leaves_interrupts_its_cell_and_keeps_the_state(e2b):
    served = e2b()
    handle = served.create()
    first, lines = start(served, handle, "import time; x = 7; print(x); time.sleep(600)")
    eventually(lambda: next(lines).get("text", "").startswith("7"), "the cell prints")
    second, lines = start(served, handle, "x")
    assert next(lines) == {"type": "keepalive"}
    first.close()
    assert [line for line in lines if line["type"] != "keepalive"] == [
        {"type": "number_of_executions", "execution_count": 2},
        {"type": "result", "is_main_result": True, "text": "7", "extra": {}},
        {"type": "end_of_execution"}]
    second.close()


def test_much_output_arrives_whole_and_in_order(e2b):
    served = e2b()
    connection, lines = start(served, served.create(), """if True:
        import sys
        for i in range(300):
            print(str(i) * 2000, file=sys.stderr if i % 7 else sys.stdout)""")
    assert "".join(line.get("text", "") for line in lines) == "".join(
        str(i) * 2000 + "\n" for i in range(300))
    connection.close()


def test_a_cell_that_will_not_stop_survives_a_pause(e2b):
    served = e2b()
    handle = served.create()
    box = f"/sandboxes/{handle['sandboxID']}"
    connection, lines = start(served, handle, """if True:
        import os, signal, time
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        print(x := 7)
        while not os.path.exists("go"): time.sleep(0.01)""")
    eventually(lambda: next(lines).get("text", "").startswith("7"), "the cell prints")
    assert served.http("POST", box + "/pause")[0] == 204
    eventually(lambda: "interpreter.Execute" in served.server.log.read_text(), "its call ends")
    connection.close()
    served.http("POST", box + "/connect", {})
    served.hutch.inside(handle["sandboxID"], "touch go")
    connection, lines = start(served, handle, "x")
    assert [line["text"] for line in lines if line["type"] == "result"] == ["7"]
    connection.close()
