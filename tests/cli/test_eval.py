"""`hutch eval` and `hutch context`: cells in each language, and the ways that they end."""

import base64
import json
import os
import random
import runpy
import signal

import pytest

from e2b_serving import NEWER_NODE
from harness import PATIENCE, SOURCE, Hutch, eventually

SECRET = 'sword"fish'
SET = {"python": "kept = 42", "javascript": "var kept = 42", "bash": "declare kept=42"}
PRINT = {"python": "print(kept)", "javascript": "console.log(kept)", "bash": "echo $kept"}
PATIENT = ("--grace", f"{PATIENCE}s")


@pytest.fixture(scope="module")
def shared(home):
    """A machine for the tests that leave it running."""
    hutch = Hutch({**os.environ, "HUTCH_HOME": str(home.with_name("shared"))})
    hutch.box = hutch.ok("create", "--network", "none", "--secret", f"TOKEN={SECRET}",
                         *os.environ.get("HUTCH_TEST_EVAL_FLAGS", "").split()).strip()
    yield hutch
    hutch.stop_all()
    hutch.ok("rm", "--all")


@pytest.fixture
def cell(shared):
    def run(code, language="python", *flags):
        return shared.json("eval", shared.box, "--json", "-l", language, *flags, "-", input=code)

    return run


@pytest.mark.parametrize("language, code, output, text", [
    ("python", "x = 6\nprint('é')\nx * 7", "é\n", "42"),
    ("python", "\ufeffx = 1\r\nx + 1\r\n", "", "2"),
    ("python", "'é'; 1 ; # quiet", "", None),
    ("python", "", "", None),
    ("python", "import asyncio\nawait asyncio.sleep(0, 'late')", "", "'late'"),
    ("python", "import asyncio\nasyncio.run(asyncio.sleep(0, 1))", "", "1"),
    ("python", "import ctypes, os, sys\nprint('a', end='')\nos.system('printf b')\n"
     "ctypes.CDLL(None).printf(b'c')\nprint('d', end='', file=sys.stderr)\nprint('e')",
     "abcde\n", None),
    ("python", "import inspect\ndef f(n: int): return -n\ninspect.getsource(f), f.__annotations__",
     "", "('def f(n: int): return -n\\n', {'n': <class 'int'>})"),
    ("python", "import multiprocessing as m\ndef g(n): return -n\n"
     "with m.get_context('fork').Pool(2) as p: r = p.map(g, [1, 2])\nr", "", "[-1, -2]"),
    ("python", "import os\nif pid := os.fork(): os.waitpid(pid, 0); print('once')", "once\n", None),
    ("python", "import sys; print(repr(sys.stdin.read())); exit()", "''\n", None),
    ("python", "\n    x = 1\n    if x:\n        x = 2\n    x\n  ", "", "2"),
    ("python", "for n in 1, 2:\n    !echo {n} $n '$n' \\\n it\\'s >&2\n!exit 3\n_exit_code",
     "1 1 $n it's\n2 2 $n it's\n", "3"),
    ("python", "def f(n):\n    a = !seq {n} | awk '{{print $1}}'\n    return a, a.s\nf(2)", "",
     "(['1', '2'], '1 2')"),
    ("python", "!echo a b | awk '{print $2}' # (\ns = '''\n!a'''\n(7\n%len(s)), s", "b\n",
     "(1, '\\n!a')"),
    ("python", "%matplotlib inline\nwas = %pwd\n%cd /tmp\n%env A=b c\n!echo $A\n%cd -q -\n%env A",
     "/tmp\nenv: A=b c\nb c\n", "'b c'"),
    ("python", "\n%%bash -s x\nfor n in $1 {a,b}; do echo $n; done", "x\na\nb\n", None),
    ("javascript", "const y = await Promise.resolve(6); console.log('é'); y * 7", "é\n", "42"),
    ("javascript", "const y = 2n ** 64n; class A {}; y", "", "18446744073709551616n"),
    ("javascript", "import os, { EOL as end } from 'os'\nimport * as path from 'node:path';\n"
     "[end === os.EOL, path.sep, (await import('os')).EOL, `\nimport 'x'`]", "",
     "[ true, '/', '\\n', \"\\nimport 'x'\" ]"),
    ("javascript", "console.log('a'); console.error('b'); console.log('c')\n"
     "void require('child_process').execSync('echo d', { stdio: 'inherit' })",
     "a\nb\nc\nd\n", None),
    ("javascript", "{ a: 1 }", "", "{ a: 1 }"),
    ("bash", "f() { echo \"é $1\"; }; f a; cat; /bin/echo b", "é a\nb\n", None),
    ("bash", "echo a; break; echo b", "a\n", None),
])
def test_a_cell_gives_its_output_and_value(cell, language, code, output, text):
    for _ in range(2):
        done = cell(code, language)
        assert (done["error"], done["output"], done["text"]) == (None, output, text)


def test_magics_write_files_time_code_and_refuse_the_rest(cell):
    assert cell("%%writefile /tmp/made.py\nn = 1")["output"] == "Writing /tmp/made.py\n"
    cell("%%writefile -a /tmp/made.py\nn += 1")
    done = cell("%time exec(open('/tmp/made.py').read()); n")
    assert done["text"] == "2" and "Wall time" in done["output"]
    assert "pip" in cell("%pip --version")["output"]
    error = cell("%load_ext autoreload")["error"]
    assert error["name"] == "UsageError" and "no magic %load_ext" in error["value"]


def test_magics_are_found_only_where_a_statement_starts():
    magics = runpy.run_path(str(SOURCE / "src" / "guest" / "eval" / "magics.py"))
    plain = ["a = 1", "s = '''\n!no\n%no (\n'''", 's = """\\"""\nx = !no"""', "t = '(' # ['",
             "n = (1\n%a)", "n = [1\n!= 2]", "n = 1 \\\n%a", "", "# !no", "n %= a", "n == 1 %a",
             "d = {'\\'': \"#\",\n'%a': 1}"]
    forms = {"!it's (": '__magics__.run(\'!\', "it\'s (")',
             "a, b = %pwd": "a, b = __magics__.run('%pwd', '')"}
    chance = random.Random(1)
    for _ in range(500):
        lines = ["pass", *chance.choices([*plain, *forms], k=8)]
        assert magics["translate"]("\n".join(lines)) == "\n".join(forms.get(n, n) for n in lines)
        noise = "a" + "".join(chance.choices("!%=a \n\\'\"(){}#", k=30))
        assert magics["translate"](noise).count("\n") == noise.count("\n")


def test_typescript_runs_where_node_or_a_package_strips_types(hutch):
    packages = SOURCE / "bindings" / "node" / "node_modules"
    mounts = ["--mount", f"{packages}:/typed/node_modules:ro"]
    contexts = {"package": ["--cwd", "/typed"]}
    if NEWER_NODE.exists():
        mounts += ["--mount", f"{NEWER_NODE.parents[1]}:/newer:ro"]
        contexts["newer"] = ["-e", "PATH=/newer/bin"]
    box = hutch.ok("create", "--network", "none", *mounts).strip()
    for name, flags in contexts.items():
        hutch.ok("context", "create", box, name, "-l", "ts", *flags)
        for code, text, error in (
                ("import { sep } from 'path'; interface A { n: number }", None, None),
                ("const a: A = await { n: 6 }", None, None),
                ("sep + a.n * (7 as number)", "'/42'", None),
                ("let b: = 1", None, "SyntaxError")):
            done = hutch.json("eval", box, "--json", "--context", name, code)
            assert (done["text"], done["output"]) == (text, "")
            assert (done["error"] and done["error"]["name"]) == error


@pytest.mark.parametrize("language, code, name, shown", [
    ("python", "def f():\n    1 / 0\nf()", "ZeroDivisionError", "line 2, in f\n    1 / 0"),
    ("python", "print('not run')\ndef f(:", "SyntaxError", "def f(:"),
    ("python", "raise SystemExit(3)", "SystemExit", "SystemExit: 3"),
    ("python", "def f(): f()\nf()", "RecursionError", "repeated"),
    ("python", "!true \\\n a\n1 / 0", "ZeroDivisionError", "line 3, in <module>\n    1 / 0"),
    ("python", "!true\ndef f(:", "SyntaxError", "line 2"),
    ("python", "%%bash\nexit 3", "CalledProcessError", "status 3"),
    ("javascript", "\nnull.x", "TypeError", ">:2:"),
    ("javascript", "\nlet let", "SyntaxError", ">:2:"),
    ("javascript", "await Promise.reject('plain')", "Error", "plain"),
    ("bash", "(exit 3)", "ExitStatus", "status 3"),
    ("bash", "set -euo pipefail; f() { (exit 4); echo no; }; f; echo no", "ExitStatus", "status 4"),
    ("bash", "if", "ExitStatus", "exit status"),
])
def test_an_error_has_a_traceback_and_costs_no_state(cell, language, code, name, shown):
    cell(SET[language], language)
    done = cell(code, language)
    assert (done["outcome"], done["error"]["name"], done["stdout"]) == ("error", name, "")
    assert shown in done["error"]["traceback"] and "hutch" not in done["error"]["traceback"]
    after = cell(PRINT[language], language)
    assert (after["output"], after["executionCount"]) == ("42\n", done["executionCount"] + 1)


@pytest.mark.parametrize("language, code", [
    ("python", "print('up')\nwhile True: pass"),
    ("python", "while True: print('up'); display(1)"),
    ("python", "import subprocess; subprocess.run('echo up; exec sleep 600', shell=True)"),
    ("python", "import asyncio; print('up'); await asyncio.sleep(600)"),
    ("javascript", "console.log('up'); for (;;);"),
    ("javascript", "await new Promise(setImmediate); for (;;) console.log('up')"),
    ("javascript", "for (;;) { console.log('up'); console.error(1); display(1) }"),
    ("javascript", "process.on('SIGINT', process.exit); console.log('up')\n"
     "await new Promise(() => {})"),
    ("javascript", "await new Promise(() => setTimeout(() => { console.log('up'); for (;;); }))"),
    ("bash", "f() { echo up; while :; do :; done; }; g() { f || kept=no; }; g || kept=no"),
    ("bash", "for i in 1 2; do sh -c 'echo up; exec sleep 600'; done; kept=no"),
])
def test_the_death_of_a_client_interrupts_its_cell(shared, cell, language, code):
    cell(SET[language], language)
    client = shared.start("eval", shared.box, "-l", language, *PATIENT, code)
    assert client.stdout.readline() == "up\n"
    client.kill()
    assert cell(PRINT[language], language)["output"] == "42\n"


def test_a_timeout_and_ctrl_c_keep_the_state(shared, cell):
    cell(SET["python"])
    done = shared("eval", shared.box, "--timeout", "50ms", *PATIENT, "while True: pass")
    assert done.returncode == 124 and "keeps its state" in done.stderr

    client = shared.start("eval", shared.box, *PATIENT, "print('up')\nwhile True: pass")
    assert client.stdout.readline() == "up\n"
    queued = cell("kept = 0", "python", "--timeout", "50ms")
    assert (queued["outcome"], queued["executionCount"]) == ("timeout", 0)
    client.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in client.communicate(timeout=PATIENCE)[1]
    assert client.returncode == -signal.SIGINT
    assert cell("kept")["text"] == "42"


def test_a_cell_that_will_not_be_interrupted_is_killed(shared, cell):
    code = "import signal; signal.signal(2, signal.SIG_IGN); print('up')\nwhile True: pass"
    client = shared.start("eval", shared.box, "-c", "deaf", "--grace", "50ms", code)
    assert client.stdout.readline() == "up\n"
    client.kill()
    done = cell("print('not run')", "python", "-c", "deaf")
    assert (done["outcome"], done["death"]["cause"], done["output"]) == ("died", "unresponsive", "")
    assert cell("1", "python", "-c", "deaf")["executionCount"] == 1


@pytest.mark.parametrize("language, code, death", [
    ("python", "import os; print('last'); os.kill(os.getpid(), 9)", ("signal", None, 9)),
    ("python", "import os; print('last'); os.write(119, b'nonsense!'); os.read(119, 1)",
     ("signal", None, 9)),
    ("javascript", "console.log('last'); process.exit(3)", ("exit", 3, None)),
    ("bash", "echo last; exit 0", ("exit", 0, None)),
])
def test_a_dead_interpreter_is_reported_and_replaced(cell, language, code, death):
    done = cell(code, language)
    assert (done["outcome"], done["output"]) == ("died", "last\n")
    assert tuple(done["death"][key] for key in ("cause", "exitCode", "signal")) == death
    assert cell("", language)["executionCount"] == 1


def test_running_out_of_memory_is_named(hutch, machines, cgroups):
    done = hutch.json("eval", machines("--memory", "64M"), "--json", "b'x' * (1 << 30)")
    assert done["death"]["cause"] == "out_of_memory"


def test_a_machine_keeps_its_contexts_over_a_stop_but_not_their_state(hutch, machines):
    box = machines("--secret", f"TOKEN={SECRET}")
    hutch.ok("context", "create", box, "own", "-l", "bash", "-w", "/tmp", "-e", f"A=a{SECRET}")
    hutch.ok("eval", box, "-c", "own", "B=set")
    hutch.ok("stop", box)
    hutch.ok("start", box)
    assert hutch.json("proc", "ls", box, "--json") == []
    done = hutch("eval", box, "-c", "own", "echo not run")
    assert (done.returncode, done.stdout) == (125, "") and "machine stopped" in done.stderr
    assert hutch.ok("eval", box, "-c", "own", "echo $PWD $A$B") == "/tmp a[REDACTED]\n"


def test_contexts_are_apart_and_can_be_restarted_and_removed(shared, cell):
    def listed():
        return {c["name"]: c for c in shared.json("context", "ls", shared.box, "--json")}

    cell("apart = 1", "python", "-c", "one")
    assert cell("apart", "python", "-c", "two")["error"]["name"] == "NameError"
    client = shared.start("eval", shared.box, "-c", "one", "print('up')\nwhile True: pass")
    assert client.stdout.readline() == "up\n"
    assert listed()["one"] == {"name": "one", "language": "python", "cwd": "/workspace",
                               "state": "busy", "executionCount": 2}
    shared.ok("context", "restart", shared.box, "one")
    assert "was restarted" in client.communicate(timeout=PATIENCE)[1]
    assert cell("apart", "python", "-c", "one")["error"]["name"] == "NameError"
    shared.ok("context", "rm", shared.box, "one")
    assert "one" not in listed() and listed()["two"]["state"] == "idle"


@pytest.mark.parametrize("words, cause", [
    (["eval", "-l", "cobol", "1"], "no interpreter for 'cobol'"),
    (["eval", "-c", "a/b", "1"], "cannot name a context"),
    (["eval", "-c", "bash", "-l", "js", "1"], "kept for that language"),
    (["context create", "bad", "-e", "PATH=/nowhere"], "cannot start its python interpreter"),
    (["context create", "bad", "-w", "/nowhere"], "cannot enter /nowhere"),
    (["context create", "bad", "-u", "nobody-at-all"], "nobody-at-all"),
    (["context rm", "bad"], "no context named 'bad'"),
])
def test_bad_input_is_refused(shared, words, cause):
    done = shared(*words[0].split(), shared.box, *words[1:])
    assert done.returncode != 0 and cause in done.stderr


@pytest.mark.parametrize("language, code", [
    ("python", "import os; print(os.getcwd(), os.environ.get('A', ''), os.environ['TERM'])"),
    ("javascript", "console.log(process.cwd(), process.env.A ?? '', process.env.TERM)"),
    ("bash", 'echo "$PWD $(printenv A) $(printenv TERM)"'),
])
def test_a_cwd_and_variables_last_for_one_cell(cell, language, code):
    flags = ["-w", "/tmp", "-e", "A=a=b c", "-e", "TERM=own"]
    assert cell(code, language, *flags)["output"] == "/tmp a=b c own\n"
    failed = cell(code, language, "-w", "/nowhere")
    assert (failed["outcome"], failed["stdout"]) == ("error", "")
    assert cell(code, language)["output"] == "/workspace  dumb\n"


def test_secrets_are_redacted_from_every_part(cell):
    done = cell("import os; t = os.environ['TOKEN']\nprint(t[:4], end=''); print(t[4:])\n"
                "display({'k': t}); display({'text/html': t}, raw=True); raise ValueError(t)")
    assert "fish" not in json.dumps(done)
    assert (done["stdout"], done["error"]["value"]) == ("[REDACTED]\n", "[REDACTED]")
    assert done["results"][0]["json"] == {"k": "[REDACTED]"}


def test_a_context_outlasts_the_processes_that_fill_the_table(hutch, box):
    for number in range(256):
        hutch("proc", "start", box, "--name", f"p{number}", "--", "true")
    assert len(hutch.json("proc", "ls", box, "--json")) == 256
    hutch.ok("eval", box, "-l", "bash", "kept=42")
    hutch.ok("stop", box)
    hutch.ok("start", box)
    assert "machine stopped" in hutch("eval", box, "-l", "bash", "echo $kept").stderr


def test_what_is_kept_is_bounded_and_what_is_streamed_is_whole(shared, cell):
    done = cell("display({'a/b': 'x' * (33 << 20)}, raw=True)\nfor i in range(1100): display(i)\n7")
    assert done["truncated"] and len(done["results"]) == 1001 and done["text"] == "7"
    assert cell(f"len('{'x' * (1 << 20)}')")["text"] == str(1 << 20)
    out = shared.ok("eval", shared.box, "print('é' * (5 << 20)); 'end'")
    assert out == "é" * (5 << 20) + "\n'end'\n"


def test_formats_that_lie_are_left_out(cell):
    done = cell("display({'application/json': '{', 'a\"/b': 'x', 'a/b+json': '[' * 999 + ']' * 999,"
                " 'text/html': b'\\xff', 'x/y+json': {'n': 2 ** 70}}, raw=True)")
    assert done["results"] == [
        {"main": False, "html": "\ufffd", "extra": {"x/y+json": {"n": 2 ** 70}}}]


def test_images_are_saved_under_our_names_and_over_nothing(shared, tmp_path):
    png = b"\x89PNG\r\n\x1a\npicture"
    code = (f"for formats in [{{'image/png': {base64.b64encode(png).decode()!r}}},"
            " {'image/png': b'#!/bin/sh'}, {'text/html': '<b>'}]: display(formats, raw=True)")
    (tmp_path / "figure-1.png").write_text("mine")
    (tmp_path / "figure-2.png").symlink_to("elsewhere")
    shared.ok("eval", shared.box, code, cwd=tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir() if path.exists()} == {
        "figure-1.png": b"mine", "figure-3.png": png}
    shared.ok("eval", shared.box, "--save", tmp_path / "new", code)
    assert sorted(os.listdir(tmp_path / "new")) == ["figure-1.png", "figure-2.html"]


def test_background_work_goes_on_between_cells(shared, cell):
    cell("setImmediate(function wait() { if (!fs.existsSync('/tmp/go')) return setTimeout(wait, 5);"
         " console.log('x'.repeat(1e6)); fs.writeFileSync('/tmp/went', ''); null.x })", "js")
    shared.inside(shared.box, "touch /tmp/go")
    eventually(lambda: shared("exec", shared.box, "--", "test", "-e", "/tmp/went").returncode == 0,
               "it has written")
    assert cell("1", "js")["text"] == "1"
