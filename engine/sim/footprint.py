"""The elements that one access of a kernel covers, in the one form that the checks take from every language."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.sim.memory import Mapping


@dataclass(slots=True)
class Footprint:
    """Its active lanes: a window of `shape` and `strides` from `address` or, if they are given, `offsets` from it.

    Strides and offsets count bytes. Values and flags that go with a footprint broadcast to `shape`.
    """

    name: str  # the argument, as the kernel's author calls it
    origin: int  # the address of the argument's element 0, so that a message can say `name[17]`
    mapping: Mapping
    itemsize: int
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] = ()
    offsets: Array | None = None  # of that shape

    def addresses(self) -> Array:
        """Where each lane's element begins."""
        found = np.zeros(self.shape, np.int64) if self.offsets is None else self.offsets.astype(np.int64)
        for axis, stride in enumerate(self.strides):
            found += (np.arange(self.shape[axis]) * stride).reshape(-1, *[1] * (len(self.shape) - axis - 1))
        return found + self.address


@lru_cache(maxsize=4096)
def reach(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, int]:
    """How far strides lead below the first element, and above it."""
    steps = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(step for step in steps if step < 0), sum(step for step in steps if step > 0)
