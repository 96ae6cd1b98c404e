"""Starting and stopping the child process that runs a script."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Self

from kprof.session.request import READY, Request
from kprof.trace.errors import TraceError

_STOP_SECONDS = 3.0
# Not `-m`: the script takes the place of `__main__`, and kprof's frames are known by their module's name.
_ENTRY = "__name__ = 'kprof.session'; from kprof.session.child import main; raise SystemExit(main())"


class Script:
    """A running script whose trace exists. It ends when this process does, however that happens.

    If `detached`, it has no terminal, and its output is held back for `replay_output`.
    """

    def __init__(self, request: Request, detached: bool) -> None:
        self._detached = detached
        self._held = [tempfile.TemporaryFile() for _ in range(2 * detached)]  # noqa: SIM115
        self._scratch = (
            tempfile.TemporaryDirectory(prefix="kprof-", ignore_cleanup_errors=True) if request.debugged else None
        )
        self.scratch = self._scratch.name if self._scratch else ""
        request = replace(request, scratch=self.scratch)
        self.control, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _ENTRY, str(theirs.fileno()), request.encode()],
                cwd=request.folder,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL if detached else None,
                stdout=self._held[0] if detached else None,
                stderr=self._held[1] if detached else None,
                start_new_session=detached,
            )
        self.replies = self.control.makefile(encoding="utf-8")
        try:
            reply = self.replies.readline()
        except KeyboardInterrupt:  # loading a model takes a while
            self.close()
            raise
        if reply.strip() != READY:
            reply = (reply + self.replies.read()).strip()
            self._process.wait()
            if not request.until:  # a debugger has the terminal
                self.replay_output()
            self.close()
            raise TraceError(reply or "the script's process ended before it began its trace")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.stop()
        with contextlib.suppress(OSError):
            self.control.shutdown(socket.SHUT_RDWR)  # which ends a thread that is reading
        self.replies.close()
        self.control.close()
        if self._scratch:
            self._scratch.cleanup()
        for file in self._held:
            file.close()

    def poll(self) -> int | None:
        """Its exit status, negative for a signal, or `None` while it runs."""
        return self._process.poll()

    def wait(self) -> int:
        with self._forwarding_signals():
            return self._process.wait()

    def stop(self) -> None:
        """Ask it to finish its trace and end; kill it if it does not."""
        for sent in (signal.SIGTERM, signal.SIGKILL):
            if self._process.poll() is None:
                with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    (os.killpg if self._detached else os.kill)(self._process.pid, sent)
                    self._process.wait(_STOP_SECONDS)

    def replay_output(self) -> None:
        for file, stream in zip(self._held, (sys.stdout, sys.stderr), strict=False):
            stream.flush()
            file.seek(0)
            while block := file.read(1 << 16):
                stream.buffer.write(block)
            stream.flush()

    @contextlib.contextmanager
    def _forwarding_signals(self) -> Iterator[None]:
        before = {
            number: signal.signal(number, lambda sent, _: self._process.send_signal(sent))
            for number in (signal.SIGINT, signal.SIGTERM)
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)
