"""What the kit finds, written to a few files as it comes."""

import csv
import json
from collections import Counter
from pathlib import Path
from typing import Any

# Each has a stage, a problem, a subject and a status: passed, failed, declined or unfinished.
Record = dict[str, Any]
OURS = "jitattn"
PEERS = ("cudnn", "flash", "efficient", "triton", "cublas", "hipblas")
COLUMNS = (
    *("device", "stage", "problem", "subject", "blueprint", "note", "seconds", "spread", "samples"),
    *("host_seconds", "estimate_seconds", "bound_seconds", "flops", "bytes", "row_error"),
)
# Below this many flops a byte, a rate is given in bytes.
MEMORY_BOUND = 100


def peer_of(record: Record) -> str | None:
    name: str = record["subject"].partition(" ")[0]
    return name if name in PEERS else None


def rate(record: Record) -> str:
    seconds, flops, size = record["seconds"], record["flops"], record["bytes"]
    if flops < MEMORY_BOUND * size:
        return f"{seconds * 1e6:.1f} us, {size / seconds / 1e9:.0f} GB/s"
    return f"{seconds * 1e6:.1f} us, {flops / seconds / 1e12:.0f} TFLOP/s"


def host_cost(record: Record) -> str:
    return f" (host {record['host_seconds'] * 1e6:.0f} us)" if "host_seconds" in record else ""


def standings(records: list[Record]) -> list[str]:
    """Our five fastest, and then how many times as fast the first is as each peer's best."""
    timed = sorted((each for each in records if "seconds" in each), key=lambda r: r["seconds"])
    ours = [each for each in timed if not peer_of(each)]
    lines = [f"{each['subject']}: {rate(each)}{host_cost(each)}" for each in ours[:5]]
    # One that has a note did an easier problem, so it counts only for lack of another.
    worst_first = sorted(timed, key=lambda r: ("note" in r, r["seconds"]), reverse=True)
    best = {peer_of(each): each for each in worst_first}
    peers = [
        f"{name}{'*' if 'note' in best[name] else ''} {best[name]['seconds'] * 1e6:.1f} us"
        + (f" = {best[name]['seconds'] / ours[0]['seconds']:.2f}x" if ours else "")
        + host_cost(best[name])
        for name in PEERS
        if name in best
    ]
    return [*lines, ", ".join(peers)] if peers else lines


def complaint(record: Record) -> str:
    what = " ".join(filter(None, (record["stage"], record["problem"], record["subject"])))
    reason = " ".join(record["reason"].split())[:400]
    return f"{record['status'].upper()} {what}: {record.get('fault', 'error')}: {reason}"


class Results:
    """Every file is only appended to, so several runs may share a folder."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.log = folder / "log.txt"
        self.records: list[Record] = []
        self.device = ""

    def add(self, record: Record) -> None:
        self.records.append(record)
        self.device = record.get("device", self.device)
        with (self.folder / "results.jsonl").open("a") as file:
            print(json.dumps(record), file=file)
        if "seconds" in record:
            with (self.folder / "timings.csv").open("a", newline="") as file:
                table = csv.DictWriter(file, COLUMNS, extrasaction="ignore")
                if file.tell() == 0:
                    table.writeheader()
                table.writerow({"device": self.device} | record)
        # A peer that lacks a feature is no news. One that refuses for another reason is.
        if "fault" in record and not record["reason"].startswith("NotImplementedError"):
            self.say(complaint(record))
        elif "summary" in record:
            self.say(record["summary"])

    def say(self, text: str) -> None:
        with (self.folder / "summary.txt").open("a") as file:
            print(text, file=file)
        print(text, flush=True)

    def close_job(self, records: list[Record]) -> None:
        if lines := standings(records):
            self.say("\n  ".join([records[0]["problem"], *lines]))

    def close_stage(self, stage: str) -> None:
        counts = Counter(each["status"] for each in self.records if each["stage"] == stage)
        tally = ", ".join(f"{count} {status}" for status, count in counts.items())
        self.say(f"{stage}: {tally or 'no problem was selected'}")

    def close(self) -> bool:
        """Repeats the first failures last, where a cut-off output still shows them."""
        ours = [each for each in self.records if not peer_of(each)]
        failures = [each for each in ours if each["status"] == "failed"]
        checked = any(each["status"] == "passed" and each["stage"] != "machine" for each in ours)
        for failure in failures[:8]:
            self.say(complaint(failure))
        verdict = "nothing of ours failed" if checked else "nothing was checked"
        self.say(f"{f'{len(failures)} failed' if failures else verdict}; see {self.folder}")
        return checked and not failures
