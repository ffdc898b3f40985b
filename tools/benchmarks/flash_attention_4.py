"""Our predicted Hopper loops and Blackwell softmax, beside FlashAttention-4's.

They are counted with no GPU.
"""

import argparse
import json
import re
import subprocess
from dataclasses import dataclass

from benchmarks.flash_attention_4_kernels import SIZES, Call
from benchmarks.flash_attention_4_softmax import softmax_turn
from benchmarks.main_loop import Listing, Turn, Work, disassembly

# Their call, and any fields that only our problem has.
ROWS = {
    "forward d64": (Call("bf16", 64), ""),
    "forward d128": (Call("bf16", 128), ""),
    "forward d256": (Call("bf16", 256), ""),
    "causal d128": (Call("bf16", 128, causal=True), ""),
    "softcap d128": (Call("bf16", 128, softcap=5.0), ""),
    "softcap d128, fast": (Call("bf16", 128, softcap=5.0), ",precision=fast"),
    "pages of 16, d128": (Call("bf16", 128, page_size=16), ""),
    "pages of 128, d128": (Call("bf16", 128, page_size=128), ""),
    "backward d64": (Call("bf16", 64, backward=True), ""),
    "backward d128": (Call("bf16", 128, backward=True), ""),
    "backward d192/128": (Call("bf16", 192, value_dim=128, backward=True), ""),
    "backward d256": (Call("bf16", 256, backward=True), ""),
}
SOFTMAXES = {
    f"Blackwell {name} d{dim}": Call("bf16", dim, causal=name == "causal", blackwell=True)
    for name in ("dense", "causal")
    for dim in (64, 128)
}
DECODE = "b=32,h=32,hkv=8,sq=1,sk=4096,d=128,dtype=bf16"
DECODES = {"decode d128": DECODE, "decode d128, pages of 16": f"{DECODE},page_size=16"}
FP8_KV = "k_dtype=e4m3,v_dtype=e4m3"


@dataclass(frozen=True)
class Loops:
    name: str
    main: Turn | None
    producer: Turn | None

    @staticmethod
    def of(name: str, binary: bytes, work: Work) -> "Loops":
        listing = Listing(disassembly(binary, amd=False))
        main = listing.main_turn(work)
        return Loops(name, main, listing.producer_turn(main) if main else None)

    def report(self, opcodes: bool) -> None:
        if not self.main:
            print(f"  no loop does all of a score's products: {self.name}", flush=True)
            return
        main, producer = self.main, len(self.producer.instructions) if self.producer else "-"
        counts = f"{main.products:10.0f}{main.others:8.2f}{main.scores:8.0f}{producer:>10}"
        print(f"{counts}  {self.name}", flush=True)
        for role, turn in ("main", main), ("producer", self.producer):
            if opcodes and turn:
                mix = (f"{name} {share * turn.scores:.0f}" for name, share in turn.mix.items())
                print(f"{role:>14}: {', '.join(mix)}")


def problem_of(call: Call) -> str:
    fields = {"op": "backward" if call.backward else "attention", "b": SIZES["batch"]}
    fields |= {"h": SIZES["kv_heads"], "sq": SIZES["length"], "d": call.dim, "dv": call.value_dim}
    fields |= {"dtype": call.dtype, "causal": int(call.causal), "softcap": int(call.softcap > 0)}
    fields |= {"page_size": call.page_size, "lse": int(not call.backward)}
    return ",".join(f"{key}={value}" for key, value in fields.items() if value)


def work_of(call: Call) -> Work:
    dims = call.dim, call.value_dim or call.dim
    return Work.backward(*dims) if call.backward else Work.forward(*dims, call.softcap > 0)


def predicted(problem: str, target: str) -> tuple[str, bytes]:
    """Our blueprint, and its binary."""

    def command(name: str, *more: str) -> bytes:
        arguments = [f"--problem={problem}", f"--target={target}", *more]
        return subprocess.check_output(["jitattn", name, *arguments])

    blueprint = json.loads(command("explain", "--json"))["blueprint"]
    return blueprint, command("dump", f"--blueprint={blueprint}", "--stage=binary")


def ours(problem: str, work: Work, kv_bytes: int = 2) -> Loops:
    blueprint, binary = predicted(problem, "sm_90a")
    if "op=backward" not in problem:
        work = work.under(blueprint, kv_bytes)
    return Loops.of(f"jitattn {blueprint}", binary, work)


def theirs(call: Call) -> Loops:
    return Loops.of("FlashAttention-4", call.file("cubin").read_bytes(), work_of(call))


def compare_decodes(problem: str, opcodes: bool) -> None:
    """A producer is left out, since the listing does not say how many of its warps go round."""
    totals = []
    for dtypes, kv_bytes in ("k_dtype=bf16", 2), (FP8_KV, 1):
        loops = ours(f"{problem},{dtypes}", Work.forward(128, 128), kv_bytes)
        loops.report(opcodes)
        if loops.main:
            totals.append(len(loops.main.instructions) / loops.main.scores)
    if len(totals) == 2:
        print(f"  fp8 KV's main loop has {totals[1] / totals[0]:.2f} times bf16's instructions")


def main(options: argparse.Namespace) -> None:
    print("Counts, not speeds. Multiply-adds and other instructions are for each score.")
    print("A lane's scores, the producer's instructions and any opcodes are for one turn.")
    print(f"{'products':>10}{'others':>8}{'scores':>8}{'producer':>10}")
    for name, (call, more) in ROWS.items():
        if re.search(options.match, name):
            print(name, flush=True)
            theirs(call).report(options.opcodes)
            ours(problem_of(call) + more, work_of(call)).report(options.opcodes)
    for name, problem in DECODES.items():
        if re.search(options.match, name):
            print(f"{name}: bf16, then fp8 KV", flush=True)
            compare_decodes(problem, options.opcodes)
    for name, call in SOFTMAXES.items():
        if re.search(options.match, name):
            print(f"{name}: a softmax warp", flush=True)
            blueprint, binary = predicted(problem_of(call), "sm_100")
            binaries = {"FlashAttention-4": call.file("cubin").read_bytes()}
            for whose, each in (binaries | {f"jitattn {blueprint}": binary}).items():
                turn = softmax_turn(each)
                Loops(f"{turn.mix['MUFU']:.2f} by MUFU: {whose}", turn, None).report(
                    options.opcodes
                )
