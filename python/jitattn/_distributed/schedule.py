"""Which tokens each rank holds, and which blocks of scores it computes at each step of the ring."""

import functools
from typing import NamedTuple

from jitattn._errors import InvalidArgument


class Run(NamedTuple):
    """Tokens that are neighbours in the whole sequence."""

    held: slice  # Within the rank's slice.
    whole: slice  # Within the whole sequence.

    @property
    def length(self) -> int:
        return int(self.held.stop - self.held.start)


class Block(NamedTuple):
    queries: Run
    keys: Run


def runs(layout: str, rank: int, ranks: int, length: int) -> list[Run]:
    """Those of a slice of `length` tokens."""
    if layout not in ("contiguous", "zigzag"):
        raise InvalidArgument(f"layout is {layout!r}; use 'contiguous' or 'zigzag'")
    chunks = [rank] if layout == "contiguous" else [rank, 2 * ranks - 1 - rank]
    size, odd = divmod(length, len(chunks))
    if odd:
        raise InvalidArgument(f"a zigzag slice has two equal halves, but this has {length} tokens")
    return [
        Run(slice(at * size, (at + 1) * size), slice(chunk * size, (chunk + 1) * size))
        for at, chunk in enumerate(chunks)
        if size
    ]


class Schedule(NamedTuple):
    """At step s, rank r holds the keys of rank r - s.

    A query sees the keys for which low <= key - query <= high, counted within the whole sequence.
    """

    layout: str
    ranks: int
    queries: int  # Of each rank.
    keys: int
    low: int | None
    high: int | None

    def blocks(self, rank: int, step: int) -> list[Block]:
        """Those that have a visible score."""
        return [
            Block(queries, keys)
            for queries in runs(self.layout, rank, self.ranks, self.queries)
            for keys in runs(self.layout, (rank - step) % self.ranks, self.ranks, self.keys)
            if self.low is None or keys.whole.stop - 1 - queries.whole.start >= self.low
            if self.high is None or keys.whole.start - (queries.whole.stop - 1) <= self.high
        ]


@functools.lru_cache(maxsize=64)
def steps_of(schedule: Schedule) -> int:
    """Keys go no further than some rank can see, which a window may make a single hop."""
    for step in reversed(range(schedule.ranks)):
        if any(schedule.blocks(rank, step) for rank in range(schedule.ranks)):
            return step + 1
    return 1
