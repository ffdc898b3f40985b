"""PyTorch's own OpInfo samples for scaled_dot_product_attention, while jitattn is activated."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.testing._internal.common_methods_invocations import op_db

from jitattn.torch import activate, routing

(INFO,) = (x for x in op_db if x.name == "nn.functional.scaled_dot_product_attention")


def results(function, sample, dtype):
    def converted(x):
        is_float = isinstance(x, torch.Tensor) and x.is_floating_point()
        return x.detach().to(dtype).requires_grad_(x.requires_grad) if is_float else x

    sample = sample.transform(converted)
    given = sample.input, *sample.args, *sample.kwargs.values()
    out = function(sample.input, *sample.args, **sample.kwargs)
    d_out = torch.randn(out.shape, generator=torch.Generator().manual_seed(0)).half().bfloat16()
    sources = [x for x in given if getattr(x, "requires_grad", False)]
    found = torch.autograd.grad(out, sources, d_out.to(dtype), materialize_grads=True)
    return [x.double() for x in (out, *found)]


def with_our_pattern(sample):
    """Plain attention that drops the weights which jitattn drops under OpInfo's seed."""

    def weights(attend, q, k, v, **options):
        eye = torch.eye(v.shape[-2], dtype=v.dtype).expand(*v.shape[:-1], -1)
        return attend(q, k, eye, **options)

    q, k, v = (x.detach().float() for x in (sample.input, *sample.args))
    p, grouped = sample.kwargs["dropout_p"], sample.kwargs.get("enable_gqa", False)
    with activate():
        kept = weights(INFO.op, q * 0, k, v, dropout_p=p, enable_gqa=grouped) != 0

    def plain(q, k, v, **options):
        values = v.repeat_interleave(q.shape[-3] // v.shape[-3], -3) if grouped else v
        return (weights(sdpa, q, k, v, **options | {"dropout_p": 0}) * kept / (1 - p)) @ values

    return plain


@pytest.mark.parametrize("noncontiguous", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_values_and_gradients(dtype, noncontiguous):
    torch.manual_seed(0)
    samples = list(INFO.sample_inputs("cpu", dtype, requires_grad=True))
    assert len(samples) >= 10
    for sample in samples:
        sample = sample.noncontiguous() if noncontiguous else sample
        drops = sample.kwargs.get("dropout_p") and dtype != torch.float64
        plain = with_our_pattern(sample) if drops else INFO.op
        expected, theirs = (results(plain, sample, each) for each in (torch.float64, dtype))
        routing(reset=True)
        with activate():
            found = results(INFO.op, sample, dtype)
        if dtype == torch.float64:
            assert routing() == {"taken": 0, "left": {"dtype torch.float64": 1}}
            torch.testing.assert_close(found, expected, atol=0, rtol=0)
            continue
        assert routing() == {"taken": 1, "left": {}}
        if dtype == torch.float32:  # This is OpInfo's own tolerance for the operator.
            torch.testing.assert_close(found, expected, atol=5e-5, rtol=5e-6)
            continue
        # Where one key has nearly all the weight, dQ and dK hold the rounding of a 16-bit output.
        size = max(x.abs().max().item() for x in expected)
        for ours, peer, right in zip(found, theirs, expected, strict=True):
            allowed = 3 * (peer - right).abs().max().item() + 4 * torch.finfo(dtype).eps * size
            torch.testing.assert_close(ours, right, rtol=0, atol=allowed)
