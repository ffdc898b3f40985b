"""Each misuse of tensor memory is reported in any order of the warps, and right uses are not."""

import subprocess

import pytest
from gpu_kit.cuda_driver import DriverError

from simulator.blackwell.program import (
    AFTER,
    STEPS,
    allocation,
    body,
    load,
    product,
    release,
    store,
    sums,
)
from simulator.simulated_gpu import module_with, take_product_variants

NO_POLL = {"poll": "", "loop": ""}
OVERWRITE_B = {"overwrite B": "st.shared.u32 [r0], 0;"}
INVALIDATE = "@leader mbarrier.inval.shared.b64 [base+2048];"
RELINQUISH = "@first tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;"
SECOND_ADDRESS = "bar.sync 0; ld.shared.u32 r6, [base+2068];"
WIDE = {"allocate": allocation(512), "release": release(512)}

RIGHT = {
    "as it is": {},
    "B is overwritten after the wait": OVERWRITE_B,
    "products with one accumulator and shape need no fence": {
        "product": product() + product(a="[t+32]")
    },
    "the other fence orders products too": {"fence between products": AFTER},
    "a warp overwrites what it has waited to load": {
        "fence after the load": "",
        "fence before the store": "",
        "overwrite the sums": store("[mine]", 16, "@low"),
    },
    "the mbarrier is invalidated after its commit": {"release": INVALIDATE + release(64)},
    "a second allocation": {
        "release": allocation(32, 2068) + SECOND_ADDRESS + release(32, "r6") + release(64)
    },
    "no lane is disabled": {"product": "mov.b32 r6, 0;" + product(tail="{r6, r6, r6, r6}, 0")},
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("use", RIGHT)
def test_a_right_use_passes(blackwell, use, seed):
    blackwell.set_seed(seed)
    assert sums(blackwell, RIGHT[use]) == {16}


# What outside kernels leave out, and the report.
OMISSIONS = {
    "fence after A": r"race: read after write .*before_thread_sync since .*tcgen05\.st",
    "fence before the product": r"missing-fence: read after write .*after_thread_sync .*\n.*mma",
    "fence between products": r"missing-fence: write after read .*fence or commit .*\n.*mma",
    "fence before the load": r"missing-fence: read after write .*after_thread_sync .*\n.*\.ld",
    "wait for the load": r"unfinished-load: write after read .* no tcgen05\.wait::ld",
    "fence after the load": r"race: write after read .*before_thread_sync",
    "fence before the store": r"missing-fence: write after read .*after_thread_sync",
}


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("step", OMISSIONS)
def test_a_missing_fence_is_reported_unless_fences_are_implied(blackwell, step, seed):
    blackwell.set_seed(seed)
    with pytest.raises(DriverError, match=OMISSIONS[step]):
        sums(blackwell, {step: ""})
    blackwell.imply_tcgen05_fences(True)
    assert sums(blackwell, {step: ""}) == {16}


def in_descriptor(bits: int) -> dict[str, str]:
    return {"descriptor": f"or.b64 w0, w0, {bits};"}


# A load that overtakes a write finds nothing written.
MISUSES = {
    "no wait for the store": ({"wait for A": ""}, r"unfinished-store: read after write .*\n.*mma"),
    "no barrier after the store": (
        {"barrier after A": ""},
        r"race: read after write .* no barrier|uninitialised: ",
    ),
    "no wait for the product": (NO_POLL, r"unfinished-product: read after write|uninitialised: "),
    "a barrier in place of that wait": (
        {"poll": "bar.sync 0;", "loop": ""},
        r"unfinished-product: read after write of tensor memory at lane \d+, column 463, with no"
        r" wait for a commit since warp 4 ran line \d+: tcgen05\.mma",
    ),
    "a wait without its loop": ({"commit": STEPS["commit"] + "bar.sync 0;", "loop": ""}, "unfini"),
    "a commit before the product": (
        {"product": STEPS["commit"] + product(), "commit": "bar.sync 0;"},
        r"unfinished-product: read after write",
    ),
    "a commit by another lane": (
        {"commit": "setp.eq.u32 leader, tid, 134;" + STEPS["commit"]},
        r"unfinished-product: read after write",
    ),
    "no commit": ({"commit": ""}, r"deadlock: phase 0 of the mbarrier"),
    "a product by a whole warp": (
        {"product": product(guard="@first")},
        r"unfinished-product: write after write",
    ),
    "B is overwritten during the product": (
        {"poll": "bar.sync 0;", "loop": ""} | OVERWRITE_B,
        r"race: write after read of shared byte \d+, with no wait since a product|unfinished-prod",
    ),
    "the leader overwrites B during its product": (
        {"fence between products": "@leader st.shared.u32 [base], 0;"},
        r"race: write after read of shared byte 0, with no wait since a product .*tcgen05\.mma",
    ),
    "A is overwritten during the product": (
        {"overwrite A": "bar.sync 0;" + store("[mine+32]", 8, "@low")},
        r"unfinished-product: write after read",
    ),
    "no proxy fence": ({"proxy fence": ""}, r"missing-fence: .* no proxy fence .*\n.*mma"),
    "no barrier after the load": (
        {"barrier after the load": ""},
        r"race: (write after read|read after write) of tensor memory",
    ),
    "two stores with no wait": (
        {"store A": STEPS["store A"] * 2},
        r"unfinished-store: write after write",
    ),
    "a release during a store": ({"wait for the store": ""}, r"unfinished-store: release of"),
    "an invalidation during a commit": (
        {"commit": STEPS["commit"] + INVALIDATE, **NO_POLL, "load": ""},
        r"unfinished-product: the mbarrier .* still has a commit",
    ),
    "another warp's lanes": (
        {"load": load("[t]")},
        r"out-of-bounds: lanes 0 to 31 of tensor memory; warp [123] may use only",
    ),
    "32 lanes from the middle": ({"load": load("[mine+0x100000]")}, r"out-of-bounds: lanes"),
    "a lane inside a band": ({"load": load("[mine+0x80000]", "16x64b")}, r"misaligned: lane"),
    "lanes with their own addresses": (
        {"load": "and.b32 r6, tid, 1; add.u32 r6, r6, mine;" + load("[r6]")},
        r"divergence: lanes disagree",
    ),
    "a load by part of a warp": (
        {"load": load("[mine]", guard="@leader")},
        r"divergence: only part of the warp",
    ),
    "a column before the allocation": (
        {"load": load("[mine+-1]")},
        r"out-of-bounds: column 447 of tensor memory is not allocated",
    ),
    "sums that run past it": ({"product": product("[t+56]")}, r"out-of-bounds: column 512 "),
    "an address taken to be 0": ({"product": product("[0]")}, r"out-of-bounds: column 0 "),
    "a load of nothing": ({"load": load("[mine+16]")}, r"uninitialised: .* column 464, which"),
    "an accumulator of nothing": ({"product": product(tail="1")}, r"uninitialised: .*\n.*mma"),
    "an A of nothing": ({"store A": ""}, r"uninitialised: .* column 480"),
    "the lanes that 64 rows leave out": ({"product": product(rows=64)}, r"uninitialised: .*\n.*ld"),
    "sums over their own A": ({"product": product("[t+24]", "[t+32]")}, r"race: D overlaps A"),
    "128 rows from lane 16": ({"product": product("[t+0x100000]")}, r"misaligned: D and A"),
    "no release": ({"release": ""}, r"leak: .* 64 columns allocated\n.*tcgen05\.alloc"),
    "a release of half": ({"release": release(32)}, r"illegal-operand: no allocation"),
    "a second release": ({"release": release(64) * 2}, r"illegal-operand: no allocation"),
    "a load after the release": (
        {"release": release(64) + load("[mine]", guard="@first")},
        r"out-of-bounds: column 448 ",
    ),
    "a load from the last block's columns": (
        {
            "store A": "mov.u32 r6, %ctaid.x; setp.eq.and.u32 p0, r6, 0, low;"
            + store("[mine+32]", 8, "@p0")
        },
        r"uninitialised: ",
    ),
    "48 columns": ({"allocate": "mov.u32 r6, 48;" + allocation("r6")}, r"use a power of two"),
    "a larger allocation": ({"release": allocation(128, 2068)}, r"follows one of only 64"),
    "more columns than there are": (WIDE | {"release": allocation(32, 2068)}, r"deadlock: 32 col"),
    "no permit": ({"allocate": RELINQUISH + allocation(64)}, r"relinquished its permit"),
    "Hopper's descriptor": ({"descriptor": ""}, r"illegal-operand: .* lacks the 1 in bits 46"),
    "a base offset": (in_descriptor(1 << 46 | 1 << 49 | 2 << 61), r"has a base offset"),
    "swizzle 3": (in_descriptor(1 << 46 | 3 << 61), r"names no swizzle"),
    "wide atoms of f16": (in_descriptor(1 << 46 | 1 << 61), r"32-byte atoms"),
    "transposed tf32 without them": (
        {"product": product(kind="tf32", types=(2, 2), more=1 << 16)},
        r"32-byte atoms",
    ),
    "a descriptor past shared memory": (in_descriptor(1 << 46 | 0x1000), r"out-of-bounds: read"),
    "32 rows": ({"product": product(rows=32)}, r"an M other than"),
    "264 columns": ({"product": product(columns=264)}, r"an N outside"),
    "sparsity": ({"product": product(more=4)}, r"reserved or not simulated"),
    "integer sums": ({"product": product(more=1 << 5)}, r"not f32"),
    "mixed halves": ({"product": product(types=(0, 1))}, r"mixes f16 with bf16"),
    "fp4": ({"product": product(kind="f8f6f4", types=(5, 5))}, r"names a type"),
    "8 transposed columns of fp8": (
        {"product": product(kind="f8f6f4", columns=8, more=1 << 16)},
        r"not a multiple of 16",
    ),
    "a transposed A in tensor memory": (
        {"product": product(a="[t+32]", more=1 << 15)},
        r"transposes an A",
    ),
    "a disabled lane": ({"product": product(tail="{r4, r4, r4, r4}, 0")}, r"disabled output lanes"),
}


@pytest.mark.parametrize("misuse", MISUSES)
def test_a_misuse_is_reported_in_any_warp_order(blackwell, misuse):
    changes, report = MISUSES[misuse]
    for seed in range(4):
        blackwell.set_seed(seed)
        for implied in False, True:
            blackwell.imply_tcgen05_fences(implied)
            with pytest.raises(DriverError, match=report):
                sums(blackwell, changes)


@pytest.mark.parametrize(
    ("kind", "types", "ones", "depth"),
    [
        ("f16", (1, 1), 0x3F803F80, 16),
        ("tf32", (2, 2), 0x3F801FFF, 8),
        ("f8f6f4", (0, 0), 0x38383838, 32),
    ],
)
@pytest.mark.parametrize("baseline", [0, 1])
def test_every_width_writes_exactly_its_columns(blackwell, kind, types, ones, depth, baseline):
    blackwell.library.jitattn_sim_use_baseline_host_code(baseline)
    for columns in range(8, 257, 8):
        changes = WIDE | {"ones": f"mov.b32 r4, {ones};", "overwrite A": ""}
        changes["product"] = product("[t+64]", "[t+32]", kind=kind, types=types, columns=columns)
        changes["load"] = load(f"[mine+{63 + columns}]")
        assert sums(blackwell, changes, blocks=1) == {depth}
        with pytest.raises(DriverError, match="uninitialised"):
            sums(blackwell, changes | {"load": load(f"[mine+{64 + columns}]")})


@pytest.mark.parametrize(
    ("second", "wanted"),
    [
        (product(tail="1"), 32),
        (product(tail="1, 3"), 18),
        (product(more=1 << 13), -16),
        (product(more=1 << 14), -16),
        (product(more=3 << 13), 16),
    ],
)
def test_sums_are_kept_scaled_and_negated(blackwell, second, wanted):
    assert sums(blackwell, {"product": product() + second}) == {wanted}


def test_fp8_sums_keep_more_bits_than_hoppers(blackwell):
    """Hopper's stop growing at 16,384."""
    first, more = (product(kind="f8f6f4", tail=keeps) for keeps in "01")
    loop = f"mov.u32 r6, 1; more: {more} add.u32 r6, r6, 1; setp.lt.u32 p0, r6, 600; @p0 bra more;"
    changes = {"ones": "mov.b32 r4, 0x38383838;", "product": first + loop}
    assert sums(blackwell, changes, blocks=1) == {32 * 600}


def test_two_products_of_64_rows_share_their_columns(blackwell):
    lower = product(rows=64)
    upper = product("[t+0x100000]", "[t+0x100020]", rows=64, more=1 << 13)
    assert sums(blackwell, {"product": lower + upper}) == {16, -16}
    upper_half = {"product": upper, "load": load("[mine+0x100000]", "16x64b")}
    assert sums(blackwell, upper_half) == {-16}


def test_counts_the_work_and_tells_the_variants(blackwell):
    take_product_variants()
    sums(blackwell, {}, blocks=1)
    counters = blackwell.counters()
    column = 128 * 4
    assert counters["totals"]["tensor_multiply_adds"] == 2 * 128 * 16 * 16
    assert counters["totals"]["tensor_bytes_read"] == (8 + 1) * column
    assert counters["totals"]["tensor_bytes_written"] == (8 + 3 * 16) * column
    products = [each for each in counters["instructions"] if each["class"] == "matrix"]
    assert [each["shared_bytes_read"] for each in products] == [16 * 32, (128 + 16) * 32]
    assert counters["classes"]["tensor_memory"] == 3 * 4
    layouts = {"a.tensor.b16", "a.k.swizzle0", "b.k.swizzle0"}
    assert take_product_variants() == {"f16.f16", "m128.lane0", *layouts}
    assert take_product_variants() == set()


@pytest.mark.parametrize(
    ("chip", "target", "refusal"),
    [
        ("sm_100a", "sm_100a", None),
        ("sm_100f", "sm_100f", None),
        ("sm_103", "sm_100f", None),
        ("sm_103", "sm_103a", None),
        ("sm_103", "sm_100a", "does not run on sm_103"),
        ("sm_100", "sm_103f", "does not run on sm_100"),
        ("sm_120", "sm_100f", "does not run on sm_120"),
        ("sm_100", "sm_100", "needs .target sm_100a"),
        ("sm_120a", "sm_120a", "needs .target sm_100a"),
    ],
)
def test_only_the_b200s_family_has_tensor_memory(gpu, chip, target, refusal):
    gpu.configure(chip)
    if refusal is None:
        assert sums(gpu, {}, target) == {16}
        return
    with pytest.raises(DriverError, match=refusal):
        sums(gpu, {}, target)


@pytest.mark.parametrize(
    ("step", "refusal"),
    [
        (product().replace("group::1", "group::2"), "expected a modifier from: .cta_group::1"),
        (product(kind="i8"), "expected a modifier from: .kind::f16"),
        (product().replace("mma", "mma.ws"), r"unknown modifier \.ws"),
        (product(tail="1, 16"), "from 0 to 15"),
        (load("[mine]").replace(".b32", ".pack::16b.b32"), r"unknown modifier \.pack"),
        (load("[mine]", "16x256b").replace(".x1", ".x64"), "more than 128 registers"),
        (load("[mine]", "16x128b"), "expected a list of 2"),
        ("tcgen05.cp.cta_group::1.128x256b [t], w0;", "unknown instruction"),
    ],
)
def test_other_forms_are_refused(blackwell, step, refusal):
    with pytest.raises(DriverError, match=refusal):
        sums(blackwell, {"product": step})


def test_nvidias_assembler_accepts_the_program(tmp_path):
    source = tmp_path / "program.ptx"
    products = (
        product(tail="{r4, r4, r4, r4}, 1, 3") + product(kind="tf32") + product(kind="f8f6f4")
    )
    source.write_text(module_with(body({"overwrite B": products}), target="sm_100f"))
    command = ["ptxas", "-arch=sm_100f", source, "-o", tmp_path / "program.cubin"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
