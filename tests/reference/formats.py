"""Keys and values in each stored form. The block formats are the gguf package's."""

import gguf
import numpy as np
import torch

from reference import DTYPES

BLOCKS = ["q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "iq4_nl"]
SCALED = ["i8 scaled", "e4m3 scaled", "e5m2 scaled", "f16 scaled"]


def _kind(name):
    return gguf.GGMLQuantizationType[name.upper()]


def dequantised(stored, name):
    rows = stored.reshape(-1, stored.shape[-1]).numpy()
    width = stored.shape[-1] // gguf.GGML_QUANT_SIZES[_kind(name)][1] * 32
    with np.errstate(all="ignore"):
        values = gguf.dequantize(rows, _kind(name)) if len(rows) else np.empty(0, np.float32)
    return torch.from_numpy(values).reshape(*stored.shape[:-1], width)


def quantised(x, name):
    # gguf cannot write iq4_nl. Its blocks are laid out as q4_0's, so those bytes serve.
    kind = _kind("q4_0" if name == "iq4_nl" else name)
    rows = x.float().reshape(-1, x.shape[-1]).numpy() / np.float32(14 if name == "iq4_nl" else 1)
    width = x.shape[-1] // 32 * gguf.GGML_QUANT_SIZES[kind][1]
    with np.errstate(all="ignore"):
        blocks = gguf.quantize(rows, kind) if len(rows) else np.empty(0, np.uint8)
    # The copy starts on a cache line, as a GPU's allocation does.
    return torch.tensor(blocks).reshape(*x.shape[:-1], width)


def stored(x, form, side, scale_dtype=torch.float32):
    """The array, the options that say how to read it, and the values that it holds."""
    if form in BLOCKS:
        blocks = quantised(x, form)
        return blocks, {f"{side}_format": form}, dequantised(blocks, form)
    if form not in SCALED:
        return x.to(DTYPES[form]), {}, x.to(DTYPES[form]).float()
    scales = (x.float().abs().amax(-1) / 120).to(scale_dtype)
    codes = x.float() / scales.float()[..., None]
    name = form.split()[0]
    codes = codes.nan_to_num().round().to(torch.int8) if name == "i8" else codes.to(DTYPES[name])
    return codes, {f"{side}_token_scales": scales}, codes.float() * scales.float()[..., None]
