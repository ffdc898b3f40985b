"""Gradients by autograd through the definition, and the accuracy rule for them."""

import math

import torch

import jitattn
from reference import _largest, _ulp, _warp_orders, unfused


def _by_autograd(dtype, d_out, q, k, v, d_lse, grads, options):
    leaves = [x.double().requires_grad_() for x in (q, k, v, *(options[name] for name in grads))]
    out, lse = unfused(*leaves[:3], options | dict(zip(grads, leaves[3:], strict=True)), dtype)
    loss = (out * d_out).sum() + (0 if d_lse is None else (lse.nan_to_num(neginf=0) * d_lse).sum())
    return torch.autograd.grad(loss, leaves, materialize_grads=True)


def assert_gradients_accurate(results, d_out, q, k, v, *, d_lse=None, grads=(), **options):
    """Three times the plain version's error plus one rounding, with a floor of 8 f32 ulps."""
    narrow = torch.bfloat16 if options.get("precision") == "fast" else q.dtype
    exact, plain = (
        _by_autograd(dtype, d_out, q, k, v, d_lse, grads, options)
        for dtype in (torch.float64, narrow)
    )
    primals = {"q": q, "k": k, "v": v} | {name: options[name] for name in grads}
    for (name, primal), got, right, usual in zip(
        primals.items(), results, exact, plain, strict=True
    ):
        assert (got.shape, got.dtype) == (primal.shape, primal.dtype), name
        allowed = max(
            3 * _largest(usual - right) + _ulp(_largest(right), got.dtype) / 2,
            8 * _ulp(max(_largest(v.nan_to_num(0)), _largest(right)), torch.float32),
        )
        assert math.isfinite(allowed), "the plain version overflowed, so this checks nothing"
        assert _largest(got.double() - right) <= allowed, name


def check_gradients(d_out, q, k, v, *, d_lse=None, grads=(), choose=None, forward=None, **options):
    """Runs both passes. `choose` picks the backward pass's blueprint from its candidates."""
    out, lse = (forward or jitattn.attention)(q, k, v, return_lse=True, **options)
    own = {"out": out, "lse": lse, "d_lse": d_lse, **options}
    if choose:
        own["blueprint"] = choose(jitattn.blueprints(q, k, v, d_out=d_out, grads=grads, **own))
    runs = [jitattn.attention_backward(d_out, q, k, v, grads=grads, **own) for _ in _warp_orders()]
    assert all(all(map(torch.equal, run, runs[0])) for run in runs)
    assert_gradients_accurate(runs[0], d_out, q, k, v, d_lse=d_lse, grads=grads, **options)
    return runs[0]
