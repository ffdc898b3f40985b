"""Arithmetic in f32 on 16-bit operands rounds once, in the mode that it names."""

import numpy as np
import pytest
from gpu_kit.cuda_driver import DriverError

THREE, HALF = {"f16": 0x4200, "bf16": 0x4040}, {"f16": 0x3800, "bf16": 0x3F00}
LARGE = 2.0**24  # Floats above it are 2 apart.


@pytest.mark.parametrize("dtype", ["f16", "bf16"])
@pytest.mark.parametrize(
    ("opcode", "halves", "last", "wanted"),
    [
        ("add", "a", 0.25, 3.25),
        ("add.rz", "a", LARGE, LARGE + 2),
        ("add.rp", "a", LARGE, LARGE + 4),
        ("sub", "a", 0.25, 2.75),
        ("sub.sat", "a", 0.25, 1),
        ("fma.rn", "a, b", 0.25, 1.75),
        ("fma.rn", "a, b", LARGE, LARGE + 2),
        ("fma.rm", "a, b", LARGE, LARGE),
    ],
)
def test_it_gives_the_isas_result(blackwell, dtype, opcode, halves, last, wanted):
    body = f""".reg .b16 a, b; mov.b16 a, {THREE[dtype]}; mov.b16 b, {HALF[dtype]};
    {opcode}.f32.{dtype} r0, {halves}, {last}; st.global.b32 [own], r0;"""
    assert np.uint32(blackwell.run(body, 1, target="sm_100")).view(np.float32) == wanted
    with pytest.raises(DriverError, match=r"needs \.target sm_100"):
        blackwell.run(body, target="sm_90")
