"""E2B's own SDKs and command line, unmodified, against `hutch serve`.

The SDKs' cases are in tests/fixtures/e2b and tests/fixtures/e2b-python.
"""

import json
import os
import subprocess

import pytest

from e2b_serving import AREA, E2B, JAVASCRIPT, NODE, PYTHON, served_routes
from harness import PATIENCE, SANITIZED, SOURCE, Hutch, eventually, leftovers
from served import certificate
from serving import Server, load

# The command line makes the first two.
IN_NO_SDK = {"sandboxes.Logs", "templates.Update", "interpreter.Health"}
NOT_IN_JAVASCRIPT = {"sandboxes.SetRetention", "files.CreateWatcher", "files.GetWatcherEvents",
                     "files.RemoveWatcher", "templates.Get", "templates.List",
                     "templates.ListBuilds"}


def run_javascript(served, pattern, **env):
    """One process for all, since the SDK takes longer to load than most cases take to run."""
    suites = sorted(path for path in JAVASCRIPT.glob(f"{pattern}.test.mjs")
                    if not path.name.startswith("net_"))
    served.javascript("--input-type=module", "-e",
                      "".join(f"import '{suite}';" for suite in suites), **env)


def check_every_call_was_made(served, but):
    served.server.stop()
    if not AREA and not SANITIZED:
        assert served_routes() - served.succeeded() == but | IN_NO_SDK


def test_javascript_makes_every_call(e2b):
    served = e2b()
    run_javascript(served, AREA or "*")
    check_every_call_was_made(served, NOT_IN_JAVASCRIPT)


def test_python_makes_every_call(e2b):
    served = e2b()
    served.pytest("--ignore-glob", "test_net_*", PYTHON / f"test_{AREA}.py" if AREA else PYTHON)
    check_every_call_was_made(served, set())


@pytest.mark.skipif(os.geteuid() != 0, reason="the server's user plays no part in it")
def test_over_tls_they_speak_http2(e2b, tmp_path):
    pem, key = certificate(tmp_path, "server", is_authority=False)  # as rustls wants
    served = e2b("--tls-cert", pem, "--tls-key", key)
    for area in [AREA] if AREA else ["commands", "files"]:
        run_javascript(served, area, NODE_EXTRA_CA_CERTS=str(pem))
    served.pytest("test_sandboxes.py", "-k", "expect or only_files", SSL_CERT_FILE=str(pem))


def test_the_command_line(e2b, tmp_path):
    served = e2b()

    def e2b_cli(*words, code=0, stdin=""):
        done = subprocess.run([NODE, JAVASCRIPT / "node_modules/@e2b/cli/dist/index.js", *words],
                              env={**served.env, "NO_UPDATE_NOTIFIER": "1"}, cwd=tmp_path,
                              input=stdin, capture_output=True, text=True, timeout=PATIENCE)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    template = "base"
    if not SANITIZED:  # such a guest cannot run in an image
        template = "greeter"
        (tmp_path / "Dockerfile").write_text("FROM e2bdev/base\nRUN echo built >/tmp/note\n")
        e2b_cli("template", "create", template)
        [listed] = json.loads(e2b_cli("template", "list", "--format", "json"))
        assert listed["aliases"] == [template]
    box = e2b_cli("sandbox", "create", "--detach", template).strip()
    assert e2b_cli("sandbox", "exec", box, "cat; exit 3", stdin="piped", code=3) == "piped"
    assert "memUsed" in e2b_cli("sandbox", "metrics", box, "--format", "json")
    assert "Created snapshot" in e2b_cli("sandbox", "snapshot", "create", box, "--name", "one")
    e2b_cli("sandbox", "pause", box)
    assert "Sandbox paused" in e2b_cli("sandbox", "logs", box)
    e2b_cli("sandbox", "resume", box)
    [listed] = json.loads(e2b_cli("sandbox", "list", "--format", "json"))
    assert (listed["sandboxId"], listed["name"]) == (box, template)
    e2b_cli("sandbox", "kill", "--all")
    assert served.http("GET", "/v2/sandboxes") == (200, [])
    if not SANITIZED:
        e2b_cli("template", "publish", "--yes", template, code=1)
        e2b_cli("template", "unpublish", "--yes", template)
        e2b_cli("template", "delete", "--yes", template)
        assert served.http("GET", "/templates") == (200, [])


@pytest.mark.skipif(SANITIZED or os.geteuid() != 0, reason="it is slow to load, and runs once")
def test_an_agent_of_the_openai_agents_sdk_runs_a_task(e2b):
    served, task = e2b(), SOURCE / "tests" / "fixtures" / "openai-agents"
    done = json.loads(served.run(task / ".venv/bin/python", "task.py", cwd=task))
    failed, passed, terminal = done["outputs"]
    assert "AssertionError" in failed and "sums add up" in passed
    assert "a terminal of user" in terminal and done["answer"] == "mended"
    assert served.http("GET", "/v2/sandboxes") == (200, [])


def test_200_clients_leave_nothing_behind(e2b, tmp_path):
    served = e2b("--max-machines", "200")
    served.javascript("load.mjs", "2", "0")
    before = served.server.holds()
    clients, seconds = load()
    rounds = int(served.javascript("load.mjs", str(clients), str(seconds)))
    served.server.settles(before, calls=2 * clients)

    calls = served.server.events("call")
    assert {call["status"] for call in calls} == {"ok"}
    ids = [call["machine"] for call in calls if call["method"] == "sandboxes.Kill"]
    assert len(set(ids)) == rounds + 2 and served.hutch.json("ls", "--json") == []
    eventually(lambda: not [*tmp_path.glob("served/machines/*"), *tmp_path.glob("served/trash/*")],
               "any spare boxes have ended")
    assert not leftovers(tmp_path / "served", ids[-1])


@pytest.mark.skipif(os.geteuid() != 0, reason="the lower server's user plays no part in it")
def test_it_works_over_the_boxd_provider(serve, tmp_path):
    folder = tmp_path / "upper"
    folder.mkdir()
    upper = Hutch({**os.environ, **serve().env, "HUTCH_HOME": str(folder / "home")})
    try:
        server = Server(upper, folder, "--provider", "boxd")
        assert E2B(server).use_through(server) == ["metrics"]
    finally:
        upper.stop_all()
