"""Runs expressions.c on the host and on the simulator."""

import ctypes
import dataclasses
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from simulator.amd.code_objects import compiled
from simulator.kernel_runs import unchanged

SOURCE = Path(__file__).with_name("expressions.c")
FLAGS = ("-ffp-contract=off", "-fno-math-errno", "-fwrapv", "-w")
ROWS = 64
STRIDE = 1024
MOST_EXPRESSIONS = 800  # The rest of a row is memory for them to use.
OPERANDS = np.dtype(
    [
        ("abc", "3u4"),
        ("fgh", "3f4"),
        ("xy", "2f2"),
        ("narrow", "12u1"),
        ("", "8u1"),
        ("words", "4u4"),
    ]
)


@functools.cache
def _operands() -> np.ndarray:
    """Random, with equal pairs and special values among them. A row may read the next."""
    random = np.random.default_rng(0)
    rows = random.integers(0, 256, (ROWS + 1) * OPERANDS.itemsize, np.uint8).view(OPERANDS)
    rows["abc"][:16] = random.choice([0, 1, 7, 2**31, 2**32 - 1, 0x10001], (16, 3))
    for name, tiny in ("fgh", 1e-40), ("xy", 1e-6):
        values = rows[name]
        values[:] = 30 * random.standard_normal(values.shape)
        special = [0, 0.5, -2.5, tiny, -tiny, np.inf, -np.inf, np.nan]
        values[8:40] = random.choice(special, values[8:40].shape)
        values[::7, 1] = values[::7, 0]
    return rows


@functools.cache
def _on_host() -> tuple[np.ndarray, np.ndarray]:
    """Each row's values, and each expression's line."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "expressions.so")
        subprocess.run(["clang", "-O1", "-shared", *FLAGS, SOURCE, "-o", path, "-lm"], check=True)
        function = ctypes.CDLL(str(path)).on_host
    values, lines = np.zeros((ROWS, STRIDE), np.uint32), np.zeros(STRIDE, np.uint16)
    for row in range(ROWS):
        arrays = _operands()[row:], values[row], lines
        count = function(*(ctypes.c_void_p(each.ctypes.data) for each in arrays))
    assert count <= MOST_EXPRESSIONS
    return values[:, :count], lines[:count]


@functools.cache
def _code_object(target: str) -> bytes:
    return compiled(target, SOURCE.read_text(), *FLAGS)


@dataclasses.dataclass(frozen=True)
class Expressions:
    capability: str
    kernel_name: str

    def disagreements(self, gpu, edit=unchanged) -> list[str]:
        out = gpu.empty((ROWS, STRIDE), np.uint32)
        sizes = ([1], [ROWS]) if self.kernel_name == "by_lane" else ([ROWS], [1])
        with gpu.kernel(edit(_code_object(self.capability)), self.kernel_name) as function:
            gpu.launch(function, *sizes, [gpu.upload(_operands()), out, np.uint32(STRIDE)])
        wanted, lines = _on_host()
        got = gpu.download(out)[:, : len(lines)]
        first_rows = {column: row for row, column in np.argwhere(got != wanted)[::-1]}
        return [
            f"line {lines[column]}, expression {column - np.searchsorted(lines, lines[column])}, "
            f"row {row}: {got[row, column]:#x} for {wanted[row, column]:#x}"
            for column, row in sorted(first_rows.items())
        ]

    def error(self, gpu, edit=unchanged) -> float:
        return np.inf if self.disagreements(gpu, edit) else 0
