"""What a queue can be told to do. Commands name buffers by slot, so they hold no address."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

from kprof.engine.core.dtypes import Array
from kprof.engine.core.errors import Fault
from kprof.engine.core.maker import Maker
from kprof.engine.core.site import Line, Site
from kprof.engine.core.symbolic import Evaluate, Size
from kprof.engine.hcq.buffers import Operand
from kprof.engine.hcq.signal import Signal
from kprof.engine.ir.program import Program
from kprof.engine.sim.detail import Accesses
from kprof.engine.sim.machine import Job
from kprof.engine.sim.tenants import Tenants

ValueMode = Literal["whole", "tiles", "none"]


class Slot(NamedTuple):
    """Bytes of one of a schedule's buffers."""

    buffer: int
    offset: Size
    size_bytes: Size
    reads: bool
    writes: bool


@dataclass(frozen=True, kw_only=True)
class Work:
    """A kernel with its arguments, ready for the PEs."""

    job: Job
    #: Called as the launch starts; what it returns is called as the launch ends. Computes whole values.
    begin: Callable[[], Callable[[], None]] = lambda: lambda: None
    #: Called after that, with what its DMAs touched and whether it failed.
    ended: Callable[[Accesses, bool], None]
    compiled_id: int | None = None
    tiling: str = ""
    flops: int | None = None  # None: what its commands add up to
    size_bytes: int | None = None
    estimated: bool = False
    #: The part of an output that it writes, if that is known and is not all of it.
    written: Callable[[Operand], Array | None] = lambda _: None
    calls_breakpoint: bool = False
    #: For a generated or built kernel: its program, and the numbers among its arguments, with `None` for each buffer.
    source: tuple[Program, tuple[Any, ...]] | None = None
    #: Adds to its fault what only the device knows, such as where a stray access lands.
    explain: Callable[[Fault, Tenants], None] = lambda *_: None
    filled: frozenset[int] = frozenset()  # the parameters of that program that it is sure to write all of
    names: tuple[str, ...] = ()  # of its operands, if the kernel has its own for them


class Kernel(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def identity(self) -> object:
        """Equal for kernels that do the same, whatever their buffers and the values of their variables."""

    def rebound(self, value: Evaluate) -> "Kernel":
        """With other values of the variables among its arguments."""

    def prepare(self, operands: tuple[Operand, ...], values: ValueMode) -> Work: ...


@dataclass(frozen=True, kw_only=True)
class Command:
    site: Site
    slots: tuple[Slot, ...] = ()


class TensorOp(NamedTuple):
    name: str
    op: str
    type: str
    line: Line | None


@dataclass(frozen=True, kw_only=True)
class Launch(Command):
    kernel: Kernel
    setup: bool = False  # it only gives a new buffer its first contents
    ops: tuple[TensorOp, ...] = ()  # what was fused into it
    makers: tuple[Maker, ...] = ()  # for each op of a fused kernel's program


class HostMemory:
    """The host's end of a copy. An upload lets go of its array, and a download that has none makes one."""

    def __init__(self, array: Array | None, missing: str = "", must_arrive: bool = False) -> None:
        self.array, self.missing = array, missing
        self.must_arrive = must_arrive  # nobody will look at `missing`, so a download of no values is an error


@dataclass(frozen=True, kw_only=True)
class Copy(Command):
    """Between two slots (target, then source), or between one slot and `host`."""

    host: HostMemory | None = None
    setup: bool = False  # a tensor's first upload


@dataclass(frozen=True, kw_only=True)
class Wait(Command):
    signal: Signal
    value: int
    derived: bool = False  # kprof put it there


@dataclass(frozen=True, kw_only=True)
class After(Command):
    """A derived wait: for the first `count` launches and copies that this schedule gives another queue."""

    queue: str
    count: int


@dataclass(frozen=True, kw_only=True)
class SetSignal(Command):
    signal: Signal
    value: int


@dataclass(frozen=True, kw_only=True)
class Timestamp(Command):
    """Sets the signal's time, and leaves its value."""

    signal: Signal


@dataclass(frozen=True, kw_only=True)
class Barrier(Command):
    """Makes earlier writes visible. A queue runs one command at a time, so this only takes its time."""


@dataclass(frozen=True, kw_only=True)
class HostCall(Command):
    name: str
    #: Given the slots' bytes, or `None` and why they have no values. What it returns goes into the trace.
    function: Callable[[list[Array] | None, str], str]
    #: What a check wants told of each access: its address, its size and whether it stores. `None` if that is hidden.
    watches: list[Callable[[int, int, bool], None]] | None = field(default=None, compare=False)
    arrays: tuple[tuple[str, Array, bool], ...] = ()  # the host's own that it is given: a name, and whether it writes


def advances_timeline(command: Command) -> bool:
    return isinstance(command, Launch | Copy | HostCall)
