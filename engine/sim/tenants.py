"""Which buffer lies at an address, or used to: what an out-of-bounds finding needs to say where an access went."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line, describe

REMEMBERED = 4096  # freed buffers. An older one's addresses still fault, but it is no longer named.


class Tenant(NamedTuple):
    """A buffer, by what a message says of it. It holds none of its memory."""

    name: str
    address: int
    size_bytes: int
    itemsize: int
    line: Line | None  # where it was made
    is_temporary: bool


class Landing(NamedTuple):
    """Where a stray access went."""

    text: str  # follows "it lands": `in y[3], another buffer, made at model.py:7`
    line: Line | None = None  # where that buffer was made
    is_freed: bool = False


class Tenants:
    """A buffer is live from its allocation or, for a temporary, its first command, until its last command ends."""

    def __init__(self) -> None:
        self._live: dict[int, dict[int, Tenant]] = {}  # by their allocation's address, and then by id
        self._arenas: dict[int, tuple[str, int]] = {}  # each live one's name and end
        self._freed: deque[Tenant] = deque(maxlen=REMEMBERED)

    def open(self, address: int, size_bytes: int, arena: str = "") -> None:
        """An allocation begins: an arena's, if it is named."""
        self._live[address] = {}
        if arena:
            self._arenas[address] = arena, address + size_bytes

    def close(self, address: int) -> None:
        del self._live[address]
        self._arenas.pop(address, None)

    def enter(self, allocation: int, id: int, tenant: Tenant) -> None:
        self._live[allocation][id] = tenant

    def leave(self, allocation: int, id: int) -> None:
        if tenant := self._live[allocation].pop(id, None):
            self._freed.append(tenant)

    def holding(self, allocation: int, start: int, stop: int) -> Tenant | None:
        """The live buffer of an allocation that holds all of a range."""
        for tenant in self._live.get(allocation, {}).values():
            if tenant.address <= start and stop <= tenant.address + tenant.size_bytes:
                return tenant
        return None

    def at(self, address: int) -> Tenant | None:
        """The live buffer that holds a byte."""
        return next((each for each in self._all_live() if 0 <= address - each.address < each.size_bytes), None)

    def landing(self, addresses: Array | int, origin: int | None = None) -> Landing:
        """Where the bytes at `addresses` lie: in a live buffer if any does, or else in a freed one, a gap or nothing.

        `origin` is an address in the argument that they were meant for, whose own buffer may be larger than it.
        """
        stray = np.unique(np.clip(np.asarray(addresses), 0, np.iinfo(np.int64).max).astype(np.int64))
        own = None if origin is None else self.at(origin)
        live = sorted(self._all_live(), key=lambda each: (each is own, each.address))
        for tenants, is_freed in ((live, False), (reversed(self._freed), True)):
            for tenant in tenants:
                if (address := _first(stray, tenant.address, tenant.address + tenant.size_bytes)) is not None:
                    element = f"{tenant.name}[{(address - tenant.address) // tenant.itemsize}]"
                    what = (
                        _WHAT[is_freed, tenant.is_temporary] if tenant is not own else "the tensor that it is part of"
                    )
                    made = f", made at {describe(tenant.line)}" if tenant.line else ""
                    return Landing(f"in {element}, {what}{made}", tenant.line, is_freed)
        for start, (name, stop) in self._arenas.items():
            if _first(stray, start, stop) is not None:
                return Landing(f"in a gap of the arena {name}")
        return Landing("in no buffer")

    def _all_live(self) -> Iterator[Tenant]:
        return (tenant for tenants in self._live.values() for tenant in tenants.values())


#: By whether it is freed, and whether it is a temporary.
_WHAT = {
    (False, False): "a neighbouring buffer",
    (False, True): "a neighbouring temporary",
    (True, False): "a freed buffer",
    (True, True): "a freed temporary",
}


def _first(ordered: Array, start: int, stop: int) -> int | None:
    at = int(np.searchsorted(ordered, start))
    return int(ordered[at]) if at < ordered.size and ordered[at] < stop else None
