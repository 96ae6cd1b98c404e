"""The old run. The code that compares is imported only if there is one, and then off the screen's thread."""

from pathlib import Path
from typing import TYPE_CHECKING

from kprof.trace.errors import TraceError
from kprof.trace.reader import Trace

if TYPE_CHECKING:
    from kprof.trace.diff.model import Figures
    from kprof.tui.diff.differences import Differences

_QUICK_BYTES = 1 << 22


class Baseline:
    def __init__(self, path: Path) -> None:
        """Raises `TraceError` for a bad file. The rows of a large trace are left for later, as the new run's are."""
        self.path = path
        self._figures: Figures | None = None
        if not _is_large_trace(path):
            self._read()

    def differences(self, trace: Trace) -> "Differences":
        """For another thread than the one that reads `trace`."""
        from kprof.trace.diff import compare, figures_of
        from kprof.tui.diff.differences import Differences

        with trace.apart() as own:
            new = figures_of(own)
        return Differences(compare(self._read(), new))

    def _read(self) -> "Figures":
        from kprof.trace.diff import load

        self._figures = self._figures or load(self.path)
        return self._figures


def _is_large_trace(path: Path) -> bool:
    try:
        if path.stat().st_size <= _QUICK_BYTES:
            return False
        Trace(path).close()
    except (OSError, TraceError):
        return False
    return True
