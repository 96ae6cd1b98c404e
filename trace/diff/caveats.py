"""What makes two runs less comparable than their figures suggest."""

from collections.abc import Iterator, Mapping

from kprof.trace import text
from kprof.trace.budgets import Check
from kprof.trace.diff import wording
from kprof.trace.diff.model import Caveat, Copy, Figures, Kernel
from kprof.trace.diff.run_causes import Tally, most_changed

_MOST_LISTED = 8
_LEAST_SETUP_PERCENT = 1  # of the whole run


def of_device(old: Figures, new: Figures) -> Iterator[Caveat]:
    if old.device != new.device:
        yield Caveat("device", f"The devices differ: OLD ran on {old.device}, and NEW on {new.device}.")
    if old.overrides is not None and new.overrides is not None and old.overrides != new.overrides:
        was, now = (_settings(side) for side in (old.overrides, new.overrides))
        yield Caveat("overrides", f"The devices differ in their overrides (--set): OLD has {was}, and NEW has {now}.")
    elif old.device == new.device and old.description and new.description:
        # A field that only one has came with another version of kprof, and is no choice of the user's.
        fields = [
            f"{key} {value} → {new.description[key]}"
            for key, value in old.description.items()
            if new.description.get(key, value) != value and key != "description"  # which is prose
        ]
        if fields:
            differences = wording.listed(fields, _MOST_LISTED)
            yield Caveat("device", f"The devices differ, though both are named {new.device}: {differences}.")
    for (name, side), (other_name, other) in ((("OLD", old), ("NEW", new)), (("NEW", new), ("OLD", old))):
        if side.overrides and other.overrides is None:
            message = (
                f"{name} has the overrides {_settings(side.overrides)}, and {other_name} does not say if it had any."
            )
            yield Caveat("overrides", message)


def of_runs(old: Figures, new: Figures) -> Iterator[Caveat]:
    if measured := [name for name, side in (("OLD", old), ("NEW", new)) if side.clock != "simulated"]:
        noise = "varies from run to run" if len(measured) > 1 else "is not comparable with a simulated one"
        verb = "have" if len(measured) > 1 else "has"
        yield Caveat("clock", f"{' and '.join(measured)} {verb} a measured clock: such a time {noise}.")
    if old.values and new.values and (old.values == "none") != (new.values == "none"):
        which = "OLD" if old.values == "none" else "NEW"
        yield Caveat("values", f"Only {which} ran with --no-values, so the two may not have done the same work.")
    yield from _fallbacks(old.host_fallbacks, new.host_fallbacks)
    if old.errors:
        yield Caveat("baseline-errors", f"OLD has {text.counted(len(old.errors), 'error finding')}.")


def of_setup(old: Figures, new: Figures, lines: Mapping[str, str]) -> Iterator[Caveat]:
    """Growth that hides from the budgets. An added layer's weights are not that: they grow about as the time does."""
    whole, work = Check(old.time_ps, new.time_ps), Check(old.work_ps, new.work_ps)
    if not (old.complete and new.complete and new.clock == "simulated") or new.setup_ps <= old.setup_ps:
        return
    if whole.percent and work.percent is not None and whole.percent > max(_LEAST_SETUP_PERCENT, 2 * work.percent):
        listed = old.copies is not None and new.copies is not None
        source = most_changed(_setup(old), _setup(new), lines, grew=True) if listed else None
        yield Caveat(
            "setup",
            f"Setup grew by {text.duration(new.setup_ps - old.setup_ps)}{f', most at {source}' if source else ''}, "
            f"and no budget counts it. With setup, the run's time is {whole.change}.",
        )


def _setup(run: Figures) -> Tally:
    work: list[Kernel | Copy] = [*run.kernels, *(run.copies or ())]
    return [(each.source, each.duration_ps) for each in work if each.setup]


def _settings(overrides: Mapping[str, str]) -> str:
    return wording.listed([f"{key}={value}" for key, value in overrides.items()], _MOST_LISTED) or "none"


def _fallbacks(old: Mapping[str, int], new: Mapping[str, int]) -> Iterator[Caveat]:
    counts = {op: (old.get(op, 0), new.get(op, 0)) for op in sorted({*old, *new})}
    for sign, meaning in (
        (1, "More is computed on the host and missing from the time, so NEW looks faster than it is"),
        (-1, "Less is computed on the host, where it took no time, so OLD looks faster than it was"),
    ):
        if ops := [f"{op} {was:,} → {now:,}" for op, (was, now) in counts.items() if sign * (now - was) > 0]:
            yield Caveat(
                "host-fallbacks", f"The host fallbacks changed: {wording.listed(ops, _MOST_LISTED)}. {meaning}."
            )
