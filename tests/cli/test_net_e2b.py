"""E2B's network rules, in the made-up Internet. Most cases are in tests/fixtures/e2b."""

import pytest

from e2b_serving import JAVASCRIPT
from internet import CDN, needs_internet

pytestmark = needs_internet

# Opens a connection to each name, and at each line of its input says which are still served.
HOLD = """
import http.client, ssl, sys
context = ssl._create_unverified_context()
held = [http.client.HTTPSConnection(name, context=context) for name in sys.argv[1:]]
def is_served(connection):
    try:
        connection.request("GET", "/")
        connection.auto_open = False
        return connection.getresponse().read()
    except (OSError, http.client.HTTPException):
        return False
for line in sys.stdin:
    print(*[connection.host for connection in held if is_served(connection)], flush=True)
"""


@pytest.fixture
def served(e2b, serve, internet):
    serve.hutch.env["SSL_CERT_FILE"] = f"{internet.folder}/ca.pem"
    return e2b()


def test_javascript(served):
    served.javascript(JAVASCRIPT / "net_network.test.mjs")


def test_a_random_placeholder_works_only_for_a_request_that_sends_it(served):
    secret = {"name": "key", "value": "a true value", "randomizedPlaceholder": True}
    token = served.http("POST", "/secrets", secret)[1]["placeholder"]
    headers = {"X-Key": f"Bearer {token}", "X-By-Name": "${e2b.secrets.key}"}
    box = served.create(envVars={"TOKEN": token}, network={
        "rules": {"ok.test": [{"transform": {"headers": headers}}]}})["sandboxID"]

    def echoed(value):
        page = served.hutch.inside(box, f'curl -fsS -H "X-Key: {value}" https://ok.test/headers')
        return [line for line in page.splitlines() if line.startswith("X-")]

    assert echoed("Bearer $TOKEN") == ["X-Key: Bearer [REDACTED]**"]
    assert echoed("$TOKEN") == []
    assert served.http("DELETE", "/secrets/key")[0] == 204
    assert echoed("Bearer $TOKEN") == []


def test_an_update_cuts_only_what_it_denies_or_has_a_new_rule_for(served):
    rule = [{"transform": {"headers": {"X-Team": "blue"}}}]
    rules = {"pkg.test": rule}
    box = served.create(network={"rules": rules})["sandboxID"]
    holder = served.hutch.start("exec", box, "--", "python3", "-c", HOLD, "blob.test", "ok.test",
                                "other.test", "pkg.test")

    def held_after(**network):
        assert served.http("PUT", f"/sandboxes/{box}/network", network)[0] == 204
        print(file=holder.stdin, flush=True)
        return holder.stdout.readline().split()

    assert held_after(rules=rules) == ["blob.test", "ok.test", "other.test", "pkg.test"]
    rules["other.test"] = rule
    assert held_after(rules=rules) == ["blob.test", "ok.test", "pkg.test"]
    assert held_after(rules=rules, denyOut=[CDN]) == ["blob.test"]
    assert held_after(allow_internet_access=False) == []


def test_deleting_a_secret_cuts_the_connections_that_used_it(served):
    names = "ok", "other"
    for name in names:
        served.http("POST", "/secrets", {"name": name, "value": f"the value of {name}"})
    box = served.create(network={"rules": {
        f"{name}.test": [{"transform": {"headers": {"X-Key": f"${{e2b.secrets.{name}}}",
                                                    "X-Team": "blue"}}}]
        for name in names}})["sandboxID"]
    holder = served.hutch.start("exec", box, "--", "python3", "-c", HOLD, "ok.test", "other.test")

    def held():
        print(file=holder.stdin, flush=True)
        return holder.stdout.readline().split()

    assert held() == ["ok.test", "other.test"]
    assert served.http("POST", "/secrets/other", {"value": "a newer value"})[0] == 200
    assert served.http("DELETE", "/secrets/ok")[0] == 204
    assert held() == ["other.test"]


@pytest.mark.parametrize("first_hosts, cafile", [
    (["pkg.test"], None), ([], "/sys/hutch/trust/bundle.pem"),
])
def test_a_running_program_finds_a_later_rule_s_authority(served, first_hosts, cafile):
    rule = [{"transform": {"headers": {"X-Team": "blue"}}}]
    box = served.create(network={"rules": dict.fromkeys(first_hosts, rule)})["sandboxID"]
    program = served.hutch.start("exec", box, "--", "python3", "-uc", f"""
import ssl, urllib.request
print("up"), input()
context = ssl.create_default_context(cafile={cafile!r})
print(urllib.request.urlopen("https://ok.test/headers", context=context).read())""")
    assert program.stdout.readline() == "up\n"
    assert served.http("PUT", f"/sandboxes/{box}/network", {"rules": {"ok.test": rule}})[0] == 204
    print(file=program.stdin, flush=True)
    assert "X-Team: blue" in program.stdout.readline()
