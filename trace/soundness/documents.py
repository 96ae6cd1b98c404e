"""The forms of the JSON in a trace: the facts about the run, and the columns that hold a list or an object.

A form is a type, a range of integers, `[form]` for a list, `{str: form}` for an object, or a tuple of forms for a list
of just that length. `object` is anything.
"""

import functools
import json
import math
from collections.abc import Iterable
from typing import Any

from kprof.trace import schema
from kprof.trace.errors import Impossible

LARGEST = 2**62 - 1  # so that the sum of two still fits 64 bits
MOST_PES, MOST_CUBES = 65_536, 4_096  # as on any device
_AMOUNT, _INTEGER = range(LARGEST + 1), range(-(2**63), 2**64)
_CUBE, _COUNT = range(MOST_CUBES), range(1, MOST_PES + 1)
_DEEPEST = 32
_MOST_AXES = 64  # as in NumPy
_CACHED_CHARACTERS = 200

COLUMNS: dict[type[Any], dict[str, object]] = {
    schema.Schedule: {"variables": {str: _INTEGER}, "signals": [str], "announced": {str: _INTEGER}},
    schema.Launch: {"scattered": [(_AMOUNT, str, range(2), _AMOUNT, _AMOUNT, _AMOUNT)]},
    schema.Copy: {"flows": [(_CUBE, _CUBE, _AMOUNT)]},
    schema.Buffer: {"shape": [_AMOUNT]},
    schema.Sample: {"shape": [_AMOUNT], "steps": [range(1, LARGEST)]},
    schema.Finding: {"source_ids": [_AMOUNT]},
}
_FACTS: dict[str, object] = {
    **dict.fromkeys(("target", "device", "clock", "values", "status", "error"), str),
    "description": {str: object},
    "overrides": {str: str},
    "host_fallbacks": {str: _AMOUNT},
    "notes": [str],
    "topology": (_COUNT, _COUNT, _COUNT),
    "time_ps": _AMOUNT,
}
_NEEDED_FACTS = ("status", "time_ps")


def facts(rows: Iterable[schema.Meta]) -> dict[str, Any]:
    """The table `meta`, parsed. Raises `Impossible`."""
    found = {key: _parsed(text, _FACTS.get(key, object), f"its fact {key!r:.60}") for key, text in rows}
    for key in _NEEDED_FACTS:
        if key not in found:
            raise Impossible(f"it lacks the fact {key!r}")
    chips, cubes, pes = found.get("topology", (1, 1, 1))
    if chips * cubes > MOST_CUBES or chips * cubes * pes > MOST_PES:
        raise Impossible("it has more cubes or PEs than any device")
    return found


def check_column(kind: Any, column: str, text: str) -> None:
    """Raises `Impossible`."""
    (_check_short if len(text) <= _CACHED_CHARACTERS else _check)(kind, column, text)


def _check(kind: Any, column: str, text: str) -> None:
    what = f"the {column} of one of its {schema.TABLES[kind]}"
    found = _parsed(text, COLUMNS[kind][column], what)
    if column == "shape" and (len(found) > _MOST_AXES or math.prod(found) > LARGEST):
        raise Impossible(f"{what} is too large")


_check_short = functools.lru_cache(maxsize=4096)(_check)


def _parsed(text: str, form: object, what: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise Impossible(f"{what} is not JSON") from None
    if not _fits(value, form, _DEEPEST):
        raise Impossible(f"{what} cannot be {text:.60}")
    return value


def _fits(value: Any, form: Any, room: int) -> bool:
    if form is object:
        if isinstance(value, list | dict):
            return room > 0 and _fits(value, [object] if isinstance(value, list) else {str: object}, room)
        return abs(value) < 1e40 if isinstance(value, int | float) else True  # a NaN is not
    if isinstance(form, range):
        return type(value) is int and value in form
    if isinstance(form, tuple):
        return type(value) is list and len(value) == len(form) and all(map(_fits, value, form, [room] * len(form)))
    if isinstance(form, list):
        return type(value) is list and all(_fits(each, form[0], room - 1) for each in value)
    if isinstance(form, dict):
        return type(value) is dict and all(_fits(each, form[str], room - 1) for each in value.values())
    return type(value) is form
