"""Copies during which no kernel runs, although there are kernels that they could run beside."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import accumulate, pairwise

from kprof.trace import schema, text
from kprof.trace.advice.model import Advice
from kprof.trace.advice.run import Run, end_of

_LEAST_ALONE = 0.5  # of a copy's time
# The first two queues are those that kprof orders itself.
_EXPLICIT = "SELECT copies.id FROM copies CROSS JOIN commands ON commands.id = command_id WHERE queue_id > 2"
_CONFLICT = (
    "SELECT 1 FROM accesses AS a CROSS JOIN accesses AS b WHERE a.command_id = ?1 "
    # Commands between the two count as well, since the order may be needed through one of them.
    "AND b.command_id BETWEEN max(min(?1, ?2), ?2 - 16) AND min(max(?1, ?2), ?2 + 16) AND b.command_id != ?1 "
    "AND +a.buffer_id = +b.buffer_id AND (a.writes OR b.writes) LIMIT 1"
)
_REMEDIES = {
    "loop": 'Give the copies a Queue("copy") for each direction, and two buffers to use in turn, so that one batch '
    "moves while another is computed. Order the queues with signals, as `kprof demo pipeline` does.",
    "free": 'Submit the copy to a Queue("copy") of its own, with no wait between it and the kernel beside it, which '
    "does not use its data. Wait for its signal only where the data is needed.",
    "read": 'Reading a tensor stops the host. Submit Queue("copy").copy(array, tensor) instead, go on to the next '
    "step, and call kprof.synchronize() before using the arrays.",
}


def find(run: Run) -> Iterator[Advice]:
    explicit = {id for (id,) in run.trace.select(_EXPLICIT)}
    lines: defaultdict[int | None, dict[str, list[schema.Copy]]] = defaultdict(lambda: defaultdict(list))
    for copy in run.trace.rows(schema.Copy, "WHERE NOT setup AND end_ps IS NOT NULL ORDER BY start_ps"):
        # PyTorch's streams are one queue, so only a script of kprof's tensors can move a read aside.
        if copy.id in explicit or (copy.direction == "download" and run.front_end == "tensor"):
            lines[copy.source_id][copy.direction].append(copy)
    if not lines:
        return
    kernels = _Kernels(run)
    for source_id, directions in lines.items():
        found = [each for copies in directions.values() for each in _hideable(run, kernels, copies, explicit)]
        if not (found := [each for each in found if each[0] > 0]):
            continue
        copies, (_, worst, case) = [copy for _, copy, _ in found], max(found, key=lambda each: each[0])
        evidence = (
            f"{text.counted(len(copies), 'copy', 'copies')} of {text.size(sum(copy.bytes for copy in copies))} in all "
            f"ran for {text.duration(sum(map(run.alone_ps, copies)))} with no kernel and no other copy beside "
            f"{'it' if len(copies) == 1 else 'them'}."
        )
        title = f"Nothing overlaps the {worst.direction.replace('device', 'copy')} of {worst.name}"
        saving_ps, source = int(sum(each[0] for each in found)), run.trace.location(source_id)
        yield Advice("exposed-copy", saving_ps, title, evidence, _REMEDIES[case], source, None, len(copies))


class _Kernels:
    """The time for which launches ran alone, which is what a copy could hide behind."""

    def __init__(self, run: Run) -> None:
        self._run, self._starts = run, [each.start_ps for each in run.launches]
        self._sums = list(accumulate(map(run.alone_ps, run.launches), initial=0))
        self._taken: set[tuple[str, int]] = set()  # copies in one direction cannot all hide behind one launch

    def between(self, first: schema.Copy, second: schema.Copy) -> int:
        start, end = (self._sums[bisect_left(self._starts, each.start_ps)] for each in (first, second))
        return end - start

    def free_beside(self, copy: schema.Copy, time_ps: float) -> float:
        """How much of `time_ps` the launches just before and after a copy could hide, if they need no order with it."""
        at, total_ps = bisect_left(self._starts, copy.start_ps), 0.0
        for launch in self._run.launches[max(0, at - 1) : at + 1]:
            key = copy.direction, launch.id
            if key not in self._taken and not self._run.trace.scalar(_CONFLICT, copy.command_id, launch.command_id):
                self._taken.add(key)
                hidden_ps = min(time_ps - total_ps, self._run.alone_ps(launch))
                # A copy on the device is fast enough to take much of the HBM from the kernel.
                total_ps += hidden_ps * max(
                    0, 1 - (copy.direction == "device") * launch.hbm_ps / (launch.duration_ps or 1)
                )
        return total_ps


def _hideable(
    run: Run, kernels: _Kernels, copies: list[schema.Copy], explicit: set[int]
) -> Iterator[tuple[float, schema.Copy, str]]:
    """What each copy of one line and direction could save, and how."""

    def exposed_ps(copy: schema.Copy) -> float:
        alone_ps = run.alone_ps(copy)
        if alone_ps < _LEAST_ALONE * (end_of(copy) - copy.start_ps):
            return 0
        if copy.id in explicit:
            return alone_ps
        bytes_ps = copy.bytes / run.machine.host_rate  # a small read costs its latency, which is other advice
        return min(alone_ps, bytes_ps) if 2 * bytes_ps > alone_ps else 0

    if len(copies) == 1 or copies[0].direction == "device":
        for copy in copies:
            if copy.id in explicit and (time_ps := exposed_ps(copy)):
                yield kernels.free_beside(copy, time_ps), copy, "free"
        return
    # A batch can come up while the one before it is computed, and go down during the one after.
    for first, second in pairwise(copies):
        copy = second if second.direction == "upload" else first
        yield min(exposed_ps(copy), kernels.between(first, second)), copy, "loop" if copy.id in explicit else "read"
