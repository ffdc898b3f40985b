"""PyTorch's attention back ends and BLAS, by the operators that PyTorch itself calls.

Where PyTorch gives them no pages or fp8, they run on plain copies of the same values.
"""

import functools
from collections.abc import Callable

import torch
from gpu_kit.cases import AttentionCase, Case, MatmulCase
from gpu_kit.contest import Contender
from gpu_kit.machine import Call
from gpu_kit.targets import is_amd
from torch import Tensor

Forward = Callable[[AttentionCase, Tensor, Tensor, Tensor], Tensor]
ROCM_LIBRARIES = ("aotriton", "ck")


def _is_top_left_causal(case: AttentionCase) -> bool:
    """For the operators that have no other kind of mask. One query sees every key."""
    problem = case.problem
    causal = bool(problem.causal) and max(case.q_lengths) > 1
    if problem.softcap or problem.window_left >= 0 or (causal and case.q_lengths != case.k_lengths):
        raise NotImplementedError("the operator has no softcap, window or shifted diagonal")
    return causal


def _bias(case: AttentionCase) -> Tensor | None:
    problem = case.problem
    return None if case.addend is None else case.addend.expand(problem.b, problem.h, -1, -1)


def _efficient(case: AttentionCase, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    problem, causal = case.problem, _is_top_left_causal(case)
    if case.ragged or problem.h != problem.hkv:
        raise NotImplementedError("the operator takes no ragged batch or grouped heads")
    attend = torch.ops.aten._scaled_dot_product_efficient_attention
    return attend(q, k, v, _bias(case), problem.backward, 0.0, causal)[0]


def _cudnn(case: AttentionCase, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    problem, causal = case.problem, _is_top_left_causal(case)
    if not case.ragged:
        # Unlike scaled_dot_product_attention, this leaves it to cuDNN which head dims it takes.
        attend = torch.ops.aten._scaled_dot_product_cudnn_attention
        return attend(q, k, v, _bias(case), problem.backward, 0.0, causal, False)[0]
    sequences = case.q_offsets, case.k_offsets, max(case.q_lengths), max(case.k_lengths)
    attend = torch.ops.aten._cudnn_attention_forward
    return attend(q, k, v, None, *sequences, True, 0.0, causal, False)[0]


def _flash(case: AttentionCase, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    problem = case.problem
    if problem.softcap or case.addend is not None or problem.d != problem.dv:
        raise NotImplementedError(
            "PyTorch's flash back end has no softcap, mask, bias or unequal head dims"
        )
    has_window = problem.window_left >= 0
    if has_window and is_amd(case.machine.target) and case.q_lengths != case.k_lengths:
        raise NotImplementedError("AOTriton's window is about the top-left diagonal")
    offsets = (case.q_offsets, case.k_offsets) if case.ragged else (None, None)
    inputs = (q, k, v) if case.ragged else (x.transpose(1, 2) for x in (q, k, v))
    out = torch.ops.aten._flash_attention_forward(
        *inputs,
        *offsets,
        max(case.q_lengths),
        max(case.k_lengths),
        0.0,
        bool(problem.causal),
        False,
        # AOTriton takes -1 for a bound, where the others take it for none.
        window_size_left=problem.window_left if has_window else None,
        window_size_right=0 if has_window and problem.causal else None,
    )[0]
    return out if case.ragged else out.transpose(1, 2)


def _prepared(case: AttentionCase, forward: Forward) -> Call:
    if not case.problem.backward:
        return lambda: [case.as_dense(forward(case, *case.plain))]
    leaves = [x.detach().requires_grad_() for x in case.plain]
    # Autograd runs the backward pass on the stream of this call, which is the one that is captured.
    out = forward(case, *leaves)

    def backward() -> list[Tensor]:
        with torch.autograd.set_multithreading_enabled(False):
            gradients = torch.autograd.grad(out, leaves, case.d_out, retain_graph=True)
        return [case.as_dense(x) for x in gradients]

    return backward


@functools.lru_cache(maxsize=1)
def _prefer(library: str) -> None:
    """Some versions refuse a library that the build or the chip lacks, and some only warn."""
    try:
        chosen = torch.backends.cuda.preferred_rocm_fa_library(library)
    except RuntimeError as error:
        raise NotImplementedError(str(error)) from None
    if chosen.name.lower() != library:
        raise NotImplementedError(f"this PyTorch cannot use {library} here")


def _prepared_on(library: str, case: AttentionCase, forward: Forward) -> Call:
    """PyTorch reads its one choice of library in each forward and each backward call."""
    _prefer(library)
    call = _prepared(case, forward)

    def preferring() -> list[Tensor]:
        _prefer(library)
        return call()

    return preferring


def _attention_peers(case: AttentionCase) -> dict[str, Callable[[], Call]]:
    if not is_amd(case.machine.target):
        forwards = {"cudnn": _cudnn, "flash": _flash}
        return {name: functools.partial(_prepared, case, each) for name, each in forwards.items()}
    return {
        f"{name} {library}": functools.partial(_prepared_on, library, case, forward)
        for name, forward in {"flash": _flash, "efficient": _efficient}.items()
        for library in ROCM_LIBRARIES
    }


def contenders(case: Case, chosen: list[str]) -> list[Contender]:
    if isinstance(case, MatmulCase):
        name = "hipblas" if is_amd(case.machine.target) else "cublas"
        note = {"note": "on whole matrices"}
        blas = Contender(name, lambda: lambda: case.as_results(case.a @ case.b), True, details=note)
        return [blas] if name in chosen else []
    assert isinstance(case, AttentionCase)
    copied = any(x is not y for x, y in zip(case.plain[:2], case.stored, strict=False))
    note = {"note": f"on {case.problem.out_dtype} copies with no pages"} if copied else {}
    return [
        Contender(name, prepare, is_peer=True, details=note)
        for name, prepare in _attention_peers(case).items()
        if name.partition(" ")[0] in chosen
    ]
