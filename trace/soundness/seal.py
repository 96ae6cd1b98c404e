"""A checksum of a finished trace, since SQLite has none: a flipped bit in a number would just be another number.

It lies in bytes of the header that SQLite reserves and ignores. It names the commit that it is for, so a change made
through SQLite voids it and does not break it. It is no signature, as anyone can compute it.

Closing a file drops all of a process's locks on it, so neither function is for a trace that is being written.
"""

import contextlib
import zlib
from pathlib import Path
from typing import BinaryIO

from kprof.trace.errors import Impossible

_HEADER_BYTES = 100
_COMMITS, _SCHEMA_CHANGES, _SEAL = slice(24, 28), slice(40, 44), slice(72, 88)
_MARK = b"seal"
_BLOCK_BYTES = 1 << 20


def seal(path: Path) -> None:
    """A trace that cannot be sealed is still a trace, so this raises nothing."""
    with contextlib.suppress(OSError), path.open("r+b") as file:
        made = _seal_of(file.read(_HEADER_BYTES), file)
        file.seek(_SEAL.start)
        file.write(made)


def is_sealed(path: Path) -> bool:
    """Whether it is as its writer left it. Raises `Impossible` if it should be, and is not."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        header = file.read(_HEADER_BYTES)
        if header[_SEAL].startswith(_label(header)):
            if header[_SEAL] != _seal_of(header, file):
                raise Impossible("its bytes have changed since it was written")
            return True
    return False


def _seal_of(header: bytes, rest: BinaryIO) -> bytes:
    checksum = zlib.crc32(header[: _SEAL.start] + header[_SEAL.stop :])
    while block := rest.read(_BLOCK_BYTES):
        checksum = zlib.crc32(block, checksum)
    return _label(header) + checksum.to_bytes(4, "big")


def _label(header: bytes) -> bytes:
    """SQLite's backup copies the seal and counts anew, so one count alone would soon be met again."""
    return _MARK + header[_COMMITS] + header[_SCHEMA_CHANGES]
