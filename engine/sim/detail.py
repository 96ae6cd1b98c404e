"""The rows that a launch's greenlets record, on their way into the trace, and the totals drawn from them."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from kprof.trace import schema, spans
from kprof.trace.spans import Kind
from kprof.trace.writer import Recorder

FULL_BYTES = spans.CHUNK_ROWS * spans.ROW.size


@dataclass(frozen=True)
class Totals:
    flops: int  # of the GEMM engines or, in a kernel that has no GEMM, of the vector engines
    dma_bytes: int
    link_bytes: int
    gemm_ps: int
    vector_ps: int
    dma_ps: int
    bound: str  # compute, memory or link: which kept the busiest PE occupied for longest


class Detail:
    """Greenlets append rows packed with `spans.ROW` to `spans` and `programs`, and flush them when full."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.id = recorder.next_id(Detail)
        self.spans = bytearray()
        self.programs = bytearray()
        self.link_bytes = 0
        self._sums: Counter[str] = Counter()
        self._busy: dict[str, Counter[int]] = {engine: Counter() for engine in ("cpu", "gemm", "vector", "dma")}

    def flush(self, everything: bool = False) -> None:
        for stream, packed in (("spans", self.spans), ("programs", self.programs)):
            if len(packed) >= (1 if everything else FULL_BYTES):
                data = bytes(packed)
                packed.clear()  # in place: the greenlets hold it
                if stream == "spans":
                    self._add_up(np.frombuffer(data, spans.DTYPE))
                chunk = schema.Chunk(self._recorder.next_id(schema.Chunk), self.id, stream, *spans.encode(data))
                self._recorder.put(chunk)

    def totals(self) -> Totals:
        self.flush(everything=True)
        busiest = {engine: max(times.values(), default=0) for engine, times in self._busy.items()}
        moving = "link" if 2 * self.link_bytes > self._sums["dma"] else "memory"
        return Totals(
            flops=self._sums["gemm"] or self._sums["vector"],
            dma_bytes=self._sums["dma"],
            link_bytes=self.link_bytes,
            gemm_ps=self._busy["gemm"].total(),
            vector_ps=self._busy["vector"].total(),
            dma_ps=self._busy["dma"].total(),
            bound=moving if busiest.pop("dma") > max(busiest.values()) else "compute",
        )

    def _add_up(self, rows: spans.Spans) -> None:
        kind, pe, start, end = (rows[name].copy() for name in ("kind", "pe", "start_ps", "end_ps"))
        gemm, vector = kind == Kind.GEMM, kind == Kind.MATH
        dma = np.flatnonzero((kind == Kind.READ) | (kind == Kind.WRITE))
        self._sums["gemm"] += 2 * int((rows["m"][gemm] * rows["k"][gemm] * rows["n"][gemm]).sum())
        self._sums["vector"] += int(rows["m"][vector].sum())
        self._sums["dma"] += int(rows["bytes"][dma].sum())
        # A PE's transfers overlap by their latency, which must count once.
        dma = dma[np.argsort(pe[dma], kind="stable")]
        follows = pe[dma[1:]] == pe[dma[:-1]]
        later, earlier = dma[1:][follows], dma[:-1][follows]
        start[later] = np.clip(end[earlier], start[later], end[later])
        for engine, chosen in (("cpu", kind == Kind.CPU), ("gemm", gemm), ("vector", vector), ("dma", dma)):
            times = np.bincount(pe[chosen], (end - start)[chosen])
            self._busy[engine].update(dict(enumerate(times.astype(np.int64).tolist())))
