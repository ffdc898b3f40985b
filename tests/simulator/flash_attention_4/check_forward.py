"""FlashAttention-4's own Hopper kernel gives the right answer on the simulator.

Run it with ./dev flash-attention-4. Its name keeps it out of the default tests.
"""

import pytest
from gpu_kit.cuda_driver import DriverError

from simulator.flash_attention_4.forward import Forward
from simulator.kernel_runs import replacing

DENSE = Forward("bf16", 128, causal=False, group=2)
CAUSAL = Forward("fp16", 128, causal=True)
CASES = [DENSE, CAUSAL, Forward("fp16", 64, causal=False), Forward("bf16", 256, causal=True)]
CASES.append(Forward("bf16", 128, causal=False, softcap=5.0))  # It uses tanh.approx.


# Both lengths end inside a tile, and 533 keys take each ring of buffers round more than once.
@pytest.mark.parametrize(("queries", "keys", "seed"), [(200, 533, 0), (301, 301, 1), (1, 7, 2)])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_it_matches_float64(hopper, case, queries, keys, seed):
    hopper.set_seed(seed)
    out, lse = case.errors(hopper, queries, keys)
    print(f"errors, as shares of their bounds: output {out:.3f}, LSE {lse:.3f}")
    assert out <= 1
    assert lse <= 1


def flipping_in_descriptors(bits: int):
    """Changes the descriptor of K in every product with Q."""
    return replacing(
        r"(wgmma\.mma_async[^;]*%rd\d+, )(%rd\d+)(, p,)",
        rf".reg .b64 misread; xor.b64 misread, \2, {bits:#x}; \1misread\3",
    )


# Each does to the kernel what misreading the ISA would do to the simulator.
MISREADINGS = {
    "a swizzle of 128 bytes as one of 64": flipping_in_descriptors(3 << 62),
    "the unit of a descriptor's stride": flipping_in_descriptors((1024 ^ 512) // 16 << 32),
    "the order of A's fragments": replacing(
        r"\}, \{(%r\d+), (%r\d+), (%r\d+),", r"}, {\1, \3, \2,"
    ),
    "the order of the sums": replacing(
        r"(wgmma\.mma_async\S+\s+)\{(%r\d+), (%r\d+), (%r\d+),", r"\1{\2, \4, \3,"
    ),
    "B's transposition": replacing(r"(\}, %rd\d+, p, 1,\s+1), 1;", r"\1, 0;"),
    "the halves of a packed conversion": replacing(
        r"(cvt\.rn\.b?f16x2\.f32\s+%r\d+), (%r\d+), (%r\d+);", r"\1, \3, \2;"
    ),
    "the layout of stmatrix": replacing(r"(stmatrix\S+\.x4)", r"\1.trans"),
    "the lanes of a shuffle": replacing(r"shfl\.sync\.bfly", "shfl.sync.down"),
}


@pytest.mark.parametrize("misreading", MISREADINGS)
@pytest.mark.parametrize("case", [DENSE, CAUSAL], ids=str)
def test_a_misreading_gives_a_wrong_answer(hopper, case, misreading):
    out, _ = case.errors(hopper, 70, 150, MISREADINGS[misreading])
    assert not out <= 10


BUGS = {
    "no wait for a load": (
        replacing(r"mbarrier\.try_wait\.parity\.shared\.b64 P1,[^;]*;", "mov.pred P1, 1;"),
        "unfinished-copy|race|illegal-operand",
    ),
    "a lax wgmma wait": (
        replacing(r"(wgmma\.wait_group\S+\s+)1;", r"\g<1>2;"),
        "unfinished-product|race",
    ),
    "no proxy fence": (replacing(r"fence\.proxy\.async\S*;", ""), "missing-fence"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_reported(hopper, bug):
    edit, kind = BUGS[bug]
    with pytest.raises(DriverError, match=f"\n({kind}): "):
        CAUSAL.errors(hopper, edit=edit)
