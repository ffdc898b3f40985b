"""The library from C, in the oldest ONNX Runtime that it serves."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

import jitattn.onnxruntime
from onnx_provider.nodes import Node

LIBRARY = jitattn.onnxruntime.library_path()


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    folder, prefix = tmp_path_factory.mktemp("c"), Path(os.environ["JITATTN_ONNXRUNTIME"])
    (header,) = prefix.glob("include/**/onnxruntime_c_api.h")
    flags = [f"-I{header.parent}", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lonnxruntime"]
    source = Path(__file__).with_name("register.c")
    subprocess.run(["clang", source, "-o", folder / "register", *flags], check=True)
    model = Node("Attention", dict.fromkeys("qkv", np.zeros((1, 1, 2, 1), "f"))).model(shapes=True)
    model.opset_import[0].version = 23
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return [folder / "register", LIBRARY, folder / "model.onnx"]


def finish(command, **variables):
    variables |= {"JITATTN_CACHE": "off"}
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, text=True)
    return done.returncode, done.stdout


def test_it_registers_runs_and_unregisters(command):
    assert finish(command) == (0, "6 7\n")


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("JITATTN_COMPILE", "never", "jitattn tune"), ("JITATTN_TUNE", "sometimes", "JITATTN_TUNE")],
)
def test_a_failure_of_jitattn_is_a_status(command, variable, value, message):
    code, printed = finish(command, **{variable: value})
    assert code == 1
    assert "jitattn: " in printed
    assert message in printed


def test_only_the_entry_points_are_exported():
    names = subprocess.check_output(["llvm-nm", "-D", "--defined-only", "-j", LIBRARY], text=True)
    assert names.split() == ["CreateEpFactories", "ReleaseEpFactory"]
