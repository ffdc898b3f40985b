import argparse
import importlib
import os
import platform
import tempfile
from pathlib import Path

from benchmarks.peers import MODULES

PARTS = {
    "race": "speed against PyTorch, ONNX Runtime, ggml, OpenVINO and oneDNN",
    "decode": "decode against the peers and the roofline; pages; batch_invariant",
    "serving": "quantised KV against f16; mixed batches, shared prefixes and listed keys",
    "roofline": "the plot in the docs: jitattn and the fastest peer, written to --plot",
    "modifiers": "modifiers against the built-in options, dense attention and FlexAttention",
    "masks": "masks and biases given as tensors, against causal=True, kv_lengths and no mask",
    "training": "forward plus backward against PyTorch and oneDNN",
    "matmul": "the tiled matmul against PyTorch",
    "models": "pretrained models against eager attention and SDPA; downloads 2 GB",
    "activated": "those models and three more, unedited, while activated; downloads 2 GB",
    "onnx_models": "exported models in ONNX Runtime, with the provider and without; downloads 1 GB",
    "batching": "packed batches and generate_batch through Transformers; downloads 0.3 GB",
    "llama_cpp": "llama.cpp with and without the back end; builds it, and downloads 0.3 GB",
    "scaling": "the share of the FMA peak; two threads; ten times the length, batch or sequences",
    "triton_race": "GPU instruction counts and compile times against Triton's",
    "flash_attention_4": "Hopper instruction counts against FlashAttention-4's; installs 0.4 GB",
    "tuner": "the tuner's search against an exhaustive one",
    "overheads": "the cost of a first, a warm and a repeated call",
    "gpu_compile": "the time from IR to cubin",
    "cache": "warming the suites, and a lookup among 100,000 entries",
    "memory": "peak memory as sequences grow",
    "soak": "--minutes of changing traffic under default settings; fork and Ctrl-C in a search",
    "versus": "this build against that of --checkout",
}
PARTS_WITH_ALL_PEERS = {"race", "decode", "roofline"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench")
    parser.add_argument(
        "parts",
        nargs="*",
        choices=list(PARTS),
        help="; ".join(f"{name}: {what}" for name, what in PARTS.items()) + " (default: race)",
    )
    parser.add_argument("--suite", action="append", help="race only this suite; may be repeated")
    parser.add_argument(
        "--peer",
        action="append",
        choices=list(MODULES),
        help="for race, decode, training and roofline: only this peer; may be repeated",
    )
    parser.add_argument(
        "--seconds", type=float, default=1.0, help="skip problems that take longer (default: 1)"
    )
    parser.add_argument("--tune", action="store_true", help="race tuned, not predicted, blueprints")
    parser.add_argument("--minutes", type=float, default=10, help="for soak (default: 10)")
    parser.add_argument("--checkout", type=Path, help="for versus: another checkout, already built")
    parser.add_argument(
        "--plot", type=Path, default=Path("roofline.svg"), help="for roofline: the file to write"
    )
    parser.add_argument(
        "--match",
        default="",
        metavar="REGEX",
        help="for the parts that have named rows: only these",
    )
    parser.add_argument(
        "--opcodes", action="store_true", help="for flash_attention_4: print each loop's opcodes"
    )
    # For ./dev, which installs them.
    parser.add_argument("--list-peers", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    parts = options.parts or ["race"]
    if options.list_peers:
        print(*(options.peer or MODULES) if PARTS_WITH_ALL_PEERS & set(parts) else ())
        return

    # Before PyTorch loads: its idle threads spin for 1 ms, not into the next contender's turn.
    os.environ["KMP_BLOCKTIME"] = "1"
    os.environ["GOMP_SPINCOUNT"] = "20000"
    # The environment's own compiler, for torch.compile.
    os.environ["CXX"] = f"{platform.machine()}-conda-linux-gnu-g++"
    with tempfile.TemporaryDirectory() as folder:
        os.environ["JITATTN_CACHE"] = os.path.join(folder, "cache.sqlite")
        os.environ["JITATTN_TUNE"] = "off"
        os.environ["JITATTN_COMPILE"] = "wait"
        for part in parts:
            importlib.import_module(f"benchmarks.{part}").main(options)


if __name__ == "__main__":
    main()
