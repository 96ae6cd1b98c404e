"""The child's standard streams: the script's output goes into the trace, and progress stays out of its way."""

import builtins
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, TextIO

from kprof.trace import schema, text
from kprof.trace.writer import Writer

_KEPT_CHARACTERS = 1 << 20
_ROW_CHARACTERS = 4096


class Console:
    def __init__(self, writer: Writer, progress: bool) -> None:
        self._writer, self._progress = writer, progress
        self._lock = threading.RLock()
        self._last: schema.Output | None = None
        self._room = _KEPT_CHARACTERS
        self._began = time.monotonic()
        self._shown = self._mid_line = False
        self._stdout = sys.stdout
        sys.stdout, sys.stderr = _Tee(sys.stdout, "stdout", self), _Tee(sys.stderr, "stderr", self)
        if progress:
            writer.on_commit = self._draw
            builtins.input = self._asking(builtins.input)
            self._draw()

    def close(self) -> None:
        with self._lock:
            self._progress = False
            self._erase()

    def write(self, stream: TextIO, name: str, chars: str) -> int:
        with self._lock:
            self._erase()
            written = stream.write(chars)
            if chars:
                self._mid_line = not chars.endswith("\n") and stream.isatty()
                self._keep(name, chars)
            return written

    def say(self, title: str, lines: str) -> None:
        """Print something of kprof's own, which is no part of the script's output."""
        with self._lock, contextlib.suppress(OSError):
            self._erase()
            whole, encoding = f"{text.printable(title)}\n{lines}\n", self._stdout.encoding
            self._stdout.write(whole.encode(encoding, "replace").decode(encoding))
            self._stdout.flush()

    def warn(self, message: str) -> None:
        """Say something of kprof's own on the standard error, from any thread. It waits for no lock."""
        with contextlib.suppress(OSError):
            erase = "\r\x1b[K" * self._shown
            os.write(2, f"{erase}Error: {text.printable(message)}\n".encode(errors="replace"))

    def _asking(self, ask: Callable[..., str]) -> Callable[..., str]:
        """On a terminal `input` writes its prompt past the streams, where progress would erase it."""

        def input(*prompt: object) -> str:
            with self._lock:
                self._erase()
                self._mid_line = True
            try:
                return ask(*prompt)
            finally:
                self._mid_line = False

        return input

    def _keep(self, stream: str, chars: str) -> None:
        if self._room <= 0:
            return
        chars, self._room = chars[: self._room], self._room - len(chars)
        if self._room <= 0:
            chars += f"\n[the trace keeps only the first {_KEPT_CHARACTERS:,} characters of output]\n"
        last, now_ps = self._last, self._writer.time_ps
        if last and (last.stream, last.time_ps) == (stream, now_ps) and len(last.text) < _ROW_CHARACTERS:
            self._last = last._replace(text=last.text + chars)
        else:
            self._last = schema.Output(self._writer.next_id(schema.Output), stream, chars, now_ps)
        self._writer.put(self._last)

    def _draw(self) -> None:
        with self._lock:
            if self._progress and not self._mid_line:
                kernels = text.counted(self._writer.count(schema.Launch), "kernel")
                elapsed = time.monotonic() - self._began
                self._emit(
                    f"kprof: {kernels}, {text.duration(self._writer.time_ps)} on the device, in {elapsed:.0f} s\r"
                )
                self._shown = True

    def _erase(self) -> None:
        if self._shown:
            self._emit("")
            self._shown = False

    def _emit(self, line: str) -> None:
        with contextlib.suppress(OSError):
            os.write(2, f"\r\x1b[K{line}".encode())


class _Tee:
    """A text stream in every way, whose writes pass through the console."""

    def __init__(self, stream: TextIO, name: str, console: Console) -> None:
        self._stream, self._name, self._console = stream, name, console

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, chars: str) -> int:
        return self._console.write(self._stream, self._name, chars)

    def writelines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self.write(line)
