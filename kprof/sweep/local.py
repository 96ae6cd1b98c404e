"""Running points on this machine."""

import contextlib
import shutil
import threading
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from kprof.sweep.outcome import Outcome
from kprof.sweep.plan import TICK_SECONDS, Job, News
from kprof.sweep.process import Workplace, core_count


def run(jobs: Sequence[Job], at_once: int | None, timeout_s: float | None) -> Generator[News, None, None]:
    """Closing the generator ends every child. Measured points come last, and each has the machine to itself."""
    yield from _run([job for job in jobs if not job.point.measured], at_once or core_count(), timeout_s)
    yield from _run([job for job in jobs if job.point.measured], 1, timeout_s)


def _run(jobs: Sequence[Job], at_once: int, timeout_s: float | None) -> Generator[News, None, None]:
    at_once, abandoned = max(1, min(at_once, len(jobs))), threading.Event()

    def one(job: Job) -> Outcome:
        try:
            with Workplace() as place:
                outcome = place.run(job.point.request, at_once, timeout_s, abandoned.is_set)
                if job.trace and place.trace.exists() and not abandoned.is_set():
                    shutil.move(place.trace, job.trace)
                return outcome
        except OSError as error:  # no room on the disk, or for another process
            return Outcome("lost", str(error))

    waiting, running = list(reversed(jobs)), dict[Future[Outcome], Job]()
    with ThreadPoolExecutor(at_once, "kprof-sweep") as pool, contextlib.ExitStack() as stack:
        stack.callback(abandoned.set)
        while waiting or running:
            while waiting and len(running) < at_once:
                job = waiting.pop()
                running[pool.submit(one, job)] = job
            done, _ = wait(running, TICK_SECONDS, FIRST_COMPLETED)
            yield [(running.pop(future), future.result()) for future in done]
