"""FlashAttention-4's kernels, compiled once and kept in its side environment."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# These only steer its choice of tiles, and a kernel takes any sizes.
SIZES = {"batch": 4, "kv_heads": 16, "length": 4096}


@dataclasses.dataclass(frozen=True)
class Call:
    """What its kernels are compiled for."""

    dtype: str
    dim: int
    causal: bool = False
    group: int = 1  # Query heads for each KV head.
    value_dim: int = 0  # If it differs.
    softcap: float = 0.0
    page_size: int = 0
    backward: bool = False
    deterministic: bool = False
    blackwell: bool = False
    static_schedule: bool = False  # No cluster launch control, which the simulator lacks.
    keeps_ir: bool = False  # Not always, as the compiler cannot print its backward pass at d256.

    def __str__(self) -> str:
        changed = (
            field.name if value is True else f"{field.name}{value}"
            for field in dataclasses.fields(Call)[2:]
            if (value := getattr(self, field.name)) != field.default
        )
        return "-".join([self.dtype, f"d{self.dim}", *changed])

    def file(self, suffix: str, stage: str = "Sm") -> Path:
        """A kernel's `ptx`, `mlir` or `cubin`. Other stages are `Preprocess` and `Postprocess`."""
        folder = Path(os.environ["FLASH_ATTENTION_4_KERNELS"]) / str(self)
        if not folder.exists():
            self._compile_into(folder)
        (path,) = folder.glob(f"*ward{stage}*.{suffix}")
        return path

    def _compile_into(self, folder: Path) -> None:
        folder.parent.mkdir(parents=True, exist_ok=True)
        unfinished = tempfile.mkdtemp(dir=folder.parent)
        script = Path(__file__).with_name("flash_attention_4_compile.py")
        call = json.dumps(dataclasses.asdict(self) | SIZES)
        # -P keeps this folder's modules from hiding the compiler's.
        subprocess.run([sys.executable, "-P", "-Wignore", script, unfinished, call], check=True)
        os.rename(unfinished, folder)
