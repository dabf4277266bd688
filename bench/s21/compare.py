"""compare.py LOG W...: times E2B's SDKs in turns with W, given as arguments for `race`.

Every command of theirs is `bash -l -c`. The shell's own start is what that adds to `hutch exec` of
`true` in a sandbox that has run it before, and it is taken off each ratio.
"""

import collections
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

HERE = Path(__file__).resolve().parent
FIXTURES = HERE.parents[1] / "tests" / "fixtures"
NEWER_NODE = FIXTURES / "e2b/.node/bin/node"
CLIENTS = {"JS": [NEWER_NODE if NEWER_NODE.exists() else "node", HERE / "client.mjs"],
           "Python": [FIXTURES / "e2b-python/.venv/bin/python", "-B", HERE / "client.py"]}
WHO = "a user" if os.geteuid() else "root"
WARM_UP, ROUNDS, PAUSE_S, OUTPUT_BYTES = 30, 30, 0.04, 100_000_000


def step(client, line):
    """How long it took, and the sandbox's id."""
    print(line, file=client.stdin, flush=True)
    took, sandbox = client.stdout.readline().split()
    return float(took), sandbox


def race(sandbox):
    """One time each of W, and of a command with no shell and with one."""
    run = ["", "hutch", "exec", sandbox, "--"]
    rows = subprocess.check_output(
        ["race", "-p", "5", "S21", "1", *sys.argv[2:], "bare", *run, "true", ";",
         "shell", *run, "/bin/bash", "-l", "-c", "true", ";"], text=True, stdin=subprocess.DEVNULL)
    return [float(row.split("|")[3].split()[0]) for row in rows.splitlines()]


def row(what, times, ratio="", target=""):
    print(f"| S21 | {what}, as {WHO} | {median(times):.2f} ms | {max(times):.2f} ms | {ratio} "
          f"| {target} |")


def measure(clients):
    """Each sandbox is killed before the next turn, so a spare is replaced in the pause."""
    times = collections.defaultdict(list)
    for client in clients.values():
        for line in ["create", "command", "command", "kill"] * WARM_UP:
            step(client, line)
    lasting = step(clients["Python"], "create")[1]
    for _ in range(ROUNDS):
        time.sleep(PAUSE_S)
        yardstick, bare, shell = race(lasting)
        times["W"].append(yardstick)
        times["shell"].append(shell - bare)
        for name, client in clients.items():
            time.sleep(PAUSE_S)
            times[name, "create"].append(step(client, "create")[0])
            for _ in range(2):
                time.sleep(PAUSE_S / 2)
                times[name, "command"].append(step(client, "command")[0])
            step(client, "kill")
    return times


def main():
    clients = {name: subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                      text=True) for name, words in CLIENTS.items()}
    times = measure(clients)
    row("W", times["W"], "1.00")
    row("The shell's own start", times["shell"])
    calls = [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()]
    for method in ("sandboxes.Create", "process.Start"):
        row(f"The server's time for {method}",
            [call["ms"] for call in calls if call.get("method") == method][-2 * ROUNDS:])
    for name, client in clients.items():
        for kind, what, target in (("create", "create and a first command", "at most 3"),
                                   ("command", "a command", "at most 1.0")):
            net = median(times[name, kind]) - median(times["shell"])
            row(f"{name}: {what}", times[name, kind], f"{net / median(times['W']):.2f}", target)
        step(client, "create")
        row(f"{name}: 100 MB of stdout", [step(client, f"output {OUTPUT_BYTES}")[0]])
        client.communicate()


main()
