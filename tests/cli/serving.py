"""What the tests of `hutch serve` and of the boxd provider share."""

import contextlib
import http.client
import json
import os
import re
import subprocess
from pathlib import Path

from harness import PATIENCE, SANITIZED, SOURCE, eventually

FIXTURES = SOURCE / "tests" / "fixtures" / "boxd"
SERVICE = "/boxd.api.v1.BoxdApi/"


def served_methods():
    table = (SOURCE / "src" / "server" / "boxd" / "methods.c").read_text()
    return set(re.findall(r'\{"(\w+)", +\w+, +TAKES', table))


def load():
    """How many clients a test of load has, and for how many seconds they start new work."""
    if os.geteuid() != 0 or SANITIZED:
        return 20, 1
    return 200, int(os.environ.get("HUTCH_TEST_LOAD_SECONDS", "1"))


def field(number, value):
    """One field of a message of Protocol Buffers: a number below 128, or short text."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    value = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(value)]) + value


def frame(message, flags=0, size=None):
    return bytes([flags]) + (len(message) if size is None else size).to_bytes(4, "big") + message


class Server:
    """A running `hutch serve`, with a key of Ann's."""

    def __init__(self, hutch, folder, *flags, key=None, **options):
        self.hutch = hutch
        self.key = key or hutch.ok("key", "create", "first", "--owner", "ann").strip()
        self.log = folder / f"serve-{len(hutch.started)}.log"
        with self.log.open("w") as log:
            self.process = hutch.start("serve", "--listen", "0", *flags, stderr=log, **options)
        self.url = self.process.stdout.readline().strip()
        assert self.url, self.log.read_text()
        self.host, port = self.url.split("//")[1].split(":")
        self.port = int(port)
        self.started = self.events("started")[0]
        self.env = {"BOXD_BASE_URL": self.url, "BOXD_API_KEY": self.key}

    def events(self, kind):
        lines = self.log.read_text().split("\n")[:-1]
        return [event for event in map(json.loads, lines) if event["event"] == kind]

    def node(self, *words, **env):
        """The stdout of a Node program that must succeed. No proxy or setting of boxd's gets in."""
        own = {name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ}
        done = subprocess.run(["node", *map(str, words)], cwd=FIXTURES, capture_output=True,
                              env={**own, **self.env, **env}, text=True, timeout=3 * PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def sdk(self, script, **env):
        """The JSON of what an async function's body returns, with the SDK as `boxd`."""
        return json.loads(self.node("--input-type=module", "-e", f"""
            import {{ Boxd }} from '@boxd-sh/sdk';
            const boxd = new Boxd(), {{ machines }} = boxd;
            console.log(JSON.stringify(await (async () => {{ {script} }})() ?? null));
            await boxd.close();""", **env))

    def http(self, path, body=None, key=None, **headers):
        """The status and the body of a response."""
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers["authorization"] = f"Bearer {self.key if key is None else key}"
        connection = http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE)
        try:
            connection.request("GET" if body is None else "POST", path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def web(self, method, body, **options):
        """The gRPC status and message of a grpc-web call."""
        _, reply = self.http(SERVICE + method, body, content_type="application/grpc-web+proto",
                             **options)
        trailers = dict(line.split(":", 1) for line in
                        reply[reply.rindex(b"grpc-status:"):].decode().splitlines())
        return int(trailers["grpc-status"]), trailers.get("grpc-message", "")

    def holds(self):
        """How many descriptors of the database it has, how many others, and how many threads."""
        proc = Path("/proc", str(self.process.pid))
        files = []
        for fd in (proc / "fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                files.append(fd.readlink().name)
        database = files.count("hutch.db")
        return database, len(files) - database, len(os.listdir(proc / "task"))

    def settles(self, before, calls):
        """Waits until it holds no more than `before`, after so many calls at once.

        To close a descriptor of the database would drop the process's locks on it, so SQLite
        keeps each for the next call to use.
        """
        most = (before[0] + calls, *before[1:])
        eventually(lambda: all(now <= limit for now, limit in zip(self.holds(), most)),
                   f"it holds no more than {most}")

    def stop(self):
        self.process.terminate()
        assert self.process.wait(PATIENCE) == 0, self.log.read_text()[-4000:]
