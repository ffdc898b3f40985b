"""No problem that matters runs on the fallback routine of an AMD chip, or spills."""

import pytest
from inspection import resources, suite_kernels

CHIPS = ["gfx942", "gfx950", "gfx1100", "gfx1201"]
LATENT = "b=32,hkv=1,sq=1,sk=8192,d=576,dv=512,v_in_k=1,v_layout=rows,dtype=bf16"
TRAINING = "op=backward,b=4,h=16,sq=4096"
OTHERS = [
    f"{LATENT},h=128,page_size=64",
    f"{LATENT.replace('b=32', 'b=4')},h=128,page_size=64",
    f"{LATENT},h=16",
    f"{LATENT},h=64,k_dtype=e4m3,v_dtype=e4m3,page_size=1",
    f"{TRAINING},d=64,dtype=bf16,causal=1",
    f"{TRAINING},d=96,dtype=f16",
    f"{TRAINING},d=128,dtype=bf16,causal=1",
    f"{TRAINING},d=192,dv=128,dtype=bf16,causal=1",
    f"{TRAINING},d=256,dtype=f16",
    f"{TRAINING},d=256,dtype=bf16,causal=1",
    f"{TRAINING},d=256,dtype=f32",
    "b=4,h=16,sq=4096,d=128,dtype=f32,causal=1",
    "op=matmul,m=4096,n=4096,k=4096,dtype=f32",
]


def assert_is_on_matrix_cores_with_no_spills(chip, problem):
    used = resources(chip, f"--problem={problem}")
    spills = used["vgpr_spills"], used["sgpr_spills"], used["scratch_bytes"]
    assert (spills, used.get("usual_matrix_instructions", 0) > 0) == ((0, 0, 0), True), problem


@pytest.mark.parametrize("chip", CHIPS)
def test_the_suites(chip):
    for problem, _ in suite_kernels(chip):
        assert_is_on_matrix_cores_with_no_spills(chip, problem)


# RDNA has no matrix instruction for f32.
@pytest.mark.parametrize(
    ("chip", "problem"),
    [
        (chip, each)
        for chip in CHIPS
        for each in OTHERS
        if chip.startswith("gfx9") or "f32" not in each
    ],
)
def test_latent_decode_training_and_f32(chip, problem):
    assert_is_on_matrix_cores_with_no_spills(chip, problem)
