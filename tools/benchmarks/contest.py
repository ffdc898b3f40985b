"""One problem's race against the peers, and the summary of many."""

import math
import statistics
import time
from collections import defaultdict
from dataclasses import dataclass

from benchmarks.peers.forms import Call, Forms
from benchmarks.reference import Check
from benchmarks.timing import interleave, rest, turn

# A form gets another trial if its first call is short, or within this factor of the best form's,
HOPELESS = 3.0
LONG_SECONDS = 0.2
# and takes turns with us if its better trial is within this factor, and among so many best.
CLOSE = 1.5
FINALISTS = 4


@dataclass
class Outcome:
    """Seconds: a median for us and for the forms that came close, else the better of two trials."""

    ours: dict[str, float]
    peers: dict[str, dict[str, float]]

    @property
    def best(self) -> tuple[float, str]:
        return min((time, name) for forms in self.peers.values() for name, time in forms.items())

    def lead(self, over: float | None = None) -> float:
        return (over or self.best[0]) / self.ours["jitattn"]


def checked_call(name: str, call: Call, check: Check) -> float:
    rest()
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    try:
        check(result)
    except AssertionError as error:
        error.add_note(f"This is the result of {name}.")
        raise
    return seconds


def contest(ours: Forms, peers: dict[str, Forms], check: Check, rounds: int = 0) -> Outcome:
    """`ours` has a call named jitattn. Without `rounds`, long calls get fewer than short ones."""
    theirs = {name: call for forms in peers.values() for name, call in forms.items()}
    if not theirs:
        raise SystemExit("none of the chosen peers has this kind of pass")
    for name, call in ours.items():
        checked_call(name, call, check)
    seconds = {name: checked_call(name, call, check) for name, call in theirs.items()}
    limit = max(HOPELESS * min(seconds.values()), LONG_SECONDS)
    seconds |= {n: min(seconds[n], turn(call)) for n, call in theirs.items() if seconds[n] < limit}
    best = min(seconds.values())
    fastest = sorted(theirs, key=seconds.__getitem__)[:FINALISTS]
    close = {name: theirs[name] for name in fastest if seconds[name] < CLOSE * best}
    samples = interleave(ours | close, rounds or (9 if best < 0.02 else 3))
    seconds |= {name: statistics.median(each) for name, each in samples.items()}
    return Outcome(
        {name: seconds[name] for name in ours},
        {peer: {name: seconds[name] for name in forms} for peer, forms in peers.items()},
    )


class Standings:
    """Our lead over each peer's best form, and the problem on which it is least."""

    def __init__(self) -> None:
        self.leads: dict[str, list[float]] = defaultdict(list)
        self.wins: dict[str, int] = defaultdict(int)
        self.slowest = (math.inf, "")

    def add(self, problem: str, outcome: Outcome) -> None:
        _, best = outcome.best
        for peer, forms in outcome.peers.items():
            self.leads[peer].append(outcome.lead(min(forms.values())))
            self.wins[peer] += best in forms
        self.slowest = min(self.slowest, (outcome.lead(), f"{problem}, against {best}"))

    def report(self) -> None:
        if not self.leads:
            raise SystemExit("no problem was chosen")
        print(f"\n{'over the peer':16} {'geomean':>8} {'least':>7}  best of the peers on")
        for peer, leads in self.leads.items():
            mean = statistics.geometric_mean(leads)
            print(f"{peer:16} {mean:7.2f}x {min(leads):6.2f}x  {self.wins[peer]} of {len(leads)}")
        print("the slowest problem: {:.2f}x on {}".format(*self.slowest))
