"""Vector clocks: for each queue, and the host, the last tick of its that is known to be in the past.

Ticks come from one counter, which starts at 1. A clock is never changed, so many may share it.
"""

from collections.abc import Mapping

Clock = Mapping[str, int]

NOTHING: Clock = {}
HOST = ""  # in place of a queue's name


def knows(clock: Clock, queue: str, tick: int) -> bool:
    return clock.get(queue, 0) >= tick


def ticked(clock: Clock, queue: str, tick: int) -> Clock:
    return {**clock, queue: tick}


def join(one: Clock, other: Clock) -> Clock:
    """What either knows."""
    if len(other) > 2 * len(one):
        one, other = other, one
    news = {queue: tick for queue, tick in other.items() if tick > one.get(queue, 0)}
    return {**one, **news} if news else one


def meet(one: Clock, other: Clock) -> Clock:
    """What both know."""
    return {queue: min(tick, other[queue]) for queue, tick in one.items() if queue in other}


def beyond(clock: Clock, floor: Clock) -> Clock:
    """Without what `floor` knows too."""
    return {queue: tick for queue, tick in clock.items() if tick > floor.get(queue, 0)}
