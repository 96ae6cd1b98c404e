"""Keeping the garbage collector out of a run's results.

A tensor in a reference cycle dies whenever the collector runs, and its death changes what is fused, pinned
and freed. So a recorded run turns automatic collection off, and collects at points that only depend on how
much it has launched and allocated.

A full collection walks every object of every imported library. So after the first, which leaves the generations
depending on nothing but the run, most of those that launches bring on look only at what is new.
"""

import gc

_LAUNCHES = 2_000
_BYTES = 512 << 20
_YOUNG = 7  # collections of new objects between two full ones


class Collector:
    def __init__(self, in_charge: bool) -> None:
        self._in_charge = in_charge
        self._resume = False
        self._launches = self._bytes = 0
        self._young_left = 0

    def pause(self) -> None:
        if self._in_charge and gc.isenabled():
            gc.disable()
            self._resume = True

    def count(self, launches: int, size_bytes: int) -> None:
        self._launches += launches
        self._bytes += size_bytes

    def collect_if_due(self) -> None:
        if not self._in_charge or (self._launches < _LAUNCHES and self._bytes < _BYTES):
            return
        if self._young_left and self._bytes < _BYTES:
            self._launches, self._young_left = 0, self._young_left - 1
            gc.collect(1)
        else:
            self.collect()

    def collect(self) -> None:
        self._launches = self._bytes = 0
        self._young_left = _YOUNG
        gc.collect()

    def close(self) -> None:
        self._in_charge = False
        if self._resume:
            gc.enable()
