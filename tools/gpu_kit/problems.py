"""The problems that the kit can make tensors for, in the library's own text."""

import dataclasses
import random
from dataclasses import dataclass
from typing import Any, Self

from gpu_kit import tensor_files

FP8 = ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")
DTYPES = ("f32", "f16", "bf16", *FP8)
FORMATS = ("", "q8_0", "q4_0")
# The keys that are 0 or 1, and what to tell someone who gives more.
SWITCHES = dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k", "v_in_k", "batch_invariant"), "") | {
    "causal": ", since the kit has only the bottom-right mask",
    "softcap": ", since the kit chooses the cap",
    "mask": ", since the kit makes the mask",
    "bias": ", since the kit makes the bias",
}


def fields_of(text: str) -> dict[str, str]:
    pairs = [field.partition("=") for field in text.split(",")]
    if not all(key and value for key, _, value in pairs):
        raise ValueError(f"'{text}' is not a list such as sq=1024,d=128")
    return {key.strip(): value.strip() for key, _, value in pairs}


@dataclass(frozen=True)
class Attention:
    op: str = "attention"
    b: int = 1
    h: int = 1
    hkv: int = 0
    sq: int = 0
    sk: int = 0
    d: int = 0
    dv: int = 0
    dtype: str = "bf16"
    k_dtype: str = ""
    v_dtype: str = ""
    causal: int = 0
    window_left: int = -1
    softcap: int = 0
    cu_seqlens_q: int = 0
    cu_seqlens_k: int = 0
    page_size: int = 0
    v_in_k: int = 0
    mask: int = 0
    bias: int = 0
    batch_invariant: int = 0
    k_format: str = ""
    v_format: str = ""
    listed_keys: int = 0
    shared_prefix: int = 0
    # Files that hold q, k and v, and that receive the output.
    inputs: str = ""
    out: str = ""

    def implied(self) -> dict[str, Any]:
        """What the fields that follow others are if they are left out."""
        sizes = {"hkv": self.h, "sk": self.sq, "dv": self.d}
        return sizes | {"k_dtype": self.dtype, "v_dtype": self.dtype}

    def completed(self) -> Self:
        missing = {key: value for key, value in self.implied().items() if not getattr(self, key)}
        return dataclasses.replace(self, **missing)

    def check(self) -> None:
        rules = {
            "op is attention, backward or matmul": self.op in ("attention", "backward"),
            "sq and d are required, and sizes are positive": (
                min(self.b, self.h, self.hkv, self.sq, self.sk, self.d, self.dv) > 0
            ),
            "hkv must divide h": self.hkv > 0 and self.h % self.hkv == 0,
            f"a dtype is one of {', '.join(DTYPES)}": {self.dtype, self.k_dtype, self.v_dtype}
            <= set(DTYPES),
            "cu_seqlens_q goes with either cu_seqlens_k or page_size": (
                bool(self.cu_seqlens_k) == bool(self.cu_seqlens_q and not self.page_size)
            ),
            "v_in_k needs dv <= d and one dtype": not self.v_in_k
            or (self.dv <= self.d and self.k_dtype == self.v_dtype),
            "a ragged batch takes no mask or bias": not self.cu_seqlens_q
            or not (self.mask or self.bias),
            "a format is q8_0 or q4_0": {self.k_format, self.v_format} <= set(FORMATS),
            "a format takes no v_in_k or backward pass": not self.is_quantised
            or not (self.v_in_k or self.backward),
            "listed_keys is at most sk, and takes no ragged batch or mask": not self.listed_keys
            or (self.listed_keys <= self.sk and not (self.cu_seqlens_q or self.mask)),
            "shared_prefix is whole pages of a batch that is not ragged": not self.shared_prefix
            or (
                self.page_size > 0
                and self.shared_prefix % self.page_size == 0
                and self.shared_prefix <= self.sk
                and not self.cu_seqlens_q
            ),
            "inputs holds a dense batch": not self.inputs
            or not (self.cu_seqlens_q or self.page_size or self.v_in_k),
        }
        for rule, holds in rules.items():
            if not holds:
                raise ValueError(f"{self}: {rule}")

    def __str__(self) -> str:
        usual = dataclasses.asdict(Attention()) | self.implied()
        del usual["dtype"]
        shown = dataclasses.asdict(self).items()
        return ",".join(f"{key}={value}" for key, value in shown if value != usual.get(key))

    @property
    def backward(self) -> bool:
        return self.op == "backward"

    @property
    def is_quantised(self) -> bool:
        return bool(self.k_format or self.v_format)

    @property
    def out_dtype(self) -> str:
        return "bf16" if self.dtype in FP8 else self.dtype

    def library_text(self) -> str:
        text = str(self).replace(",bias=1", f",bias={self.out_dtype}")
        return f"{text},out_dtype={self.out_dtype}" if self.dtype in FP8 else text

    def lengths(self) -> list[tuple[int, int]]:
        """Each sequence's queries and keys. A ragged batch has 0.1 to 1.9 times the mean."""
        if not self.cu_seqlens_q:
            return [(self.sq, self.sk)] * self.b
        draw = random.Random(0)
        shares = [draw.uniform(0.1, 1.9) for _ in range(self.b)]
        shares = [share * self.b / sum(shares) for share in shares]
        return [(max(1, round(s * self.sq)), max(1, round(s * self.sk))) for s in shares]

    def miniature(self) -> Self:
        """For the simulator."""
        hkv = 1 if self.h > self.hkv else min(self.hkv, 2)
        sizes = {"b": 2 if self.cu_seqlens_q else 1, "h": min(self.h, 2), "hkv": hkv}
        keys = min(self.sk, 256 if self.sq == self.sk else 400)
        sizes |= {"sq": min(self.sq, 256), "sk": keys, "window_left": min(self.window_left, 70)}
        if self.shared_prefix:
            sizes |= {"b": 2, "shared_prefix": keys // 2 // self.page_size * self.page_size}
        sizes["listed_keys"] = min(self.listed_keys, keys // 4)
        return dataclasses.replace(self, **sizes)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Matmul:
    m: tuple[int, ...]
    n: tuple[int, ...]
    k: tuple[int, ...]
    dtype: str = "bf16"

    def __str__(self) -> str:
        m, n, k = ("+".join(map(str, sizes)) for sizes in (self.m, self.n, self.k))
        return f"op=matmul,m={m},n={n},k={k},dtype={self.dtype}"

    def library_text(self) -> str:
        return str(self)

    def miniature(self) -> "Matmul":
        m, n, k = (tuple(min(size, 72) for size in sizes) for sizes in (self.m, self.n, self.k))
        return Matmul(m, n, k, self.dtype)


Problem = Attention | Matmul


def _integer(key: str, value: str) -> int:
    if key in SWITCHES and value not in ("0", "1"):
        raise ValueError(f"{key} is '{value}'; use 0 or 1{SWITCHES[key]}")
    if not value.isdecimal():
        raise ValueError(f"{key} is '{value}'; use a whole number")
    return int(value)


def _matmul(fields: dict[str, str]) -> Matmul:
    dtype = fields.pop("dtype", "bf16")
    if fields.keys() - {"op"} != set("mnk") or dtype not in ("f32", "f16", "bf16"):
        raise ValueError("a matmul takes m, n, k and a dtype of f32, f16 or bf16")
    m, n, k = (tuple(_integer(key, size) for size in fields[key].split("+")) for key in "mnk")
    return Matmul(m, n, k, dtype)


def parse(text: str) -> Problem:
    fields = fields_of(text)
    if fields.get("op") == "matmul" or "m" in fields:
        return _matmul(fields)
    usual = dataclasses.asdict(Attention())
    if unknown := fields.keys() - usual.keys():
        raise ValueError(f"the kit has no key '{min(unknown)}'; use {', '.join(usual)}")
    values: dict[str, Any] = {
        key: _integer(key, value) if isinstance(usual[key], int) else value
        for key, value in fields.items()
    }
    if path := fields.get("inputs"):
        for key, held in tensor_files.fields_in(path).items():
            if values.setdefault(key, held) != held:
                raise ValueError(f"{key} is {values[key]}, but {path} has {key}={held}; drop it")
    problem = Attention(**values).completed()
    problem.check()
    return problem
