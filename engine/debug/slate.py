"""Keeping the trace told of what is running, so that a process that dies without a word has said it already."""

from functools import lru_cache

from kprof.engine.core.site import Line, describe
from kprof.engine.hcq import commands
from kprof.engine.hcq.monitor import Monitor, Running
from kprof.trace.ending import escaped
from kprof.trace.writer import Writer


class Slate(Monitor):
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._running: dict[Running, str] = {}

    def began(self, running: Running) -> None:
        command = running.command
        if isinstance(command, commands.Launch):
            self._running[running] = f"kernel {running.launch_id} {_kernel(running.row.name, command.site.line)}"
        elif isinstance(command, commands.HostCall):
            self._running[running] = escaped(f"host call {command.name[:80]}, queued at {describe(command.site.line)}")
            self._writer.hurry()
        else:
            return
        self._writer.running(";".join(reversed(self._running.values())))

    def ended(self, running: Running) -> None:
        if self._running.pop(running, None):
            self._writer.running(";".join(reversed(self._running.values())))


@lru_cache(maxsize=1024)
def _kernel(name: str, line: Line | None) -> str:
    return escaped(f"({name[:80]}), launched at {describe(line)}")
