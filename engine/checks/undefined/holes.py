"""The bytes of one buffer that hold no value."""

import math
from collections.abc import Sequence

import numpy as np

from kprof.engine.checks.undefined.causes import Cause
from kprof.engine.core.dtypes import Array
from kprof.engine.hcq.buffers import BufferSpec

_MOST_TAGS = 256
_SCANNED = 1 << 16  # cells at a time, in the search for one that is still undefined


class Holes:
    """A tag for each cell of `grain` bytes: 0 if it is defined, and otherwise the number of its cause.

    A cell is an element, until something accesses less than one. While all have one tag there is no array.
    """

    __slots__ = ("_fill", "_tags", "_witness", "causes", "grain", "is_used", "spec")

    def __init__(self, spec: BufferSpec, cause: Cause | None) -> None:
        self.spec, self.grain = spec, spec.dtype.itemsize
        self.causes = {1: cause} if cause else {}
        self.is_used = False  # something has read the buffer since undefined values were stored in it
        self._fill = len(self.causes)
        self._tags: Array | None = None
        self._witness = 0  # the cell that was last found undefined

    @property
    def whole(self) -> Cause | None:
        """The cause of every byte, if it has had no array yet."""
        return self.causes.get(self._fill) if self._tags is None else None

    @property
    def is_empty(self) -> bool:
        """A buffer that is filled in order is scanned once in all, however often this is asked."""
        tags = self._tags
        if tags is None:
            return not (self._fill and self.spec.size_bytes)
        if self._witness < len(tags) and tags[self._witness]:
            return False
        for start in (*range(self._witness, len(tags), _SCANNED), *range(0, self._witness, _SCANNED)):
            if (part := tags[start : start + _SCANNED]).any():
                self._witness = start + len(part) - 1 - int(np.argmax(part[::-1] != 0))
                return False
        return True

    def tags(self, grain: int) -> Array:
        """With cells of this size. One is undefined if any of its bytes is."""
        if self._tags is None:
            self._tags = np.full(self.spec.size_bytes // grain, self._fill, np.uint8)
        elif grain != self.grain:
            common = math.gcd(grain, self.grain)
            self._tags = self._tags.repeat(self.grain // common).reshape(-1, grain // common).max(1)
        self.grain = grain
        return self._tags

    def window(self, start: int, itemsize: int, shape: Sequence[int], strides: Sequence[int]) -> Array:
        """The tags of a strided view, with a last axis for the cells of an element. All counts are of bytes."""
        grain = math.gcd(self.grain, start, itemsize, *strides)
        steps = (*(stride // grain for stride in strides), 1)
        return np.ndarray((*shape, itemsize // grain), np.uint8, self.tags(grain), start // grain, steps)

    def span(self, start: int, size_bytes: int) -> Array:
        return self.window(start, size_bytes, (), ())

    def cells(self, offsets: Array, itemsize: int) -> tuple[Array, Array]:
        """The tags, and the index into them of the elements at some offsets, with a last axis as in `window`."""
        grain = math.gcd(self.grain, itemsize, int(np.bitwise_or.reduce(offsets, None)))
        return self.tags(grain), (offsets // grain)[..., None] + np.arange(itemsize // grain)

    def cause_at(self, offset: int, size_bytes: int) -> Cause:
        if self._tags is None:
            return self.causes[self._fill]
        return self.causes[int(self._tags[offset // self.grain : -(-(offset + size_bytes) // self.grain)].max())]

    def first(self, start: int, size_bytes: int) -> tuple[int, int] | None:
        """The offset of the first undefined byte in a range, and how many it has."""
        if self._tags is None:
            return (start, size_bytes) if self._fill and size_bytes else None
        tags = self.span(start, size_bytes) if size_bytes else self._tags[:0]
        count = int(np.count_nonzero(tags))
        return (start + int(np.argmax(tags != 0)) * self.grain, count * self.grain) if count else None

    def tag(self, cause: Cause) -> np.uint8:
        """The tag for a cause. Those that no cell has are used again, so a long run keeps few."""
        self.is_used = False
        if len(self.causes) >= _MOST_TAGS - 1:
            counts = np.bincount(self.tags(self.grain), minlength=_MOST_TAGS)
            self.causes = {tag: each for tag, each in self.causes.items() if counts[tag]}
        found = next((tag for tag in range(1, _MOST_TAGS) if self.causes.get(tag, cause) == cause), _MOST_TAGS - 1)
        self.causes[found] = cause
        return np.uint8(found)

    def wrote(self, writer: str, line: tuple[str, int] | None) -> None:
        """Remember who left the rest unwritten."""
        if (own := self.causes.get(1)) and not own.reader:
            own.origin.writer, own.origin.writer_line = writer, line

    def given_to_device(self) -> "Holes":
        for cause in self.causes.values():
            cause.origin.is_the_hosts = False
        return self

    def copy(self) -> "Holes":
        made = Holes(self.spec, None)
        made.causes, made.grain, made._fill = dict(self.causes), self.grain, self._fill
        made._tags = None if self._tags is None else self._tags.copy()
        return made
