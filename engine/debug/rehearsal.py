"""Running a script's waiting commands in a forked copy, which tells its rows and leaves no other mark."""

import contextlib
import ctypes
import faulthandler
import gc
import json
import mmap
import os
import pickle
import resource
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import greenlet

from kprof.engine.core.site import Site
from kprof.engine.debug.provisional import Glimpse
from kprof.engine.hcq.driver import Stalled
from kprof.engine.hcq.watcher import Watcher
from kprof.engine.runtime import context
from kprof.engine.runtime.runtime import Runtime
from kprof.trace import schema
from kprof.trace.writer import still_unwritten

_SECONDS = 120
_ROWS = 200_000
_NO_WAIT = "a wait that the script did not make"
_TELL_SECONDS = 0.2
#: The audit events by which a kernel's Python could be felt outside its process, but for opening a file to write.
_OUTWARD = ("os.", "shutil.", "socket.", "sqlite3.", "subprocess.", "tempfile.", "builtins.input")
_HARMLESS = ("os.listdir", "os.scandir", "os.walk")


def rehearse(runtime: Runtime, pipe: int) -> None:
    """Write to `pipe`, again and again, a pickle of the new rows and of those that only hold until the next."""
    driver, recorder = runtime.driver, runtime.recorder
    teller = _Teller(runtime, pipe)
    _cut_off(pipe, teller.finish)
    recorder.put = teller.put  # type: ignore[method-assign]
    driver.executor.watcher, driver.machine.on_yield = teller if _protect_shared_memory() else Watcher(), None
    driver.machine.step_all(False)

    def stay(_command: object, _operands: object, queued: schema.Command) -> Generator[Any, Any, str]:
        """A host call runs once, in the run itself. So its queue ends here."""
        recorder.put(queued._replace(start_ps=None))
        yield driver.machine.env.event()
        return ""

    driver.executor.call = stay  # type: ignore[assignment, method-assign]
    threading.Thread(target=teller.keep_telling, daemon=True).start()
    with contextlib.suppress(Exception):
        context.flush()
    while driver.executor.queued and not driver.stopped:
        try:
            driver.wait_idle(_NO_WAIT, Site(None))
        except Stalled:
            break
        except Exception:
            continue  # a fault is among the rows
    teller.finish()


class _Teller(Watcher):
    """As a watcher it tells before each command too, for when any may be the last."""

    def __init__(self, runtime: Runtime, pipe: int) -> None:
        self._recorder, self._pipe = runtime.recorder, open(pipe, "wb")  # noqa: SIM115
        self._glimpse = Glimpse(runtime.driver.machine)
        self._rows: deque[tuple[Any, ...]] = deque()
        self._lock = threading.Lock()
        self._told = 0
        self._began_any = False
        self._chunk_base = (os.getpid() << 40) + (time.monotonic_ns() >> 20 << 20) % (1 << 40)

    def put(self, row: tuple[Any, ...]) -> None:
        if type(row) is not schema.HostSpan or row.name != _NO_WAIT:
            self._rows.append(row)

    def launching(self, *_: object) -> None:
        self._tell()

    starting = launching  # type: ignore[assignment]

    def keep_telling(self) -> None:
        while self._told < _ROWS:
            time.sleep(_TELL_SECONDS)
            self._tell()
        os._exit(0)

    def finish(self) -> None:
        self._glimpse()  # so that what still runs counts as long
        self._tell()
        os._exit(0)

    def _tell(self) -> None:
        with self._lock:
            chunks, passing = self._recorder.count(schema.Chunk), self._glimpse()
            rows = [self._rows.popleft() for _ in range(len(self._rows))]
            passing = list(map(self._renumbered, still_unwritten(passing, rows, chunks)))
            rows = list(map(self._renumbered, rows))
            self._began_any |= any(type(row) in (schema.Launch, schema.Copy) for row in rows)
            facts = {"time_ps": self._recorder.time_ps} | ({"foreseen": True} if self._began_any else {})
            rows += [schema.Meta(key, json.dumps(value)) for key, value in facts.items()]
            self._told += len(rows)
            try:
                pickle.dump((rows, passing), self._pipe)
                self._pipe.flush()
            except OSError:  # the run has ended
                os._exit(0)

    def _renumbered(self, row: tuple[Any, ...]) -> tuple[Any, ...]:
        """Readers cache chunks by their ids, which the run or another copy may yet give to other rows."""
        if type(row) is not schema.Chunk:
            return row
        self._chunk_base += 1
        return row._replace(id=self._chunk_base)


def _cut_off(pipe: int, leave: Callable[[], None]) -> None:
    """Kernels are the user's Python, and what they do besides their work must happen only once."""
    gc.freeze()  # nor may the finalisers of the script's garbage run here
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):  # if memory runs out, the system should end the copy and not the run
        Path("/proc/self/oom_score_adj").write_text("1000")
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_SECONDS)
    nowhere = os.open(os.devnull, os.O_RDWR)
    for name in os.listdir("/dev/fd"):
        if int(name) not in (pipe, nowhere):
            os.dup2(nowhere, int(name))
    sys.stdout = sys.stderr = open(nowhere, "w")  # noqa: SIM115
    sys.breakpointhook = lambda *_, **__: None
    sys.dont_write_bytecode = True
    host = greenlet.getcurrent()

    def audit(event: str, args: tuple[Any, ...]) -> None:
        is_write = event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR | os.O_CREAT)
        if (is_write or (event.startswith(_OUTWARD) and event not in _HARMLESS)) and greenlet.getcurrent() is not host:
            leave()

    sys.addaudithook(audit)


def _protect_shared_memory() -> bool:
    """A write to a mapped file would outlast the copy. Now it ends the copy. Returns whether there is any."""
    found = False
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/maps").read_bytes().splitlines():
            addresses, modes = line.split()[:2]
            if modes[1:2] == b"w" and modes.endswith(b"s"):
                start, end = (int(each, 16) for each in addresses.split(b"-"))
                ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.PROT_READ)
                found = True
    return found
