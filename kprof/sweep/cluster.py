"""Running points on the workers of a Dask scheduler. No disk is shared: files travel as the inputs of tasks.

The functions that are sent are nested ones, which are pickled whole. So the scheduler needs no kprof, and a worker
that lacks it can say so.
"""

import contextlib
import json
import logging
import os
import socket
import time
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import kprof
from kprof.sweep import SweepError, files
from kprof.sweep.outcome import Outcome
from kprof.sweep.plan import TICK_SECONDS, Job, News
from kprof.trace import text

_KNOCK_SECONDS, _CONNECT_SECONDS = 3.0, 15.0
_FIRST_WORKER_SECONDS, _NEXT_WORKER_SECONDS = 10.0, 60.0
_POLL_SECONDS = 0.05
_MOST_UNASKED_BYTES = 64 << 20  # of a file that an argument happens to name
_MOST_BYTES = 2 << 30  # the scheduler holds them all in its memory
_INSTALL = "in kprof's folder, run pip install '.[cluster]'"


def run(
    jobs: Sequence[Job], address: str, at_once: int | None, timeout_s: float | None, say: Callable[[str], None]
) -> Generator[News, None, None]:
    """Closing the generator cancels the tasks, and the workers then end their children."""
    parcels = _parcels(jobs, say)
    with _connected(address) as client:
        crew, courier = _Crew(client, address, say), _Courier(client, timeout_s)
        waiting, running = list(reversed(jobs)), dict[Job, Any]()
        while waiting or running:
            # No more tasks than threads, or they would queue behind the worker that already has the files.
            room = min(crew.threads(), at_once or len(jobs))
            while waiting and len(running) < room:
                job = waiting.pop()
                running[job] = courier.submit(job, parcels[job])
            deadline = time.monotonic() + TICK_SECONDS
            while not (done := [job for job in running if running[job].done()]) and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            yield [(job, _collected(job, running.pop(job))) for job in done]


def _parcels(jobs: Sequence[Job], say: Callable[[str], None]) -> dict[Job, list[str]]:
    named = {job: list(map(os.path.abspath, files.named_by(job.point.request.args).values())) for job in jobs}
    needed = {path for job in jobs for path in job.paths}
    sizes = {path: os.path.getsize(path) for path in sorted(needed.union(*named.values()))}
    for path in [path for path in sizes if path not in needed and sizes[path] > _MOST_UNASKED_BYTES]:
        say(f"{path} is not sent, as it has {text.size(sizes.pop(path))}; --include sends it")
    if (size_bytes := sum(sizes.values())) > _MOST_BYTES:
        raise SweepError(
            f"the files to send come to {text.size(size_bytes)}, and the limit is {text.size(_MOST_BYTES)}; "
            f"the largest is {max(sizes, key=sizes.__getitem__)}"
        )
    return {job: [path for path in dict.fromkeys(job.paths + named[job]) if path in sizes] for job in jobs}


@contextlib.contextmanager
def _connected(address: str) -> Iterator[Any]:
    endpoint = _endpoint(address)
    try:
        import distributed
    except ImportError as error:
        raise SweepError(f"--scheduler needs the cluster extra ({error}). Install kprof[cluster]: {_INSTALL}") from None
    _knock(address, endpoint)
    log = logging.getLogger("distributed")
    with warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as stack:
        stack.callback(log.setLevel, log.level)
        log.setLevel(logging.CRITICAL + 1)  # its tracebacks would say again what is said here
        try:
            client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            raise SweepError(f"what is at {address} does not answer as a Dask scheduler: {error}") from None
        try:
            yield client
        finally:
            with contextlib.suppress(Exception):
                client.close(timeout=_KNOCK_SECONDS)


def _endpoint(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        host, port = parts.hostname, parts.port
    except ValueError:
        host = port = None
    if not (host and port):
        raise SweepError(
            f"--scheduler takes the address that `dask scheduler` prints, tcp://HOST:PORT, not {address!r}"
        )
    return host, port


def _knock(address: str, endpoint: tuple[str, int]) -> None:
    """Dask needs a long timeout for a busy scheduler, and would spend all of it on one that is not there."""
    deadline = time.monotonic() + _KNOCK_SECONDS
    while True:
        try:
            return socket.create_connection(endpoint, _KNOCK_SECONDS).close()
        except (OSError, UnicodeError) as error:
            if time.monotonic() > deadline:
                why = getattr(error, "strerror", None) or error
                raise SweepError(
                    f"cannot reach a scheduler at {address} ({why}); `dask scheduler` starts one"
                ) from None
            time.sleep(TICK_SECONDS)


class _Crew:
    """The workers, as they come and go. Each is checked when it is first seen."""

    def __init__(self, client: Any, address: str, say: Callable[[str], None]) -> None:
        self._client, self._address, self._say = client, address, say
        self._known: set[str] = set()
        self._deadline = time.monotonic() + _FIRST_WORKER_SECONDS

    def threads(self) -> int:
        def version() -> str:
            try:
                import kprof.sweep.worker
            except ImportError as error:
                return f"cannot import kprof ({error})"
            return f"has kprof {kprof.__version__}"

        try:
            threads: dict[str, int] = self._client.nthreads()
            new = sorted(threads.keys() - self._known)
            answers = self._client.run(version, workers=new, on_error="return") if new else {}
        except Exception:
            raise SweepError(f"the scheduler at {self._address} has gone") from None
        for worker, answer in answers.items():
            if not isinstance(answer, OSError) and answer != f"has kprof {kprof.__version__}":  # or it has just left
                problem = answer if isinstance(answer, str) else f"cannot run kprof ({answer!r})"
                raise SweepError(
                    f"the worker {worker} {problem}. Every worker needs kprof {kprof.__version__}: {_INSTALL}"
                )
        for worker in sorted(self._known - threads.keys()):
            self._say(f"the worker {worker} has gone; its points will run on another")
        self._known = set(threads)
        if threads:
            self._deadline = time.monotonic() + _NEXT_WORKER_SECONDS
        elif time.monotonic() > self._deadline:
            raise SweepError(
                f"the scheduler at {self._address} has no workers; start one with `dask worker {self._address}`"
            )
        return sum(threads.values())


class _Courier:
    """Sends each file once. It is a task and not scattered data, so that it survives the loss of a worker."""

    def __init__(self, client: Any, timeout_s: float | None) -> None:
        self._client, self._timeout_s = client, timeout_s
        self._sent: dict[str, Any] = {}

    def submit(self, job: Job, paths: list[str]) -> Any:
        def point(version: str, order: str, *contents: bytes) -> tuple[str, bytes | None]:
            from distributed import get_worker

            import kprof.sweep.worker

            if kprof.__version__ != version:  # it joined, and was handed this task, before it could be checked
                raise RuntimeError(f"a worker has kprof {kprof.__version__}, and not {version}")
            worker = get_worker()
            task = worker.state.tasks[worker.get_current_task()]
            return kprof.sweep.worker.run(order, contents, worker.state.nthreads, lambda: task.state == "cancelled")

        request = job.point.request
        script = request.script if request.format else os.path.realpath(request.script)  # where its modules are
        order = {
            "request": replace(request, folder=os.getcwd(), script=script).encode(),
            "paths": paths,
            "timeout_s": self._timeout_s,
            "keep": job.trace is not None,
        }
        contents = list(map(self._file, paths))
        return self._client.submit(point, kprof.__version__, json.dumps(order), *contents, key=_key("point"))

    def _file(self, path: str) -> Any:
        if path not in self._sent:
            try:
                self._sent[path] = self._client.submit(bytes, Path(path).read_bytes(), key=_key("file"))
            except OSError as error:
                raise SweepError(f"cannot send {path}: {error.strerror or error}") from None
        return self._sent[path]


def _key(kind: str) -> str:
    return f"kprof_{kind}-{uuid.uuid4().hex}"


def _collected(job: Job, future: Any) -> Outcome:
    from distributed import KilledWorker

    try:
        fields, trace = future.result()
        if job.trace and trace is not None:
            job.trace.write_bytes(trace)
    except KilledWorker:
        return Outcome("lost", "each worker that ran it died")
    except Exception as error:
        return Outcome("lost", f"{type(error).__name__}: {error}")
    return Outcome.of(json.loads(fields))
