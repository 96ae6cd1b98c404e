"""What a test's `kprof` markers say, checked before the test runs."""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pytest

from kprof.engine.runtime.context import DEFAULT_DEVICE
from kprof.engine.sim.units import parse_bytes
from kprof.trace import budgets, text
from kprof.trace.budgets import Budget
from kprof.trace.keeping import Choice

CHECKED_KINDS = ("race", "undefined-read", "overflow", "nan")  # found only with `check`
_KINDS = ("out-of-bounds", "deadlock", "assertion", "out-of-memory", *CHECKED_KINDS)
_USUAL_GROWTH = budgets.parse("2%")
_AGAINST_BASELINE = ("max_slowdown", "max_memory_growth", "region")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The fields are named as the marker's keys."""

    device: str = DEFAULT_DEVICE
    overrides: Mapping[str, object] = field(default_factory=dict)
    check: bool = False
    values: bool = True
    detail: str | None = None
    max_time: int | None = None  # picoseconds
    max_memory: int | None = None  # bytes
    max_findings: int | None = None
    expect: tuple[str, ...] = ()
    allow: tuple[str, ...] = ()
    baseline: bool | str = False
    max_slowdown: Budget = _USUAL_GROWTH
    max_memory_growth: Budget = _USUAL_GROWTH
    region: str | None = None

    @property
    def budgets_figures(self) -> bool:
        return self.max_time is not None or self.max_memory is not None or bool(self.baseline)


def settings_of(item: pytest.Item) -> Settings:
    """Keys add up from the module to the parameter, and the nearest wins. A mistake is a `ValueError`."""
    given: dict[str, object] = {}
    for marker in (each for node in item.listchain() for each in node.own_markers if each.name == "kprof"):
        if marker.args:
            raise ValueError(f'it takes only keywords, as in device="npu-x4", not {marker.args[0]!r}')
        given |= marker.kwargs
    read = {key: each for key, value in given.items() if (each := _read(key, value)) is not None}
    if any(key in read for key in _AGAINST_BASELINE) and "baseline" not in given:
        read["baseline"] = True
    return Settings(**read)


def _read(key: str, value: object) -> Any:
    """`None` takes back what an outer marker said."""
    if key not in _READERS:
        raise ValueError(_unknown("key", key, _READERS))
    try:
        return None if value is None else _READERS[key](value)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None


def _unknown(what: str, word: object, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(str(word), known, 1, 0.5)
    guess = f"; did you mean {close[0]!r}?" if close else "."
    return f"there is no {what} {word!r}{guess} The {what}s are {', '.join(known)}."


def _of_type(kind: type, wanted: str) -> Callable[[Any], Any]:
    def read(value: object) -> object:
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, kind):
            raise ValueError(f"{value!r} is not {wanted}")
        return value

    return read


def _with_unit(parse: Callable[[str], object], example: str) -> Callable[[object], object]:
    def read(value: object) -> object:
        if not isinstance(value, str):
            raise ValueError(f'{value!r} is ambiguous without a unit: write a string, as in "{example}"')
        return parse(value)

    return read


def _count(value: object) -> int:
    if type(value) is not int or value < 0:
        raise ValueError(f"{value!r} is not a count, such as 0")
    return value


def _kinds(value: object) -> tuple[str, ...]:
    kinds = tuple(value) if isinstance(value, list | tuple | set | frozenset) else (value,)
    for kind in kinds:
        if kind not in _KINDS:
            raise ValueError(_unknown("kind", kind, _KINDS))
    return tuple(sorted(kinds))


_flag = _of_type(bool, "True or False")
_percentage = _with_unit(budgets.parse, "2%")
_READERS: dict[str, Callable[[Any], object]] = {
    "device": _of_type(str, "a device's name or file"),
    "overrides": _of_type(Mapping, 'a dict, such as {"pe.scratchpad": "512 KiB"}'),
    "check": _flag,
    "values": _flag,
    "detail": lambda level: Choice(level).level,
    "max_time": _with_unit(text.parse_time, "1.5 ms"),
    "max_memory": _with_unit(parse_bytes, "2 MiB"),
    "max_findings": _count,
    "expect": _kinds,
    "allow": _kinds,
    "baseline": lambda value: value if isinstance(value, bool) else _of_type(str, "True or a file")(value),
    "max_slowdown": _percentage,
    "max_memory_growth": _percentage,
    "region": _of_type(str, "a region's name"),
}
