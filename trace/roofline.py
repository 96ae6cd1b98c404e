"""The most FLOP/s and bytes/s that the device could give a kernel."""

import math
import re
from dataclasses import dataclass
from typing import Any

from kprof.trace import schema
from kprof.trace.reader import Trace
from kprof.trace.spans import Kind

_CONTRACTION = re.compile(r"^\s*%\d+: [a-z]+(\d+)\w* = contract\(", re.MULTILINE)
_SEARCHED_CHUNKS = 4
_MEMORIES = (
    "SELECT DISTINCT coalesce(memory_id, arenas.id), kind = 'host' FROM accesses "
    "CROSS JOIN buffers AS whole ON whole.id = buffer_id "
    "CROSS JOIN buffers AS part ON part.id >= whole.id AND part.id < whole.id + whole.parts "
    "CROSS JOIN arenas ON arenas.id = part.arena_id WHERE command_id = ? AND (reads OR writes)"
)


@dataclass(frozen=True)
class Roof:
    engine: str  # `32-bit GEMM`, `vector`
    flops_per_second: float
    memory: str  # `4 HBMs`, or `DMA` if the PEs could not draw as much as those give
    bytes_per_second: float

    def at(self, intensity: float) -> float:
        """The most FLOP/s, for so many FLOPs to a byte."""
        return min(self.flops_per_second, self.bytes_per_second * intensity)


def roof_of(trace: Trace, launch: schema.Launch) -> Roof | None:
    """With every PE at work, and the memories that hold its arguments. A device that is measured has none."""
    device = trace.description
    if "pe" not in device:
        return None
    hosts = [host for _, host in trace.select(_MEMORIES, launch.command_id)]
    try:
        pe, pes = device["pe"], math.prod(trace.topology)
        if launch.gemm_ps:
            bits = _operand_bits(trace, launch, pe)
            engine, per_cycle = (
                f"{bits}-bit GEMM",
                2 * pe["gemm"]["rows"] * pe["gemm"]["columns"] / pe["gemm"]["passes"][bits],
            )
        else:
            engine, per_cycle = "vector", pe["vector"]["lanes"]
        # A kernel that has only plain addresses could reach any HBM.
        hbms = hosts.count(False) if hosts else device["chips"] * device["cubes"]
        names = [f"{hbms:,} HBM{'s' * (hbms > 1)}"] * bool(hbms) + ["host"] * any(hosts)
        supply = hbms * device["hbm"]["bandwidth"] + 2 * device["host"]["bandwidth"] * any(hosts)
        rate, memory = min((supply, " + ".join(names)), (pes * pe["dma"]["bandwidth"], "DMA"))
        if min(per_cycle, pe["clock"], rate) <= 0:
            raise ValueError
        return Roof(engine, float(per_cycle * pe["clock"] * pes), memory, float(rate))
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        raise trace.damaged("its description of the device is impossible") from None


def _operand_bits(trace: Trace, launch: schema.Launch, pe: dict[str, Any]) -> str:
    """The IR has the type. For a tile kernel, a GEMM's duration tells it. Of several, or with none, the fastest."""
    gemm = pe["gemm"]
    passes: dict[str, float] = gemm["passes"]
    found = []
    if launch.compiled_id:
        programs = trace.rows(schema.Compiled, "WHERE id = ?", launch.compiled_id)  # a run cut short may lack it
        found = [bits for program in programs for bits in _CONTRACTION.findall(program.ir)]
    elif 2 * launch.f32_gemm_ps > launch.gemm_ps:  # which holds whatever detail was kept
        found = ["32"]
    else:
        for chunk_id, *_ in trace.chunk_index(launch, "spans")[:_SEARCHED_CHUNKS]:
            rows = trace.chunk(launch, chunk_id)
            rows = rows[rows["kind"] == Kind.GEMM]
            times = (rows["end_ps"] - rows["start_ps"]).tolist()
            for (m, k, n), time_ps in set(zip(rows[["m", "k", "n"]].tolist(), times, strict=True)):
                folds, fill = -(-m // gemm["rows"]) * -(-n // gemm["columns"]), gemm["rows"] + gemm["columns"] - 2
                cycles = {bits: folds * math.ceil(k * each) + fill for bits, each in passes.items()}
                found += [bits for bits in passes if -(-cycles[bits] * 10**12 // pe["clock"]) == time_ps]
    return min(found or passes, key=lambda bits: (passes[bits], int(bits)))
