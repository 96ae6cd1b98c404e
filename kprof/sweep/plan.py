"""A sweep's jobs: each point with its files and its key, and which of them the journal already has."""

import contextlib
import re
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kprof.sweep import files
from kprof.sweep.journal import Journal, key_of
from kprof.sweep.outcome import Outcome
from kprof.sweep.points import Point

TICK_SECONDS = 0.25


@dataclass(frozen=True, eq=False)
class Job:
    point: Point
    paths: list[str]  # the files that are known to matter before it runs
    key: str
    trace: Path | None  # where its trace is to be kept


#: The jobs that have just ended. A runner yields this at least every tick, so often it is empty.
News = list[tuple[Job, Outcome]]
Runner = Callable[[Sequence[Job]], Generator[News, None, None]]


class Sweep:
    def __init__(self, points: Sequence[Point], shared: list[str], journal: Journal, traces: Path | None) -> None:
        self._journal = journal
        self.jobs = [_job(point, shared, traces) for point in points]
        self.outcomes = {
            job: outcome
            for job in self.jobs
            if (outcome := journal.get(job.key)) and (job.trace is None or job.trace.exists())
        }
        self.reused = self.kept = len(self.outcomes)
        self.edited = False  # its files changed as it ran, so that its rows may be of different versions

    def run(self, runner: Runner, on_tick: Callable[[], None]) -> None:
        if not (left := [job for job in self.jobs if job not in self.outcomes]):
            return
        with contextlib.closing(runner(left)) as ticks:
            for news in ticks:
                for job, outcome in news:
                    self.outcomes[job] = outcome
                    if key_of(job.point.request, job.paths) != job.key:
                        self.edited = True
                    elif outcome.lasting:
                        self._journal.add(job.key, outcome)
                        self.kept += 1
                on_tick()


def _job(point: Point, shared: list[str], traces: Path | None) -> Job:
    paths = [*shared, *files.particular(point.request)]
    key = key_of(point.request, paths)
    label = re.sub(r"[^A-Za-z0-9.]+", "-", " ".join([Path(point.request.script).stem, *point.values])).strip("-.")
    return Job(point, paths, key, traces and traces / f"{label[:120]}-{key[:8]}.kprof")
