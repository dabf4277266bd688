"""A client's pull of a base image, from a registry on the made-up Internet."""

import base64
import json
import os
import socket
import subprocess

import pytest

import oci
from e2b_serving import Build
from harness import PATIENCE, eventually
from internet import CDN, PRIVATE, needs_internet
from test_e2b_templates import run, tiny_image
from test_images import skopeo

pytestmark = [needs_internet,
              pytest.mark.skipif(os.geteuid() != 0, reason="only root can enter the Internet")]

LOGIN = "me:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm"  # hunter2


@pytest.fixture
def registry(tmp_path, internet):
    """One that wants a login, on port 5000 of each address. This namespace trusts only it."""
    certs = tmp_path / "certs"
    certs.mkdir()
    certificate, key = certs / "ca-certificates.crt", tmp_path / "key"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-nodes", "-subj", "/CN=test",
                    "-pkeyopt", "ec_paramgen_curve:P-256", "-out", certificate, "-keyout", key,
                    "-addext", "subjectAltName=DNS:ok.test,DNS:private.test"],
                   check=True, capture_output=True)
    (tmp_path / "htpasswd").write_text(LOGIN)
    (tmp_path / "registry.yml").write_text(json.dumps({
        "version": "0.1", "storage": {"filesystem": {"rootdirectory": str(tmp_path / "registry")}},
        "http": {"addr": ":5000", "tls": {"certificate": str(certificate), "key": str(key)}},
        "auth": {"htpasswd": {"realm": "test", "path": str(tmp_path / "htpasswd")}}}))

    def listens(address):
        with socket.socket() as client:
            return client.connect_ex((address, 5000)) == 0

    subprocess.run(["mount", "--bind", certs, "/etc/ssl/certs"], check=True)
    pid = (internet.folder / "pid").read_text().strip()
    server = subprocess.Popen(["nsenter", "--net", "--target", pid,
                               "docker-registry", "serve", tmp_path / "registry.yml"],
                              stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        eventually(lambda: listens(CDN) and listens(PRIVATE), "the registry listens")
        yield
    finally:
        server.kill()
        server.wait(PATIENCE)
        subprocess.run(["umount", "--lazy", "/etc/ssl/certs"], check=True)


def test_a_pull_has_only_its_clients_login_and_reach(serve, e2b, registry, tmp_path, runs_images):
    skopeo("--dest-creds", "me:hunter2", f"oci:{tiny_image(tmp_path)}", "docker://ok.test:5000/app")
    logins = tmp_path / "auth.json"
    logins.write_text(json.dumps(
        {"auths": {"ok.test:5000": {"auth": base64.b64encode(b"me:hunter2").decode()}}}))
    served = e2b(env={"REGISTRY_AUTH_FILE": str(logins)})
    login = {"fromImageRegistry": {"type": "registry", "username": "me", "password": "hunter2"}}

    own = Build(served).start(run("[ $A = 1 ]"), image="ok.test:5000/app", **login)
    assert own.failure() is None
    stranger = Build(served, key=served.other_key).start(image="ok.test:5000/app")
    assert "authentication required" in stranger.failure()["message"]
    assert "cannot pull" in Build(served).start(image="private.test:5000/app",
                                                **login).failure()["message"]

    forged = oci.write(tmp_path / "forged", oci.tar(oci.entry("junk")), claims=[oci.BASE])
    skopeo("--dest-creds", "me:hunter2", f"oci:{forged}", "docker://ok.test:5000/forged")
    thief = Build(served, key=served.other_key).start(image="ok.test:5000/forged", **login)
    assert "does not match its digest" in thief.failure()["message"]
    served.hutch.ok("image", "import", "trusted", forged)
