"""The host's memory, by its address."""

from types import SimpleNamespace

import numpy as np

from kprof.engine.core.dtypes import Array


def bytes_at(address: int, size_bytes: int) -> Array:
    """An array over memory that the caller keeps alive."""
    interface = {"data": (address, False), "shape": (size_bytes,), "typestr": "|u1", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface)) if size_bytes else np.empty(0, np.uint8)
