"""Telling the checks of each load, store and atomic."""

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.triton.lanes import Lanes
from kprof.engine.frontends.triton.running import running
from kprof.engine.sim.checking import Checks, Ordering
from kprof.engine.sim.footprint import Footprint


def loading(checks: Checks, lanes: Lanes, ordering: Ordering | None) -> None:
    if footprint := lanes.footprint():
        actor = running().port.actor()
        if ordering is None:
            checks.races.read(actor, footprint)
        else:
            checks.races.atomic(actor, footprint, ordering, False)
        checks.shadow.read(actor, footprint)


def storing(
    checks: Checks, lanes: Lanes, data: Array | None, ordering: Ordering | None, wrote: Array | bool = True
) -> None:
    actor, argument = running().port.actor(), lanes.pointer.argument
    if footprint := lanes.footprint():
        if ordering is None:
            checks.races.write(actor, footprint, None if data is None else data[lanes.active])
        else:
            checks.races.atomic(actor, footprint, ordering, wrote)
        checks.shadow.write(actor, footprint)
    elif not lanes.is_known and (size := lanes.pointer.dtype.element_ty.itemsize) <= argument.size_bytes:
        # It may have written any element.
        origin, shape = argument.address + argument.origin, (argument.size_bytes // size,)
        checks.shadow.write(
            actor, Footprint(argument.name, origin, argument.mapping, size, argument.address, shape, (size,))
        )
