"""What a piece of advice is."""

from dataclasses import dataclass

from kprof.trace.reader import Location


@dataclass(frozen=True)
class Advice:
    """One change to one line. The texts hold users' names as they are, so a format has to escape them."""

    kind: str
    saving_ps: int  # an estimate, for this change alone: savings do not add up
    title: str
    evidence: str
    remedy: str
    source: Location | None
    launch_id: int | None  # the launch that would gain most
    count: int  # the launches, copies or reads that it is about


#: Advice is left out unless it saves this share of the run without its setup, and this much time.
LEAST_SHARE, LEAST_PS = 0.02, 500_000
