"""The wheel, as pip builds it, in a virtual environment that has nothing else."""

import os
import re
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SITE = Path(sysconfig.get_path("purelib"))
PIP = [sys.executable, "-m", "pip", "--quiet"]
SYSTEM = {"libc", "libm", "libdl", "librt", "libpthread", "ld-linux-x86-64"}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--no-index", "-w", folder, ROOT], check=True)
    (made,) = folder.glob("jitattn-*-cp312-abi3-manylinux_2_28_x86_64.whl")
    return made


@pytest.fixture(scope="module")
def venv(wheel):
    folder = wheel.with_name("venv")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    install = ["--python", folder / "bin/python", "install", "--no-deps", "--no-index", wheel]
    subprocess.run([*PIP, *install], check=True)
    (site,) = folder.glob("lib/python*/site-packages")
    (site / "numpy").symlink_to(SITE / "numpy")
    return folder


def run(venv, program, *arguments, **variables):
    bare = {"PATH": os.defpath, "HOME": str(venv), **variables}
    command = [venv / "bin" / program, *arguments]
    return subprocess.check_output(command, env=bare, cwd=venv, text=True).strip()


def test_it_is_small_typed_and_has_its_notices(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    assert wheel.stat().st_size < 70e6
    assert {"jitattn/py.typed", "jitattn/_core.pyi"} <= set(names)
    for part in ("libnvptxcompiler", "llvmdev", "nanobind", "zstd"):
        assert any(re.search(rf"licenses/{part}.*/(LICENSE|COPYING)", name) for name in names)


def test_it_needs_only_an_old_c_library(venv):
    (package,) = venv.glob("lib/python*/site-packages/jitattn")
    for binary in [*package.rglob("*.so*"), package / "bin/jitattn"]:
        text = subprocess.check_output(["llvm-readelf", "--dynamic", "-V", binary], text=True)
        needed = set(re.findall(r"NEEDED.*\[(.*?)\.so", text))
        assert needed - SYSTEM <= {"libjitattn", "libsqlite3"}
        assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", text))) <= 28
        assert sys.prefix not in text


def test_the_readme_example_the_command_and_the_simulator_run(venv):
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
    assert run(venv, "python", "-c", example) == "(1, 16, 1024, 128)"
    problem = "--problem=sq=4096,d=128,dtype=bf16"
    assert "wgmma.mma_async" in run(venv, "jitattn", "dump", problem, "--target=sm_90a")
    assert "1 passed" in run(venv, "jitattn", "check", problem, JITATTN_SIMULATE="gfx942")


ONNX_RUNTIME = """
import sys
sys.path.append(sys.argv[1])
{}
assert jitattn.onnxruntime.library_path().startswith(sys.prefix)
"""


def test_its_onnx_runtime_provider_runs(venv):
    page = (ROOT / "docs/onnxruntime.md").read_text()
    example = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0]
    assert run(venv, "python", "-c", ONNX_RUNTIME.format(example), SITE) == "(1, 8, 512, 64)"


LOAD_ORDER = """
import ctypes, os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
sys.path.append(sys.argv[1])
for name in sys.argv[3:]:
    hiprtc = ctypes.CDLL(sys.argv[2], os.RTLD_GLOBAL) if name == "hiprtc" else __import__(name)
import jitattn, torch
assert jitattn.__file__.startswith(sys.prefix)
assert len({line.split()[-1] for line in open("/proc/self/maps") if "libsqlite3" in line}) == 1
if "triton" in sys.argv:
    import triton, triton.language as tl
    from triton.backends.compiler import GPUTarget

    @triton.jit
    def fill(out):
        tl.store(out, 1.0)

    source = triton.compiler.ASTSource(fill, {"out": "*fp32"})
    assert triton.compile(source, GPUTarget("cuda", 80, 32)).asm["cubin"]
else:
    hiprtc, program = ctypes.CDLL(sys.argv[2]), ctypes.c_void_p()
    hiprtc.hiprtcCreateProgram(ctypes.byref(program), b"__global__ void f(){}", b"f", 0, None, None)
    options = (ctypes.c_char_p * 1)(b"--offload-arch=gfx942")
    assert hiprtc.hiprtcCompileProgram(program, 1, options) == 0
ones = torch.ones(1, 1, 4, 4)
attend = torch.compile(lambda x: jitattn.torch.attention(x, x, x), backend="aot_eager")
print(attend(ones).sum().item(), jitattn.stats()["compiles"])
"""


@pytest.mark.parametrize("order", ["jitattn torch {}", "torch {} jitattn"])
@pytest.mark.parametrize("other", ["triton", "hiprtc"])
def test_it_shares_a_process_with_other_compilers(venv, tmp_path, order, other):
    """Under RTLD_GLOBAL those two abort each other, with or without this library."""
    order = order.format(other)
    (tmp_path / "order.py").write_text(LOAD_ORDER)
    arguments = [tmp_path / "order.py", SITE, f"{sys.prefix}/lib/libhiprtc.so", *order.split()]
    variables = {"JITATTN_CACHE": str(tmp_path / "cache"), "TRITON_CACHE_DIR": str(tmp_path)}
    assert run(venv, "python", *arguments, **variables) == "16.0 1"
