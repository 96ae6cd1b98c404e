"""`kprof diff`: what changed between two runs, why, and whether that is within the budgets."""

from kprof.trace.diff.comparing import compare
from kprof.trace.diff.formats import render
from kprof.trace.diff.loading import figures_of, load
from kprof.trace.diff.model import Cause, Comparison, Figures, Kernel
from kprof.trace.diff.verdict import Verdict, judge

__all__ = ["Cause", "Comparison", "Figures", "Kernel", "Verdict", "compare", "figures_of", "judge", "load", "render"]
