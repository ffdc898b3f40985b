"""Makes torch.compile follow the switch, and counts the calls that compiled code makes."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch._dynamo.eval_frame import set_code_exec_strategy
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.output_graph import OutputGraph
from torch._dynamo.source import AttrSource, ImportSource
from torch._dynamo.types import FrameAction, FrameExecStrategy
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.utils.checkpoint import CheckpointPolicy

import jitattn
from jitattn._activation import counts
from jitattn._pytorch import dropout_seeds, operators, registration, vmap_rules


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """Dynamo would compile it if eager code within a compiled function called it."""
    set_code_exec_strategy(function.__code__, FrameExecStrategy(FrameAction.SKIP, FrameAction.SKIP))


def is_compiling() -> bool:
    """An exported or traced program may be run where there is no jitattn, so it does not count."""
    return torch._guards.CompileContext.try_get() is not None and not torch.compiler.is_exporting()


@functools.cache
def _guard_every_frame() -> None:
    """A function then keeps a graph for each state of the switch. This is never undone."""
    add_usual_guards = OutputGraph.init_ambient_guards
    path = "_activation", "switch", "is_active"
    source = functools.reduce(AttrSource, path, ImportSource("jitattn"))

    def add_guards(graph: Any) -> None:
        add_usual_guards(graph)
        graph.guards.add(source.make_guard(GuardBuilder.CONSTANT_MATCH))

    OutputGraph.init_ambient_guards = add_guards
    torch._dynamo.reset_code_caches()


@contextmanager
def kept_apart() -> Iterator[None]:
    """Graphs with jitattn and without it look alike to Dynamo, and to the caches on disk."""
    _guard_every_frame()
    # Assigning the setting would change it for this thread alone.
    setting = torch.compiler.config._config["cache_key_tag"]
    before = setting.env_value_force
    setting.env_value_force = f"{torch.compiler.config.cache_key_tag}+jitattn-{jitattn.__version__}"
    try:
        yield
    finally:
        setting.env_value_force = before


def _counted_attention(*arguments: Any) -> Any:
    result = operators._attention(*arguments)
    counts.taken += 1
    return result


_routed_attention = registration.define(
    "routed_attention",
    f"({operators._ARGUMENTS}) -> (Tensor, Tensor)",
    real=_counted_attention,
    fake=operators._fake_attention,
    batched=vmap_rules.as_one_batch,
    save=operators._save_attention,
    gradients=operators._attention_gradients,
)


def _seed(device: torch.device) -> Tensor:
    seed = dropout_seeds.drawn_seed(device)
    if (mode := get_proxy_mode()) is not None:
        # If the backward pass draws it again, only this mark restores the generator first.
        draw = next(node for node in reversed(mode.tracer.graph.nodes) if "randint" in node.name)
        draw.meta.setdefault("recompute", CheckpointPolicy.PREFER_RECOMPUTE)
        draw.meta.setdefault("ac_graph_id", 0)
    return seed


def attention(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Any:
    """Records a call that gives (out, lse), and that is counted each time the graph runs."""
    if options.get("dropout_p"):
        options = options | {"seed": _seed(q.device)}
    return _routed_attention(q, k, v, *operators.arguments_of(options, q.device))
