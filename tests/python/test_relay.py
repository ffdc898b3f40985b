"""The backward pass in five products, on a CPU."""

import pytest
import torch
from reference import Text, random_qkv
from reference.gradients import check_gradients

import jitattn


def relay(lanes=8, switches=""):
    return f"bq={4 * lanes},bk=20,warps=2,lanes={lanes},unroll=4,stages=1,fused=1,relay=1{switches}"


def like(q, v):
    shape = (*q.shape[:-1], v.shape[-1])
    return torch.randn(shape, generator=torch.Generator().manual_seed(1)).to(q.dtype)


@pytest.mark.parametrize(
    ("dtype", "d", "blueprint"),
    [("f32", 3, relay(4)), ("f16", 72, relay(16)), ("bf16", 37, relay(8, ",pairs=1"))],
)
def test_windows_groups_and_lengths(dtype, d, blueprint):
    q, k, v = random_qkv(2, 4, 101, 227, d, dtype, hkv=2, dv=24)
    lengths = torch.tensor([211, 98])
    for row, length in enumerate(lengths):
        k[row, :, length:] = v[row, :, length:] = torch.nan
    for window in [(40, 3), (301, 0)]:
        check_gradients(
            like(q, v), q, k, v, kv_lengths=lengths, window=window, choose=lambda _: blueprint
        )


def test_blocks_that_a_mask_hides_are_left_out():
    q, k, v = random_qkv(1, 2, 300, 300, 16, "f32", hkv=1)
    mask = Text("(q / 64 + kv / 64) % 2 == 0", lambda b, h, q, kv: (q // 64 + kv // 64) % 2 == 0)
    check_gradients(like(q, v), q, k, v, mask_mod=mask, choose=lambda _: relay())


def test_keys_that_no_query_sees_add_nothing_to_dq():
    q, k, v = random_qkv(1, 1, 77, 401, 20, "f32")
    options = {"window": (50, 3), "q_offset": 201}
    out, lse = jitattn.attention(q, k, v, return_lse=True, **options)

    def dq():
        return jitattn.attention_backward(
            like(q, v), q, k, v, out, lse, blueprint=relay(), **options
        )[0]

    clean = dq()
    for x in (k, v):
        x[:, :, :151] = x[:, :, 281:] = torch.nan
    assert torch.equal(dq(), clean)


def test_threads_that_share_a_head_give_the_same_bits_each_time():
    q, k, v = random_qkv(1, 1, 700, 700, 32, "f32")
    out, lse = jitattn.attention(q, k, v, return_lse=True)
    runs = [
        jitattn.attention_backward(like(q, v), q, k, v, out, lse, blueprint=relay())[0]
        for _ in range(20)
    ]
    assert all(torch.equal(run, runs[0]) for run in runs)


def test_it_is_predicted_and_needs_the_fused_pass():
    q, k, v = random_qkv(4, 64, 256, 256, 16, "f32")
    out, lse = jitattn.attention(q, k, v, return_lse=True)
    assert "relay=1" in jitattn.explain(q, k, v, d_out=out, out=out, lse=lse)["blueprint"]
    with pytest.raises(jitattn.InvalidArgument, match="relay takes fused=1"):
        jitattn.attention_backward(out, q, k, v, out, lse, blueprint="bq=8,bk=8,lanes=8,relay=1")


def test_the_gradient_of_a_bias_is_offered_no_relay():
    q, k, v = random_qkv(1, 2, 64, 64, 16, "f32")
    own = {"d_out": q, "out": q, "lse": q[..., 0], "bias": torch.zeros(64, 64)}
    assert any("relay" in text for text in jitattn.blueprints(q, k, v, **own))
    assert not any("relay" in text for text in jitattn.blueprints(q, k, v, grads="bias", **own))
    assert "d_bias" in jitattn.explain(q, k, v, grads="bias", **own)["problem"]
    with pytest.raises(jitattn.InvalidArgument, match="relay cannot find the gradient of a bias"):
        jitattn.attention_backward(q=q, k=k, v=v, grads="bias", blueprint=relay(), **own)
    with pytest.raises(jitattn.InvalidArgument, match="grads is True"):
        jitattn.explain(q, k, v, grads=True, **own)
    with pytest.raises(jitattn.InvalidArgument, match="give d_out, out and lse too"):
        jitattn.explain(q, k, v, grads="bias", bias=own["bias"])
