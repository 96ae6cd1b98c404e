"""Loads, stores and atomics: the checks are told of each, undefined lanes begin at them, and marks come to matter."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line, describe
from kprof.engine.frontends.triton.checks import marks
from kprof.engine.frontends.triton.checks.marks import Explanation, Mark, Marks, Sink
from kprof.engine.frontends.triton.commands import common_shape
from kprof.engine.frontends.triton.lanes import Lanes
from kprof.engine.frontends.triton.running import line, running
from kprof.engine.frontends.triton.types import Shape
from kprof.engine.frontends.triton.values import Box, Pointer, tensor
from kprof.engine.sim.checking import Checks, Ordering, Undefined
from kprof.engine.sim.footprint import Footprint
from kprof.trace import text

_SELECT = "choose a value for the masked lanes with tl.where"
#: What an access that is no atomic lacks, and the hint.
_UNPADDED = {
    False: ("`other`", "give the load `other=`: 0 for a sum or a dot, -inf for a max; or mask this use too"),
    True: ("padding_option", 'give the load `padding_option="zero"`'),
}


@dataclass(frozen=True)
class _Masked:
    shape: Shape
    verb: str
    name: str
    is_block: bool
    line: Line | None

    def explain(self, lane: Shape, sink: Sink) -> Explanation:
        lacked, hint = _UNPADDED[self.is_block] if self.verb == "load" else ("", _SELECT)
        access = f"the {self.verb} of {self.name} at {describe(self.line)}"
        why = f"{f'{marks.lane_name(lane)} of ' if lane else ''}{access}, which is masked off"
        why += f" and has no {lacked}" if lacked else ""
        return Explanation(f"{running().who}: {sink} depends on {why}", hint, (sink.line, self.line))


@dataclass(frozen=True)
class _Unwritten:
    shape: Shape
    undefined: Undefined
    footprint: Footprint
    active: Any
    line: Line | None

    def explain(self, lane: Shape, sink: Sink) -> Explanation:
        """The shadow names the first undefined element, so it is asked again for the one that mattered."""
        run, addresses = running(), np.zeros(self.shape, np.int64)
        assert run.checks is not None
        addresses[self.active] = self.footprint.addresses()
        element = replace(self.footprint, address=int(addresses[lane]), shape=(), strides=(), offsets=None)
        _, why, lines, hint = run.checks.shadow.read(run.port.actor(), element) or self.undefined
        message = f"{run.who}: {sink} depends on the load at {describe(self.line)} of {why}"
        return Explanation(message, hint, (sink.line, self.line, *lines))


def addressing(verb: str, pointer: Pointer, mask: tensor | None) -> None:
    """Before the bounds are checked, so that an offset that wraps is reported with the fault that it leads to."""
    shape = pointer.shape if mask is None else common_shape(verb, pointer.shape, mask.shape)
    marks.reach(mask, marks.IN_ADDRESSES, f"the mask of the {verb}", shape)
    if (active := np.asarray(True) if mask is None else mask._data) is not None:
        marks.reach(pointer, marks.IN_ADDRESSES, f"the address of the {verb}", shape, active)


def loading(checks: Checks, lanes: Lanes, other: Any, ordering: Ordering | None) -> Marks | None:
    """Returns the marks of what is loaded."""
    unwritten = None
    if footprint := lanes.footprint():
        actor = running().port.actor()
        if ordering is None:
            checks.races.read(actor, footprint)
        else:
            checks.races.atomic(actor, footprint, ordering, False)
        unwritten = _unwritten(lanes, footprint, checks.shadow.read(actor, footprint))
    return _loaded(lanes, other, unwritten)


def storing(checks: Checks, lanes: Lanes, value: Any, data: Array | None, ordering: Ordering | None) -> None:
    """`data` is `value` in the memory's type and the pointer's shape."""
    _stored(lanes, value)
    actor = running().port.actor()
    if footprint := lanes.footprint():
        if ordering is None:
            checks.races.write(actor, footprint, None if data is None else np.asarray(data[lanes.active]))
        else:
            checks.races.atomic(actor, footprint, ordering, True)
    if footprint := footprint or _anywhere(lanes):
        checks.shadow.write(actor, footprint)


def updating(
    checks: Checks, lanes: Lanes, op: str, values: tuple[Any, ...], ordering: Ordering, wrote: Array | bool
) -> Marks | None:
    """Returns the marks of the old values. Only an exchange has no use for what the memory held."""
    for value in values:
        _stored(lanes, value)
    run, unwritten = running(), None
    actor = run.port.actor()
    if footprint := lanes.footprint():
        checks.races.atomic(actor, footprint, ordering, wrote)
        undefined = checks.shadow.read(actor, footprint)
        if undefined and op != "xchg":
            message = f"{run.who}: the {lanes.verb} at {describe(actor.line)} starts from {undefined.why}"
            hint = f"give {footprint.name} its first values before the launch, as with zeros() in place of empty()"
            checks.report(actor, "undefined-read", lambda: text.printable(message), hint, undefined.lines)
        else:
            unwritten = _unwritten(lanes, footprint, undefined)
    if footprint := footprint or _anywhere(lanes):
        checks.shadow.write(actor, footprint)
    return _loaded(lanes, None, unwritten)


def _stored(lanes: Lanes, value: Any) -> None:
    if isinstance(value, tensor) and value._marks and lanes.count:
        active = np.asarray(True) if lanes.mask is None else lanes.mask._data
        if active is not None:
            what = f"the {lanes.verb} to {lanes.pointer.argument.name}"
            marks.reach(value, marks.IN_STORES, what, lanes.pointer.shape, active)


def _anywhere(lanes: Lanes) -> Footprint | None:
    """All of its argument, if its addresses or its mask have no values."""
    argument, size = lanes.pointer.argument, lanes.pointer.dtype.element_ty.itemsize
    if lanes.is_known or argument.size_bytes < size:
        return None
    origin, shape = argument.address + argument.origin, (argument.size_bytes // size,)
    return Footprint(argument.name, origin, argument.mapping, size, argument.address, shape, (size,))


def _unwritten(lanes: Lanes, footprint: Footprint, undefined: Undefined | None) -> Mark | None:
    if undefined is None:
        return None
    flags = np.zeros(lanes.pointer.shape, bool)
    flags[lanes.active] = np.broadcast_to(undefined.lanes, footprint.shape)
    return marks.begun(_Unwritten(flags.shape, undefined, footprint, lanes.active, line()), flags)


def _loaded(lanes: Lanes, other: Any, unwritten: Mark | None) -> Marks | None:
    mask, pointer = lanes.mask, lanes.pointer
    padded: Marks = {}
    is_whole = mask is None or (type(mask) is Box and mask.is_whole)
    if mask is not None and not is_whole and (other is None or getattr(other, "_marks", None)):
        active = mask._data
        if active is None or active.all():
            pass
        elif other is None:
            origin = _Masked(pointer.shape, lanes.verb, pointer.argument.name, lanes.is_block, line())
            padded = {"undefined-read": marks.begun(origin, ~active)}
        else:
            padded = {kind: kept for kind, mark in other._marks.items() if (kept := marks.only(mark, ~active))}
    if undefined := marks.either(unwritten, padded.get("undefined-read")):
        padded["undefined-read"] = undefined
    return padded or None
