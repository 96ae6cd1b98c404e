"""Following a host function's loads and stores of buffers that have holes."""

from collections.abc import Callable

from kprof.engine.checks.undefined.holes import Holes
from kprof.engine.checks.undefined.memory import ShadowMemory
from kprof.engine.core.site import Line
from kprof.engine.hcq.buffers import Operand
from kprof.engine.hcq.commands import HostCall, ValueMode
from kprof.engine.hcq.executor import missing_values

# To be watched it has to be interpreted, which is slow. These are the most elements in all its arguments,
_MOST_TO_READ = 1 << 16  # if it may load from a hole, which is rare,
_MOST_TO_FILL = 1 << 8  # and if it only stores to them, as any with an empty output does

Reads = Callable[[str, Holes, int, int, Line | None], None]  # who reads what range of a buffer, and where


def follow_call(
    command: HostCall, operands: tuple[Operand, ...], memory: ShadowMemory, values: ValueMode, reads: Reads
) -> None:
    """One that cannot be watched is taken to fill what it writes, and is only blamed for an argument with no value."""
    holed = [(each, holes) for each in operands if each.size_bytes and (holes := memory.holes.get(each.buffer))]
    who, line = f"the host function {command.name} reads", command.site.line
    for _, holes in holed:
        holes.is_used = True
    most = _MOST_TO_READ if any(each.reads for each, _ in holed) else _MOST_TO_FILL
    is_small = sum(each.size_bytes // each.buffer.spec.dtype.itemsize for each in operands) <= most
    if command.watches is not None and is_small and not missing_values(operands, values):
        # From where in the host's memory each lies, to where in its buffer.
        ranges = [(each.data.ctypes.data, each.size_bytes, each.offset, holes) for each, holes in holed]

        def watch(address: int, size_bytes: int, is_store: bool) -> None:
            for start, length, offset, holes in ranges:
                if not 0 <= address - start < length:
                    continue
                if is_store:
                    holes.wrote(f"the host function {command.name}", line)
                    holes.span(offset + address - start, size_bytes)[:] = 0
                else:
                    reads(who, holes, offset + address - start, size_bytes, line)
                return

        command.watches[:] = [watch]
        return
    for each, holes in holed:
        if each.writes:
            if into := memory.to_write(each.buffer):
                into.span(each.offset, each.size_bytes)[:] = 0
        elif each.reads and holes.first(each.offset, each.size_bytes) == (each.offset, each.size_bytes):
            reads(who, holes, each.offset, each.size_bytes, line)
