"""SimPy's event loop, with greenlets as a second kind of process."""

from collections.abc import Callable
from heapq import heappush, heappushpop

import simpy
from greenlet import greenlet


class Turn(simpy.Event):
    """The event that resumes one greenlet. It is scheduled again and again, with one priority."""

    def __init__(self, clock: "Clock", priority: int) -> None:
        super().__init__(clock)
        self._ok = True
        self.priority = simpy.events.EventPriority(priority)
        self.greenlet: greenlet | None = None


class Clock(simpy.Environment):
    """Turns at one instant come after SimPy's own events, in order of priority. No two share a priority."""

    def start(self, turn: Turn, time_ps: int, main: Callable[[], None]) -> None:
        def enter(_: simpy.Event) -> None:
            turn.greenlet = greenlet(main)  # made here, so that its parent is whoever steps the loop
            turn.greenlet.switch()

        turn.callbacks = [enter]
        heappush(self._queue, (time_ps, turn.priority, 0, turn))

    def at_once(self) -> simpy.Event:
        """An event that comes before all others, so that waiting for it changes no order."""
        event = self.event()
        event._ok, event._value = True, None
        self.schedule(event, simpy.events.URGENT)
        return event

    def resume(self, turn: Turn, time_ps: int) -> None:
        """Schedule a greenlet that has suspended itself."""
        turn.callbacks = [turn.greenlet.switch]  # type: ignore[union-attr]
        heappush(self._queue, (time_ps, turn.priority, 0, turn))

    def suspend(self, turn: Turn) -> None:
        turn.greenlet.parent.switch()  # type: ignore[union-attr]

    def reach(self, turn: Turn, time_ps: int) -> None:
        """From the turn's greenlet: return once everything that comes before `time_ps` has happened."""
        queue = self._queue
        if not queue or time_ps < queue[0][0]:
            return
        first = queue[0][3]
        if type(first) is Turn and first.greenlet is not None:
            # Straight from one greenlet to the next: going through the loop would double the cost of a command.
            if turn.callbacks is None:
                turn.callbacks = [turn.greenlet.switch]
            self._now, _, _, following = heappushpop(queue, (time_ps, turn.priority, 0, turn))
            if following is not turn:
                first.greenlet.switch()
        else:
            self.resume(turn, time_ps)
            self.suspend(turn)
