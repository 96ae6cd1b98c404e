"""HBMs and links: the bandwidth that PEs and copies share."""

from typing import NamedTuple

from kprof.engine.sim.costs import transfer_ps
from kprof.engine.sim.device import Device

# A copy may claim this much of an HBM's unclaimed bandwidth, so that kernels beside it always move.
_COPY_SHARE = 0.9


class Channel:
    """Serves transfers in the order in which they were issued, at the bandwidth that copies leave it."""

    __slots__ = ("bandwidth", "crosses_chips", "free_ps", "latency_ps")

    def __init__(self, bandwidth: int, latency_ps: int, crosses_chips: bool = False) -> None:
        self.bandwidth, self.latency_ps, self.crosses_chips = bandwidth, latency_ps, crosses_chips
        self.free_ps = 0


class Route(NamedTuple):
    channels: tuple[Channel, ...]
    latency_ps: int
    crosses_chips: bool


class CopyClaim(NamedTuple):
    duration_ps: int
    rate: int
    channels: tuple[Channel, ...]
    link_bytes: int


class Fabric:
    """Cubes of a chip are linked pair by pair, and so are chips. Each direction is a channel of its own."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.hbms = [Channel(device.hbm.bandwidth, device.hbm.latency) for _ in range(device.chips * device.cubes)]
        self._links: dict[tuple[bool, int, int], Channel] = {}

    def route(self, cube: int, hbm: int, write: bool) -> Route:
        """What a transfer between a PE of `cube` and the HBM of cube `hbm` passes through."""
        channels = (self.hbms[hbm], *(self._link(cube, hbm) if write else self._link(hbm, cube)))
        return Route(channels, sum(c.latency_ps for c in channels), channels[-1].crosses_chips)

    def claim(self, source: int | None, target: int | None, size_bytes: int) -> CopyClaim:
        """Take bandwidth for a copy between HBMs, or between an HBM and the host (`None`), until `release`."""
        hbms = tuple(self.hbms[hbm] for hbm in (source, target) if hbm is not None)
        links = [] if source is None or target is None else self._link(source, target)
        host = self._device.host
        limits = [host.bandwidth if len(hbms) == 1 else self._device.copy_engine.bandwidth]
        limits += [int(channel.bandwidth * _COPY_SHARE / hbms.count(channel)) for channel in hbms]
        rate = max(1, min(limits + [int(link.bandwidth * _COPY_SHARE) for link in links]))
        channels = (*hbms, *links)
        for channel in channels:
            channel.bandwidth -= rate
        latency = sum(c.latency_ps for c in channels) + (host.latency if len(hbms) == 1 else 0)
        link_bytes = size_bytes if any(link.crosses_chips for link in links) else 0
        return CopyClaim(latency + transfer_ps(size_bytes, rate), rate, channels, link_bytes)

    def release(self, claim: CopyClaim) -> None:
        for channel in claim.channels:
            channel.bandwidth += claim.rate

    def _link(self, source: int, target: int) -> list[Channel]:
        if source == target:
            return []
        chips = (source // self._device.cubes, target // self._device.cubes)
        crosses = chips[0] != chips[1]
        key = (True, *chips) if crosses else (False, source, target)
        if key not in self._links:
            spec = self._device.chip_link if crosses else self._device.cube_link
            self._links[key] = Channel(spec.bandwidth, spec.latency, crosses)
        return [self._links[key]]
