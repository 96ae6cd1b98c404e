"""Choosing tiles: the fastest, by a rough estimate, of those that fit the scratchpad."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kprof.engine.compiler.geometry import Geometry, Tile
from kprof.engine.compiler.lowering import Phase, is_renaming, lower, why_whole
from kprof.engine.core.errors import OutOfMemory
from kprof.engine.core.ops import ELEMENTWISE
from kprof.engine.ir.program import SOFTMAXES
from kprof.engine.ir.verifier import diagnostic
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
    programs: int  # one for each tile, unless the schedule has a grid
    phases: tuple[Phase, ...]
    scratchpad_bytes: int
    shared: bool = False  # the schedule has a grid, whose programs take the tiles in turn

    def tiles_in(self, part: Sequence[range]) -> int:
        return math.prod(-(-len(part[axis]) // self.tile[axis]) for axis in self.grid)

    def programs_for(self, part: Sequence[range]) -> int:
        """How many programs to launch for a part of the axes."""
        return self.programs if self.shared else self.tiles_in(part)

    def commands(self, geometry: Geometry) -> int:
        """About how many commands all the PEs are given."""
        program, cuts = (
            geometry.program,
            [-(-n // length) for n, length in zip(geometry.extents, self.tile, strict=True)],
        )
        chunks = math.prod(cuts[axis] for axis in program.reduced)
        each = sum(
            geometry.repeats[op] * (chunks if phase.chunked else 1)
            for phase in self.phases
            for op, _ in phase.steps
            if not geometry.immediate[op] and not is_renaming(program.ops[op])
        )
        return round(each * math.prod(cuts[axis] for axis in self.grid))

    def describe(self, geometry: Geometry) -> str:
        return f"{self.describe_tiles(geometry)}; {text.size(self.scratchpad_bytes)} of scratchpad"

    def describe_tiles(self, geometry: Geometry) -> str:
        axes = zip(geometry.program.axes, self.tile, geometry.extents, strict=True)
        tiles = [f"{axis.name} {length} of {extent}" for axis, length, extent in axes if axis.kind != "loop"]
        return ", ".join(tiles) or "one element"


def choose_tiling(geometry: Geometry, device: Device) -> Tiling:
    """What the schedule leaves open is chosen here."""
    tiling = Search(geometry, device).best(device.pe.scratchpad)
    if tiling.scratchpad_bytes > device.pe.scratchpad:
        program = geometry.program
        whole = why_whole(program) if program.reduced else ""
        raise OutOfMemory(
            text.printable(
                f"kernel {program.name} needs {text.size(tiling.scratchpad_bytes)} of scratchpad for its smallest "
                f"tiles, and a PE has {text.size(device.pe.scratchpad)}"
                + (f"; its reduced axes cannot be cut, since {whole}" if whole else "")
            ),
            program.line(len(program.ops) - 1),
            hint="make its tiles or reduced axes smaller, or take a larger scratchpad with --set pe.scratchpad=SIZE",
        )
    return tiling


class Search:
    def __init__(self, geometry: Geometry, device: Device) -> None:
        program = geometry.program
        self._geometry, self._device, self._costs = geometry, device, Costs(device)
        self._extents = [max(1, extent) for extent in geometry.extents]
        self._inner = program.reduced
        self._contracts = any(op.kind == "contract" for op in program.ops)
        bound = program.bindings
        self._fixed = {axis: 1 if on.startswith("grid") else self._extents[axis] for axis, on in bound.items()}
        self._fixed |= {axis: min(length, self._extents[axis]) for axis, length in program.cuts.items()}
        if program.softmax is not None:  # to cut the depth of the values would be to compute the scores again
            scores = program.spans[program.ops[program.softmax].args[0]]
            self._fixed |= {axis: self._extents[axis] for axis in program.free if axis not in scores}
        if whole := why_whole(program) if self._inner else "nothing is reduced":
            for axis in self._inner:
                if self._fixed.setdefault(axis, self._extents[axis]) < self._extents[axis]:
                    raise diagnostic(program, f"axis {program.axes[axis].name} cannot be cut into tiles, since {whole}")
        # A schedule's grid runs x fastest.
        self._grid = tuple(sorted(program.free, key=lambda axis: bound.get(axis, "~"), reverse=True))
        self._phases = {chunked: lower(program, chunked) for chunked in ((False,) if whole else (False, True))}
        self._live = {chunked: self._live_sets(phases) for chunked, phases in self._phases.items()}

    def best(self, capacity_bytes: int) -> Tiling:
        """The fastest tiling that fits or, if none does, the smallest."""
        best: tuple[float, Tiling] | None = None
        smallest: Tiling | None = None
        limit, asked = math.inf, self._geometry.program.grid
        for tiles, outer in sorted((self._tiles(tile), tile) for tile in self._outer_tiles()):
            if tiles > limit:
                break
            programs = math.prod(asked) if asked else tiles
            for tile in self._chunkings(outer):
                chunked = self._is_chunked(tile)
                size_bytes = self._footprint(tile, chunked)
                tiling = Tiling(tile, self._grid, programs, self._phases[chunked], size_bytes, asked is not None)
                if smallest is None or tiling.scratchpad_bytes < smallest.scratchpad_bytes:
                    smallest = tiling
                if tiling.scratchpad_bytes <= capacity_bytes:
                    time_ps = self._estimate_ps(tile, tiling.phases, min(programs, tiles), tiles)
                    if best is None or time_ps < best[0] * _WORTH:
                        best = time_ps, tiling
                        limit = max(4 * tiles, 4 * self._device.pe_count)
                    break
        assert smallest is not None
        return best[1] if best else smallest

    def peak(self, tile: Tile) -> tuple[int, ...]:
        """An op for each slot that is live when the scratchpad is fullest. Alike slots are named by one op."""
        sets = sorted(self._live[self._is_chunked(tile)])
        return max(sets, key=lambda live: sum(self._geometry.slot_bytes(op, tile) for op in live), default=())

    def _is_chunked(self, tile: Tile) -> bool:
        return any(tile[axis] < self._extents[axis] for axis in self._inner)

    def _tiles(self, tile: Tile) -> int:
        return math.prod(-(-self._geometry.extents[axis] // tile[axis]) for axis in self._grid)

    def _outer_tiles(self) -> Iterator[tuple[int, ...]]:
        """Every length for the two longest free axes, with the others cut from the outermost inwards."""
        base = [self._fixed.get(axis, n) for axis, n in enumerate(self._extents)]
        free = [axis for axis in self._grid if axis not in self._fixed]
        longest = sorted(free, key=lambda axis: -self._extents[axis])[:2]
        for tile in self._shrinking(base, [axis for axis in free if axis not in longest]):
            for lengths in itertools.product(*(_lengths(self._extents[axis]) for axis in longest)):
                chosen = dict(zip(longest, lengths, strict=True))
                yield tuple(chosen.get(axis, length) for axis, length in enumerate(tile))

    def _chunkings(self, outer: Tile) -> Iterator[tuple[int, ...]]:
        cuttable = [axis for axis in self._inner if axis not in self._fixed]
        for tile in self._shrinking(outer, cuttable):
            if not self._contracts or math.prod(tile[axis] for axis in cuttable) <= _DEPTH:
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
                # A load whose windows overlap takes less room than another value of its span.
                sizes = (self._geometry.slot_bytes(position, t) for t in ([1] * len(self._extents), self._extents))
                key = (program.spans[position], *sizes)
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

    def _estimate_ps(self, tile: Tile, phases: tuple[Phase, ...], programs: int, tiles: int) -> float:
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
        return total * -(-programs // device.pe_count) * -(-tiles // max(1, programs))

    def _phase_cost(self, phase: Phase, tile: Tile) -> tuple[int, float]:
        """The bytes that one pass through a phase moves, and the time for which it computes."""
        geometry, costs = self._geometry, self._costs
        wire = compute_ps = 0.0
        maps: defaultdict[tuple[tuple[int, int], bool], float] = defaultdict(float)
        for position, _ in phase.steps:
            op, repeats = geometry.program.ops[position], geometry.repeats[position]
            compute_ps += costs.dispatch_ps * repeats
            if op.kind in ("load", "store"):
                size_bytes = geometry.moved(position, tile) * op.dtype.itemsize
                trips = 2 if op.name else 1  # a store that combines reads first
                wire += costs.wire_bytes(size_bytes, geometry.run_bytes(position, tile)) * repeats * trips
            elif op.kind in SOFTMAXES:
                for name, elements in geometry.softmax_steps(position, tile, phase.chunked):
                    compute_ps += costs.dispatch_ps + costs.math_ps(elements, op.dtype.itemsize, name == "exp")
                compute_ps += costs.gemm_ps(*geometry.gemm_shape(position, tile)) if op.kind == "blend" else 0
            elif op.kind == "contract":
                compute_ps += costs.gemm_ps(*geometry.gemm_shape(position, tile)) * repeats
            elif not geometry.immediate[position] and not is_renaming(op):
                maps[geometry.work(position, tile), op.kind == "map" and ELEMENTWISE[op.name].special] += repeats
        compute_ps += sum(costs.math_ps(*work, special) * count for (work, special), count in maps.items())
        return round(wire), compute_ps


def _lengths(extent: int) -> list[int]:
    """Tile lengths that cut an axis into 1, 2, 3, 4, 6, 8, 12... parts."""
    parts = [factor << shift for shift in range(extent.bit_length() + 1) for factor in (1, 3)]
    return sorted({_rounded(-(-extent // part), extent) for part in parts})


def _rounded(length: int, most: int) -> int:
    rounded = -(-length // _GRANULE) * _GRANULE
    return rounded if length > _GRANULE and rounded <= most else length
