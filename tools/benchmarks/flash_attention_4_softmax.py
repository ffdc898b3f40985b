"""Counts the instructions of a Blackwell kernel's softmax warps, which do no products."""

import re

from benchmarks.main_loop import Listing, Turn, disassembly

EXPS = ("MUFU.EX2",)
TENSOR_LOAD = r"LDTM(?:\.16dp(128|256)bit)?.*?(?:\.x(\d+))?$"


def _loaded_words(opcode: str) -> int:
    """From tensor memory, for each lane."""
    load = re.match(TENSOR_LOAD, opcode)
    return int(load[1] or 64) // 64 * int(load[2] or 1) if load else 0


class SoftmaxListing(Listing):
    def softmax_turn(self) -> Turn:
        """The cheapest turn that takes exponentials. Its scores are the words that it loads."""
        starts = set(self._starts(EXPS))
        turns = []
        for start in starts:
            loop = next((x for x in self._loops_around(start) if self._find(("LDTM",), x)), set())
            places = self._turn(start, loop, starts & loop, [()] * len(self.code), lambda: True)
            code = [self.code[at] for at in places]
            if scores := sum(_loaded_words(each.opcode) for each in code):
                turns.append(Turn(start, code, scores))
        return min(turns, key=lambda turn: turn.others)


def softmax_turn(binary: bytes) -> Turn:
    return SoftmaxListing(disassembly(binary, amd=False)).softmax_turn()
