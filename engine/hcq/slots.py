"""The slots through which queues read a linked schedule: a word for each address, and its own signals."""

from array import array
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kprof.engine.hcq.signal import Signal

RING_WORDS = 1 << 16


@dataclass(eq=False)
class Slots:
    words: memoryview
    signals: dict[str, Signal]  # by the queue whose progress each one counts
    ring_offset: int | None = None  # of its words, if those are borrowed
    lent: bool = False  # the ring waits to have it back


def own_words(count: int) -> memoryview:
    return memoryview(array("q", bytes(8 * count)))


class Ring:
    """Lends slots to one-shot links. Words go round in order, and signals are lent in the order of their return.

    It never waits: a queue may be held up until the script goes on. If the next words are still in flight, the
    link gets words of its own; and if every signal is, the ring grows by one.
    """

    def __init__(self, new_signal: Callable[[str], Signal], size: int = RING_WORDS) -> None:
        self._new_signal = new_signal
        self._words = own_words(size)
        self._loans: deque[Slots] = deque()  # of words, oldest first
        self._next = 0
        self._signals: dict[str, deque[Signal]] = defaultdict(deque)

    def borrow(self, count: int, queues: Iterable[str]) -> Slots:
        signals = {
            queue: self._signals[queue].popleft() if self._signals[queue] else self._new_signal(f"{queue}.slot")
            for queue in queues
        }
        start = self._room(count) if count else None
        if start is None:
            return Slots(own_words(count), signals, lent=True)
        self._next = start + count
        self._loans.append(Slots(self._words[start : self._next], signals, start, lent=True))
        return self._loans[-1]

    def take_back(self, slots: Slots) -> None:
        """Its schedule's last command has ended."""
        slots.lent = False
        for queue, signal in slots.signals.items():
            self._signals[queue].append(signal)
        while self._loans and not self._loans[0].lent:
            self._loans.popleft()

    def _room(self, count: int) -> int | None:
        size = len(self._words)
        oldest = self._loans[0].ring_offset if self._loans else None
        if oldest is not None and oldest >= self._next:  # the loans have gone round, and the gap is between them
            return self._next if self._next + count <= oldest else None
        if self._next + count <= size:
            return self._next
        return 0 if count <= (size if oldest is None else oldest) else None
