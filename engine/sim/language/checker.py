"""With `--check`: one program's accesses, told to the checks, and the places at which a taint becomes a finding."""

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
from kprof.engine.sim.language import flow, taints
from kprof.engine.sim.language.arithmetic import lane_name
from kprof.engine.sim.language.pointer import Argument, Pointer, Ref
from kprof.engine.sim.language.taints import NAN, UNDEFINED, WRAPPED, Cause, Taint, Taints
from kprof.engine.sim.port import Port


def loaded(port: Port, checks: Checks, ref: Ref) -> Taints:
    actor, footprint = port.actor(), _footprint(ref)
    if not ref.layout.elements:
        return ()
    checks.races.read(actor, footprint)
    if (undefined := checks.shadow.read(actor, footprint)) is None:
        return ()
    lanes = taints.widened(np.asarray(undefined.lanes), ref.shape)

    def explain(number: int) -> Cause:
        # The shadow names the first such element, which a `where` may since have discarded.
        first, own = (_element(ref, lane) for lane in (taints.first_lane(lanes), np.unravel_index(number, ref.shape)))
        text = f"the load at {describe(actor.line)} of {undefined.why.replace(first, own, 1)}"
        return Cause(text, (actor.line, *undefined.lines), undefined.hint)

    return (taints.begun(UNDEFINED, lanes, explain),)


def storing(port: Port, checks: Checks, ref: Ref, values: Array | None, tainted: Taints) -> None:
    actor, footprint = port.actor(), _footprint(ref)
    if not ref.layout.elements:
        return
    checks.races.write(actor, footprint, values)
    checks.shadow.write(actor, footprint)
    for taint in tainted:
        if taint.kind == UNDEFINED:
            _report_undefined(port, taint, lambda lane: f"the store to {_element(ref, lane)}")
        # A NaN that was made from undefined lanes has had its finding.
        elif taint.kind == NAN and (lanes := taint.origins * ~taints.lanes_of(UNDEFINED, tainted)).any():
            lane = taints.first_lane(lanes)
            cause = taint.cause(lane)
            text = f"{cause.text}; it is stored to {_element(ref, lane)} at {describe(actor.line)}"
            made = actor._replace(line=cause.lines[0])
            checks.report(made, NAN, text.__str__, cause.hint, (*cause.lines, actor.line))


def escaping(port: Port, tainted: Taints, use: str) -> None:
    """These lanes become Python's numbers, which nothing follows but `Wraps`."""
    for taint in tainted:
        if taint.kind == UNDEFINED:
            _report_undefined(port, taint, lambda lane: use)
        elif taint.kind == WRAPPED and (wraps := Wraps.current.get(None)):
            wraps.note(_user_frame(), taint.cause())


def _report_undefined(port: Port, taint: Taint, use: Callable[[tuple[int, ...]], str]) -> None:
    assert port.checks is not None
    actor, lane = port.actor(), taints.first_lane(taint.origins)
    cause, others = taint.cause(lane), int(np.count_nonzero(taint.origins)) - 1

    def message() -> str:
        where = f" in {lane_name(lane)}{f' (and {others:,} more)' if others else ''}" if taint.origins.size > 1 else ""
        return f"{actor}: {use(lane)} at {describe(actor.line)} uses an undefined value{where}, from {cause.text}"

    port.checks.report(actor, UNDEFINED, message, cause.hint, cause.lines)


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
            self.note(frame, Cause(f"NumPy's {op} at {describe(line)} wraps round its integer type", (line,), hint))

    def reaching(self, frame: FrameType) -> Cause | None:
        """One that flows into the frame's present instruction."""
        for (code, offset), cause in self.made.items():
            if code is frame.f_code and (offset == frame.f_lasti or flow.reaches(code, offset, frame.f_lasti)):
                return cause
        return None

    def report(self, cause: Cause, verb: str, place: str) -> None:
        assert self._port.checks is not None
        actor = self._port.actor()
        text = f"{actor}: {cause.text}; that offset takes the {verb} at {describe(actor.line)} to {place}"
        self._port.checks.report(actor, WRAPPED, text.__str__, cause.hint, cause.lines)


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
    """`tile.data` of a tainted tile. Indexing uses only the lanes that it picks, and anything else uses them all."""

    _port: Port
    _taints: Taints = ()

    @staticmethod
    def of(data: Any, tainted: Taints, port: Port) -> Any:
        if not any(taint.kind in (UNDEFINED, WRAPPED) for taint in tainted):
            return data
        if not isinstance(data, np.ndarray):
            escaping(port, tainted, "reading .data")
            return data
        watched = data.view(Watched)
        watched._port, watched._taints = port, tainted
        return watched

    def __getitem__(self, index: Any) -> Any:
        picked = np.asarray(self)[index]
        return (
            Watched.of(picked, taints.rearranged(self._taints, lambda x: x[index]), self._port)
            if self._taints
            else picked
        )

    def __array_finalize__(self, source: Any) -> None:
        _used(source)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(_used, inputs), **options)


def _used(value: Any) -> Any:
    if not isinstance(value, Watched):
        return value
    if value._taints:
        escaping(value._port, value._taints, "reading .data")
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
    address = ref.address + sum(int(at) * stride for at, stride in zip(lane, ref.layout.strides, strict=True))
    return f"{ref.name}[{(address - ref.origin) // ref.dtype.itemsize}]"
