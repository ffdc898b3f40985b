"""Compiles AMD code objects, and plants bugs in them."""

import hashlib
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpu_kit.cuda_driver import DriverError
from triton.runtime.cache import get_cache_manager

NO_OP = (0xBF800000).to_bytes(4, "little")


def is_rdna(target: str) -> bool:
    return target.startswith("gfx1")


def lanes_of(target: str) -> int:
    return 32 if is_rdna(target) else 64


def compiled(target: str, source: str, *flags: str) -> bytes:
    """Of C, by clang. It is kept with Triton's kernels, since several groups of tests need it."""
    command = [shutil.which("clang"), "--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib"]
    command += ["-O2", *flags, "-xc", "-"]
    cache = get_cache_manager(hashlib.sha256(repr((command, source)).encode()).hexdigest())
    if kept := cache.get_file("kernel.co"):
        return Path(kept).read_bytes()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.co")
        subprocess.run([*command, "-o", path], input=source, text=True, check=True)
        code = path.read_bytes()
    cache.put(code, "kernel.co")
    return code


def _encodings(target: str, lines: list[str]) -> list[bytes]:
    command = ["llvm-mc", "-triple=amdgcn", f"-mcpu={target}", "-show-encoding"]
    command += ["-mattr=+real-true16"] if is_rdna(target) else []
    listing = subprocess.check_output(command, input="\n".join(lines), text=True)
    found = re.findall(r"encoding: \[(.*)\]", listing)
    return [bytes(int(byte, 16) for byte in each.split(",")) for each in found]


def texts_of(gpu, case, pattern: str) -> dict[int, str]:
    """The matching instructions that a run reaches, by their offsets in the file."""
    case.error(gpu)
    ran = gpu.counters()["instructions"]
    return {each["line"]: each["text"] for each in ran if re.fullmatch(pattern, each["text"])}


def places_of(gpu, case, pattern: str) -> list[int]:
    return list(texts_of(gpu, case, pattern))


def overwriting(changes: dict[int, bytes]):
    def edit(code: bytes) -> bytes:
        edited = bytearray(code)
        for place, encoding in changes.items():
            edited[place : place + len(encoding)] = encoding
        return bytes(edited)

    return edit


def rewriting(gpu, case, pattern: str, replacement: str):
    """An edit of every instruction that runs and has the pattern, into one that is no longer."""
    texts = texts_of(gpu, case, f".*(?:{pattern}).*")
    assert texts
    lines = [*texts.values(), *(re.sub(pattern, replacement, text) for text in texts.values())]
    encodings = _encodings(case.capability, lines)
    pairs = list(zip(encodings[: len(texts)], encodings[len(texts) :], strict=True))
    assert all(len(new) <= len(old) for old, new in pairs)
    padded = (new + NO_OP * ((len(old) - len(new)) // 4) for old, new in pairs)
    return overwriting(dict(zip(texts, padded, strict=True)))


def outcome(gpu, case, edit) -> str | None:
    """The kind of fault, or "wrong", or None if the kernel still passes."""
    try:
        return None if case.error(gpu, edit) <= 1 else "wrong"
    except DriverError as error:
        return error.detail.split(":")[0]


def outcome_without(gpu, case, *places: int) -> str | None:
    return outcome(gpu, case, overwriting(dict.fromkeys(places, NO_OP)))
