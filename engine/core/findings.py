"""Keeping findings. Repeats are counted, so a fault in a loop is one row however long the loop is."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from typing import Literal

from kprof.engine.core.errors import Fault
from kprof.engine.core.site import Line
from kprof.trace import schema
from kprof.trace.writer import Recorder

Severity = Literal["error", "warning"]

MOST_OF_A_KIND = 200  # distinct findings; the rest are counted in one more


class Findings:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._rows: dict[Hashable, schema.Finding] = {}
        self._listed: Counter[tuple[str, str]] = Counter()

    def report(
        self,
        kind: str,
        message: str | Callable[[], str],
        sources: Iterable[Line | None],
        *,
        hint: str,
        time_ps: int,
        launch_id: int | None = None,
        program: int | None = None,
        severity: Severity = "error",
        key: Hashable = (),
    ) -> None:
        """One with the kind, severity, lines and `key` of an earlier one is its repeat, and its message is not made.

        The most telling line comes first in `sources`, and `hint` says what to try.
        """
        lines = tuple(dict.fromkeys(line for line in sources if line))
        identity: Hashable = (kind, severity, frozenset(lines), key)
        if identity not in self._rows and self._listed[kind, severity] >= MOST_OF_A_KIND:
            identity, lines, hint = (kind, severity), (), "mend the ones that are listed, and run again"
            message = f"more of this kind, beyond the first {MOST_OF_A_KIND}"
        if row := self._rows.get(identity):
            row = row._replace(repeats=row.repeats + 1)
        else:
            self._listed[kind, severity] += 1
            ids = json.dumps([self._recorder.source_id(line) for line in lines])
            id, text = self._recorder.next_id(schema.Finding), message if isinstance(message, str) else message()
            row = schema.Finding(id, kind, severity, text, time_ps, launch_id, ids, hint=hint, program=program)
        self._rows[identity] = row
        self._recorder.put(row)

    def fault(self, fault: Fault, time_ps: int, launch_id: int | None = None) -> None:
        """Record what is about to be raised on the host, once."""
        if fault.recorded:
            return
        fault.recorded = True
        self.report(
            fault.kind,
            str(fault),
            fault.sources,
            hint=fault.hint,
            time_ps=time_ps,
            launch_id=launch_id,
            program=fault.program,
            key=() if fault.sources else str(fault),
        )
