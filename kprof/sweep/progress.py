"""What a sweep says on the standard error as it runs. The bar is for a terminal alone."""

import contextlib
import os
import time
from typing import TextIO

from kprof.trace import text

_BAR = 24
_ERASE = "\r\x1b[K"


class Progress:
    def __init__(self, stream: TextIO, total: int, reused: int) -> None:
        self._stream, self._total, self._reused = stream, total, reused
        self._live = stream.isatty() and os.environ.get("TERM") != "dumb"
        self._began, self._done, self._pace_s = time.monotonic(), reused, 0.0

    def show(self, done: int, failed: int) -> None:
        if not self._live:
            return
        elapsed_s = time.monotonic() - self._began
        if done > self._done:
            self._done, self._pace_s = done, elapsed_s / (done - self._reused)
        filled = _BAR * done // self._total
        parts = [f"[{'#' * filled:-<{_BAR}}] {done:,}/{self._total:,}", *[f"{failed:,} failed"] * bool(failed)]
        parts.append(_clock(elapsed_s))
        if (left_s := self._pace_s * (self._total - self._reused) - elapsed_s) >= 1:
            parts.append(f"about {_clock(left_s)} left")
        with contextlib.suppress(OSError):
            columns = os.get_terminal_size(self._stream.fileno()).columns or 80
            self._write("  ".join(parts)[: columns - 1])

    def say(self, message: str) -> None:
        self._write(f"kprof: {text.printable(message)}\n")

    def erase(self) -> None:
        self._write("")

    def _write(self, chars: str) -> None:
        with contextlib.suppress(OSError):  # the terminal may have been closed
            self._stream.write(_ERASE * self._live + chars)
            self._stream.flush()


def _clock(seconds: float) -> str:
    return f"{int(seconds) // 60}:{int(seconds) % 60:02}"
