"""Getting into the trace the work that a script has launched, and has not waited for.

The device only moves while the host waits, and moving it at any other time would change the run. So when commands
have been left waiting, a forked copy runs them, and the trace shows its rows until the run itself goes on.
"""

import _thread
import contextlib
import os
import pickle
import signal
import sys
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from kprof.engine.debug import forking, rehearsal
from kprof.engine.runtime.runtime import Runtime
from kprof.trace import schema
from kprof.trace.writer import Forecast, Writer

SIGNAL = signal.SIGURG  # scripts have no use for it, and a stray one is ignored
_TICK_SECONDS = 0.1
_TICKS = 4  # for which the script has to leave work waiting, and between two forks
_HOLD_SECONDS = 1.0
_FORK_SHARE = 0.1  # of the script's time, at most


class Ahead:
    """`held_back` says how many ops a front end has yet to schedule."""

    def __init__(self, runtime: Runtime, writer: Writer, held_back: Callable[[], int]) -> None:
        self._runtime, self._driver, self._writer, self._held_back = runtime, runtime.driver, writer, held_back
        self._script = threading.get_ident()
        self._asked = False
        self._handler: object = None
        self._over = threading.Event()
        self._forking = threading.Lock()
        self._latest: tuple[Forecast, int] | None = None  # with the ops that were held back then
        self._copies: set[int] = set()
        self._not_before = 0.0
        self._bystanders = forking.Bystanders()
        self._is_off = bool(os.environ.get("KPROF_NO_FORK"))  # for a script with a library that a fork would harm

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._script, pid, before = threading.get_ident(), os.getpid(), signal.getsignal(SIGNAL)

        def handle(number: int, frame: FrameType | None) -> None:
            if self._asked:
                self._asked = False
                if self._forking.acquire(timeout=_HOLD_SECONDS):  # the script stays out of a fork by another thread
                    self._forking.release()
                if forking.can_fork_in(frame):
                    self.look()
            elif callable(before):
                before(number, frame)

        self._handler = handle
        thread = threading.Thread(target=self._watch, name="kprof-ahead", daemon=True)
        with contextlib.suppress(ValueError):  # only the main thread has handlers
            signal.signal(SIGNAL, handle)
        thread.start()
        try:
            yield
        finally:
            if pid == os.getpid():
                self._over.set()
                with self._forking:
                    self._end_copies()
                if signal.getsignal(SIGNAL) is handle:
                    signal.signal(SIGNAL, signal.SIG_DFL if before is None else before)

    def look(self) -> None:
        """Start a copy, if there is work for it. The script has to stand in its own code."""
        lock = self._runtime.alone()
        if not self._forking.acquire(blocking=False):
            return
        try:
            if not lock.acquire(blocking=False):  # type: ignore[attr-defined]
                return
            with contextlib.ExitStack() as stack, contextlib.suppress(OSError):  # there may be no memory for a copy
                stack.push(lock)
                if self._has_work() and self._bystanders.are_idle(self._script):
                    self._fork()
        finally:
            self._forking.release()

    def _has_work(self) -> bool:
        if self._is_off or self._driver.driving or self._runtime.stopped or self._writer.failure or self._over.is_set():
            return False
        if self._latest and not self._latest[0].overtaken and self._latest[1] == self._held_back():
            return self._latest[0].dropped
        return bool(self._driver.executor.queued or self._held_back())

    def _watch(self) -> None:
        #: The commands that had been submitted and the ops held back, at the last ticks that found the script busy.
        history: deque[tuple[int, int]] = deque(maxlen=_TICKS)
        elsewhere = 0.0
        while not self._over.wait(_TICK_SECONDS):
            if self._latest and self._latest[0].dropped:
                self._end_copies()
            self._bystanders.tick(self._script)
            was, elsewhere = elsewhere, self._others_cpu_seconds()
            if self._driver.driving or not self._script_is_outside():
                continue
            history.append((self._writer.count(schema.Command), self._held_back()))
            if len(history) < _TICKS or time.monotonic() < self._not_before or not self._is_left(*history[0]):
                self._asked = False
            elif not self._asked and signal.getsignal(SIGNAL) is self._handler:
                self._asked = True
                _thread.interrupt_main(SIGNAL)  # unlike a real signal, this cuts no system call short
            elif self._driver.machine.executions:  # only their own thread can resume greenlets
                if self._asked and forking.resumes_after_signal(self._script):
                    signal.pthread_kill(self._script, SIGNAL)
            # The script is in one long call. A fork from here is safe unless that has a pool of threads at work.
            elif elsewhere - was < _TICK_SECONDS / 10:
                self.look()

    def _script_is_outside(self) -> bool:
        """This looks at no frame of the script: holding one could put off a tensor's death, and change the run."""
        lock = self._runtime.alone()
        is_free = lock.acquire(blocking=False)  # type: ignore[attr-defined]
        if is_free:
            lock.release()  # type: ignore[attr-defined]
        return bool(is_free)

    def _is_left(self, submitted: int, held_back: int) -> bool:
        """Whether some of the work that there was a while ago is still waiting."""
        waiting = False
        for queue in list(self._driver.queues.values()):
            with contextlib.suppress(IndexError):
                waiting = waiting or queue.pending[0].running.row.id <= submitted
        unscheduled = 0 < held_back <= self._held_back() and submitted == self._writer.count(schema.Command)
        return (waiting or unscheduled) and self._has_work()

    def _others_cpu_seconds(self) -> float:
        """Of all threads but the script's, where the system tells them apart."""
        with contextlib.suppress(AttributeError, OSError):
            if self._script == threading.main_thread().ident:
                return time.process_time() - time.clock_gettime(time.pthread_getcpuclockid(self._script))
        return time.process_time()

    def _fork(self) -> None:
        self._end_copies()
        began, forecast = time.monotonic(), self._writer.forecast()
        self._latest = forecast, self._held_back()
        theirs, ours = reversed(os.pipe())
        try:
            pid = _fork_quietly()
            if not pid:
                try:
                    rehearsal.rehearse(self._runtime, theirs)
                finally:
                    os._exit(0)
        except OSError:
            os.close(ours)
            raise
        finally:
            os.close(theirs)
        self._copies.add(pid)
        self._not_before = began + max(_TICKS * _TICK_SECONDS, (time.monotonic() - began) / _FORK_SHARE)
        threading.Thread(target=self._receive, args=(pid, ours, forecast), name="kprof-copy", daemon=True).start()

    def _receive(self, pid: int, pipe: int, forecast: Forecast) -> None:
        rows: dict[tuple[type, object], tuple[Any, ...]] = {}
        with open(pipe, "rb") as file, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                lasting, passing = pickle.load(file)
                rows |= {(type(row), row[0]): row for row in lasting}
                forecast.rows = [*rows.values(), *passing]
        self._copies.discard(pid)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)

    def _end_copies(self) -> None:
        for pid in list(self._copies):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _fork_quietly() -> int:
    """Python warns of forking with threads. The copy uses none of them."""
    if sys.version_info >= (3, 12):
        warnings.filterwarnings("ignore", category=DeprecationWarning, module=__name__)
    return os.fork()
