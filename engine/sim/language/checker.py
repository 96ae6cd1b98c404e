"""With `--check`: one program's accesses, told to the checks, and the places at which a mark becomes a finding."""

import operator
import sys
from collections.abc import Callable
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any, ClassVar, SupportsIndex

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import describe, is_library, is_own
from kprof.engine.sim.checking import Checks
from kprof.engine.sim.footprint import Footprint
from kprof.engine.sim.language import flow
from kprof.engine.sim.language.pointer import Argument, Pointer, Ref
from kprof.engine.sim.marks import sinks
from kprof.engine.sim.marks.codes import Explanation, Kind, Marks, Sink, Wide, rearranged
from kprof.engine.sim.marks.sinks import Cause
from kprof.engine.sim.marks.unwritten import Unwritten
from kprof.engine.sim.port import Port
from kprof.engine.sim.scratchpad import Shape

WIDE = Wide("i64", 'row.astype("i64") * stride')


def loaded(port: Port, checks: Checks, ref: Ref) -> Marks | None:
    actor, footprint = port.actor(), _footprint(ref)
    if not ref.layout.elements:
        return None
    checks.races.read(actor, footprint)
    if (undefined := checks.shadow.read(actor, footprint)) is None:
        return None
    return {"undefined-read": Unwritten(checks.shadow, actor, footprint, undefined, ref.shape).mark()}


def storing(port: Port, checks: Checks, ref: Ref, values: Array | None, marks: Marks | None) -> None:
    actor, footprint = port.actor(), _footprint(ref)
    if not ref.layout.elements:
        return
    checks.races.write(actor, footprint, values)
    checks.shadow.write(actor, footprint)
    if marks:
        for kind, lane, cause in sinks.faults(marks, sinks.IN_STORES, ref.shape):
            _report(port, kind, cause, f"the store to {_element(ref, lane)}", lane)


def escaping(port: Port, marks: Marks, shape: Shape, use: str) -> None:
    """These lanes become Python's numbers, which nothing follows but `Wraps`."""
    for kind, lane, cause in sinks.faults(marks, sinks.IN_ADDRESSES, shape):
        if kind != "overflow":
            _report(port, kind, cause, use, lane)
        elif wraps := Wraps.current.get(None):
            wraps.note(_user_frame(), cause)


def _report(port: Port, kind: Kind, cause: Cause, what: str, lane: Shape = ()) -> None:
    actor = port.actor()
    sinks.report(port, kind, cause(Sink(f"{actor.kernel}, program {actor.program}", WIDE, what, lane, actor.line)))


class Wraps:
    """The integers that have wrapped in a program's own Python, by the instruction that made or read each."""

    current: "ClassVar[ContextVar[Wraps]]" = ContextVar("kprof_wraps")  # each greenlet has a context of its own

    def __init__(self, port: Port) -> None:
        self._port = port
        self.made: dict[tuple[CodeType, int], Cause] = {}

    def note(self, frame: FrameType, cause: Cause) -> None:
        self.made[frame.f_code, frame.f_lasti] = cause

    def write(self, warning: str) -> None:
        """NumPy logs here each op on its scalars that overflows. It does not say on what."""
        if "scalar" in warning and not is_own(frame := sys._getframe(1)):
            line, op = (frame.f_code.co_filename, frame.f_lineno), warning.split()[-1]
            hint = "take int() of each NumPy integer first: Python's own do not wrap"
            what = f"NumPy's {op} at {describe(line)} wraps round its integer type"

            def cause(sink: Sink) -> Explanation:
                return Explanation(f"{sink.who}: {what}; that reaches {sink}", hint, (line, sink.line))

            self.note(frame, cause)

    def reaching(self, frame: FrameType) -> Cause | None:
        """One that flows into the frame's present instruction."""
        for (code, offset), cause in self.made.items():
            if code is frame.f_code and (offset == frame.f_lasti or flow.reaches(code, offset, frame.f_lasti)):
                return cause
        return None

    def report(self, cause: Cause, verb: str, place: str) -> None:
        _report(self._port, "overflow", cause, f"the address of the {verb} to {place}")


def run(port: Port, function: Callable[..., object], args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Call a kernel's function with pointers that follow its integers."""
    wraps = Wraps(port)

    def given(arg: Any) -> Any:
        return CheckedPointer(arg.argument, arg.offset, wraps) if isinstance(arg, Pointer) else arg

    token = Wraps.current.set(wraps)
    try:
        with np.errstate(over="log", call=wraps):
            function(*map(given, args), **{name: given(arg) for name, arg in kwargs.items()})
    finally:
        Wraps.current.reset(token)


class CheckedPointer(Pointer):
    """It remembers that a wrapped integer was added to it, which only matters if it is then used."""

    __slots__ = ("_wraps", "cause")

    def __init__(self, argument: Argument, offset: int, wraps: Wraps, cause: Cause | None = None) -> None:
        self.argument, self.offset, self._wraps, self.cause = argument, offset, wraps, cause

    def __add__(self, size_bytes: SupportsIndex) -> Pointer:
        offset, wraps = self.offset + operator.index(size_bytes), self._wraps
        cause = self.cause or (wraps.reaching(_user_frame()) if wraps.made else None)
        return CheckedPointer(self.argument, offset, wraps, cause)

    __radd__ = __add__

    def used(self, verb: str) -> None:
        if self.cause:
            self._wraps.report(self.cause, verb, f"{self.argument.name}[{self.offset // self.dtype.itemsize}]")


class Watched(np.ndarray[Any, Any]):
    """`tile.data` of a marked tile. Indexing uses only the lanes that it picks, and anything else uses them all."""

    _port: Port
    _marks: Marks | None = None

    @staticmethod
    def of(data: Any, marks: Marks, port: Port) -> Any:
        if marks.keys().isdisjoint(sinks.IN_ADDRESSES):
            return data
        if not isinstance(data, np.ndarray):
            escaping(port, marks, (), "what .data gives")
            return data
        watched = data.view(Watched)
        watched._port, watched._marks = port, marks
        return watched

    def __getitem__(self, index: Any) -> Any:
        picked = np.asarray(self)[index]
        marks = self._marks and rearranged(self._marks, self.shape, lambda lanes: lanes[index])
        return Watched.of(picked, marks, self._port) if marks else picked

    def __array_finalize__(self, source: Any) -> None:
        _used(source)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(_used, inputs), **options)


def _used(value: Any) -> Any:
    if not isinstance(value, Watched):
        return value
    if value._marks:
        escaping(value._port, value._marks, value.shape, "what .data gives")
    return np.asarray(value)


def _using(name: str) -> Callable[..., Any]:
    return lambda self, *args, **options: getattr(_used(self), name)(*args, **options)


for _name in ("item", "tolist", "argmax", "argmin", "nonzero", "__bool__", "__int__", "__float__", "__index__"):
    setattr(Watched, _name, _using(_name))


def _user_frame() -> FrameType:
    frame = sys._getframe(1)
    while frame.f_back and (is_own(frame) or is_library(frame.f_code.co_filename)):
        frame = frame.f_back
    return frame


def _footprint(ref: Ref) -> Footprint:
    layout = ref.layout
    return Footprint(
        ref.name, ref.origin, ref.mapping, layout.dtype.itemsize, ref.address, layout.shape, layout.strides
    )


def _element(ref: Ref, lane: Any) -> str:
    address = ref.address + sum(int(at) * stride for at, stride in zip(lane, ref.layout.strides, strict=False))
    return f"{ref.name}[{(address - ref.origin) // ref.dtype.itemsize}]"
