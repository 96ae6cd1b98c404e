"""Carrying out commands on the `cpu` device: one at a time, each taking the time that it really took."""

import dataclasses
import time
from collections.abc import Callable, Generator
from typing import Any

import simpy

from kprof.engine.hcq import commands
from kprof.engine.hcq.executor import Executor, Process, attempt
from kprof.engine.sim.detail import RAW_ROW, Detail
from kprof.engine.sim.machine import Machine, Outcome
from kprof.engine.sim.mmu import Flows
from kprof.engine.sim.trial import play
from kprof.trace import schema
from kprof.trace.spans import Kind


class NativeExecutor(Executor):
    def __init__(self, machine: Machine, values: commands.ValueMode) -> None:
        super().__init__(machine, values)
        self._core = simpy.Resource(self.env)

    def turn(self) -> simpy.resources.resource.Request:
        return self._core.request()

    def _run(self, work: commands.Work, row: schema.Launch) -> Generator[simpy.Event, Any, tuple[Outcome, str]]:
        detail = Detail(self.machine.keeper, self.machine.device, row.start_ps, 0, row.left_out)
        self.recorder.put(row._replace(detail_id=detail.id))
        start_ns = self._clock_ns()
        # A tile kernel is Python. Its programs take turns on a PE whose clock nobody reads.
        machine, job = self.machine, dataclasses.replace(work.job, number=row.id)
        played = play(machine.device, machine.memory, job, machine.checks) if work.compiled_id is None else None
        error = played.error if played else attempt(lambda: work.begin()())[1]
        duration_ps = self._since(start_ns)
        life = (0, 0, row.start_ps, row.start_ps + duration_ps, 0, 0, -1, 0, 0, 0, 0, 0, 0)
        detail.programs += RAW_ROW.pack(Kind.FAILED if error else Kind.DONE, *life)
        totals = detail.totals()
        if played:  # its work and its accesses are real, and its engines' times are not
            totals = dataclasses.replace(played.totals, gemm_ps=0, vector_ps=0, dma_ps=0, strain=totals.strain)
        yield self.env.timeout(duration_ps)
        return Outcome(detail.id, duration_ps, totals, error), ""

    def _move(
        self, begin: Callable[[], Callable[[], None]], flows: Flows, row: schema.Copy
    ) -> Generator[simpy.Event, Any, int]:
        yield from self._on_host(lambda: begin()())
        return 0

    def _on_host(self, function: Callable[[], None]) -> Process:
        start_ns = self._clock_ns()
        function()
        yield self.env.timeout(self._since(start_ns))

    def _clock_ns(self) -> int:
        return time.perf_counter_ns() - self.watcher.stood_ns

    def _since(self, start_ns: int) -> int:
        return max(1, self._clock_ns() - start_ns) * 1000
