"""Turning what single launches could gain into one piece of advice for each line."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import TypeVar

from kprof.trace import text
from kprof.trace.advice.model import Advice
from kprof.trace.advice.run import Run
from kprof.trace.schema import Launch

Key = TypeVar("Key", bound=Hashable)
LEAST_GAIN = 0.2  # of a launch's own time. The estimates are too rough to tell less from nothing


@dataclass
class Gain:
    """What the launches of one line could save, and the one that could save most."""

    launch: Launch
    most_ps: float = 0
    saving_ps: float = 0
    count: int = 0
    lines: dict[int | None, float] = field(default_factory=dict)  # what each saves, if the change is one for many

    @property
    def subject(self) -> str:
        """How evidence names that launch."""
        which = f"Kernel {self.launch.id} ({self.launch.name})"
        return which if self.count == 1 else f"{which}, the worst of {self.count:,} launches,"

    @property
    def took(self) -> str:
        return text.duration(self.launch.duration_ps)

    def advice(self, run: Run, kind: str, title: str, evidence: str, remedy: str, source_id: int = 0) -> Advice:
        source = run.trace.location(source_id or max(self.lines, key=self.lines.__getitem__))
        return Advice(kind, int(self.saving_ps), title, evidence, remedy, source, self.launch.id, self.count)


def gathered(run: Run, estimates: Iterable[tuple[Key, Launch, float]]) -> dict[Key, Gain]:
    """Sum the estimates that share a key. A launch saves no more than the time for which it ran alone."""
    gains: dict[Key, Gain] = {}
    for key, launch, estimate_ps in estimates:
        if estimate_ps < LEAST_GAIN * launch.duration_ps:
            continue
        saving_ps = min(estimate_ps, run.alone_ps(launch))
        gain = gains.get(key) or gains.setdefault(key, Gain(launch))
        if saving_ps > gain.most_ps:
            gain.launch, gain.most_ps = launch, saving_ps
        gain.saving_ps += saving_ps
        gain.count += 1
        gain.lines[launch.source_id] = gain.lines.get(launch.source_id, 0) + saving_ps
    return gains
