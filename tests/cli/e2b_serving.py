"""What the tests of E2B's API share."""

import http.client
import json
import os
import re
import ssl
import subprocess

import pytest

from harness import HUTCH, PATIENCE, SANITIZED, SOURCE, eventually

JAVASCRIPT = SOURCE / "tests" / "fixtures" / "e2b"
PYTHON = SOURCE / "tests" / "fixtures" / "e2b-python"
NEWER_NODE = JAVASCRIPT / ".node" / "bin" / "node"
NODE = str(NEWER_NODE) if NEWER_NODE.exists() else "node"
# Such as "files": only the cases in files.test.mjs and test_files.py.
AREA = os.environ.get("HUTCH_TEST_AREA")


def served_routes():
    return {name for path in (SOURCE / "src" / "server" / "e2b").rglob("*.c")
            for name in re.findall(r'\{"(\w+\.\w+)", "[A-Z]+", "/', path.read_text())}


class E2B:
    """A server, with a key of Ann's and one of Bob's. Only a local one has `guards`."""

    def __init__(self, server, guards=None, *provider, owner="ann"):
        self.server, self.hutch = server, server.hutch
        self.trusted = None  # for http(), the certificate of a server with TLS
        exports = self.hutch.ok("key", "create", owner, "--for", "e2b", "--url", server.url,
                                *provider)
        variables = dict(re.findall(r"^export (\w+)='?([^'\n]*)", exports, re.M))
        self.key = variables["E2B_API_KEY"]
        self.other_key = self.hutch.ok("key", "create", "bob", "--for", "e2b", *provider).strip()
        # No proxy or setting of E2B's gets in.
        self.env = {
            **{name: os.environ[name] for name in ("PATH", "TMPDIR") if name in os.environ},
            **variables, "OTHER_KEY": self.other_key, "PATIENCE": str(PATIENCE),
            "HOME": str(server.log.parent), "PREVIEW_CA": server.started["authority"],
            "HUTCH": HUTCH, "HUTCH_HOME": self.hutch.env["HUTCH_HOME"],
            "SANITIZED": "1" if SANITIZED else "",
            "HAS_ROOT": "1" if guards and guards["ids"]["state"] == "enforced" else "",
            "HAS_CGROUPS": "1" if guards and guards["memory"]["state"] == "enforced" else ""}

    def run(self, *words, cwd, **env):
        done = subprocess.run(words, cwd=cwd, env={**self.env, **env}, capture_output=True,
                              text=True, timeout=3 * PATIENCE, stdin=subprocess.DEVNULL)
        if done.returncode != 0:
            pytest.fail(done.stdout + done.stderr, pytrace=False)
        return done.stdout

    def javascript(self, *words, **env):
        return self.run(NODE, *words, cwd=JAVASCRIPT, **env)

    def python(self, *words, **env):
        return self.run(PYTHON / ".venv/bin/python", "-B", *words, cwd=PYTHON, **env)

    def pytest(self, *words, **env):
        return self.python("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", *words,
                           **env)

    def connect(self):
        address = self.server.host, self.server.port
        if self.trusted:
            return http.client.HTTPSConnection(
                *address, timeout=PATIENCE, context=ssl.create_default_context(cafile=self.trusted))
        return http.client.HTTPConnection(*address, timeout=PATIENCE)

    def http(self, method, path, body=None, **headers):
        """The status and the body of a response, as JSON if it is that. It sends Ann's key."""
        headers = {"x-api-key": self.key, "content-type": "application/json",
                   **{name.replace("_", "-"): value for name, value in headers.items()}}
        connection = self.connect()
        try:
            connection.request(method, path, json.dumps(body) if isinstance(body, dict) else body,
                               {name: value for name, value in headers.items() if value})
            response = connection.getresponse()
            data = response.read()
            is_json = data and response.getheader("content-type") == "application/json"
            return response.status, json.loads(data) if is_json else data
        finally:
            connection.close()

    def create(self, **body):
        """A new sandbox's handle."""
        status, handle = self.http("POST", "/v2/sandboxes", {"templateID": "base", **body})
        assert status == 201, handle
        return handle

    def envd(self, handle, method, path, body=None, **headers):
        own = {"x_api_key": None, "e2b_sandbox_id": handle["sandboxID"],
               "e2b_sandbox_port": "49983", "x_access_token": handle["envdAccessToken"]}
        return self.http(method, path, body, **{**own, **headers})

    def use_through(self, other):
        """The features that its provider refuses. `other` is this server, or a replica."""
        return self.python("elsewhere.py", other.url).split()

    def succeeded(self):
        """The routes that have. A watch has no end but its client's leaving."""
        return {call["method"] for call in self.server.events("call") if call["status"] == "ok"
                or (call.get("method"), call["status"]) == ("files.WatchDir", "cancelled")}


class Build:
    def __init__(self, served, name="app", key=None):
        self.served, self.key = served, key or served.key
        status, reply = self.http("POST", "/v3/templates", {"name": name})
        assert status == 202, reply
        self.template = f"/templates/{reply['templateID']}"
        self.path = f"{self.template}/builds/{reply['buildID']}"

    def http(self, *request):
        return self.served.http(*request, x_api_key=self.key)

    def link(self, name):
        return self.http("GET", f"{self.template}/files/{name}")[1]

    def upload(self, name, data):
        path = self.link(name)["url"].removeprefix(self.served.server.url)
        return self.served.http("PUT", path, data, x_api_key=None)[0]

    def start(self, *steps, image="e2bdev/base", **more):
        status, reply = self.http("POST", "/v2" + self.path,
                                  {"fromImage": image, "steps": steps, **more})
        assert status == 202, reply
        return self

    def status(self):
        return self.http("GET", self.path + "/status")[1]

    def said(self):
        return [entry["message"] for entry in self.status()["logEntries"]]

    def failure(self):
        """Waits for its end, and gives None if it is ready."""
        eventually(lambda: self.status()["status"] != "building", "the build ends")
        return self.status().get("reason")
