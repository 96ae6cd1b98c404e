"""Signals: the only way in which queues, and the host, wait for each other."""

from array import array
from collections.abc import Callable

from kprof.trace import schema
from kprof.trace.writer import Recorder

Mark = tuple["Signal", int]  # a signal, and the value to wait for


class Signal:
    """A value, and the time at which it was set. A wait passes at or above its value.

    It lies in memory, where a host function can reach it: its value, and then, for a timeline, the value that
    has been announced, which it holds once all that was submitted is done.
    """

    def __init__(
        self, recorder: Recorder, name: str, value: int, now_ps: int, changed: "Callable[[Signal, int], None]"
    ) -> None:
        self._changed = changed  # called with its old value
        self.id = recorder.next_id(schema.Signal)
        self.name, self.time_ps = name, now_ps
        self._words = array("q", (value, value))
        self.address = self._words.buffer_info()[0]
        self._recorder = recorder
        self._waiters: list[tuple[int, Callable[[int], object]]] = []
        recorder.put(schema.Signal(self.id, name, value, now_ps))

    @property
    def value(self) -> int:
        return self._words[0]

    def set(self, value: int, now_ps: int, command_id: int | None) -> None:
        old, self._words[0], self.time_ps = self.value, value, now_ps
        self._changed(self, old)
        change = schema.SignalChange(self._recorder.next_id(schema.SignalChange), self.id, value, now_ps, command_id)
        self._recorder.put(change)
        released = [release for wanted, release in self._waiters if wanted <= value]
        self._waiters = [waiter for waiter in self._waiters if waiter[0] > value]
        for release in released:
            release(change.id)

    def when(self, value: int, release: Callable[[int], object]) -> None:
        """Call `release` with the id of the next change that reaches `value`."""
        self._waiters.append((value, release))

    def forget(self, release: Callable[[int], object]) -> None:
        self._waiters = [waiter for waiter in self._waiters if waiter[1] is not release]
