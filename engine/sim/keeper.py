"""Deciding how much of each launch goes into the trace, and holding the trace to its size."""

import contextlib
import dataclasses
import os

from kprof.engine.core import limits
from kprof.trace import schema, text
from kprof.trace.keeping import FULL, KERNELS, Choice
from kprof.trace.writer import Recorder, Writer

_STEPS = 64  # launches and calls between two looks at the file's size


class Keeper:
    """Nothing that it decides changes an event, a time or a total."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.is_cut = False  # the trace has reached half of its limit, and takes no more detail
        self._choice, self._max_bytes = Choice(), limits.TRACE_BYTES
        self._matched: dict[str, list[str]] = {"matched_kernels": [], "matched_regions": []}
        self._running: dict[int, tuple[int, bool]] = {}  # for each launch's command: its number, and if it is sampled
        self._cut_at: int | None = None
        self._size_bytes = self._steps = 0  # the file's size when it was last looked at, and the detail since

    def follow(self, choice: Choice) -> None:
        self._choice, self._max_bytes = choice, choice.max_bytes or limits.TRACE_BYTES
        if choice != Choice():
            self._describe()

    def admit(self, row: schema.Launch, stepped: bool) -> schema.Launch:
        """The row of a launch that is beginning, with what it will lack. One that may be stopped in lacks nothing."""
        self._step()
        choice = self._choice
        chosen = choice.left_out == FULL or self._is_chosen(row)
        self._running[row.command_id] = row.id, chosen or choice.left_out < KERNELS
        left_out = KERNELS if self.is_cut else FULL if chosen or stepped else choice.left_out
        return row._replace(left_out=left_out) if left_out else row

    def ends(self, command_id: int) -> bool:
        """A launch, a copy or a host call has ended. Returns whether to sample what it wrote."""
        _, sampled = self._running.pop(command_id, (0, self._choice.left_out < KERNELS))
        return sampled and not self.is_cut

    def spend(self, size_bytes: int) -> None:
        """Count detail as it is made. One launch can make more of it than the file shows yet."""
        self._size_bytes += size_bytes
        if 2 * self._size_bytes > self._max_bytes and not self.is_cut:
            running = (number for number, _ in self._running.values())
            self.is_cut, self._cut_at = True, min(running, default=self.recorder.count(schema.Launch) + 1)
            self._describe()

    def check_room(self) -> None:
        """Refuse more work once even the rows of launches have filled the trace."""
        self._step()
        if self._size_bytes > self._max_bytes and self._file_bytes() > self._max_bytes:
            raise limits.LimitError(
                f"the trace has reached its limit of {text.size(self._max_bytes)}, and has the run up to here; "
                "raise --max-trace-size, or use --detail kernels"
            )

    def _is_chosen(self, row: schema.Launch) -> bool:
        matches = self._choice.kernels_matching(row.id, row.name), self._choice.regions_matching(row.region)
        for known, specs in zip(self._matched.values(), matches, strict=True):
            if new := [spec for spec in specs if spec not in known]:
                known += new
                self._describe()
        return any(matches)

    def _step(self) -> None:
        self._steps += 1
        if not self._steps % _STEPS:
            self.spend(max(0, self._file_bytes() - self._size_bytes))

    def _file_bytes(self) -> int:
        with contextlib.suppress(OSError):
            return os.stat(self.recorder.path).st_size if isinstance(self.recorder, Writer) else 0
        return 0

    def _describe(self) -> None:
        self.recorder.describe(detail=dataclasses.asdict(self._choice) | self._matched | {"cut_at": self._cut_at})
