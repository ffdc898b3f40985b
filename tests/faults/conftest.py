import json
import os
import subprocess
import sys
import textwrap

import pytest

PRELUDE = """
import json, os, sys
import numpy as np
import jitattn

def attend(d=16, length=100, **options):
    q, k, v = np.random.default_rng(d).standard_normal((3, 1, 4, length, d), np.float32)
    weights = np.exp(q.astype(float) @ k.swapaxes(2, 3) / d**0.5)
    expected = weights / weights.sum(-1, keepdims=True) @ v
    np.testing.assert_allclose(jitattn.attention(q, k, v, **options), expected, atol=1e-5)
    return q, k, v
"""


class Processes:
    """Python processes that share one cache, and report their stats."""

    def __init__(self, cache):
        self.cache = cache

    def start(self, code="attend()", first="", **variables):
        script = first + PRELUDE + textwrap.dedent(code) + "\nprint(json.dumps(jitattn.stats()))"
        environment = os.environ | {"JITATTN_CACHE": str(self.cache), **variables}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", script], env=environment, text=True, **pipes)

    def finish(self, process):
        out, errors = process.communicate(timeout=300)
        assert process.returncode == 0, errors
        return json.loads(out.splitlines()[-1]) | {"warnings": errors.splitlines()}

    def run(self, code="attend()", **variables):
        return self.finish(self.start(code, **variables))


@pytest.fixture
def processes(tmp_path):
    return Processes(tmp_path / "cache.sqlite")
