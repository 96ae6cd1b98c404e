"""Running one point in a fresh child process, which does not outlive this one. Workers of a cluster do the same."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from kprof.session.parent import spawn
from kprof.session.request import READY, REFUSED, Request
from kprof.sweep import files
from kprof.sweep.outcome import Outcome, judge

_POLL_SECONDS = 0.1
_TAIL_BYTES = 2000
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# It is told a process group, and its input then ends only when this process does: by SIGKILL too.
_GUARD = 'read group; read never; [ -n "$group" ] && kill -s KILL -- "-$group"; rm -rf -- "$1"'


def core_count() -> int:
    """The cores that this process may use, within a container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        count = min(count, -(-quota // period))
    return count


class Workplace:
    """A temporary folder for one point. It and the point's processes go with the block, or with this process."""

    def __enter__(self) -> "Workplace":
        self.folder = Path(tempfile.mkdtemp(prefix="kprof-")).resolve()
        self.trace = self.folder / "point.kprof"
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, "kprof-guard", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
        with self._guard:
            self._guard.kill()

    def run(self, request: Request, jobs: int, timeout_s: float | None, abandoned: Callable[[], bool]) -> Outcome:
        """`jobs` is how many points share this machine's cores."""
        began_ns, listing = time.time_ns(), self.folder / "files.json"
        request = replace(request, output=str(self.trace), listing=str(listing))
        with self._child(request, jobs) as (child, control):
            deadline = None if timeout_s is None else time.monotonic() + timeout_s
            while child.poll() is None:
                if abandoned():
                    return Outcome("lost", "the sweep was interrupted")
                if deadline is not None and time.monotonic() > deadline:
                    return Outcome("timeout", f"still running after {timeout_s:g} s")
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_POLL_SECONDS)
            reply = _reply(control)
        if reply and reply != READY:
            return Outcome("refused", reply.replace("\n", " "))
        if child.returncode == REFUSED and request.format:
            return Outcome("refused", " ".join(self._tail().rpartition("Error: ")[2].split()))
        outcome = judge(self.trace, child.returncode, self._tail().rpartition("\n")[2])
        reads = _reads(request, listing, began_ns)
        return replace(outcome, lasting=False) if reads is None else replace(outcome, reads=reads)

    @contextlib.contextmanager
    def _child(self, request: Request, jobs: int) -> Iterator[tuple["subprocess.Popen[bytes]", socket.socket]]:
        threads = os.environ.get(_THREADS[0]) or str(max(1, core_count() // jobs))
        with (self.folder / "stderr").open("wb") as errors:
            child, control = spawn(
                request,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
                env=dict.fromkeys(_THREADS, threads) | dict(os.environ),
            )
        with control, child:
            try:
                assert self._guard.stdin
                self._guard.stdin.write(b"%d\n" % child.pid)
                yield child, control
            finally:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(child.pid, signal.SIGKILL)  # and with it whatever the script started

    def _tail(self) -> str:
        with (self.folder / "stderr").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return file.read().decode(errors="replace").strip()


def _reply(control: socket.socket) -> str:
    try:
        return control.recv(1 << 16, socket.MSG_DONTWAIT).decode(errors="replace").strip()
    except OSError:
        return ""


def _reads(request: Request, listing: Path, began_ns: int) -> dict[str, str] | None:
    """The files that a run depended on. `None` if they are not known, or if one was edited under it."""
    try:
        read, written = json.loads(listing.read_bytes())
    except (OSError, ValueError):
        return None
    # A library in C opens files unseen, so those among the arguments count too, unless they look like outputs.
    names = files.named_by(request.args, request.folder).values()
    named = {os.path.abspath(os.path.join(request.folder, name)) for name in names}
    paths = {*read, *(path for path in named if not _changed_since(path, began_ns))}.difference(written)
    paths = {path for path in paths if not path.startswith(request.output)}  # the trace, and its rollback journal
    found = {path: files.fingerprint(path) for path in sorted(paths)}
    return None if any(_changed_since(path, began_ns) for path in paths) else found


def _changed_since(path: str, time_ns: int) -> bool:
    try:
        return os.path.isfile(path) and os.stat(path).st_ctime_ns > time_ns
    except OSError:
        return False
