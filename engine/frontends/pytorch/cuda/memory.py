"""The device's memory, in the terms of PyTorch's allocator. kprof caches nothing, so reserved is what is allocated."""

from typing import Any

from kprof.engine.frontends.pytorch.cuda import devices
from kprof.engine.frontends.pytorch.mirror import awaiting_upload
from kprof.engine.runtime import context
from kprof.engine.sim.memory import Memory, padded
from kprof.trace import text


def allocated(device: Any = None) -> int:
    """Once all that was asked for is done. A tensor counts from its move to "cuda", though its upload comes later."""
    devices.check(device)
    context.flush()
    context.current().wait(None, "ask for the memory in use")
    memory = _memory()
    size_bytes = memory.used_bytes + sum(map(padded, awaiting_upload()))
    memory.peak_bytes = max(memory.peak_bytes, size_bytes)
    return size_bytes


def peak(device: Any = None) -> int:
    allocated(device)
    return _memory().peak_bytes


def reset_peak(device: Any = None) -> None:
    _memory().peak_bytes = allocated(device)


def free_and_total(device: Any = None) -> tuple[int, int]:
    total = devices.properties(device).total_memory
    return max(0, total - allocated(device)), total


def statistics(device: Any = None) -> dict[str, int]:
    figures = {"current": allocated(device), "peak": peak(device)}
    kinds = ("active_bytes", "allocated_bytes", "requested_bytes", "reserved_bytes")
    return {f"{kind}.all.{name}": figure for kind in kinds for name, figure in figures.items()}


def summary(device: Any = None, abbreviated: bool = False) -> str:
    found = devices.properties(device)
    sizes = map(text.size, (allocated(device), peak(device), found.total_memory))
    return "{}: {} allocated, {} at the peak, of {}".format(found.name, *sizes)


def _memory() -> Memory:
    return context.current().driver.machine.memory


_IN_BOTH = {
    "memory_allocated": allocated,
    "memory_reserved": allocated,
    "max_memory_allocated": peak,
    "max_memory_reserved": peak,
    "memory_stats": statistics,
    "reset_peak_memory_stats": reset_peak,
    "reset_accumulated_memory_stats": devices.check,
    "empty_cache": lambda: None,
}
STAND_INS: dict[str, Any] = {
    **{f"{module}.{name}": each for module in ("cuda", "accelerator") for name, each in _IN_BOTH.items()},
    "accelerator.get_memory_info": free_and_total,
    "cuda.mem_get_info": free_and_total,
    "cuda.memory_summary": summary,
    "cuda.ipc_collect": lambda: None,
    "cuda.set_per_process_memory_fraction": lambda fraction, device=None: context.current().recorder.note(
        "the script's memory fraction was not applied; --set hbm.capacity=SIZE makes the device smaller"
    ),
}
