"""Whether a comparison passes the gate."""

from collections.abc import Iterator
from dataclasses import dataclass

from kprof.trace import text
from kprof.trace.budgets import Budget, Check
from kprof.trace.diff import wording
from kprof.trace.diff.model import Comparison

_ENDINGS = {"failed": "its run failed", "interrupted": "its run was interrupted", "running": "its run was cut short"}


@dataclass(frozen=True)
class Verdict:
    comparison: Comparison
    time: Check
    memory: Check
    refusals: tuple[str, ...]  # why it fails whatever the figures are

    @property
    def gated(self) -> bool:
        return self.time.budget is not None or self.memory.budget is not None

    @property
    def whole(self) -> bool:
        """The figures of part of a run are neither within a budget nor a speed-up."""
        return self.comparison.old.complete and self.comparison.new.complete

    @property
    def time_label(self) -> str:
        return "time" if self.comparison.region is None else f"time in {self.comparison.region}"

    @property
    def checks(self) -> tuple[tuple[str, Check], ...]:
        return (self.time_label, self.time), ("peak memory", self.memory)

    @property
    def excesses(self) -> list[str]:
        """A sentence for each check; empty for one that is within its budget."""
        return [f"{what} is {c.change}, over its budget of {c.budget}" * c.exceeded for what, c in self.checks]

    @property
    def failures(self) -> tuple[str, ...]:
        """A sentence for each reason that it does not pass."""
        return (*self.refusals, *filter(None, self.excesses))

    @property
    def passed(self) -> bool:
        return not self.failures

    @property
    def headline(self) -> str:
        if self.failures:
            return f"Failed: {'; '.join(self.failures)}"
        changes = ", ".join(f"{what} {'unchanged' if c.old == c.new else c.change}" for what, c in self.checks)
        return f"{'Passed' if self.gated else 'Compared, with no budget'}: {changes}"


def judge(
    comparison: Comparison, max_slowdown: Budget | None = None, max_memory_growth: Budget | None = None
) -> Verdict:
    time = Check(comparison.old_ps, comparison.new_ps, max_slowdown)
    memory = Check(comparison.old.peak_bytes, comparison.new.peak_bytes, max_memory_growth)
    return Verdict(comparison, time, memory, tuple(_refusals(comparison, max_slowdown is not None)))


def _refusals(comparison: Comparison, times: bool) -> Iterator[str]:
    for name, run in (("OLD", comparison.old), ("NEW", comparison.new)):
        if not run.complete:
            ending = _ENDINGS.get(run.status or "")
            yield f"{name} is incomplete" + (f" ({ending})" if ending else "")
    if errors := comparison.new.errors:
        kinds = wording.listed(list(dict.fromkeys(finding.kind for finding in errors)))
        yield f"NEW has {text.counted(len(errors), 'error finding')} ({kinds})"
    # Otherwise renaming a region, or leaving the device unused, would turn the gate off for good.
    if times and comparison.new.complete and comparison.old_ps and not comparison.new_ps:
        what = "no work on the device" if comparison.region is None else f"no region {comparison.region}"
        yield f"NEW has {what} to hold to its budget"
