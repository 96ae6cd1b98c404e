"""What `--check` asks a kernel language to tell it. `engine/checks` has the other side."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from kprof.engine.core.dtypes import Array
from kprof.engine.core.findings import Findings, Severity
from kprof.engine.core.site import Line
from kprof.engine.sim.footprint import Footprint

Ordering = Literal["relaxed", "acquire", "release", "acq_rel"]
AccessKind = Literal["read", "write", "atomic", "atomic read"]


class Actor(NamedTuple):
    """A program, at the line and the time of what it is doing."""

    launch_id: int
    kernel: str
    program: int
    line: Line | None
    time_ps: int

    def __str__(self) -> str:
        return f"program {self.program} of kernel {self.launch_id} ({self.kernel})"


class Races(Protocol):
    """Each is called at the instant at which the data moves, and a write before memory changes. Footprints are kept."""

    def read(self, actor: Actor, footprint: Footprint) -> None: ...

    def write(self, actor: Actor, footprint: Footprint, values: Array | None) -> None:
        """`values` have the type of the memory. A run without values has none."""

    def atomic(self, actor: Actor, footprint: Footprint, ordering: Ordering, wrote: Array | bool) -> None:
        """`wrote` is false for the lanes of a compare-and-swap that failed."""

    def acquire(self, actor: Actor, lock: Hashable) -> None: ...

    def release(self, actor: Actor, lock: Hashable) -> None: ...

    def touched(self, actor: Actor, footprint: Footprint, kind: AccessKind) -> None:
        """All that one op covers in a whole launch. It is compared with other queues and the host, as that ends."""


class Undefined(NamedTuple):
    """Which lanes of a value mean nothing, and why."""

    lanes: Array  # bools that broadcast to the value's shape; at least one is set
    why: str  # a noun phrase: `x[5], which nothing has written`
    lines: tuple[Line, ...]  # where they came from
    hint: str


class Shadow(Protocol):
    """Which bytes of the device's memory hold a value."""

    def read(self, actor: Actor, footprint: Footprint) -> Undefined | None:
        """Its lanes have the footprint's shape."""

    def write(self, actor: Actor, footprint: Footprint) -> None:
        """They are defined from now on: a store of undefined lanes is a finding, and is not passed on."""


@dataclass(frozen=True)
class Checks:
    findings: Findings
    races: Races
    shadow: Shadow

    def report(
        self,
        actor: Actor,
        kind: str,
        message: Callable[[], str],
        hint: str,
        lines: Iterable[Line | None] = (),
        severity: Severity = "error",
        key: Hashable = (),
    ) -> None:
        """A finding at the actor's line, and at `lines`. The kernel goes on."""
        self.findings.report(
            kind,
            message,
            (actor.line, *lines),
            hint=hint,
            time_ps=actor.time_ps,
            launch_id=actor.launch_id or None,
            program=actor.program,
            severity=severity,
            key=(actor.kernel, key),
        )
