"""Calls that are slow or that block, off the screen's thread."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Generic, TypeVar

T = TypeVar("T")


class Background(Generic[T]):
    """Keeps the answer to the latest question. One job runs at a time, and of those that wait only the last is run.

    So a held key starts no crowd of jobs. The thread is a daemon, as a script that never answers must not hold up
    quitting. `ready` is called on it.
    """

    def __init__(self, ready: Callable[[], object]) -> None:
        self._ready = ready
        self._key: object = object()
        self._answer: Future[T] = Future()
        self._lock = threading.Lock()
        self._waiting: tuple[Callable[[], T], Future[T]] | None = None
        self._working = False

    def get(self, key: object, job: Callable[[], T], quick: bool = False) -> T | None:
        """What `job` returns or raises, or `None` until it has. It is run anew for another key; at once if `quick`."""
        if key != self._key:
            self._key, self._answer = key, Future()
            with self._lock:
                self._waiting = None if quick else (job, self._answer)
                if self._waiting and not self._working:
                    self._working = True
                    threading.Thread(target=self._work, name="kprof-view", daemon=True).start()
            if quick:
                _settle(job, self._answer)
        return self._answer.result() if self._answer.done() else None

    def _work(self) -> None:
        while True:
            with self._lock:
                task, self._waiting = self._waiting, None
                if task is None:
                    self._working = False
                    return
            _settle(*task)
            if task[1] is self._answer:
                self._ready()


async def aside(job: Callable[[], T]) -> T:
    """Wait for one call, on a daemon thread of its own."""
    answer: Future[T] = Future()
    answer.set_running_or_notify_cancel()
    threading.Thread(target=_settle, args=(job, answer), name="kprof-view", daemon=True).start()
    return await asyncio.wrap_future(answer)


def _settle(job: Callable[[], T], answer: Future[T]) -> None:
    try:
        answer.set_result(job())
    except Exception as error:
        answer.set_exception(error)
