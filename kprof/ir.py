"""Kernel programs written by hand: build one, print it, and run it on the host or on the device."""

from kprof.engine.core.errors import ProgramError
from kprof.engine.ir.builder import Builder
from kprof.engine.ir.oracle import run as run_oracle
from kprof.engine.ir.printer import format_program
from kprof.engine.ir.program import Program
from kprof.engine.tensor.batch import launch

__all__ = ["Builder", "Program", "ProgramError", "format_program", "launch", "run_oracle"]
