"""Fixtures for tests that drive the real command line."""

import os
import shutil
import tempfile
import uuid
from pathlib import Path

import pytest

from e2b_serving import E2B
from harness import SANITIZED, SOURCE, Hutch
from internet import Internet
from serving import Server


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("state") / "hutch"


@pytest.fixture
def hutch(home):
    driver = Hutch({**os.environ, "HUTCH_HOME": str(home)})
    yield driver
    driver.stop_all()


@pytest.fixture
def machines(hutch):
    """Creates a machine from its flags, and returns its id. All are removed after the test."""
    yield lambda *flags, **options: hutch.ok("create", *flags, **options).strip()
    if hutch("rm", "--all").returncode != 0:  # a test left changes that no patch can hold
        hutch.ok("rm", "--all", "--discard")


@pytest.fixture
def snapshots(hutch, home, machines):
    """Takes a snapshot, and returns its id. After the test, none may leave a layer behind."""
    layers = set(home.glob("layers/*"))
    yield lambda *words: hutch.ok("snapshot", "create", *words).strip()
    hutch.ok("rm", "--all")
    if ids := [snapshot["id"] for snapshot in hutch.json("snapshot", "ls", "--json")]:
        hutch.ok("snapshot", "rm", *ids)
    assert {*home.glob("layers/*"), *home.glob("trash/*")} <= layers


@pytest.fixture
def box(machines):
    return machines()


@pytest.fixture(scope="session")
def guards(home):
    """What `hutch doctor` says of each guard on this host, by name."""
    report = Hutch({**os.environ, "HUTCH_HOME": str(home)}).json("doctor", "--json")
    assert report["ok"], report["problem"]
    return {guard["name"]: guard for guard in report["guards"]}


@pytest.fixture
def cgroups(guards):
    if guards["memory"]["state"] != "enforced":
        pytest.skip("this user has no delegated cgroup; the refusal is tested instead")


@pytest.fixture
def many_ids(guards):
    if guards["ids"]["state"] != "enforced":
        pytest.skip("this user has no subordinate ids")


@pytest.fixture
def marker():
    """A number that no other process has in its command line, and that `sleep` accepts."""
    return f"600.{uuid.uuid4().int % 10**12:012}"


@pytest.fixture
def runs_images():
    if SANITIZED:
        pytest.skip("a sanitized guest needs the host's libraries, which an image lacks")


@pytest.fixture
def internet():
    return Internet()


@pytest.fixture
def serve(tmp_path):
    """Starts a `hutch serve` from its flags, in the test's own home. Each must stop cleanly."""
    hutch = Hutch({**os.environ, "HUTCH_HOME": str(tmp_path / "served")})
    servers = []

    def start(*flags, **options):
        servers.append(Server(hutch, tmp_path, *flags, **options))
        return servers[-1]

    start.hutch = hutch
    yield start
    try:
        for server in servers:
            if server.process.returncode is None:
                server.stop()
    finally:
        hutch.stop_all()
        hutch.ok("rm", "--all")
        for kind in ("snapshot", "disk"):
            if ids := [thing["id"] for thing in hutch.json(kind, "ls", "--json")]:
                hutch.ok(kind, "rm", *ids)


@pytest.fixture
def e2b(serve, guards):
    """The same, with the keys and the variables of E2B's clients."""
    return lambda *flags, **options: E2B(serve(*flags, **options), guards)


@pytest.fixture(scope="module")
def scratch():
    """A folder that every user can read."""
    with tempfile.TemporaryDirectory(prefix="hutch-install.", dir="/var/tmp") as name:
        os.chmod(name, 0o755)
        support = Path(name, "tests", "support")
        support.mkdir(parents=True)
        shutil.copy(SOURCE / "tests" / "support" / "as-user", support)
        shutil.copytree(SOURCE / "tests" / "fixtures" / "consumer", Path(name, "consumer"))
        yield Path(name)
