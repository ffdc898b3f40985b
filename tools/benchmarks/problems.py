import csv
from dataclasses import astuple, dataclass, fields
from pathlib import Path
from typing import Any

import torch

SUITES = Path(__file__).resolve().parents[2] / "suites"
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class Shape:
    b: int
    h: int
    hkv: int
    sq: int
    sk: int
    d: int
    dv: int
    causal: int

    def __str__(self) -> str:
        return "b={} h={}/{} s={}x{} d={}/{}".format(*astuple(self)) + " causal" * self.causal

    @property
    def group(self) -> int:
        return self.h // self.hkv

    @property
    def flops(self) -> float:
        hidden = self.sq * (self.sq - 1) / 2 if self.causal else 0
        return 2 * self.b * self.h * (self.sq * self.sk - hidden) * (self.d + self.dv)

    def inputs(self, dtype: str) -> list[Any]:
        torch.manual_seed(0)
        shapes = [
            (self.h, self.sq, self.d),
            (self.hkv, self.sk, self.d),
            (self.hkv, self.sk, self.dv),
        ]
        return [torch.randn(self.b, *shape).to(DTYPES[dtype]) for shape in shapes]


def read_suite(name: str) -> list[Shape]:
    """Its distinct shapes, whatever their dtypes."""
    with (SUITES / f"{name}.csv").open() as file:
        shapes = [Shape(*(int(row[f.name]) for f in fields(Shape))) for row in csv.DictReader(file)]
    return list(dict.fromkeys(shapes))
