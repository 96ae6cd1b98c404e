"""What is compared, and what comes of it. Times are integer picoseconds, so equal runs are exactly equal."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from kprof.trace.reader import Location


@functools.lru_cache(maxsize=4096)
def line_of(source: Location | None) -> str:
    """`model.py:12`. The folder is left out, as a baseline comes from another checkout."""
    return str(source or "")


class Kernel(NamedTuple):
    number: int
    name: str
    region: str
    source: Location | None
    start_ps: int
    duration_ps: int
    flops: int
    bytes: int
    bound: str
    programs: int | None = None  # a saved report may lack this, and the rest
    tiling: str | None = None
    link_bytes: int | None = None
    setup: bool | None = None

    @property
    def line(self) -> str:
        return line_of(self.source)

    @property
    def work_ps(self) -> int:
        return 0 if self.setup else self.duration_ps


class Copy(NamedTuple):
    direction: str
    region: str
    source: Location | None
    start_ps: int
    duration_ps: int
    bytes: int
    setup: bool


class Wait(NamedTuple):
    """How often the host waited for the device at one line."""

    source: Location | None
    times: int


class Live(NamedTuple):
    """A buffer that is live at the peak."""

    name: str
    type: str  # `f32[128, 768]`
    source: Location | None
    size_bytes: int


class Finding(NamedTuple):
    kind: str
    severity: str
    message: str
    sources: tuple[Location, ...]


@dataclass(frozen=True, kw_only=True)
class Figures:
    """One run, from its trace or from its saved report. `None` stands for what a report does not hold."""

    path: str
    target: str | None
    complete: bool
    status: str | None
    device: str
    overrides: Mapping[str, str] | None
    description: Mapping[str, str] | None  # the device's fields, by dotted name
    clock: str
    values: str | None
    time_ps: int
    setup_ps: int
    peak_bytes: int
    link_bytes: int
    kernels: tuple[Kernel, ...]  # number n is at n - 1
    copies: tuple[Copy, ...] | None
    waits: tuple[Wait, ...] | None
    live: tuple[Live, ...] | None
    host_fallbacks: Mapping[str, int]
    findings: tuple[Finding, ...]

    @property
    def work_ps(self) -> int:
        """The time that budgets are about."""
        return self.time_ps - self.setup_ps

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]


Kind = Literal["added", "removed", "changed", "fusion", "overlap", "copies", "idle", "buffers", "other"]


@dataclass(frozen=True)
class Cause:
    kind: Kind
    change: int  # picoseconds among the causes of time, and bytes among those of memory
    title: str
    why: str = ""
    region: str = ""
    source: Location | None = None  # in the new run, unless it is only about the old one
    old_kernels: tuple[int, ...] = ()  # by number
    new_kernels: tuple[int, ...] = ()


class Caveat(NamedTuple):
    """Something that makes the two runs less comparable than their figures suggest."""

    kind: str  # device, overrides, clock, values, host-fallbacks, setup, region, baseline-errors, report
    message: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """With a region, the times, kernels and causes of time are those of the region. Memory is always the run's."""

    old: Figures
    new: Figures
    region: str | None
    old_ps: int  # without setup
    new_ps: int
    matched: tuple[tuple[int, int], ...]  # an old and a new kernel's number, in the order of the new
    added: tuple[int, ...]  # numbers in the new run
    removed: tuple[int, ...]  # numbers in the old run
    causes: tuple[Cause, ...]  # largest first; they add up to `new_ps - old_ps`
    memory_causes: tuple[Cause, ...]  # they add up to the change in the peak
    caveats: tuple[Caveat, ...]
