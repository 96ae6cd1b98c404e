"""Two runs' figures to a comparison."""

import difflib
import fnmatch
from collections.abc import Iterable, Iterator, Sequence

from kprof.trace.diff import caveats, run_causes, wording
from kprof.trace.diff.kernel_causes import kernel_causes
from kprof.trace.diff.matching import Kernels, line_map, match
from kprof.trace.diff.memory_causes import memory_causes
from kprof.trace.diff.model import Cause, Caveat, Comparison, Figures
from kprof.trace.diff.run_causes import Work
from kprof.trace.errors import TraceError

_SUGGESTED = 8
_CONSIDERED = 2000  # names, for suggestions


def compare(old: Figures, new: Figures, region: str | None = None) -> Comparison:
    """What changed from `old` to `new`, in the whole run or in a region and those inside it."""
    # What only one side knows is left out of both, or a run would differ from its own report.
    with_copies = old.copies is not None and new.copies is not None
    inside = None if region is None else _regions(region, old, new)
    before, after = (_work(*sides, with_copies, inside) for sides in ((old, new), (new, old)))
    pairs = match(before.kernels, after.kernels)
    lines = line_map(before.kernels, after.kernels, pairs)
    of_device = list(caveats.of_device(old, new))
    notes = [*of_device, *caveats.of_runs(old, new), *(() if of_device else caveats.of_setup(old, new, lines))]
    causes = [
        *kernel_causes(before.kernels, after.kernels, pairs, same_device=not of_device),
        run_causes.overlap(before, after),
        *run_causes.copies(before, after, lines),
    ]
    if region is None:
        old_ps, new_ps = old.work_ps, new.work_ps
        causes.append(run_causes.idle(old, new, old_ps - before.busy_ps, new_ps - after.busy_ps, lines))
    else:
        old_ps, new_ps = before.busy_ps, after.busy_ps
        notes += _region_caveats(region, before, after, with_copies)
    matched = tuple((before.kernels[i].number, after.kernels[j].number) for i, j in pairs)
    added = _unmatched(after.kernels, (number for _, number in matched))
    removed = _unmatched(before.kernels, (number for number, _ in matched))
    unpaired = {old.kernels[number - 1].region for number in removed}, {new.kernels[n - 1].region for n in added}
    return Comparison(
        old=old,
        new=new,
        region=region,
        old_ps=old_ps,
        new_ps=new_ps,
        matched=matched,
        added=added,
        removed=removed,
        causes=_ranked(causes, new_ps - old_ps),
        memory_causes=_ranked(memory_causes(old, new, *unpaired), new.peak_bytes - old.peak_bytes),
        caveats=tuple(notes),
    )


def _work(run: Figures, other: Figures, with_copies: bool, regions: set[str] | None) -> Work:
    kernels: Kernels = run.kernels
    if any(kernel.setup is None for kernel in kernels):
        # A report that does not mark initialisation: the other run tells it, by its name or else by its instant.
        setup = {kernel.name for kernel in other.kernels if kernel.setup}
        setup -= {kernel.name for kernel in other.kernels if not kernel.setup}
        alike = {(kernel.name, kernel.start_ps) for kernel in other.kernels if kernel.setup}
        kernels = [
            k._replace(setup=True) if k.setup is None and (k.name in setup or (k.name, k.start_ps) in alike) else k
            for k in kernels
        ]
    copies = [copy for copy in run.copies or () if with_copies and not copy.setup]
    if regions is None:
        return Work(kernels, copies)
    return Work([k for k in kernels if k.region in regions], [copy for copy in copies if copy.region in regions])


def _regions(name: str, *runs: Figures) -> set[str]:
    """The paths in or inside a region. A name is a path from the top, or else one at any depth, or else a glob."""
    found = [each.region for run in runs for work in (run.kernels, run.copies or ()) for each in work]
    paths = [path for path in dict.fromkeys(found) if path]
    wanted = name.strip("/")
    for fits in (
        lambda path: f"{path}/".startswith(f"{name}/") or f"{path}/".startswith(f"{wanted}/"),
        lambda path: f"/{wanted}/" in f"/{path}/",
        lambda path: fnmatch.fnmatchcase(f"/{path}/", f"*/{wanted}/*"),
    ):
        if inside := set(filter(fits, paths)):
            return inside
    raise TraceError(f"neither run has work in a region {name!r}; {_suggestion(wanted, paths)}")


def _suggestion(name: str, paths: Sequence[str]) -> str:
    if not paths:
        return "they have no regions, which `with kprof.region(NAME):` makes"
    split = [path.split("/") for path in paths[:_CONSIDERED]]
    whole = dict.fromkeys("/".join(parts[:depth]) for parts in split for depth in range(1, len(parts) + 1))
    names = whole | dict.fromkeys(part for parts in split for part in parts)
    if near := difflib.get_close_matches(name, names, _SUGGESTED):
        return f"the nearest are {', '.join(near)}"
    return f"they have {wording.listed(sorted(whole, key=lambda path: path.count('/')), _SUGGESTED)}"


def _region_caveats(region: str, old: Work, new: Work, with_copies: bool) -> Iterator[Caveat]:
    for name, side in (("OLD", old), ("NEW", new)):
        if not (side.kernels or side.copies):
            yield Caveat("region", f"{name} has no work in the region {region}.")
    if not with_copies:
        yield Caveat("report", "A saved report lists no copies, so the region's time is that of its kernels alone.")


def _unmatched(kernels: Kernels, matched: Iterable[int]) -> tuple[int, ...]:
    return tuple(sorted({kernel.number for kernel in kernels}.difference(matched)))


def _ranked(causes: Iterable[Cause], whole: int) -> tuple[Cause, ...]:
    """The largest first; of two as large, the one that goes the way of the whole."""
    moving = (cause for cause in causes if cause.change)
    return tuple(sorted(moving, key=lambda cause: (-abs(cause.change), cause.change * (whole or 1) < 0)))
