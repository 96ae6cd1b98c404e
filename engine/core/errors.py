"""Errors that the engine raises in a user's script."""


class KprofError(Exception):
    """The base of kprof's own errors. The message names the cause; kprof's frames are never needed."""


class DeviceError(KprofError):
    """A device is unknown, or its description is wrong."""


class NoValuesError(KprofError):
    """A value was read that was never computed."""


class ProgramError(KprofError):
    """A kernel program is not valid, or was given wrong arguments."""


class BuildError(KprofError):
    """Generated C could not be built or loaded."""


class HostError(KprofError):
    """A host function is not valid, or was given wrong arguments."""


class Fault(KprofError):
    """A fault on the device. It is recorded as a finding of `kind` at `sources`, then raised on the host."""

    kind: str

    def __init__(
        self, message: str, *sources: tuple[str, int] | None, hint: str = "", program: int | None = None
    ) -> None:
        super().__init__(message)
        self.hint, self.program = hint, program
        if hint:
            self.add_note(f"try: {hint}")
        self.sources = tuple(dict.fromkeys(source for source in sources if source))
        self.recorded = False


class OutOfBounds(Fault, IndexError):
    kind = "out-of-bounds"
    op = ""  # the front end's op that was given the index, if it is known
    reach: tuple[int, int] | None = None  # in a program: the parameter, and the offset from it in bytes


class OutOfMemory(Fault):
    kind = "out-of-memory"


class Deadlock(Fault):
    kind = "deadlock"


for _public in (KprofError, NoValuesError, OutOfBounds, OutOfMemory, Deadlock):
    _public.__module__ = "kprof"  # as tracebacks should name them
