"""A place in an array, and the plane through it that is shown."""

from dataclasses import dataclass, replace
from typing import Self

from kprof.trace.arrays import Array


@dataclass(frozen=True)
class Slicing:
    shape: tuple[int, ...] = ()
    index: tuple[int, ...] = ()
    down: int | None = None  # the axes of the plane; a vector has no `across`, and a scalar neither
    across: int | None = None
    stepped: int | None = None  # the one of the others that the keys step along

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> Self:
        """The first element, in the plane of the last two axes that have any length."""
        shown = sorted(sorted(range(len(shape)), key=lambda axis: (shape[axis] > 1, axis))[-2:])
        return cls(shape, (0,) * len(shape), *shown).next_stepped()

    @property
    def size(self) -> tuple[int, int]:
        """The plane's rows and columns."""
        return self._both(self.shape, 1)

    @property
    def cell(self) -> tuple[int, int]:
        return self._both(self.index, 0)

    @property
    def fixed(self) -> tuple[int | None, ...]:
        """The index on each axis that is not shown."""
        return tuple(None if axis in (self.down, self.across) else at for axis, at in enumerate(self.index))

    def plane(self, array: Array) -> Array:
        if self.down is None or self.across is None:
            return array.reshape(-1, 1)
        plane: Array = array[tuple(slice(None) if at is None else at for at in self.fixed)]
        return plane.T if self.down > self.across else plane

    def at(self, row: int, column: int) -> Self:
        return self._on(self.down, row)._on(self.across, column)

    def step(self, by: int) -> Self:
        return self if self.stepped is None else self._on(self.stepped, self.index[self.stepped] + by)

    def next_stepped(self) -> Self:
        others = [axis for axis, at in enumerate(self.fixed) if at is not None]
        longer = [axis for axis in others if self.shape[axis] > 1] or others
        later = [axis for axis in longer if self.stepped is not None and axis > self.stepped]
        return replace(self, stepped=next(iter(later + longer), None))

    def turned(self, across: bool) -> Self:
        """With the next axis as its columns or as its rows. If that is the plane's other one, the two swap."""
        if self.down is None or self.across is None:
            return self
        own, other = (self.across, self.down) if across else (self.down, self.across)
        new = (own + 1) % len(self.shape)
        other = own if new == other else other
        turned = replace(self, down=other, across=new) if across else replace(self, down=new, across=other)
        return turned.next_stepped() if new == self.stepped else turned

    def _on(self, axis: int | None, at: int) -> Self:
        if axis is None:
            return self
        return replace(self, index=(*self.index[:axis], max(0, min(at, self.shape[axis] - 1)), *self.index[axis + 1 :]))

    def _both(self, of: tuple[int, ...], otherwise: int) -> tuple[int, int]:
        return otherwise if self.down is None else of[self.down], otherwise if self.across is None else of[self.across]
