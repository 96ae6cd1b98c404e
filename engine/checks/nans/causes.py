"""What is known of the NaNs and infinities in a value or a buffer."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kprof.engine.core import nans
from kprof.engine.core.dtypes import Array
from kprof.engine.core.findings import Severity
from kprof.engine.core.site import Line, Site

#: An element's marks have a bit for each cause that it depends on. The bit is in the upper byte if the element only
#: says whether the other was a NaN, as counting the numbers among NaNs is no use of them.
MARKS = np.dtype(np.uint16)
MOST_CAUSES = 8  # that are told apart; any more share the last bit
VALUES = (1 << MOST_CAUSES) - 1  # the lower byte


class Overflow(NamedTuple):
    """Where an infinity came from."""

    infinity: nans.Infinity
    backward: bool = False


@dataclass(eq=False, kw_only=True)
class Cause:
    """NaNs that one op made or one upload brought. They are a finding unless they are discarded."""

    message: str
    hint: str
    lines: tuple[Line | None, ...]
    key: object
    time_ps: int
    launch_id: int | None = None
    severity: Severity = "error"  # an upload's NaNs are a warning, and only once they have spread
    passes: int = 0  # the launches that have stored them
    hidden: bool = False  # a launch outside the backward pass has met them, and stored none
    told: bool = False


@dataclass(eq=False)
class Contents:
    """Of a buffer that holds anything but finite numbers."""

    causes: dict[Cause, int] = field(default_factory=dict)  # each with its bit
    marks: Array | None = None  # for each element
    read: bool = False  # since it was marked
    has_nan: bool = False
    overflows: dict[bool, Overflow] = field(default_factory=dict)  # by whether the infinity is positive

    @property
    def is_open(self) -> bool:
        """Whether it has NaNs that may yet be a finding."""
        return self.marks is not None and not all(cause.told for cause in self.causes)

    def among(self, marks: Array) -> list[Cause]:
        """The causes behind some of its marks. An upload's NaNs have not spread by being tested for."""
        bits = int(np.bitwise_or.reduce(marks, None))
        return [
            cause
            for cause, bit in self.causes.items()
            if bits & bit or (bits >> MOST_CAUSES & bit and cause.severity == "error")
        ]

    def renumbered(self, bit_of: Callable[[Cause], int]) -> Array:
        """Its marks, with another bit for each cause."""
        assert self.marks is not None
        table, given = np.zeros(VALUES + 1, MARKS), np.arange(VALUES + 1)
        for cause, bit in self.causes.items():
            table[given & bit != 0] |= bit_of(cause)
        return np.asarray(table[self.marks & VALUES] | table[self.marks >> MOST_CAUSES] << MOST_CAUSES)


def is_backward(site: Site) -> bool:
    return site.region is not None and "backward" in site.region.path.split("/")
