"""A run's figures as plain data: what `kprof report --format json` prints, and its other formats draw on."""

import json
import os
from typing import Any

from kprof.trace import keeping, schema, totals
from kprof.trace.reader import Location, Trace

SCHEMA = 1  # of the JSON; keys may be added without changing it

Json = dict[str, Any]


def json_text(document: Json) -> str:
    """A line for each key, and for each item of a list. That diffs well, and is far quicker than `indent`."""

    def member(key: str, value: object) -> str:
        if isinstance(value, list) and value:
            return f'  "{key}": [\n    ' + ",\n    ".join(map(json.dumps, value)) + "\n  ]"
        return f'  "{key}": {json.dumps(value)}'

    return "{\n" + ",\n".join(member(*item) for item in document.items()) + "\n}\n"


def source_json(where: Location | None) -> Json | None:
    return where and {"file": os.path.basename(where.file), "line": where.line, "path": where.file}


def report_json(trace: Trace) -> Json:
    copies, kernels = trace.copies, trace.kernels
    return {
        "schema": SCHEMA,
        "complete": trace.complete,
        "status": trace.status,
        "target": trace.target,
        "device": trace.device,
        "clock": trace.clock,
        "values": trace.values,
        "checked": trace.checked,
        "detail": keeping.as_json(trace),
        "time_ns": trace.time_ns,
        "setup_ns": trace.setup_ns,
        "peak_bytes": trace.peak_bytes,
        "peak_reserved_bytes": totals.peak_reserved_bytes(trace),
        "compiles": trace.scalar("SELECT count(*) FROM compiled"),
        "replays": trace.scalar("SELECT count(*) FROM schedules WHERE replay"),
        "link_bytes": totals.link_bytes(trace),
        "kernels": [kernel_json(trace, launch) for launch in kernels],
        "copies": [_copy_json(trace, copy) for copy in copies],
        "arenas": [_arena_json(arena) for arena in planned_arenas(trace)],
        "host_fallbacks": [{"op": op, "count": count} for op, count in trace.host_fallbacks.items()],
        "overrides": trace.overrides,
        "notes": trace.notes,
        "findings": [_finding_json(trace, finding) for finding in trace.findings],
    }


def kernel_json(trace: Trace, launch: schema.Launch) -> Json:
    return {
        "index": launch.id,
        "name": launch.name,
        "region": launch.region,
        "start_ns": launch.start_ns,
        "duration_ns": launch.duration_ns,
        "flops": launch.flops,
        "bytes": launch.bytes,
        "bound": launch.bound,
        "source": source_json(trace.location(launch.source_id)),
        "programs": launch.programs,
        "tiling": launch.tiling,
        "link_bytes": launch.link_bytes,
        "setup": bool(launch.setup),
        "estimated": bool(launch.estimated),
        "finished": launch.end_ps is not None,
        "failed": bool(launch.failed),
        "detail": keeping.LEVELS[keeping.left_out(trace, launch)],
    }


def planned_arenas(trace: Trace) -> list[schema.Arena]:
    return trace.rows(schema.Arena, "WHERE kind IN ('compute', 'copy') ORDER BY id")


def _copy_json(trace: Trace, copy: schema.Copy) -> Json:
    return {
        "name": copy.name,
        "direction": copy.direction,
        "region": copy.region,
        "start_ns": copy.start_ps / 1000,
        "duration_ns": 0.0 if copy.end_ps is None else (copy.end_ps - copy.start_ps) / 1000,
        "bytes": copy.bytes,
        "link_bytes": copy.link_bytes,
        "source": source_json(trace.location(copy.source_id)),
        "setup": bool(copy.setup),
        "finished": copy.end_ps is not None,
    }


def _arena_json(arena: schema.Arena) -> Json:
    return {
        "name": arena.name,
        "size_bytes": arena.size_bytes,
        "lower_bound_bytes": arena.lower_bound_bytes,
        "no_reuse_bytes": arena.no_reuse_bytes,
    }


def _finding_json(trace: Trace, finding: schema.Finding) -> Json:
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "message": finding.message,
        "time_ns": finding.time_ps / 1000,
        "hint": finding.hint,
        "count": finding.repeats + 1,
        "kernel": finding.launch_id,
        "program": finding.program,
        "sources": [source_json(where) for where in trace.finding_locations(finding)],
    }
