"""What every kind of routed call needs: whether jitattn can take its tensors, and running it."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType
from torch._subclasses import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils._python_dispatch import _disable_current_modes

import jitattn
from jitattn._activation import compiled, counts
from jitattn._pytorch import dispatch

DTYPES = frozenset({torch.float32, torch.float16, torch.bfloat16})
_WIDEST_HEAD = 576
_SYMBOLIC = (FakeTensor, FunctionalTensor)


def is_symbolic(x: Tensor) -> bool:
    while torch._C._functorch.is_functorch_wrapped_tensor(x):
        x = torch._C._functorch.get_unwrapped(x)
    return isinstance(x, _SYMBOLIC)


@functools.cache
def _is_supported_gpu(device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    if not torch.cuda.is_available():  # A graph is being compiled for another machine.
        return True
    with _disable_current_modes(), torch._C._DisableFuncTorch():
        x = torch.empty(1, 1, 1, 64, dtype=torch.float16, device=device)
        try:
            return bool(jitattn.blueprints(x, x, x))
        except jitattn.Error:
            return False


def why_not_elements(x: Tensor) -> str | None:
    if x.dtype not in DTYPES:
        return f"dtype {x.dtype}"
    return None if x.is_cpu or _is_supported_gpu(x.device) else f"device {x.device}"


def why_not_tensors(*tensors: Tensor) -> str | None:
    """The first three are q, k and v. Nothing here looks at a shape."""
    q, k, v = tensors[:3]
    for x in tensors:
        if x.is_nested:
            return "nested tensors"
        if x.layout != torch.strided or x.is_quantized:
            return "sparse, quantized or MKL-DNN tensors"
        if type(x) not in _SYMBOLIC and type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            return f"tensors of type {type(x).__name__}"
        if x.device != q.device:
            return "tensors on different devices"
    if not q.dtype == k.dtype == v.dtype:
        return "mixed dtypes"
    if reason := why_not_elements(q):
        return reason
    if (is_symbolic(q) or get_proxy_mode() is not None) and not compiled.is_compiling():
        return "traced outside torch.compile"
    if forward_ad._current_level >= 0:
        return "forward-mode derivatives"
    # Any of these may be differentiated again, and there is no telling beforehand.
    if any(
        x.key() != TransformType.Vmap for x in torch._C._functorch.get_interpreter_stack() or ()
    ):
        return "torch.func transforms other than vmap"
    return None


def why_not_backends() -> str | None:
    cuda = torch.backends.cuda  # These settings hold for a CPU too.
    if cuda.flash_sdp_enabled() or cuda.mem_efficient_sdp_enabled() or cuda.cudnn_sdp_enabled():
        return None
    return "sdpa_kernel allows no fused kernel"


def why_not_head_dims(*dims: int) -> str | None:
    return f"a head dim above {_WIDEST_HEAD}" if any(n > _WIDEST_HEAD for n in dims) else None


def without_repeats(x: Tensor) -> Tensor:
    """A view with one entry along each dim that was expanded."""
    return x[tuple(slice(None if stride else 1) for stride in x.stride())]


def leave(reason: str, like: Tensor) -> None:
    # A compile meets each call several times. Only Dynamo's visit has no functional tensors.
    if not (isinstance(like, FunctionalTensor) and compiled.is_compiling()):
        counts.left[reason] += 1


def attention(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Any:
    """Gives (out, lse), and counts the call."""
    if is_symbolic(q):
        return compiled.attention(q, k, v, options)
    result = dispatch.attention(q, k, v, True, options)
    counts.taken += 1
    return result
