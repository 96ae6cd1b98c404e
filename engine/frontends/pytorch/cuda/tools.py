"""NVIDIA's tools: NVTX ranges become regions, and what needs a real GPU is refused by name."""

import contextlib
import sys
import threading
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from kprof.engine.core import site
from kprof.engine.core.errors import KprofError
from kprof.engine.frontends.imports import when_imported
from kprof.engine.frontends.patches import Patches
from kprof.engine.runtime import context

_HUB_KERNELS = "kernels._internals.layer.layer"
_GRAPHS = "CUDA graphs replay a real GPU's launches; call the function itself"
_SENSORS = "the simulated device has no sensors; the trace has its utilisation"
_ALLOCATOR = "there is no caching allocator; the debugger's memory view has each buffer's history"
_REFUSED = {
    "cuda.CUDAGraph.__new__": _GRAPHS,
    "cuda.graph.__init__": _GRAPHS,
    "cuda.graph_pool_handle": _GRAPHS,
    "cuda.make_graphed_callables": _GRAPHS,
    "cuda._compile_kernel": "CUDA C cannot run on it; write the kernel with kprof.kernel",
    **dict.fromkeys(("cuda.utilization", "cuda.memory_usage", "cuda.temperature", "cuda.power_draw"), _SENSORS),
    **dict.fromkeys(("cuda.memory_snapshot", "cuda.memory._snapshot", "cuda.caching_allocator_alloc"), _ALLOCATOR),
    "cuda.memory._record_memory_history": _ALLOCATOR,
}


class Unsupported(KprofError, NotImplementedError):
    pass


class _Ranges(threading.local):
    def __init__(self) -> None:
        self.open: list[contextlib.ExitStack] = []


_ranges = _Ranges()


def install(patches: Patches) -> None:
    patches.callback(_close_ranges)
    patches.wrap(torch.autograd.profiler.profile, "__init__", _profiling_the_host)
    patches.enter_context(when_imported("torch.utils.cpp_extension", lambda: _refuse_extensions(patches)))
    patches.enter_context(when_imported(_HUB_KERNELS, lambda: _keep_plain_layers(patches)))


def _push(msg: str) -> int:
    _ranges.open.append(contextlib.ExitStack())
    _ranges.open[-1].enter_context(site.region(msg))
    return len(_ranges.open) - 1


def _pop() -> int:
    if not _ranges.open:
        return -1
    _ranges.open.pop().close()
    return len(_ranges.open)


def _close_ranges() -> None:
    while _ranges.open:
        _pop()


def _profiling_the_host(start: Callable[..., None], profile: Any, *args: Any, **options: Any) -> None:
    if options.pop("use_cuda", False) or options.get("use_device") == "cuda":
        options |= {"use_device": None, "use_cpu": True}
    context.current().recorder.note("torch.profiler timed kprof's own work on the host; the device's is in this trace")
    start(profile, *args, **options)


def _refusal(name: str, why: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise Unsupported(f"{name} does not work on kprof's simulated device: {why}")

    return refuse


def _refuse_extensions(patches: Patches) -> None:
    refuse = _refusal("A CUDA extension", "use PyTorch's ops, or write the kernel with kprof.kernel")
    patches.set(sys.modules["torch.utils.cpp_extension"], "_join_cuda_home", refuse)


def _keep_plain_layers(patches: Patches) -> None:
    """For a model on "cuda", transformers would download layers built for a real GPU. This is their own switch."""
    patches.set(sys.modules[_HUB_KERNELS], "_DISABLE_KERNEL_MAPPING", True)


def _nothing(*_: object) -> int:
    return 0


STAND_INS: dict[str, Any] = {
    "cuda.nvtx.range_push": _push,
    "cuda.nvtx.range_pop": _pop,
    # These need not nest, as regions must.
    **dict.fromkeys(("cuda.nvtx.mark", "cuda.nvtx.range_start", "cuda.nvtx.range_end"), _nothing),
    # The whole run is recorded.
    **dict.fromkeys(("cuda.profiler.start", "cuda.profiler.stop", "cuda.set_sync_debug_mode"), _nothing),
    "autograd.profiler.emit_nvtx": lambda *_, **__: contextlib.nullcontext(),
    "cuda.cudart": lambda: SimpleNamespace(cudaProfilerStart=_nothing, cudaProfilerStop=_nothing),
    **{path: _refusal(f"torch.{path.partition('.__')[0]}", why) for path, why in _REFUSED.items()},
}
