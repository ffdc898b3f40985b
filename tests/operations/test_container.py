"""The Dockerfile of docs/containers.md, without Docker."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
PAGE = (TESTS.parent / "docs/containers.md").read_text()
BLOCKS = dict(re.findall(r"^```(\w*)\n(.*?)^```$", PAGE, re.S | re.M))

# It loads its libraries first, since the checkout and its Python may be private to root.
SERVICE = """
import ctypes, errno, json, os, sys
import numpy as np
import jitattn, sandbox
ctypes.CDLL(os.environ["JITATTN_SIM_LIBRARY"])
sandbox.stop_being_root()
sandbox.make_everything_read_only()
assert os.getuid() != 0 and "HOME" not in os.environ
try:
    open("/tmp/jitattn-probe", "x")
    sys.exit("it can write")
except OSError as error:
    assert error.errno == errno.EROFS

q = np.zeros((1, 2, 200, 32), np.float16)
v = q + np.arange(200, dtype=np.float16)[:, None]
assert np.allclose(jitattn.attention(q, q, v, causal=True), v / 2, rtol=2e-3)
assert np.allclose(jitattn.attention(q[:, :, :1].copy(), q, v), 99.5, rtol=2e-3)
print(json.dumps(jitattn.stats()))
"""


@pytest.fixture
def app():
    """Unlike pytest's own folders, one that another user can enter."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


def build(app, target):
    """Returns the image's variables."""
    (app / "problems.txt").write_text(BLOCKS[""])
    variables = {name: os.environ[name] for name in ("PATH", "JITATTN_SIM_LIBRARY")}
    for line in BLOCKS["dockerfile"].replace("/app", str(app)).splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "ENV":
            variables |= dict(each.split("=") for each in rest.split())
        elif instruction == "RUN" and not rest.startswith("pip"):
            subprocess.run(rest, shell=True, env=variables | {"TARGET": target}, check=True)
    return variables


@pytest.mark.parametrize("target", ["cpu", "sm_90a", "gfx942"])
def test_the_image_serves_with_no_compile_no_home_no_root_and_no_write(app, target):
    variables = build(app, target) | {
        "JITATTN_SIMULATE": "" if target == "cpu" else target,
        "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(TESTS)]),
    }
    assert variables["JITATTN_COMPILE"] == "never"

    def run(*command):
        result = subprocess.run(command, env=variables, cwd="/", capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    # The second stands for a host with other cores than the build machine's.
    for launcher in ([], ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]):
        stats = json.loads(run(*launcher, sys.executable, "-c", SERVICE))
        assert (stats["compiles"], stats["trials"], stats["cache_hits"]) == (0, 0, 2)
    assert "code comes from the system cache" in run("jitattn", "doctor")
