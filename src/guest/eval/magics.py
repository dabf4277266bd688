"""The common forms of IPython's syntax. driver.py compiles this for a cell that is not Python.

Each form becomes a call of `__magics__.run`, on the same line, so tracebacks keep their numbers.
"""

from __future__ import annotations

import ast
import contextlib
import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

# A statement that starts with `!` or `%name`, perhaps after an assignment's targets.
MAGIC = re.compile(r"([ \t]*(?:[\w.\[\]'\"*(][\w.\[\]'\"*(), ]*=[ \t]*)?)"
                   r"(!|%[A-Za-z_]\w*)((?:\\\n|.)*)")
CELL_MAGIC = re.compile(r"\s*(%%\w+)(.*)\n?")
# What decides whether a line break ends a statement.
TOKEN = re.compile(r"""#[^\n]*|('''|\"\"\")(?:\\.|[^\\])*?\1|(['"])(?:\\.|[^\\\n])*?\2"""
                   r"|\\\n|[][(){}\n]", re.S)
FIELD = re.compile(r"\{\{|\}\}|\$\$|\$([A-Za-z_]\w*)|\{([^{}]*)\}")

Scope = Any  # the frame that a magic was written in


class UsageError(Exception):
    __module__ = "builtins"


class Lines(list):  # type: ignore[type-arg]
    """What `x = !command` gives."""

    s = spstr = property(" ".join)
    n = nlstr = property("\n".join)
    l = property(list)  # noqa: E741


def dedent(source: str) -> str:
    """Takes the first line's indentation off each line that has it."""
    first = re.search(r"^([ \t]*)\S", source, re.M)
    return re.sub("^" + first[1], "", source, flags=re.M) if first else source


def end_of_statement(source: str, start: int) -> int:
    depth = 0
    for token in TOKEN.finditer(source, start):
        depth += (token[0] in "([{") - (token[0] in ")]}")
        if token[0] == "\n" and depth <= 0:
            return token.end()
    return len(source)


def translate(source: str) -> str:
    source = dedent(source)
    if cell := CELL_MAGIC.match(source):
        above = "\n" * source.count("\n", 0, cell.start(1))
        return f"{above}__magics__.run({cell[1]!r}, {cell[2].strip()!r}, {source[cell.end():]!r})"
    parts, start = [], 0
    while start < len(source):
        if magic := MAGIC.match(source, start):
            before, name, rest = magic.groups()
            if name == "!" and before.strip():
                name = "%sx"
            line = rest.replace("\\\n", " ").strip()
            parts.append(f"{before}__magics__.run({name!r}, {line!r})" + "\n" * rest.count("\n"))
            start = magic.end()
        end = end_of_statement(source, start)
        parts.append(source[start:end])
        start = end
    return "".join(parts)


def expand(line: str, scope: Scope) -> str:
    """Fills in $name and {expression}. If any is not Python's, the line is left for the shell."""

    def fill(field: re.Match[str]) -> str:
        if field.lastindex is None:
            return field[0][0]
        if field[1] and line.count("'", 0, field.start()) % 2:
            return field[0]
        return str(eval(field[field.lastindex], {**scope.f_globals, **scope.f_locals}))

    try:
        return FIELD.sub(fill, line)
    except Exception:
        return line


def spawn(words: list[str], **options: Any) -> Any:
    try:
        return subprocess.run(words, **options)
    finally:
        importlib.invalidate_caches()  # it may have installed a package


def shell(line: str, scope: Scope, **options: Any) -> Any:
    done = spawn([shutil.which("bash") or "/bin/sh", "-c", expand(line, scope)],
                 stderr=subprocess.STDOUT, **options)
    scope.f_globals["_exit_code"] = done.returncode
    return done.stdout


def capture(line: str, scope: Scope) -> Lines:
    return Lines(shell(line, scope, stdout=subprocess.PIPE).decode(errors="replace").splitlines())


def pip(line: str, scope: Scope) -> None:
    shell(f"{shlex.quote(sys.executable)} -m pip {line}", scope)


def change_directory(line: str, scope: Scope) -> None:
    words = shlex.split(expand(line, scope))
    path = " ".join(word for word in words if word != "-q") or "~"
    before = os.getcwd()
    os.chdir(os.environ.get("OLDPWD", ".") if path == "-" else os.path.expanduser(path))
    os.environ["OLDPWD"] = before
    if "-q" not in words:
        print(os.getcwd())


def environment(line: str, scope: Scope) -> Any:
    name, *value = re.split(r"\s*=\s*|\s+", expand(line, scope), maxsplit=1)
    if value:
        os.environ[name] = value[0]
        return print(f"env: {name}={value[0]}")
    if name and name not in os.environ:
        raise UsageError(f"the environment has no {name}")
    return os.environ[name] if name else dict(os.environ)


@contextlib.contextmanager
def stopwatch() -> Iterator[None]:
    cpu, wall = time.process_time(), time.perf_counter()
    yield
    print(f"CPU times: total: {time.process_time() - cpu:.3g} s\n"
          f"Wall time: {time.perf_counter() - wall:.3g} s")


def measure(line: str, scope: Scope, body: str = "") -> Any:
    tree = ast.parse(translate(body or line), "<timed>")
    last: Any = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    names = scope.f_globals, scope.f_locals
    with stopwatch():
        exec(compile(tree, "<timed>", "exec", dont_inherit=True), *names)
        return last and eval(compile(ast.Expression(last.value), "<timed>", "eval"), *names)


def script(program: str) -> Callable[[str, Scope, str], None]:
    def run_script(line: str, scope: Scope, body: str) -> None:
        words = [program, *shlex.split(expand(line, scope))]
        status = spawn(words, input=body.encode() + b"\n").returncode
        if status:
            raise subprocess.CalledProcessError(status, f"%%{program}")

    return run_script


def write_file(line: str, scope: Scope, body: str) -> None:
    words = shlex.split(expand(line, scope))
    paths = [word for word in words if word not in ("-a", "--append")]
    if len(paths) != 1:
        raise UsageError("write it as %%writefile [-a] PATH")
    path, appends = os.path.expanduser(paths[0]), len(words) > 1
    verb = "Writing" if not os.path.exists(path) else "Appending to" if appends else "Overwriting"
    with open(path, "a" if appends else "w", encoding="utf-8") as file:
        file.write(body if body.endswith("\n") or not body else body + "\n")
    print(verb, paths[0])


MAGICS: dict[str, Callable[..., Any]] = {
    "!": shell,
    "%sx": capture,
    "%pip": pip,
    "%cd": change_directory,
    "%pwd": lambda line, scope: os.getcwd(),
    "%ls": lambda line, scope: shell(f"ls {line}", scope),
    "%env": environment,
    "%time": measure,
    "%matplotlib": lambda line, scope: None,  # figures are always shown inline
    "%%time": measure,
    "%%bash": script("bash"),
    "%%sh": script("sh"),
    "%%writefile": write_file,
}


def run(name: str, line: str, *body: str) -> Any:
    if name not in MAGICS:
        raise UsageError(f"hutch has no magic {name}; it has {', '.join(MAGICS)}")
    return MAGICS[name](line, sys._getframe(1), *body)
