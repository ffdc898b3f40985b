"""scaled_dot_product_attention. Its composite kernel serves every device, mode and compiler."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet, _get_flash_sdp_enabled
from torch.autograd import forward_ad

from jitattn._activation import calls, checkpoints, counts, gradients
from jitattn._core import attention_for_torch
from jitattn._errors import Error, InvalidArgument
from jitattn._pytorch import sdpa


def _plain_keys() -> dict[int, bool]:
    """For each set of keys that no mode or wrapper has added to, whether autograd is among them."""
    sets = {}
    for device, autograd in (
        (DispatchKey.CPU, DispatchKey.AutogradCPU),
        (DispatchKey.CUDA, DispatchKey.AutogradCUDA),
    ):
        sets[DispatchKeySet(device).raw_repr()] = False
        sets[(DispatchKeySet(device) | DispatchKeySet(autograd)).raw_repr()] = True
    return sets


_PLAIN_KEYS = _plain_keys()


def _broadcasts(shape: Any, onto: Any) -> bool:
    pairs = zip(reversed(shape), reversed(onto), strict=False)
    return len(shape) <= len(onto) and all(n == whole or n == 1 for n, whole in pairs)


def _shape_of_scores(q: Tensor, k: Tensor, v: Tensor, grouped: bool) -> tuple[int, ...] | None:
    """None if PyTorch would raise an error."""
    tensors = q, k, v
    if min(x.dim() for x in tensors) < (3 if grouped else 2):
        return None
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        return None
    leads = [x.shape[:-2] for x in tensors]
    if grouped:
        if any(x.shape[-3] == 0 or q.shape[-3] % x.shape[-3] for x in tensors):
            return None
        leads = [(*lead[:-1], q.shape[-3]) for lead in leads]
    if not leads[0] == leads[1] == leads[2]:
        try:
            torch.broadcast_shapes(*leads)
        except RuntimeError:
            return None
        leads[0] = torch.broadcast_shapes(*leads[:2])
    return *leads[0], q.shape[-2], k.shape[-2]


def _why_not(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, p: float, causal: bool, grouped: bool
) -> str | None:
    if reason := calls.why_not_tensors(q, k, v, *(() if mask is None else (mask,))):
        return reason
    if reason := calls.why_not_backends():
        return reason
    scores = _shape_of_scores(q, k, v, grouped)
    if scores is None or not 0 <= p <= 1:
        return "invalid arguments"
    if mask is not None:
        if mask.dtype not in (torch.bool, torch.float32, q.dtype):
            return "invalid arguments"
        if not _broadcasts(mask.shape, scores):
            return "invalid arguments"
        # Some of PyTorch's kernels take each of these, and some refuse it.
        if causal or mask.dim() < 2:
            return "attn_mask with is_causal" if causal else "attn_mask of under two dims"
    if any(x.numel() == 0 for x in (q, k, v)):
        return "empty tensors"
    return calls.why_not_head_dims(q.shape[-1], v.shape[-1])


def _suits_fused_kernel(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, grouped: bool
) -> bool:
    """PyTorch's on a CPU, which lays its result out as q. It gives three dims a batch of one."""
    return (
        (q.is_cuda or _get_flash_sdp_enabled())
        and q.dim() == k.dim() in (3, 4)
        and k.shape == v.shape
        and q.shape[:-3] == k.shape[:-3]
        and (grouped or k.shape[-3] in (q.shape[-3], 1))
        and all(x.stride(-1) == 1 for x in (q, k, v))
        and (mask is None or (mask.dim() in (2, q.dim()) and not mask.requires_grad))
    )


def _has_other_fused_kernels(q: Tensor) -> bool:
    return bool(q.is_cuda and q.dim() == 4)


def _copy(x: Tensor) -> Tensor:
    if x.requires_grad or all(x.stride()):
        return x.clone()
    return calls.without_repeats(x).clone().expand(x.shape)


def _safe_to_save(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, fused: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
    """Copies what PyTorch would not save, which the caller may edit or have made in inference mode.

    It never saves a boolean mask, and its unfused attention saves only tensors of its own.
    """
    records = torch._C._any_requires_grad(q, k, v, mask)
    if not (torch.is_grad_enabled() and (records or torch._C._are_functorch_transforms_active())):
        return q, k, v, mask
    if not fused and not _has_other_fused_kernels(q):
        return _copy(q), _copy(k), _copy(v), None if mask is None else _copy(mask)
    # A GPU's kernel takes a padded copy of a float mask whose rows are not aligned.
    if mask is not None and (mask.dtype == torch.bool or (q.is_cuda and mask.shape[-1] % 8)):
        mask = _copy(mask)
    return q, k, v, mask


def _laid_out_as_pytorch_would(out: Tensor, q: Tensor, fused: bool) -> Tensor:
    """A caller may take a view that only those strides allow."""
    if not fused and _has_other_fused_kernels(q):
        return out
    if not fused:
        # Unfused attention does not save its result, so the caller may also edit that in place.
        layout = torch.contiguous_format
        return out.clone(memory_format=layout) if out.requires_grad else out.contiguous()
    # Unlike q itself, this has no stride of zero.
    order = [*sorted(range(q.dim() - 1), key=torch.empty_like(q).stride, reverse=True), q.dim() - 1]
    if (ordered := out.permute(order)).is_contiguous():
        return out
    return ordered.contiguous().permute([order.index(dim) for dim in range(q.dim())])


def _kernel_for(original: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def kernel(
        keys: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None = None,
        dropout_p: float = 0.0,
        causal: bool = False,
        *,
        scale: float | None = None,
        enable_gqa: bool = False,
    ) -> Tensor:
        # Between a model's layers these lines are out of cache, so plain inference runs few.
        # The native module refuses whatever else is wrong.
        has_autograd = _PLAIN_KEYS.get(keys.raw_repr())
        if (
            has_autograd is not None
            and not dropout_p
            and not (has_autograd and (torch.is_grad_enabled() or forward_ad._current_level >= 0))
            and _get_flash_sdp_enabled()
            and (dtype := q.dtype) is k.dtype is v.dtype
            and dtype in calls.DTYPES
            and len(shape := q.shape) == len(kv_shape := k.shape) == 4
            and v.shape == kv_shape
            and 0 not in kv_shape
            and (enable_gqa or kv_shape[1] in (shape[1], 1))
            and q.stride(3) == k.stride(3) == v.stride(3) == 1
            and (
                mask is None
                or (not causal and mask.ndim in (2, 4) and mask.dtype in (torch.bool, dtype))
            )
        ):
            options: dict[str, Any] = {"scale": scale}
            if causal:
                options["causal"] = "top_left"
            elif mask is not None:
                options["mask" if mask.dtype is torch.bool else "bias"] = mask
            try:
                out = attention_for_torch(q, k, v, options, torch.empty_like(q))
            except Error:
                pass  # The checks below say why, or the error comes again.
            else:
                counts.taken += 1
                return out

        reason = _why_not(q, k, v, mask, dropout_p, causal, enable_gqa)
        if reason is None:
            checkpoints.recompute_activated()
            fused = not dropout_p and _suits_fused_kernel(q, k, v, mask, enable_gqa)
            tensors = _safe_to_save(q, k, v, mask, fused)
            try:
                out = sdpa.computed_by(
                    gradients.attention, *tensors, dropout_p, causal, scale, enable_gqa
                )
            except InvalidArgument:
                reason = "arguments that jitattn refuses"
            else:
                return _laid_out_as_pytorch_would(out, q, fused)
        calls.leave(reason, q)
        return original(keys, q, k, v, mask, dropout_p, causal, scale=scale, enable_gqa=enable_gqa)

    return kernel


KERNELS = [
    (
        torch.ops.aten.scaled_dot_product_attention.default,
        # vmap has a copy of the composite kernel.
        ("CompositeImplicitAutograd", "FuncTorchVmapMode"),
        _kernel_for,
    )
]
