"""Does each step that compare.py names on stdin, and prints how many milliseconds it took."""

import sys
import time

from e2b import Sandbox

for line in sys.stdin:
    step, *arguments = line.split()
    start = time.perf_counter()
    if step == "create":
        sandbox = Sandbox.create()
    if step == "kill":
        sandbox.kill()
    elif step == "output":
        output = sandbox.commands.run(f"head -c {arguments[0]} /dev/zero").stdout
        assert len(output) == int(arguments[0])
    else:
        sandbox.commands.run("true")
    print((time.perf_counter() - start) * 1000, sandbox.sandbox_id, flush=True)
