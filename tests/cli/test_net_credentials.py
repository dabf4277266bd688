"""Values that are added outside the box. Each key is made up, and each server is a mock's."""

import base64
import json
import os
import signal
import uuid
from pathlib import Path
from urllib.parse import quote

import pytest

from harness import eventually
from internet import CDN, needs_internet
from machines import inspect

pytestmark = needs_internet

API, URL = "ok.test:8443", "https://ok.test:8443"
BEARER = '-H "Authorization: Bearer $KEY"'
TALK = """
import os, socket, ssl, sys
KEY = os.environ.get("KEY", "")
def connect(name="ok.test", address=None):
    plain = socket.create_connection((address or name, 8443))
    return ssl.create_default_context().wrap_socket(plain, server_hostname=name)
def get(path="/", host="ok.test:8443", more=""):
    return f"GET {path} HTTP/1.1\\r\\nHost: {host}\\r\\nX-Key: {KEY}\\r\\n{more}\\r\\n"
def talk(text, tls=None):
    tls = tls or connect()
    tls.sendall(text.encode())
    print(tls.makefile("rb").read().decode())
def open_websocket():
    ws, greeting, first = connect(), b"", 0
    ws.sendall(get("/socket", more="Connection: Upgrade\\r\\nUpgrade: websocket\\r\\n"
        "Sec-WebSocket-Key: a\\r\\nSec-WebSocket-Extensions: permessage-deflate\\r\\n").encode())
    frames = ws.makefile("rb")
    while frames.readline() != b"\\r\\n":
        pass
    while not first & 0x80:
        first, size = frames.read(2)
        greeting += frames.read(size)
    return ws, frames, greeting.decode()
CLOSE = "Connection: close\\r\\n"
"""


@pytest.fixture
def key(hutch, internet):
    value = f"sk-ant-api03-{uuid.uuid4().hex}+/Zz"
    hutch.env.update(KEY=value, SSL_CERT_FILE=f"{internet.folder}/ca.pem")
    return value


@pytest.fixture
def keyed(machines, internet, key):
    """Makes a machine that trusts the mocks too, as a real one trusts the real Internet."""
    def make(*flags, hosts=API):
        return machines("--credential", f"KEY@{hosts}", *internet.trust,
                        "-e", "SSL_CERT_FILE=/ca.pem", *flags)
    return make


@pytest.fixture
def requests(internet):
    return lambda: [json.loads(line[4:]) for line in internet.saw() if line.startswith("api ")]


@pytest.fixture
def python(hutch):
    return lambda box, code: hutch.ok("exec", box, "python3", "-c", TALK + code)


def injector_of(hutch, box):
    keeper = inspect(hutch, box)["keeperPid"]
    children = Path(f"/proc/{keeper}/task/{keeper}/children").read_text().split()
    return [int(pid) for pid in children
            if Path(f"/proc/{pid}/comm").read_text() == "hutch-injector\n"]


def denials(hutch, box):
    return [row["reason"] for row in hutch.json("network", "log", box, "--json") if row["reason"]]


def test_the_server_gets_the_value_and_the_box_a_placeholder(hutch, keyed, key, requests):
    box = keyed("--allow", "")
    placeholder = hutch.inside(box, 'printf %s "$KEY"')
    assert placeholder.startswith("sk-ant-api03-") and len(placeholder) == len(key)
    assert placeholder != key and placeholder != hutch.inside(keyed(), 'printf %s "$KEY"')

    hutch.inside(box, f"""curl -fsS {BEARER} -H "X-Two: $KEY,$KEY" "{URL}/a?key=$KEY&b=1"
        curl -fsS -u "me:$KEY" {URL}/basic; curl -fsS -d "$KEY" {URL}/$KEY""")
    first, basic, elsewhere = requests()
    assert first["headers"]["authorization"] == f"Bearer {key}"
    assert first["headers"]["x-two"] == f"{key},{key}"
    assert first["path"] == f"/a?key={quote(key, safe='')}&b=1"
    assert base64.b64decode(basic["headers"]["authorization"][6:]).decode() == f"me:{key}"
    assert (elsewhere["path"], elsewhere["body"]) == (f"/{placeholder}", placeholder)

    uses = [(row["credential"], row["request"], row["count"])
            for row in hutch.json("network", "log", box, "--json") if row["request"]]
    assert sorted(uses) == [("KEY", "GET /a", 1), ("KEY", "GET /basic", 1)]
    assert "GET /a with KEY" in hutch.ok("network", "log", box)
    assert inspect(hutch, box)["credentials"] == {"KEY": [API]}


def test_a_one_shot_box_has_it_from_its_first_command(hutch, key, requests):
    for _ in range(3):
        assert hutch.sh(f"curl -fsS {BEARER} {URL}", "--credential", f"KEY@{API}").returncode == 0
    assert [seen["headers"]["authorization"] for seen in requests()] == [f"Bearer {key}"] * 3


def test_a_header_rule_joins_a_credential_and_goes_with_a_fork(hutch, keyed, key, requests):
    rule = f"headers:{API}=set X-Team: team-blue\nset X-Pin: 1234\nredact 1234\nremove Accept"
    fork = hutch.ok("fork", keyed("--credential", rule)).strip()
    echo = json.loads(hutch.inside(fork, f"curl -fsS {BEARER} -H 'X-Team: red' {URL}"))["headers"]
    assert (echo["x-team"], echo["x-pin"]) == ("team-blue", "****")
    hutch.ok("update", fork, "--revoke", f"headers:{API}")
    hutch.inside(fork, f"curl -fsS -H 'X-Team: red' {URL}")
    ruled, revoked = (seen["headers"] for seen in requests())
    assert (ruled["authorization"], ruled["x-pin"]) == (f"Bearer {key}", "1234")
    assert "accept" not in ruled and revoked["x-team"] == "red"


SEARCH = r"""
import os, re, sys
needle = bytes.fromhex(input())[::-1]
def memory(pid):
    with open(f"/proc/{pid}/mem", "rb") as mem:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", open(f"/proc/{pid}/maps").read()):
            yield os.pread(mem.fileno(), int(end, 16) - int(start, 16), int(start, 16))
def holds(pieces):
    try:
        return any(needle in piece for piece in pieces())
    except OSError:
        return False
others = [pid for pid in os.listdir("/proc") if pid.isdigit() and int(pid) != os.getpid()]
files = [f"{top}/{name}" for root in ("/workspace", "/tmp", "/etc", "/var", "/sys", "/run")
         for top, _, names in os.walk(root) for name in names if os.path.isfile(f"{top}/{name}")]
print(any(holds(lambda: memory(pid)) for pid in others),
      any(holds(lambda: [open(file, "rb").read()]) for file in files))
"""


def test_the_value_is_nowhere_in_the_box_or_its_snapshot(hutch, home, keyed, machines, key,
                                                         internet, snapshots):
    def search(box):
        hutch.ok("proc", "start", box, "--name", "user", "--ready-log", "up", "--", "sh", "-c",
                 f"env >env; curl -fisS {BEARER} {URL} >answer && echo up; sleep 600")
        return hutch.ok("exec", box, "python3", "-c", SEARCH, input=key[::-1].encode().hex())

    box = keyed()
    assert search(box) == "False False\n"
    copy = machines("--from", snapshots(box), "--inherit-secrets")
    assert inspect(hutch, copy)["credentials"] == {} and hutch.inside(copy, "echo $KEY") == "\n"
    assert key not in hutch.ok("inspect", box) + hutch.ok("network", "log", box, "--json")
    hutch.ok("rm", box)
    assert not any(key.encode() in path.read_bytes() for path in home.glob("hutch.db*"))

    plain = machines("-e", "KEY", *internet.trust, "-e", "CURL_CA_BUNDLE=/ca.pem")
    assert search(plain) == "True True\n"


def test_no_mount_shows_the_box_where_its_value_is_stored(hutch, home, machines, key):
    mount = ("--mount", f"{home.parent}:/outer")
    credential = ("--credential", f"KEY@{API}")
    for words in (("create", *mount, *credential), ("update", machines(*mount), *credential)):
        assert "would show the box its credentials" in hutch(*words).stderr
    hutch.ok("rm", "--all")
    assert hutch.sh("grep -rlsF -f - /outer", *mount, *credential, input=key).stdout == ""


@pytest.mark.parametrize("page", ["plain", "bytewise", "gzip", "deflate", "unframed"])
def test_an_echo_is_redacted(hutch, keyed, key, page):
    script = (f'curl -fisS --compressed {BEARER} "{URL}/{page}?key=$KEY";'
              f'echo; curl -fsS -u "me:$KEY" {URL}/{page}')
    output = hutch.inside(keyed(), script)
    assert key[13:40] not in output
    first, second = (json.loads(line) for line in output.splitlines() if line.startswith("{"))
    assert first["headers"]["authorization"].startswith("Bearer [REDACTED]*")
    assert first["path"].startswith(f"/{page}?key=[REDACTED]*")
    assert second["headers"]["authorization"].startswith("Basic [REDACTED]*")


def test_an_answer_that_cannot_be_read_or_was_cut_does_not_pass_as_whole(hutch, keyed):
    box = keyed()
    assert "compression could hide the value" in hutch.inside(box, f"curl -sS {BEARER} {URL}/br")
    assert hutch("exec", box, "curl", "-sS", f"{URL}/cut").returncode in (18, 56)


def test_a_redirect_takes_the_value_only_to_its_own_hosts(hutch, keyed, key, requests):
    box = keyed()
    for page in ("away", "again"):
        hutch.inside(box, f'curl -fsS --location-trusted {BEARER} "{URL}/{page}?key=$KEY"')
    _, away, _, again = requests()
    assert away["headers"]["host"] == "blob.test:8443" and key[13:40] not in json.dumps(away)
    assert again["path"] == f"/landed?key={quote(key, safe='')}"


def test_another_host_at_the_same_address_is_not_decrypted(keyed, python, key, requests):
    said = python(keyed(), f"""
for name in ("ok.test", "other.test"):
    tls = connect(name, "{CDN}" if name == "other.test" else None)
    print(tls.getpeercert()["issuer"][0][0][1][:15], file=sys.stdout)
    talk(get(host=name + ":8443", more=CLOSE), tls)""")
    assert said.startswith("hutch authority\n") and "\ntest\n" in said
    assert [seen["headers"]["x-key"] == key for seen in requests()] == [True, False]


def test_plain_http_never_gets_the_value(hutch, keyed, key, internet):
    box = keyed(hosts="ok.test:8080,ok.test")
    echo = 'curl -fsS "http://ok.test:8080/?key=$KEY"; curl -fsS "http://ok.test/?key=$KEY"'
    hutch.inside(box, echo)
    assert len([line for line in internet.saw() if "?key=sk-" in line]) == 2
    assert key[13:40] not in "".join(internet.saw())


@pytest.mark.parametrize("text, status", [
    ('get(host="other.test:8443")', 421),
    ('get(host="ok.test:8443@other.test")', 421),
    ('get(host="ok.test:1")', 421),
    (r'get(more="Host: other.test\r\n")', 421),
    (r'f"GET / HTTP/1.0\r\nX-Key: {KEY}\r\n\r\n"', 421),
    ('get("https://other.test:8443/")', 403),
    ('get().replace("GET", "TRACE")', 403),
    ('get("other.test:443").replace("GET", "CONNECT")', 403),
    (r'get(more="Content-Length: 4\r\nTransfer-Encoding: chunked\r\n") + "0\r\n\r\n"', 400),
    (r'get(more="Content-Length: 0\r\nContent-Length: 4\r\n")', 400),
    (r'get(more="Transfer-Encoding: gzip, chunked\r\n") + "0\r\n\r\n"', 400),
    (r'get(more="X: a\rHost: other.test\r\n")', 400),
    (r'get(more="X: " + "a" * 70000 + "\r\n")', 400),
])
def test_a_request_that_might_go_elsewhere_is_refused(hutch, keyed, python, requests, text, status):
    box = keyed()
    assert python(box, f"talk({text})").startswith(f"HTTP/1.1 {status} ")
    assert requests() == [] and len(denials(hutch, box)) == 1


def test_a_smuggled_request_cannot_swallow_the_next_one(keyed, python, machines, key, internet,
                                                        requests):
    code = r"""
inner = f"POST /comment HTTP/1.1\r\nHost: ok.test\r\nContent-Length: {len(get('/next'))}\r\n"
inner += CLOSE + "\r\n"
talk(get(more=f"Content-Length: {len(inner)}\r\n") + inner + get("/next"))"""
    python(keyed(), code)
    assert [seen["path"] for seen in requests()] == ["/"]
    python(machines("-e", "KEY", *internet.trust, "-e", "SSL_CERT_FILE=/ca.pem"), code)
    assert key in requests()[-1]["body"]


def test_each_pipelined_request_is_checked(keyed, python, requests):
    said = python(keyed(), """
talk(get("/a").replace("GET", "HEAD") + get("/b") + get("/c", "other.test") + get("/d"))""")
    assert said.count("HTTP/1.1 200 ") == 2 and "HTTP/1.1 421 " in said
    assert [seen["path"] for seen in requests()] == ["/a", "/b"]


@pytest.mark.parametrize("host, trusted, problem", [
    ("ok.test", False, "self-signed certificate"), ("in-hosts.test", True, "hostname mismatch"),
])
def test_a_server_that_is_not_verified_gets_nothing(hutch, keyed, requests, host, trusted, problem):
    if not trusted:
        del hutch.env["SSL_CERT_FILE"]
    box = keyed(hosts=f"{host}:8443")
    done = hutch("exec", box, "sh", "-c", f"curl -ksS --fail-with-body {BEARER} https://{host}:8443")
    assert f"bad certificate: {problem}" in done.stdout
    assert f"denied {host}:8443: bad certificate: {problem}" in done.stderr
    assert requests() == []


def test_an_update_brings_the_caller_s_authorities(hutch, keyed):
    authorities = hutch.env.pop("SSL_CERT_FILE")
    box = keyed()
    assert hutch("exec", box, "curl", "-f", URL).returncode == 22
    hutch.ok("update", box, "--credential", "KEY", env={"SSL_CERT_FILE": authorities})
    hutch.ok("update", box, "--name", "renamed")
    hutch.ok("exec", box, "curl", "-f", URL)


def test_the_authority_is_the_machine_s_own_and_vouches_only_for_its_hosts(hutch, keyed):
    show = ("openssl crl2pkcs7 -nocrl -certfile $NODE_EXTRA_CA_CERTS | "
            "openssl pkcs7 -print_certs -text")
    one, other = (hutch.inside(keyed(hosts=f"{API},*.pkg.test"), show) for _ in range(2))
    assert one != other and "PRIVATE" not in one
    permitted = one.partition("Name Constraints: critical")[2].partition("Excluded:")[0]
    assert permitted.split() == ["Permitted:", "DNS:ok.test", "DNS:pkg.test"]


def test_a_rule_narrows_a_host_by_method_and_path(hutch, keyed, key, requests):
    box = keyed("--allow", "", hosts=f"get|HEAD {API}/repos/me/,POST https://{API}/v*/chat")

    def status(method, path, more=BEARER):
        return hutch.inside(box, f"curl -s -o /dev/null -w %{{http_code}} --path-as-is {more} "
                                 f"-X {method} '{URL}{path}'")

    allowed = [("GET", "/repos/me"), ("GET", "/repos/me/a%2Fb?up=../.."), ("POST", "/v1/chat")]
    refused = [("DELETE", "/repos/me"), ("GET", "/repos/men"), ("GET", "/v1/chat"),
               *(("GET", f"/repos/me/{up}/you") for up in ("..", "%2e%2E", "..;", "%252e%252e"))]
    assert [status(*one) for one in allowed + refused] == ["200"] * 3 + ["403"] * len(refused)
    assert status("POST", "/v1/chat", f"{BEARER} -H 'X-HTTP-Method-Override: DELETE'") == "403"
    assert status("GET", "/public", "") == "403" and len(requests()) == 3

    hutch.ok("network", "set", box, "--allow", "ok.test")
    assert (status("GET", "/public", ""), status("GET", "/public")) == ("200", "403")
    hutch.ok("network", "set", box, "--network", "none")
    assert hutch("exec", box, "curl", URL).returncode != 0 and len(requests()) == 4


def test_streams_uploads_and_websockets(hutch, keyed, python, key, requests):
    box = keyed()
    said = python(box, r"""
stream = connect()
stream.sendall(get("/events", more=CLOSE).encode())
lines = stream.makefile("rb")
while lines.readline() != b"data: first\n":
    pass
talk(get("/next", more=CLOSE))
assert b"second" in lines.read()

ws, frames, greeting = open_websocket()
print(greeting)
ws.sendall(b"\x81\x83\0\0\0\0sk-")
assert frames.read(5) == b"\x81\x03sk-"
""")
    greeting = json.loads(said.splitlines()[-1])["headers"]
    assert greeting["x-key"].startswith("[REDACTED]") and "sec-websocket-extensions" not in greeting
    assert requests()[-1]["headers"]["x-key"] == key

    hutch.inside(box, f"""set -e; head -c 20M /dev/urandom >big
        curl -fsS --http2 --data-binary @big {URL}/mirror | cmp - big
        curl -fsS -X POST -T - {URL}/mirror <big | cmp - big
        curl -fsS -Z --parallel-max 100 -o /dev/null {BEARER} '{URL}/[1-200]'""")


def test_git_sends_it_as_a_password(hutch, keyed, key, requests):
    assert hutch.inside(keyed(), f"""git clone -q https://git:$KEY@{API}/repo.git && cat repo/file
                                  """) == "seeded\n"
    assert base64.b64decode(requests()[-1]["headers"]["authorization"][6:]) == f"git:{key}".encode()


def test_it_is_changed_and_revoked_under_a_running_program(hutch, keyed, key, requests):
    box = keyed("--allow", "")
    program = hutch.start("exec", box, "python3", "-uc", TALK + """
import http.client
client = http.client.HTTPSConnection("ok.test", 8443)
for line in sys.stdin:
    try:
        client.request("GET", "/", headers={"X-Key": KEY})
        print(client.getresponse().read()[:1].decode())
    except OSError:
        print("cut")
        client.close()""")

    def sent():
        program.stdin.write("\n")
        program.stdin.flush()
        return program.stdout.readline() == "{\n" and requests()[-1]["headers"]["x-key"]

    assert sent() == key
    hutch.ok("update", box, "--credential", "KEY", env={"KEY": " another-length\r\n"})
    assert sent() == "another-length"
    hutch.ok("update", box, "--revoke", "KEY")
    assert not sent() and not sent() and injector_of(hutch, box) == []
    assert hutch.inside(box, "echo $KEY") == "\n"
    hutch.ok("update", box, "--credential", f"KEY@{API},other.test:8443=third")
    assert sent() == "third"
    hutch.inside(box, f"curl -fsS {BEARER} https://other.test:8443")
    assert requests()[-1]["headers"]["authorization"] == "Bearer third"


def test_revoking_a_header_rule_cuts_its_websocket(hutch, keyed):
    box = keyed("--credential", f"headers:{API}=set X-Pin: 1234")
    program = hutch.start("exec", box, "python3", "-uc", TALK + r"""
KEY = "unused"
ws, frames, _ = open_websocket()
for line in sys.stdin:
    try:
        ws.sendall(b"\x81\x81\0\0\0\0.")
        print(frames.read(3) == b"\x81\x01.")
    except OSError:
        print(False)""")

    def is_open():
        print(file=program.stdin, flush=True)
        return json.loads(program.stdout.readline().lower())

    assert is_open()
    hutch.ok("update", box, "--credential", f"headers:{API}=set x-pin: 5678")
    assert is_open()
    hutch.ok("update", box, "--revoke", f"headers:{API}")
    assert not is_open()


@pytest.mark.parametrize("is_stopped", [False, True])
def test_an_old_value_is_gone_from_the_database(hutch, home, keyed, key, is_stopped):
    def is_stored(value):
        return any(value.encode() in path.read_bytes() for path in home.glob("hutch.db*"))

    box = keyed()
    if is_stopped:
        hutch.ok("stop", box)
    hutch.ok("update", box, "--credential", "KEY=the-second-value")
    assert is_stored("the-second-value") and not is_stored(key)
    hutch.ok("update", box, "--revoke", "KEY")
    assert not is_stored("the-second-value")


def test_it_outlasts_a_restart_a_fork_and_its_helper(hutch, keyed, machines, key, requests):
    plain = machines("--secret", "KEY")
    assert injector_of(hutch, plain) == []
    hutch.ok("update", plain, "--credential", f"KEY@{API}")
    assert inspect(hutch, plain)["secrets"] == {}

    box = keyed()
    hutch.ok("stop", box)
    hutch.ok("start", box, env={"KEY": ""})
    fork = hutch.ok("fork", box, env={"KEY": ""}).strip()
    [helper] = injector_of(hutch, box)
    os.kill(helper, signal.SIGKILL)
    eventually(lambda: not Path(f"/proc/{helper}").exists(), "the helper's end")
    for one in (plain, box, fork):
        hutch.inside(one, f"curl -fsS {BEARER} {URL}")
    assert [seen["headers"]["authorization"] for seen in requests()] == [f"Bearer {key}"] * 3

    [helper] = injector_of(hutch, box)
    os.kill(inspect(hutch, box)["keeperPid"], signal.SIGKILL)
    eventually(lambda: not Path(f"/proc/{helper}/fd/3").is_symlink(), "the helper to follow")


def test_it_goes_through_a_proxy_and_to_a_private_name(hutch, key, requests):
    behind = {"HTTPS_PROXY": "http://worker:open-sesame@proxy.test:3128"}
    done = hutch.sh(f"curl -fsS {BEARER} https://far.test/headers", "--allow", "",
                    "--credential", "KEY@far.test", env=behind)
    assert "Bearer [REDACTED]" in done.stdout, done.stderr

    script = f"curl -fsS {BEARER} https://private.test:8443"
    assert hutch.sh(script, "--credential", "KEY@private.test:8443").returncode == 6
    assert hutch.sh(script, "--credential", "KEY@private:private.test:8443").returncode == 0
    assert [seen["headers"]["authorization"] for seen in requests()] == [f"Bearer {key}"]


def test_it_takes_its_value_from_an_env_file(hutch, keyed, tmp_path, requests):
    (tmp_path / "env").write_text('\ufeffKEY="from-the-file"\r\nOTHER=kept\r\n')
    box = keyed("--env-file", tmp_path / "env")
    said = hutch.inside(box, f"curl -fsS {BEARER} {URL}; env") + hutch.ok("inspect", box)
    assert "OTHER=kept" in said and "from-the-file" not in said
    assert requests()[0]["headers"]["authorization"] == "Bearer from-the-file"


def test_a_key_finds_no_machine_with_a_credential_that_was_not_asked_for(hutch, machines, key):
    box = machines("--key", "k", "--credential", f"KEY@{API}")
    assert "but also the credential KEY" in hutch("create", "--key", "k").stderr
    assert machines("--key", "k", "--credential", "KEY@other.test") == box
    assert inspect(hutch, box)["credentials"] == {"KEY": ["other.test"]}
    hutch.ok("update", box, "--revoke", "KEY")
    assert machines("--key", "k") == box


def test_one_credential_does_not_go_to_another_s_host(hutch, keyed, key, requests):
    box = keyed("--credential", "OTHER@other.test:8443=other-value")
    hutch.inside(box, f'curl -fsS {BEARER} -H "X-Other: $OTHER" https://other.test:8443')
    [seen] = requests()
    assert seen["headers"]["x-other"] == "other-value" and key not in json.dumps(seen)


@pytest.mark.parametrize("flags, problem", [
    (["UNSET@ok.test"], "variable 'UNSET' has no value"),
    (["KEY"], "credential 'KEY' names no host"),
    (["KEY@"], "is not a host for a credential"),
    (["{key}@ok.test"], "must start with the name of a variable"),
    (["ghp_4a@ok.test"], "must start with the name of a variable"),
    (["KEY@*"], "too wide"), (["KEY@*.com"], "too wide"), (["KEY@*.co.uk"], "too wide"),
    (["KEY@*.github.io"], "too wide"), (["KEY@ok.test,*.amazonaws.com"], "too wide"),
    (["KEY@http://ok.test"], "only over HTTPS"),
    ([f"KEY@{CDN}"], "not an address"),
    (["KEY@ok.test={key}\nHost: other.test"], "cannot be sent in a header"),
    (["KEY@ok.test=another", "-e", "KEY"], "both a credential and a variable"),
    (["KEY@ok.test", "--network", "none"], "no network cannot use a credential"),
])
def test_bad_input_is_named_and_no_value_is(hutch, key, internet, flags, problem):
    done = hutch("create", "--credential", *(flag.format(key=key) for flag in flags))
    assert done.returncode != 0 and problem in done.stderr and key[13:] not in done.stderr
    assert hutch.json("ls", "--json") == [] and internet.saw() == []
