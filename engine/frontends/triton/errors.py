"""What Triton's compiler would refuse, and what kprof lacks."""

from kprof.engine.core.errors import KprofError, OutOfMemory


class TritonError(KprofError):
    __module__ = "triton"


class CompilationError(TritonError):
    """A kernel breaks a rule of the language."""

    __module__ = "triton"


class Unsupported(CompilationError, NotImplementedError):
    """A kernel uses something that kprof does not have."""

    __module__ = "triton"


class CompileTimeAssertionFailure(CompilationError):
    """A `static_assert` does not hold."""

    __module__ = "triton"


class OutOfResources(TritonError, OutOfMemory):
    """A program's tiles do not fit in the scratchpad."""

    __module__ = "triton"


class AutotunerError(TritonError):
    __module__ = "triton"


class InterpreterError(TritonError):
    """Never raised here. Scripts name it to catch it, as they do the next."""


class PTXASError(TritonError):
    pass
