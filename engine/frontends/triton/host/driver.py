"""`triton.runtime.driver`, answered from the simulated device. A PE is a multiprocessor."""

import importlib
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from kprof.engine.frontends.triton.host.helpers import cdiv
from kprof.engine.runtime import context

WARP_SIZE = 32
REGISTERS = 32  # of a thread. With this, the usual formula for occupancy gives the programs that a PE holds.
_ARCH = 80  # as `torch.cuda` says
_BUS_BITS = 4096


@dataclass(frozen=True)
class GPUTarget:
    backend: str
    arch: int | str
    warp_size: int


def properties(device: object = None) -> dict[str, int]:
    """Rates are in kHz. Memory moves its bus's width twice in a cycle."""
    simulated = context.current().device
    return {
        "max_shared_mem": simulated.pe.scratchpad,
        "max_num_regs": simulated.pe.warps * WARP_SIZE * REGISTERS,
        "multiprocessor_count": simulated.pe_count,
        "warpSize": WARP_SIZE,
        "sm_clock_rate": round(simulated.pe.clock / 1000),
        "mem_clock_rate": round(simulated.hbm.bandwidth * simulated.cube_count / (2 * _BUS_BITS // 8) / 1000),
        "mem_bus_width": _BUS_BITS,
    }


class Driver:
    utils = SimpleNamespace(get_device_properties=properties)

    @property
    def active(self) -> "Driver":
        return self

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", _ARCH, WARP_SIZE)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return divmod(_ARCH, 10)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return importlib.import_module("torch").device("cuda", 0)

    def get_device_interface(self) -> Any:
        return importlib.import_module("torch").cuda

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"kprof's Triton lacks the driver's {name}")


def dram_gbps(device: object = None) -> float:
    simulated = context.current().device
    return simulated.hbm.bandwidth * simulated.cube_count / 1e9


def estimate_matmul_time(
    A: Any, M: int, N: int, K: int, BLOCK_M: int, BLOCK_N: int, BLOCK_K: int, **rest: Any
) -> float:
    """For the `triton.ops` of Triton 2: the milliseconds of the slower of a PE's GEMM array and its DMA."""
    device, splits, size = context.current().device, rest.get("SPLIT_K", 1), A.dtype.itemsize
    pe, depth = device.pe, cdiv(K, BLOCK_K * splits) * BLOCK_K
    waves = cdiv(cdiv(M, BLOCK_M) * cdiv(N, BLOCK_N) * splits, device.pe_count)
    passes = {int(bits): cycles for bits, cycles in pe.gemm.passes.items()}[8 * size]
    cycles = cdiv(BLOCK_M, pe.gemm.rows) * cdiv(BLOCK_N, pe.gemm.columns) * depth * passes
    moved = ((BLOCK_M + BLOCK_N) * depth + BLOCK_M * BLOCK_N) * size
    return float(1000 * waves * max(cycles / pe.clock, moved / pe.dma.bandwidth))


def early_config_prune(configs: list[Any], named_args: dict[str, Any], **kwargs: Any) -> list[Any]:
    """For the same: the configs whose stages fit the scratchpad, with K split only where the sums can be atomic."""
    kind, capacity = (named_args | kwargs)["A"].dtype, context.current().device.pe.scratchpad
    can_split = str(kind).rpartition(".")[2] in ("float16", "float32", "f16", "f32")

    def suits(config: Any) -> bool:
        m, n, k = (config.kwargs[f"BLOCK_{axis}"] for axis in "MNK")
        fits = (m + n) * k * config.num_stages * kind.itemsize <= capacity
        return fits and (can_split or config.kwargs.get("SPLIT_K", 1) == 1)

    return list(filter(suits, configs))
