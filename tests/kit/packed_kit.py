"""Packs the kit, and reads what it finds."""

import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def pack(archive):
    return subprocess.check_output([ROOT / "dev", "gpu-kit", archive], text=True)


def passed(records, subject=""):
    return [x for x in records if x["status"] == "passed" and x["subject"].startswith(subject)]
