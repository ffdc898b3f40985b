"""FlashAttention-4's own Blackwell kernels give the right answers on the simulator.

Run it with ./dev flash-attention-4. Its name keeps it out of the default tests.
"""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from gpu_kit.cuda_driver import SWIZZLES, DriverError

from simulator.blackwell import forms
from simulator.blackwell.calibration import flipping, swapping_registers, with_fences
from simulator.blackwell.program import instruction
from simulator.calibration import normalized_form
from simulator.flash_attention_4 import backward, forward
from simulator.flash_attention_4.launching import Kernel, kernel_of
from simulator.hopper_calibration import operand, product_error
from simulator.kernel_runs import replacing
from simulator.simulated_gpu import forms_of, take_product_variants

Forward = functools.partial(forward.Forward, blackwell=True)
Backward = functools.partial(backward.Backward, blackwell=True)

WIDE_ATOMS = "128 bytes, in atoms of 32"
DENSE = Forward("bf16", 128, causal=False)
CAUSAL = Forward("fp16", 64, causal=True)
FP8 = Forward("fp8e4nv", 128, causal=False)
BACKWARD = Backward("bf16", 128)
CASES = [DENSE, CAUSAL, Forward("bf16", 64, causal=False), Forward("bf16", 128, causal=True), FP8]
CASES += [BACKWARD, Backward("fp16", 64, causal=True)]


# Both lengths end inside a tile, and 789 keys take each ring of buffers round more than once.
@pytest.mark.parametrize(("queries", "keys", "seed"), [(300, 789, 0), (533, 533, 1), (1, 7, 2)])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_it_matches_float64(lenient_blackwell, case, queries, keys, seed):
    lenient_blackwell.set_seed(seed)
    errors = case.errors(lenient_blackwell, queries, keys)
    print("errors, as shares of their bounds:", *(f"{error:.3f}" for error in errors))
    assert all(error <= 1 for error in errors)


@pytest.mark.parametrize("case", CASES, ids=str)
def test_with_the_isas_fences_it_keeps_its_rules(blackwell, case):
    blackwell.set_seed(3)
    with pytest.raises(DriverError, match=r"with no .*tcgen05\.fence"):
        case.errors(blackwell, 300, 400)
    assert all(error <= 1 for error in case.errors(blackwell, 300, 400, with_fences))


@pytest.fixture(scope="module")
def tf32_kernel(tmp_path_factory) -> Kernel:
    folder, script = tmp_path_factory.mktemp("tf32"), Path(__file__).with_name("transposed_tf32.py")
    subprocess.run([sys.executable, "-P", "-Wignore", script, folder], check=True)
    (ptx,) = folder.glob("*.ptx")
    return Kernel(ptx.read_text().replace("\0", ""), "config_smem_size = 25600")


def tf32_error(gpu, kernel: Kernel, edit=str, swizzle=WIDE_ATOMS) -> float:
    random = np.random.default_rng(0)
    a, b = operand(random, (32, 128), "fp32"), operand(random, (32, 64), "fp32")
    out = gpu.empty((128, 64), np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SWIZZLES, WIDE_ATOMS, 4)
        b_map = gpu.tensor_map(gpu.upload(b), (32, 32), swizzle)
    kernel.launch(gpu, [1], [gpu.upload(a), out, b_map, *kernel.product_settings], edit)
    return product_error(gpu.download(out), a.T.astype(float), b.astype(float))


def test_cutlass_multiplies_mn_major_tf32_in_wide_atoms(lenient_blackwell, tf32_kernel):
    assert tf32_error(lenient_blackwell, tf32_kernel) <= 1
    assert not tf32_error(lenient_blackwell, tf32_kernel, swizzle=128) <= 10
    stride_of_two_lines = flipping("a", (512 ^ 256) // 16 << 32)
    assert not tf32_error(lenient_blackwell, tf32_kernel, stride_of_two_lines) <= 10


def test_the_record_is_what_they_add_to_tritons(lenient_blackwell, tf32_kernel):
    take_product_variants()
    tf32_error(lenient_blackwell, tf32_kernel)
    for case in CASES:
        case.errors(lenient_blackwell, 1, 7)
    assert take_product_variants() - forms.TRITON_VARIANTS == forms.FLASH_ATTENTION_4_VARIANTS
    kernels = [*(kernel_of(case.call) for case in CASES), kernel_of(BACKWARD.call, "Preprocess")]
    kernels.append(tf32_kernel)
    used = {normalized_form(form) for kernel in kernels for form in forms_of(kernel.ptx)}
    assert (
        set(filter(forms.is_blackwells, used)) - forms.TRITON_FORMS == forms.FLASH_ATTENTION_4_FORMS
    )


# Each does to the kernel what misreading the ISA would do to the simulator.
MISREADINGS = {
    "a swizzle of 128 bytes as one of 64": flipping("a", 6 << 61),
    "the unit of a descriptor's stride": flipping("b", (1024 ^ 512) // 16 << 32),
    "which factor is negated": flipping("instruction", 1 << 14),
    "the order of a load's columns": swapping_registers("ld"),
    "the order of a store's columns": swapping_registers("st"),
    "the columns of a step of A": replacing(r"\[tmem_a \+ 0x8\]", "[tmem_a + 0x4]"),
    "the predicate that keeps the sums": replacing(r"(tcgen05\.mma.*), p;", r"\1, 0;"),
    "the rounding of a packed addition": replacing(r"add\.rm\.f32x2", "add.rp.f32x2"),
    "the third input of a maximum": replacing(r"max(\.f32\s+%r\d+(, %r\d+){3});", r"min\1;"),
}


@pytest.mark.parametrize("misreading", MISREADINGS)
@pytest.mark.parametrize("case", [DENSE, CAUSAL], ids=str)
def test_a_misreading_gives_a_wrong_answer(lenient_blackwell, case, misreading):
    out, lse = case.errors(lenient_blackwell, 150, 300, MISREADINGS[misreading])
    assert not (out <= 10 and lse <= 10)


def test_a_misread_transposition_of_a_spoils_only_dq(lenient_blackwell):
    descriptor = instruction(columns=128, types=(1, 1), more=1 << 16)
    edit = replacing(f", {descriptor | 1 << 15};", f", {descriptor};")
    errors = BACKWARD.errors(lenient_blackwell, 150, 150, edit)
    assert [error <= 10 for error in errors] == [False, True, True]


BUGS = {
    "no wait for a store": (replacing(r"tcgen05\.wait::st\S*;", ""), "unfinished-store"),
    "commits as plain arrivals": (
        replacing(r"tcgen05\.commit\S+\s+", "mbarrier.arrive.shared.b64 _, "),
        "unfinished-product|race",
    ),
    "no wait for the last columns of the weights": (
        replacing(r"(\[tmem_a \+ 0x)0?8\]", r"\g<1>38]"),
        "unfinished-store|race|missing-fence",
    ),
    "no release": (replacing(r"tcgen05\.dealloc[^;]*;", ""), "leak"),
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_reported(lenient_blackwell, bug, seed):
    edit, kind = BUGS[bug]
    lenient_blackwell.set_seed(seed)
    with pytest.raises(DriverError, match=f"\n({kind}): "):
        DENSE.errors(lenient_blackwell, 150, 300, edit)
