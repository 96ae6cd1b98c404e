"""The kinds of access, and the finding that two of them make."""

from collections.abc import Hashable
from typing import NamedTuple

from kprof.engine.checks.races import cells
from kprof.engine.core.dtypes import Array
from kprof.engine.core.findings import Findings
from kprof.engine.core.site import Line, describe
from kprof.engine.sim.checking import AccessKind
from kprof.engine.sim.footprint import Footprint

#: The kinds that each races with.
CONFLICTS: dict[AccessKind, frozenset[AccessKind]] = {
    "read": frozenset(("write", "atomic")),
    "write": frozenset(("read", "write", "atomic", "atomic read")),
    "atomic": frozenset(("read", "write")),
    "atomic read": frozenset(("write",)),
}
_VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates", "atomic read": "atomically reads"}
_HINTS = {
    "same": "let only one of them write it",
    "programs": "give each program its own elements, use an atomic or a lock for both accesses, or split the kernel",
    "relaxed": 'publish the data with an atomic of sem="release" and take it with one of sem="acquire"; '
    '"relaxed" orders nothing',
    "queues": "signal after the access that should come first, and make the other queue wait for that value",
    "host": "before the host uses it, wait for a signal that the queue sets afterwards, or call kprof.synchronize()",
}


class Party(NamedTuple):
    """A command, or the host itself, as a message names it."""

    queue: str
    what: str  # `kernel 3 (double)`, `a copy`; empty for the host's own access
    line: Line | None  # where it was queued
    launch_id: int | None = None
    is_seen_later: bool = False  # `line` is only the first call to kprof after it


class Access(NamedTuple):
    party: Party
    kind: AccessKind
    name: str  # of the memory, in its terms
    line: Line | None
    program: int | None = None

    def did(self, what: str) -> str:
        return f"{_VERBS[self.kind]} {what} {'before' if self.party.is_seen_later else 'at'} {describe(self.line)}"

    def who(self, with_queue: bool) -> str:
        party = self.party
        if not party.what:
            return "the host"
        who = party.what if self.program is None else f"program {self.program} of {party.what}"
        queued = f" (queued at {describe(party.line)})" if party.line not in (None, self.line) else ""
        return f"{who} on queue {party.queue}{queued}" if with_queue else who


class Race(NamedTuple):
    earlier: Access
    later: Access
    footprint: Footprint  # of the later one
    lanes: Array  # where they meet
    changed: Array | None = None  # the lanes to which a later write gives another value, if that is known
    relaxed: bool = False  # its launch has used an atomic that orders nothing

    @property
    def is_harmless(self) -> bool:
        """Both write the same value."""
        return self._both_write and self.changed is not None and not (self.changed & self.lanes).any()

    @property
    def _both_write(self) -> bool:
        return self.earlier.kind == self.later.kind == "write"

    def report(self, findings: Findings, time_ps: int, key: Hashable) -> None:
        earlier, later, harmless = self.earlier, self.later, self.is_harmless
        apart = earlier.party != later.party
        hint = "relaxed" if self.relaxed else "programs"
        if apart:
            hint = "queues" if earlier.party.what and later.party.what else "host"
        findings.report(
            "race",
            lambda: self._message(apart, harmless),
            (later.line, earlier.line, *((later.party.line, earlier.party.line) if apart else ())),
            hint=_HINTS["same" if harmless else hint],
            time_ps=time_ps,
            launch_id=later.party.launch_id or earlier.party.launch_id,
            program=later.program if later.party.launch_id else earlier.program,
            severity="warning" if harmless else "error",
            key=(key, apart),
        )

    def _message(self, apart: bool, harmless: bool) -> str:
        earlier, later, lanes, note = self.earlier, self.later, self.lanes, ""
        if harmless:
            note = "; both write the same value"
        elif self._both_write and self.changed is None:
            note = "; the run has no values, so they may write the same"
        elif self._both_write:
            lanes = lanes & self.changed
        element, more = f"{later.name}[{cells.first_element(self.footprint, lanes)}]", int(lanes.sum()) - 1
        element += f" and {more:,} more" if more else ""
        same = "them" if more else "it"
        same += f", as {earlier.name}," if earlier.name != later.name else ""
        other = earlier.who(True) if apart else f"program {earlier.program}"
        both = f"{later.who(apart)} {later.did(element)}, and {other} {earlier.did(same)}"
        return f"{both}, with nothing to order the two{note}"
