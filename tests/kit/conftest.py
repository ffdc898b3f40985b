import json
import os
import subprocess
import sys

import pytest

from kit.packed_kit import pack


@pytest.fixture(scope="session")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("kit") / "kit.tar.xz"
    pack(path)
    subprocess.run(["tar", "xf", path], cwd=path.parent, check=True)
    return path


@pytest.fixture
def kit(archive, tmp_path):
    def run(*arguments, **variables):
        bare = {"PATH": os.defpath, "HOME": tmp_path, "PYTHON": sys.executable}
        bare["TRITON_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"]
        command = [archive.with_name("jitattn-gpu-kit") / "run", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=bare | variables, text=True, stdout=subprocess.PIPE
        )

    return run


@pytest.fixture
def simulated(kit, tmp_path):
    """Gives the run and its records. None of them may hold a time."""

    def run(*arguments, target="sm_90a", **variables):
        path = tmp_path / "results/results.jsonl"
        path.unlink(missing_ok=True)
        ran = kit(f"--simulate={target}", "--limit=500", *arguments, **variables)
        print(ran.stdout, path.with_name("log.txt").read_text())
        records = [json.loads(line) for line in path.read_text().splitlines()]
        assert not any(key in each for each in records for key in ("seconds", "host_seconds"))
        assert not path.with_name("timings.csv").exists()
        return ran, records[1:]

    return run
