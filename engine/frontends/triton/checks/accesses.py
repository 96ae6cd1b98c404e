"""Loads, stores and atomics: the checks are told of each, undefined lanes begin at them, and marks come to matter."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.site import Line, describe
from kprof.engine.frontends.triton.checks import marks
from kprof.engine.frontends.triton.commands import common_shape
from kprof.engine.frontends.triton.lanes import Lanes
from kprof.engine.frontends.triton.running import line, running
from kprof.engine.frontends.triton.types import Shape
from kprof.engine.frontends.triton.values import Box, Pointer, tensor
from kprof.engine.sim.checking import Checks, Ordering, Undefined
from kprof.engine.sim.footprint import Footprint
from kprof.engine.sim.marks import codes, sinks
from kprof.engine.sim.marks.codes import Explanation, Mark, Marks, Sink
from kprof.engine.sim.marks.unwritten import Unwritten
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
        why = f"{f'{codes.lane_name(lane)} of ' if lane else ''}{access}, which is masked off"
        why += f" and has no {lacked}" if lacked else ""
        return Explanation(f"{sink.who}: {sink} depends on {why}", hint, (sink.line, self.line))


def addressing(verb: str, pointer: Pointer, mask: tensor | None) -> None:
    """Before the bounds are checked, so that an offset that wraps is reported with the fault that it leads to."""
    shape = pointer.shape if mask is None else common_shape(verb, pointer.shape, mask.shape)
    marks.reach(mask, sinks.IN_ADDRESSES, f"the mask of the {verb}", shape)
    if (active := np.asarray(True) if mask is None else mask._data) is not None:
        marks.reach(pointer, sinks.IN_ADDRESSES, f"the address of the {verb}", shape, active)


def loading(checks: Checks, lanes: Lanes, other: Any, ordering: Ordering | None) -> Marks | None:
    """Returns the marks of what is loaded."""
    blank = None
    if footprint := lanes.footprint():
        actor = running().port.actor()
        if ordering is None:
            checks.races.read(actor, footprint)
        else:
            checks.races.atomic(actor, footprint, ordering, False)
        blank = _unwritten(lanes, footprint, checks.shadow.read(actor, footprint))
    return _loaded(lanes, other, blank)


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
    run, blank = running(), None
    actor = run.port.actor()
    if footprint := lanes.footprint():
        checks.races.atomic(actor, footprint, ordering, wrote)
        undefined = checks.shadow.read(actor, footprint)
        if undefined and op != "xchg":
            message = f"{run.who}: the {lanes.verb} at {describe(actor.line)} starts from {undefined.why}"
            hint = f"give {footprint.name} its first values before the launch, as with zeros() in place of empty()"
            checks.report(actor, "undefined-read", lambda: text.printable(message), hint, undefined.lines)
        else:
            blank = _unwritten(lanes, footprint, undefined)
    if footprint := footprint or _anywhere(lanes):
        checks.shadow.write(actor, footprint)
    return _loaded(lanes, None, blank)


def _stored(lanes: Lanes, value: Any) -> None:
    if isinstance(value, tensor) and value._marks and lanes.count:
        active = np.asarray(True) if lanes.mask is None else lanes.mask._data
        if active is not None:
            marks.reach(value, sinks.IN_STORES, lambda lane: _target(lanes, lane), lanes.pointer.shape, active)


def _target(lanes: Lanes, lane: Shape) -> str:
    argument, offsets = lanes.pointer.argument, lanes.pointer.offset._data
    first = argument.origin // lanes.pointer.dtype.element_ty.itemsize
    return f"the {lanes.verb} to {argument.name}{'' if offsets is None else f'[{offsets.item(*lane) - first}]'}"


def _anywhere(lanes: Lanes) -> Footprint | None:
    """All of its argument, if its addresses or its mask have no values."""
    argument, size = lanes.pointer.argument, lanes.pointer.dtype.element_ty.itemsize
    if lanes.is_known or argument.size_bytes < size:
        return None
    origin, shape = argument.address + argument.origin, (argument.size_bytes // size,)
    return Footprint(argument.name, origin, argument.mapping, size, argument.address, shape, (size,))


def _unwritten(lanes: Lanes, footprint: Footprint, undefined: Undefined | None) -> Mark | None:
    if undefined is None or (checks := running().checks) is None:
        return None
    return Unwritten(
        checks.shadow, running().port.actor(), footprint, undefined, lanes.pointer.shape, lanes.active
    ).mark()


def _loaded(lanes: Lanes, other: Any, blank: Mark | None) -> Marks | None:
    mask, pointer = lanes.mask, lanes.pointer
    padded: Marks = {}
    is_whole = mask is None or (type(mask) is Box and mask.is_whole)
    if mask is not None and not is_whole and (other is None or getattr(other, "_marks", None)):
        active = mask._data
        if active is None or active.all():
            pass
        elif other is None:
            origin = _Masked(pointer.shape, lanes.verb, pointer.argument.name, lanes.is_block, line())
            padded = {"undefined-read": codes.begun(origin, ~active)}
        else:
            padded = {kind: kept for kind, mark in other._marks.items() if (kept := codes.only(mark, ~active))}
    if undefined := codes.either(blank, padded.get("undefined-read")):
        padded["undefined-read"] = undefined
    return padded or None
