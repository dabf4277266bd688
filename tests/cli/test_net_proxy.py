"""Boxes behind the host's proxy, which is the made-up Internet's tinyproxy or a mock."""

import base64
import shutil
import socket
import subprocess
import threading

import pytest

from internet import CDN, PRIVATE, needs_internet

pytestmark = [needs_internet,
              pytest.mark.skipif(not shutil.which("tinyproxy"), reason="it needs tinyproxy")]

PASSWORD = "open-sesame"
TOKEN = base64.b64encode(f"worker:{PASSWORD}".encode()).decode()
URL = "http://worker:open%2Dsesame@proxy.test:3128/"
BEHIND = {"HTTPS_PROXY": URL, "http_proxy": URL}
CURL = "curl -sS --cacert /ca.pem"


@pytest.fixture
def asked(internet):
    """The request lines that tinyproxy has had during this test, less their version."""
    log = internet.folder / "proxy.log"
    start = log.stat().st_size
    return lambda: [line.split("): ")[1].rpartition(" ")[0]
                    for line in log.read_text()[start:].splitlines() if ": Request (" in line]


def denials(hutch, box):
    return {(entry["host"], entry["port"]): entry["reason"]
            for entry in hutch.json("network", "log", box, "--json") if not entry["allowed"]}


@pytest.mark.parametrize("flags", [[], ["--allow", "far.test"]])
def test_a_host_that_only_the_proxy_knows_is_reached(hutch, internet, asked, flags):
    script = f"{CURL} https://far.test far.test/a far.test/b"
    assert hutch.sh(script, *flags, *internet.trust).returncode == 6
    done = hutch.sh(script, *flags, *internet.trust, env=BEHIND)
    assert done.stdout == "hello far.test" * 3, done.stderr
    assert asked() == ["CONNECT far.test:443", "GET http://far.test/a", "GET http://far.test/b"]


def test_bodies_git_and_a_server_that_speaks_first(hutch, machines, internet):
    box = machines(*internet.trust, env={"ALL_PROXY": f"worker:{PASSWORD}@{PRIVATE}:3128"})
    assert hutch.inside(box, f"""set -e
        head -c 500000 /dev/urandom >data
        for url in far.test https://far.test; do
            {CURL} --data-binary @data $url | cmp - data
        done
        git clone -q http://far.test/repo.git && cat repo/file
        bash -c 'head -1 </dev/tcp/far.test/25'""") == "seeded\nhello\n"


def test_a_resolver_that_never_answers_does_not_keep_a_name_from_the_proxy(hutch):
    done = hutch.sh("RES_OPTIONS=timeout:30 curl -sS far.slow.test", env=BEHIND)
    assert done.stdout == "hello far.slow.test"


def test_the_policy_judges_before_the_proxy_is_asked(hutch, machines, asked):
    box = machines("--allow", "far.test:443", env=BEHIND)
    hutch.inside(box, f"! curl -s far.test && ! curl -s ok.test && ! curl -s {CDN}")
    assert asked() == []
    assert denials(hutch, box) == dict.fromkeys(
        [("far.test", 80), ("ok.test", None), (CDN, 80)], "not on the allow list")


def test_the_proxy_is_no_way_to_a_closed_address(hutch, machines, internet, asked):
    box = machines(*internet.trust, env=BEHIND)
    hutch.inside(box, f"""
        for words in private.test loopback.test wiki.corp wiki {PRIVATE} 241.0.9.9 \
                '-x {PRIVATE}:3128 far.test' '-x far.test:80 private.test' \
                '-p -x far.test:80 far.test' '-H Host:private.test far.test' \
                '-H Host:private.test {CDN}' '-H Host:[::1] far.test' '-X TRACE far.test' \
                '--http2-prior-knowledge far.test' \
                '--connect-to ::far.test: https://private.test' \
                '--connect-to ::{CDN}: https://private.test'; do
            ! {CURL} -f $words || exit
        done""")
    assert asked() == ["CONNECT far.test:443", f"CONNECT {CDN}:443"]
    assert not [line for line in internet.saw() if line.startswith(("http", "tls"))]

    hutch.ok("network", "set", box, "--allow", "private:wiki.corp", "--allow",
             "private:private.test", env=BEHIND)
    assert hutch.inside(box, "curl -sS wiki.corp private.test") == \
        "hello wiki.corphello private.test"
    assert asked()[2:] == ["GET http://wiki.corp/"]
    address = hutch.inside(box, "getent ahostsv4 wiki.corp").split()[0]
    hutch.ok("network", "set", box, "--network", "all", env=BEHIND)
    assert hutch("exec", box, "--", "curl", "-H", "Host: wiki.corp", address).returncode == 7


def test_a_denied_address_is_not_reached_by_name(hutch, machines, asked):
    """The host cannot tell where far.test leads."""
    box = machines("--network", "all", "--allow", f"deny:{CDN}", env=BEHIND)
    script = f"for host in {CDN} ok.test far.test blob.test; do curl -s $host; done"
    assert hutch.inside(box, script) == "hello blob.test"
    assert asked() == ["GET http://blob.test/"]


def test_denying_a_closed_range_leaves_names_to_the_proxy(hutch, machines, asked):
    box = machines("--network", "all", "--allow", "deny:10.0.0.0/8", "--allow",
                   "deny:192.168.1.0/24", env=BEHIND)
    script = "for host in far.test private.test wiki.corp; do curl -s $host; done; true"
    assert hutch.inside(box, script) == "hello far.test"
    hutch.ok("network", "set", box, "--network", "all", "--allow", "deny:10.0.0.0/7", env=BEHIND)
    assert hutch.inside(box, script) == ""
    assert asked() == ["GET http://far.test/"]


def test_no_proxy_and_other_ports_go_directly(hutch, machines, asked):
    box = machines(env={**BEHIND, "NO_PROXY": "::1, .pkg.test,git.test:80,203.0.113.11/32"})
    hutch.inside(box, "curl -fsS pkg.test a.pkg.test git.test blob.test 203.0.113.11")
    assert asked() == []
    hutch.inside(box, "curl -fsSk notpkg.test https://git.test ok.test:8080")
    assert asked() == ["GET http://notpkg.test/", "CONNECT git.test:443", "CONNECT ok.test:8080"]
    assert denials(hutch, box) == {}


@pytest.mark.parametrize("proxy, url, code, reason", [
    (URL, "https://banned.test", 7, "banned.test:443: the proxy refused it (403)"),
    (URL, "far.test:8080", 7, "far.test:8080: the proxy refused it (403)"),
    (URL, "far.test:9", 7, "far.test:9: the proxy could not reach it (500)"),
    (URL, "banned.test", 22, "banned.test:80: the proxy or the server refused it (403)"),
    ("proxy.test:3128", "https://ok.test", 7, "the proxy wants a valid password (407)"),
    ("proxy.test:3128", "far.test", 22, "far.test:80: the proxy wants a valid password (407)"),
    ("proxy.test:9", "https://ok.test", 7, "ok.test:443: the proxy cannot be reached"),
    ("missing.test", "ok.test", 7, "ok.test:80: the proxy cannot be reached"),
    ("proxy.test:25", "https://ok.test", 7, "the proxy gave no answer in HTTP"),
])
def test_a_failed_run_says_what_the_proxy_did(hutch, proxy, url, code, reason):
    done = hutch.sh(f"curl -fs {url}", env={"all_proxy": proxy})
    assert done.returncode == code
    assert reason in done.stderr and "hint: check HTTPS_PROXY" in done.stderr


def test_a_machine_follows_whoever_started_it_or_set_its_network(hutch, machines):
    box = machines()

    def reaches(**options):
        return hutch("exec", box, "curl", "far.test", **options).returncode == 0

    assert not reaches(env=BEHIND)
    hutch.ok("network", "set", box, "--network", "all", env=BEHIND)
    assert reaches()
    hutch.ok("stop", box)
    hutch.ok("start", box)
    assert not reaches()


def test_each_run_follows_its_own_variables_with_spares_on(hutch):
    for env, code in [(BEHIND, 0), ({}, 6)] * 4:
        assert hutch.sh("curl -s far.test", env={**env, "HUTCH_SPARES": "3"}).returncode == code


def test_the_password_is_in_no_box_report_or_file(hutch, machines, home):
    box = machines(env=BEHIND)
    hutch.ok("network", "set", box, "--network", "all", env=BEHIND)
    shown = hutch.inside(box, """
        curl -sS far.test/headers far.test/headers banned.test; env
        cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; true""", env=BEHIND)
    assert shown.count("Host: far.test") == 2
    doctor = hutch.ok("doctor", env=BEHIND)
    assert "HTTPS_PROXY is proxy.test port 3128, with a password; http_proxy is" in doctor
    shown += doctor + hutch.ok("inspect", box, "--json") + hutch.ok("network", "log", box)
    assert "sesame" not in shown and TOKEN not in shown
    assert not subprocess.run(["grep", "-rlsF", "-Dskip", "-e", "sesame", "-e", TOKEN, home],
                              capture_output=True).stdout


def test_an_error_page_that_quotes_the_password_is_withheld(hutch):
    requests = []

    def quote(listener):
        with listener.accept()[0] as client, client.makefile("rb") as lines:
            requests.append(b"".join(iter(lines.readline, b"\r\n")))
            client.sendall(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 503 No\r\nRetry-After: 1\r\n"
                           b"Content-Length: %d\r\n\r\n%s" % (len(requests[0]), requests[0]))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=quote, args=[listener], daemon=True).start()
        proxy = f"worker:{PASSWORD}@localhost:{listener.getsockname()[1]}"
        page = hutch.sh("curl -si --ignore-content-length far.test", env={"HTTP_PROXY": proxy})
    assert TOKEN.encode() in requests[0] and TOKEN not in page.stdout
    assert "503" in page.stdout and "Retry-After: 1" in page.stdout and "withheld" in page.stdout


@pytest.mark.parametrize("value", ["socks5://me:sesame@proxy.test", "http://me:sesame"])
def test_doctor_names_a_variable_that_is_ignored(hutch, value):
    env = {"ALL_PROXY": value}
    doctor = hutch.ok("doctor", env=env)
    assert "ALL_PROXY is ignored" in doctor and "sesame" not in doctor
    assert hutch.sh("curl -s ok.test", env=env).stdout == "hello ok.test"
