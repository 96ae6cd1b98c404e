"""A fuzzer's bytes, read as a series of decisions."""

from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Choices:
    """Once the bytes are spent, each decision is the first."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    def take(self, count: int) -> bytes:
        taken, self._data = self._data[:count], self._data[count:]
        return taken

    def below(self, limit: int) -> int:
        return int.from_bytes(self.take(1 if limit <= 256 else 4), "little") % limit

    def of(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def edited(self, text: bytes, words: Sequence[bytes]) -> bytes:
        """`text` with a few stretches replaced, by one of `words` or by any bytes."""
        for _ in range(1 + self.below(4)):
            at = self.below(len(text) + 1)
            new = self.of(words) if self.below(4) else self.take(self.below(8))
            text = text[:at] + new + text[at + self.of((0, 0, 1, 2, 5, 40)) :]
        return text
