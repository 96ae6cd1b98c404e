"""What the MMUs do: split an access among the HBMs behind it, and learn of mappings from messages."""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.sim.device import Device
from kprof.engine.sim.memory import HOST, Mapping, Stripes
from kprof.trace import schema
from kprof.trace.writer import Recorder

Dims = tuple[tuple[int, int], ...]  # a length and a stride in bytes for each dimension; the last may be (itemsize, 1)
Pieces = list[tuple[int, int]]  # an HBM, and bytes
Flows = tuple[tuple[int, int, int], ...]  # a source, a target, and bytes


class Access(NamedTuple):
    """The bytes of a mapping that a DMA touches. With no `dims` they are scattered, and so spread evenly."""

    mapping: Mapping
    address: int
    dims: Dims
    size_bytes: int  # fewer than `dims` cover if a guard leaves out the last
    every_copy: bool  # of a replicated mapping, and not only the PE's own


def pieces(access: Access, cube: int) -> Pieces:
    """Where an access of a PE of `cube` goes."""
    mapping, address, dims, size_bytes, every_copy = access
    count = len(mapping.extents)
    if mapping.stripes is None:
        return [(mapping.extents[(cube + step) % count].hbm, size_bytes) for step in range(count if every_copy else 1)]
    if dims:
        shares = _shares(mapping.stripes, (address - mapping.address) % mapping.stripes.period, dims)
    else:
        shares = tuple((cube + step, -(-size_bytes // count)) for step in range(count))
    found = []
    for shard, share in shares:
        if taken := min(share, size_bytes):
            found.append((shard % count, taken))
            size_bytes -= taken
    # Each cube starts with its own HBM, so that they do not all queue at the same one.
    return sorted(found, key=lambda piece: (piece[0] - cube) % count)


@lru_cache(maxsize=4096)
def _shares(stripes: Stripes, start: int, dims: Dims) -> tuple[tuple[int, int], ...]:
    """The bytes of a strided access in each shard, from the shard in which it starts."""
    chunk, period = stripes
    start = (start + sum((length - 1) * stride for length, stride in dims if stride < 0)) % period
    starts, run, repeats = np.array([start]), 1, 1
    for stride, length in sorted((abs(stride), length) for length, stride in dims):
        if stride == run:
            run *= length
        elif stride % period == 0:
            repeats *= length
        else:
            starts = (starts[:, None] + np.arange(length) * stride).ravel()
    cuts = np.arange(0, period, chunk)
    widths = np.minimum(chunk, period - cuts)

    def below(ends: Array) -> Array:
        return np.asarray(ends[:, None] // period * widths + np.clip(ends[:, None] % period - cuts, 0, widths))

    shares = list(enumerate(((below(starts + run) - below(starts)).sum(0) * repeats).tolist()))
    return tuple(share for share in shares[start // chunk :] + shares[: start // chunk] if share[1])


def flows(source: tuple[Mapping, int] | None, target: tuple[Mapping, int] | None, size_bytes: int) -> Flows:
    """What a copy between two addresses, or one and the host, moves from where to where."""
    origin, goal = (place[0].hbm if place else HOST for place in (source, target))
    if origin is not None and goal is not None:  # neither is spread
        return ((origin, goal, size_bytes),)
    cuts = np.unique(np.concatenate([[0], _cuts(source, size_bytes), _cuts(target, size_bytes)]))
    moved: Counter[tuple[int, int]] = Counter()
    lengths = np.diff(cuts, append=size_bytes).tolist()
    for start, end, length in zip(_owners(source, cuts), _owners(target, cuts), lengths, strict=True):
        moved[start, end] += length
    found = []
    for (start, end), length in moved.items():
        for copy in [extent.hbm for extent in target[0].extents] if target and _has_copies(target[0]) else [end]:
            # A replica is read where it is wanted. From the host, the first copy passes it on to the others.
            if source and _has_copies(source[0]) and copy != HOST:
                found.append((copy, copy, length))
            else:
                found.append((end if start == HOST and copy != end else start, copy, length))
    return tuple(found)


def _has_copies(mapping: Mapping) -> bool:
    return mapping.stripes is None and mapping.hbm is None


def _cuts(place: tuple[Mapping, int] | None, size_bytes: int) -> Array:
    """Where a range passes from one shard to the next."""
    if place is None or place[0].stripes is None:
        return np.zeros(0, np.int64)
    chunk, period = place[0].stripes
    skipped = (place[1] - place[0].address) % period
    cuts = (np.arange(-skipped, size_bytes, period)[:, None] + np.arange(0, period, chunk)).ravel()
    return cuts[(cuts > 0) & (cuts < size_bytes)]


def _owners(place: tuple[Mapping, int] | None, offsets: Array) -> list[int]:
    if place is None or place[0].stripes is None:
        return [place[0].extents[0].hbm if place else HOST] * len(offsets)
    mapping, (chunk, period) = place[0], place[0].stripes
    return list(map(int, (offsets + place[1] - mapping.address) % period // chunk % len(mapping.extents)))


class Messages:
    """Map and unmap messages enter at the first chip, and each chip passes its own on to its cubes.

    They arrive in the order in which they were sent, so a range can be mapped again as soon as its unmap has left.
    """

    def __init__(self, device: Device, recorder: Recorder) -> None:
        self._recorder, self._entry_ps = recorder, device.pe.mmu.entry
        within_ps = device.cube_link.latency if device.cubes > 1 else 0
        self._routes_ps = [within_ps + (device.chip_link.latency if chip else 0) for chip in range(device.chips)]
        self._free_ps = 0

    def send(self, kind: str, name: str, mapping: Mapping, now_ps: int) -> int:
        """Returns when every MMU has it. Each is told of all the shards, or of its own cube's copy."""
        entries = len(mapping.extents) if mapping.stripes else 1
        start_ps = max(now_ps, self._free_ps)
        self._free_ps = start_ps + entries * self._entry_ps
        if self._entry_ps or self._routes_ps[-1]:
            for chip, route_ps in enumerate(self._routes_ps):
                id, times = self._recorder.next_id(schema.Message), (start_ps, self._free_ps + route_ps)
                self._recorder.put(
                    schema.Message(id, kind, name, chip, entries, mapping.address, mapping.size_bytes, *times)
                )
        return self._free_ps + self._routes_ps[-1]
