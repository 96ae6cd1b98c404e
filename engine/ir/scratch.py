"""The host memory in which the oracle keeps its intermediate values."""

import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.errors import ProgramError

Allocator = Callable[[int], Any]  # from a number of bytes to a writable buffer; dropping the buffer frees it

ALIGNMENT = 64


class Pool:
    """Lends blocks to runs. It keeps no more of them than were ever lent at once, within `idle_bytes`."""

    def __init__(self, allocator: Allocator, idle_bytes: float = math.inf) -> None:
        self.allocator = allocator
        self._idle_bytes = idle_bytes
        self._idle: list[Array] = []  # smallest first
        self._lock = threading.Lock()

    def take(self, size_bytes: int) -> Array:
        with self._lock:
            for at, block in enumerate(self._idle):
                if len(block) >= size_bytes:
                    return self._idle.pop(at)
            del self._idle[-1:]  # the new block takes its place
        return self._allocate(size_bytes)

    def give(self, block: Array) -> None:
        with self._lock:
            self._idle = sorted([*self._idle, block], key=len)
            while sum(map(len, self._idle)) > self._idle_bytes:
                self._idle.pop()

    def _allocate(self, size_bytes: int) -> Array:
        wanted = size_bytes + ALIGNMENT
        given = self.allocator(wanted)
        try:
            block = np.frombuffer(given, np.uint8)
        except (TypeError, ValueError, BufferError):
            raise ProgramError(f"an allocator must give a contiguous buffer, not {type(given).__name__}") from None
        if len(block) < wanted or not block.flags.writeable:
            kind = "writable" if block.flags.writeable else "read-only"
            raise ProgramError(
                f"the allocator was asked for {wanted} writable bytes, and gave {len(block)} {kind} ones"
            )
        return block[-block.ctypes.data % ALIGNMENT :]


SHARED = Pool(lambda size_bytes: np.empty(size_bytes, np.uint8), idle_bytes=256 * 2**20)
