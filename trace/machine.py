"""The fields of the device that estimates need."""

import math
from dataclasses import astuple, dataclass

from kprof.trace.reader import Trace


@dataclass(frozen=True)
class Machine:
    """Rates are bytes in a picosecond."""

    chips: int
    cubes: int  # in the whole machine
    pes: int
    submit_ps: int
    launch_ps: int
    latency_ps: int  # of a load and then a store, to the HBM of a neighbouring cube
    burst_bytes: int
    f16_share: float  # of the GEMM engine's time for f32
    dma_rate: float
    hbm_rate: float
    cube_link_rate: float
    chip_link_rate: float
    host_rate: float

    @property
    def chip_pes(self) -> int:
        return self.pes // self.chips


def machine_of(trace: Trace) -> Machine | None:
    """A device that is measured has no costs to estimate from."""
    device, (chips, cubes, _) = trace.description, trace.topology
    if "pe" not in device:
        return None
    try:
        pe = device["pe"]
        movers = (pe["dma"], device["hbm"], device["cube_link"], device["chip_link"], device["host"])
        rates = [mover["bandwidth"] / 1e12 for mover in movers]
        machine = Machine(
            chips,
            chips * cubes,
            math.prod(trace.topology),
            int(device["host"]["submit"]),
            int(device["queue"]["launch"]),
            2 * int(device["hbm"]["latency"] + device["cube_link"]["latency"]),
            int(pe["dma"]["burst"]),
            pe["gemm"]["passes"]["16"] / pe["gemm"]["passes"]["32"],
            *rates,
        )
        if min(rates) < 1e-7 or not 0 <= min(astuple(machine)) <= max(astuple(machine)) < 1e30:
            raise ValueError
    except (KeyError, TypeError, ValueError, ArithmeticError):
        raise trace.damaged("its description of the device is impossible") from None
    return machine
