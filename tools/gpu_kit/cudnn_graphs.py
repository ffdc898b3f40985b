"""cuDNN through its own Python front end, for what PyTorch does not pass on to it.

That is fp8, pages, windows, softcap and a shifted diagonal. It needs nvidia-cudnn-frontend.
"""

import functools
import importlib
from typing import Any

import torch
from gpu_kit import reference
from gpu_kit.cases import AttentionCase, Case
from gpu_kit.contest import Contender
from gpu_kit.machine import Call
from gpu_kit.problems import FP8
from torch import Tensor

# On Hopper an fp8 problem has an fp8 output. These keep it and the weights out of the subnormals.
FP8_OUT_GAIN = 64.0
FP8_WEIGHT_GAIN = 256.0


class Description:
    """The problem as a cuDNN graph, and the tensor that goes with each of the graph's."""

    def __init__(self, case: AttentionCase, cudnn: Any, **graph_options: Any) -> None:
        self.case, self.tensors = case, dict[Any, Tensor]()
        p, (q, k, v), f32 = case.problem, case.stored, cudnn.data_type.FLOAT
        self.graph = cudnn.pygraph(
            intermediate_data_type=f32, compute_data_type=f32, **graph_options
        )
        options = {"generate_stats": False, "attn_scale": p.d**-0.5}
        if p.page_size:
            k, v = k.transpose(1, 2), v.transpose(1, 2)
            options |= self._pages()
        inputs = [self._input(x) for x in (q, k, v)]
        # One query sees every key. A left bound counts the diagonal.
        right = 0 if p.causal and (p.sq > 1 or p.window_left >= 0) else None
        left = p.window_left + 1 if p.window_left >= 0 else None
        if p.sq != p.sk and (left, right) != (None, None):
            options["diagonal_alignment"] = cudnn.diagonal_alignment.BOTTOM_RIGHT
        softcap = self._softcap if p.softcap else None

        self.out = torch.empty_like(case.out, dtype=q.dtype)
        if p.dtype in FP8:
            gains = 1, 1, 1, 1 / FP8_WEIGHT_GAIN, FP8_WEIGHT_GAIN, FP8_OUT_GAIN
            inputs += [self._input(self._scalar(gain, q.device)) for gain in gains]
            out, _, *maxima = self.graph.sdpa_fp8(
                *inputs, left_bound=left, right_bound=right, fn=softcap, **options
            )
            for maximum in maxima:
                self._output(maximum, self._scalar(0, q.device))
        else:
            bounds = {"diagonal_band_left_bound": left, "diagonal_band_right_bound": right}
            out, _ = self.graph.sdpa(*inputs, score_mod=softcap, **bounds, **options)
        self._output(out, self.out)

    def _scalar(self, value: float, device: Any) -> Tensor:
        return torch.full((1, 1, 1, 1), value, dtype=torch.float32, device=device)

    def _input(self, x: Tensor, **options: Any) -> Any:
        described = self.graph.tensor(list(x.shape), list(x.stride()), x.dtype, **options)
        self.tensors[described] = x
        return described

    def _output(self, described: Any, x: Tensor) -> None:
        described.set_output(True).set_dim(list(x.shape)).set_stride(list(x.stride()))
        described.set_data_type(x.dtype)
        self.tensors[described] = x

    def _pages(self) -> dict[str, Any]:
        table, lengths = self.case.options["page_table"], self.case.options["kv_lengths"]
        table, lengths = table.view(len(table), 1, -1, 1), lengths.view(-1, 1, 1, 1)
        return {
            "paged_attention_k_table": self._input(table),
            "paged_attention_v_table": self._input(table),
            "paged_attention_max_seq_len_kv": self.case.problem.sk,
            "use_padding_mask": True,
            "seq_len_q": self._input(torch.full_like(lengths, self.case.problem.sq)),
            "seq_len_kv": self._input(lengths),
        }

    @functools.cached_property
    def _cap(self) -> Any:
        return self._input(self._scalar(reference.SOFTCAP, "cpu"), is_pass_by_value=True)

    def _softcap(self, graph: Any, scores: Any) -> Any:
        return graph.mul(a=graph.tanh(input=graph.div(a=scores, b=self._cap)), b=self._cap)


def _prepared(case: AttentionCase) -> Call:
    cudnn = importlib.import_module("cudnn")
    handle = cudnn.create_handle()
    cudnn.set_stream(handle=handle, stream=case.machine.stream.value)
    description = Description(case, cudnn, handle=handle)
    graph = description.graph
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    workspace = case.out.new_empty(max(graph.get_workspace_size(), 1), dtype=torch.uint8)

    def call() -> list[Tensor]:
        graph.execute(description.tensors, workspace, handle=handle)
        return [description.out]

    return call


def contenders(case: Case) -> list[Contender]:
    if not isinstance(case, AttentionCase):
        return []
    p = case.problem
    shifted = p.causal and 1 < p.sq != p.sk
    is_special = p.dtype in FP8 or p.page_size or p.window_left >= 0 or p.softcap or shifted
    is_mixed = len({p.dtype, p.k_dtype, p.v_dtype}) > 1 or p.is_quantised
    if not is_special or is_mixed or p.backward or case.ragged or p.mask or p.bias or p.listed_keys:
        return []
    gain = FP8_OUT_GAIN if p.dtype in FP8 else 1
    return [Contender("cudnn graph", functools.partial(_prepared, case), is_peer=True, gain=gain)]
