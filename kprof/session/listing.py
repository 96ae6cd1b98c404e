"""Which of the user's files a script reads and writes, so that a sweep can tell when a kept result is stale."""

import builtins
import contextlib
import io
import json
import os
import sys
from typing import Any

from kprof.engine.core.site import is_library

_SYSTEM = ("/proc/", "/sys/", "/dev/")


class Listing:
    """Takes the place of `open`. An audit hook would also be called for each frame that kprof looks at."""

    def __init__(self) -> None:
        self._open = self.__wrapped__ = builtins.open
        self._read: set[str] = set()
        self._written: set[str] = set()
        builtins.open = io.open = self

    def __call__(self, file: Any, mode: str = "r", *args: Any, **options: Any) -> Any:
        with contextlib.suppress(OSError, TypeError, ValueError):  # a descriptor, or a mistake that `open` will name
            (self._written if set(mode) & set("wax+") else self._read).add(os.path.abspath(os.fsdecode(file)))
        return self._open(file, mode, *args, **options)

    def save(self, path: str) -> None:
        """As JSON: the files that were read or imported, and those that were written."""
        own, imported = set[str](), set[str]()
        for name, module in list(sys.modules.items()):
            with contextlib.suppress(AttributeError):  # not `getattr`, which wakes a lazy module
                file = object.__getattribute__(module, "__dict__").get("__file__")
                if isinstance(file, str) and os.path.isabs(file):
                    (own if name.partition(".")[0] == "kprof" else imported).add(os.path.abspath(file))
        read = [each for each in (self._read | imported) - own if not (is_library(each) or each.startswith(_SYSTEM))]
        with contextlib.suppress(OSError), self._open(path, "w") as out:
            json.dump([sorted(read), sorted(self._written)], out)
