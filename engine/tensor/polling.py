"""A script that polls a signal for something that can never come."""

import math
import signal as os_signal
import sys
import threading
from weakref import WeakKeyDictionary

from kprof.engine.checks import deadlock
from kprof.engine.core.site import here, is_library
from kprof.engine.hcq.driver import Driver
from kprof.engine.hcq.signal import Signal
from kprof.engine.sim.spins.state import Known
from kprof.engine.sim.spins.turns import Turns


class _Polling:
    """The loop is endless if its turns repeat while the device has nothing left to do, and nobody else could act."""

    def __init__(self, known: Known) -> None:
        self._known, self._turns = known, Turns(known, is_shared=False)
        self._polled: WeakKeyDictionary[Signal, None] = WeakKeyDictionary()  # a signal leads to its driver
        self._queued = 0

    def poll(self, driver: Driver, signal: Signal) -> None:
        if driver.machine.env.peek() < math.inf or driver.executor.queued != self._queued:
            self._turns, self._queued = Turns(self._known, is_shared=False), driver.executor.queued
            self._polled.clear()
            return
        repeats = self._turns.repeat(sys._getframe(1), (signal.id, signal.value))
        if not self._turns.is_looking:
            self._polled.clear()
            return
        self._polled[signal] = None
        if _others_may_act():
            self._turns.disturb()
        elif repeats:
            error = deadlock.explain_polling(driver, list(self._polled), here())
            driver.machine.findings.fault(error, driver.now_ps)
            driver.stopped = "it is deadlocked"
            raise error


_pollings: WeakKeyDictionary[Driver, _Polling] = WeakKeyDictionary()


def poll(driver: Driver, signal: Signal, known: Known) -> None:
    """The script has looked at a signal. Raises `Deadlock` if it is sure to do so for ever."""
    if driver not in _pollings:
        _pollings[driver] = _Polling(known)
    _pollings[driver].poll(driver, signal)


def _others_may_act() -> bool:
    """A thread of the script's, or its handler of a timer that is running."""
    current = threading.current_thread()
    if any(thread is not current and not thread.name.startswith("kprof-") for thread in threading.enumerate()):
        return True
    code = getattr(os_signal.getsignal(os_signal.SIGALRM), "__code__", None)
    return code is not None and not is_library(code.co_filename) and os_signal.getitimer(os_signal.ITIMER_REAL)[0] > 0
