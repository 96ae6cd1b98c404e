"""Kernel programs written by hand: build one, schedule and plan it, and run it on the host or on the device."""

from kprof.engine.compiler.plans import Plan, with_plan
from kprof.engine.core.errors import ProgramError
from kprof.engine.ir.builder import Builder
from kprof.engine.ir.oracle import Executor
from kprof.engine.ir.oracle import run as run_oracle
from kprof.engine.ir.printer import format_program
from kprof.engine.ir.program import Limits, Program
from kprof.engine.ir.schedules import Schedule, launch_shape, reschedule, snapshot, with_launch
from kprof.engine.tensor.programs import check_plan, launch, make_plan

__all__ = [
    "Builder",
    "Executor",
    "Limits",
    "Plan",
    "Program",
    "ProgramError",
    "Schedule",
    "check_plan",
    "format_program",
    "launch",
    "launch_shape",
    "make_plan",
    "reschedule",
    "run_oracle",
    "snapshot",
    "with_launch",
    "with_plan",
]
