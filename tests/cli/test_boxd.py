"""The boxd provider, against `hutch serve`, through a proxy that logs its calls and spoils some."""

import json
import os
import re
import subprocess

import pytest

from harness import eventually
from serving import FIXTURES

METADATA = "/var/lib/sandbox-sdk/metadata.json"
UNAVAILABLE = {"fail": 14}


class Boxd:
    def __init__(self, hutch, server, folder):
        self.hutch, self.server = hutch, server
        self.rules, self.log = folder / "rules.json", folder / "calls.log"
        self.meddle()
        self.proxy = subprocess.Popen(["node", FIXTURES / "meddler.mjs", self.rules, self.log],
                                      env={**os.environ, **server.env}, stdout=subprocess.PIPE)
        url = self.proxy.stdout.readline().decode().strip()
        assert url.startswith("http://127.0.0.1:"), "with no URL, hutch would call the real service"
        self.env = {**server.env, "BOXD_BASE_URL": url}

    def meddle(self, **rules):
        """Also forgets the calls so far."""
        self.rules.write_text(json.dumps(rules))
        self.log.write_text("")

    def sent(self, method):
        calls = map(json.loads, self.log.read_text().splitlines())
        return [call for call in calls if call["method"] == method]

    def __call__(self, command, *words, env=None, **options):
        return self.hutch(*command.split(), "--provider", "boxd", *words,
                          env={**self.env, **(env or {})}, **options)

    def ok(self, *words, **options):
        done = self(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def error(self, *words, **options):
        done = self(*words, **options)
        assert done.returncode != 0
        return done.stderr

    def sh(self, box, script):
        return self.ok("exec", box, "--", "sh", "-c", script)

    def states(self):
        """Of all the server's machines."""
        return [machine["state"] for machine in self.server.hutch.json("ls", "--json")]


@pytest.fixture
def boxd(hutch, serve, tmp_path):
    driver = Boxd(hutch, serve(), tmp_path)
    yield driver
    driver.proxy.kill()
    driver.proxy.wait()


def test_a_machine_is_isolated_with_explicit_timers_that_round_up(boxd):
    boxd.ok("create")
    boxd.ok("create", "--lifetime", "3600001ms", "--idle-timeout", "900001ms", "--env", "A=b=c")
    plain, timed = boxd.sent("CreateVm")
    assert re.fullmatch("sbxsdk-[0-9a-f-]{36}", plain["name"]) and plain["isolated"]
    assert plain["config"]["srf"] == {"autoSuspendTimeoutSecs": 0, "autoDestroyTimeoutSecs": 0}
    assert timed["deleteAfterSecs"] == 3601
    assert timed["config"]["srf"]["autoSuspendTimeoutSecs"] == 901
    assert timed["env"] == [{"key": "A", "value": "b=c"}]


def test_labels_that_the_box_could_forge_are_refused(boxd):
    labels = [word for i in range(40) for word in ("--label", f"k{i}={'x' * 250}")]
    assert "at most 8 KiB" in boxd("create", *labels).stderr
    assert not boxd.sent("CreateVm")
    boxd.ok("create", *labels[:40])


def test_a_size_is_sent_as_its_cpus(boxd, cgroups):
    box = boxd.ok("create", "--size", "medium")
    assert boxd.sent("CreateVm")[0]["config"]["vcpu"] == 2
    assert json.loads(boxd.ok("inspect", box, "--json"))["memoryBytes"] == 8 << 30
    boxd.meddle(CreateVm=[{"patch": {"machine": {"vcpu": 1}}}])
    assert "this size is unsupported" in boxd.error("create", "--memory", "8G")


@pytest.mark.parametrize("flags, words", [
    (["--cpus", "3"], "this size"),
    (["--cpus", "1", "--memory", "2G"], "this size"),
    (["--memory", "5G"], "this size"),
    (["--disk-size", "10G"], "this disk size"),
    (["--pids", "99"], "a process limit"),
    (["--network", "none"], "--network none"),
    (["--allow", "a_b.test"], "this name"),
    (["--allow", "a.test:443"], "a port"),
    (["--allow", "private:a.test"], "a private: entry"),
    (["--network", "all", "--allow", "deny:203.0.113.7"], "beside --network all"),
    (["--mount", "/usr:/mnt"], "a mount"),
    (["--user", "nobody"], "a user"),
    (["--from", "x", "--size", "small"], "its size"),
    (["--from", "x", "--env", "A=1"], "its environment"),
    (["--from", "x", "--image", "y"], "its image"),
    (["--from", "x", "--volume", "d:/data"], "a volume"),
])
def test_what_boxd_cannot_do_is_refused_before_any_call(hutch, flags, words):
    done = hutch("create", "--provider", "boxd", *flags,
                 env={"BOXD_BASE_URL": "http://127.0.0.1:1", "BOXD_API_KEY": "unused"})
    assert words in done.stderr and "unsupported" in done.stderr


def test_the_variables_are_read_in_order_and_as_saved(boxd):
    url, key, nowhere = boxd.env["BOXD_BASE_URL"], boxd.server.key, "http://127.0.0.1:1"
    boxd.ok("ls", env={"BOXD_API_URL": nowhere, "BOXD_API_KEY": f"{key}\r\n"})
    boxd.ok("ls", env={"BOXD_BASE_URL": "", "BOXD_API_URL": url.removeprefix("http://") + "/"})
    assert "127.0.0.1:1" in boxd.error("ls", env={"BOXD_BASE_URL": nowhere, "BOXD_API_URL": url})
    assert "set $BOXD_API_KEY" in boxd.error("ls", env={"BOXD_API_KEY": ""})
    assert "unknown, or was revoked" in boxd.error("ls", env={"BOXD_API_KEY": "bxd_wrong"})
    assert json.loads(boxd.ok("doctor", "--json"))["ok"]


@pytest.mark.parametrize("rules, words", [
    ({"SetVmEgressAllow": [{"patch": {"entries": []}}]}, "another allow list"),
    ({"SetVmEgressAllow": [{"patch": {"entries": ["a.test", "b.test"]}}]}, "another allow list"),
    ({"CreateVm": [{"patch": {"machine": {"isolated": False}}}]}, "not isolated"),
    ({"FsWrite": [UNAVAILABLE]}, "meddled"),
])
def test_a_machine_that_is_not_as_asked_is_destroyed(boxd, rules, words):
    boxd.meddle(**rules)
    assert words in boxd.error("create", "--allow", "a.test")
    assert boxd.states() == []


def test_a_slow_or_older_service_is_waited_for_and_told_again(boxd):
    boxd.meddle(CreateVm=[{"patch": {"machine": None}}], Exec=[UNAVAILABLE],
                GetVm=[{"patch": {"status": "starting"}}] + [{"patch": {"deleteAtMs": 0}}] * 2)
    boxd.ok("create", "--lifetime", "1h")
    assert [call["deleteAfterSecs"] for call in boxd.sent("SetDeleteAfter")] == [3600]


def test_a_create_with_no_answer_is_unknown_and_not_sent_again(boxd):
    boxd.meddle(CreateVm=[{"lose": True}])
    message = boxd.error("create")
    [call] = boxd.sent("CreateVm")
    assert f"may or may not have made the machine '{call['name']}'" in message

    boxd.meddle(FsWrite=[UNAVAILABLE], DestroyVm=[UNAVAILABLE])
    assert "may be left" in boxd.error("create")
    boxd.ok("rm", "--all")
    assert boxd.states() == []


@pytest.mark.parametrize("status, in_doubt", [(401, False), (403, False), (504, True)])
def test_a_proxys_refusal_leaves_no_doubt(boxd, status, in_doubt):
    boxd.meddle(CreateVm=[{"http": status}])
    message = boxd.error("create")
    assert f"of status {status}" in message and ("may or may not" in message) == in_doubt


def test_reads_are_tried_twice_and_nothing_else_is(boxd, tmp_path):
    box = boxd.ok("create")
    boxd.meddle(GetVm=[UNAVAILABLE])
    boxd.ok("inspect", box)
    boxd.meddle(ListVms=[UNAVAILABLE] * 3, SuspendVm=[UNAVAILABLE] * 3)
    assert "meddled" in boxd.error("ls") and "meddled" in boxd.error("pause", box)
    assert (len(boxd.sent("ListVms")), len(boxd.sent("SuspendVm"))) == (2, 1)

    boxd.meddle(Exec=[{}, {"cutAfter": 1 << 20}])
    boxd.error("exec", box, "--", "sh", "-c", "echo ran >>runs; seq 1000000 | tee long")
    assert boxd.sh(box, "cat runs; seq 1000000 >long") == "ran"
    boxd.meddle(Exec=[{}, {"cutAfter": 3 << 20}])
    assert boxd.ok("cp", f"{box}:long", "-").split() == [str(n) for n in range(1, 1000001)]
    assert len(boxd.sent("Exec")) == 4


def test_a_failed_snapshot_is_deleted_or_named(boxd):
    box = boxd.ok("create")
    failed = {"patch": {"snapshot": {"status": "failed"}}}
    boxd.meddle(GetSnapshot=[{"patch": {"snapshot": {"status": "pending"}}}, failed])
    assert "the snapshot failed" in boxd.error("snapshot create", box)
    boxd.meddle(CreateSnapshot=[{"lose": True}])
    assert "did not confirm" in boxd.error("snapshot create", box)
    assert boxd.ok("snapshot ls", "--json") == "[]"

    boxd.meddle(GetSnapshot=[failed], DeleteSnapshot=[UNAVAILABLE])
    message = boxd.error("snapshot create", box)
    assert f"snapshot '{boxd.sent('CreateSnapshot')[0]['name']}' failed, and may be left" in message
    assert "expires is unsupported" in boxd.error("snapshot create", box, "--expires", "1h")
    assert boxd.ok("snapshot create", box, "base") == "base"
    assert "already a snapshot" in boxd.error("snapshot create", box, "base")


def test_keys_are_shared_with_sandbox_sdk_through_the_metadata_file(boxd):
    box = boxd.ok("create", "--key", "user: 1", "--label", "team=é")
    written = json.loads(boxd.sh(box, f"cat {METADATA}"))
    assert (written["key"], written["labels"]) == ("user: 1", {"sandbox-sdk": "1", "team": "é"})

    theirs = boxd.server.sdk(f"""
        const made = [];
        for (const name of ['unmarked', 'sbxsdk-bare', 'sbxsdk-theirs']) {{
            made.push((await machines.create({{ name }})).id);
            if (name !== 'sbxsdk-bare')
                await machines.files.upload(name, '{METADATA}',
                    '{{"key": "user:2", "labels": {{"a": "b"}}, "createdAt": 5}}');
        }}
        return made[2];""")
    assert [(each["id"], each["labels"]) for each in json.loads(boxd.ok("ls", "--json"))] \
        == [(theirs, {"a": "b"}), (box, {"team": "é"})]
    assert boxd.ok("create", "--key", "user:2") == theirs
    assert boxd.sh(theirs, "pwd") == "/workspace"
    assert "there is no box" in boxd.error("rm", "unmarked")


def test_a_box_can_neither_hide_nor_take_a_key(boxd):
    box = boxd.ok("create", "--key", "mine")
    boxd.sh(box, f"sed -i s/mine/other/ {METADATA}")
    assert boxd.ok("create", "--key", "other") != box
    boxd.sh(box, f"rm {METADATA}")
    assert boxd.ok("create", "--key", "mine") == box


def test_names_and_secrets_last_through_every_state(boxd):
    box = boxd.ok("create", "--name", "dev", "--key", "k", "--secret", "TOKEN=hunter22",
                  "--env", "HOME=/tmp")
    assert "hunter22" not in boxd.log.read_text()
    assert "already a box" in boxd.error("create", "--name", "dev")
    boxd.ok("pause", "dev")
    assert json.loads(boxd.ok("ls", "--json"))[0]["name"] == "dev" and boxd.states() == ["paused"]
    boxd.ok("stop", "dev")
    assert "is stopped" in boxd.error("exec", "dev", "--", "true")
    assert boxd.ok("create", "--key", "k") == box
    for each in "dev", boxd.ok("fork", "dev"):
        assert boxd.sh(each, "echo $TOKEN ${#TOKEN} $HOME") == "[REDACTED] 8 /tmp"


def test_a_preview_moves_the_one_route_and_has_no_challenge(boxd):
    box = boxd.ok("create")
    boxd.ok("cp", FIXTURES / "site.py", f"{box}:site.py")
    boxd.ok("proc start", box, "--name", "web", "--", "python3", "site.py", "0.0.0.0", "7000")
    trust = {"SSL_CERT_FILE": boxd.server.started["authority"]}
    url = boxd.ok("preview", box, "7000", "--wait", "4m", env=trust)
    assert url.startswith("https://sbxsdk-") and boxd.ok("preview", box, "7001") == url
    boxd.ok("preview", box, "7000", "--close")
    assert boxd.ok("preview", box).splitlines()[1].split() == ["7001", url, "open", "all"]
    boxd.ok("preview", box, "7001", "--close")
    assert boxd.ok("preview", box, "--json") == "[]"
    assert [call["port"] for call in boxd.sent("SetProxyPort")] == ["7000", "7001", "9"]
    assert {call["mode"] for call in boxd.sent("SetBotProtection")} == {"off"}


def test_a_box_for_one_command_goes_even_if_hutch_is_killed(boxd):
    assert boxd.ok("run", "--", "cat", input="given") == "given"
    assert boxd.states() == []
    process = boxd.hutch.start("run", "--provider", "boxd", "--", "sh", "-c", "echo up; sleep 600",
                               env=boxd.env)
    assert process.stdout.readline() == "up\n" and boxd.ok("ls", "--json") == "[]"
    process.kill()
    assert boxd.sent("CreateVm")[-1]["deleteAfterSecs"] == 300


def test_an_idle_machine_is_suspended_and_a_call_resumes_it(boxd):
    box = boxd.ok("create", "--idle-timeout", "1s")
    boxd.sh(box, "true")
    eventually(lambda: "paused" in boxd.ok("inspect", box), "it is idle")
    assert boxd.sh(box, "echo awake") == "awake"
