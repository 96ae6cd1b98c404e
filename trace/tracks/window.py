"""A stretch of a run's time, cut into columns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.int64]
Shares = NDArray[np.float64]

_TRACE = 1e-6  # the least share of a column in which anything happens


@dataclass(frozen=True)
class Window:
    start_ps: int
    end_ps: int
    columns: int = 1

    @property
    def span_ps(self) -> int:
        return self.end_ps - self.start_ps

    def column(self, time_ps: int) -> int:
        """Below 0, or `columns` and above, for an instant outside."""
        return (time_ps - self.start_ps) * self.columns // self.span_ps

    def time_ps(self, column: float) -> int:
        return self.start_ps + round(column * self.span_ps / self.columns)

    def places(self, times: Times) -> Shares:
        """In columns from the left edge, and held between the edges."""
        return np.clip((times - self.start_ps) / self.span_ps * self.columns, 0.0, self.columns)

    def within(self, run_ps: int) -> Self:
        """Moved, and if need be narrowed, to lie in a run. A column is a picosecond at least."""
        span_ps = max(self.columns, min(self.span_ps, run_ps + 1))
        start_ps = max(0, min(self.start_ps, run_ps + 1 - span_ps))
        return type(self)(start_ps, start_ps + span_ps, self.columns)

    def moved(self, by_ps: int) -> Self:
        return type(self)(self.start_ps + by_ps, self.end_ps + by_ps, self.columns)

    def centred(self, time_ps: int) -> Self:
        return self.moved(time_ps - self.start_ps - self.span_ps // 2)

    def zoomed(self, factor: float, about_ps: int) -> Self:
        """`factor` times as close, with one instant staying where it is."""
        span_ps = max(self.columns, round(self.span_ps / factor))
        start_ps = about_ps - (about_ps - self.start_ps) * span_ps // self.span_ps
        return type(self)(start_ps, start_ps + span_ps, self.columns)

    def shares(self, starts: Times, ends: Times, weights: Shares | None = None) -> Shares:
        """How much of each column some intervals cover, summed. It is 0 only where none of them lies."""
        inside = (starts < self.end_ps) & ((ends > self.start_ps) | (starts >= self.start_ps))
        if weights is None:
            weights = np.ones(len(starts))
        inside &= weights > 0
        left, right, weights = self.places(starts[inside]), self.places(ends[inside]), weights[inside]
        first, last = left.astype(np.intp), right.astype(np.intp)

        def tally(columns: NDArray[np.intp], amounts: Shares | None = None) -> Shares:
            return np.bincount(columns, amounts, self.columns + 2)[: self.columns].astype(float)

        covered = np.cumsum(tally(first, weights) - tally(last, weights))
        covered += tally(last, weights * (right - last)) - tally(first, weights * (left - first))
        touched = np.cumsum(tally(first) - tally(np.maximum(first + 1, np.ceil(right).astype(np.intp))))
        return np.where(touched > 0, np.maximum(covered, _TRACE), 0.0)


def in_turn(starts: Times, ends: Times) -> Times:
    """For intervals in order of start: where each begins to cover time that no earlier one does."""
    reached = np.maximum.accumulate(ends)
    return np.concatenate([starts[:1], np.clip(reached[:-1], starts[1:], ends[1:])])
