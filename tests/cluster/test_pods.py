"""Boxes as Pods, beyond what the conformance suite asks of every provider."""

import contextlib
import json
import os
import random
import signal
import subprocess
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster import BOX, CONTROL_PLANE, IMAGE, KUBE, STATE
from cluster import failure_of, issue_certificate, kubectl, objects, pod_of, start_sleeper
from harness import HUTCH, PATIENCE, SOURCE, eventually, processes_with
from node import PACKAGE, node


def live_pods(unique):
    return [pod for pod in objects("pods", f"label.hutch/test={unique}")
            if "deletionTimestamp" not in pod["metadata"]]


def test_a_pod_has_its_size_and_labels_and_no_credentials(hutch, create, tmp_path):
    box = create("--cpus", "2", "--memory", "100M", "--disk-size", "1G", "--user", "1234:56",
                 "--label", "app=web", "--label", "odd key=é", "--env", "PLAIN=canary-1",
                 "--secret", "TOKEN=canary-2")
    pod = pod_of(box)
    resources = pod["spec"]["containers"][0]["resources"]
    assert resources["limits"] == {"cpu": "2", "memory": str(100 << 20),
                                   "ephemeral-storage": str(1 << 30)}
    assert resources["requests"]["cpu"] == "40m"
    labels = pod["metadata"]["labels"]
    assert labels["label.hutch/app"] == "web" and "app" not in labels
    listed = hutch.json("ls", "--json", "--label", "odd key=é", *KUBE)
    assert [each["id"] for each in listed] == [box]

    record = subprocess.run(["base64", "-d"], capture_output=True, check=True,
                            input=pod["metadata"]["annotations"]["hutch/record"].encode()).stdout
    assert b"odd key" in record and b"canary" not in record and "canary" not in json.dumps(pod)
    script = """echo $PLAIN $TOKEN $(id -u):$(id -g); ls /var/run/secrets /run/secrets
        awk '/^(CapBnd|NoNewPrivs|Seccomp):/ { print $2 + 0 }' /proc/self/status
        rm /.hutch/hutch-guest || git init -q . && git status --short"""
    assert hutch.inside(box, script, *KUBE).splitlines() == [
        "canary-1 [REDACTED] 1234:56", "0", "1", "2"]
    assert not (tmp_path / "home").exists()

    hog = ("--json", "--", "python3", "-c", "b'x' * (200 << 20)")
    assert hutch.json("exec", box, *KUBE, *hog)["outOfMemory"]
    assert hutch.json("run", *BOX, *hog)["exitCode"] == 0

    hutch.ok("rm", box, *KUBE)
    eventually(lambda: not objects("pods,secrets", f"hutch/id={box}"), "all of it has gone")


def test_by_default_it_requests_all_of_its_size(hutch, own):
    box = hutch.ok("create", *own, "--cpus", "0.1", "--memory", "64M",
                   env={"HUTCH_KUBE_OVERCOMMIT": ""}).strip()
    assert pod_of(box)["status"]["qosClass"] == "Guaranteed"


def test_an_ordinary_user_runs_a_command_in_another_image():
    done = subprocess.run([SOURCE / "tests" / "support" / "as-user", "bare", "env",
                           "HUTCH_KUBE_OVERCOMMIT=50", HUTCH, "run", *KUBE, "--image",
                           "localhost/busybox", "--", "sh", "-c", "cat; exit 7"],
                          input="in\n", capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout) == (7, "in\n"), done.stderr


def test_any_bytes_cross_both_ways_and_a_port_is_previewed(hutch, create):
    box, data = create(), random.Random(1).randbytes(32 << 20)
    assert hutch.ok("exec", box, *KUBE, "--", "cat", input=data, text=False) == data
    hutch.ok("proc", "start", box, *KUBE, "--name", "web", "--ready-port", "8000", "--",
             "sh", "-c", "echo page >index.html; python3 -m http.server")
    url = hutch.start("preview", box, "8000", *KUBE).stdout.readline().strip()
    assert urllib.request.urlopen(url, timeout=PATIENCE).read() == b"page\n"


def test_a_runtime_class_gives_it_another_kernel(hutch):
    script = ("--", "sh", "-c", "uname -r")
    own_kernel = os.uname().release + "\n"
    assert hutch.ok("run", *BOX, "--runtime-class", "plain", *script) == own_kernel
    assert hutch.ok("run", *BOX, "--runtime-class", "gvisor", *script) != own_kernel


def test_the_cluster_ends_a_box_at_its_deadline(hutch, create):
    box = create("--lifetime", "1h")
    assert 3600 <= pod_of(box)["spec"]["activeDeadlineSeconds"] <= 3601
    assert "a longer lifetime is" in hutch("renew", box, *KUBE, "--lifetime", "2h").stderr

    # The guest's own timer must not be what ends it.
    hutch.ok("renew", box, *KUBE, "--lifetime", "30m")
    assert pod_of(box)["spec"]["activeDeadlineSeconds"] < 3600
    kubectl("patch", "pod", f"hutch-{box}", "--patch", '{"spec":{"activeDeadlineSeconds":1}}')
    eventually(lambda: not processes_with(f"@hutch-{box}"), "its guest has been killed")
    eventually(lambda: pod_of(box)["status"]["phase"] == "Failed", "the Pod has ended")
    assert "lifetime" in hutch("exec", box, *KUBE, "--", "true").stderr


def test_a_box_for_one_command_ends_with_a_killed_client(hutch, own, unique):
    run = hutch.start("run", *own, "--", "sh", "-c", "echo up; sleep 600")
    assert run.stdout.readline() == "up\n"
    (pod,) = live_pods(unique)
    assert hutch.json("ls", "--json", "--label", f"test={unique}", *KUBE) == []
    run.kill()
    eventually(lambda: not processes_with(f"@{pod['metadata']['name']}"), "its guest has ended")
    eventually(lambda: hutch("gc", *KUBE).returncode == 0 and not live_pods(unique),
               "gc has removed it")


@pytest.mark.parametrize("command", [("create",), ("run", "--", "true")])
def test_gc_removes_a_pod_that_never_started_once_its_maker_is_dead(hutch, own, unique, command):
    maker = hutch.start(command[0], *own, "--cpus", "4000", *command[1:])
    eventually(lambda: live_pods(unique), "it has a Pod")
    maker.kill()
    hutch.ok("gc", *KUBE)
    (pod,) = live_pods(unique)
    kubectl("annotate", "--overwrite", "pod", pod["metadata"]["name"], "hutch/abandon-at=1")
    hutch.ok("gc", *KUBE)
    assert not live_pods(unique)


def test_ctrl_c_undoes_a_create(hutch, own, unique):
    create = hutch.start("create", *own, "--cpus", "4000",
                         env={"HUTCH_KUBE_SCHEDULE_SECONDS": str(PATIENCE)})
    eventually(lambda: live_pods(unique), "its Pod waits for a node")
    create.terminate()
    assert create.wait(PATIENCE) == -signal.SIGTERM and not live_pods(unique)


def race(hutch, *words):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda _: hutch("create", *words), range(4)))


def test_a_user_may_have_ids_as_high_as_openshifts(hutch):
    said = hutch.ok("run", *KUBE, "--image", IMAGE, "--user", "1000660000", "--",
                    "sh", "-c", "touch file; stat -c %u:%g file")
    assert said == "1000660000:1000660000\n"


def test_a_key_checks_its_pod_and_replaces_an_immutable_secret(hutch, create, own, unique):
    box = create("--key", unique, "--env", "A=1", "--env", "B=1")
    for other in ["--runtime-class", "gvisor"], ["--user", "7"]:
        assert "has this key, but not" in hutch("create", *own, "--key", unique, *other).stderr
    kubectl("patch", "secret", f"hutch-{box}", "--patch", '{"immutable": true}')
    assert create("--key", unique, "--env", "A=2") == box
    assert hutch.ok("exec", *KUBE, box, "printenv", "A", "B") == "2\n1\n"


def test_rivals_for_a_key_get_one_box(hutch, create, own, unique):
    key = f"{unique}: any/text"
    (box,) = {done.stdout.strip() for done in race(hutch, *own, "--key", key, "--user", "7")}
    assert len(live_pods(unique)) == 1 and pod_of(box)["metadata"]["name"].startswith("hutch-key-")
    hutch.ok("rm", box, *KUBE)
    assert create("--key", key) != box


@pytest.mark.parametrize("prize, refusal", [("name", "already a box named"), ("disk", "attached")])
def test_one_rival_gets_a_name_or_a_disk(hutch, own, unique, prize, refusal):
    if prize == "disk":
        hutch.ok("disk", "create", unique, "100M", *KUBE)
    flags = ("--name", unique) if prize == "name" else ("--volume", f"{unique}:/workspace")
    outcomes = sorted(race(hutch, *own, *flags), key=lambda done: done.returncode)
    assert outcomes[0].returncode == 0, outcomes[0].stderr
    assert all(refusal in done.stderr for done in outcomes[1:]), outcomes
    assert len(live_pods(unique)) == 1
    if prize == "disk":
        (disk,) = [each for each in hutch.json("disk", "ls", "--json", *KUBE)
                   if each["name"] == unique]
        assert (disk["box"], disk["path"]) == (outcomes[0].stdout.strip(), "/workspace")


@pytest.mark.parametrize("flags, env, cause", [
    (["--cpus", "4000"], {"HUTCH_KUBE_SCHEDULE_SECONDS": "3"}, "unschedulable: 0/2 nodes"),
    (["--image", "localhost/absent"], {}, "cannot pull the image, localhost/absent"),
    (["--image", "Not an image"], {}, "cannot pull the image"),
    ([], {"HUTCH_KUBE_GUEST_IMAGE": "localhost/absent"}, "cannot pull hutch's own image"),
    ([], {"HUTCH_KUBE_GUEST_IMAGE": "localhost/busybox"}, "cannot start hutch's own image"),
    (["--runtime-class", "absent"], {}, 'RuntimeClass "absent" not found'),
    ([], {"HUTCH_KUBE_NAMESPACE": "default"}, "deploy/rbac.yaml"),
    ([], {"HUTCH_KUBE_OVERCOMMIT": "a lot"}, "must be a number"),
    (["--image", "host"], {}, "needs an image"),
    (["--user", "root"], {}, "unsupported on Kubernetes"),
    (["--user", "0"], {}, "unsupported on Kubernetes"),
    (["--pids", "10"], {}, "unsupported on Kubernetes"),
    (["--mount", "/usr:/host"], {}, "unsupported on Kubernetes"),
    (["--idle-timeout", "1m"], {}, "unsupported on Kubernetes"),
    (["--allow", "example.com"], {}, "unsupported on Kubernetes"),
    (["--network", "all", "--allow", "deny:203.0.113.7"], {}, "unsupported on Kubernetes"),
])
def test_a_box_that_cannot_be_says_why_and_leaves_nothing(hutch, own, unique, flags, env, cause):
    image = () if "--image" in flags else ("--image", IMAGE)
    done = hutch("create", *KUBE, *image, *own[len(BOX):], *flags, env=env)
    assert done.returncode != 0 and cause in done.stderr, done.stderr
    assert not live_pods(unique)


def test_an_eviction_fails_the_call_in_progress(hutch, create):
    box = create()
    call = start_sleeper(hutch, box)
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": f"hutch-{box}"}}
    kubectl("create", "--raw", f"/api/v1/namespaces/hutch/pods/hutch-{box}/eviction", "-f", "-",
            input=json.dumps(eviction))
    assert f"box {box} was evicted from node" in failure_of(call)


def test_a_box_whose_guest_is_killed_comes_back_with_its_workspace(hutch, create):
    box = create()
    hutch.inside(box, "echo kept >note", *KUBE)
    call = start_sleeper(hutch, box)
    for guest in processes_with(f"serve\0@hutch-{box}"):  # and its forks, which go with it
        with contextlib.suppress(ProcessLookupError):
            os.kill(guest, signal.SIGKILL)
    assert box in failure_of(call)
    eventually(lambda: hutch("exec", box, *KUBE, "--", "cat", "note").stdout == "kept\n",
               "it is back")


def test_a_real_cluster_takes_a_certificate_and_a_plugin(hutch, tmp_path):
    issue_certificate(tmp_path, "/O=system:masters/CN=test")
    version = "client.authentication.k8s.io/v1"
    answer = {"apiVersion": version, "kind": "ExecCredential",
              "status": {"token": kubectl("create", "token", "hutch").strip()}}

    def problem(user):
        cluster = {"server": f"https://{CONTROL_PLANE}:6443",
                   "certificate-authority": str(STATE / "ca.crt")}
        (tmp_path / "config").write_text(json.dumps({
            "current-context": "c", "clusters": [{"name": "c", "cluster": cluster}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u",
                                                   "namespace": "hutch"}}],
            "users": [{"name": "u", "user": user}]}))
        return hutch.json("doctor", "--json", *KUBE,
                          env={"KUBECONFIG": str(tmp_path / "config")})["problem"]

    assert problem({"client-certificate": "crt", "client-key": "key"}) is None
    assert problem({"exec": {"apiVersion": version, "command": "echo", "interactiveMode": "Never",
                             "args": [json.dumps(answer)]}}) is None
    assert problem({"token": "wrong"})["code"] == "auth"


def test_the_node_package_has_the_provider(hutch):
    program = f"""
        import {{ createSandbox, kubernetes }} from 'hutch-box/sandbox';
        const provider = kubernetes({{ namespace: 'hutch', overcommit: 100 }});
        const box = await createSandbox(provider, {{ image: '{IMAGE}', ephemeral: true }});
        console.log((await box.run('id -u')).stdout.trim(), box.capabilities.has('stop'));
        await box.close();"""
    assert node(hutch, "--input-type=module", "-e", program, cwd=PACKAGE) == "1000 false\n"
