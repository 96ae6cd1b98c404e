"""What to change to make a run faster, ranked by the time that it could save."""

from kprof.trace.advice.model import Advice
from kprof.trace.reader import Trace

__all__ = ["Advice", "advise"]


def advise(trace: Trace) -> list[Advice]:
    return []
