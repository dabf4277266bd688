"""Credentials through action boxes, Node, MCP, forks and the server. Every key is made up."""

import json
import shlex
import shutil

import pytest

from harness import BUILD, HUTCH, SOURCE, eventually
from internet import needs_internet
from machines import inspect
from node import run_suite
from served import RUNTIME, start_gateway
from test_mcp import connect  # noqa: F401
from test_net_credentials import API, BEARER, SEARCH, URL, key, requests  # noqa: F401
from test_tracing import VALUES, collector  # noqa: F401

# ruff: noqa: F811
pytestmark = needs_internet

KEYED = ("--credential", f"KEY@{API}")
MODEL = ("--cwd", SOURCE / "tests" / "fixtures" / "genkit", "--ready-timeout", "4m", "--",
         "node", "model.mjs")
FETCH = f"curl -fsS -o /dev/null {BEARER} {URL}"


def sent(requests):
    return [seen["headers"]["authorization"].removeprefix("Bearer ") for seen in requests()]


@pytest.fixture
def project(tmp_path, monkeypatch):
    (project := tmp_path / "project").mkdir(0o755)
    shutil.copy(RUNTIME, project / "runtime")
    monkeypatch.chdir(project)
    return project


def call(script, *flags):
    """The arguments of a call whose box runs a script before its runtime starts."""
    return ["call", "/flow/echo", "null", "--env", "ASAN_OPTIONS=detect_leaks=0", *map(str, flags),
            "--", "sh", "-c", f"{{ {script}\n}} >&2; exec ./runtime"]


@pytest.fixture
def printed(hutch, project):
    def run(script, *flags, **options):
        done = hutch(*call(script, *flags), **options)
        assert (done.returncode, done.stdout) == (0, "null\n"), done.stderr
        return done.stderr
    return run


def search(key):
    """A script that prints whether the box's processes hold the value, and whether its files do."""
    return f"echo {key[::-1].encode().hex()} | python3 -c {shlex.quote(SEARCH)}"


def test_a_genkit_app_calls_its_model_with_no_key_inside(hutch, key, requests, collector):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "GENKIT_TELEMETRY_SERVER": "", **VALUES}
    app = start_gateway(hutch, *KEYED, "--inherit-env", "all", *MODEL, env=env)
    assert app.flow("ask", "hello").startswith("hello by Bearer [REDACTED]")
    assert sent(requests) == [key]

    status, text = app.ask("/api/runAction", {"key": "/tool/runShell",
                                              "input": {"cmd": search(key)}})
    assert (status, json.loads(text)["result"]["stdout"]) == (200, "False False\n")
    assert app.flow("echo", f"given {key}") == "given [REDACTED]"

    def spans():
        return json.dumps([body for _, _, body in collector.posts])

    eventually(lambda: "hello by" in spans() and "given [REDACTED]" in spans(), "the spans arrive")
    app.process.terminate()
    assert key[13:40] not in app.process.communicate()[1] + spans()


def test_so_does_its_agent_in_a_chat(hutch, key, requests):
    assert "hi by Bearer [REDACTED]" in hutch.ok("chat", "assistant", *KEYED, *MODEL, input="hi\n")
    assert sent(requests) == [key]


@pytest.mark.parametrize("flags, reached", [
    ((), "ok.test"), (("--allow", "blob.test"), "ok.test blob.test"),
    (("--network", "all"), "ok.test blob.test other.test"),
])
def test_a_runtime_reaches_only_its_credential_s_hosts_by_default(printed, key, flags, reached):
    script = """for host in ok.test blob.test other.test; do
                    curl -fsko /dev/null https://$host:8443 && echo $host; done"""
    assert printed(script, *KEYED, *flags).split() == reached.split()


def test_the_sandbox_runner_takes_it_too(printed, project, key, requests):
    printed(FETCH, *KEYED, "--runner", "sandbox", "--mount", project, "--cwd", project)
    assert sent(requests) == [key]


def test_no_inherited_variable_or_env_file_holds_the_value(printed, project, key, requests):
    (project / ".env").write_text(f"KEY={key}\n")
    script = f"""sleep 600 & cat .env >/tmp/copy; {search(key)}; echo "$KEPT ${{ALIAS-unset}}" """
    env = {"ALIAS": f"Bearer {key}", "KEPT": "kept"}
    said = printed(f"{script}; {FETCH}", *KEYED, "--inherit-env", "all", env=env).splitlines()
    assert "does not inherit ALIAS, which holds the value of credential 'KEY'" in said[0]
    assert said[1:] == ["False False", "kept unset"] and sent(requests) == [key]
    assert printed(script, "--inherit-env", "all", "--mount", project / ".env",
                   env=env).startswith("True True\n")


def test_a_value_that_is_given_wins_over_an_inherited_one(printed, key, requests):
    printed(FETCH, "--credential", f"KEY@{API}=given-value", "--inherit-env", "KEY")
    assert sent(requests) == ["given-value"]


def test_an_env_file_of_any_name_is_empty_if_it_holds_the_value(hutch, project, key):
    (project / "keys").write_text(f"KEY={key}\n")
    (project / "settings").write_text("PORT=1\n")
    done = hutch(*call("wc -c keys settings | head -2", *KEYED), "--env-file=keys", "--env-file",
                 "settings")
    assert done.stderr.split() == ["0", "keys", "7", "settings"]


def test_a_runtime_s_own_authorities_are_kept(printed, key, internet, requests):
    printed(f"{FETCH}; curl -fsS -o /dev/null {BEARER} https://other.test:8443", *KEYED,
            "--allow", "other.test", *internet.trust, "--env", "CURL_CA_BUNDLE=/ca.pem")
    assert [value == key for value in sent(requests)] == [True, False]


@pytest.mark.parametrize("flags, problem", [
    (["--credential", f"UNSET@{API}"], "variable 'UNSET' has no value"),
    (["--network", "none"], "no network cannot use a credential"),
    (["--env", "KEY"], "'KEY' is both a credential and a variable"),
    (["--env-file", ".env"], "'KEY' is both a credential and a variable"),
    (["--env", "OTHER=x{key}"], "'OTHER' would give the box the value of credential 'KEY'"),
    (["--secret", "OTHER={key}"], "variable 'OTHER' would give the box the value"),
    (["--", "./runtime", "--key={key}"], "command holds the value of credential 'KEY'"),
    (["--mount", ".:rw"], "the value of credential 'KEY', in {project}/.env"),
    (["--mount", ".env:/settings"], "the value of credential 'KEY', in {project}/.env"),
    (["--credential", "headers:ok.test=set A: b"], "cannot have a header rule"),
    (["--isolate", "none"], "a credential is unsupported outside the jail"),
    (["--isolate", "bubblewrap"], "a credential is unsupported outside the jail"),
    (["--url", URL], "a credential is unsupported with the remote runner"),
    (["--runner", "podman", "--image", "app:1"], "a credential is unsupported on"),
    (["--runner", "docker", "--image", "app:1"], "a credential is unsupported on"),
    (["--runner", "sandbox", "--provider", "boxd"], "a credential is unsupported on"),
    (["--runner", "sandbox", "--provider", "kubernetes", "--image", "app:1"],
     "a credential is unsupported on"),
])
def test_what_would_not_keep_it_out_is_refused(hutch, project, key, internet, flags, problem):
    (project / ".env").write_text(f"KEY={key}\n")
    for engine in ("podman", "docker"):
        (project / engine).symlink_to("/bin/false")
    (project / "cluster").write_text(json.dumps({
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": URL}}],
        "users": [{"name": "u", "user": {}}]}))
    program = () if {"--", "--url"} & set(flags) else ("--", "./runtime")
    done = hutch("actions", *KEYED, *(flag.format(key=key) for flag in flags), *program,
                 env={"PATH": str(project), "BOXD_BASE_URL": URL, "BOXD_API_KEY": "bxd_made_up",
                      "KUBECONFIG": str(project / "cluster")})
    assert done.returncode != 0 and problem.format(project=project) in done.stderr
    assert key[13:] not in done.stderr and internet.saw() == []


def test_a_jail_inside_a_jail_refuses_one_and_inherits_a_placeholder(printed, cgroups, key):
    def inner(script, *flags):
        return shlex.join([HUTCH, *call(script, *flags)]) + " >/dev/null"

    outer = (*KEYED, "--mount", BUILD / "bin")
    assert "'credentials' is unsupported for a jail inside a jail" in printed(
        inner("true", *KEYED), *outer)
    own, inherited, reach = printed(
        "echo $KEY; " + inner(f"echo $KEY; curl -sk {URL} || echo none", "--inherit-env", "KEY"),
        *outer).split()
    assert own == inherited and own.startswith("sk-ant-") and reach == "none"


def test_in_a_nested_box_one_placeholder_stands_for_another(printed, many_ids, key, requests):
    inner = shlex.join([HUTCH, *call(f"echo $KEY; {FETCH}", *KEYED)])
    own, inners = printed(f"echo $KEY; {inner} >/dev/null", *KEYED, "--nested").split()
    assert len({key, own, inners}) == 3 and sent(requests) == [key]


def test_node(hutch, key, requests):
    run_suite(hutch, "credentials")
    assert [(seen["path"], seen["headers"]["authorization"]) for seen in requests()] == [
        (f"/{name}", f"Bearer {name}-value")
        for name in ("created", "given", "updated", "forked", "jailed", "sandboxed")]


def test_a_model_uses_it_over_mcp_and_cannot_read_or_widen_it(connect, key, requests):
    client = connect(*KEYED, "--allow", "")
    assert f"$KEY is a placeholder for a credential, for {API}.\n" in client.instructions
    assert "no network but for its credentials' hosts.\n" in client.instructions
    tools = client.tools()
    assert "credential" not in json.dumps(tools) and tools["run"]["annotations"]["openWorldHint"]

    said = [client.instructions, client.call("run", command=f"env; curl -fisS {BEARER} {URL}"),
            client.call("create_snapshot", name="a"), client.call("restore_snapshot", name="a"),
            client.call("run", command=f"{FETCH}; {search(key)}")]
    assert "False False" in said[-1] and key[13:40] not in "".join(said)
    client.call("run", fails=True, command="true", credentials="KEY@other.test:8443")
    assert "unreached" in client.call(
        "run", command=f"curl -sk {BEARER} https://other.test:8443 || echo unreached")
    assert sent(requests) == [key] * 2


def test_over_mcp_an_app_s_credential_is_not_the_machine_s(connect, box, key, requests):
    client = connect(box, *KEYED, *MODEL)
    assert "placeholder" not in client.instructions
    assert "unset" in client.call("run", command="echo ${KEY-unset}")
    client.call("runShell", cmd=FETCH)
    assert sent(requests) == [key]


def test_a_fork_gains_one_or_another_value(hutch, machines, key, requests):
    box = machines(*KEYED)
    fork = hutch.ok("fork", box, "--credential", "KEY", "--credential", "MORE@other.test:8443=more",
                    env={"KEY": "the-fork's"}).strip()
    hutch.inside(fork, f"{FETCH}; KEY=$MORE; curl -fsS {BEARER} https://other.test:8443")
    hutch.inside(box, FETCH)
    assert sent(requests) == ["the-fork's", "more", key]
    assert inspect(hutch, box)["credentials"] == {"KEY": [API]}


def test_a_server_s_variables_are_not_its_callers(hutch, serve, key, requests):
    serve.hutch.env.update(KEY=key, SSL_CERT_FILE=hutch.env["SSL_CERT_FILE"])
    server, boxd = serve(), ("--provider", "boxd")
    hutch.env.update(server.env, KEY="the-caller's")
    box = hutch.ok("create", *boxd).strip()
    for words in (("create", *KEYED), ("update", box, *KEYED), ("update", box, "--revoke", "KEY"),
                  ("fork", box, *KEYED)):
        assert "a credential is unsupported on" in hutch(*words, *boxd).stderr
    assert hutch.inside(box, "echo ${KEY-unset}", *boxd) == "unset\n"

    # Only its operator can give a machine one.
    (machine,) = server.hutch.json("ls", "--json")
    assert machine["credentials"] == {}
    server.hutch.ok("update", machine["id"], *KEYED)
    assert key[13:40] not in hutch.ok("inspect", box, *boxd) + hutch.inside(box, "env", *boxd)
