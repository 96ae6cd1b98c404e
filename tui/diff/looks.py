"""How a change is written, in the header, the list of kernels and the Diff view alike."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from rich.text import Text

from kprof.trace import text
from kprof.trace.budgets import Check
from kprof.tui.lines import line

if TYPE_CHECKING:
    from kprof.trace.diff.model import Comparison
    from kprof.tui.diff.differences import Differences, Pair

Unit = Callable[[float], str]

#: A mark, its ink, and what it means.
ADDED = ("+", "changed", "added")
REMOVED = ("−", "memory", "removed")
MORE = ("▲", "waiting", "slower, or more")
LESS = ("▼", "good", "faster, or less")
OTHER = ("~", "accent", "other work in the same time")
SAME = (" ", "faint", "the same")


def trend(change: float) -> tuple[str, str, str]:
    return MORE if change > 0 else LESS if change < 0 else SAME


def look(pair: "Pair") -> tuple[str, str, str]:
    if pair.old is None or pair.new is None:
        return REMOVED if pair.old else ADDED
    return trend(pair.change_ps) if pair.change_ps or not pair.differs else OTHER


def signed(change: float, unit: Unit) -> str:
    return f"{'+' if change > 0 else '-'}{unit(abs(change))}" if change else "="


def brief(pair: "Pair") -> str:
    """A kernel's change, in at most seven columns."""
    if pair.old is None or pair.new is None:
        return "removed" if pair.old else "added"
    if not pair.change_ps:
        return "changed" if pair.differs else "="
    percent = Check(pair.old.duration_ps, pair.new.duration_ps).percent
    if percent is None or percent >= 99_900:
        return ">999×"
    if percent >= 900:
        return f"{percent / 100 + 1:.0f}×"
    if abs(percent) < 0.1:
        return "+<0.1%" if percent > 0 else "-<0.1%"
    return f"{percent:+.{1 if abs(percent) < 100 else 0}f}%"


def shift(old: int, new: int, unit: Unit, whole: bool = True) -> Text:
    """`1.20 ms → 1.32 ms ▲ +10.00%`, or unless `whole`, only its end."""
    if old == new:
        return line(f"{unit(new)} " * whole, ("unchanged", "muted"))
    mark, ink, _ = trend(new - old)
    change = line((f"{mark} {Check(old, new).change}", ink))
    change.stylize("strong")
    return line((f"{unit(old)} → " * whole, "muted"), f"{unit(new)} " * whole, change)


def time_label(found: "Comparison") -> str:
    """The header's other time is the whole run's."""
    return "time without setup" if found.old.setup_ps or found.new.setup_ps else "time"


def summary(differences: "Differences", whole: bool) -> Text:
    """For the header."""
    found = differences.comparison
    return line(
        (f"{time_label(found)} " if whole else "time ", "muted"),
        shift(found.old_ps, found.new_ps, text.duration, whole),
        ("   memory ", "muted"),
        shift(found.old.peak_bytes, found.new.peak_bytes, text.size, whole),
    )
