"""Device memory for buffers and arenas, from allocation until their last queued use is done."""

import json
from collections.abc import Callable, Sequence

from kprof.engine.core.dtypes import Array
from kprof.engine.core.errors import OutOfMemory
from kprof.engine.core.site import Line, describe
from kprof.engine.hcq.buffers import Block, Buffer, BufferSpec
from kprof.engine.hcq.schedule import SPREAD
from kprof.engine.planner.plan import Plan
from kprof.engine.sim.memory import HOST, Extent, Mapping, Stripes
from kprof.engine.sim.strand import Hardware
from kprof.trace import schema, text

_LISTED = 8


class Allocator:
    def __init__(self, hardware: Hardware, freed: Callable[[Buffer], None]) -> None:
        self._freed = freed
        self._memory, self._messages, self._recorder = hardware.memory, hardware.messages, hardware.recorder
        self._device = hardware.device
        self._memories: dict[int, schema.Arena] = {}
        self._plans = 0
        self.live: dict[int, Buffer] = {}

    def pinned(self, spec: BufferSpec, now_ps: int, host: Array | None = None) -> Buffer:
        """A buffer with an allocation of its own or, with `host`, a mapping of those bytes."""
        if host is not None:
            mapping = self._memory.map_host(host)
        elif spec.split:
            mapping = self._memory.spread(spec.size_bytes, spec.part_sizes(self._device.cube_count), spec.stripes)
        else:
            mapping = self._memory.allocate(spec.size_bytes)
        if mapping is None:
            raise self._no_room(f"{spec.name} ({_size(spec)})", bool(spec.split), spec.line, [])
        block = self._block(spec.name, mapping, [self._memory_row(extent.hbm) for extent in mapping.extents], now_ps)
        buffer = self._tenant(spec, block, mapping, mapping.address, 0)
        self.begin(buffer, now_ps)
        return buffer

    def temporaries(self, plan: Plan, specs: Sequence[BufferSpec], line: Line | None, now_ps: int) -> dict[int, Buffer]:
        """Allocate a plan's arenas, all of them or none, and place its buffers in them."""
        cubes, mappings = self._device.cube_count, dict[str, Mapping]()
        for kind, (size_bytes, *_) in plan.arenas.items():
            if spread := kind.startswith(SPREAD):
                whole = size_bytes * cubes
                mapping = self._memory.spread(whole, [size_bytes] * cubes, Stripes(size_bytes, whole))
            else:
                mapping = self._memory.allocate(size_bytes)
            if mapping is None:
                for taken in mappings.values():
                    self._memory.free(taken)
                what = f"the {kind.removeprefix(SPREAD)} arena ({text.size(size_bytes)}{' in each cube' * spread})"
                raise self._no_room(what, spread, line, [specs[at] for at in plan.peaks[kind]])
            mappings[kind] = mapping
        self._plans += bool(mappings)
        blocks = {kind: self._arena(kind, plan, mapping, now_ps) for kind, mapping in mappings.items()}
        return {at: self._place(specs[at], blocks[kind], offset) for at, (kind, offset) in plan.placements.items()}

    def begin(self, buffer: Buffer, now_ps: int) -> None:
        """Start a buffer's life in the trace, unless it has begun."""
        if buffer.rows:
            return
        spec, extents = buffer.spec, buffer.mapping.extents
        for part, (extent, arena) in enumerate(zip(extents, buffer.block.arenas, strict=False)):
            row = schema.Buffer(
                id=buffer.id + part,
                name=spec.name,
                arena_id=arena.id,
                offset=buffer.address if extent.hbm == HOST else extent.physical if spec.pinned else buffer.offset,
                size_bytes=extent.size_bytes if spec.split else spec.size_bytes,
                address=buffer.address,
                dtype=spec.dtype.name,
                shape=json.dumps(spec.shape),
                pinned=spec.pinned,
                source_id=self._recorder.source_id(spec.line) if spec.line else None,
                start_ps=now_ps,
                end_ps=None,
                placement="mapped" if extent.hbm == HOST else str(spec.split or ""),
                part=part,
                parts=len(extents),
            )
            buffer.rows.append(row)
            self._recorder.put(row)

    def drop(self, buffer: Buffer, now_ps: int) -> None:
        """The host has no more use for it. It is freed once the queues have none either."""
        buffer.dropped_ps = now_ps
        self._free_if_unused(buffer, now_ps)

    def used(self, buffer: Buffer, now_ps: int) -> None:
        """A command that was queued on it has ended."""
        buffer.queued -= 1
        self._free_if_unused(buffer, now_ps)

    def _free_if_unused(self, buffer: Buffer, now_ps: int) -> None:
        if buffer.queued or buffer.dropped_ps is None:
            return
        end_ps, block = max(now_ps, buffer.dropped_ps), buffer.block
        for row in buffer.rows:
            self._recorder.put(row._replace(end_ps=end_ps))
        del self.live[buffer.id]
        self._freed(buffer)
        block.tenants -= 1
        if not block.tenants:
            self._messages.send("unmap", block.name, block.mapping, end_ps)
            self._memory.free(block.mapping)
            for arena in () if buffer.spec.pinned else block.arenas:
                self._recorder.put(arena._replace(end_ps=end_ps))

    def _arena(self, kind: str, plan: Plan, mapping: Mapping, now_ps: int) -> Block:
        plain, rows = kind.removeprefix(SPREAD), []
        name = f"{plain}#{self._plans}"
        for hbm, physical, _ in mapping.extents:
            place = (self._memory_row(hbm).id, physical)
            id, title = self._recorder.next_id(schema.Arena), name if plain == kind else f"{name}@hbm{hbm}"
            rows.append(schema.Arena(id, title, plain, *plan.arenas[kind], now_ps, None, *place))
            self._recorder.put(rows[-1])
        return self._block(name, mapping, rows, now_ps)

    def _block(self, name: str, mapping: Mapping, arenas: list[schema.Arena], now_ps: int) -> Block:
        return Block(name, mapping, arenas, self._messages.send("map", name, mapping, now_ps))

    def _place(self, spec: BufferSpec, block: Block, offset: int) -> Buffer:
        """A spread buffer lies at one offset in each cube's arena, and so at a multiple of it in the virtual range."""
        arena = block.mapping
        address = arena.address + offset * len(arena.extents)
        if not spec.split:
            return self._tenant(spec, block, arena, address, offset)
        sizes = zip(arena.extents, spec.part_sizes(len(arena.extents)), strict=False)
        extents = tuple(Extent(hbm, physical + offset, size_bytes) for (hbm, physical, _), size_bytes in sizes)
        mapping = Mapping(address, spec.size_bytes, extents, spec.stripes, within=arena)
        return self._tenant(spec, block, mapping, address, offset)

    def _tenant(self, spec: BufferSpec, block: Block, mapping: Mapping, address: int, offset: int) -> Buffer:
        id, *_ = [self._recorder.next_id(schema.Buffer) for _ in mapping.extents]
        block.tenants += 1
        self.live[id] = Buffer(id, spec, block, mapping, address, offset)
        return self.live[id]

    def _memory_row(self, hbm: int) -> schema.Arena:
        if hbm not in self._memories:
            what = ("host", "host", 0) if hbm == HOST else (f"hbm{hbm}", "memory", self._device.hbm.capacity)
            self._memories[hbm] = schema.Arena(self._recorder.next_id(schema.Arena), *what, None, None, 0, None)
            self._recorder.put(self._memories[hbm])
        return self._memories[hbm]

    def _no_room(self, what: str, spread: bool, line: Line | None, peak: list[BufferSpec]) -> OutOfMemory:
        device, others = self._device, [buffer.spec for buffer in self.live.values()]
        advice = "Drop tensors sooner, " + ("shard them, " if device.cube_count > 1 and not spread else "")
        return OutOfMemory(
            f"{'not every' if spread else 'no'} HBM has room for {what} at {describe(line)}: each holds "
            f"{text.size(device.hbm.capacity)}, and {text.size(self._memory.used_bytes)} are in use. {advice}"
            f"or try a larger device with --set {'memory' if device.measured else 'hbm.capacity'}=SIZE."
            f"{_listed('Live in the arena at its peak', peak)}{_listed('Live on the device', others)}",
            line,
            *(spec.line for spec in _largest(peak)),
        )


def _largest(specs: list[BufferSpec]) -> list[BufferSpec]:
    return sorted(specs, key=lambda spec: -spec.size_bytes)[:_LISTED]


def _listed(title: str, specs: list[BufferSpec]) -> str:
    lines = [f"\n  {spec.name}, {_size(spec)}, from {describe(spec.line)}" for spec in _largest(specs)]
    more = f"\n  and {len(specs) - _LISTED:,} more" if len(specs) > _LISTED else ""
    return f"\n{title}:{''.join(lines)}{more}" if specs else ""


def _size(spec: BufferSpec) -> str:
    return text.size(spec.size_bytes) + (f", {spec.split}" if spec.split else "")
