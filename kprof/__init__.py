"""kprof runs a model on a simulated accelerator, and records what every part of the machine did."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from kprof import host, ir
    from kprof import onnx as onnx  # not in __all__, as it needs its extra
    from kprof.engine.core.errors import Deadlock, KprofError, NoValuesError, OutOfBounds, OutOfMemory
    from kprof.engine.core.limits import LimitError
    from kprof.engine.core.site import region
    from kprof.engine.core.symbolic import Variable
    from kprof.engine.tensor.jit import jit
    from kprof.engine.tensor.kernel import kernel, kernels
    from kprof.engine.tensor.queues import Queue, Signal, synchronize
    from kprof.engine.tensor.tensor import Tensor
    from kprof.session.capture import capture
    from kprof.trace.errors import QueryError, TraceError
    from kprof.trace.reader import Trace
    from kprof.trace.reader import open_trace as open

__all__ = [
    "Deadlock",
    "KprofError",
    "LimitError",
    "NoValuesError",
    "OutOfBounds",
    "OutOfMemory",
    "QueryError",
    "Queue",
    "Signal",
    "Tensor",
    "Trace",
    "TraceError",
    "Variable",
    "capture",
    "host",
    "ir",
    "jit",
    "kernel",
    "kernels",
    "open",
    "region",
    "synchronize",
]

# Imported on first use, so that the command line starts without NumPy.
_MODULES = {
    "engine.core.errors": ("Deadlock", "KprofError", "NoValuesError", "OutOfBounds", "OutOfMemory"),
    "engine.core.limits": ("LimitError",),
    "engine.core.site": ("region",),
    "engine.core.symbolic": ("Variable",),
    "engine.tensor.jit": ("jit",),
    "engine.tensor.kernel": ("kernel", "kernels"),
    "engine.tensor.queues": ("Queue", "Signal", "synchronize"),
    "engine.tensor.tensor": ("Tensor",),
    "session.capture": ("capture",),
    "trace.errors": ("QueryError", "TraceError"),
    "trace.reader": ("Trace", "open"),
}


def __getattr__(name: str) -> Any:
    if name in ("host", "ir", "onnx"):
        return importlib.import_module(f"kprof.{name}")
    for module, names in _MODULES.items():
        if name in names:
            found = getattr(importlib.import_module(f"kprof.{module}"), "open_trace" if name == "open" else name)
            return globals().setdefault(name, found)
    raise AttributeError(f"module 'kprof' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
