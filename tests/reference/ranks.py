"""What each rank runs in the tests of several processes: `python -m reference.ranks CHECK...`."""

import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh

import jitattn
import jitattn.distributed
import jitattn.torch
from jitattn._distributed.ranks import Ranks
from reference import random_qkv

LAYOUTS = ("contiguous", "zigzag")
LENGTH = 48


def environment():
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(paths),
        "GLOO_SOCKET_IFNAME": "lo",
        "OMP_NUM_THREADS": "1",
    }


def torchrun(count, *checks, **variables):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={count}"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["-m", "reference.ranks", *checks]
    subprocess.run(command, env=environment() | variables, check=True, timeout=900)


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def matches_one_process(layout, options, *, keys=LENGTH, dtype="f32", group=None, **tolerance):
    inputs = random_qkv(2, 4, LENGTH, keys, 16, dtype, hkv=2, dv=8)
    sides = [name for name in ("bias", "sinks") if name in options]
    places = [jitattn.distributed.positions(n, group, layout) for n in (LENGTH, keys, keys)]
    d_out, d_lse = random(2, 4, LENGTH, 8).to(inputs[0].dtype), random(2, 4, LENGTH)

    def results(function, qkv, rows):
        leaves = [x.clone().requires_grad_() for x in (*qkv, *(options[name] for name in sides))]
        given = options | dict(zip(sides, leaves[3:], strict=True))
        outputs = function(*leaves[:3], return_lse=True, **given)
        gradients = torch.autograd.grad(outputs, leaves, (d_out[:, :, rows], d_lse[:, :, rows]))
        return [*outputs, *gradients]

    def ring(*qkv, **given):
        return jitattn.distributed.attention(*qkv, group, layout, **given)

    found = results(ring, [x[:, :, at] for x, at in zip(inputs, places, strict=True)], places[0])
    right = results(jitattn.torch.attention, inputs, slice(None))
    right[:5] = [x[:, :, at] for x, at in zip(right, [places[0]] * 2 + places, strict=False)]
    for gradient in found[5:]:
        dist.all_reduce(gradient, group=group)
    torch.testing.assert_close(found, right, msg=lambda x: f"{layout} {options}: {x}", **tolerance)


def left_padding(size):
    """Its causal rows before 40 see only padding, and have unequal counts of it on each rank."""
    return torch.zeros(2, 1, 1, LENGTH).masked_fill(torch.arange(LENGTH) < 40, size)


def sample():
    matches_one_process("zigzag", {"causal": True, "window": (17, None), "sinks": random(4)})
    matches_one_process("contiguous", {"causal": True, "bias": left_padding(-1e9)})


def every_option():
    documents = torch.arange(LENGTH) // 13
    for layout, options in itertools.product(
        LAYOUTS,
        [
            {},
            {"causal": True},
            {"causal": True, "window": (3, None)},
            {"window": (20, 7), "softcap": 2.0, "scale": 0.4},
            {"causal": True, "alibi_slopes": [0.5, 0.25, 0.1, 0.0], "k_scale": 0.5},
            {"mask": random(2, 1, LENGTH, LENGTH) > 1.5, "bias": random(4, LENGTH, LENGTH)},
            {"mask_mod": "at = q + q_offset; doc[at] == doc[kv]", "tables": {"doc": documents}},
            {"score_mod": lambda score, b, h, q, kv: score * (1 + (q + 2 * kv + h) % 3 / 4)},
            {"causal": True, "bias": left_padding(torch.finfo().min)},
            {"causal": True, "bias": left_padding(-1e9), "sinks": torch.full((4,), -1e9)},
            {"causal": True, "bias": left_padding(-1e9), "alibi_slopes": [0.5, 0.25, 0.1, 0.0]},
        ],
    ):
        matches_one_process(layout, options)
    for layout, keys, causal in itertools.product(LAYOUTS, (16, 80), (True, "top_left")):
        matches_one_process(layout, {"causal": causal, "window": (21, None)}, keys=keys)
    matches_one_process("zigzag", {"causal": True}, dtype="bf16", atol=2**-5, rtol=2**-6)
    pairs, _ = dist.new_subgroups_by_enumeration(
        [[*range(first, dist.get_world_size(), 2)] for first in (0, 1)]
    )
    matches_one_process("zigzag", {"causal": True}, group=pairs)


def local_rows_and_compiled():
    rows = jitattn.distributed.positions(LENGTH, layout="zigzag")
    inputs, bias = random_qkv(1, 2, LENGTH, LENGTH, 16), random(LENGTH, LENGTH)
    ring = torch.compile(jitattn.distributed.attention, backend="eager")
    found = ring(*(x[:, :, rows] for x in inputs), layout="zigzag", bias=bias[rows])
    torch.testing.assert_close(found, jitattn.attention(*inputs, bias=bias)[:, :, rows])


def dropout():
    """With V the identity, the result is the dropped weights, which dV must have used too."""
    rows = jitattn.distributed.positions(LENGTH)
    q = torch.zeros(1, 1, len(rows), 16)
    v = torch.eye(LENGTH)[None, None, rows].requires_grad_()
    out = jitattn.distributed.attention(q, q, v, dropout_p=0.5, seed=1)
    parts = [torch.empty_like(out) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, out.detach())
    weights, d_out = torch.cat(parts, 2)[0, 0], random(LENGTH, LENGTH)
    torch.testing.assert_close(weights.unique(), torch.tensor([0, 2 / LENGTH]))
    blocks = weights.unfold(0, len(rows), len(rows)).unfold(1, len(rows), len(rows)).flatten(0, 1)
    assert len(blocks.unique(dim=0)) == len(blocks)
    out.backward(d_out[None, None, rows])
    torch.testing.assert_close(v.grad[0, 0], (weights.T @ d_out)[rows])


def disagreements():
    """Each is an error on every rank, after which the group still works."""
    x, is_odd = random(1, 2, 8, 16), dist.get_rank() == 1
    usual = {"q": x, "k": x, "v": x}
    for change, words in [
        ({"q": x[:, :, :6]}, r"disagree on q: rank 0 has \[1, 2, 8, 16\]"),
        ({name: x.half() for name in usual}, "disagree on q"),
        ({"causal": True}, "disagree on the limits"),
        ({"layout": "zigzag"}, "disagree on layout"),
        ({"alibi_slopes": [1.0, 2.0]}, "disagree on alibi_slopes"),
        ({"q": x.clone().requires_grad_()}, "disagree on whether there are gradients"),
        ({"layout": "striped"}, "layout is 'striped'"),
        ({"kv_lengths": [3]}, "no option 'kv_lengths'"),
        ({"mask": torch.ones(8, 8, dtype=torch.bool)}, r"mask is \[8, 8\]"),
        ({"k": x[..., :8]}, "q's batch and head dim"),
        ({"k": None}, "k must be a tensor"),
    ]:
        with pytest.raises(jitattn.InvalidArgument, match=words):
            jitattn.distributed.attention(**usual | (change if is_odd else {}))
    with pytest.raises(jitattn.InvalidArgument, match="k has 2 heads"):
        jitattn.distributed.attention(x[:, :1], x, x)

    leaf = x.clone().requires_grad_()
    out = jitattn.distributed.attention(leaf, x, x)
    with pytest.raises(jitattn.InvalidArgument, match="disagree on the pass"):
        jitattn.distributed.attention(leaf, x, x) if is_odd else out.sum().backward()

    outs = [jitattn.distributed.attention(leaf, x, x) for _ in range(2)]
    with pytest.raises(jitattn.InvalidArgument, match="disagree on the number of the call"):
        outs[is_odd].sum().backward()

    mask = torch.ones(8, 8 * dist.get_world_size(), dtype=torch.bool)
    out = jitattn.distributed.attention(leaf, x, x, mask=mask)
    if is_odd:
        mask[0] = False
    with pytest.raises(RuntimeError if is_odd else jitattn.Error, match="inplace operation"):
        out.sum().backward()

    def exhausted(*_, **__):
        raise MemoryError("no room")

    with pytest.MonkeyPatch.context() as patch:
        if is_odd:
            patch.setattr(jitattn, "attention", exhausted)
        with pytest.raises(MemoryError if is_odd else jitattn.Error, match="no room"):
            jitattn.distributed.attention(x, x, x)
    jitattn.distributed.attention(x, x, x)


def transfers():
    """Each step's keys set out before the last step's are used, and a window keeps them near."""
    events, x = [], random(1, 2, 8, 16)
    pass_on, attention = Ranks.pass_on, jitattn.attention

    def noted(*arguments):
        events.append("send")
        wait = pass_on(*arguments)
        return lambda: (events.append("wait"), wait())[1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Ranks, "pass_on", noted)
        patch.setattr(
            jitattn, "attention", lambda *a, **k: (events.append("run"), attention(*a, **k))[1]
        )
        jitattn.distributed.attention(x, x, x)
        assert events == ["send", "run", "wait"] * (dist.get_world_size() - 1) + ["run"]
        events.clear()
        jitattn.distributed.attention(x, x, x, causal=True, window=(8, None))
        assert events.count("send") == 1


def sharded(mesh, placements, options, *, heads=(4, 2), kept=None):
    inputs = random_qkv(4, heads[0], 12, 12, 16, hkv=heads[1])
    sides = [name for name in ("bias", "sinks") if name in options]
    d_out, replicas = random(4, heads[0], 12, 16), [Replicate()] * mesh.ndim

    def results(spread):
        q, k, v = (spread(x.clone(), placements).requires_grad_() for x in inputs)
        given = {
            n: spread(x.clone(), replicas) if torch.is_tensor(x) else x for n, x in options.items()
        }
        leaves = [q, k, v, *(given[name].requires_grad_() for name in sides)]
        part = jitattn.torch.attention(q, k, v, return_lse=True, **given)
        out, _ = jitattn.torch.merge([part[0], part[0] * 2], [part[1], part[1] / 2])
        return out, *torch.autograd.grad(out, leaves, spread(d_out, placements))

    found = results(lambda x, where: distribute_tensor(x, mesh, where))
    assert list(found[0].placements) == (kept or placements)
    torch.testing.assert_close([x.full_tensor() for x in found], list(results(lambda x, _: x)))


def dtensors():
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    sides = {"causal": True, "bias": random(4, 1, 1, 12), "sinks": random(4)}
    sharded(mesh, [Shard(0)], sides)
    sharded(mesh, [Shard(1)], sides, heads=(4, 1))


def more_dtensors():
    count = dist.get_world_size()
    mesh = init_device_mesh("cpu", (count,))
    sharded(mesh, [Shard(1)], {"alibi_slopes": random(8).abs()}, heads=(8, 4))
    sharded(mesh, [Shard(1)], {}, heads=(3, 3))
    sharded(mesh, [Shard(1)], {}, heads=(6, 3), kept=[Replicate()])
    sharded(mesh, [Shard(2)], {"causal": True}, kept=[Replicate()])
    sharded(mesh, [Shard(0)], {"kv_lengths": torch.tensor([3, 12, 7, 1]), "mask_mod": "kv != h"})
    sharded(mesh, [Shard(0)], {"causal": True, "q_offset": torch.tensor([3, -2, 0, 7])})
    sharded(mesh, [Shard(1)], {"causal": True, "q_offset": 3}, heads=(4, 4))
    sharded(mesh, [Shard(0)], {"mask_mod": "kv != b"}, kept=[Replicate()])
    grid = init_device_mesh("cpu", (2, count // 2))
    sharded(grid, [Shard(0), Shard(1)], {"bias": random(12, 12), "sinks": random(4)})
    x = distribute_tensor(random(4, 4, 12, 16), mesh, [Shard(1)])
    compiled = torch.compile(
        jitattn.torch.scaled_dot_product_attention, backend="aot_eager", fullgraph=True
    )
    right = torch.nn.functional.scaled_dot_product_attention(*[x.full_tensor()] * 3, is_causal=True)
    torch.testing.assert_close(compiled(x, x, x, is_causal=True).full_tensor(), right)
    with pytest.raises(RuntimeError, match="dropout takes no DTensor"):
        jitattn.torch.attention(x, x, x, dropout_p=0.5)


def ragged_and_paged_dtensors():
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    offsets, pages = torch.tensor([0, 5, 12]), random(4, 3, 4, 16)
    paged = {
        "page_table": torch.arange(4).flip(0)[:, None],
        "kv_lengths": torch.tensor([3, 1, 2, 3]),
    }
    listed = {"key_indices": random(4, 4, 2, 9).topk(3).indices, "k_token_scales": random(4, 4, 9)}
    for q, dim, kv, options in [
        (
            random(12, 8, 16),
            1,
            random(12, 4, 16),
            {"cu_seqlens_q": offsets, "cu_seqlens_k": offsets},
        ),
        (random(4, 8, 2, 16), 1, pages, paged),
        (random(4, 8, 2, 16), 0, pages, paged),
        *((random(4, 8, 2, 16), dim, random(4, 4, 9, 16), listed) for dim in (0, 1)),
    ]:
        given = {"k": kv, "v": kv, **options}
        spread = {name: distribute_tensor(x, mesh) for name, x in given.items()}
        found = jitattn.torch.attention(
            distribute_tensor(q, mesh, [Shard(dim)]), return_lse=True, **spread
        )
        assert found[0].placements == (Shard(dim),)
        right = jitattn.torch.attention(q, return_lse=True, **given)
        torch.testing.assert_close([x.full_tensor() for x in found], list(right))


def memory():
    """Prints the peak of a step of training, in slices of K. Queries are few, to keep it quick."""

    def kilobytes(name):
        lines = Path("/proc/self/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(name))

    q = torch.randn(1, 8, 16, 64, requires_grad=True)
    k, v = (torch.randn(1, 8, 8192, 64, requires_grad=True) for _ in range(2))
    for _ in range(2):  # The first compiles.
        q.grad = k.grad = v.grad = None
        Path("/proc/self/clear_refs").write_text("5")
        before = kilobytes("VmRSS")
        jitattn.distributed.attention(q, k, v).sum().backward()
    peak = torch.tensor((kilobytes("VmHWM") - before) * 1024 / k.nbytes)
    dist.all_reduce(peak, dist.ReduceOp.MAX)
    if dist.get_rank() == 0:
        Path(os.environ["PEAK_FILE"]).write_text(str(peak.item()))


def killed():
    """Rank 1 dies within the pass that is named, with transfers under way."""
    if dist.get_rank() == 1:
        setattr(
            jitattn, os.environ["DIES_IN"], lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        )
    x = random(1, 2, 8, 16).requires_grad_()
    jitattn.distributed.attention(x, x, x).sum().backward()


if __name__ == "__main__":
    place = {name.lower(): int(os.environ[name]) for name in ("RANK", "WORLD_SIZE")}
    dist.init_process_group("gloo", os.environ.get("INIT_METHOD"), **place)
    for check in sys.argv[1:]:
        globals()[check]()
    dist.destroy_process_group()
