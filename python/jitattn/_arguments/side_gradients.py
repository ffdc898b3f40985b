"""Room for the gradients of bias and sinks, and the way from there to their inputs' shapes."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from jitattn._arguments import arrays
from jitattn._errors import InvalidArgument


def _shape(value: Any) -> tuple[int, ...]:
    return tuple(value.shape if hasattr(value, "shape") else np.shape(value))


def names_in(grads: Iterable[str] | None) -> tuple[str, ...]:
    if not isinstance(grads, Iterable | None):
        raise InvalidArgument(f"grads is {grads!r}; use 'bias', 'sinks' or a list of them")
    return (grads,) if isinstance(grads, str) else tuple(grads or ())


def rooms_for(
    grads: Iterable[str] | None, q: Any, k: Any, options: Mapping[str, Any]
) -> dict[str, Any]:
    """The options that give the kernel somewhere to write each."""
    return {f"d_{name}": _room_for(name, q, k, options) for name in names_in(grads)}


def _room_for(name: str, q: Any, k: Any, options: Mapping[str, Any]) -> Any:
    if name not in ("bias", "sinks"):
        raise InvalidArgument(f"grads has {name!r}; use 'bias' or 'sinks'")
    if options.get(name) is None:
        raise InvalidArgument(f"grads has {name!r}, but no {name} is given")
    if any(options.get(needed) is None for needed in ("d_out", "lse")):
        raise InvalidArgument("grads is for the backward pass, so give d_out, out and lse too")
    own, offsets = _shape(options[name]), [options.get(f"cu_seqlens_{side}") for side in "qk"]
    ragged = offsets[0] is not None and offsets[1] is not None
    if name == "sinks":
        if ragged and len(own) > 1:
            raise InvalidArgument("a ragged batch gives the gradient of sinks only as [Hq]")
        return arrays.empty(q, _shape(options["lse"]), "f32")
    shape = (1, 1, 1, 1, *own)[-4:]
    # The kernel sums over no empty dim, since it may not run at all.
    if ragged:
        whole = (_shape(offsets[0])[0] - 1, *_shape(q)[1:2], *shape[2:])
    else:
        whole = _shape(q)[:3] + _shape(k)[2:3]
    return arrays.empty(q, tuple(map(min, shape, whole)), "f32")


def reduced(name: str, gradient: Any, primal: Any) -> Any:
    if name == "sinks":
        gradient = gradient.sum(-1)
    shape = _shape(primal)
    padded = (1,) * (gradient.ndim - len(shape)) + shape
    if axes := tuple(i for i, n in enumerate(gradient.shape) if n != padded[i]):
        gradient = gradient.sum(axes)
    gradient = gradient.reshape(shape)
    if hasattr(gradient, "to") and hasattr(primal, "to"):
        return gradient.to(primal.dtype)
    return (
        gradient.astype(primal.dtype)
        if hasattr(gradient, "astype") and hasattr(primal, "astype")
        else gradient
    )
