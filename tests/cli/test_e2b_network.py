"""What E2B's API refuses of network rules and secrets, and what it keeps of them."""

import json
from pathlib import Path

from serving import Server

ALL = ["0.0.0.0/0"]


def setting(headers, host="a.test"):
    return {"rules": {host: [{"transform": {"headers": headers}}]}}


REFUSED = {
    400: [
        {"allowOut": "1.1.1.1"}, {"denyOut": [1]}, {"allowOut": ["a.test"]},
        *({"denyOut": [entry]} for entry in ["a.test", "0.0.0.0", "1.2.3.4/33", "1.2.3.4/"]),
        *({"allowOut": [entry], "denyOut": ALL}
          for entry in ["", "1.2.3", "a.test:22", "@npm", "private:a.test", "deny:1.2.3.4", "all"]),
        {"denyOut": [f"203.0.{i // 200}.{i % 200}" for i in range(257)]},
        {"rules": []}, {"rules": {"a.test": {}}}, {"rules": {"a.test": [1]}},
        {"rules": {"a.test": [], "A.test": []}}, {"rules": {f"{i}.test": [] for i in range(65)}},
        *(setting({"A": "b"}, host) for host in ["*", "1.2.3.4", "a.test:80", "localhost", "a=b"]),
        *(setting({name: "b"}) for name in ["", "A B", "A:", "A\nremove B", "é"]),
        *(setting({"A": value}) for value in [1, "a\nset B: c", "\r", "${e2b.secrets.}",
                                              "${e2b.secrets.a", "${e2b.secrets.a}" * 49]),
    ],
    403: [{"allowOut": [entry], "denyOut": ALL}
          for entry in ["10.0.0.0/8", "127.0.0.1", "localhost", "host.hutch.internal"]],
    501: [
        {"egressProxy": {"address": "proxy.test:1080"}}, {"dnsServers": []},
        {"allowOut": ["2001:db8::1"]}, {"allowOut": ["*"], "denyOut": ALL}, {"allowIn": ALL},
        {"rules": {"a.test": [{"block": True}]}}, setting({"Host": "b.test"}),
        setting({"content-length": "1"}), setting({"A": "${e2b.identity.tokens.aws}"}),
    ],
}


def test_a_rule_that_is_bad_or_not_enforced_changes_nothing(e2b):
    served = e2b()
    box = served.create(network={"denyOut": ["203.0.113.7/24", "::/0"],
                                 **setting({"A": "b"})})["sandboxID"]
    for status, networks in REFUSED.items():
        for network in networks:
            made = served.http("POST", "/sandboxes", {"templateID": "base", "network": network})
            changed = served.http("PUT", f"/sandboxes/{box}/network", network)
            assert (made[0], changed[0]) == (status, status), (network, made, changed)

    assert len(served.hutch.json("ls", "--json")) == 1
    facts = served.hutch.json("inspect", box, "--json")
    assert (facts["network"], facts["allow"]) == ("all", ["deny:203.0.113.0/24", "deny:0.0.0.0/8"])
    assert facts["credentials"] == {"headers:a.test": []}


def test_a_secret_outlasts_the_server_and_is_never_shown(e2b):
    served, value = e2b(), "a made-up value"
    answers = [served.http("POST", "/secrets", {"name": "key", "value": value})]
    box = served.create(network=setting({"A": "${e2b.secrets.key}"}))["sandboxID"]
    served.server.stop()

    again = Server(served.hutch, served.server.log.parent, key=served.server.key)
    logs, served.server = [served.server.log, again.log], again
    answers += [served.http("POST", "/secrets/key", {"value": value + "!"}),
                *(served.http("GET", path) for path in ["/secrets", f"/sandboxes/{box}"])]
    again.stop()
    assert [status for status, _ in answers] == [201, 200, 200, 200]
    assert answers[1][1]["currentVersion"] == 2
    for text in [json.dumps(answers), served.hutch.ok("inspect", box, "--json"),
                 *(log.read_text() for log in logs)]:
        assert value not in text


def test_secrets_are_bounded(e2b):
    served = e2b()
    for body in [*({"name": name} for name in ["", "a/b", "v2.a", "SEC_a", "a" * 129, 1]),
                 {"value": ""}, {"value": "v" * 16385}, {"metadata": {"a": 1}},
                 {"metadata": {"a": "v" * 1025}}, {"metadata": {"k" * 129: ""}},
                 {"metadata": dict.fromkeys(range(33), "")},
                 {"metadata": dict.fromkeys(range(9), "v" * 1000)}]:
        assert served.http("POST", "/secrets", {"name": "a", "value": "v", **body})[0] == 400, body
    assert [served.http("POST", "/secrets", {"name": f"s{i}", "value": "v" * (i or 16384)})[0]
            for i in range(101)] == [201] * 100 + [429]
    assert served.http("POST", "/secrets", {"name": "a", "value": "v"},
                       x_api_key=served.other_key)[0] == 201
    # The largest rules that are accepted can be filled in with the largest secrets.
    served.create(network=setting({f"X-{i}": "${e2b.secrets.s0}" for i in range(48)}))


def test_a_secret_s_old_values_are_gone_from_the_database(e2b):
    served, first, second = e2b(), "the first made-up value", "the second made-up value"
    home = Path(served.hutch.env["HUTCH_HOME"])

    def is_stored(value):
        return any(value.encode() in path.read_bytes() for path in home.glob("hutch.db*"))

    served.http("POST", "/secrets", {"name": "key", "value": first})
    assert is_stored(first)
    assert served.http("POST", "/secrets/key", {"value": second})[0] == 200
    assert not is_stored(first)
    served.create(network=setting({"A": "${e2b.secrets.key}"}))
    assert is_stored(second)
    assert served.http("DELETE", "/secrets/key")[0] == 204
    assert not is_stored(second)
