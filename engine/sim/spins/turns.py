"""Watching the polls of a loop until its turns are known to repeat."""

from types import FrameType

from kprof.engine.core.site import is_library, is_own
from kprof.engine.sim.spins import loops
from kprof.engine.sim.spins.state import LONGEST, Known, Opaque, Snapshot, activation

FIRST_LOOK = 256  # polls. A loop that makes fewer is never looked at.
_REPEATS = LONGEST + 4  # a `for` over equal items repeats too, but not this often
_SHARE = 32  # a look that finds no repeat ends within this fraction of the polls so far, and the next is twice as late


class Turns:
    """It errs one way only: a loop that it cannot see through goes on."""

    def __init__(self, known: Known, is_shared: bool) -> None:
        self._known, self._is_shared = known, is_shared
        self._polls, self._look_at = 0, FIRST_LOOK
        self._first: tuple[object, object] | None = None  # the place from which turns are counted, and the state there
        self._repeats = self._misses = 0

    @property
    def is_looking(self) -> bool:
        return self._polls >= self._look_at

    def disturb(self, move: bool = False) -> None:
        """Something outside the loop's variables has changed. With `move`, turns are counted from the next poll."""
        self._repeats = 0
        if move:
            self._first = None

    def repeat(self, frame: FrameType, reading: object) -> bool:
        """Count a poll from a frame, which found `reading`. Is the loop sure to go on until that changes?"""
        self._polls += 1
        if self._polls < self._look_at:
            return False
        self._misses += 1
        try:
            if self._misses <= self._look_at // _SHARE:
                self._compare(frame, reading)
                return not self._misses and self._repeats >= _REPEATS
        except Opaque:
            pass
        self._look_at, self._first, self._repeats, self._misses = 2 * self._polls, None, 0, 0
        return False

    def _compare(self, innermost: FrameType, reading: object) -> None:
        frames, loop = _up_to_loop(innermost)
        place = activation(frames[-1]), [(frame.f_code, frame.f_lasti) for frame in frames]
        if loop.is_entry:
            return self.disturb(move=True)
        if self._first and self._first[0] != place:
            return None
        snapshot = Snapshot(loop.attributes, self._known, self._is_shared)
        inner = [snapshot.of_frame(frame, None) for frame in frames[:-1]]
        state = snapshot.of(reading), inner, snapshot.of_frame(frames[-1], loop.names)
        if self._first is None:
            self._first = place, state
        elif state == self._first[1]:
            self._repeats, self._misses = self._repeats + 1, 0
        return None


def _up_to_loop(frame: FrameType | None) -> tuple[list[FrameType], loops.Loop]:
    """The user's frames, from the one that polls to the nearest that is in a `while`."""
    while frame and (is_own(frame) or frame.f_globals.get("__name__") == "contextlib"):
        frame = frame.f_back
    frames = []
    while frame and not is_own(frame) and not is_library(frame.f_code.co_filename):
        frames.append(frame)
        if loop := loops.around(frame.f_code, frame.f_lasti):
            return frames, loop
        frame = frame.f_back
    raise Opaque
