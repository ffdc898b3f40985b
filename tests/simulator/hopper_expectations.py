"""What the ISA says each of Hopper's probes gives."""

import numpy as np
from gpu_kit import probes_hopper
from gpu_kit.probes import Probe, to_floats
from gpu_kit.probes_hopper import PRODUCT_COLUMNS, PRODUCT_WORDS

from simulator.probe_expectations import elementwise

NAMES = {name for name, *_ in probes_hopper.ROWS}


def swizzled(addresses: np.ndarray, span: int) -> np.ndarray:
    """Each 128 bytes are a row, whose number permutes the 16-byte chunks within a span."""
    return addresses ^ addresses // 128 % (span // 16) * 16


def _canonical_addresses(lines: int, element_bytes: int, span: int, is_mn_major: bool):
    """By m or n, then k: the ISA's table of canonical layouts, before the swizzle."""
    start, leading, stride = probes_hopper.descriptor_fields(span, is_mn_major)
    mn, k = np.ogrid[:lines, : 32 // element_bytes]
    if is_mn_major and span == 16:
        return start + mn % 8 * 2 + mn // 8 * stride + k % 8 * 16 + k // 8 * leading
    if is_mn_major:
        return start + mn * 2 % span + mn * 2 // span * leading + k % 8 * span + k // 8 * stride
    across = k * element_bytes
    if span == 16:
        across = across % 16 + across // 16 * leading
    return start + mn % 8 * span + mn // 8 * stride + across


def _cut_to_14_bits(values: np.ndarray, largest: np.ndarray) -> np.ndarray:
    unit = np.ldexp(1.0, np.frexp(largest)[1] - 14)
    return np.trunc(values / unit) * unit


def _product(modifiers: list[str], sources: np.ndarray):
    left_type, right_type, span, *flags = modifiers
    size = 1 if left_type.startswith("e") else 2
    words = np.ascontiguousarray(sources[:PRODUCT_WORDS].T, np.uint32)
    elements = words.view(f"u{size}").astype(np.uint64)

    def operand(lines: int, offset: int) -> np.ndarray:
        addresses = offset + _canonical_addresses(lines, size, int(span), "mn" in flags)
        return elements.ravel()[swizzled(addresses, int(span)) // size]

    thread = np.arange(128)
    row, per_word = thread // 32 * 16 + thread % 32 // 4, 4 // size
    a = operand(64, 0)
    for i in range(4 * per_word if "registers" in flags else 0):
        word = i // per_word
        column = (word // 2 * 4 + thread % 4) * per_word + i % per_word
        a[row + word % 2 * 8, column] = elements[:, i]
    a = to_floats(a, left_type) * (-1 if "negated" in flags else 1)
    b = to_floats(operand(PRODUCT_COLUMNS, probes_hopper.B_OFFSET), right_type)
    places = [
        (row + i // 2 % 2 * 8, i // 4 * 8 + thread % 4 * 2 + i % 2)
        for i in range(PRODUCT_COLUMNS // 2)
    ]
    c = np.zeros((64, PRODUCT_COLUMNS))
    factor = 0 if "fresh" in flags else probes_hopper.LARGE_FACTOR if "large" in flags else 1
    for place, bits in zip(places, sources[PRODUCT_WORDS:], strict=True):
        c[place] = factor * to_floats(bits, "f32")
    terms = np.concatenate([a[:, None] * b[None], c[..., None]], -1)
    if size == 1:
        d = _cut_to_14_bits(terms, np.abs(terms).max(-1, keepdims=True)).sum(-1)
        d = _cut_to_14_bits(d, d)
    else:
        d = terms.sum(-1)
    return [d.astype(np.float32).view(np.uint32)[place] for place in places]


def _tensor_copy(probe: Probe, block: int, sources: np.ndarray, all_inputs: np.ndarray):
    view = probe.tensor
    in_shared = swizzled(np.arange(0, 1024, 4), view.span) // 4
    if probe.name.startswith("tensor.store"):
        shared = np.ascontiguousarray(sources.T).view(np.uint32).ravel()
        return shared[in_shared].view(np.uint64).reshape(4, 32)
    tensor = all_inputs.view(np.uint32).ravel()[: np.prod(view.shape)].reshape(view.shape)
    padded = np.pad(tensor, [(3, 64), (4, 64)])
    shared = np.zeros(256, np.uint32)
    shared[in_shared] = padded[2 * block :, 4 * block :][: view.box[0], : view.box[1]].ravel()
    return shared.view(np.uint64).reshape(32, 4).T


def _one_block(probe: Probe, block: int, sources: np.ndarray, all_inputs: np.ndarray):
    name, *modifiers = probe.name.split(".")
    if name == "wgmma":
        return _product(modifiers, sources)
    if name == "tensor":
        return _tensor_copy(probe, block, sources, all_inputs)
    if probe.name == "bulk.store":
        return sources[1:]
    if probe.name == "bulk.add":
        return [elementwise("add.ftz.f32", "f32x2", probe.sources, sources)]
    if name == "stmatrix":
        matrices = sources.astype(np.uint32).view(np.uint16).reshape(4, 8, 8)
        matrices[int(modifiers[0][1]) :] = 0
        rows = (matrices.mT if "trans" in modifiers else matrices).reshape(32, 8)
        return rows[np.arange(32) ^ 5].view(np.uint32).T
    if name == "setmaxnreg":
        return sources
    if name == "elect":
        return [[1] * 32, [0] * 32]
    if "cp" in modifiers or name == "bulk":
        return sources[:, np.arange(32) ^ 1]
    return [[is_over] * 32 for is_over in (0, 1, 1, 0)]


@np.errstate(all="ignore")
def expected(probe: Probe, inputs: np.ndarray) -> np.ndarray:
    blocks = enumerate(np.split(inputs, inputs.shape[1] // (32 * probe.warps), axis=1))
    return np.hstack([np.array(_one_block(probe, *block, inputs), np.uint64) for block in blocks])
