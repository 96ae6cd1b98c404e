"""An exact search for a placement within a capacity, which builds it from the bottom up.

What is placed so far is a skyline: a floor for each section. Any placement can be let sink until every block rests on
another, so it is enough to choose, in a valley of the skyline, which block covers one section of its floor, or that
none does. A valley with nothing left to choose rises to its lower wall, and that waste comes out of each section's
slack. A choice depends only on a valley and its walls, so a dead end goes straight back to the last choice that
touched the sections to blame.

Sets of blocks and of sections are the bits of Python integers, and sizes are Python integers too, of any size.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kprof.engine.planner.blocks import Block

# It is told of the steps of work just done, and says whether to go on. A step is about one look at one section.
Budget = Callable[[int], bool]

_STEPS_PER_CHOICE = 40


class _Valley(NamedTuple):
    ease: float  # the least is filled first, so that a dead end shows early
    start: int
    stop: int
    section: int  # the one to cover next
    candidates: int


@dataclass(slots=True)
class _Choice:
    """The options that are left in a valley, and the state to try them from."""

    valley: _Valley
    others: list[_Valley]
    floor: int
    waiting: int
    barred: int
    options: list[int | None]  # blocks, the best last; None leaves the section uncovered
    blame: int  # the sections that account for the options that have failed
    touched: int = 0  # the sections that the present option changed
    waste: int = 0  # by how much it raised the valley


class Packing:
    """One attempt to fit `blocks`, which are in sections, into a capacity of at least their lower bound.

    Earlier blocks are tried first. `trouble` weighs each section; dead ends add to it, for later attempts too.
    """

    def __init__(self, blocks: Sequence[Block], capacity: int, trouble: list[float]) -> None:
        self._blocks, self._capacity, self._trouble = blocks, capacity, trouble
        begin, end, load = ([0] * len(trouble) for _ in range(3))
        for at, (lower, upper, size) in enumerate(blocks):
            begin[lower] |= 1 << at
            end[upper] |= 1 << at
            load[lower] += size
            load[upper] -= size
        self._begun = list(itertools.accumulate(begin, operator.or_))
        self._ended = list(itertools.accumulate(end, operator.or_))
        self._live = list(map(operator.xor, self._begun, self._ended))
        self._slack = [capacity - size for size in itertools.accumulate(load)]
        self._full = capacity + 1  # the floor of a section that needs nothing more, which makes it a wall
        self._floors = [0 if live else self._full for live in self._live]
        self._waiting = (1 << len(blocks)) - 1
        self._barred = 0  # the blocks that may not rest on the floor that is under them now
        self._offsets = [0] * len(blocks)
        self.is_impossible = False

    def search(self, dead_ends: int, budget: Budget) -> list[int] | None:
        """The offsets, or None if it meets that many dead ends, spends the budget, or finds that it `is_impossible`."""
        choices: list[_Choice] = []
        valleys, blame = self._survey(1, len(self._floors) - 1)
        while self._waiting:
            if not blame:
                choices.append(self._choose(valleys))
            elif not self._back_up(choices, blame) or (dead_ends := dead_ends - 1) < 0:
                self.is_impossible = not choices
                return None
            choice = choices[-1]
            _, start, stop, _, _ = choice.valley
            if not budget(_STEPS_PER_CHOICE + stop - start + len(choice.options) + len(choice.others)):
                return None
            self._try_next(choice)
            valleys, blame = self._survey(start, stop)
            valleys += choice.others
        return self._offsets

    def _choose(self, valleys: list[_Valley]) -> _Choice:
        valleys.remove(valley := min(valleys))
        _, start, stop, section, candidates = valley
        floors = self._floors

        def snugness(at: int) -> int:
            """A block that meets a wall, and better one that is level with it, keeps the skyline simple."""
            lower, upper, size = self._blocks[at]
            top = floors[start] + size
            return (lower == start) * (1 + (floors[start - 1] == top)) + (upper == stop) * (1 + (floors[stop] == top))

        options = [None, *sorted(_members(candidates & self._live[section]), key=snugness)]
        blame = _span(start - 1, stop + 1)
        return _Choice(valley, valleys, floors[start], self._waiting, self._barred, options, blame)

    def _try_next(self, choice: _Choice) -> None:
        _, start, stop, section, candidates = choice.valley
        self._waiting, self._barred = choice.waiting, choice.barred
        if (at := choice.options.pop()) is not None:
            start, stop, size = self._blocks[at]
            self._offsets[at] = choice.floor
            self._waiting = waiting = choice.waiting ^ 1 << at
            top = choice.floor + size
            self._floors[start:stop] = [top if live & waiting else self._full for live in self._live[start:stop]]
        elif not candidates:
            top = min(self._floors[start - 1], self._floors[stop])
            choice.waste = top - choice.floor
            self._floors[start:stop] = [top] * (stop - start)
            self._slack[start:stop] = [slack - choice.waste for slack in self._slack[start:stop]]
        if at is None and candidates:
            self._barred |= candidates & self._live[section]
        elif self._barred:
            self._barred &= self._ended[start] | ~self._begun[stop - 1]
        choice.touched = _span(start, stop)

    def _back_up(self, choices: list[_Choice], blame: int) -> bool:
        """Undo choices down to the last that touched the sections to blame and has another option."""
        while choices:
            choice = choices[-1]
            _, start, stop, _, _ = choice.valley
            self._floors[start:stop] = [choice.floor] * (stop - start)
            if choice.waste:
                self._slack[start:stop] = [slack + choice.waste for slack in self._slack[start:stop]]
            if choice.touched & blame:
                blame = choice.blame = choice.blame | blame
                if choice.options:
                    return True
            choices.pop()
        return False

    def _survey(self, start: int, stop: int) -> tuple[list[_Valley], int]:
        """The valleys in and beside these sections. If one cannot be filled, the sections to blame."""
        floors, valleys = self._floors, []
        left = start - 1
        while floors[left] != self._full and floors[left - 1] == floors[left]:
            left -= 1
        while left <= stop:
            floor, right = floors[left], left + 1
            if floor != self._full:
                while floors[right] == floor:
                    right += 1
                if floors[left - 1] > floor < floors[right]:
                    if (valley := self._assess(left, right)) is None:
                        return [], _span(left - 1, right + 1)
                    valleys.append(valley)
            left = right
        return valleys, 0

    def _assess(self, start: int, stop: int) -> _Valley | None:
        """A valley with its hardest section, or None if some section must waste more than its slack."""
        live, slack, trouble, capacity = self._live, self._slack, self._trouble, self._capacity
        depth = min(self._floors[start - 1], self._floors[stop]) - self._floors[start]
        within = self._waiting & self._ended[stop] & ~self._begun[start - 1]
        candidates = within & ~self._barred
        least, hardest, thinnest = -1.0, start, 0
        for section in range(start, stop):
            if count := (live[section] & candidates).bit_count():
                ease = (slack[section] / capacity + 0.01) * count / trouble[section]
                if least < 0 or ease < least:
                    least, hardest = ease, section
            elif slack[section] < depth:
                # It cannot wait for the wall's height, but a barred block may yet lie on top of a candidate.
                if candidates and live[section] & within:
                    thinnest = thinnest or min(self._blocks[at].size for at in _members(candidates))
                    if thinnest <= slack[section]:
                        continue
                trouble[section] += 1
                return None
        return _Valley(least, start, stop, hardest, candidates)


def _span(start: int, stop: int) -> int:
    return (1 << stop) - (1 << start)


def _members(bits: int) -> Iterator[int]:
    """From the highest down."""
    while bits:
        at = bits.bit_length() - 1
        bits ^= 1 << at
        yield at
