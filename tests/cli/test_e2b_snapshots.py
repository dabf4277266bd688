"""E2B's snapshots and forks, where the SDKs cannot go. The rest is in tests/fixtures/e2b*."""

from concurrent.futures import ThreadPoolExecutor


def test_bad_requests_make_nothing(e2b):
    served = e2b()
    path = f"/sandboxes/{served.create()['sandboxID']}"
    for name in ("", "a b", "a.b", "../a", "a/b/c", "a:", "a:b:c", "é", "a" * 129,
                 "a:" + "b" * 43, 7):
        assert served.http("POST", f"{path}/snapshots", {"name": name})[0] == 400, name
    for body in ({"count": 0}, {"count": 101}, {"count": "2"}, {"timeout": -1}, b"[", b"[]"):
        assert served.http("POST", f"{path}/fork", body)[0] == 400, body
    assert served.http("POST", f"{path}/fork", {"memory": True})[0] == 501
    assert served.http("GET", "/snapshots?limit=0")[0] == 400
    assert served.hutch.json("snapshot", "ls", "--json") == []
    assert len(served.hutch.json("ls", "--json")) == 1


def test_forks_past_the_quota_fail_alone(e2b):
    served = e2b("--max-machines", "3")
    parent = served.create()
    status, results = served.http("POST", f"/sandboxes/{parent['sandboxID']}/fork",
                                  {"count": 3, "timeout": 600})
    assert status == 201 and results[2]["error"]["code"] == 429
    handles = [parent, *(result["sandbox"] for result in results[:2])]
    assert ({machine["name"] for machine in served.hutch.json("ls", "--json")}
            == {handle["sandboxID"] for handle in handles})
    borrowed = {**handles[1], "envdAccessToken": parent["envdAccessToken"]}
    assert served.envd(borrowed, "POST", "/process.Process/List", {})[0] == 401
    assert served.envd(handles[1], "POST", "/process.Process/List", {})[0] == 200


def test_a_name_used_at_once_keeps_one_snapshot_through_a_restart(e2b, serve):
    served = e2b()
    path = f"/sandboxes/{served.create()['sandboxID']}/snapshots"
    name = "n" * 128
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: served.http("POST", path, {"name": name}), range(4)))
    snapshot = {"snapshotID": f"ann/{name}:default", "names": [f"ann/{name}:default"]}
    assert answers == [(201, snapshot)] * 4
    assert len(served.hutch.json("snapshot", "ls", "--json")) == 1

    served.server.stop()
    served.server = serve(key=served.server.key)
    assert served.http("GET", "/snapshots") == (200, [snapshot])
    assert served.create(templateID=name)["alias"] == name
    assert served.http("DELETE", f"/templates/ann%2F{name}:default")[0] == 204
    assert served.hutch.json("snapshot", "ls", "--json") == []
