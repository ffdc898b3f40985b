"""cuDNN, the flash back end and cuBLAS, by the operators that PyTorch itself calls.

Where PyTorch gives them no pages or fp8, they run on plain copies of the same values.
"""

import functools
from collections.abc import Callable

import torch
from gpu_kit.cases import AttentionCase, Case, MatmulCase
from gpu_kit.contest import Contender
from gpu_kit.machine import Call
from torch import Tensor

Forward = Callable[[AttentionCase, Tensor, Tensor, Tensor], Tensor]


def _cudnn(case: AttentionCase, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    problem = case.problem
    # One query sees every key. For more, cuDNN's diagonal starts at the top left.
    causal = bool(problem.causal) and max(case.q_lengths) > 1
    if problem.softcap or problem.window_left >= 0 or (causal and case.q_lengths != case.k_lengths):
        raise NotImplementedError("PyTorch gives cuDNN no softcap, window or shifted diagonal")
    if not case.ragged:
        # Unlike scaled_dot_product_attention, this leaves it to cuDNN which head dims it takes.
        attend = torch.ops.aten._scaled_dot_product_cudnn_attention
        addend = None if case.addend is None else case.addend.expand(problem.b, problem.h, -1, -1)
        return attend(q, k, v, addend, problem.backward, 0.0, causal, False)[0]
    sequences = case.q_offsets, case.k_offsets, max(case.q_lengths), max(case.k_lengths)
    attend = torch.ops.aten._cudnn_attention_forward
    return attend(q, k, v, None, *sequences, True, 0.0, causal, False)[0]


def _flash(case: AttentionCase, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    problem = case.problem
    if problem.softcap or case.addend is not None or problem.d != problem.dv:
        raise NotImplementedError(
            "PyTorch's flash back end has no softcap, mask, bias or unequal head dims"
        )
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
        window_size_left=problem.window_left,
        window_size_right=0 if problem.causal else -1,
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


def contenders(case: Case, chosen: list[str]) -> list[Contender]:
    if isinstance(case, MatmulCase):
        note = {"note": "on whole matrices"}
        cublas = Contender(
            "cublas", lambda: lambda: case.as_results(case.a @ case.b), True, details=note
        )
        return [cublas] if "cublas" in chosen else []
    assert isinstance(case, AttentionCase)
    copied = any(x is not y for x, y in zip(case.plain[:2], case.stored, strict=False))
    note = {"note": f"on {case.problem.out_dtype} copies with no pages"} if copied else {}
    return [
        Contender(name, functools.partial(_prepared, case, forward), is_peer=True, details=note)
        for name, forward in (("cudnn", _cudnn), ("flash", _flash))
        if name in chosen
    ]
