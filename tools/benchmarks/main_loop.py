"""Counts the instructions of an attention kernel's loops, in any compiler's binary.

A turn is the shortest way round a loop that does all of the loop's work. So it takes no rare
branch, and no wait in it has to try twice.
"""

import dataclasses
import operator
import re
import subprocess
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

_JUMPS = ("BRA", "s_branch", "s_cbranch")
_ENDS = ("EXIT", "s_endpgm")
_EXPS = ("MUFU.EX2", "v_exp_f32")
_LOADS = ("UTMALDG", "UBLKCP", "LDGSTS")
_ARRIVALS = ("SYNCS.ARRIVE", "ARRIVES.LDGSTSBAR")
_WAITS = ("SYNCS.PHASECHK",)
_ADDITIONS = ("REDG", "RED.")
# The digits of an instruction's shape, and the lanes that share it.
_SHAPES = {
    r"[HQ]MMA\.(16)(8)(\d+)": 32,
    r"[HQ]GMMA\.(\d+)x(\d+)x(\d+)": 128,
    r"v_mfma_f32_(\d+)x(\d+)x(\d+)": 64,
    r"v_wmma_f32_(\d+)x(\d+)x(\d+)": 32,
}
_QUARTER_RATE = re.compile(r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_|v_mul_(lo|hi)_[iu]32|v_mad_[iu]64")
_MOST_REPEATS = 16  # Of an inner loop.

Amounts = tuple[float, ...]


@dataclass(frozen=True)
class Instruction:
    opcode: str
    products: float  # Multiply-adds for each lane of a warp.
    loaded_bytes: int  # From global memory, for each lane.
    slots: int  # How often the wave could have issued a plain instruction meanwhile.
    falls_through: bool
    target: str | None


@dataclass(frozen=True)
class Work:
    """What one score needs."""

    products: int
    # Exponentials for each score lie below this. A forward pass has a few more for its rows.
    most_exps: float
    softcap: bool = False
    loaded_bytes: float = 0  # Without this, a turn would skip the loads, as only the last ones do.

    @staticmethod
    def forward(head_dim: int, value_dim: int, softcap: bool = False) -> "Work":
        return Work(head_dim + value_dim, 1.5, softcap)

    @staticmethod
    def backward(head_dim: int, value_dim: int) -> "Work":
        return Work(3 * head_dim + 2 * value_dim, 1.05)

    def under(self, blueprint: str, element_bytes: int = 2) -> "Work":
        """A forward pass of ours loads K and V in its main loop, unless it has a producer."""
        fields = dict(field.split("=") for field in blueprint.split(","))
        if fields["routine"] == "wgmma":
            return self
        share = self.products * element_bytes / int(fields["bq"])
        return dataclasses.replace(self, loaded_bytes=share)


@dataclass(frozen=True)
class Turn:
    start: int
    instructions: list[Instruction]
    scores: float = 1  # Of one lane. A producer has none, so its counts are for the whole turn.

    @property
    def products(self) -> float:
        return sum(each.products for each in self.instructions) / self.scores

    @property
    def mix(self) -> dict[str, float]:
        """The non-matrix instructions, by opcode."""
        names = (each.opcode.split(".")[0] for each in self.instructions if not each.products)
        return {name: count / self.scores for name, count in Counter(names).most_common()}

    @property
    def others(self) -> float:
        return sum(not each.products for each in self.instructions) / self.scores

    @property
    def slots(self) -> float:
        """Of those, on AMD."""
        return sum(each.slots for each in self.instructions if not each.products) / self.scores


def disassembly(binary: bytes, amd: bool) -> str:
    tool = ["llvm-objdump", "-d", "--symbolize-operands"] if amd else ["nvdisasm", "--print-code"]
    with tempfile.NamedTemporaryFile() as file:
        file.write(binary)
        file.flush()
        return subprocess.run([*tool, file.name], capture_output=True, text=True, check=True).stdout


def _products(opcode: str) -> float:
    for pattern, lanes in _SHAPES.items():
        if shape := re.match(pattern, opcode):
            m, n, k = map(int, shape.groups())
            return m * n * k / lanes
    return 0


def _loaded_bytes(opcode: str) -> int:
    if re.match(r"LDG(STS)?\.", opcode):
        bits = re.search(r"\.[US]?(8|16|64|128)\b", opcode)
        return int(bits[1]) // 8 if bits else 4
    words = re.match(r"(?:buffer|global)_load_(?:dword(?:x(\d))?|b(\d+))", opcode)
    if not words:
        return 0
    return int(words[2]) // 8 if words[2] else 4 * int(words[1] or 1)


def _slots(opcode: str, operands: str) -> int:
    if opcode == "s_nop":
        return 1 + int(operands.split()[0], 0)
    return 4 if _QUARTER_RATE.match(opcode) else 1


def _parse(text: str) -> tuple[list[Instruction], dict[str, int]]:
    instructions: list[Instruction] = []
    labels = {}
    for line in text.splitlines():
        if label := re.search(r"(\.L_x_\d+|L\d+)>?:$", line):
            labels[label[1]] = len(instructions)
        elif parts := re.match(r"\s+(?:/\*\w+\*/\s+(@\S+ )?|(?=\w.*//))([\w.]+)(.*)", line):
            guard, opcode, operands = parts.groups()
            jump = opcode.startswith(_JUMPS) and re.search(r"\.L_x_\d+|\bL\d+", operands)
            conditional = guard or opcode.startswith(("s_cbranch", "BRA.DIV")) or "," in operands
            leaves = opcode.startswith(_JUMPS + _ENDS) and not conditional
            target = jump[0] if jump else None
            amounts = _products(opcode), _loaded_bytes(opcode), _slots(opcode, operands)
            instructions.append(Instruction(opcode, *amounts, not leaves, target))
    return instructions, labels


def _reached(start: int, edges: list[list[int]], within: set[int]) -> set[int]:
    reached: set[int] = set()
    stack = [start]
    while stack:
        found = within.intersection(edges[stack.pop()]) - reached
        reached |= found
        stack += found
    return reached


class Listing:
    """A disassembled kernel, as a graph of its instructions."""

    def __init__(self, text: str) -> None:
        self.code, labels = _parse(text)
        self._after: list[list[int]] = []
        self._before: list[list[int]] = [[] for _ in self.code]
        for at, each in enumerate(self.code):
            following = [at + 1] * each.falls_through
            following += [labels[each.target]] if each.target else []
            self._after.append([to for to in following if to < len(self.code)])
            for to in self._after[at]:
                self._before[to].append(at)

    def _loops_around(self, start: int) -> list[set[int]]:
        """From the innermost outward. Without its entries, a loop leaves those inside it."""
        loops: list[set[int]] = []
        within = set(range(len(self.code)))
        while loop := _reached(start, self._after, within) & _reached(start, self._before, within):
            loops.insert(0, loop)
            within = {at for at in loop if at > 0 and loop.issuperset(self._before[at])}
        return loops

    def _turn(
        self,
        start: int,
        loop: set[int],
        wanted: set[int],
        weights: list[Amounts],
        is_whole: Callable[..., bool],
    ) -> list[int]:
        """The shortest that passes the most of `wanted`, among those whose sums of `weights` are
        whole. For that it may have to repeat an inner loop."""
        limits = [_MOST_REPEATS * sum(x) for x in zip(*(weights[at] for at in loop), strict=True)]
        first = start, weights[start], frozenset(wanted & {start})
        came_from = {first: first}
        queue = deque([first])
        turn, most = [], -1
        while queue and most < len(wanted):
            at, sums, passed = state = queue.popleft()
            if start in self._after[at] and len(passed) > most and is_whole(*sums):
                turn, most = [state], len(passed)
            for to in loop.intersection(self._after[at]) - {start}:
                added = tuple(map(operator.add, sums, weights[to]))
                after = to, added, passed | {to} if to in wanted else passed
                if after not in came_from and all(map(operator.le, added, limits)):
                    came_from[after] = state
                    queue.append(after)
        while turn and turn[-1] != first:
            turn.append(came_from[turn[-1]])
        return [at for at, _, _ in reversed(turn)]

    def _starts(self, opcodes: tuple[str, ...]) -> Iterator[int]:
        """The first such instruction in each stretch that has no branch."""
        is_first = True
        for at, each in enumerate(self.code):
            is_first |= self._before[at] != [at - 1] or self._after[at - 1] != [at]
            if is_first and each.opcode.startswith(opcodes):
                is_first = False
                yield at

    def _find(self, opcodes: tuple[str, ...], places: Iterable[int]) -> set[int]:
        return {at for at in places if self.code[at].opcode.startswith(opcodes)}

    def _multiplies(self, places: Iterable[int]) -> bool:
        return any(self.code[at].products for at in places)

    def main_turn(self, work: Work) -> Turn | None:
        """The one with the fewest other instructions, if any loop does all of a score's work."""
        everywhere = range(len(self.code))
        if not self._multiplies(everywhere):
            return None
        has_tanh = self._find(("MUFU.TANH",), everywhere)
        share = 0.5 if work.softcap and not has_tanh else 1  # The other half make the tanh.
        weights: list[Amounts] = [
            (
                each.products,
                share * each.opcode.startswith(_EXPS),
                each.loaded_bytes if work.loaded_bytes else 0,
            )
            for each in self.code
        ]

        def scores_of(products: float, exps: float) -> float:
            """If there are too few exponentials for the products, some of those are redundant."""
            return products / work.products if products <= exps * work.products else exps // 4 * 4

        def is_whole(products: float, exps: float, loaded_bytes: float) -> bool:
            has_loads = loaded_bytes >= work.loaded_bytes * scores_of(products, exps)
            return 4 <= exps < work.most_exps * products / work.products and has_loads

        turns = []
        for start in self._starts(_EXPS):
            loop = next(filter(self._multiplies, self._loops_around(start)), set())
            # Only rows past the end skip their additions to dQ.
            if places := self._turn(start, loop, self._find(_ADDITIONS, loop), weights, is_whole):
                products, exps, _ = map(sum, zip(*(weights[at] for at in places), strict=True))
                turns.append(
                    Turn(start, [self.code[at] for at in places], scores_of(products, exps))
                )
        return min(turns, key=lambda turn: turn.others, default=None)

    def producer_turn(self, main: Turn) -> Turn | None:
        """That of the loop which feeds `main`, with every load and every first try of a wait."""
        loops = {}
        for start in self._starts(_LOADS):
            signalling = (x for x in self._loops_around(start) if self._find(_ARRIVALS, x))
            if (loop := next(signalling, None)) and not self._multiplies(loop):
                loops[start] = loop
        innermost = [at for at in loops if not any(other < loops[at] for other in loops.values())]
        if not innermost:
            return None
        # Of a kernel's several phases, the right one's roles part last.
        everywhere = set(range(len(self.code)))
        before_main = _reached(main.start, self._before, everywhere)
        start = max(
            innermost, key=lambda at: len(_reached(at, self._before, everywhere) & before_main)
        )
        loop = loops[start]
        waits = {at for at in self._find(_WAITS, loop) if self._loops_around(at)[0] == loop}
        wanted = self._find(_LOADS, loop) | waits
        places = self._turn(start, loop, wanted, [()] * len(self.code), lambda: True)
        return Turn(start, [self.code[at] for at in places])
