"""Attention from its definition, and the accuracy rule. Shares no code with the library."""

import ctypes
import inspect
import math
import os
from pathlib import Path

import torch

import jitattn
from reference.dropout import kept

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
}
FP8 = [name for name, dtype in DTYPES.items() if dtype.itemsize == 1]


def random_qkv(b, h, sq, sk, d, dtype="f32", *, hkv=None, dv=None, kv_dtype=None, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return [
        torch.randn(shape, generator=generator).to(DTYPES[name])
        for shape, name in [
            ((b, h, sq, d), dtype),
            ((b, hkv or h, sk, d), kv_dtype or dtype),
            ((b, hkv or h, sk, dv or d), kv_dtype or dtype),
        ]
    ]


class Text(str):
    """A modifier's text, with what it means as a function on tensors."""

    def __new__(cls, text, meaning):
        self = super().__new__(cls, text)
        self.meaning = meaning
        return self


def _evaluated(modifier, q_offset, *inputs):
    function = getattr(modifier, "meaning", modifier)
    wants_offset = "q_offset" in inspect.signature(function).parameters
    return function(*inputs, *[q_offset][:wants_offset])


def _per_head(value):
    if value is None:
        return 1.0
    return torch.as_tensor(value, dtype=torch.float64)[..., None, None]


def _dequantized(x, scale):
    return x.double() * _per_head(scale)


def _listed(indices, heads, keys):
    listed = torch.zeros(*indices.shape[:3], keys + 1, dtype=torch.bool)
    listed.scatter_(3, indices.long() + 1, True)
    return listed[..., 1:].repeat_interleave(heads // indices.shape[1], 1)


def unfused(q, k, v, options, dtype=torch.float64, weights_dtype=None):
    """(out, lse), with every intermediate held in `dtype`."""
    get = options.get
    (b, h, sq, d), sk = q.shape, k.shape[2]
    lengths = get("kv_lengths")
    lengths = torch.as_tensor([sk] * b if lengths is None else lengths).view(b, 1, 1, 1)
    key = torch.arange(sk)
    present = key < lengths
    q = _dequantized(q, get("q_scale")).to(dtype)
    k, v = (
        _dequantized(x, get(scale))
        .where(present.mT, 0)
        .repeat_interleave(h // x.shape[1], 1)
        .to(dtype)
        for x, scale in [(k, "k_scale"), (v, "v_scale")]
    )
    # Rows past `q_lengths` are padding, which sees nothing.
    rows = torch.arange(sq)[:, None]
    q_lengths = torch.tensor(get("q_lengths") or [sq] * b).view(b, 1, 1, 1)
    q_offset = lengths - q_lengths
    if get("q_offset") is not None:
        q_offset = torch.as_tensor(get("q_offset")).view(-1, 1, 1, 1)
    diagonal = rows + (0 if get("causal") == "top_left" else q_offset)
    distance = key - diagonal

    scores = q @ k.mT * (1 / math.sqrt(d) if get("scale") is None else get("scale"))
    if cap := get("softcap"):
        scores = cap * torch.tanh(scores / cap)
    at = torch.arange(b).view(b, 1, 1, 1), torch.arange(h).view(h, 1, 1), rows, key
    if get("score_mod"):
        scores = _evaluated(get("score_mod"), q_offset, scores, *at).to(dtype)
    if get("alibi_slopes") is not None:
        scores = (scores - _per_head(get("alibi_slopes")) * distance.abs()).to(dtype)
    if get("bias") is not None:
        scores = (scores + get("bias").double()).to(dtype)

    left, right = get("window") or (None, None)
    visible = present.expand(b, h, sq, sk)
    for condition in [
        distance <= 0 if get("causal") else None,
        distance >= -left if left is not None else None,
        distance <= right if right is not None else None,
        get("mask"),
        get("mask_mod") and _evaluated(get("mask_mod"), q_offset, *at),
        None if get("key_indices") is None else _listed(get("key_indices"), h, sk),
    ]:
        visible = visible if condition is None else visible & condition
    sink = -math.inf if get("sinks") is None else _per_head(get("sinks"))
    sinks = torch.as_tensor(sink).to(dtype).expand(b, h, sq, 1)
    logits = torch.cat([scores.where(visible, -math.inf), sinks], -1)
    logits = logits.where(rows < q_lengths, -math.inf)

    empty = (logits == -math.inf).all(-1, keepdim=True)
    logits = logits.where(~empty, 0)
    weights = logits.softmax(-1).where(~empty, 0)[..., :-1]
    if p := get("dropout_p"):
        weights = weights * kept(weights.shape, p, get("seed")) * (1 / (1 - p) if p < 1 else 0)
    if weights_dtype:
        weights = weights.to(weights_dtype).to(dtype)
    # The gradient of logsumexp comes from its result, in which a huge logit leaves no trace of the
    # others. So it is taken from that of shifted logits.
    shifted = (logits - logits.detach().amax(-1, keepdim=True)).logsumexp(-1)
    lse = logits.detach().logsumexp(-1) + (shifted - shifted.detach())
    lse = lse.double().where(~empty[..., 0], -math.inf)
    return (weights @ v).double() / _per_head(get("out_scale")), lse


def _largest(x):
    return x.abs().max().item() if x.numel() else 0.0


def _ulp(value, dtype):
    info = torch.finfo(dtype)
    mantissa_bits = {torch.float8_e5m2fnuz: 2}.get(dtype, -round(math.log2(info.eps)))
    return 2.0 ** (math.floor(math.log2(max(value, info.smallest_normal))) - mantissa_bits)


def _plain(q, k, v, options):
    fast = options.get("precision") == "fast"
    if q.dtype.itemsize == 1:
        return unfused(q, k, v, options, torch.bfloat16 if fast else torch.float32, q.dtype)
    return unfused(q, k, v, options, torch.bfloat16 if fast else q.dtype)


def _score_truncation(q, k, options):
    """NVIDIA's fp8 tensor cores keep 14 bits of a dot product, and the LSE inherits the loss."""
    in_fp8 = "fp8=1" in (options.get("blueprint") or "")
    if q.dtype.itemsize > 1 or not (in_fp8 or os.environ.get("JITATTN_SIMULATE") == "sm_90a"):
        return 0
    q, k = (
        _dequantized(x, options.get(f"{n}_scale")).nan_to_num() for n, x in [("q", q), ("k", k)]
    )
    terms = q.abs() @ k.abs().repeat_interleave(q.shape[1] // k.shape[1], 1).mT
    scale = q.shape[-1] ** -0.5 if options.get("scale") is None else options["scale"]
    return 2.0**-13 * abs(scale) * _largest(terms)


def assert_accurate(result, q, k, v, **options):
    """Twice the plain version's error plus one rounding, with a floor of 8 f32 ulps of |V|."""
    out, lse = result if options.get("return_lse") else (result, None)
    exact, exact_lse = unfused(q, k, v, options)
    plain, plain_lse = _plain(q, k, v, options)
    assert out.shape == exact.shape
    if out.dtype.itemsize == 1:
        limit = torch.finfo(out.dtype).max
        exact, plain = exact.clamp(-limit, limit), plain.clamp(-limit, limit)
    values = _dequantized(v, options.get("v_scale")).nan_to_num(0, 0, 0)
    gain = _largest(torch.as_tensor(1 / _per_head(options.get("out_scale"))))
    allowed = max(
        2 * _largest(plain - exact) + _ulp(_largest(exact), out.dtype) / 2,
        8 * _ulp(_largest(values) * gain, torch.float32),
    )
    assert math.isfinite(allowed), "the plain version overflowed, so this checks nothing"
    assert _largest(out.double() - exact) <= allowed

    if lse is not None:
        assert lse.dtype == torch.float32
        assert torch.equal(lse == -math.inf, exact_lse == -math.inf)
        seen = exact_lse.isfinite()
        floor = 8 * _ulp(max(_largest(exact_lse[seen]), 1), torch.float32)
        allowed = (
            2 * _largest((plain_lse - exact_lse)[seen]) + floor + _score_truncation(q, k, options)
        )
        error = _largest((lse - exact_lse)[seen])
        if error > allowed and k.itemsize > q.itemsize == 2 and os.environ.get("JITATTN_SIMULATE"):
            # Tensor cores take K in q's dtype. So does the plain version, but in a few rows its
            # other errors may happen to cancel that one.
            error = _largest((lse - unfused(q, k.to(q.dtype), v, options)[1])[seen])
        assert error <= allowed


def _warp_orders():
    """On a simulator, goes through several orders of warps."""
    if not os.environ.get("JITATTN_SIMULATE"):
        yield
        return
    simulator = ctypes.CDLL(Path(jitattn.__file__).parents[2] / "lib/libjitattn_sim.so")
    for seed in range(3):
        simulator.jitattn_sim_set_seed(ctypes.c_uint64(seed))
        yield


def check(q, k, v, **options):
    """Runs the library, holds it to the accuracy rule, and returns its result."""
    seen = set()
    for _ in _warp_orders():
        result = jitattn.attention(q, k, v, **options)
        out = result[0] if options.get("return_lse") else result
        seen.add(out.float().numpy().tobytes())
    assert len(seen) == 1
    assert_accurate(result, q, k, v, **options)
    return result


def with_a_producer(blueprints):
    return [text for text in blueprints if text.startswith(("routine=wgmma", "routine=tcgen05"))]
