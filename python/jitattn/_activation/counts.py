"""How many of PyTorch's calls were taken, and why the others were not."""

from collections import Counter
from typing import Any

from jitattn._arguments.docstrings import documented

taken = 0
left: Counter[str] = Counter()


@documented(reset="Starts the counts again from zero, after reading them.")
def routing(*, reset: bool = False) -> dict[str, Any]:
    """Returns {"taken": calls that jitattn ran, "left": {reason: calls left to PyTorch}}.

    It counts the forward calls of all threads. In compiled code, a call that is left counts once,
    when it is compiled.
    """
    global taken, left
    counts = {"taken": taken, "left": dict(left)}
    if reset:
        taken, left = 0, Counter()
    return counts
