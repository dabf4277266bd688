"""Servers that share a cluster: `hutch serve`, with boxd's own SDK, and the gateway's pool."""

import json
import os
import socket
import ssl
import subprocess
import urllib.request

import pytest

from cluster import IMAGE, KUBE, STATE, issue_certificate, kubectl, objects
from e2b_serving import E2B
from harness import PATIENCE, SOURCE, Hutch, eventually
from serving import Server


@pytest.fixture
def key(hutch, unique):
    yield hutch.ok("key", "create", unique, *KUBE).strip()
    hutch.ok("rm", "--label", f"hutch/owner={unique}", *KUBE)


@pytest.fixture
def replicas(tmp_path, key):
    """Two, with nothing in common but the cluster."""
    drivers = [Hutch({**os.environ, "HUTCH_HOME": str(tmp_path / name / "home")}) for name in "ab"]
    servers = []
    for index, driver in enumerate(drivers):
        (folder := tmp_path / "ab"[index]).mkdir()
        servers.append(Server(driver, folder, *KUBE, "--image", IMAGE, "--preview-listen",
                              f"127.0.0.{index + 2}:0", key=key))
    yield servers
    for driver in drivers:
        driver.stop_all()


def answers(host, port):
    try:
        with socket.create_connection((host, port), PATIENCE) as connection:
            connection.sendall(b"GET /note HTTP/1.0\r\n\r\n")
            return connection.makefile().read().endswith("kept\n")
    except ConnectionError:
        return False


def test_a_machine_outlives_the_replica_that_made_it(hutch, replicas, unique):
    first, second = replicas
    box, port = first.sdk(f"""
        const disk = await boxd.disks.create('data', '100M');
        const vm = await machines.create({{
            name: '{unique}', env: {{ GREETING: 'hello' }}, labels: {{ team: 'a' }},
            config: {{ volumes: [{{ diskId: disk.id, mountPath: '/data' }}] }} }});
        await machines.exec(vm.id, {{ command: 'echo kept >/data/note' }});
        await machines.proxies.setPort(vm.id, 7000);
        return [vm.id, (await machines.ports.expose(vm.id, 7000)).publicPort];""")
    hutch.ok("proc", "start", box, *KUBE, "--name", "web", "--ready-port", "7000", "--",
             "python3", "-m", "http.server", "7000", "--directory", "/data")
    authority = ssl.create_default_context(cafile=first.started["authority"])
    first.process.kill()

    assert second.sdk(f"""
        const command = 'echo $GREETING; cat /data/note';
        const {{ stdout }} = await machines.exec('{unique}', {{ command }});
        const ids = (await machines.list()).map((vm) => vm.id);
        return [stdout, ids, (await boxd.disks.list()).length];
        """) == ["hello\nkept\n", [box], 1]
    eventually(lambda: answers("127.0.0.3", port), "the second serves the exposed port")
    previews = int(second.started["previews"].rsplit(":", 1)[1])
    with authority.wrap_socket(socket.create_connection(("127.0.0.3", previews), PATIENCE),
                               server_hostname=f"{unique}.localhost") as visit:
        visit.sendall(f"GET /note HTTP/1.0\r\nHost: {unique}.localhost\r\n\r\n".encode())
        assert visit.makefile().read().endswith("kept\n")

    assert second.sdk(f"""
        await machines.delete('{box}');
        await boxd.disks.delete((await boxd.disks.list())[0].id);
        return (await machines.list()).length;""") == 0


def test_e2bs_calls_go_to_either_replica(replicas, unique):
    first, second = replicas
    assert E2B(first, None, *KUBE, owner=unique).use_through(second) == [
        "metrics", "snapshots", "pause"]


def test_each_replica_sees_what_another_changes(hutch, replicas, unique):
    first, second = replicas
    box, port = first.sdk("""
        const { id } = await machines.create({ labels: { team: 'a' } });
        const command = 'echo kept >note; python3 -m http.server 7000 >log 2>&1 &';
        await machines.exec(id, { command });
        return [id, (await machines.ports.expose(id, 7000)).publicPort];""")
    eventually(lambda: answers("127.0.0.3", port), "the second serves the exposed port")
    first.sdk(f"await machines.ports.unexpose('{box}', 7000);")
    eventually(lambda: not answers("127.0.0.3", port), "the second has closed it")

    first.sdk(f"""await machines.rename('{box}', '{unique}');
        await machines.updateLabels('{box}', {{ set: {{ tier: 'gold' }}, remove: ['team'] }});""")
    assert second.sdk(f"return (await machines.get('{unique}')).labels;") == {"tier": "gold"}
    assert [pod["metadata"]["labels"]["hutch/id"] for pod in objects(
        "pods", f"own.hutch/owner={unique},label.hutch/tier=gold,!label.hutch/team")] == [box]
    assert "cannot stop" in second.sdk(
        f"return await machines.stop('{box}').catch((error) => error.message);")

    (own,) = hutch.json("key", "ls", "--json", "--owner", unique, *KUBE)
    assert hutch.json("key", "ls", "--json") == [] and second.http("/metrics")[0] == 200
    hutch.ok("key", "rm", own["id"], *KUBE)
    assert second.http("/metrics")[0] == 401


def test_the_manifests_deploy_replicas_that_use_their_pods_credentials(key, tmp_path):
    issue_certificate(tmp_path, "/CN=hutch")
    kubectl("create", "secret", "tls", "hutch-tls", "--cert", tmp_path / "crt", "--key",
            tmp_path / "key")
    kubectl("apply", "--kustomize", SOURCE / "deploy")
    kubectl("set", "env", "deployment/hutch", "HUTCH_KUBE_OVERCOMMIT=50")
    kubectl("rollout", "status", "deployment/hutch")
    names = [pod["metadata"]["name"] for pod in objects("pods", "app.kubernetes.io/name=hutch")
             if "deletionTimestamp" not in pod["metadata"]]
    assert len(names) == 2

    def through(name, script):
        with subprocess.Popen(["kubectl", "--kubeconfig", os.environ["HUTCH_TEST_ADMIN"], "-n",
                               "hutch", "port-forward", name, ":9443"], text=True,
                              stdout=subprocess.PIPE) as forward:
            client = Server.__new__(Server)
            port = forward.stdout.readline().split()[2].split(":")[1]
            client.env = {"BOXD_BASE_URL": f"https://localhost:{port}", "BOXD_API_KEY": key,
                          "NODE_EXTRA_CA_CERTS": str(STATE / "ca.crt")}
            try:
                return client.sdk(script)
            finally:
                forward.kill()

    box = through(names[0], f"return (await machines.create({{ image: '{IMAGE}' }})).id;")
    kubectl("delete", "pod", names[0], "--force")
    result = through(names[1], f"return await machines.exec('{box}', {{ command: 'id -u' }});")
    assert result["stdout"] == "1000\n"
    kubectl("delete", "deployment", "hutch")


def test_a_pool_of_pods_gives_each_call_a_new_one(hutch, own, unique):
    gateway = hutch.start("gateway", "--listen", "0", "--route", "per-request", "--pool", "2",
                          "--no-secret", "--runner", "sandbox", *KUBE, "--image",
                          "localhost/hutch-apps", *own[-2:], "--network", "all", "--cwd", "/app",
                          "--", "node", "app.mjs")
    url = gateway.stdout.readline().strip()
    selector = f"label.hutch/test={unique}"
    assert len(objects("pods", selector)) == 2
    for _ in range(3):
        body = {"key": "/tool/runShell", "input": {"cmd": "mkdir /tmp/used && id -u"}}
        request = urllib.request.Request(url + "/api/runAction", json.dumps(body).encode(),
                                         {"Content-Type": "application/json"})
        reply = json.load(urllib.request.urlopen(request, timeout=PATIENCE))
        assert reply["result"]["stdout"] == "1000\n"
    gateway.terminate()
    gateway.wait(PATIENCE)
    eventually(lambda: not objects("pods", selector), "its Pods have gone")
