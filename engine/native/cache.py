"""Built libraries on disk.

An entry is a folder named by its key. The library in it is named by a checksum of its key and bytes, and arrives by a
rename. So runs that share the cache need no lock, and damage shows before the loader can crash on it.
"""

import contextlib
import hashlib
import os
import shutil
import tempfile
from pathlib import Path


def find(key: str) -> Path | None:
    """A whole library for the key, if there is one."""
    try:
        candidates = sorted(_entry(key).glob("*.so"))
    except OSError:
        return None
    for path in candidates:
        with contextlib.suppress(OSError):
            if path.is_file() and path.name == _name(key, path.read_bytes()):
                return path
    return None


def publish(key: str, library: bytes) -> Path | None:
    """Keep a library, in place of a damaged one. None if the cache cannot be written."""
    try:
        entry = _entry(key)
        entry.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not entry.is_dir():
            with contextlib.suppress(OSError):  # it is absent, or another run has just made it
                entry.unlink()
        entry.mkdir(exist_ok=True)
        path = entry / _name(key, library)
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=entry) as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(library)
            return draft.replace(path)
    except OSError:
        return None


def _entry(key: str) -> Path:
    if chosen := os.environ.get("KPROF_CACHE_DIR"):
        return Path(os.path.expanduser(chosen), "native", key).absolute()
    base = Path(os.environ.get("XDG_CACHE_HOME", ""))
    if not base.is_absolute():
        base = Path(os.path.expanduser("~/.cache"))
    if not base.is_absolute():
        raise FileNotFoundError("there is no home folder")
    return base / "kprof" / "native" / key


def _name(key: str, library: bytes) -> str:
    return hashlib.blake2b(key.encode() + library, digest_size=16).hexdigest() + ".so"
