"""Ways to load the back end. A ggml that it was not built for says why, and goes on without it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ggml_program import BIN, LIBRARY

LOAD = """
import ctypes
{before}
from ggml_program import ggml, load_back_end
{after}
assert not load_back_end() and not ggml.backend_reg_by_name(b"jitattn")
"""


def refusal(before="", after=""):
    command = [sys.executable, "-c", LOAD.format(before=before, after=after)]
    result = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_another_abi_version():
    message = refusal(after='ctypes.c_int.from_address(ggml.backend_reg_by_name(b"CPU")).value = 2')
    assert re.search("ABI version 3, and this program has version 2. Build it again", message)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"\x001.0.0\0", b"\x001.0.7\0", "ggml 1.0.0, and this program has ggml 1.0.7"),
        (b"\0FLASH_ATTN_EXT\0", b"\0SOME_NEWER_ONE\0", "other operators"),
    ],
    ids=["version", "operators"],
)
def test_another_revision(tmp_path, old, new, message):
    edited = tmp_path / "libggml-base.so"
    edited.write_bytes((BIN / edited.name).read_bytes().replace(old, new))
    assert message in refusal(before=f"ctypes.CDLL('{edited}')")


def test_no_cpu_back_end():
    message = refusal(after='ggml.backend_unload(ggml.backend_reg_by_name(b"CPU"))')
    assert "CPU back end must be loaded first" in message


@pytest.mark.parametrize("also", [{}, {"GGML_BACKEND_PATH": LIBRARY}], ids=["alone", "with path"])
def test_preloading_registers_it_once(also):
    command = [BIN / "test-backend-ops", "-b", "none"]
    environment = os.environ | {"LD_PRELOAD": LIBRARY} | also
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "(devices: CPU, jitattn)" in result.stderr


def test_preloading_leaves_other_programs_alone():
    environment = os.environ | {"LD_PRELOAD": LIBRARY}
    result = subprocess.run(["true"], env=environment, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
