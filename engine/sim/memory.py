"""Device memory: a virtual address space, an HBM for each cube, and the mapping between them."""

import bisect
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kprof.engine.core.dtypes import Array, DType
from kprof.engine.sim.device import Device

ALIGNMENT = 256
_VIRTUAL_START, _VIRTUAL_END = 1 << 32, 1 << 62  # small integers are never mapped


class FreeList:
    """First fit over a range of addresses. Neighbours merge as they are freed."""

    def __init__(self, start: int, end: int) -> None:
        self.blocks = [(start, end)]

    def take(self, size: int) -> int | None:
        for at, (start, end) in enumerate(self.blocks):
            if end - start >= size:
                self.blocks[at : at + 1] = [(start + size, end)] if end - start > size else []
                return start
        return None

    def give(self, start: int, size: int) -> None:
        end = start + size
        first = stop = bisect.bisect(self.blocks, (start, end))
        if first and self.blocks[first - 1][1] == start:
            first -= 1
            start = self.blocks[first][0]
        if stop < len(self.blocks) and self.blocks[stop][0] == end:
            end = self.blocks[stop][1]
            stop += 1
        self.blocks[first:stop] = [(start, end)]


@dataclass(eq=False)
class Mapping:
    """A contiguous virtual range and the physical range behind it."""

    address: int
    size_bytes: int
    hbm: int  # the number of its cube
    physical: int
    typed: dict[DType, Array] = field(default_factory=dict)  # views of `data`, kept for tile kernels

    @cached_property
    def data(self) -> Array:
        """Its bytes, which the host only pays for once they are touched."""
        return np.zeros(self.size_bytes, np.uint8)


class Memory:
    """Every PE's MMU translates through this one table."""

    def __init__(self, device: Device) -> None:
        self.virtual = FreeList(_VIRTUAL_START, _VIRTUAL_END)
        self.physical = [FreeList(0, device.hbm.capacity) for _ in range(device.chips * device.cubes)]
        self.used_bytes = 0
        self._addresses: list[int] = []
        self._mappings: dict[int, Mapping] = {}

    def allocate(self, size_bytes: int) -> Mapping | None:
        """Map a new range into the first HBM that has room; `None` if none has."""
        size = _padded(size_bytes)
        for hbm, free in enumerate(self.physical):
            physical = free.take(size)
            if physical is not None:
                address = self.virtual.take(size)
                assert address is not None
                bisect.insort(self._addresses, address)
                self._mappings[address] = Mapping(address, size_bytes, hbm, physical)
                self.used_bytes += size
                return self._mappings[address]
        return None

    def free(self, mapping: Mapping) -> None:
        size = _padded(mapping.size_bytes)
        del self._addresses[bisect.bisect_left(self._addresses, mapping.address)]
        del self._mappings[mapping.address]
        self.virtual.give(mapping.address, size)
        self.physical[mapping.hbm].give(mapping.physical, size)
        self.used_bytes -= size

    def translate(self, address: int, size_bytes: int) -> Mapping:
        """The mapping that holds the whole range. Raises `LookupError` if none does."""
        at = bisect.bisect(self._addresses, address)
        mapping = self._mappings[self._addresses[at - 1]] if at else None
        if mapping is None or address + size_bytes > mapping.address + mapping.size_bytes:
            raise LookupError(f"{size_bytes} bytes at {address:#x} are not mapped")
        return mapping


def _padded(size_bytes: int) -> int:
    return -(-max(size_bytes, 1) // ALIGNMENT) * ALIGNMENT
