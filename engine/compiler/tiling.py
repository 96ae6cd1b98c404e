"""Choosing tiles: the fastest, by a rough estimate, of those that fit the scratchpad."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from kprof.engine.compiler.geometry import Geometry, Tile
from kprof.engine.compiler.lowering import Phase, lower
from kprof.engine.core.errors import OutOfMemory
from kprof.engine.core.ops import ELEMENTWISE
from kprof.engine.sim.costs import Costs, transfer_ps
from kprof.engine.sim.device import Device
from kprof.trace import text

_GRANULE = 16  # tiles of more elements than this are rounded up to a multiple of it
_DEPTH = 256  # a contraction is cut into chunks of about this depth, so that its loads overlap its GEMMs
_WORTH = 0.97  # more programs must beat fewer by this much


@dataclass(frozen=True)
class Tiling:
    tile: tuple[int, ...]
    grid: tuple[int, ...]  # the axes that programs are spread over, slowest first
    programs: int
    phases: tuple[Phase, ...]
    scratchpad_bytes: int

    def describe(self, geometry: Geometry) -> str:
        axes = zip(geometry.program.axes, self.tile, geometry.extents, strict=True)
        tiles = ", ".join(f"{axis.name} {length} of {extent}" for axis, length, extent in axes)
        return f"{tiles or 'one element'}; {text.size(self.scratchpad_bytes)} of scratchpad"


def choose_tiling(geometry: Geometry, device: Device) -> Tiling:
    return _Search(geometry, device).best()


class _Search:
    def __init__(self, geometry: Geometry, device: Device) -> None:
        program = geometry.program
        self._geometry, self._device, self._costs = geometry, device, Costs(device)
        self._extents = [max(1, extent) for extent in geometry.extents]
        self._bound = program.bindings
        self._inner = program.reduced
        self._contracts = any(op.kind == "contract" for op in program.ops)
        # A schedule's grid runs x fastest.
        free = [axis for axis in range(len(program.axes)) if axis not in self._inner]
        self._grid = tuple(sorted(free, key=lambda axis: self._bound.get(axis, "~"), reverse=True))
        self._phases = {chunked: lower(program, chunked) for chunked in (False, True)}
        self._live = {chunked: self._live_sets(phases) for chunked, phases in self._phases.items()}

    def best(self) -> Tiling:
        best: tuple[float, Tiling] | None = None
        limit = math.inf
        least_bytes = math.inf
        for programs, outer in sorted((self._programs(tile), tile) for tile in self._outer_tiles()):
            if programs > limit:
                break
            for tile in self._chunkings(outer):
                chunked = any(tile[axis] < self._extents[axis] for axis in self._inner)
                size_bytes = self._footprint(tile, chunked)
                least_bytes = min(least_bytes, size_bytes)
                if size_bytes <= self._device.pe.scratchpad:
                    time_ps = self._estimate_ps(tile, self._phases[chunked], programs)
                    if best is None or time_ps < best[0] * _WORTH:
                        best = time_ps, Tiling(tile, self._grid, programs, self._phases[chunked], size_bytes)
                        limit = max(4 * programs, 4 * self._device.pe_count)
                    break
        if best is None:
            program = self._geometry.program
            raise OutOfMemory(
                f"kernel {program.name} needs {text.size(least_bytes)} of scratchpad for its smallest tiles, "
                f"and a PE has {text.size(self._device.pe.scratchpad)}",
                program.line(len(program.ops) - 1),
            )
        return best[1]

    def _programs(self, tile: Tile) -> int:
        return math.prod(-(-self._geometry.extents[axis] // tile[axis]) for axis in self._grid)

    def _outer_tiles(self) -> Iterator[tuple[int, ...]]:
        """Every length for the two longest free axes, with the others cut from the outermost inwards."""
        base = [1 if self._bound.get(axis, "").startswith("grid") else n for axis, n in enumerate(self._extents)]
        free = [axis for axis in self._grid if axis not in self._bound]
        longest = sorted(free, key=lambda axis: -self._extents[axis])[:2]
        for tile in self._shrinking(base, [axis for axis in free if axis not in longest]):
            for lengths in itertools.product(*(_lengths(self._extents[axis]) for axis in longest)):
                chosen = dict(zip(longest, lengths, strict=True))
                yield tuple(chosen.get(axis, length) for axis, length in enumerate(tile))

    def _chunkings(self, outer: Tile) -> Iterator[tuple[int, ...]]:
        for tile in self._shrinking(outer, [axis for axis in self._inner if axis not in self._bound]):
            if not self._contracts or math.prod(tile[axis] for axis in self._inner) <= _DEPTH:
                yield tile

    def _shrinking(self, start: Tile, axes: list[int]) -> Iterator[tuple[int, ...]]:
        tile = list(start)
        yield tuple(tile)
        for axis in axes:
            while tile[axis] > 1:
                tile[axis] = _rounded(-(-tile[axis] // 2), tile[axis] - 1)
                yield tuple(tile)

    def _live_sets(self, phases: tuple[Phase, ...]) -> set[tuple[int, ...]]:
        """The values that are live together, with alike ones named by one op, since only their sizes count."""
        program, sets = self._geometry.program, set()
        alike: dict[object, int] = {}
        live: dict[int, int] = {}
        for phase in phases:
            # A chunk's loads are issued while those of the chunk before are still in use.
            ahead = [step.op for step in phase.steps if phase.chunked and program.ops[step.op].kind == "load"]
            sink = [phase.steps[-1].op] * (2 if program.ops[phase.steps[-1].op].kind == "reduce" else 1)
            for position, drops in phase.steps:
                op = program.ops[position]
                key = (program.spans[position], self._geometry.slot_bytes(position, [1] * len(self._extents)))
                live[position] = alike.setdefault(key, position)
                extra = ahead + (sink if phase.chunked and (position != sink[0] or op.kind == "reduce") else [])
                sets.add(tuple(sorted([*live.values(), *extra])))
                for dead in drops:
                    del live[dead]
            for dead in phase.drops:
                del live[dead]
        return sets

    def _footprint(self, tile: Tile, chunked: bool) -> int:
        sets = self._live[chunked]
        sizes = {op: self._geometry.slot_bytes(op, tile) for op in set().union(*sets)}
        return max((sum([sizes[op] for op in live]) for live in sets), default=0)

    def _estimate_ps(self, tile: Tile, phases: tuple[Phase, ...], programs: int) -> float:
        device = self._device
        active = max(1, min(programs, device.pe_count))
        shares = [device.pe.dma.bandwidth, device.hbm.bandwidth // active]
        if active > device.pes:
            shares.append(device.cube_link.bandwidth // device.pes)
        chunks = math.prod(-(-self._extents[axis] // tile[axis]) for axis in self._inner)
        total = 0.0
        for phase in phases:
            wire, compute_ps = self._phase_cost(phase, tile)
            moving_ps = transfer_ps(wire, max(1, min(shares))) + device.hbm.latency if wire else 0
            overlapped = max(moving_ps, compute_ps) * (chunks - 1) if phase.chunked else 0
            total += moving_ps + compute_ps + overlapped
        return total * -(-programs // device.pe_count)

    def _phase_cost(self, phase: Phase, tile: Tile) -> tuple[int, int]:
        """The bytes that one pass through a phase moves, and the time for which it computes."""
        geometry, costs = self._geometry, self._costs
        wire = compute_ps = 0
        maps: Counter[tuple[tuple[int, int], bool]] = Counter()
        for position, _ in phase.steps:
            op = geometry.program.ops[position]
            if op.kind in ("load", "store"):
                size_bytes = geometry.elements(position, tile) * op.dtype.itemsize
                wire += costs.wire_bytes(size_bytes, geometry.run_bytes(position, tile))
            elif op.kind == "contract":
                compute_ps += costs.gemm_ps(*geometry.gemm_shape(position, tile), op.dtype.itemsize)
            elif not geometry.immediate[position]:
                maps[geometry.work(position, tile), op.kind == "map" and ELEMENTWISE[op.name].special] += 1
        compute_ps += sum(costs.math_ps(*work, special) * count for (work, special), count in maps.items())
        return wire, compute_ps + len(phase.steps) * costs.dispatch_ps


def _lengths(extent: int) -> list[int]:
    """Tile lengths that cut an axis into 1, 2, 3, 4, 6, 8, 12... parts."""
    parts = [factor << shift for shift in range(extent.bit_length() + 1) for factor in (1, 3)]
    return sorted({_rounded(-(-extent // part), extent) for part in parts})


def _rounded(length: int, most: int) -> int:
    rounded = -(-length // _GRANULE) * _GRANULE
    return rounded if length > _GRANULE and rounded <= most else length
