"""What a release promises, as facts that are read from this build and kept in tests/released."""

import re
import subprocess
from typing import Iterator

from clang.cindex import CursorKind, Diagnostic, Index, TranslationUnit

import observed
from harness import BUILD, SOURCE, Hutch

KEPT = SOURCE / "tests" / "released"

# Only the library makes these, so they may grow as those that start with their size do.
LIBRARY_MADE = {"hutch_file_entry", "hutch_log", "hutch_review_entry"}

# The constants, by file, whose values are stored, or are said to a keeper or a guest that an
# earlier release started. A format's own version is left out, since a later one may raise it.
FORMATS = {
    "base/reserved.h": r"OWN_LABEL",
    "egress/log.h": r"LOG_(?!SLOTS)",
    "guest/changes/marks.c": r"STATE|MANIFESTS|CONTENTS",
    "jail/ids.h": r"IDS_(COUNT|ROOT_BASE)",
    "keeper/cow_copies.c": r"STORED_",
    "keeper/git/repo.h": r"GIT_RECORD_",
    "layers/inventory.c": r"AT_",
    "layers/inventory.h": r"INVENTORY_",
    "policy/credential.h": r"CREDENTIAL_",
    "protocol/changes.h": r"CHANGES_",
    "protocol/detached.h": r"DETACHED_(?!MAX)",
    "protocol/eval.h": r"EVAL_(?!MAX)",
    "protocol/files.h": r"FILES_",
    "protocol/guest.h": r"GUEST_(?!VERSION)",
    "protocol/journal.h": r"JOURNAL_",
    "protocol/keeper.h": r"KEEPER_(?!VERSION)",
    "protocol/message.h": r"FIELD_|TAG_(?!BIT)",
    "protocol/previews.h": r"PREVIEW_TAG_",
    "protocol/process.h": r"PROCESS_(?!MAX)",
    "protocol/record.h": r"RECORD_(?!\w*TAGS)",
    "protocol/seal.c": r"SEALED_",
    "provider/boxd/boxd.h": r"BOXD_PREFIX",
    "provider/container/rows.c": r"ROW_TAG_",
    "provider/kubernetes/disks.c": r"CLAIM_",
    "provider/kubernetes/kubernetes.h": r"LABEL_|NOTE_|POD_",
    "provider/kubernetes/ledger.c": r"ROW_PREFIX|LABEL_",
    "server/e2b/envd/files.h": r"E2B_",
    "server/e2b/sandboxes/record.h": r"E2B_",
    "server/e2b/templates/template_store.h": r"TEMPLATE_",
    "server/e2b/network/secrets.c": r"SECRETS_",
    "server/machines.h": r"VM_",
    "server/server.h": r"SERVER_IMAGES",
    "store/layout.h": r"STORE_|FILES_|COW_|DISK_|LAYER_|MACHINE_",
    "store/locks.h": r"LOCK_(?!PATIENCE)",
    "tree/manifest_format.c": r"STORED_",
    "tree/pack.h": r"PACK_",
}


def declarations(path, within):
    """What the compiler finds at the top level of `path`, in the file or folder `within`."""
    folders = [SOURCE / "include", SOURCE / "src", BUILD / "src"]
    unit = Index.create().parse(
        str(path), ["-xc", "-std=gnu11", "-D_GNU_SOURCE", *(f"-I{folder}" for folder in folders)],
        options=TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD
        | TranslationUnit.PARSE_SKIP_FUNCTION_BODIES)
    errors = [str(said) for said in unit.diagnostics if said.severity >= Diagnostic.Error]
    assert not errors, errors
    return [node for node in unit.cursor.get_children()
            if node.location.file and node.location.file.name.startswith(str(within))]


def spelled(kind):
    return kind.spelling.replace("_Bool", "bool")


def constants(nodes):
    """Each enumerator's value, and each macro's text."""
    for node in nodes:
        if node.kind == CursorKind.ENUM_DECL:
            yield from ((item.spelling, str(item.enum_value)) for item in node.get_children())
        elif node.kind == CursorKind.MACRO_DEFINITION:
            words = [token.spelling.replace("\\\n", "").strip() for token in node.get_tokens()]
            if words[1:]:
                yield node.spelling, " ".join(words[1:])


def api():
    headers = SOURCE / "include" / "hutch"
    nodes = declarations(headers / "hutch.h", headers)
    facts = {f"constant {name}": value for name, value in constants(nodes)}
    statuses = facts.pop("constant HUTCH_STATUS_MAP")
    for name, text in re.findall(r'X \( (\w+) , [^"]*("\w+")', statuses):
        facts[f"status HUTCH_{name}"] = text

    for node in nodes:
        if node.kind == CursorKind.FUNCTION_DECL:
            header = node.location.file.name.rpartition("/")[2]
            facts[f"function {node.spelling}"] = f"{spelled(node.type)} in {header}"
        elif node.kind == CursorKind.TYPEDEF_DECL:
            facts[f"type {node.spelling}"] = spelled(node.underlying_typedef_type)
        elif node.kind == CursorKind.STRUCT_DECL and node.is_definition():
            facts[f"size {node.spelling}"] = str(node.type.get_size())
            for member in node.type.get_fields():
                facts[f"member {node.spelling}.{member.spelling}"] = (
                    f"{member.get_field_offsetof() // 8}+{member.type.get_size()} "
                    f"{spelled(member.type)}")

    symbols = subprocess.run(["nm", "-D", "--defined-only", BUILD / "lib" / "libhutch.so"],
                             check=True, capture_output=True, text=True).stdout
    for name, version in re.findall(r"\b(hutch_\w+)@+(\S+)", symbols):
        facts[f"symbol {name}@{version}"] = "exported"
    return facts


def cli(hutch):
    facts = {}
    for path, text in hutch.helps():
        command = " ".join(("hutch", *path))
        words = text.splitlines()[0].split()[len(path) + 2:]
        needed = re.match(r"(?:(?!FLAGS)[A-Z]\S* )*", " ".join(words) + " ")[0].split()
        facts[command] = f"needs {len(needed)}"
        for letter, name, value in re.findall(r"^  (?:(-\w),|   ) (--\S+)( \S)?", text, re.M):
            facts[f"{command} {name}"] = "value" if value else "switch"
            if letter:
                facts[f"{command} {letter}"] = name
    return facts


def formats():
    facts = {}
    for name, pattern in FORMATS.items():
        path = SOURCE / "src" / name
        found = {f"constant {constant}": value
                 for constant, value in constants(declarations(path, path))
                 if re.match(pattern, constant)}
        assert found, f"{name} has no {pattern}"
        assert not found.keys() & facts.keys(), f"{name} repeats another format's name"
        facts.update(found)

    path = SOURCE / "src" / "store" / "schema.h"
    schema, = (node for node in declarations(path, path) if node.spelling == "schema")
    steps = [node for node in schema.walk_preorder() if node.kind == CursorKind.STRING_LITERAL]
    for number, step in enumerate(steps):
        facts[f"database step {number}"] = " ".join(step.spelling.split())
    return facts


def current(hutch):
    """For each file of facts, the function that reads them from this build."""
    return {"api": api, "cli": lambda: cli(hutch), "formats": formats,
            "json": lambda: observed.json_output(hutch), "routes": lambda: observed.routes(hutch),
            "mcp": lambda: observed.mcp(hutch), "node": observed.node, "python": observed.python}


def read(name):
    return dict(line.split(" = ", 1) for line in (KEPT / f"{name}.txt").read_text().splitlines())


def write(name, facts):
    (KEPT / f"{name}.txt").write_text("".join(f"{key} = {facts[key]}\n" for key in sorted(facts)))


def may_grow(struct, kept):
    return struct in LIBRARY_MADE or kept.get(f"member {struct}.size", "").startswith("0+")


def is_compatible(old: str, new: str) -> bool:
    """Whether all that relied on the value `old` still works. "there" promises only a name."""
    old_rule, _, old_rest = old.partition(" ")
    new_rule, _, new_rest = new.partition(" ")
    old_words, new_words = (set(rest.strip("()").split()) for rest in (old_rest, new_rest))
    if old_rule == new_rule == "needs":
        return int(new_rest) <= int(old_rest)
    if old_rule == new_rule == "requires":
        return new_words <= old_words
    if old_rule == new_rule == "takes":
        return new_words >= old_words
    return old in (new, "there")


def breaks(kept: dict[str, str], now: dict[str, str]) -> Iterator[tuple[str, str]]:
    """The key of each promise in `kept` that `now` breaks, and how."""
    for key, value in kept.items():
        kind, _, name = key.partition(" ")
        if key not in now:
            yield key, "is gone"
        elif not (is_compatible(value, now[key]) or kind == "size" and may_grow(name, kept)
                  or kind == "json" and now[key] == "there"):  # null on this host
            yield key, f"was {value}, and is {now[key]}"

    # A program that is already built may have left anything in a struct's padding.
    for key in sorted(now.keys() - kept.keys()):
        if member := re.match(r"member (\w+)\.", key):
            if int(now[key].partition("+")[0]) < int(kept.get(f"size {member[1]}", 0)):
                yield key, "lies within the released struct"


def broken(kept, now):
    return (f"{key} {how}" for key, how in breaks(kept, now))


def subject(key: str) -> str:
    """What a changelog calls the thing: its key, less the kind and a symbol's version."""
    return re.sub(r"^(?!hutch )\S+ |@\S+$", "", key)


def announced(changelog: str) -> set[str]:
    """What is in backquotes among the breaking changes that no release has had yet."""
    unreleased = re.search(r"^## Unreleased$(.*?)(?=^## |\Z)", changelog, re.M | re.S)
    section = unreleased and re.search(r"^### Breaking changes$(.*?)(?=^### |\Z)", unreleased[1],
                                       re.M | re.S)
    prose = re.sub(r"```.*?```", "", section[1] if section else "", flags=re.S)
    return {" ".join(name.split()) for name in re.findall(r"`([^`]+)`", prose)}


def unannounced(kept: dict[str, str], now: dict[str, str], changelog: str) -> list[str]:
    """A line for each break that the changelog does not name. To name a thing that is gone, such as
    a command or a class, is to name its parts."""
    names = announced(changelog)
    gone = {subject(key) for key in kept.keys() - now.keys()}
    wholes = tuple(name + joint for name in names & gone for joint in " .(")
    return [f"{key} {how}: undo that, or name `{subject(key)}` in CHANGELOG.md's breaking changes"
            for key, how in breaks(kept, now)
            if subject(key) not in names and not subject(key).startswith(wholes)]


def check(hutch: Hutch, name: str) -> None:
    """Asserts that this build has just the facts that are kept under `name`."""
    kept, now = read(name), current(hutch)[name]()
    lines = unannounced(kept, now, (SOURCE / "CHANGELOG.md").read_text())
    assert not lines, "\n".join(lines)
    changed = sorted({*(now.keys() - kept.keys()), *dict(breaks(kept, now))})
    if name != "json":  # which members are null depends on the host
        changed += [key for key in kept if key not in changed and now[key] != kept[key]]
    assert not changed, f"this build changes what is kept; run tests/released/keep: {changed}"
