"""Small kernels that each run one instruction form on fixed inputs.

Running them on a GPU and on the simulator, and comparing, checks the simulator's reading of the
ISA. Each thread has sources `a0`, `a1`, ... and results `d0`, `d1`, ... in registers, and each of
those has a kind: a PTX type, `count` (a u32 below 70), `nonzero_s32` or the like (a divisor), or
`tame_f16x2` or the like (small multiples of 1/4, whose sums are exact in any order). A body may
also use `lane`, the 32-bit `t0` and `t1`, the 64-bit `w0`, the predicate `q`, shared bytes at
`scratch`, `inputs`, the global address of all the sources, `in`, that of the thread's first, and
the parameter `tensor` if the probe asks for a tensor map. `lane` counts a block's threads.
"""

import itertools
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gpu_kit import probes_hopper
from gpu_kit.cuda_driver import Argument, Buffer, Driver
from gpu_kit.probes_hopper import TensorView, registers
from numpy.typing import NDArray

THREADS = 512
Bits = NDArray[np.uint64]

# Exponent and fraction bits.
FLOAT_FORMATS = {
    "e4m3": (4, 3),
    "e5m2": (5, 2),
    "f16": (5, 10),
    "bf16": (8, 7),
    "f32": (8, 23),
    "f64": (11, 52),
}


@dataclass(frozen=True)
class Probe:
    name: str
    body: str
    results: tuple[str, ...]
    sources: tuple[str, ...]
    capability: int = 80
    # For the .approx forms: results may differ by `relative * |value| + absolute`.
    relative: float = 0.0
    absolute: float = 0.0
    is_specific: bool = False  # It needs exactly its capability, as sm_90a does.
    warps: int = 1  # In a block.
    scratch_bytes: int = 1024
    attributes: str = ""
    tensor: TensorView | None = None
    isa: str = "8.1"  # The oldest that has it, so that old drivers load the rest.

    @property
    def target(self) -> str:
        return f"sm_{self.capability}{'a' if self.is_specific else ''}"

    def runs_on(self, capability: int) -> bool:
        return capability == self.capability if self.is_specific else capability >= self.capability


def element_of(kind: str) -> str:
    """`f16` for `tame_f16x2`."""
    return kind.rpartition("_")[2].removesuffix("x2").removesuffix("x4")


def elements_of(kind: str) -> int:
    return {"x2": 2, "x4": 4}.get(kind[-2:], 1)


def element_width(kind: str) -> int:
    element = element_of(kind)
    if element in FLOAT_FORMATS:
        return 1 + sum(FLOAT_FORMATS[element])
    return {"pred": 1, "count": 32}.get(element) or int(element[1:])


def width_of(kind: str) -> int:
    return elements_of(kind) * element_width(kind)


def to_floats(bits: Bits, element: str) -> NDArray[np.float64]:
    """The values of the low bits."""
    if element == "f64":
        return bits.view(np.float64)
    exponent_bits, fraction_bits = FLOAT_FORMATS[element]
    top = 2**exponent_bits - 1
    exponent = (bits >> fraction_bits & top).astype(np.int64)
    fraction = (bits & 2**fraction_bits - 1) / 2**fraction_bits
    value = np.ldexp(fraction + (exponent > 0), np.maximum(exponent, 1) - top // 2)
    if element == "e4m3":
        value[bits & 0x7F == 0x7F] = np.nan
    else:
        value[exponent == top] = np.where(fraction == 0, np.inf, np.nan)[exponent == top]
    is_negative = bits >> exponent_bits + fraction_bits & 1 == 1
    return np.asarray(np.where(is_negative, -value, value), np.float64)


def _float_bits(element: str, random: np.random.Generator, tame: bool) -> tuple[Bits, list[int]]:
    exponent_bits, fraction_bits = FLOAT_FORMATS[element]
    one = 2 ** (exponent_bits - 1) - 1 << fraction_bits
    infinity = 2**exponent_bits - 1 << fraction_bits
    sign = 1 << exponent_bits + fraction_bits
    signs = random.integers(2, size=THREADS, dtype=np.uint64) * sign
    if tame:
        quarters = random.integers(12, size=THREADS, dtype=np.uint64)
        return signs | one + (quarters << fraction_bits - 2), []
    binade = 1 << fraction_bits
    bits = random.integers(one - 4 * binade, one + 7 * binade, size=THREADS, dtype=np.uint64)
    bits[::4] = random.integers(sign, size=THREADS // 4, dtype=np.uint64)
    # Short fractions are the ties of narrower formats.
    dropped = random.integers(fraction_bits, size=THREADS // 4, dtype=np.uint64)
    bits[1::4] = bits[1::4] >> dropped << dropped
    edges = [0, sign, one, sign - 1, infinity, sign | infinity, 1, sign | binade - 1, infinity - 1]
    return bits | signs, [*edges, binade, sign | one + binade + binade // 4]


def _element_bits(kind: str, random: np.random.Generator) -> tuple[Bits, list[int]]:
    """Random values, and the edge cases."""
    element = element_of(kind)
    if element in FLOAT_FORMATS:
        return _float_bits(element, random, kind.startswith("tame"))
    if element == "count":
        return random.integers(70, size=THREADS, dtype=np.uint64), [0, 31, 32, 64]
    size = 2 ** element_width(kind)
    bits = random.integers(size, size=THREADS, dtype=np.uint64)
    if element == "pred":
        bits[-64:] = np.repeat([0, 1], 32)
        return bits, []
    bits[::2] >>= random.integers(element_width(kind), size=THREADS // 2, dtype=np.uint64)
    if kind.startswith("nonzero"):  # Nor -1: the quotient of the least value by it is unspecified.
        return np.clip(bits, 1, size - 2), [1, size // 2, size - 2]
    return bits, [0, 1, size // 2 - 1, size // 2, size - 1]


def inputs_of(probe: Probe) -> Bits:
    """By source, then thread. The first threads get every pair of the first two's edge cases."""
    random = np.random.default_rng(zlib.crc32(probe.name.encode()))
    inputs = np.zeros((len(probe.sources), THREADS), np.uint64)
    for index, kind in enumerate(probe.sources):
        for element in range(elements_of(kind)):
            bits, edges = _element_bits(kind, random)
            if edges and index < 2:
                bits[:121] = np.resize(np.repeat(np.array(edges, np.uint64), 11**index), 121)
            inputs[index] |= bits << element * element_width(kind)
    return inputs


def _entry(probe: Probe, name: str) -> str:
    lines = []
    for index, kind in enumerate(probe.sources):
        address = f"[in+{8 * THREADS * index}]"
        if kind == "pred":
            lines.append(f".reg .pred a{index}; ld.global.b32 t0, {address};")
            lines.append(f"setp.ne.b32 a{index}, t0, 0;")
        else:
            bits = width_of(kind)
            lines.append(f".reg .b{bits} a{index}; ld.global.b{bits} a{index}, {address};")
    for index, kind in enumerate(probe.results):
        lines.append(f".reg .{'pred' if kind == 'pred' else f'b{width_of(kind)}'} d{index};")
    lines.append(probe.body)
    for index, kind in enumerate(probe.results):
        address = f"[out+{8 * THREADS * index}]"
        if kind == "pred":
            lines.append(f"selp.b32 t0, 1, 0, d{index}; st.global.b32 {address}, t0;")
        else:
            lines.append(f"st.global.b{width_of(kind)} {address}, d{index};")
    body = "\n  ".join(lines)
    tensor = ", .param .align 64 .b8 tensor[128]" if probe.tensor else ""
    return f"""
.visible .entry {name}(.param .u64 sources, .param .u64 results{tensor}) {probe.attributes} {{
  .reg .b32 lane, t0, t1;
  .reg .b64 inputs, in, out, w0;
  .reg .pred q;
  .shared .align 1024 .b8 scratch[{probe.scratch_bytes}];
  ld.param.u64 inputs, [sources];
  ld.param.u64 out, [results];
  mov.u32 lane, %tid.x;
  mov.u32 t0, %ctaid.x;
  mad.lo.u32 t0, t0, {32 * probe.warps}, lane;
  mad.wide.u32 in, t0, 8, inputs;
  mad.wide.u32 out, t0, 8, out;
  {body}
  ret;
}}
"""


def ptx_of(probes: Sequence[Probe]) -> str:
    """A module with the entries `probe0`, `probe1`, ..."""
    newest = max(probes, key=lambda probe: (probe.capability, probe.is_specific))
    version = "8.8" if newest.capability >= 100 else max(probe.isa for probe in probes)
    entries = (_entry(probe, f"probe{index}") for index, probe in enumerate(probes))
    return f".version {version}\n.target {newest.target}\n.address_size 64\n{''.join(entries)}"


def run(driver: Driver, probe: Probe) -> Bits:
    """The results' bits, by result and then thread."""
    inputs = driver.upload(inputs_of(probe))
    outputs = driver.upload(np.zeros((len(probe.results), THREADS), np.uint64))
    try:
        arguments: list[Argument] = [inputs, outputs]
        if view := probe.tensor:
            tensor = Buffer(inputs.address, view.shape, np.dtype(np.uint32))
            arguments.append(
                driver.tensor_map(tensor, view.box, view.span if view.span > 16 else 0)
            )
        threads = 32 * probe.warps
        with driver.kernel(ptx_of([probe]), "probe0") as kernel:
            driver.launch(kernel, [THREADS // threads], [threads], arguments)
            return driver.download(outputs)
    finally:
        driver.free(inputs, outputs)


def disagreements(probe: Probe, first: Bits, second: Bits) -> list[int]:
    """The threads whose results differ. All NaNs are alike."""
    differs = np.zeros(THREADS, np.bool_)
    for kind, left, right in zip(probe.results, first, second, strict=True):
        width = element_width(kind)
        for shift in range(0, width_of(kind), width):
            x, y = (bits >> shift & 2**width - 1 for bits in (left, right))
            agrees = x == y
            if element_of(kind) in FLOAT_FORMATS:
                u, v = to_floats(x, element_of(kind)), to_floats(y, element_of(kind))
                agrees |= np.isnan(u) & np.isnan(v)
                if probe.relative or probe.absolute:
                    with np.errstate(all="ignore"):
                        agrees |= np.isclose(u, v, probe.relative, probe.absolute)
            differs |= ~agrees
    return [int(thread) for thread in np.flatnonzero(differs)]


def _probe(name: str, body: str, signature: str, **options: Any) -> Probe:
    """`signature` is the results' kinds, `=`, and the sources' kinds."""
    results, sources = signature.split("=")
    return Probe(name, body, tuple(results.split()), tuple(sources.split()), **options)


def _simple(forms: str, types: str, signature: str, **options: Any) -> Iterator[Probe]:
    """Each form with each type, which is `T` in the signature."""
    for form, type_name in itertools.product(forms.split(), types.split()):
        sources = ", ".join(f"a{i}" for i in range(len(signature.split("=")[1].split())))
        name = f"{form}.{type_name}"
        yield _probe(name, f"{name} d0, {sources};", signature.replace("T", type_name), **options)


def _integer_probes() -> Iterator[Probe]:
    every = "u16 s16 u32 s32 u64 s64"
    yield from _simple("add sub mul.lo mul.hi min max", every, "T = T T")
    yield from _simple("add min max", "u16x2 s16x2", "T = T T", capability=90)
    yield from _simple("max.relu min.relu", "s32 s16x2", "T = T T", capability=90)
    yield from _simple("add.sat sub.sat", "s32", "T = T T")
    yield from _simple("mad.lo mad.hi", every, "T = T T T")
    for narrow, wide in ("u16", "u32"), ("s16", "s32"), ("u32", "u64"), ("s32", "s64"):
        yield from _simple("mul.wide", narrow, f"{wide} = T T")
        yield from _simple("mad.wide", narrow, f"{wide} = T T {wide}")
    yield from _simple("div rem", every, "T = T nonzero_T")
    yield from _simple("dp2a.lo.u32 dp2a.hi.s32", "u32 s32", "u32 = u32 u32 u32")
    yield from _simple("abs neg", "s16 s32 s64", "T = T")
    for name in "add", "sub":
        body = f"{name}.cc.u64 d0, a0, a1; {name}c.cc.u64 d1, a2, a3; {name}c.u64 d2, 0, 0;"
        yield _probe(f"{name}.cc", body, "u64 u64 u64 = u64 u64 u64 u64")
    body = "mad.lo.cc.u32 d0, a0, a1, a2; madc.hi.u32 d1, a0, a1, a3;"
    yield _probe("mad.cc", body, "u32 u32 = u32 u32 u32 u32")


def _bit_probes() -> Iterator[Probe]:
    yield from _simple("and or xor", "pred b16 b32 b64", "T = T T")
    yield from _simple("not mov", "pred b16 b32 b64", "T = T")
    yield from _simple("shl", "b16 b32 b64", "T = T count")
    yield from _simple("shr", "u16 s16 u32 s32 u64 s64", "T = T count")
    yield from _simple("shf.l.wrap shf.l.clamp shf.r.wrap shf.r.clamp", "b32", "T = T T count")
    yield from _simple("bfe", "u32 s32 u64 s64", "T = T count count")
    yield from _simple("bfi", "b32 b64", "T = T T count count")
    yield from _simple("bmsk.wrap bmsk.clamp", "b32", "T = count count")
    yield from _simple("szext.wrap szext.clamp", "u32 s32", "T = T count")
    yield from _simple("popc clz", "b32 b64", "u32 = T")
    yield from _simple("bfind bfind.shiftamt", "u32 s32 u64 s64", "u32 = T")
    yield from _simple("brev", "b32 b64", "T = T")
    yield from _simple("selp", "b16 b32 b64", "T = T T pred")
    for mode in "", ".f4e", ".b4e", ".rc8", ".ecl", ".ecr", ".rc16":
        yield _probe(f"prmt.b32{mode}", f"prmt.b32{mode} d0, a0, a1, a2;", "b32 = b32 b32 b32")
    yield _probe("lop3", "lop3.b32 d0, a0, a1, a2, 0xca;", "b32 = b32 b32 b32")
    yield _probe("pack", "mov.b64 d0, {a0, a1, a2, a3};", "b64 = b16 b16 b16 b16")
    yield _probe("unpack", "mov.b64 {d0, d1}, a0; mov.b32 {_, d2}, d0;", "b32 b32 b16 = b64")


def _comparison_probes() -> Iterator[Probe]:
    ordered = "setp.eq setp.ne setp.lt setp.le setp.gt setp.ge"
    unordered = "setp.equ setp.neu setp.ltu setp.leu setp.gtu setp.geu setp.num setp.nan"
    yield from _simple(ordered, "s16 u32 s32 u64 s64 f16 f32 f64", "pred = T T")
    yield from _simple(f"{unordered} setp.lt.ftz", "f32", "pred = T T")
    yield from _simple("setp.lo setp.ls setp.hi setp.hs", "u16", "pred = T T")
    yield from _simple("setp.eq setp.ne", "b32", "pred = T T")
    yield from _simple("setp.ltu", "bf16", "pred = T T", capability=90)
    for combiner in "and", "or", "xor":
        body = f"setp.lt.{combiner}.s32 d0|d1, a0, a1, !a2;"
        yield _probe(f"setp.{combiner}", body, "pred pred = s32 s32 pred")
    yield _probe("setp.pair", "setp.lt.f16x2 d0|d1, a0, a1;", "pred pred = f16x2 f16x2")
    for to, source in ("u32", "s32"), ("f32", "f32"), ("f16x2", "f16x2"):
        yield from _simple(f"set.lt.{to}", source, f"{to} = T T")
    for test in "finite", "infinite", "number", "notanumber", "normal", "subnormal":
        yield from _simple(f"testp.{test}", "f32 f64", "pred = T")


def _float_probes() -> Iterator[Probe]:
    for rounding in "rn", "rz", "rm", "rp":
        binary = " ".join(f"{name}.{rounding}" for name in ("add", "sub", "mul", "div"))
        yield from _simple(binary, "f32 f64", "T = T T")
        yield from _simple(f"fma.{rounding}", "f32 f64", "T = T T T")
        yield from _simple(f"rcp.{rounding} sqrt.{rounding}", "f32 f64", "T = T")
    yield from _simple("add.ftz mul.rn.ftz add.sat mul.ftz.sat", "f32 f16", "T = T T")
    yield from _simple("add sub mul", "f16 f16x2", "T = T T")
    yield from _simple("add.rn sub.rn mul.rn", "bf16 bf16x2", "T = T T", capability=90)
    yield from _simple("fma.rn fma.rn.relu", "f16 f16x2 bf16 bf16x2", "T = T T T")
    yield from _simple("add.rn sub.rz mul.rn.ftz", "f32x2", "T = T T", capability=100)
    yield from _simple("fma.rn", "f32x2", "T = T T T", capability=100)
    yield from _simple("min max min.NaN max.NaN", "f16 f16x2 bf16 bf16x2 f32", "T = T T")
    yield from _simple("min max copysign", "f64", "T = T T")
    yield from _simple("max.ftz copysign", "f32", "T = T T")
    yield from _simple("max.xorsign.abs", "f32", "T = T T", capability=86)
    for form in "max", "min.NaN", "max.abs":
        body = f"{form}.f32 d0, a0, a1, a2;"
        yield _probe(f"{form}.three.f32", body, "f32 = f32 f32 f32", capability=100)
    yield from _simple("abs neg", "f16 f16x2 bf16 bf16x2 f32 f64", "T = T")

    close = {"relative": 2.0**-21, "absolute": 2.0**-148}
    unary = "ex2.approx ex2.approx.ftz rcp.approx rcp.approx.ftz rsqrt.approx sqrt.approx"
    yield from _simple(unary, "f32", "T = T", **close)
    yield from _simple("div.full div.approx", "f32", "T = T T", **close)
    yield from _simple("lg2.approx", "f32", "T = T", relative=2.0**-21, absolute=2.0**-22)
    yield from _simple("sin.approx cos.approx", "f32", "T = tame_T", absolute=2.0**-14)
    # A GPU and the simulator may each be wrong by 2^-11, in opposite directions.
    yield from _simple("tanh.approx", "f32", "T = T", relative=2.0**-10)
    half = {"relative": 2.0**-9, "absolute": 2.0**-24}
    yield from _simple("ex2.approx tanh.approx", "f16x2", "T = tame_T", **half)


def _conversion_probes() -> Iterator[Probe]:
    def convert(modifiers: str, pairs: str, **options: Any) -> Iterator[Probe]:
        for modifier, pair in itertools.product(modifiers.split() or [""], pairs.split()):
            to, source = pair.split(".")
            sources = "T T" if elements_of(to) > elements_of(source) else "T"
            signature = f"{to.replace('tf32', 'f32')} = {sources}"
            yield from _simple(f"cvt{modifier}.{to}", source, signature, **options)

    resizes = "u64.u32 s64.s32 u32.u64 s32.s16 u32.s16 u16.u32 s64.u16"
    yield from convert("", f"{resizes} f32.f16 f64.f32 f64.f16")
    yield from convert("", "f32.bf16", capability=90)
    yield from convert(".sat", "s16.s32 u32.s64 s32.u32 f32.f32")
    narrowings = "f16.f32 f32.f64 f16.f64 f32.s32 f32.u64 f64.s64 f64.u64 f16.s32"
    yield from convert(".rn .rz .rm .rp", narrowings)
    yield from convert(".rni .rzi .rmi .rpi", "s32.f32 u32.f32 s64.f64 u64.f32 s16.f16 f32.f32")
    yield from convert(".rn .rz .rn.relu .rn.satfinite", "bf16.f32 f16x2.f32 bf16x2.f32")
    yield from convert(".rn.ftz", "f32.f64")
    yield from convert(".rpi.ftz", "s32.f32")
    yield _probe("cvt.rna.tf32.f32", "cvt.rna.tf32.f32 d0, a0;", "f32 = f32")
    yield from convert(
        ".rn.satfinite", "e4m3x2.f32 e5m2x2.f32 e4m3x2.f16x2 e5m2x2.f16x2", capability=89
    )
    yield from convert(".rn", "f16x2.e4m3x2 f16x2.e5m2x2", capability=89)
    yield _probe("cvt.s32.s8", "cvt.s32.s8 d0, a0;", "s32 = b32")


def _warp_probes() -> Iterator[Probe]:
    for mode, width in itertools.product(("up", "down", "bfly", "idx"), (32, 8)):
        segments = (32 - width) << 8 | (0 if mode == "up" else 31)
        body = f"shfl.sync.{mode}.b32 d0|d1, a0, a1, {segments}, -1;"
        yield _probe(f"shfl.{mode}.{width}", body, "b32 pred = b32 count")
    for mode in "all", "any", "uni":
        yield _probe(f"vote.{mode}", f"vote.sync.{mode}.pred d0, a0, -1;", "pred = pred")
    yield _probe("vote.ballot", "vote.sync.ballot.b32 d0, !a0, -1;", "b32 = pred")
    yield _probe("bar.popc", "bar.red.popc.u32 d0, 0, a0;", "u32 = pred")
    for mode in "and", "or":
        yield _probe(f"bar.{mode}", f"bar.red.{mode}.pred d0, 0, a0;", "pred = pred")
    for form in "add.s32", "min.s32", "max.u32", "xor.b32":
        body = f"redux.sync.{form} d0, a0, -1;"
        yield _probe(f"redux.{form}", body, f"{form[-3:]} = {form[-3:]}")


def _product_probes() -> Iterator[Probe]:
    def product(depth: int, a: str, b: str, first: str = "", **options: Any) -> Probe:
        operands = [range(4), range(4, 6), range(6, 10)]
        body = f"""{first} mma.sync.aligned.m16n8k{depth}.row.col.f32.{a}.{b}.f32
    {registers("d", range(4))}, {", ".join(registers("a", indices) for indices in operands)};"""
        left, right = ("tame_f32 " if depth == 8 else f"tame_{x}x{depth // 8} " for x in (a, b))
        signature = f"f32 f32 f32 f32 = {left * 4} {right * 2} {'tame_f32 ' * 4}"
        return _probe(f"mma.{a}.{b}", body, signature, **options)

    yield product(16, "f16", "f16")
    yield product(16, "bf16", "bf16")
    # Rounding these low bits, or keeping them, would change every product.
    yield product(8, "tf32", "tf32", " ".join(f"or.b32 a{i}, a{i}, 0x1fff;" for i in range(6)))
    for a, b in itertools.product(("e4m3", "e5m2"), repeat=2):
        yield product(32, a, b, capability=89, isa="8.4")


def _global_atomic_probes() -> Iterator[Probe]:
    """Each works on the thread's own results, or in a vector's case on its own sources."""
    body = """st.release.gpu.global.b32 [out], a0; fence.acq_rel.gpu; nanosleep.u32 20;
  atom.relaxed.gpu.global.add.u32 d0, [out], a1; ld.acquire.gpu.global.b32 d1, [out];"""
    yield _probe("atom.add.global.u32", body, "u32 u32 = u32 u32")
    body = """st.global.b32 [out], a0; atom.global.add.f32 d0, [out], a1;
  ld.relaxed.gpu.global.b32 d1, [out];"""
    yield _probe("atom.add.global.ftz.f32", body, "f32 f32 = f32 f32")
    for count in 2, 4:
        # Two threads' sources are 16 bytes, so the odd one takes those of the next source.
        olds, addends = (registers("a", range(first, 2 * count, 2)) for first in (0, 1))
        body = f"""bar.sync 0; and.b32 t0, lane, 1; mad.wide.u32 w0, t0, {8 * THREADS - 8}, in;
  st.global.v{count}.b32 [w0], {olds}; red.relaxed.gpu.global.add.v{count}.f32 [w0], {addends};
  ld.relaxed.gpu.global.v{count}.b32 {registers("d", range(count))}, [w0];"""
        signature = f"{'f32 ' * count}= {'f32 ' * 2 * count}"
        yield _probe(f"red.v{count}", body, signature, capability=90)


def _memory_probes() -> Iterator[Probe]:
    own_row = "mov.u32 t0, scratch; mad.lo.u32 t0, lane, 16, t0;"
    fill = f"{own_row} st.shared.v4.b32 [t0], {registers('a', range(4))}; bar.sync 0;"
    four = "b32 b32 b32 b32"
    body = f"{fill} ld.shared.s8 d0, [t0+3]; ld.shared.v2.u16 {{d1, d2}}, [t0+4];"
    yield _probe("ld.narrow", f"{body} ld.shared.b64 d3, [t0+8];", f"b32 b32 b32 b64 = {four}")
    for count, suffix in itertools.product((1, 2, 4), ("", ".trans")):
        # Lane L gives the address of the row that lane L ^ 5 stored.
        body = f"""{fill} xor.b32 t1, lane, 5; mov.u32 t0, scratch; mad.lo.u32 t0, t1, 16, t0;
  ldmatrix.sync.aligned.m8n8.x{count}{suffix}.shared.b16 {registers("d", range(count))}, [t0];"""
        yield _probe(f"ldmatrix.x{count}{suffix}", body, f"{'b32 ' * count}= {four}")
    for cache, size in ("ca", 4), ("ca", 8), ("ca", 16), ("cg", 16):
        # Lane L copies from byte 16 * L of the inputs, and reads a4 % (size + 1) bytes there.
        body = f"""{fill} mad.wide.u32 w0, lane, 16, inputs; rem.u32 t1, a4, {size + 1};
  cp.async.{cache}.shared.global [t0], [w0], {size}, t1;
  cp.async.commit_group; cp.async.wait_group 0;
  ld.shared.v4.b32 {registers("d", range(4))}, [t0];"""
        yield _probe(f"cp.async.{cache}.{size}", body, f"{four} = {four} count")
    atomics = "add.u32 add.u64 add.f32 add.f64 add.noftz.f16x2 min.s32 max.u64 and.b32 or.b64"
    for form in f"{atomics} xor.b32 inc.u32 dec.u32 exch.b32 cas.b32".split():
        kind = form.rpartition(".")[2]
        bits = width_of(kind)
        body = f"""{own_row} st.shared.b{bits} [t0], a0;
  atom.shared.{form} d0, [t0], {"a1, a2" if form == "cas.b32" else "a1"};
  ld.shared.b{bits} d1, [t0];"""
        yield _probe(f"atom.{form}", body, f"{kind} {kind} = {kind} {kind} {kind}")


PROBES = (
    *_integer_probes(),
    *_bit_probes(),
    *_comparison_probes(),
    *_float_probes(),
    *_conversion_probes(),
    *_warp_probes(),
    *_memory_probes(),
    *_global_atomic_probes(),
    *_product_probes(),
    *(_probe(name, body, kinds, **options) for name, body, kinds, options in probes_hopper.ROWS),
)
