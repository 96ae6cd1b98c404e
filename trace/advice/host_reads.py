"""Reads in a loop: the device runs dry while the host waits for a value and then submits more."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate

from kprof.trace import schema, text
from kprof.trace.advice.model import Advice
from kprof.trace.advice.run import Run, end_of

_LEAST_READS = 2  # from one line, with kernels still to come
_READS = "WHERE kind = 'wait' AND name LIKE 'read %' AND released_by IS NOT NULL AND end_ps IS NOT NULL ORDER BY id"
_DOWNLOADS = "SELECT end_ps, bytes FROM copies WHERE direction = 'download'"
_READS_ITSELF = re.compile(
    r"\.(item|tolist|numpy|cpu|to)\(|\b(float|int|bool|print|asarray|array)\("
    r"|\b(if|while|assert)\b"
)
_COMPARES = re.compile(r"testing\.assert|assert_close|allclose")  # a check of results reads them, and runs kernels
_KEEP = {
    "tensor": "Keep the values on the device: add them up in a tensor, or list the tensors, and read after the loop.",
    "pytorch": "Keep the values on the device, as in total += loss.detach(), and call .item() after the loop.",
    "onnx": "Each run of the model waits for its outputs, so give it several inputs at once, as one batch.",
}
_SELDOM = " If a value steers the loop, look at it only every few steps."
_INSIDE = (
    "The reads are inside a call on this line. If that code is yours, keep the values on the device until the loop "
    "ends. If it is a library's, as when generate() looks for the last token, make fewer calls with larger batches."
)


def find(run: Run) -> Iterator[Advice]:
    if run.trace.is_model_file:  # its reads are those of its own control flow
        return
    launches, starts = run.launches, [each.start_ps for each in run.launches]
    ends = list(accumulate(map(end_of, launches), max))
    sizes = dict(run.trace.select(_DOWNLOADS))
    by_gap: defaultdict[int, list[schema.HostSpan]] = defaultdict(list)  # by the launch that follows
    for read in run.trace.rows(schema.HostSpan, _READS):
        if 0 < (following := bisect_left(starts, end_of(read))) < len(launches):
            by_gap[following].append(read)
    lines: defaultdict[int | None, list[tuple[float, float, int]]] = defaultdict(list)
    since_ps = starts[0] if starts else 0
    for following, reads in by_gap.items():
        dry_ps, next_ps = ends[following - 1], starts[following]
        gap_ps = max(0, next_ps - dry_ps)
        # Uploads and a read's own bytes take their time anyway, and a host that is slower than the device stays so.
        after_ps = run.copying.within(end_of(reads[-1]), next_ps) + run.computing.within(dry_ps, next_ps)
        bytes_ps = sum(sizes.get(read.end_ps, 0) for read in reads) / run.machine.host_rate
        host_ps = run.submitting.within(since_ps, next_ps) - len(reads) * run.machine.submit_ps
        saving_ps = min(gap_ps - after_ps - bytes_ps, next_ps - since_ps - host_ps)
        for read in reads:
            lines[read.source_id].append((max(0, saving_ps) / len(reads), gap_ps / len(reads), following))
        since_ps = next_ps
    for source_id, found in lines.items():
        if len({following for *_, following in found}) < _LEAST_READS:
            continue
        source, idle_ps = run.trace.location(source_id), sum(gap_ps for _, gap_ps, _ in found)
        line = "".join(run.trace.file_text(source.file).split("\n")[source.line - 1 : source.line]) if source else ""
        if not _COMPARES.search(line):
            evidence = (
                f"The host reads from the device {len(found):,} times here before the last kernel, and submits nothing "
                f"until each value is back. No kernel runs for {text.duration(idle_ps / len(found))} each time, "
                f"{text.duration(idle_ps)} in all."
            )
            saving_ps, launch = sum(each[0] for each in found), launches[max(found, key=lambda each: each[0])[2]]
            title = "Reading values in a loop drains the queue"
            yield Advice(
                "host-read", int(saving_ps), title, evidence, _remedy(run, line), source, launch.id, len(found)
            )


def _remedy(run: Run, line: str) -> str:
    if run.front_end == "onnx":
        return _KEEP["onnx"]
    return _INSIDE if line and not _READS_ITSELF.search(line) else _KEEP[run.front_end] + _SELDOM
