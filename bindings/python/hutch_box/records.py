"""What calls return: the library's reports, with Python's names and types.

A member `fooAt` becomes the datetime `foo_at`, and `fooMs` becomes `foo`, in seconds.
"""

from __future__ import annotations

import enum
import functools
from binascii import a2b_base64
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta, timezone
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Literal, NamedTuple

from .errors import CellError, CommandError
from .options import snake

__all__ = [
    "ActionInfo", "BuildStep", "Capability", "Cell", "Change", "Changes", "ContextInfo", "Death",
    "Diff", "DiskInfo", "Display", "Exit", "FileInfo", "Guard", "ImageInfo", "Inspection",
    "LogLine", "LogPage", "Match", "NetworkLogEntry", "Output", "PreviewInfo", "ProcessInfo",
    "Progress", "Record", "Result", "ReviewEntry", "SandboxInfo", "SnapshotInfo", "Stats",
    "Traceback", "Usage", "WorkReport",
]  # fmt: skip

_EPOCH = datetime.fromtimestamp(0, timezone.utc)


def _moment(milliseconds: float) -> datetime:
    try:
        return _EPOCH + timedelta(milliseconds=milliseconds)
    except OverflowError:  # a box chooses its files' times
        return (datetime.max if milliseconds > 0 else datetime.min).replace(tzinfo=timezone.utc)


@functools.cache
def _member(key: str) -> tuple[str, Callable[[Any], Any] | None]:
    if key.endswith("Ms"):
        return snake(key[:-2]), lambda milliseconds: milliseconds / 1000
    return snake(key), _moment if key.endswith("At") else None


class Capability(enum.Flag):
    """What a provider can do."""

    PAUSE = 1 << 0
    SNAPSHOT = 1 << 1
    TERMINAL = 1 << 2
    NETWORK_POLICY = 1 << 3
    SIZE = 1 << 4
    EXACT_KEYS = 1 << 5
    DISKS = 1 << 6
    STOP = 1 << 7
    CHANGE_DISKS = 1 << 8


class Record:
    """Its members are attributes, and `vars` gives them all."""

    _types: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}

    def __init__(self, report: Mapping[str, Any]) -> None:
        for key, value in report.items():
            name, convert = _member(key)
            convert = self._types.get(name, convert)
            if convert and value is not None:
                value = [*map(convert, value)] if isinstance(value, list) else convert(value)
            self.__dict__[name] = value

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __repr__(self) -> str:
        members = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({members})"


class Exit(Record):
    exit_code: int | None
    """None unless it exited by itself."""
    signal: int | None


class Result(Exit):
    """How a command ended."""

    ok: bool
    stdout: str
    stderr: str
    output: str
    """Both, in the order that they arrived."""
    duration: float
    truncated: bool
    timed_out: bool
    out_of_memory: bool
    out_of_disk: bool
    cwd: str
    command: str

    def check(self) -> Result:
        """Raises `CommandError` unless it is `ok`."""
        if self.ok:
            return self
        how = f"got signal {self.signal}" if self.signal else f"exited with {self.exit_code}"
        for cause in ("timed_out", "out_of_memory", "out_of_disk"):
            if getattr(self, cause):
                how = cause.replace("_", " ").replace("out of", "ran out of")
        error = CommandError(f"{self.command!r} {how}\n{self.stderr[-2000:]}".rstrip())
        error.result = self
        raise error


class Output(NamedTuple):
    stream: Literal["stdout", "stderr"]
    data: bytes

    @property
    def text(self) -> str:
        return self.data.decode(errors="replace")


class Display(Record):
    """What a cell showed, in each form that it has. The box wrote it, so trust no HTML or SVG."""

    _types = {"png": a2b_base64, "jpeg": a2b_base64, "pdf": a2b_base64}
    main: bool
    """It is the value of the last expression."""
    text: str | None = None
    html: str | None = None
    markdown: str | None = None
    svg: str | None = None
    latex: str | None = None
    javascript: str | None = None
    png: bytes | None = None
    jpeg: bytes | None = None
    pdf: bytes | None = None
    json: Any = None
    data: dict[str, list[Any]] | None = None
    """A DataFrame's columns, after its index unless that only numbers the rows."""
    chart: dict[str, Any] | None = None
    """A matplotlib figure's lines, points, bars or wedges."""
    extra: dict[str, Any] | None = None
    """Any other forms, by MIME type."""


class Traceback(Record):
    name: str
    value: str
    traceback: str


class Death(Exit):
    """Why a context lost its state."""

    cause: str
    message: str


class Cell(Record):
    """How a cell ended."""

    _types = {"results": Display, "error": Traceback, "death": Death}
    ok: bool
    outcome: Literal["ok", "error", "timeout", "cancelled", "died"]
    context: str
    language: str
    execution_count: int | None
    text: str | None
    """The value of its last expression."""
    results: list[Display]
    stdout: str
    stderr: str
    output: str
    error: Traceback | None
    death: Death | None
    truncated: bool
    duration: float

    @property
    def png(self) -> bytes:
        """Its first PNG. If it showed none, the error says why."""
        for result in self.results:
            if result.png is not None:
                return result.png
        self.check()
        raise self._failure("the cell showed no PNG")

    def check(self) -> Cell:
        """Raises `CellError` unless it is `ok`."""
        if self.ok:
            return self
        if self.death:
            raise self._failure(self.death.message)
        if self.outcome == "error" and self.error:
            summary = f"{self.error.name}: {self.error.value}"
            raise self._failure(f"{summary}\n{self.error.traceback}".rstrip())
        raise self._failure(f"the cell's outcome was '{self.outcome}'")

    def _failure(self, message: str) -> CellError:
        error = CellError(message)
        error.cell = self
        return error


class ContextInfo(Record):
    name: str
    language: str
    cwd: str | None
    state: Literal["idle", "busy", "stopped"]
    execution_count: int


class FileInfo(Record):
    _types = {"path": PurePosixPath}
    path: PurePosixPath
    type: Literal["file", "directory", "symlink", "other"]
    size: int
    modified_at: datetime
    mode: int
    target: str | None = None


class Match(Record):
    _types = {"path": PurePosixPath}
    path: PurePosixPath
    line: int
    text: str


class Change(Record):
    _types = {"path": PurePosixPath, "host": Path}
    type: Literal["added", "modified", "removed"]
    path: PurePosixPath


class ReviewEntry(Change):
    """A file in a copy-on-write mount that the host does not have in that form."""

    host: Path
    conflict: bool
    merged: bool = False
    markers: bool = False
    target: str | None = None
    withheld: str | None = None
    """Why it is neither written nor in the patch."""


class Changes(NamedTuple):
    entries: list[Change]
    patch: bytes
    """For `git apply`."""
    ignored: list[PurePosixPath]


class Diff(NamedTuple):
    entries: list[ReviewEntry]
    patch: bytes
    ignored: list[PurePosixPath]


class ProcessInfo(Exit):
    name: str
    command: str
    status: Literal["starting", "running", "exited", "failed"]
    ready: bool
    pid: int | None
    ports: list[int]
    started_at: datetime
    out_of_memory: bool
    out_of_disk: bool
    terminal: bool
    clients: int
    restart: Literal["no", "on-failure", "always"]
    restarts: int
    restarting: bool
    stopped: bool
    killed: bool


class LogPage(Record):
    text: str
    next_cursor: str
    truncated: bool


class LogLine(Record):
    stream: Literal["stdout", "stderr"]
    text: str
    cursor: str
    truncated: bool


class Stats(Record):
    """What a sandbox uses, as the host sees it. None is not known."""

    cpu_percent: float | None
    cpu: float | None
    memory_bytes: int | None
    disk_bytes: int | None
    processes: int | None
    threads: int | None
    received_bytes: int | None
    sent_bytes: int | None


class SandboxInfo(Record):
    _types: ClassVar[Mapping[str, Callable[[Any], Any]]] = {"stats": Stats}
    id: str
    name: str | None
    key: str | None
    provider: str
    state: Literal["running", "paused", "stopped"]
    created_at: datetime
    expires_at: datetime | None
    idle_timeout: float | None
    labels: dict[str, str]
    image: str
    user: str
    cwd: str
    cpus: float
    memory_bytes: int | None
    pids: int | None
    disk_bytes: int | None
    network: Literal["none", "all", "list"]
    allow: list[str]
    sudo: bool
    nested: bool
    flat: bool
    mounts: list[dict[str, str]]
    volumes: list[dict[str, Any]]
    env: dict[str, str]
    secrets: dict[str, str]
    credentials: dict[str, list[str]]
    stats: Stats | None = None


class Guard(Record):
    name: str
    state: str
    detail: str | None
    remedy: str | None


class Inspection(SandboxInfo):
    _types = {"stats": Stats, "guards": Guard}
    stats: Stats
    busy: bool
    keeper_pid: int | None
    guards: list[Guard]


class Usage(Record):
    """As one handle has counted it."""

    created_at: datetime
    running: float
    commands: int
    bytes_out: int


class NetworkLogEntry(Record):
    host: str
    port: int | None
    allowed: bool
    reason: str | None
    credential: str | None
    request: str | None
    count: int
    last_at: datetime
    suggestion: str | None


class PreviewInfo(Record):
    port: int
    url: str
    host_port: int | None
    shared: bool
    open: bool


class SnapshotInfo(Record):
    id: str
    name: str | None
    box: str | None
    box_name: str | None
    image: str
    created_at: datetime
    expires_at: datetime | None
    bytes: int


class DiskInfo(Record):
    id: str
    name: str
    bytes: int
    created_at: datetime
    box: str | None
    box_name: str | None
    path: str | None
    mode: Literal["ro", "rw"] | None
    shared: bool


class ImageInfo(Record):
    name: str
    digest: str | None
    user: str | None
    working_dir: str | None
    entrypoint: list[str]
    cmd: list[str]
    layers: int
    bytes: int
    created_at: datetime | None


class ActionInfo(Record):
    """As its runtime describes it, unchecked."""

    key: str
    name: str
    description: str | None
    input_schema: dict[str, Any] | None
    output_schema: dict[str, Any] | None
    metadata: dict[str, Any] | None


class Progress(Record):
    step: str
    done: int
    total: int
    """0 if it is not known."""


class BuildStep(Record):
    number: int
    count: int
    line: int
    cached: bool
    text: str


class WorkReport(Record):
    """What the sandbox of a checkout is shown."""

    checkout: str
    cwd: str
    shell: str | None
    toolchains: list[str]
    left_out: list[dict[str, str]]
    hidden: list[str]
    tracked: list[str]
    launcher: list[str]
    profile: dict[str, Any] | None
