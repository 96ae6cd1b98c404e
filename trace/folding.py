"""Finding the loops in a flat list of commands."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

_LONGEST_BODY = 256


class Repeat(NamedTuple):
    times: int
    body: "list[int | Repeat]"


def folded(items: Sequence[Hashable]) -> list[int | Repeat]:
    """The positions of the items, with each stretch that repeats given once. Repeats nest."""
    numbers: dict[Hashable, int] = {}
    # As a string, so that finding and comparing stretches is fast.
    return _fold("".join(chr(numbers.setdefault(item, len(numbers))) for item in items), 0, len(items))


def _fold(chars: str, at: int, stop: int) -> list[int | Repeat]:
    result: list[int | Repeat] = []
    while at < stop:
        length, times = _best(chars, at, stop)
        result.append(Repeat(times, _fold(chars, at, at + length)) if times > 1 else at)
        at += length * times
    return result


def _best(chars: str, at: int, stop: int) -> tuple[int, int]:
    """The length and the count of the repeat from `at` that covers most; of equals, the shortest."""
    best, again = (1, 1), at
    while (again := chars.find(chars[at], again + 1, min(stop, at + _LONGEST_BODY + 1))) > 0:
        body, times = chars[at:again], 1
        while chars.startswith(body, at + times * len(body), stop):
            times += 1
        if times > 1 and times * len(body) > best[0] * best[1]:
            best = len(body), times
    return best
