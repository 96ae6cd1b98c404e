"""Buffers in device memory, from allocation until their last queued use is done."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from kprof.engine.core.dtypes import Array, DType
from kprof.engine.core.errors import OutOfMemory
from kprof.engine.core.site import Line, describe
from kprof.engine.hcq.signal import Mark, Signal
from kprof.engine.planner.plan import Arena
from kprof.engine.sim.memory import Mapping
from kprof.engine.sim.strand import Hardware
from kprof.trace import schema, text

NO_VALUES = "this run computes no values (--no-values)"
_SMALL_BYTES = 16 << 20


class BufferSpec(NamedTuple):
    name: str
    dtype: DType
    shape: tuple[int, ...]
    size_bytes: int
    line: Line | None
    pinned: bool


def always_computed(dtype: DType, size_bytes: int) -> bool:
    """Small integer and bool buffers (masks, positions) keep their values in a run without values."""
    return dtype.kind != "f" and size_bytes <= _SMALL_BYTES


@dataclass(eq=False)
class Block:
    """One allocation: a pinned buffer's, or an arena's."""

    mapping: Mapping
    arena: schema.Arena
    tenants: int = 0


class Buffer:
    def __init__(self, id: int, spec: BufferSpec, block: Block, offset: int) -> None:
        self.id, self.spec, self.block = id, spec, block
        self.address = block.mapping.address + offset
        self.offset = block.mapping.physical if spec.pinned else offset  # in what the trace calls its arena
        self.missing = ""  # why its contents are not real, if they are not
        self.original: Array | None = None  # the bytes uploaded without values, until something writes it
        # For each queue, the timeline value of its last use; by whether the queue is explicit and the use a write.
        self.uses: dict[tuple[bool, bool], dict[Signal, int]] = {}
        self.queued = 0
        self.dropped_ps: int | None = None
        self.row: schema.Buffer | None = None

    def unfinished(self, explicit: bool, writes: bool) -> list[Mark]:
        marks = [mark for mark in self.uses.get((explicit, writes), {}).items() if mark[0].value < mark[1]]
        self.uses[explicit, writes] = dict(marks)
        return marks


class Operand(NamedTuple):
    """The bytes of a buffer that a command is given."""

    buffer: Buffer
    offset: int
    size_bytes: int
    reads: bool
    writes: bool

    @property
    def address(self) -> int:
        return self.buffer.address + self.offset

    @property
    def mapping(self) -> Mapping:
        return self.buffer.block.mapping

    @property
    def data(self) -> Array:
        start = self.address - self.mapping.address
        return self.mapping.data[start : start + self.size_bytes]

    def note_use(self, timeline: Signal, value: int, explicit: bool) -> None:
        self.buffer.uses.setdefault((explicit, self.writes), {})[timeline] = value

    def unfinished(self, explicit: bool) -> list[Mark]:
        """The queued uses that this one must follow, with or without those of explicit queues."""
        kinds = [kind for kind in self.buffer.uses if (explicit or not kind[0]) and (self.writes or kind[1])]
        return [mark for kind in kinds for mark in self.buffer.unfinished(*kind)]

    def mark_written(self, missing: str) -> None:
        """Note whether what was written is real. Writing a part cannot make the rest real."""
        if missing or self.size_bytes == self.buffer.spec.size_bytes:
            self.buffer.missing = missing
        self.buffer.original = None


class Allocator:
    def __init__(self, hardware: Hardware) -> None:
        self._memory, self._recorder = hardware.memory, hardware.recorder
        self._capacity = hardware.device.hbm.capacity
        self._memories: dict[int, schema.Arena] = {}
        self._plans = 0
        self.live: dict[int, Buffer] = {}

    def pinned(self, spec: BufferSpec, now_ps: int) -> Buffer:
        mapping = self._map(spec.size_bytes, spec.name, spec.line)
        buffer = self.place(spec, Block(mapping, self._memory_row(mapping.hbm)), 0)
        self.begin(buffer, now_ps)
        return buffer

    def arenas(self, planned: Iterable[tuple[str, Arena]], line: Line | None, now_ps: int) -> dict[str, Block]:
        """The blocks for a plan's arenas: all of them, or none."""
        mappings: list[tuple[str, Arena, Mapping]] = []
        try:
            for kind, arena in planned:
                mappings.append((kind, arena, self._map(arena.size_bytes, f"the {kind} arena", line)))
        except OutOfMemory:
            for *_, mapping in mappings:
                self._memory.free(mapping)
            raise
        self._plans += bool(mappings)
        blocks = {}
        for kind, arena, mapping in mappings:
            place = (self._memory_row(mapping.hbm).id, mapping.physical)
            row = schema.Arena(
                self._recorder.next_id(schema.Arena), f"{kind}#{self._plans}", kind, *arena, now_ps, None, *place
            )
            self._recorder.put(row)
            blocks[kind] = Block(mapping, row)
        return blocks

    def place(self, spec: BufferSpec, block: Block, offset: int) -> Buffer:
        buffer = Buffer(self._recorder.next_id(schema.Buffer), spec, block, offset)
        block.tenants += 1
        self.live[buffer.id] = buffer
        return buffer

    def begin(self, buffer: Buffer, now_ps: int) -> None:
        """Start a buffer's life in the trace, unless it has begun."""
        if buffer.row is None:
            spec = buffer.spec
            buffer.row = schema.Buffer(
                id=buffer.id,
                name=spec.name,
                arena_id=buffer.block.arena.id,
                offset=buffer.offset,
                size_bytes=spec.size_bytes,
                address=buffer.address,
                dtype=spec.dtype.name,
                shape=json.dumps(spec.shape),
                pinned=spec.pinned,
                source_id=self._recorder.source_id(spec.line) if spec.line else None,
                start_ps=now_ps,
                end_ps=None,
            )
            self._recorder.put(buffer.row)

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
        if buffer.row:
            self._recorder.put(buffer.row._replace(end_ps=end_ps))
        del self.live[buffer.id]
        block.tenants -= 1
        if not block.tenants:
            self._memory.free(block.mapping)
            if not buffer.spec.pinned:
                self._recorder.put(block.arena._replace(end_ps=end_ps))

    def _memory_row(self, hbm: int) -> schema.Arena:
        if hbm not in self._memories:
            id = self._recorder.next_id(schema.Arena)
            self._memories[hbm] = schema.Arena(id, f"hbm{hbm}", "memory", self._capacity, None, None, 0, None)
            self._recorder.put(self._memories[hbm])
        return self._memories[hbm]

    def _map(self, size_bytes: int, name: str, line: Line | None) -> Mapping:
        mapping = self._memory.allocate(size_bytes)
        if mapping is not None:
            return mapping
        largest = sorted((buffer.spec for buffer in self.live.values()), key=lambda spec: -spec.size_bytes)[:8]
        listed = "".join(
            f"\n  {spec.name}, {text.size(spec.size_bytes)}, from {describe(spec.line)}" for spec in largest
        )
        raise OutOfMemory(
            f"no HBM has room for {name} ({text.size(size_bytes)}) at {describe(line)}: each holds "
            f"{text.size(self._capacity)}, and {text.size(self._memory.used_bytes)} are in use. "
            "Drop tensors sooner, or try a larger device with --set hbm.capacity=SIZE."
            + (f" The largest live buffers:{listed}" if listed else ""),
            line,
        )
