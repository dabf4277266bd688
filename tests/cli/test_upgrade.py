"""After an upgrade, this build drives the machines that a release made, while that release's
keepers and guests still run. The releases are in tests/released/commits."""

import json
import os
import subprocess
import urllib.request
from pathlib import Path
from typing import Callable, Iterator

import pytest

from harness import PATIENCE, SOURCE, Hutch, eventually, leftovers
from machines import inspect

RELEASED = SOURCE / "tests" / "released"
VERSIONS = [line.split()[0] for line in (RELEASED / "commits").read_text().splitlines()]
Release = Callable[..., str]


@pytest.fixture(scope="module")
def programs() -> Path:
    done = subprocess.run([RELEASED / "programs"], stdout=subprocess.PIPE, text=True)
    if done.returncode == 77:
        pytest.skip(done.stdout)
    assert done.returncode == 0
    return Path(done.stdout.strip())


@pytest.fixture
def home(tmp_path: Path) -> Path:
    return tmp_path / "home"  # a new one, so that the release is the first to open it


@pytest.fixture(params=VERSIONS)
def old(request: pytest.FixtureRequest, programs: Path, hutch: Hutch) -> Iterator[Release]:
    """Runs the release's `hutch`, which must succeed, and returns its output."""
    def run(*words: object) -> str:
        done = subprocess.run([programs / request.param / "hutch", *map(str, words)], text=True,
                              env=hutch.env, stdin=subprocess.DEVNULL, capture_output=True,
                              timeout=PATIENCE)
        assert done.returncode == 0, done.stderr
        return done.stdout

    yield run
    hutch.ok("rm", "--all")


@pytest.fixture
def project(tmp_path: Path) -> Path:
    (tmp_path / "project" / "src").mkdir(parents=True)
    for name in ("edited", "deleted", "kept", "src/both"):
        (tmp_path / "project" / name).write_text("first\n")
    return tmp_path / "project"


@pytest.fixture
def box(old: Release, project: Path, programs: Path) -> str:
    """A running machine of the release's, with changes that it has not applied."""
    made = json.loads(old("create", "--json", "--name", "dev", "--key", "the-key", "--network",
                          "none", "--secret", "WORD=swordfish", "--mount",
                          f"{project}:/workspace:cow"))
    assert programs in Path(f"/proc/{made['keeperPid']}/exe").readlink().parents
    old("exec", "dev", "--", "sh", "-c", "echo second >edited; rm deleted; echo new >src/added")
    return made["id"]


def contents(folder: Path) -> dict[str, str]:
    return {str(path.relative_to(folder)): path.read_text()
            for path in folder.rglob("*") if path.is_file()}


def use_tools(hutch: Hutch, *calls: tuple[str, dict]) -> list[str]:
    """What MCP's tools say, called one after another in the machine `dev`."""
    server = hutch.start("mcp", "dev")

    def ask(method: str, **params: object) -> dict:
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}),
              file=server.stdin, flush=True)
        line = server.stdout.readline()
        assert line, server.stderr.read()
        return json.loads(line)["result"]

    ask("initialize", protocolVersion="2025-11-25")
    results = [ask("tools/call", name=name, arguments=arguments) for name, arguments in calls]
    server.communicate(timeout=PATIENCE)
    assert not any(result["isError"] for result in results), results
    return [result["content"][0]["text"] for result in results]


def test_commands_run(hutch: Hutch, box: str, project: Path) -> None:
    keeper = inspect(hutch, "dev")["keeperPid"]
    assert hutch.sh("echo new", "--network", "none").stdout == "new\n"
    hutch.ok("gc")
    assert hutch.inside("dev", "cat edited; whoami; echo $WORD") == "second\nroot\n[REDACTED]\n"
    assert hutch.ok("exec", "dev", "--", "cat", input="piped") == "piped"
    assert hutch("exec", "dev", "--", "sh", "-c", "exit 7").returncode == 7
    assert hutch("exec", "dev", "--timeout", "100ms", "--", "sleep", "600").returncode == 124

    hutch.ok("pause", "dev")
    assert inspect(hutch, "dev")["state"] == "paused"
    hutch.ok("resume", "dev")
    assert hutch.ok("create", "--key", "the-key", "--network", "none",
                    "--mount", f"{project}:/workspace:cow").strip() == box
    assert hutch.inside("dev", "echo $WORD") == "[REDACTED]\n"
    assert inspect(hutch, "dev")["keeperPid"] == keeper


def test_files_are_written_edited_and_copied(hutch: Hutch, box: str, tmp_path: Path) -> None:
    *_, read, listed, found = use_tools(
        hutch, ("write_file", {"path": "note", "content": "one two\n"}),
        ("edit_file", {"path": "note", "old_text": "two", "new_text": "three"}),
        ("read_file", {"path": "note"}), ("list_files", {"path": "src"}),
        ("search_files", {"query": "three"}))
    assert "one three" in read and "added" in listed and "note" in found

    sent = tmp_path / "sent"
    (sent / "deep").mkdir(parents=True)
    (sent / "deep" / "large").write_text("0123456789" * 100_000)
    with (sent / "sparse").open("w") as sparse:
        sparse.seek(1 << 20)
        sparse.write("end")
    hutch.ok("cp", sent, "dev:/tmp")
    hutch.ok("cp", "dev:/tmp/sent", tmp_path / "back")
    assert contents(tmp_path / "back") == contents(sent)

    hutch.ok("cp", "-", "dev:piped", input="through a pipe")
    assert hutch.ok("cp", "dev:piped", "-") == "through a pipe"
    hutch.ok("cp", sent / "sparse", "dev:single")
    hutch.ok("cp", "dev:single", tmp_path)
    assert (tmp_path / "single").read_text() == (sent / "sparse").read_text()


def test_processes_and_previews_live_on(hutch: Hutch, old: Release, box: str) -> None:
    def serve(name: str, port: int) -> tuple:
        return ("proc", "start", "dev", "--name", name, "--ready-port", port, "--",
                "busybox", "httpd", "-f", "-vv", "-p", port)

    def fetch(url: str) -> bytes:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(url.strip().rstrip("/") + "/edited", timeout=PATIENCE) as page:
            return page.read()

    old(*serve("before", 8000))
    url = old("preview", "dev", 8000)
    hutch.ok(*serve("after", 8001))
    assert fetch(url) == fetch(hutch.ok("preview", "dev", 8001)) == b"second\n"
    assert {process["name"] for process in hutch.json("proc", "ls", "dev", "--json")} == {
        "before", "after"}
    eventually(lambda: "/edited" in hutch.ok("proc", "logs", "dev", "before"), "it logs the visit")

    hutch.ok("proc", "restart", "dev", "before")
    assert fetch(hutch.ok("preview", "dev", 8000)) == b"second\n"
    hutch.ok("proc", "stop", "dev", "before")
    hutch.ok("preview", "dev", 8001, "--close")
    hutch.ok("start", "dev")
    for words in (("proc", "start", "dev", "--restart", "always", "--", "true"), ("preview", "dev"),
                  ("preview", "dev", 8000, "--host-port", 18000)):
        assert "is older than this call" in hutch(*words).stderr


@pytest.mark.parametrize("state", ["running", "stopped"])
def test_unapplied_changes_still_diff_and_apply(hutch: Hutch, old: Release, box: str,
                                                project: Path, state: str) -> None:
    old("exec", "dev", "--", "sh", "-c", "echo applied >early; echo box >src/both")
    old("apply", "dev", "early")
    if state == "stopped":
        old("stop", "dev")
    (project / "src" / "both").write_text("host\n")

    assert hutch.ok("diff", "dev").splitlines() == [
        "D  deleted", "M  edited", "A  src/added", "M! src/both"]
    assert "-first\n+second\n" in hutch.ok("diff", "dev", "--patch", "edited")
    assert hutch("apply", "dev").returncode != 0
    hutch("apply", "dev", "--skip-conflicts")
    assert contents(project) == {"early": "applied\n", "edited": "second\n", "kept": "first\n",
                                 "src/added": "new\n", "src/both": "host\n"}
    assert hutch.ok("diff", "dev").splitlines() == ["M! src/both"]


def test_commits_come_out_as_a_branch(hutch: Hutch, old: Release, project: Path) -> None:
    commit = "git -c user.name=t -c user.email=t@example.test commit -qm"
    subprocess.run(f"git init -q; git add .; {commit} first", shell=True, cwd=project, check=True)
    old("create", "--name", "dev", "--mount", f"{project}:/workspace:cow")
    old("exec", "dev", "--", "sh", "-c", f"echo second >edited; {commit} second -a; touch new")
    assert hutch.ok("apply", "dev", "--branch", "fix") == "A  new\n"
    assert subprocess.check_output(["git", "show", "fix:edited"], cwd=project) == b"second\n"


def test_snapshots_and_restarts_keep_the_files(hutch: Hutch, old: Release, box: str, home: Path,
                                               programs: Path) -> None:
    old("snapshot", "create", "dev", "before")
    hutch.inside("dev", "echo third >edited; echo outside >/root/note")
    hutch.ok("snapshot", "create", "dev", "after")
    fork = hutch.ok("fork", "dev").strip()
    assert hutch.inside(fork, "cat edited /root/note") == "third\noutside\n"

    hutch.ok("stop", "dev")
    hutch.ok("start", "dev")
    keeper = inspect(hutch, "dev")["keeperPid"]
    assert programs not in Path(f"/proc/{keeper}/exe").readlink().parents
    assert hutch.inside("dev", "cat edited /root/note") == "third\noutside\n"
    hutch.ok("snapshot", "restore", "dev", "before")
    assert hutch.inside("dev", "cat edited; ls /root") == "second\n"

    hutch.ok("rm", "--all")
    hutch.ok("snapshot", "rm", "before", "after")
    assert not leftovers(home, box) and not os.listdir(home / "layers")


def test_a_new_name_needs_no_restart_but_a_new_size_does(hutch: Hutch, box: str) -> None:
    before = inspect(hutch, "dev")
    hutch.ok("update", "dev", "--name", "renamed", "--label", "a=b")
    assert hutch.inside("renamed", "cat edited") == "second\n"
    assert hutch("exec", "dev", "--", "true").returncode == 125
    assert "older" in hutch("update", "renamed", "--memory", "256M").stderr
    after = inspect(hutch, "renamed")
    assert all(after[key] == before[key] for key in ("keeperPid", "memoryBytes"))

    hutch.ok("update", "renamed", "--memory", "256M", "--restart")
    assert inspect(hutch, "renamed")["memoryBytes"] == 256 << 20


def test_an_old_keeper_refuses_what_it_would_not_enforce(hutch: Hutch, box: str) -> None:
    denied = hutch("network", "set", box, "--network", "all", "--allow", "deny:203.0.113.7")
    assert "not an allow-list entry" in denied.stderr
    assert "older" in hutch("update", box, "--credential", "headers:a.test=set A: b").stderr
    facts = inspect(hutch, box)
    assert (facts["network"], facts["credentials"]) == ("none", {})


def test_a_running_machine_is_removed(hutch: Hutch, box: str, home: Path) -> None:
    hutch.ok("rm", "dev")
    assert hutch.json("ls", "--json") == [] and not leftovers(home, box)


def test_an_old_keeper_ends_a_new_lifetime(hutch: Hutch, old: Release, home: Path) -> None:
    box = old("create", "--network", "none").strip()
    hutch("renew", box, "--lifetime", "200ms")  # which may pass before the call has ended
    eventually(lambda: not (home / "machines" / box).exists(), "its files are gone")
    assert hutch.json("ls", "--json") == []


def test_hard_links_cross_to_and_from_its_guest(hutch: Hutch, box: str, tmp_path: Path) -> None:
    (tmp_path / "in").mkdir()
    (tmp_path / "in/one").write_text("shared\n")
    os.link(tmp_path / "in/one", tmp_path / "in/two")
    hutch.ok("cp", tmp_path / "in", f"{box}:tree")
    hutch.inside(box, "ln tree/one tree/three")
    hutch.ok("cp", f"{box}:tree", tmp_path / "out")
    assert contents(tmp_path / "out") == dict.fromkeys(["one", "two", "three"], "shared\n")
