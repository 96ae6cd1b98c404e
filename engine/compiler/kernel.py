"""Compiled kernel programs, their cache, and the launches made from them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kprof.engine.compiler.geometry import Geometry
from kprof.engine.compiler.tile_program import TileProgram
from kprof.engine.compiler.tiling import Tiling, choose_tiling
from kprof.engine.compiler.transfers import Transfers
from kprof.engine.hcq.buffers import NO_VALUES, Operand, always_computed
from kprof.engine.hcq.commands import ValueMode, Work
from kprof.engine.ir import oracle
from kprof.engine.ir.evaluator import Evaluator, sizes_of
from kprof.engine.ir.printer import format_program
from kprof.engine.ir.program import Program, digest
from kprof.engine.ir.verifier import verify
from kprof.engine.sim.detail import Accesses
from kprof.engine.sim.device import Device
from kprof.engine.sim.machine import Job
from kprof.trace import schema
from kprof.trace.writer import Recorder

VERSION = 1  # part of every stamp; raise it when the same program comes to give other commands


@dataclass(frozen=True)
class GeneratedKernel:
    """A program with its numbers bound and its tiles chosen. `numbers` has `None` for each buffer."""

    program: Program
    compiled_id: int
    stamp: str
    numbers: tuple[Any, ...]
    geometry: Geometry
    tiling: Tiling

    @property
    def name(self) -> str:
        return self.program.name

    def prepare(self, operands: tuple[Operand, ...], values: ValueMode) -> Work:
        program = self.program
        params = [at for at, param in enumerate(program.params) if param.kind == "buffer"]
        buffers = dict(zip(params, operands, strict=True))
        loaded = program.accessed("load")
        missing = next((o.buffer.missing for at, o in buffers.items() if at in loaded and o.buffer.missing), "")
        if values == "none" and not all(
            always_computed(o.buffer.spec.dtype, o.buffer.spec.size_bytes) for o in operands
        ):
            missing = NO_VALUES

        args = list(self.numbers)
        if not missing:
            for at, operand in buffers.items():
                args[at] = operand.data.view(program.params[at].dtype.dtype)
        by_tile = values == "tiles" and not missing
        transfers, whole = Transfers(self.geometry, buffers), [range(extent) for extent in self.geometry.extents]
        body = TileProgram(self.geometry, self.tiling, Evaluator(program, args), transfers, by_tile)
        key = None if by_tile else (self.stamp, self.numbers, transfers.key)

        def begin() -> Callable[[], None]:
            return (lambda: None) if missing or by_tile else oracle.begin(program, args)

        def ended(_: Accesses, failed: bool) -> None:
            reason = f"the kernel {self.name} that was to compute it failed" if failed else missing
            for at, output in buffers.items():
                if output.writes:
                    fills = self.geometry.fills(at, output.size_bytes)
                    output.mark_written(reason or ("" if fills else output.buffer.missing))

        indirect = [x for op in program.ops for x in (op.shift, op.guard) if x is not None]
        return Work(
            job=Job(self.name, self.tiling.programs, lambda port: body(port, port.program, whole), key),
            begin=begin,
            ended=ended,
            compiled_id=self.compiled_id,
            tiling=self.tiling.describe(self.geometry),
            flops=self.geometry.flops(),
            size_bytes=self.geometry.size_bytes({at: operand.size_bytes for at, operand in buffers.items()}),
            estimated=any(program.from_memory[position] for position in indirect),
        )


class Compiler:
    """Verifies and tiles each distinct program once. It holds no buffer."""

    def __init__(self, device: Device, recorder: Recorder) -> None:
        self._device, self._recorder = device, recorder
        self._device_digest = digest(device.model_dump_json())
        self._compiled: dict[Program, tuple[int, str]] = {}
        self._tilings: dict[tuple[int, tuple[int, ...]], tuple[Geometry, Tiling]] = {}

    def kernel(self, program: Program, args: Sequence[Any]) -> GeneratedKernel:
        """A launchable kernel. Of `args`, only the numbers are looked at."""
        if program not in self._compiled:
            verify(program)
            stamp = digest(program.fingerprints.combined, VERSION, self._device_digest)
            row = schema.Compiled(self._recorder.next_id(schema.Compiled), stamp, program.name, format_program(program))
            self._recorder.put(row)
            self._compiled[program] = row.id, stamp
        compiled_id, stamp = self._compiled[program]
        sizes = sizes_of(program, args)
        key = (compiled_id, tuple(sizes.values()))
        if key not in self._tilings:
            geometry = Geometry(program, sizes)
            self._tilings[key] = geometry, choose_tiling(geometry, self._device)
        numbers = tuple(None if p.kind == "buffer" else arg for p, arg in zip(program.params, args, strict=True))
        return GeneratedKernel(program, compiled_id, stamp, numbers, *self._tilings[key])
