"""The problems that the kit runs unless it is given others."""

import csv
import itertools
from collections.abc import Iterable
from pathlib import Path

from gpu_kit.problems import Problem, parse
from gpu_kit.targets import native_e4m3

# In the checkout and in the packed kit alike.
SUITES = Path(__file__).resolve().parents[2] / "suites"
GROUPED = "h=32,hkv=8,d=128"
LATENT = "hkv=1,sq=1,d=576,dv=512,v_in_k=1,page_size=64"
RAGGED = "cu_seqlens_q=1,cu_seqlens_k=1"
FP8_KV = "k_dtype=e4m3,v_dtype=e4m3"


def _prefill(length: int, d: int, more: str = "") -> str:
    """16k tokens and a hidden size of 2048, as in the FlashAttention papers."""
    return f"b={16384 // length},h={2048 // d},sq={length},d={d}{more and ','}{more}"


_PREFILLS = [(8192, 128), (1024, 128), (16384, 128), (4096, 64), (4096, 256)]
FAMILIES = {
    "dense": [_prefill(length, d) for length, d in _PREFILLS],
    "causal": [_prefill(length, d, "causal=1") for length, d in _PREFILLS],
    "grouped": [
        f"b=2,{GROUPED},sq=8192,causal=1",
        f"b=1,{GROUPED},sq=128,sk=32768,causal=1",
        "b=1,h=32,sq=8192,d=192,dv=128,causal=1",
    ],
    "ragged": [f"b=8,h=16,sq=2048,d=128,causal=1,{RAGGED}", f"b=64,h=16,sq=256,d=64,{RAGGED}"],
    "paged": [
        f"b=4,{GROUPED},sq=4096,causal=1,page_size=16",
        f"b=8,{GROUPED},sq=512,sk=4096,causal=1,cu_seqlens_q=1,page_size=256",
    ],
    "fp8": [_prefill(8192, 128, "dtype=e4m3"), _prefill(8192, 256, "dtype=e4m3,causal=1")],
    "softcap": [_prefill(8192, 128, "softcap=1"), _prefill(8192, 128, "causal=1,softcap=1")],
    "mask": [_prefill(4096, 128, "mask=1"), _prefill(4096, 128, "bias=1")],
    "wide": [_prefill(4096, d, "causal=1") for d in (320, 288, 384)],
    "f32": [_prefill(4096, 128, "dtype=f32"), _prefill(4096, 64, "dtype=f32,causal=1")],
    "invariant": [
        f"b=2,{GROUPED},sq=8192,causal=1,batch_invariant=1",
        f"b=16,{GROUPED},sq=1,sk=4096,batch_invariant=1",
    ],
    "window": [_prefill(16384, 128, "causal=1,window_left=1023")],
    "decode": [
        f"b=16,{GROUPED},sq=1,sk=4096",
        f"b=1,{GROUPED},sq=1,sk=32768",
        f"b=128,{GROUPED},sq=1,sk=1024,page_size=16",
    ],
    "latent": [f"b=64,h={heads},sk=4096,{LATENT}" for heads in (128, 16)],
    "fp8-kv": [
        f"b=32,{GROUPED},sq=1,sk=4096,page_size=16,{FP8_KV}",
        f"b=4,{GROUPED},sq=4096,causal=1,{FP8_KV}",
    ],
    "quantised": [
        f"b=32,{GROUPED},sq=1,sk=4096,page_size=16,k_format=q8_0,v_format=q8_0",
        f"b=32,{GROUPED},sq=1,sk=4096,k_format=q4_0,v_format=q4_0",
        f"b=4,{GROUPED},sq=4096,causal=1,k_format=q8_0,v_format=q8_0",
    ],
    "shared": [f"b=64,{GROUPED},sq=1,sk=4608,page_size=16,shared_prefix=4096"],
    "listed": [
        f"b=16,h=128,sk=32768,{LATENT},listed_keys=2048",
        f"b=8,{GROUPED},sq=1,sk=65536,listed_keys=2048",
    ],
    "backward": [
        _prefill(4096, 128, "op=backward,causal=1"),
        _prefill(4096, 64, "op=backward"),
        _prefill(2048, 256, "op=backward,causal=1"),
        _prefill(8192, 128, "op=backward"),
        "op=backward,b=4,h=16,sq=2048,d=192,dv=128,causal=1",
    ],
}
# Each gives a persistent block a second item, and wraps every ring.
SMOKE = [
    "b=3,h=24,hkv=6,sq=700,d=128,causal=1",
    f"b=3,{GROUPED},sq=1,sk=3000,page_size=16",
    "b=3,h=24,sq=700,d=128,dtype=e4m3",
    "op=backward,b=2,h=4,sq=700,d=64,causal=1",
]
# One for each other way through the kernels.
SMOKE += [
    "op=backward,h=4,hkv=2,sq=700,d=128",
    "op=backward,h=4,sq=700,d=192,dv=128,causal=1",
    "op=backward,h=4,sq=700,d=256,causal=1",
    "h=4,sq=700,d=320,causal=1",
    "h=4,sq=700,d=128,dtype=f32",
    "b=3,h=24,hkv=6,sq=700,d=128,causal=1,page_size=32",
    f"b=3,h=24,hkv=6,sq=700,d=128,{FP8_KV}",
    "b=3,h=24,hkv=6,sq=700,d=128,causal=1,batch_invariant=1",
    f"b=3,h=128,sk=3000,{LATENT}",
    f"{GROUPED},sq=128,sk=32768,dtype=f16,causal=1",
    f"b=3,{GROUPED},sq=1,sk=3000,{FP8_KV}",
    f"{GROUPED},sq=1,sk=32768",
    "b=3,h=24,sq=700,d=128,softcap=1",
    "b=3,h=24,sq=700,d=128,mask=1",
    "b=3,h=24,sq=700,d=128,bias=1",
    f"b=9,h=8,sq=700,d=128,causal=1,{RAGGED}",
    "b=3,h=24,hkv=6,sq=700,d=128,k_format=q8_0,v_format=q4_0",
    f"b=3,h=128,sk=3000,{LATENT},listed_keys=700",
    f"b=9,{GROUPED},sq=1,sk=3000,page_size=16,shared_prefix=2048",
]
# The sanitizer's racecheck is hundreds of times slower than the kernel.
SANITIZED = [
    "h=140,hkv=2,sq=128,sk=600,d=64,causal=1",
    "b=2,h=8,hkv=2,sq=1,sk=1100,d=128,page_size=16",
    "h=140,hkv=2,sq=128,sk=300,d=64,dtype=e4m3",
    "op=backward,h=2,sq=300,d=64,causal=1",
    f"h=128,sk=600,{LATENT}",
    f"b=3,h=48,hkv=2,sq=128,sk=300,d=64,causal=1,cu_seqlens_q=1,page_size=16,{FP8_KV}",
]
# What the profile and ptx stages run.
FEW = [FAMILIES[name][0] for name in ("dense", "causal", "decode", "backward", "fp8")]


def suite_names() -> list[str]:
    return sorted(path.stem for path in SUITES.glob("*.csv"))


def names() -> list[str]:
    return [*FAMILIES, *suite_names()]


def _suite(name: str) -> list[str]:
    with (SUITES / f"{name}.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    texts = [",".join(f"{key}={row[key]}" for key in row if key != "name") for row in rows]
    # The suites were made for gfx942's fp8, which `suited_to` puts back there.
    return [text.replace("e4m3fnuz", "e4m3") for text in texts]


def suited_to(target: str, problem: Problem) -> Problem:
    """A built-in problem, with the chip's own kind of fp8."""
    return parse(str(problem).replace("e4m3", native_e4m3(target) or "e4m3"))


def in_turns(lists: Iterable[list[str]]) -> list[Problem]:
    """One from each list, then another, so that a run that is cut short has met them all."""
    texts = itertools.chain.from_iterable(itertools.zip_longest(*lists))
    return [parse(text) for text in texts if text]


def named(chosen: list[str]) -> list[Problem]:
    return in_turns(FAMILIES.get(name) or _suite(name) for name in chosen)


def usual_race() -> list[Problem]:
    """Every family, and one problem from each suite."""
    samples = [[rows[len(rows) // 4]] for rows in map(_suite, suite_names())]
    return in_turns([*FAMILIES.values(), *samples])


def every_family() -> list[Problem]:
    return in_turns(FAMILIES.values())
