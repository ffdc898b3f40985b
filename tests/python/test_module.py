import gc
import re
import sys

import numpy as np
import pytest
import torch
from reference import assert_accurate, random_qkv

import jitattn

Q, K, V = random_qkv(2, 4, 6, 9, 8, hkv=2)


def test_results_are_of_the_kind_of_q():
    from_torch = jitattn.attention(Q, K.numpy(), V)
    from_numpy, lse = jitattn.attention(Q.numpy(), K, V, return_lse=True)
    assert isinstance(from_torch, torch.Tensor)
    assert (type(from_numpy), type(lse), lse.dtype) == (np.ndarray, np.ndarray, np.float32)
    assert np.array_equal(from_numpy, from_torch.numpy())


@pytest.mark.parametrize("dtype", ["f16", "half", np.float16, np.dtype("float16"), torch.float16])
def test_dtype_spellings(dtype):
    assert jitattn.attention(Q.numpy(), K, V, out_dtype=dtype).dtype == np.float16


def test_dtype_that_numpy_lacks_comes_as_a_tensor():
    assert jitattn.attention(Q.numpy(), K, V, out_dtype="bf16").dtype == torch.bfloat16


def test_out_is_returned_and_may_share_a_buffer_with_the_inputs():
    fused = torch.randn(2, 6, 4, 4, 8, generator=torch.Generator().manual_seed(0))
    q, k, v, out = fused.permute(2, 0, 3, 1, 4)
    assert jitattn.attention(q, k, v, out=out) is out
    assert_accurate(out, q, k, v)


def test_none_is_every_options_default():
    nones = dict.fromkeys(jitattn.Options.__annotations__)
    assert torch.equal(jitattn.attention(Q, K, V, **nones), jitattn.attention(Q, K, V))


def test_lists_and_numpy_scalars():
    options = {
        "alibi_slopes": [0.5, 0.25, 0.125, 1],
        "sinks": [0, 1, 2, 3],
        "kv_lengths": [9, 4],
        "scale": np.float32(0.5),
        "v_scale": np.float32(2),
        "window": [np.int64(3), None],
        "causal": np.True_,
    }
    assert_accurate(jitattn.attention(Q, K, V, **options), Q, K, V, **options)


def test_zero_is_a_scale_and_not_a_default():
    assert (jitattn.attention(Q, K, V, v_scale=0.0) == 0).all()


def test_awkward_numpy_arrays():
    q = Q.numpy()
    frozen = q.copy()
    frozen.flags.writeable = False
    odd_address = np.ndarray(q.shape, q.dtype, bytearray(q.nbytes + 1), offset=1)
    odd_strides = np.zeros(q.shape, [("pad", "u1"), ("x", "f4")])["x"]
    odd_address[:] = odd_strides[:] = q
    for array in (frozen, odd_address, odd_strides, q.astype(">f4")):
        assert np.array_equal(jitattn.attention(array, K, V), jitattn.attention(q, K, V))


def test_gradients_are_never_dropped_silently():
    q = Q.clone().requires_grad_()
    with pytest.raises(jitattn.InvalidArgument, match="q requires a gradient"):
        jitattn.attention(q, K, V)
    with torch.no_grad():
        assert torch.equal(jitattn.attention(q, K, V), jitattn.attention(Q, K, V))


def test_calls_hold_no_references():
    arrays = [Q.numpy(), K.clone(), V.numpy()]
    before = [sys.getrefcount(x) for x in arrays]
    jitattn.attention(*arrays)
    with pytest.raises(jitattn.InvalidArgument):
        jitattn.attention(*arrays, softcap=-1)
    gc.collect()
    assert [sys.getrefcount(x) for x in arrays] == before
    assert arrays[1]._use_count() == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"q": Q[0]}, "q has shape [4, 6, 8]; use 4 dims"),
        ({"v": V[0]}, "v has shape [2, 9, 8]; use 4 dims"),
        ({"q": None}, "q is of type NoneType"),
        ({"q": Q.double()}, "q is f64; use f32"),
        ({"k": K.to(torch.int16)}, "k has the unsupported dtype int16"),
        ({"k": np.zeros(K.shape, object)}, "k has dtype object"),
        ({"k": K.to_sparse()}, "k cannot be shared by DLPack"),
        ({"k": K[..., :7]}, "k has shape [2, 2, 9, 7]; use [2, 2, 9, 8]"),
        ({"v": V[:, :, :5]}, "v has shape [2, 2, 5, 8]; use [2, 2, 9, 8]"),
        (
            {"k": torch.ones(2, 3, 9, 8)},
            "k has 3 heads, which does not divide q's 4; use 1, 2 or 4",
        ),
        ({"v": torch.ones(2, 2, 9, 577)}, "v has head dim 577; use 1 to 576"),
        ({"casual": True}, "unknown option 'casual'"),
        ({"lse": True}, "use return_lse=True"),
        ({"causal": "upper"}, "causal is 'upper'; use True, False, 'bottom_right' or 'top_left'"),
        ({"causal": np.ones(3)}, "causal is array"),
        ({"window": 5}, "window is 5; use (left, right)"),
        ({"window": (-1, 0)}, "None for no limit"),
        ({"window": (1.5, 0)}, "window is (1.5, 0)"),
        ({"scale": float("nan")}, "scale is nan"),
        ({"scale": "big"}, "scale is 'big'; use a number"),
        ({"softcap": -1.0}, "softcap is -1"),
        ({"precision": "best"}, "precision is 'best'"),
        ({"mask": torch.ones(6, 9)}, "mask is f32; use bool"),
        ({"bias": torch.ones(5, 9)}, "bias has shape [5, 9]; use [2, 4, 6, 9] or a shape that"),
        ({"sinks": torch.ones(3)}, "sinks has shape [3]"),
        ({"k_scale": torch.ones(2, 4)}, "k_scale has shape [2, 4]; use [2, 2]"),
        ({"out_scale": 0}, "out_scale is 0"),
        ({"kv_lengths": [3, 10]}, "kv_lengths[1] is 10; use 0 to k's length, 9"),
        ({"kv_lengths": torch.tensor([-1, 2], dtype=torch.int32)}, "kv_lengths[0] is -1"),
        ({"kv_lengths": [3.0, 1.0]}, "kv_lengths is f64; use i32 or i64"),
        ({"out": Q}, "out overlaps q"),
        ({"out": torch.ones(1, 4, 6, 8).expand(2, 4, 6, 8)}, "two elements at one address"),
        ({"out": torch.ones(2, 4, 6, 9)}, "out has shape [2, 4, 6, 9]; use [2, 4, 6, 8]"),
        ({"out": np.broadcast_to(Q.numpy().copy(), Q.shape)}, "out is read-only"),
        ({"out": Q.clone(), "out_dtype": "f16"}, "out is f32 but out_dtype is f16"),
        ({"out_dtype": "int8"}, "out_dtype is i8; use one of f32"),
        ({"out_dtype": np.float64}, "out_dtype is f64"),
        ({"blueprint": "fastest"}, "'fastest' is not of the form key=value"),
        ({"blueprint": "bq=20,bk=8,lanes=8"}, "bq / warps = 20 is not a multiple of lanes=8"),
    ],
)
def test_bad_argument_is_named(arguments, message):
    with pytest.raises(jitattn.InvalidArgument, match=re.escape(message)) as caught:
        jitattn.attention(**{"q": Q, "k": K, "v": V, **arguments})
    assert isinstance(caught.value, ValueError)
    assert isinstance(caught.value, jitattn.Error)
