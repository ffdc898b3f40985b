"""FlashAttention-4's own Hopper backward pass gives the right gradients on the simulator.

Run it with ./dev flash-attention-4. Its name keeps it out of the default tests.
"""

import pytest
from gpu_kit.cuda_driver import DriverError

from simulator.flash_attention_4.backward import Backward
from simulator.kernel_runs import replacing

DENSE = Backward("bf16", 128)
ORDERED = Backward("fp16", 128, causal=True, deterministic=True)
CASES = [DENSE, ORDERED, Backward("bf16", 64), Backward("bf16", 192, value_dim=128)]


# Both lengths end inside a tile, and 533 queries take each ring of buffers round more than once.
@pytest.mark.parametrize(("queries", "keys", "seed"), [(200, 533, 0), (533, 533, 1), (1, 7, 2)])
@pytest.mark.parametrize("case", CASES, ids=str)
def test_it_matches_float64(hopper, case, queries, keys, seed):
    hopper.set_seed(2 * seed if case.deterministic else seed)
    dq, dk, dv = errors = case.errors(hopper, queries, keys)
    print(f"errors, as shares of their bounds: dQ {dq:.3f}, dK {dk:.3f}, dV {dv:.3f}")
    assert all(error <= 1 for error in errors)


def test_the_deterministic_kernel_needs_its_blocks_to_start_in_order(hopper):
    hopper.set_seed(1)
    with pytest.raises(DriverError, match=r"\ndeadlock: .*address 0x\w+ stays 0x0"):
        ORDERED.errors(hopper)


REDUCTION = r"(cp\.reduce\S+ \[[^]]+\], \[[^]]+\]), (\S+);"
# Each does to the kernel what misreading the ISA would do to the simulator, and spoils these.
MISREADINGS = {
    "a reduction as a store": (replacing(r"cp\.reduce(\S+)\.add\.f32", r"cp\1"), "q"),
    "a reduction's size as a count of words": (
        replacing(REDUCTION, r"{ .reg .b32 size; shr.u32 size, \2, 2; \1, size; }"),
        "q",
    ),
    "the destination of a bulk load": (
        replacing(r"(cp\.async\.bulk\.shared\S+ \[%r\d+)\+128\]", r"\1+144]"),
        "qkv",
    ),
    "stmatrix's transposition": (replacing(r"(stmatrix\S+)\.trans", r"\1"), "q"),
    "the order of A's fragments": (
        replacing(r"\}, \{(%r\d+), (%r\d+), (%r\d+),", r"}, {\1, \3, \2,"),
        "kv",
    ),
    "A's transposition": (replacing(r"(%rd\d+, %rd\d+, p, 1,\s+1), 1,", r"\1, 0,"), "q"),
}


@pytest.mark.parametrize("misreading", MISREADINGS)
def test_a_misreading_gives_wrong_gradients(hopper, misreading):
    edit, spoiled = MISREADINGS[misreading]
    errors = zip("qkv", DENSE.errors(hopper, 150, 150, edit), strict=True)
    assert "".join(name for name, error in errors if not error <= 10) == spoiled


BUGS = {
    "no wait for a reduction": (
        replacing(r"cp\.async\.bulk\.wait_group\S*\s+\d;", ""),
        "race: write during an asynchronous read .*cp.reduce",
    ),
    "no proxy fence": (replacing(r"fence\.proxy\.async\S*;", ""), "missing-fence"),
    "a reduction of too many bytes": (
        replacing(REDUCTION, r"{ .reg .b32 size; add.u32 size, \2, 16; \1, size; }"),
        "out-of-bounds|race|missing-fence",
    ),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_reported(hopper, bug):
    edit, report = BUGS[bug]
    with pytest.raises(DriverError, match=f"\n({report})"):
        DENSE.errors(hopper, edit=edit)
