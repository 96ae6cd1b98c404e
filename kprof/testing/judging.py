"""Whether a test's trace keeps to its budgets, and what to say if it does not."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from kprof.testing.settings import CHECKED_KINDS, Settings
from kprof.trace import diff, summary, text, totals
from kprof.trace.advice import advise
from kprof.trace.budgets import Check
from kprof.trace.reader import Trace

_LISTED = 3
_LISTED_FINDINGS = 10


def problems(trace: Trace, settings: Settings) -> list[str]:
    """A paragraph for each budget that is broken, but for those against a baseline."""
    found = _findings(trace, settings)
    foreseen = any(f.kind in (*settings.expect, *settings.allow) for f in trace.findings if f.severity == "error")
    if not trace.complete:
        if settings.budgets_figures or not (foreseen or found):
            found.append(f"the run is incomplete, so it passes no budget\n  {text.printable(_last_line(trace.error))}")
    elif settings.budgets_figures and not (trace.kernel_count or trace.scalar("SELECT count(*) FROM copies")):
        found.append(
            "the test ran nothing on the device, so its budgets would hold whatever it did\n"
            "  Work is lazy, and a result that is dropped is never computed: read it, or call kprof.synchronize()."
        )
    else:
        found += _time(trace, settings.max_time) + _memory(trace, settings.max_memory)
    return found


def doubts(trace: Trace, settings: Settings) -> list[str]:
    """Why a budget of time may say less than it seems to."""
    if settings.max_time is None:
        return []
    found = ["its time is measured, so it varies from run to run"] if trace.clock != "simulated" else []
    if trace.host_fallbacks:
        found.append(f"{', '.join(trace.host_fallbacks)}: computed on the host, and missing from the time")
    return found


def against_baseline(trace: Trace, settings: Settings, baseline: Path, shown: str) -> tuple[list[str], list[str]]:
    """The problems, and what casts doubt on the comparison even if it passes."""
    # The marker has judged the findings, and may allow some.
    old, new = replace(diff.load(baseline), path=shown), replace(diff.figures_of(trace), path="this run", findings=())
    comparison = diff.compare(old, new, settings.region)
    verdict = diff.judge(comparison, settings.max_slowdown, settings.max_memory_growth)
    if verdict.passed:
        return [], [caveat.message for caveat in comparison.caveats]
    return [diff.render(verdict, "text").removeprefix("Failed: ").rstrip()], []


def _findings(trace: Trace, settings: Settings) -> list[str]:
    found = []
    for kind in sorted(set(settings.expect) - {finding.kind for finding in trace.findings}):
        unchecked = ": that kind is looked for only with check=True" * (kind in CHECKED_KINDS and not settings.check)
        found.append(f"no {kind} was found, and the test expects one{unchecked}")
    others = [each for each in trace.findings if each.kind not in (*settings.expect, *settings.allow)]
    counted = others if settings.max_findings is not None else [each for each in others if each.severity == "error"]
    if len(counted) > (settings.max_findings or 0):
        kinds = ", ".join(f"{kind} ×{count}" for kind, count in Counter(each.kind for each in counted).items())
        budget = f", over the budget of {settings.max_findings}" if settings.max_findings is not None else ""
        headline = f"{text.counted(len(counted), 'finding')}{budget}: {kinds}"
        found.append("\n".join([headline, *summary.finding_lines(trace, _LISTED_FINDINGS)]))
    return found


def _time(trace: Trace, most_ps: int | None) -> list[str]:
    if most_ps is None:
        return []
    setup_ps = totals.setup_ps(trace)
    work_ps = trace.time_ps - setup_ps
    if work_ps <= most_ps:
        return []
    lines = [f"time {text.duration(work_ps, 4)} is over the budget of {text.duration(most_ps, 4)}"]
    lines[0] += f" ({Check(most_ps, work_ps).change}; {trace.clock}, without {text.duration(setup_ps)} of setup)"
    causes = trace.select(
        "SELECT sum(end_ps - start_ps), count(*), name, source_id FROM ("
        "  SELECT start_ps, end_ps, name, source_id FROM launches WHERE NOT setup"
        "  UNION ALL SELECT start_ps, end_ps, 'copy ' || direction, source_id FROM copies WHERE NOT setup"
        ") WHERE end_ps IS NOT NULL GROUP BY name, source_id ORDER BY 1 DESC, name LIMIT ?",
        _LISTED,
    )
    lines += [_cause(trace, text.duration(time_ps), *rest) for time_ps, *rest in causes]
    for advice in advise(trace)[:_LISTED]:
        where = f" at {advice.source}" if advice.source else ""
        lines.append(f"  to save {text.duration(advice.saving_ps)}: {advice.title}{where}. {advice.remedy}")
    return ["\n".join(map(text.printable, lines))]


def _memory(trace: Trace, most_bytes: int | None) -> list[str]:
    if most_bytes is None or (peak := trace.peak_bytes) <= most_bytes:
        return []
    peak_ps = next(time_ps for time_ps, level in totals.live_bytes(trace) if level == peak)
    causes = trace.select(
        "SELECT sum(size_bytes), count(*), name, source_id FROM buffers "
        "WHERE placement != 'mapped' AND start_ps <= ?1 AND (end_ps IS NULL OR end_ps > ?1) "
        "GROUP BY name, source_id ORDER BY 1 DESC, name LIMIT ?2",
        *(peak_ps, _LISTED),
    )
    lines = [f"memory {text.size(peak)} is over the budget of {text.size(most_bytes)}"]
    lines[0] += f" ({Check(most_bytes, peak).change}; the peak is at {text.duration(peak_ps)})"
    lines += [_cause(trace, text.size(size_bytes), *rest) for size_bytes, *rest in causes]
    return ["\n".join(map(text.printable, lines))]


def _cause(trace: Trace, amount: str, count: int, name: str, source_id: int | None) -> str:
    return f"  {amount:>9}  {name}{f' ×{count:,}' * (count > 1)}  {trace.location(source_id) or ''}".rstrip()


def _last_line(error: str) -> str:
    return error.strip().rpartition("\n")[2]
