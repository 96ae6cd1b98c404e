"""What Triton's compiler would refuse, and what kprof lacks."""

from kprof.engine.core.errors import KprofError


class TritonError(KprofError):
    __module__ = "triton"


class CompilationError(TritonError):
    """A kernel breaks a rule of the language."""

    __module__ = "triton"


class Unsupported(CompilationError, NotImplementedError):
    """A kernel uses something that kprof does not have."""

    __module__ = "triton"
