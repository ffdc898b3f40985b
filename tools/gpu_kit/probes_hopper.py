"""The probes of instructions that came with Hopper, in the terms of probes.py."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

# A probe's name, body, signature and options.
Row = tuple[str, str, str, dict[str, Any]]

SPANS = (16, 32, 64, 128)  # Of a swizzle, in bytes; 16 is none.
PRODUCT_COLUMNS = 24
PRODUCT_WORDS = 16  # The sources with which each thread fills shared memory.
B_OFFSET = 1024
LARGE_FACTOR = 777  # Makes accumulators so large that fp8 sums drop bits.


@dataclass(frozen=True)
class TensorView:
    """The sources' first bytes as a tensor of u32, with axes in NumPy's order."""

    shape: tuple[int, ...]
    box: tuple[int, ...]
    span: int


def registers(prefix: str, indices: range) -> str:
    return "{" + ", ".join(f"{prefix}{index}" for index in indices) + "}"


def _spin(wait: str) -> str:
    return f"{{ again: mbarrier.{wait}; @!q bra again; }}"


def _initialize(address: str, count: int) -> str:
    return f"""setp.eq.u32 q, lane, 0; @q mbarrier.init.shared.b64 [{address}], {count};
  bar.sync 0;"""


def _barrier_probes() -> Iterator[Row]:
    def test(result: str, parity: int) -> str:
        return f"mbarrier.test_wait.parity.shared.b64 {result}, [scratch], {parity};"

    def phases(name: str, count: int, arrival: str, wait: str, capability: int) -> Row:
        body = f"""{_initialize("scratch", count)} {test("d0", 0)} {test("d1", 1)} bar.sync 0;
  {arrival} {_spin(wait)} {test("d2", 0)} {test("d3", 1)} bar.sync 0;
  setp.eq.u32 q, lane, 0; @q mbarrier.inval.shared.b64 [scratch];"""
        return f"mbarrier.{name}", body, "pred pred pred pred = b32", {"capability": capability}

    arrive = "mbarrier.arrive.shared.b64 w0, [scratch]"
    yield phases("test_wait", 32, f"{arrive};", "test_wait.shared.b64 q, [scratch], w0", 80)
    yield phases("count", 96, f"{arrive}, 3;", "try_wait.shared.b64 q, [scratch], w0", 90)
    for suffix, count in ("", 32), (".noinc", 64):
        body = f"""{_initialize("scratch+512", count)}
  mov.u32 t0, scratch; mad.lo.u32 t0, lane, 8, t0; cp.async.ca.shared.global [t0], [in], 8;
  cp.async.mbarrier.arrive{suffix}.shared.b64 [scratch+512];
  mbarrier.arrive.shared.b64 _, [scratch+512];
  {_spin("test_wait.parity.shared.b64 q, [scratch+512], 0")}
  xor.b32 t0, t0, 8; ld.shared.b64 d0, [t0];"""
        yield f"mbarrier.cp.async{suffix}", body, "b64 = b64", {}

    # Which lane is elected is unspecified, so the results do not depend on it.
    body = """elect.sync t0|q, -1; vote.sync.ballot.b32 t1, q, -1; popc.b32 d0, t1;
  sub.u32 t0, t0, lane; selp.b32 d1, t0, 0, q;"""
    yield "elect", body, "b32 b32 = b32", {"capability": 90}
    body = """setmaxnreg.dec.sync.aligned.u32 24; bar.sync 0;
  setmaxnreg.inc.sync.aligned.u32 32; mov.b32 d0, a0;"""
    options = {"capability": 90, "is_specific": True, "warps": 4, "attributes": ".maxnreg 32"}
    yield "setmaxnreg", body, "b32 = b32", options


def _store_matrix_probes() -> Iterator[Row]:
    four = "b32 b32 b32 b32"
    for count, suffix in itertools.product((1, 2, 4), ("", ".trans")):
        # Lane L gives the address of the row that lane L ^ 5 clears and then loads.
        body = f"""mov.u32 t0, scratch; mad.lo.u32 t0, lane, 16, t0; xor.b32 t1, t0, 80;
  st.shared.v4.b32 [t0], {{0, 0, 0, 0}}; bar.sync 0;
  stmatrix.sync.aligned.m8n8.x{count}{suffix}.shared.b16 [t1], {registers("a", range(count))};
  bar.sync 0; ld.shared.v4.b32 {registers("d", range(4))}, [t0];"""
        yield f"stmatrix.x{count}{suffix}", body, f"{four} = {four}", {"capability": 90}


def _tensor_copy_probes() -> Iterator[Row]:
    signature = "b64 b64 b64 b64 = b64 b64 b64 b64"
    own_bytes = "mov.u32 t0, scratch; mad.lo.u32 t0, lane, 32, t0;"
    address = "mov.u64 w0, tensor; cvta.param.u64 w0, w0; prefetch.tensormap [w0];"
    for span in SPANS:
        # Block B's box starts at row 2 * B - 3 and column 4 * B - 4, so some overhang each side.
        body = f"""{address} {_initialize("scratch+1024", 1)}
  fence.mbarrier_init.release.cluster; fence.proxy.async;
  mov.u32 t0, %ctaid.x; mad.lo.s32 t1, t0, 2, -3; mad.lo.s32 t0, t0, 4, -4;
  @q mbarrier.expect_tx.shared.b64 [scratch+1024], 256;
  @q mbarrier.arrive.expect_tx.shared.b64 _, [scratch+1024], 768;
  @q cp.async.bulk.tensor.2d.shared::cluster.global.tile.mbarrier::complete_tx::bytes
    [scratch], [w0, {{t0, t1}}], [scratch+1024];
  {_spin("try_wait.parity.shared.b64 q, [scratch+1024], 0")} {own_bytes}
  ld.shared.v2.b64 {{d0, d1}}, [t0]; ld.shared.v2.b64 {{d2, d3}}, [t0+16];"""
        view = TensorView((32, 52), (1024 // span, span // 4), span)
        options = {"capability": 90, "tensor": view, "scratch_bytes": 1032}
        yield f"tensor.load.{span}", body, signature, options

        # Each block stores over its own sources, and loads them again.
        rows = 256 // span
        loads = " ".join(f"ld.volatile.global.b64 d{i}, [in+{4096 * i}];" for i in range(4))
        body = f"""{address} {own_bytes}
  st.shared.v2.b64 [t0], {{a0, a1}}; st.shared.v2.b64 [t0+16], {{a2, a3}};
  fence.proxy.async; bar.sync 0;
  mov.u32 t1, %ctaid.x; mul.lo.u32 t1, t1, {rows}; mov.u32 t0, 0; setp.eq.u32 q, lane, 0;
  @q cp.async.bulk.tensor.3d.global.shared::cta.tile.bulk_group [w0, {{t0, t1, t0}}], [scratch];
  cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; fence.proxy.async; bar.sync 0;
  {loads}"""
        view = TensorView((4, 16 * rows, span // 4), (4, rows, span // 4), span)
        yield f"tensor.store.{span}", body, signature, {"capability": 90, "tensor": view}


def _bulk_copy_probes() -> Iterator[Row]:
    """A block's first sources are a run of 256 bytes, and each lane has 8 of them."""
    first = "mad.wide.s32 w0, lane, -8, in; mov.u32 t0, scratch; mad.lo.u32 t0, lane, 8, t0;"
    body = f"""{first} {_initialize("scratch+512", 1)} fence.proxy.async; griddepcontrol.wait;
  @q mbarrier.arrive.expect_tx.shared.b64 _, [scratch+512], 256;
  @q cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes
    [scratch], [w0], 256, [scratch+512];
  {_spin("try_wait.parity.shared.b64 q, [scratch+512], 0")}
  xor.b32 t0, t0, 8; ld.shared.b64 d0, [t0]; griddepcontrol.launch_dependents;"""
    yield "bulk.load", body, "b64 = b64", {"capability": 90}
    store = "async.bulk.global.shared::cta.bulk_group"
    for name, form in ("store", f"cp.{store}"), ("add", f"cp.reduce.{store}.add.f32"):
        body = f"""{first} st.shared.b64 [t0], a1; fence.proxy.async; bar.sync 0;
  setp.eq.u32 q, lane, 0; @q {form} [w0], [scratch], 256;
  cp.async.bulk.commit_group; cp.async.bulk.wait_group 0; fence.proxy.async; bar.sync 0;
  ld.volatile.global.b64 d0, [in];"""
        yield f"bulk.{name}", body, "f32x2 = f32x2 f32x2", {"capability": 90}


def descriptor_fields(span: int, is_mn_major: bool) -> tuple[int, int, int]:
    """The start within a tile, and the leading and stride byte offsets."""
    if span == 16:
        return 0, 128, 256
    if is_mn_major:
        return 0, 16 * span, 8 * span
    return span - 32, 16, 8 * span


def _product(types: str, span: int, *flags: str) -> Row:
    """A is in registers with the flag `registers`; the others are `mn`, `fresh`, `negated` and
    `large`. Both operands lie in the same 8 KiB, which the first sources fill."""
    element = types.partition(".")[0]
    is_fp8 = element.startswith("e")
    start, leading, stride = descriptor_fields(span, "mn" in flags)
    mode = {16: 0, 128: 1, 64: 2, 32: 3}[span]
    fields = mode << 62 | stride // 16 << 32 | leading // 16 << 16 | start // 16
    count = PRODUCT_COLUMNS // 2
    lines = ["mov.u32 t0, scratch; mad.lo.u32 t1, lane, 64, t0;"]
    for i in range(0, PRODUCT_WORDS, 4):
        lines.append(f"st.shared.v4.b32 [t1+{4 * i}], {registers('a', range(i, i + 4))};")
    factor = float(LARGE_FACTOR if "large" in flags else 1)
    lines += (f"mul.rn.f32 d{i}, a{PRODUCT_WORDS + i}, {factor};" for i in range(count))
    left = registers("a", range(4)) if "registers" in flags else "w0"
    tail = f"{int('fresh' not in flags)}, {-1 if 'negated' in flags else 1}, 1"
    if not is_fp8:
        tail += f", {int('mn' in flags)}" * (1 if "registers" in flags else 2)
    lines.append(f""".reg .b64 w1; and.b32 t0, t0, 0x3ffff; shr.u32 t0, t0, 4; cvt.u64.u32 w0, t0;
  add.u64 w0, w0, {fields:#x}; add.u64 w1, w0, {B_OFFSET // 16};
  fence.proxy.async.shared::cta; bar.sync 0; wgmma.fence.sync.aligned;
  wgmma.mma_async.sync.aligned.m64n{PRODUCT_COLUMNS}k{32 if is_fp8 else 16}.f32.{types}
    {registers("d", range(count))}, {left}, w1, {tail};
  wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;""")
    # Read as e5m2, these e4m3 bytes lie between 1/2 and 32, so mixed types stay finite.
    word = f"tame_{'e4m3x4' if 'e4m3' in types else 'e5m2x4' if is_fp8 else element + 'x2'} "
    signature = f"{'f32 ' * count}= {word * PRODUCT_WORDS}{'tame_f32 ' * count}"
    options = {"capability": 90, "is_specific": True, "warps": 4, "scratch_bytes": 8192}
    return ".".join(("wgmma", types, str(span), *flags)), "\n  ".join(lines), signature, options


def _product_probes() -> Iterator[Row]:
    for span in SPANS:
        yield _product("f16.f16", span)
        yield _product("bf16.bf16", span, "mn")
        yield _product("e4m3.e4m3", span)
    yield _product("f16.f16", 128, "registers", "mn")
    yield _product("bf16.bf16", 64, "registers", "negated")
    yield _product("f16.f16", 32, "fresh")
    for types in "e4m3.e4m3", "e4m3.e5m2", "e5m2.e4m3", "e5m2.e5m2":
        yield _product(types, 128, "registers")
    yield _product("e4m3.e4m3", 128, "large")


ROWS = (
    *_barrier_probes(),
    *_store_matrix_probes(),
    *_tensor_copy_probes(),
    *_bulk_copy_probes(),
    *_product_probes(),
)
