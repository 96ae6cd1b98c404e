"""Building C with the system's compiler, and loading it."""

import contextlib
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from kprof.engine.core.errors import BuildError
from kprof.engine.native import cache as disk

if TYPE_CHECKING:
    import cffi

_FLAGS = (
    *("-std=c11", "-O3", "-fPIC", "-shared"),
    *("-fwrapv", "-fno-strict-aliasing"),  # integers wrap, and memory may be read as any type
    *("-fno-fast-math", "-ffp-contract=off"),  # each float op rounds once, as NumPy's do
    *("-fno-math-errno", "-fno-trapping-math"),  # nobody reads errno or the exception flags
)
#: The ways to ask for this CPU's instructions and for `#pragma omp simd`. The first that the compiler accepts is used.
_TUNINGS = (("-fopenmp-simd", "-march=native"), ("-fopenmp-simd", "-mcpu=native"), ("-fopenmp-simd",), ())
_CPU_FIELDS = ("model name", "flags", "Features", "CPU implementer", "CPU part")
_ERROR_LINES = 6

_declaring = threading.Lock()


class Library:
    """A loaded library. It stays loaded until the process ends, so its functions may outlive it."""

    def __init__(self, path: Path, what: str) -> None:
        self._what = what
        self._handle = ffi().dlopen(str(path), os.RTLD_NOW)

    def function(self, symbol: str, c_type: str) -> Any:
        """The function as a cffi callable of a pointer type such as `int64_t(*)(void**)`."""
        if symbol.isascii() and symbol.isidentifier():
            with _declaring, contextlib.suppress(AttributeError):
                _declare(symbol)
                return ffi().cast(c_type, getattr(self._handle, symbol))
        raise BuildError(f"{self._what} has no C symbol {symbol!r}")


@cache
def ffi() -> "cffi.FFI":
    """The one FFI, which makes the arguments of every library's functions."""
    import cffi

    return cffi.FFI()


def compiler() -> tuple[str, ...] | None:
    """The command in `$CC`, or else `cc`. None if there is no such program."""
    try:
        command = tuple(shlex.split(os.environ.get("CC", ""))) or ("cc",)
    except ValueError:
        return None
    return command if shutil.which(command[0]) else None


def build(source: str, what: str, stamp: str = "") -> Library:
    """Load `source` from the cache, or build it. `what` names it in errors."""
    command = compiler()
    if command is None:
        raise BuildError(
            f"cannot build {what}: there is no C compiler {os.environ.get('CC') or 'cc'!r}; set $CC to one"
        )
    identity = (stamp, source, command, [_identity(word) for word in command], _FLAGS, _TUNINGS, _host())
    key = hashlib.blake2b(ascii(identity).encode(), digest_size=16).hexdigest()
    if cached := disk.find(key):
        with contextlib.suppress(OSError):
            return Library(cached, what)
    try:
        with tempfile.TemporaryDirectory(prefix="kprof-") as folder:
            built = _compile(command, source, what, Path(folder))
            if cached := disk.publish(key, built.read_bytes()):
                with contextlib.suppress(OSError):  # the cache's file system may forbid running code
                    return Library(cached, what)
            return Library(built, what)
    except OSError as error:
        raise BuildError(f"cannot build and load {what} with `{shlex.join(command)}`: {error}") from None


def _compile(command: tuple[str, ...], source: str, what: str, folder: Path) -> Path:
    text, library = folder / "generated.c", folder / "generated.so"
    text.write_text(source, encoding="utf-8")
    for tuning in _TUNINGS:
        line = [*command, *_FLAGS, *tuning, "-o", str(library), str(text), "-lm"]
        done = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return library
    said = (done.stderr + done.stdout).replace(f"{folder}{os.sep}", "").splitlines()
    errors = [row for row in said if "error" in row] or said
    heading = f"cannot build {what}: `{shlex.join([*command, *_FLAGS])}` ended with status {done.returncode}"
    raise BuildError("\n  ".join([heading, *errors[:_ERROR_LINES]]))


@cache
def _declare(symbol: str) -> None:
    ffi().cdef(f"void {symbol}(void);")  # only its address is wanted


def _identity(word: str) -> tuple[str, int, int] | None:
    """What changes when a program is upgraded, without running it."""
    found = shutil.which(word)
    if found is None:
        return None
    status = os.stat(found)
    return os.path.realpath(found), status.st_size, status.st_mtime_ns


@cache
def _host() -> tuple[str, ...]:
    """What decides the instructions of a native build, since machines may share a home folder."""
    try:
        with open("/proc/cpuinfo", errors="replace") as lines:
            cpu = sorted({line for line in lines if line.startswith(_CPU_FIELDS)})
    except OSError:
        cpu = [repr(np.show_config(mode="dicts").get("SIMD Extensions"))]
    return platform.system(), platform.machine(), *cpu
