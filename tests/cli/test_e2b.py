"""E2B's own SDKs, unmodified, against `hutch serve`. The cases are in tests/fixtures/e2b*."""

from e2b_serving import AREA, JAVASCRIPT, PYTHON


def test_javascript_makes_every_call(e2b):
    served = e2b()
    suites = sorted(path for path in JAVASCRIPT.glob(f"{AREA or '*'}.test.mjs")
                    if not path.name.startswith("net_"))
    # One process for all, since the SDK takes longer to load than most cases take to run.
    served.javascript("--input-type=module", "-e",
                      "".join(f"import '{suite}';" for suite in suites))


def test_python_makes_every_call(e2b):
    e2b().pytest("--ignore-glob", "test_net_*", PYTHON / f"test_{AREA}.py" if AREA else PYTHON)
