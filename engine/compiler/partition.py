"""Which PEs run which part of a generated kernel: each part runs beside the memory that it writes."""

from collections.abc import Mapping
from typing import NamedTuple

from kprof.engine.compiler.geometry import Geometry
from kprof.engine.hcq.buffers import Operand
from kprof.engine.sim.device import Device

Part = tuple[range, ...]


class Partition(NamedTuple):
    """A part of the axes, or none, for each of some equal groups of PEs: the machine, its chips or its cubes."""

    parts: tuple[Part | None, ...]
    redundant: bool = False  # each cube computes everything, and writes only its own copy


def partition(geometry: Geometry, buffers: Mapping[int, Operand], device: Device) -> Partition:
    program, whole = geometry.program, tuple(map(range, geometry.extents))
    stores = [at for at, op in enumerate(program.ops) if op.kind == "store"]
    if program.limits is None:  # a generated program follows its last store; the others are its statistics
        stores = stores[-1:]
    if program.schedule or len(stores) != 1 or 0 in geometry.extents:
        return Partition((whole,))
    output = buffers[program.ops[stores[0]].param]
    free = [axis for axis in program.spans[stores[0]] if axis in program.free]

    if output.mapping.hbm is not None:
        if any(operand.mapping.stripes for operand in buffers.values()):
            return Partition((whole,))
        home = max(0, output.mapping.hbm) // device.cubes
        return Partition(tuple(whole if chip == home else None for chip in range(device.chips)))

    if output.mapping.stripes:
        cut = _cut(geometry, stores[0], output, free)
    else:
        loads = {at: buffers[op.param] for at, op in enumerate(program.ops) if op.kind == "load"}
        plain_bytes = sum(each.size_bytes for each in loads.values() if each.mapping.hbm is not None)
        if plain_bytes < output.size_bytes and not any(each.mapping.stripes for each in loads.values()):
            return Partition((whole,) * device.cube_count, redundant=True)
        # Each cube computes a share, if possible the one whose inputs it holds, and writes it to every copy.
        cut = next(filter(None, (_cut(geometry, at, each, free) for at, each in loads.items())), None)
        if cut is None and free:
            longest = max(free, key=geometry.extents.__getitem__)
            cut = longest, -(-geometry.extents[longest] // device.cube_count), 0
    if cut is None:
        return Partition((whole,))
    axis, per, skipped = cut
    shares = (
        whole[axis][max(0, c * per - skipped) : max(0, (c + 1) * per - skipped)] for c in range(device.cube_count)
    )
    parts = tuple((*whole[:axis], share, *whole[axis + 1 :]) if share else None for share in shares)
    return Partition(parts if len(whole[axis]) + skipped <= per * device.cube_count else (whole,))


def _cut(geometry: Geometry, position: int, operand: Operand, free: list[int]) -> tuple[int, int, int] | None:
    """The axis along which an access goes from shard to shard, its steps in each, and those before its first."""
    op, stripes = geometry.program.ops[position], operand.mapping.stripes
    if stripes is None:
        return None
    size = op.dtype.itemsize
    moving = [(stride * size, axis) for axis, stride in geometry.strides[position] if stride * size % stripes.period]
    stride, axis = max(moving, default=(0, -1))
    if axis not in free or stride <= 0 or stripes.chunk % stride:
        return None
    start = operand.address - operand.mapping.address + geometry.offsets[position] * size
    return axis, stripes.chunk // stride, start % stripes.period // stride
