"""The axes of a sweep, and the points that they span."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from kprof.engine.core.errors import DeviceError
from kprof.engine.sim.device import load_device
from kprof.session.request import Request
from kprof.sweep import SweepError

Kind = Literal["device", "set", "dim", "input", "arg"]

MOST_POINTS = 10_000
_FORMS: dict[Kind, str] = {
    "device": "A,B, as in npu,npu-x4",
    "set": "KEY=A,B,C, as in pe.scratchpad=256KiB,1MiB",
    "dim": "NAME=A,B,C with sizes, as in batch=1,8",
    "input": "NAME=A.npy,B.npy",
    "arg": "NAME=A,B,C, as in batch=1,2,4",
}
_PLACE = re.compile(r"\{([\w.-]+)\}")
# How a device refuses a value that is well written, and that no machine can have.
_IMPOSSIBLE = re.compile(r"must be from |should be (greater|less) than|and the limit is ")


@dataclass(frozen=True)
class Axis:
    kind: Kind
    name: str
    values: tuple[str, ...]


@dataclass(frozen=True)
class Point:
    values: tuple[str, ...]  # one for each axis
    request: Request
    measured: bool  # its times are real ones, which other work on the machine would spoil


def parse_axis(kind: Kind, word: str) -> Axis:
    r"""From what follows the option `--kind`. Commas part the values, and `\,` is a comma within one."""
    name, equals, listed = ("device", "=", word) if kind == "device" else word.partition("=")
    values = [each.replace("\\,", ",").strip() for each in re.split(r"(?<!\\),", listed)]
    if kind == "dim" and all(each.isdecimal() and len(each) <= 18 for each in values):
        values = [str(int(each)) for each in values]
    elif kind == "dim" or not (equals and name.strip(" -")) or not (any if kind == "arg" else all)(values):
        raise SweepError(f"--{kind} takes {_FORMS[kind]}, not {word!r}")
    return Axis(kind, name.strip(), tuple(dict.fromkeys(values)))


def span(base: Request, axes: Sequence[Axis]) -> list[Point]:
    """Every combination, with the last axis changing fastest. The first axis is that of the devices."""
    for (kind, name), same in itertools.groupby(sorted((axis.kind, axis.name) for axis in axes)):
        if len(list(same)) > 1:
            raise SweepError(f"--{kind} gives {name} twice; list all its values at once, as in {name}=A,B")
    if (count := math.prod(len(axis.values) for axis in axes)) > MOST_POINTS:
        product = " × ".join(f"{len(axis.values):,}" for axis in axes if len(axis.values) > 1)
        raise SweepError(f"that is {count:,} points ({product}), and the limit is {MOST_POINTS:,}; list fewer values")
    _check_arguments(base.args, [axis for axis in axes if axis.kind == "arg"])
    measured = {device: _is_measured(device) for device in axes[0].values}
    for axis in axes:
        if axis.kind == "set":
            _check_setting(axis, axes[0].values)
    return [
        Point(values, _request(base, axes, values), measured[values[0]])
        for values in itertools.product(*(axis.values for axis in axes))
    ]


def _request(base: Request, axes: Sequence[Axis], values: Sequence[str]) -> Request:
    def chosen(kind: Kind) -> dict[str, str]:
        return {axis.name: value for axis, value in zip(axes, values, strict=True) if axis.kind == kind}

    return replace(
        base,
        device=values[0],
        overrides=chosen("set"),
        dims={name: int(size) for name, size in chosen("dim").items()},
        inputs=chosen("input"),
        args=list(_arguments(base.args, chosen("arg"))),
    )


def _arguments(words: Sequence[str], chosen: dict[str, str]) -> Iterator[str]:
    """A value goes where `{NAME}` is, or else to the end as an option. A word that it leaves empty is dropped."""
    for word in words:
        if (filled := _PLACE.sub(lambda place: chosen.get(place[1], place[0]), word)) or not word:
            yield filled
    for name, value in chosen.items():
        if name not in _places(words):
            yield from (name if name.startswith("-") else f"--{name}", value)


def _places(words: Sequence[str]) -> list[str]:
    return [name for word in words for name in _PLACE.findall(word)]


def _check_arguments(words: Sequence[str], axes: Sequence[Axis]) -> None:
    names = [axis.name for axis in axes]
    strays = [word for word in words if _PLACE.fullmatch(word) and word[1:-1] not in names]
    for axis in axes:
        if axis.name in _places(words):
            continue
        if strays:
            raise SweepError(f"no --arg has the name in {strays[0]}; did you mean {{{axis.name}}}?")
        if "" in axis.values:
            raise SweepError(f"--arg {axis.name} has an empty value, which needs a place: -- {{{axis.name}}}")


def _is_measured(device: str) -> bool:
    try:
        return load_device(device).measured
    except DeviceError as error:
        if _IMPOSSIBLE.search(str(error)):
            return False
        raise


def _check_setting(axis: Axis, devices: Sequence[str]) -> None:
    """A value is mistyped if no device can read it. One that only some device cannot have is that point's failure."""
    for value in axis.values:
        mistakes = []
        for device in devices:
            try:
                load_device(device, {axis.name: value})
            except DeviceError as error:
                if not all(map(_IMPOSSIBLE.search, str(error).split("; "))):
                    mistakes.append(error)
                    continue
            break
        else:
            raise SweepError(f"--set {axis.name}={value}: {mistakes[0]}")
