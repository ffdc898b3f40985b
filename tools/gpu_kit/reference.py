"""Attention and its gradients from their definition, in f32 and in pieces of bounded size."""

import math

import torch
from gpu_kit.problems import Attention
from torch import Tensor

# Low enough to bend the scores of normal inputs, so that a kernel without it is caught.
SOFTCAP = 5.0


def _hidden(problem: Attention, diagonals: Tensor, keys: int) -> Tensor | None:
    if not problem.causal and problem.window_left < 0:
        return None
    distance = torch.arange(keys, device=diagonals.device) - diagonals[:, None]
    after = distance > (0 if problem.causal else math.inf)
    return after | (distance < -problem.window_left) if problem.window_left >= 0 else after


def attend(
    problem: Attention,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    d_out: Tensor | None = None,
    *,
    addend: Tensor | None = None,
) -> dict[str, Tensor]:
    """`out` and `lse` of a dense batch, and with `d_out` also `dq`, `dk` and `dv`.

    `addend` is [queries, keys], and is added to every head's scores.
    """
    (batch, heads, queries, d), (_, kv_heads, keys, dv) = q.shape, v.shape
    group, scale = heads // kv_heads, d**-0.5
    shapes = {"out": (*q.shape[:3], dv), "lse": (*q.shape[:3], 1)}
    if d_out is not None:
        shapes |= {"dq": q.shape, "dk": k.shape, "dv": v.shape}
    results = {name: q.new_zeros(shape, dtype=torch.float32) for name, shape in shapes.items()}

    most = 1 << (28 if q.is_cuda else 22)
    rows = max(1, min(queries, most // (group * keys)))
    step = max(1, most // (keys * max(group * rows, d, dv)))

    def grouped(x: Tensor) -> Tensor:
        """[KV heads of the whole batch, heads of one of them, rows, columns]"""
        return x.reshape(batch * kv_heads, -1, *x.shape[2:])

    q, k, v, d_out = (x if x is None else grouped(x) for x in (q, k, v, d_out))
    into = {name: grouped(result) for name, result in results.items()}
    for head in range(0, batch * kv_heads, step):
        some = slice(head, head + step)
        for row in range(0, queries, rows):
            here = (some, slice(None), slice(row, row + rows))
            diagonals = torch.arange(queries, device=q.device)[here[2]] + keys - queries
            seen = max(1, min(keys, row + rows + keys - queries)) if problem.causal else keys
            there = (some, 0, slice(seen))
            q_rows, k_rows, v_rows = (
                q[here].float().flatten(1, 2),
                k[there].float(),
                v[there].float(),
            )

            scores = (q_rows * scale) @ k_rows.mT
            bent = torch.tanh(scores / SOFTCAP) if problem.softcap else None
            scores = scores if bent is None else SOFTCAP * bent
            if addend is not None:
                scores.unflatten(1, (group, -1)).add_(addend[here[2], :seen])
            if (hidden := _hidden(problem, diagonals, seen)) is not None:
                scores.unflatten(1, (group, -1)).masked_fill_(hidden, -math.inf)
            lse = scores.logsumexp(-1, keepdim=True)
            # A row that sees no key has no weights.
            weights = scores.sub_(lse.nan_to_num(neginf=0)).exp_()
            by_row = {"out": weights @ v_rows, "lse": lse}

            if d_out is not None:
                d_rows = d_out[here].float().flatten(1, 2)
                deltas = (d_rows * by_row["out"]).sum(-1, keepdim=True)
                d_scores = (d_rows @ v_rows.mT).sub_(deltas).mul_(weights).mul_(scale)
                d_scores = d_scores if bent is None else d_scores * (1 - bent**2)
                by_row["dq"] = d_scores @ k_rows
                into["dk"][there] += d_scores.mT @ q_rows
                into["dv"][there] += weights.mT @ d_rows
            for name, value in by_row.items():
                into[name][here] = value.unflatten(1, (group, -1))
    return results | {"lse": results["lse"].squeeze(-1)}
