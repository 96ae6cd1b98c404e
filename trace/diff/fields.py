"""The values of a JSON object that anyone may have written, each checked as it is read."""

import functools
import sys
from collections.abc import Iterator
from typing import Any

from kprof.trace.reader import Location

_MOST = 2**80  # far past any run, and still a float when multiplied
_DEEPEST = 8  # sections within sections of a device

# A long run has few lines, so its kernels share them.
_location = functools.lru_cache(maxsize=4096)(Location)


class Malformed(Exception):
    """The message names the key, as in `kernels[3].flops is missing`."""


class Fields:
    def __init__(self, members: dict[str, Any], parent: "Fields | None" = None, key: str = "", at: int = -1) -> None:
        self._members, self._parent, self._key, self._at = members, parent, key, at

    def __contains__(self, key: str) -> bool:
        return self._members.get(key) is not None

    def text(self, key: str) -> str:
        value = self._members.get(key)
        if type(value) is not str:
            raise self._wrong(key, "text")
        return sys.intern(value)

    def flag(self, key: str) -> bool:
        value = self._members.get(key)
        if type(value) is not bool:
            raise self._wrong(key, "true or false")
        return value

    def count(self, key: str) -> int:
        value: Any = self._members.get(key)
        if type(value) not in (int, float) or not 0 <= value <= _MOST or value % 1:
            raise self._wrong(key, "a whole number from 0 up")
        return int(value)

    def time_ps(self, key: str) -> int:
        """Nanoseconds were picoseconds over 1,000, and rounding gives those back."""
        value: float = self._members.get(key, -1)
        if type(value) not in (int, float) or not 0 <= value <= _MOST:
            raise self._wrong(key, "a time from 0 up")
        return round(value * 1000)

    def inner(self, key: str) -> "Fields":
        value = self._members.get(key)
        if type(value) is not dict:
            raise self._wrong(key, "an object")
        return Fields(value, self, key)

    def items(self, key: str) -> Iterator["Fields"]:
        value = self._members.get(key)
        if not isinstance(value, list | Iterator):
            raise self._wrong(key, "a list")
        for at, item in enumerate(value):
            if type(item) is not dict:
                raise Malformed(f"{self._name(key)}[{at}] is not an object")
            yield Fields(item, self, key, at)

    def settings(self, key: str, depth: int = 0) -> dict[str, str]:
        """An object's values as text, by dotted name."""
        inner = self.inner(key)
        found: dict[str, str] = {}
        for name, value in inner._members.items():
            if type(value) is dict and depth < _DEEPEST:
                found |= {f"{name}.{rest}": each for rest, each in inner.settings(name, depth + 1).items()}
            elif isinstance(value, str | int | float):
                found[name] = str(value).removesuffix(".0") if type(value) is float else str(value)
        return found

    def shape(self) -> str:
        value = self._members.get("shape")
        if type(value) is not list or not all(type(size) in (int, str) for size in value):
            raise self._wrong("shape", "a list of sizes")
        return f"[{', '.join(map(str, value))}]"

    def source(self) -> Location | None:
        return self.inner("source").location() if "source" in self else None

    def location(self) -> Location:
        return _location(self.text("path" if "path" in self else "file"), self.count("line"))

    def _name(self, key: str) -> str:
        if self._parent is None:
            return key
        return f"{self._parent._name(self._key)}{f'[{self._at}]' * (self._at >= 0)}.{key}"

    def _wrong(self, key: str, kind: str) -> Malformed:
        return Malformed(f"{self._name(key)} is {f'not {kind}' if key in self._members else 'missing'}")
