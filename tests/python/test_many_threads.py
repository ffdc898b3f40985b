"""With many threads, blocks are dealt out of order and keys are cut into shorter parts."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = """
import torch
from reference import check, random_qkv
import jitattn

STRIPS = "routine=unit,bq=16,bk=48,warps=2,lanes=4,unroll=4,stages=1"
for causal in (False, True):
    check(*random_qkv(1, 6, 150, 150, 32, hkv=2), causal=causal, blueprint=STRIPS)
    check(*random_qkv(1, 1, 100, 700, 32), causal=causal, blueprint=STRIPS + ",split=2")
check(*random_qkv(1, 12, 1, 1500, 32, hkv=3))

q, k, v = leaves = [x.requires_grad_() for x in random_qkv(1, 6, 150, 150, 32, hkv=2)]
exact = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True, enable_gqa=True)
d_out = torch.randn_like(exact)
expected = torch.autograd.grad(exact, leaves, d_out)
with torch.no_grad():
    out, lse = jitattn.attention(q, k, v, causal=True, return_lse=True, blueprint=STRIPS)
    for passes in (",fused=1", ",fused=1,relay=1"):
        gradients = jitattn.attention_backward(
            d_out, q, k, v, out, lse, causal=True, blueprint=STRIPS + passes
        )
        torch.testing.assert_close(gradients, expected, atol=2e-5, rtol=0)
"""


def test_results_are_right_on_24_threads():
    variables = os.environ | {"JITATTN_THREADS": "24"}
    tests = Path(__file__).parents[1]
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=tests, env=variables, check=True)
