"""`kprof report`: where a run's time and memory went, in each of its formats."""

import re

from kprof.trace import figures, profile, summary, tables, text, totals
from kprof.trace.reader import Trace
from kprof.trace.tables import Table

_LISTED_SHARES = 10
_LISTED_ARENAS = 5
_CSV_COLUMNS = (
    *("index", "name", "region", "start_ns", "duration_ns", "flops", "bytes", "bound", "file", "line"),
    *("programs", "tiling", "link_bytes", "setup", "estimated", "finished", "failed"),
)


def report(trace: Trace, format: str = "text") -> str:
    """The whole report as `text`, `json`, `markdown` or `csv`, with its last newline."""
    with trace.snapshot():  # the run may still be going
        trace.refresh()
        return _FORMATS[format](trace)


def _text(trace: Trace) -> str:
    blocks = [summary.headline(trace), *map(tables.plain, _tables(trace))]
    if findings := summary.finding_lines(trace):
        blocks.append(["Findings", *findings])
    return _joined(blocks)


def _markdown(trace: Trace) -> str:
    title, *facts = summary.headline(trace)
    facts = [re.sub("  +", ": ", fact.strip(), count=1) for fact in facts]  # Markdown would close up the columns
    blocks = [[f"## {tables.escaped(title)}"], [f"- {tables.escaped(fact)}" for fact in facts]]
    blocks += map(tables.markdown, _tables(trace))
    if findings := trace.findings:
        blocks.append(["### Findings"])
    for finding in findings:
        where = ", ".join(map(str, trace.finding_locations(finding)))
        heading = f"**{tables.escaped(f'{finding.severity}: {finding.kind}')}**{summary.times(finding)}"
        blocks += [[f"{heading} at {tables.escaped(where)}" if where else heading], tables.fenced(finding.message)]
        blocks += [[f"Try: {tables.escaped(finding.hint)}"]] if finding.hint else []
    return _joined(blocks)


def _json(trace: Trace) -> str:
    return figures.json_text(figures.report_json(trace))


def _csv(trace: Trace) -> str:
    rows: list[list[object]] = [[*_CSV_COLUMNS]]
    for launch in trace.kernels:
        kernel = figures.kernel_json(trace, launch)
        kernel |= kernel["source"] or {}
        rows.append([kernel.get(column) for column in _CSV_COLUMNS])
    return tables.spreadsheet(rows)


_FORMATS = {"text": _text, "json": _json, "markdown": _markdown, "csv": _csv}


def _joined(blocks: list[list[str]]) -> str:
    return "\n\n".join("\n".join(lines) for lines in blocks if lines) + "\n"


def _tables(trace: Trace) -> list[Table]:
    """Those that have anything to say."""
    groups = profile.profile(trace)
    found = [_time_by(trace, "kernel", groups["kernel"])]
    if any(group.key.value for group in groups["innermost"]):
        found.append(_time_by(trace, "region", groups["innermost"]))
    if any(group.key.value for group in groups["line"]):  # a model file has no lines
        found.append(_time_by(trace, "line", groups["line"]))
    found += [_copies(trace), _memory(trace), _arenas(trace)]
    return [table for table in found if table.rows]


def _time_by(trace: Trace, what: str, shares: list[profile.Group]) -> Table:
    whole_ps = sum(share.time_ps for share in shares) or 1
    # A last row that sums up one other would take the same room as that one.
    cut = _LISTED_SHARES if len(shares) > _LISTED_SHARES + 1 else len(shares)
    listed, rest = shares[:cut], shares[cut:]

    def row(time_ps: int, count: int, bound: str, label: str) -> tuple[str, ...]:
        return f"{time_ps / whole_ps:.1%}", text.duration(time_ps), f"{count:,}", bound, label

    rows = [
        row(s.time_ps, s.launches, s.bound, profile.label(trace, s.key) + (" (estimated)" if s.estimated else ""))
        for s in listed
    ]
    if rest:
        rows.append(row(sum(s.time_ps for s in rest), sum(s.launches for s in rest), "", f"({len(rest):,} more)"))
    return Table(f"Time by {what}", ("share", "time", "launches", "bound", what), ">>><<", rows)


def _copies(trace: Trace) -> Table:
    groups: dict[str, list[tuple[int, int, int]]] = {}
    for copy in trace.copies:
        if copy.end_ps is not None:
            groups.setdefault(copy.direction, []).append((copy.start_ps, copy.end_ps, copy.bytes))
    rows = []
    for direction, group in groups.items():
        # Copies of several queues take turns at one engine, so their times overlap and must not be added.
        busy_ps = totals.covered_ps((start, end) for start, end, _ in group)
        rows.append((text.size(sum(size for *_, size in group)), text.duration(busy_ps), f"{len(group):,}", direction))
    return Table("Copies", ("size", "time", "copies", "direction"), ">>><", rows)


def _memory(trace: Trace) -> Table:
    peaks = (
        (trace.peak_bytes, "live buffers"),
        (totals.peak_reserved_bytes(trace), "reserved: pinned buffers, and planned arenas whole"),
    )
    return Table("Memory", ("peak", "of"), "><", [(text.size(size), what) for size, what in peaks if size])


def _arenas(trace: Trace) -> Table:
    # A spread arena is alike in every cube.
    firsts = (arena for arena in figures.planned_arenas(trace) if arena.name.partition("@")[2] in ("", "hbm0"))
    arenas = sorted(firsts, key=lambda arena: -arena.size_bytes)
    rows = [
        (
            *(text.size(size or 0) for size in (a.size_bytes, a.lower_bound_bytes, a.no_reuse_bytes)),
            a.name.replace("@hbm0", ", in each cube"),
        )
        for a in arenas[:_LISTED_ARENAS]
    ]
    note = f"The largest {len(rows)} of {len(arenas):,}." if len(arenas) > len(rows) else ""
    return Table("Planned arenas", ("size", "lower bound", "without reuse", "arena"), ">>><", rows, note)
