"""The manual: its guide runs, its links lead somewhere, and it stays short."""

import json
import os
import re
import subprocess

import pytest

from harness import BUILD, PATIENCE, SANITIZED, SOURCE
from node import PACKAGE, node

DOCS = SOURCE / "docs"
GUIDE = DOCS / "guide"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [*MANUAL, SOURCE / "README.md", SOURCE / "examples" / "README.md"]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.M | re.S)
MOST_WORDS = 37500


def prose(page):
    return FENCED.sub("", page.read_text())


def links(page):
    """The path and the anchor of each link that stays in the repository."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them from headings."""
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")
            for title in re.findall(r"^#+ (.*)", prose(page), re.M)}


def blocks(page, language):
    return [text for kind, text in FENCED.findall((GUIDE / page).read_text()) if kind == language]


def test_links_and_their_anchors_exist():
    assert [f"{page}: {path}#{anchor}" for page in PAGES for path, anchor in links(page)
            if not path.exists() or (anchor and anchor not in anchors(path))] == []


def test_the_index_links_to_every_page():
    index = DOCS / "README.md"
    assert set(MANUAL) - {path for path, _ in links(index)} == {index}


def test_the_paths_that_the_manual_names_exist():
    named = {path for page in PAGES
             for path in re.findall(r"`((?:src|tests|scripts|bench)/[\w./-]+)`", prose(page))}
    assert named and [path for path in named if not (SOURCE / path).exists()] == []


def test_the_pages_that_the_source_names_exist():
    found = subprocess.run(
        ["grep", "-rIohE", "--exclude-dir=node_modules", r"docs/[a-z/-]+\.md", "src", "include",
         "dist", "bench", "scripts", "deploy", "bindings/node/src", "bindings/node/README.md"],
        cwd=SOURCE, check=True, capture_output=True, text=True)
    assert [path for path in found.stdout.split() if not (SOURCE / path).exists()] == []


def test_the_tests_that_the_security_page_names_exist():
    """A test is in the file named before it in its row, or else in its section's introduction."""
    missing, count, default = [], 0, None
    for line in prose(DOCS / "reference" / "security.md").splitlines():
        in_table, file = line.startswith("|"), default
        for name in re.findall(r"`([\w/.]+)`", line.split("|")[-2] if in_table else line):
            if re.fullmatch(r"[\w/]+/[\w.]+\.(py|c|mjs)", name):
                file = (SOURCE / "tests" / name).read_text()
                default = default if in_table else file
            elif in_table and re.fullmatch(r"[a-z0-9]+(_[a-z0-9]+)+", name):
                count += 1
                if not re.search(rf"\b(def|void) {name}\(", file):
                    missing.append(name)
    assert count > 100 and missing == []


def test_the_manual_is_short():
    assert sum(len(page.read_text().split()) for page in MANUAL) < MOST_WORDS


def test_the_guide_has_only_examples_that_are_run_below():
    assert {(page.name, kind) for page in GUIDE.iterdir()
            for kind, _ in FENCED.findall(page.read_text())} == {
        ("commands.md", "console"), ("project.md", "console"), ("project.md", "json"),
        ("genkit.md", "console"), ("programs.md", "js"), ("programs.md", "c"),
        ("programs.md", "python")}  # test_python_install.py runs that


@pytest.mark.parametrize("page, directory", [
    ("commands.md", None), ("project.md", None), ("genkit.md", SOURCE / "tests/fixtures/genkit")])
def test_the_guides_commands_print_what_it_shows(hutch, machines, tmp_path, page, directory):
    """A page is one shell session. In its output, ... stands for any text within a line."""
    lines = "".join(blocks(page, "console")).splitlines()
    script = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    shown = "".join(f"{line}\n" for line in lines if not line.startswith("$ "))
    env = {**hutch.env, "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-e", "-o", "pipefail", "-c", script], env=env,
                          cwd=directory or tmp_path, stdin=subprocess.DEVNULL,
                          capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.fullmatch(".*".join(map(re.escape, shown.split("..."))), done.stdout), done.stdout


def test_the_guides_mcp_settings_serve_a_machine_to_review(hutch, machines, tmp_path):
    [settings] = blocks("project.md", "json")
    server = json.loads(settings)["mcpServers"]["hutch"]
    (tmp_path / "project").mkdir()
    hutch.ok("work", "--", "true", cwd=tmp_path / "project")
    process = hutch.start(*server["args"])
    for number, (method, params) in enumerate([
            ("initialize", {"protocolVersion": "2025-11-25", "capabilities": {},
                            "clientInfo": {"name": "guide", "version": "1"}}),
            ("tools/call", {"name": "run", "arguments": {"command": "echo new >file"}})]):
        request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        print(json.dumps(request), file=process.stdin, flush=True)
        assert "result" in json.loads(process.stdout.readline())
    process.communicate(timeout=PATIENCE)
    assert hutch.ok("diff", "project") == "A  file\n"


def test_the_guides_node_program_runs(hutch, machines):
    program, _, _ = blocks("programs.md", "js")
    assert node(hutch, "--input-type=module", "-e", program, cwd=PACKAGE) == "Linux\n"


def test_the_guides_e2b_program_runs(e2b):
    _, program, _ = blocks("programs.md", "js")
    assert e2b().javascript("--input-type=module", "-e", program) == "Linux\n"


def test_the_guides_boxd_program_runs(serve):
    _, _, program = blocks("programs.md", "js")
    assert serve().node("--input-type=module", "-e", program) == "Linux\n"


@pytest.mark.skipif(SANITIZED, reason="a sanitized library needs a program that is built alike")
def test_the_guides_c_program_runs(hutch, tmp_path):
    [program] = blocks("programs.md", "c")
    subprocess.run(["cc", "-Wall", "-Werror", "-xc", "-", f"-I{SOURCE}/include", f"-L{BUILD}/lib",
                    f"-Wl,-rpath,{BUILD}/lib", "-lhutch", "-o", tmp_path / "program"],
                   input=program, text=True, check=True)
    assert subprocess.check_output(tmp_path / "program", env=hutch.env, text=True,
                                   timeout=PATIENCE) == "Linux\n"
