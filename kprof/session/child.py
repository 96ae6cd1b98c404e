"""The process that runs a user's script, so that its crash or its endless loop cannot take the terminal."""

import _thread
import builtins
import math
import os
import signal
import socket
import sys
import threading
import time
import types
from importlib.machinery import SourceFileLoader
from pathlib import Path

from kprof.engine.core.errors import DeviceError
from kprof.engine.frontends.model import ModelError
from kprof.session.console import Console
from kprof.session.control import Control
from kprof.session.listing import Listing
from kprof.session.model_run import ModelRun, missing_extra
from kprof.session.recording import Recording
from kprof.session.request import READY, REFUSED, Request
from kprof.session.tracebacks import format_error
from kprof.trace.errors import TraceError
from kprof.trace.text import printable_lines

_GRACE_SECONDS, _CLOSING_SECONDS = 3.0, 10.0


def main() -> int:
    control, request = socket.socket(fileno=int(sys.argv[1])), Request.decode(sys.argv[2])
    control.set_inheritable(False)
    try:
        model = ModelRun(request) if request.format else None  # first, so that a bad file costs no earlier trace
        run = Recording(
            Path(request.output), request.device, request.overrides, request.values, request.script, request.check
        )
    except (DeviceError, ModelError, TraceError) as error:
        control.sendall(f"{error}\n".encode(errors="replace"))
        return REFUSED
    except KeyboardInterrupt:
        return 1
    run.writer.describe(command=[os.getcwd(), request.script, request.device, *request.args])
    run.runtime.driver.machine.keeper.follow(request.keeping)
    console = Console(run.writer, request.progress)
    run.writer.on_failure = console.warn
    debugger = Control(control, request, run, console)
    run.ending = debugger.stops.finish
    listing = Listing() if request.listing else None
    try:
        with run.active(until_exit=True):
            _interrupt_on_signals(run)
            control.sendall(f"{READY}\n".encode())
            threading.Thread(target=_end_with_parent, args=(debugger, run), name="kprof-control", daemon=True).start()
            if model:
                model.run(run)
            else:
                _run_script(request)
    except SystemExit as leaving:
        if leaving.code is not None and not isinstance(leaving.code, int):
            print(leaving.code, file=sys.stderr)
        return 1 if leaving.code else 0
    except BaseException as error:
        sys.stdout.flush()
        if model and isinstance(error, ModelError):
            print(f"Error: {printable_lines(str(error))}", file=sys.stderr)
            return REFUSED
        if isinstance(error, TraceError) and str(error) == run.writer.failure:  # which was said as it happened
            if isinstance(error.__context__, Exception):
                sys.stderr.write(format_error(error.__context__))
            return 1
        if not (request.debugged and isinstance(error, KeyboardInterrupt)):  # the user has only left the debugger
            sys.stderr.write(format_error(error) + missing_extra(error))
        return 1
    finally:
        console.close()
        if listing:
            listing.save(request.listing)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
    return 0


def _run_script(request: Request) -> None:
    """As `python script.py` would. The module stays alive, so that the end of the run sees its tensors."""
    path = os.path.abspath(request.script)
    module = types.ModuleType("__main__")
    vars(module).update(
        __file__=path, __builtins__=builtins, __cached__=None, __loader__=SourceFileLoader("__main__", path)
    )
    sys.modules["__main__"] = module
    sys.argv[:] = [request.script, *request.args]
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    exec(compile(Path(path).read_bytes(), path, "exec", dont_inherit=True), vars(module))
    # Python would wait for these too, and would first tell idle thread pools to end.
    for thread in threading.enumerate():
        pooled = thread.name.startswith("ThreadPoolExecutor") or type(thread).__module__.startswith("concurrent.")
        if not (thread.daemon or pooled or thread is threading.current_thread()):
            thread.join()


def _interrupt_on_signals(run: Recording) -> None:
    last = -math.inf

    def interrupt(*_: object) -> None:
        nonlocal last
        # Ctrl+C comes twice, from the terminal and through the parent. And a trace is never left half closed.
        if time.monotonic() - last > 1 and not run.closing:
            last = time.monotonic()
            raise KeyboardInterrupt

    def unraisable(event: "sys.UnraisableHookArgs") -> None:
        """Python drops an exception that lands in a finaliser, and every tensor has one."""
        nonlocal last
        if event.exc_type is KeyboardInterrupt:
            last = -math.inf
            _thread.start_new_thread(_interrupt_soon, ())
        else:
            sys.__unraisablehook__(event)

    sys.unraisablehook = unraisable
    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)


def _interrupt_soon() -> None:
    time.sleep(0.01)  # until the finaliser and its hook have returned
    os.kill(os.getpid(), signal.SIGINT)


def _end_with_parent(debugger: Control, run: Recording) -> None:
    debugger.listen()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE_SECONDS)
    if run.closing:  # a large trace takes a while
        time.sleep(_CLOSING_SECONDS)
    os._exit(1)
