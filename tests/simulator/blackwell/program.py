"""A small kernel that keeps every rule of tensor memory, made of steps that a test can replace."""

import numpy as np

from simulator.simulated_gpu import Simulator

BEFORE, AFTER = (f"tcgen05.fence::{when}_thread_sync;" for when in ("before", "after"))
F16_ONES = 0x3C003C00
THREADS = 256


def instruction(rows=128, columns=16, types=(0, 0), more=0) -> int:
    """An instruction descriptor, with f32 sums."""
    return 1 << 4 | types[0] << 7 | types[1] << 10 | columns // 8 << 17 | rows // 16 << 24 | more


def product(d="[t]", a="w0", b="w0", kind="f16", tail="0", guard="@leader", **fields) -> str:
    operands = f"{d}, {a}, {b}, {instruction(**fields)}, {tail}"
    return f"{guard} tcgen05.mma.cta_group::1.kind::{kind} {operands};"


def allocation(columns: int, slot: int = 2064) -> str:
    opcode = "tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32"
    return f"@first {opcode} [base+{slot}], {columns};"


def release(columns: int, address: str = "t") -> str:
    return f"@first tcgen05.dealloc.cta_group::1.sync.aligned.b32 {address}, {columns};"


def load(address: str, shape: str = "32x32b", guard: str = "@low") -> str:
    return f"{guard} tcgen05.ld.sync.aligned.{shape}.x1.b32 {{r5}}, {address};"


def store(address: str, count: int, guard: str) -> str:
    words = ", ".join(["r4"] * count)
    return f"{guard} tcgen05.st.sync.aligned.32x32b.x{count}.b32 {address}, {{{words}}};"


# The `low` warps store A, the `leader` multiplies it, they load the sums, and the others then
# overwrite those. `t` is the allocation, and `mine` is the warp's lanes of it. The descriptor in
# w0 repeats one 8 x 8 matrix of ones.
STEPS = {
    "names": """.reg .pred first, low, leader, over; .reg .b32 t, mine;
        setp.lt.u32 first, tid, 32; setp.lt.u32 low, tid, 128; setp.eq.u32 leader, tid, 133;
        mad.lo.u32 r0, tid, 4, base; shr.u32 r1, base, 4; cvt.u64.u32 w0, r1;""",
    "descriptor": f"or.b64 w0, w0, {1 << 46};",
    "ones": f"mov.b32 r4, {F16_ONES};",
    "fill": "st.shared.u32 [r0], r4; @leader mbarrier.init.shared.b64 [base+2048], 1;",
    "proxy fence": "fence.proxy.async;",
    "allocate": allocation(64),
    "address": """bar.sync 0; ld.shared.u32 t, [base+2064];
        and.b32 mine, tid, 96; shl.b32 mine, mine, 16; add.u32 mine, mine, t;""",
    "store A": store("[mine+32]", 8, "@low"),
    "wait for A": "tcgen05.wait::st.sync.aligned;",
    "fence after A": BEFORE,
    "barrier after A": "bar.sync 0;",
    "fence before the product": AFTER,
    "product": product(a="[t+32]"),
    "fence between products": BEFORE,
    "overwrite A": product("[t+32]"),
    "commit": "@leader tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64"
    " [base+2048];",
    "poll": "poll: mbarrier.try_wait.parity.shared.b64 over, [base+2048], 0;",
    "loop": "@!over bra poll;",
    "overwrite B": "",
    "fence before the load": AFTER,
    "load": load("[mine+15]"),
    "use": "@low st.global.b32 [own], r5;",
    "wait for the load": "tcgen05.wait::ld.sync.aligned;",
    "fence after the load": BEFORE,
    "barrier after the load": "bar.sync 0;",
    "fence before the store": AFTER,
    "overwrite the sums": store("[mine]", 16, "@!low"),
    "wait for the store": f"tcgen05.wait::st.sync.aligned; {BEFORE}",
    "last barrier": "bar.sync 0;",
    "release": release(64),
}


def body(changes: dict[str, str]) -> str:
    assert changes.keys() <= STEPS.keys()
    return "\n".join((STEPS | changes).values())


def sums(gpu: Simulator, changes: dict[str, str], target="sm_100a", blocks=2) -> set[float]:
    """What the low warps loaded."""
    words = gpu.run(body(changes), THREADS, blocks, target=target)
    return set(np.array(words[:128], np.uint32).view(np.float32).tolist())
