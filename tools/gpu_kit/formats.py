"""Keys and values in two of ggml's block formats, made without the library."""

import torch
from torch import Tensor

_LARGEST_LEVEL = {"q8_0": 127, "q4_0": 7}


def quantised(x: Tensor, name: str) -> tuple[Tensor, Tensor]:
    """The bytes of each row, and the values that they hold, in x's dtype."""
    blocks = x.float().unflatten(-1, (-1, 32))
    scales = (blocks.abs().amax(-1, keepdim=True) / _LARGEST_LEVEL[name]).half()
    levels = (blocks / scales).nan_to_num().round().clamp(-127, 127)
    codes = levels.to(torch.int8).view(torch.uint8)
    if name == "q4_0":
        low, high = (codes + 8).chunk(2, -1)
        codes = low | high << 4
    rows = torch.cat([scales.view(torch.uint8), codes], -1).flatten(-2)
    return rows, (levels * scales).flatten(-2).to(x.dtype)
