"""What the ISA says each probe gives, in Python's exact integers and fractions."""

import math
import operator
from fractions import Fraction

import numpy as np
from gpu_kit.probes import (
    FLOAT_FORMATS,
    Probe,
    element_of,
    element_width,
    elements_of,
    to_floats,
    width_of,
)

ROUNDINGS = {
    "rn": round,
    "rz": math.trunc,
    "rm": math.floor,
    "rp": math.ceil,
    "rna": lambda x: math.trunc(x + Fraction(1 if x > 0 else -1, 2)),
}


def encode(value: float | Fraction, element: str, modifiers=()) -> int:
    exponent_bits, fraction_bits = FLOAT_FORMATS[element]
    sign = 1 << exponent_bits + fraction_bits
    largest = 0x7E if element == "e4m3" else sign - (1 << fraction_bits) - 1
    if "sat" in modifiers:
        value = min(value, 1) if value > 0 else 0.0
    if value != value:
        return sign - 1
    if "relu" in modifiers and value <= 0:
        return 0
    negative = value < 0 or (value == 0 and math.copysign(1, value) < 0)
    overflow = largest + ("satfinite" not in modifiers)
    if value == 0 or abs(value) == math.inf:
        return negative * sign | (overflow if value else 0)
    value = Fraction(value)
    least = 2 - 2 ** (exponent_bits - 1)
    exponent = abs(value.numerator).bit_length() - value.denominator.bit_length()
    exponent = max(exponent - (abs(value) < Fraction(2) ** exponent), least)
    mode = next((name for name in ROUNDINGS if name in modifiers), "rn")
    dropped = 13 if "tf32" in modifiers else 0
    units = ROUNDINGS[mode](value / Fraction(2) ** (exponent - fraction_bits + dropped))
    bits = (exponent - least << fraction_bits) + (abs(units) << dropped)
    if bits > largest:
        bits = largest if mode in ("rz", "rp" if negative else "rm") else overflow
    if "ftz" in modifiers and bits < 1 << fraction_bits:
        bits = 0
    return negative * sign | bits


def decode(bits: np.ndarray, kind: str, element: int, modifiers) -> list:
    width, name = element_width(kind), element_of(kind)
    bits = bits >> element * width & 2**width - 1
    if name not in FLOAT_FORMATS:
        return [x - (x >> width - 1 << width) if name[0] == "s" else x for x in bits.tolist()]
    values = to_floats(bits, name)
    if "ftz" in modifiers:
        subnormal = bits & 2 ** (width - 1) - 1 < 2 ** FLOAT_FORMATS[name][1]
        values = np.where(subnormal, np.copysign(0, values), values)
    return values.tolist()


def _exactly(function, values, modifiers):
    """A fraction where the result is finite and not zero; IEEE's special value otherwise."""
    if not all(map(math.isfinite, values)) or (function is operator.truediv and values[1] == 0):
        if len(values) == 3 and all(map(math.isfinite, values[:2])):
            return values[2]
        return float(function(*map(np.float64, values)))
    if exact := function(*map(Fraction, values)):
        return exact
    if "rm" in modifiers and function in (operator.add, operator.sub):
        return -function(-values[0], -values[1])
    return function(*values)


def _square_root(value):
    if not 0 < value < math.inf:
        return float(np.sqrt(value))
    scaled = int(Fraction(value) * 4**700)
    root = math.isqrt(scaled)
    return Fraction(2 * root + (root * root != scaled), 2**701)


def _extreme(name, values, modifiers):
    numbers = [abs(x) if "abs" in modifiers else x for x in values if x == x]
    if not numbers or ("NaN" in modifiers and len(numbers) < len(values)):
        return math.nan
    result = {"min": min, "max": max}[name](numbers, key=lambda x: (x, math.copysign(1, x)))
    if "xorsign" in modifiers:
        result *= math.copysign(1, values[0]) * math.copysign(1, values[1])
    return result


def _float_result(name, modifiers, values):
    exact = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}
    exact |= {"div": operator.truediv, "fma": lambda a, b, c: a * b + c}
    rounded = {"ex2": np.exp2, "lg2": np.log2, "sin": np.sin, "cos": np.cos, "tanh": np.tanh}
    rounded |= {"rsqrt": lambda a: 1 / np.sqrt(a), "abs": abs, "neg": operator.neg}
    rounded |= {"copysign": lambda a, b: math.copysign(b, a)}
    if name == "div" and "approx" in modifiers and abs(values[1]) > 2**126:
        return values[0] * math.copysign(0, values[1])
    if name == "rcp":
        name, values = "div", [1.0, *values]
    if name in exact:
        return _exactly(exact[name], values, modifiers)
    if name == "sqrt":
        return _square_root(*values)
    return float(rounded[name](*values)) if name in rounded else _extreme(name, values, modifiers)


def _clamp(value, kind):
    width = element_width(kind)
    least = -(2 ** (width - 1)) if kind[0] == "s" else 0
    return max(least, min(value, least + 2**width - 1))


def _convert(modifiers, value, to, source):
    if modifiers[-1] == "s8":
        return (value + 128) % 256 - 128
    mode = next((name[:2] for name in modifiers if name in ("rni", "rzi", "rmi", "rpi")), None)
    if mode and math.isfinite(value):
        value = math.copysign(ROUNDINGS[mode](value), value)
    if element_of(to) in FLOAT_FORMATS:
        return value
    if value != value:
        return 1 << width_of(to) - 1 if 64 in (width_of(to), width_of(source)) else 0
    return int(_clamp(value, to)) if mode or "sat" in modifiers else value


def _compare(relation, a, b):
    unordered = a != a or b != b
    if relation in ("num", "nan"):
        return unordered == (relation == "nan")
    name = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}.get(relation, relation[:2])
    return relation.endswith("u") if unordered else getattr(operator, name)(a, b)


def _test(test, value, kind):
    tiny = 2.0 ** (-126 if kind == "f32" else -1022)
    return {
        "finite": math.isfinite(value),
        "infinite": math.isinf(value),
        "number": value == value,
        "notanumber": value != value,
        "normal": value == 0 or tiny <= abs(value) < math.inf,
        "subnormal": 0 < abs(value) < tiny,
    }[test]


def _permute(mode, a, b, c):
    data = (b << 32 | a).to_bytes(8, "little")
    k = c & 3
    picks = {
        "f4e": lambda i: k + i,
        "b4e": lambda i: (k - i) % 8,
        "rc8": lambda i: k,
        "ecl": lambda i: max(i, k),
        "ecr": lambda i: min(i, k),
        "rc16": lambda i: 2 * (k & 1) + i % 2,
    }
    selectors = map(picks.get(mode, lambda i: c >> 4 * i & 15), range(4))
    return int.from_bytes(
        [255 * (data[s & 7] >> 7) if s & 8 else data[s] for s in selectors], "little"
    )


def _dot_product(half, a_type, b_type, a, b):
    halves = np.uint32([a]).view(np.int16 if a_type == "s32" else np.uint16)
    pairs = np.uint32([b]).view(np.int8 if b_type == "s32" else np.uint8).reshape(2, 2)
    return int(halves.astype(int) @ pairs[int(half == "hi")])


def _integer_result(name, modifiers, kind, a, b=0, c=0, d=0):
    width, signed = element_width(kind), kind[0] == "s"

    def count(value):
        return value % 32 if "wrap" in modifiers else min(value, 32)

    def from_bits(bit):
        return sum(bit(i) << i for i in range(width))

    def field(start, length):
        fill = a >> min(start + length - 1, width - 1) & 1 if signed and length else 0
        return from_bits(lambda i: a >> start + i & 1 if i < length and start + i < width else fill)

    def top_bit():
        position = (~a if a < 0 else a).bit_length() - 1
        return width - 1 - position if "shiftamt" in modifiers and position >= 0 else position

    result = {
        "add": lambda: a + b,
        "sub": lambda: a - b,
        "mul": lambda: a * b >> width * ("hi" in modifiers),
        "mad": lambda: (a * b >> width * ("hi" in modifiers)) + c,
        "dp2a": lambda: _dot_product(*modifiers, a, b) + c,
        "div": lambda: math.trunc(Fraction(a, b)),
        "rem": lambda: a - b * math.trunc(Fraction(a, b)),
        "min": lambda: min(a, b),
        "max": lambda: max(a, b),
        "abs": lambda: abs(a),
        "neg": lambda: -a,
        "and": lambda: a & b,
        "or": lambda: a | b,
        "xor": lambda: a ^ b,
        "not": lambda: ~a,
        "mov": lambda: a,
        "shl": lambda: a << b,
        "shr": lambda: a >> b,
        "shf": lambda: (
            (b << 32 | a) << count(c) >> 32 if "l" in modifiers else (b << 32 | a) >> count(c)
        ),
        "bfe": lambda: field(b, c),
        "bfi": lambda: from_bits(lambda i: (a >> i - c if c <= i < c + d else b >> i) & 1),
        "bmsk": lambda: from_bits(lambda i: count(a) <= i < count(a) + count(b)),
        "szext": lambda: field(0, count(b)),
        "popc": lambda: a.bit_count(),
        "clz": lambda: width - a.bit_length(),
        "bfind": top_bit,
        "brev": lambda: from_bits(lambda i: a >> width - 1 - i & 1),
        "selp": lambda: a if c else b,
        "prmt": lambda: _permute(modifiers[-1], a, b, c),
        "lop3": lambda: a & b | ~a & c,
        "pack": lambda: a | b << 16 | c << 32 | d << 48,
        "inc": lambda: 0 if a >= b else a + 1,
        "dec": lambda: b if a == 0 or a > b else a - 1,
        "exch": lambda: b,
        "cas": lambda: c if a == b else a,
    }[name]()
    result = max(result, 0) if "relu" in modifiers else result
    return _clamp(result, kind) if "sat" in modifiers else result


def elementwise(form: str, to: str, sources, inputs) -> list[int]:
    name, *modifiers = form.split(".")
    source = sources[0]

    def result(values):
        if name == "cvt":
            value = _convert(modifiers, *values, to, source)
        elif name == "setp":
            value = _compare(modifiers[0], *values)
        elif name == "set":
            value = _compare(modifiers[0], *values) * (1 if to[0] == "f" else -1)
        elif name == "testp":
            value = _test(modifiers[0], *values, source)
        elif element_of(source) in FLOAT_FORMATS:
            value = _float_result(name, modifiers, values)
        else:
            value = _integer_result(name, modifiers, source, *values)
        if element_of(to) in FLOAT_FORMATS:
            return encode(value, element_of(to), modifiers)
        return value % 2 ** element_width(to)

    results = [0] * inputs.shape[1]
    for element in range(elements_of(to)):
        if elements_of(to) > elements_of(source):  # The first source is the upper element.
            columns = [decode(inputs[1 - element], source, 0, modifiers)]
        else:
            columns = [decode(*pair, element, modifiers) for pair in zip(inputs, sources)]  # noqa: B905
        for thread, values in enumerate(zip(*columns, strict=True)):
            results[thread] |= result(values) << element * element_width(to)
    return results


def _several_results(name: str, a: int, b=0, c=0, d=0):
    """One thread's results, before they are cut to their widths."""
    if name in ("add.cc", "sub.cc"):
        total = getattr(operator, name[:3])(c << 64 | a, d << 64 | b)
        return total, total >> 64, total >> 128
    if name == "mad.cc":
        total = a * b + (d << 32 | c)
        return total, total >> 32
    if name == "unpack":
        return a, a >> 32, a >> 16
    if name == "ld.narrow":
        return ((a >> 24) ^ 128) - 128, b & 0xFFFF, b >> 16, d << 32 | c
    if name == "setp.pair":
        return tuple(map(int, np.less(*np.array([[a], [b]], np.uint32).view(np.float16))))
    combine = getattr(operator, f"__{name.removeprefix('setp.')}__")
    less = a ^ 2**31 < b ^ 2**31
    return combine(less, not c), combine(not less, not c)


def _shuffle(mode: str, width: int, values, steps):
    results = []
    for lane, step in enumerate(steps % 32):
        first, step = lane // width * width, int(step)
        source = {"up": lane - step, "down": lane + step, "bfly": lane ^ step}.get(
            mode, first + step % width
        )
        valid = source >= first if mode == "up" else source < first + width
        results.append((values[source if valid else lane], valid))
    return np.array(results, np.uint64).T


def _multiply(left: str, right: str, sources):
    """A word holds `count` neighbours along k, and four lanes' words make half of the depth."""
    lane = np.arange(32)
    group, pair = lane // 4, lane % 4 * 2
    count = {"tf32": 1, "f16": 2, "bf16": 2}.get(left, 4)

    def values(word: int, i: int, element: str):
        if element == "tf32":
            return to_floats(sources[word] >> 13 << 13, "f32")
        return to_floats(sources[word] >> 32 // count * i, element)

    a, b, c = np.zeros((16, 8 * count)), np.zeros((8 * count, 8)), np.zeros((16, 8))
    for half, i in np.ndindex(2, count):
        k = (4 * half + lane % 4) * count + i
        a[group, k], a[group + 8, k] = values(2 * half, i, left), values(2 * half + 1, i, left)
        b[k, group] = values(4 + half, i, right)
    for i in range(4):
        c[group + 8 * (i >= 2), pair + i % 2] = to_floats(sources[6 + i], "f32")
    d = (a @ b + c).astype(np.float32).view(np.uint32)
    return [d[group + 8 * (i >= 2), pair + i % 2] for i in range(4)]


def _one_warp(probe: Probe, sources, all_inputs):
    name, *modifiers = probe.name.split(".")
    if name == "shfl":
        return _shuffle(modifiers[0], int(modifiers[1]), *sources)
    if name in ("vote", "bar"):
        votes = sources[0].tolist()
        outcome = {"all": all(votes), "and": all(votes), "any": any(votes), "or": any(votes)}
        outcome |= {"uni": len(set(votes)) == 1, "popc": sum(votes)}
        outcome |= {"ballot": sum((not vote) << lane for lane, vote in enumerate(votes))}
        return [[outcome[modifiers[0]]] * 32]
    if name == "redux":
        reduce = {"add": sum, "min": min, "max": max, "xor": np.bitwise_xor.reduce}[modifiers[0]]
        return [[reduce(decode(sources[0], modifiers[1], 0, ())) % 2**32] * 32]
    if name == "mma":
        return _multiply(*modifiers, sources)
    rows = np.ascontiguousarray(sources[:4].T, np.uint32)
    if name == "ldmatrix":
        matrices = rows[np.arange(32) ^ 5].view(np.uint16).reshape(4, 8, 8)
        matrices = matrices.mT if "trans" in modifiers else matrices
        return matrices.reshape(4, 64).view(np.uint32)[: len(probe.results)]
    size = int(modifiers[-1])
    for lane, row in enumerate(rows.view(np.uint8)):
        read = int(sources[4, lane]) % (size + 1)
        row[:size] = 0
        row[:read] = all_inputs[0].view(np.uint8)[16 * lane :][:read]
    return rows.T


@np.errstate(all="ignore")
def expected(probe: Probe, inputs: np.ndarray) -> np.ndarray:
    name, _, rest = probe.name.partition(".")
    if name in ("shfl", "vote", "bar", "redux", "mma", "ldmatrix", "cp"):
        warps = np.split(inputs, inputs.shape[1] // 32, axis=1)
        return np.hstack([np.array(_one_warp(probe, warp, inputs), np.uint64) for warp in warps])
    if name == "red":
        pairs = np.split(inputs, len(probe.results))
        sums = [elementwise("add.ftz.f32", "f32", ("f32", "f32"), pair) for pair in pairs]
        return np.array(sums, np.uint64)
    if name == "atom":
        count = 3 if rest.startswith("cas") else 2
        updated = elementwise(rest, probe.results[1], probe.sources[:count], inputs[:count])
        return np.array([inputs[0].tolist(), updated], np.uint64)
    if len(probe.results) == 1:
        return np.array([elementwise(probe.name, *probe.results, probe.sources, inputs)], np.uint64)
    moduli = [2 ** width_of(kind) for kind in probe.results]
    threads = (_several_results(probe.name, *values) for values in inputs.T.tolist())
    return np.array([list(map(operator.mod, results, moduli)) for results in threads], np.uint64).T
